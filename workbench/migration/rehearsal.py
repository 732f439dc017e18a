"""The one rehearsal of every rewrite: the touched streams go through both routes, a partition at a time."""

import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.files.private import private_folder
from workbench.migration.explaining import why_routes_differ, why_steps_differ
from workbench.migration.partition import RehearsedPartition, rehearse_partition
from workbench.migration.plan import Plan, PlanColumns
from workbench.migration.read_back import read_back, tasks_for
from workbench.migration.rewrite import Job, Outcome, Rewrite
from workbench.migration.whole_log import BeforeAndAfter, has_keyed_projections
from workbench.project import Project
from workbench.replay.comparison import Comparison, same_key
from workbench.replay.route import WORKER_DIED, require_all_read, streams_of
from workbench.replay.tasks import Replay, Result, Task, run_task
from workbench.results.findings import Findings
from workbench.stores.scratch import require_disk
from workbench.stores.source import Selection, Source
from workbench.workers.options import PoolOptions
from workbench.workers.pairs import Pairs, Pools
from workbench.workers.pool import WorkerDied
from workbench.workers.progress import progress

# In times the size of the events: a partition's copy and plan; the whole plan, and again while it is sorted.
_DISK_FOR_PARTITION = 4
_DISK_FOR_PLAN = 4


@contextmanager
def rehearse(
    project: Project, store: Source, rewrite: Rewrite, pool: PoolOptions, pairs: Pairs | None = None
) -> Iterator["Rehearsal"]:
    """Rehearse a rewrite of a pinned store. The plan and the workers are there until the block ends."""
    with ExitStack() as stack:
        pairs = pairs or stack.enter_context(pool.start_pairs(project))
        folder = stack.enter_context(private_folder())
        rehearsal = Rehearsal(project, store, rewrite, pool, pairs, folder)
        stack.enter_context(rehearsal.plan)
        stack.enter_context(rehearsal.states)
        rehearsal.run()
        yield rehearsal


