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
        if self.file:
            return Path(self.file).name
        return f"the {'tables' if self.tables else 'query'} of [oracles.{self.projection}]"


def configured_oracles(project: Project, against: Path | None) -> list[Oracle]:
    """Return the project's oracles. `--against` takes the place of `[oracles]`."""
    if against:
        return [Oracle(file=str(against))]
    return [_configured(project, name, settings) for name, settings in project.config.oracles.items()]


def _configured(project: Project, name: str, settings: OracleSettings) -> Oracle:
    where = f"[oracles.{name}]"
    _check_projection(project, name, where)
    sources = sum(map(bool, (settings.query, settings.file, settings.tables)))
    if sources > 1 or not (sources or settings.snapshots):
        raise WorkbenchError(f"{where} needs one of `query`, `file` and `tables`, or `snapshots = true`.")
    if settings.tables and not _tables_of(project, name):
        raise WorkbenchError(f"{where}: `tables` is for a SqlProjection.")

    root = project.config.root
    oracle = Oracle(**msgspec.structs.asdict(settings), projection=name)
    file = oracle.file and str(root / oracle.file)
    store = oracle.store and locate(oracle.store, root)
    return msgspec.structs.replace(oracle, file=file, store=store)


def _tables_of(project: Project, name: str) -> list[str]:
    return [table for projection in project.projections if projection.name == name for table in projection.table_names]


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
    return not oracle.tables or all(map(source.db.tables_named, _tables_of(project, name)))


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
        return (answer for answer in self._all_answers() if self.oracle.projection in (None, answer[0]))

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
        projection: Any = next(each for each in self.project.projections if each.name == self.oracle.projection)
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
        record = {name.lower() if name.lower() in OWN_COLUMNS else name: value for name, value in record.items()}
        self._require_key_and_state(record, where)
        key = record.pop("key")
        key = key.hex() if isinstance(key, bytes) else plain_key(key)  # as a stream's id in bytes is shown
        name = self._projection_named(record.pop("projection", None), where)
        if not self.oracle.columns:
            return name, key, record["state"]
        if not record:
            raise WorkbenchError(f"{where}: there is nothing to compare besides `key`.")
        return name, key, plain(record)

    def _require_key_and_state(self, record: dict[str, Any], where: str) -> None:
        has_key = record.get("key") not in (None, "")
        if self.oracle.columns and not has_key:
            raise WorkbenchError(f"{where}: each row needs a column named `key`, which is neither null nor empty.")
        if not self.oracle.columns and not (has_key and "state" in record):
            raise WorkbenchError(f'{where}: each row needs "key" and "state".')

    def _projection_named(self, in_row: Any, where: str) -> str:
        name = in_row or self.oracle.projection
        if name is None:
            if len(self.project.projections) != 1:
                raise WorkbenchError(f"{where}: say which projection the row is for, in a field `projection`.")
            return self.project.projections[0].name
        _check_projection(self.project, str(name), where)
        return str(name)
