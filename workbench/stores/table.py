"""An event table in its layout: the expressions that select each part of an event."""

from collections.abc import Callable
from functools import cache, cached_property

from workbench.events import BY_SHAPE
from workbench.stores.layout import Derived, Filter, Join, Layout, Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialect import Column
from workbench.stores.sql.expressions import Expression, cast, column, constant, type_of


class EventTable:
    """Methods take `rows`: the table itself, or any table or subquery with the same columns."""

    def __init__(self, db: Database, layout: Layout) -> None:
        self.db = db
        self.layout = layout

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The table's columns, with the implicit ones that the layout uses."""
        used = [name for name in self.db.implicit_columns if name in self.layout.columns]
        return {name: Column(name, "integer", nullable=False) for name in used} | self.db.columns(self.layout.table)

    @cached_property
    def table(self) -> "sa.Table":
        """The table, for statements."""
        return self.db.define(self.layout.table, *(column(found.name, found.type) for found in self.columns.values()))

    @property
    def sorts_keys(self) -> bool:
        """Whether a payload that is written comes back with its keys in the column's own order."""
        column = self.columns.get(self.layout.data)
        return bool(column and self.db.sorts_keys(column.type))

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
        return [
            name for name in (self.layout.type, self.layout.version, self.layout.data, self.layout.metadata) if name
        ]

    @cached_property
    def further_columns(self) -> list[str]:
        """The columns that the layout does not map, and that the database does not compute."""
        return [name for name, found in self.columns.items() if name not in self.layout.columns and not found.generated]

    @cached_property
    def derived(self) -> dict[str, Column]:
        """What the layout takes from JSON or from joined tables, unless this is a copy that has it as columns."""
        found = {}
        for derived in self.layout.derived:
            name = derived.name
            if name in self.columns:
                continue
            if derived.join and not derived.path:
                found[name] = Column(name, self.db.columns(derived.join.table)[derived.column].type)
            else:
                found[name] = Column(name, "bigint" if self._is_number(name) else "text")
        return found

    def portable_type(self, table: str, column: Column) -> str:
        """Return a common type for a column of this store's, derived ones too."""
        if not (self.layout.is_derived(column.name) and column.name in self.derived):
            return self.db.portable_type(table, column)
        derived = self._derivation(column.name)
        if derived.join and not derived.path:
            return self.db.portable_type(derived.join.table, column._replace(name=derived.column))
        return column.type

    def _derivation(self, name: str) -> Derived:
        return next(derived for derived in self.layout.derived if derived.name == name)

    def _is_number(self, name: str) -> bool:
        return name in (self.layout.position, self.layout.sequence)

    def column(self, rows: "sa.FromClause", name: str, as_number: bool = True) -> Expression:
        """Select a column, or what the layout derives under this name."""
        if name in rows.c:
            return rows.c[name]

        derived = self._derivation(name)
        holder = self.described(derived.join.table).alias() if derived.join else rows
        value: Expression = holder.c[derived.column]
        if derived.path:
            value = self.db.json_text(value, *derived.path)
            if as_number and self._is_number(name):
                value = cast(value, "bigint")
        return self._looked_up(value, rows, derived.join, holder) if derived.join else value

    def _looked_up(self, value: Expression, rows: "sa.FromClause", join: Join, joined: "sa.FromClause") -> Expression:
        """Select a value from the row of a joined table that belongs to each of `rows`."""
        on = [joined.c[theirs] == self.column(rows, ours) for theirs, ours in join.on]
        found = sa.select(value).where(*on, *self.matches(join.where, joined)).correlate_except(joined)
        if join.first:
            found = found.order_by(joined.c[join.first]).limit(constant(1))
        # The test brings `rows` into a query that names none of their own columns.
        linked = self._own_column(rows, join).is_not(None)
        return sa.type_coerce(sa.case((linked, found.scalar_subquery())), value.type)

    def _own_column(self, rows: "sa.FromClause", join: Join) -> Expression:
        name = join.on[0][1]
        through = next(
            (derived.join for derived in self.layout.derived if derived.name == name and name not in rows.c), None
        )
        return self._own_column(rows, through) if through else self.column(rows, name)

    @cached_property
    def described(self) -> Callable[[str], "sa.Table"]:
        """Describes another table, each time as the same object, which a statement needs."""
        return cache(self.db.table)

    def matches(self, wanted: Filter, rows: "sa.FromClause") -> list[Expression]:
        """Return a condition for each name: whether its value is one of its texts."""
        conditions: list[Expression] = []
        for name, texts in wanted:
            value = self.column(rows, name)
            if "int" in type_of(value) and all(text.isdecimal() for text in texts):  # so that an index is used
                conditions.append(value.is_not(None) & value.in_([constant(int(text)) for text in texts]))
                continue
            stored = sa.func.coalesce(self.db.as_text(value), constant(""))
            prefixes = [text[:-1] for text in texts if text.endswith("*")]
            begins = [sa.func.substr(stored, 1, len(prefix)) == constant(prefix) for prefix in prefixes]
            equals = [stored == constant(text) for text in texts if not text.endswith("*")]
            conditions.append(sa.or_(*begins, *equals))
        return conditions

    @cached_property
    def left_out(self) -> "Expression | None":
        """The condition for the rows that replays leave out, and that rewrites keep. None if there can be none."""
        layout = self.layout
        table = self.table
        own = layout.left_out(self.db, {name: self.column(table, name) for name in (*self.columns, *self.derived)})
        conditions = [*(~match for match in self.matches(layout.where, table)), *self.matches(layout.exclude, table)]
        if own is not None:
            conditions.append(own)
        return sa.or_(*conditions) if conditions else None

    @property
    def key_names(self) -> tuple[str, ...]:
        """The columns that tell streams apart, and order them."""
        return self.layout.grouped_by or self.layout.stream_id

    def stream_key(self, rows: "sa.FromClause") -> list[Expression]:
        """Select the columns of `key_names`."""
        return [self.column(rows, name) for name in self.key_names]

    def value(self, rows: "sa.FromClause", name: str | None) -> Expression:
        """Select a column so that its values can be written back as they are, or null if there is no such column."""
        if not name:
            return sa.null()
        if self._is_number(name) and self.db.typed_columns:
            return cast(self.column(rows, name), "bigint")  # a `numeric` or a domain would come as text
        return self.db.as_value(self.column(rows, name))

    def stream_id(self, rows: "sa.FromClause", pointer: Pointer | None = None) -> Expression:
        """Select the id of the stream that an event, or a row of a pointer's table, belongs to."""
        owner = pointer or self.layout
        parts = [self.db.as_text(self.column(rows, name)) for name in owner.stream_id]
        return self.layout.stream_label(self.db, owner.table, parts)

    def owned(self, rows: "sa.FromClause", pointer: Pointer) -> list[Expression]:
        """Return the conditions for the rows of a pointer's table that are about this log."""
        return [sa.func.lower(cast(rows.c[name], "text")) == sa.func.lower(text) for name, text in pointer.where]

    def content(self, rows: "sa.FromClause") -> list[Expression]:
        """Select the type, version, payload and metadata. An event with no body has the payload `null`."""
        db = self.db
        layout = self.layout
        return [
            sa.func.coalesce(db.as_text(self.column(rows, layout.type)), constant("")) if layout.type else constant(""),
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
