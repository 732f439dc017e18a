"""All that differs between database engines. A file in `dialects/` implements it for one of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from workbench.errors import WorkbenchError
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import Expression

Pieces = dict[str, list[list[Expression]]]  # for each table, lists of conditions that together find some rows
REWRITING = "@wb_rewriting"  # set during a rewrite's own statements, on an engine that cannot switch a trigger off


class Column(NamedTuple):
    """A column as the database's catalog describes it."""

    name: str
    type: str  # as declared, in lower case. For a domain, the type that it is based on
    generated: bool = False
    nullable: bool = True


class Trigger(NamedTuple):
    """A trigger or a rule."""

    name: str
    events: frozenset[str]  # of INSERT, UPDATE and DELETE
    suspend_sql: str  # the SQL that switches it off for one transaction, or "" if nothing does so safely
    resume_sql: str
    source: str  # its definition, with that of its function
    columns: frozenset[str] = frozenset()  # if there are any, it fires only on updates of these
    made_suspendable: str = ""  # without `suspend_sql`: the SQL with which its owner can give it one


class ForeignKey(NamedTuple):
    """A foreign key that points at a table."""

    table: str  # that has it
    columns: dict[str, str]  # each of its columns there, with the column that it points at
    suspend_sql: str = ""  # the SQL that lets a transaction take rows out and put them back
    resume_sql: str = ""


class Relation(NamedTuple):
    """What a name in the catalog stands for."""

    kind: str  # "table", "partitioned table", "inherited table", "view", or whatever else the engine has
    partition_key: str = ""


class Publication(NamedTuple):
    """A feed of a table's changes, to replicas or other consumers."""

    name: str
    statements: frozenset[str]  # those that it passes on, of INSERT, UPDATE and DELETE
    identifies_rows: bool  # as far as the catalog shows. Without that, the server refuses to update or delete any
    takes_new_tables: bool  # and may have a consumer to send them to


