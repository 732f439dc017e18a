"""`wb rollback`: undo the latest migration, repair or rebuild, from its record, and keep newer events."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

from msgspec.structs import replace

from workbench.commands.accounting import refused
from workbench.commands.preflight import preflight_section
from workbench.commands.rebuild_rollback import undo_rebuild
from workbench.errors import WorkbenchError
from workbench.migration.forgotten import OriginalsNotice, restoring_forgotten
from workbench.migration.history import Author, History, Record
from workbench.migration.on_record import open_on_record
from workbench.migration.preflight.checks import check_rollback, missing_privileges
from workbench.migration.preflight.constraint_checks import no_way_back
from workbench.migration.renumbering import strategy_for
from workbench.migration.strategy import BatchOptions
from workbench.migration.undo import Undo
from workbench.project import Project
from workbench.rebuilding.records import Rebuilt, histories_elsewhere, rebuilds_in
from workbench.results.findings import Findings, Refusal, counted
from workbench.results.report import Report, Section, Verdict
from workbench.stores.source import Source
from workbench.stores.sql.database import Rejected

_UNCHANGED = "Nothing was changed."
_ADVICE = "The store is readable. Once the cause is gone, run `wb rollback` again. `wb prune` gives the rollback up."


def rollback(
    project: Project, confirm: Callable[[str], None], batches: BatchOptions, reason: str = "", only_events: bool = False
) -> Report:
    """Undo the latest rewrite that is still in effect. With `only_events`, a later rebuild stays."""
    with (
        open_on_record(project.config, writable=True) as on_record,
        on_record.db.rewrite_lock(),
        ExitStack() as stack,
    ):
        elsewhere = [] if only_events else stack.enter_context(histories_elsewhere(project.config, writable=True))
        history = on_record.history
        for any_history in (history, *elsewhere):
            any_history.drop_leftovers()
        migration = history.latest_migration()
        rebuilds = [] if only_events else _rebuilds_since(migration, [history, *elsewhere])
        rebuilt = _latest_reversible(rebuilds)
        lasting = _on_what_stays(history, migration, rebuilds, rebuilt)

        def ask(question: str) -> None:
            confirm(str(Verdict(lasting, question)))

        try:
            if rebuilt:
                report = undo_rebuild(project.config, history, rebuilt, ask, batches, reason)
            elif lasting and not (migration and migration.keeps_originals):
                raise WorkbenchError(f"{lasting} No migration with originals is left to roll back.")
            elif migration:
                _require_originals(history, migration)
                report = undo_migration(project, on_record.as_of(migration), migration, ask, batches, reason)
            else:
                return _without_migration(history, elsewhere)
        except Refusal as refusal:
            report = Report.of("rollback", refused(refusal.findings, _UNCHANGED), Section(findings=refusal.findings))
    report = replace(report, summary=str(Verdict(report.summary, lasting)))
    return report if project.config.file else _without_stream_ids(report)


def _rebuilds_since(migration: Record | None, histories: list[History]) -> list[Rebuilt]:
    return [rebuilt for rebuilt in rebuilds_in(histories) if migration is None or rebuilt.after >= migration.number]


def _latest_reversible(rebuilds: list[Rebuilt]) -> Rebuilt | None:
    return next((rebuilt for rebuilt in reversed(rebuilds) if not rebuilt.erases), None)


def _on_what_stays(history: History, migration: Record | None, rebuilds: list[Rebuilt], undone: Rebuilt | None) -> str:
    """Name the changes that cannot be undone, and are more recent than the rebuild or the migration that is."""
    if undone:
        return _on_erasing_rebuilds(rebuilds[rebuilds.index(undone) :])
    return str(Verdict(_on_overwrites(history, migration), _on_erasing_rebuilds(rebuilds)))


def _on_erasing_rebuilds(rebuilds: list[Rebuilt]) -> str:
    """Say that a rebuild stays, if one has followed an erasure."""
    numbers = [rebuilt.record.number for rebuilt in rebuilds if rebuilt.erases]
    return f"Rebuild {numbers[-1]} cannot be undone: it followed an erasure, and saved no rows." if numbers else ""


def _without_migration(history: History, elsewhere: list[History]) -> Report:
    if history.records() or elsewhere:
        return Report("rollback", str(_nothing_left(history)))
    advice = [history.how_to_adopt(table) for table in history.of_lost_tables()]
    raise WorkbenchError(str(Verdict(f"{history.db.shown} has no migration to roll back.", *advice)))


def _on_overwrites(history: History, migration: Record | None) -> str:
    """Say that an overwrite stays, if one is more recent than the migration to roll back."""
    later = [record for record in history.overwrites() if migration is None or record.number > migration.number]
    if not later:
        return ""
    return f"Change {later[-1].number}, `wb forget --overwrite`, cannot be undone: it saved no originals."


def _nothing_left(history: History) -> Verdict:
    verdict = Verdict(f"Nothing to roll back: every migration of {history.events} has been.")
    everyones = history.of_all_tables().items()
    others = [table for table, records in everyones if any(record.is_in_effect for record in records)]
    if others:
        verdict.add(f"To roll back those of {', '.join(others)}, name that table as `table` under [layout].")
    return verdict


def _without_stream_ids(report: Report) -> Report:
    """Without the project's marks, nobody can say whether an id is personal."""
    for finding in report.findings:
        for example in finding.examples:
            if "position" in example:
                example.pop("stream_id", None)
    return report


