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
from workbench.privacy.leaks import (
    PERSONAL_DATA_UNMARKED,
    Leak,
    OtherValues,
    Payload,
    derived_fields,
    leaks,
    telling_kinds,
)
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
from workbench.upcasting.steps import Step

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
_IN_METADATA = PERSONAL_DATA_UNMARKED._replace(
    fix="Put the value under a key that `metadata` under [privacy] names. A key itself cannot be marked."
)
_IN_A_CLEARED_FIELD = PERSONAL_DATA_UNMARKED._replace(
    fix='Mark the field `"x-personal": true`, or put into it only something derived that identifies nobody.'
)
_IN_THE_KINDS = PERSONAL_DATA_UNMARKED._replace(
    fix="Give the same types for everybody, and put the difference into a marked field. If the type tells nothing "
    'of a person, put `"x-personal": false` at the top of its schema, which also clears its unmarked fields.'
)
_INPUTS_FORGOTTEN = 40
_PAYLOADS_FORGOTTEN = 4
_INPUTS_TRIED = 150


def mark_faults(project: Project) -> Iterator[Fault]:
    """Yield a fault for each mark that is invalid, or that the project forbids."""
    marks = marks_of(project)
    yield from _meaningless_marks(project)
    if project.catalog.faults:
        return
    for kind in project.catalog:
        is_forbidden = bool(marks.settings.forbid) and kind not in project.chain.leaving
        yield from _faults_of_marked_fields(project, kind, is_forbidden)


def _meaningless_marks(project: Project) -> Iterator[Fault]:
    for file, document in project.catalog.documents.items():
        for path, node in subschemas(document):
            if not _is_valid_mark(node.get(MARK, True)):
                message = f"`{MARK}` is not a boolean, a subject or a purpose."
                yield Fault(INVALID_MARK, message, place_in(file, (*path, MARK)))


def _is_valid_mark(mark: Any) -> bool:
    if isinstance(mark, bool):
        return True
    if not isinstance(mark, dict) or not mark:
        return False
    return mark.keys() <= {"subject", "purpose"} and all(isinstance(name, str) and name for name in mark.values())


def _faults_of_marked_fields(project: Project, kind: Kind, is_forbidden: bool) -> Iterator[Fault]:
    """Yield a fault for each personal field that is forbidden, and for each subject that the kind lacks."""
    place = project.catalog[kind].place
    fields = list(marks_of(project).of(kind).declared())
    properties = {name for _, field, _ in fields for name in field.names}
    for name, field, is_inside_personal in fields:
        if is_forbidden and field.personal and not is_inside_personal:
            yield Fault(PERSONAL_DATA_FORBIDDEN, f"'{name}' of {kind} is personal.", place)
        for subject in _subjects_of(field):
            if subject.partition(".")[0] not in properties:
                message = f"The subject of '{name}' is '{subject}', which {kind} does not declare."
                yield Fault(INVALID_MARK, message, place)


def _subjects_of(field: Field) -> list[str]:
    subjects = [mark.get("subject") for mark in field.marks if isinstance(mark, dict)]
    return [subject for subject in subjects if isinstance(subject, str)]


def _personal_inputs(check: StepCheck, case: Case) -> dict[Slot, tuple[Field, bytes]]:
    """Return those payloads of a case whose schemas have marks, each with its root field."""
    marks = marks_of(check.project)
    versions = check.project.catalog.versions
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
    if not may_see_personal_data(check.project, check.step):
        return
    find_leaks = partial(leaks_of, check, other_values(check.project), derived=_derived_fields(check))
    yield from check.failures(find_leaks, check.spread(_INPUTS_TRIED))


def _derived_fields(check: StepCheck) -> set[str]:
    """Name the fields marked `false` that some input fills with something other than a copy."""
    marks = marks_of(check.project)
    if not any(field.cleared for kind in check.step.targets for _, field, _ in marks.of(kind).declared()):
        return set()
    hops = ((_inputs_of(check, case, outcome), outcome.rows) for case, outcome in check.results)
    return derived_fields(marks, hops)


def may_see_personal_data(project: Project, step: Step) -> bool:
    """Tell whether anything that a step is given has a mark. Through its context, it may reach any."""
    marks = marks_of(project)
    return marks.any_personal if step.takes_context else marks.of(*step.sources).holds_personal


def other_values(project: Project) -> list[OtherValues]:
    """List the ways in which an input's personal values are changed."""
    return [OtherValues(project, change) for change in (None, longer_text, least, most)]


def leaks_of(
    check: StepCheck, changes: list[OtherValues], case: Case, outcome: CaseOutcome, derived: set[str] | None = None
) -> Iterator[Fault]:
    """Yield a fault for each unmarked field of an output that changes with the input's personal values.

    For a generated input, `derived` names the fields marked `false` that do not always get a copy. One odd input, such
    as an address without a domain, may still come out there whole.
    """
    if outcome.faults:
        return
    for others in changes:
        for twin in _twins(check, others, case, outcome):
            yield from _leaks(check, case, outcome, twin, derived)


