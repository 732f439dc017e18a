"""Finding what a moved event would keep of the stream that it leaves."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from workbench.events import Row
from workbench.migration.preflight.places import places_in
from workbench.replay.reader import Reader, StoredEvent
from workbench.stores.source import EVERYTHING, Source
from workbench.stores.sql import sa

OF_ITS_STREAM = "one value for each stream, which a moved event would take into another"
STREAM_ID = "the id of the stream that an event leaves"
_SHORTEST_ID_INSIDE = 8  # a shorter id may stand in a text by chance


def varying_places(reader: Reader, further: list[str]) -> set[str]:
    """Return the further columns, and the keys of the metadata, that have two values within some stream of a copy."""
    varying = set()
    events = reader.read(reader.source.partition(EVERYTHING, extra=further))
    for _, stream in groupby(events, lambda stored: stored.raw.stream_id):
        first: dict[str, Any] = {}
        for stored in stream:
            for name, value in _values(stored.row, dict(zip(further, stored.raw.extra, strict=True))):
                if first.setdefault(name, value) != value:
                    varying.add(name)
    return varying


def naming_the_stream(stored: StoredEvent, new: Row, columns: dict[str, Any]) -> Iterator[str]:
    """Yield the places in which a row that has gone to another stream still has the id of its old one."""
    stream_id = stored.raw.stream_id
    is_long = len(stream_id) >= _SHORTEST_ID_INSIDE
    for name, value in _values(new, columns):
        if value == stream_id or (isinstance(value, str) and is_long and stream_id in value):
            yield name


def varies_in_some_stream(store: Source, column: str) -> bool:
    """Tell whether any stream of the whole store has two values in a column."""
    values = sa.func.count(store.db.as_bytes(store.table.c[column]).distinct())
    streams = sa.select(values).select_from(store.table).group_by(*store.stream_key(store.table))
    return bool(store.db.one(streams.having(values > 1).limit(1)))


def _values(row: Row, columns: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from columns.items()
    for place in places_in(Row("", "", b"", metadata=row.metadata)):
        if not isinstance(place.value, dict):
            yield place.name, place.value
