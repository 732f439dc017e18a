"""Looking for a subject's values in the tables beside the events."""

from collections import Counter
from typing import NamedTuple

from workbench.erasure.needles import Needles
from workbench.errors import WorkbenchError
from workbench.stores.source import Source
from workbench.stores.sql import sa


class Elsewhere(NamedTuple):
    """Where else a database holds the values."""

    rows: Counter[tuple[str, str]]  # by table and column
    unreadable: list[str]  # tables


def search_other_tables(store: Source, anywhere: Needles, beside_id: Needles, ids: set[str]) -> Elsewhere:
    """Search every cell for the values of `anywhere`, and rows that name one of the ids for those of `beside_id`."""
    db, found, naming = store.db, Elsewhere(Counter(), []), Needles(ids)
    for table in () if store.log_file or not beside_id.values else db.tables():
        if db.same_table(table, store.layout.table) or (kind := db.relation(table).kind) == "view":
            continue
        try:
            if kind == "foreign table":  # reading it would reach another server
                raise WorkbenchError(table)
            # On a connection of its own, since a table that this role cannot read ends the transaction.
            with store.pin().open() as source:
                columns = list(source.db.table(table).c)
                for cells in source.db.each(sa.select(*map(source.db.as_bytes, columns))):
                    if beside_id.any_in(row := b"\n \n \n".join(filter(None, cells))):
                        needles = beside_id if naming.any_in(row) else anywhere
                        found.rows.update(
                            (table, it.name) for it, cell in zip(columns, cells, strict=True) if needles.any_in(cell)
                        )
        except WorkbenchError:
            found.unreadable.append(table)
    return found
