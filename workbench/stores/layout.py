"""Where in a table each part of an event is. A framework's layout is a subclass in `layouts/`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Row
from workbench.stores.database import Column, Database
from workbench.stores.markers import Marker


@dataclass(frozen=True)
class Pointer:
    """A column of another table that holds a sequence (with `stream_id`) or a position (without)."""

    table: str
    column: str
    stream_id: tuple[str, ...] = ()
    state: str | None = None  # of a snapshot: the column with its payload
    type: str | None = None  # and the one with its type
    where: tuple[tuple[str, str], ...] = ()  # columns and their text, where the table also serves other logs


@dataclass(frozen=True)
class Layout:
    """Column names, and what only code can say. Layouts are sent to workers, so they must pickle."""

    name: ClassVar[str] = "default"

    table: str = "events"
    stream_id: tuple[str, ...] = ("stream_id",)
    sequence: str | None = "sequence"
    position: str | None = "position"  # "rowid" for SQLite's implicit one
    order: tuple[str, ...] = ()  # orders the log where there is no position
    type: str = "type"
    version: str | None = "version"  # None: it is in `marker`, or else told by the payload's shape
    marker: Marker | None = None
    data: str = "data"
    metadata: str | None = "metadata"
    recorded_at: str | None = "recorded_at"
    event_id: str | None = None
    archived: str | None = None  # true for rows that replays leave out
    read_only: bool = False
    # What must move when events are renumbered. None: nobody has said, so they are not renumbered.
    heads: tuple[Pointer, ...] | None = ()
    snapshots: tuple[Pointer, ...] | None = ()
    checkpoints: tuple[Pointer, ...] | None = ()

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        """A layout for each event table in the database that is of this kind."""
        layout = cls()
        return [layout] if layout.fits(db) else []

    def fits(self, db: Database) -> bool:
        return set(self.columns) <= set(db.columns(self.table))

    @property
    def columns(self) -> list[str]:
        named = (self.position, *self.stream_id, self.sequence, self.type, self.version, self.data, self.metadata)
        others = (self.recorded_at, self.event_id, self.archived, *self.order)
        return [name for name in dict.fromkeys(named + others) if name]

    @property
    def other_tables(self) -> list[str]:
        """What a copy needs besides the events."""
        pointers = [*(self.heads or ()), *(self.snapshots or ()), *(self.checkpoints or ())]
        return [table for table in dict.fromkeys(pointer.table for pointer in pointers) if table != self.table]

    @property
    def encrypted(self) -> bool:
        """Whether `decoder` decrypts, so that what it returns must not be written anywhere."""
        return False

    def stream_label(self, db: Database, table: str, parts: Sequence[str]) -> str:
        """SQL for a stream's id, from SQL for the text of each key column in the events' or a pointer's table."""
        if len(parts) == 1:
            return f"coalesce({parts[0]}, '')"
        # Escaped, or the streams ("a/b", "c") and ("a", "b/c") would mix.
        leading = [f"replace(replace(coalesce({part}, ''), '%', '%25'), '/', '%2F')" for part in parts[:-1]]
        return " || '/' || ".join([*leading, f"coalesce({parts[-1]}, '')"])

    def left_out(self, db: Database, columns: dict[str, Column]) -> str | None:
        """SQL that is true for rows of `e` that replays leave out, and that rewrites keep as they are."""
        if not self.archived:
            return None
        flag = db.as_text(f"e.{db.quote(self.archived)}", columns[self.archived])
        return f"lower(coalesce({flag}, '')) NOT IN ('', '0', 'false')"  # a flag, or the time of deletion

    def decoder(self) -> Callable[[Row], Row] | None:
        """From a row as its columns hold it to a new one with a plain type, version and JSON payload.

        None where they are the same. The function raises `Fault` or ValueError for a row that it cannot read.
        """
        return self.marker.read if self.marker else None

    def encode(self, new: Row, stored: Row) -> Row:
        """The reverse of `decoder`. `stored` is the row that `new` was made from, as its columns hold it."""
        return self.marker.write(new, stored) if self.marker else new

    def decode_snapshot(self, row: Row) -> Row:
        """Like `decoder`, for a row of a snapshot table: the result's payload is the state."""
        if self.marker:
            return self.marker.read(row)
        return row if self.version else replace(row, version=BY_SHAPE)

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        """A sentence on why `migrate` must leave this store alone."""
        if self.read_only:
            return f"{self.table} is mapped for reading only, since its owner relies on more than [layout] can say."
        return None
