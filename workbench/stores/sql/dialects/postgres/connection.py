"""A connection to PostgreSQL, through psycopg 3: its statements, transactions and locks."""

import itertools
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psycopg

from workbench.errors import WorkbenchError, without_passwords
from workbench.stores.sql import sa
from workbench.stores.sql.database import Busy, Database, Rejected, TooManyConnections
from workbench.stores.sql.dialects.postgres.urls import connection_options

TABLE = "to_regclass(%(table)s)"
TABLE_AND_CHILDREN = (  # partitions too
    f"(WITH RECURSIVE tree (id) AS (SELECT CAST({TABLE} AS oid) UNION "
    "SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id) SELECT id FROM tree)"
)
IS_ENFORCED = "coalesce(to_jsonb(pg_constraint) ->> 'conenforced', 'true') = 'true'"  # which came with version 18
CHECK_DEFERRED = "SET CONSTRAINTS ALL IMMEDIATE"  # a table with deferred checks pending cannot be altered
# Messages of these SQLSTATE classes speak of connections, names and resources. Others may quote a payload.
_SAFE_CLASSES = ("08", "0A", "25", "28", "3D", "3F", "42", "53", "55", "57")
_REWRITE_LOCK = 0x7762_7265_7772  # an advisory lock's number: "wbrewr"
_SETTINGS = (
    "statement_timeout = 0",
    "idle_in_transaction_session_timeout = 0",
    "row_security = off",  # so that hidden rows are an error, not a short count
    "TimeZone = 'UTC'",
    "DateStyle = 'ISO'",
    "extra_float_digits = 3",
    "jit = off",
)


def quote(name: str) -> str:
    """Quote a name."""
    return '"' + name.replace('"', '""') + '"'


def _tls_options(driver: Any) -> dict[str, str]:
    """Return how a connection of psycopg or psycopg2 checks its server, which `connect_args` keeps out of the URL."""
    if hasattr(driver, "get_dsn_parameters"):
        parameters = driver.get_dsn_parameters()
    elif hasattr(driver, "pgconn"):
        parameters = driver.info.get_parameters()
    else:
        return {}
    names = ("sslmode", "sslrootcert", "sslcrl", "sslcert", "sslkey")
    return {name: parameters[name] for name in names if parameters.get(name, "prefer") != "prefer"}


def _unreachable(error: Exception, shown: str) -> WorkbenchError:
    reason = str(error).splitlines()[0].rpartition("failed: ")[2]
    if re.search("too many (connections|clients)|connection slots", reason):  # libpq gives no SQLSTATE
        return TooManyConnections(f"Cannot reach {shown}: {reason}.")
    fix = "Check that the server runs, and the URL's host, port, user and database."
    return WorkbenchError(without_passwords(f"Cannot reach {shown}: {reason}. {fix}"))


