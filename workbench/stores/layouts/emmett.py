"""Emmett, on SQLite and PostgreSQL. Its `message_schema_version` holds no version, so shapes tell them apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from workbench.stores.database import Database
from workbench.stores.layout import Layout, Pointer

# On SQLite the library gives heads the second of these, and their messages the first.
_DEFAULT_PARTITIONS = ("emt:default", "[object Object]")


@dataclass(frozen=True)
class Emmett(Layout):
    name = "Emmett"

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        found = []
        for table in db.tables_named("emt_messages"):
            streams, processors = (table.removesuffix("messages") + name for name in ("streams", "processors"))
            known = bool(db.columns(streams) and db.columns(processors))  # before 0.42 there were other tables
            layout = cls(
                table=table,
                stream_id=("stream_id", "partition"),
                sequence="stream_position",
                position="global_position",
                type="message_type",
                version=None,
                data="message_data",
                metadata="message_metadata",
                recorded_at="created",
                event_id="message_id",
                archived="is_archived",
                heads=(Pointer(streams, "stream_position", ("stream_id", "partition", "is_archived")),)
                if known
                else None,
                checkpoints=(Pointer(processors, "last_processed_checkpoint"),) if known else None,
            )
            found += [layout] if layout.fits(db) else []
        return found

    def stream_label(self, db: Database, table: str, parts: Sequence[str]) -> str:
        stream, partition, *archived = parts
        defaults = ", ".join(map(db.literal, _DEFAULT_PARTITIONS))
        elsewhere = super().stream_label(db, table, [partition, stream])
        label = f"CASE WHEN {partition} IN ({defaults}) THEN {stream} ELSE {elsewhere} END"
        # An archived stream may have the id of a live one, whose head is another row.
        return (
            f"{label} || CASE WHEN {archived[0]} IN ('0', 'false') THEN '' ELSE ' (archived)' END"
            if archived
            else label
        )
