"""Saying why a partition's two routes, or two runs of its steps, have differed. It is copied again for that."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from workbench.migration import on_copy
from workbench.migration.partition import RehearsedPartition, run_steps_again
from workbench.migration.plan import Plan
from workbench.migration.rewrite import Job, Outcome
from workbench.migration.upcasting import SIDES, Upcasting
from workbench.project import Project
from workbench.replay.divergence import Divergence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.observers import Digest
from workbench.replay.reader import Reader
from workbench.replay.repeatability import StepOutputs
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
    project = pools[0].project
    rewrite = job.rewrite
    assert isinstance(rewrite, Upcasting) and part.second  # only there are the routes meant to give the same
    with _copied(project, job) as (before, stored), _copied(project, job) as (after, migrated):
        migrated.db.release()
        with Plan(plan_file, job.columns) as plan:
            on_copy.migrate_copy(after, plan)
            renumbered = plan.would_renumber()
        divergence = Divergence(pools, SIDES, ExampleBuilder(Reader(project, stored), rewrite.show_values))
        divergence.renumbered = renumbered
        left = Task(before, stored.partition(EVERYTHING), rewrite.first_replay())
        right = Task(after, migrated.partition(EVERYTHING), rewrite.second_replay())
        divergence.explain(left, right, [part.first.digest, part.second.digest])

    outcome = Outcome(findings=divergence.findings)
    outcome.counts.update(streams_different=divergence.streams_different, states_different=divergence.states_different)
    return outcome


def why_steps_differ(project: Project, pool: PoolOptions, job: Job) -> Findings:
    """Run the steps in three new processes. There is no finding if they only spell the same values differently."""
    by_value = partial(StepOutputs, exact=False)
    with ExitStack() as stack:
        first, second, backwards = (stack.enter_context(pool.local.start(project, seed, 1)) for seed in (1, 2, 2))
        copy, source = stack.enter_context(_copied(project, job))
        replay = Replay(observers=(partial(Digest, exact=True), by_value), projections=())
        task = Task(copy, source.partition(EVERYTHING), replay)
        one, other = (workers.submit(run_task, task).result() for workers in (first, second))

        examples = ExampleBuilder(Reader(project, source), job.rewrite.show_values)
        divergence = Divergence((first, second), ("first run", "second run"), examples)
        divergence.compare([(task, one)], [(task, other)])
        if divergence.findings:
            return divergence.findings
        in_other_order = backwards.submit(run_steps_again, (copy, by_value)).result()

    findings = Findings()
    differing = [step for step in project.chain.steps if one.of(StepOutputs)[step.name] != in_other_order[step.name]]
    for step in differing[:1]:  # a later step may only pass the difference on
        message = f"{step.name} gives another output when events come in another order, or to another process."
        findings.add(NOT_REPEATABLE, message, step.place)
    if not differing and one.of(Digest) == other.of(Digest):
        findings.add(NOT_REPEATABLE, "Two runs of the steps differed, and did not when they were repeated.")
    return findings
