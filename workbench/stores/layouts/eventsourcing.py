"""The `eventsourcing` library. The version and the time are inside the payload."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from msgspec.structs import replace

from workbench.events import Row
from workbench.json_values import codec
from workbench.stores.layout import Layout, Pointer
from workbench.stores.markers import take, with_version
from workbench.stores.packing import Packing, looks_encrypted
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database

_VERSION = ("class_version",)
_EVENT_COLUMNS = {"originator_id", "originator_version", "topic", "state"}
BOOKKEEPING = frozenset({"_id", "_version", "_created_on", "_modified_on", "_pending_events"})  # of every aggregate


@dataclass(frozen=True)
class Eventsourcing(Layout):
    """An application's event table, whose payloads may be compressed and encrypted."""

    name = "eventsourcing"

    ciphertext: bool = False
    tracking: tuple[str, ...] = ()  # tables in which followers note how far they are in any application's log
    packer: Callable[[], Packing] | None = None  # the application's. Called in each process, so that no key travels

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        tables = {table: db.columns(table).keys() for table in db.tables() if table.endswith(("_events", "tracking"))}
        tracking = tuple(table for table, names in tables.items() if names >= {"application_name", "notification_id"})
        return [cls._at(db, table, tracking) for table, names in tables.items() if names >= _EVENT_COLUMNS]

    @classmethod
    def _at(cls, db: Database, table: str, tracking: tuple[str, ...]) -> Self:
        columns, snapshots = db.columns(table), table.removesuffix("events") + "snapshots"
        sample = db.all(sa.select(db.as_bytes(db.table(table).c.state)).limit(20))
        # The row `__migration__` is the library's own note.
        followed = any(db.any(it, it.c.application_name != "__migration__") for it in map(db.table, tracking))
        snapshot = Pointer(snapshots, "originator_version", ("originator_id",), "state", "topic")
        layout = cls(
            table=table,
            stream_id=("originator_id",),
            sequence="originator_version",
            position=next((name for name in ("notification_id", "id") if name in columns), "rowid"),
            type="topic",
            version=None,
            data="state",
            metadata=None,
            recorded_at=None,
            snapshots=(snapshot,) if db.columns(snapshots) else (),
            checkpoints=None if followed else (),
            ciphertext=bool(sample) and all(looks_encrypted(state or b"") for (state,) in sample),
            tracking=tracking,
        )
        return layout.of(layout.application) if layout.application else layout

    @property
    def application(self) -> str | None:
        """The application's name in lower case, or None if the table's name does not tell."""
        prefix = self.table.rpartition(".")[2].removesuffix("_events")
        return None if prefix == "stored" else prefix

    def of(self, application: str) -> Self:
        """Return the layout for this application, whose tracking rows are its checkpoints."""
        where = (("application_name", application),)
        checkpoints = tuple(Pointer(table, "notification_id", where=where) for table in self.tracking)
        return dataclasses.replace(self, checkpoints=checkpoints)

    @cached_property
    def _packing(self) -> Packing:
        return self.packer() if self.packer else Packing.from_environment() if self.ciphertext else Packing()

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
        version, state = take(state, _VERSION)
        time = state.get("timestamp") if isinstance(state, dict) else None
        time = time.get("_data_") if isinstance(time, dict) else time
        return replace(raw, data=codec.encode(state), version=_number(version or 1), recorded_at=time)

    def encode(self, new: Row, stored: Row) -> Row:
        state = codec.decode(new.data)
        if new.version != 1:
            state = with_version(state, _VERSION, new.version)
        data = self._packing.pack(codec.encode(state), like=stored.data)
        return replace(new, data=data, recorded_at=stored.recorded_at)

    def decode_snapshot(self, row: Row) -> Row:
        """Unpack a snapshot, whose type and version are the aggregate's."""
        snapshot = codec.decode(self._packing.unpack(row.data, self.ciphertext))
        if not isinstance(snapshot, dict) or not isinstance(snapshot.get("state"), dict):
            raise ValueError("not a snapshot")
        state = {name: value for name, value in snapshot["state"].items() if name not in BOOKKEEPING}
        version, state = take(state, _VERSION)
        return replace(row, type=str(snapshot.get("topic")), version=_number(version or 1), data=codec.encode(state))

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if renumbers and self.checkpoints is None:
            return (
                f"The rows of {', '.join(self.tracking)} may be about this log or about another application's. "
                "Set `app`, or list those that are under `checkpoints` in [layout]."
            )
        return super().why_not_rewritable(renumbers)


def _number(version: Any) -> int | str:
    return version if type(version) is int else str(version)
