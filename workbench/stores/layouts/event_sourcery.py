"""python-event-sourcery, with its SQLAlchemy back end. Its `version` column is the sequence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from workbench.stores.layout import Layout, Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import Expression, cast, constant


@dataclass(frozen=True)
class EventSourcery(Layout):
    """The table `event_sourcery_events`, whose streams are named in another table."""

    name = "python-event-sourcery"
    can_move = False
    keeps_empty_heads = False  # the library takes a head at 0 for one without versions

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
            return bool(db.columns(table)) and db.any(db.define(table), sa.literal_column(condition))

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
            understood=(outbox,),
            streams=streams,
            why_not_renumbered=why_not,
        )

    @property
    def other_tables(self) -> list[str]:
        return list(dict.fromkeys([self.streams, *super().other_tables]))

    @property
    def label_tables(self) -> list[Pointer]:
        return [Pointer(self.streams, "version", ("id",))]

    def stream_label(self, db: Database, table: str, parts: Sequence[Expression]) -> Expression:
        """Select `category/uuid`, after the tenant if there is one."""
        if len(parts) > 1:  # a cursor, which spells its stream out
            return super().stream_label(db, table, parts)
        streams = db.table(self.streams).alias("wb_streams")
        key = [streams.c.tenant_id, streams.c.category, cast(streams.c.uuid, "text")]
        long = super().stream_label(db, table, key)
        short = super().stream_label(db, table, key[1:])
        label = sa.case((streams.c.tenant_id == constant(""), short), else_=long)
        # With "+ 0", the index of a copy is used, though its columns have no type.
        found = sa.select(label).where(streams.c.id == cast(parts[0], "bigint") + constant(0))
        return sa.func.coalesce(found.correlate_except(streams).scalar_subquery(), parts[0])

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        return (self.why_not_renumbered if renumbers else None) or super().why_not_rewritable(renumbers)

    def as_now(self, db: Database) -> Self:
        now = self._at(db, self.streams.removesuffix("streams"))
        return replace(self, why_not_renumbered=now.why_not_renumbered if now else None)
