"""One pass over a store, counting what is there. Memory grows with the number of kinds, not of events."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Row, instant
from workbench.findings import Code, Fault, Findings
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.loop import DUPLICATE_SEQUENCE, decoder_for
from workbench.schemas.inference import Outline, Skeleton, skeleton
from workbench.stores.store import Store
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.upcasting.run import Run, Stream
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
        self.count += 1
        self._widen(time, position)

    def add(self, other: "Span") -> None:
        self.count += other.count
        self._widen(other.first, other.low)
        self._widen(other.last, other.high)

    def _widen(self, time: datetime | None, position: int | None) -> None:
        if time is not None:
            self.first, self.last = min(time, self.first or time), max(time, self.last or time)
        if position is not None:
            self.low = position if self.low is None else min(position, self.low)
            self.high = position if self.high is None else max(position, self.high)


class Shape(msgspec.Struct):
    paths: frozenset[str]
    span: Span
    skeletons: list[tuple[Skeleton, int]]


class Stock:
    """The stored events of one type and version."""

    def __init__(self) -> None:
        self.bytes, self.months = 0, Counter[tuple[int, int]]()
        self.skeletons: dict[Skeleton, Span] = {}
        self.unreadable, self.varied = Span(), Span()  # the latter came when `skeletons` was full
        self.outline = Outline()  # complete after `settle`

    def add(self, shape: Skeleton | None, time: datetime | None = None, position: int | None = None) -> None:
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

    def settle(self) -> None:
        for shape, span in self.skeletons.items():
            self.outline.add(shape, span.count)
        self.outline = self.outline.settled()

    @property
    def span(self) -> Span:
        whole = Span()
        for span in (*self.skeletons.values(), self.unreadable, self.varied):
            whole.add(span)
        return whole

    def shapes(self) -> list[Shape]:
        """Oldest first."""
        found: dict[frozenset[str], Shape] = {}
        for each, span in self.skeletons.items():
            paths = frozenset(path.removeprefix(".").strip() for path in self.outline.paths(each)) - {""}
            shape = found.setdefault(paths, Shape(paths, Span(), []))
            shape.span.add(span)
            shape.skeletons.append((each, span.count))
        return sorted(found.values(), key=lambda it: (it.span.low or 0, str(it.span.first), sorted(it.paths)))


class Census:
    def __init__(self, project: Project, store: Store) -> None:
        self.project, self.store = project, store
        self.events: dict[tuple[str, Any], Stock] = {}  # by type and version
        self.snapshots = Counter[tuple[str, Any]]()
        self.counts, self.findings = Counter[str](), Findings()
        self.on_row: Callable[[Row, Any], None] | None = None  # each readable event, decoded, and its payload
        self._decoder = decoder_for(project, store)
        self._versions = Stream(Run(project.chain, project.decode))

    def take(self) -> "Census":
        self.store.pin()
        self.counts["events_left_out"] = self.store.count_left_out()
        # Telling a version by its shape may try steps out, and those run behind the guard.
        with progress("Counting", self.store.count()) as advance, self.project.guarded() as self._scene:
            before: Row | None = None
            for batch in self.store.batches():
                for raw in batch:
                    self._check_sequence(raw, before)
                    self._count(raw)
                    before = raw
                self.counts["events_read"] += len(batch)
                advance(len(batch))
        for stock in self.events.values():
            stock.settle()
        self._count_snapshots(self.store.snapshots())
        return self

    def _check_sequence(self, row: Row, before: Row | None) -> None:
        if before is None or before.stream_id != row.stream_id:
            self.counts["streams"] += 1
            # A stream starts at 0 or 1, unless its start is archived.
            previous = None if self.counts["events_left_out"] or row.sequence == 0 else 0
        else:
            previous = before.sequence
        if type(row.sequence) is not int or type(previous) is not int or row.sequence == previous + 1:
            return
        if row.sequence > previous:
            self.counts["sequence_holes"] += 1
            self._report(Fault(SEQUENCE_HOLE, "A stream's sequence has a hole before this event."), row)
        elif row.sequence == previous:
            self._report(Fault(DUPLICATE_SEQUENCE, "A stream has the same sequence twice."), row)

    def _count(self, raw: Row) -> None:
        row, shape, time = raw, None, None
        try:
            row = self._decoder(raw) if self._decoder else raw
            time = self._time_of(row)
            payload = self._payload_of(row)
            shape = skeleton(payload)
            if self.on_row:
                self.on_row(row, payload)
        except (Fault, ValueError, RecursionError) as error:
            unexplained = Fault(UNREADABLE_PAYLOAD, f"A stored {raw.type} cannot be decoded.")
            self._report(error if isinstance(error, Fault) else unexplained, raw)
            self.counts["events_unreadable"] += 1
        if row.version == BY_SHAPE and shape is not None and self.project.catalog.versions(row.type):
            self._tell_version(row)
        if (stock := self.events.get((row.type, row.version))) is None:
            if len(self.events) >= MAX_KINDS:
                raise WorkbenchError(f"There are over {MAX_KINDS:,} kinds. Check `type` and `version` under [layout].")
            stock = self.events[row.type, row.version] = Stock()
        stock.bytes += len(raw.data)
        stock.add(shape, time, row.position if type(row.position) is int else None)

    def _payload_of(self, row: Row) -> Any:
        try:
            if not (_may_pass_limits(row.data) and codec.why_unreadable(row.data)):
                return codec.decode(row.data)
        except ValueError:
            pass
        raise Fault(UNREADABLE_PAYLOAD, f"The payload of {row.kind} {codec.why_unreadable(row.data)}.")

    def _time_of(self, row: Row) -> datetime | None:
        try:
            return instant(row.recorded_at)
        except (ValueError, TypeError, OverflowError, OSError):
            self._report(Fault(UNREADABLE_PAYLOAD, f"The time of a {row.type} cannot be read."), row)
            return None

    def _tell_version(self, row: Row) -> None:
        self._scene.row = row
        try:
            self._versions.admit(row)
        except Fault as fault:
            row.version = BY_SHAPE
            self._report(fault, row)
        finally:
            self._scene.row = None

    def _count_snapshots(self, rows: Iterable[Row]) -> None:
        for raw in rows:
            try:
                row = self.store.layout.decode_snapshot(raw)
                self.snapshots[row.type, row.version] += 1
            except (Fault, ValueError, RecursionError):
                self.snapshots["(unreadable)", BY_SHAPE] += 1

    def _report(self, fault: Fault, row: Row) -> None:
        where = {"stream_id": row.stream_id, "position": row.position, "sequence": row.sequence}
        self.findings.add(fault.code, fault.message, fault.place, **where)


def _may_pass_limits(text: bytes) -> bool:
    """Far cheaper than finding out."""
    return len(text) > codec.MAX_PAYLOAD_BYTES or text.count(b"{") + text.count(b"[") > codec.MAX_NESTING
