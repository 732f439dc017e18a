"""A connection, and what SQLite and PostgreSQL do alike. Their differences are in a file each."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, ClassVar, NamedTuple, Self

import sqlalchemy as sa

from workbench.errors import WorkbenchError, without_passwords

BATCH_ROWS = 256  # fetched at a time: few enough for large payloads, and more would be no faster


class Column(NamedTuple):
    name: str
    type: str  # as declared, in lower case
    generated: bool = False


class Trigger(NamedTuple):
    name: str
    events: frozenset[str]  # of INSERT, UPDATE and DELETE
    suspend: str  # SQL
    resume: str


class Database(ABC):
    """Statements commit one by one, except inside `transaction`. A reader cannot write."""

    engine: ClassVar[str]
    BYTES: ClassVar[str]  # the column type
    OR_ABORT: ClassVar[str] = ""  # after INSERT or UPDATE, so that no conflict is settled by losing a row

    def __init__(self, location: str, engine: sa.Engine) -> None:
        self.location = location
        self.shown = without_passwords(location)
        self._driver_error: type[Exception] = engine.dialect.loaded_dbapi.Error
        with self.errors():
            self.connection = engine.connect()
        self.driver: Any = self.connection.connection.driver_connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.invalidate()  # closes without a word to the server, which an interrupt may have left busy
        self.connection.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Drivers quote payloads and passwords, so their errors never leave this class."""
        try:
            yield
        except (sa.exc.DBAPIError, self._driver_error) as error:
            raise self._explain(getattr(error, "orig", error)) from None

    def run(self, sql: str, parameters: Any = None, /, **named: Any) -> sa.CursorResult[Any]:
        """One statement, with `:name` parameters; a list of them runs it once for each."""
        with self.errors():
            return self.connection.execute(sa.text(sql), parameters or named)

    def all(self, sql: str, /, **parameters: Any) -> list[tuple[Any, ...]]:
        with self.errors():
            return [tuple(row) for row in self.run(sql, **parameters)]

    def one(self, sql: str, /, **parameters: Any) -> Any:
        """The first value of the first row, or None."""
        with self.errors():
            return self.run(sql, **parameters).scalar()

    def batches(self, sql: str, /, **parameters: Any) -> Generator[list[tuple[Any, ...]], None, None]:
        """A result of any size in bounded memory, straight from the driver."""
        with self.errors(), self._cursor() as cursor:
            cursor.execute(str(sa.text(sql).compile(self.connection)), parameters)
            while batch := cursor.fetchmany(BATCH_ROWS):
                yield batch

    def each(self, sql: str, /, **parameters: Any) -> Generator[tuple[Any, ...], None, None]:
        with closing(self.batches(sql, **parameters)) as batches:
            for batch in batches:
                yield from batch

    def records(self, users_query: str) -> Iterator[dict[str, Any]]:
        """The rows of a query that a user wrote, by column name."""
        with self.errors(), self._cursor() as cursor:
            cursor.execute(users_query.strip().rstrip(";"))
            names = [column[0] for column in cursor.description or ()]
            while batch := cursor.fetchmany(BATCH_ROWS):
                yield from (dict(zip(names, row, strict=True)) for row in batch)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self._begin()
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(self._driver_error):
                self.driver.rollback()
            raise

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""').replace(":", "\\:") + '"'

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''").replace(":", "\\:") + "'"

    def quoted(self, names: Iterable[str], alias: str = "") -> str:
        return ", ".join(f"{alias}.{self.quote(name)}" if alias else self.quote(name) for name in names)

    def table(self, name: str) -> str:
        return self.quote(name)

    def beside(self, table: str, name: str) -> str:
        """The name for a table of ours, in the same schema as this one."""
        return name

    def tables_named(self, name: str) -> list[str]:
        """In any schema."""
        return [table for table in self.tables() if table.rpartition(".")[2] == name]

    def unique_keys(self, table: str) -> list[tuple[str, ...]]:
        """The primary key first."""
        return [columns for columns, unique in self.indexes(table) if unique]

    @abstractmethod
    def _explain(self, error: Any) -> WorkbenchError: ...

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def moment(self) -> Any:
        """A context manager in which queries see one moment. Keep it short: on SQLite it can hold up writers."""

    @abstractmethod
    def _cursor(self) -> Any:
        """A context manager for a driver's cursor that streams."""

    @abstractmethod
    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Insert in bulk."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def columns(self, table: str) -> dict[str, Column]:
        """In the table's order; empty if there is no such table."""

    @abstractmethod
    def indexes(self, table: str) -> list[tuple[tuple[str, ...], bool]]:
        """The columns of each whole index, and whether it is unique. The primary key comes first."""

    @abstractmethod
    def holds_whole_numbers(self, table: str, column: Column) -> bool: ...

    @abstractmethod
    def may_ignore_case(self, table: str) -> bool:
        """Whether some column may take texts that differ as equal."""

    @abstractmethod
    def as_value(self, sql: str, column: Column) -> str:
        """SQL for a column as a number, text or bytes that loses nothing and can be written back as it is."""

    @abstractmethod
    def as_text(self, sql: str, column: Column) -> str: ...

    @abstractmethod
    def as_bytes(self, sql: str, column: Column) -> str:
        """SQL for a payload column as UTF-8."""

    @abstractmethod
    def from_bytes(self, sql: str, column: Column, old: str) -> str:
        """The reverse of `as_bytes`, in the form that the `old` value had."""

    @abstractmethod
    def same(self, left: str, right: str) -> str:
        """SQL that is true when two values of one type are identical, nulls included."""

    @abstractmethod
    def type_on_postgres(self, table: str, column: Column) -> str:
        """A type that holds this column's values in a copy."""

    @abstractmethod
    def size(self, table: str) -> int:
        """About how many bytes a copy takes."""

    @abstractmethod
    def triggers(self, table: str) -> list[Trigger]: ...

    @abstractmethod
    def referrers(self, table: str) -> list[tuple[str, str]]:
        """Each table with a foreign key into this one, with the column here that it points at."""

    @abstractmethod
    def references(self, table: str) -> list[tuple[str, dict[str, str]]]:
        """Each table that a foreign key of this one points at, with the column there for each column here."""

    @abstractmethod
    def missing_privileges(self, table: str, privileges: Iterable[str]) -> list[str]:
        """Of UPDATE, INSERT, DELETE, OWNER and CREATE (of tables beside it)."""

    @abstractmethod
    def lock_timeout(self, seconds: float) -> None: ...

    @abstractmethod
    def only_rewriter(self) -> Any:
        """A context manager that refuses while another `wb` rewrites this database."""

    def lock_out_writers(self, table: str) -> None:  # noqa: B027 - a SQLite transaction does by itself
        """Until the transaction ends."""

    def open_writers(self, table: str, wait: float) -> int:
        """How many transactions that write the table now are still open after waiting for them."""
        return 0

    def advance_counter(self, table: str, column: str) -> None:  # noqa: B027 - SQLite's follows the rows
        """Put the column's counter past the last row."""

    def missing_for_counter(self, table: str, column: str) -> list[str]:
        """The privileges that `advance_counter` lacks."""
        return []

    def can_read(self, table: str) -> bool:
        return True

    def share(self, table: str, like: str) -> None:  # noqa: B027 - SQLite has no grants
        """Let those read a new table who can read another."""

    def make_private(self, table: str) -> None:  # noqa: B027 - SQLite has no grants
        """Take back what default privileges granted on a new table, which may be more than the events' own allow."""

    def flush_log(self) -> None:  # noqa: B027 - PostgreSQL's is not ours to touch
        """Leave no deleted content in the write-ahead log."""

    def export_snapshot(self) -> str | None:
        """A name under which other connections see what this reader sees."""
        return None


class Busy(WorkbenchError):
    """A lock was not granted in time. Trying again may work."""


class Rejected(WorkbenchError):
    """A column or a constraint does not take a value."""


def connect(location: str, *, writable: bool = False, snapshot: str | None = None, schema: str = "") -> Database:
    """`schema` says that this is a copy, with all of its tables in that one PostgreSQL schema."""
    scheme, separator, _ = location.partition("://")
    if not separator:
        from workbench.stores.sqlite import Sqlite

        return Sqlite(location, writable)
    if scheme.partition("+")[0] in ("postgres", "postgresql"):
        from workbench.stores.postgres import Postgres

        return Postgres(location, writable, snapshot, schema)
    raise WorkbenchError(f"{scheme}:// is not supported. Use postgresql://, or a path to SQLite, .jsonl or .jsonl.gz.")
