"""`wb lock --retire`: letting an old version and its step go."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from workbench.checks.lock.file import NAME, Lock, read_lock
from workbench.checks.lock.released import context_now, released_schema
from workbench.checks.stored import possible_kinds, stored_kinds
from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Kind
from workbench.migration.undo import saved_originals
from workbench.project import Project
from workbench.replay.reader import Reader
from workbench.results.findings import Code, Fault, Findings, Refusal, counted, refuse
from workbench.schemas.catalog import Catalog
from workbench.upcasting.faults import UNKNOWN_VERSION

STILL_NEEDED = Code(
    "still-needed",
    "A kind cannot be retired: the store holds such events, or a step that stays needs it.",
    "Run `wb migrate` first, and retire the kinds that the message names along with it. "
    "Migrations leave archived rows alone: restore or delete those.",
)
RETIRED_KIND_STORED = Code(
    "retired-kind-stored",
    "The store holds events of a kind that is retired, so nothing keeps their schema and step from being deleted.",
    "Run `wb migrate` on this store. If the kind's schema and step are gone, first restore them from version control.",
)
UNUSED = "unused"  # a kind's name ends in its version, so none is called this


class Retirement(NamedTuple):
    """What `--retire` has done."""

    retired: list[Kind]  # without those that were retired before
    staying: dict[Kind, str]  # the old versions that `unused` has left, each with a sentence that says why


class _Need(NamedTuple):
    """A reason in the store for a kind to stay."""

    kind: Kind
    reason: str
    events: int = 1


class _StepKinds(NamedTuple):
    name: str
    sources: list[Kind]
    targets: list[Kind]


def retire_kinds(project: Project, lock: Lock, names: Sequence[str]) -> Retirement:
    """Mark the named kinds and their steps in `lock`. Raises `Refusal` if one that is named outright is needed."""
    named = _named_kinds(lock, [name for name in names if name != UNUSED])
    old = _old_kinds(project, lock) if UNUSED in names else []
    if not named and not old:
        return Retirement([], {})
    _refuse_copy(project)
    needs = list(_needs_of_store(project, lock))
    _refuse_if_needed(named, needs)
    staying = _staying(project, lock, [kind for kind in old if kind not in named], named, needs)
    kinds = [kind for kind in dict.fromkeys(named + old) if kind not in staying]
    _mark_retired(lock, kinds)
    _upcast_recorded_context(project, lock, kinds)
    return Retirement(kinds, staying)


def _refuse_copy(project: Project) -> None:
    """A copy may have been upcast, or hold only some streams, so it says nothing of the store that it came from."""
    with project.open_store() as source:
        if not source.is_copy:
            return
        problem = f"{source.shown} looks like a copy that `wb copy` made, so it cannot show that a version is unused."
    advice = "Retire with the real store. If this is the real store, name it as `store` in the configuration file."
    raise WorkbenchError(f"{problem} {advice}")


def stored_though_retired(project: Project, stored: Mapping[tuple[str, Any], int], found: Findings) -> Findings:
    """Find the events of retired kinds, from a replay's counts by type and version, and from its findings."""
    findings = Findings()
    retired = _retired_kinds(read_lock(project.config.root))
    if not retired:
        return findings
    counts: Counter[Kind] = Counter()
    for (type, version), count in stored.items():
        with suppress(TypeError, ValueError):  # the replay reports a version that is not a number
            counts[Kind(type, version)] += count
    if any(finding.code == UNKNOWN_VERSION.name for finding in found):  # a replay does not count those
        possible = stored_kinds(project, project.catalog)
        counts |= Counter({kind: possible[kind,] for kind in retired})
    for kind in retired.intersection(+counts):
        message = f"{kind} is retired in {NAME}, and is still stored."
        if kind not in project.chain.leaving:
            message += " Its step is gone."
        findings.add(RETIRED_KIND_STORED, message, count=counts[kind])
    return findings


def _named_kinds(lock: Lock, names: list[str]) -> list[Kind]:
    released = lock.kinds()
    for name in names:
        if Kind.parse(name) not in released:
            raise WorkbenchError(f"--retire: {name} is not in {NAME}.{did_you_mean(name, lock.schemas)}")
    return [kind for kind in dict.fromkeys(map(Kind.parse, names)) if not released[kind].retired]


def _old_kinds(project: Project, lock: Lock) -> list[Kind]:
    """Return the released kinds that a step leaves, and that are not retired yet."""
    left = {source for step in _steps(project, lock) for source in step.sources}
    return sorted(kind for kind, locked in lock.kinds().items() if kind in left and not locked.retired)


def _locked_steps(lock: Lock) -> Iterator[_StepKinds]:
    for name, step in lock.steps.items():
        yield _StepKinds(name, list(map(Kind.parse, step.sources)), list(map(Kind.parse, step.targets)))


def _unreleased_steps(project: Project, lock: Lock) -> Iterator[_StepKinds]:
    for step in project.chain.steps:
        if not lock.find(step):
            yield _StepKinds(step.name, list(step.sources), list(step.targets))


