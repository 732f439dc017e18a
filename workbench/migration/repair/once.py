"""Making sure that a repair gets no event twice: after a rollback that kept rows, a renamed table, or a copy."""

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.migration.history import History, Record
from workbench.migration.unfinished import interrupted_repair
from workbench.stores.layout import Layout
from workbench.stores.source import Source
from workbench.stores.sql.database import Database
from workbench.stores.table import EventTable


def earlier_run(store: Source, id: str) -> Record | None:
    """Return the run of a repair that is in effect, if there is one."""
    history = History(store)
    for table, records in history.of_lost_tables().items():
        if _run_among(records, id):
            raise WorkbenchError(
                f"{id} has run on the table {table}, which is gone. {history.how_to_adopt(table)} "
                "If these are other events, give the repair a new id."
            )
    if run := _run_among(history.records(), id):
        return run
    for other in history.elsewhere():
        for table, records in other.of_lost_tables().items():
            if _run_among(records, id):
                raise WorkbenchError(
                    f"{other.name} says that {id} has run on the table {table}, which is no longer beside it. If that "
                    f"is {history.events}, move the wb_ tables to its schema too. If not, give the repair a new id."
                )
    return None


def _run_among(records: list[Record], id: str) -> Record | None:
    return next((record for record in records if record.is_in_effect and record.details.get("repair") == id), None)


def rows_left_repaired(store: Source, id: str) -> frozenset[str]:
    """Return the keys of the rows that a rollback with `--keep-changes` has left as this repair made them."""
    records = History(store).records()
    runs = [record for record in records if record.details.get("repair") == id and record.state == "rolled back"]
    keys: set[str] = set()
    for run in runs:
        if not run.details.get("kept") and not _kept_unnamed_rows(run, records):
            continue
        if "kept" not in run.details or run.details["key"] != list(store.key) or _renumbered_since(run, records):
            raise WorkbenchError(
                f"A rollback has left some events as {id} made them, and those can no longer be told from the "
                "others. Give the repair a new id, and have it pass over the events that are right."
            )
        keys.update(map(repr, run.details["kept"]))
    return frozenset(keys)


def _kept_unnamed_rows(run: Record, records: list[Record]) -> bool:
    """A record of format 2, or one that came with a copy, does not say which rows were kept."""
    if "layout" in run.details or run.details.get("renumbers"):
        return False
    rollbacks = [record for record in records if run.number in record.details.get("migrations", ())]
    return bool(run.details.get("keeps_some")) or any(
        record.details.get("counts", {}).get("changed_rows_kept") for record in rollbacks
    )


def _renumbered_since(run: Record, records: list[Record]) -> bool:
    """Tell whether the events now have other numbers than when a run was rolled back."""
    renumberings = {record.number for record in records if record.details.get("renumbers")}
    earlier_renumberings = {number for number in renumberings if number < run.number}
    for record in records:
        if record.number <= run.number:
            continue
        if record.number in renumberings and record.is_in_effect:
            return True
        if record.action == "rollback" and not earlier_renumberings.isdisjoint(record.details.get("migrations", ())):
            return True
    return False


def repairs_to_hand_on(store: Source) -> list[Record]:
    """Return the records that a copy needs, so that no repair runs there a second time."""
    history = History(store)
    records = history.records() if history.is_readable() else []
    handed_on = []
    for record in records:
        id = record.details.get("repair")
        if id and record.state in ("running", "rolling back"):  # the copy could neither finish it nor undo it
            raise interrupted_repair(id)
        keeps_some = bool(record.details.get("kept")) or _kept_unnamed_rows(record, records)
        if id and (record.is_in_effect or keeps_some):
            details = {"repair": id, "chain": f"repair {id}", "steps": [], "keeps_some": keeps_some}
            state = "pruned" if record.is_in_effect else record.state
            reason = "It ran on the store that this is a copy of."
            handed_on.append(replace(record, state=state, reason=reason, details=details))
    return handed_on


def hand_on(records: list[Record], db: Database) -> None:
    """Put records into the history of a copy."""
    history = History(EventTable(db, Layout()))
    for record in records:
        history.add(record)
