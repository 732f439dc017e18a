"""`wb lock --retire`: letting an old version and its step go."""

from collections.abc import Iterator, Sequence

from workbench.checks.lock.file import NAME, Lock
from workbench.checks.lock.released import context_now, released_schema
from workbench.checks.stored import possible_kinds, stored_kinds
from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Kind
from workbench.findings import Code, Fault, Findings, Refusal, counted, refuse
from workbench.migration.undo import saved_originals
from workbench.project import Project
from workbench.reader import Reader
from workbench.schemas.catalog import Catalog

STILL_NEEDED = Code(
    "still-needed",
    "A kind cannot be retired: the store holds such events, or a step that stays needs it.",
    "Run `wb migrate` first, and retire the kinds that the message names along with it. "
    "Migrations leave archived rows alone: restore or delete those.",
)


def retire_kinds(project: Project, lock: Lock, names: Sequence[str]) -> list[Kind]:
    """Mark them and their steps in `lock`. Returns those that were not retired before."""
    released = lock.kinds()
    for name in names:
        if Kind.parse(name) not in released:
            raise WorkbenchError(f"--retire: {name} is not in {NAME}.{did_you_mean(name, lock.schemas)}")
    kinds = [kind for kind in dict.fromkeys(map(Kind.parse, names)) if not released[kind].retired]
    if not kinds:
        return []
    _refuse_if_stored(project, lock, kinds)
    for kind in kinds:
        released[kind].retired = True
    refuse(_steps_that_need(lock, kinds))
    for step in lock.steps.values():
        step.retired = step.retired or Kind.parse(step.sources[0]) in kinds
    _upcast_recorded_context(project, lock, kinds)
    return kinds


def _refuse_if_stored(project: Project, lock: Lock, kinds: list[Kind]) -> None:
    # The files may be gone already. An event with no version is then still of the first version that was in use.
    in_use = {kind: released_schema(locked.meaning) for kind, locked in lock.kinds().items() if not locked.retired}
    catalog = Catalog(in_use | dict(project.catalog))
    stored, findings = stored_kinds(project, catalog, archived_too=True), Findings()
    if not any(stored):
        raise WorkbenchError("The store holds no event of this project, so it proves nothing. Name the real one.")
    for kind in kinds:
        if count := stored[kind,]:
            findings.add(STILL_NEEDED, f"{kind} is still stored {counted(count, 'time')}.", count=count)
        if count := sum(count for possible, count in stored.items() if len(possible) > 1 and kind in possible):
            findings.add(
                STILL_NEEDED, f"{kind} may still be stored: the version of some events cannot be told.", count=count
            )
    for kind in sorted(_kinds_in_originals(project, catalog).intersection(kinds)):
        findings.add(STILL_NEEDED, f"A rollback could bring {kind} back. Run `wb prune` once you will not roll back.")
    if findings:
        raise Refusal(findings)


def _kinds_in_originals(project: Project, catalog: Catalog) -> set[Kind]:
    """Return the kinds that the rows saved for a rollback may be."""
    with project.open_store() as source, project.guarded() as guard:
        reader = Reader(project, source, catalog=catalog)
        originals = map(reader.stored_event, saved_originals(source))
        return {kind for stored in originals for kind in possible_kinds(stored, reader, guard)}


def _steps_that_need(lock: Lock, kinds: list[Kind]) -> Iterator[Fault]:
    retired = {kind for kind, locked in lock.kinds().items() if locked.retired}
    for name, step in lock.steps.items():
        staying = [source for source in step.sources if Kind.parse(source) not in retired]
        for needed in step.sources + step.targets if staying else ():
            if Kind.parse(needed) in kinds:
                yield Fault(STILL_NEEDED, f"The step {name} needs {needed}, unless {staying[0]} is retired too.")


def _upcast_recorded_context(project: Project, lock: Lock, kinds: list[Kind]) -> None:
    """Other steps were recorded with such events as context. This is the last chance to upcast those."""
    with project.guarded() as guard:
        for name, step in lock.steps.items():
            for recording in () if step.retired else step.cases:
                recorded = recording.earlier if recording.earlier_upcast is None else recording.earlier_upcast
                for kind in filter(kinds.__contains__, map(Kind.parse, recorded)):
                    if kind not in project.chain.leaving or any(project.chain.faults()):
                        raise WorkbenchError(
                            f"{name} was recorded with an earlier {kind}, which must be upcast once more. "
                            "Restore its schema and its step, retire it, and delete them afterwards."
                        )
                    now = context_now(project, guard, recording)
                    recording.earlier_upcast = {str(project.chain.current(type)): it for type, it in now.items()}
