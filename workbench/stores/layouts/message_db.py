"""Message DB. It stores no version, and leaves snapshots and checkpoints to its clients."""

from dataclasses import dataclass
from typing import Any, Self

from workbench.stores.layout import Layout
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import Expression

# By Eventide's convention, these categories hold a client's own notes, not events.
_BOOKKEEPING = ("%:position", "%+position", "%:snapshot")


@dataclass(frozen=True)
class MessageDb(Layout):
    """The table `messages`."""

    name = "Message DB"
    can_move = False

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        found = [
            cls(
                table=table,
                stream_id=("stream_name",),
                sequence="position",
                position="global_position",
                version=None,
                recorded_at="time",
                event_id="id",
                snapshots=None,
                checkpoints=None,
            )
            for table in db.tables_named("messages")
        ]
        return [
            layout
            for layout in found
            if layout.fits(db) and _written_by_protean(db, layout.table) == (cls.name == "Protean")
        ]

    def left_out(self, db: Database, columns: Any) -> Expression:
        return sa.or_(*map(db.text_before(columns["stream_name"], "-").like, _BOOKKEEPING))

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if renumbers and (self.snapshots is None or self.checkpoints is None):
            return (
                "Message DB's clients keep positions inside messages, where they cannot be moved. "
                "If yours keep none there, list `snapshots` and `checkpoints` under [layout], even as empty."
            )
        return super().why_not_rewritable(renumbers)


def _written_by_protean(db: Database, name: str) -> bool:
    """Judged by both ends of the log, since reading all of it would take as long as a replay."""
    table = db.table(name)
    for order in (table.c.global_position, table.c.global_position.desc()):
        end = sa.select(table.c.metadata).order_by(order).limit(500).subquery()
        marks = [db.json_text(end.c.metadata, *path) for path in (("headers", "type"), ("domain", "kind"))]
        if db.any(end, *(mark.is_not(None) for mark in marks)):
            return True
    return False
