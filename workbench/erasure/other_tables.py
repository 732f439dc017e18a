"""Looking for a subject's values in the tables beside the events."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from workbench.erasure.text_search import TextSearch
from workbench.errors import WorkbenchError
from workbench.stores.source import Source
from workbench.stores.sql import sa


class Elsewhere(NamedTuple):
    """Where else a database holds the values."""

    rows: Counter[tuple[str, str]]  # by table and column
    unreadable: list[str]  # tables


def search_other_tables(store: Source, anywhere: TextSearch, beside_id: TextSearch, ids: set[str]) -> Elsewhere:
    """Search every cell for the values of `anywhere`, and rows that name one of the ids for those of `beside_id`."""
    found = Elsewhere(Counter(), [])
    naming = TextSearch(ids)
    if not beside_id.values:
        return found

    for table in store.db.tables():
        if _is_searched_with_events(store, table):
            continue
        kind = store.db.relation(table).kind
        if kind == "view":
            continue
        if kind == "foreign table":  # reading one would reach another server
            found.unreadable.append(table)
            continue
        try:
            with _rows_to_search(store, table) as (names, rows):
                for cells in rows:
                    holding = _cells_holding(cells, anywhere, beside_id, naming)
                    found.rows.update((table, names[index]) for index in holding)
        except WorkbenchError:
            found.unreadable.append(table)
    return found


def _is_searched_with_events(store: Source, table: str) -> bool:
    """Tell whether this is the event table, and no filter leaves out any of its rows."""
    layout = store.layout
    return store.db.same_table(table, layout.table) and not (layout.where or layout.exclude)


@contextmanager
def _rows_to_search(store: Source, table: str) -> Iterator[tuple[list[str], Iterable[Sequence[bytes | None]]]]:
    """Give a table's column names and rows. Of the event table, give only the rows that a filter leaves out."""
    is_event_table = store.db.same_table(table, store.layout.table)
    # On a separate connection, since a table that this role cannot read ends the transaction.
    with store.pin().open() as source:
        columns = list((source.table if is_event_table else source.db.table(table)).c)
        query = sa.select(*map(source.db.as_bytes, columns))
        left_out = source.left_out if is_event_table else None
        if left_out is not None:
            query = query.where(left_out)
        yield [column.name for column in columns], source.db.each(query)


def _cells_holding(
    cells: Sequence[bytes | None], anywhere: TextSearch, beside_id: TextSearch, naming: TextSearch
) -> set[int]:
    """Return the indexes of the cells that hold a value, or one half of a value whose other half is in the row."""
    row = b"\n \n \n".join(filter(None, cells))
    if not beside_id.may_be_spread_over(row):
        return set()
    matcher = beside_id if naming.any_in(row) else anywhere
    holding = {index for index, cell in enumerate(cells) if matcher.any_in_json(cell)}
    for _, head, tail in matcher.found_apart(cells):
        holding |= {head, tail}
    return holding