def _twins(check: StepCheck, others: OtherValues, case: Case, outcome: CaseOutcome) -> Iterator[CaseOutcome]:
    """Yield what the step gives for other personal values."""
    marks = marks_of(check.project)
    other = replace(case, metadata=codec.decode(others.put_in(marks.metadata, codec.encode(case.metadata))))
    for slot, payload in _personal_inputs(check, case).items():
        other = other.having(slot, codec.decode(others.put_in(*payload)))

    if outcome.looked_up:
        yield from _twins_with_rows(check, others, other, outcome)
    elif other != case:
        yield check.attempt(other)


def _twins_with_rows(check: StepCheck, others: OtherValues, other: Case, outcome: CaseOutcome) -> Iterator[CaseOutcome]:
    """Yield what the step gives for the case `other`, with other personal values in the looked-up rows too."""
    marks = marks_of(check.project)
    same_keys: dict[str, dict[str, Any]] = {name: {} for name, _, _ in outcome.looked_up}
    for name, key, row in outcome.looked_up:
        same_keys[name][key_text(key)] = row and codec.decode(others.put_in(marks.lookups.get(name, UNDECLARED), row))
    twin = check.run(replace(other, lookups=same_keys))
    if [call.key for call in twin.looked_up] == [call.key for call in outcome.looked_up]:
        yield twin
        return

    # A key was made from a personal value, and so is whatever that key finds.
    if not check.with_other_rows:  # no generated input looks anything up
        yield twin
    for variation, _ in check.with_other_rows:
        rows = {name: {**(variation.lookups or {}).get(name, {}), **same_keys[name]} for name in same_keys}
        yield check.run(replace(other, lookups=rows))


def _inputs_of(check: StepCheck, case: Case, outcome: CaseOutcome) -> list[Payload]:
    """List all that a step was given and that may hold a personal value."""
    marks = marks_of(check.project)
    inputs = [*_personal_inputs(check, case).values(), (marks.metadata, codec.encode(case.metadata))]
    return inputs + [(marks.lookups.get(name, UNDECLARED), row) for name, _, row in outcome.looked_up if row]


def _leaks(
    check: StepCheck, case: Case, outcome: CaseOutcome, twin: CaseOutcome, derived: set[str] | None
) -> Iterator[Fault]:
    """Yield a fault for each unmarked field that copies a personal value, or that differs in the twin."""
    step = check.step
    marks = marks_of(check.project)
    inputs = _inputs_of(check, case, outcome)
    in_ordinary_columns = _values_in_ordinary_columns(check.project, outcome)

    has_twin = not (twin.faults or twin.is_impossible)
    for kind in telling_kinds(marks, outcome.rows, twin.rows) if has_twin else ():
        yield fault_for_kind(step, kind)

    for leak in leaks(marks, inputs, outcome.rows, twin.rows if has_twin else None, any_copy=derived is not None):
        spot = leak.spot
        if spot.cleared and derived and spot.name in derived:
            continue
        if spot.cleared and spot.value in in_ordinary_columns:  # a made-up one may spell a made-up personal value
            continue
        # A step may refuse the other values, as over a check digit. Then only a copy is proof.
        if has_twin or _is_copy(spot.value, inputs):
            yield fault_for(step, leak)


def fault_for_kind(step: Step, kind: str) -> Fault:
    """Return the fault of a step that gives a kind for some personal values only."""
    return Fault(_IN_THE_KINDS, f"{step.name} decides by personal data whether to give a {kind}.", step.place)


def fault_for(step: Step, leak: Leak) -> Fault:
    """Return the fault of a step that has a leak."""
    row, part, spot = leak
    if part == "metadata":
        return Fault(_IN_METADATA, f"{step.name} puts personal data in unmarked metadata.", step.place)
    if spot.cleared:
        message = f"{step.name} copies a personal value into '{spot.name}', which {row.kind} marks `false`."
        return Fault(_IN_A_CLEARED_FIELD, message, step.place, spot.path)
    message = f"{step.name} puts personal data in '{spot.name}', which {row.kind} does not mark."
    return Fault(PERSONAL_DATA_UNMARKED, message, step.place, spot.path)


def _values_in_ordinary_columns(project: Project, outcome: CaseOutcome) -> list[Any]:
    """List the values of the looked-up rows that are not personal."""
    lookups = marks_of(project).lookups
    values = []
    for name, _, row in outcome.looked_up:
        spots = lookups.get(name, UNDECLARED).walk(codec.decode(row or b"null"))
        values += [spot.value for spot in spots if not spot.personal]
    return values


