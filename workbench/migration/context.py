"""Refusing to store a step's `default=` for an earlier event that may have been archived or deleted."""

from functools import cached_property

from workbench.findings import Fault
from workbench.migration.preflight.obstacles import how_to_ignore
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.upcasting.faults import MISSING_CONTEXT


class RequireWholeStreams(Observer[None]):
    """For a replay whose output is to be stored. `first` is the sequence at which streams begin."""

    def __init__(self, loop: Loop, first: int) -> None:
        self._loop, self._first = loop, first
        self._expected: dict[str, int | None] = {}  # each stream's next sequence, or None once one was missing

    def on_change(self, change: Change, stream: StreamState) -> None:
        row, expected = change.stored.row, self._expected.get(stream.id, self._first)
        lost = change.outcome == "skipped" and self._loop.executor.node(row.type, None).needed
        if lost or expected is None or (row.sequence or 0) > expected:
            self._expected[stream.id] = expected = None
        elif row.sequence is not None:
            self._expected[stream.id] = row.sequence + 1
        step, stream.defaulted, layout = stream.defaulted, None, self._loop.reader.source.layout
        if not step or change.outcome != "changed" or layout.passes_over(step.name):
            return
        if expected is None or (row.sequence is None and stream.id in self._partly_left_out):
            message = (
                f"{step.name} would store its `default=`, in a stream that lacks some earlier events. "
                f"Restore those. If the default is right without them, {how_to_ignore(layout, step.name)}"
            )
            raise Fault(MISSING_CONTEXT, message, step.place)

    def on_stream_end(self, stream: StreamState) -> None:
        self._expected.pop(stream.id, None)

    @cached_property
    def _partly_left_out(self) -> set[str]:
        return self._loop.reader.source.streams_with_rows_left_out(self._loop.partition.selection)
