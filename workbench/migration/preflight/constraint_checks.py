"""Having the real database judge a rewrite or a rollback, on copies with the real constraints and triggers."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.files.private import private_folder
from workbench.migration.dependants import Triggers, Write, orphans
from workbench.migration.history import History, Record
from workbench.migration.on_copy import strategy_on_copy
from workbench.migration.plan import Plan
from workbench.migration.preflight.catalog import advice_to_suspend
from workbench.migration.preflight.obstacles import Obstacle
from workbench.migration.strategy import COLUMN_CANNOT_HOLD, STORE_CHANGED, Strategy
from workbench.migration.undo import Undo
from workbench.results.findings import Code, Fault, Refusal
from workbench.stores.source import EVERYTHING, Selection, Source
from workbench.stores.sql.database import NotOnCopies, Rejected, TriggerActs
from workbench.stores.sql.dialect import Pieces, Trigger

NO_WAY_BACK = Code(
    "no-way-back",
    "The original rows no longer fit the tables, or would not, so a rollback could not put them back.",
    "Undo that change to the tables before a rollback, or make it only after `wb prune`.",
)
_ROWS_AT_ONCE = 10_000

_Attempt = Callable[[Strategy], Iterator[Fault]]


class ConstraintResult(NamedTuple):
    """What the server has refused on the copies."""

    faults: list[Fault]
    caveat: str = ""  # a sentence on what could not be tried


def try_plan(store: Source, plan: Plan, touched: Selection, writes: list[Write], on_clones: bool) -> ConstraintResult:
    """Apply a plan to copies. If the plan was rehearsed `on_clones`, there may be nothing left to try."""
    layout = store.layout
    check = _ConstraintCheck(store, writes, plan.renumbers)
    unchecked = [name for name in store.db.unchecked_constraints(layout.table) if not layout.ignores(name)]
    if on_clones and not (unchecked or check.has_more_than_the_rows):
        return ConstraintResult([])
    needs_all = check.spans_streams or plan.pushes or (plan.renumbers and bool(layout.pointers))

    def apply(strategy: Strategy) -> Iterator[Fault]:
        plan_for_copy = copy.copy(plan)
        plan_for_copy.extent = strategy.store.extent()
        record = strategy.apply(plan_for_copy, {"steps": []})
        yield from check.new_orphans(strategy.store)
        if unchecked:
            yield from _barred_rollback(strategy, record, unchecked)

    return check.run({layout.table: store.pieces(EVERYTHING if needs_all else touched)}, apply)


def _barred_rollback(strategy: Strategy, record: Record, unchecked: list[str]) -> Iterator[Fault]:
    try:
        strategy.rollback(record)
    except Rejected as error:
        name = next((name for name in unchecked if name in error.reason), unchecked[0])
        yield Obstacle(NO_WAY_BACK, f"{name} would bar a rollback.", "To migrate anyway", "ignore", [name])


def try_rollback(store: Source, record: Record, writes: list[Write], keep_changes: bool) -> ConstraintResult:
    """Roll copies back, since a rollback in batches must not stop half way."""
    check = _ConstraintCheck(store, writes, renumbers=False)
    history = History(store)
    tables: Pieces = {name: [[]] for name in (history.name, *history.undo_tables(record))}
    migrated = Undo(store, record).rows_in_pieces(_ROWS_AT_ONCE)
    tables[store.layout.table] = [[]] if check.spans_streams else list(migrated)

    def roll_back(strategy: Strategy) -> Iterator[Fault]:
        strategy.options = replace(strategy.options, keep_changes=keep_changes)
        try:
            strategy.rollback(copy.deepcopy(record))
        except Rejected as error:
            if error.raised:
                raise
            yield no_way_back(store, error)
        else:
            yield from check.new_orphans(strategy.store)

    return check.run(tables, roll_back)


def no_way_back(store: Source, error: Rejected) -> Fault:
    """Return the fault for an original row that the database does not take."""
    return Fault(NO_WAY_BACK, f"The originals do not fit {store.layout.table} as it is now: {error.reason}")


def _as_listed(store: Source, table: str) -> str:
    """A table must be copied once, under the name that the layout has for it."""
    listed = [store.layout.table, *store.layout.other_tables]
    return next((name for name in listed if store.db.same_table(name, table)), table)


class _ConstraintCheck:
    """Runs writes on copies of the tables, and turns what the server rejects into faults."""

    def __init__(self, store: Source, writes: list[Write], renumbers: bool) -> None:
        layout = store.layout
        self._store = store
        self._renumbers = renumbers
        self._written = {name for write in writes if write.table == layout.table for name in write.columns}
        self._triggers = [trigger for write in writes for trigger in Triggers.of(store, write, renumbers).firing]
        references = [(_as_listed(store, table), columns) for table, columns in store.db.references(layout.table)]
        self._references = [(table, columns) for table, columns in references if self._written & columns.keys()]
        self._others = [*layout.other_tables, *(join.table for join in layout.joins), *dict(self._references)]
        self._old_orphans: list[set[tuple[str, ...]]] = []

    @property
    def spans_streams(self) -> bool:
        """Whether a new value could collide with a row of a stream that is not touched."""
        store = self._store
        own = {store.layout.position}, set(store.layout.stream_id)
        loose = [key for key in store.unique_keys if not any(columns <= set(key) for columns in own)]
        if any(self._written.intersection(key) for key in loose):
            return True
        return store.db.has_computed_unique_index(store.layout.table)

    @property
    def has_more_than_the_rows(self) -> bool:
        """Whether more could refuse than the constraints that each partition's copy had."""
        return bool(self._others or self._triggers) or self.spans_streams

    def run(self, tables: Pieces, attempt: _Attempt) -> ConstraintResult:
        """Make an attempt with all triggers that fire. If some cannot be tried, make one with each of them alone."""
        whole: Pieces = {name: [[]] for name in self._others}
        tables = whole | tables
        triggers = self._triggers if self._store.db.tries_triggers else []
        untried = [trigger for trigger in self._triggers if trigger not in triggers]
        try:
            try:
                faults = self._attempt(tables, triggers, attempt)
            except TriggerActs:
                faults, untried = self._attempt_each_trigger(tables, attempt)
        except NotOnCopies as reason:
            return ConstraintResult([], f"The table's constraints were not tried beforehand, since {reason}.")
        names = ", ".join(dict.fromkeys(trigger.name for trigger in untried))
        return ConstraintResult(
            faults, f"These triggers fire, and could not be tried on a copy: {names}." if names else ""
        )

    def _attempt_each_trigger(self, tables: Pieces, attempt: _Attempt) -> tuple[list[Fault], list[Trigger]]:
        faults = self._attempt(tables, [], attempt)
        untried = []
        for trigger in self._triggers:
            try:
                faults = faults or self._attempt(tables, [trigger], attempt)
            except TriggerActs:
                untried.append(trigger)
        return faults, untried

    def _attempt(self, tables: Pieces, triggers: list[Trigger], attempt: _Attempt) -> list[Fault]:
        store = self._store
        names = [trigger.name for trigger in triggers]
        with private_folder() as folder, store.db.trial(tables, names, Path(folder)) as db:
            # The real counter is not the copy's own.
            copies = Source(db, dataclasses.replace(store.layout, counter=None))
            self._old_orphans = self._orphans(copies)
            try:
                return list(attempt(strategy_on_copy(copies, self._renumbers)))
            except (NotOnCopies, Refusal):
                raise
            except (Fault, WorkbenchError) as error:
                failure: Exception = error
        if triggers:  # they are to blame only if it works without them
            return self._attempt(tables, [], attempt) or self._blame(triggers, failure)
        if not isinstance(failure, Fault):
            raise failure
        if failure.code is STORE_CHANGED:
            raise NotOnCopies("rows changed meanwhile")
        return [Fault(failure.code, failure.message)]

    def _blame(self, triggers: list[Trigger], failure: Exception) -> list[Fault]:
        rejected = failure.__context__ if isinstance(failure, Fault) else failure
        raised = rejected.raised if isinstance(rejected, Rejected) else ""
        # An error's text may quote a payload, unless it stands in the trigger as it is.
        raising = [trigger for trigger in triggers if raised and raised.replace("'", "''") in trigger.source]
        if raising:
            problem = f'raises "{raised}".'
        elif isinstance(rejected, Rejected):
            problem = f"stops the rewrite. {rejected.reason}"
        else:
            problem = "keeps a row from being what is written."
        return [advice_to_suspend(self._store, trigger, f"{trigger.name} {problem}") for trigger in raising or triggers]

    def _orphans(self, copies: Source) -> list[set[tuple[str, ...]]]:
        """A copy has no foreign keys, so their values are looked up."""
        return [orphans(copies.db, copies.layout.table, columns, table) for table, columns in self._references]

    def new_orphans(self, copies: Source) -> Iterator[Fault]:
        """Yield a fault for each value that has been written, and that a foreign key finds no row for."""
        layout = copies.layout
        for (table, columns), old, now in zip(self._references, self._old_orphans, self._orphans(copies), strict=True):
            for values in sorted(now - old)[:10]:
                # Types and versions may be shown, unlike what a column has made of a payload.
                shown = f" for {', '.join(values)}" if columns.keys() <= {layout.type, layout.version} else ""
                yield Fault(COLUMN_CANNOT_HOLD, f"A foreign key of {', '.join(columns)} needs a row{shown} in {table}.")
