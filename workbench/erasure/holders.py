"""Who else holds a subject's values. A value that many hold does not point at one of them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workbench.events import Row, family_of
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.replay.reader import Reader, StoredEvent
from workbench.schemas.fields import Spot
from workbench.stores.source import EVERYTHING, Selection

MANY = 3  # other subjects
_EVENTS_READ_FIRST = 1500


class FieldOfType(NamedTuple):
    """A field of an event type, in any of its versions."""

    family: str
    name: str

    @classmethod
    def of(cls, row: Row, spot: Spot) -> "FieldOfType":
        """Name the field in which a value stands."""
        return cls(family_of(row.type), spot.name)

    @property
    def unnested(self) -> "FieldOfType":
        """The same without the enclosing objects, since a new version often moves a field into one."""
        return FieldOfType(self.family, self.name.rpartition(".")[2])


class Holders:
    """The other subjects who were seen with each value in each marked field."""

    def __init__(self) -> None:
        self._streams: dict[tuple[FieldOfType, str], dict[str, str]] = {}  # by field and value: each holder's stream
        self._by_field: dict[FieldOfType, set[str]] = {}

    def note(self, row: Row, spot: Spot) -> None:
        """Note another subject's personal value."""
        if spot.subject is not None and is_replaceable(spot):
            field = FieldOfType.of(row, spot).unnested
            self._streams.setdefault((field, text_of(spot.value).casefold()), {})[spot.subject] = row.stream_id
            self._by_field.setdefault(field, set()).add(spot.subject)

    def of(self, value: str, fields: Iterable[FieldOfType], outside: set[str]) -> set[str]:
        """Return who holds a value in one of these fields, outside some streams."""
        found: set[str] = set()
        for field in fields:
            streams = self._streams.get((field.unnested, value.casefold()), {})
            found.update(subject for subject, stream_id in streams.items() if stream_id not in outside)
        return found

    def of_any_value(self, fields: Iterable[FieldOfType]) -> set[str]:
        """Return who has one of these fields at all."""
        return {subject for field in fields for subject in self._by_field.get(field.unnested, ())}


def is_read_whole(events: int) -> bool:
    """Tell whether `sample_events` yields every event of a store of this size."""
    return events <= _EVENTS_READ_FIRST


def sample_events(reader: Reader, total: int) -> Iterator[StoredEvent]:
    """Yield enough events to show the most common values, so that the search does not stop at each of their holders."""
    store = reader.source
    if is_read_whole(total):
        return reader.events()
    if store.layout.position and store.last_position is not None:
        is_recent = store.column(store.table, store.layout.position) > store.last_position - _EVENTS_READ_FIRST
        return reader.read(store.partition(EVERYTHING, log_order=True, only=[is_recent]))
    return reader.events(Selection(percent=100 * _EVENTS_READ_FIRST / total))
