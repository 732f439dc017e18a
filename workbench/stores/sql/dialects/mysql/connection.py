"""A connection to MySQL or MariaDB: its statements, transactions and locks.

There, a statement that defines a table commits the open transaction. So inside one, tables are created on a second
connection, and are emptied instead of dropped until it has committed. A crash leaves at most an empty table.
"""

import hashlib
import pickle
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import islice
from typing import IO, Any, Self

import pymysql
from pymysql.constants import CLIENT, ER
from pymysql.cursors import SSCursor

from workbench.errors import WorkbenchError, without_passwords
from workbench.files.private import private_sockets
from workbench.stores.sql import sa
from workbench.stores.sql.database import Busy, Database, NotOnCopies, Query, Rejected, Statement, TooManyConnections
from workbench.stores.sql.dialects.mysql import tls
from workbench.stores.sql.dialects.mysql.urls import connection_options, with_escaped_password

_SETTINGS = (
    "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'",
    "time_zone = '+00:00'",
    "sql_select_limit = 18446744073709551615",
    "sql_safe_updates = 0",
    "sql_big_selects = 1",
    "completion_type = 0",
    "autocommit = 1",  # the driver does not notice if `init_connect` has switched it off
    "sql_quote_show_create = 1",  # as SHOW GRANTS is parsed
    "wait_timeout = 2000000",
    "net_write_timeout = 2000000",  # a slow projection keeps the server waiting
    "max_sort_length = 4096",
    "sort_buffer_size = 67108864",  # rows are sorted with their payloads
    "join_buffer_size = 67108864",
)
_OWN_SETTINGS = {  # by whether it is MariaDB
    False: ("max_execution_time = 0", "information_schema_stats_expiry = 0"),
    True: (
        *("max_statement_time = 0", "join_cache_level = 4", "join_buffer_space_limit = 268435456"),
        *(f"idle_{kind}transaction_timeout = 0" for kind in ("", "readonly_", "write_")),
    ),
}
# Messages with these numbers speak of connections, names and resources. Others may quote a payload.
_SAFE = {1044, 1045, 1049, 1050, 1052, 1054, 1114, 1142, 1143, 1146, 1153, 1227, 1290, 1305, 1698, 1792}
_REJECTED = {1048, 1062, 1264, 1265, 1292, 1364, 1366, 1406, 1451, 1452, 1526, 1586, 3140, 3157, 3819, 4025}
_SIGNAL = 1644
_OVER_A_LIMIT = {1040, 1203, 1226}  # the last is also for an account's hourly limits
_ERROR_NAMES = {number: name for name, number in vars(ER).items() if isinstance(number, int)}
_CULPRIT = (
    r"(?:for column (\S+) at row \d+|for key ('[^']*')|^Column ('[^']*') cannot be null)$|(?i:constraint) ([`'][^`']*.)"
)
NO_SUCH_TABLE = "(error 1146)"
OUR_ROW_ID = "wb_row"  # a hidden primary key, since a server may require one of each table, even a temporary one
_OUR_KEY = f"{OUR_ROW_ID} bigint NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"


def quote(name: str) -> str:
    """Quote a name."""
    return "`" + name.replace("`", "``") + "`"


def _over_a_limit(number: int, message: str, shown: str) -> WorkbenchError:
    is_hourly = "max_questions" in message or "max_updates" in message or "per_hour" in message
    error_class = WorkbenchError if is_hourly else TooManyConnections
    return error_class(f"{shown}: {message} (error {number}).")


def _without_values(number: int, message: str) -> str:
    """Replace a message that may quote a payload with the error's name, and the column or key that is at fault."""
    fallback = "a constraint refuses a value" if number in _REJECTED else "a statement has failed"
    name = _ERROR_NAMES.get(number, fallback).lower().replace("_", " ")
    if number == ER.PARSE_ERROR:
        return f"{name}. A reserved word, such as `key`, needs backticks"

    found = re.search(_CULPRIT, message)
    if found and number in _REJECTED:
        culprit = re.sub(r"wb_trial_[0-9a-f]+.", "", found[found.lastindex or 0])
        return f"{name} for {culprit}"
    return name


