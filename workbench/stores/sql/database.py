"""Running statements on a database, in the same way on every engine."""

import time
from abc import abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

from workbench.errors import WorkbenchError, without_passwords
from workbench.stores.sql import sa
from workbench.stores.sql.dialect import Dialect, Pieces
from workbench.stores.sql.expressions import Expression, column

# a batch ends at whichever comes first
BATCH_ROWS = 1000
BATCH_BYTES = 4 << 20


class Busy(WorkbenchError):
    """A lock was not granted in time. Trying again may work."""


class TooManyConnections(WorkbenchError):
    """The server takes no further connection, of this role or at all."""

    def __str__(self) -> str:
        needed = "wb needs one connection for each worker, and up to three more."
        return f"{self.args[0]} {needed} Raise the limit, or pass a lower `--workers`."


class NotOnCopies(WorkbenchError):
    """A trial cannot be made on temporary copies. The message says why, as a clause."""


class TriggerActs(NotOnCopies):
    """In a trial, a trigger writes to something other than the copies."""


class Rejected(WorkbenchError):
    """A column, a constraint or a trigger does not take a value.

    `raised` is the text of a trigger's own error. It may quote a payload, so `reason` is without it.
    """

    def __init__(self, location: str, reason: str, raised: str = "") -> None:
        super().__init__(location, reason)
        self.reason = reason
        self.raised = raised

    def __str__(self) -> str:
        return ": ".join(self.args)


class Query(NamedTuple):
    """A compiled statement. It can be sent to a worker, and run many times."""

    sql: str
    names: Sequence[str]  # of its parameters, in order
    values: dict[str, Any]


Statement: TypeAlias = "sa.ClauseElement | Query | str"  # text is in the driver's own SQL, and only for dialects


