"""Refusing a rollback that could not be exact, for columns and tables that were renamed or dropped since."""

from collections.abc import Iterator

from workbench.migration.history import History, Record
from workbench.migration.preflight.constraint_checks import NO_WAY_BACK
from workbench.migration.preflight.obstacles import Obstacle
from workbench.migration.preflight.unlisted_columns import other_tables
from workbench.migration.saved_rows import SavedRows
from workbench.migration.undo import Undo
from workbench.results.findings import Fault
from workbench.stores.layout import Pointer
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Rejected


def schema_drift_refusals(store: Source, record: Record) -> Iterator[Fault]:
    """Compare the tables as they are now with what the record and the saved originals know of them."""
    layout = store.layout
    needed = [name for name in (*layout.columns, *record.details["key"]) if not layout.is_derived(name)]
    if missing := [name for name in dict.fromkeys(needed) if name not in store.columns]:
        yield _columns_gone(layout.table, missing)
        return
    for _, pointer in layout.pointers:
        if missing := _missing_columns(store, pointer):
            problem = f"{pointer.table} no longer has {', '.join(missing)}."
            yield Fault(NO_WAY_BACK, f"{problem} Update the columns of that table's entry under [layout].")
    yield from _saved_row_refusals(store, record)
    yield from _retyped_column_refusals(Undo(store, record))
    if record.details["renumbers"]:
        yield from _renamed_column_refusals(store, record)


def _missing_columns(store: Source, pointer: Pointer) -> list[str]:
    return sorted(pointer.columns - store.db.columns(pointer.table).keys())


def _retyped_column_refusals(undo: Undo) -> Iterator[Fault]:
    for name in undo.retyped_columns():
        try:
            undo.db.one(sa.select(sa.func.count(undo.originals[name])).select_from(undo.before))
        except Rejected:
            problem = f"The originals do not fit the type that {undo.store.layout.table}.{name} has now."
            yield Fault(NO_WAY_BACK, f"{problem} Convert or drop that column in {undo.before_name} too.")


def _saved_row_refusals(store: Source, record: Record) -> Iterator[Fault]:
    """A table that is gone needs no rows back. One that was only renamed would lack them."""
    has_new_tables = not set(other_tables(store)) <= set(record.details.get("tables", ()))
    for _, pointer in SavedRows(store, record).pointers:
        table = pointer.table
        if not store.db.columns(table):
            if has_new_tables and not store.layout.ignores(table):
                message = f"The migration has saved rows of {table}, which is gone. If it was renamed, undo that first."
                yield Obstacle(NO_WAY_BACK, message, "If it was dropped", "ignore", [table])
        elif missing := _missing_columns(store, pointer):
            yield _columns_gone(table, missing)


def _columns_gone(table: str, names: list[str]) -> Fault:
    return Fault(NO_WAY_BACK, f"{table} no longer has {', '.join(names)}. Give a renamed column its old name first.")


def _renamed_column_refusals(store: Source, record: Record) -> Iterator[Fault]:
    """An event that was removed comes back from its saved row alone, so it would lose a renamed column's value."""
    before = History(store).before_name(record)
    saved = store.db.columns(before).keys() - {"wb_n"}
    gone = [name for name in sorted(saved - store.columns.keys()) if not store.layout.ignores(name)]
    added = [name for name, column in store.columns.items() if name not in saved and not column.generated]
    if gone and added and Undo(store, record).has_removed_rows():
        message = (
            f"{store.layout.table} has lost {', '.join(gone)} and gained {', '.join(added)} since the migration. "
            f"If a column was renamed, rename it in {before} too."
        )
        yield Obstacle(NO_WAY_BACK, message, "If none was", "ignore", gone)
