"""The triggers and foreign keys that a rewrite's statements meet, and switching them off for one transaction."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.stores.layout import Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialect import REWRITING, ForeignKey, Trigger
from workbench.stores.sql.expressions import cast
from workbench.stores.table import EventTable


class Write(NamedTuple):
    """What a rewrite does to one table."""

    table: str
    statements: frozenset[str]  # of INSERT, UPDATE and DELETE
    columns: frozenset[str]  # that get other values
    is_of_rollback: bool = False  # only a later rollback may do this, so it is never taken back

    @classmethod
    def to_events(cls, store: EventTable, renumbers: bool, moves: bool = False, sets_times: bool = False) -> "Write":
        """Renumbered rows are taken out and put back, which stands for an update."""
        layout = store.layout
        generated = [name for name, column in store.columns.items() if column.generated]
        columns = {*store.content_columns, *generated}
        statements = {"UPDATE"}
        if renumbers:
            columns.update(filter(None, [layout.position, layout.sequence]))
        if sets_times:
            columns.add(str(layout.recorded_at))
        if moves:
            columns.update(layout.stream_id)
        # An update that moves a row to another partition is a delete and an insert too.
        if renumbers or mentions(store.db.relation(layout.table).partition_key, store.content_columns):
            statements |= {"INSERT", "DELETE"}
        return cls(layout.table, frozenset(statements), frozenset(columns))

    @classmethod
    def to_pointer(cls, pointer: Pointer, statements: Iterable[str] = ("INSERT", "UPDATE", "DELETE")) -> "Write":
        """Describe what is done to a table of heads, snapshots or checkpoints."""
        columns = filter(None, [pointer.column, pointer.state, pointer.type])
        return cls(pointer.table, frozenset(statements), frozenset(columns))

    def fires(self, trigger: Trigger) -> list[str]:
        """List the statements that would fire a trigger."""
        statements = self.statements & trigger.events
        if trigger.columns and trigger.columns.isdisjoint(self.columns):
            statements -= {"UPDATE"}
        return sorted(statements)


def mentions(sql: str, columns: Iterable[str]) -> bool:
    """Tell whether some SQL names any of these columns."""
    return any(re.search(rf"(?i)\b{re.escape(name)}\b", sql) for name in columns)


class Triggers(NamedTuple):
    """The triggers and rules that a write would fire."""

    suspended: list[Trigger]
    firing: list[Trigger]

    @classmethod
    def of(cls, store: EventTable, write: Write, renumbers: bool) -> "Triggers":
        """Sort a write's triggers into suspended and firing ones, by what the layout says."""
        found = cls([], [])
        puts_rows_back = renumbers and write.table == store.layout.table
        for trigger in filter(write.fires, store.db.triggers(write.table)):
            is_off = is_declared_off(store, trigger) or (puts_rows_back and _would_see_new_events(store, trigger))
            (found.suspended if trigger.suspend_sql and is_off else found.firing).append(trigger)
        return found


def is_declared_off(store: EventTable, trigger: Trigger) -> bool:
    """Tell whether the user has said that a trigger is not for a rewrite's statements."""
    return trigger.name in store.layout.suspend or REWRITING in trigger.suspend_sql


def _would_see_new_events(store: EventTable, trigger: Trigger) -> bool:
    """Renumbered rows are not new events, unless `ignore` names a trigger that is only for inserts."""
    is_wanted = trigger.events == {"INSERT"} and trigger.name in store.layout.ignore
    return "INSERT" in trigger.events and not is_wanted


@contextmanager
def suspended(db: Database, things: Iterable[Trigger | ForeignKey]) -> Iterator[None]:
    """Switch triggers or keys off inside a transaction. Other sessions never see that, and a failure undoes it."""
    switches = list({(thing.suspend_sql, thing.resume_sql): None for thing in things if thing.suspend_sql})
    for suspend, _ in switches:
        db.run(suspend)
    yield
    for _, resume in switches:
        db.run(resume)


@contextmanager
def foreign_keys_kept(store: EventTable) -> Iterator[None]:
    """Let rows that others point at be taken out for a block, and require that each is there again after it."""
    db = store.db
    keys = used_foreign_keys(store, store.layout.table)
    before = [len(orphans(db, key.table, key.columns, store.layout.table)) for key in keys]
    with suspended(db, keys):
        yield
        for key, count in zip(keys, before, strict=True):
            if len(orphans(db, key.table, key.columns, store.layout.table)) > count:
                raise WorkbenchError(f"Rows of {key.table} would point at no event, so nothing was committed.")


def used_foreign_keys(store: EventTable, table: str) -> list[ForeignKey]:
    """List the foreign keys by which some row points at a table, or may."""
    db = store.db

    def is_used(key: ForeignKey) -> bool:
        if db.missing_privileges(key.table, ["SELECT"]):
            return True
        rows = db.table(key.table)
        return db.any(rows, *(rows.c[name].is_not(None) for name in key.columns))

    return list(filter(is_used, db.referrers(table)))


def orphans(db: Database, table: str, columns: dict[str, str], target: str) -> set[tuple[str, ...]]:
    """Return the values of a foreign key that point at no row of its target."""
    rows = db.table(table)
    others = db.table(target).alias()
    own = [rows.c[name] for name in columns]
    found = sa.exists().where(*(rows.c[here] == others.c[there] for here, there in columns.items())).correlate(rows)
    query = sa.select(*(cast(value, "text") for value in own)).where(*(value.is_not(None) for value in own), ~found)
    return set(db.all(query.distinct()))
