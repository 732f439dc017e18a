"""Opening a store by its own history: for `rollback`, `prune` and `history`, which must work without the project."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.migration.history import HISTORY, History, Record
from workbench.stores.layout import POINTERS, Layout, Pointer
from workbench.stores.mapping import configured, find_layout
from workbench.stores.opening import NOT_IN_PLACE, is_log_file
from workbench.stores.own_copies import settings_for_table
from workbench.stores.recorded_layout import restored
from workbench.stores.source import Source
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.table import EventTable

_DECLARATIONS = (*POINTERS, "ignore", "suspend", "counter")


class StoreOnRecord:
    """An event table with a history. Today's configuration may be gone, or no longer fit it."""

    def __init__(self, db: Database, config: Config) -> None:
        self.db = db
        self._config = config
        self._today: Layout | WorkbenchError
        try:
            self._today = find_layout(db, config.layout)
        except WorkbenchError as error:
            self._today = error
        self.history = History(EventTable(db, Layout(table=self._event_table())))

    def _event_table(self) -> str:
        if self._config.layout.table:
            return self._config.layout.table
        if isinstance(self._today, Layout):
            history = History(EventTable(self.db, self._today))
            if self._config.file or history.records():
                return self._today.table

        on_record = list(self._tables_on_record())
        if len(on_record) == 1:
            return on_record[0]
        if on_record:
            tables = ", ".join(on_record)
            raise WorkbenchError(f"{self.db.shown} has a history for {tables}. Choose one as `table` under [layout].")
        if isinstance(self._today, Layout):
            return self._today.table
        self._refuse_lost_table()
        raise self._today

    def _refuse_lost_table(self) -> None:
        for name in self.db.tables_named(HISTORY):
            for table in History(EventTable(self.db, Layout(table=name))).of_lost_tables():
                raise WorkbenchError(
                    f"{name} is about the table {table}, which is gone. "
                    "If it was renamed, set the new name as `table` under [layout]."
                )

    def _tables_on_record(self) -> Iterator[str]:
        """Beside a table that is recognized, only its own schema counts. Another may be another tenant's."""
        histories = self.db.tables_named(HISTORY)
        if isinstance(self._today, Layout):
            histories = [self.db.beside(self._today.table, HISTORY)]
        for name in histories:
            prefix = name.removesuffix(HISTORY)
            tables = History(EventTable(self.db, Layout(table=name))).of_all_tables()
            yield from (prefix + table for table in tables if self.db.columns(prefix + table))

    def as_of(self, record: Record) -> Source:
        """Return the store in the layout that a migration has had, with what the configuration has declared since."""
        if "layout" not in record.details:  # a record of format 1 or 2
            if isinstance(self._today, WorkbenchError):
                raise self._today
            return Source(self.db, self._today)

        then = restored(record.details["layout"])
        if not self.db.same_table(then.table, self.history.events):
            then = replace(then, table=self.history.events)
        today = self._declared_today(then)
        layout = replace(
            then.as_now(self.db),
            ignore=tuple(dict.fromkeys(then.ignore + today.ignore)),
            suspend=tuple(dict.fromkeys(then.suspend + today.suspend)),
            understood=tuple(dict.fromkeys(then.understood + today.understood)),
            counter=today.counter or then.counter,
        )
        for role in POINTERS:
            layout = replace(layout, **{role: self._pointers(role, then, today)})  # type: ignore[arg-type]
        return Source(self.db, layout)

    def _declared_today(self, then: Layout) -> Layout:
        if isinstance(self._today, Layout) and self.db.same_table(self._today.table, then.table):
            return self._today
        given = self._config.layout.given
        return configured(Layout(), {key: given[key] for key in _DECLARATIONS if key in given})

    def _pointers(self, role: str, then: Layout, today: Layout) -> tuple[Pointer, ...]:
        """Return the pointers that the migration has moved, as far as they are still there, and the new ones."""
        listed = [pointer for pointer in getattr(today, role) or () if self.db.columns(pointer.table)]
        moved = [pointer for pointer in getattr(then, role) or () if self._still_applies(pointer, listed)]
        new = [pointer for pointer in listed if not any(self._overlap(pointer, old) for old in moved)]
        return (*moved, *new)

    def _still_applies(self, pointer: Pointer, listed: list[Pointer]) -> bool:
        """A recorded pointer goes with its table, or when it no longer fits a table that is `listed` anew."""
        is_listed_anew = any(self.db.same_table(pointer.table, other.table) for other in listed)
        return bool(self.db.columns(pointer.table)) and (self._fits(pointer) or not is_listed_anew)

    def _fits(self, pointer: Pointer) -> bool:
        return pointer.columns <= self.db.columns(pointer.table).keys()

    def _overlap(self, one: Pointer, other: Pointer) -> bool:
        """Tell whether two pointers may be about the same value, which must not be moved twice."""
        if one.column != other.column or not self.db.same_table(one.table, other.table):
            return False
        others = {name: text.lower() for name, text in other.where}
        return all(others.get(name, text.lower()) == text.lower() for name, text in one.where)


@contextmanager
def open_on_record(config: Config, writable: bool = False) -> Iterator[StoreOnRecord]:
    """Open the configured store, and find the event table that its history is about."""
    location = config.required_store()
    if is_log_file(location):
        raise WorkbenchError(NOT_IN_PLACE)
    with connect(location, writable=writable) as db:
        if config.store_may_be_copy(writable):
            config = msgspec.structs.replace(config, layout=settings_for_table(db, config.layout, writable))
        yield StoreOnRecord(db, config)
