"""Rewriting rows one for one, in short transactions, while the application goes on writing."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from workbench.errors import WorkbenchError
from workbench.migration.dependants import Triggers, Write, suspended
from workbench.migration.history import Record
from workbench.migration.load_plan import PlanLoader
from workbench.migration.plan import Plan
from workbench.migration.saved_rows import SavedRows
from workbench.migration.snapshots import SnapshotChange
from workbench.migration.strategy import Strategy, not_as_written, require_as_planned, require_undisturbed
from workbench.migration.undo import Undo
from workbench.results.findings import Fault
from workbench.stores.sql import sa
from workbench.stores.sql.database import Busy, Query
from workbench.stores.sql.expressions import parameter
from workbench.workers.progress import progress

_ATTEMPTS = 3  # to get a batch's lock
_SNAPSHOTS_AT_ONCE = 200


class Batched(Strategy):
    """Changes the kind, payload, metadata and time of rows. An interrupted run goes on where it stopped."""

    renumbers = False
    _sets_times = False  # known before the first write

    @cached_property
    def _on_events(self) -> Triggers:
        return self._triggers(Write.to_events(self.store, renumbers=False, sets_times=self._sets_times))

    def _apply(self, plan: Plan, attached: str | None, details: dict[str, Any]) -> Record:
        self._sets_times = plan.columns.sets_times
        record = self.history.latest_migration()
        if not record or record.state != "running":
            with self.db.transaction():
                record = self.history.begin("migrate", self.author, details)
                Undo(self.store, record).create()
        self.has_begun = True
        try:
            self._rewrite_rows(record, plan, attached)
        except (Fault, WorkbenchError):
            with suppress(WorkbenchError):
                self._abandon_if_empty(record)
            raise
        self.change_snapshots(record, plan.snapshots if self.store.layout.snapshots else ())
        return record

    def _rewrite_rows(self, record: Record, plan: Plan, attached: str | None) -> None:
        undo = Undo(self.store, record)
        loader = PlanLoader(plan, undo, attached)
        save_originals = undo.save_originals()
        update = self._write_planned(undo)

        def migrate(**batch: int) -> None:
            loader.load(**batch)
            self.db.run(save_originals, **batch)
            require_as_planned(loader, **batch)
            self.db.run(update, **batch)
            if not loader.finds_new(**batch):
                raise not_as_written()
            if self._on_events.firing:
                self._note_what_triggers_set(record, undo.altered_columns(**batch))

        self._in_batches("Migrating", migrate, loader.offset + 1, loader.offset + plan.rows)

    def _write_planned(self, undo: Undo) -> Query:
        new = {name: undo.expected(name, dict(undo.events.c.items())) for name in undo.written_columns}
        return self.db.compile(self._update(undo).values(new))

    def _note_what_triggers_set(self, record: Record, altered: list[str]) -> None:
        """A rollback must not take what our own update has set off, such as `updated_at`, for somebody's change."""
        if not set(altered) <= set(self.store.further_columns):
            raise not_as_written()
        if altered:
            known = record.details.get("set_by_triggers", [])
            self.history.update(record, record.state, set_by_triggers=sorted({*known, *altered}))

    def _abandon_if_empty(self, record: Record) -> None:
        """Leave no unfinished migration behind that has changed nothing."""
        with self.db.transaction():
            undo = Undo(self.store, record)
            if self.db.any(undo.before) or record.details.get("saved"):
                return
            undo.drop()
            self.history.update(record, "abandoned")
        self.has_begun = False

    def change_snapshots(self, record: Record, changes: Iterable[SnapshotChange]) -> None:
        """Upcast or delete snapshots, a few in each transaction."""
        saved = SavedRows(self.store, record)
        waiting = iter(changes)
        while some := list(islice(waiting, _SNAPSHOTS_AT_ONCE)):
            with self.db.transaction(), self.writing_pointers():
                saved.change_snapshots(some)
            self.db.let_writers_in()

    def rollback(self, record: Record) -> Counter[str]:
        undo = Undo(self.store, record, self.options.keep_changes)
        self._sets_times = undo.sets_times
        with self.db.transaction(), self.writing_pointers():
            own = self._begin_rollback(record, undo)
        counts = self._restore_rows(record, undo)
        with self.db.transaction(), self.writing_pointers():
            counts += SavedRows(self.store, record).restore("snapshots")
            self._end_rollback(record, own, undo, counts)
        return counts

    def _restore_rows(self, record: Record, undo: Undo) -> Counter[str]:
        db = self.db
        after = undo.after
        lock = undo.lock_rows()
        originals = {name: undo.originals[name] for name in undo.written_columns}
        update = db.compile(self._update(undo).values(originals).where(undo.before.c.wb_n == after.c.wb_n))
        disturbed = undo.disturbed()
        not_restored = undo.not_restored(apart_from=self.store.further_columns if self._on_events.firing else ())
        bounds = parameter("first"), parameter("last")
        deletes = [db.compile(table.delete().where(table.c.wb_n.between(*bounds))) for table in (undo.before, after)]
        counts = Counter[str]()

        def restore(**batch: int) -> None:
            db.all(lock, **batch)
            if self.options.keep_changes:
                changed = [number for _, _, _, number in db.all(disturbed, **batch)]
                if changed:
                    counts["changed_rows_kept"] += self._keep(record, undo, changed)
            require_undisturbed(undo, disturbed, **batch)
            db.run(update, **batch)
            self._require_restored(not_restored, **batch)
            for delete in deletes:
                db.run(delete, **batch)

        self._in_batches("Rolling back", restore, *undo.numbers())
        return counts

    def _keep(self, record: Record, undo: Undo, numbers: list[int]) -> int:
        """Leave rows as they are. Those of a repair go on record, so that it does not get them a second time."""
        if "repair" in record.details:
            self.history.update(record, record.state, kept=[*record.details.get("kept", ()), *undo.keys(numbers)])
        return undo.forget(undo.after.c.wb_n.in_(numbers))

    def _update(self, undo: Undo) -> "sa.Update":
        return undo.events.update().prefix_with(self.db.on_conflict).where(undo.at_old_key, undo.in_batch)

    def _in_batches(self, label: str, work: Callable[..., None], first: int, last: int) -> None:
        """Run each batch of row numbers in a transaction of its own, and leave the application room between them."""
        size = self.options.batch_size
        with progress(label, last - first + 1) as advance:
            for start in range(first, last + 1, size):
                self._in_a_transaction(work, first=start, last=start + size - 1)
                advance(size)
                time.sleep(self.options.throttle)
                if not self.options.offline:
                    self.db.let_writers_in()

    def _in_a_transaction(self, work: Callable[..., None], **batch: int) -> None:
        is_indexed = self.store.key in self.store.unique_keys
        advice_to_suspend = self._on_events.suspended
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                with self.db.transaction(), suspended(self.db, advice_to_suspend):
                    if is_indexed:  # the undo tables have no statistics yet, and a guess may scan every event
                        self.db.prefer_indexes()
                    work(**batch)
                return
            except Busy:
                if not attempts_left:
                    raise
