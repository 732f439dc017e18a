"""Deciding once for each field, from the evidence of the whole log, what may become of its values."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from datetime import MAXYEAR, UTC, datetime

import msgspec

from workbench.erasure.anonymizing.evidence import FieldEvidence, Known, Link, LogEvidence, TextCopy
from workbench.erasure.anonymizing.fields import FieldName, LogField
from workbench.erasure.anonymizing.ids import (
    StreamIndex,
    is_made_by_machine,
    may_hide_text,
    prefix_words,
    split_id,
    subject_of,
)
from workbench.events import Kind
from workbench.privacy import detect
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.own_texts import own_texts
from workbench.project import Project
from workbench.schemas.fields import Field
from workbench.stores.source import Source

_NEARLY_ALL = 0.9
_BEYOND_CHANCE = 0.05  # the share of a field's numbers that may equal a marked one in their stream by chance
_FEWEST_IN_CATEGORY = 5
_FEW_STREAMS = 3
_LONG_AGO = 10  # years before the log
_POSTCODE_DIGITS = 4
_PHONE_DIGITS = 7


class Treatment(msgspec.Struct, frozen=True, kw_only=True):
    """What may become of the values of one field. What nothing here allows gets a pseudonym."""

    personal: bool = False  # marked, or moved into a marked field by a step
    suspect: bool = False  # its name or its values look personal
    keeps_numbers: bool = False
    keeps_decimals: bool = False
    copies: frozenset[tuple[str, float]] = frozenset()  # numbers that do not stay in these streams
    text_copies: frozenset[str] = frozenset()  # texts that do not stay, though the field is marked `false`
    codes: frozenset[str] = frozenset()
    has_ids: bool = False
    is_reference: bool = False  # then even a value such as "17" names a stream
    has_times: bool = False
    counts_time: bool = False  # its numbers are times
    long_ago: int | None = None  # up to this year, a time may be a date of birth
    unfit_formats: frozenset[str] = frozenset()


def known_of(project: Project, source: Source) -> Known:
    """Gather what a survey needs before reading the events."""
    texts = own_texts(project)
    ids = frozenset(source.stream_ids())
    return Known(ids, texts, frozenset(_words_of_prefixes(ids) | _own_words(marks_of(project), texts)))


def _words_of_prefixes(ids: Iterable[str]) -> set[str]:
    prefixes = {split_id(id).prefix for id in ids}
    return {word for prefix in prefixes for word in prefix_words(prefix)}


def _own_words(marks: Marks, own_texts: Iterable[str]) -> set[str]:
    """The words of the project's short texts and of its patterns."""
    texts = [str(schema.get("pattern", "")) for field in _declared(marks) for schema in field.schemas]
    texts += [text for text in own_texts if " " not in text]
    text = " ".join(texts)
    return {*prefix_words(text), *prefix_words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))}


