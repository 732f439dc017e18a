"""Finding where two replays with different digests diverge, and why."""

import bisect
from functools import partial
from typing import Any

import msgspec

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import as_json, fingerprint, plain, plain_key
from workbench.replay.comparison import Comparison
from workbench.replay.examples import ExampleBuilder
from workbench.replay.experiment import THE_END, Moment
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.observers import EVENTS, NUMBERS, Digest, DigestsByKey
from workbench.replay.tasks import Result, Task, run_task
from workbench.results.findings import Code, Fault, Findings
from workbench.results.shown import Evidence
from workbench.stores.source import Selection
from workbench.upcasting.faults import NOT_REPEATABLE
from workbench.workers.pool import Workers

EVENTS_DIFFER = Code(
    "events-differ",
    "A stream's events in the migrated copy are not those that upcasting on the fly gives.",
    "Do not migrate. Look for a step that keeps state between calls, or a column that changes what it is given.",
)
DEPENDS_ON_NUMBERING = Code(
    "depends-on-numbering",
    "A state is made from `position` or `sequence`, which splits, merges and drops change when they are migrated.",
    "Keep those numbers out of the state, or go on upcasting on the fly.",
)
DEPENDS_ON_STORAGE = Code(
    "depends-on-storage",
    "A state is made from how a payload is spelt, such as the order of its keys, and the column does not keep that.",
    "Have the step give a list where order matters, or have the projection sort what it reads.",
)
_PARTS_OF_AN_EVENT = ("kind", "data", "metadata", "recorded_at")
_Differing = dict[tuple[str, str], None]  # an ordered set: a projection, EVENTS or NUMBERS, each with a key


class Probe(msgspec.Struct):
    """A replay after some of its events: the last of them, and one state."""

    events: int = 0  # in all
    digest: object = None
    row: Row | None = None
    state: Any = ABSENT


class Prober(Observer[Probe]):
    """Looks at the events, or at one projection's state for a key, after `until` events."""

    def __init__(self, loop: Loop, what: str, key: str, until: int) -> None:
        self._loop = loop
        self._what = what
        self._key = key
        self._until = until
        self._digest = Digest(loop)
        self._probe = Probe()

    def on_event(self, row: Row, stream: StreamState) -> None:
        probe = self._probe
        probe.events += 1
        if probe.events <= self._until and self._what == EVENTS:
            self._digest.on_event(row, stream)
            probe.digest = self._digest.result()
        if probe.events == self._until:
            probe.row = row
            self._look_at_state()

    def _look_at_state(self) -> None:
        for projection, states in self._loop.states.items():
            if projection.name != self._what:
                continue
            for key in [key for key in states if plain_key(key) == self._key]:
                state = self._loop.result(projection, states[key])
                self._probe.digest = fingerprint(state)
                self._probe.state = as_json(state)

    def result(self) -> Probe:
        return self._probe


