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
from workbench.migration.trial import apply_to_copy
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.divergence import Divergence
from workbench.replay.evidence import missing_evidence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.observers import Digest, RequireCurrent
from workbench.replay.route import Route
from workbench.replay.tasks import Replay
from workbench.stores.scratch import connect_to_copy, require_disk, scratch_copy
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.workers.options import PoolOptions
from workbench.workers.pool import Workers

SIDES = ("on the fly", "migrated")
_DISK_FACTOR = 7  # times the store: two copies, the plan while it is sorted, the undo tables and a journal


class Rehearsal(msgspec.Struct):
    """What a rehearsal has found. Its plan and its copies are still there."""

    plan: Plan
    planners: Workers
    engine: str  # of the copies
    routes: list[Route]  # the second is missing if the first, or the migration, has failed
    findings: Findings = msgspec.field(default_factory=Findings)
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
    require_disk(store.db.size(store.layout.table) * share * (3 if scratch else _DISK_FACTOR))
    with ExitStack() as stack:
        # The copy is planned and replayed under another hash seed than route one's, so set order shows.
        pools = stack.enter_context(pool.start(project, seed=1)), stack.enter_context(pool.start(project, seed=2))
        planners = stack.enter_context(pool.local.start(project, seed=2)) if pool.scheduler else pools[1]
        with store.db.snapshot():
            copy = stack.enter_context(scratch_copy(store, scratch, selection))
        before = stack.enter_context(copy.open())
        plan = stack.enter_context(make_plan(planners, before, EVERYTHING, store.key, options))
        keeps_bytes = not (before.db.typed_columns or before.layout.decoder() or project.config.keys)
        replay = Replay(observers=(partial(Digest, exact=keeps_bytes),), show_values=options.show_values)
        first = Route(pools[0], before, EVERYTHING, replay, keyed=keyed)
        rehearsal = Rehearsal(plan, planners, before.db.engine, [first])
        after = None if plan.stats.findings else stack.enter_context(scratch_copy(before, scratch))
        if after:
            _migrate_copy(after, rehearsal)
        results = list(first.results("Upcasting on the fly"))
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
            divergence.compare(results, list(second.results("Replaying the migrated copy")))
            findings.extend([*divergence.findings, *second.stats.findings])
            rehearsal.streams_different = divergence.streams_different
            rehearsal.states_different = divergence.states_different
        yield rehearsal


def _migrate_copy(copy: StoreRef, rehearsal: Rehearsal) -> None:
    plan, table = rehearsal.plan, copy.layout.table
    with connect_to_copy(copy) as db:
        store, started = Source(db, copy.layout), perf_counter()
        try:
            if plan.renumbers and not plan.positioned:
                raise Fault(
                    NO_POSITION, f"{table} has no unique position, and the chain splits, merges or drops events."
                )
            if plan.rows:
                apply_to_copy(store, plan)
        except Fault as fault:
            rehearsal.findings.add(fault.code, fault.message)
        rehearsal.apply_seconds, rehearsal.new_end = perf_counter() - started, store.extent()[1]
        db.update_statistics(table)  # or the migrated route would pay for the rows that the rewrite left dead
