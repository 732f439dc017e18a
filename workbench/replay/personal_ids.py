"""Finding the ids and keys that hold a personal value of any event."""

from functools import lru_cache
from typing import Any

from workbench.events import Row
from workbench.json_values.text_paths import members
from workbench.privacy.marks import marks_of
from workbench.privacy.naming import Names, personal_texts
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import StoredEvent

_indexed = lru_cache(1)(Names)  # a worker gets the same names with each partition


class PersonalIds(Observer[set[str]]):
    """Holds some names against each personal value of a partition."""

    def __init__(self, loop: Loop, names: frozenset[str]) -> None:
        self._marks = marks_of(loop.project)
        self._names = _indexed(names)
        self._marked_names: dict[tuple[str, Any], list[str] | None] = {}
        self._seen: set[object] = set()  # in this stream
        self._found: set[str] = set()

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        seen = self._seen
        if not stream.index or len(seen) > 1000:
            seen.clear()
        if (part := self._marked_part(stored.row)) in seen:
            return
        seen.add(part)
        for value in set(personal_texts(self._marks, stored.row)) - seen:
            seen.add(value)
            self._found.update(self._names.holding(value, stream.id, hashed=True))

    def _marked_part(self, row: Row) -> tuple[Any, ...]:
        """Most events of a stream repeat its personal values, and walking a payload is slow."""
        kind = row.type, row.version
        if kind not in self._marked_names:
            self._marked_names[kind] = self._marks.marked_names(row)
        names = self._marked_names[kind]
        metadata = row.metadata if self._marks.metadata.holds_personal else None
        if names is None:
            return kind, metadata, row.data
        try:
            found = members(row.data) if names else {}
        except (ValueError, RecursionError):
            found = {}
        return kind, metadata, *[bytes(found.get(name, b"")) for name in names]

    def result(self) -> set[str]:
        return self._found
