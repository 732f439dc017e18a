"""`wb prune`: delete the original rows that migrations saved."""

from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.findings import counted
from workbench.migration.history import Author, History
from workbench.migration.undo import Undo
from workbench.project import Project
from workbench.report import Report
from workbench.settings import PrivacySettings


def prune(project: Project, confirm: Callable[[str], None], reason: str = "") -> Report:
    """Drop the undo tables of every migration."""
    with project.open_store(writable=True) as store, store.db.rewrite_lock():
        history = History(store)
        records = [record for record in history.records() if record.keeps_originals]
        if unfinished := next((record for record in records if record.state != "done"), None):
            raise WorkbenchError(f"Migration {unfinished.number} is {unfinished.state}. Finish that first.")
        if not records:
            return Report("prune", "Nothing to prune: no originals are kept.")
        rows = sum(record.details["rows"] for record in records)
        confirm(f"Delete {counted(rows, 'saved original row')} for good? No migration so far can then be rolled back.")
        with store.db.transaction():
            details = {"migrations": [record.number for record in records], "rows": rows}
            own = history.begin("prune", Author.here(project.config.root, reason), details)
            for record in records:
                Undo(store, record).drop()
                history.update(record, "pruned")
            history.update(own, "done")
        # With personal data, the point of pruning is to be rid of it.
        store.db.erase_deleted(rebuild=bool(project.config.keys) or project.config.privacy != PrivacySettings())
    return Report("prune", f"Deleted {counted(rows, 'saved original row')}.", {"rows_deleted": rows})
