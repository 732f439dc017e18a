"""Projections that write rows through a SQLAlchemy session. A replay gives them private tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean, without_passwords
from workbench.events import Event
from workbench.importing.definitions import caller
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import plain_key
from workbench.libraries import needing
from workbench.projections.projection import Projection

with needing("`SqlProjection`", "sqlalchemy"):
    import sqlalchemy as sa
    from sqlalchemy.orm import Session

    from workbench.projections.missing_rows import MissingRows
    from workbench.stores.sql.dialects.registry import private_connection


class SqlProjection(Projection):
    """Handlers take a session and an event. Each row of `tables` is a state, without the columns of `leave_out`.

    `keys` names, by table, the columns that tell which row is which, where several unique keys could.
    """

    def __init__(
        self,
        name: str,
        *,
        tables: Iterable[Any],
        leave_out: Iterable[str] = (),
        keys: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__(name, key=id)  # as with any key of its own, events come in the log's order
        self.place = caller()
        self.tables = _tables_of(tables)
        self.table_names = tuple(table.name for table in self.tables)
        self._left_out = {leave_out} if isinstance(leave_out, str) else set(leave_out)
        self._check_left_out()
        self.keys = {table: [key] if isinstance(key, str) else list(key) for table, key in (keys or {}).items()}
        self._check_keys()

    def _check_left_out(self) -> None:
        known = [name for table in self.tables for column in table.c for name in _names_of(table, column)]
        if unknown := sorted(self._left_out.difference(known)):
            raise WorkbenchError(f"`leave_out`: there is no column '{unknown[0]}'.{did_you_mean(unknown[0], known)}")

    def _check_keys(self) -> None:
        compared = [f"{table.name}.{column.name}" for table in self.tables for column in self.kept(table)]
        for table, key in self.keys.items():
            for name in key or [""]:  # an empty key is refused too
                column = f"{table}.{name}"
                if column not in compared:
                    hint = did_you_mean(column, compared)
                    raise WorkbenchError(f"`keys`: '{column}' is no column that is compared.{hint}")

    def key_of(self, table: sa.Table) -> list[sa.Column[Any]]:
        """Return the columns by which a row is named."""
        kept = self.kept(table)
        if names := self.keys.get(table.name):
            return [column for name in names for column in kept if column.name == name]
        return key_among(table, kept)

    def apply(self, states: Any, event: Event) -> None:
        """Run a handler, and commit what it did, as a projector does for each event."""
        if states.missing:
            states.missing.noticed = False
        try:
            self.handlers[event.type](states.session, event)
            states.session.commit()
        except BaseException:
            states.session.rollback()
            raise

    def expect_missing_rows(self, states: Any) -> None:
        """Watch the handlers' queries from now on. A whole replay does not pay for that."""
        states.missing = MissingRows(states.session.get_bind())

    def may_lack_rows(self, states: Any, error: BaseException) -> bool:
        """Tell whether the last handler broke a foreign key, or raised after one of its queries had found no row."""
        return bool(states.missing and states.missing.explain(error))

    @contextmanager
    def new_states(self, scratch: str | None, in_memory: bool) -> Iterator["_Rows"]:
        """Make empty tables, which are gone when the block ends."""
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(private_connection(scratch, in_memory))
                # Whatever schema a table names, it is the private one.
                private_schemas = {table.schema: None for table in self.tables if table.schema}
                connection.execution_options(schema_translate_map=private_schemas)
                _copies(self.tables, scratch is None).create_all(connection, checkfirst=False)
                if scratch is None:
                    connection.commit()
            except sa.exc.SQLAlchemyError as error:
                raise self._cannot_make_tables(error, scratch) from None
            session = stack.enter_context(Session(connection, join_transaction_mode="create_savepoint"))
            yield _Rows(self, session)

    def _cannot_make_tables(self, error: Exception, scratch: str | None) -> WorkbenchError:
        cause = without_passwords(str(getattr(error, "orig", error)).partition("\n")[0])
        fix = "Check `scratch`." if scratch else "Set `scratch` to a server of the engine that they are made for."
        return WorkbenchError(f"{self.place}: the tables of {self.name} cannot be made: {cause}. {fix}")

    def finder(self, key: Any, state: Any) -> Callable[[Any], Any]:
        """Look a row up by its key's columns."""
        table = next(table for table in self.tables if key.startswith(f"{table.name}/"))
        kept = self.kept(table)
        query = sa.select(*kept).where(*(column == state[column.name] for column in self.key_of(table)))

        def find(states: _Rows) -> Any:
            row = states.session.execute(query).first()
            return ABSENT if row is None else dict(zip((column.name for column in kept), row, strict=True))

        return find

    def kept(self, table: sa.Table) -> list[sa.Column[Any]]:
        """List the columns that are not left out."""
        return [column for column in table.c if self._left_out.isdisjoint(_names_of(table, column))]

    def rows(self, execute: Callable[[Any], Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each row's key and state, from these tables wherever `execute` finds them."""
        for table in self.tables:
            kept = self.kept(table)
            names = [column.name for column in kept]
            key = self.key_of(table)
            query = sa.select(*kept).order_by(*key).execution_options(yield_per=1000)
            states = (dict(zip(names, row, strict=True)) for row in execute(query))
            keyed = ((plain_key((table.name, *(state[column.name] for column in key))), state) for state in states)
            for text, alike in groupby(keyed, itemgetter(0)):
                for index, (_, state) in enumerate(alike):  # rows with equal keys are numbered from the second on
                    yield f"{text}/{index + 1}" if index else text, state


def _tables_of(given: Iterable[Any]) -> list[sa.Table]:
    tables = [getattr(table, "__table__", table) for table in given]
    if not tables or not all(isinstance(table, sa.Table) for table in tables):
        raise WorkbenchError("`tables` takes a list of SQLAlchemy's mapped classes or Tables.")
    return list(dict.fromkeys(tables))


def _names_of(table: sa.Table, column: sa.Column[Any]) -> tuple[str, str]:
    """Return the two ways in which `leave_out` may name a column."""
    return column.name, f"{table.name}.{column.name}"


def key_among(table: sa.Table, kept: list[sa.Column[Any]]) -> list[sa.Column[Any]]:
    """Return the primary key. If a part of that is left out, a unique key, or else all that can be sorted."""
    names = {column.name for column in kept}
    unique = [constraint for constraint in table.constraints if isinstance(constraint, sa.UniqueConstraint)]
    unique.sort(key=lambda constraint: constraint.columns.keys())
    for constraint in (table.primary_key, *unique):
        key = list(constraint.columns)
        if key and all(column.name in names for column in key):
            return key
    return [column for column in kept if not isinstance(column.type, sa.JSON)]


def _copies(tables: list[sa.Table], counts_only_integers: bool) -> sa.MetaData:
    """Copy the tables without their foreign keys to other tables, which a replay does not have."""
    metadata = sa.MetaData()
    names = {table.fullname for table in tables}
    for original in tables:
        table = original.to_metadata(metadata)
        for key in list(table.foreign_key_constraints):
            if key.elements[0].target_fullname.rpartition(".")[0] not in names:
                _remove_foreign_key(table, key)
        if counts_only_integers:  # such an engine numbers no primary key of another type, such as BIGINT
            for column in table.primary_key:
                if isinstance(column.type, sa.Integer):
                    column.type = sa.Integer()
    return metadata


def _remove_foreign_key(table: sa.Table, key: sa.ForeignKeyConstraint) -> None:
    table.constraints.remove(key)
    table.foreign_keys.difference_update(key.elements)
    for element in key.elements:
        element.parent.foreign_keys.discard(element)


class _Rows:
    """The states of one replay, read from its tables as they are needed."""

    def __init__(self, projection: SqlProjection, session: Session) -> None:
        self._projection = projection
        self.session = session
        self.missing: MissingRows | None = None  # only in a partial replay

    def items(self) -> Iterator[tuple[str, dict[str, Any]]]:
        return self._projection.rows(self.session.execute)

    def __len__(self) -> int:
        counts = (sa.select(sa.func.count()).select_from(table) for table in self._projection.tables)
        return sum(self.session.execute(query).scalar_one() for query in counts)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self.items())

    def __getitem__(self, key: str) -> dict[str, Any]:
        return next(iter([state for found, state in self.items() if found == key]))

    def clear(self) -> None:
        """The tables go with their replay."""
