"""Production's answers: `[oracles]` and `--against`, read from a query, JSON Lines or CSV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError, did_you_mean, without_passwords
from workbench.files.csv_files import is_csv
from workbench.files.record_files import OWN_COLUMNS, records_in
from workbench.json_values.states import plain, plain_key
from workbench.project import Project
from workbench.settings import OracleSettings
from workbench.stores.destination import is_same_store
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.locations import locate
from workbench.stores.sql.dialects.registry import connect

Answer = tuple[str, str, Any]  # projection, key, state


class Oracle(OracleSettings, frozen=True):
    """Where production's states come from, with paths made absolute."""

    projection: str | None = None  # None: each row names its own, unless there is only one

    @property
    def columns(self) -> bool:
        """Whether its rows have columns, as in SQL and CSV, instead of a JSON state."""
        return not self.tables and (self.file is None or is_csv(self.file))

    @property
    def name(self) -> str:
        """What messages call it."""
        return (
            Path(self.file).name
            if self.file
            else f"the {'tables' if self.tables else 'query'} of [oracles.{self.projection}]"
        )


def configured_oracles(project: Project, against: Path | None) -> list[Oracle]:
    """Return the project's oracles. `--against` takes the place of `[oracles]`."""
    if against:
        return [Oracle(file=str(against))]
    found, root = [], project.config.root
    for name, settings in project.config.oracles.items():
        where = f"[oracles.{name}]"
        _check_projection(project, name, where)
        oracle = Oracle(**msgspec.structs.asdict(settings))
        given = sum(map(bool, (oracle.query, oracle.file, oracle.tables)))
        if given > 1 or not (given or oracle.snapshots):
            raise WorkbenchError(f"{where} needs one of `query`, `file` and `tables`, or `snapshots = true`.")
        if oracle.tables and not any(it.name == name and it.table_names for it in project.projections):
            raise WorkbenchError(f"{where}: `tables` is for a SqlProjection.")
        paths = {"file": oracle.file and str(root / oracle.file), "store": oracle.store and locate(oracle.store, root)}
        found.append(msgspec.structs.replace(oracle, projection=name, **paths))
    return found


def absent_oracles(project: Project) -> list[str]:
    """Name the oracles that lie in the configured store, if another was named that lacks them, such as a copy."""
    if not project.config.store_is_other:
        return []
    with project.open_store() as source:
        return oracles_lacking_in(project, source)


def oracles_lacking_in(project: Project, source: Source) -> list[str]:
    """Name the oracles that need a table, or snapshots, which this store does not have."""
    return [name for name in project.config.oracles if not _can_be_asked(project, source, name)]


def _can_be_asked(project: Project, source: Source, name: str) -> bool:
    oracle = project.config.oracles[name]
    if oracle.snapshots and not source.layout.snapshots:
        return False
    if oracle.store:
        return True
    queries = [oracle.query] if oracle.query else []
    if isinstance(oracle.checkpoint, str) and not oracle.checkpoint.isdecimal():
        queries.append(oracle.checkpoint)
    try:
        for query in queries:
            with source.db.snapshot():
                next(source.db.records(query), None)
    except WorkbenchError:
        return False
    tables = [table for each in project.projections if each.name == name for table in each.table_names]
    return not oracle.tables or all(map(source.db.tables_named, tables))


def not_asked(absent: list[str]) -> str:
    """Return the sentence for oracles that a store lacks, or nothing."""
    if not absent:
        return ""
    return f"Production was not asked about {', '.join(absent)}, since this store lacks its oracle."


def _check_projection(project: Project, name: str, where: str) -> None:
    names = [projection.name for projection in project.projections]
    if name not in names:
        raise WorkbenchError(f"{where}: there is no projection '{name}'.{did_you_mean(name, names)}")


