"""Everything that a rewrite will write, worked out once. The rehearsal and the real run apply the same plan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import msgspec

from workbench.migration.snapshots import SnapshotPlan
from workbench.migration.undo import labelled, move_columns
from workbench.privacy.keys import Owner
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Loader
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, constant
from workbench.stores.table import EventTable

_POSITIONS_AT_ONCE = 10_000


class Entry(NamedTuple):
    """One row that a stored row becomes. If it becomes none, there is one entry, with `parts` 0.

    A new value is None where the old one stays. `numbering.py` explains `parts`, `shift` and `open_until`.
    """

    old_position: int | None
    old_sequence: int | None
    stream: str
    part: int
    parts: int
    sequence: int | None
    shift: int
    open_until: int | None
    type: str | None
    version: Any
    data: bytes | None
    metadata: bytes | None
    event_id: Any
    old_type: str
    old_version: Any
    old_data: bytes
    old_metadata: bytes | None


class PlanColumns(NamedTuple):
    """The columns of the real table that a plan needs, beyond the parts of an event."""

    key: tuple[str, ...]  # finds a row again
    key_columns: list[str]  # what the plan calls those, unless the key is the position
    further: list[str]  # those that the layout does not map, and last the event's id
    move_columns: list[str]  # if rows go to other streams
    sets_times: bool = False  # then an entry ends with `recorded_at` and `old_recorded_at`

    @classmethod
    def of(cls, store: EventTable, moves: bool = False, sets_times: bool = False) -> Self:
        """Return the columns that a plan for this table has."""
        layout = store.layout
        key_columns = [] if store.key == (layout.position,) else [f"key{index}" for index in range(len(store.key))]
        further = [*store.further_columns, *filter(None, [layout.event_id])]
        return cls(store.key, key_columns, further, move_columns(layout) if moves else [], sets_times)

    @property
    def read_key(self) -> tuple[str, ...]:
        """The key's columns, unless each row has them anyway."""
        return self.key if self.key_columns else ()

    @property
    def extra(self) -> tuple[str, ...]:
        """The columns that a row must be read with, to plan for it."""
        return (*self.read_key, *self.further)

    @property
    def of_entries(self) -> list[str]:
        """The columns of the table `entries`."""
        times = ["recorded_at", "old_recorded_at"] if self.sets_times else []
        return [*Entry._fields, *self.key_columns, *self.move_columns, *times]


class PlanFacts(msgspec.Struct):
    """What planning learns on the way. Partitions add up."""

    months: Counter[tuple[str, str]] = msgspec.field(default_factory=Counter)  # events by month and kind
    samples: dict[str, list[Any]] = {}  # by kind: a stream, a payload and what it becomes, fit to be shown
    rewritten: set[tuple[str, Any]] = set()  # the types and versions of the stored events that change
    written: set[tuple[str, Any]] = set()  # and those that they get
    too_early: set[str] = set()  # what the new rows hold of `[not_yet_written]`
    new_subjects: set[Owner] = set()  # for whom the plan has values under new keys
    readable_copies: set[str] = set()  # the places that repeat a value which is encrypted
    respelled: bool = False  # whether a column gives some new payload back in another spelling

    def add(self, other: "PlanFacts") -> None:
        """Add another partition's."""
        self.months.update(other.months)
        self.samples = other.samples | self.samples
        self.rewritten |= other.rewritten
        self.written |= other.written
        self.too_early |= other.too_early
        self.new_subjects |= other.new_subjects
        self.readable_copies |= other.readable_copies
        self.respelled |= other.respelled


