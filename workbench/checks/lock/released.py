"""Recording what steps do, and checking that released schemas and steps have not changed."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from workbench.checks.compatibility import compatibility
from workbench.checks.lock.file import NAME, Lock, LockedCase, read_lock
from workbench.checks.lock.normalize import accepts_the_same
from workbench.checks.runner import Case, CaseOutcome, Runner, showable
from workbench.checks.step_check import Failure, Results, StepCheck, findings_of
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.paths import walk
from workbench.project import Project
from workbench.results.findings import Code, Fault, Refusal, refuse
from workbench.schemas.catalog import place_in
from workbench.schemas.schema import Schema
from workbench.upcasting.lookups import rows_by_key

CHANGED_SCHEMA = Code(
    "changed-schema",
    "A released schema accepts other payloads than it did when it was locked.",
    "Undo the edit, and make a new version with `wb new TYPE`. If old events stay valid, `wb lock --widen KIND`.",
)
CHANGED_STEP = Code(
    "changed-step",
    "A released step gives another output than it did when it was locked.",
    f"Undo the edit, and correct the data in a new version's step. If it is meant, delete the step's entry in {NAME}.",
)
DELETED_RELEASE = Code(
    "deleted-release",
    "A released schema or step is gone, though stored events may need it.",
    "Restore it. Once no such event is stored, `wb lock --retire KIND` lets it go.",
)
NOT_LOCKED = Code(
    "not-locked",
    f"A schema or a step is not in {NAME}, and `--locked` or an Alembic revision needs it there.",
    "Run `wb lock`, and commit the file.",
)
_EXTRA_CASES = 10
_MAX_HINTED_CASES = 100


def pins(project: Project, names: Collection[str] | None = None) -> dict[str, str]:
    """The digest of each step's recorded inputs and outputs, by its name. Retired steps are included.

    Raises `Refusal` unless every step, or each of those named, is in the lock and the project meets it.
    """
    refuse(project.chain.faults())
    if not (project.config.root / NAME).exists():
        refuse([Fault(NOT_LOCKED, f"There is no {NAME} in {project.config.root}.")])
    locked = read_lock(project.config.root)
    digests = {name: step.digest for name, step in locked.steps.items() if step.retired}
    failures = list(changed_or_deleted(project, locked))
    with project.guarded() as guard:
        for step in project.chain.steps:
            if names is not None and step.name not in names:
                continue
            if found := locked.find(step):
                digests[step.name] = found.digest
                failures += behaves_as_released(StepCheck(project, guard, [step]), locked)
            else:
                failures.append(Failure(Fault(NOT_LOCKED, f"{step.name} is not in {NAME}.", step.place), {}))
    if failures:
        raise Refusal(findings_of(failures))
    return digests


def not_locked(project: Project, lock: Lock) -> Iterator[Fault]:
    """Yield a fault for each schema and each step that is not in the lock."""
    released = lock.kinds()
    for kind, schema in project.catalog.items():
        if kind not in released:
            yield Fault(NOT_LOCKED, f"{kind} is not in {NAME}.", schema.place)
    for step in project.chain.steps:
        if not lock.find(step):
            yield Fault(NOT_LOCKED, f"{step.name} is not in {NAME}.", step.place)


def changed_or_deleted(project: Project, lock: Lock) -> Iterator[Failure]:
    """Check that no released schema has changed, and that no released schema or step is gone."""
    yield from _changed_or_deleted_schemas(project, lock)
    yield from _deleted_steps(project, lock)


def _changed_or_deleted_schemas(project: Project, lock: Lock) -> Iterator[Failure]:
    broken_files = {fault.place.file for fault in project.catalog.faults if fault.place}
    file = project.config.root / NAME
    for name, locked in lock.schemas.items():
        schema = project.catalog.get(Kind.parse(name))
        if schema is None:
            if not locked.retired:
                yield Failure(Fault(DELETED_RELEASE, f"The schema of {name} is gone.", place_in(file, [name])), {})
            continue

        is_broken = schema.place and schema.place.file in broken_files
        if not is_broken and not accepts_the_same(schema, locked.meaning):
            fault = Fault(CHANGED_SCHEMA, f"{name} was released with another meaning.", schema.place)
            yield Failure(fault, _difference(schema, locked.meaning))


def _deleted_steps(project: Project, lock: Lock) -> Iterator[Failure]:
    file = project.config.root / NAME
    for name, step in lock.steps.items():
        present = project.chain.leaving.get(Kind.parse(step.sources[0]))
        if not step.retired and not (present and step.is_of(present)):
            yield Failure(Fault(DELETED_RELEASE, f"The step {name} is gone.", place_in(file, [name])), {})


def behaves_as_released(check: StepCheck, lock: Lock) -> Iterator[Failure]:
    """Check that a step still gives the output of each of its locked cases."""
    locked = lock.find(check.step)
    fault = Fault(CHANGED_STEP, f"{check.step.name} no longer does what was released.", check.step.place)
    return gives_again(check, locked.cases if locked else [], fault)


def gives_again(check: StepCheck, cases: list[LockedCase], fault: Fault) -> Iterator[Failure]:
    """Yield the fault with the first recorded case for which a step gives something else now."""
    for saved in cases:
        earlier = context_now(check.project, check.guard, saved)
        case = Case(saved.given, earlier, saved.recorded_at, saved.metadata, saved.stream_id, saved.position)
        case = replace(case, lookups=saved.lookups)
        if check.step.leads_to_current:
            saved = _at_current_versions(check, case, saved)
        outcome = check.run(case)
        if outcome.is_impossible:  # it may need a type that it did not need then
            case = check.with_context(case)
            outcome = check.run(case)
        if outcome.faults or not outcome.gives(saved.gives) or _metadata_of(outcome) != saved.gives_metadata:
            yield check.failure(fault, case, outcome, **_expectation(check, saved, outcome))
            return


def _expectation(check: StepCheck, saved: LockedCase, outcome: CaseOutcome) -> dict[str, Any]:
    """Say, for a failure's example, what was recorded, and any difference that the payloads do not show."""
    parts = saved.gives
    gave = parts if check.step.action == "split" or not parts else parts[0][1]
    details = {"expected": showable(gave)}
    if outcome.faults:
        details["error"] = outcome.faults[0].message
    elif _metadata_of(outcome) != saved.gives_metadata:
        details["error"] = "It leaves other metadata than it did."
    return details


