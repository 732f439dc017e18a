"""The one reader: rows of any layout on either engine, in batches, by stream or in the log's order."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import msgspec

from workbench.events import BY_SHAPE, Row
from workbench.stores.database import Column, Database, connect
from workbench.stores.layout import Layout, Pointer

PARTITION_ROWS = 50_000  # whatever the number of workers, so that no result depends on it


class Selection(msgspec.Struct, frozen=True):
    """Whole streams: those with keys from `low` up to but without `high`, those named, or a repeatable share."""

    low: tuple[Any, ...] | None = None
    high: tuple[Any, ...] | None = None
    streams: tuple[str, ...] = ()
    percent: float = 100

    @property
    def partial(self) -> bool:
        return bool(self.streams) or self.percent < 100

    def has(self, stream_id: str) -> bool:
        """Apart from the range, which only the database can judge."""
        if self.streams and stream_id not in self.streams:
            return False
        spread = zlib.crc32(stream_id.encode()) * 0x9E3779B1 & 0xFFFFFFFF  # ids that count up have similar CRCs
        return spread < self.percent / 100 * 2**32


EVERYTHING = Selection()


class View(msgspec.Struct, frozen=True):
    """What another process needs to see the same store at the same moment."""

    location: str
    layout: Layout
    schema: str = ""
    snapshot: str | None = None
    last_position: int | None = None  # SQLite cannot share a snapshot, but its one writer only appends

    @contextmanager
    def open(self, writable: bool = False) -> Iterator["Store"]:
        with connect(self.location, writable=writable, snapshot=self.snapshot, schema=self.schema) as db:
            yield Store(db, self.layout, self.last_position)


class Store:
    def __init__(self, db: Database, layout: Layout, last_position: int | None = None) -> None:
        self.db, self.layout, self.last_position = db, layout, last_position
        self.table = db.table(layout.table)
        self.columns = db.columns(layout.table)
        if layout.position == "rowid":
            self.columns = {"rowid": Column("rowid", "integer"), **self.columns}
        self.log_file: str | None = None  # the JSON Lines file that this is an index of

    @property
    def shown(self) -> str:
        return self.log_file or self.db.shown

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The columns that find a row again, also once its content is rewritten."""
        layout = self.layout
        lasting = self.columns.keys() - {layout.type, layout.version, layout.data, layout.metadata}
        unique = [key for key in self.db.unique_keys(layout.table) if {*key} <= lasting]
        if layout.position == "rowid" or (layout.position,) in unique:
            return (str(layout.position),)
        fallback = [layout.position] if layout.position else [*layout.stream_id, layout.sequence, *layout.order]
        return unique[0] if unique else tuple(name for name in dict.fromkeys(fallback) if name)

    def pin(self) -> View:
        """From now on this store, and any opened from the result, stays at this moment."""
        snapshot = self.db.export_snapshot()
        if not snapshot and self.layout.position and self.last_position is None:
            self.last_position = self.db.one(f"SELECT max({self.column(self.layout.position)}) FROM {self.table} e")
        return View(self.db.location, self.layout, getattr(self.db, "schema", ""), snapshot, self.last_position)

    def column(self, name: str, alias: str = "e") -> str:
        return f"{alias}.{self.db.quote(name)}"

    def value(self, name: str | None, alias: str = "e") -> str:
        if name and name in (self.layout.position, self.layout.sequence) and self.db.engine == "PostgreSQL":
            return f"CAST({self.column(name, alias)} AS bigint)"  # a `numeric` or a domain would come as text
        return self.db.as_value(self.column(name, alias), self.columns[name]) if name else "NULL"

    def payload(self, name: str | None, alias: str = "e") -> str:
        return self.db.as_bytes(self.column(name, alias), self.columns[name]) if name else "NULL"

    def label(self, pointer: Pointer | None = None, alias: str = "e") -> str:
        """SQL for the id of the stream that an event, or a pointer's row, belongs to."""
        owner = pointer or self.layout
        columns = self.db.columns(pointer.table) if pointer else self.columns
        parts = [self.db.as_text(self.column(name, alias), columns[name]) for name in owner.stream_id]
        return self.layout.stream_label(self.db, owner.table, parts)

    def owns(self, pointer: Pointer, alias: str = "e") -> str:
        """SQL that is true for the rows of a pointer's table that are about this log."""
        tests = [
            f"lower(CAST({self.column(name, alias)} AS text)) = lower({self.db.literal(text)})"
            for name, text in pointer.where
        ]
        return " AND ".join(tests) or "1 = 1"

    def content_sql(self, alias: str = "e") -> tuple[str, str, str, str]:
        """The type, version, payload and metadata."""
        layout = self.layout
        type = self.db.as_text(self.column(layout.type, alias), self.columns[layout.type])
        version = self.value(layout.version, alias) if layout.version else f"'{BY_SHAPE}'"
        data = f"coalesce({self.payload(layout.data, alias)}, CAST('' AS {self.db.BYTES}))"
        return f"coalesce({type}, '')", version, data, self.payload(layout.metadata, alias)

    def row_sql(self, alias: str = "e") -> str:
        """The fields of a `Row`, as the columns hold them."""
        layout, (type, version, data, metadata) = self.layout, self.content_sql(alias)
        sequence, position, time = (
            self.value(it, alias) for it in (layout.sequence, layout.position, layout.recorded_at)
        )
        return ", ".join([self.label(alias=alias), type, data, version, sequence, position, metadata, time])

    def batches(
        self, selection: Selection = EVERYTHING, *, log_order: bool = False, also: Sequence[str] = ()
    ) -> Iterator[list[Row]]:
        """Rows as their columns hold them; see `Layout.decoder`. The values of `also` become each row's `id`."""
        where, parameters = self._where(selection)
        select = ", ".join([self.row_sql(), *map(self.value, also)])
        query = f"SELECT {select} FROM {self.table} e WHERE {where} ORDER BY {self._stream_order()}"
        if log_order:
            query = self._in_log_order(select, where, parameters)
        for batch in self.db.batches(query, **parameters):
            if selection.percent < 100:
                batch = [values for values in batch if selection.has(values[0])]
            yield [Row(*values[:8], values[8:]) for values in batch] if also else list(starmap(Row, batch))  # type: ignore[call-arg]

    def rows(self, selection: Selection = EVERYTHING, **options: Any) -> Iterator[Row]:
        for batch in self.batches(selection, **options):
            yield from batch

    def count(self, selection: Selection = EVERYTHING) -> int:
        """Before any sampling."""
        where, parameters = self._where(selection)
        return int(self.db.one(f"SELECT count(*) FROM {self.table} e WHERE {where}", **parameters))

    def extent(self) -> tuple[int, int]:
        """The number of rows, whatever they are, and the highest position. Any append changes it."""
        position = self.value(self.layout.position) if self.layout.position else "0"
        pinned = "" if self.last_position is None else f"WHERE {position} <= {self.last_position}"
        count, end = self.db.all(f"SELECT count(*), coalesce(max({position}), 0) FROM {self.table} e {pinned}")[0]
        return count, end

    def count_left_out(self) -> int:
        left_out = self.layout.left_out(self.db, self.columns)
        return int(self.db.one(f"SELECT count(*) FROM {self.table} e WHERE {left_out}")) if left_out else 0

    def partitions(self, selection: Selection, total: int) -> list[Selection]:
        """Ranges of streams of about equal size. `total` is the selection's count."""
        names, columns = self.layout.stream_id, [self.column(name) for name in self.layout.stream_id]
        if selection.streams or total <= PARTITION_ROWS:
            return [selection]
        if self.db.one(f"SELECT 1 FROM {self.table} e WHERE {' OR '.join(f'{it} IS NULL' for it in columns)} LIMIT 1"):
            return [selection]  # no range holds a null
        indexed = any(index[: len(names)] == names for index, _ in self.db.indexes(self.layout.table))
        size = PARTITION_ROWS if indexed else total // 8  # else each range costs a scan of the whole table
        bounds: list[tuple[Any, ...] | None] = [None]
        while True:
            where = f"({', '.join(columns)}) > ({_names('low', names)})" if bounds[-1] else "1 = 1"
            found = self.db.all(
                f"SELECT {', '.join(map(self.value, names))} FROM {self.table} e WHERE {where} "
                f"ORDER BY {', '.join(columns)} LIMIT 1 OFFSET {size}",
                **_values("low", bounds[-1]),
            )
            bounds.append(found[0] if found else None)
            if not found:
                return [msgspec.structs.replace(selection, low=low, high=high) for low, high in pairwise(bounds)]

    def snapshots(self, selection: Selection = EVERYTHING) -> Iterator[Row]:
        """Rows for `Layout.decode_snapshot`, each with the sequence at which it was taken."""
        for pointer in self.layout.snapshots or ():
            if pointer.state:
                columns = self.db.columns(pointer.table)
                where, parameters = self._in_streams(selection, pointer)
                type = self.column(pointer.type) if pointer.type else "''"
                found = self.db.each(
                    f"SELECT {self.label(pointer)}, {type}, "
                    f"{self.db.as_bytes(self.column(pointer.state), columns[pointer.state])}, NULL, "
                    f"{self.column(pointer.column)} FROM {self.db.table(pointer.table)} e WHERE {where}",
                    **parameters,
                )
                yield from (Row(*values) for values in found if selection.has(values[0]))

    def _where(self, selection: Selection) -> tuple[str, dict[str, Any]]:
        where, parameters = self._in_streams(selection)
        if self.last_position is not None and self.layout.position:
            where += f" AND +{self.column(self.layout.position)} <= {self.last_position}"  # "+": not by its index
        if left_out := self.layout.left_out(self.db, self.columns):
            where += f" AND NOT ({left_out})"
        return where, parameters

    def _in_streams(self, selection: Selection, pointer: Pointer | None = None) -> tuple[str, dict[str, Any]]:
        names = (pointer or self.layout).stream_id
        key, conditions = self.db.quoted(names, "e"), [self.owns(pointer) if pointer else "1 = 1"]
        if selection.low:
            conditions.append(f"({key}) >= ({_names('low', names)})")
        if selection.high:
            conditions.append(f"({key}) < ({_names('high', names)})")
        if selection.streams:
            conditions.append(f"{self.label(pointer)} IN ({_names('id', selection.streams)})")
        parameters = _values("low", selection.low) | _values("high", selection.high) | _values("id", selection.streams)
        return " AND ".join(conditions), parameters

    def _ordering(self) -> list[str]:
        return [self.column(name) for name in ([self.layout.position] if self.layout.position else self.layout.order)]

    def _stream_order(self) -> str:
        names = [*self.layout.stream_id, *filter(None, [self.layout.sequence])]
        return ", ".join([*map(self.column, names), *self._ordering()])

    def _in_log_order(self, select: str, where: str, parameters: dict[str, Any]) -> str:
        """A query in the log's order, except that no event comes before an earlier one of its own stream."""
        layout, order, rows = self.layout, ", ".join(self._ordering()), f"{self.table} e WHERE {where}"
        plain = f"SELECT {select} FROM {rows} ORDER BY {order}"
        if not layout.sequence:
            return plain
        stream, sequence = self.db.quoted(layout.stream_id, "e"), self.column(layout.sequence)
        if layout.position:
            steps = f"SELECT {order} < lag({order}) OVER (PARTITION BY {stream} ORDER BY {sequence}, {order}) AS back"
            if not self.db.one(f"SELECT 1 FROM ({steps} FROM {rows}) AS steps WHERE back LIMIT 1", **parameters):
                return plain
        rowid = "e.rowid, " if layout.position == "rowid" else ""
        ranked = f"SELECT {rowid}e.*, row_number() OVER (ORDER BY {order}) AS wb_rank FROM {rows}"
        waits = f"max(wb_rank) OVER (PARTITION BY {stream} ORDER BY {sequence}, wb_rank)"
        return f"SELECT {select} FROM ({ranked}) AS e ORDER BY {waits}, {sequence}, wb_rank"


def _names(prefix: str, items: Sequence[Any]) -> str:
    return ", ".join(f":{prefix}{index}" for index in range(len(items)))


def _values(prefix: str, items: Sequence[Any] | None) -> dict[str, Any]:
    return {f"{prefix}{index}": item for index, item in enumerate(items or ())}
