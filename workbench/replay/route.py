"""A whole log replayed one way: its parts handed to workers, and their results added up."""

from collections.abc import Iterator
from concurrent.futures import Future
from copy import copy as shallow_copy
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.findings import Code
from workbench.replay.jobs import Job, Result, work
from workbench.replay.loop import ReplayStats
from workbench.stores.store import Selection, Store, View
from workbench.workers.pool import WorkerDied, Workers
from workbench.workers.progress import progress

WORKER_DIED = Code(
    "worker-died",
    "A worker process ended without an answer, as by a segfault or a lack of memory.",
    "Replay the streams that it held with `--stream` to find the one that does it.",
)


class Parts:
    """A selection of a store, cut into ranges of streams."""

    def __init__(self, store: Store, selection: Selection) -> None:
        self.selection, self.total = selection, store.count(selection)
        self.ranges = store.partitions(selection, self.total)

    def in_copy(self, copy: Store) -> "Parts":
        """The same ranges of a migrated copy."""
        parts = shallow_copy(self)
        parts.total = copy.count(self.selection)
        return parts

    def require_all_read(self, tally: ReplayStats) -> None:
        read = tally.counts["events_read"]
        if read != self.total and self.selection.percent == 100 and not tally.findings:
            raise WorkbenchError(
                f"{read:,} events were read of {self.total:,}. The store was rewritten meanwhile, or it has no "
                "positions to hold it at one moment while it is written. Run again, or on a copy."
            )


class Route:
    def __init__(self, workers: Workers, job: Job, parts: Parts, keyed: bool) -> None:
        """`keyed` if a projection has keys of its own."""
        self.workers, self.job, self.parts = workers, replace(job, selection=parts.selection), parts
        self.jobs = [replace(job, selection=each) for each in parts.ranges]
        self.keyed_job = replace(self.job, keyed=True) if keyed else None
        self.tally, self.seconds = ReplayStats(), 0.0

    def results(self, label: str) -> Iterator[tuple[Job, Result]]:
        """Each part's result in order, and the keyed pass's last. `tally` and `seconds` are complete after that."""
        self.tally, self.seconds = ReplayStats(), 0.0
        with progress(label, self.parts.total) as advance:
            further = self.keyed_job and self.workers.submit(work, self.keyed_job, apart=True)
            for job, future in zip(self.jobs, self.workers.futures(work, self.jobs), strict=True):
                result = self._collect(job, future)
                self.tally.add(result.tally)
                advance(result.tally.counts["events_read"])
                yield job, result
            if self.keyed_job and further:
                result = self._collect(self.keyed_job, further)
                # It read the same events again, so only what its handlers did is news.
                news = {name: result.tally.counts[name] for name in ("events_handled", "states")}
                self.tally.add(ReplayStats(calls=result.tally.calls, findings=result.tally.findings))
                self.tally.counts.update(news, keyed_incomplete=bool(result.aside))
                yield self.keyed_job, result
        self.parts.require_all_read(self.tally)

    def _collect(self, job: Job, future: "Future[Result]") -> Result:
        try:
            result = future.result()
        except WorkerDied as death:
            result = Result()
            result.tally.findings.add(WORKER_DIED, str(death), **streams_held(job.view, job.selection))
        self.seconds += result.seconds
        return result


def streams_held(view: View, selection: Selection) -> dict[str, Any]:
    with view.open() as store:
        ids = list(dict.fromkeys(row.stream_id for row in store.rows(selection)))
    return {"streams": ids[:10]} | ({"more_streams": len(ids) - 10, "last_stream": ids[-1]} if ids[10:] else {})