def _steps(project: Project, lock: Lock) -> list[_StepKinds]:
    return [*_locked_steps(lock), *_unreleased_steps(project, lock)]


def _retired_kinds(lock: Lock) -> set[Kind]:
    return {kind for kind, locked in lock.kinds().items() if locked.retired}


def _needs_of_store(project: Project, lock: Lock) -> Iterator[_Need]:
    # The files may be gone already. An event with no version is then still of the first version that was in use.
    in_use = {kind: released_schema(locked.meaning) for kind, locked in lock.kinds().items() if not locked.retired}
    catalog = Catalog(in_use | dict(project.catalog))
    stored = stored_kinds(project, catalog, archived_too=True)
    if not any(stored):
        raise WorkbenchError("The store holds no event of this project, so it proves nothing. Name the real one.")
    for kind in in_use:
        if count := stored[kind,]:
            yield _Need(kind, f"{kind} is still stored {counted(count, 'time')}.", count)
        count = sum(count for possible, count in stored.items() if len(possible) > 1 and kind in possible)
        if count:
            yield _Need(kind, f"{kind} may still be stored: the version of some events cannot be told.", count)
    for kind in sorted(_kinds_in_originals(project, catalog)):
        yield _Need(kind, f"A rollback could bring {kind} back. Run `wb prune` once you will not roll back.")


def _kinds_in_originals(project: Project, catalog: Catalog) -> set[Kind]:
    """Return the kinds that the rows saved for a rollback may be."""
    with project.open_store() as source, project.guarded() as guard:
        reader = Reader(project, source, catalog=catalog)
        originals = map(reader.stored_event, saved_originals(source))
        return {kind for stored in originals for kind in possible_kinds(stored, reader, guard)}


def _refuse_if_needed(kinds: list[Kind], needs: list[_Need]) -> None:
    findings = Findings()
    for need in needs:
        if need.kind in kinds:
            findings.add(STILL_NEEDED, need.reason, count=need.events)
    if findings:
        raise Refusal(findings)


def _staying(project: Project, lock: Lock, old: list[Kind], named: list[Kind], needs: list[_Need]) -> dict[Kind, str]:
    """Return those of the old kinds that something needs, each with the first reason."""
    reasons: dict[Kind, str] = {}
    for need in [*needs, *_needs_of_releases(project, lock)]:
        reasons.setdefault(need.kind, need.reason)
    steps = _steps(project, lock)
    gone = _retired_kinds(lock).union(named)
    going = {kind for kind in old if kind not in reasons}
    while held := [need for need in _needs_of_steps(steps, gone | going) if need.kind in going]:
        for need in held:
            reasons.setdefault(need.kind, need.reason)
            going.discard(need.kind)
    return {kind: reasons[kind] for kind in old if kind not in going}


def _needs_of_releases(project: Project, lock: Lock) -> Iterator[_Need]:
    """An application may write a kind tomorrow of which the store has no event today."""
    for kind in map(Kind.parse, project.config.writes):
        yield _Need(kind, f"{kind} is still written, as `writes` says.")
    for step in _unreleased_steps(project, lock):
        for kind in step.sources:
            yield _Need(kind, f"{kind} may still be written, since its step was not released before this run.")


def _needs_of_steps(steps: list[_StepKinds], gone: set[Kind]) -> Iterator[_Need]:
    """A step that stays needs all the kinds that it starts from and leads to."""
    for step in steps:
        staying = [source for source in step.sources if source not in gone]
        if not staying:
            continue
        for needed in step.sources + step.targets:
            yield _Need(needed, f"The step {step.name} needs {needed}, unless {staying[0]} is retired too.")


def _mark_retired(lock: Lock, kinds: list[Kind]) -> None:
    needs = _needs_of_steps(list(_locked_steps(lock)), _retired_kinds(lock).union(kinds))
    refuse(Fault(STILL_NEEDED, need.reason) for need in needs if need.kind in kinds)
    released = lock.kinds()
    for kind in kinds:
        released[kind].retired = True
    for step in lock.steps.values():
        if Kind.parse(step.sources[0]) in kinds:
            step.retired = True


def _upcast_recorded_context(project: Project, lock: Lock, kinds: list[Kind]) -> None:
    """Other steps were recorded with such events as context. This is the last chance to upcast those."""
    with project.guarded() as guard:
        for name, step in lock.steps.items():
            if step.retired:
                continue
            for recording in step.cases:
                recorded = recording.earlier if recording.earlier_upcast is None else recording.earlier_upcast
                for kind in filter(kinds.__contains__, map(Kind.parse, recorded)):
                    if kind not in project.chain.leaving or any(project.chain.faults()):
                        raise WorkbenchError(
                            f"The locked examples of {name} have a {kind} as context, which must be upcast once more. "
                            f"Restore the schema and the step of {kind}, retire that kind, and then delete both."
                        )
                    now = context_now(project, guard, recording)
                    recording.earlier_upcast = {
                        str(project.chain.current(type)): payload for type, payload in now.items()
                    }
