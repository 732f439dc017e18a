"""Message DB. It stores no version, and leaves snapshots and checkpoints to its clients."""

from dataclasses import dataclass
from typing import Self

from workbench.stores.database import Column, Database
from workbench.stores.layout import Layout

# By Eventide's convention, these categories hold a client's own notes, not events.
_BOOKKEEPING = ("%:position", "%+position", "%:snapshot")


@dataclass(frozen=True)
class MessageDb(Layout):
    name = "Message DB"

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
        return [it for it in found if it.fits(db) and _written_by_protean(db, it.table) == (cls.name == "Protean")]

    def left_out(self, db: Database, columns: dict[str, Column]) -> str | None:
        return self.in_categories(db, *_BOOKKEEPING)

    def in_categories(self, db: Database, *patterns: str) -> str:
        category = "split_part(e.stream_name, '-', 1)"
        if db.engine == "SQLite":
            category = "substr(e.stream_name, 1, instr(e.stream_name || '-', '-') - 1)"
        return " OR ".join(f"{category} LIKE {db.literal(pattern)}" for pattern in patterns)

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if renumbers and (self.snapshots is None or self.checkpoints is None):
            return (
                "Message DB's clients keep positions inside messages, where they cannot be moved. "
                "If yours keep none there, list `snapshots` and `checkpoints` under [layout], even as empty."
            )
        return super().why_not_rewritable(renumbers)


def in_metadata(db: Database, *path: str) -> str:
    """SQL for a text in the metadata of `e`."""
    if db.engine == "SQLite":
        return f"json_extract(e.metadata, '$.{'.'.join(path)}')"
    return f"(CAST(e.metadata AS jsonb) #>> '{{{','.join(path)}}}')"


def _written_by_protean(db: Database, table: str) -> bool:
    """Judged by both ends of the log, since reading all of it would take as long as a replay."""
    marked = f"{in_metadata(db, 'headers', 'type')} IS NOT NULL AND {in_metadata(db, 'domain', 'kind')} IS NOT NULL"
    ends = [
        f"SELECT metadata FROM {db.table(table)} ORDER BY global_position {way} LIMIT 500" for way in ("ASC", "DESC")
    ]
    return any(db.one(f"SELECT 1 FROM ({end}) e WHERE {marked} LIMIT 1") for end in ends)
