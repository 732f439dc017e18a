"""Finding rebuilds on record. Each is in the history of the database that holds its tables."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from workbench.config import Config
from workbench.migration.history import HISTORY, REBUILD, History, Record
from workbench.privacy.keys import KeyStore
from workbench.stores.destination import is_same_store
from workbench.stores.layout import Layout
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.locations import locate, may_be_same
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.table import EventTable


class Rebuilt(NamedTuple):
    """A rebuild, with the history that has it."""

    history: History
    record: Record

    @property
    def after(self) -> int:
        """The number of the last record in the events' own history at that time."""
        return int(self.record.details["after"])

    @property
    def erases(self) -> bool:
        """Whether it saved no rows, since those may have held forgotten values."""
        return bool(self.record.details["erases"])

    @property
    def order(self) -> tuple[int, str, int]:
        """Sorts the rebuilds of all databases, oldest first."""
        return self.after, self.record.started_at, self.record.number


def is_usual_store(config: Config) -> bool:
    """Tell whether the events are those that the oracles' own databases follow, and not a copy of them."""
    return not config.usual_store or may_be_same(config.required_store(), config.usual_store)


def other_database(config: Config, projection: str) -> str | None:
    """Return where a projection's tables are, unless that is the events' database."""
    oracle = config.oracles.get(projection)
    if not (oracle and oracle.tables and oracle.store):
        return None
    location = locate(oracle.store, config.root)
    return None if is_same_store(location, config.required_store()) else location


@contextmanager
def histories_elsewhere(config: Config, writable: bool = False) -> Iterator[list[History]]:
    """Open the histories of rebuilds in other databases. If `writable`, no other `wb` can rewrite those meanwhile."""
    projections: dict[str, list[str]] = {}  # by database
    for name in config.oracles:
        if is_usual_store(config) and (location := other_database(config, name)):
            projections.setdefault(location, []).append(name)
    with ExitStack() as stack:
        found = []
        for location, names in projections.items():
            db = stack.enter_context(connect(location, writable=writable))
            histories = list(_histories_of(db, names))
            if histories and writable and not may_be_same(location, config.required_store()):
                stack.enter_context(db.rewrite_lock())
            found += histories
        yield found


def _histories_of(db: Database, projections: list[str]) -> Iterator[History]:
    """With no events beside them, the records are filed under the first table of their projection."""
    for name in db.tables_named(HISTORY):
        everyones = History(EventTable(db, Layout(table=name)))
        if not everyones.is_readable():
            continue
        for table, records in everyones.of_all_tables().items():
            if any(record.action == REBUILD and record.details["projection"] in projections for record in records):
                yield History(EventTable(db, Layout(table=name.removesuffix(HISTORY) + table)))


def rebuilds_in(histories: list[History]) -> list[Rebuilt]:
    """List the rebuilds that were not rolled back, oldest first."""
    found = [Rebuilt(history, record) for history in histories for record in history.rebuilds()]
    return sorted(found, key=lambda rebuilt: rebuilt.order)


def count_erasures(config: Config, events: History) -> int:
    """Return a number that grows whenever someone is forgotten, be it by `wb forget` or by the application."""
    erasures = len(events.overwrites()) if events.is_readable() else 0
    if config.keys and (keys := KeyStore(config)).exists():
        erasures += len(keys.destroyed())
    return erasures
