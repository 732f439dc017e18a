"""The rehearsal: the real migration on a copy, and both routes replayed and compared."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from time import perf_counter

import msgspec
from msgspec.structs import replace

from workbench.findings import Fault, Findings
from workbench.migration.plan import Plan, PlanOptions, make_plan
from workbench.migration.preflight import NO_POSITION
from workbench.migration.snapshots import plan_snapshots
from workbench.migration.trial import store_as_columns_do, strategy_on_copy
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.divergence import Divergence
from workbench.replay.evidence import missing_evidence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.observers import AppLoads, Digest, RequireCurrent
from workbench.replay.route import Route
from workbench.replay.tasks import Replay, Result, Task
from workbench.stores.scratch import connect_to_copy, require_disk, scratch_copy
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.workers.options import PoolOptions
from workbench.workers.pool import Workers

SIDES = ("on the fly", "migrated")
DISK_FACTOR = 8  # times the store: three copies, the plan while it is sorted, the undo tables and a journal


class Rehearsal(msgspec.Struct):
    """What a rehearsal has found. Its plan and its copies are still there."""

    plan: Plan
    planners: Workers
    engine: str  # of the copies
    routes: list[Route]  # the second is missing if the first, or the migration, has failed
    before: StoreRef  # the copy that is not rewritten
    results: list[tuple[Task, Result]] = []  # of the first route
    findings: Findings = msgspec.field(default_factory=Findings)
    cloned: bool = False  # whether the copies have the real table's definition
    new_end: int = 0  # the highest position afterwards
    apply_seconds: float = 0.0
    streams_different: int = 0
    states_different: int = 0


@contextmanager
def rehearse(
    project: Project, store: Source, pool: PoolOptions, options: PlanOptions, selection: Selection = EVERYTHING
) -> Iterator[Rehearsal]:
    """Plan a migration and rehearse it. Both routes read a copy, so they see one moment, on one engine."""
    scratch, keyed = project.config.scratch, any(projection.key for projection in project.projections)
    pool.require_server(scratch, "`scratch`")
    share = 0 if selection.streams else selection.percent / 100
    require_disk(store.db.size(store.layout.table) * share * (3 if scratch else DISK_FACTOR))
    with ExitStack() as stack:
        # The copy is planned and replayed under another hash seed than route one's, so set order shows.
        pools = stack.enter_context(pool.start(project, seed=1)), stack.enter_context(pool.start(project, seed=2))
        planners = stack.enter_context(pool.local.start(project, seed=2)) if pool.scheduler else pools[1]
        copy = stack.enter_context(scratch_copy(store, scratch, selection))
        store.db.release()
        before = stack.enter_context(copy.open())
        plan = stack.enter_context(make_plan(planners, before, EVERYTHING, store, options))
        if not plan.stats.findings:
            plan.stats.findings = store_as_columns_do(store, plan, Redactor(project, options.show_values))
        if before.layout.snapshots and not selection.partial and not plan.stats.findings:
            task = copy, options.scope, options.encrypt, f"{plan.db.location}.snapshots"
            plan.snapshots = planners.submit(plan_snapshots, task).result()
        typed = store.db.typed_columns or before.db.typed_columns
        keeps_bytes = not (typed or before.layout.decoder() or project.config.keys or options.down)
        replay = Replay(observers=(partial(Digest, exact=keeps_bytes),), show_values=options.show_values)
        first = Route(pools[0], before, EVERYTHING, replay, keyed=keyed)
        rehearsal = Rehearsal(plan, planners, before.db.engine, [first], copy, cloned=copy.cloned)
        after = None if plan.stats.findings else stack.enter_context(scratch_copy(before, scratch))
        if after:
            migrate_copy(after, rehearsal)
        rehearsal.results = results = list(first.results("Upcasting on the fly"))
        findings = rehearsal.findings
        findings.extend([*first.stats.findings, *missing_evidence(project, store, selection, first.stats)])
        known = {finding.code for finding in findings}
        findings.extend(finding for finding in plan.stats.findings if finding.code not in known)
        if after and not findings:
            current = () if options.scope else (RequireCurrent,)
            replay = replace(replay, observers=(*replay.observers, *current), new_keys=plan.new_keys)
            second = Route(
                pools[1], stack.enter_context(after.open()), EVERYTHING, replay, keyed=keyed, ranges=first.ranges
            )
            rehearsal.routes.append(second)
            divergence = Divergence(pools, SIDES, ExampleBuilder(Reader(project, before), options.show_values))
            divergence.renumbered = plan.renumbers
            divergence.compare(results, list(second.results("Replaying the migrated copy")))
            findings.extend([*divergence.findings, *second.stats.findings])
            rehearsal.streams_different = divergence.streams_different
            rehearsal.states_different = divergence.states_different
            if project.app and plan.rows and not (findings or options.scope or project.config.keys):
                findings.extend(load_with_app(second))
        yield rehearsal


def load_with_app(migrated: Route) -> Findings:
    """Have the application's own mapper load every row of a route's store."""
    with migrated.store.open() as source:
        replay = Replay(observers=(AppLoads,), projections=(), show_values=migrated.replay.show_values)
        route = Route(migrated.workers, source, EVERYTHING, replay, ranges=migrated.ranges)
        for _ in route.results("Loading with the application"):
            pass
    return route.stats.findings


def migrate_copy(copy: StoreRef, rehearsal: Rehearsal) -> None:
    """Apply a rehearsal's plan to a private copy. What goes wrong is added to its findings."""
    plan, table = rehearsal.plan, copy.layout.table
    with connect_to_copy(copy) as db:
        store, started = Source(db, copy.layout), perf_counter()
        try:
            if plan.renumbers and not plan.positioned:
                raise Fault(NO_POSITION, f"{table} has no unique position, and events would be renumbered.")
            if plan.rows:
                # What must move with the events is judged by the trial.
                strategy_on_copy(store, plan, heads=(), snapshots=(), checkpoints=()).apply(plan, {})
        except Fault as fault:
            rehearsal.findings.add(fault.code, fault.message)
        rehearsal.apply_seconds, rehearsal.new_end = perf_counter() - started, store.extent()[1]
        db.update_statistics(table)  # or the migrated route would pay for the rows that the rewrite left dead