class Plan:
    """A private database with the entries of one partition, or of all.

    `finish` makes the table `changes` of them: in the store's order, with new positions, and numbered `n` by row.
    The table `checksums` says what each touched stream must read back as.
    """

    def __init__(self, file: str, columns: PlanColumns) -> None:
        """Open a plan, or begin one."""
        self.db = private_database(file)
        self.columns = columns
        self.key = columns.key
        self.key_columns = columns.key_columns
        self.move_columns = columns.move_columns
        self.entries = self._table("entries", columns.of_entries)
        self.checksums = self._table("checksums", ["part", "stream", "events", "checksum"])
        self.snapshots = SnapshotPlan()
        self.renumbers = False
        self.rows = 0  # stored rows that are written or removed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def _table(self, name: str, columns: Sequence[str]) -> "sa.Table":
        return self.db.table(name) if self.db.columns(name) else self.db.create(name, *map(column, columns))

    def loader(self, table: "sa.Table") -> Loader:
        """Return what adds rows to one of its tables."""
        return Loader(self.db, table.name, table.c.keys())

    def add(self, file: str) -> None:
        """Take in the plan of one partition."""
        with self.db.attach(file) as schema:
            for table in (self.entries, self.checksums):
                self.db.run(self.db.insertion(table, in_schema(table, schema).select()))

    def would_renumber(self) -> bool:
        """Tell whether any entry splits, removes or moves a row."""
        return bool(self.move_columns) or self.db.any(self.entries, self.entries.c.parts != 1)

    def finish(self, store: Source) -> None:
        """Give each entry its new position in this store, and put them in order."""
        self.extent = store.extent()
        self.renumbers = self.would_renumber()
        self.positioned = self.renumbers and _has_unique_positions(store)
        with self.db.transaction():
            for name in ("pushed", "changes"):  # from an earlier copy
                self.db.drop(self.db.define(name))
            pushed = self.db.create("pushed", column("old_position", "integer", primary_key=True), column("first"))
            if self.positioned:  # then rows are found by that, since the key may hold the very sequence
                self.key = (str(store.layout.position),)
                self.key_columns = []
                self.db.load("pushed", ["old_position", "first"], self._pushed_rows(store))
            self.key_columns = self.key_columns or ["old_position"]
            self._make_changes(pushed)
        self.pushes = self.db.any(pushed)  # whether a row that is not split gets another position
        self.rows = self.db.count(self.changes, self.changes.c.part == 0)

    def _make_changes(self, pushed: "sa.Table") -> None:
        db = self.db
        entries: sa.FromClause = self.entries
        if self.positioned:
            unchanged = {"old_position": pushed.c.old_position, "part": constant(0), "parts": constant(1)}
            others = labelled(dict.fromkeys(entries.c.keys(), sa.null()) | unchanged)
            others = others.where(pushed.c.old_position.not_in(sa.select(entries.c.old_position)))
            entries = sa.union_all(entries.select(), others).subquery()

        first = sa.func.coalesce(pushed.c.first, entries.c.old_position)
        values = {**entries.c, "position": sa.case((entries.c.parts > 0, first + entries.c.part))}
        if self.positioned:  # the parts of a split share a number
            values["n"] = entries.c.old_position
            number = column("n")
        else:  # the primary key counts them off
            number = column("n", db.position_type, primary_key=True)
        self.changes = db.create("changes", number, *map(column, [*self.entries.c.keys(), "position"]))
        rows = labelled(values).select_from(entries.outerjoin(pushed, pushed.c.old_position == entries.c.old_position))
        db.run(db.insertion(self.changes, rows.order_by(*(entries.c[name] for name in (*self.key_columns, "part")))))

    def _pushed_rows(self, store: Source) -> Iterator[tuple[int, int]]:
        """Yield each row that a split pushes back, with its new position. A gap takes up the push."""
        entry = self.entries.c
        first_split = self.db.one(sa.select(sa.func.min(entry.old_position)).where(entry.parts > 1))
        if first_split is None:
            return
        query = sa.select(entry.old_position, entry.parts).where(entry.parts != 1, entry.part == 0)
        resized = self.db.each(query.where(entry.old_position >= first_split).order_by(entry.old_position))
        upcoming = next(resized)
        last_taken = first_split - 1
        for old in _positions(store, first_split, self.extent[1]):
            parts = 1
            if old == upcoming[0]:
                parts = upcoming[1]
                upcoming = next(resized, (None, 1))
            elif old > last_taken and upcoming[0] is None:
                return
            if parts:
                if old <= last_taken:
                    yield old, last_taken + 1
                last_taken = max(old, last_taken + 1) + parts - 1

    @property
    def moves_sequences(self) -> bool:
        """Whether some row gets another sequence."""
        if not self.renumbers:
            return False
        change = self.changes.c
        is_other = change.sequence.is_not(None) & change.sequence.is_distinct_from(change.old_sequence)
        return self.db.any(self.changes, is_other)

    @property
    def keeps_numbers(self) -> bool:
        """Whether each row stays, with its sequence and its position, as when whole streams are renamed."""
        resizes = self.db.any(self.changes, self.changes.c.parts != 1)
        return not (resizes or self.moves_sequences or self.moves_positions)

    @property
    def moves_positions(self) -> bool:
        """Whether some row gets another position."""
        return self.renumbers and self.db.any(self.changes, self.changes.c.position != self.changes.c.old_position)

    def new_end(self, store: Source) -> int:
        """Return the highest position that the store will have."""
        if not self.renumbers:
            return self.extent[1]
        change = self.changes.c
        highest_written = self.db.one(sa.select(sa.func.max(change.position))) or 0
        removed = sa.select(change.old_position).where(change.parts == 0).order_by(change.old_position.desc())
        position = store.column(store.table, self.key[0])
        highest = sa.select(sa.func.max(store.value(store.table, self.key[0])))
        highest_left = self.extent[1]
        for (old,) in self.db.each(removed):
            if old != highest_left:
                break
            highest_left = store.db.one(highest.where(position < old)) or 0
        return int(max(highest_written, highest_left))


def in_schema(table: "sa.Table", schema: str | None) -> "sa.Table":
    """Return a private database's table as it is named where that is attached."""
    return table.to_metadata(sa.MetaData(), schema=schema)  # type: ignore[arg-type]


def _positions(store: Source, first: int, last: int) -> Iterator[int]:
    """Yield a store's positions in order, each few from a short read."""
    position = store.column(store.table, str(store.layout.position))
    query = sa.select(store.value(store.table, store.layout.position)).order_by(position).limit(_POSITIONS_AT_ONCE)
    while found := store.db.all(query.where(position.between(first, last))):
        yield from (number for (number,) in found)
        first = found[-1][0] + 1


def _has_unique_positions(store: Source) -> bool:
    name = store.layout.position
    if not name:
        return False
    repeats = sa.select(sa.func.count() > sa.func.count(store.column(store.table, name).distinct()))
    return (name,) in store.unique_keys or not store.db.one(repeats)
