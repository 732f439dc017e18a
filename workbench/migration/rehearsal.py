"""The rehearsal: the real migration on a copy, and both routes replayed and compared."""

from collections import Counter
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
from workbench.replay.loop import ReplayStats
from workbench.replay.observers import AppLoads, Digest, RawRows, RequireCurrent, RequireRepeatable
from workbench.replay.route import Route
from workbench.replay.samples import Sample, Sampler, Samples, Streams, StreamSample
from workbench.replay.tasks import Replay, Result, Task
from workbench.stores.scratch import connect_to_copy, require_disk, scratch_copy
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.workers.options import PoolOptions
from workbench.workers.pool import Workers

SIDES = ("on the fly", "migrated")
DISK_FACTOR = 8  # times the store: three copies, the plan while it is sorted, the undo tables and a journal


class Outcome(msgspec.Struct):
    """What both routes have shown of a log, or of a partition. Partitions add up."""

    stats: ReplayStats = msgspec.field(default_factory=ReplayStats)  # of route one
    findings: Findings = msgspec.field(default_factory=Findings)
    samples: Samples = {}
    streams: StreamSample = msgspec.field(default_factory=StreamSample)
    months: Counter[tuple[str, str]] = msgspec.field(default_factory=Counter)
    counts: Counter[str] = msgspec.field(default_factory=Counter)  # `events_after` only if route two has run
    seconds: float = 0.0  # of the whole rehearsal, summed over its partitions
    writing_seconds: float = 0.0

    def add(self, other: "Outcome") -> None:
        """Add another partition's."""
        self.stats.add(other.stats)
        self.findings.extend(other.findings)
        self._add_samples(other.samples, other.streams)
        self.months.update(other.months)
        self.counts.update(other.counts)
        self.seconds += other.seconds
        self.writing_seconds += other.writing_seconds

    def take_samples(self, result: Result) -> None:
        """Take them out of a result of route one."""
        self._add_samples(result.observed.pop(Sampler, {}), result.observed.pop(Streams, StreamSample()))

    def _add_samples(self, samples: Samples, streams: StreamSample) -> None:
        for name, sample in samples.items():
            self.samples.setdefault(name, Sample()).add(sample)
        self.streams.add(streams)


class Rehearsal(msgspec.Struct):
    """A rehearsal whose plan and copies are still there."""

    plan: Plan
    planners: Workers
    engine: str  # of the copies
    routes: list[Route]  # the second is missing if the first, or the migration, has failed
    before: StoreRef  # the copy that is not rewritten
    outcome: Outcome
    results: list[tuple[Task, Result]] = []  # of the first route
    checksum: int | None = None  # of the migrated copy's rows
    new_end: int = 0  # the highest position afterwards


def route_one(project: Project, store: Source, copy: Source, options: PlanOptions) -> Replay:
    """Return how to replay a copy on the fly. Where no engine or layout respells a payload, its bytes are compared."""
    respells = store.db.typed_columns or copy.db.typed_columns or copy.layout.decoder() or project.config.keys
    digest = partial(Digest, exact=not (respells or options.down))
    return Replay(observers=(digest, Sampler, Streams, RequireRepeatable), show_values=options.show_values)


def route_two(first: Replay, plan: Plan, options: PlanOptions) -> Replay:
    """Return how to replay a migrated copy. What equals route one's events is as valid as those."""
    observers = first.observers[0], *(() if options.scope else (RequireCurrent,)), *[RawRows] * options.for_store
    return replace(first, observers=observers, new_keys=plan.new_keys, trusting=not options.scope)


