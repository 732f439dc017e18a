"""With `keys` set, any personal value may one day be FORGOTTEN. Steps and handlers are tried with that."""

from collections.abc import Iterator
from typing import Any

from workbench.checks.generation.payloads import chosen_payloads
from workbench.checks.personal import personal_inputs
from workbench.checks.runner import STREAM_ID, TIMES, showable
from workbench.checks.step_check import Failure, StepCheck
from workbench.checks.time_limit import TimeLimitExceeded, time_limit
from workbench.events import Kind, Row
from workbench.findings import Code, Fault, place_of
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import put
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.schemas.fields import Field

USES_FORGOTTEN_VALUE = Code(
    "uses-forgotten-value",
    "A step or a handler fails when a personal value is forgotten, so `wb forget` would break the replay.",
    "Only move the value, or test for it first with `is FORGOTTEN`.",
)
_INPUTS_TRIED, _PAYLOADS_TRIED = 40, 4


def survives_forgetting(check: StepCheck) -> Iterator[Failure]:
    step, reported = check.step, set[object]()
    for case, outcome in check.spread(_INPUTS_TRIED) if check.project.config.keys else ():
        for slot, (field, _) in () if outcome.faults else personal_inputs(check, case).items():
            for name, payload in _forgotten(field, case.payload(slot)):
                result = check.run(other := case.having(slot, payload))
                # One place that fails for single fields fails for all of them together, too.
                if result.faults and (slot, name) not in reported and (name or not reported):
                    reported.add((slot, name))
                    fault = Fault(USES_FORGOTTEN_VALUE, _message(step.name, name), result.faults[0].place or step.place)
                    fault.__cause__ = result.faults[0].__cause__
                    failure = check.failure(fault, other, result)
                    error = failure.example["error"] or result.faults[0].message
                    yield Failure(fault, failure.example | {"paste": None, "error": error})


def handlers_survive_forgetting(project: Project) -> Iterator[Failure]:
    if not project.config.keys or any(project.faults()):
        return
    with project.guarded() as guard:
        failures = [it for projection in project.projections for it in _handler_failures(project, guard, projection)]
    yield from failures


def _handler_failures(project: Project, guard: GuardContext, projection: Projection) -> Iterator[Failure]:
    """One event of every type that it handles, twice over, since a value may be kept now and used later."""
    marks = marks_of(project)
    kinds = [kind for type in projection.handlers if (kind := project.chain.current(type))]
    payloads = {kind: found for kind in kinds if (found := chosen_payloads(project.catalog[kind]))}
    reported = set[object]()
    for turn in range(_PAYLOADS_TRIED if any(marks.of(kind).holds_personal for kind in kinds) else 0):
        events = {kind: found[turn % len(found)] for kind, found in payloads.items()}
        usual = _errors(project, guard, projection, events)  # made-up events need not make sense together
        for kind in events:
            for name, payload in _forgotten(marks.of(kind), events[kind]):
                errors = _errors(project, guard, projection, events | {kind: payload})
                error = next((error for at, error in errors.items() if at not in usual), None)
                if error and (kind, name) not in reported and (name or not reported):
                    reported.add((kind, name))
                    message = _message(projection.name, name, f" of {kind}")
                    fault = Fault(USES_FORGOTTEN_VALUE, message, place_of(error, projection.places[kind.type]))
                    yield Failure(fault, {"input": showable(payload), "error": f"{type(error).__name__}: {error}"})


def _errors(
    project: Project, guard: GuardContext, projection: Projection, events: dict[Kind, Any]
) -> dict[int, BaseException]:
    states: dict[Any, Any] = {}
    errors: dict[int, BaseException] = {}
    for at, (kind, payload) in enumerate([*events.items()] * 2, start=1):
        row = Row(STREAM_ID, kind.type, codec.encode(payload), kind.version, at, at, b"{}", TIMES[0])
        try:
            with time_limit():
                guard.row, guard.event, guard.index = row, (event := row.event(project.decode)), at
                projection.apply(states, event)
        except (Exception, SystemExit, TimeLimitExceeded) as error:
            errors[at] = error
        finally:
            guard.row = guard.event = None
    guard.faults.clear()
    return errors


def _forgotten(field: Field, payload: Any) -> Iterator[tuple[str, Any]]:
    """The payload with each personal field forgotten, by that field's name; then with all of them, by none."""
    paths = {it.path: it.name for it in field.walk(payload) if it.whole and it.value is not None}
    for path in reversed(paths):
        yield paths[path], put(payload, path, FORGOTTEN_JSON)
    if paths:
        yield "", field.rewrite(payload, lambda spot: FORGOTTEN_JSON if spot.path in paths else spot.value)


def _message(code: str, name: str, of: str = "") -> str:
    return f"{code} fails when {repr(name) if name else 'every personal field'}{of} is forgotten."
