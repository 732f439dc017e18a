"""`wb rollback`: undo the latest migration, keeping newer events."""

from collections.abc import Callable

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.findings import Refusal, counted, refuse
from workbench.migration.history import Author, History
from workbench.migration.renumbering import strategy_for
from workbench.migration.strategy import BatchOptions
from workbench.migration.undo import ALL_ROWS, Undo
from workbench.project import Project
from workbench.report import Report

_ADVICE = "The store is readable. Once the cause is gone, run `wb rollback` again. `wb prune` gives the rollback up."


def rollback(
    project: Project,
    confirm: Callable[[str], None],
    batches: BatchOptions,
    reason: str = "",
    keep_changes: bool = False,
) -> Report:
    """Restore the original rows of the latest migration that is still in effect."""
    with project.open_store(writable=True) as store, store.db.rewrite_lock():
        history = History(store)
        history.drop_leftovers()
        record = history.latest_migration()
        if record is None and history.records():
            return Report("rollback", "Nothing to roll back: every migration of this store has been.")
        if record is None:
            raise WorkbenchError(f"{store.shown} has no migration to roll back.")
        if not record.keeps_originals:
            raise WorkbenchError(f"Migration {record.number} cannot be rolled back: its originals were pruned.")
        undo, batches = Undo(store, record), replace(batches, keep_changes=keep_changes)
        strategy = strategy_for(undo.renumbers)(store, batches, Author.here(project.config.root, reason))
        refuse(strategy.check())
        if not keep_changes:
            strategy.require_undisturbed(undo.disturbed(), **ALL_ROWS)
        rows = store.db.count(undo.before)
        confirm(
            f"Undo migration {record.number} of {record.started_at}, restoring {counted(rows, 'row')} in {store.shown}?"
        )
        store.db.set_lock_timeout(batches.lock_timeout)
        try:
            moved = strategy.rollback(record)
        except Refusal as refusal:  # earlier batches are committed
            return Report("rollback", f"Stopped. {_ADVICE}", findings=refusal.findings)
        except BaseException as error:
            error.add_note(_ADVICE)
            raise
    notes = [f"{name.replace('_', ' ').capitalize()}: {count:,}." for name, count in moved.items()]
    rows -= (kept := moved["changed_rows_kept"])
    but = f", and {kept:,} not, which were changed or deleted since" if kept else ""
    name = record.details.get("repair") or f"migration {record.number}"
    summary = f"Rolled back {name}: {counted(rows, 'original row')} restored{but}."
    return Report("rollback", summary, {"events_changed": rows, **moved}, notes=notes)