class OracleReader:
    """Reads one oracle's checkpoint and answers at one moment. Use it inside a snapshot of the store."""

    def __init__(self, project: Project, store: Source, oracle: Oracle) -> None:
        self.project = project
        self.store = store
        self.oracle = oracle
        self.checkpoint: int | None = None  # known once the answers are being read

    def answers(self) -> Iterator[Answer]:
        """Yield its rows. Under `[oracles.NAME]` only that projection's, since several may share a file."""
        return (it for it in self._all_answers() if self.oracle.projection in (None, it[0]))

    def _all_answers(self) -> Iterator[Answer]:
        oracle = self.oracle
        with self._database() as db:
            self.checkpoint = self.checkpoint_in(db)
            if oracle.query:
                yield from (self._answer(record, oracle.name) for record in self._records(db, oracle.query))
            if oracle.tables:
                yield from self._rows(db)
        if oracle.file:
            file = Path(oracle.file)
            records = records_in(file, self.project.config.csv)
            yield from (self._answer(record, f"{file}:{line}") for line, record in records)

    @contextmanager
    def _database(self) -> Iterator[Database]:
        """In the events' own database, it is the connection that holds their moment."""
        if self.oracle.store is None or is_same_store(self.oracle.store, self.store.db.location):
            yield self.store.db
            return
        with connect(self.oracle.store) as db, db.snapshot():
            yield db

    def _rows(self, db: Database) -> Iterator[Answer]:
        """The tables' own column types read production's rows, as they read the replay's."""
        projection: Any = next(it for it in self.project.projections if it.name == self.oracle.projection)
        try:
            with db.for_sqlalchemy() as connection:
                yield from ((projection.name, key, plain(state)) for key, state in projection.rows(connection.execute))
        except (sa.exc.SQLAlchemyError, ValueError, LookupError) as error:
            # Only these errors are sure to quote no value.
            is_safe = isinstance(error, sa.exc.OperationalError | sa.exc.ProgrammingError)
            cause = str(getattr(error, "orig", "")).partition("\n")[0] if is_safe else type(error).__name__
            message = f"[oracles.{projection.name}]: the tables cannot be read as they are declared: {cause}."
            raise WorkbenchError(without_passwords(message)) from None

    def _records(self, db: Database, query: str) -> Iterator[dict[str, Any]]:
        try:
            yield from db.records(query)
        except WorkbenchError as error:
            raise WorkbenchError(f"[oracles.{self.oracle.projection}]: {error}") from None

    def checkpoint_in(self, db: Database) -> int | None:
        """Return the position that production has reached now, if the oracle names one."""
        setting = self.oracle.checkpoint
        if setting is None:
            return None
        if not self.store.layout.position:
            raise WorkbenchError(f"[oracles.{self.oracle.projection}]: a `checkpoint` needs a store with positions.")
        if isinstance(setting, int) or setting.isdecimal():
            return int(setting)
        values = [value for record in self._records(db, setting) for value in record.values()]
        if len(values) != 1 or not str(values[0]).isdigit():
            raise WorkbenchError(f"[oracles.{self.oracle.projection}]: `checkpoint` must give exactly one position.")
        return int(values[0])

    def _answer(self, record: dict[str, Any], where: str) -> Answer:
        record = {name.lower() if name.lower() in OWN_COLUMNS else name: it for name, it in record.items()}
        if record.get("key") in (None, "") or not (self.oracle.columns or "state" in record):
            shape = (
                "a column named `key`, which is neither null nor empty" if self.oracle.columns else '"key" and "state"'
            )
            raise WorkbenchError(f"{where}: each row needs {shape}.")
        key = record.pop("key")  # a stream's id that is stored as bytes is shown in hexadecimal
        key, name = (
            key.hex() if isinstance(key, bytes) else plain_key(key),
            record.pop("projection", None) or self.oracle.projection,
        )
        if name is None:
            if len(self.project.projections) != 1:
                raise WorkbenchError(f"{where}: say which projection the row is for, in a field `projection`.")
            name = self.project.projections[0].name
        _check_projection(self.project, str(name), where)
        if self.oracle.columns and not record:
            raise WorkbenchError(f"{where}: there is nothing to compare besides `key`.")
        return name, key, plain(record) if self.oracle.columns else record["state"]
