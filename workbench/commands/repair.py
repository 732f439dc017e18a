"""`wb repair`: run a one-off edit, rehearse it, show what it changes, and then change the live table."""

import filecmp
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from workbench.commands.accounting import STANDARD_COUNTS, defaults_taken
from workbench.commands.gates import Asked
from workbench.commands.hidden_ids import ids_in, with_aliases
from workbench.commands.rebuild_advice import due_after_repair, offered_for_stale
from workbench.commands.rewriting import InPlace, Run, open_to_rewrite
from workbench.commands.rollback import undo_migration
from workbench.commands.state_changes import TwoReplays, state_changes
from workbench.errors import WorkbenchError
from workbench.files.private import private_folder
from workbench.json_values import codec
from workbench.migration.batched import Batched
from workbench.migration.export import export_rows
from workbench.migration.history import Record
from workbench.migration.overlay import PlannedStore
from workbench.migration.rehearsal import Rehearsal, rehearse
from workbench.migration.repair.edit_file import EditFile
from workbench.migration.repair.edits import Edits, ShownEvent
from workbench.migration.repair.once import earlier_run, rows_left_repaired
from workbench.migration.repair.repairing import Repairing
from workbench.migration.snapshots import snapshots_from
from workbench.migration.strategy import BatchOptions
from workbench.migration.unfinished import interrupted_repair, unfinished_migration
from workbench.privacy.naming import personal_names
from workbench.project import Project
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.examples import ExampleBuilder, Producer
from workbench.replay.reader import Reader
from workbench.results.findings import Fault, Findings, counted, refuse
from workbench.results.report import Report, Section, Table
from workbench.stores.source import Source
from workbench.upcasting.chain import UNKNOWN_TYPE
from workbench.upcasting.repairs import Repair
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.pool import Workers


class RepairFiles(msgspec.Struct, frozen=True):
    """The files that a repair writes on request."""

    changes: Path | None = None  # the states that change
    archive: Path | None = None  # the removed events


