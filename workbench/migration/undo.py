"""A migration's two tables: `wb_before_N` holds each original row whole, `wb_after_N` what was written in its place.

Together they say what every migrated row must be. That one expression writes the rows, confirms them, tells a
rollback whether they were touched since, and exports them for an auditor.
"""

from typing import Any

from workbench.migration.history import Record
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Query
from workbench.stores.sql.expressions import Expression, cast, column, constant, parameter

NUMBERS = ("position", "sequence", "stream", "old_sequence", "parts", "shift", "open_until")
CONTENT = ("type", "version", "data", "metadata")
ALL_ROWS = {"first": -(2**62), "last": 2**62}  # the values of `Undo.in_batch` that leave out no row


class Undo:
    """The undo tables of one migration. Both number their rows in `wb_n`, and the parts of a split share a number."""

    def __init__(self, store: Source, record: Record) -> None:
        self.store, self.db, self.events = store, store.db, store.table
        self.key: list[str] = record.details["key"]
        self.renumbers: bool = record.details["renumbers"]
        prefix = self.db.beside(store.layout.table, "wb")
        self.before_name, self.after_name = f"{prefix}_before_{record.number}", f"{prefix}_after_{record.number}"
        # A column that was added to the events since is not ours to compare or restore.
        saved, writable = self.db.columns(self.before_name), [it for it in store.columns.values() if not it.generated]
        self.columns = [it.name for it in writable if not saved or it.name in saved]
        self.added = [it.name for it in writable if it.name not in self.columns]
        originals = [column(name, store.columns[name].type) for name in self.columns]
        self.before = self.db.define(self.before_name, column("wb_n"), *originals)
        self.after = after = self.db.define(self.after_name, *map(column, self._after_columns()))
        self.pairs = after.join(self.before, self.before.c.wb_n == after.c.wb_n)
        self.in_batch = after.c.wb_n.between(parameter("first"), parameter("last"))
        # Join conditions for the events: as they were, and as they have become.
        self.was = sa.and_(*(self.events.c[name] == after.c[f"wb_key{index}"] for index, name in enumerate(self.key)))
        self.became = self.events.c[self.key[0]] == after.c.wb_position if self.renumbers else self.was

    def _after_columns(self) -> dict[str, Expression]:
        """Each column of `wb_after_N`, with an expression of its type."""
        whole, text, binary = (cast(sa.null(), type) for type in ("bigint", "text", self.db.bytes_type))
        columns = {"n": whole, "part": whole, **dict.fromkeys(NUMBERS, whole), "stream": text}
        columns |= {f"key{index}": self.events.c[name] for index, name in enumerate(self.key)}
        for part in ("type", "version", "event_id"):
            columns[part] = self.events.c[name] if (name := getattr(self.store.layout, part)) else text
        return {f"wb_{name}": like for name, like in {**columns, "data": binary, "metadata": binary}.items()}

    def create(self) -> None:
        """Create both tables, empty."""
        written = self._after_columns()
        originals = {"wb_n": written["wb_n"], **{name: self.events.c[name] for name in self.columns}}
        for name, columns in ((self.before_name, originals), (self.after_name, written)):
            table = self.db.create_as(name, labelled(columns).select_from(self.events).where(sa.false()))
            self.db.create_index(f"{name.rpartition('.')[2]}_n", table.c.wb_n)
            self.db.make_private(name)

    def drop(self) -> None:
        """Drop both tables."""
        self.db.drop(self.before)
        self.db.drop(self.after)

    @property
    def content_columns(self) -> list[str]:
        """The names of the events' columns for the type, version, payload and metadata."""
        return [name for part in CONTENT if (name := getattr(self.store.layout, part))]

    def expected(self, name: str, originals: "sa.Table") -> Expression:
        """Select what a column must hold after the migration, from `after` and a table with the original row."""
        old: Expression = originals.c[name]
        for part in (*CONTENT, *(("position", "sequence", "event_id") if self.renumbers else ())):
            if name == getattr(self.store.layout, part):
                given = self.after.c[f"wb_{part}"]
                new = self.db.from_bytes(given, old) if part in ("data", "metadata") else given
                return sa.type_coerce(sa.case((given.is_(None), old), else_=new), old.type)
        return old

    def save_originals(self) -> Query:
        """Compile the statement that locks a batch's rows and copies them to `before`."""
        rows = sa.select(self.after.c.wb_n, *(self.events.c[name] for name in self.columns))
        rows = rows.where(self.was, self.in_batch, self.after.c.wb_part == constant(0))
        return self.db.insertion(self.before, rows.with_for_update(of=self.events))

    def disturbed(self) -> Query:
        """Compile a query for the stream, position and sequence of a batch's rows that are not as they were written."""
        layout, before = self.store.layout, self.before
        intact = [self.db.same(self.events.c[name], self.expected(name, before)) for name in self.columns]
        numbers = [self.expected(name, before) if name else sa.null() for name in (layout.position, layout.sequence)]
        rows = sa.select(self.store.stream_id(before), *numbers).select_from(
            self.pairs.outerjoin(self.events, self.became)
        )
        exists = sa.func.coalesce(self.after.c.wb_parts, constant(1)) > constant(0)
        return self.db.compile(rows.where(self.in_batch, exists, ~sa.and_(*intact)))

    def not_restored(self) -> Query:
        """Compile a query that finds a row of a batch that is not exactly its original again."""
        same = [self.db.same(self.events.c[name], self.before.c[name]) for name in self.columns]
        rows = sa.select(self.after.c.wb_n).select_from(self.pairs.outerjoin(self.events, self.was))
        return self.db.compile(rows.where(self.in_batch, ~sa.and_(*same)).limit(1))


def labelled(columns: dict[str, Any]) -> "sa.Select[Any]":
    """Select expressions under the names of the columns that they are for."""
    return sa.select(*(value.label(sa.quoted_name(name, True)) for name, value in columns.items()))
