"""Small building blocks for statements, the same on every engine."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeAlias

from workbench.stores.sql import sa

Expression: TypeAlias = "sa.ColumnElement[Any]"


@cache
def declared(name: str) -> "sa.types.TypeEngine[Any]":
    """Return a column type that is only a name. SQLAlchemy's own types would round numbers and drop time zones."""

    class Declared(sa.types.UserDefinedType[Any]):
        cache_ok = True

        def get_col_spec(self, **_: Any) -> str:
            return name

    return Declared()


def type_of(column: Expression) -> str:
    """Return the name of a column's `declared` type."""
    return str(column.type.get_col_spec())  # type: ignore[attr-defined]


def column(name: str, type: str = "", **options: Any) -> "sa.Column[Any]":
    """Define a column. Its name is always quoted, since users' names may be any engine's keywords."""
    return sa.Column(name, declared(type), quote=True, autoincrement=False, **options)


def cast(value: Any, type: str) -> Expression:
    """Cast a value to the type of this name."""
    return sa.cast(value, declared(type))


def constant(value: str | int) -> Expression:
    """Return a value of ours that is written into the SQL, where a parameter would have no type or hide an index."""
    return sa.literal(value, literal_execute=True)


def parameter(name: str) -> Expression:
    """Return a placeholder for a value that is given each time a compiled query runs."""
    return sa.bindparam(name, None, type_=declared(""))


def bound(value: Any) -> Expression:
    """Return a parameter that the database reads as the type of whatever it is compared with."""
    return sa.literal(value, declared(""))


def json_path(path: Iterable[str]) -> str:
    """Write a path as the JSON functions of standard SQL take it."""
    return "$" + "".join(f".{json.dumps(key, ensure_ascii=False)}" for key in path)
