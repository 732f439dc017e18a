"""Where in a table each part of an event is. Frameworks' layouts are in `layouts/`."""

import dataclasses
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from urllib.parse import unquote
from uuid import UUID

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Row
from workbench.json_values import codec
from workbench.json_values.text_paths import text_at, with_text
from workbench.results.findings import Code, Fault
from workbench.stores.envelope import WRAPPED, Envelope, unwrapped, wrapped_like
from workbench.stores.markers import Marker
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import Expression, constant

CHANGES_ENVELOPE = Code(
    "changes-envelope",
    "A step changes the place in an event from which [layout] takes its stream, its order or a filter.",
    "Have the step keep that value where it is.",
)
POINTERS = ("heads", "snapshots", "checkpoints")
Filter = tuple[tuple[str, tuple[str, ...]], ...]  # names, each with texts that may end in *


@dataclass(frozen=True)
class Join:
    """Another table, with one row for each event."""

    table: str
    on: tuple[tuple[str, str], ...]  # its columns, each with what it equals
    where: Filter = ()
    first: str | None = None  # of several rows, the one with the lowest value here counts


@dataclass(frozen=True)
class Derived:
    """A value that the database takes from a JSON column or a joined table. In a copy it is a column of this name."""

    name: str
    column: str
    path: tuple[str, ...] = ()
    join: Join | None = None


@dataclass(frozen=True)
class Pointer:
    """A column of another table that holds a sequence (with `stream_id`) or a position (without)."""

    table: str
    column: str
    stream_id: tuple[str, ...] = ()
    state: str | None = None  # of a snapshot: the column with its payload
    type: str | None = None  # and the one with its type
    where: tuple[tuple[str, str], ...] = ()  # columns and their text, where the table also serves other logs

    @property
    def columns(self) -> set[str]:
        """All columns of its table that it names."""
        return set(filter(None, [self.column, *self.stream_id, self.state, self.type, *dict(self.where)]))


