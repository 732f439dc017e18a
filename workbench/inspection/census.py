"""One pass over a store, counting what is there. Memory grows with the number of kinds, not of events."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Row, instant
from workbench.findings import Code, Fault, Findings
from workbench.json_values import codec
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.reader import Reader, StoredEvent
from workbench.replay.evidence import only_text
from workbench.replay.loop import DUPLICATE_SEQUENCE, Loop
from workbench.replay.observer import Observer, StreamState
from workbench.schemas.fields import Field
from workbench.schemas.inference import Outline, Skeleton, skeleton
from workbench.stores.source import EVERYTHING, Source
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.workers.progress import progress

SEQUENCE_HOLE = Code(
    "sequence-hole",
    "A stream's sequence skips a number, so an event may have been deleted or never committed.",
    "Look the stream up in a backup. If the column does not count within streams, correct `sequence` under [layout].",
)
MAX_KINDS, MAX_SKELETONS = 5000, 500  # the latter for each kind


class Span(msgspec.Struct):
    """Some events: how many, and when the first and the last were written."""

    count: int = 0
    first: datetime | None = None
    last: datetime | None = None
    low: int | None = None  # positions
    high: int | None = None

    def note(self, time: datetime | None, position: int | None) -> None:
        """Count one event."""
        self.count += 1
        self._widen(time, position)

    def add(self, other: "Span") -> None:
        """Count another span's events."""
        self.count += other.count
        self._widen(other.first, other.low)
        self._widen(other.last, other.high)

    def _widen(self, time: datetime | None, position: int | None) -> None:
        if time is not None:
            self.first, self.last = min(time, self.first or time), max(time, self.last or time)
        if position is not None:
            self.low = position if self.low is None else min(position, self.low)
            self.high = position if self.high is None else max(position, self.high)


class Variant(msgspec.Struct):
    """The events of one kind that have the same fields."""

    paths: frozenset[str]
    span: Span
    skeletons: list[tuple[Skeleton, int]]


class KindCensus:
    """The stored events of one type and version."""

    def __init__(self) -> None:
        self.bytes, self.months = 0, Counter[tuple[int, int]]()
        self.skeletons: dict[Skeleton, Span] = {}
        self.unreadable, self.varied = Span(), Span()  # the latter came when `skeletons` was full
        self.outline = Outline()  # complete after `settle`

    def add(self, shape: Skeleton | None, time: datetime | None = None, position: int | None = None) -> None:
        """Count one event, whose shape is None if it is unreadable."""
        if shape is None:
            span = self.unreadable
        elif shape in self.skeletons:
            span = self.skeletons[shape]
        elif len(self.skeletons) < MAX_SKELETONS:
            span = self.skeletons[shape] = Span()
        else:
            span = self.varied
            self.outline.add(shape)
        span.note(time, position)
        if time:
            self.months[time.year, time.month] += 1

    def settle(self, schema: Field) -> None:
        """Complete the outline, once all events are counted."""
        for shape, span in self.skeletons.items():
            self.outline.add(shape, span.count)
        self.outline = self.outline.settled()
        self.outline.forget_keys(schema)

    @property
    def span(self) -> Span:
        """All of its events."""
        whole = Span()
        for span in (*self.skeletons.values(), self.unreadable, self.varied):
            whole.add(span)
        return whole

    def shapes(self) -> list[Variant]:
        """Group its events by the fields that they have, oldest first."""
        found: dict[frozenset[str], Variant] = {}
        for each, span in self.skeletons.items():
            paths = frozenset(path.removeprefix(".").strip() for path in self.outline.paths(each)) - {""}
            shape = found.setdefault(paths, Variant(paths, Span(), []))
            shape.span.add(span)
            shape.skeletons.append((each, span.count))
        return sorted(found.values(), key=lambda it: (it.span.low or 0, str(it.span.first), sorted(it.paths)))


