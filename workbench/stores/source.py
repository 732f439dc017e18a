"""A source of raw rows: it pins a moment of a store, cuts it into partitions of whole streams, and reads them."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from functools import cached_property
from itertools import chain, islice, pairwise, starmap
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.stores.layout import Layout, Pointer
from workbench.stores.ordering import in_order
from workbench.stores.sql import sa
from workbench.stores.sql.database import BATCH_BYTES, BATCH_ROWS, Database, Query
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.sql.expressions import Expression, bound, cast, constant, declared, parameter, type_of
from workbench.stores.table import EventTable

PARTITION_ROWS = 50_000  # whatever the number of workers, so that no result depends on it
LINES_LEFT_OUT = "left_out"  # the table of a log file's index with the lines that are not events
_PIECE_ROWS = 10_000  # a read of these keeps no writer waiting for long
_NAMED_AT_ONCE = 1000  # streams in one query
_RECENT_ROWS = 20_000
_GAPS = 400
Key = tuple[Any, ...]  # the values of the columns that tell streams apart
Gaps = tuple[tuple[int, int], ...]  # the first and last position of each, latest first


class Selection(msgspec.Struct, frozen=True):
    """Whole streams: those with keys from `low` up to but without `high`, those named, or a repeatable share."""

    low: Key | None = None
    high: Key | None = None
    streams: tuple[str, ...] = ()
    percent: float = 100
    keys: tuple[Key, ...] = ()  # of the named streams, where the store has told them. An index finds those

    @classmethod
    def batches(cls, streams: Iterable[str]) -> "Iterator[Selection]":
        """Name some streams, a few hundred at a time."""
        ordered = sorted(streams)
        return (cls(streams=tuple(ordered[at : at + 500])) for at in range(0, len(ordered), 500))

    @classmethod
    def of(cls, keys: Mapping[str, Key]) -> "Selection":
        """Name streams by their ids and their keys."""
        streams = tuple(sorted(keys))
        return cls(streams=streams, keys=tuple(keys[stream] for stream in streams))

    def in_groups_of(self, size: int) -> "list[Selection]":
        """Cut a selection of named streams into smaller ones. Any other selection stays whole."""
        if not self.streams:
            return [self]
        return [
            replace(self, streams=self.streams[at : at + size], keys=self.keys[at : at + size])
            for at in range(0, len(self.streams), size)
        ]

    @property
    def partial(self) -> bool:
        """Whether only some streams were chosen."""
        return bool(self.streams) or self.percent < 100

    def samples(self, stream_id: str) -> bool:
        """Tell whether a stream is in the share that `percent` asks for."""
        spread = zlib.crc32(stream_id.encode()) * 0x9E3779B1 & 0xFFFFFFFF  # ids that count up have similar CRCs
        return spread < self.percent / 100 * 2**32


EVERYTHING = Selection()


class Partition(msgspec.Struct, frozen=True):
    """Some streams, with the compiled query that reads them."""

    selection: Selection
    query: Query
    log_order: bool  # or else stream by stream
    extra: Sequence[str]  # the columns that become each row's `extra`
    paged: bool = False  # the query takes `after`, a position, and is run again for each few rows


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
    last_time: datetime | None = None  # each stream ends before its first event that is later
    is_scratch: bool = False  # it is a private copy, which only we write

    @contextmanager
    def open(self, writable: bool = False) -> Iterator["Source"]:
        """Connect to the store."""
        with connect(self.location, writable=writable, snapshot=self.snapshot, schema=self.schema) as db:
            if self.is_scratch:
                db.map_into_memory()
            source = Source(db, self.layout, self.last_position)
            source.gaps = self.gaps
            source.at_checkpoint = self.at_checkpoint
            source.last_time = self.last_time
            yield source


class Source(EventTable):
    """The rows of an event table, as its columns hold them. `Reader` makes stored events of them."""

    def __init__(self, db: Database, layout: Layout, last_position: int | None = None, log_file: str = "") -> None:
        super().__init__(db, layout)
        self.last_position = last_position
        self.gaps: Gaps = ()  # see `StoreRef`
        self.at_checkpoint = False
        self.last_time: datetime | None = None  # `Reader` applies it
        self.shares_snapshot = True  # where the engine can. Else the positions hold it at one moment
        self.log_file = log_file  # the log file that this is an index of
        self.shown = log_file or db.shown
        self.is_copy = False  # it is not the configured store, and is like those that `wb copy` writes
        self.layout_set_aside = False  # so it is read with the default layout, and not with `[layout]`

    def with_layout(self, layout: Layout) -> "Source":
        """Return the same store at the same moment, read with another layout."""
        other = Source(self.db, layout, self.last_position, self.log_file)
        other.gaps = self.gaps
        other.layout_set_aside = self.layout_set_aside
        other.shares_snapshot = self.shares_snapshot
        return other

    def as_of_now(self) -> "Source":
        """Return the store without what is appended from now on. Unlike a snapshot, that holds nothing on a server."""
        now = Source(self.db, self.layout, log_file=self.log_file)
        now.shares_snapshot = False
        now.layout_set_aside = self.layout_set_aside
        with self.db.snapshot():
            now.pin()
        return now

    def pin(self) -> StoreRef:
        """Hold this source, and any that is opened from the result, at this moment."""
        snapshot = self.db.export_snapshot() if self.shares_snapshot else None
        if not snapshot and self.layout.position and self.last_position is None:
            self.last_position = self.db.one(sa.select(sa.func.max(self.value(self.table, self.layout.position))))
            if self.db.commits_out_of_order:
                self.gaps = self.latest_gaps()
        where = self.db.location, self.layout, self.db.schema
        return StoreRef(*where, snapshot, self.last_position, self.gaps, self.at_checkpoint, last_time=self.last_time)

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
        checksum = self.db.checksum(columns)
        if checksum is None or self.db.schema or not self.shares_snapshot:
            return
        query = self.db.compile(sa.select(checksum).where(*self._pinned()))
        with connect(self.db.location) as now:
            if now.one(query) != self.db.one(query):
                raise WorkbenchError(f"Events in {self.shown} changed while they were read. Run again, or on a copy.")

    def partition(
        self,
        selection: Selection,
        log_order: bool = False,
        extra: Sequence[str] = (),
        only: Sequence[Expression] = (),
        last_first: Literal["stream", "event"] | None = None,
    ) -> Partition:
        """Prepare to read some streams: all their events, or `only` those that meet some conditions."""
        rows, conditions, order = in_order(self, [*self._conditions(selection), *only], log_order)
        if last_first == "stream":
            order = [*(part.desc() for part in self.stream_key(rows)), *order]
        elif last_first == "event":
            order = [part.desc() for part in order]
        # A pass over the whole log would keep such writers waiting for as long as it takes.
        paged = log_order and rows is self.table and self._is_keyed_by_position and self.db.readers_block_writers
        if paged:
            conditions = [*conditions, order[0] > parameter("after")]
        fields = [*self.row_fields(rows), *(self.value(rows, name) for name in extra)]
        query = self.db.compile(sa.select(*fields).where(*conditions).order_by(*order))
        return Partition(selection, query, log_order, extra, paged)

    @property
    def _is_keyed_by_position(self) -> bool:
        return (self.layout.position,) in self.unique_keys

    def rows(self, partition: Partition) -> Iterator[Row]:
        """Yield a partition's rows, holding only a few at a time."""
        rows: Iterator[tuple[Any, ...]]
        rows = chain.from_iterable(self._pages(partition.query)) if partition.paged else self.db.each(partition.query)
        if partition.selection.percent < 100:
            rows = (values for values in rows if partition.selection.samples(values[0]))
        if partition.extra:
            rows = ((*values[:8], values[8:]) for values in rows)
        return starmap(Row, rows)

    def _pages(self, query: Query) -> Iterator[list[tuple[Any, ...]]]:
        """Yield a query's rows by position, each page from a read that has ended."""
        after = -(2**63)
        while True:
            page = []
            size = 0
            with closing(self.db.each(query, after=after)) as rows:
                for values in islice(rows, BATCH_ROWS):
                    page.append(values)
                    size += len(values[2])
                    if size > BATCH_BYTES:
                        break
            if not page:
                return
            after = page[-1][5]
            yield page

    def ranges(self, selection: Selection, total: int) -> list[Selection]:
        """Cut a selection of `total` events into partitions of about equal size."""
        # Without an index, each partition costs a scan of the whole table.
        size = PARTITION_ROWS
        if not self.finds_streams_by_index:
            size = min(max(total // 8, PARTITION_ROWS), 10 * PARTITION_ROWS)
        if selection.streams:
            return self._cut_named(selection, size)
        if total <= PARTITION_ROWS or self._has_null_keys():  # no range holds a null
            return [selection]
        return self._cut(selection, size)

    def _has_null_keys(self) -> bool:
        return self.db.any(self.table, sa.or_(*(part.is_(None) for part in self.stream_key(self.table))))

    def _cut_named(self, selection: Selection, size: int) -> list[Selection]:
        return [group for group, _ in self._counted_groups(selection, size)]

    def _counted_groups(self, selection: Selection, size: int) -> Iterator[tuple[Selection, int]]:
        """Halve groups of named streams until each is small enough, or is one stream."""
        waiting = selection.in_groups_of(_NAMED_AT_ONCE)[::-1]
        while waiting:
            group = waiting.pop()
            events = self.count(group)
            if events > size and len(group.streams) > 1 and self.finds_streams_by_index:
                waiting += group.in_groups_of((len(group.streams) + 1) // 2)[::-1]
            else:
                yield group, events

    def partitions_to_copy(self, selection: Selection) -> list[tuple[Selection, int]]:
        """Cut named streams into partitions, each with its number of events. One may name more than a query can."""
        partitions: list[tuple[Selection, int]] = []
        for group, events in self._counted_groups(selection, PARTITION_ROWS):
            if partitions and partitions[-1][1] + events <= PARTITION_ROWS:
                last, so_far = partitions.pop()
                group = replace(last, streams=last.streams + group.streams, keys=last.keys + group.keys)
                events += so_far
            partitions.append((group, events))
        return partitions

    @cached_property
    def finds_streams_by_index(self) -> bool:
        """Whether reading some streams costs less than reading all."""
        names = self.key_names
        return any(index[: len(names)] == names for index, _ in self.db.indexes(self.layout.table))

    def _cut(self, selection: Selection, size: int) -> list[Selection]:
        key = self.stream_key(self.table)
        following = (
            sa.select(*(self.value(self.table, name) for name in self.key_names)).order_by(*key).limit(1).offset(size)
        )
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

    def in_short_reads(self, selection: Selection) -> list[Selection]:
        """Cut a selection into ones that a single query can name, and for which no writer waits long."""
        if not self.db.readers_block_writers or not self.finds_streams_by_index:
            return selection.in_groups_of(_NAMED_AT_ONCE)
        if selection.streams:
            return self._cut_named(selection, _PIECE_ROWS)
        return [selection] if self._has_null_keys() else self._cut(selection, _PIECE_ROWS)

    def pieces(self, selection: Selection) -> list[list[Expression]]:
        """Return conditions that together find a selection's rows at the pinned moment, each in a short read."""
        return [[*self._in_streams(self.table, part), *self._pinned()] for part in self.in_short_reads(selection)]

    def short_reads(self) -> Iterator[list[Expression]]:
        """Yield conditions that together find each event at the pinned moment, in whatever order is quickest."""
        for piece in self.db.short_reads(self.layout.table):
            yield [piece, *self._conditions(EVERYTHING)]

    def rows_about(self, selection: Selection, names: Pointer) -> list[list[Expression]]:
        """Return conditions that together find at least those rows of a table of names that some streams need."""
        rows = self.described(names.table)
        parts: list[Expression] = [rows.c[name] for name in names.stream_id]
        if selection.keys:
            return [_with_keys(parts, group.keys) for group in selection.in_groups_of(_NAMED_AT_ONCE)]
        return [_in_range(parts, selection)]

    def count(self, selection: Selection = EVERYTHING) -> int:
        """Count a selection's events, before any sampling."""
        groups = selection.in_groups_of(_NAMED_AT_ONCE)
        return sum(self.db.count(self.table, *self._conditions(group)) for group in groups)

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
            position = self.column(self.table, self.layout.position)
            pin = self.last_position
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
                yield from (Row(*row[:5], extra=row[5:]) for row in self.db.each(query) if selection.samples(row[0]))  # type: ignore[misc]

    def first_sequence(self) -> int:
        """Return the sequence at which streams begin: 0 if any does, and else 1."""
        if not self.layout.sequence:
            return 1
        is_zero = self.column(self.table, self.layout.sequence) <= 0
        pieces = self.db.short_reads(self.layout.table)
        return 0 if any(self.db.any(self.table, piece, is_zero) for piece in pieces) else 1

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
        parts: list[Expression] = self.stream_key(rows) if not pointer else [rows.c[name] for name in pointer.stream_id]
        conditions = _in_range(parts, selection)
        if selection.keys and not pointer:
            conditions += _with_keys(parts, selection.keys)
        elif selection.streams:
            conditions += self._with_ids(rows, selection.streams, pointer)
        return conditions

    def _with_ids(self, rows: "sa.Table", ids: tuple[str, ...], pointer: Pointer | None) -> list[Expression]:
        conditions: list[Expression] = [self.stream_id(rows, pointer).in_(ids)]
        parts = [self.column(rows, name) for name in (pointer or self.layout).stream_id]
        if self._is_the_id(parts) and "" not in ids:  # then the table's index can find them
            conditions.append(parts[0].in_(ids))
        return conditions

    def _is_the_id(self, parts: list[Expression]) -> bool:
        is_one_text = len(parts) == 1 and bool(re.search("char|text", type_of(parts[0])))
        return is_one_text and type(self.layout).stream_label is Layout.stream_label

    @property
    def finds_ids_by_index(self) -> bool:
        """Whether the index finds a stream by its id alone, without its key."""
        parts = [self.column(self.table, name) for name in self.layout.stream_id]
        return self.finds_streams_by_index and not self.layout.grouped_by and self._is_the_id(parts)


def _in_range(parts: list[Expression], selection: Selection) -> list[Expression]:
    # Not every engine finds a range of tuples by an index, so the first column is named alone too.
    key = sa.tuple_(*parts)
    conditions: list[Expression] = []
    if selection.low:
        conditions.append(key >= sa.tuple_(*map(bound, selection.low)))
        if len(parts) > 1:
            conditions.append(parts[0] >= bound(selection.low[0]))
    if selection.high:
        conditions.append(key < sa.tuple_(*map(bound, selection.high)))
        if len(parts) > 1:
            conditions.append(parts[0] <= bound(selection.high[0]))
    return conditions


def _with_keys(parts: list[Expression], keys: tuple[Key, ...]) -> list[Expression]:
    # Not every engine finds tuples by an index either.
    conditions: list[Expression] = []
    for at, part in enumerate(parts):
        values = list(dict.fromkeys(key[at] for key in keys))
        conditions.append(part.in_(sa.bindparam(None, values, declared(""), expanding=True)))
    if len(parts) > 1:
        conditions.append(sa.tuple_(*parts).in_([sa.tuple_(*map(bound, key)) for key in keys]))
    return conditions
