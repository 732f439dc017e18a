"""The steps as a source of changes: forwards, or with `--down` backwards, and with `--encrypt` encrypted too."""

from collections import Counter
from collections.abc import Iterator
from copy import copy as shallow_copy
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from workbench.checks.every_value import EveryValue
from workbench.checks.judgement import Purpose
from workbench.events import Kind
from workbench.migration.context import RequireWholeStreams
from workbench.migration.down import GoingDown
from workbench.migration.encrypt import Encrypter
from workbench.migration.plan import Plan
from workbench.migration.planner import Planner
from workbench.migration.preflight.stale_values import StaleValueFinder
from workbench.migration.read_back import StreamChecksums
from workbench.migration.rewrite import Job, Outcome, Rewrite, Side
from workbench.migration.selecting import Touched, touched_streams
from workbench.migration.snapshots import SnapshotPlan, plan_snapshots
from workbench.migration.whole_log import has_keyed_projections, whole_log_pairs
from workbench.privacy.keys import NewKeys
from workbench.project import Project
from workbench.replay.divergence import Divergence
from workbench.replay.examples import ExampleBuilder
from workbench.replay.loop import Loop
from workbench.replay.observers import AppLoads, Digest, RequireCurrent
from workbench.replay.reader import Reader
from workbench.replay.repeatability import StepOutputs
from workbench.replay.samples import Sampler, Streams
from workbench.replay.tasks import MakeObserver, Replay, Task, run_task
from workbench.results.findings import Findings
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.upcasting.chain import Scope
from workbench.upcasting.downcasting import Downcaster
from workbench.upcasting.hops import Hop
from workbench.upcasting.kinds import stored_kind
from workbench.upcasting.steps import Step
from workbench.workers.options import PoolOptions
from workbench.workers.pairs import Pools

if TYPE_CHECKING:
    from workbench.migration.rehearsal import Rehearsal

SIDES = ("on the fly", "migrated")


