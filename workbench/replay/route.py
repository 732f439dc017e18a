"""A whole log replayed one way: its partitions handed to workers, and their results added up."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.replay.loop import ReplayStats
from workbench.replay.tasks import MakeObserver, Replay, Result, Task, run_task
from workbench.results.findings import Code
from workbench.results.shown import Evidence
from workbench.stores.source import EVERYTHING, Selection, Source
from workbench.workers.options import PoolOptions
from workbench.workers.pool import WorkerDied, Workers
from workbench.workers.progress import progress

WORKER_DIED = Code(
    "worker-died",
    "A worker process ended without an answer, as by a segfault or a lack of memory.",
    "Replay the streams that it held with `--stream` to find the one that does it.",
)


class Route:
    """The tasks of a replay: one for each range of streams, and with `keyed` one more in the log's order."""

    def __init__(
        self,
        workers: Workers,
        source: Source,
        selection: Selection,
        replay: Replay,
        *,
        keyed: bool = False,
        ranges: list[Selection] | None = None,
        extra: Sequence[str] = (),
    ) -> None:
        """`ranges` are another route's, to cut a copy at the same streams. `extra` are further columns to read."""
        self.store = store = source.pin()
        if not replay.only_reads:
            workers.project.read_lookups(source)
        self.replay = replay
        self.source = source
        self.workers = workers
        self.selection = selection
        self.total = source.count(selection)
        self.ranges = ranges or source.ranges(selection, self.total)
        self.tasks = [Task(store, source.partition(each, extra=extra), replay) for each in self.ranges]
        self.keyed_task = Task(store, source.partition(selection, log_order=True), replay) if keyed else None
        self.stats = ReplayStats()

    def results(self, label: str) -> Iterator[tuple[Task, Result]]:
        """Yield each task with its result, in order. A task whose worker died is only a finding in `stats`."""
        self.stats = ReplayStats()
        with progress(label, self.total) as advance:
            keyed = self.keyed_task and self.workers.submit(run_task, self.keyed_task, apart=True)
            for task, future in zip(self.tasks, self.workers.futures(run_task, self.tasks), strict=True):
                if result := self._collect(task, future):
                    self.stats.add(result.stats)
                    advance(result.stats.counts["events_read"])
                    yield task, result
            if self.keyed_task and keyed and (result := self._collect(self.keyed_task, keyed)):
                self.stats.add_keyed(result.stats)
                yield self.keyed_task, result
        self.source.require_unchanged()
        if not self.stats.findings:
            require_all_read(self.stats, self.selection, self.total)

    def _collect(self, task: Task, future: "Future[Result]") -> Result | None:
        try:
            return future.result()
        except WorkerDied as death:
            self.stats.findings.add(WORKER_DIED, str(death), **streams_of(task))
            return None


def scan(
    project: Project,
    source: Source,
    pool: PoolOptions,
    observer: MakeObserver,
    label: str,
    *,
    extra: Sequence[str] = (),
    exact: bool = True,
) -> Iterator[Result]:
    """Have an observer read a whole store, without steps or projections. Yield each partition's result.

    Unless `exact`, a store that cannot be held at one moment may be written meanwhile.
    """
    replay = Replay(observers=(observer,), only_reads=True)
    route = Route(Workers(project, 0), source, EVERYTHING, replay, extra=extra)
    count = pool.workers if route.tasks[1:] and pool.workers != 1 else 0
    with Workers(project, count, only_reads=True) as workers, progress(label, route.total) as advance:
        for result in workers.map(run_task, route.tasks):
            route.stats.add(result.stats)
            advance(result.stats.counts["events_read"])
            yield result
    if exact:
        source.require_unchanged()
        require_all_read(route.stats, EVERYTHING, route.total)


def require_all_read(stats: ReplayStats, selection: Selection, total: int) -> None:
    """Raise an error unless the workers have read as many events as were counted at the pinned moment."""
    read = stats.counts["events_read"] + stats.counts["events_later"]
    if read != total and selection.percent == 100:
        raise WorkbenchError(
            f"{read:,} events were read of {total:,}. The store was rewritten meanwhile, or events were added "
            "and the store has no positions to stop at. Run again, or on a copy."
        )


def streams_of(task: Task) -> Evidence:
    """Name a task's streams, for an example."""
    with task.store.open() as source:
        ids = list(dict.fromkeys(row.stream_id for row in source.rows(task.partition)))
    if len(ids) <= 10:
        return {"streams": ids}
    return {"streams": ids[:10], "more_streams": len(ids) - 10, "last_stream": ids[-1]}
