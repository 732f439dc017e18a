"""`wb prune`: delete the original rows that migrations saved."""

from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.findings import counted
from workbench.migration.history import Author, History
from workbench.migration.saved_rows import SavedRows
from workbench.migration.undo import Undo
from workbench.project import Project
from workbench.report import Report
from workbench.settings import PrivacySettings


def prune(project: Project, confirm: Callable[[str], None], reason: str = "") -> Report:
    """Drop the undo tables of every migration."""
    with project.open_store(writable=True) as store, store.db.rewrite_lock():
        history = History(store)
        history.drop_leftovers()
        records = [record for record in history.records() if record.keeps_originals]
        if unfinished := next((record for record in records if record.state == "running"), None):
            raise WorkbenchError(f"Migration {unfinished.number} is running. Finish it, or roll it back.")
        if not records:
            return Report("prune", "Nothing to prune: no originals are kept.")
        rows = sum(store.db.count(Undo(store, record).before) for record in records)
        halfway = " The rollback that was begun then stays half done." * (records[-1].state == "rolling back")
        confirm(
            f"Delete {counted(rows, 'saved original row')} for good? No migration so far can then be rolled back."
            + halfway
        )
        with store.db.transaction():
            details = {"migrations": [record.number for record in records], "rows": rows}
            own = history.begin("prune", Author.here(project.config.root, reason), details)
            for record in records:
                Undo(store, record).drop()
                SavedRows(store, record).drop()
                history.update(record, "pruned")
            history.update(own, "done")
        # With personal data, the point of pruning is to be rid of it.
        store.db.erase_deleted(rebuild=bool(project.config.keys) or project.config.privacy != PrivacySettings())
    return Report("prune", f"Deleted {counted(rows, 'saved original row')}.", {"rows_deleted": rows})
