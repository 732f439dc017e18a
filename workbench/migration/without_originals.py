"""Rewriting rows one for one so that nothing is left of what they held."""

from collections import Counter
from typing import Any

from workbench.errors import WorkbenchError
from workbench.migration.batched import Batched
from workbench.migration.history import OVERWRITE, Record, drop_ours
from workbench.migration.load_plan import PlanLoader
from workbench.migration.plan import Plan
from workbench.migration.strategy import not_as_written, require_as_planned
from workbench.migration.undo import ALL_ROWS, Undo


class WithoutOriginals(Batched):
    """Writes all rows in one transaction, since a run that stopped half way would no longer know what it had erased.

    `wb_after_N` carries the new content to the server, and goes with the same transaction. There is no `wb_before_N`.
    """

    def _apply(self, plan: Plan, attached: str | None, details: dict[str, Any]) -> Record:
        records = []

        def overwrite() -> None:
            record = self.history.begin(OVERWRITE, self.author, {**details, "rows": plan.rows})
            self._replace_content(Undo(self.store, record), plan, attached)
            records.append(record)

        self._in_a_transaction(overwrite)
        self.has_begun = True
        return records[-1]

    def _replace_content(self, undo: Undo, plan: Plan, attached: str | None) -> None:
        undo.create_after()
        loader = PlanLoader(plan, undo, attached)
        loader.load(**ALL_ROWS)
        self.db.all(undo.lock_rows(), **ALL_ROWS)
        require_as_planned(loader, **ALL_ROWS)
        self.db.run(self._write_planned(undo), **ALL_ROWS)
        if not loader.finds_new(**ALL_ROWS):
            raise not_as_written()
        drop_ours(self.db, undo.after_name)

    def rollback(self, record: Record) -> Counter[str]:
        raise WorkbenchError("An overwrite saves no originals, so it cannot be undone.")
