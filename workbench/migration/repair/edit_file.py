"""What a repair has made of each row, kept in a private file, so that memory does not grow with the repair."""

import pickle
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

from workbench.events import Row
from workbench.stores.sql import sa
from workbench.stores.sql.database import Loader
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, parameter

_TABLES = {
    "edits": ("stream", "row_key", "edit"),
    "arrivals": ("stream", "position", "part", "origin", "digest"),  # the rows that go to another stream
    "removed": ("row",),
}


class Edit(NamedTuple):
    """A raw row, and the rows that take its place, each in the stream that it names."""

    raw: Row
    packed: list[Row]
    digests: list[list[bytes]]  # for each of those, of the events that a replay must get from it
    open_until: int | None = None  # see `numbering.py`
    heir: int = 0  # the part that keeps the event's id


class Arrival(NamedTuple):
    """A part of another stream's row."""

    position: int
    part: int
    digest: bytes


def key_of(raw: Row, key_length: int) -> str:
    """Spell the key of a row that was read with the plan's `read_key` first, as `Undo.keys` does."""
    values = raw.extra[:key_length] or (raw.position,)
    return repr([value.hex() if isinstance(value, bytes) else str(value) for value in values])


class EditFile:
    """The file of a repair's edits. One worker fills the file, and then any worker may read it."""

    def __init__(self, file: str) -> None:
        self._db = private_database(file)
        self._loaders = {name: Loader(self._db, name, columns) for name, columns in _TABLES.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def create(self) -> None:
        """Create the file's tables, empty."""
        for name, columns in _TABLES.items():
            self._db.create(name, *map(column, columns))

    def add(self, key: str, edit: Edit) -> None:
        """Add what a row becomes."""
        raw = edit.raw
        pickled = pickle.dumps(edit)
        self._loaders["edits"].add((raw.stream_id, key, pickled), len(pickled))
        for part, row in enumerate(edit.packed):
            if row.stream_id != raw.stream_id:
                (digest,) = edit.digests[part]
                self._loaders["arrivals"].add((row.stream_id, raw.position, part, raw.stream_id, digest), 0)

    def add_removed(self, row: Row) -> None:
        """Add an event that is gone afterwards, as it is at rest."""
        self._loaders["removed"].add((pickle.dumps(row),), len(row.data))

    def finish(self) -> None:
        """Make the file ready to be read."""
        for loader in self._loaders.values():
            loader.flush()
        arrivals = self._db.table("arrivals").c
        self._db.create_index("by_key", self._db.table("edits").c.row_key)
        self._db.create_index("by_stream", self._db.table("edits").c.stream)
        self._db.create_index("by_target", arrivals.stream, arrivals.position, arrivals.part)

    def streams(self) -> set[str]:
        """Return the streams that have an edited row."""
        return {stream for (stream,) in self._db.each(sa.select(self._db.table("edits").c.stream).distinct())}

    def count_in(self, stream: str) -> int:
        """Count a stream's edited rows."""
        return int(self._counting(stream).fetchone()[0])

    def moves(self) -> list[tuple[str, str]]:
        """List each stream that events leave, with each that they go to."""
        arrival = self._db.table("arrivals").c
        return self._db.all(sa.select(arrival.origin, arrival.stream).distinct())

    def find(self, key: str) -> Edit | None:
        """Return the edit of the row with this key."""
        found = self._finding(key).fetchone()
        return pickle.loads(found[0]) if found else None

    def arrivals(self, stream: str) -> Iterator[Arrival]:
        """Yield the rows that come to a stream from others, in the log's order."""
        return map(Arrival._make, self._arriving(stream))

    def removed(self) -> Iterator[Row]:
        """Yield the events that are gone afterwards."""
        return (pickle.loads(row) for (row,) in self._db.each(self._db.table("removed").select()))

    @cached_property
    def _finding(self) -> Any:
        edit = self._db.table("edits").c
        return self._db.prepared(sa.select(edit.edit).where(edit.row_key == parameter("key")))

    @cached_property
    def _counting(self) -> Any:
        edit = self._db.table("edits").c
        return self._db.prepared(sa.select(sa.func.count()).where(edit.stream == parameter("stream")))

    @cached_property
    def _arriving(self) -> Any:
        arrival = self._db.table("arrivals").c
        query = sa.select(arrival.position, arrival.part, arrival.digest).where(arrival.stream == parameter("stream"))
        return self._db.prepared(query.order_by(arrival.position, arrival.part))
