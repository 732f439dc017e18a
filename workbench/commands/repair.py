"""`wb repair`: run a one-off edit on a copy, show what it changes, and then change the live table."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.accounting import STANDARD_COUNTS, refused
from workbench.commands.preflight import missing_privileges, preflight
from workbench.commands.rewriting import stopped, written
from workbench.commands.state_changes import state_changes
from workbench.commands.witnesses import ask_oracles
from workbench.errors import WorkbenchError
from workbench.findings import Fault, Findings, counted, refuse
from workbench.json_values import codec
from workbench.migration.export import export_rows
from workbench.migration.history import Author, History, Record
from workbench.migration.migrate import apply_and_read_back, unfinished_migration
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.renumbering import strategy_for
from workbench.migration.repair.rehearsal import RepairRehearsal, rehearse_repair
from workbench.migration.saved_rows import SavedRows
from workbench.migration.snapshots import snapshots_from
from workbench.migration.strategy import BatchOptions, Strategy
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.differences import ORACLE_CODES
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.examples import ExampleBuilder
from workbench.replay.oracles import absent_oracles
from workbench.report import Report, Section, Table
from workbench.stores.opening import NOT_IN_PLACE
from workbench.stores.source import EVERYTHING
from workbench.upcasting.chain import UNKNOWN_TYPE
from workbench.workers.options import DEFAULT_POOL, PoolOptions


def repair(
    project: Project,
    id: str,
    confirm: Callable[[str], None],
    batches: BatchOptions,
    *,
    dry_run: bool = False,
    reason: str = "",
    changes: Path | None = None,
    archive: Path | None = None,
    map_file: Path | None = None,
    pool: PoolOptions = DEFAULT_POOL,
    show_values: bool = False,
) -> Report:
    """Run a repair, once for a store. `changes` gets the states that change, and `archive` the removed events."""
    _check_request(project, id, dry_run, archive, map_file)
    author, batches = Author.here(project.config.root, reason), replace(batches, offline=batches.offline or dry_run)
    with project.open_store(writable=not dry_run) as store, nullcontext() if dry_run else store.db.rewrite_lock():
        if store.log_file:
            raise WorkbenchError(NOT_IN_PLACE)
        if archive and store.layout.encrypted:
            raise WorkbenchError("This store is encrypted, and an archive would be in the clear.")
        if unfinished := unfinished_migration(store, f"repair {id}"):
            _start_again(strategy_for(False)(store, batches, author), unfinished, confirm, dry_run)
        if ran := next((it for it in History(store).in_effect() if it.details.get("repair") == id), None):
            summary = f"Nothing to do: {id} has already run on this store, as change {ran.number} of {ran.started_at}."
            return Report("repair", summary, STANDARD_COUNTS)
        said, asked = _ask_oracles_first(project, pool, show_values)
        if asked.findings:
            return Report.of("repair", refused(asked.findings, f"Nothing was changed.{said}"), asked)
        with rehearse_repair(project, store, id, pool, show_values) as done:
            sections = [asked, _events(done, id)]
            if not done.rehearsal or done.findings:
                verdict = refused(done.findings, "Nothing was changed.") if done.findings else f"{id} changes no event."
                return Report.of("repair", verdict + _unreadable(done), *sections)
            plan = done.rehearsal.plan
            strategy = strategy_for(plan.renumbers)(store, batches, author)
            checked, why_not = preflight(strategy, done.rehearsal, dry_run)
            sections += [_states(project, done, done.rehearsal, changes, show_values), checked]
            if checked.findings:
                return Report.of("repair", refused(checked.findings, "Nothing was changed."), *sections)
            verdict = _verdict(done, sections[2]) + said
            verdict += f" The table's constraints were not tried beforehand, since {why_not}." if why_not else ""
            rows = counted(plan.rows, "row")
            if dry_run:
                note = (
                    "It renumbers events. Stop all writers, then pass --offline."
                    if plan.renumbers
                    else "It needs no --offline."
                )
                return Report.of(
                    "repair",
                    f"{id} would rewrite {rows}. {verdict}",
                    *sections,
                    Section(notes=[note], details={"needs_offline": plan.renumbers}),
                )
            if missing := missing_privileges(strategy, checked):
                raise WorkbenchError(
                    f"Repairing needs {', '.join(missing)}, which this role lacks. Nothing was changed."
                )
            confirm(f"{verdict} Rewrite {rows} of {store.layout.table} in {store.shown}?")
            if archive:
                export_rows(done.edits.removed, archive)
            details: dict[str, object] = {
                "repair": id,
                "chain": f"repair {id}",
                "steps": [],
                "verdict": verdict,
                "counts": dict(done.edits.counts),
            }
            summary, section = _rewrite(project, strategy, done, done.rehearsal, details, map_file)
            return Report.of("repair", summary if section.findings else f"{summary} {verdict}", *sections, section)


def _check_request(project: Project, id: str, dry_run: bool, archive: Path | None, map_file: Path | None) -> None:
    if dry_run and (map_file or archive):
        raise WorkbenchError("--map and --archive go with the real run.")
    if archive and (archive.exists() or archive.suffix != ".jsonl"):
        raise WorkbenchError(f"--archive {archive}: name a new file that ends in .jsonl.")
    found = project.repair(id)
    refuse(project.faults())
    # A type without a schema passes through, so it may be repaired. A misspelt one gives the repair no event.
    problems = {it: project.chain.why_not_current(it) for it in found.types if project.catalog.versions(it)}
    refuse(Fault(UNKNOWN_TYPE, f"{id} repairs {type}, {it}", found.place) for type, it in problems.items() if it)


def _start_again(strategy: Strategy, record: Record, confirm: Callable[[str], None], dry_run: bool) -> None:
    """Undo an interrupted run, so that the repair sees each row as it was, and none that it has changed."""
    id = record.details["repair"]
    if dry_run:
        raise WorkbenchError(f"The repair {id} was interrupted. Run `wb repair {id}` again, or `wb rollback`.")
    confirm(f"The repair {id} was interrupted. Undo what it did, to run it from the start?")
    strategy.db.set_lock_timeout(strategy.options.lock_timeout)
    strategy.rollback(record)


def _ask_oracles_first(project: Project, pool: PoolOptions, show_values: bool) -> tuple[str, Section]:
    """Only if the projections agree with production now does it mean anything how their states change."""
    absent = absent_oracles(project) if project.config.oracles else []
    if len(absent) == len(project.config.oracles):
        return "", Section()
    said, section, _ = ask_oracles(project, EVERYTHING, pool, show_values, absent)
    section.findings = Findings.join(it for it in section.findings if it.code in ORACLE_CODES)
    return said.replace(" Production", " Before it, production", 1), section


def _events(done: RepairRehearsal, id: str) -> Section:
    def lines(events: list[list[object]], own: str) -> str:
        texts = [[codec.encode(it).decode() for it in event[2:]] for event in events]
        return "\n".join(
            f"{f'to {id}: ' * (id != own)}{kind} {' with metadata '.join(text)}"
            for (id, kind, *_), text in zip(events, texts, strict=True)
        )

    edits = done.edits
    if not edits.counts["events_given"] and not done.findings:
        done.findings.add(NOTHING_CHECKED, f"No stored event has one of the types of {id}.")
    rows = [
        [raw.stream_id, raw.sequence, lines(old, raw.stream_id), lines(new, raw.stream_id) or "(removed)"]
        for raw, old, new in edits.shown
    ]
    title = "Events before and after" + (
        f", the first {len(rows)}" if len(rows) < edits.counts["events_changed"] else ""
    )
    named = {it[0] for _, _, new in edits.shown for it in new}
    table = Table(title, ["stream", "sequence", "before", "after"], rows)
    return Section(
        counts=STANDARD_COUNTS | edits.counts,
        findings=done.findings,
        tables=[table],
        details={"streams": sorted(named)},
    )


def _states(
    project: Project, done: RepairRehearsal, rehearsal: Rehearsal, file: Path | None, show_values: bool
) -> Section:
    assert done.states
    keyed = {projection.name for projection in project.projections if projection.key}
    with rehearsal.before.open() as before:
        section = state_changes(
            ExampleBuilder(Reader(project, before), show_values), done.states, keyed, done.set_aside, file
        )
    section.findings = Findings()  # here the changes are the point
    if section.counts["states_different"] and not file:
        section.notes.append("`--changes FILE` lists the keys whose read models must be rebuilt.")
    return section


def _verdict(done: RepairRehearsal, states: Section) -> str:
    counts = done.edits.counts
    others = [f"{counts[f'events_{it}']:,} {it}" for it in ("removed", "added", "moved") if counts[f"events_{it}"]]
    verdict = f"It changes {counts['events_edited']:,} of {counted(counts['events_given'], 'event')}"
    verdict += f" ({', '.join(others)})" if others else ""
    verdict += f", and {states.counts['states_different']:,} of {counted(states.counts['states_compared'], 'state')}."
    if done.following:
        verdict += f" {counted(done.following, 'later event')} will read otherwise, through a step's context."
    if done.set_aside:
        verdict += f" Not compared, for bad events before or afterwards: {counted(len(done.set_aside), 'stream')}."
    return verdict + _unreadable(done)


def _unreadable(done: RepairRehearsal) -> str:
    count = done.edits.counts["events_unreadable"]
    return f" It could not be given {counted(count, 'unreadable event')}." if count else ""


def _rewrite(
    project: Project,
    strategy: Strategy,
    done: RepairRehearsal,
    rehearsal: Rehearsal,
    details: dict[str, object],
    map_file: Path | None,
) -> tuple[str, Section]:
    store = strategy.store
    try:
        record = apply_and_read_back(project, strategy, rehearsal, details)
        if record.state == "running":
            with store.db.transaction():  # the application may have taken snapshots since the rehearsal
                SavedRows(store, record).change_snapshots(list(snapshots_from(store, done.first_changes)))
                strategy.finish(record)
    except BaseException as error:
        return stopped(strategy, error)
    return written(str(details["repair"]), strategy, record, map_file)
