"""Matching the replay's rows with production's, in a private database, and listing what must be written."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple, Self

from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff, diff
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import plain, plain_key
from workbench.rebuilding.codes import AMBIGUOUS_ROWS, IDS_DIFFER
from workbench.rebuilding.rows import Rows, TableRow
from workbench.rebuilding.shapes import Link, TableShape
from workbench.replay.differences import mismatches
from workbench.replay.spool import Spool
from workbench.results.findings import Findings
from workbench.stores.sql import sa
from workbench.stores.sql.database import Loader
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, parameter

ADD = "add"
CHANGE = "change"
DELETE = "delete"
ACTIONS = (ADD, CHANGE, DELETE)
_SIDES = ("new", "old", "other_new", "other_old")  # the last two take the rows that have no equal


class RowChange(NamedTuple):
    """A row to write."""

    number: int  # unique within a plan
    action: str
    columns: tuple[str, ...]  # that a change sets
    new: TableRow | None
    old: TableRow | None

    @property
    def differences(self) -> list[FieldDiff]:
        """The compared fields that differ, with the replay on the left."""
        if self.new and self.old:
            return _differences(self.new, self.old)
        new = codec.decode(self.new.state) if self.new else ABSENT
        old = codec.decode(self.old.state) if self.old else ABSENT
        return [FieldDiff((), new, old)]

    def key(self, shape: TableShape) -> str:
        """Return the row's key, as an oracle names it."""
        row = self.new or self.old
        assert row
        return plain_key((shape.declared.name, *(row.values[name] for name in shape.shown_key)))


class RowPair(NamedTuple):
    """The rows of one key. A side that lacks the key has None."""

    number: int
    new: TableRow | None
    old: TableRow | None
    rank: int  # among the table's rows to add, from 1


class _Side(NamedTuple):
    key: bytes
    state: bytes
    place: int
    row: bytes  # pickled


