"""Reading the rows of a projection's tables, the replay's or production's, through the declared types."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sa

from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.json_values.states import plain
from workbench.rebuilding.shapes import TableShape
from workbench.replay.spool import Spool
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import declared


class TableRow(NamedTuple):
    """One row of a table."""

    state: bytes  # what an oracle compares, as JSON
    values: dict[str, Any]
    identity: tuple[Any, ...] = ()  # of production's rows, as the driver gives it
    nulls: tuple[str, ...] = ()  # of the replay's rows: the JSON columns that hold no value, not even JSON's null


Rows = dict[str, Spool[TableRow]]  # by table


def _state(values: dict[str, Any], kept: list[str]) -> bytes:
    return codec.encode({name: plain(values[name]) for name in kept})


def replayed_rows(execute: Callable[[Any], Any], table: sa.Table, kept: list[str]) -> Iterator[TableRow]:
    """Yield the whole rows of a private table."""
    names = [str(column.name) for column in table.c]
    json = [column for column in table.c if isinstance(column.type, sa.JSON)]
    query = sa.select(*table.c, *(column.is_(None) for column in json)).order_by(*table.primary_key)
    for row in execute(query.execution_options(yield_per=1000)):
        values = dict(zip(names, row, strict=False))
        nulls = tuple(column.name for column, is_null in zip(json, row[len(names) :], strict=True) if is_null)
        yield TableRow(_state(values, kept), values, nulls=nulls)


def _stored_rows(connection: sa.Connection, shape: TableShape) -> Iterator[TableRow]:
    columns = {column.name: column for column in shape.declared.c}
    names = [*shape.kept, *sorted({*shape.links, *shape.targets, *shape.pinned})]
    identity = [columns[name] for name in shape.identity]
    # A declared type may not write back the very value that it has read.
    raw = [sa.type_coerce(column, declared("")).label(f"wb_key{index}") for index, column in enumerate(identity)]
    query = sa.select(*(columns[name] for name in names), *raw).order_by(*identity)
    for row in connection.execute(query.execution_options(yield_per=1000)):
        values = dict(zip(names, row, strict=False))
        yield TableRow(_state(values, shape.kept), values, identity=tuple(row[len(names) :]))


def read_production(db: Database, shapes: dict[str, TableShape], folder: str | None) -> Rows:
    """Copy production's rows. Call it inside a transaction."""
    rows: Rows = {name: Spool(folder) for name in shapes}
    with typed_connection(db) as connection:
        for name, shape in shapes.items():
            for row in _stored_rows(connection, shape):
                rows[name].add(row)
    return rows


def digest(shapes: dict[str, TableShape], rows: Rows) -> int:
    """Sum up all that a plan is made from, in whatever order the rows come."""
    total = 0
    for name, shape in shapes.items():
        for row in rows[name]:
            ids = [value for column, value in row.values.items() if column not in shape.kept]
            text = ascii((name, row.state, row.identity, ids))
            total += int.from_bytes(hashlib.sha256(text.encode()).digest())
    return total


@contextmanager
def typed_connection(db: Database) -> Iterator[sa.Connection]:
    """Let SQLAlchemy use our connection, and replace its errors, which quote values."""
    try:
        with db.for_sqlalchemy() as connection:
            yield connection
    except sa.exc.DBAPIError as error:
        raise db.explain(error.orig, db.shown) from None
    except db.driver_error as error:
        raise db.explain(error, db.shown) from None
    except (sa.exc.SQLAlchemyError, ValueError, LookupError, TypeError, ArithmeticError) as error:
        cause = type(getattr(error, "orig", error)).__name__
        raise WorkbenchError(f"{db.shown}: a value does not fit the type that its column declares: {cause}.") from None