def _is_copy(value: Any, inputs: list[tuple[Field, bytes]]) -> bool:
    return len(str(value)) > 3 and any(str(value).encode() in text for _, text in inputs)


def survives_forgetting(check: StepCheck) -> Iterator[Failure]:
    """Check that a step does not fail when personal values are forgotten."""
    if not check.project.config.keys:
        return
    reported: set[tuple[object, str]] = set()
    for case, outcome in check.spread(_INPUTS_FORGOTTEN):
        if outcome.faults:
            continue
        for slot, (field, _) in _personal_inputs(check, case).items():
            for name, payload in _forgotten(field, case.payload(slot)):
                other = case.having(slot, payload)
                result = check.run(other)
                if result.faults and _is_unreported(slot, name, reported):
                    reported.add((slot, name))
                    yield _step_failure(check, name, other, result)


def _is_unreported(payload: Slot | Kind, name: str, reported: set[tuple[object, str]]) -> bool:
    """Code that fails for one forgotten field also fails for all together, whose name is "". That is no news."""
    if not name:
        return not reported
    return (payload, name) not in reported


def _step_failure(check: StepCheck, name: str, case: Case, outcome: CaseOutcome) -> Failure:
    """Describe how a step has failed on a case in which the field `name` is forgotten."""
    cause = outcome.faults[0]
    fault = Fault(USES_FORGOTTEN_VALUE, _message(check.step.name, name), cause.place or check.step.place)
    fault.__cause__ = cause.__cause__
    example = check.failure(fault, case, outcome).example
    error = example.get("error") or cause.message
    return Failure(fault, example | {"paste": None, "error": error})


def handlers_survive_forgetting(project: Project) -> list[Failure]:
    """Check that no projection's handler fails when personal values are forgotten."""
    if not project.config.keys or any(project.faults()):
        return []
    with project.guarded() as guard:
        return [
            failure
            for projection in project.projections
            if not projection.table_names
            for failure in _handler_failures(project, guard, projection)
        ]


def _handler_failures(project: Project, guard: GuardContext, projection: Projection) -> Iterator[Failure]:
    """Yield a failure for each personal field that a projection's handlers cannot do without."""
    marks = marks_of(project)
    reported: set[tuple[object, str]] = set()
    for events in _events_to_try(project, projection):
        usual = _errors(project, guard, projection, events)  # made-up events need not make sense together
        for kind in events:
            for name, payload in _forgotten(marks.of(kind), events[kind]):
                errors = _errors(project, guard, projection, events | {kind: payload})
                error = next((error for at, error in errors.items() if at not in usual), None)
                if error and _is_unreported(kind, name, reported):
                    reported.add((kind, name))
                    message = _message(projection.name, name, f" of {kind}")
                    fault = Fault(USES_FORGOTTEN_VALUE, message, place_of(error, projection.places[kind.type]))
                    yield Failure(fault, {"input": showable(payload), "error": f"{type(error).__name__}: {error}"})


def _events_to_try(project: Project, projection: Projection) -> Iterator[dict[Kind, Any]]:
    """Yield a few times one payload of each kind that a projection handles, unless none of those kinds is personal."""
    kinds = list(filter(None, map(project.chain.current, projection.handlers)))
    payloads = {kind: chosen_payloads(project.catalog[kind]) for kind in kinds}
    if not any(marks_of(project).of(kind).holds_personal for kind in kinds):
        return
    for turn in range(_PAYLOADS_FORGOTTEN):
        yield {kind: found[turn % len(found)] for kind, found in payloads.items() if found}


def _errors(
    project: Project, guard: GuardContext, projection: Projection, events: dict[Kind, Any]
) -> dict[int, BaseException]:
    """Apply the events twice, since a value may be kept now and used later. Return the errors by position."""
    states: dict[Any, Any] = {}
    errors: dict[int, BaseException] = {}
    for at, (kind, payload) in enumerate([*events.items()] * 2, start=1):
        row = Row(STREAM_ID, kind.type, codec.encode(payload), kind.version, at, at, b"{}", TIMES[0])
        try:
            with time_limit():
                event = row.as_event(project.decode(row.data))
                guard.row = row
                guard.event = event
                guard.index = at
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
    paths = {spot.path: spot.name for spot in field.walk(payload) if spot.whole and spot.value is not None}
    for path in reversed(paths):
        yield paths[path], put(payload, path, FORGOTTEN_JSON)
    if paths:
        yield "", field.rewrite(payload, lambda spot: FORGOTTEN_JSON if spot.path in paths else spot.value)


def _message(who: str, name: str, of: str = "") -> str:
    what = repr(name) if name else "every personal field"
    return f"{who} fails when {what}{of} is forgotten."
