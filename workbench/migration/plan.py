"""Everything that a migration will write, worked out once. The rehearsal and the real run apply the same plan."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import msgspec

from workbench.migration.context import context_observers
from workbench.migration.down import GoingDown
from workbench.migration.planner import ENTRY, PlanFacts, Planner
from workbench.migration.repeats import POSITION, SEQUENCE, Found, Repeats
from workbench.migration.snapshots import SnapshotPlan
from workbench.migration.undo import labelled, move_columns
from workbench.privacy.keys import NewKeys
from workbench.private import private_folder
from workbench.replay.loop import ReplayStats
from workbench.replay.route import Route
from workbench.replay.tasks import Replay
from workbench.stores.source import Selection, Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, constant
from workbench.stores.table import EventTable
from workbench.upcasting.chain import Scope
from workbench.workers.pool import Workers


class PlanOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What to plan for."""

    scope: Scope | None = None
    encrypt: bool = False
    down: tuple[str, ...] = ()  # the kinds to go back to
    show_values: bool = False
    trusting: bool = False  # route one has validated all that the steps give
    for_store: bool = True  # or else only a copy is migrated, and what would be left wrong does not matter


class Plan:
    """A private database whose table `changes` has the planner's entries in the store's order, numbered `n` by row."""

    def __init__(self, db: Database, store: Source, key: tuple[str, ...], moves: bool = False) -> None:
        """`key` finds a row of the real store again, of which `store` may be a copy. `moves` are between streams."""
        self.db, self.key, self.extent = db, key, store.extent()
        self.key_columns = [] if key == (store.layout.position,) else [f"key{index}" for index in range(len(key))]
        self.move_columns = move_columns(store.layout) if moves else []
        self.entries = db.create("entries", *map(column, [*ENTRY, *self.key_columns, *self.move_columns]))
        self.new_keys, self.facts, self.stats = NewKeys(), PlanFacts(), ReplayStats()
        self.repeats, self.snapshots = Found(), SnapshotPlan()

    def add(self, facts: PlanFacts) -> None:
        """Take in one partition's entries."""
        self.facts.add(facts)
        with self.db.attach(facts.file) as schema:
            self.db.run(self.db.insertion(self.entries, in_schema(self.entries, schema).select()))
        os.remove(facts.file)

    def finish(self, store: Source) -> None:
        """Give each entry its new position, and put them in order."""
        db, entries, position = self.db, self.entries, store.layout.position
        self.renumbers = bool(self.move_columns) or db.any(entries, entries.c.parts != 1)
        self.positioned = self.renumbers and _has_unique_positions(store)
        moves = db.create("moves", column("old_position", "integer", primary_key=True), column("first"))
        if self.positioned and position:  # then rows are found by that, since the key may hold the very sequence
            self.key, self.key_columns = (position,), []
            db.load("moves", ["old_position", "first"], self._moves(store, position))
            only_moved = labelled({"old_position": moves.c.old_position, "part": constant(0), "parts": constant(1)})
            db.run(
                db.insertion(entries, only_moved.where(moves.c.old_position.not_in(sa.select(entries.c.old_position))))
            )
        self.key_columns = self.key_columns or ["old_position"]
        # The parts of a split share a number. Elsewhere the primary key counts them off.
        number = column("n") if self.positioned else column("n", db.position_type, primary_key=True)
        self.changes = db.create("changes", number, *map(column, [*entries.c.keys(), "position"]))
        new = sa.case((entries.c.parts > 0, sa.func.coalesce(moves.c.first, entries.c.old_position) + entries.c.part))
        rows = labelled({**entries.c, "position": new, **({"n": entries.c.old_position} if self.positioned else {})})
        rows = rows.select_from(entries.outerjoin(moves, moves.c.old_position == entries.c.old_position))
        db.run(db.insertion(self.changes, rows.order_by(*(entries.c[name] for name in (*self.key_columns, "part")))))
        db.drop(entries)
        self.rows = db.count(self.changes, self.changes.c.part == 0)  # stored rows that are written or removed

    @cached_property
    def streams(self) -> set[str]:
        """The streams whose content or sequences change."""
        columns = [self.changes.c[it] for it in ("stream", *self.move_columns[:1])]
        return {stream for it in columns for (stream,) in self.db.each(sa.select(it).distinct())}

    @property
    def moving(self) -> list[str]:
        """Those of SEQUENCE and POSITION that change for some row."""
        row = self.changes.c
        moves = {SEQUENCE: row.sequence.is_not(None), POSITION: row.position != row.old_position}
        return [what for what, moved in moves.items() if self.renumbers and self.db.any(self.changes, moved)]

    def _moves(self, store: Source, name: str) -> Iterator[tuple[int, int]]:
        """Yield each row that a split pushes back, with its new position. A gap takes up the push."""
        entries, position = self.entries.c, store.table.c[name]
        query = sa.select(entries.old_position, entries.parts).where(entries.parts != 1, entries.part == 0)
        resized = self.db.each(query.order_by(entries.old_position))
        if not (upcoming := next(resized, None)):
            return
        last = upcoming[0] - 1
        for (old,) in store.db.each(
            sa.select(store.value(store.table, name)).where(position > last).order_by(position)
        ):
            parts = 1
            if old == upcoming[0]:
                parts, upcoming = upcoming[1], next(resized, (None, 1))
            if parts:
                if old <= last:
                    yield old, last + 1
                last = max(old, last + 1) + parts - 1


def in_schema(table: "sa.Table", schema: str | None) -> "sa.Table":
    """Return a private database's table as it is named where that is attached."""
    return table.to_metadata(sa.MetaData(), schema=schema)  # type: ignore[arg-type]


def _has_unique_positions(store: Source) -> bool:
    if not (name := store.layout.position):
        return False
    repeats = sa.select(sa.func.count() > sa.func.count(store.table.c[name].distinct()))
    return (name,) in store.unique_keys or not store.db.one(repeats)


@contextmanager
def make_plan(
    workers: Workers, store: Source, selection: Selection, real: EventTable, options: PlanOptions
) -> Iterator[Plan]:
    """Run the chain over some streams, of the `real` table or a copy. The plan is gone when the block ends."""
    store.pin()
    with private_folder() as folder, private_database(f"{folder}/plan.db") as db:
        plan = Plan(db, store, real.key)
        planner = partial(
            Planner, folder=folder, key_columns=plan.key_columns, new_keys=plan.new_keys, encrypt=options.encrypt
        )
        further = [*real.further_columns, *filter(None, [store.layout.event_id])]
        extra = (*(real.key if plan.key_columns else ()), *further)
        repeats = partial(Repeats, columns={it: extra.index(it) for it in further}, rewrites_all=options.encrypt)
        observers: Any = (
            *context_observers(workers.project, store),
            planner,
            *[repeats] * options.for_store,
            *[partial(GoingDown, to=options.down)] * bool(options.down),
        )
        replay = Replay(
            observers=observers,
            projections=(),
            scope=options.scope,
            show_values=options.show_values,
            trusting=options.trusting,
        )
        route = Route(workers, store, selection, replay, extra=extra)
        for _, result in route.results("Planning"):
            plan.add(result.of(Planner))
            for guess, evidence in result.observed.get(Repeats, {}).items():
                plan.repeats.setdefault(guess, evidence).add(evidence)
        with db.transaction():
            plan.finish(store)
        plan.stats = route.stats
        yield plan
