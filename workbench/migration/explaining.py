"""Saying why a partition's two routes, or two runs of its steps, have differed. It is copied again for that."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from workbench.migration import on_copy
from workbench.migration.partition import RehearsedPartition, run_abroad, steps_again
from workbench.migration.plan import Plan
from workbench.migration.rewrite import Job, Outcome
from workbench.migration.upcasting import SIDES, Upcasting
from workbench.project import Project
from workbench.replay.divergence import Divergence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.observers import Digest
from workbench.replay.reader import Reader
from workbench.replay.repeatability import HopId, OutputsByEvent
from workbench.replay.tasks import Replay, Task, run_task
from workbench.results.findings import Findings
from workbench.stores.scratch import scratch_copy
from workbench.stores.source import EVERYTHING, Source, StoreRef
from workbench.upcasting.faults import NOT_REPEATABLE
from workbench.workers.options import PoolOptions
from workbench.workers.pairs import Pools


@contextmanager
def _copied(project: Project, job: Job) -> Iterator[tuple[StoreRef, Source]]:
    with ExitStack() as stack:
        with job.store.open() as store:
            copy = stack.enter_context(scratch_copy(store, project.config.scratch, job.selection))
        yield copy, stack.enter_context(copy.open())


def why_routes_differ(pools: Pools, job: Job, part: RehearsedPartition, plan_file: str) -> Outcome:
    """Find each stream and state that differs, and the first event at which it does."""
    project = pools.first.project
    rewrite = job.rewrite
    assert isinstance(rewrite, Upcasting) and part.second  # only there are the routes meant to give the same
    with _copied(project, job) as (before, stored), _copied(project, job) as (after, migrated):
        migrated.db.release()
        with Plan(plan_file, job.columns) as plan:
            on_copy.migrate_copy(after, plan)
            renumbered = plan.would_renumber()
        examples = ExampleBuilder(Reader(project, stored), rewrite.show_values)
        divergence = Divergence((pools.first, pools.second), SIDES, examples)
        divergence.renumbered = renumbered
        left = Task(before, stored.partition(EVERYTHING), rewrite.first_replay())
        right = Task(after, migrated.partition(EVERYTHING), rewrite.second_replay())
        divergence.explain(left, right, [part.first.digest, part.second.digest])

    outcome = Outcome(findings=divergence.findings)
    outcome.counts.update(streams_different=divergence.streams_different, states_different=divergence.states_different)
    return outcome


def why_steps_differ(project: Project, pool: PoolOptions, job: Job) -> Findings:
    """Run the steps in new processes. There is no finding if they only spell the same values differently."""
    with PoolOptions(0 if pool.workers == 0 else 1).start_pairs(project) as fresh, _copied(project, job) as copied:
        copy, source = copied
        first, second, _ = fresh.pools
        replay = Replay(observers=(partial(Digest, exact=True), OutputsByEvent), projections=())
        task = Task(copy, source.partition(EVERYTHING), replay)
        one, other = (workers.submit(run_task, task).result() for workers in (first, second))

        examples = ExampleBuilder(Reader(project, source), job.rewrite.show_values)
        divergence = Divergence((first, second), ("first run", "second run"), examples)
        divergence.compare([(task, one)], [(task, other)])
        if divergence.findings:
            return divergence.findings
        abroad = list(run_abroad(fresh.pools, steps_again(project, copy, OutputsByEvent)))

    findings = _with_other_outputs(project, one.of(OutputsByEvent), [run.of(OutputsByEvent) for run in abroad])
    if not findings and one.of(Digest) == other.of(Digest):
        findings.add(NOT_REPEATABLE, "Two runs of the steps differed, and did not when they were repeated.")
    return findings


def _with_other_outputs(project: Project, here: dict[HopId, int], abroad: list[dict[HopId, int]]) -> Findings:
    """Report the events of the first step that has given something else. A later step may only pass that on."""
    findings = Findings()
    differing = [hop for hop, checksum in here.items() if any(run.get(hop) != checksum for run in abroad)]
    if not differing:
        return findings
    step = next(step for step in project.chain.steps if step.name == differing[0].step)
    message = f"{step.name} gives another output in another time zone, or when events come in another order."
    for name, stream_id, position, sequence in differing:
        if name == step.name:
            findings.add(NOT_REPEATABLE, message, step.place, stream_id=stream_id, position=position, sequence=sequence)
    return findings
