"""What a store holds, counted. Memory grows with the number of kinds, not of events."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.inspection.personal import UnmarkedFields
from workbench.results.findings import Findings
from workbench.schemas.fields import Field
from workbench.schemas.inference import Outline
from workbench.schemas.skeletons import Skeleton

MAX_KINDS = 5000
MAX_SKELETONS = 500  # for each kind


class Span(msgspec.Struct):
    """Some events: how many, and when the first and the last were written."""

    count: int = 0
    first: datetime | None = None
    last: datetime | None = None
    low: int | None = None  # positions
    high: int | None = None

    @classmethod
    def of(cls, times: Sequence[datetime | None], positions: Sequence[int | None]) -> "Span":
        """Return the span of some events."""
        known_times = list(filter(None, times))
        known_positions = [position for position in positions if position is not None]
        return cls(
            count=len(times),
            first=min(known_times, default=None),
            last=max(known_times, default=None),
            low=min(known_positions, default=None),
            high=max(known_positions, default=None),
        )

    def add(self, other: "Span") -> None:
        """Count another span's events."""
        self.count += other.count
        self._widen(other.first, other.low)
        self._widen(other.last, other.high)

    def _widen(self, time: datetime | None, position: int | None) -> None:
        if time is not None:
            self.first = min(time, self.first or time)
            self.last = max(time, self.last or time)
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
        self.bytes = 0
        self.months = Counter[tuple[int, int]]()
        self.skeletons: dict[Skeleton, Span] = {}
        self.unreadable = Span()
        self.varied = Span()  # the events with a new skeleton that came when `skeletons` was full
        self.outline = Outline()  # complete after `settle`

    def note(self, shape: Skeleton | None, span: Span) -> None:
        """Count some events, whose shape is None if they are unreadable."""
        if shape is None:
            self.unreadable.add(span)
        elif shape in self.skeletons or len(self.skeletons) < MAX_SKELETONS:
            self.skeletons.setdefault(shape, Span()).add(span)
        else:
            self.varied.add(span)
            self.outline.add(shape, span.count)

    def add(self, other: "KindCensus") -> None:
        """Add another partition's census of this kind."""
        self.bytes += other.bytes
        self.months.update(other.months)
        self.varied.add(other.varied)
        self.outline.absorb(other.outline)
        for shape, span in (*other.skeletons.items(), (None, other.unreadable)):
            self.note(shape, span)

    def settle(self, schema: Field) -> None:
        """Complete the outline, once all events are counted."""
        for shape, span in self.skeletons.items():
            self.outline.add(shape, span.count)
        self.outline = self.outline.settled()
        self.outline.forget_keys(schema)

    @property
    def span(self) -> Span:
        """All events of this kind."""
        whole = Span()
        for span in (*self.skeletons.values(), self.unreadable, self.varied):
            whole.add(span)
        return whole

    def shapes(self) -> list[Variant]:
        """Group the events by the fields that they have, oldest first."""
        found: dict[frozenset[str], Variant] = {}
        for skeleton, span in self.skeletons.items():
            paths = frozenset(path.removeprefix(".").strip() for path in self.outline.paths(skeleton)) - {""}
            shape = found.setdefault(paths, Variant(paths, Span(), []))
            shape.span.add(span)
            shape.skeletons.append((skeleton, span.count))
        return sorted(found.values(), key=_oldest_first)


def _oldest_first(shape: Variant) -> tuple[int, str, list[str]]:
    return shape.span.low or 0, str(shape.span.first), sorted(shape.paths)


class Census(msgspec.Struct):
    """A store's events, by kind and by shape. Partitions add up."""

    events: dict[tuple[str, Any], KindCensus] = {}  # by type and version
    snapshots: Counter[tuple[str, Any]] = msgspec.field(default_factory=Counter)
    counts: Counter[str] = msgspec.field(default_factory=Counter)
    findings: Findings = msgspec.field(default_factory=Findings)
    suspects: UnmarkedFields = msgspec.field(default_factory=UnmarkedFields)

    def of(self, type: str, version: Any) -> KindCensus:
        """Return the census of a kind, which may be a new one."""
        if (type, version) not in self.events:
            if len(self.events) >= MAX_KINDS:
                raise WorkbenchError(f"There are over {MAX_KINDS:,} kinds. Check `type` and `version` under [layout].")
            self.events[type, version] = KindCensus()
        return self.events[type, version]

    def add(self, other: "Census") -> None:
        """Add another partition's census."""
        for key, kind in other.events.items():
            self.of(*key).add(kind)
        self.counts.update(other.counts)
        self.findings.extend(other.findings)
        self.suspects.add(other.suspects)
