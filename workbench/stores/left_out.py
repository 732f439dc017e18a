"""The rows that a layout leaves out of replays. They are still there, and keep their numbers in their streams."""

from collections.abc import Iterator
from itertools import starmap

from workbench.events import Row
from workbench.stores.source import LINES_LEFT_OUT, Selection, Source
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import Expression


def sequences_left_out(store: Source, selection: Selection) -> Iterator[tuple[str, int]]:
    """Yield the stream and the sequence of each row that is left out of some streams."""
    if not store.layout.sequence:
        return
    sequence = store.value(store.table, store.layout.sequence)
    query = sa.select(store.stream_id(store.table), sequence).where(sequence.is_not(None))
    for conditions in _finding(store, selection):
        yield from store.db.each(query.where(*conditions))


def sequences_of_lines_left_out(index: Source) -> Iterator[tuple[str, int]]:
    """Yield the same for all lines of a log file that are not events, which its index keeps apart."""
    line = index.db.table(LINES_LEFT_OUT).c
    yield from index.db.each(sa.select(line.stream_id, line.sequence).where(line.sequence.is_not(None)))


def rows_left_out(store: Source, stream_id: str) -> Iterator[Row]:
    """Yield the raw rows that are left out of one stream."""
    query = sa.select(*store.row_fields(store.table))
    for conditions in _finding(store, Selection(streams=(stream_id,))):
        yield from starmap(Row, store.db.each(query.where(*conditions)))


def archives_apart(store: Source) -> bool:
    """Where the flag is part of a head's key, an archived stream is another one than the live stream of its name."""
    return any(store.layout.archived in head.stream_id for head in store.layout.heads or ())


def _finding(store: Source, selection: Selection) -> Iterator[list[Expression]]:
    if store.left_out is None or archives_apart(store):
        return
    of_this_log = [store.left_out, *_in_the_same_log(store)]
    for conditions in store.pieces(selection):
        yield [*conditions, *of_this_log]


def _in_the_same_log(store: Source) -> list[Expression]:
    """A column that shares a unique key with the sequence tells logs apart, and each of those counts for itself."""
    layout = store.layout
    keyed = {name for key in store.unique_keys if layout.sequence in key for name in key}
    keyed -= {layout.sequence, *layout.stream_id}
    wanted = tuple((name, texts) for name, texts in layout.where if name in keyed)
    unwanted = tuple((name, texts) for name, texts in layout.exclude if name in keyed)
    return [*store.matches(wanted, store.table), *(~match for match in store.matches(unwanted, store.table))]
