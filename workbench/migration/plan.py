"""Everything that a migration will write, worked out once. The rehearsal and the real run apply the same plan."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

from workbench.migration.planner import ENTRY, Survey, Task, key_columns, plan_part
from workbench.privacy.keys import NewKeys
from workbench.replay.route import WORKER_DIED, Parts, streams_held
from workbench.stores.opening import private_folder
from workbench.stores.store import Selection, Store
from workbench.upcasting.chain import Scope
from workbench.workers.pool import WorkerDied, Workers
from workbench.workers.progress import progress


class Plan:
    """The table `changes` has the planner's entries in the store's order, numbered `n` by stored row."""

    def __init__(
        self, db: sqlite3.Connection, store: Store, key: tuple[str, ...], survey: Survey, new_keys: NewKeys
    ) -> None:
        self.db, self.survey, self.new_keys = db, survey, new_keys
        self.file = Path(db.execute("PRAGMA database_list").fetchone()[2])
        self.extent = store.extent()  # of the store that was planned for
        self.renumbers = bool(self.one("SELECT 1 FROM entries WHERE parts <> 1 LIMIT 1"))
        self.positioned = self.renumbers and _has_unique_positions(store)
        # Renumbering finds rows by position; the key may hold the very sequence that changes.
        by_position = self.positioned and store.layout.position
        self.key = (by_position,) if by_position else key
        self.key_columns = ["old_position"] if by_position else key_columns(store, key) or ["old_position"]
        db.execute("CREATE TABLE moves (old_position INTEGER PRIMARY KEY, first)")
        if by_position:
            db.executemany("INSERT INTO moves VALUES (?, ?)", self._moves(store, by_position))
            db.execute(
                "INSERT INTO entries (old_position, part, parts) SELECT old_position, 0, 1 FROM moves "
                "WHERE old_position NOT IN (SELECT old_position FROM entries)"
            )
        order = ", ".join(f"entries.{name}" for name in self.key_columns)
        names = ", ".join([*ENTRY, *key_columns(store, key)])
        # The parts of a split share a number. Elsewhere SQLite counts them off.
        db.execute(f"CREATE TABLE changes (n {'' if by_position else 'INTEGER PRIMARY KEY'}, {names}, position)")
        db.execute(
            f"INSERT INTO changes SELECT {'entries.old_position' if by_position else 'NULL'}, entries.*, "
            "CASE WHEN parts THEN coalesce(first, entries.old_position) + part END "
            f"FROM entries LEFT JOIN moves USING (old_position) ORDER BY {order}, part"
        )
        db.execute("DROP TABLE entries")
        self.rows = self.one("SELECT count(*) FROM changes WHERE part = 0")  # stored rows that are written or removed

    def _moves(self, store: Store, column: str) -> Iterator[tuple[int, int]]:
        """Rows that a split pushes back, each with its new position. A gap takes up the push."""
        resized = self.db.execute("SELECT old_position, parts FROM entries WHERE parts <> 1 AND part = 0 ORDER BY 1")
        upcoming = next(resized)
        last, position = upcoming[0] - 1, store.value(column)
        for (old,) in store.db.each(f"SELECT {position} FROM {store.table} e WHERE {position} > {last} ORDER BY 1"):
            parts = 1
            if old == upcoming[0]:
                parts, upcoming = upcoming[1], next(resized, (None, 1))
            if parts:
                if old <= last:
                    yield old, last + 1
                last = max(old, last + 1) + parts - 1

    def one(self, sql: str, *parameters: Any) -> Any:
        found = self.db.execute(sql, parameters).fetchone()
        return found and found[0]


def _has_unique_positions(store: Store) -> bool:
    if not (name := store.layout.position):
        return False
    repeats = f"SELECT count(*) > count(DISTINCT {store.column(name)}) FROM {store.table} e"
    return (name,) in store.db.unique_keys(store.layout.table) or not store.db.one(repeats)


@contextmanager
def make_plan(
    workers: Workers,
    store: Store,
    selection: Selection,
    key: tuple[str, ...],
    scope: Scope | None,
    show_values: bool,
    encrypt: bool = False,
) -> Iterator[Plan]:
    view, survey, new_keys = store.pin(), Survey(), NewKeys()
    parts = Parts(store, selection)
    with private_folder() as folder, closing(sqlite3.connect(f"{folder}/plan.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32768")
        db.execute(f"CREATE TABLE entries ({', '.join([*ENTRY, *key_columns(store, key)])})")
        tasks = [
            Task(view, it, key, f"{folder}/{n}.db", scope, show_values, new_keys, encrypt)
            for n, it in enumerate(parts.ranges)
        ]
        with progress("Planning", parts.total) as advance:
            for task, future in zip(tasks, workers.futures(plan_part, tasks), strict=True):
                try:
                    part = future.result()
                except WorkerDied as death:
                    survey.tally.findings.add(WORKER_DIED, str(death), **streams_held(view, task.selection))
                    continue
                survey.add(part)
                advance(part.tally.counts["events_read"])
                db.execute("ATTACH ? AS part", [task.file])
                db.executescript("INSERT INTO entries SELECT * FROM part.entries; DETACH part")
                os.remove(task.file)
        parts.require_all_read(survey.tally)
        started = perf_counter()
        db.execute("BEGIN")
        plan = Plan(db, store, key, survey, new_keys)
        db.execute("COMMIT")
        survey.seconds += perf_counter() - started
        yield plan