@contextmanager
def rehearse(
    project: Project, store: Source, pool: PoolOptions, options: PlanOptions, selection: Selection = EVERYTHING
) -> Iterator[Rehearsal]:
    """Plan a migration and rehearse it. Both routes read a copy, so they see one moment, on one engine."""
    scratch, keyed = project.config.scratch, any(projection.key for projection in project.projections)
    pool.require_server(scratch, "`scratch`")
    share = 0 if selection.streams or selection.is_range else selection.percent / 100
    require_disk(store.db.size(store.layout.table) * share * (3 if scratch else DISK_FACTOR))
    with ExitStack() as stack:
        # The copy is planned and replayed under another hash seed than route one's, so set order shows.
        pools = stack.enter_context(pool.start(project, seed=1)), stack.enter_context(pool.start(project, seed=2))
        planners = stack.enter_context(pool.local.start(project, seed=2)) if pool.scheduler else pools[1]
        outcome, started = Outcome(), perf_counter()
        copy = stack.enter_context(scratch_copy(store, scratch, selection))
        if options.for_store:  # or the rewrite would wait for this reader
            store.db.release()
        before = stack.enter_context(copy.open())
        first, results = (
            Route(pools[0], before, EVERYTHING, route_one(project, store, before, options), keyed=keyed),
            [],
        )
        for task, result in first.results("Upcasting on the fly"):
            outcome.take_samples(result)
            results.append((task, result))
        findings, outcome.stats = outcome.findings, first.stats
        findings.extend(first.stats.findings)
        findings.extend(() if selection.is_range else missing_evidence(project, store, selection, first.stats))

        options = replace(options, trusting=not findings)
        plan = stack.enter_context(plan_for(store, before, planners, options))
        if before.layout.snapshots and options.for_store and not plan.stats.findings:
            snapshots = copy, options.scope, options.encrypt, f"{plan.db.location}.snapshots"
            plan.snapshots = planners.submit(plan_snapshots, snapshots).result()
        known, outcome.months = {finding.code for finding in findings}, plan.facts.months
        findings.extend(finding for finding in plan.stats.findings if finding.code not in known)
        rehearsal = Rehearsal(plan, planners, before.db.engine, [first], copy, outcome, results)
        if not findings:
            after = stack.enter_context(scratch_copy(before, scratch))
            rehearsal.new_end = migrate_copy(after, plan, outcome)
        if not findings:
            migrated, replay = stack.enter_context(after.open()), route_two(first.replay, plan, options)
            rehearsal.routes.append(Route(pools[1], migrated, EVERYTHING, replay, keyed=keyed, ranges=first.ranges))
            _compare(rehearsal, ExampleBuilder(Reader(project, before), options.show_values), options)
        outcome.seconds = perf_counter() - started
        yield rehearsal


@contextmanager
def plan_for(store: Source, copy: Source, planners: Workers, options: PlanOptions) -> Iterator[Plan]:
    """Plan on a copy, with each value as the store's own columns would give it back."""
    with make_plan(planners, copy, EVERYTHING, store, options) as plan:
        if not plan.stats.findings:
            plan.stats.findings = store_as_columns_do(store, plan, Redactor(planners.project, options.show_values))
        yield plan


def _compare(rehearsal: Rehearsal, examples: ExampleBuilder, options: PlanOptions) -> None:
    (first, second), outcome = rehearsal.routes, rehearsal.outcome
    divergence = Divergence((first.workers, second.workers), SIDES, examples)
    divergence.renumbered = rehearsal.plan.renumbers
    results = list(second.results("Replaying the migrated copy"))
    divergence.compare(rehearsal.results, results)
    outcome.findings.extend([*divergence.findings, *second.stats.findings])
    outcome.counts.update(
        events_after=second.stats.counts["events_read"],
        streams_different=divergence.streams_different,
        states_different=divergence.states_different,
    )
    if options.for_store:
        rehearsal.checksum = sum(it.of(RawRows) for task, it in results if not task.partition.log_order)
    if rehearsal.plan.rows and not (outcome.findings or options.scope):
        outcome.findings.extend(load_with_app(second))


def load_with_app(migrated: Route) -> Findings:
    """Have the application's own mapper, if there is one, load every row of a route's store."""
    project = migrated.workers.project
    if not project.app or project.config.keys:
        return Findings()
    with migrated.store.open() as source:
        replay = Replay(observers=(AppLoads,), projections=(), show_values=migrated.replay.show_values)
        route = Route(migrated.workers, source, EVERYTHING, replay, ranges=migrated.ranges)
        for _ in route.results("Loading with the application"):
            pass
    return route.stats.findings


def migrate_copy(copy: StoreRef, plan: Plan, outcome: Outcome) -> int:
    """Apply a plan to a private copy, and return its highest position. What goes wrong is added to the findings."""
    table = copy.layout.table
    with connect_to_copy(copy) as db:
        store, started = Source(db, copy.layout), perf_counter()
        try:
            if plan.renumbers and not plan.positioned:
                raise Fault(NO_POSITION, f"{table} has no unique position, and events would be renumbered.")
            if plan.rows:
                # What must move with the events is judged by the trial.
                strategy_on_copy(store, plan, heads=(), snapshots=(), checkpoints=()).apply(plan, {})
        except Fault as fault:
            outcome.findings.add(fault.code, fault.message)
        outcome.writing_seconds += perf_counter() - started
        outcome.counts["rows_planned"] += plan.rows
        db.update_statistics(table)  # or the migrated route would pay for the rows that the rewrite left dead
        return store.extent()[1]
