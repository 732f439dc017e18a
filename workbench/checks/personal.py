"""The rules for personal data: marks are valid, values stay marked, and code survives when they are forgotten."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from workbench.checks.runner import STREAM_ID, TIMES, Case, CaseOutcome, Slot, showable
from workbench.checks.step_check import Failure, StepCheck
from workbench.checks.time_limit import TimeLimitExceeded, time_limit
from workbench.events import Kind, Row
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import put
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED, OtherValues, leaks
from workbench.privacy.marks import marks_of
from workbench.privacy.twins import least, longer_text, most
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.results.findings import Code, Fault, place_of
from workbench.schemas.catalog import place_in
from workbench.schemas.fields import UNDECLARED, Field
from workbench.schemas.keywords import MARK, subschemas
from workbench.schemas.sampling.payloads import chosen_payloads
from workbench.upcasting.lookups import key_text

PERSONAL_DATA_FORBIDDEN = Code(
    "personal-data-forbidden",
    "[privacy] sets `forbid`, and a current version has a personal field.",
    "Add a version that holds a reference instead, and keep the data in an ordinary table.",
)
INVALID_MARK = Code(
    "invalid-mark",
    "`x-personal` has a value that means nothing, or names a subject that the schema lacks.",
    'Write `true`, `false`, or one or both of `{"subject": "name of a property", "purpose": "any name"}`.',
)
USES_FORGOTTEN_VALUE = Code(
    "uses-forgotten-value",
    "A step or a handler fails when a personal value is forgotten, so `wb forget` would break the replay.",
    "Only move the value, or test for it first with `is FORGOTTEN`.",
)
_INPUTS_FORGOTTEN, _PAYLOADS_FORGOTTEN = 40, 4
_INPUTS_TRIED = 150


def mark_faults(project: Project) -> Iterator[Fault]:
    """Yield a fault for each mark that is invalid, or that the project forbids."""
    marks = marks_of(project)
    for file, document in project.catalog.documents.items():
        for path, node in subschemas(document):
            mark = node.get(MARK, True)
            is_valid = isinstance(mark, dict) and mark and mark.keys() <= {"subject", "purpose"}
            if not (isinstance(mark, bool) or (is_valid and all(isinstance(it, str) and it for it in mark.values()))):
                message = f"`{MARK}` is not a boolean, a subject or a purpose."
                yield Fault(INVALID_MARK, message, place_in(file, (*path, MARK)))
    for kind, schema in () if project.catalog.faults else project.catalog.items():
        fields = list(marks.of(kind).declared())
        properties = {name for _, field, _ in fields for name in field.names}
        for name, field, inside in fields:
            if field.personal and not inside and marks.settings.forbid and kind not in project.chain.leaving:
                yield Fault(PERSONAL_DATA_FORBIDDEN, f"'{name}' of {kind} is personal.", schema.place)
            for subject in (mark.get("subject") for mark in field.marks if isinstance(mark, dict)):
                if isinstance(subject, str) and subject.partition(".")[0] not in properties:
                    message = f"The subject of '{name}' is '{subject}', which {kind} does not declare."
                    yield Fault(INVALID_MARK, message, schema.place)


def _personal_inputs(check: StepCheck, case: Case) -> dict[Slot, tuple[Field, bytes]]:
    """Return those payloads of a case whose schemas have marks, each with its root field."""
    marks, versions = marks_of(check.project), check.project.catalog.versions
    kinds: list[tuple[Slot, Kind]] = [
        *enumerate(check.step.sources),
        *((type, versions(type)[-1]) for type in case.earlier),
    ]
    return {
        slot: (marks.of(kind), codec.encode(case.payload(slot)))
        for slot, kind in kinds
        if marks.of(kind).holds_personal
    }


def keeps_personal_data_marked(check: StepCheck) -> Iterator[Failure]:
    """Check that a step puts nothing made from a personal value into an unmarked field."""
    if not marks_of(check.project).any_personal:
        return
    changes = other_values(check.project)
    yield from check.failures(partial(leaks_of, check, changes), check.spread(_INPUTS_TRIED))


def other_values(project: Project) -> list[OtherValues]:
    """List the ways in which an input's personal values are changed."""
    return [OtherValues(project, change) for change in (None, longer_text, least, most)]


def leaks_of(check: StepCheck, changes: list[OtherValues], case: Case, outcome: CaseOutcome) -> Iterator[Fault]:
    """Yield a fault for each unmarked field of an output that changes with the input's personal values."""
    for others in () if outcome.faults else changes:
        for twin in _twins(check, others, case, outcome):
            yield from _leaks(check, case, outcome, twin)


