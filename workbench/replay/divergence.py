"""Finding where two replays with different digests diverge, and why."""

import bisect
from functools import partial
from typing import Any

import msgspec

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import as_json, fingerprint, plain, plain_key
from workbench.replay.comparison import Comparison
from workbench.replay.examples import ExampleBuilder
from workbench.replay.experiment import THE_END, Moment
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.observers import EVENTS, NUMBERS, Digest, DigestsByKey, Item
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


class Probe(msgspec.Struct):
    """A replay after some of its events: the last of them, and one state."""

    events: int = 0  # in all
    digest: object = None
    row: Row | None = None
    state: Any = ABSENT


class Prober(Observer[Probe]):
    """Looks at the events, or at one projection's state for a key, after `until` events."""

    def __init__(self, loop: Loop, what: str, key: str, until: int) -> None:
        self._loop, self._what, self._key, self._until = loop, what, key, until
        self._digest, self._probe = Digest(loop), Probe()

    def on_event(self, row: Row, stream: StreamState) -> None:
        probe = self._probe
        probe.events += 1
        if probe.events <= self._until and self._what == EVENTS:
            self._digest.on_event(row, stream)
            probe.digest = self._digest.result()
        if probe.events == self._until:
            probe.row = row
            for projection, states in self._loop.states.items():
                for key in [key for key in states if projection.name == self._what and plain_key(key) == self._key]:
                    state = self._loop.result(projection, states[key])
                    probe.digest, probe.state = fingerprint(state), as_json(state)

    def result(self) -> Probe:
        return self._probe


class Divergence:
    """Compares a replay on one pool with a replay on another, which has another hash seed."""

    def __init__(self, pools: tuple[Workers, Workers], sides: tuple[str, str], examples: ExampleBuilder) -> None:
        self._pools, self._sides, self._examples = pools, sides, examples
        self._project = pools[0].project
        self.renumbered = False  # whether the right side has other numbers
        self.findings = Findings()
        self.states_different = self.streams_different = 0

    def compare(self, left: list[tuple[Task, Result]], right: list[tuple[Task, Result]]) -> None:
        """Compare two replays of the same partitions by their `Digest`, and explain each pair that differs."""
        counterparts = {(task.partition.selection, task.partition.log_order): (task, it) for task, it in right}
        for task, result in left:
            other, other_result = counterparts.get((task.partition.selection, task.partition.log_order), (task, result))
            if result.of(Digest) != other_result.of(Digest):
                self.explain(task, other, [result.of(Digest), other_result.of(Digest)])

    def explain(self, left: Task, right: Task, digests: list[bytes]) -> None:
        """Add a finding for each stream or state that differs between two tasks, which gave these digests."""
        texts = ("kind", "data", "metadata", "recorded_at", *map(str, self._project.catalog))
        self._examples.redactor.own_texts |= set(texts)
        runs = [(self._pools[0], left), (self._pools[1], right), (self._pools[1], left)]
        futures = [pool.submit(run_task, task.observed_by(DigestsByKey, *task.replay.observers)) for pool, task in runs]
        ours, theirs, again = (future.result().of(DigestsByKey) for future in futures)
        differing, unrepeatable = self._differing(ours, theirs), self._differing(ours, again)
        keyed = left.partition.log_order
        # If each side gives its own digest again, they differ only in how they spell the same values.
        if all(what == NUMBERS for what, _ in differing) and digests != [it.result().of(Digest) for it in futures[:2]]:
            self.findings.add(NOT_REPEATABLE, "Two runs differed, and did not when they were repeated.")
        for what, key in (it for it in differing if it[0] != NUMBERS):
            self.streams_different += what == EVENTS
            self.states_different += what != EVENTS
            if what != EVENTS and (self.streams_different if keyed else (EVENTS, key) in differing):
                continue  # the events are the cause
            subject = "The events of a stream differ" if what == EVENTS else f"A state of {what} differs"
            other, sides = right, self._sides
            if (what, key) in unrepeatable or left.store == right.store:
                code, message = NOT_REPEATABLE, f"{subject} between two runs of the same code."
                other, sides = left, ("first run", "second run")
            elif what == EVENTS:
                code, message = EVENTS_DIFFER, f"{subject} between the routes."
            elif self.renumbered if keyed else (NUMBERS, key) in differing:
                code, message = DEPENDS_ON_NUMBERING, f"{subject} between the routes, because of position or sequence."
            else:
                code, message = (
                    DEPENDS_ON_STORAGE,
                    f"{subject} between the routes, though the events have equal values.",
                )
            place = next((each.place for each in self._project.projections if each.name == what), None)
            self.findings.add_fault(
                Fault(code, message, place), partial(self._example, (left, other), sides, what, key)
            )

    def _differing(self, left: list[Item], right: list[Item]) -> dict[tuple[str, str], None]:
        with Comparison(self._project, spell=str) as comparison:
            comparison.add("left", left)
            comparison.add("right", right)
            pairs = ((what, pair) for what in comparison.projections() for pair in comparison.pairs(what))
            return dict.fromkeys((what, pair.key) for what, pair in pairs if pair.left != pair.right)

    def _example(self, tasks: tuple[Task, Task], sides: tuple[str, str], what: str, key: str) -> Evidence:
        """Find the first event after which the two differ, by bisection."""
        keyed = tasks[0].partition.log_order
        narrowed = tasks if keyed else [_only_stream(task, key) for task in tasks]

        def probe(until: int) -> list[Probe]:
            observer = partial(Prober, what=what, key=key, until=until)
            futures = [
                pool.submit(run_task, it.observed_by(observer)) for pool, it in zip(self._pools, narrowed, strict=True)
            ]
            return [future.result().of(Prober) for future in futures]

        until = max(each.events for each in probe(0))
        if not keyed:  # a pass over the whole log is too dear to repeat for each halving
            until = 1 + bisect.bisect_left(range(1, until), True, key=lambda n: len({it.digest for it in probe(n)}) > 1)
        ours, theirs = probe(until)
        if what == EVENTS:
            found = list(explain_diff(_content(ours.row), _content(theirs.row)))
            found = [it._replace(path=it.path[1:]) if it.path[:1] == ("data",) and it.path[1:] else it for it in found]
        else:
            found = list(explain_diff(ours.state, theirs.state))
        row = None if keyed else ours.row or theirs.row
        if what == EVENTS:
            origin = self._examples.origin_of_events(key)
        else:
            at = Moment(ours.row.sequence, ours.row.position) if ours.row and not keyed else THE_END
            origin = self._examples.origin_of(what, key, keyed, at)
        example = self._examples.of_difference(key, keyed, found, sides, (origin, None))
        if row:
            example.update({"position": row.position, "sequence": row.sequence, "kind": row.kind})
        return example


def _only_stream(task: Task, stream_id: str) -> Task:
    with task.store.open() as source:
        return Task(task.store, source.partition(Selection(streams=(stream_id,))), task.replay)


def _content(row: Row | None) -> Any:
    if row is None:
        return ABSENT
    data, metadata = (
        None if not it or codec.why_unreadable(it) else codec.decode(it) for it in (row.data, row.metadata)
    )
    return {"kind": row.kind, "data": data, "metadata": metadata, "recorded_at": plain(row.recorded_at)}
