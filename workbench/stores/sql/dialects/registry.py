"""Choosing the dialect for a location, and connecting."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.errors import WorkbenchError
from workbench.files.private import private_folder
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.sqlite import PrivateSqlite, Sqlite

# Only the driver that a URL needs is imported.
_BY_SCHEME = {"sqlite": "sqlite:Sqlite", **dict.fromkeys(("postgresql", "postgres"), "postgres:Postgres")}
_BY_SCHEME |= dict.fromkeys(("mysql", "mariadb"), "mysql:Mysql")
private_database = PrivateSqlite  # for working files: plans, indexes, staged copies and states


def dialect_for(location: str) -> type[Database] | None:
    """Return the dialect of a path or a URL, or None for a scheme that no dialect has."""
    scheme, separator, _ = location.partition("://")
    if not separator:
        return Sqlite
    module, _, name = _BY_SCHEME.get(scheme.partition("+")[0].lower(), "").partition(":")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name) if module else None


def connect(location: str, *, writable: bool = False, snapshot: str | None = None, schema: str = "") -> Database:
    """Connect to the database at a path or a URL."""
    if not (dialect := dialect_for(location)):
        schemes = ", ".join(f"{known}://" for known in _BY_SCHEME if known != "postgres")
        raise WorkbenchError(f"{location.partition('://')[0]}:// is not supported. Use {schemes} or a file's path.")
    return dialect(location, writable, snapshot, schema)


def create_engine(location: str) -> "sa.Engine":
    """Return an SQLAlchemy engine for a path or for any URL that SQLAlchemy knows."""
    dialect = dialect_for(location)
    return dialect.create_engine(location) if dialect else sa.create_engine(location, pool_pre_ping=True)


@contextmanager
def private_connection(scratch: str | None, in_memory: bool) -> "Iterator[sa.Connection]":
    """Connect to an empty place for tables: on the `scratch` server, or else in a private file or in memory."""
    if scratch and ("://" not in scratch or not dialect_for(scratch)):
        raise WorkbenchError("`scratch` must be a database server's URL. To choose where files go, set TMPDIR.")
    with private_folder() as folder:
        location = scratch or (":memory:" if in_memory else f"{folder}/tables.db")
        with (dialect_for(location) or Sqlite).private_connection(location) as connection:
            yield connection
