"""`wb rollback`, when the latest rewrite is a rebuild."""

from collections.abc import Callable

from workbench.commands.accounting import refused
from workbench.commands.preflight import preflight_section
from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.migration.forgotten import OriginalsNotice
from workbench.migration.history import Author, History
from workbench.migration.preflight.checks import Preflight
from workbench.migration.strategy import BatchOptions
from workbench.rebuilding.codes import ROW_IS_REFERRED_TO
from workbench.rebuilding.preflight import catalog_refusals, require_privileges
from workbench.rebuilding.records import Rebuilt
from workbench.rebuilding.undoing import RebuildUndo
from workbench.results.findings import Fault, Findings, Refusal, counted
from workbench.results.report import Report, Section

_ONE_TRANSACTION = "Nothing is half done, since this is one transaction. Run the command again once the cause is gone."
_REFERRED_FIX = "Delete the referring rows first. Or keep the rebuild, and delete its saved rows with `wb prune`."


def undo_rebuild(
    config: Config,
    events: History,
    rebuilt: Rebuilt,
    confirm: Callable[[str], None],
    batches: BatchOptions,
    reason: str,
) -> Report:
    """Take a rebuild through the preflight, as the tables are now, and roll it back. Raises `Refusal`."""
    history, record = rebuilt
    if not record.keeps_originals:
        raise WorkbenchError(f"Rebuild {record.number} cannot be rolled back: its old rows were pruned.")
    undo = RebuildUndo(config, events, rebuilt)
    tables = [move.saved for move in undo.moves]
    if faults := list(catalog_refusals(undo.place, tables)):
        checked = preflight_section(undo.place, Preflight(faults=faults))
        return Report.of("rollback", refused(checked.findings, "Nothing was changed."), checked)

    name = f"rebuild {record.number} of {record.details['projection']}"
    rows = record.details["rows"]
    try:
        undo.require_nobody_forgotten()
        if not batches.keep_changes:
            undo.require_unchanged()
        require_privileges(undo.place, tables, "rollback")
        confirm(f"Undo {name}, of {record.started_at}, restoring {counted(rows, 'row')} in {history.db.shown}?")
        kept = _run(undo, Author.here(config.root, reason), batches)
    except Fault as fault:
        if fault.code is ROW_IS_REFERRED_TO:
            fault.code = fault.code._replace(fix=_REFERRED_FIX)
        raise Refusal(Findings([fault])) from None
    OriginalsNotice(config, history).withdraw_if_all_gone()

    summary = f"Rolled back {name}: {counted(rows - kept, 'row')} restored"
    if kept:
        summary += f", and {kept:,} not, which were changed since"
    counts = {"rows_restored": rows - kept, "changed_rows_kept": kept}
    return Report.of("rollback", f"{summary}.", Section(counts=counts))


def _run(undo: RebuildUndo, author: Author, batches: BatchOptions) -> int:
    undo.place.db.set_lock_timeout(batches.lock_timeout)
    try:
        return undo.run(author, batches.keep_changes)
    except BaseException as error:
        error.add_note(_ONE_TRANSACTION)
        raise
