"""An event table in its layout: the expressions that select each part of an event."""

from functools import cached_property

from workbench.events import BY_SHAPE
from workbench.stores.layout import Layout, Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialect import Column
from workbench.stores.sql.expressions import Expression, cast, column, constant


class EventTable:
    """Methods take `rows`: the table itself, or any table or subquery with the same columns."""

    def __init__(self, db: Database, layout: Layout) -> None:
        self.db, self.layout = db, layout

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The table's columns, with the implicit ones that the layout uses."""
        used = [name for name in self.db.implicit_columns if name in self.layout.columns]
        return {name: Column(name, "integer", nullable=False) for name in used} | self.db.columns(self.layout.table)

    @cached_property
    def table(self) -> "sa.Table":
        """The table, for statements."""
        return self.db.define(self.layout.table, *(column(it.name, it.type) for it in self.columns.values()))

    @cached_property
    def unique_keys(self) -> list[tuple[str, ...]]:
        """The columns of each unique key, implicit ones included."""
        implicit = [(name,) for name in self.db.implicit_columns if name in self.columns]
        return self.db.unique_keys(self.layout.table) + implicit

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The columns that find a row again, also once its content is rewritten."""
        layout = self.layout
        lasting = self.columns.keys() - {*self.content_columns}
        unique = [key for key in self.unique_keys if {*key} <= lasting]
        if (layout.position,) in unique:
            return (str(layout.position),)
        fallback = [layout.position] if layout.position else [*layout.stream_id, layout.sequence, *layout.order]
        return unique[0] if unique else tuple(name for name in dict.fromkeys(fallback) if name)

    @property
    def content_columns(self) -> list[str]:
        """The columns of the type, version, payload and metadata."""
        return [it for it in (self.layout.type, self.layout.version, self.layout.data, self.layout.metadata) if it]

    @cached_property
    def further_columns(self) -> list[str]:
        """The columns that the layout does not map, and that the database does not compute."""
        return [name for name, it in self.columns.items() if name not in self.layout.columns and not it.generated]

    def column(self, rows: "sa.FromClause", name: str) -> Expression:
        """Select a column."""
        return rows.c[name]

    def value(self, rows: "sa.FromClause", name: str | None) -> Expression:
        """Select a column so that its values can be written back as they are, or null if there is no such column."""
        if not name:
            return sa.null()
        if name in (self.layout.position, self.layout.sequence) and self.db.typed_columns:
            return cast(rows.c[name], "bigint")  # a `numeric` or a domain would come as text
        return self.db.as_value(rows.c[name])

    def stream_id(self, rows: "sa.FromClause", pointer: Pointer | None = None) -> Expression:
        """Select the id of the stream that an event, or a row of a pointer's table, belongs to."""
        owner = pointer or self.layout
        parts = [self.db.as_text(rows.c[name]) for name in owner.stream_id]
        return self.layout.stream_label(self.db, owner.table, parts)

    def owned(self, rows: "sa.FromClause", pointer: Pointer) -> list[Expression]:
        """Return the conditions for the rows of a pointer's table that are about this log."""
        return [sa.func.lower(cast(rows.c[name], "text")) == sa.func.lower(text) for name, text in pointer.where]

    def content(self, rows: "sa.FromClause") -> list[Expression]:
        """Select the type, version, payload and metadata. An event with no body has the payload `null`."""
        db, layout = self.db, self.layout
        return [
            sa.func.coalesce(db.as_text(rows.c[layout.type]), constant("")),
            self.value(rows, layout.version) if layout.version else constant(BY_SHAPE),
            sa.func.coalesce(db.as_bytes(rows.c[layout.data]), cast(constant("null"), db.bytes_type)),
            db.as_bytes(rows.c[layout.metadata]) if layout.metadata else sa.null(),
        ]

    def row_fields(self, rows: "sa.FromClause") -> list[Expression]:
        """Select the fields of a `Row`, as the columns hold them."""
        layout = self.layout
        type, version, data, metadata = self.content(rows)
        numbers = [self.value(rows, layout.sequence), self.value(rows, layout.position)]
        return [self.stream_id(rows), type, data, version, *numbers, metadata, self.value(rows, layout.recorded_at)]
