"""SQLite, as a store and for private working files."""

import os
import re
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Context, Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench import system
from workbench.errors import WorkbenchError
from workbench.events import nanoseconds
from workbench.stores.sql import sa
from workbench.stores.sql.database import Busy, Database, NotOnCopies, Rejected, TriggerActs
from workbench.stores.sql.dialect import Column, ForeignKey, Pieces, Relation, Trigger
from workbench.stores.sql.expressions import Expression, bound, cast, constant, json_path, type_of

_SHORT_READ_SECONDS = 0.02
_HIGHEST_ROWID = 2**63 - 1
_CACHE_BYTES = 64 << 20  # streams are scattered over the table
_FIXES = {
    "SQLITE_NOTADB": "Name a SQLite file, or a log that ends in .jsonl or .jsonl.gz.",
    "SQLITE_FULL": "Free some disk space.",
    "SQLITE_READONLY": "Check the permissions of the file and its folder.",
    "SQLITE_CANTOPEN": "Check the permissions of the file and its folder.",
}


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _named(column: str) -> Expression:
    """Refer to a column of whichever table a query reads."""
    return sa.literal_column(_quote(column))


def _words(sql: str) -> list[str]:
    """List a statement's keywords and names, without its comments and texts. A name loses its quotes."""
    return [token.strip('"`[]') for token in _tokens(sql)]


def _tokens(sql: str) -> list[str]:
    found = re.findall(r"""(?s)"[^"]*"|'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?\*/|[\w$]+""", sql)
    return [token for token in found if not token.startswith(("'", "--", "/*"))]


def _fires_on(trigger: str) -> tuple[str, set[str]]:
    """Return a trigger's statement, and in lower case the columns after `UPDATE OF`."""
    tokens = [token.upper() for token in _tokens(trigger)]
    at = next(at for at, token in enumerate(tokens) if token in ("INSERT", "UPDATE", "DELETE"))
    named = _words(trigger)[at + 2 : tokens.index("ON", at)]
    return tokens[at], {name.lower() for name in named}


def _open_file(uri: str) -> sqlite3.Connection:
    driver = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
    driver.execute("PRAGMA secure_delete = ON")  # a rewrite may be meant to get rid of what it replaces
    return driver


