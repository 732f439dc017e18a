"""Turning a repair's edits into a plan's entries, with each stream numbered in the log's order."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.events import Row
from workbench.migration.planner import entry_of
from workbench.migration.repair.edits import Edit
from workbench.migration.repair.upcast_rows import Seen
from workbench.stores.layout import Layout


class _Slot(NamedTuple):
    """A stored row of a stream, or a part of another stream's row that arrives in it."""

    position: int
    raw: Row
    arriving: int | None  # the part


class Arrangement:
    """The streams that a repair touches, as they will be. A row's `extra` has its key, and then its stream's."""

    def __init__(
        self, layout: Layout, edits: list[Edit], streams: dict[str, list[Seen]], key_length: int, first: int
    ) -> None:
        self._layout, self._streams, self._key_length = layout, streams, key_length
        self._edits = {self._identity(it.raw): it for it in edits}
        self.moves = any(row.stream_id != it.raw.stream_id for it in edits for row in it.packed)
        self.expected: dict[str, list[bytes]] = {id: [] for id in streams}  # the digests of each stream's events
        self.first_changes: dict[str, int] = {}  # the lowest old sequence at which each stream is no longer the same
        self._numbers: dict[Any, dict[int, tuple[int | None, int | None]]] = {}  # by row and part: sequence, follows
        self._shifts: dict[Any, int] = {}
        arrivals: dict[str, list[_Slot]] = {id: [] for id in streams}
        for edit in edits:
            for part, row in enumerate(edit.packed):
                if row.stream_id != edit.raw.stream_id:
                    arrivals[row.stream_id].append(_Slot(edit.raw.position or 0, edit.raw, part))
        for id, seen in streams.items():
            self._arrange(id, seen, sorted(arrivals[id], key=lambda it: (it.position, it.arriving)), first)

    def _identity(self, raw: Row) -> Any:
        return raw.extra[: self._key_length] or raw.position

    def _arrange(self, id: str, seen: list[Seen], arrivals: list[_Slot], first: int) -> None:
        digests = {self._identity(it.raw): it.digests for it in seen}
        own = [_Slot(it.raw.position or 0, it.raw, None) for it in seen]
        old = next((it.raw.sequence for it in seen if it.raw.sequence is not None), first) - 1
        shift, numbered = 0, self._layout.sequence is not None
        for _, raw, arriving in heapq.merge(own, arrivals, key=lambda it: it.position):
            identity = self._identity(raw)
            edit, numbers = self._edits.get(identity), self._numbers.setdefault(identity, {})
            if edit and arriving is not None:
                shift += 1
                numbers[arriving] = old + shift if numbered else None, old
                self.expected[id].append(edit.digests[arriving])
            else:
                old = old if raw.sequence is None else raw.sequence
                staying = [part for part, row in enumerate(edit.packed) if row.stream_id == id] if edit else [0]
                for at, part in enumerate(staying):
                    numbers[part] = old + shift + at if raw.sequence is not None and shift + at else None, None
                self.expected[id] += [edit.digests[part] for part in staying] if edit else digests[identity]
                shift += len(staying) - 1
                self._shifts[identity] = shift
            if edit:
                self.first_changes.setdefault(id, old)

    def entries(self) -> Iterator[list[Any]]:
        """Yield an entry for each row that is written or removed."""
        for raw in (it.raw for seen in self._streams.values() for it in seen):
            identity = self._identity(raw)
            edit, numbers = self._edits.get(identity), self._numbers[identity]
            if not edit and numbers[0][0] is None:
                continue
            rows = edit.packed if edit else [raw]
            for part, row in enumerate(rows or [raw]):
                sequence, follows = numbers.get(part, (None, None))
                numbered = part, len(rows), sequence, self._shifts[identity], edit and edit.open_until
                entry = [
                    *entry_of(self._layout, raw, row, numbered, edit.heir if edit else 0),
                    *raw.extra[: self._key_length],
                ]
                yield entry + (self._move(raw, row.stream_id, follows) if self.moves else [])

    def _move(self, raw: Row, id: str, follows: int | None) -> list[Any]:
        columns = slice(self._key_length, self._key_length + len(self._layout.stream_id))
        if id == raw.stream_id:
            return [None] * (2 + len(self._layout.stream_id))
        there = self._streams[id]
        key = there[0].raw.extra[columns] if there else self._layout.stream_key(id, raw.stream_id, raw.extra[columns])
        return [id, follows, *key, *[None] * (len(self._layout.stream_id) - len(key))]