class _Result:
    """The rows of a query. The connection is busy until all have come, so another statement sends the rest to disk."""

    def __init__(self, cursor: SSCursor) -> None:
        self._cursor = cursor
        self._saved = list[IO[bytes]]()

    def save_the_rest(self) -> None:
        while rows := self._cursor.fetchmany(100):
            self._saved = self._saved or [tempfile.SpooledTemporaryFile(4 << 20)]  # noqa: SIM115
            pickle.dump(rows, self._saved[0])
        for file in self._saved:
            file.seek(0)

    def __iter__(self) -> Iterator[Any]:
        yield from self._cursor.fetchall_unbuffered()
        for file in self._saved:
            with file, suppress(EOFError):
                while True:
                    yield from pickle.load(file)


class MysqlConnection(Database):
    """The part of the dialect that runs statements. It never connects again, since its locks would be gone."""

    engine = "MySQL"
    driver_error = pymysql.Error
    _is_exclusive = False
    _bars_temporary_tables = False  # the server creates and drops none inside a transaction
    _only_temporary = False  # all tables are copies, which only this connection sees

    @classmethod
    def create_engine(cls, location: str) -> "sa.Engine":
        options: dict[str, Any] = connection_options(location) | {"client_flag": CLIENT.FOUND_ROWS}
        engine = sa.create_engine("mysql+pymysql://", creator=lambda: tls.Connection(**options), pool_pre_ping=True)
        return engine.execution_options(wb_location=with_escaped_password(location))

    @classmethod
    @contextmanager
    def private_connection(cls, location: str) -> "Iterator[sa.Connection]":
        engine = cls.create_engine(location)
        schema = f"wb_scratch_{secrets.token_hex(7)}"
        with ExitStack() as stack:
            db = stack.enter_context(cls(location, writable=True))
            stack.enter_context(db.holding_scratch(schema))
            db.run(f"CREATE DATABASE {schema} CHARACTER SET utf8mb4")
            stack.callback(db.run, f"DROP DATABASE {schema}")
            stack.callback(engine.dispose)
            connection = stack.enter_context(engine.connect())
            stack.callback(connection.invalidate)  # which undoes its transaction
            connection.exec_driver_sql(f"USE {schema}")
            connection.exec_driver_sql("SET time_zone = '+00:00'")
            driver: Any = connection.connection.driver_connection
            private_sockets.add(driver._sock)

            def forbid_commits(*_: Any) -> None:
                """Handlers begin with a savepoint. In an XA transaction, all that would commit is an error."""
                driver.commit()
                driver.query(f"XA START '{schema}'")

            sa.event.listen(connection, "savepoint", forbid_commits, once=True)
            yield connection

    @classmethod
    def location_of(cls, connection: "sa.Connection") -> str:
        url = sa.make_url(connection.get_execution_options().get("wb_location", connection.engine.url))
        database = connection.exec_driver_sql("SELECT DATABASE()").scalar()  # `env.py` can pick one
        location = url.set(database=database).render_as_string(hide_password=False)
        theirs = getattr(connection.connection.driver_connection, "ctx", None)
        if tls.checks_certificate(theirs) and not tls.checks_certificate(connection_options(location).get("ssl")):
            raise WorkbenchError(
                "The engine checks the server's certificate, but its URL does not say how, and wb makes connections "
                "of its own. Move `ssl_ca` and the like from `connect_args` into the URL."
            )
        return location

    def _open(self) -> tuple[int, ...]:
        self._options = connection_options(self.location)
        self._result: _Result | None = None
        self._created = list[str]()
        self._dropped = list[str]()
        self._temporary = set[str]()
        try:
            self.driver = tls.Connection(**self._options, autocommit=True, client_flag=CLIENT.FOUND_ROWS)
        except (OSError, ValueError) as error:  # such as a certificate
            raise WorkbenchError(f"Cannot reach {self.shown}: {error}.") from None
        version, self.database = self.all("SELECT VERSION(), DATABASE()")[0]
        self.is_mariadb = "MariaDB" in version
        self.engine, self.oldest = ("MariaDB", (10, 6)) if self.is_mariadb else ("MySQL", (8, 0, 31))
        self.collation = "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"  # compares byte by byte
        self.key_type = f"varchar(700) collate {self.collation}"

        found = tuple(map(int, re.findall(r"\d+", version)[:3]))
        if found >= self.oldest:
            settings = *_SETTINGS, *_OWN_SETTINGS[self.is_mariadb], f"collation_connection = '{self.collation}'"
            self.run(f"SET {', '.join(settings)}")
            self._choose_isolation()
            if not self.writable:  # a reader sees one moment for as long as it is open
                self._in_transaction = True
                self._begin(read_only=True)
        return found

    def _choose_isolation(self) -> None:
        """A transaction that writes must hold no snapshot, since it goes on to use tables that are newer than that."""
        names = "'innodb_snapshot_isolation', 'log_bin', 'binlog_format', 'enforce_gtid_consistency'"
        variables = dict(self.all(f"SHOW VARIABLES WHERE variable_name IN ({names})"))
        if "innodb_snapshot_isolation" in variables:
            self.run("SET innodb_snapshot_isolation = OFF")
        logs_statements = (variables.get("log_bin"), variables.get("binlog_format")) == ("ON", "STATEMENT")
        # Such a log cannot take what is written at a lower level.
        self._isolation = "SERIALIZABLE" if logs_statements and self.writable else "READ COMMITTED"
        self._bars_temporary_tables = logs_statements and variables.get("enforce_gtid_consistency") == "ON"
        mode = "READ WRITE" if self.writable else "READ ONLY"
        self.run(f"SET SESSION TRANSACTION ISOLATION LEVEL {self._isolation}, {mode}")

    def close(self) -> None:
        if "_second" in vars(self):
            self._second.close()
        if self.driver._result:  # or the driver would read all rows that nobody wants
            self.driver._result.unbuffered_active = False
        with suppress(pymysql.Error):
            self.driver.close()

    @cached_property
    def _second(self) -> Self:
        second = type(self)(self.location, writable=True)
        second.set_lock_timeout(20)
        return second

    @property
    def connections_held(self) -> int:
        return 2 if "_second" in vars(self) else 1

    def _compiler(self) -> "sa.Dialect":
        from workbench.stores.sql.dialects.mysql.compiler import make_compiler

        return make_compiler(self.is_mariadb, self.collation)

    def _lend_driver(self) -> "sa.Engine":
        self._cursor()  # which puts aside the rest of an earlier result
        return sa.create_engine("mysql+pymysql://", creator=lambda: self.driver, poolclass=sa.NullPool)

    @classmethod
    def explain(cls, error: Any, shown: str) -> WorkbenchError:
        number, message = (*error.args, "", "")[:2]
        if not isinstance(number, int):
            return WorkbenchError(f"{shown}: the driver cannot take a statement or its values.")
        if number == 0 or 2000 <= number < 3000:
            fix = "Check that the server runs, and the URL's host, port, user and database."
            reason = message or "the connection is closed"
            return WorkbenchError(without_passwords(f"Cannot reach {shown}: {reason}. {fix}"))
        if number in _OVER_A_LIMIT:
            return _over_a_limit(number, message, shown)
        if number == ER.CANT_REOPEN_TABLE:
            return NotOnCopies("MySQL cannot use a temporary table twice in one statement")
        if number == _SIGNAL:
            return Rejected(shown, f"A trigger raised an error (error {number}).", raised=message)

        if number not in _SAFE:
            message = _without_values(number, message)
        message = f"{message.rstrip('.')} (error {number})."
        if number in _REJECTED:
            return Rejected(shown, message)
        error_class = Busy if number in (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK) else WorkbenchError
        return error_class(f"{shown}: {message}")

    def _begin(self, read_only: bool) -> None:
        level = "SERIALIZABLE" if self._is_exclusive else self._isolation
        self.run(f"SET TRANSACTION ISOLATION LEVEL {'REPEATABLE READ' if read_only else level}")
        self.run("START TRANSACTION WITH CONSISTENT SNAPSHOT" if read_only else "START TRANSACTION")

    @contextmanager
    def _transaction(self, read_only: bool, end: str = "COMMIT") -> Iterator[None]:
        self._created = []
        self._dropped = []
        try:
            with super()._transaction(read_only, end):
                yield
        except BaseException:
            for name in self._created:  # a COMMIT whose answer was lost may have filled it
                with suppress(WorkbenchError):
                    if not self.one(f"SELECT 1 FROM {name} LIMIT 1"):
                        self.run(f"DROP TABLE {name}")
            raise
        for name in self._dropped:
            with suppress(WorkbenchError):  # the work is committed, and the table is empty
                self.run(f"DROP TABLE {name}")

    @contextmanager
    def exclusive(self, tables: Sequence[str]) -> Iterator[None]:
        # At the level SERIALIZABLE a scan locks the gaps between rows too, and the one after the last.
        self._is_exclusive = True
        try:
            with self.transaction():
                for table in tables:
                    self.run(f"SELECT count(*) FROM {self._quoted(table)} FOR UPDATE")
                yield
        finally:
            self._is_exclusive = False

    def _cursor(self, kind: Any = None) -> Any:
        if self._result:
            self._result.save_the_rest()
            self._result = None
        return self.driver.cursor(kind)

    def _execute(self, sql: str, parameters: Any, many: bool = False) -> Any:
        cursor = self._cursor()
        (cursor.executemany if many else cursor.execute)(sql, parameters)
        cursor.rowcount = max(cursor.rowcount, 0)
        return cursor

    def _stream(self, sql: str, parameters: Any, as_dicts: bool = False) -> Iterator[Any]:
        cursor = self._cursor(SSCursor)
        cursor.execute(sql, parameters)
        self._result = rows = _Result(cursor)
        names = [column[0] for column in cursor.description or ()]
        return (dict(zip(names, row, strict=True)) for row in rows) if as_dicts else iter(rows)

    def records(self, users_query: str) -> Iterator[dict[str, Any]]:
        # An oracle must have a column of this name, which is a reserved word here.
        return super().records(re.sub(r"(?i)('[^']*')|\bAS\s+key\b", lambda match: match[1] or "AS `key`", users_query))

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        target = f"{self._quoted(table)} ({', '.join(map(quote, columns))})".replace("%", "%%")
        sql = f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})"
        remaining = iter(rows)
        with self.transaction(), self.errors():
            while some := list(islice(remaining, 200)):
                self._execute(sql, some, many=True)

    def run(self, statement: Statement, /, **values: Any) -> int:
        if isinstance(statement, str | Query) or not isinstance(statement, sa.schema.BaseDDLElement):
            return super().run(statement, **values)
        sql = self.compile(statement).sql
        if not isinstance(statement, sa.schema.CreateTable):
            return self._define(sql)
        if not statement.element.primary_key:
            columns, end, options = sql.rpartition(")")
            sql = f"{columns}, {_OUR_KEY}{end}{options}"
        return self._define(sql, self._format(statement.element))

    def _define(self, sql: str, new_table: str = "") -> int:
        if self._only_temporary:
            return self._define_temporary(sql.replace("CREATE TABLE", "CREATE TEMPORARY TABLE", 1))
        if self._in_transaction and self.writable:
            self._second.run(Query(sql, (), {}))
            if new_table:
                self._created.append(new_table)
            return 0
        return self.run(Query(sql, (), {}))

    def _define_temporary(self, sql: str) -> int:
        if not (self._bars_temporary_tables and self._only_temporary and self._in_transaction):
            return self.run(Query(sql, (), {}))
        self.run("COMMIT")  # of changes to copies, which go with this connection
        self.run(Query(sql, (), {}))
        self._begin(read_only=False)
        return 0

    def create_as(self, name: str, select: "sa.Select[Any]", temporary: bool = False) -> "sa.Table":
        # Spelt out, since the server would take a column's type from the values, and its defaults and NOT NULL too.
        columns = [sa.Column(key, selected.type, quote=True) for key, selected in select.selected_columns.items()]
        table = self.define(name, *columns)
        compiler = self._statement_compiler
        parts = [
            f"{compiler.identifier_preparer.format_column(column)} "
            f"{compiler.type_compiler_instance.process(column.type).replace('%', '%%')} NULL"
            for column in columns
        ]
        definition = f"TABLE {self._format(table)} ({', '.join(parts)}, {_OUR_KEY}) ENGINE = InnoDB"
        if temporary and self._bars_temporary_tables and self._in_transaction and not self._only_temporary:
            # An ordinary table serves instead. A crash may have left one, which is empty.
            self._define(f"DROP TABLE IF EXISTS {self._format(table)}")
            self._define(f"CREATE {definition}", self._format(table))
        elif temporary:  # which neither commits nor is rolled back
            self._temporary.add(self._format(table))
            self.drop(table)
            self._define_temporary(f"CREATE TEMPORARY {definition}")
        else:
            self._define(f"CREATE {definition}", self._format(table))
        if self.any(select.subquery()):  # else the table stays free for the second connection to index
            self.run(self.insertion(table, select))
        return table

    def drop(self, table: "sa.Table") -> None:
        name = self._format(table)
        if self._only_temporary or name in self._temporary:
            self._define_temporary(f"DROP TEMPORARY TABLE IF EXISTS {name}")
        elif not self._in_transaction:
            self.run(Query(f"DROP TABLE IF EXISTS {name}", (), {}))
        elif self._if_it_exists(f"SELECT 1 FROM {name} LIMIT 0") is not None:
            self.run(table.delete())
            self._dropped.append(name)

    def _if_it_exists(self, query: str) -> list[tuple[Any, ...]] | None:
        try:
            return self.all(query)
        except WorkbenchError as error:
            if NO_SUCH_TABLE in str(error) or "(error 1049)" in str(error):
                return None
            raise

    def define(self, name: str, *parts: Any) -> "sa.Table":
        schema, bare = self._place(name)
        return sa.Table(bare, sa.MetaData(), *parts, schema=schema, quote=True, quote_schema=True)

    def split_name(self, table: str) -> tuple[str | None, str]:
        schema, dot, name = table.partition(".")
        return (schema, name) if dot else (None, table)

    def _place(self, table: str) -> tuple[str | None, str]:
        if self._only_temporary:  # under a name that no real table has
            return None, f"wb_trial_{hashlib.sha256(table.encode()).hexdigest()[:16]}"
        return (self.schema, table) if self.schema else self.split_name(table)

    def _quoted(self, table: str) -> str:
        return ".".join(map(quote, filter(None, self._place(table))))

    def set_lock_timeout(self, seconds: float) -> None:
        whole = max(1, round(seconds))
        self.run(f"SET innodb_lock_wait_timeout = {whole}, lock_wait_timeout = {whole}")

    def _take_lock(self, name: str, seconds: int) -> bool:
        """The server lets go of it when the connection ends."""
        return bool(self.one("SELECT GET_LOCK(%(name)s, %(seconds)s)", name=name, seconds=seconds))

    @contextmanager
    def rewrite_lock(self) -> Iterator[None]:
        name = f"wb_rewrite_{hashlib.sha256(str(self.database).encode()).hexdigest()[:32]}"
        if not self._take_lock(name, 2):  # the server takes a moment to notice that a run was killed
            raise WorkbenchError(f"Another wb is rewriting {self.shown}. Wait until it ends.")
        try:
            yield
        finally:
            with suppress(WorkbenchError):
                self.run(f"DO RELEASE_LOCK('{name}')")

    @contextmanager
    def holding_scratch(self, schema: str) -> Iterator[None]:
        self._take_lock(schema, 0)
        for (name,) in self.all("SHOW DATABASES"):
            if re.fullmatch(r"wb_scratch_[0-9a-f]{14}", name) and self.one(f"SELECT IS_FREE_LOCK('{name}')"):
                self.run(f"DROP DATABASE IF EXISTS {name}")
        yield

    def release(self) -> None:
        if self._in_transaction and not self.writable:
            self.run("ROLLBACK")
            self._in_transaction = False
