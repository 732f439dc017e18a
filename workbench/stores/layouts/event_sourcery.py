"""python-event-sourcery, with its SQLAlchemy back end. Its `version` column is the sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from workbench.stores.database import Database
from workbench.stores.layout import Layout, Pointer


@dataclass(frozen=True)
class EventSourcery(Layout):
    name = "python-event-sourcery"

    streams: str = "event_sourcery_streams"
    why_not_renumbered: str | None = None

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        found = [cls._at(db, table.removesuffix("events")) for table in db.tables_named("event_sourcery_events")]
        return [layout for layout in found if layout and layout.fits(db)]

    @classmethod
    def _at(cls, db: Database, prefix: str) -> Self | None:
        names = ("streams", "snapshots", "projector_cursors", "outbox_entries")
        streams, snapshots, cursors, outbox = (prefix + name for name in names)
        if not {"id", "uuid", "category", "tenant_id", "version"} <= db.columns(streams).keys():
            return None

        def any_row(table: str, condition: str = "1 = 1") -> bool:
            return bool(db.columns(table) and db.one(f"SELECT 1 FROM {db.table(table)} WHERE {condition} LIMIT 1"))

        why_not = None
        if any_row(outbox, "tries_left > 0"):
            why_not = f"{outbox} holds unsent copies of events with their numbers. Run the outbox first."
        elif any_row(cursors) and any_row(streams, "tenant_id <> ''"):
            why_not = f"{cursors} does not say which tenant's stream a cursor is in, so it cannot be moved."
        return cls(
            table=prefix + "events",
            stream_id=("db_stream_id",),
            sequence="version",
            position="id",
            type="name",
            version=None,
            metadata="event_context",
            recorded_at="created_at",
            event_id="uuid",
            heads=(Pointer(streams, "version", ("id",)),),
            snapshots=(Pointer(snapshots, "version", ("db_stream_id",), "data", "name"),)
            if db.columns(snapshots)
            else (),
            checkpoints=(Pointer(cursors, "version", ("category", "stream_id")),) if db.columns(cursors) else (),
            streams=streams,
            why_not_renumbered=why_not,
        )

    @property
    def other_tables(self) -> list[str]:
        return list(dict.fromkeys([self.streams, *super().other_tables]))

    def stream_label(self, db: Database, table: str, parts: Sequence[str]) -> str:
        """`category/uuid`, after the tenant if there is one."""
        if len(parts) > 1:  # a cursor, which spells its stream out
            return super().stream_label(db, table, parts)
        key = ["wb_s.tenant_id", "wb_s.category", "CAST(wb_s.uuid AS text)"]
        long, short = super().stream_label(db, table, key), super().stream_label(db, table, key[1:])
        label = f"CASE wb_s.tenant_id WHEN '' THEN {short} ELSE {long} END"
        # With "+ 0", SQLite uses the index of a copy, whose columns have no type.
        found = f"SELECT {label} FROM {db.table(self.streams)} wb_s WHERE wb_s.id = CAST({parts[0]} AS bigint) + 0"
        return f"coalesce(({found}), {parts[0]})"

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        return (self.why_not_renumbered if renumbers else None) or super().why_not_rewritable(renumbers)
