"""Rewriting rows one for one, in short transactions, while the application goes on writing."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from workbench.findings import Fault
from workbench.migration import preflight
from workbench.migration.history import Record
from workbench.migration.load_plan import PlanLoader
from workbench.migration.plan import Plan
from workbench.migration.saved_rows import SavedRows
from workbench.migration.strategy import Strategy, not_as_written, require_as_planned
from workbench.migration.undo import Undo
from workbench.stores.sql import sa
from workbench.stores.sql.database import Busy
from workbench.stores.sql.expressions import parameter
from workbench.workers.progress import progress


class Batched(Strategy):
    """Changes the type, version, payload and metadata of rows. An interrupted run goes on where it stopped."""

    renumbers = False
    if_interrupted = "The store is readable. Run the command again to finish, or `wb rollback` to undo what was done."

    def check(self) -> Iterator[Fault]:
        yield from preflight.owner_refusals(self.store, renumbers=False)
        yield from preflight.table_refusals(self.store, self.store.layout.table, {"UPDATE"})

    def missing_privileges(self) -> list[str]:
        return preflight.missing_privileges(self.store, ["UPDATE"])

    def _apply(self, plan: Plan, attached: str | None, details: dict[str, Any]) -> Record:
        record = self.history.latest_migration()
        if not record or record.state != "running":
            with self.db.transaction():
                record = self.history.begin("migrate", self.author, details)
                Undo(self.store, record).create()
        undo = Undo(self.store, record)
        loader, save_originals = PlanLoader(plan, undo, attached), undo.save_originals()
        new = {name: undo.expected(name, dict(undo.events.c.items())) for name in self.store.content_columns}
        update = self.db.compile(self._update(undo).values(new))

        def migrate(**batch: int) -> None:
            loader.load(**batch)
            self.db.run(save_originals, **batch)
            require_as_planned(loader, **batch)
            self.db.run(update, **batch)
            if not loader.finds_new(**batch):
                raise not_as_written()

        self._in_batches("Migrating", migrate, loader.offset + 1, loader.offset + plan.rows)
        saved, snapshots = SavedRows(self.store, record), iter(plan.snapshots if self.store.layout.snapshots else ())
        while some := list(islice(snapshots, 200)):
            with self.db.transaction():
                saved.change_snapshots(some)
            self.db.let_writers_in()
        return record

    def rollback(self, record: Record) -> Counter[str]:
        db, undo, counts = self.db, Undo(self.store, record, self.options.keep_changes), Counter[str]()
        before, after = undo.before, undo.after
        with db.transaction():
            own = self._begin_rollback(record, undo)
        lock = db.compile(sa.select(after.c.wb_n).where(undo.was, undo.in_batch).with_for_update(of=undo.events))
        originals = {name: undo.originals[name] for name in self.store.content_columns}
        update = db.compile(self._update(undo).values(originals).where(before.c.wb_n == after.c.wb_n))
        disturbed, not_restored = undo.disturbed(), undo.not_restored()
        first, last = parameter("first"), parameter("last")
        deletes = [db.compile(table.delete().where(table.c.wb_n.between(first, last))) for table in (before, after)]

        def restore(**batch: int) -> None:
            db.all(lock, **batch)
            if self.options.keep_changes and (changed := [row[3] for row in db.all(disturbed, **batch)]):
                counts["changed_rows_kept"] += undo.forget(after.c.wb_n.in_(changed))
            self.require_undisturbed(disturbed, **batch)
            db.run(update, **batch)
            self._require_restored(not_restored, **batch)
            for delete in deletes:
                db.run(delete, **batch)

        ((low, high),) = db.all(sa.select(sa.func.min(after.c.wb_n), sa.func.max(after.c.wb_n)))
        self._in_batches("Rolling back", restore, low or 1, high or 0)
        with db.transaction():
            counts += SavedRows(self.store, record).restore("snapshots")
            self._end_rollback(record, own, undo, counts)
        return counts

    def _update(self, undo: Undo) -> "sa.Update":
        return undo.events.update().prefix_with(self.db.on_conflict).where(undo.was, undo.in_batch)

    def _in_batches(self, label: str, work: Callable[..., None], first: int, last: int) -> None:
        """Run each batch of row numbers in a transaction of its own, and leave the application room between them."""
        size, indexed = self.options.batch_size, self.store.key in self.store.unique_keys
        with progress(label, last - first + 1) as advance:
            for start in range(first, last + 1, size):
                for attempts_left in reversed(range(3)):
                    try:
                        with self.db.transaction():
                            if indexed:  # the undo tables have no statistics yet, and a guess may scan every event
                                self.db.prefer_indexes()
                            work(first=start, last=start + size - 1)
                        break
                    except Busy:
                        if not attempts_left:
                            raise
                advance(size)
                time.sleep(self.options.throttle)
                if not self.options.offline:
                    self.db.let_writers_in()
