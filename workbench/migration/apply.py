"""The one migration: applying a plan to a table, be it a copy's or the real one.

Each original is saved in the transaction that changes it, and each change is read back before it commits.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import msgspec

from workbench.findings import Code, Fault
from workbench.migration import numbering
from workbench.migration.feed import Feed, attached
from workbench.migration.history import Author, History, Record
from workbench.migration.plan import Plan
from workbench.migration.undo import Undo
from workbench.stores.database import Busy, Rejected
from workbench.stores.store import Store
from workbench.workers.progress import progress

STORE_CHANGED = Code(
    "store-changed",
    "Rows changed between the rehearsal and the real run, or events were appended during an offline migration.",
    "Stop whatever changes them, and run again.",
)
COLUMN_CANNOT_HOLD = Code(
    "column-cannot-hold",
    "A column or a constraint would refuse or alter a value that a step gives.",
    "Widen the column or the constraint, or have the step give another value.",
)


class BatchOptions(msgspec.Struct, frozen=True):
    batch_size: int = 1000
    throttle: float = 0.0  # seconds to rest after each batch
    lock_timeout: float = 5.0
    shared: bool = True  # others may be waiting to write

    def in_turns(self, store: Store, batches: Iterable[Callable[[], None]]) -> None:
        """Run each batch in a transaction of its own, and leave the application room between them."""
        db, rested = store.db, time.monotonic()
        by_index = db.engine == "PostgreSQL" and store.key in db.unique_keys(store.layout.table)
        for batch in batches:
            for attempts_left in reversed(range(3)):
                try:
                    with db.transaction():
                        if by_index:  # the undo tables have no statistics yet, and a guess may scan every event
                            db.run("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")
                        batch()
                    break
                except Busy:
                    if not attempts_left:
                        raise
            time.sleep(self.throttle)
            # SQLite has no queue: a waiting writer polls, at first every 25 ms or less, and must find the lock free.
            if self.shared and db.engine == "SQLite" and time.monotonic() - rested > 0.06:
                time.sleep(0.03)
                rested = time.monotonic()


def apply(store: Store, plan: Plan, pace: BatchOptions, author: Author, details: dict[str, Any]) -> Record:
    """Returns the migration's record. One that renumbers is done; any other is running until `finish`."""
    history = History(store)
    record = history.latest_migration()
    details = {**details, "key": list(plan.key), "renumbers": plan.renumbers}
    try:
        with attached(store, plan):
            if plan.renumbers:
                with store.db.transaction():
                    if record and record.state == "running":
                        finish(store, record)
                    record = history.begin("migrate", author, details)
                    _renumber(Feed(plan, undo_of(store, record)), record)
                return record
            if not record or record.state != "running":
                with store.db.transaction():
                    record = history.begin("migrate", author, details)
                    undo_of(store, record).create()
            pace.in_turns(store, _batches(Feed(plan, undo_of(store, record)), pace.batch_size))
    except Rejected as error:
        raise Fault(COLUMN_CANNOT_HOLD, str(error).removeprefix(f"{store.db.shown}: ")) from None
    return record


def undo_of(store: Store, record: Record) -> Undo:
    return Undo(store, record.number, record.details["key"], record.details["renumbers"])


def finish(store: Store, record: Record, **details: Any) -> None:
    rows = store.db.one(f"SELECT count(*) FROM {undo_of(store, record).before}")
    History(store).update(record, "done", rows=rows, **details)


def _batches(feed: Feed, size: int) -> Iterator[Callable[[], None]]:
    undo, rows = feed.undo, feed.plan.rows
    db, table = undo.db, undo.store.table
    changes = ", ".join(f"{db.quote(name)} = {undo.expected(name, 'e')}" for name in undo.content_columns)

    def batch(numbers: range) -> None:
        where = feed.load(numbers)
        undo.save_originals(where)
        if not feed.finds_old(numbers):
            raise _changed_meanwhile()
        db.run(f"UPDATE {db.OR_ABORT} {table} AS e SET {changes} FROM {undo.after} a WHERE {undo.was} AND {where}")
        if not feed.finds_new(numbers):
            raise _not_as_written()

    with progress("Migrating", rows) as advance:
        for first in range(1, rows + 1, size):
            yield partial(batch, range(first, first + size))
            advance(size)


def _renumber(feed: Feed, record: Record) -> None:
    undo, plan = feed.undo, feed.plan
    db, store, position = undo.db, undo.store, plan.key[0]
    lock_everything(store)
    if store.extent() != plan.extent:
        raise Fault(STORE_CHANGED, "Events were appended since the rehearsal, so the writers are not stopped.")
    undo.create()
    feed.load()
    if db.engine == "PostgreSQL":
        db.run(f"ANALYZE {undo.after}")
    if undo.save_originals() != plan.rows:
        raise Fault(STORE_CHANGED, "Rows that were planned for are gone, or share a position.")
    if not feed.finds_old():
        raise _changed_meanwhile()
    with without_insert_triggers(store):
        # Out and in again: updating in place would collide with the rows that have yet to move.
        db.run(f"DELETE FROM {store.table} WHERE {db.quote(position)} IN (SELECT wb_key0 FROM {undo.after})")
        values = {name: undo.expected(name) for name in undo.columns}
        undo.insert(values, f"{undo.pairs} WHERE a.wb_parts > 0 ORDER BY a.wb_n, a.wb_part")
    (count, old_end), (new_count, new_end) = plan.extent, store.extent()
    gained = plan.one("SELECT sum(parts - 1) FROM changes WHERE part = 0")
    if new_count != count + gained or not feed.finds_new() or db.one(f"{undo.disturbed()} LIMIT 1") is not None:
        raise _not_as_written()
    moved: dict[str, Any] = {}
    if store.layout.other_tables:
        with closing(numbering_of(plan, new_end)) as old_to_new:
            moved = {
                "moved": numbering.move_pointers(store, old_to_new),
                "checkpoints": [*old_to_new.came_from.items()],
            }
    db.advance_counter(store.layout.table, position)
    finish(store, record, old_end=old_end, new_end=new_end, **moved)


def numbering_of(plan: Plan, new_end: int) -> numbering.Numbering:
    entries = plan.db.execute(f"SELECT {', '.join(numbering.COLUMNS)} FROM changes")
    return numbering.Numbering(entries, plan.extent[1], new_end)


def lock_everything(store: Store) -> None:
    for table in (store.layout.table, *store.layout.other_tables):
        store.db.lock_out_writers(table)


@contextmanager
def without_insert_triggers(store: Store) -> Iterator[None]:
    """Renumbered rows are not new events, so nothing may react to them. If the block fails, so does the transaction."""
    triggers = [trigger for trigger in store.db.triggers(store.layout.table) if "INSERT" in trigger.events]
    for trigger in triggers:
        store.db.run(trigger.suspend)
    yield
    for trigger in triggers:
        store.db.run(trigger.resume)


def _changed_meanwhile() -> Fault:
    return Fault(STORE_CHANGED, "A row was changed or deleted since the rehearsal.")


def _not_as_written() -> Fault:
    return Fault(COLUMN_CANNOT_HOLD, "A row read back differs from what was written, so it was not committed.")
