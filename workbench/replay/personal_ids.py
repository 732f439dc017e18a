"""Finding the ids and keys that hold a personal value of any event."""

from functools import lru_cache

from workbench.privacy.marks import marks_of
from workbench.privacy.naming import Names, personal_texts
from workbench.reader import StoredEvent
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState

_indexed = lru_cache(1)(Names)  # a worker gets the same names with each partition


class PersonalIds(Observer[set[str]]):
    """Holds some names against each personal value of a partition."""

    def __init__(self, loop: Loop, names: frozenset[str]) -> None:
        self._marks, self._names = marks_of(loop.project), _indexed(names)
        self._seen, self._found = set[str](), set[str]()

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        if not stream.index or len(self._seen) > 1000:
            self._seen.clear()
        for value in set(personal_texts(self._marks, stored.row)) - self._seen:
            self._seen.add(value)
            self._found.update(self._names.holding(value, stream.id, hashed=True))

    def result(self) -> set[str]:
        return self._found
