"""What a source of changes must say. Steps, `--down`, `--encrypt`, a repair and an overwrite differ only here."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec

from workbench.checks.every_value import EveryValue
from workbench.checks.judgement import Judgement
from workbench.migration.plan import Plan, PlanColumns, PlanFacts
from workbench.migration.preflight.stale_values import Guesses
from workbench.migration.selecting import Touched
from workbench.migration.snapshots import SnapshotPlan
from workbench.privacy.keys import NewKeys
from workbench.project import Project
from workbench.replay.loop import ReplayStats
from workbench.replay.observers import Item
from workbench.replay.samples import Sample, Sampler, Samples, Streams, StreamSample
from workbench.replay.tasks import Result
from workbench.results.findings import Findings
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.upcasting.steps import Step
from workbench.workers.options import PoolOptions
from workbench.workers.pairs import Pools

if TYPE_CHECKING:
    from workbench.migration.rehearsal import Rehearsal


class Outcome(msgspec.Struct):
    """What the rehearsal has shown of a log, or of a partition. Partitions add up."""

    stats: ReplayStats = msgspec.field(default_factory=ReplayStats)  # of route one
    findings: Findings = msgspec.field(default_factory=Findings)
    facts: PlanFacts = msgspec.field(default_factory=PlanFacts)
    stale_values: Guesses = msgspec.field(default_factory=Guesses)
    left_behind: dict[str, str] = {}  # the places that keep something of the stream which an event leaves
    first_changes: dict[str, int] = {}  # of a repair: the lowest sequence at which each stream is no longer the same
    judgement: Judgement = msgspec.field(default_factory=Judgement)  # of the values that are written
    samples: Samples = {}
    streams: StreamSample = msgspec.field(default_factory=StreamSample)
    counts: Counter[str] = msgspec.field(default_factory=Counter)  # `events_after` only if route two has run
    seconds: float = 0.0  # of the whole rehearsal, summed over its partitions
    writing_seconds: float = 0.0

    def add(self, other: "Outcome") -> None:
        """Add another partition's."""
        self.stats.add(other.stats)
        self.findings.extend(other.findings)
        self.facts.add(other.facts)
        self.stale_values.add(other.stale_values)
        self.left_behind |= other.left_behind
        self.first_changes |= other.first_changes
        self.judgement.add(other.judgement)
        for name, sample in other.samples.items():
            self.samples.setdefault(name, Sample()).add(sample)
        self.streams.add(other.streams)
        self.counts.update(other.counts)
        self.seconds += other.seconds
        self.writing_seconds += other.writing_seconds

    @classmethod
    def of_route_one(cls, result: Result) -> "Outcome":
        """Begin with what route one has found, judged and sampled."""
        findings = Findings.join(result.stats.findings)
        outcome = cls(result.stats, findings, samples=result.of(Sampler), streams=result.of(Streams))
        outcome.judgement = result.of(EveryValue)
        return outcome


class Job(NamedTuple):
    """One partition's share of a rehearsal."""

    rewrite: "Rewrite"
    store: StoreRef
    number: int
    selection: Selection
    columns: PlanColumns


class Side(msgspec.Struct):
    """What one route has made of a partition."""

    outcome: Outcome = msgspec.field(default_factory=Outcome)
    digest: Any = None  # the routes agree if theirs are equal
    step_outputs: Counter[str] = msgspec.field(default_factory=Counter)  # see `StepOutputs`
    states: list[Item] = []  # only where they are meant to change
    set_aside: list[str] = []
    for_route_two: Any = None


class Rewrite(ABC):
    """A source of changes. It is sent to workers, so it must pickle."""

    keeps_states: ClassVar[bool] = True  # or else changing them is its purpose, and bad events may be what it mends
    saves_originals: ClassVar[bool] = True  # or else being rid of them is its purpose

    def __init__(self, show_values: bool, writes: bool = True) -> None:
        self.show_values = show_values
        self.writes = writes  # or else it ends with the rehearsal
        self.plans_snapshots = writes
        self.new_keys = NewKeys()
        self.moves = False  # whether events go to other streams. `select` may learn that
        self.sets_times = False  # whether the column of the time is written. `select` may learn that too
        self.first_sequence = 1  # at which streams begin. `select` looks it up where it matters

    @property
    def whole_log(self) -> Selection:
        """All streams that the user has asked about, touched or not."""
        return EVERYTHING

    @abstractmethod
    def select(self, project: Project, store: Source, pool: PoolOptions, pools: Pools) -> Touched:
        """Find the streams that it may change."""

    @abstractmethod
    def steps_to_judge(self, project: Project, rewritten: set[tuple[str, Any]]) -> list[Step]:
        """List the steps that the witnesses are asked about, given the kinds of the stored events that change."""

    def lookups(self, project: Project, rewritten: set[tuple[str, Any]]) -> set[str]:
        """Name the reference data that goes into the new rows."""
        return {name for step in self.steps_to_judge(project, rewritten) for name in step.lookups}

    @abstractmethod
    def route_one(self, project: Project, job: Job, copy: StoreRef, plan: Plan) -> Side:
        """In a worker: replay the copy of a partition as it is, and fill its plan."""

    @abstractmethod
    def route_two(self, project: Project, job: Job, copy: StoreRef, plan: Plan, before: Any) -> Side:
        """In another worker: replay the copy, now that the plan is applied to it. `before` is `for_route_two`."""

    @abstractmethod
    def plan_snapshots(self, rehearsal: "Rehearsal", file: str) -> SnapshotPlan:
        """Plan, into a file, what becomes of the store's snapshots."""

    @abstractmethod
    def compare_whole_log(self, rehearsal: "Rehearsal") -> None:
        """Compare what no partition can show: keyed states, and states that are made from positions."""
