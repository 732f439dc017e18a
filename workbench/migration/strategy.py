"""What the two ways to rewrite a table have in common. `batched.py` and `renumbering.py` are the two.

Each original is saved in the transaction that changes it, and each change is read back before it commits.
"""

from abc import ABC, abstractmethod
from collections import Counter
from contextlib import AbstractContextManager, closing
from typing import Any, ClassVar

import msgspec

from workbench.errors import WorkbenchError
from workbench.migration.dependants import Triggers, Write, suspended
from workbench.migration.history import Author, History, Record
from workbench.migration.load_plan import PlanLoader
from workbench.migration.plan import Plan
from workbench.migration.saved_rows import SavedRows
from workbench.migration.snapshots import snapshots_from
from workbench.migration.undo import ALL_ROWS, Undo
from workbench.results.findings import Code, Fault, Findings, Refusal
from workbench.stores.recorded_layout import recorded
from workbench.stores.source import Source
from workbench.stores.sql.database import Query, Rejected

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
CHANGED_SINCE = Code(
    "changed-since-migration",
    "A migrated row was changed or deleted afterwards, and a rollback would undo that too.",
    "Pass `--keep-changes` to leave such rows as they are, or put them back: `wb history --export FILE` shows how.",
)


class BatchOptions(msgspec.Struct, frozen=True):
    """How a rewrite shares the store with the application."""

    batch_size: int = 1000
    throttle: float = 0.0  # seconds to rest after each batch
    lock_timeout: float = 5.0
    offline: bool = False  # the user's word that writers and followers are stopped
    keep_changes: bool = False  # a rollback leaves what was changed or erased since the migration as it is


class Strategy(ABC):
    """A way to apply a plan to a table, be it a copy's or the real one, and to undo that."""

    renumbers: ClassVar[bool]

    def __init__(self, store: Source, options: BatchOptions, author: Author) -> None:
        self.store = store
        self.db = store.db
        self.options = options
        self.author = author
        self.history = History(store)
        self.has_begun = False  # whether a migration is on record that is not finished

    def apply(self, plan: Plan, details: dict[str, Any]) -> Record:
        """Apply a plan, and return the migration's record. If its state is `running`, the caller must `finish`."""
        self.history.drop_leftovers()
        details = {**details, "key": list(plan.key), "renumbers": self.renumbers, "layout": recorded(self.store.layout)}
        if plan.move_columns:
            details["moves"] = True
        if plan.columns.sets_times:
            details["sets_times"] = True
        try:
            with self.db.attach(plan.db.location) as attached:
                return self._apply(plan, attached, details)
        except Rejected as error:
            raise Fault(COLUMN_CANNOT_HOLD, error.reason) from None

    @abstractmethod
    def _apply(self, plan: Plan, attached: str | None, details: dict[str, Any]) -> Record: ...

    def finish(self, record: Record, **details: Any) -> None:
        """Record that a migration is done."""
        self.history.update(record, "done", rows=self.db.count(Undo(self.store, record).before), **details)
        self.has_begun = False

    @abstractmethod
    def rollback(self, record: Record) -> Counter[str]:
        """Restore a migration's original rows, and count what else was moved."""

    def _triggers(self, write: Write) -> Triggers:
        return Triggers.of(self.store, write, self.renumbers)

    def writing_pointers(self) -> AbstractContextManager[None]:
        """Switch off what [layout] suspends on the tables of heads, snapshots and checkpoints."""
        writes = [Write.to_pointer(pointer) for _, pointer in self.store.layout.pointers]
        return suspended(self.db, [trigger for write in writes for trigger in self._triggers(write).suspended])

    def _begin_rollback(self, record: Record, undo: Undo) -> Record:
        if record.state == "rolling back":
            return [earlier for earlier in self.history.records() if earlier.action == "rollback"][-1]
        self.history.update(record, "rolling back")
        if record.details.get("repair"):  # snapshots taken since then are of the repaired events
            wrong = list(snapshots_from(self.store, undo.first_changes()))
            SavedRows(self.store, record).delete_snapshots(wrong)
        details = {"migrations": [record.number], "rows": self.db.count(undo.before), "steps": record.details["steps"]}
        return self.history.begin("rollback", self.author, details)

    def _end_rollback(self, record: Record, own: Record, undo: Undo, counts: dict[str, int]) -> None:
        undo.drop()
        SavedRows(self.store, record).drop()
        self.history.update(record, "rolled back")
        self.history.update(own, "done", counts=counts, verdict="Restored, and read back.")
        self.has_begun = False

    def _require_restored(self, not_restored: Query, **batch: int) -> None:
        if self.db.all(not_restored, **batch):
            raise WorkbenchError("A row read back differs from its original, so it was not committed.")


def require_undisturbed(undo: Undo, disturbed: Query | None = None, **batch: int) -> None:
    """Raise `Refusal` if a row of a batch, or without one any row, is no longer as the migration has written it."""
    batch = batch or ALL_ROWS
    query = disturbed or undo.disturbed()
    with closing(undo.db.each(query, **batch)) as rows:
        if not any(rows):
            return
    message = "A migrated row has been changed or deleted since."
    if columns := undo.altered_columns(**batch):
        message += f" The changes are in {', '.join(columns)}."
    findings = Findings()
    for stream_id, position, sequence, _ in undo.db.each(query, **batch):
        findings.add(CHANGED_SINCE, message, stream_id=stream_id, position=position, sequence=sequence)
    raise Refusal(findings)


def require_as_planned(loader: PlanLoader, **batch: int) -> None:
    """Raise `Fault` unless a batch's rows are still what the plan was made from."""
    if not loader.finds_old(**batch):
        raise Fault(STORE_CHANGED, "A row was changed or deleted since the rehearsal.")


def not_as_written() -> Fault:
    """Return the fault for a row that the database has altered."""
    return Fault(COLUMN_CANNOT_HOLD, "A row read back differs from what was written, so it was not committed.")