class Database(Dialect):
    """A connection. Statements commit one by one, except inside `transaction`. A reader cannot write."""

    driver: Any

    def __init__(self, location: str, writable: bool = False, snapshot: str | None = None, schema: str = "") -> None:
        """`snapshot` comes from `export_snapshot`. A `schema` makes this a copy, with all of its tables there."""
        self.location = location
        self.writable = writable
        self.schema = schema
        self.shown = without_passwords(location)
        self._snapshot = snapshot
        self._in_transaction = False
        version = self._open_when_free()
        if version < self.oldest:
            self.close()
            found = ".".join(map(str, version))
            needed = ".".join(map(str, self.oldest))
            raise WorkbenchError(f"{self.shown} is on {self.engine} {found}, and wb needs {needed} or later.")

    def _open_when_free(self) -> tuple[int, ...]:
        """A server goes on counting a connection for a moment after it was closed."""
        for pause in (0.05, 0.3):
            with suppress(TooManyConnections), self.errors():
                return self._open()
            time.sleep(pause)
        with self.errors():
            return self._open()

    def takes_connections(self, count: int) -> bool:
        """Tell whether a rewrite could have this many connections at once, with those that it has already."""
        with ExitStack() as stack:
            try:
                for _ in range(count - self.connections_held):
                    stack.enter_context(type(self)(self.location, writable=True))
            except TooManyConnections:
                return False
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, which undoes an open transaction."""
        self.driver.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Replace a driver's errors, which quote payloads and passwords."""
        try:
            yield
        except self.driver_error as error:
            raise self._explain(error) from None

    def _explain(self, error: Any) -> WorkbenchError:
        return self.explain(error, self.shown)

    def transaction(self) -> AbstractContextManager[None]:
        """Commit a block's statements together. Inside another transaction, it is part of that one."""
        return nullcontext() if self._in_transaction else self._transaction(read_only=False)

    def exclusive(self, tables: Sequence[str]) -> AbstractContextManager[None]:
        """Begin a transaction that keeps other writers out of these tables."""
        return self.transaction()

    @abstractmethod
    def trial(self, tables: Pieces, triggers: Collection[str], folder: Path) -> "AbstractContextManager[Database]":
        """Give a connection on which tables are copies with their real definitions, and with the named triggers.

        Raises `NotOnCopies` if there can be none.
        """

    def tentatively(self) -> "AbstractContextManager[Database | None]":
        """Give a connection whose work is undone, definitions too. Gives None if the catalog says all about those."""
        return nullcontext()

    def forgo_rollback(self) -> None:
        """Write more quickly, on a private copy that is thrown away if a statement fails."""

    def load_batch(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Like `load`, for rows that are all at hand."""
        self.load(table, columns, rows)

    def shrink_cache(self) -> None:
        """Take less memory, for work that goes through a file once, in order. New memory is slow to get."""

    def map_into_memory(self) -> None:
        """Read more quickly, from a private copy. With a user's store, a disk's error would then kill the process."""

    def snapshot(self) -> AbstractContextManager[None]:
        """Let a block's queries see one moment. Keep it short, since it can hold up writers."""
        return nullcontext() if self._in_transaction else self._transaction(read_only=True)

    @contextmanager
    def _transaction(self, read_only: bool, end: str = "COMMIT") -> Iterator[None]:
        self._in_transaction = True
        try:
            with self.errors():
                self._begin(read_only)
            yield
            self.run(end)
        except BaseException:
            with suppress(WorkbenchError):
                self.run("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    @cached_property
    def _statement_compiler(self) -> "sa.Dialect":
        return self._compiler()

    def compile(self, statement: Any) -> Query:
        """Compile a Core statement for this engine."""
        compiled = statement.compile(dialect=self._statement_compiler)
        if isinstance(statement, sa.schema.BaseDDLElement):
            return Query(str(compiled), (), {})
        expanded = compiled.construct_expanded_state(escape_names=False)
        return Query(expanded.statement, expanded.positiontup, expanded.parameters)

    def _bound(self, statement: Statement, values: dict[str, Any]) -> tuple[str, Any]:
        if isinstance(statement, str):
            return statement, values or None
        query = statement if isinstance(statement, Query) else self.compile(statement)
        return query.sql, [values[name] if name in values else query.values[name] for name in query.names]

    def run(self, statement: Statement, /, **values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        with self.errors():
            return int(self._execute(*self._bound(statement, values)).rowcount)

    def run_for_each(self, statement: Any, values: Iterable[dict[str, Any]]) -> int:
        """Run a statement once for each set of values, and return how many rows it changed in all."""
        query = self.compile(statement)
        with self.errors():
            return int(self._execute(query.sql, [self._bound(query, row)[1] for row in values], many=True).rowcount)

    def all(self, statement: Statement, /, **values: Any) -> list[tuple[Any, ...]]:
        """Return all rows of a small result."""
        with self.errors():
            return list(self._execute(*self._bound(statement, values)).fetchall())

    def one(self, statement: Statement, /, **values: Any) -> Any:
        """Return the first value of the first row, or None."""
        rows = self.all(statement, **values)
        return rows[0][0] if rows else None

    def any(self, rows: "sa.FromClause", *conditions: Expression) -> bool:
        """Tell whether any row meets the conditions."""
        return bool(self.one(sa.select(sa.literal_column("1")).select_from(rows).where(*conditions).limit(1)))

    def count(self, rows: "sa.FromClause", *conditions: Expression) -> int:
        """Count the rows that meet the conditions."""
        return int(self.one(sa.select(sa.func.count()).select_from(rows).where(*conditions)))

    def each(self, statement: Statement, /, **values: Any) -> Generator[tuple[Any, ...], None, None]:
        """Yield a result of any size in bounded memory."""
        with self.errors():
            yield from self._stream(*self._bound(statement, values))

    def records(self, users_query: str) -> Iterator[dict[str, Any]]:
        """Yield the rows of a query that a user wrote, by column name."""
        with self.errors():
            yield from self._stream(users_query.strip().rstrip(";"), None, as_dicts=True)

    @contextmanager
    def for_sqlalchemy(self) -> "Iterator[sa.Connection]":
        """Give SQLAlchemy this very connection, so that it reads at our moment."""
        engine = self._lend_driver()
        for ending in ("do_rollback", "do_commit", "do_close", "do_terminate"):  # the transaction is ours to end
            setattr(engine.dialect, ending, lambda driver: None)
        with engine.connect() as connection:
            yield connection

    def define(self, name: str, *parts: Any) -> "sa.Table":
        """Describe a table by its columns and constraints, without asking the database."""
        schema, bare = (self.schema, name) if self.schema else self.split_name(name)
        return sa.Table(bare, sa.MetaData(), *parts, schema=schema, quote=True, quote_schema=True)

    def table(self, name: str) -> "sa.Table":
        """Describe a table with the columns that the catalog lists."""
        return self.define(name, *(column(found.name, found.type) for found in self.columns(name).values()))

    def create(self, name: str, *parts: Any) -> "sa.Table":
        """Create a table from its columns and constraints."""
        table = self.define(name, *parts)
        self.run(sa.schema.CreateTable(table))
        return table

    def create_as(self, name: str, select: "sa.Select[Any]", temporary: bool = False) -> "sa.Table":
        """Create a table from a query. Its columns get the types of those that were selected."""
        columns = [sa.Column(key, selected.type, quote=True) for key, selected in select.selected_columns.items()]
        table = sa.Table(name, sa.MetaData(), *columns) if temporary else self.define(name, *columns)
        query = self.compile(select)
        modifier = "TEMPORARY" if temporary else ""
        self.run(query._replace(sql=f"CREATE {modifier} TABLE {self._format(table)} AS {query.sql}"))
        return table

    def create_working_table(self, name: str, select: "sa.Select[Any]", beside: str) -> tuple[str, "sa.Table"]:
        """Create a table that this transaction will drop again, and return the name for `load` too."""
        return name, self.create_as(name, select, temporary=True)

    def create_index(self, name: str, *columns: "sa.Column[Any]", unique: bool = False) -> None:
        """Create an index on columns of one table."""
        self.run(sa.schema.CreateIndex(sa.Index(name, *columns, unique=unique, quote=True)))

    def add_column(self, table: "sa.Table", new: "sa.Column[Any]") -> None:
        """Add a column to a table."""
        definition = self.compile(sa.schema.CreateColumn(new)).sql
        self.run(Query(f"ALTER TABLE {self._format(table)} ADD {definition}", (), {}))

    def _format(self, table: "sa.Table") -> str:
        return self._statement_compiler.identifier_preparer.format_table(table)

    def drop(self, table: "sa.Table") -> None:
        """Drop a table if it exists."""
        self.run(sa.schema.DropTable(table, if_exists=True))

    def insertion(self, table: "sa.Table", select: "sa.Select[Any]") -> Query:
        """Compile an INSERT of a query's rows into the columns of the same names."""
        query = self.compile(
            table.insert().prefix_with(self.on_conflict).from_select(select.selected_columns.keys(), select)
        )
        return query._replace(sql=self._with_own_numbers(query.sql))

    def tables_named(self, name: str) -> list[str]:
        """List the tables of this name in any schema."""
        return [table for table in self.tables() if table.rpartition(".")[2] == name]

    def unique_keys(self, table: str) -> list[tuple[str, ...]]:
        """List the columns of each unique key, the primary key first."""
        return [columns for columns, unique in self.indexes(table) if unique]


def not_copied(db: Database, error: WorkbenchError) -> NotOnCopies:
    """Turn an error in making a trial's copies into the reason why there is no trial."""
    reason = str(error).removeprefix(f"{db.shown}: ").removesuffix(".")
    return NotOnCopies(f"it could not be copied: {reason}")


class Loader:
    """Inserts rows that come one by one, in batches that are bounded in rows and in bytes."""

    def __init__(self, db: Database, table: str, columns: Sequence[str]) -> None:
        self._db = db
        self._table = table
        self._columns = columns
        self._rows: list[Sequence[Any]] = []
        self._bytes = 0

    def add(self, row: Sequence[Any], size: int) -> None:
        """Add a row of about `size` bytes."""
        self._rows.append(row)
        self._bytes += size
        if self._bytes > BATCH_BYTES or len(self._rows) >= BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        """Insert the rows that are waiting."""
        with self._db.transaction():
            self._db.load_batch(self._table, self._columns, self._rows)
        self._rows = []
        self._bytes = 0