class Survey:
    """What only a look at the whole log can tell."""

    def __init__(self, marks: Marks, known: Known, evidence: LogEvidence, moved: Collection[FieldName]) -> None:
        """`moved` are the fields that steps move into marked ones."""
        self._marks = marks
        self._evidence = evidence
        self._moved = moved
        self._first_year = _first_year(evidence)
        self._treatments: dict[LogField, Treatment] = {}
        self._cores_by_width = Counter(len(core) for core in map(subject_of, known.stream_ids) if core.isdigit())
        self._stream_words = _words_of_prefixes(known.stream_ids)

        self.own_texts = known.own_texts
        self.index = StreamIndex(known.stream_ids)
        self.codes = {text for text in known.own_texts - evidence.marked_codes if not _looks_personal(text)}
        self.known_keys = self.codes | {name for field in _declared(marks) for name in field.names}
        self.ids_are_personal = self._ids_are_personal(known)
        self.category_words = self._category_words(known)
        self._leaders = _leaders(self._links())
        self.dated_groups = {self.group_of(stream) for stream in self._dated_streams()}

    def group_of(self, id: str) -> str:
        """Return one name for all subjects that events link with this stream or subject."""
        subject = subject_of(id)
        return self._leaders.get(subject, subject)

    def treatment(self, field: LogField) -> Treatment:
        """Decide what may become of a field's values."""
        if field not in self._treatments:
            self._treatments[field] = self._decide(field, self._evidence.fields[field.name])
        return self._treatments[field]

    def _decide(self, field: LogField, seen: FieldEvidence) -> Treatment:
        path = field.name.path
        personal = field.marked or field.name in self._moved
        may_be_birth = detect.names_a_birth(path) or field.has_personal_key
        suspect = detect.name_looks_personal(path) or may_be_birth
        identifies = _identifies(path, seen)
        keeps_numbers = field.is_declared and not (personal or suspect or identifies)
        counts_time = _counts_time(path, seen)
        years = seen.text_years + seen.number_years if counts_time else seen.text_years
        return Treatment(
            personal=personal,
            suspect=suspect or identifies,
            keeps_numbers=keeps_numbers,
            keeps_decimals=keeps_numbers and _holds_amounts(field, seen),
            copies=frozenset(seen.copies),
            text_copies=_rare_copies(seen.text_copies),
            codes=frozenset() if personal or suspect else self._codes_to_keep(field, seen),
            has_ids=bool(seen.ids),
            is_reference=self._is_reference(path, seen) and not _is_declared_a_decimal(field),
            has_times=bool(years),
            counts_time=counts_time,
            long_ago=self._long_ago(years, may_be_birth),
            unfit_formats=frozenset(seen.unfit_formats),
        )

    def _codes_to_keep(self, field: LogField, seen: FieldEvidence) -> frozenset[str]:
        if field.in_broken_payload or self._may_become_personal(field):
            return frozenset()
        return frozenset(seen.codes & self.codes)

    def _long_ago(self, years: Counter[int], may_be_birth: bool) -> int | None:
        """In a field of birthdays, a baby's is one too."""
        last_year = self._first_year - _LONG_AGO
        if years and (may_be_birth or _early(years) <= last_year):
            return MAXYEAR
        if years and min(years) <= last_year:
            return last_year
        return None

    def _may_become_personal(self, field: LogField) -> bool:
        """A step that looks a code up crashes on any other, so no experiment shows where the code goes."""
        kinds: list[Kind] = [kind for kind in self._marks.catalog if str(kind) == field.kind]
        return any(self._marks.may_become_personal(kind, field.path) for kind in kinds)

    def _is_reference(self, path: str, seen: FieldEvidence) -> bool:
        """Tell whether a field refers to streams. Equal values are no proof: any short code may be some stream's id."""
        values = seen.texts + seen.numbers
        if not seen.ids or detect.name_looks_personal(path):
            return False
        if detect.names_a_stream(path):
            return True
        if seen.ids < _NEARLY_ALL * values or detect.names_a_measure(path):
            return False
        named = {core for _, core in seen.chance_links}
        if (seen.own_ids == values and len(named) > 2) or detect.own_name(path) in self._stream_words:
            return True
        return self._are_beyond_chance(named, seen)

    def _are_beyond_chance(self, named: set[str], seen: FieldEvidence) -> bool:
        """Tell whether a field's values would hardly name these streams by chance."""
        if all(len(core) >= _POSTCODE_DIGITS for core in named):
            return all(self._cores_by_width[len(core)] < 10 ** (len(core) - 1) for core in named)
        # A count or a grade has a few values, and each is some stream's number.
        return not seen.numbers and 2 * len(named) >= self._cores_by_width.total()

    def _ids_are_personal(self, known: Known) -> bool:
        if self._evidence.personal_ids:
            return True
        if any(_looks_personal(id) or may_hide_text(id) for id in known.stream_ids):
            return True
        return any(seen.marked and self._is_reference(name.path, seen) for name, seen in self._evidence.fields.items())

    def _category_words(self, known: Known) -> set[str]:
        """The words of prefixes that stay. In `ada-quill`, the prefix is half a name."""
        parts = map(split_id, known.stream_ids)
        of_streams = Counter(prefix for prefix, core in parts if is_made_by_machine(core))
        common = _common_words(of_streams, len(known.stream_ids))
        for seen in self._evidence.fields.values():
            common |= _common_words(seen.prefixes, seen.prefixes.total())
        own = _own_words(self._marks, known.own_texts)
        return {"http", "https"} | (common & own) | ((common | own) - self._evidence.marked_words)

    def _links(self) -> Iterable[Link]:
        yield from self._evidence.links
        for name, seen in self._evidence.fields.items():
            if self._is_reference(name.path, seen):
                yield from seen.chance_links

    def _dated_streams(self) -> Iterable[str]:
        """The streams with a time that stays, since its field is marked `false`."""
        for name, seen in self._evidence.fields.items():
            if seen.text_years or _counts_time(name.path, seen):
                yield from seen.dated_streams


