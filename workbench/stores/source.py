"""A source of raw rows: it pins a moment of a store, cuts it into partitions of whole streams, and reads them."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.stores.layout import Layout, Pointer
from workbench.stores.ordering import in_order
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database, Query
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.sql.expressions import Expression, bound, cast, constant, type_of
from workbench.stores.table import EventTable

PARTITION_ROWS = 50_000  # whatever the number of workers, so that no result depends on it
LINES_LEFT_OUT = "left_out"  # the table of a log file's index with the lines that are not events
_PIECE_ROWS = _SLICE_ROWS = 10_000  # a read of these keeps no writer waiting for long
_RECENT_ROWS, _GAPS = 20_000, 400
Gaps = tuple[tuple[int, int], ...]  # the first and last position of each, latest first


class Selection(msgspec.Struct, frozen=True):
    """Whole streams: those with keys from `low` up to but without `high`, those named, or a repeatable share."""

    low: tuple[Any, ...] | None = None
    high: tuple[Any, ...] | None = None
    streams: tuple[str, ...] = ()
    percent: float = 100

    @classmethod
    def batches(cls, streams: Iterable[str]) -> "Iterator[Selection]":
        """Name some streams, a few hundred at a time."""
        ordered = sorted(streams)
        return (cls(streams=tuple(ordered[at : at + 500])) for at in range(0, len(ordered), 500))

    @property
    def partial(self) -> bool:
        """Whether the user chose only some streams."""
        return bool(self.streams) or self.percent < 100

    @property
    def is_range(self) -> bool:
        """Whether it is one of several partitions."""
        return bool(self.low or self.high)

    def has(self, stream_id: str) -> bool:
        """Tell whether a stream is chosen, leaving aside the range, which only the database can judge."""
        if self.streams and stream_id not in self.streams:
            return False
        spread = zlib.crc32(stream_id.encode()) * 0x9E3779B1 & 0xFFFFFFFF  # ids that count up have similar CRCs
        return spread < self.percent / 100 * 2**32


EVERYTHING = Selection()


class Partition(msgspec.Struct, frozen=True):
    """Some streams, with the compiled query that reads them."""

    selection: Selection
    query: Query
    log_order: bool  # or else stream by stream
    extra: Sequence[str]  # the columns that become each row's `extra`


class StoreRef(msgspec.Struct, frozen=True):
    """What another process needs to see the same store at the same moment."""

    location: str
    layout: Layout
    schema: str = ""
    snapshot: str | None = None
    last_position: int | None = None  # stands in for a snapshot where writers only append
    gaps: Gaps = ()  # before that, where a transaction may yet commit
    at_checkpoint: bool = False  # it ends where a reader has got to, perhaps between the parts of a merge
    cloned: bool = False  # it is a copy whose tables have the definitions of the original's

    @contextmanager
    def open(self, writable: bool = False) -> Iterator["Source"]:
        """Connect to the store."""
        with connect(self.location, writable=writable, snapshot=self.snapshot, schema=self.schema) as db:
            source = Source(db, self.layout, self.last_position)
            source.gaps, source.at_checkpoint = self.gaps, self.at_checkpoint
            yield source


class Source(EventTable):
    """The rows of an event table, as its columns hold them. `Reader` makes stored events of them."""

    def __init__(self, db: Database, layout: Layout, last_position: int | None = None, log_file: str = "") -> None:
        super().__init__(db, layout)
        self.last_position = last_position
        self.gaps: Gaps = ()  # see `StoreRef`
        self.at_checkpoint = False
        self.log_file = log_file  # the log file that this is an index of
        self.shown = log_file or db.shown

    def with_layout(self, layout: Layout) -> "Source":
        """Return the same store at the same moment, read with another layout."""
        other = Source(self.db, layout, self.last_position, self.log_file)
        other.gaps = self.gaps
        return other

    def pin(self) -> StoreRef:
        """Hold this source, and any that is opened from the result, at this moment."""
        snapshot = self.db.export_snapshot()
        if not snapshot and self.layout.position:
            if self.last_position is None:
                self.last_position = self.db.one(sa.select(sa.func.max(self.value(self.table, self.layout.position))))
            if self.db.commits_out_of_order and not self.gaps:
                self.gaps = self.latest_gaps()
        where = self.db.location, self.layout, self.db.schema
        return StoreRef(*where, snapshot, self.last_position, self.gaps, self.at_checkpoint)

    def latest_gaps(self) -> Gaps:
        """Return the last few runs of positions that no row has. One that is filled further back fails the count."""
        position = self.column(self.table, str(self.layout.position))
        latest = sa.select(self.value(self.table, self.layout.position).label("at"))
        latest = latest.order_by(position.desc()).limit(_RECENT_ROWS)
        at = latest.subquery().c[0]
        pairs = sa.select(sa.func.lag(at).over(order_by=at).label("low"), at.label("high")).subquery()
        wide = sa.select(pairs).where(pairs.c.low.is_(None) | (pairs.c.high > pairs.c.low + 1))
        found = self.db.all(wide.order_by(pairs.c.high.desc()).limit(_GAPS))
        is_whole = self.db.count(latest.subquery()) < _RECENT_ROWS
        return tuple(
            (-(2**62) if low is None else low + 1, high - 1) for low, high in found if is_whole or low is not None
        )

    def require_unchanged(self) -> None:
        """Raise an error if a pinned row has changed since, where workers may have seen that and we do not."""
        columns = [self.column(self.table, name) for name in self.layout.columns]
        if not self.db.schema and (checksum := self.db.checksum(columns)) is not None:
            query = self.db.compile(sa.select(checksum).where(*self._pinned()))
            with connect(self.db.location) as now:
                if now.one(query) != self.db.one(query):
                    raise WorkbenchError(
                        f"Events in {self.shown} changed while they were read. Run again, or on a copy."
                    )

    def partition(self, selection: Selection, log_order: bool = False, extra: Sequence[str] = ()) -> Partition:
        """Prepare to read some streams."""
        rows, conditions, order = in_order(self, self._conditions(selection), log_order)
        fields = [*self.row_fields(rows), *(self.value(rows, name) for name in extra)]
        return Partition(
            selection, self.db.compile(sa.select(*fields).where(*conditions).order_by(*order)), log_order, extra
        )

    def rows(self, partition: Partition) -> Iterator[Row]:
        """Yield a partition's rows, holding only a few at a time."""
        rows: Iterator[tuple[Any, ...]] = self.db.each(partition.query)
        if partition.selection.percent < 100:
            rows = (values for values in rows if partition.selection.has(values[0]))
        return starmap(Row, ((*values[:8], values[8:]) for values in rows) if partition.extra else rows)

    def ranges(self, selection: Selection, total: int) -> list[Selection]:
        """Cut a selection of `total` events into ranges of streams of about equal size."""
        key = self.stream_key(self.table)
        if (
            selection.streams
            or total <= PARTITION_ROWS
            or self.db.any(self.table, sa.or_(*(it.is_(None) for it in key)))
        ):
            return [selection]  # no range holds a null
        # Without an index, each range costs a scan of the whole table.
        size = PARTITION_ROWS if self._is_indexed else min(max(total // 8, PARTITION_ROWS), 10 * PARTITION_ROWS)
        return self._cut(selection, size)

    @cached_property
    def _is_indexed(self) -> bool:
        names = self.layout.grouped_by or self.layout.stream_id
        return any(index[: len(names)] == names for index, _ in self.db.indexes(self.layout.table))

    def _cut(self, selection: Selection, size: int) -> list[Selection]:
        names, key = self.layout.grouped_by or self.layout.stream_id, self.stream_key(self.table)
        following = sa.select(*(self.value(self.table, name) for name in names)).order_by(*key).limit(1).offset(size)
        bounds: list[Any] = [selection.low]
        while found := self.db.all(
            following.where(*self._in_streams(self.table, Selection(bounds[-1], selection.high)))
        ):
            if found[0] == bounds[-1]:  # one stream is longer than that
                after = following.offset(0).where(sa.tuple_(*key) > sa.tuple_(*map(bound, found[0])))
                if not (
                    found := self.db.all(after.where(*self._in_streams(self.table, Selection(None, selection.high))))
                ):
                    break
            bounds.append(found[0])
        return [replace(selection, low=low, high=high) for low, high in pairwise([*bounds, selection.high])]

    def pieces(self, selection: Selection) -> list[list[Expression]]:
        """Return conditions that together find a range's rows at the pinned moment, each in a short read."""
        some = (
            self._cut(selection, _PIECE_ROWS) if self._is_indexed and not self.db.commits_out_of_order else [selection]
        )
        return [[*self._in_streams(self.table, it), *self._pinned()] for it in some]

    def in_range(self, rows: "sa.Table", selection: Selection, pointer: Pointer) -> list[Expression]:
        """Return the conditions for the rows of another table that belong to a range of streams."""
        return self._in_streams(rows, Selection(selection.low, selection.high), pointer)

    def slices(self) -> list[Partition]:
        """Cut the log by its positions, which is the quickest to read. Streams are not kept whole."""
        position, bounds = self.column(self.table, str(self.layout.position)), list[Any]()
        following = sa.select(self.value(self.table, self.layout.position)).order_by(position).limit(1)
        query = following.offset(_SLICE_ROWS)
        while (found := self.db.one(query.where(*[position >= it for it in bounds[-1:]]))) not in (None, *bounds[-1:]):
            bounds.append(found)
        rows = sa.select(*self.row_fields(self.table)).where(*self._conditions(EVERYTHING))
        conditions = (
            [*([] if low is None else [position >= low]), *([] if high is None else [position < high])]
            for low, high in pairwise([None, *bounds, None])
        )
        return [Partition(EVERYTHING, self.db.compile(rows.where(*it)), True, ()) for it in conditions]

    def count(self, selection: Selection = EVERYTHING) -> int:
        """Count a selection's events, before any sampling."""
        return self.db.count(self.table, *self._conditions(selection))

    def stream_ids(self) -> Iterator[str]:
        """Yield the id of every stream."""
        return (id for (id,) in self.db.each(sa.select(self.stream_id(self.table)).distinct()))

    def count_left_out(self) -> int:
        """Count the rows that are archived, deleted or not events."""
        lines = self.db.count(self.db.define(LINES_LEFT_OUT)) if self.log_file else 0
        return lines + (0 if self.left_out is None else self.db.count(self.table, self.left_out))

    def extent(self) -> tuple[int, int]:
        """Return the number of rows, whatever they are, and the highest position. Any append changes it."""
        # Each query takes an engine's short cut, so that no writer waits for a scan.
        with self.db.snapshot():
            count = self.db.count(self.table)
            if not self.layout.position:
                return count, 0
            position, pin = self.column(self.table, self.layout.position), self.last_position
            later = 0 if pin is None else self.db.count(self.table, position > pin)
            end = self.db.one(sa.select(sa.func.max(position)).where(*([] if pin is None else [position <= pin])))
        return count - later, int(end or 0)

    def snapshots(
        self, selection: Selection = EVERYTHING, only: Pointer | None = None, unread: bool = False
    ) -> Iterator[Row]:
        """Yield the rows of snapshot tables, each with the sequence at which it was taken, and its key in `extra`.

        With `unread`, a table whose state column is not known gives its rows too, with empty states.
        """
        for pointer in self.layout.snapshots or ():
            if (pointer.state or unread) and only in (None, pointer):
                rows = self.db.table(pointer.table)
                type = rows.c[pointer.type] if pointer.type else constant("")
                empty = cast(constant(""), self.db.bytes_type)
                state = sa.func.coalesce(self.db.as_bytes(rows.c[pointer.state]), empty) if pointer.state else empty
                key = [self.db.as_value(rows.c[name]) for name in pointer.stream_id]
                query = sa.select(self.stream_id(rows, pointer), type, state, sa.null(), rows.c[pointer.column], *key)
                query = query.where(*self.owned(rows, pointer), *self._in_streams(rows, selection, pointer))
                yield from (Row(*it[:5], extra=it[5:]) for it in self.db.each(query) if selection.has(it[0]))  # type: ignore[misc]

    def first_sequence(self) -> int:
        """Return the sequence at which streams begin: 0 if any does, and else 1."""
        return (
            0
            if self.layout.sequence and self.db.any(self.table, self.column(self.table, self.layout.sequence) <= 0)
            else 1
        )

    def streams_with_rows_left_out(self, selection: Selection) -> set[str]:
        """Return the streams of which replays do not see all."""
        if (left_out := self.left_out) is None:
            return set()
        query = sa.select(self.stream_id(self.table)).where(left_out, *self._in_streams(self.table, selection))
        return {stream_id for (stream_id,) in self.db.each(query.distinct())}

    def _pinned(self) -> list[Expression]:
        if self.last_position is None or not self.layout.position:
            return []
        position = self.db.unindexed(self.column(self.table, self.layout.position))
        outside = sa.and_(sa.true(), *(~position.between(*gap) for gap in self.gaps))
        return [position <= self.last_position, *([(position < self.gaps[-1][0]) | outside] if self.gaps else [])]

    def _conditions(self, selection: Selection) -> list[Expression]:
        left_out = self.left_out
        return [*self._in_streams(self.table, selection), *self._pinned(), *([] if left_out is None else [~left_out])]

    def _in_streams(self, rows: "sa.Table", selection: Selection, pointer: Pointer | None = None) -> list[Expression]:
        parts = [rows.c[name] for name in pointer.stream_id] if pointer else self.stream_key(rows)
        key, conditions = sa.tuple_(*parts), list[Expression]()
        # Not every engine finds a range of tuples by an index, so the first column is named alone too.
        if low := selection.low:
            conditions += [key >= sa.tuple_(*map(bound, low)), *([parts[0] >= bound(low[0])] if parts[1:] else [])]
        if high := selection.high:
            conditions += [key < sa.tuple_(*map(bound, high)), *([parts[0] <= bound(high[0])] if parts[1:] else [])]
        if selection.streams:
            conditions.append(self.stream_id(rows, pointer).in_(selection.streams))
            first, *more = (self.column(rows, name) for name in (pointer or self.layout).stream_id)
            as_stored = type(self.layout).stream_label is Layout.stream_label and re.search("char|text", type_of(first))
            if as_stored and not more and "" not in selection.streams:  # then the table's index can find them
                conditions.append(first.in_(selection.streams))
        return conditions