def _require_originals(history: History, record: Record) -> None:
    problem = f"Migration {record.number} cannot be rolled back"
    if not record.keeps_originals:
        raise WorkbenchError(f"{problem}: its originals were pruned.")
    if not history.db.columns(history.events):
        raise WorkbenchError(f"{problem}: there is no table {history.events}. If it was renamed, undo that first.")
    history.require_undo_tables(record)


def undo_migration(
    project: Project, store: Source, record: Record, confirm: Callable[[str], None], batches: BatchOptions, reason: str
) -> Report:
    """Take a migration through the preflight, as the tables are now, and roll it back."""
    renumbers = record.details["renumbers"]
    found = check_rollback(store, record, batches)
    if found.faults:
        checked = preflight_section(store, found)
        return Report.of("rollback", refused(checked.findings, _UNCHANGED), checked)
    if forgotten := restoring_forgotten(project, store, record):
        raise Refusal(forgotten)
    if missing := ", ".join(missing_privileges(store, found.writes, renumbers)):
        raise WorkbenchError(f"This rollback needs {missing}, which this role lacks. {_UNCHANGED}")

    rows = store.db.count(Undo(store, record).before)
    restoring = f"restoring {counted(rows, 'row')} in {store.shown}"
    confirm(f"Undo migration {record.number} of {record.started_at}, {restoring}?")
    store.db.set_lock_timeout(batches.lock_timeout)
    author = Author.here(project.config.root, reason)
    try:
        moved = strategy_for(renumbers)(store, batches, author).rollback(record)
    except Refusal as refusal:  # earlier batches are committed
        return Report("rollback", f"Stopped. {_ADVICE}", findings=refusal.findings)
    except Rejected as error:
        return Report("rollback", f"Stopped. {_ADVICE}", findings=Findings([no_way_back(store, error)]))
    except BaseException as error:
        error.add_note(_ADVICE)
        raise
    OriginalsNotice(project.config, History(store)).withdraw_if_all_gone()
    return _rolled_back(record, rows, moved)


def _rolled_back(record: Record, rows: int, moved: Counter[str]) -> Report:
    kept = moved["changed_rows_kept"]
    name = record.details.get("repair") or f"migration {record.number}"
    summary = f"Rolled back {name}: {counted(rows - kept, 'original row')} restored"
    if kept:
        summary += f", and {kept:,} not, which were changed or deleted since"
    notes = [f"{what.replace('_', ' ').capitalize()}: {count:,}." for what, count in moved.items() if count]
    return Report.of("rollback", f"{summary}.", Section(counts={"events_changed": rows - kept, **moved}, notes=notes))
