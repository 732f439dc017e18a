"""Loading a plan into a migration's `after` table, and comparing the events with what the plan expects of them.

Where the store can attach the plan's file, it does both by itself. That is several times faster than through Python.
"""

from contextlib import closing
from itertools import zip_longest
from typing import Any

from workbench.events import Kind, time_by_value
from workbench.json_values import codec
from workbench.migration.plan import Plan, in_schema
from workbench.migration.undo import NUMBERS, Undo, labelled
from workbench.stores.sql import sa
from workbench.stores.sql.database import Query
from workbench.stores.sql.expressions import Expression, constant, parameter


class PlanLoader:
    """Loads a plan by batches, each from a `first` to a `last` number. `attached` is the plan's schema in the store."""

    def __init__(self, plan: Plan, undo: Undo, attached: str | None) -> None:
        db = undo.db
        self.plan = plan
        self.undo = undo
        self._attached = attached
        self.offset = 0
        if not undo.renumbers:  # numbers go on after those of an interrupted run, or of an earlier round
            self.offset = db.one(sa.select(sa.func.max(undo.after.c.wb_n))) or 0

        changes = in_schema(plan.changes, attached) if attached else plan.changes
        values = self._values_for_after(changes)
        rows = labelled(values).where(self.in_batch(changes))
        self._columns = list(values)
        self._load = db.insertion(undo.after, rows) if attached else plan.db.compile(rows)
        self.finds_old = _RowCheck(self, attached, new=False)
        self.finds_new = _RowCheck(self, attached, new=True)

    def _values_for_after(self, changes: "sa.Table") -> dict[str, Expression]:
        """Return what each column of `after` is loaded from."""
        names = ["part", *self.undo.written_fields]
        if self.undo.renumbers:
            names += [*NUMBERS, "event_id"]
        names += self.plan.move_columns

        values: dict[str, Expression] = {"wb_n": changes.c.n + constant(self.offset)}
        values |= {f"wb_{name}": changes.c[name] for name in names}
        values |= {f"wb_key{index}": changes.c[name] for index, name in enumerate(self.plan.key_columns)}
        return values

    def in_batch(self, changes: "sa.Table") -> Expression:
        """Return the condition for a batch's rows of the plan."""
        return changes.c.n.between(parameter("first") - self.offset, parameter("last") - self.offset)

    def load(self, **batch: int) -> None:
        """Add a batch's rows to `after`."""
        if self._attached:
            self.undo.db.run(self._load, **batch)
        else:
            self.undo.db.load(self.undo.after_name, self._columns, self.plan.db.each(self._load, **batch))


class _RowCheck:
    """Tells whether a batch's rows are still what the plan was made from, or with `new` what it makes of them."""

    def __init__(self, loader: PlanLoader, attached: str | None, new: bool) -> None:
        undo = loader.undo
        self._new = new
        self._db = undo.db
        self._plan_db = loader.plan.db
        content = undo.store.content(undo.events)
        if undo.sets_times:
            content.append(undo.store.value(undo.events, undo.store.layout.recorded_at))

        self._expected = self._compile_expected(loader)
        self._found = self._compile_found(undo, content)
        self._any_other_bytes = self._compile_comparison(loader, attached, content) if attached else None

    def _compile_expected(self, loader: PlanLoader) -> Query:
        changes = loader.plan.changes
        wanted, planned = self._planned(loader, changes)
        return self._plan_db.compile(sa.select(*wanted).where(*planned).order_by(changes.c.n, changes.c.part))

    def _compile_found(self, undo: Undo, content: list[Expression]) -> Query:
        after = undo.after.c
        found = sa.select(*content).where(undo.in_batch, undo.at_new_key if self._new else undo.at_old_key)
        if undo.renumbers:
            found = found.where(after.wb_stream.is_not(None), after.wb_parts > 0 if self._new else after.wb_part == 0)
        return self._db.compile(found.order_by(after.wb_n, after.wb_part))

    def _compile_comparison(self, loader: PlanLoader, attached: str, content: list[Expression]) -> Query:
        """Compile a query with which the store itself finds a row whose bytes are not the plan's."""
        plan = loader.plan
        undo = loader.undo
        changes = in_schema(plan.changes, attached)
        wanted, planned = self._planned(loader, changes)
        key = ["position"] if self._new and undo.renumbers else plan.key_columns
        on = sa.and_(*(undo.events.c[name] == changes.c[in_plan] for name, in_plan in zip(plan.key, key, strict=True)))
        # `coalesce` keeps a column's affinity from making "1.10" equal to 1.1.
        same = [
            self._db.same(sa.func.coalesce(stored, None), value) for stored, value in zip(content, wanted, strict=True)
        ]
        rows = sa.select(constant(1)).select_from(changes.outerjoin(undo.events, on))
        return self._db.compile(rows.where(*planned, ~sa.and_(*same)).limit(1))

    def _planned(self, loader: PlanLoader, changes: "sa.Table") -> tuple[list[Expression], list[Expression]]:
        """Return the content to expect, and the conditions. A row that only moves has no stream and no content."""
        parts = loader.undo.written_fields
        old: list[Expression] = [changes.c[f"old_{part}"] for part in parts]
        new: list[Expression] = [sa.func.coalesce(changes.c[part], changes.c[f"old_{part}"]) for part in parts]
        which = changes.c.parts > 0 if self._new else changes.c.part == 0
        return new if self._new else old, [loader.in_batch(changes), changes.c.stream.is_not(None), which]

    def __call__(self, **batch: int) -> bool:
        if self._any_other_bytes and not self._db.one(self._any_other_bytes, **batch):
            return True
        with closing(self._db.each(self._found, **batch)) as found:
            return all(
                left == right or (left and right and _by_value(*left) == _by_value(*right))
                for left, right in zip_longest(found, self._plan_db.each(self._expected, **batch))
            )


def _by_value(type: str, version: Any, data: bytes, metadata: bytes | None, time: Any = None) -> tuple[Any, ...]:
    """A JSON column may reorder keys, and a version may be stored as text or as a number."""
    try:
        version = Kind(type, version)
    except ValueError:
        version = "" if version is None else str(version)
    return type, version, codec.canonical(data), metadata and codec.canonical(metadata), time_by_value(time)