def repair(
    project: Project,
    id: str,
    files: RepairFiles,
    run: Run,
    confirm: Callable[[str], None],
    batches: BatchOptions,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Run a repair, once for a store."""
    _check_request(project, id, run, files.archive)
    with open_to_rewrite(project, run) as store, private_folder() as folder:
        if files.archive and store.layout.encrypted:
            raise WorkbenchError("This store is encrypted, and an archive would be in the clear.")
        unfinished = unfinished_migration(store, f"repair {id}")
        stopped = _start_again(project, store, unfinished, run, confirm, batches) if unfinished else None
        if stopped:
            return stopped
        if ran := earlier_run(store, id):
            summary = f"Nothing to do: {id} has already run on this store, as change {ran.number} of {ran.started_at}."
            return Report("repair", summary, STANDARD_COUNTS)

        _require_no_open_writers(store, batches)
        rewrite = Repairing(id, f"{folder}/edits.db", rows_left_repaired(store, id), run.show_values)
        with rehearse(project, store.as_of_now(), rewrite, pool) as rehearsal:
            report = _review_and_write(InPlace("repair", store, rehearsal, run, batches), rewrite, files, confirm)
    return with_aliases(project, report, set(personal_names(ids_in(report), rewrite.edits.personal, hashed=True)))


def _review_and_write(
    in_place: InPlace, rewrite: Repairing, files: RepairFiles, confirm: Callable[[str], None]
) -> Report:
    id = rewrite.id
    _review(in_place, rewrite, files.changes)
    if in_place.said.findings:
        in_place.add(offered_for_stale(in_place.rehearsal.project, in_place.said.findings))
        return in_place.refusal()
    if not in_place.has_work:
        return in_place.report(f"{id} changes no event.")
    in_place.add(due_after_repair(in_place.rehearsal))
    if in_place.run.dry_run:
        return in_place.dry_run_report(f"{id} would rewrite {in_place.extent}.")

    in_place.ask(confirm)
    details = {"repair": id, "chain": f"repair {id}", "steps": []}
    with _archived(in_place, rewrite, files.archive):
        return in_place.write(details, partial(_finish, in_place))


def _check_request(project: Project, id: str, run: Run, archive: Path | None) -> None:
    if run.dry_run and archive:
        raise WorkbenchError("--archive cannot be used with --dry-run.")
    if archive and archive.suffix != ".jsonl":
        raise WorkbenchError(f"--archive {archive}: name a new file that ends in .jsonl.")
    found = project.repair(id)
    refuse([*project.faults(), *project.unknown_lookups([found])])
    # A type without a schema passes through, so it may be repaired. A misspelt one gives the repair no event.
    problems = {type: project.chain.why_not_current(type) for type in found.types if project.catalog.versions(type)}
    refuse(Fault(UNKNOWN_TYPE, f"{id} repairs {type}, {why}", found.place) for type, why in problems.items() if why)


def _start_again(
    project: Project, store: Source, record: Record, run: Run, confirm: Callable[[str], None], batches: BatchOptions
) -> Report | None:
    """Undo an interrupted run, so that the repair sees each row as it was. Returns the report if that fails."""
    id = record.details["repair"]
    if run.dry_run:
        raise interrupted_repair(id)
    question = f"The repair {id} was interrupted. Undo what it did, to run it from the start?"
    undone = undo_migration(project, store, record, lambda _: confirm(question), batches, run.reason)
    return None if undone.ok else undone


def _require_no_open_writers(store: Source, batches: BatchOptions) -> None:
    """A repair runs once, so an event that commits behind it would never be repaired."""
    if still_open := store.db.open_writers(store.layout.table, batches.lock_timeout):
        raise WorkbenchError(
            f"The repair would miss whatever {counted(still_open, 'open transaction')} may yet commit to "
            f"{store.layout.table}. Nothing was changed. Run it again later, or wait longer with --lock-timeout."
        )


def _review(in_place: InPlace, rewrite: Repairing, changes: Path | None) -> None:
    """Show the events and the states before and after, and take the repair through the gates and the preflight."""
    edits = rewrite.edits
    rehearsal = in_place.rehearsal
    events = _events(edits, rewrite.id)
    in_place.add(events, defaults_taken(edits.defaults))
    if not events.findings and not rehearsal.outcome.findings and in_place.has_work:
        in_place.add(_states(rehearsal, edits, changes))
    in_place.add(_not_given(edits, rehearsal.project.repair(rewrite.id)))
    if not events.findings:
        in_place.check(Asked())


def _events(edits: Edits, id: str) -> Section:
    findings = Findings.join(edits.findings)
    if not (edits.counts["events_given"] or edits.counts["events_already_repaired"] or findings):
        which = "readable" if edits.counts["events_unreadable"] else "stored"
        findings.add(NOTHING_CHECKED, f"No {which} event has one of the types of {id}.")
    rows = [
        [raw.stream_id, raw.sequence, _lines(before, raw.stream_id), _lines(after, raw.stream_id) or "(removed)"]
        for raw, before, after in edits.shown
    ]
    title = "Events before and after"
    if len(rows) < edits.counts["events_changed"]:
        title += f", the first {len(rows)}"
    return Section(
        counts=STANDARD_COUNTS | edits.counts,
        findings=findings,
        tables=[Table(title, ["stream", "sequence", "before", "after"], rows)],
        details={"streams": sorted({event.stream_id for _, _, after in edits.shown for event in after})},
    )


def _lines(events: list[ShownEvent], own_stream: str) -> str:
    lines = []
    for event in events:
        words = [event.kind, codec.encode(event.data).decode()]
        if event.stream_id != own_stream:
            words.insert(0, f"to {event.stream_id}:")
        if "metadata" in event.changed:
            words.append(f"with metadata {codec.encode(event.changed['metadata']).decode()}")
        if "time" in event.changed:
            words.append(f"at {event.changed['time'] or '(no time)'}")
        lines.append(" ".join(words))
    return "\n".join(lines)


def _states(rehearsal: Rehearsal, edits: Edits, file: Path | None) -> Section:
    project = rehearsal.project
    keyed = {projection.name for projection in project.projections if projection.key}
    examples = ExampleBuilder(Reader(project, rehearsal.store), rehearsal.rewrite.show_values)
    replays = TwoReplays(rehearsal.states, examples.producer, _repaired(rehearsal), keyed, rehearsal.set_aside)
    section = state_changes(examples, replays, file, edits.personal)
    section.findings = Findings()  # here the changes are the point
    if section.counts["states_different"] and not file:
        section.notes.append("`--changes FILE` lists the keys whose read models must be rebuilt.")

    streams = counted(len(rehearsal.touched.selection.streams), "stream")
    states = f"{section.counts['states_different']:,} of {counted(section.counts['states_compared'], 'state')}"
    section.verdict.add(f"It changes {_events_changed(edits)} in {streams}, and {states} that were replayed.")
    if following := rehearsal.outcome.counts["events_following"]:
        section.verdict.add(f"{counted(following, 'later event')} will read otherwise, through a step's context.")
    if rehearsal.set_aside:
        set_aside = counted(len(rehearsal.set_aside), "stream")
        section.verdict.add(f"Not compared, for bad events before or afterwards: {set_aside}.")
    return section


def _repaired(rehearsal: Rehearsal) -> Producer:
    rewrite = rehearsal.rewrite
    assert isinstance(rewrite, Repairing)
    moved_from = rehearsal.touched.selection.streams if rewrite.moves else ()
    repaired = PlannedStore.of(rehearsal.store, rehearsal.plan)
    return Producer(Workers(rehearsal.project, 0), repaired, moved_from, rewrite.new_keys)


def _events_changed(edits: Edits) -> str:
    counts = edits.counts
    changed = f"{counts['events_edited']:,} of {counted(counts['events_given'], 'event')}"
    others = [f"{counts[f'events_{how}']:,} {how}" for how in ("removed", "added", "moved") if counts[f"events_{how}"]]
    return f"{changed} ({', '.join(others)})" if others else changed


def _not_given(edits: Edits, repair: Repair) -> Section:
    section = Section()
    verdict = section.verdict
    if count := edits.counts["events_unreadable"]:
        verdict.add(f"It could not be given {counted(count, 'unreadable event')}.")
        if not repair.unreadable:
            section.notes.append("With `unreadable=True` in `@repair`, it is given rows that cannot be read too.")
    if count := edits.counts["events_already_repaired"]:
        verdict.add(f"It was not given {counted(count, 'event')} that a rollback with --keep-changes left repaired.")
    return section


@contextmanager
def _archived(in_place: InPlace, rewrite: Repairing, archive: Path | None) -> Iterator[None]:
    """Write the removed events first. A run that was stopped may have left the very same file."""
    if archive is None:
        yield
        return
    draft = archive.with_name(f"unfinished-{archive.name}")
    try:
        with EditFile(rewrite.file) as edits:
            export_rows(edits.removed(), draft)
        if archive.exists() and not filecmp.cmp(draft, archive, shallow=False):
            raise WorkbenchError(f"--archive {archive}: name a new file. Nothing was changed.")
        draft.replace(archive)
    finally:
        draft.unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(WorkbenchError):
            if not earlier_run(in_place.store, rewrite.id):  # then the events are still in the store
                archive.unlink()


def _finish(in_place: InPlace, record: Record) -> None:
    strategy = in_place.strategy
    assert isinstance(strategy, Batched)
    # The application may have taken snapshots since the rehearsal.
    strategy.change_snapshots(record, list(snapshots_from(in_place.store, in_place.rehearsal.outcome.first_changes)))
    strategy.finish(record)
    if appended := in_place.store.extent()[0] - in_place.plan.extent[0]:
        note = f"The repair was not given the {counted(appended, 'event')} that arrived while it ran."
        in_place.add(Section(notes=[note]))
