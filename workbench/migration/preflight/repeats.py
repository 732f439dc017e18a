"""Finding what in a row repeats its type, version, numbers, field names or payload, and would be left wrong.

Each place in a row is held against each way of repeating, whatever the place is called. Where the rows cannot tell,
as when all have one version, a telling name still refuses, and any other place is named in the verdict.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

import msgspec

from workbench.migration.plan import PlanColumns
from workbench.migration.preflight import ways
from workbench.migration.preflight.obstacles import Obstacle
from workbench.migration.preflight.places import RowPlace, places_in
from workbench.migration.preflight.ways import WAYS, Specimen, Way
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.replay.observer import Change, Observer, StreamState
from workbench.results.findings import Code, Fault
from workbench.stores.table import EventTable

STALE_VALUE = Code(
    "stale-value",
    "A column, or a key of the payload or the metadata, repeats something that the rewrite changes, and would not.",
    "Have a step update or remove it, make it a generated column, or go on upcasting on the fly.",
)
_STALE_NUMBER = STALE_VALUE._replace(fix="Leave the events' numbers as they are, or mend the copy later from `--map`.")
_FIRST_OF_A_SHAPE = 6
_ONE_IN = 2000
_ENOUGH = 8  # different values, or streams
_KEY = re.compile(rb'"([^"0-9]*)[^"]*"(?=\s*:)')  # up to its first digit, since a key may be an id


class Guess(NamedTuple):
    """That a place repeats something."""

    place: str
    part: str
    way: str
    type: str  # of the events that it is about, or "" for all


class Support(msgspec.Struct):
    """How well the rows fit a guess."""

    fits: int = 0
    misfits: int = 0
    values: set[bytes] = set()  # digests of the first few that fit
    streams: dict[bytes, set[bytes]] = {}  # and those in each of the first few streams
    is_named_so: bool = False
    stale: bool = False  # it fits some row now, and would not afterwards

    def add(self, other: "Support") -> None:
        """Add what other rows have shown."""
        self.fits += other.fits
        self.misfits += other.misfits
        if len(self.values) < _ENOUGH:
            self.values |= other.values
        for stream, values in other.streams.items():
            if stream in self.streams or len(self.streams) < _ENOUGH:
                self.streams[stream] = set(sorted(self.streams.get(stream, set()) | values)[:2])
        self.is_named_so |= other.is_named_so
        self.stale |= other.stale


class Guesses(msgspec.Struct):
    """The evidence for each guess. Partitions add up."""

    found: dict[Guess, Support] = {}

    def note(self, guess: Guess, evidence: Support) -> None:
        """Add evidence."""
        self.found.setdefault(guess, Support()).add(evidence)

    def add(self, other: "Guesses") -> None:
        """Add another partition's."""
        for guess, evidence in other.found.items():
            self.note(guess, evidence)


