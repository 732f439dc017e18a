"""Letting user code read SQLite files, but not write them. SQLite opens a file for writing even to read it."""

import functools
import os
import sqlite3
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from workbench.guard import blocking, kernel
from workbench.guard.patching import Patches
from workbench.guard.user_code import current_scope
from workbench.results.findings import Fault

WRITE_SQLITE = "write to a SQLite database"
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
    """Block writes to SQLite files."""
    patches.intercept(sqlite3.connect, _connect_sqlite)


def _connect_sqlite(original: Callable[..., Any], /, database: Any, *args: Any, **kwargs: Any) -> Any:
    if not blocking.blocking_scope() or blocking.is_private(_sqlite_file(os.fsdecode(database))):
        return original(database, *args, **kwargs)
    file = _sqlite_file(os.fsdecode(database))
    mode: _Mode = "on disk" if file else "in memory"
    if file and not os.path.exists(file) and "mode=ro" not in os.fsdecode(database):
        database = ":memory:"
        mode = "in place of a new file"
    if len(args) < 5:  # the position of `factory`
        kwargs.setdefault("factory", _Connection)
    with kernel.running(users_code=False):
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
    """Answer SQLite's question whether a statement may take an action. The fault of a denial goes into `denied`."""
    scope = current_scope()
    importing = scope is not None and scope.importing
    if mode == "in memory" or (mode == "in place of a new file" and importing):
        writes = _attaches_a_file(action, subject)
    elif _is_skipped(action, subject, value, importing):
        return sqlite3.SQLITE_IGNORE
    else:
        writes = _writes(action, subject, value)

    if writes and (fault := blocking.fault_for(WRITE_SQLITE)):
        denied[:] = [fault]
        return sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_OK


def _attaches_a_file(action: int, subject: str | None) -> bool:
    return action == sqlite3.SQLITE_ATTACH and (subject is None or _sqlite_file(subject) is not None)


def _is_skipped(action: int, subject: str | None, value: str | None, importing: bool) -> bool:
    """Tell whether an action is ordinary set-up, which is left out without a fault."""
    if action == sqlite3.SQLITE_PRAGMA:
        return bool(value) and str(subject).lower() in _PRAGMAS_TO_SKIP
    # The usual CREATE TABLE IF NOT EXISTS.
    return importing and action == sqlite3.SQLITE_INSERT and subject == "sqlite_master"


def _writes(action: int, subject: str | None, value: str | None) -> bool:
    if action == sqlite3.SQLITE_PRAGMA:
        return bool(value) and str(subject).lower() in _PRAGMAS_THAT_WRITE
    # SQLite asks to update its schema table when a query first uses a table function, such as json_each.
    return action not in _SQLITE_READS and (action, subject) != (sqlite3.SQLITE_UPDATE, "sqlite_master")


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
