"""SQLite."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from workbench.errors import WorkbenchError
from workbench.stores.database import Busy, Column, Database, Rejected, Trigger

_FIXES = {
    "SQLITE_NOTADB": "Name a SQLite file, or a log that ends in .jsonl or .jsonl.gz.",
    "SQLITE_FULL": "Free some disk space.",
    "SQLITE_READONLY": "Check the permissions of the file and its folder.",
    "SQLITE_CANTOPEN": "Check the permissions of the file and its folder.",
}


class Sqlite(Database):
    engine = "SQLite"
    BYTES = "BLOB"
    OR_ABORT = "OR ABORT"

    def __init__(self, location: str, writable: bool) -> None:
        self.path = Path(location).resolve()
        if not self.path.is_file():  # SQLite would create it
            raise WorkbenchError(f"There is no store at {location}. Check --store, or `store` in workbench.toml.")
        # Opened as `ro`, SQLite could neither tidy its -wal and -shm files away nor recover from a killed writer.
        # Where a -wal file lies, though, the last writable connection would fold it into the store on closing.
        logged = os.path.exists(f"{self.path}-wal")
        tidy = os.access(self.path, os.W_OK) and self.path.parent.stat().st_mode & 0o222 and not logged
        mode = "rw" if writable or tidy else "ro" if logged or not self._uses_wal() else "ro&immutable=1"

        def open_file() -> sqlite3.Connection:
            uri = f"{self.path.as_uri()}?mode={mode}"
            return sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None, check_same_thread=False)

        options: dict[str, Any] = {"poolclass": sa.NullPool, "isolation_level": "AUTOCOMMIT", "paramstyle": "named"}
        super().__init__(location, sa.create_engine("sqlite://", creator=open_file, **options))
        self.run(f"PRAGMA query_only = {int(not writable)}")
        self.run("PRAGMA secure_delete = ON")  # a rewrite may be meant to get rid of what it replaces
        self.run("PRAGMA cache_size = -65536")  # streams are scattered over the table
        if self.one("PRAGMA encoding") != "UTF-8":
            raise WorkbenchError(f"{location} is a UTF-16 database. Convert it with `sqlite3 OLD .dump | sqlite3 NEW`.")

    def _uses_wal(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(19)[18:] == b"\2"

    def _explain(self, error: Any) -> WorkbenchError:
        name = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        message = str(error).partition(" with text ")[0]  # which quotes the value
        kind = {"SQLITE_BUSY": Busy, "SQLITE_LOCKED": Busy, "SQLITE_CONSTRAINT": Rejected}.get(name, WorkbenchError)
        return kind(f"{self.shown}: {message}. {_FIXES.get(name, '')}".strip())

    def _begin(self) -> None:
        self.run("BEGIN IMMEDIATE")

    @contextmanager
    def moment(self) -> Iterator[None]:
        self.run("BEGIN")
        self.one("SELECT count(*) FROM sqlite_master")  # the moment begins with the first read
        try:
            yield
        finally:
            self.driver.rollback()

    @contextmanager
    def _cursor(self) -> Iterator[sqlite3.Cursor]:
        cursor = self.driver.cursor()
        try:
            yield cursor
        finally:
            with suppress(sqlite3.ProgrammingError):  # the connection was closed first
                cursor.close()

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        sql = f"INSERT INTO {self.table(table)} ({self.quoted(columns)}) VALUES ({', '.join('?' * len(columns))})"
        with self.errors():
            self.driver.executemany(sql.replace("\\:", ":"), rows)

    def back_up(self, path: Path) -> None:
        """A copy of one moment, page by page, so with the same rowids."""
        with self.errors(), closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            self.driver.backup(copy)

    def tables(self) -> list[str]:
        found = self.all("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name")
        return [name for (name,) in found if not name.startswith("sqlite_")]

    def columns(self, table: str) -> dict[str, Column]:
        found = self.all("SELECT name, lower(type), hidden FROM pragma_table_xinfo(:table)", table=table)
        return {name: Column(name, type, hidden > 1) for name, type, hidden in found}

    def indexes(self, table: str) -> list[tuple[tuple[str, ...], bool]]:
        primary = self.all("SELECT name FROM pragma_table_info(:table) WHERE pk ORDER BY pk", table=table)
        others = self.all('SELECT name, "unique" FROM pragma_index_list(:table) WHERE NOT partial', table=table)
        found = [(primary, True)] + [
            (self.all("SELECT name FROM pragma_index_info(:index) ORDER BY seqno", index=index), bool(unique))
            for index, unique in others
        ]
        return [(tuple(name for (name,) in columns), unique) for columns, unique in found if columns]

    def holds_whole_numbers(self, table: str, column: Column) -> bool:
        others = f"{self.table(table)} WHERE typeof({self.quote(column.name)}) NOT IN ('integer', 'null')"
        return "int" in column.type or not self.one(f"SELECT 1 FROM {others} LIMIT 1")

    def may_ignore_case(self, table: str) -> bool:
        query = "SELECT sql LIKE '%COLLATE%' FROM sqlite_master WHERE name = :table COLLATE NOCASE"
        return bool(self.one(query, table=table))

    def as_value(self, sql: str, column: Column) -> str:
        return sql

    def as_text(self, sql: str, column: Column) -> str:
        if re.search("char|text|clob", column.type):
            return sql
        return f"CASE typeof({sql}) WHEN 'blob' THEN lower(hex({sql})) ELSE CAST({sql} AS TEXT) END"

    def as_bytes(self, sql: str, column: Column) -> str:
        return f"CAST({sql} AS BLOB)"

    def from_bytes(self, sql: str, column: Column, old: str) -> str:
        return f"CASE typeof({old}) WHEN 'blob' THEN {sql} ELSE CAST({sql} AS TEXT) END"

    def same(self, left: str, right: str) -> str:
        return f"{left} IS {right} COLLATE BINARY"

    def type_on_postgres(self, table: str, column: Column) -> str:
        # The declared type promises nothing here.
        held = {it for (it,) in self.all(f"SELECT DISTINCT typeof({self.quote(column.name)}) FROM {self.table(table)}")}
        held.discard("null")
        return {"integer": "bigint", "real": "double precision", "blob": "bytea"}.get("".join(held), "text")

    def size(self, table: str) -> int:
        return int(self.one("PRAGMA page_count") * self.one("PRAGMA page_size"))

    def triggers(self, table: str) -> list[Trigger]:
        query = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :table COLLATE NOCASE"
        found = []
        for name, sql in self.all(query, table=table):
            unquoted = re.sub(r"""(?s)"[^"]*"|'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?\*/""", " ", sql)
            event = re.findall(r"\b(INSERT|UPDATE|DELETE)\b", unquoted.upper())[:1]
            found.append(Trigger(name, frozenset(event), f"DROP TRIGGER {self.quote(name)}", sql.replace(":", "\\:")))
        return found

    def referrers(self, table: str) -> list[tuple[str, str]]:
        found = self.all(
            'SELECT t.name, k."to" FROM sqlite_master t, pragma_foreign_key_list(t.name) k '
            "WHERE t.type = 'table' AND k.\"table\" = :table COLLATE NOCASE",
            table=table,
        )
        return [(other, column or self.unique_keys(table)[0][0]) for other, column in found]

    def references(self, table: str) -> list[tuple[str, dict[str, str]]]:
        found: dict[int, tuple[str, dict[str, str]]] = {}
        query = 'SELECT id, seq, "table", "from", "to" FROM pragma_foreign_key_list(:table)'
        for number, place, other, here, there in self.all(query, table=table):
            if keys := self.unique_keys(other):  # else SQLite cannot enforce it either
                found.setdefault(number, (other, {}))[1][here] = there or keys[0][place]
        return list(found.values())

    def missing_privileges(self, table: str, privileges: Iterable[str]) -> list[str]:
        return [] if os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK) else ["write access"]

    def flush_log(self) -> None:
        self.all("PRAGMA wal_checkpoint(TRUNCATE)")

    def lock_timeout(self, seconds: float) -> None:
        self.run(f"PRAGMA busy_timeout = {int(seconds * 1000)}")

    @contextmanager
    def only_rewriter(self) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(f"{self.path}.wb-lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise WorkbenchError(f"Another wb is rewriting {self.shown}. Wait until it ends.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()