def _at_current_versions(check: StepCheck, case: Case, saved: LockedCase) -> LockedCase:
    """Upcast what a case gave. An event must read the same, whether or not it was migrated in that release."""
    gives: list[tuple[str, Any]] = []
    metadata: list[Any] = []
    for index, (name, payload) in enumerate(saved.gives):
        stored_metadata = saved.gives_metadata[index] if saved.gives_metadata else case.metadata
        if step := check.project.chain.leaving.get(Kind.parse(name)):
            later = replace(case, given=[payload], metadata=stored_metadata)
            outcome = Runner(check.project, check.guard, [step]).run(later)
            if not outcome.faults:
                gives += [(str(kind), data) for kind, data in outcome.parts]
                metadata += _metadata_of(outcome) or [stored_metadata] * len(outcome.rows)
                continue
        gives.append((name, payload))
        metadata.append(stored_metadata)
    is_changed = any(of_part != case.metadata for of_part in metadata)
    return replace(saved, gives=gives, gives_metadata=metadata if is_changed else [])


def context_now(project: Project, guard: GuardContext, saved: LockedCase) -> dict[str, Any]:
    """Upcast a locked case's earlier events to today's versions, and return them by type."""
    recorded = saved.earlier if saved.earlier_upcast is None else saved.earlier_upcast
    payloads = {Kind.parse(name): payload for name, payload in recorded.items()}
    found = {kind.type: payload for kind, payload in payloads.items() if project.chain.current(kind.type) == kind}
    for kind, payload in payloads.items():
        steps = project.chain.steps_from(kind)
        if steps and steps[0].action != "merge":
            check = StepCheck(project, guard, steps)
            case = check.with_context(Case([payload], dict(found), saved.recorded_at))
            found |= {part.type: data for part, data in check.run(case).parts}
    return found