def _declared(marks: Marks) -> list[Field]:
    return [field for kind in marks.catalog for _, field, _ in marks.of(kind).declared()]


def _looks_personal(text: str) -> bool:
    return any(detect.content_of(text))


def _counts_time(path: str, seen: FieldEvidence) -> bool:
    """Tell whether a field's numbers are times. A phone number may read as one, and must not merely be moved."""
    if not seen.number_years or detect.names_an_amount(path):
        return False
    is_named = detect.names_a_time(path) and 2 * seen.number_years.total() >= seen.long_numbers
    return is_named or seen.near_recording >= _NEARLY_ALL * (seen.numbers + seen.decimals)


def _identifies(path: str, seen: FieldEvidence) -> bool:
    """Tell whether a field's numbers may identify someone."""
    count = seen.numbers + seen.decimals
    if not count:
        return False
    repeats_marked = len(seen.copies) > _BEYOND_CHANCE * count
    return repeats_marked or detect.numbers_look_personal(path, are_long=bool(seen.long_numbers))


def _rare_copies(copies: Collection[TextCopy]) -> frozenset[str]:
    """Return the texts that identify someone. A value that many streams have, such as a city, identifies nobody."""
    holders = Counter(value for value, _ in {(copy.marked_value, copy.stream_id) for copy in copies})
    return frozenset(
        copy.text for copy in copies if holders[copy.marked_value] <= _FEW_STREAMS or _looks_personal(copy.marked_value)
    )


def _holds_amounts(field: LogField, seen: FieldEvidence) -> bool:
    """Tell whether a field's texts are numbers to compute with, and not digits such as a postcode's."""
    if not seen.decimals:
        return False
    if 2 * seen.fractions > seen.texts or _is_declared_a_decimal(field):
        return True
    if seen.decimals < seen.texts:  # one leading zero is enough
        return False
    if seen.fractions or detect.names_a_measure(field.name.path):
        return True
    return min(seen.widths) < _POSTCODE_DIGITS and max(seen.widths) < _PHONE_DIGITS


def _is_declared_a_decimal(field: LogField) -> bool:
    """A model's `Decimal` may be text or a number."""
    schemas = field.schema.schemas
    types = str([schema.get("type") for schema in schemas])
    return ("number" in types and "string" in types) or any(schema.get("format") == "decimal" for schema in schemas)


def _common_words(prefixes: Counter[str], total: int) -> set[str]:
    fewest = max(_FEWEST_IN_CATEGORY, total / 10)
    return {word for prefix, count in prefixes.items() if count >= fewest for word in prefix_words(prefix)}


def _early(years: Counter[int]) -> int:
    """The year by which a quarter have passed. Unlike the earliest, one mistyped date does not change this year."""
    passed = 0
    for year in sorted(years):
        passed += years[year]
        if 4 * passed >= years.total():
            break
    return year


def _first_year(evidence: LogEvidence) -> int:
    """About when the log began."""
    if evidence.recorded_years:
        return _early(evidence.recorded_years)
    now = datetime.now(UTC).year
    years = [_early(seen.text_years) for seen in evidence.fields.values() if seen.text_years]
    return max((year for year in years if year <= now), default=now)


def _leaders(links: Iterable[Link]) -> dict[str, str]:
    """Map each subject to the least of the subjects linked to that one, however indirectly."""
    parents: dict[str, str] = {}

    def leader(subject: str) -> str:
        while (parent := parents.get(subject, subject)) != subject:
            parents[subject] = parents.get(parent, parent)
            subject = parent
        return subject

    for link in links:
        least, other = sorted(map(leader, link))
        if least != other:
            parents[other] = least
    return {subject: leader(subject) for subject in list(parents)}