class Sqlite(Database):
    """A SQLite file. Its settings belong to the connection, which no one else uses."""

    engine = "SQLite"
    oldest = (3, 33)  # for UPDATE ... FROM
    driver_error = sqlite3.Error
    typed_columns = commits_out_of_order = False
    bytes_type = "BLOB"
    position_type = "INTEGER"
    implicit_columns = ("rowid",)
    on_conflict = "OR ABORT"
    _rested_at = 0.0

    @classmethod
    def create_engine(cls, location: str) -> "sa.Engine":
        uri = system.file_uri(Path(location).resolve())
        return sa.create_engine("sqlite://", creator=lambda: _open_file(uri), poolclass=sa.QueuePool)

    @classmethod
    @contextmanager
    def private_connection(cls, location: str) -> "Iterator[sa.Connection]":
        engine = sa.create_engine("sqlite://", creator=lambda: sqlite3.connect(location), poolclass=sa.NullPool)
        with engine.connect() as connection:
            for setting in (
                "synchronous = OFF",
                "journal_mode = MEMORY",
                "locking_mode = EXCLUSIVE",
                "foreign_keys = ON",
            ):
                connection.exec_driver_sql(f"PRAGMA {setting}").close()
            yield connection

    @classmethod
    def location_of(cls, connection: "sa.Connection") -> str:
        return str(connection.exec_driver_sql("PRAGMA database_list").all()[0][2])

    def _uri(self) -> str:
        path, log, _ = self.files()
        if not path.is_file():  # SQLite would create it
            raise WorkbenchError(f"There is no store at {self.location}. Check --store, or `store` in workbench.toml.")
        # Opened as `ro`, SQLite could neither tidy its -wal and -shm files away nor recover from a killed writer.
        # Where a -wal file lies, though, the last writable connection would fold it into the store on closing.
        if self.writable or (os.access(path, os.W_OK) and path.parent.stat().st_mode & 0o222 and not log.exists()):
            return f"{system.file_uri(path)}?mode=rw"
        return f"{system.file_uri(path)}?mode=ro" + ("" if log.exists() or not _uses_wal(path) else "&immutable=1")

    def _open(self) -> tuple[int, ...]:
        self.driver = _open_file(self._uri())
        self.driver.isolation_level = None
        self.driver.create_function("wb_number", 1, _sortable, deterministic=True)
        self.driver.create_function("wb_time", 1, lambda value: _sortable(nanoseconds(value) or 0), deterministic=True)
        self.run(f"PRAGMA query_only = {int(not self.writable)}")
        self.run(f"PRAGMA cache_size = -{_CACHE_BYTES >> 10}")
        if self.one("PRAGMA encoding") != "UTF-8":
            raise WorkbenchError(f"{self.shown} is in UTF-16. Convert it with `sqlite3 OLD .dump | sqlite3 NEW`.")
        return sqlite3.sqlite_version_info

    def _compiler(self) -> "sa.Dialect":
        return sa.make_url("sqlite://").get_dialect()(paramstyle="qmark")  # type: ignore[call-arg]

    def _lend_driver(self) -> "sa.Engine":
        return sa.create_engine("sqlite://", creator=lambda: self.driver, poolclass=sa.NullPool)

    @cached_property
    def readers_block_writers(self) -> bool:
        return bool(self.one("PRAGMA journal_mode") != "wal")

    @classmethod
    def explain(cls, error: Any, shown: str) -> WorkbenchError:
        name = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        message = str(error).partition(" with text ")[0]  # which quotes the value
        if getattr(error, "sqlite_errorname", "") == "SQLITE_CONSTRAINT_TRIGGER":
            return Rejected(shown, "A trigger raised an error.", raised=str(error))
        if name == "SQLITE_CONSTRAINT":
            return Rejected(shown, f"{message}.")
        kind = Busy if name in ("SQLITE_BUSY", "SQLITE_LOCKED") else WorkbenchError
        return kind(f"{shown}: {message}. {_FIXES.get(name, '')}".strip())

    def _begin(self, read_only: bool) -> None:
        self.run("BEGIN" if read_only else "BEGIN IMMEDIATE")
        self.one("SELECT 1 FROM sqlite_master LIMIT 1")  # a snapshot begins with its first read

    def _execute(self, sql: str, parameters: Any, many: bool = False) -> Any:
        return (self.driver.executemany if many else self.driver.execute)(sql, parameters or ())

    def _stream(self, sql: str, parameters: Any, as_dicts: bool = False) -> Iterator[Any]:
        cursor = self._execute(sql, parameters)
        if as_dicts:
            names = [name for name, *_ in cursor.description or ()]
            return (dict(zip(names, row, strict=True)) for row in cursor)
        # Not the cursor itself: whoever stops early would close it, which fails once the connection is closed.
        return filter(None, cursor)

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self._insert(table, dict.fromkeys(columns, "?"), rows)

    def load_batch(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        # The driver is slow to bind None, so a column that holds nothing else is no parameter.
        if not rows:
            return
        values = dict(zip(columns, zip(*rows, strict=True), strict=True))
        empty = [name for name in columns[1:] if _are_all_null(values[name])]
        parameters = zip(*(values[name] for name in columns if name not in empty), strict=True)
        self._insert(table, {name: "NULL" if name in empty else "?" for name in columns}, parameters)

    def _insert(self, table: str, expressions: dict[str, str], rows: Iterable[Sequence[Any]]) -> None:
        names = ", ".join(map(_quote, expressions))
        values = ", ".join(expressions.values())
        with self.errors():
            self.driver.executemany(f"INSERT INTO {_quote(table)} ({names}) VALUES ({values})", rows)

    def shrink_cache(self) -> None:
        self.run("PRAGMA cache_size = -4096")

    def map_into_memory(self) -> None:
        self.run(f"PRAGMA mmap_size = {_CACHE_BYTES}")
        self.shrink_cache()  # it now holds only the pages that are being written

    def set_lock_timeout(self, seconds: float) -> None:
        self.run(f"PRAGMA busy_timeout = {int(seconds * 1000)}")

    @contextmanager
    def rewrite_lock(self) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(f"{self.files()[0]}.wb-lock", blocking=False)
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

    def tables(self) -> list[str]:
        found = self.all("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name")
        return [name for (name,) in found if not name.startswith("sqlite_")]

    def _definition(self, table: str) -> str:
        return self.one("SELECT sql FROM sqlite_master WHERE name = :table COLLATE NOCASE", table=table) or ""

    def relation(self, table: str) -> Relation:
        kind = re.match(r"CREATE (TABLE|VIEW|VIRTUAL TABLE)", self._definition(table))
        return Relation(kind[1].lower() if kind else "relation")

    def same_table(self, one: str, other: str) -> bool:
        return one.lower() == other.lower()

    def columns(self, table: str) -> dict[str, Column]:
        query = 'SELECT name, lower(type), hidden > 1, NOT "notnull" FROM pragma_table_xinfo(:table)'
        return {row[0]: Column(*row) for row in self.all(query, table=table)}

    def indexes(self, table: str) -> list[tuple[tuple[str, ...], bool]]:
        primary = self.all("SELECT name FROM pragma_table_info(:table) WHERE pk ORDER BY pk", table=table)
        others = self.all('SELECT name, "unique" FROM pragma_index_list(:table) WHERE NOT partial', table=table)
        found = [(primary, True)] + [
            (self.all("SELECT name FROM pragma_index_info(:index) ORDER BY seqno", index=index), bool(unique))
            for index, unique in others
        ]
        return [(tuple(name for (name,) in columns), unique) for columns, unique in found if columns]

    def triggers(self, table: str) -> list[Trigger]:
        query = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :table COLLATE NOCASE"
        found = []
        for name, sql in self.all(query, table=table):
            event, named = _fires_on(sql)
            columns = frozenset(column for column in self.columns(table) if column.lower() in named)
            found.append(Trigger(name, frozenset([event]), f"DROP TRIGGER {_quote(name)}", sql, sql, columns))
        return found

    def referrers(self, table: str) -> list[ForeignKey]:
        # None needs suspending, since our connections do not switch foreign keys on.
        query = (
            "SELECT DISTINCT t.name FROM sqlite_master t, pragma_foreign_key_list(t.name) k "
            "WHERE t.type = 'table' AND k.\"table\" = :table COLLATE NOCASE"
        )
        spelling = {name.lower(): name for name in self.columns(table)}
        return [
            ForeignKey(other, {here: spelling.get(there.lower(), there) for here, there in columns.items()})
            for (other,) in self.all(query, table=table)
            for target, columns in self.references(other)
            if self.same_table(target, table)
        ]

    def has_computed_unique_index(self, table: str) -> bool:
        query = (
            "SELECT 1 FROM pragma_index_list(:table) i, pragma_index_info(i.name) c "
            'WHERE i."unique" AND (i.partial OR c.name IS NULL)'
        )
        return bool(self.one(query, table=table))

    def numbers_itself(self, table: str, column: str) -> bool:
        is_primary_key = self.unique_keys(table)[:1] == [(column,)]
        return is_primary_key and "AUTOINCREMENT" in map(str.upper, _words(self._definition(table)))

    def last_drawn(self, table: str, column: str) -> int:
        if not self.numbers_itself(table, column):
            return 0
        return int(self.one("SELECT seq FROM sqlite_sequence WHERE name = :table COLLATE NOCASE", table=table) or 0)

    def references(self, table: str) -> list[tuple[str, dict[str, str]]]:
        found: dict[int, tuple[str, dict[str, str]]] = {}
        query = 'SELECT id, seq, "table", "from", "to" FROM pragma_foreign_key_list(:table)'
        for number, place, other, here, there in self.all(query, table=table):
            if keys := self.unique_keys(other):  # else SQLite cannot enforce it either
                found.setdefault(number, (other, {}))[1][here] = there or keys[0][place]
        return list(found.values())

    def holds_whole_numbers(self, table: str, column: Column) -> bool:
        if column.type == "integer" and (column.name == "rowid" or (column.name,) in self.unique_keys(table)[:1]):
            return True
        is_other = sa.func.typeof(_named(column.name)).not_in([constant("integer"), constant("null")])
        return not any(self.any(self.define(table), piece, is_other) for piece in self.short_reads(table))

    def short_reads(self, table: str) -> Iterator[Expression]:
        if self.relation(table).kind != "table" or self._in_transaction:
            yield sa.true()
            return
        has_rowid = self._has_rowid(table)
        parts = [_named(name) for name in (["_rowid_"] if has_rowid else self.unique_keys(table)[0])]
        key = sa.tuple_(*parts)
        following = sa.select(*parts).select_from(self.define(table)).order_by(*parts).limit(1)
        rest: Expression = sa.true()
        rows = 1000
        while found := self.all(following.where(rest).offset(0 if has_rowid else rows)):
            # Counting rows off would read them all a second time.
            end = [min(found[0][0] + rows, _HIGHEST_ROWID)] if has_rowid else found[0]
            last = sa.tuple_(*map(bound, end))
            started = time.monotonic()
            yield rest & (key <= last)
            rest = key > last
            is_quick = time.monotonic() - started < _SHORT_READ_SECONDS
            rows = rows * 2 if is_quick else max(1, rows * 3 // 4)
        yield rest

    def _has_rowid(self, table: str) -> bool:
        # The pragma takes a table's name only if that table has no rowid.
        return not self.one("SELECT 1 FROM pragma_index_info(:table)", table=table)

    def may_ignore_case(self, table: str) -> bool:
        return "COLLATE" in self._definition(table).upper()

    def portable_type(self, table: str, column: Column) -> str:
        # The declared type promises nothing here.
        held = {type for (type,) in self.all(f"SELECT DISTINCT typeof({_quote(column.name)}) FROM {_quote(table)}")}
        return {"integer": "bigint", "real": "double precision", "blob": "bytea"}.get("".join(held - {"null"}), "text")

    def own_type(self, portable: str) -> str:
        return "text" if portable in ("json", "jsonb") else ""  # without a type, a column keeps values as given

    def size(self, table: str) -> int:
        return int(self.one("PRAGMA page_count") * self.one("PRAGMA page_size"))

    def takes_connections(self, count: int) -> bool:
        return True

    def missing_privileges(self, table: str, privileges: Iterable[str]) -> list[str]:
        path = self.files()[0]
        allowed = {*privileges} <= {"SELECT", "OWNER"} or (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))
        return [] if allowed else ["write access"]

    def as_value(self, column: Expression) -> Expression:
        return column

    def as_text(self, column: Expression) -> Expression:
        if re.search("char|text|clob", type_of(column)):
            return column
        return sa.case((_is_blob(column), sa.func.lower(sa.func.hex(column))), else_=cast(column, "text"))

    def as_bytes(self, column: Expression) -> Expression:
        return cast(column, "BLOB")

    def from_bytes(self, value: Expression, old: Expression) -> Expression:
        return sa.case((_is_blob(old), value), else_=cast(value, "text"))

    def sort_key(self, column: Expression, sorts_as: str) -> Expression:
        if sorts_as == "text":
            return self.as_text(column).collate("BINARY")
        if sorts_as == "time":
            return sa.func.wb_time(column)
        return column if "int" in type_of(column) else sa.func.wb_number(column)

    def same(self, left: Expression, right: Expression) -> Expression:
        return left.is_not_distinct_from(right.collate("BINARY"))

    def json_text(self, column: Expression, *path: str) -> Expression:
        text = cast(column, "text")
        found = sa.func.json_extract(text, constant(json_path(path)))
        return cast(sa.case((sa.func.json_valid(text) == constant(1), found)), "text")

    def text_before(self, column: Expression, separator: str) -> Expression:
        return sa.func.substr(column, 1, sa.func.instr(column.concat(separator), separator) - 1)

    def unindexed(self, column: Expression) -> Expression:
        return column + constant(0)

    def let_writers_in(self) -> None:
        # SQLite has no queue: a waiting writer polls, at first every 25 ms or less, and must find the lock free.
        if time.monotonic() - self._rested_at > 0.06:
            time.sleep(0.03)
            self._rested_at = time.monotonic()

    @contextmanager
    def attach(self, file: str) -> Iterator[str]:
        self.run("ATTACH :file AS wb_attached", file=f"{system.file_uri(file)}?mode=ro")
        try:
            yield "wb_attached"
        finally:
            with suppress(WorkbenchError):  # it must not hide why the block failed
                self.run("DETACH wb_attached")

    @contextmanager
    def trial(self, tables: Pieces, triggers: Collection[str], folder: Path) -> Iterator[Database]:
        file = folder / "trial.db"
        wanted = [trigger for table in tables for trigger in self.triggers(table) if trigger.name in triggers]
        used = [name for name in self._used_by(wanted) if not any(self.same_table(name, own) for own in tables)]
        if any(self.relation(name).kind != "table" for name in used):
            raise TriggerActs("a trigger uses a view or a virtual table")
        if not self.clone(tables | {name: [[]] for name in used}, file):
            raise NotOnCopies("it needs a function or a collation of the application's")
        with PrivateSqlite(str(file)) as db:
            for trigger in wanted:
                db.run(trigger.resume_sql)
            yield db

    def _used_by(self, triggers: list[Trigger]) -> list[str]:
        """List the tables that triggers may read or write."""
        words = {word.lower() for trigger in triggers for word in _words(trigger.source)}
        return [table for table in self.tables() if table.lower() in words]

    def clone(self, tables: Pieces, file: Path) -> bool:
        if any(self.relation(table).kind != "table" for table in tables):
            return False
        with PrivateSqlite(str(file)) as copy:
            try:
                for table in tables:
                    self._define_in(copy, table)
            except WorkbenchError:
                file.unlink()
                return False
            copy.forgo_rollback()
            copy.shrink_cache()
            copy.run("PRAGMA ignore_check_constraints = ON")  # old rows may break them
            copy.run("ATTACH :store AS store", store=self._uri())
            for table, pieces in tables.items():
                self._fill_in(copy, table, pieces)
        return True

    def _define_in(self, copy: Database, table: str) -> None:
        copy.run(self._definition(table))
        indexes = "SELECT sql FROM sqlite_master WHERE type = 'index' AND tbl_name = :table COLLATE NOCASE AND sql > ''"
        for (index,) in self.all(indexes, table=table):
            copy.run(index)

    def _fill_in(self, copy: Database, table: str, pieces: list[list[Expression]]) -> None:
        names = [_quote(column.name) for column in self.columns(table).values() if not column.generated]
        has_rowid = self._has_rowid(table)
        listed = ", ".join(["_rowid_", *names] if has_rowid else names)
        original = f"store.{_quote(table)}"
        insert = f"INSERT INTO main.{_quote(table)} ({listed}) SELECT {listed} FROM {original}"
        for conditions in pieces:
            for condition in [sa.and_(*conditions)] if conditions else self.short_reads(table):
                query = self.compile(condition)
                where = query.sql
                if conditions and has_rowid:  # in the table's order: that of an index jumps from page to page
                    where = f"_rowid_ IN (SELECT _rowid_ FROM {original} WHERE {where})"
                copy.run(query._replace(sql=f"{insert} WHERE {where}"))

    def files(self) -> list[Path]:
        return [Path(f"{Path(self.location).resolve()}{suffix}") for suffix in ("", "-wal", "-journal")]

    def erase_deleted(self, rebuild: bool) -> None:
        if rebuild:
            self._vacuum()
        if self.one("PRAGMA wal_checkpoint(TRUNCATE)") and rebuild:
            raise Busy(f"A reader keeps deleted content alive in {self.shown}-wal. Let it finish.")

    def _vacuum(self) -> None:
        """Rebuild the file. `secure_delete` misses what the application deleted, and copies left by moving rows."""
        # VACUUM renumbers the implicit rowids of a table that has no index, and they may be positions.
        stored = {name for (name,) in self.all("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")}
        bare = [name for name in self.tables() if name in stored and not self.indexes(name)]
        if not _an_index_keeps_rowids():
            raise WorkbenchError(f"VACUUM in SQLite {sqlite3.sqlite_version} would change the rowids in {self.shown}.")
        try:
            for number, table in enumerate(bare):
                self.run(f"CREATE INDEX IF NOT EXISTS wb_keep_rowids_{number} ON {_quote(table)} (0) WHERE 0")
            self.run("VACUUM")
        finally:
            for number in range(len(bare)):
                self.run(f"DROP INDEX IF EXISTS wb_keep_rowids_{number}")


class PrivateSqlite(Sqlite):
    """A working file that need not survive a crash. Without a path it has no name, and goes with the connection."""

    readers_block_writers = False  # nobody else writes it

    def __init__(self, path: str = "", in_memory: bool = False) -> None:
        super().__init__(":memory:" if in_memory else path, writable=True)
        for setting in ("page_size = 16384", "synchronous = OFF", "secure_delete = OFF", "cache_size = -32768"):
            self.run(f"PRAGMA {setting}")

    def _uri(self) -> str:
        return self.location

    def prepared(self, statement: Any) -> Callable[..., sqlite3.Cursor]:
        """Return a function of a statement's parameters, for one that runs for every value."""
        sql = str(statement.compile(dialect=self._statement_compiler))

        def execute(*parameters: Any) -> sqlite3.Cursor:
            try:
                return self.driver.execute(sql, parameters)  # type: ignore[no-any-return]
            except sqlite3.Error as error:
                raise self._explain(error) from None

        return execute

    def forgo_rollback(self) -> None:
        self.run("PRAGMA journal_mode = OFF")

    def _explain(self, error: Any) -> WorkbenchError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return WorkbenchError("There is no room for temporary files. Free some, or set TMPDIR to a larger disk.")
        return super()._explain(error)


def _are_all_null(values: tuple[Any, ...]) -> bool:
    return values[0] is None and values.count(None) == len(values)


def _uses_wal(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\2"


def _sortable(number: Any) -> str:
    """Spell a number so that its text sorts as it does. SQLite's own cast would round it to a float."""
    return format(Context(prec=70).add(Decimal(str(number)), 10**40), "072.25f")


def _is_blob(column: Expression) -> Expression:
    return sa.func.typeof(column) == constant("blob")


def _an_index_keeps_rowids() -> bool:
    """SQLite does not promise it, so ask the one that is here."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(
            "CREATE TABLE t (a); INSERT INTO t (rowid) VALUES (7); CREATE INDEX i ON t (0) WHERE 0; VACUUM"
        )
        return bool(db.execute("SELECT rowid = 7 FROM t").fetchone()[0])
