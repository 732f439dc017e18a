"""The store's own snapshots as an oracle, each at its own sequence. A replay never starts from one."""

from collections.abc import Container
from typing import Any, NamedTuple

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import as_json
from workbench.projections.projection import Projection
from workbench.replay.differences import SNAPSHOT_AHEAD, SNAPSHOT_MISMATCH, Difference, mismatches
from workbench.replay.loop import Loop, not_comparable
from workbench.replay.observer import Change, Observer, StreamState
from workbench.results.findings import Fault
from workbench.stores.source import Selection, Source
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step


class SnapshotResult(NamedTuple):
    """The differences that were found, and the projections that were compared with any snapshot."""

    differences: list[Difference]
    compared: set[str]
    steps: set[str]  # that an event before a compared snapshot has passed


class SnapshotCheck(Observer[SnapshotResult]):
    """Compares the named projections' states with each snapshot, as the replay passes it."""

    def __init__(self, loop: Loop, names: Container[str]) -> None:
        self._loop = loop
        self._projections = [projection for projection in loop.states if projection.name in names]
        self._executor = Executor(loop.project.chain, loop.project.decode)  # a snapshot's type may have steps too
        self._waiting: dict[str, dict[int, list[Row]]] = {}
        if self._projections:
            for raw in loop.reader.source.snapshots(loop.partition.selection):
                self._waiting.setdefault(raw.stream_id, {}).setdefault(raw.sequence, []).append(raw)
        self._differences: dict[tuple[str, str], Difference] = {}
        self._compared: set[tuple[str, str]] = set()
        self._passed = set[Step]()
        self._steps = set[Step]()

    def on_hop(self, step: Step, hop: Hop) -> None:
        self._passed.add(step)

    def on_change(self, change: Change, stream: StreamState) -> None:
        for snapshot in self._waiting.get(stream.id, {}).pop(change.stored.row.sequence, ()):
            for projection in self._projections:
                if stream.id in self._loop.states[projection]:
                    self._compare(projection, snapshot)

    def _compare(self, projection: Projection, snapshot: Row) -> None:
        counts = self._loop.stats.counts
        key = (projection.name, snapshot.stream_id)
        state = self._loop.result(projection, self._loop.states[projection][snapshot.stream_id])
        try:
            state = as_json(state)
        except Exception:  # whatever the state's own classes raise
            raise not_comparable(projection) from None
        expected = self._state_in(projection, snapshot)
        if expected is None or (isinstance(state, dict) and not _shares_a_field(state, expected)):
            counts["snapshots_of_another_shape"] += 1
            return
        counts["snapshots_compared"] += 1
        self._compared.add(key)
        self._steps |= self._passed
        if found := [pair for pair in mismatches(state, expected) if not _is_renamed(pair, state, expected)]:
            known = self._differences.setdefault(key, Difference(SNAPSHOT_MISMATCH, *key, sequence=snapshot.sequence))
            # Later snapshots build on an earlier one's error, so only a further field or gap is news.
            gaps = {(pair.path, _gap(pair)) for pair in known.fields}
            known.fields = known.fields + [pair for pair in found if (pair.path, _gap(pair)) not in gaps]

    def _state_in(self, projection: Projection, raw: Row) -> Any:
        loop = self._loop
        stream = Stream(self._executor)
        try:
            if projection.restore:
                return as_json(loop.result(projection, loop.call_projection(projection, projection.restore, raw)))
            snapshot = loop.reader.snapshot(raw)
            loop.guard.call(raw, stream.require_unambiguous, snapshot.row, snapshot.fitting)
            ((row, _),) = loop.guard.call(raw, stream.push, snapshot.row)
            return codec.decode(row.data)
        except (Fault, ValueError):
            return None

    def on_stream_end(self, stream: StreamState) -> None:
        self._passed.clear()
        if stream.set_aside:
            self._waiting.pop(stream.id, None)

    def result(self) -> SnapshotResult:
        self._loop.stats.counts["states_compared"] += len(self._compared)
        ahead = [
            Difference(SNAPSHOT_AHEAD, self._projections[0].name, stream_id, [FieldDiff(("sequence",), None, at)], at)
            for stream_id, snapshots in sorted(self._waiting.items())
            if snapshots
            for at in sorted(snapshots.keys() - self._sequences_now(stream_id))
        ]
        return SnapshotResult(
            [*self._differences.values(), *ahead],
            {name for name, _ in self._compared},
            {step.name for step in self._steps},
        )

    def _sequences_now(self, stream_id: str) -> set[int]:
        """Some engines hold only the events at one moment, so a snapshot may be of an event that came since."""
        now = Source(self._loop.reader.source.db, self._loop.reader.source.layout)
        return {row.sequence for row in now.rows(now.partition(Selection(streams=(stream_id,))))}


def _shares_a_field(state: dict[str, Any], snapshot: Any) -> bool:
    """An empty state shares none either, but then every field is lost."""
    return isinstance(snapshot, dict) and bool(snapshot) and (not state or not state.keys().isdisjoint(snapshot))


def _is_renamed(pair: FieldDiff, state: Any, snapshot: Any) -> bool:
    """A field that the state lacks is not lost if its value stands in one that the snapshot lacks."""
    if pair.left is not ABSENT or len(pair.path) != 1 or isinstance(pair.right, bool):
        return False
    return any(not mismatches([state[name]], [pair.right]) for name in state.keys() - snapshot.keys())


def _gap(pair: FieldDiff) -> Any:
    both_numbers = all(type(value) is int for value in pair[1:])
    return pair.left - pair.right if both_numbers else codec.encode(pair[1:])
