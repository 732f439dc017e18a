"""Marten. Beside each type it keeps the name of a .NET class, which can override the class that the type picks."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.stores.layout_keys import filter_of
from workbench.stores.layouts.described import Described
from workbench.stores.markers import marker_for
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database

_CLASS = "mt_dotnet_type"
_RECENT_ROWS = 100_000
_SKIPPED = filter_of({"is_skipped": True})  # all of Marten's readers pass these over


@dataclass(frozen=True)
class Marten(Described):
    """The column of the class takes the place of a version's, so a migration writes it with the type."""

    classes: tuple[tuple[str, str], ...] = ()  # each recently written type, with its latest .NET class

    def completed(self, db: Database) -> Self:
        table = db.table(self.table)
        if "bdata" in table.c and db.any(table, table.c.bdata.is_not(None)):
            raise WorkbenchError(f"Some payloads of {self.table} are in the binary column bdata. Only JSON is read.")
        has_tenants = "tenant_id" in table.c and db.any(table, table.c.tenant_id != "*DEFAULT*")
        # Without conjoined tenancy, Marten finds a stream by its id alone.
        keys = [key for key in db.unique_keys(self.table) if "stream_id" in key]
        conjoined = has_tenants and all("tenant_id" in key for key in keys)
        recent = sa.select(table.c.type, table.c[_CLASS], table.c.seq_id).order_by(table.c.seq_id.desc())
        rows = recent.limit(_RECENT_ROWS).subquery().c
        classes = sa.select(rows.type, rows[_CLASS]).where(rows[_CLASS] != "").group_by(rows.type, rows[_CLASS])
        skipped = _SKIPPED if "is_skipped" in table.c else ()
        return dataclasses.replace(
            self,
            exclude=self.exclude + skipped,
            stream_id=("tenant_id", *self.stream_id) if conjoined else self.stream_id,
            marker=marker_for(str(self.version)),
            version=_CLASS,
            classes=tuple(db.all(classes.order_by(sa.func.max(rows.seq_id)))),
        )

    def with_hidden_events(self) -> Self:
        exclude = tuple(condition for condition in self.exclude if condition not in _SKIPPED)
        return dataclasses.replace(super().with_hidden_events(), exclude=exclude)

    @cached_property
    def _classes(self) -> dict[str, str]:
        return dict(self.classes)

    def encode(self, new: Row, stored: Row) -> Row:
        row = super().encode(new, stored)
        if self.version != _CLASS:
            return row
        # Without a class, Marten goes by the type alone.
        return replace(row, version=stored.version if row.type == stored.type else self._classes.get(row.type, ""))

    def why_not_written(self, db: Database, kinds: Collection[tuple[str, Any]]) -> str | None:
        """A type with a version is always registered. Marten may find any other only by its class."""
        for type, version in kinds:
            if version == 1 and type not in self._classes:
                return (
                    f"No recent event shows the .NET class of {type}, which Marten needs. "
                    "Have the application write one."
                )
        return super().why_not_written(db, kinds)

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        if self.version != _CLASS and not self.read_only:
            return f"With `version` under [layout], {_CLASS} would not be kept true. Remove that key."
        return super().why_not_rewritable(renumbers)