class Dialect(ABC):
    """Methods with a body do what suits an engine that lacks the feature. Tables are given by name."""

    engine: str  # its name, for messages
    oldest: tuple[int, ...]  # the lowest version that works
    driver_error: ClassVar[type[Exception]]
    typed_columns: ClassVar[bool] = True  # whether a column takes only values of its type
    commits_out_of_order: ClassVar[bool] = True  # whether a row can appear behind the highest position
    bytes_type: ClassVar[str]
    position_type: ClassVar[str]  # of a primary key that counts up by itself
    counter_of_each_table: ClassVar[str | None] = None  # what `counter` calls one that no two tables share
    key_type = "text"  # of a text column in a unique key
    hides_foreign_keys = False  # whether the role may be unable to see one that points at a table
    implicit_columns: ClassVar[tuple[str, ...]] = ()  # whole numbers that a table has without declaring them
    defines_in_transactions: ClassVar[bool] = True  # whether creating or dropping a table is undone with them
    tries_triggers: ClassVar[bool] = True  # whether the copies of a `trial` can have them
    on_conflict: ClassVar[str] = ""  # after INSERT or UPDATE, so that no conflict is settled by losing a row

    # Connections

    @classmethod
    @abstractmethod
    def create_engine(cls, location: str) -> "sa.Engine":
        """Return an SQLAlchemy engine, for Alembic and the key store."""

    @classmethod
    @abstractmethod
    def private_connection(cls, location: str) -> "AbstractContextManager[sa.Connection]":
        """Connect to an empty place for tables, where nothing that is done outlasts the block."""

    @classmethod
    @abstractmethod
    def location_of(cls, connection: "sa.Connection") -> str:
        """Return the location that an application's connection leads to, or "" if no other can reach it."""

    @abstractmethod
    def _open(self) -> tuple[int, ...]:
        """Connect the driver, and return the engine's version."""

    @abstractmethod
    def _compiler(self) -> "sa.Dialect":
        """Return SQLAlchemy's dialect, with positional parameters."""

    @classmethod
    @abstractmethod
    def explain(cls, error: Any, shown: str) -> WorkbenchError:
        """Turn a driver's error into one that names the `shown` location, and quotes no value and no password."""

    @abstractmethod
    def _begin(self, read_only: bool) -> None:
        """Begin a transaction. All settings and locks must end with it, since a pooler lends the connection on."""

    @abstractmethod
    def _execute(self, sql: str, parameters: Any, many: bool = False) -> Any:
        """Run a statement, and return the driver's cursor."""

    @abstractmethod
    def _stream(self, sql: str, parameters: Any, as_dicts: bool = False) -> Iterator[Any]:
        """Yield a query's rows, holding only a few at a time however large they are."""

    @abstractmethod
    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Insert rows in bulk."""

    @abstractmethod
    def set_lock_timeout(self, seconds: float) -> None:
        """Limit how long each later transaction waits for a lock."""

    @abstractmethod
    def rewrite_lock(self) -> AbstractContextManager[None]:
        """Hold the lock that lets only one `wb` at a time rewrite this database."""

    @property
    def connections_held(self) -> int:
        """How many connections this one keeps open, with itself."""
        return 1

    def holding_scratch(self, schema: str) -> AbstractContextManager[None]:
        """Mark a scratch schema as in use for a block, and drop those that dead runs have left."""
        return nullcontext()

    def release(self) -> None:
        """Stop holding a reader at one moment, so that it keeps no lock and no old rows alive."""

    def export_snapshot(self) -> str | None:
        """Return a name under which other connections see what this reader sees."""
        return None

    @abstractmethod
    def _lend_driver(self) -> "sa.Engine":
        """Return an SQLAlchemy engine whose one connection is this one."""

    @property
    def readers_block_writers(self) -> bool:
        """Whether the application's writes wait for as long as a query is being read."""
        return False

    def short_reads(self, table: str) -> Iterator[Expression]:
        """Yield conditions that cut a table into reads for which no writer waits long."""
        yield sa.true()

    # The catalog

    @abstractmethod
    def tables(self) -> list[str]:
        """List the tables and views."""

    @abstractmethod
    def relation(self, table: str) -> Relation:
        """Tell what kind of relation a table is."""

    def publications(self, table: str) -> list[Publication]:
        """List the publications of a table."""
        return []

    def why_not_published(self, table: str, statement: str) -> str | None:
        """Ask the server why publications bar an UPDATE or a DELETE. "" if they do not, and None for no answer."""
        return None

    def unchecked_constraints(self, table: str) -> list[str]:
        """List the constraints that hold for new rows, and that old ones may break."""
        return []

    def counter(self, table: str, column: str) -> str | None:
        """Return the name of the sequence that a column draws its values from."""
        return None

    def last_drawn(self, table: str, column: str) -> int:
        """Return the highest value that a column's counter may have given out, or 0. Its row may be gone."""
        return 0

    def free_counters(self) -> list[str]:
        """List the sequences that no column draws from, so that some application must."""
        return []

    @abstractmethod
    def columns(self, table: str) -> dict[str, Column]:
        """Return a table's columns in their order, or none if there is no such table."""

    @abstractmethod
    def indexes(self, table: str) -> list[tuple[tuple[str, ...], bool]]:
        """List the columns of each index over all rows, and whether it is unique. The primary key comes first."""

    @abstractmethod
    def triggers(self, table: str) -> list[Trigger]:
        """List a table's enabled triggers and rules."""

    @abstractmethod
    def referrers(self, table: str) -> list[ForeignKey]:
        """List the foreign keys that point at a table."""

    @abstractmethod
    def has_computed_unique_index(self, table: str) -> bool:
        """Tell whether a table has a rule across rows that `indexes` cannot describe, such as a partial index."""

    def numbers_itself(self, table: str, column: str) -> bool:
        """Tell whether the database gives a column its values."""
        return self.counter(table, column) is not None

    @abstractmethod
    def references(self, table: str) -> list[tuple[str, dict[str, str]]]:
        """List each table that a foreign key of this one points at, with its column for each column here."""

    @abstractmethod
    def holds_whole_numbers(self, table: str, column: Column) -> bool:
        """Tell whether each value of a column is a whole number or null."""

    @abstractmethod
    def may_ignore_case(self, table: str) -> bool:
        """Tell whether some column may take different texts as equal."""

    @abstractmethod
    def portable_type(self, table: str, column: Column) -> str:
        """Return a common type, such as `bigint` or `jsonb`, that holds this column's values in a copy."""

    @abstractmethod
    def size(self, table: str) -> int:
        """Estimate the bytes that a copy of a table takes."""

    @abstractmethod
    def missing_privileges(self, table: str, privileges: Iterable[str]) -> list[str]:
        """List what the role lacks of SELECT, UPDATE, INSERT, DELETE, OWNER and CREATE (of tables beside it)."""

    def why_read_only(self) -> str | None:
        """Say what keeps the server from taking this role's writes, apart from the role's own rights."""
        return None

    def missing_for_counter(self, counter: str) -> list[str]:
        """List the privileges that `advance_counter` lacks."""
        return []

    def tables_beside(self, table: str) -> list[str]:
        """List the tables in the schema of this one, by the names that `beside` gives them."""
        return self.tables()

    def own_type(self, portable: str) -> str:
        """Return this engine's name for a `portable_type`."""
        return portable

    def split_name(self, table: str) -> tuple[str | None, str]:
        """Split a table's name into its schema, if it has one, and the rest."""
        return None, table

    def same_table(self, one: str, other: str) -> bool:
        """Tell whether two names lead to one table."""
        return one == other

    def beside(self, table: str, name: str) -> str:
        """Return the full name for a table of ours in the same schema as this one."""
        return name

    # Expressions

    @abstractmethod
    def as_value(self, column: Expression) -> Expression:
        """Select a column as a number, text or bytes that loses nothing and can be written back as it is."""

    @abstractmethod
    def as_text(self, column: Expression) -> Expression:
        """Select a column as text, with bytes in hexadecimal."""

    @abstractmethod
    def as_bytes(self, column: Expression) -> Expression:
        """Select a payload column as UTF-8."""

    @abstractmethod
    def from_bytes(self, value: Expression, old: Expression) -> Expression:
        """Reverse `as_bytes`, into the form that the column `old` has."""

    @abstractmethod
    def sort_key(self, column: Expression, sorts_as: str) -> Expression:
        """Order a column's values as a "time", as a "number", or as "text" byte by byte."""

    @abstractmethod
    def same(self, left: Expression, right: Expression) -> Expression:
        """Test whether two values of one type are identical, nulls included."""

    @abstractmethod
    def json_text(self, column: Expression, *path: str) -> Expression:
        """Select the text at a path of a JSON column."""

    @abstractmethod
    def text_before(self, column: Expression, separator: str) -> Expression:
        """Select a text up to its first separator, or all of it."""

    def checksum(self, columns: Sequence[Expression]) -> "Expression | None":
        """Select a checksum of all rows, on a server whose connections cannot share a snapshot."""
        return None

    def unindexed(self, column: Expression) -> Expression:
        """Keep the query planner from using a column's index for a condition that nearly every row meets."""
        return column

    # Rewriting

    def _with_own_numbers(self, insert: str) -> str:
        """Change the SQL of an INSERT from a SELECT so that it may set columns that the database numbers."""
        return insert

    def open_writers(self, table: str, wait: float) -> int:
        """Wait for the transactions that write a table now, and count those that are still open."""
        return 0

    def prefer_indexes(self) -> None:
        """Join through indexes in this transaction, whatever the statistics say."""

    def let_writers_in(self) -> None:
        """Pause between two transactions, if waiting writers would else never get their turn."""

    def advance_counter(self, table: str, column: str, counter: str | None = None) -> None:
        """Put a column's own counter, or the one that is named, past the last row."""

    def update_statistics(self, table: str) -> None:
        """Let the query planner know a table that was just filled or rewritten."""

    def hand_over(self, table: str, like: str) -> None:
        """Give a new table of ours the owner and the readers of another, and no others."""

    def attach(self, file: str) -> AbstractContextManager[str | None]:
        """Make the tables of a private database readable in statements here. Gives their schema, or None."""
        return nullcontext()

    def may_alter(self, type: str) -> bool:
        """Tell whether a column of this type may refuse a text, or give back another."""
        return False

    def sorts_keys(self, type: str) -> bool:
        """Tell whether a column of this type gives back an object's keys in an order of its own."""
        return False

    def as_stored(self, type: str, values: list[str]) -> list[str]:
        """Return texts as a column of this type would give them back. Raises `Rejected` if it does not take one."""
        return values

    def clone(self, tables: Pieces, file: Path) -> bool:
        """Copy rows of tables, with their real definitions, into a private database. Returns whether that worked."""
        return False

    def files(self) -> list[Path]:
        """List the files on this machine that may hold the database's content."""
        return []

    def erase_deleted(self, rebuild: bool) -> None:
        """Get deleted content out of the write-ahead log, and with `rebuild` out of all `files`."""