class Rehearsal:
    """A rewrite that was planned, and tried on copies."""

    def __init__(
        self, project: Project, store: Source, rewrite: Rewrite, pool: PoolOptions, pairs: Pairs, folder: str
    ) -> None:
        self.project = project
        self.store = store
        self.rewrite = rewrite
        self.pool = pool
        self.pools: Pools = pairs.pools
        self.pairs = pairs
        self._folder = folder

        had_lookups = bool(project.lookup_file)
        project.read_lookups(store)
        self.touched = rewrite.select(project, store, pool.local, self.pools)
        if had_lookups and self.touched.events:  # events that have arrived since may need new rows
            project.read_lookups(store, again=True)
        self.plan = Plan(f"{folder}/plan.db", PlanColumns.of(store, rewrite.moves, rewrite.sets_times))
        self.outcome = Outcome()
        self.cloned = True  # whether each copy had the store's own constraints
        # Where a rewrite is meant to change states: those afterwards on the left, and the streams that have none.
        self.states = Comparison(project)
        self.set_aside: set[str] = set()

    @property
    def _keeps_plan(self) -> bool:
        """A `verify` needs the partitions' plans together only to read the whole log through them."""
        renumbers = any(step.renumbers for step in self.project.chain.steps) and bool(self.project.projections)
        return self.rewrite.writes or renumbers or has_keyed_projections(self.project)

    def run(self) -> None:
        """Rehearse each partition, and then compare what takes the whole log."""
        self._require_disk()
        self._rehearse_partitions()
        self.store.require_unchanged()
        if self.outcome.stats.findings:  # then route two has not seen all streams
            self.outcome.counts.pop("events_after", None)
        if self.outcome.findings:
            return
        self._require_all_read()
        if self._keeps_plan:
            self.plan.finish(self.store)
            self.plan.db.drop(self.plan.entries)
            if self.plan.rows or not self.rewrite.writes:
                self.rewrite.compare_whole_log(self)
        if self.rewrite.plans_snapshots and self.store.layout.snapshots:
            self.plan.snapshots = self.rewrite.plan_snapshots(self, f"{self._folder}/snapshots")
            self.outcome.findings.extend(self.plan.snapshots.findings)

    @cached_property
    def editions(self) -> list[dict[str, Any]]:
        """Say which reference data went into the rows that are written."""
        names = self.rewrite.lookups(self.project, self.outcome.facts.rewritten)
        return [self.project.reference_data.edition(name)._asdict() for name in sorted(names)]

    def _require_disk(self) -> None:
        partitions = self.touched.partitions
        if not partitions or self.pool.scheduler:
            return
        share = self.touched.events / max(self.store.extent()[0], 1) * self.touched.selection.percent / 100
        size = self.store.db.size(self.store.layout.table) * min(share, 1)
        at_once = min(max(self.pairs.count, 1), len(partitions))
        for_copies = size / len(partitions) * at_once * _DISK_FOR_PARTITION
        require_disk(for_copies + (size * _DISK_FOR_PLAN if self._keeps_plan else 0))

    def _rehearse_partitions(self) -> None:
        pinned = self.store.pin()
        partitions = enumerate(self.touched.partitions)
        jobs = [Job(self.rewrite, pinned, number, selection, self.plan.columns) for number, selection in partitions]
        pool = self.pool.start_cluster(self.project) if self.pool.scheduler else nullcontext(self.pairs)
        tasks = ((job, None if self.pool.scheduler else self._file_of(job)) for job in jobs)
        with pool as pairs, progress("Rehearsing", self.touched.events) as advance:
            futures: Iterator[Future[RehearsedPartition]] = pairs.futures(rehearse_partition, tasks)  # type: ignore[arg-type]
            for job, future in zip(jobs, futures, strict=True):
                try:
                    part = future.result()
                except WorkerDied as death:
                    self._note_death(death, job.selection)
                else:
                    self._take(job, part)
                    advance(part.first.outcome.stats.counts["events_read"])

    def _file_of(self, job: Job) -> str:
        return f"{self._folder}/part-{job.number}.db"

    def _note_death(self, death: WorkerDied, selection: Selection) -> None:
        some = selection.in_groups_of(1000)[0]
        task = Task(self.store.pin(), self.store.partition(some), Replay())
        self.outcome.findings.add(WORKER_DIED, str(death), **streams_of(task))

    def _take(self, job: Job, part: RehearsedPartition) -> None:
        file = self._file_of(job)
        if part.plan:
            Path(file).write_bytes(part.plan)
        self.cloned &= part.cloned
        self.outcome.add(part.first.outcome)
        if part.second:
            self.outcome.add(part.second.outcome)
            self.states.add("right", part.first.states)
            self.states.add("left", part.second.states)
            self.set_aside.update(map(same_key, part.first.set_aside + part.second.set_aside))
            self._explain(job, part, file)
        if self._keeps_plan and not self.outcome.findings:
            self.plan.add(file)
        os.remove(file)

    def _explain(self, job: Job, part: RehearsedPartition, plan_file: str) -> None:
        assert part.second
        if not part.steps_repeat:
            findings = why_steps_differ(self.project, self.pool, job)
            self.outcome.findings.extend(findings)
            if findings:
                return
        if part.second.digest not in (None, part.first.digest):
            self.outcome.add(why_routes_differ(self.pools, job, part, plan_file))

    def _require_all_read(self) -> None:
        """A write holds no snapshot, so it may meet more events than were counted. It must not meet fewer."""
        read = self.outcome.stats.counts["events_read"]
        counted = max(read, self.touched.events) if self.rewrite.writes else self.touched.events
        require_all_read(self.outcome.stats, self.touched.selection, counted)

    def replay(self, pairs: list[BeforeAndAfter]) -> Iterator[tuple[BeforeAndAfter, Result, Result]]:
        """Replay both sides of each pair, each under its own hash seed."""
        befores = self.pools.first.futures(run_task, (pair.before for pair in pairs))
        afters = self.pools.second.futures(run_task, (pair.after for pair in pairs))
        with progress("Replaying the whole log", len(pairs)) as advance:
            for pair, before, after in zip(pairs, befores, afters, strict=True):
                try:
                    yield pair, before.result(), after.result()
                except WorkerDied as death:
                    self._note_death(death, pair.before.partition.selection)
                advance(1)

    def read_back(self) -> Findings:
        """Return how the store, now that it is rewritten, differs from the copies."""
        now = Source(self.store.db, self.store.layout) if self.plan.renumbers else self.store
        now.shares_snapshot = False
        partitions = self.touched.partitions
        findings = Findings()
        with progress("Reading back", len(partitions)) as advance:
            for differing in self.pools.first.map(read_back, tasks_for(now.pin(), self.plan, partitions)):
                findings.extend(differing)
                advance(1)
        return findings
