"""The replays that no partition's copy can make. They read the store as it is, and again through the plan."""

from typing import NamedTuple

from workbench.migration.overlay import PlannedStore
from workbench.migration.plan import Plan
from workbench.project import Project
from workbench.replay.tasks import Replay, Task
from workbench.stores.source import Selection, Source


class BeforeAndAfter(NamedTuple):
    """The same streams before the plan and after it."""

    before: Task
    after: Task


def has_keyed_projections(project: Project) -> bool:
    """Tell whether some projection needs the whole log in its order."""
    return any(projection.key for projection in project.projections)


def whole_log_pairs(
    project: Project, store: Source, plan: Plan, selection: Selection, replay: Replay, keyed: bool
) -> list[BeforeAndAfter]:
    """List the replays to make: one in the log's order if `keyed`, and one of each stream if positions shift."""
    reads = [(selection, True)] if keyed else []
    if plan.moves_positions and any(not projection.key for projection in project.projections):
        reads += [(streams, False) for streams in store.ranges(selection, store.count(selection))]
    if not reads:
        return []

    before = store.pin()
    after = PlannedStore.of(store, plan)
    with after.open() as planned:
        return [
            BeforeAndAfter(Task(before, store.partition(*read), replay), Task(after, planned.partition(*read), replay))
            for read in reads
        ]
