"""Replaying the changed streams from the real store after a migration, and holding them against route one.

This needs no list of what can go wrong, so it finds what the preflight did not think of.
"""

from workbench.findings import Findings
from workbench.migration.rehearsal import Rehearsal
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.divergence import Divergence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.observers import row_checksum
from workbench.replay.route import Route
from workbench.replay.tasks import Replay, Task
from workbench.stores.scratch import connect_to_copy, scratch_copy
from workbench.stores.source import EVERYTHING, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import column
from workbench.workers.progress import progress


def read_back(project: Project, store: Source, rehearsal: Rehearsal) -> Findings:
    """Return how the store differs from what was verified."""
    (first, second), plan = rehearsal.routes, rehearsal.plan
    if rehearsal.checksum is not None and store.layout.position and _checksum(project, rehearsal) == rehearsal.checksum:
        return Findings()
    # Through a copy, so that both sides have their streams in one engine's order, and no writer waits for a replay.
    with scratch_copy(store, project.config.scratch) as copy:
        _remove_newcomers(copy, second.store, store.key)
        with copy.open() as now, first.store.open() as before:
            route = Route(second.workers, now, EVERYTHING, second.replay, ranges=first.ranges)
            examples = ExampleBuilder(Reader(project, before), second.replay.show_values)
            divergence = Divergence((first.workers, second.workers), ("on the fly", "in the store"), examples)
            divergence.only = lambda stream_id: stream_id in plan.streams
            divergence.compare(rehearsal.results, list(route.results("Reading back")))
            return Findings.join(divergence.findings, route.stats.findings if divergence.findings else ())


def _checksum(project: Project, rehearsal: Rehearsal) -> int:
    """If the store's rows are those of the migrated copy, byte for byte, they replay as that did."""
    with project.open_store() as now:
        now.last_position = rehearsal.new_end
        pinned, total = now.pin(), 0
        tasks = [Task(pinned, it, Replay()) for it in now.slices()]
        with progress("Reading back", rehearsal.plan.extent[0]) as advance:
            for checksum in rehearsal.planners.map(_checksum_of, tasks):
                total += checksum
                advance(rehearsal.plan.extent[0] // len(tasks))
    return total


def _checksum_of(project: Project, task: Task) -> int:
    with task.store.open() as source:
        return sum(map(row_checksum, source.rows(task.partition)))


def _remove_newcomers(copy: StoreRef, rehearsed: StoreRef, key: tuple[str, ...]) -> None:
    """Delete the rows that the application has appended since the rehearsal, late commits too."""
    with connect_to_copy(copy) as db, db.attach(rehearsed.location) as attached:
        table = Source(db, copy.layout).table
        known = sa.Table(table.name, sa.MetaData(), *map(column, key), schema=attached or rehearsed.schema, quote=True)
        rows = known.alias("wb_known")
        db.run(table.delete().where(~sa.exists().where(*(rows.c[it] == table.c[it] for it in key)).correlate(table)))
