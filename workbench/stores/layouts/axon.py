"""Axon. Its upcasters compare revisions as text, and no revision is one of its own."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from workbench.events import Row
from workbench.stores.layouts.described import Described
from workbench.stores.sql.database import Database


@dataclass(frozen=True)
class Axon(Described):
    """The table of `DomainEventEntry`, under JPA or JDBC."""

    absent_version_is_apart = True

    def completed(self, db: Database) -> Self:
        if any(column.type == "oid" for column in db.columns(self.table).values()):
            refusal = "The payloads are large objects, which a rollback or a prune could not keep track of."
            return dataclasses.replace(self, read_only=True, refusal=refusal)
        return self

    def pack(self, new: Row, raw: Row) -> Row:
        return super().pack(replace(new, version="") if new.version == 0 else new, raw)
