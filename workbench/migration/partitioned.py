"""Verifying a long log by partition. Each goes through both routes on a copy of its own, which is then deleted.

That can only show that the routes agree. Where they do not, `rehearse` takes the partition again, and says why.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from workbench.migration.journal import FileStates, Journal, read_elsewhere
from workbench.migration.plan import PlanOptions
from workbench.migration.rehearsal import (
    DISK_FACTOR,
    Outcome,
    load_with_app,
    migrate_copy,
    plan_for,
    rehearse,
    route_one,
    route_two,
)
from workbench.project import Project
from workbench.replay.evidence import missing_evidence
from workbench.replay.observers import Digest, RawRows
from workbench.replay.route import WORKER_DIED, Route, require_all_read, streams_of
from workbench.replay.tasks import Replay, Task, run_task
from workbench.stores.scratch import connect_to_copy, copy_into, require_disk, scratch_place
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.workers.options import PoolOptions
from workbench.workers.pairs import Pools
from workbench.workers.pool import WorkerDied, Workers
from workbench.workers.progress import progress

_FINGERPRINT = partial(RawRows, decrypted=True)


class _Job(NamedTuple):
    store: StoreRef
    selection: Selection
    options: PlanOptions
    saved: bytes | None  # what an interrupted run has found for this partition


class _Done(msgspec.Struct):
    outcome: Outcome
    agrees: bool = False
    fingerprint: int = 0
    read: FileStates = {}


def verify_by_partition(
    project: Project,
    store: Source,
    pool: PoolOptions,
    options: PlanOptions,
    selection: Selection,
    ranges: list[Selection],
) -> Outcome:
    """Take these ranges of a pinned store through both routes."""
    pinned, total, whole, unclear = store.pin(), store.count(selection), Outcome(), list[Selection]()
    with Journal.of(project, store, selection, options) as journal, pool.start_pairs(project) as pairs:
        if not (pool.scheduler or project.config.scratch):
            require_disk(store.db.size(store.layout.table) / len(ranges) * max(pairs.count, 1) * DISK_FACTOR)
        jobs = (_Job(pinned, each, options, journal.read(number)) for number, each in enumerate(ranges))
        futures: Iterator[Future[_Done]] = pairs.futures(_through_both_routes, jobs)  # type: ignore[arg-type]
        with progress("Verifying", total) as advance:
            for number, (each, future) in enumerate(zip(ranges, futures, strict=True)):
                try:
                    done = future.result()
                except WorkerDied as death:
                    task = Task(pinned, store.partition(each), Replay())
                    whole.findings.add(WORKER_DIED, str(death), **streams_of(task))
                    continue
                if done.agrees:
                    journal.write(number, done.fingerprint, done.outcome, done.read)
                if done.agrees or done.outcome.stats.findings:
                    whole.add(done.outcome)
                else:
                    unclear.append(each)
                advance(done.outcome.stats.counts["events_read"])
    for each in unclear:
        with rehearse(project, store, pool.local, options, each) as rehearsal:
            whole.add(rehearsal.outcome)
    if unclear and not whole.findings and _is_renumbered(project, whole):
        # A state may depend on positions, and only a copy of the whole log has those that a migration would give.
        with rehearse(project, store, pool.local, options, selection) as rehearsal:
            return rehearsal.outcome
    store.require_unchanged()
    if not whole.findings:
        require_all_read(whole.stats, selection, total)
        whole.findings.extend(missing_evidence(project, store, selection, whole.stats))
    if whole.stats.findings:  # then route two has not seen the whole log
        whole.counts.pop("events_after", None)
    return whole


def _is_renumbered(project: Project, outcome: Outcome) -> bool:
    return any(step.renumbers for step in project.chain.steps if step.name in {name for name, _ in outcome.samples})


def _through_both_routes(pools: Pools, job: _Job) -> _Done:
    """The copy is planned and replayed under another hash seed than route one's, so set order shows."""
    started = perf_counter()
    with scratch_place(job.store.layout, pools[0].project.config.scratch) as place:
        task = pools[1].submit(_copy, (job, place)).result()
        if job.saved:
            reading = Task(task.store, task.partition, Replay(observers=(_FINGERPRINT,), only_reads=True))
            fingerprint = pools[0].submit(run_task, reading).result().of(RawRows)
            if saved := Journal.open(job.saved, fingerprint):
                outcome, read = saved
                outcome.counts["events_resumed"] = outcome.stats.counts["events_read"]
                return _Done(outcome, True, fingerprint, read)
        first = pools[0].submit(run_task, task.observed_by(*task.replay.observers, _FINGERPRINT)).result()
        done = _Done(Outcome(first.stats), fingerprint=first.of(RawRows))
        done.outcome.findings.extend(first.stats.findings)
        done.outcome.take_samples(first)
        if not first.stats.findings:
            second, digest, done.read = pools[1].submit(_migrate_and_replay, (job, task)).result()
            done.outcome.add(second)
            done.agrees = digest == first.of(Digest) and not second.findings
    done.outcome.seconds = perf_counter() - started
    return done


def _copy(project: Project, work: tuple[_Job, StoreRef]) -> Task:
    """In a worker: copy a partition, and return route one's task."""
    job, place = work
    with job.store.open() as store, (copy := copy_into(place, store, job.selection)).open() as source:
        return Task(copy, source.partition(EVERYTHING), route_one(project, store, source, job.options))


def _migrate_and_replay(project: Project, work: tuple[_Job, Task]) -> tuple[Outcome, Any, FileStates]:
    """In a worker: migrate a partition's copy, and return what route two makes of it, with its digest."""
    (job, task), here, outcome = work, Workers(project, 0), Outcome()
    options, copy = replace(job.options, trusting=True), task.store
    with job.store.open() as store, copy.open() as before, plan_for(store, before, here, options) as plan:
        before.db.release()
        outcome.months = plan.facts.months
        outcome.findings.extend(plan.stats.findings)
        if not outcome.findings:
            migrate_copy(copy, plan, outcome)
    if outcome.findings:
        return outcome, None, {}
    if any(step.renumbers for step in project.chain.steps) and copy.layout.position:
        _move_all(copy)
    with copy.open() as after:
        route = Route(here, after, EVERYTHING, route_two(task.replay, plan, options), ranges=[EVERYTHING])
        ((_, result),) = route.results("")
    outcome.counts["events_after"] = result.stats.counts["events_read"]
    outcome.findings.extend([*result.stats.findings, *(load_with_app(route) if plan.rows else ())])
    return outcome, result.of(Digest), read_elsewhere(project)


def _move_all(copy: StoreRef) -> None:
    """A split in another partition may push these events back. So give each another position, at other distances."""
    with connect_to_copy(copy) as db:
        store = Source(db, copy.layout)
        position, end = store.table.c[str(copy.layout.position)], store.extent()[1]
        db.run(store.table.update().values({position: 3 * position + end + 1}))