def released_schema(recorded: Any) -> Schema:
    """Build a schema from a normalized document in the lock."""
    try:
        return Schema(showable(recorded))
    except ValueError:
        raise WorkbenchError(f"{NAME} holds an invalid schema. Restore it from version control.") from None


def _difference(schema: Schema, recorded: Any) -> dict[str, Any]:
    released = released_schema(recorded)
    for label, old, new in (("no_longer_valid", released, schema), ("newly_valid", schema, released)):
        verdict = compatibility(old, new)
        if verdict.answer not in ("compatible", "undecided"):
            return {label: showable(verdict.proof)}
    return {}


def cases_to_lock(check: StepCheck) -> list[LockedCase]:
    """Pick the cases to record: the chosen ones, those with a constant from the code, and a few more."""
    usual_size = max(len(codec.encode(case)) for case, _ in check.chosen or check.results[:1])
    others = [
        (case, outcome)
        for case, outcome in check.results[len(check.chosen) :]
        if len(codec.encode(case)) < usual_size + 200
    ]
    others = check.without_loaded_values(others)
    elsewhere = check.without_loaded_values(_elsewhere(check))

    found = check.chosen + _with_hints(check, others) + elsewhere + check.without_loaded_values(check.with_other_rows)
    found += others[:: len(others) // _EXTRA_CASES + 1]
    different = {codec.encode(case): (case, outcome) for case, outcome in found}
    return [recorded_case(check, case, outcome) for case, outcome in different.values()]


def _elsewhere(check: StepCheck) -> Results:
    """Pick the cases whose ids or metadata lead to another output, and the times at which the output changes."""
    usual = {outcome.fingerprint for _, outcome in check.typical}
    timelines: dict[bytes, Results] = {}  # the results of the cases that differ only in time, earliest first
    for case, outcome in sorted(check.elsewhere, key=lambda result: result[0].recorded_at):
        timelines.setdefault(codec.encode(replace(case, recorded_at="")), []).append((case, outcome))

    earliest = [timeline[0] for timeline in timelines.values()]
    picked = [(case, outcome) for case, outcome in earliest if outcome.fingerprint not in usual]
    for timeline in timelines.values():
        for (case, outcome), (next_case, next_outcome) in pairwise(timeline):
            if outcome.fingerprint != next_outcome.fingerprint:
                picked += [(case, outcome), (next_case, next_outcome)]
    return picked


def _with_hints(check: StepCheck, results: Results) -> Results:
    """Pick a case for each constant in each field, but not for constants that are the names of fields."""
    typical = [[case.given, case.earlier, [data for _, data in outcome.parts]] for case, outcome in check.chosen]
    field_names = {key for path, _ in walk(typical) for key in path[-1:] if isinstance(key, str)}
    wanted = set(check.hints) - field_names

    first: dict[tuple[Any, Any], tuple[Case, CaseOutcome]] = {}
    for case, outcome in results:
        for path, value in walk([case.given, case.earlier]):
            if isinstance(value, str | int | float) and value in wanted:
                first.setdefault((path[-1], value), (case, outcome))
    return list(first.values())[:_MAX_HINTED_CASES]


def _metadata_of(outcome: CaseOutcome) -> list[Any]:
    return [codec.decode(text or b"null") for text in outcome.metadata]


def recorded_case(check: StepCheck, case: Case, outcome: CaseOutcome) -> LockedCase:
    """Return a case and its outcome as a file keeps them."""
    earlier = {str(check.project.catalog.versions(type)[-1]): payload for type, payload in case.earlier.items()}
    gives = [(str(kind), payload) for kind, payload in outcome.parts]
    return LockedCase(
        case.given,
        gives,
        case.recorded_at,
        earlier,
        case.metadata,
        case.stream_id,
        case.position,
        _metadata_of(outcome),
        lookups=rows_by_key(outcome.looked_up),
    )