class PostgresConnection(Database):
    """The part of the dialect that runs statements. Each runs in a transaction, and nothing of ours outlasts one."""

    engine = "PostgreSQL"
    oldest = (12,)  # for generated columns and pg_partition_tree
    driver_error = psycopg.Error

    _lock_timeout = 0
    _lock_holder: "PostgresConnection | None" = None

    @classmethod
    def create_engine(cls, location: str) -> "sa.Engine":
        options = connection_options(location)
        parts = {part: options.pop(name, None) for part, name in (("username", "user"), ("database", "dbname"))}
        url = sa.URL.create("postgresql+psycopg", password=options.pop("password", None), query=options, **parts)
        return sa.create_engine(url, pool_pre_ping=True, connect_args={"prepare_threshold": None})

    @classmethod
    @contextmanager
    def private_connection(cls, location: str) -> "Iterator[sa.Connection]":
        engine = cls.create_engine(location)
        schema = f"wb_tables_{secrets.token_hex(7)}"
        with ExitStack() as stack:
            stack.callback(engine.dispose)
            connection = stack.enter_context(engine.connect())  # its one transaction is rolled back at the end
            timeouts = "name IN ('statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')"
            for statement in (
                f"SELECT set_config(name, '0', true) FROM pg_settings WHERE {timeouts}",
                f"CREATE SCHEMA {schema}",
                f"SET LOCAL search_path = {schema}",
                # These rows make a COMMIT fail, however it is sent.
                "CREATE TABLE wb_never_committed (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)",
                "INSERT INTO wb_never_committed VALUES (1), (1)",
            ):
                connection.exec_driver_sql(statement)
            # Once that transaction has ended, names would lead to the server's own tables.
            driver = connection.connection.driver_connection

            def require_transaction(*_: Any) -> None:
                if driver and driver.info.transaction_status is psycopg.pq.TransactionStatus.IDLE:
                    raise WorkbenchError("A handler has ended the transaction that holds its private tables.")

            sa.event.listen(connection, "before_cursor_execute", require_transaction)
            yield connection

    @classmethod
    def location_of(cls, connection: "sa.Connection") -> str:
        # The URL alone may not say it, since `env.py` can pick a schema or a role.
        picked = connection.exec_driver_sql(
            "SELECT name, setting FROM pg_settings WHERE name = 'search_path' AND source IN ('client', 'session') "
            "UNION ALL SELECT 'role', current_user WHERE current_user <> session_user"
        )
        url = connection.engine.url.update_query_dict(_tls_options(connection.connection.driver_connection))
        if "+" not in url.drivername:  # a driver's name marks the URL as SQLAlchemy's
            url = url.set(drivername="postgresql+psycopg")
        if options := [re.sub(r"[\s\\]", r"\\\g<0>", f"-c{name}={setting}") for name, setting in picked]:
            url = url.update_query_dict({"options": " ".join([*url.normalized_query.get("options", ()), *options])})
        return url.render_as_string(hide_password=False)

    def _open(self) -> tuple[int, ...]:
        self._cursors = itertools.count()
        self._unread: tuple[Iterator[Any], list[Any]] = iter(()), []
        self._connect()
        if not self.writable:  # a reader sees one moment for as long as it is open
            self._in_transaction = True
            self._begin(read_only=True)
        return (self.driver.info.server_version // 10_000,)

    def _connect(self) -> None:
        options: Any = {"connect_timeout": "10"} | connection_options(self.location)
        # A prepared statement would outlast its transaction, and keep a plan that was made for an empty table.
        self.driver = psycopg.connect(**options | {"client_encoding": "utf8"}, autocommit=True, prepare_threshold=None)

    def close(self) -> None:
        # A pooler discards a server connection that its client leaves inside a transaction.
        if self.driver.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS:
            with suppress(WorkbenchError):
                self.run("ROLLBACK")
        super().close()

    def _compiler(self) -> "sa.Dialect":
        return sa.make_url("postgresql+psycopg://").get_dialect()(paramstyle="format")  # type: ignore[call-arg]

    def _lend_driver(self) -> "sa.Engine":
        options: dict[str, Any] = {"poolclass": sa.NullPool, "use_native_hstore": False}
        return sa.create_engine("postgresql+psycopg://", creator=lambda: self.driver, **options)

    @classmethod
    def explain(cls, error: Any, shown: str) -> WorkbenchError:
        state = error.sqlstate
        if state is None and not isinstance(error, psycopg.DataError):  # from libpq, about the connection
            return _unreachable(error, shown)

        state = state or "22000"
        if raising := re.match(r"PL/pgSQL function (.+?\)) line \d+ at (RAISE|ASSERT)", error.diag.context or ""):
            reason = f"The function {raising[1]} raised an error (SQLSTATE {state})."
            return Rejected(shown, reason, raised=error.diag.message_primary)
        message = error.diag.message_primary if state.startswith(_SAFE_CLASSES) else type(error).__name__
        names = [name for name in (error.diag.constraint_name, error.diag.column_name) if name]
        if "row-level security" in message:
            message += ". Some events would be hidden: use the table's owner, or a role with BYPASSRLS"
        message += f" ({', '.join([f'SQLSTATE {state}', *names])})."
        if state.startswith(("22", "23")):
            return Rejected(shown, message)
        return (Busy if state in ("55P03", "40P01") else WorkbenchError)(f"{shown}: {message}")

    def _begin(self, read_only: bool) -> None:
        settings = [*_SETTINGS, f"lock_timeout = {self._lock_timeout}"]
        if self.driver.info.server_version >= 170_000:
            settings.append("transaction_timeout = 0")
        if not self.driver.info.parameter_status("application_name"):
            settings.append("application_name = 'wb'")
        mode = "REPEATABLE READ READ ONLY" if read_only or not self.writable else "READ COMMITTED"
        shared = [f"SET TRANSACTION SNAPSHOT '{self._snapshot}'"] if self._snapshot else []
        begin = "; ".join([f"BEGIN ISOLATION LEVEL {mode}", *shared, *(f"SET LOCAL {setting}" for setting in settings)])

        if self._lock_holder:
            self._lock_holder.run("SELECT 1")  # fails if the lock went with its connection
        try:
            self.driver.execute(begin)
        except psycopg.Error:
            if not self.driver.closed:
                raise
            self._connect()  # `idle_session_timeout` has ended a session that held nothing
            self.driver.execute(begin)

    def _execute(self, sql: str, parameters: Any, many: bool = False) -> Any:
        arriving, kept = self._unread
        kept.extend(arriving)  # the connection is busy until the rows of the last FETCH are read
        with self.transaction():
            cursor = self.driver.cursor()
            (cursor.executemany if many else cursor.execute)(sql, parameters)
            return cursor

    def _stream(self, sql: str, parameters: Any, as_dicts: bool = False) -> Iterator[Any]:
        # The server's cursor lets other statements run in between, and `stream` takes its rows a few at a time.
        name = f"wb{next(self._cursors)}"
        with self.snapshot():
            self._execute(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", parameters)
            cursor = self.driver.cursor(row_factory=psycopg.rows.dict_row if as_dicts else None)
            at_once = 8 if psycopg.capabilities.has_stream_chunked() else 1  # which takes libpq 17
            while True:
                self._unread[1].extend(self._unread[0])
                self._unread = cursor.stream(f"FETCH 1000 FROM {name}", size=at_once), []
                rows = itertools.chain(*self._unread)
                if (first := next(rows, None)) is None:
                    break
                yield first
                yield from rows
            self._execute(f"CLOSE {name}", None)

    def refusal_of(self, sql: str) -> psycopg.Error | None:
        """Return the error with which the server would refuse a statement. It is only planned, so no trigger fires."""
        with self.snapshot():
            self.run("SAVEPOINT wb_asking; SET LOCAL lock_timeout = '2s'")
            try:
                self._execute(f"EXPLAIN {sql}", None)
            except psycopg.Error as error:
                return error
            finally:
                self.run("ROLLBACK TO SAVEPOINT wb_asking; RELEASE SAVEPOINT wb_asking")
        return None

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        sql = f"COPY {self.quoted(table)} ({', '.join(map(quote, columns))}) FROM STDIN"
        with self.transaction(), self.errors(), self._execute("", None).copy(sql) as copy:
            for row in rows:
                copy.write_row(row)

    def set_lock_timeout(self, seconds: float) -> None:
        self._lock_timeout = max(1, int(seconds * 1000))

    @contextmanager
    def rewrite_lock(self) -> Iterator[None]:
        # A transaction of its own holds the lock. It keeps no snapshot, so it does not hold up VACUUM.
        with type(self)(self.location, writable=True) as holder:
            holder.set_lock_timeout(2)  # the server takes a moment to notice that a run was killed
            with holder.transaction():
                try:
                    holder.run(f"SELECT pg_advisory_xact_lock({_REWRITE_LOCK})")
                except Busy:
                    raise WorkbenchError(f"Another wb is rewriting {self.shown}. Wait until it ends.") from None
                self._lock_holder = holder
                try:
                    yield
                finally:
                    self._lock_holder = None

    @property
    def connections_held(self) -> int:
        return 2 if self._lock_holder else 1

    @contextmanager
    def holding_scratch(self, schema: str) -> Iterator[None]:
        # A schema's name ends in the number of its lock, which the server lets go of when its run dies.
        with type(self)(self.location, writable=True) as holder, holder.transaction():
            holder.run(f"SELECT pg_advisory_xact_lock({int(schema[-14:], 16)})")
            ours = "nspname ~ '^wb_scratch_[0-9a-f]{14}$' AND pg_has_role(nspowner, 'USAGE')"
            for (name,) in self.all(f"SELECT nspname FROM pg_namespace WHERE {ours}"):
                with self.transaction():
                    if self.one(f"SELECT pg_try_advisory_xact_lock({int(name[-14:], 16)})"):
                        self.run(f"DROP SCHEMA IF EXISTS {name} CASCADE")
            yield

    def release(self) -> None:
        if self._in_transaction and not self.writable:
            self.run("ROLLBACK")
            self._in_transaction = False

    def export_snapshot(self) -> str | None:
        return self._snapshot or str(self.one("SELECT pg_export_snapshot()"))

    def split_name(self, table: str) -> tuple[str | None, str]:
        schema, dot, name = table.partition(".")
        return (schema, name) if dot else (None, table)

    def quoted(self, table: str) -> str:
        """Write a table's name for a statement."""
        return ".".join(map(quote, filter(None, (self.schema, table) if self.schema else self.split_name(table))))

    def about(self, table: str, sql: str, **values: Any) -> list[tuple[Any, ...]]:
        """Run a query in which `TABLE` stands for a table."""
        return self.all(sql, table=self.quoted(table), **values)
