"""Emmett. Its `message_schema_version` holds no version, so shapes tell them apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from workbench.stores.layout import Layout, Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import Expression, constant

# One of the library's back ends gives heads the second of these, and their messages the first.
_DEFAULT_PARTITIONS = ("emt:default", "[object Object]")


@dataclass(frozen=True)
class Emmett(Layout):
    """The table `emt_messages`, with its streams' heads and its processors' checkpoints."""

    name = "Emmett"
    keeps_empty_heads = False  # the library inserts the head with a stream's first event

    @classmethod
    def recognize(cls, db: Database) -> list[Self]:
        found = []
        for table in db.tables_named("emt_messages"):
            prefix = table.removesuffix("messages")
            streams = f"{prefix}streams"
            processors = f"{prefix}processors"
            known = bool(db.columns(streams) and db.columns(processors))  # before 0.42 there were other tables
            head = Pointer(streams, "stream_position", ("stream_id", "partition", "is_archived"))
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
                heads=(head,) if known else None,
                checkpoints=(Pointer(processors, "last_processed_checkpoint"),) if known else None,
                # The library writes these, and replaces or ignores them when it reads.
                understood=(
                    "message_schema_version",
                    "transaction_id",
                    "metadata.streamPosition",
                    "metadata.globalPosition",
                    "metadata.streamName",
                ),
            )
            if layout.fits(db):
                found.append(layout)
        return found

    def stream_key(self, id: str, like_id: str, like: Sequence[Any]) -> tuple[Any, ...]:
        return super().stream_key(id, like_id, like[::-1])[::-1]

    def head_key(self, key: Sequence[Any], like: Sequence[Any]) -> tuple[Any, ...]:
        return key[0], like[1] if {key[1], like[1]} <= {*_DEFAULT_PARTITIONS} else key[1]

    def stream_label(self, db: Database, table: str, parts: Sequence[Expression]) -> Expression:
        stream, partition, *archived = parts
        elsewhere = super().stream_label(db, table, [partition, stream])
        label = sa.case((partition.in_(_DEFAULT_PARTITIONS), stream), else_=elsewhere)
        if not archived:
            return label
        # An archived stream may have the id of a live one, whose head is another row.
        return sa.case((archived[0].in_(["0", "false"]), label), else_=label.concat(constant(" (archived)")))
