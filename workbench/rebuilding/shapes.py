"""A projection's tables as it declares them, joined with what production's catalog says of them."""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import sqlalchemy as sa

from workbench.errors import WorkbenchError
from workbench.projections.sql import SqlProjection, key_among
from workbench.stores.sql.database import Database


class Link(NamedTuple):
    """A column that refers to one which is left out, so that the replay and production may spell it differently."""

    column: str
    table: str
    target: str


class TableShape:
    """One table of a projection. Its names are plain text, which those of SQLAlchemy are not."""

    def __init__(self, db: Database, projection: SqlProjection, declared: sa.Table) -> None:
        self.declared = declared
        self.name = str(declared.fullname)
        self.stored = db.columns(self.name)
        self._require_columns(db, projection)
        self.types = {str(column.name): column.type for column in declared.c}
        self._kept_columns = projection.kept(declared)
        self.kept = [str(column.name) for column in self._kept_columns]
        self.left_out = [name for name in self.types if name not in self.kept]
        self.shown_key = [str(column.name) for column in projection.key_of(declared)]
        self._declared_key = projection.keys.get(declared.name)
        self._unique_keys = [*_unique_keys_of(declared), *map(list, db.unique_keys(self.name))]
        self.identity = self._identity(db)  # finds a row in production. Empty if nothing does
        # `shapes_of` fills these in, since they depend on the other tables.
        self.links: dict[str, Link] = {}  # by column, if that is left out too
        self.targets: set[str] = set()  # left-out columns that such a link refers to
        self.pinned: dict[str, str] = {}  # left-out columns that a compared column refers to, with its name
        self.keys: list[list[str]] = []  # each could match a row of the replay with production's
        self.numbered: list[str] = []  # in a new row, these follow production's own numbers
        self.defaulted: list[str] = []  # and these are left to the database

    def _require_columns(self, db: Database, projection: SqlProjection) -> None:
        if not self.stored:
            raise WorkbenchError(
                f"{db.shown} has no table {self.name}. A rebuild makes no tables: create it first, or name its "
                f"database as `store` under [oracles.{projection.name}], with `tables = true`."
            )
        if missing := [str(column.name) for column in self.declared.c if column.name not in self.stored]:
            raise WorkbenchError(
                f"{self.name} in {db.shown} lacks {', '.join(missing)}, which {projection.name} declares. "
                "A rebuild adds no columns: alter the table first."
            )

    def _identity(self, db: Database) -> tuple[str, ...]:
        for key in db.unique_keys(self.name):
            if all(name in self.types and not self.stored[name].generated for name in key):
                return key
        return ()

    @property
    def writable(self) -> list[str]:
        """All columns that a statement can set."""
        return [name for name, column in self.stored.items() if not column.generated]

    def find_keys(self, matched_before: set[str]) -> None:
        """A link counts for a key, as the row that it refers to, if that row has been matched by then."""
        links = {name for name, link in self.links.items() if link.table in matched_before}
        columns = self._kept_columns + [column for column in self.declared.c if column.name in links]
        usable = {*self.kept, *links}
        primary = [str(column.name) for column in self.declared.primary_key]
        unique = {frozenset(key): key for key in self._unique_keys if usable.issuperset(key)}
        if self._declared_key:
            self.keys = [self._declared_key]
        elif unique and not (primary and usable.issuperset(primary)):
            self.keys = sorted(unique.values())
        else:
            self.keys = [[str(column.name) for column in key_among(self.declared, columns)]]

    def choose_new_values(self, db: Database) -> None:
        """Decide where a new row gets each value from that is not compared."""
        self.defaulted = [name for name in self.writable if name not in self.types]
        for column in self.declared.c:
            name = str(column.name)
            if name in self.kept or name in self.links or name in self.pinned or name not in self.writable:
                continue
            if column is self.declared.autoincrement_column or self._counts(db, column):
                self.numbered.append(name)
            elif column.server_default is not None and name not in (*self.identity, *self.targets):
                self.defaulted.append(name)

    def _counts(self, db: Database, column: sa.Column[Any]) -> bool:
        return isinstance(column.type, sa.Integer) and db.numbers_itself(self.name, column.name)


def _unique_keys_of(table: sa.Table) -> Iterator[list[str]]:
    constraints = [each for each in table.constraints if isinstance(each, sa.UniqueConstraint)]
    indexes = [each for each in table.indexes if each.unique and _is_on_plain_columns(each)]
    for columns in [each.columns for each in constraints] + [each.columns for each in indexes]:
        yield [str(column.name) for column in columns]


def _is_on_plain_columns(index: sa.Index) -> bool:
    is_partial = any(name.endswith("_where") and value is not None for name, value in index.dialect_kwargs.items())
    return not is_partial and all(isinstance(each, sa.Column) for each in index.expressions)


def shapes_of(db: Database, projection: SqlProjection) -> dict[str, TableShape]:
    """Describe a projection's tables by name, each after those that it has links to."""
    shapes = {str(table.fullname): TableShape(db, projection, table) for table in projection.tables}
    for shape in shapes.values():
        for parent, columns in _foreign_keys(db, shape, shapes):
            _add_link(shape, parent, columns)

    order = list(shapes)
    parents = {name: {link.table for link in shape.links.values()} - {name} for name, shape in shapes.items()}
    with suppress(CycleError):
        order = list(TopologicalSorter(parents).static_order())
    for index, name in enumerate(order):
        shapes[name].find_keys(set(order[:index]))
        shapes[name].choose_new_values(db)
    return {name: shapes[name] for name in order}


def _foreign_keys(
    db: Database, shape: TableShape, shapes: dict[str, TableShape]
) -> Iterator[tuple[TableShape, dict[str, str]]]:
    """Yield the keys within the projection. Either production or the declaration may lack one."""
    for table, columns in db.references(shape.name):
        for parent in shapes.values():
            if db.same_table(table, parent.name):
                yield parent, columns
    for constraint in shape.declared.foreign_key_constraints:
        table = constraint.elements[0].target_fullname.rpartition(".")[0]
        if table in shapes:
            yield shapes[table], {str(part.parent.name): str(part.column.name) for part in constraint.elements}


def _add_link(shape: TableShape, parent: TableShape, columns: dict[str, str]) -> None:
    for column, target in columns.items():
        if target not in parent.left_out or column not in shape.types:
            continue
        if column in shape.kept or len(columns) > 1:  # one part of a key does not say which row is meant
            parent.pinned[target] = f"{shape.name}.{column}"
        else:
            shape.links[column] = Link(column, parent.name, target)
            parent.targets.add(target)