class Upcasting(Rewrite):
    """Writes each event as the steps give it."""

    def __init__(
        self,
        *,
        scope: Scope | None = None,
        encrypt: bool = False,
        down: tuple[str, ...] = (),
        streams: Selection | None = None,
        writes: bool = True,
        into_new_store: bool = False,
        new_store_sorts_keys: bool = False,
        show_values: bool = False,
        covering: bool = False,
    ) -> None:
        """`down` names the kinds to go back to. `streams` are rehearsed in the place of the touched ones."""
        super().__init__(show_values, writes)
        self.scope = Scope(frozenset()) if down else scope
        self.encrypt = encrypt
        self.down = down
        self.streams = streams
        self.into_new_store = into_new_store  # which has our own layout, whatever the application's is
        self.new_store_sorts_keys = new_store_sorts_keys
        self.covering = covering  # whether to keep each step's covering set
        self._keeps_bytes = False  # whether a payload is read back byte for byte, which is quicker to compare
        self._sorts_keys = False

    def select(self, project: Project, store: Source, pool: PoolOptions, pools: Pools) -> Touched:
        if project.chain.needed:
            self.first_sequence = store.first_sequence()
        self._keeps_bytes = not (self.down or _may_respell(project, store))
        self._sorts_keys = self.new_store_sorts_keys if self.into_new_store else store.sorts_keys
        if self.streams is not None:
            return Touched.all_of(store, self.streams)
        touched = touched_streams(project, store, pool, self.changing(project))
        return Touched.all_of(store, EVERYTHING, touched.census) if self.encrypt else touched

    def changing(self, project: Project) -> set[Kind]:
        """Return the kinds whose events are rewritten."""
        if self.down:
            return set(Downcaster(project.chain, self.down).steps)
        return {kind for kind in project.catalog if project.chain.outcome(kind, self.scope) != "unchanged"}

    def steps_to_judge(self, project: Project, rewritten: set[tuple[str, Any]]) -> list[Step]:
        return [step for step in project.chain.steps if self.scope is None or step.name in self.scope.steps]

    def lookups(self, project: Project, rewritten: set[tuple[str, Any]]) -> set[str]:
        steps = (step for kind in rewritten for step in project.chain.steps_from(Kind(*kind), self.scope))
        return {name for step in steps for name in step.lookups}

    def steps_used(self, project: Project, rewritten: set[tuple[str, Any]]) -> list[str]:
        """Name, for the history, the steps that the rewritten events go through."""
        if self.down:
            return [f"{step.name}, backwards" for step in Downcaster(project.chain, self.down).steps.values()]
        return sorted({step.name for kind in rewritten for step in project.chain.steps_from(Kind(*kind), self.scope)})

    def of_streams(self, streams: Selection | None) -> "Upcasting":
        """Return the same rewrite for the events of other streams, or with None for those of the touched ones."""
        other = shallow_copy(self)
        other.streams = streams
        other.plans_snapshots = False
        other.new_keys = NewKeys()
        return other

    def first_replay(self, *more: MakeObserver) -> Replay:
        """Return how to replay a store on the fly."""
        return Replay(observers=(partial(Digest, exact=self._keeps_bytes), *more), show_values=self.show_values)

    def second_replay(self, *more: MakeObserver) -> Replay:
        """Return how to replay a migrated store. What equals route one's events is as valid as those."""
        is_whole = self.scope is None
        observers = self.first_replay(*more, *([RequireCurrent] if is_whole else [])).observers
        return Replay(observers=observers, new_keys=self.new_keys, show_values=self.show_values, trusting=is_whole)

    def route_one(self, project: Project, job: Job, copy: StoreRef, plan: Plan) -> Side:
        with copy.open() as source:
            everything = source.partition(EVERYTHING, extra=job.columns.extra)
        planning = list(self._planning(project, plan))
        chosen = partial(self._is_written, project) if self.scope else None
        purpose = Purpose(covering=self.covering, sorts_keys=self._sorts_keys)
        judging = partial(EveryValue, chosen=chosen, purpose=purpose)
        watching: list[MakeObserver] = [judging, Sampler, Streams, StepOutputs]

        if self.scope is None:
            first = planned = run_task(project, Task(copy, everything, self.first_replay(*watching, *planning)))
        else:  # then what is written is not what the projections get
            first = planned = run_task(project, Task(copy, everything, self.first_replay(*watching)))
            if not first.stats.findings:
                partly = Replay(observers=tuple(planning), projections=(), scope=self.scope, trusting=True)
                partly = replace(partly, show_values=self.show_values)
                planned = run_task(project, Task(copy, everything, partly))

        outcome = Outcome.of_route_one(first)
        outcome.findings.extend(planned.stats.findings.without(first.stats.findings))
        outcome.facts = planned.observed.get(Planner, outcome.facts)
        outcome.stale_values = planned.observed.get(StaleValueFinder, outcome.stale_values)
        return Side(outcome, first.of(Digest), first.of(StepOutputs))

    def _is_written(self, project: Project, step: Step, hop: Hop) -> bool:
        """Tell whether a hop is within the scope. The others still happen on the fly."""
        return step in _steps_within(project, self.scope, hop.row.type, hop.row.version)

    def _planning(self, project: Project, plan: Plan) -> Iterator[MakeObserver]:
        if project.chain.needed:
            yield partial(RequireWholeStreams, first=self.first_sequence)
        yield partial(self._planner, plan)
        if self.writes:
            yield lambda loop: StaleValueFinder(project, plan.columns, rewrites_all=self.encrypt)
        if self.down:
            yield partial(GoingDown, to=self.down)

    def _planner(self, plan: Plan, loop: Loop) -> Planner:
        encrypter = Encrypter(loop, self.new_keys, self.encrypt) if loop.project.config.keys else None
        return Planner(loop, plan, encrypter, writes_versions=self.into_new_store)

    def route_two(self, project: Project, job: Job, copy: StoreRef, plan: Plan, before: None) -> Side:
        checksums = [partial(StreamChecksums, plan=plan, part=job.number)] if self.writes else []
        with copy.open() as source:
            everything = source.partition(EVERYTHING)
        second = run_task(project, Task(copy, everything, self.second_replay(*checksums)))
        outcome = Outcome(
            findings=second.stats.findings, counts=Counter(events_after=second.stats.counts["events_read"])
        )
        is_for_the_application = self.scope is None and not self.into_new_store
        if is_for_the_application and not outcome.findings and plan.db.any(plan.entries):
            outcome.findings = load_with_app(project, Task(copy, everything, self.first_replay()))
        return Side(outcome, second.of(Digest))

    def plan_snapshots(self, rehearsal: "Rehearsal", file: str) -> SnapshotPlan:
        task = rehearsal.store.pin(), self.scope, self.encrypt, file
        return rehearsal.pools.first.submit(plan_snapshots, task).result()

    def compare_whole_log(self, rehearsal: "Rehearsal") -> None:
        project = rehearsal.project
        plan = rehearsal.plan
        outcome = rehearsal.outcome
        # With the same bytes at the same numbers, a keyed projection cannot tell the routes apart.
        may_differ = not self.writes or plan.renumbers or outcome.facts.respelled or bool(self.down)
        keyed = may_differ and has_keyed_projections(project)
        replay = replace(self.first_replay(), new_keys=self.new_keys)
        pairs = whole_log_pairs(project, rehearsal.store, plan, self.whole_log, replay, keyed)

        examples = ExampleBuilder(Reader(project, rehearsal.store), self.show_values)
        divergence = Divergence((rehearsal.pools.first, rehearsal.pools.second), SIDES, examples)
        divergence.renumbered = plan.renumbers
        for pair, before, after in rehearsal.replay(pairs):
            if pair.before.partition.log_order:
                outcome.stats.add_keyed(before.stats)
                outcome.findings.extend(before.stats.findings)
            if not outcome.findings:
                divergence.compare([(pair.before, before)], [(pair.after, after)])
                outcome.findings.extend(after.stats.findings.without(before.stats.findings))
        outcome.findings.extend(divergence.findings)
        outcome.counts.update(states_different=divergence.states_different)

    @property
    def whole_log(self) -> Selection:
        return EVERYTHING if self.writes or self.streams is None else self.streams


@lru_cache(maxsize=1024)
def _steps_within(project: Project, scope: Scope, type: str, version: Any) -> list[Step]:
    kind = stored_kind(project.catalog, type, version)
    return project.chain.steps_from(kind, scope) if kind and scope.covers(type) else []


def _may_respell(project: Project, store: Source) -> bool:
    layout = store.layout
    types = [store.columns[name].type for name in (layout.data, layout.metadata) if name in store.columns]
    return bool(
        project.config.scratch or project.config.keys or layout.decoder() or any(map(store.db.may_alter, types))
    )


def load_with_app(project: Project, task: Task) -> Findings:
    """Have the application's own mapper, if there is one, load each row of a task."""
    if not project.app or project.config.keys:
        return Findings()
    layout = task.store.layout
    if project.config.store_is_other and layout.name == "default" and layout.version == "version":
        return Findings()  # a copy's rows are not packed as the application's own are
    replay = Replay(observers=(AppLoads,), projections=(), show_values=task.replay.show_values)
    return run_task(project, Task(task.store, task.partition, replay)).stats.findings
