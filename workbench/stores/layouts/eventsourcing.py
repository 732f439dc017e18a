"""The `eventsourcing` library. The version and the time are inside the payload."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Row
from workbench.json_values import codec
from workbench.json_values.text_paths import text_at, with_text
from workbench.stores.layout import Layout, Pointer
from workbench.stores.markers import InJson, take, with_version
from workbench.stores.packing import Packing, looks_encrypted
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import Expression, constant

_VERSION = ("class_version",)
_TIME_PATHS = (("timestamp", "_data_"), ("timestamp",))
_MARKER = InJson("data", _VERSION)
_SHARED = "application_name"  # eventsourcing-django keeps all applications in one table
_UPSTREAM = "upstream_application_name"
_EVENT_COLUMNS = {"originator_id", "originator_version", "topic", "state"}
BOOKKEEPING = frozenset({"_id", "_version", "_created_on", "_modified_on", "_pending_events"})  # of every aggregate


@dataclass(frozen=True)
class Eventsourcing(Layout):
    """An application's event table, whose payloads may be compressed and encrypted."""

    name = "eventsourcing"
    unwraps = False  # a ciphertext may begin with any byte

    ciphertext: bool = False
    tracking: tuple[str, ...] = ()  # tables in which followers note how far they are in any application's log
    shared_by: tuple[str, ...] = ()  # the applications in a shared table
    chosen: str | None = None  # the one of those that is replayed. None: all
    packer: Callable[[], Packing] | None = None  # the application's. Called in each process, so that no key travels

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        ours = [table for table in db.tables() if table.endswith(("_events", "snapshots", "tracking"))]
        tables = {table: db.columns(table).keys() for table in ours}
        tracking = tuple(table for table, names in tables.items() if names >= {"application_name", "notification_id"})
        logs = [table for table, names in tables.items() if names >= _EVENT_COLUMNS and table.endswith("_events")]
        siblings = [name for log in logs for name in (log, log.removesuffix("events") + "snapshots")]
        return [dataclasses.replace(cls._at(db, log, tracking), understood=(*siblings, *tracking)) for log in logs]

    @classmethod
    def _at(cls, db: Database, table: str, tracking: tuple[str, ...]) -> Self:
        rows = db.table(table)
        shared = _SHARED in db.columns(table)
        key = (_SHARED, "originator_id") if shared else ("originator_id",)
        snapshots = table.removesuffix("stored_events" if shared else "events") + "snapshots"
        snapshot = Pointer(snapshots, "originator_version", key, "state", "topic")
        ciphertext = _holds_ciphertext(db, rows)
        followed = _has_followers(db, tracking)

        layout = cls(
            table=table,
            stream_id=key,
            sequence="originator_version",
            position=next((name for name in ("notification_id", "id") if name in rows.c), "rowid"),
            type="topic",
            version=None,
            marker=_MARKER,
            data="state",
            metadata=None,
            recorded_at=None,
            snapshots=(snapshot,) if db.columns(snapshots).keys() >= {*key, *_EVENT_COLUMNS} else (),
            checkpoints=None if followed else (),
            ciphertext=ciphertext,
            tracking=tracking,
        )
        if shared:
            return layout._with_applications(db, rows)
        return layout.of(layout.application) if layout.application else layout

    def _with_applications(self, db: Database, rows: "sa.Table") -> Self:
        """Return the layout of a shared table, with its applications and their followers."""
        names = tuple(sorted(name for (name,) in db.all(sa.select(rows.c[_SHARED]).distinct())))
        # Positions count through the whole table, so a follower of any of its applications must move.
        checkpoints = []
        for table, name in product(self.tracking, names):
            column = _UPSTREAM if _UPSTREAM in db.columns(table) else _SHARED
            checkpoints.append(Pointer(table, "notification_id", where=((column, name),)))
        return dataclasses.replace(self, shared_by=names, checkpoints=tuple(checkpoints))

    @property
    def application(self) -> str | None:
        """The application's name in lower case, or None if the table's name does not tell."""
        prefix = self.table.rpartition(".")[2].removesuffix("_events")
        return None if prefix == "stored" else prefix

    def of(self, application: str) -> Self:
        """Return the layout for this application, whose tracking rows are its checkpoints."""
        if _SHARED in self.stream_id:
            return dataclasses.replace(self, chosen=application)
        where = (("application_name", application),)
        checkpoints = tuple(Pointer(table, "notification_id", where=where) for table in self.tracking)
        return dataclasses.replace(self, checkpoints=checkpoints)

    def stream_label(self, db: Database, table: str, parts: Sequence[Expression]) -> Expression:
        """Select the aggregate's id, after its application's name where that is needed to tell them apart."""
        label = super().stream_label(db, table, parts)
        own = self.chosen or (len(self.shared_by) == 1 and self.shared_by[0])
        return sa.case((parts[0] == constant(own), parts[-1]), else_=label) if own and len(parts) > 1 else label

    def opens_stream(self, row: Row) -> bool:
        return b'"originator_topic"' in row.data

    def left_out(self, db: Database, columns: Any) -> "Expression | None":
        return columns[_SHARED] != constant(self.chosen) if self.chosen else super().left_out(db, columns)

    @cached_property
    def _packing(self) -> Packing:
        if self.packer:
            return self.packer()
        return Packing.from_environment() if self.ciphertext else Packing()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_packing"}  # which may hold a key

    @property
    def encrypted(self) -> bool:
        return self._packing.cipher is not None

    def decoder(self) -> Callable[[Row], Row]:
        return self._decode

    def _decode(self, raw: Row) -> Row:
        text = self._packing.unpack(raw.data, self.ciphertext)
        try:
            state = codec.decode(text)
        except ValueError:
            return replace(raw, data=text, version=None)  # the chain says what is wrong with the payload
        time = state.get("timestamp") if isinstance(state, dict) else None
        time = time.get("_data_") if isinstance(time, dict) else time
        if self.marker != _MARKER:  # a mapper of the application's own, as [layout] describes it
            row = replace(raw, data=text, recorded_at=time)
            return self.marker.read(row) if self.marker else row
        version, state = take(state, _VERSION)
        return replace(raw, data=codec.encode(state), version=_number(version or 1), recorded_at=time)

    def encode(self, new: Row, stored: Row) -> Row:
        if self.marker != _MARKER:
            new = super().encode(new, replace(stored, data=self._packing.unpack(stored.data)))
        elif new.version != 1:
            new = replace(new, data=codec.encode(with_version(codec.decode(new.data), _VERSION, new.version)))
        return replace(new, data=self._packing.pack(new.data, like=stored.data), recorded_at=stored.recorded_at)

    @property
    def keeps_time(self) -> bool:
        return True

    def with_time(self, raw: Row, time: Any) -> Row:
        state = self._packing.unpack(raw.data, self.ciphertext)
        path = next((path for path in _TIME_PATHS if text_at(state, path)), None)
        if path is None:
            return raw
        state = with_text(state, path, codec.encode(time)) or state
        return replace(raw, data=self._packing.pack(state, like=raw.data))

    def decode_snapshot(self, row: Row) -> Row:
        """Unpack a snapshot, whose type and version are the aggregate's."""
        snapshot = codec.decode(self._packing.unpack(row.data, self.ciphertext))
        if not isinstance(snapshot, dict) or not isinstance(snapshot.get("state"), dict):
            raise ValueError("not a snapshot")
        state = {name: value for name, value in snapshot["state"].items() if name not in BOOKKEEPING}
        version, state = take(state, _VERSION)
        version = _number(version or 1) if self.marker else BY_SHAPE
        return replace(row, type=str(snapshot.get("topic")), version=version, data=codec.encode(state))

    def encode_snapshot(self, new: Row, stored: Row) -> Row:
        snapshot = codec.decode(self._packing.unpack(stored.data))
        bookkeeping = {name: value for name, value in snapshot["state"].items() if name in BOOKKEEPING}
        state = bookkeeping | codec.decode(new.data)
        if self.marker and new.version != 1:
            state = with_version(state, _VERSION, new.version)
        text = codec.encode(snapshot | {"topic": new.type, "state": state})
        return replace(stored, data=self._packing.pack(text, like=stored.data))

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if renumbers and self.checkpoints is None:
            return (
                f"The rows of {', '.join(self.tracking)} may be about this log or about another application's. "
                "Set `app`, or list those that are under `checkpoints` in [layout]."
            )
        return super().why_not_rewritable(renumbers)


def _holds_ciphertext(db: Database, rows: "sa.Table") -> bool:
    sample = db.all(sa.select(db.as_bytes(rows.c.state)).limit(20))
    return bool(sample) and all(looks_encrypted(state or b"") for (state,) in sample)


def _has_followers(db: Database, tracking: tuple[str, ...]) -> bool:
    """The row `__migration__` is the library's own note, and not a follower's."""
    return any(db.any(table, table.c.application_name != "__migration__") for table in map(db.table, tracking))


def _number(version: Any) -> int | str:
    return version if type(version) is int else str(version)
