"""Protean, on Message DB. Its metadata repeats the type and the version, and holds a checksum of the payload."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.paths import get
from workbench.results.findings import Code, Fault
from workbench.stores.layouts.message_db import MessageDb
from workbench.stores.markers import InType, take, with_version
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import Expression

WRONG_CHECKSUM = Code(
    "wrong-checksum",
    "A payload does not match the checksum that its owner stored with it, so the owner refuses to load it.",
    "Restore the row from a backup. A migration would give the altered payload a valid checksum.",
)
TYPE = ("headers", "type")
VERSION = ("domain", "version")
_CHECKSUM = ("envelope", "checksum")
_SUFFIX = InType("{type}.v{version}")


@dataclass(frozen=True)
class Protean(MessageDb):
    """Message DB's table, as Protean writes it."""

    name = "Protean"
    can_move = False

    def left_out(self, db: Database, columns: Any) -> Expression:
        """Leave out snapshots, commands and subscribers' positions."""
        kind = sa.func.coalesce(db.json_text(columns["metadata"], "domain", "kind"), "EVENT")
        return (kind != "EVENT") | db.text_before(columns["stream_name"], "-").like("%:snapshot")

    def decoder(self) -> Callable[[Row], Row]:
        return _decode

    def encode(self, new: Row, stored: Row) -> Row:
        row = _SUFFIX.write(new, stored)
        old = codec.decode(stored.metadata or b"null")
        metadata = codec.decode(new.metadata or b"{}")
        for path, value in ((TYPE, row.type), (VERSION, new.version), (_CHECKSUM, _checksum(new.data))):
            if get(old, path, None) is not None:
                metadata = with_version(metadata, path, value)
        return replace(row, metadata=codec.encode(metadata) if metadata else stored.metadata)

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if renumbers:
            return "Protean repeats sequences and positions inside its messages, where they cannot be moved."
        return super().why_not_rewritable(renumbers)


def _decode(raw: Row) -> Row:
    metadata = codec.decode(raw.metadata or b"null")
    type, metadata = take(metadata, TYPE)
    _, metadata = take(metadata, VERSION)
    checksum, metadata = take(metadata, _CHECKSUM)
    if checksum and checksum != _checksum(raw.data):
        raise Fault(WRONG_CHECKSUM, f"A stored {raw.type} does not match its checksum.")
    # The header picks the class, whatever the column says.
    return _SUFFIX.read(replace(raw, type=str(type or raw.type), metadata=codec.encode(metadata) if metadata else None))


def _checksum(data: bytes) -> str:
    """Of the payload as Protean gets it back from `jsonb`, which respells 1e2 and has no negative zero."""
    payload = json.loads(codec.canonical(data), parse_float=lambda text: float(text) + 0.0)
    return hashlib.sha256(json.dumps(payload, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
