"""The personal values that some streams hold once the steps have run."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import msgspec

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.privacy.marks import marks_of
from workbench.privacy.pseudonyms import is_replaceable
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault
from workbench.schemas.fields import Spot
from workbench.stores.source import Selection
from workbench.upcasting.executor import Executor


class Position(NamedTuple):
    """Where a value stands among the upcast events."""

    stream_id: str
    event: int  # counts the stream's stored events
    part: int  # of a split
    number: int  # tells the payload's paths from the same ones in the metadata
    path: Path


class UpcastValue(NamedTuple):
    """A personal value, with its event."""

    row: Row
    spot: Spot
    is_from_steps: bool


class UpcastValues(msgspec.Struct):
    """What the steps have given."""

    values: dict[Position, UpcastValue] = {}
    unknown: list[Row] = []  # the steps could not run on these, and might have moved a value into a marked field


def upcast_values(reader: Reader, streams: Collection[str]) -> UpcastValues:
    """Replay streams without projections. Nothing is validated, since an invalid event holds values too."""
    project = reader.project
    found = UpcastValues()
    for selection in Selection.batches(streams):
        executor = Executor(project.chain, project.decode, trusting=True)
        loop = Loop(reader, reader.source.partition(selection), executor)
        loop.run(_Collector(loop, found))
    return found


class _Collector(Observer[None]):
    def __init__(self, loop: Loop, found: UpcastValues) -> None:
        self._marks = marks_of(loop.project)
        self._found = found

    def on_change(self, change: Change, stream: StreamState) -> None:
        for part, row in enumerate(change.rows):
            self._collect(row, stream, part, change.outcome == "changed")

    def on_set_aside(self, stored: StoredEvent, stream: StreamState) -> None:
        self._collect(stored.row, stream, 0, is_from_steps=False)
        self._note_unknown(stored.row)

    def on_fault(self, fault: Fault, row: Row) -> None:
        self._note_unknown(row)

    def _collect(self, row: Row, stream: StreamState, part: int, is_from_steps: bool) -> None:
        with suppress(ValueError, RecursionError):
            for number, (name, field) in enumerate(self._marks.parts(row)):
                for spot in field.walk(codec.decode(getattr(row, name)), row.stream_id, "personal"):
                    if spot.personal:
                        position = Position(stream.id, stream.read, part, number, spot.path)
                        self._found.values[position] = UpcastValue(row, spot, is_from_steps)

    def _note_unknown(self, row: Row) -> None:
        with suppress(ValueError, RecursionError):
            spots = self._marks.payload(row).walk(codec.decode(row.data))
            unmarked = [spot.field_path for spot in spots if is_replaceable(spot) and not spot.personal]
            kinds = self._marks.kinds(row)
            if any(self._marks.may_become_personal(kind, field) for kind in kinds for field in unmarked):
                self._found.unknown.append(row)
