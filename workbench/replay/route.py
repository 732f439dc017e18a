"""A whole log replayed one way: its partitions handed to workers, and their results added up."""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from workbench.errors import WorkbenchError
from workbench.findings import Code
from workbench.replay.loop import ReplayStats
from workbench.replay.tasks import Replay, Result, Task, run_task
from workbench.stores.source import Selection, Source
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
        extra: tuple[str, ...] = (),
    ) -> None:
        """`ranges` are another route's, to cut a copy at the same streams. `extra` are further columns to read."""
        self.store = store = source.pin()
        self.replay, self.source = replay, source
        self.workers, self.selection, self.total = workers, selection, source.count(selection)
        self.ranges = ranges or source.ranges(selection, self.total)
        self.tasks = [Task(store, source.partition(each, extra=extra), replay) for each in self.ranges]
        self.keyed_task = Task(store, source.partition(selection, log_order=True), replay) if keyed else None
        self.stats, self.seconds = ReplayStats(), 0.0

    def results(self, label: str) -> Iterator[tuple[Task, Result]]:
        """Yield each task with its result, in order. A task whose worker died is only a finding in `stats`."""
        self.stats, self.seconds = ReplayStats(), 0.0
        with progress(label, self.total) as advance:
            keyed = self.keyed_task and self.workers.submit(run_task, self.keyed_task, apart=True)
            for task, future in zip(self.tasks, self.workers.futures(run_task, self.tasks), strict=True):
                if result := self._collect(task, future):
                    self.stats.add(result.stats)
                    advance(result.stats.counts["events_read"])
                    yield task, result
            if self.keyed_task and keyed and (result := self._collect(self.keyed_task, keyed)):
                self._add_keyed(result.stats)
                yield self.keyed_task, result
        self.source.require_unchanged()
        read = self.stats.counts["events_read"]
        if read != self.total and self.selection.percent == 100 and not self.stats.findings:
            raise WorkbenchError(
                f"{read:,} events were read of {self.total:,}. The store was rewritten meanwhile, or it has no "
                "positions to hold it at one moment while it is written. Run again, or on a copy."
            )

    def _add_keyed(self, stats: ReplayStats) -> None:
        """That pass has read the same events again, so only what its handlers did is news."""
        self.stats.add(ReplayStats(calls=stats.calls, findings=stats.findings.without(self.stats.findings)))
        self.stats.counts.update({name: stats.counts[name] for name in ("events_handled", "states")})
        self.stats.counts["keyed_incomplete"] = int(stats.counts["streams_set_aside"] > 0)

    def _collect(self, task: Task, future: "Future[Result]") -> Result | None:
        try:
            result = future.result()
        except WorkerDied as death:
            self.stats.findings.add(WORKER_DIED, str(death), **_streams_of(task))
            return None
        self.seconds += result.seconds
        return result


def _streams_of(task: Task) -> dict[str, Any]:
    with task.store.open() as source:
        ids = list(dict.fromkeys(row.stream_id for row in source.rows(task.partition)))
    return {"streams": ids[:10]} | ({"more_streams": len(ids) - 10, "last_stream": ids[-1]} if ids[10:] else {})