def _twins(check: StepCheck, others: OtherValues, case: Case, outcome: CaseOutcome) -> Iterator[CaseOutcome]:
    """Yield what the step gives for other personal values."""
    marks = marks_of(check.project)
    other = replace(case, metadata=codec.decode(others.put_in(marks.metadata, codec.encode(case.metadata))))
    for slot, payload in _personal_inputs(check, case).items():
        other = other.having(slot, codec.decode(others.put_in(*payload)))
    if not outcome.looked_up:
        if other != case:
            yield check.attempt(other)
        return

    same_keys: dict[str, dict[str, Any]] = {name: {} for name, _, _ in outcome.looked_up}
    for name, key, row in outcome.looked_up:
        same_keys[name][key_text(key)] = row and codec.decode(others.put_in(marks.lookups.get(name, UNDECLARED), row))
    twin = check.run(replace(other, lookups=same_keys))
    if [call.key for call in twin.looked_up] == [call.key for call in outcome.looked_up]:
        yield twin
        return
    # A key was made from a personal value, and so is whatever that key finds.
    for variation, _ in check.with_other_rows:
        rows = {name: {**(variation.lookups or {}).get(name, {}), **same_keys[name]} for name in same_keys}
        yield check.run(replace(other, lookups=rows))


def _leaks(check: StepCheck, case: Case, outcome: CaseOutcome, twin: CaseOutcome) -> Iterator[Fault]:
    marks = marks_of(check.project)
    inputs = [*_personal_inputs(check, case).values(), (marks.metadata, codec.encode(case.metadata))]
    inputs += [(marks.lookups.get(name, UNDECLARED), row) for name, _, row in outcome.looked_up if row]
    in_ordinary_columns = [
        spot.value
        for name, _, row in outcome.looked_up
        for spot in marks.lookups.get(name, UNDECLARED).walk(codec.decode(row or b"null"))
        if not spot.personal
    ]
    has_twin = not (twin.faults or twin.excluded)
    for row, spot in leaks(marks, inputs, outcome.rows, twin.rows if has_twin else None):
        if spot.cleared and spot.value in in_ordinary_columns:  # a made-up one may spell a made-up personal value
            continue
        # A step may refuse the other values, as over a check digit. Then only a copy is proof.
        is_copy = len(str(spot.value)) > 3 and any(str(spot.value).encode() in text for _, text in inputs)
        if is_copy or has_twin:
            message = f"{check.step.name} puts personal data in '{spot.name}', which {row.kind} does not mark."
            yield Fault(PERSONAL_DATA_UNMARKED, message, check.step.place, spot.path)


def survives_forgetting(check: StepCheck) -> Iterator[Failure]:
    """Check that a step does not fail when personal values are forgotten."""
    step, reported = check.step, set[object]()
    for case, outcome in check.spread(_INPUTS_FORGOTTEN) if check.project.config.keys else ():
        for slot, (field, _) in () if outcome.faults else _personal_inputs(check, case).items():
            for name, payload in _forgotten(field, case.payload(slot)):
                result = check.run(other := case.having(slot, payload))
                # One place that fails for single fields fails for all of them together, too.
                if result.faults and (slot, name) not in reported and (name or not reported):
                    reported.add((slot, name))
                    fault = Fault(USES_FORGOTTEN_VALUE, _message(step.name, name), result.faults[0].place or step.place)
                    fault.__cause__ = result.faults[0].__cause__
                    failure = check.failure(fault, other, result)
                    error = failure.example.get("error") or result.faults[0].message
                    yield Failure(fault, failure.example | {"paste": None, "error": error})


def handlers_survive_forgetting(project: Project) -> list[Failure]:
    """Check that no projection's handler fails when personal values are forgotten."""
    if not project.config.keys or any(project.faults()):
        return []
    with project.guarded() as guard:
        return [
            it
            for projection in project.projections
            if not projection.table_names
            for it in _handler_failures(project, guard, projection)
        ]


def _handler_failures(project: Project, guard: GuardContext, projection: Projection) -> Iterator[Failure]:
    """Apply one event of each type that it handles, twice, since a value may be kept now and used later."""
    marks = marks_of(project)
    kinds = [kind for type in projection.handlers if (kind := project.chain.current(type))]
    payloads = {kind: found for kind in kinds if (found := chosen_payloads(project.catalog[kind]))}
    reported = set[object]()
    for turn in range(_PAYLOADS_FORGOTTEN if any(marks.of(kind).holds_personal for kind in kinds) else 0):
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
                guard.row, guard.event, guard.index = row, (event := row.as_event(project.decode(row.data))), at
                event.model = project.loaders[row.type](row) if row.type in project.loaders else None
                projection.apply(states, event)
        except (Exception, SystemExit, TimeLimitExceeded) as error:
            errors[at] = error
        finally:
            guard.row = guard.event = None
    guard.faults.clear()
    return errors


def _forgotten(field: Field, payload: Any) -> Iterator[tuple[str, Any]]:
    """Yield each personal field's name with a payload in which it is forgotten; then "" with all forgotten."""
    paths = {it.path: it.name for it in field.walk(payload) if it.whole and it.value is not None}
    for path in reversed(paths):
        yield paths[path], put(payload, path, FORGOTTEN_JSON)
    if paths:
        yield "", field.rewrite(payload, lambda spot: FORGOTTEN_JSON if spot.path in paths else spot.value)


def _message(code: str, name: str, of: str = "") -> str:
    return f"{code} fails when {repr(name) if name else 'every personal field'}{of} is forgotten."
