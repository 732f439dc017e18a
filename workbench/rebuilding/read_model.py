"""Finding the projection to rebuild, and opening its events and its tables."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from workbench.errors import WorkbenchError, did_you_mean
from workbench.migration.history import History, is_ours
from workbench.migration.preflight.obstacles import NEEDS_OFFLINE
from workbench.project import Project
from workbench.projections.sql import SqlProjection
from workbench.rebuilding.codes import PROJECTOR_UNKNOWN
from workbench.rebuilding.records import is_usual_store, other_database
from workbench.replay.oracles import Oracle, OracleReader, configured_oracles
from workbench.results.findings import Fault, refuse
from workbench.stores.opening import is_log_file
from workbench.stores.own_copies import table_is_a_copy
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.locations import may_be_same
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.sql.expressions import cast

_OFFLINE_FIX = "Let the projector catch up, stop all writers and pass `--offline`, or give the oracle a `checkpoint`."


class ReadModel(NamedTuple):
    """A projection, with production's side of it."""

    project: Project
    projection: SqlProjection
    oracle: Oracle | None  # if it has `tables = true`
    events: Source
    place: Source  # the database of the tables, with the layout under which a rebuild goes on record there

    @property
    def db(self) -> Database:
        """The database of the tables."""
        return self.place.db

    @property
    def is_beside_events(self) -> bool:
        """Whether the tables are in the events' database."""
        return self.db is self.events.db

    @property
    def is_replayed_on_another_engine(self) -> bool:
        """Whether the tables are on a server, and the replay's are in a private file."""
        return self.db.typed_columns and not self.project.config.scratch

    def checkpoint(self) -> int | None:
        """Return the last position that the projector has applied now, if its oracle says so."""
        for oracle in configured_oracles(self.project, None):
            if oracle.projection == self.projection.name:
                if oracle.checkpoint is not None and not oracle.tables:
                    raise WorkbenchError(
                        f"[oracles.{oracle.projection}] has a `checkpoint`, but does not say whether that is of the "
                        "projection's own tables. To rebuild those, give it `tables = true`."
                    )
                return OracleReader(self.project, self.events, oracle).checkpoint_in(self.db)
        return None

    def refusals_without_checkpoint(self, log: Source, offline: bool) -> Iterator[Fault]:
        """The tables are then taken to be at the end of the log. Refuse what speaks against that."""
        if not (offline or self.is_beside_events):
            message = f"The tables of {self.projection.name} are in another database, so their projector may lag."
            yield Fault(NEEDS_OFFLINE._replace(fix=_OFFLINE_FIX), message)
        for pointer in log.layout.checkpoints or ():
            rows = log.db.table(pointer.table)
            is_behind = cast(rows.c[pointer.column], "bigint") < sa.literal(log.last_position or 0)
            if log.db.any(rows, is_behind, *log.owned(rows, pointer)):
                message = f"A reader in {pointer.table} is behind the log, and may be that of {self.projection.name}."
                yield Fault(PROJECTOR_UNKNOWN, message)


@contextmanager
def open_read_model(project: Project, name: str, writable: bool) -> Iterator[ReadModel]:
    """If `writable`, no other `wb` can rewrite the events or the tables until the block ends."""
    projection = _sql_projection(project, name)
    refuse(project.faults())
    oracle = next((each for each in configured_oracles(project, None) if each.projection == name and each.tables), None)
    location = other_database(project.config, name)
    _check_stores(project, name, location)
    with ExitStack() as stack:
        events = stack.enter_context(project.open_store(writable=writable and not location))
        place = events
        if location:
            _require_no_unnamed_copy(project, name, events)
            db = stack.enter_context(connect(location, writable=writable))
            place = Source(db, replace(events.layout, table=str(projection.tables[0].fullname)))
        for db in (events.db, place.db):
            db.release()  # a long replay must not hold up the server's own upkeep
        if writable:
            stack.enter_context(events.db.rewrite_lock())
        if writable and not may_be_same(place.db.location, events.db.location):
            stack.enter_context(place.db.rewrite_lock())
        model = ReadModel(project, projection, oracle, events, place)
        _require_own_tables(model)
        _require_no_unfinished_rewrite(events)
        yield model


def _sql_projection(project: Project, name: str) -> SqlProjection:
    by_name = {projection.name: projection for projection in project.projections}
    projection = by_name.get(name)
    if isinstance(projection, SqlProjection):
        return projection
    if projection:
        raise WorkbenchError(
            f"{name} is not a SqlProjection, so it has no tables to rebuild. "
            "`wb replay --states FILE` writes its states, for you to load."
        )
    with_tables = [each.name for each in project.projections if each.table_names]
    known = f" These can be rebuilt: {', '.join(with_tables)}." if with_tables else " The project has no SqlProjection."
    raise WorkbenchError(f"There is no projection '{name}'.{did_you_mean(name, by_name) or known}")


def _check_stores(project: Project, name: str, location: str | None) -> None:
    if is_log_file(project.config.required_store()):
        raise WorkbenchError(
            "A read model is not rebuilt from a log file, which may lack the latest events. "
            "Name the database that holds the events as `store`."
        )
    if location and not is_usual_store(project.config):
        raise WorkbenchError(
            f"The tables of [oracles.{name}] follow the configured store, so they are not rebuilt from another."
        )


def _require_no_unnamed_copy(project: Project, name: str, events: Source) -> None:
    """`WB_STORE` may name production on one machine, and an anonymized copy on another."""
    if not project.config.file_names_store and table_is_a_copy(events.db):
        raise WorkbenchError(
            f"{events.shown} may be a copy that `wb copy` made, so the tables of [oracles.{name}] are not rebuilt "
            "from it. If it is the log that they follow, name it as `store` in workbench.toml."
        )


def _require_no_unfinished_rewrite(events: Source) -> None:
    history = History(events)
    record = history.latest_migration() if history.is_readable() else None
    if record and record.state in ("running", "rolling back"):
        raise WorkbenchError(
            f"Change {record.number} of the events is unfinished, so the log is half rewritten. "
            "Run its command again, or `wb rollback`, before a rebuild."
        )


def _require_own_tables(model: ReadModel) -> None:
    """A rebuild deletes every row that the replay lacks, so a table must have no other author."""
    name = model.projection.name
    authors = dict(_other_authors(model))
    for table in (table.fullname for table in model.projection.tables):
        if is_ours(model.db, table):
            raise WorkbenchError(f"{table} is one of wb's own tables, so {name} cannot be rebuilt.")
        for shared, author in authors.items():
            if model.db.same_table(table, shared):
                raise WorkbenchError(f"{table} also belongs to {author}, whose rows a rebuild of {name} would undo.")


def _other_authors(model: ReadModel) -> Iterator[tuple[str, str]]:
    """Yield the tables of this database that something else writes, each with its name."""
    config = model.project.config
    if may_be_same(model.db.location, model.events.db.location):
        layout = model.events.layout
        yield from ((table, "the event store") for table in (layout.table, *layout.other_tables))
    for other in model.project.projections:
        location = other_database(config, other.name) or model.events.db.location
        is_here = may_be_same(location, model.db.location)
        if isinstance(other, SqlProjection) and other is not model.projection and is_here:
            yield from ((table.fullname, f"the projection {other.name}") for table in other.tables)
