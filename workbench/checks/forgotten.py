"""With `keys` set, any personal value may one day be FORGOTTEN. Steps and handlers are tried with that."""

from collections.abc import Iterator
from typing import Any

from workbench.checks.generation.payloads import chosen_payloads
from workbench.checks.patience import OutOfPatience, patience
from workbench.checks.personal import personal_inputs
from workbench.checks.runner import STREAM_ID, TIMES, showable
from workbench.checks.spots import put
from workbench.checks.trial import Failure, Trial
from workbench.events import Kind, Row
from workbench.findings import Code, Fault, place_of
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.privacy.marks import Field
from workbench.privacy.walk import marks_of, spots
from workbench.project import Project
from workbench.projections.projection import Projection

USES_FORGOTTEN_VALUE = Code(
    "uses-forgotten-value",
    "A step or a handler fails when a personal value is forgotten, so `wb forget` would break the replay.",
    "Only move the value, or test for it first with `is FORGOTTEN`.",
)
_INPUTS_TRIED, _PAYLOADS_TRIED = 40, 4


def survives_forgetting(trial: Trial) -> Iterator[Failure]:
    step, reported = trial.step, set[object]()
    for case, outcome in trial.spread(_INPUTS_TRIED) if trial.project.config.keys else ():
        for slot, (field, _) in () if outcome.faults else personal_inputs(trial, case).items():
            for name, payload in _forgotten(field, case.payload(slot)):
                result = trial.run(other := case.having(slot, payload))
                # One place that fails for single fields fails for all of them together, too.
                if result.faults and (slot, name) not in reported and (name or not reported):
                    reported.add((slot, name))
                    fault = Fault(USES_FORGOTTEN_VALUE, _message(step.name, name), result.faults[0].place or step.place)
                    fault.__cause__ = result.faults[0].__cause__
                    example = trial.failure(fault, other, result).example
                    yield Failure(
                        fault, {**example, "paste": None, "error": example["error"] or result.faults[0].message}
                    )


def handlers_survive_forgetting(project: Project) -> Iterator[Failure]:
    if not project.config.keys or any(project.faults()):
        return
    with project.guarded() as scene:
        failures = [it for projection in project.projections for it in _handler_failures(project, scene, projection)]
    yield from failures


def _handler_failures(project: Project, scene: GuardContext, projection: Projection) -> Iterator[Failure]:
    """One event of every type that it handles, twice over, since a value may be kept now and used later."""
    marks = marks_of(project)
    kinds = [kind for type in projection.handlers if (kind := project.chain.current(type))]
    payloads = {kind: found for kind in kinds if (found := chosen_payloads(project.catalog[kind]))}
    reported = set[object]()
    for turn in range(_PAYLOADS_TRIED if any(marks.of(kind).holds_personal for kind in kinds) else 0):
        events = {kind: found[turn % len(found)] for kind, found in payloads.items()}
        usual = _errors(project, scene, projection, events)  # made-up events need not make sense together
        for kind in events:
            for name, payload in _forgotten(marks.of(kind), events[kind]):
                errors = _errors(project, scene, projection, events | {kind: payload})
                error = next((error for at, error in errors.items() if at not in usual), None)
                if error and (kind, name) not in reported and (name or not reported):
                    reported.add((kind, name))
                    message = _message(projection.name, name, f" of {kind}")
                    fault = Fault(USES_FORGOTTEN_VALUE, message, place_of(error, projection.places[kind.type]))
                    yield Failure(fault, {"input": showable(payload), "error": f"{type(error).__name__}: {error}"})


def _errors(
    project: Project, scene: GuardContext, projection: Projection, events: dict[Kind, Any]
) -> dict[int, BaseException]:
    states: dict[Any, Any] = {}
    errors: dict[int, BaseException] = {}
    for at, (kind, payload) in enumerate([*events.items()] * 2, start=1):
        row = Row(STREAM_ID, kind.type, codec.encode(payload), kind.version, at, at, b"{}", TIMES[0])
        try:
            with patience():
                scene.row, scene.event, scene.index = row, (event := row.event(project.decode)), at
                projection.apply(states, event)
        except (Exception, SystemExit, OutOfPatience) as error:
            errors[at] = error
        finally:
            scene.row = scene.event = None
    scene.faults.clear()
    return errors


def _forgotten(field: Field, payload: Any) -> Iterator[tuple[str, Any]]:
    """The payload with each personal field forgotten, by that field's name; then with all of them, by none."""
    everything = payload
    for spot in reversed([it for it in spots(field, payload) if it.whole and it.value is not None]):
        yield spot.name, put(payload, spot.path, FORGOTTEN_JSON)
        everything = put(everything, spot.path, FORGOTTEN_JSON)
    if everything is not payload:
        yield "", everything


def _message(code: str, name: str, of: str = "") -> str:
    return f"{code} fails when {repr(name) if name else 'every personal field'}{of} is forgotten."
