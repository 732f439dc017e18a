"""The old-to-new map of a renumbering, and carrying heads, snapshots and checkpoints through it, either way."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.findings import Code, Fault
from workbench.stores.layout import Pointer
from workbench.stores.mapping import POINTERS
from workbench.stores.store import Store

CHECKPOINT_INSIDE = Code(
    "checkpoint-inside",
    "A reader has seen some parts of a merge or a split and not the rest, so no checkpoint would be right afterwards.",
    "Let that reader catch up, stop it, and run again.",
)
# As in the planner's entries.
COLUMNS = ("old_position", "position", "stream", "old_sequence", "part", "parts", "shift", "open_until")


class Numbering:
    """Each method gives None for a point between parts, which has no counterpart."""

    def __init__(self, entries: Iterable[Sequence[Any]], old_end: int, new_end: int) -> None:
        """The ends are the highest positions just before and just after the migration."""
        self.old_end, self.new_end = old_end, new_end
        self.room = 0  # that a rollback must make, by pushing back the events appended since
        self.came_from: dict[int, int] = {}  # checkpoints as they were moved, to put an idle one back exactly
        self._db = sqlite3.connect("")
        # A stored row becomes the sequences up to `last`, `parts` of them.
        self._db.execute(f"CREATE TABLE map ({', '.join(COLUMNS)}, last AS (old_sequence + shift))")
        self._db.executemany(f"INSERT INTO map VALUES ({', '.join('?' * len(COLUMNS))})", entries)
        self._db.execute("CREATE INDEX by_stream ON map (stream, old_sequence) WHERE stream IS NOT NULL")
        self._db.execute("CREATE INDEX by_last ON map (stream, last, old_sequence) WHERE stream IS NOT NULL")

    def close(self) -> None:
        self._db.close()

    def _first(self, sql: str, *parameters: Any) -> Any:
        return self._db.execute(sql, parameters).fetchone()

    def new_sequence(self, stream: str, old: int) -> int | None:
        query = "SELECT shift, open_until FROM map WHERE stream = ? AND old_sequence <= ? ORDER BY old_sequence DESC"
        shift, open_until = self._first(query, stream, old) or (0, None)
        return old + shift if open_until is None else None

    def old_sequence(self, stream: str, new: int, past_drops: bool) -> int | None:
        """A head belongs after any dropped events that come back at its place, and a snapshot before them."""
        rows = "FROM map WHERE stream = ?1"
        near = f"last BETWEEN ?2 AND coalesce((SELECT min(last) {rows} AND last > ?2), ?2)"
        within = "?2 > last - parts AND ?2 < last + (open_until IS NOT NULL)"
        if self._first(f"SELECT 1 {rows} AND {near} AND {within}", stream, new):
            return None
        passed = "last <= ?2 AND (last < ?2 OR parts OR ?3) AND open_until IS NULL"
        query = f"SELECT shift {rows} AND {passed} ORDER BY last DESC, old_sequence DESC"
        (shift,) = self._first(query, stream, new, past_drops) or (0,)
        return int(new - shift)

    def final_shift(self, stream: str) -> int:
        found = self._first("SELECT shift FROM map WHERE stream = ? ORDER BY old_sequence DESC", stream)
        return int(found[0]) if found else 0

    def new_position(self, old: int) -> int | None:
        if self._inside_merge(old):
            return None
        (pushed_to,) = self._first("SELECT max(position) FROM map WHERE old_position <= ?", old)
        # Never past the end: SQLite gives the positions of dropped last rows to the next events.
        new = min(max(old, pushed_to or old), self.new_end)
        self.came_from[new] = old
        return new

    def old_position(self, new: int) -> int | None:
        if new in self.came_from:
            return self.came_from[new]
        if new > self.new_end:
            return new + self.room
        unseen = self._first("SELECT old_position, part FROM map WHERE position > ? ORDER BY position", new)
        old = min(new, unseen[0] - 1) if unseen else min(new, self.old_end)
        return None if (unseen and unseen[1]) or self._inside_merge(old) else old

    def _inside_merge(self, old: int) -> bool:
        return bool(self._first("SELECT 1 FROM map WHERE old_position <= ?1 AND open_until > ?1", old))


class Move(NamedTuple):
    role: str
    pointer: Pointer
    key: tuple[Any, ...]
    old: Any
    new: Any  # None: a snapshot that is discarded


def moves(store: Store, numbering: Numbering, back: bool = False) -> Iterator[Move]:
    """In an order in which no value meets one that has yet to move. Raises `Fault` for a checkpoint that cannot."""
    for role in POINTERS:
        for pointer in getattr(store.layout, role) or ():
            columns = store.db.columns(pointer.table)
            values = [store.db.as_value(store.column(it), columns[it]) for it in (pointer.column, *pointer.stream_id)]
            label = store.label(pointer) if pointer.stream_id else "''"
            order = store.db.quoted(pointer.stream_id, "e") or "1"
            query = f"SELECT {label}, {', '.join(values)} FROM {store.db.table(pointer.table)} e"
            rows = store.db.each(f"{query} WHERE {values[0]} IS NOT NULL AND {store.owns(pointer)} ORDER BY {order}")
            for (stream, *key), group in groupby(rows, lambda row: (row[0], *row[2:])):
                held = {_number(pointer, row[1]): row[1] for row in group}
                mapped = {
                    old: _map(numbering, role, stream if pointer.stream_id else None, old, back) for old in sorted(held)
                }
                yield from _in_safe_order(role, pointer, tuple(key), held, mapped)


def _number(pointer: Pointer, value: Any) -> int:
    try:
        return int(value)
    except (ValueError, TypeError):
        raise WorkbenchError(f"{pointer.table}.{pointer.column} holds something other than a whole number.") from None


def _map(numbering: Numbering, role: str, stream: str | None, value: int, back: bool) -> int | None:
    if stream is None:
        return numbering.old_position(value) if back else numbering.new_position(value)
    return numbering.old_sequence(stream, value, role != "snapshots") if back else numbering.new_sequence(stream, value)


def _in_safe_order(
    role: str, pointer: Pointer, key: tuple[Any, ...], held: dict[int, Any], mapped: dict[int, int | None]
) -> Iterator[Move]:
    if role == "snapshots":  # of two that only dropped events part, the later stays
        latest = {new: old for old, new in mapped.items()}
        mapped = {old: new if latest[new] == old else None for old, new in mapped.items()}
    for old, new in mapped.items():
        if new is None and role != "snapshots":
            raise Fault(CHECKPOINT_INSIDE, f"{pointer.table}.{pointer.column} is {old}, between parts of one event.")
        if new is None:
            yield Move(role, pointer, key, held[old], None)
    known = [(old, new) for old, new in mapped.items() if new is not None]
    for old, new in [it for it in known if it[1] < it[0]] + [it for it in reversed(known) if it[1] > it[0]]:
        padding = len(held[old]) if isinstance(held[old], str) and held[old].startswith("0") else 0
        yield Move(role, pointer, key, held[old], str(new).zfill(padding) if isinstance(held[old], str) else new)


def count_moves(found: Iterable[Move]) -> Counter[str]:
    return Counter(f"{move.role}_{'discarded' if move.new is None else 'moved'}" for move in found)


def move_pointers(store: Store, numbering: Numbering, back: bool = False) -> Counter[str]:
    db, found = store.db, list(moves(store, numbering, back))
    for (pointer, discard), group in groupby(found, lambda move: (move.pointer, move.new is None)):
        table, column = db.table(pointer.table), db.quote(pointer.column)
        is_key = "IS" if db.engine == "SQLite" else "="
        parts = [db.columns(pointer.table)[name] for name in pointer.stream_id]  # a flag was read as a number
        keys = [db.as_value(db.quote(it.name), it) if it.type == "boolean" else db.quote(it.name) for it in parts]
        matches = [f"{key} {is_key} :key{index}" for index, key in enumerate(keys)]
        matches.append(store.owns(pointer))
        action = f"DELETE FROM {table} AS e" if discard else f"UPDATE {table} AS e SET {column} = :new"
        values = [{"old": it.old, "new": it.new} | {f"key{n}": part for n, part in enumerate(it.key)} for it in group]
        if db.run(f"{action} WHERE {' AND '.join([f'{column} = :old', *matches])}", values).rowcount < len(values):
            raise WorkbenchError(f"Some rows of {pointer.table} could not be moved. Is part of their key null?")
    return count_moves(found)
