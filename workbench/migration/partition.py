"""Rehearsing one partition: copy it, plan from route one, apply the plan to the copy, and replay that.

Workers with different hash seeds take turns, so that anything made from the order of a set shows. In between, the
steps run once more in another time zone.
"""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec

from workbench import system
from workbench.files.private import private_folder
from workbench.migration import on_copy
from workbench.migration.plan import Plan
from workbench.migration.rewrite import Job, Outcome, Side
from workbench.migration.selecting import has_kinds_in_columns, of_kinds
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.projections.programs import program_of
from workbench.replay.repeatability import StepOutputs
from workbench.replay.tasks import MakeObserver, Replay, Result, Task, run_task
from workbench.results.findings import Fault
from workbench.stores.scratch import copy_into, scratch_place
from workbench.stores.source import EVERYTHING, Source, StoreRef
from workbench.stores.sql.expressions import Expression
from workbench.upcasting.chain import Chain
from workbench.workers.pairs import Pools


class RehearsedPartition(msgspec.Struct):
    """A rehearsed partition."""

    first: Side
    second: Side | None = None  # None if route one has findings
    steps_repeat: bool = True  # whether the steps gave the same in the other worker
    cloned: bool = False  # whether its copy had the store's own constraints
    plan: bytes = b""  # the plan's file, if it had to travel


def rehearse_partition(pools: Pools, task: tuple[Job, str | None]) -> RehearsedPartition:
    """Rehearse a partition. Its plan is left in the named file, or else returned."""
    job, keep_at = task
    started = perf_counter()
    with private_folder() as folder, scratch_place(job.store.layout, pools.first.project.config.scratch) as place:
        plan_file = keep_at or f"{folder}/plan.db"
        copy, first, runs_abroad = pools.first.submit(_copy_and_plan, (job, place, plan_file)).result()
        part = RehearsedPartition(first, cloned=copy.cloned)
        if not first.outcome.findings:
            results = run_abroad(pools, runs_abroad)
            part.steps_repeat = all(again.of(StepOutputs) == first.step_outputs for again in results)
            part.second = pools.second.submit(_migrate_and_replay, (job, copy, plan_file, first.for_route_two)).result()
        if keep_at is None:
            part.plan = Path(plan_file).read_bytes()
    first.outcome.seconds = perf_counter() - started
    return part


def copy_partition(project: Project, task: tuple[Job, StoreRef]) -> StoreRef:
    """In a worker: copy a partition to a place."""
    job, place = task
    with job.store.open() as store:
        return copy_into(place, store, job.selection)


def _copy_and_plan(project: Project, task: tuple[Job, StoreRef, str]) -> tuple[StoreRef, Side, list[Task]]:
    """In a worker: return the new copy, what route one has made of it, and the tasks that run its steps again."""
    job, place, plan_file = task
    copy = copy_partition(project, (job, place))
    with Plan(plan_file, job.columns) as plan:
        plan.db.shrink_cache()
        side = job.rewrite.route_one(project, job, copy, plan)
        if not side.outcome.findings:
            _respell(project, job, plan, side.outcome)
        side.outcome.counts["rows_planned"] = plan.db.count(plan.entries, plan.entries.c.part == 0)
    if side.outcome.findings or not side.step_outputs:
        return copy, side, []
    return copy, side, steps_again(project, copy, StepOutputs)


def _respell(project: Project, job: Job, plan: Plan, outcome: Outcome) -> None:
    with job.store.open() as store:
        store.db.release()  # a value that the server refuses would end the transaction
        respelling = on_copy.Respelling(store, plan, Redactor(project, job.rewrite.show_values))
        respelling.run()
    outcome.findings.extend(respelling.findings)
    outcome.facts.respelled = respelling.changed_any


def run_abroad(pools: Pools, tasks: list[Task]) -> Iterator[Result]:
    """Run each task of `steps_again` in a time zone of its own."""
    for workers, task in zip(pools.abroad, tasks, strict=False):
        yield workers.submit(run_task, task).result()


def steps_again(project: Project, copy: StoreRef, observer: MakeObserver) -> list[Task]:
    """Return a task for each other time zone that is needed. It runs only the steps, on the events backwards.

    If a step merges events or needs an earlier one, only the streams come backwards.
    """
    chain = project.chain
    has_merges = any(step.action == "merge" for step in chain.steps)
    needs_order = has_merges or bool(chain.needed)
    with copy.open() as source:
        only = [] if has_merges else _needed_by_steps(chain, source)  # a current event may keep a merge's parts apart
        partition = source.partition(EVERYTHING, only=only, last_first="stream" if needs_order else "event")
    task = Task(copy, partition, Replay(observers=(observer,), projections=(), trusting=True))

    # The judge has called each step in the nearer zone already, unless that takes another process.
    has_programs = any(program_of(step.function) for step in chain.steps)
    return [task, task] if has_programs or not system.CHANGES_TIME_ZONE else [task]


def _needed_by_steps(chain: Chain, source: Source) -> list[Expression]:
    """Leave out the current events that no step looks at."""
    if source.db.typed_columns or not has_kinds_in_columns(source):
        return []
    current = [kind for kind in chain.catalog if kind not in chain.leaving and kind.family not in chain.needed]
    return [~of_kinds(source, [(kind.type, kind.version) for kind in current[:500]])]


def _migrate_and_replay(project: Project, task: tuple[Job, StoreRef, str, Any]) -> Side:
    job, copy, plan_file, before = task
    with Plan(plan_file, job.columns) as plan:
        started = perf_counter()
        try:
            on_copy.migrate_copy(copy, plan)
        except Fault as fault:
            side = Side()
            side.outcome.findings.add(fault.code, fault.message)
            return side
        writing_seconds = perf_counter() - started
        side = job.rewrite.route_two(project, job, copy, plan, before)
    side.outcome.writing_seconds = writing_seconds
    return side
