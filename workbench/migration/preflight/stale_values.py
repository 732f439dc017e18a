"""Finding what in a row repeats its type, version, numbers, field names or payload, and would be left wrong.

Each place in a row is tested against each derivation, whatever the place is called. Where the rows cannot tell,
as when all have one version, a telling name still refuses, and any other place is named in the verdict.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

import msgspec

from workbench.migration.plan import PlanColumns
from workbench.migration.preflight import derived_values
from workbench.migration.preflight.derived_values import DERIVATIONS, Derivation, SampledRow
from workbench.migration.preflight.obstacles import Obstacle
from workbench.migration.preflight.places import RowPlace, places_in
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.replay.observer import Change, Observer, StreamState
from workbench.results.findings import Code, Fault
from workbench.stores.table import EventTable

STALE_VALUE = Code(
    "stale-value",
    "A column or a JSON key holds a copy of a value that the rewrite changes. The copy would keep the old value.",
    "Have a step update or remove it, make it a generated column, or go on upcasting on the fly.",
)
_STALE_NUMBER = STALE_VALUE._replace(fix="Leave the events' numbers as they are, or mend the copy later from `--map`.")
_FIRST_OF_A_SHAPE = 6
_ONE_IN = 2000
_DERIVATION_BY_NAME = {derivation.what: derivation for derivation in DERIVATIONS}
_ENOUGH = 8  # different values, or streams
_KEY = re.compile(rb'"([^"0-9]*)[^"]*"(?=\s*:)')  # up to its first digit, since a key may be an id


class Guess(NamedTuple):
    """A guess that a place holds a value which is derived from its own row."""

    place: str
    part: str
    derivation: str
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


class StaleValueFinder(Observer[Guesses]):
    """Samples the rows that are unlike earlier ones, for derived values. Rows must be read with the plan's `extra`."""

    def __init__(self, project: Project, columns: PlanColumns, rewrites_all: bool = False) -> None:
        self._marks = marks_of(project)
        self._columns = {name: len(columns.read_key) + at for at, name in enumerate(columns.further)}
        self._rewrites_all = rewrites_all
        self._seen = Counter[object]()
        self._guesses = Guesses()
        self._previous: SampledRow | None = None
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
        names_type = new.type != row.type and derived_values.may_name_type(row)
        lost = extra and tuple(derived_values.is_lost(value, row.data, new.data) for value in extra)
        return row.type, row.version, filled, keys, new.type, names_type, lost

    def _look_at(self, change: Change) -> None:
        old = change.stored.row
        extra = change.stored.raw.extra
        columns = [RowPlace("column", name, extra[at]) for name, at in self._columns.items()]
        before = SampledRow(
            old, [*columns, *places_in(old, self._marks)], change.stored.raw.data, self._previous, self._digested
        )
        is_rewritten = self._rewrites_all or change.outcome != "unchanged"
        after = (
            [SampledRow(new, [*columns, *places_in(new, self._marks)]) for new in change.rows] if is_rewritten else []
        )

        for place in before.places:
            if place.value not in (None, ""):
                for derivation in DERIVATIONS:
                    self._hold_against(derivation, place, before, after, bool(change.rows))
        before.previous = None
        self._previous = before

    def _hold_against(
        self, derivation: Derivation, place: RowPlace, before: SampledRow, after: list[SampledRow], stays: bool
    ) -> None:
        fits = derivation.fits(place, before) if place.part in derivation.parts else None
        if fits is None:
            return
        evidence = Support(misfits=1)
        if fits:
            value = _digest(derivation.value(place, before))
            stale = stays and derivation.is_stale(place, before, after)
            streams = {_digest(before.row.stream_id): {value}}
            is_named_so = derivation.is_named_so(place, before)
            evidence = Support(fits=1, values={value}, streams=streams, is_named_so=is_named_so, stale=stale)
        by_type = derivation.by_type or place.part == "data"
        self._guesses.note(Guess(place.name, place.part, derivation.what, before.row.type if by_type else ""), evidence)


def _digest(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()[:8]


class StalePlaces(NamedTuple):
    """The places that a rewrite would surely or perhaps leave wrong, each with what the place holds."""

    surely: dict[str, str]
    perhaps: dict[str, str]


def left_wrong(store: EventTable, guesses: Guesses, unmoved: Container[str]) -> StalePlaces:
    """Judge the evidence. `unmoved` names the derivations that are about numbers which do not change."""
    surely: dict[str, str] = {}
    perhaps: dict[str, str] = {}
    for guess, evidence in guesses.found.items():
        if not evidence.stale or guess.derivation in unmoved or store.layout.ignores(guess.place):
            continue
        if evidence.misfits and _fits_another_derivation(guess, evidence, guesses):
            continue
        if _is_certain(guess, evidence):
            surely.setdefault(guess.place, guess.derivation)
        elif _is_plausible(guess, evidence):
            perhaps.setdefault(guess.place, guess.derivation)
    return StalePlaces(surely, {name: what for name, what in perhaps.items() if name not in surely})


def _is_certain(guess: Guess, evidence: Support) -> bool:
    """Tell whether the rows show a guess to be right, or the place's name does and no row contradicts the name."""
    if _is_shown(_DERIVATION_BY_NAME[guess.derivation], guess, evidence):
        return True
    return evidence.is_named_so and not evidence.misfits


def _is_plausible(guess: Guess, evidence: Support) -> bool:
    """No row may contradict the guess. In a payload, a few rows may fit by chance."""
    if evidence.misfits:
        return False
    return guess.part != "data" or evidence.fits > _FIRST_OF_A_SHAPE // 2


def _fits_another_derivation(guess: Guess, evidence: Support, guesses: Guesses) -> bool:
    """Early events have low versions and low sequences alike, so a sequence often looks like a version."""
    others = (guesses.found.get(guess._replace(derivation=derivation.what)) for derivation in DERIVATIONS)
    return any(other and other.misfits < evidence.misfits and other.fits > evidence.fits for other in others)


def _is_shown(derivation: Derivation, guess: Guess, evidence: Support) -> bool:
    """Tell whether the rows alone show that a place repeats something."""
    if derivation.is_proof:
        return True
    if derivation.different_values is None or evidence.fits <= evidence.misfits:
        return False
    if guess.part != "data" or derivation is derived_values.TYPE or evidence.is_named_so:
        return len(evidence.values) >= derivation.different_values
    return _is_shown_in_payload(derivation, evidence)


def _is_shown_in_payload(derivation: Derivation, evidence: Support) -> bool:
    """A payload is full of small numbers, so more rows must fit. Its writer cannot have known the position."""
    if evidence.misfits:
        return False
    if derivation is derived_values.SEQUENCE:
        streams_that_vary = sum(len(values) > 1 for values in evidence.streams.values())
        return streams_that_vary > 1
    return derivation is derived_values.VERSION and len(evidence.values) > 1 and evidence.fits > 3


def stale_refusals(store: EventTable, stale: dict[str, str]) -> Iterator[Fault]:
    """Refuse for each place that would be left wrong."""
    for name, what in stale.items():
        subject = f"The column {name}" if name in store.columns else f"`{name}`"
        message = f"{subject} seems to hold {what}, and the rewrite would leave it wrong."
        code = _STALE_NUMBER if what in (derived_values.SEQUENCE.what, derived_values.POSITION.what) else STALE_VALUE
        yield Obstacle(code, message, "If nothing relies on that", "ignore", [name])
