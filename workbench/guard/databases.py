"""Blocking database drivers written in C, which use files and sockets without raising audit events."""

import functools
import os
import sqlite3
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from workbench.findings import Fault
from workbench.guard import blocking
from workbench.guard.patching import Patches
from workbench.guard.user_code import callers, current_scope, module_of

USE_SERVER, WRITE_SQLITE = "use a database server", "write to a SQLite database"
_C_DRIVERS = ("psycopg2", "MySQLdb", "pyodbc", "pymssql", "oracledb", "mariadb")  # only `connect` can be patched
_SQLITE_READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
    sqlite3.SQLITE_TRANSACTION,
    sqlite3.SQLITE_SAVEPOINT,
}
_PRAGMAS_THAT_WRITE = ("user_version", "application_id", "schema_version")
_PRAGMAS_TO_SKIP = ("journal_mode", "query_only", "auto_vacuum")
_Mode = Literal["on disk", "in memory", "in place of a new file"]


def install(patches: Patches) -> None:
    """Block writes to SQLite files, and all use of database servers."""
    patches.intercept(sqlite3.connect, _connect_sqlite)
    patches.when_imported("psycopg", functools.partial(_guard_psycopg, patches))
    for name in _C_DRIVERS:
        patches.when_imported(name, lambda driver: patches.intercept(driver.connect, _connect_c_driver))


def _guard_psycopg(patches: Patches, psycopg: Any) -> None:
    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        patches.intercept(connection.connect.__func__, blocking.blocker(blocking.CONNECT))
        patches.intercept(connection.wait, _wait)


def _wait(original: Callable[..., Any], connection: Any, exchange: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Block psycopg's requests to the server. Commits pass, since no statement was allowed before them."""
    sends_statement = not getattr(exchange, "__name__", "").startswith(("_set_", "_commit", "_rollback"))
    if sends_statement and (scope := current_scope()):
        # SQLAlchemy asks a new connection for the server's version, as part of opening it.
        opening = scope.importing and "sqlalchemy.pool.base" in map(module_of, callers())
        if not opening:
            blocking.block(USE_SERVER)
    return original(connection, exchange, *args, **kwargs)


def _connect_c_driver(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    blocking.block(blocking.CONNECT)
    return _BlockedConnection() if blocking.blocking_scope() else original(*args, **kwargs)


class _BlockedConnection:
    """The connection that a module gets on import from a driver whose real connections cannot be guarded."""

    def cursor(self, *_: Any, **__: Any) -> "_BlockedConnection":
        return self

    def close(self, *_: object) -> None:
        pass

    __enter__ = cursor
    __exit__ = close

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            blocking.block(USE_SERVER)
        raise AttributeError(name)


def _connect_sqlite(original: Callable[..., Any], /, database: Any, *args: Any, **kwargs: Any) -> Any:
    if not blocking.blocking_scope():
        return original(database, *args, **kwargs)
    file = _sqlite_file(os.fsdecode(database))
    mode: _Mode = "on disk" if file else "in memory"
    if file and not os.path.exists(file) and "mode=ro" not in os.fsdecode(database):
        database, mode = ":memory:", "in place of a new file"
    if len(args) < 5:  # the position of `factory`
        kwargs.setdefault("factory", _Connection)
    connection = original(database, *args, **kwargs)
    if mode == "on disk":
        connection.execute("PRAGMA query_only = ON")  # also stops blobs and backups, which no authorizer sees
    denied: list[Fault] = []
    if isinstance(connection, _Connection):
        connection.denied = denied
    connection.set_authorizer(functools.partial(_authorize, mode, denied))
    return connection


def _sqlite_file(database: str) -> str | None:
    if database.startswith("file:"):
        uri = urlsplit(database)
        database = "" if "mode=memory" in uri.query else unquote(uri.path)
    return None if database in ("", ":memory:") else database


def _authorize(mode: _Mode, denied: list[Fault], action: int, subject: str | None, value: str | None, *_: Any) -> int:
    importing = (scope := current_scope()) and scope.importing
    if mode == "in memory" or (mode == "in place of a new file" and importing):
        writes = action == sqlite3.SQLITE_ATTACH and (subject is None or _sqlite_file(subject) is not None)
    elif action == sqlite3.SQLITE_PRAGMA:
        if value and str(subject).lower() in _PRAGMAS_TO_SKIP:
            return sqlite3.SQLITE_IGNORE
        writes = bool(value) and str(subject).lower() in _PRAGMAS_THAT_WRITE
    elif subject == "sqlite_master" and action == sqlite3.SQLITE_INSERT and importing:
        return sqlite3.SQLITE_IGNORE  # the usual CREATE TABLE IF NOT EXISTS
    else:
        # SQLite asks to update its schema table when a query first uses a table function, such as json_each.
        writes = action not in _SQLITE_READS and (action, subject) != (sqlite3.SQLITE_UPDATE, "sqlite_master")
    if writes and (fault := blocking.fault_for(WRITE_SQLITE)):
        denied[:] = [fault]
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


def _raising_the_fault(method: Callable[..., Any]) -> Any:
    """Wrap a method to raise the guard's fault instead of SQLite's own error, which would count as a crash."""

    def run(self: Any, /, *args: Any) -> Any:
        try:
            return method(self, *args)
        except sqlite3.DatabaseError:
            if denied := getattr(self, "connection", self).denied:
                raise denied.pop() from None
            raise

    return run


class _Cursor(sqlite3.Cursor):
    execute = _raising_the_fault(sqlite3.Cursor.execute)
    executemany = _raising_the_fault(sqlite3.Cursor.executemany)
    executescript = _raising_the_fault(sqlite3.Cursor.executescript)


class _Connection(sqlite3.Connection):
    denied: list[Fault]
    execute = _raising_the_fault(sqlite3.Connection.execute)
    executemany = _raising_the_fault(sqlite3.Connection.executemany)
    executescript = _raising_the_fault(sqlite3.Connection.executescript)

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)
