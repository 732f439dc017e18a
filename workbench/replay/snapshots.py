"""The store's own snapshots as an oracle, each at its own sequence. A replay never starts from one."""

from collections.abc import Sequence
from typing import Any

from workbench.events import Row
from workbench.findings import Fault
from workbench.json_values import codec
from workbench.json_values.diff import FieldDiff
from workbench.projections.projection import Projection
from workbench.replay.loop import Loop, Track, not_comparable
from workbench.replay.verdicts import SNAPSHOT_AHEAD, SNAPSHOT_MISMATCH, Difference, mismatches
from workbench.states import as_json
from workbench.stores.store import Selection, Store
from workbench.upcasting.run import Run, Stream


class SnapshotJudge:
    def __init__(self, loop: Loop, selection: Selection, names: Sequence[str]) -> None:
        self.loop = loop
        self.projections = [projection for projection in loop.states if projection.name in names]
        self.run = Run(loop.project.chain, loop.project.decode)  # a snapshot's type may have schemas and steps too
        self.waiting: dict[str, dict[int, list[Row]]] = {}
        for row in loop.store.snapshots(selection):
            self.waiting.setdefault(row.stream_id, {}).setdefault(row.sequence, []).append(row)
        self.differences: dict[tuple[str, str], Difference] = {}
        self.compared: set[tuple[str, str]] = set()

    def row(self, raw: Row) -> None:
        for snapshot in self.waiting.get(raw.stream_id, {}).pop(raw.sequence, ()):
            for projection in self.projections:
                if raw.stream_id in self.loop.states[projection]:
                    self._judge(projection, snapshot)

    def _judge(self, projection: Projection, snapshot: Row) -> None:
        counts, key = self.loop.tally.counts, (projection.name, snapshot.stream_id)
        state = self.loop.result(projection, self.loop.states[projection][snapshot.stream_id])
        try:
            state = as_json(state)
        except Exception:  # whatever the state's own classes raise
            raise not_comparable(projection) from None
        expected = self._state_in(projection, snapshot)
        if expected is None or (isinstance(state, dict) and not (expected and set(expected) <= set(state))):
            counts["snapshots_of_another_shape"] += 1
            return
        counts["snapshots_compared"] += 1
        self.compared.add(key)
        if found := mismatches(state, expected):
            first = Difference(SNAPSHOT_MISMATCH, *key, sequence=snapshot.sequence)
            known = self.differences.setdefault(key, first)
            # Later snapshots build on an earlier one's error, so only a further field or gap is news.
            gaps = {(it.path, _gap(it)) for it in known.fields}
            known.fields = known.fields + [it for it in found if (it.path, _gap(it)) not in gaps]

    def _state_in(self, projection: Projection, snapshot: Row) -> Any:
        try:
            if projection.restore:
                state = self.loop.guarded(projection, projection.restore, snapshot)
                return as_json(self.loop.result(projection, state))
            (row,) = Stream(self.run).push(self.loop.store.layout.decode_snapshot(snapshot))
            return codec.decode(row.data)
        except (Fault, ValueError):
            return None

    def stream(self, track: Track) -> None:
        if track.aside:
            self.waiting.pop(track.id, None)

    def finish(self) -> list[Difference]:
        self.loop.tally.counts["states_compared"] += len(self.compared)
        ahead = [
            Difference(SNAPSHOT_AHEAD, self.projections[0].name, stream_id, [FieldDiff(("sequence",), None, at)], at)
            for stream_id, snapshots in self.waiting.items()
            if snapshots
            for at in snapshots.keys() - self._sequences_now(stream_id)
        ]
        return [*self.differences.values(), *sorted(ahead, key=lambda it: (it.key, it.sequence))]

    def _sequences_now(self, stream_id: str) -> set[int]:
        """On SQLite only the events are held at one moment, so a snapshot may be of one that came since."""
        now = Store(self.loop.store.db, self.loop.store.layout)
        return {row.sequence for row in now.rows(Selection(streams=(stream_id,)))}


def _gap(change: FieldDiff) -> Any:
    both_numbers = all(type(it) is int for it in change[1:])
    return change.left - change.right if both_numbers else codec.encode(change[1:])