@dataclass(frozen=True)
class Layout:
    """Column names, and what only code can say. Layouts are sent to workers, so they must pickle."""

    name: ClassVar[str] = "default"
    can_move: ClassVar[bool] = True  # whether an event's stream is said only by its row's own columns
    unwraps: ClassVar[bool] = True  # whether a payload may be gzipped, or JSON inside a string
    absent_version_is_apart: ClassVar[bool] = False  # whether the owner tells no version from version 1
    keeps_empty_heads: ClassVar[bool] = True  # or else a stream without events has no head

    table: str = "events"
    stream_id: tuple[str, ...] = ("stream_id",)
    sequence: str | None = "sequence"
    position: str | None = "position"  # or an implicit column, such as `rowid`
    order: tuple[str, ...] = ()  # orders the log where there is no position
    sorts_as: tuple[str, ...] = ()  # for each of those, as found on opening: "time", "number" or "text"
    type: str | None = "type"  # None: it is in `envelope`
    version: str | None = "version"  # None: it is in `marker`, or else told by the payload's shape
    marker: Marker | None = None
    default_version: int | str | None = None  # of a row without one. None: its type's first
    data: str = "data"
    metadata: str | None = "metadata"
    recorded_at: str | None = "recorded_at"
    event_id: str | None = None
    archived: str | None = None  # true for rows that replays leave out
    where: Filter = ()  # which rows are events
    exclude: Filter = ()
    joins: tuple[Join, ...] = ()
    # What `places.py` has made of the names that are not columns.
    envelope: Envelope | None = None
    derived: tuple[Derived, ...] = ()
    grouped_by: tuple[str, ...] = ()  # indexed columns that tell streams apart as their joined names do
    read_only: bool = False
    digests: tuple[tuple[str, str], ...] = ()  # in a staged copy: each accepted event's, with the one it had before
    # What must move when events are renumbered. None: the owner keeps some where we do not know, so the user must say.
    heads: tuple[Pointer, ...] | None = ()
    snapshots: tuple[Pointer, ...] | None = ()
    checkpoints: tuple[Pointer, ...] | None = ()
    all_listed: bool = False  # the user has listed all three, so no other table holds such numbers
    counter: str | None = None  # the sequence that positions come from, where their column does not say
    ignore: tuple[str, ...] = ()  # what the user has told the preflight to pass over
    suspend: tuple[str, ...] = ()  # triggers and rules that are off for a rewrite's own statements
    understood: tuple[str, ...] = ()  # what else it passes over, since the layout knows that it needs no change

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        """Return a layout for each event table in the database that is of this kind."""
        layout = cls()
        return [layout] if layout.fits(db) else []

    def fits(self, db: Database) -> bool:
        """Tell whether the database has this table, with all of its columns."""
        return set(self.columns) <= set(db.columns(self.table))

    @property
    def columns(self) -> list[str]:
        """The names of the columns that are mapped."""
        named = (self.position, *self.stream_id, self.sequence, self.type, self.version, self.data, self.metadata)
        others = (self.recorded_at, self.event_id, self.archived, *self.order, *dict(self.where + self.exclude))
        bases = [derived.column for derived in self.derived if not derived.join]
        bases += [ours for join in self.joins for _, ours in join.on]
        return [name for name in dict.fromkeys([*named, *others, *bases]) if name]

    @property
    def keeps_metadata(self) -> bool:
        """Whether an event's metadata has a place."""
        return bool(self.metadata or (self.envelope and self.envelope.place_of("metadata")))

    @property
    def keeps_time(self) -> bool:
        """Whether an event's time has a place."""
        return bool(self.recorded_at or (self.envelope and self.envelope.place_of("recorded_at")))

    def is_derived(self, *names: str | None) -> bool:
        """Tell whether any of these is not a column of the table itself."""
        return any(derived.name in names for derived in self.derived)

    @property
    def pointers(self) -> list[tuple[str, Pointer]]:
        """The heads, snapshots and checkpoints, each after its role."""
        return [(role, pointer) for role in POINTERS for pointer in getattr(self, role) or ()]

    @property
    def other_tables(self) -> list[str]:
        """The tables that a copy needs besides the events."""
        return list(dict.fromkeys(pointer.table for _, pointer in self.pointers if pointer.table != self.table))

    @property
    def knows_its_tables(self) -> bool:
        """Whether the pointers' tables are a framework's, in which no other column holds the log's numbers."""
        return type(self) is not Layout

    @property
    def label_tables(self) -> list[Pointer]:
        """The tables, with the columns of a stream's key, that `stream_label` looks names up in."""
        return []

    @property
    def encrypted(self) -> bool:
        """Whether `decoder` decrypts, so that what it returns must not be written anywhere."""
        return False

    def stream_label(self, db: Database, table: str, parts: Sequence[Expression]) -> Expression:
        """Select a stream's id, given the text of each key column in the events' or a pointer's table."""
        label: Expression = sa.func.coalesce(parts[-1], constant(""))
        for part in reversed(parts[:-1]):  # escaped, or the streams ("a/b", "c") and ("a", "b/c") would mix
            escaped = sa.func.replace(sa.func.coalesce(part, constant("")), constant("%"), constant("%25"))
            label = sa.func.replace(escaped, constant("/"), constant("%2F")).concat(constant("/")).concat(label)
        return label

    def stream_key(self, id: str, like_id: str, like: Sequence[Any]) -> tuple[Any, ...]:
        """Return the key of a new stream, which reverses `stream_label`. `like` is that of the stream `like_id`."""
        prefix = like_id.removesuffix(like[-1].hex() if isinstance(like[-1], bytes) else str(like[-1]))
        if id.startswith(prefix):
            parts = [*like[:-1], id.removeprefix(prefix)]
        else:
            *outer, last = id.split("/", len(like) - 1)
            parts = [*map(unquote, outer), last]
        pairs = zip(like, parts, strict=False)
        return tuple(_of_type(type(old), new) for old, new in pairs)

    def head_key(self, key: Sequence[Any], like: Sequence[Any]) -> tuple[Any, ...]:
        """Return the key of a new stream's head, from that of its events and that of another stream's head."""
        return tuple(key)

    def spelled_like(self, id: str, other: str) -> str:
        """Spell a stream's id as the store spells another: a UUID has hyphens there, or has none."""
        try:
            uuid = UUID(other)
            if str(uuid) == other:
                return str(UUID(id))
            return UUID(id).hex if uuid.hex == other else id
        except ValueError:
            return id

    def opens_stream(self, row: Row) -> bool:
        """Tell whether the store's owner needs this unpacked row to be its stream's first, and the only such one."""
        return False

    def left_out(self, db: Database, columns: Any) -> "Expression | None":
        """Return a condition on `columns[name]` for the rows that replays leave out, and that rewrites keep."""
        if not self.archived:
            return None
        flag = sa.func.coalesce(db.as_text(columns[self.archived]), "")
        return sa.func.lower(flag).not_in(["", "0", "false"])  # a flag, or the time of deletion

    def with_hidden_events(self) -> Self:
        """Return the layout with the events that replays leave out, such as archived ones. They still hold values."""
        return dataclasses.replace(self, archived=None)

    def decoder(self) -> Callable[[Row], Row] | None:
        """Return the function that unpacks a raw row into one with a plain type, version and JSON payload.

        Returns None where they are the same. The function raises `Fault` or ValueError for a row that it cannot read.
        """
        if self.envelope:
            return self._read
        return self.marker.read if self.marker else None

    def _read(self, raw: Row) -> Row:
        row = self.envelope.read(raw) if self.envelope else raw
        return self.marker.read(row) if self.marker else row

    def encode(self, new: Row, stored: Row) -> Row:
        """Pack a new row, which reverses `decoder`. `stored` is the raw row that it was made from."""
        if self.marker:
            new = self.marker.write(new, self.envelope.read(stored) if self.envelope else stored)
        return self.envelope.write(new, stored) if self.envelope else new

    def unwrap(self, raw: Row) -> Row:
        """Return a raw row with plain JSON in its columns, for `decoder`. Raises ValueError if that fails."""
        may_be_wrapped = raw.data[:1] in WRAPPED or (raw.metadata and raw.metadata[:1] in WRAPPED)
        if not (may_be_wrapped and self.unwraps):
            return raw
        metadata = None if raw.metadata == b'""' else raw.metadata and unwrapped(raw.metadata)
        return replace(raw, data=unwrapped(raw.data), metadata=metadata)

    def pack(self, new: Row, raw: Row) -> Row:
        """Return a new row as the columns must hold it. A version of "" stands for null."""
        stored = self.unwrap(raw)
        if self.default_version is not None and not self.marker and str(new.version) == str(self.default_version):
            row = self.encode(replace(new, version=""), stored)
        else:
            row = self.encode(new, stored)

        for derived in self.derived:
            if not derived.join and derived.column in (self.data, self.metadata):
                part = "data" if derived.column == self.data else "metadata"
                if text_at(getattr(row, part), derived.path) != text_at(getattr(stored, part), derived.path):
                    message = f"A {new.kind} would have another `{derived.name}` than it is stored with."
                    raise Fault(CHANGES_ENVELOPE, message)

        row = keeping_ascii(row, stored)
        if stored is raw or stored == raw:
            return row
        metadata = raw.metadata if row.metadata is None else wrapped_like(row.metadata, raw.metadata or b"")
        return replace(row, data=wrapped_like(row.data, raw.data), metadata=metadata)

    def with_time(self, raw: Row, time: Any) -> Row:
        """Return a raw row with another time, which is spelled as the store's are."""
        place = self.envelope and self.envelope.place_of("recorded_at")
        if not place:
            return replace(raw, recorded_at=time)
        text = with_text(getattr(self.unwrap(raw), place.column), place.path, codec.encode(time)) or b""
        column: dict[str, Any] = {place.column: wrapped_like(text, getattr(raw, place.column) or b"")}
        return replace(raw, **column)

    def decode_snapshot(self, row: Row) -> Row:
        """Unpack a row of a snapshot table into one whose payload is the state."""
        if self.marker and getattr(self.marker, "part", "") != "metadata":  # a snapshot has no metadata
            return self.marker.read(row)
        return replace(row, version=BY_SHAPE)

    def encode_snapshot(self, new: Row, stored: Row) -> Row:
        """Pack a new snapshot, which reverses `decode_snapshot`."""
        return self.marker.write(new, stored) if self.marker else new

    def ignores(self, name: str) -> bool:
        """Tell whether the preflight is to pass over a column, a table or any other thing of this name."""
        return name in self.ignore or name in self.understood

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        """Say in a sentence why `migrate` must leave this store alone, or return None."""
        if self.read_only:
            return f"{self.table} is mapped for reading only, since its owner relies on more than [layout] can say."
        written = [self.type, self.version]
        if renumbers:
            written += [self.sequence, self.position]
        if name := next(filter(self.is_derived, written), None):
            return f"`{name}` would have to change, and it is not a column of {self.table}."
        return None

    def why_not_written(self, db: Database, kinds: Collection[tuple[str, Any]]) -> str | None:
        """Say in a sentence why the store's owner could not load one of these types and versions, or return None."""
        return None

    def as_now(self, db: Database) -> Self:
        """Return a layout from a migration's record, with what may have changed since."""
        return self


def keeping_ascii(new: Row, old: Row) -> Row:
    """Write a new row with escapes where the old one was pure ASCII. Its readers may know no other encoding."""
    if not new.data.isascii() and old.data.isascii():
        new = replace(new, data=codec.with_escapes(new.data))
    if new.metadata and not new.metadata.isascii() and (old.metadata or old.data).isascii():
        new = replace(new, metadata=codec.with_escapes(new.metadata))
    return new


def _of_type(wanted: type, part: Any) -> Any:
    """Turn a part of a stream's id back into the number or the bytes that its column holds."""
    if wanted is bytes and isinstance(part, str) and re.fullmatch("([0-9a-f]{2})+", part):
        return bytes.fromhex(part)
    return int(part) if wanted is int and str(part).isdigit() else part