class RebuildPlan:
    """The rows to add, change and delete."""

    def __init__(self, shapes: dict[str, TableShape], replay: Rows, production: Rows, in_memory: bool) -> None:
        self.shapes = shapes
        self.counts: dict[str, Counter[str]] = {name: Counter() for name in shapes}  # by table and action
        self.columns: dict[str, Counter[str]] = {name: Counter() for name in shapes}  # that are changed, by table
        self.rows = sum(map(len, replay.values()))
        self.stored_rows = sum(map(len, production.values()))
        self.findings = Findings()  # these matter only if there is something to write
        self._db = private_database(in_memory=in_memory)
        self._create_tables()
        self._last_pair = 0
        with self._db.transaction():
            for name, shape in shapes.items():
                self._match(shape, replay[name], production[name])
            for shape in shapes.values():
                self._find_changes(shape)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _create_tables(self) -> None:
        db = self._db
        self._sides = {side: db.create(side, *map(column, _Side._fields)) for side in _SIDES}
        pair = column("number", "integer", primary_key=True)
        self._pairs = pairs = db.create("pairs", pair, *map(column, ("name", "new", "old", "rank", "place")))
        change = column("number", "integer", primary_key=True)
        self._changes = db.create("changes", change, *map(column, ("name", "action", "columns")))
        # For each value that a link can have on either side, the pair that it means.
        self._targets = targets = db.create("targets", column("spelling"), column("pair"))
        db.create_index("by_spelling", targets.c.spelling)
        self._pair_meant = db.prepared(sa.select(targets.c.pair).where(targets.c.spelling == parameter("spelling")))
        whole = sa.select(pairs.c.number, pairs.c.new, pairs.c.old, pairs.c.rank)
        self._pair_numbered = db.prepared(whole.where(pairs.c.number == parameter("number")))
        self._set_rank = db.prepared(
            pairs.update().values(rank=parameter("new_rank")).where(pairs.c.number == parameter("pair"))
        )

    def total(self, action: str) -> int:
        """Count the rows of all tables for one action."""
        return sum(counts[action] for counts in self.counts.values())

    @property
    def written(self) -> list[TableShape]:
        """The tables in which something is to be written."""
        return [shape for name, shape in self.shapes.items() if self.counts[name]]

    def changes(self, shape: TableShape, action: str) -> Iterator[RowChange]:
        """Yield the rows of one table for one action."""
        changes = self._changes
        pairs = self._pairs
        query = sa.select(changes.c.number, changes.c.columns, pairs.c.new, pairs.c.old)
        query = query.where(pairs.c.number == changes.c.number, changes.c.name == shape.name)
        query = query.where(changes.c.action == action).order_by(changes.c.number)
        for number, columns, new, old in self._db.each(query):
            yield RowChange(number, action, tuple(codec.decode(columns)), _unpickled(new), _unpickled(old))

    def pair(self, number: int) -> RowPair:
        """Return a pair that is to be written, or that a link may refer to."""
        number, new, old, rank = self._pair_numbered(number).fetchone()
        return RowPair(number, _unpickled(new), _unpickled(old), rank)

    def referred_to(self, side: str, link: Link, row: TableRow) -> int | None:
        """Return the number of the pair that a row's link refers to, on the side "new" or "old"."""
        found = self._pair_meant(_spelling(side, link.table, link.target, row.values[link.column])).fetchone()
        return found[0] if found else None

    def _match(self, shape: TableShape, replay: Spool[TableRow], production: Spool[TableRow]) -> None:
        pairs = Loader(self._db, "pairs", ("number", "name", "new", "old", "place"))
        targets = Loader(self._db, "targets", ("spelling", "pair"))
        keeps_all = bool(shape.links or shape.targets or shape.pinned)
        key = self._best_key(shape, replay, production)
        for new, old in self._paired(shape, key, replay, production):
            if new and old and new.state == old.state and not keeps_all:
                continue
            self._last_pair += 1
            _add_pair(shape, self._last_pair, new, old, pairs, targets)
        pairs.flush()
        targets.flush()

    def _best_key(self, shape: TableShape, replay: Spool[TableRow], production: Spool[TableRow]) -> list[str]:
        """Return the key that pairs most rows. It is a finding if another key pairs rows that this one does not."""
        keys = shape.keys
        if len(keys) == 1:
            return keys[0]
        agreeing = [self._agreement(shape, key, replay, production) for key in keys]
        found = [counts[index] for index, counts in enumerate(agreeing)]
        best = found.index(max(found))
        for other, key in enumerate(keys):
            if agreeing[best][other] < found[other]:
                by_best = " + ".join(keys[best])
                by_other = " + ".join(key)
                message = f"By {by_best}, the rows of {shape.name} are matched otherwise than by {by_other}."
                self.findings.add(AMBIGUOUS_ROWS, message)
        return keys[best]

    def _agreement(
        self, shape: TableShape, key: list[str], replay: Spool[TableRow], production: Spool[TableRow]
    ) -> Counter[int]:
        """Pair the rows by one key. Count, by the index of each key, the pairs that have a value of it in common."""
        counts: Counter[int] = Counter()
        for new, old in self._paired(shape, key, replay, production):
            if new and old:
                new_row = pickle.loads(new.row)
                old_row = pickle.loads(old.row)
                for index, other_key in enumerate(shape.keys):
                    parts = self._key_parts("new", shape, other_key, new_row)
                    counts[index] += None not in parts and parts == self._key_parts("old", shape, other_key, old_row)
        return counts

    def _paired(
        self, shape: TableShape, key: list[str], replay: Spool[TableRow], production: Spool[TableRow]
    ) -> Iterator[tuple[_Side | None, _Side | None]]:
        """Equal rows are paired first, since several may share a key."""
        self._load("new", shape, key, replay)
        self._load("old", shape, key, production)
        other_new = Loader(self._db, "other_new", _Side._fields)
        other_old = Loader(self._db, "other_old", _Side._fields)
        for new, old in _joined(self._sorted("new"), self._sorted("old"), attrgetter("key", "state")):
            if new and old:
                yield new, old
            elif new:
                other_new.add(new, len(new.row))
            elif old:
                other_old.add(old, len(old.row))
        other_new.flush()
        other_old.flush()
        yield from _joined(self._sorted("other_new"), self._sorted("other_old"), attrgetter("key"))
        for table in self._sides.values():
            self._db.run(table.delete())

    def _load(self, side: str, shape: TableShape, key: list[str], rows: Spool[TableRow]) -> None:
        keyed = (
            (codec.encode(self._key_parts(side, shape, key, row)), row.state, place, pickle.dumps(row))
            for place, row in enumerate(rows)
        )
        self._db.load(side, _Side._fields, keyed)

    def _sorted(self, side: str) -> Iterator[_Side]:
        table = self._sides[side]
        return map(_Side._make, self._db.each(sa.select(table).order_by(table.c.key, table.c.state, table.c.place)))

    def _key_parts(self, side: str, shape: TableShape, key: list[str], row: TableRow) -> list[Any]:
        parts: list[Any] = []
        for name in key:
            if name in shape.links:
                parts.append(self.referred_to(side, shape.links[name], row))
            else:
                parts.append(_key_part(row.values[name]))
        return parts

    def _find_changes(self, shape: TableShape) -> None:
        pairs = self._pairs
        counts = self.counts[shape.name]
        changes = Loader(self._db, "changes", ("number", "name", "action", "columns"))
        # In the replay's order, so that new ids follow each other as the projector's would.
        query = sa.select(pairs.c.number, pairs.c.new, pairs.c.old).where(pairs.c.name == shape.name)
        for number, new, old in self._db.each(query.order_by(pairs.c.place)):
            columns: list[str] = []
            if new and old:
                action = CHANGE
                columns = self._differing(shape, pickle.loads(new), pickle.loads(old))
                if not columns:
                    continue
            else:
                action = ADD if new else DELETE
            counts[action] += 1
            self.columns[shape.name].update(columns)
            changes.add((number, shape.name, action, codec.encode(columns)), 0)
            if action == ADD and shape.numbered:
                self._set_rank(counts[ADD], number)
        changes.flush()

    def _differing(self, shape: TableShape, new: TableRow, old: TableRow) -> list[str]:
        columns: list[str] = []
        if new.state != old.state:
            columns += dict.fromkeys(str(field.path[0]) for field in _differences(new, old))
        for name, link in shape.links.items():
            if self.referred_to("new", link, new) != self.referred_to("old", link, old):
                columns.append(name)
        for name, referrer in shape.pinned.items():
            if plain(new.values[name]) != plain(old.values[name]):
                message = f"{referrer} refers to {shape.name}.{name}, which production has numbered otherwise."
                self.findings.add(IDS_DIFFER, message)
        return columns