class Divergence:
    """Compares a replay on one pool with a replay on another, which has another hash seed."""

    def __init__(self, pools: tuple[Workers, Workers], sides: tuple[str, str], examples: ExampleBuilder) -> None:
        self._pools = pools
        self._sides = sides
        self._examples = examples
        self._project = pools[0].project
        self.renumbered = False  # whether the right side has other numbers
        self.findings = Findings()
        self.states_different = self.streams_different = 0

    def compare(self, left: list[tuple[Task, Result]], right: list[tuple[Task, Result]]) -> None:
        """Compare two replays of the same partitions by their `Digest`, and explain each pair that differs."""
        counterparts = {_partition_key(task): (task, result) for task, result in right}
        for task, result in left:
            other, other_result = counterparts.get(_partition_key(task), (task, result))
            if result.of(Digest) != other_result.of(Digest):
                self.explain(task, other, [result.of(Digest), other_result.of(Digest)])

    def explain(self, left: Task, right: Task, digests: list[bytes]) -> None:
        """Add a finding for each stream or state that differs between two tasks, which gave these digests."""
        self._examples.redactor.own_texts |= {*_PARTS_OF_AN_EVENT, *map(str, self._project.catalog)}
        ours, theirs, ours_again = self._run_by_key(left, right)
        differing = self._differing(ours, theirs)
        not_repeated = self._differing(ours, ours_again)

        # If each side gives its own digest again, they differ only in how they spell the same values.
        only_numbers_differ = all(what == NUMBERS for what, _ in differing)
        if only_numbers_differ and digests != [ours.of(Digest), theirs.of(Digest)]:
            self.findings.add(NOT_REPEATABLE, "Two runs differed, and did not when they were repeated.")

        keyed = left.partition.log_order
        for what, key in differing:
            if what == NUMBERS:
                continue
            self.streams_different += what == EVENTS
            self.states_different += what != EVENTS
            if what != EVENTS and self._events_differ(key, keyed, differing):  # then those are the cause
                continue
            if (what, key) in not_repeated or left.store == right.store:
                fault = self._fault(NOT_REPEATABLE, what, "between two runs of the same code")
                example = partial(self._example, (left, left), ("first run", "second run"), what, key)
            else:
                is_renumbered = self.renumbered if keyed else (NUMBERS, key) in differing
                fault = self._fault_between_routes(what, is_renumbered)
                example = partial(self._example, (left, right), self._sides, what, key)
            self.findings.add_fault(fault, example)

    def _run_by_key(self, left: Task, right: Task) -> list[Result]:
        """Run each side in its own pool, and then the left side in the other pool too."""
        runs = [(self._pools[0], left), (self._pools[1], right), (self._pools[1], left)]
        futures = [pool.submit(run_task, task.observed_by(DigestsByKey, *task.replay.observers)) for pool, task in runs]
        return [future.result() for future in futures]

    def _events_differ(self, key: str, keyed: bool, differing: _Differing) -> bool:
        """Tell whether the events differ that a state was made from."""
        return self.streams_different > 0 if keyed else (EVENTS, key) in differing

    def _fault_between_routes(self, what: str, is_renumbered: bool) -> Fault:
        if what == EVENTS:
            return self._fault(EVENTS_DIFFER, what, "between the routes")
        if is_renumbered:
            return self._fault(DEPENDS_ON_NUMBERING, what, "between the routes, because of position or sequence")
        return self._fault(DEPENDS_ON_STORAGE, what, "between the routes, though the events have equal values")

    def _fault(self, code: Code, what: str, where: str) -> Fault:
        subject = "The events of a stream differ" if what == EVENTS else f"A state of {what} differs"
        places = {projection.name: projection.place for projection in self._project.projections}
        return Fault(code, f"{subject} {where}.", places.get(what))

    def _differing(self, left: Result, right: Result) -> _Differing:
        with Comparison(self._project, spell=str) as comparison:
            comparison.add("left", left.of(DigestsByKey))
            comparison.add("right", right.of(DigestsByKey))
            pairs = ((what, pair) for what in comparison.projections() for pair in comparison.pairs(what))
            return dict.fromkeys((what, pair.key) for what, pair in pairs if pair.left != pair.right)

    def _example(self, tasks: tuple[Task, Task], sides: tuple[str, str], what: str, key: str) -> Evidence:
        """Show the first event after which the two tasks differ, and how."""
        keyed = tasks[0].partition.log_order
        ours, theirs = self._at_first_difference(tasks, what, key)
        if what == EVENTS:
            found = _differences_of_events(ours.row, theirs.row)
            origin = self._examples.origin_of_events(key)
        else:
            found = list(explain_diff(ours.state, theirs.state))
            moment = Moment(ours.row.sequence, ours.row.position) if ours.row and not keyed else THE_END
            origin = self._examples.origin_of(what, key, keyed, moment)

        example = self._examples.of_difference(key, keyed, found, sides, (origin, None))
        row = ours.row or theirs.row
        if row and not keyed:
            example.update({"position": row.position, "sequence": row.sequence, "kind": row.kind})
        return example

    def _at_first_difference(self, tasks: tuple[Task, Task], what: str, key: str) -> list[Probe]:
        """Bisect a stream. A pass over the whole log is too slow to repeat for each halving, so that gives its end."""
        keyed = tasks[0].partition.log_order
        narrowed = tasks if keyed else [_only_stream(task, key) for task in tasks]

        def probes_after(events: int) -> list[Probe]:
            observer = partial(Prober, what=what, key=key, until=events)
            pairs = zip(self._pools, narrowed, strict=True)
            futures = [pool.submit(run_task, task.observed_by(observer)) for pool, task in pairs]
            return [future.result().of(Prober) for future in futures]

        def differs_after(events: int) -> bool:
            ours, theirs = probes_after(events)
            return ours.digest != theirs.digest

        events = max(probe.events for probe in probes_after(0))
        if not keyed:
            events = 1 + bisect.bisect_left(range(1, events), True, key=differs_after)
        return probes_after(events)


def _only_stream(task: Task, stream_id: str) -> Task:
    with task.store.open() as source:
        return Task(task.store, source.partition(Selection(streams=(stream_id,))), task.replay)


def _partition_key(task: Task) -> tuple[Selection, bool]:
    return task.partition.selection, task.partition.log_order


def _differences_of_events(ours: Row | None, theirs: Row | None) -> list[FieldDiff]:
    """A field of the payload is shown by its own path, without `data`."""
    found = []
    for difference in explain_diff(_content(ours), _content(theirs)):
        is_in_payload = len(difference.path) > 1 and difference.path[0] == "data"
        found.append(difference._replace(path=difference.path[1:]) if is_in_payload else difference)
    return found


def _content(row: Row | None) -> Any:
    if row is None:
        return ABSENT
    values = row.kind, _decoded(row.data), _decoded(row.metadata), plain(row.recorded_at)
    return dict(zip(_PARTS_OF_AN_EVENT, values, strict=True))


def _decoded(text: bytes | None) -> Any:
    return None if not text or codec.why_unreadable(text) else codec.decode(text)
