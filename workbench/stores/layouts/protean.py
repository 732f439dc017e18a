"""Protean, on Message DB. Its metadata repeats the type and the version, and holds a checksum of the payload."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.events import Row
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.stores.database import Column, Database
from workbench.stores.layouts.message_db import MessageDb, in_metadata
from workbench.stores.markers import InType, put, take

WRONG_CHECKSUM = Code(
    "wrong-checksum",
    "A payload does not match the checksum that its owner stored with it, so the owner refuses to load it.",
    "Restore the row from a backup. A migration would give the altered payload a valid checksum.",
)
TYPE, VERSION, _CHECKSUM = ("headers", "type"), ("domain", "version"), ("envelope", "checksum")
_SUFFIX = InType("{type}.v{version}")


@dataclass(frozen=True)
class Protean(MessageDb):
    name = "Protean"

    def left_out(self, db: Database, columns: dict[str, Column]) -> str | None:
        """Snapshots, commands and subscribers' positions."""
        kind = f"coalesce({in_metadata(db, 'domain', 'kind')}, 'EVENT')"
        return f"{kind} <> 'EVENT' OR {self.in_categories(db, '%:snapshot')}"

    def decoder(self) -> Callable[[Row], Row]:
        return _decode

    def encode(self, new: Row, stored: Row) -> Row:
        row, old = _SUFFIX.write(new, stored), codec.decode(stored.metadata or b"null")
        metadata = codec.decode(new.metadata or b"{}")
        for path, value in ((TYPE, row.type), (VERSION, new.version), (_CHECKSUM, _checksum(new.data))):
            if take(old, path) is not None:
                put(metadata, path, value)
        return replace(row, metadata=codec.encode(metadata) if metadata else stored.metadata)

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if renumbers:
            return "Protean repeats sequences and positions inside its messages, where they cannot be moved."
        return super().why_not_rewritable(renumbers)


def _decode(raw: Row) -> Row:
    metadata = codec.decode(raw.metadata or b"null")
    type, _, checksum = (take(metadata, path) for path in (TYPE, VERSION, _CHECKSUM))
    if checksum and checksum != _checksum(raw.data):
        raise Fault(WRONG_CHECKSUM, f"A stored {raw.type} does not match its checksum.")
    # The header picks the class, whatever the column says.
    return _SUFFIX.read(replace(raw, type=str(type or raw.type), metadata=codec.encode(metadata) if metadata else None))


def _checksum(data: bytes) -> str:
    """Of the payload as Protean gets it back from `jsonb`, which respells 1e2 and has no negative zero."""
    payload = json.loads(codec.canonical(data), parse_float=lambda text: float(text) + 0.0)
    return hashlib.sha256(json.dumps(payload, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