def _differences(new: TableRow, old: TableRow) -> list[FieldDiff]:
    """Compare as an oracle does. But text and JSON are stored as they are written, so those must be the same."""
    new_state = codec.decode(new.state)
    old_state = codec.decode(old.state)
    found = mismatches(new_state, old_state)
    known = {field.path[0] for field in found}
    for name in new_state:
        values = new.values[name], old.values[name]
        if name not in known and all(isinstance(value, str | dict | list) for value in values):
            found += diff(new_state[name], old_state[name], path=(name,))
    return found


def _joined(
    new_rows: Iterator[_Side], old_rows: Iterator[_Side], key: Callable[[_Side], Any]
) -> Iterator[tuple[_Side | None, _Side | None]]:
    """Join two sides that are sorted by key. Rows that share a key are paired in their order."""
    new = next(new_rows, None)
    old = next(old_rows, None)
    while new or old:
        takes_new = new is not None and (old is None or key(new) <= key(old))
        takes_old = old is not None and (new is None or key(old) <= key(new))
        yield (new if takes_new else None), (old if takes_old else None)
        if takes_new:
            new = next(new_rows, None)
        if takes_old:
            old = next(old_rows, None)


def _key_part(value: Any) -> str | None:
    """Spell equal values alike, whatever zone or scale each side gives them in."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, Decimal):
        return codec.number_by_value(str(value)) if value.is_finite() else str(value)
    return None if value is None else plain_key(value)


def _add_pair(
    shape: TableShape, number: int, new: _Side | None, old: _Side | None, pairs: Loader, targets: Loader
) -> None:
    """Store a pair of rows, and each value by which a link may refer to the pair."""
    rows = {"new": new.row if new else None, "old": old.row if old else None}
    size = sum(len(row) for row in rows.values() if row)
    pairs.add((number, shape.name, *rows.values(), new.place if new else 0), size)
    for spelling in _spellings_of_targets(shape, rows):
        targets.add((spelling, number), len(spelling))


def _spellings_of_targets(shape: TableShape, rows: dict[str, bytes | None]) -> Iterator[bytes]:
    for target in shape.targets:
        for side, pickled in rows.items():
            row = _unpickled(pickled)
            if row and row.values[target] is not None:
                yield _spelling(side, shape.name, target, row.values[target])


def _spelling(side: str, table: str, target: str, value: Any) -> bytes:
    return codec.encode([side, table, target, plain_key(value)])


def _unpickled(row: bytes | None) -> TableRow | None:
    return pickle.loads(row) if row else None
