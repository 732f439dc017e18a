"""Looking for a subject's values in the tables beside the events."""

from collections import Counter
from collections.abc import Sequence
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
    for table in db.tables() if beside_id.values else ():
        # Of the event table, the rows that a filter leaves out are still to be searched.
        is_filtered = (
            of_events := db.same_table(table, store.layout.table)
        ) and store.layout.where + store.layout.exclude
        if (of_events and not is_filtered) or (kind := db.relation(table).kind) == "view":
            continue
        try:
            if kind == "foreign table":  # reading it would reach another server
                raise WorkbenchError(table)
            # On a connection of its own, since a table that this role cannot read ends the transaction.
            with store.pin().open() as source:
                columns = list((source.table if of_events else source.db.table(table)).c)
                query = sa.select(*map(source.db.as_bytes, columns))
                left_out = source.left_out if of_events else None
                for cells in source.db.each(query if left_out is None else query.where(left_out)):
                    holding = _cells_holding(cells, anywhere, beside_id, naming)
                    found.rows.update((table, columns[index].name) for index in holding)
        except WorkbenchError:
            found.unreadable.append(table)
    return found


def _cells_holding(cells: Sequence[bytes | None], anywhere: Needles, beside_id: Needles, naming: Needles) -> set[int]:
    """Return the indexes of the cells that hold a value, or one half of a value whose other half is in the row."""
    row = b"\n \n \n".join(filter(None, cells))
    if not beside_id.may_be_spread_over(row):
        return set()
    needles = beside_id if naming.any_in(row) else anywhere
    holding = {index for index, cell in enumerate(cells) if needles.any_in_json(cell)}
    for _, head, tail in needles.found_apart(cells):
        holding |= {head, tail}
    return holding