class Repeats(Observer[Guesses]):
    """Looks closely at each row that is unlike those before it. Rows must be read with the plan's `extra`."""

    def __init__(self, project: Project, columns: PlanColumns, rewrites_all: bool = False) -> None:
        self._marks = marks_of(project)
        self._columns = {name: len(columns.read_key) + at for at, name in enumerate(columns.further)}
        self._rewrites_all = rewrites_all
        self._seen = Counter[object]()
        self._guesses = Guesses()
        self._previous: Specimen | None = None
        self._digested: dict[tuple[str, str], bytes] = {}

    def on_change(self, change: Change, stream: StreamState | None = None) -> None:
        shape = self._shape(change)
        count = self._seen[shape] = self._seen[shape] + 1
        # The first rows of a stream count too, since a sequence begins again in each.
        is_early = stream is not None and stream.read <= 2 and count <= 10 * _FIRST_OF_A_SHAPE
        if (count <= _FIRST_OF_A_SHAPE or is_early or count % _ONE_IN == 0) and change.outcome != "skipped":
            self._look_at(change)

    def result(self) -> Guesses:
        return self._guesses

    def _shape(self, change: Change) -> object:
        """Return what tells a row from others, so that a column or a key that few rows have is not missed."""
        row = change.stored.row
        extra = change.stored.raw.extra
        filled = extra and tuple(value is None for value in extra)
        keys = row.metadata and b"".join(_KEY.findall(row.metadata))[:2000]
        if change.outcome == "unchanged":
            return row.type, row.version, filled, keys
        new = change.rows[0] if change.rows else row
        names_type = new.type != row.type and ways.may_name_type(row)
        lost = extra and tuple(ways.is_lost(value, row.data, new.data) for value in extra)
        return row.type, row.version, filled, keys, new.type, names_type, lost

    def _look_at(self, change: Change) -> None:
        old = change.stored.row
        extra = change.stored.raw.extra
        columns = [RowPlace("column", name, extra[at]) for name, at in self._columns.items()]
        before = Specimen(
            old, [*columns, *places_in(old, self._marks)], change.stored.raw.data, self._previous, self._digested
        )
        is_rewritten = self._rewrites_all or change.outcome != "unchanged"
        after = [Specimen(new, [*columns, *places_in(new, self._marks)]) for new in change.rows] if is_rewritten else []

        for place in before.places:
            if place.value not in (None, ""):
                for way in WAYS:
                    self._hold_against(way, place, before, after, bool(change.rows))
        before.previous = None
        self._previous = before

    def _hold_against(self, way: Way, place: RowPlace, before: Specimen, after: list[Specimen], stays: bool) -> None:
        fits = way.fits(place, before) if place.part in way.parts else None
        if fits is None:
            return
        evidence = Support(misfits=1)
        if fits:
            value = _digest(way.value(place, before))
            stale = stays and way.is_stale(place, before, after)
            streams = {_digest(before.row.stream_id): {value}}
            evidence = Support(1, 0, {value}, streams, way.is_named_so(place, before), stale)
        by_type = way.by_type or place.part == "data"
        self._guesses.note(Guess(place.name, place.part, way.what, before.row.type if by_type else ""), evidence)


def _digest(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()[:8]


class LeftWrong(NamedTuple):
    """By place, what it holds: for those that a rewrite would leave wrong, and for those that it might."""

    surely: dict[str, str]
    perhaps: dict[str, str]


def left_wrong(store: EventTable, guesses: Guesses, unmoved: Container[str]) -> LeftWrong:
    """Judge the evidence. `unmoved` names the ways that are about numbers which do not change."""
    surely: dict[str, str] = {}
    perhaps: dict[str, str] = {}
    by_name = {way.what: way for way in WAYS}
    for guess, evidence in guesses.found.items():
        if not evidence.stale or guess.way in unmoved or store.layout.passes_over(guess.place):
            continue
        if evidence.misfits and _fits_another_way(guess, evidence, guesses):
            continue
        if _is_shown(by_name[guess.way], guess, evidence) or (evidence.is_named_so and not evidence.misfits):
            surely.setdefault(guess.place, guess.way)
        elif not evidence.misfits and (guess.part != "data" or evidence.fits > _FIRST_OF_A_SHAPE // 2):
            perhaps.setdefault(guess.place, guess.way)
    return LeftWrong(surely, {name: what for name, what in perhaps.items() if name not in surely})


def _fits_another_way(guess: Guess, evidence: Support, guesses: Guesses) -> bool:
    """Early events have low versions and low sequences alike, so a sequence often looks like a version."""
    others = (guesses.found.get(guess._replace(way=way.what)) for way in WAYS)
    return any(other and other.misfits < evidence.misfits and other.fits > evidence.fits for other in others)


def _is_shown(way: Way, guess: Guess, evidence: Support) -> bool:
    """Tell whether the rows alone show that a place repeats something."""
    if way.is_proof:
        return True
    if way.different_values is None or evidence.fits <= evidence.misfits:
        return False
    if guess.part != "data" or way is ways.TYPE or evidence.is_named_so:
        return len(evidence.values) >= way.different_values
    # A payload is full of small numbers, so more must fit. Its writer cannot have known the position.
    if way is ways.SEQUENCE:
        return not evidence.misfits and sum(len(values) > 1 for values in evidence.streams.values()) > 1
    return way is ways.VERSION and not evidence.misfits and len(evidence.values) > 1 and evidence.fits > 3


def stale_refusals(store: EventTable, stale: dict[str, str]) -> Iterator[Fault]:
    """Refuse for each place that would be left wrong."""
    for name, what in stale.items():
        subject = f"The column {name}" if name in store.columns else f"`{name}`"
        message = f"{subject} seems to hold {what}, and the rewrite would leave it wrong."
        code = _STALE_NUMBER if what in (ways.SEQUENCE.what, ways.POSITION.what) else STALE_VALUE
        yield Obstacle(code, message, "If nothing relies on that", "ignore", [name])