class Census(Observer[None]):
    """Counts a store's events by kind and by shape. `on_payload` gets each readable event with its decoded payload."""

    def __init__(self, project: Project, store: Source, on_payload: Callable[[Row, Any], None] | None = None) -> None:
        self.project, self.store, self._on_payload = project, store, on_payload
        self.events: dict[tuple[str, Any], KindCensus] = {}  # by type and version
        self.snapshots = Counter[tuple[str, Any]]()
        self.counts, self.findings = Counter[str](), Findings()

    def take(self) -> "Census":
        """Read the whole store, and its snapshots."""
        self.store.pin()
        self.counts["events_left_out"] = self.store.count_left_out()
        self._loop = Loop(Reader(self.project, self.store), self.store.partition(EVERYTHING))
        with progress("Counting", self.store.count()) as self._advance:
            self._loop.scan(self)
        self.counts["payloads_only_text"] = self._loop.reader.texts
        if fault := only_text(self.project.catalog, self.counts, self.project.catalog):
            self.findings.add(fault.code, fault.message)
        marks = marks_of(self.project)
        for (type, version), kind in self.events.items():
            kind.settle(marks.of(*marks.kinds(Row("", type, b"", version))))
        for snapshot in map(self._loop.reader.snapshot, self.store.snapshots()):
            self.snapshots[
                ("(unreadable)", BY_SHAPE) if snapshot.fault else (snapshot.row.type, snapshot.at_rest.version)
            ] += 1
        return self

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        row, shape = stored.row, None
        self._advance(1)
        self.counts["events_read"] += 1
        self._check_sequence(row, stream)
        try:
            payload = self._payload_of(stored)
            shape = skeleton(payload)
        except Fault as fault:
            self._report(fault, row)
            self.counts["events_unreadable"] += 1
        key = row.type, self._version_of(stored, stream, readable=shape is not None)
        if shape is not None and self._on_payload:
            self._on_payload(replace(row, version=key[1]), payload)
        if key not in self.events:
            if len(self.events) >= MAX_KINDS:
                raise WorkbenchError(f"There are over {MAX_KINDS:,} kinds. Check `type` and `version` under [layout].")
            self.events[key] = KindCensus()
        self.events[key].bytes += len(stored.raw.data)
        self.events[key].add(shape, self._time_of(row), row.position)

    def _check_sequence(self, row: Row, stream: StreamState) -> None:
        previous = stream.sequence
        if not stream.index:
            self.counts["streams"] += 1
            # A stream starts at 0 or 1, unless its start is archived.
            previous = None if self.counts["events_left_out"] or row.sequence == 0 else 0
        if row.sequence is None or previous is None:
            return
        if row.sequence > previous + 1:
            self.counts["sequence_holes"] += 1
            self._report(Fault(SEQUENCE_HOLE, "A stream's sequence has a hole before this event."), row)
        elif row.sequence == previous:
            self._report(Fault(DUPLICATE_SEQUENCE, "A stream has the same sequence twice."), row)

    def _payload_of(self, stored: StoredEvent) -> Any:
        text = stored.row.data
        if stored.fault:
            raise stored.fault
        with suppress(ValueError):
            if not (_may_pass_limits(text) and codec.why_unreadable(text)):
                return codec.decode(text)
        raise Fault(UNREADABLE_PAYLOAD, f"The payload of {stored.row.kind} {codec.why_unreadable(text)}.")

    def _time_of(self, row: Row) -> datetime | None:
        try:
            return instant(row.recorded_at)
        except ValueError:
            self._report(Fault(UNREADABLE_PAYLOAD, f"The time of a {row.type} cannot be read."), row)
            return None

    def _version_of(self, stored: StoredEvent, stream: StreamState, readable: bool) -> Any:
        """Return the version to count an event under: None if it has none, and BY_SHAPE if that cannot be told."""
        row, recorded = stored.row, stored.at_rest.version
        if not self.project.catalog.versions(row.type):
            return None if recorded == "" else int(recorded) if str(recorded).isdecimal() else recorded
        if recorded != BY_SHAPE:
            return row.version
        try:
            if readable:
                self._loop.executor.node(row.type, row.version).admit(row)
                self._loop.guard.call(row, stream.require_unambiguous, row, stored.fitting)
                return row.version
        except Fault as fault:
            self._report(fault, row)
        return BY_SHAPE

    def _report(self, fault: Fault, row: Row) -> None:
        self.findings.add(fault.code, fault.message, fault.place, **row.where)


def _may_pass_limits(text: bytes) -> bool:
    """Far cheaper than finding out."""
    return len(text) > codec.MAX_PAYLOAD_BYTES or text.count(b"{") + text.count(b"[") > codec.MAX_NESTING
