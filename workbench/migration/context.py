"""Refusing to store a step's `default=` for an earlier event that may have been archived or deleted."""

from collections import defaultdict
from functools import cached_property

from workbench.events import Row, family_of
from workbench.migration.families import families_leading_to
from workbench.migration.preflight.obstacles import how_to_ignore
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.results.findings import Fault
from workbench.stores.left_out import rows_left_out
from workbench.upcasting.faults import MISSING_CONTEXT


class RequireWholeStreams(Observer[None]):
    """For a replay whose output is to be stored. `first` is the sequence at which streams begin."""

    def __init__(self, loop: Loop, first: int) -> None:
        self._loop = loop
        self._first = first
        self._expected: dict[str, int] = {}  # each stream's next sequence
        self._gaps: dict[str, list[range]] = defaultdict(list)  # those that are not yet explained
        self._with_bad_context: set[str] = set()

    def on_change(self, change: Change, stream: StreamState) -> None:
        row = change.stored.row
        self._note_gap(row)
        if change.outcome == "skipped" and self._loop.executor.node(row.type, None).needed:
            self._with_bad_context.add(stream.id)
        step = stream.defaulted
        stream.defaulted = None
        layout = self._loop.reader.source.layout
        if step and change.outcome == "changed" and not layout.ignores(step.name) and self._may_lack_context(row):
            message = (
                f"{step.name} would store its `default=`, in a stream that lacks some earlier events. "
                f"Restore those. If the default is right without them, {how_to_ignore(layout, step.name)}"
            )
            raise Fault(MISSING_CONTEXT, message, step.place)

    def on_stream_end(self, stream: StreamState) -> None:
        self._expected.pop(stream.id, None)
        self._gaps.pop(stream.id, None)
        self._with_bad_context.discard(stream.id)

    def _note_gap(self, row: Row) -> None:
        if row.sequence is None:
            return
        expected = self._expected.get(row.stream_id, self._first)
        if row.sequence > expected:
            self._gaps[row.stream_id].append(range(expected, row.sequence))
        self._expected[row.stream_id] = row.sequence + 1

    def _may_lack_context(self, row: Row) -> bool:
        """A row that is left out is no loss, unless its type is one that steps ask for."""
        if row.stream_id in self._with_bad_context:
            return True
        if row.sequence is None and row.stream_id in self._partly_left_out:
            return any(map(self._may_be_context, rows_left_out(self._loop.reader.source, row.stream_id)))
        gaps = self._gaps.get(row.stream_id)
        if not gaps:
            return False
        left_out = list(rows_left_out(self._loop.reader.source, row.stream_id))
        harmless = {raw.sequence for raw in left_out} - {raw.sequence for raw in left_out if self._may_be_context(raw)}
        gaps[:] = [gap for gap in gaps if not all(sequence in harmless for sequence in gap)]
        return bool(gaps)

    def _may_be_context(self, raw: Row) -> bool:
        try:
            return family_of(self._loop.reader.unpack(raw).type) in self._context_families
        except Fault:
            return True

    @cached_property
    def _context_families(self) -> set[str]:
        return families_leading_to(self._loop.project, self._loop.project.chain.needed)

    @cached_property
    def _partly_left_out(self) -> set[str]:
        return self._loop.reader.source.streams_with_rows_left_out(self._loop.partition.selection)
