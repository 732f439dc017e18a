"""Telling a match by chance from a copy, for values that are too short to speak for themselves.

A field's name may show that a match is a copy. Only the value's form and other subjects' events can acquit a match.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from workbench.erasure.holders import MANY, FieldOfType, is_read_whole
from workbench.erasure.subject_values import SubjectValues
from workbench.erasure.text_search import TextSearch
from workbench.events import family_of
from workbench.json_values import codec
from workbench.privacy.detect import name_looks_personal
from workbench.privacy.marks import marks_of
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import StoredEvent
from workbench.replay.route import scan
from workbench.workers.options import PoolOptions

_SHORT_NUMBER = re.compile(r"\d{4,6}")
_YEAR = re.compile(r"(19|20)\d\d")
_WHOLE_NUMBER = re.compile(r"-?\d+(\.0*)?")
_TIME_OR_UUID = re.compile(
    r"""[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}
    |(?<!\d)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?!\d)
    |\d\d:\d\d:\d\d([.,]\d+)?([-+]\d{4})?""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_ORDINARY_WORD = 8
_MOSTLY = 0.75
_ONE_IN = 20  # a field is a copy if more than one in so many other subjects have their number repeated there


class Match(NamedTuple):
    """A subject's value, in the text of an unmarked field or of a column."""

    value: str
    field: FieldOfType
    text: str


class _Question(NamedTuple):
    """Does a field repeat what other subjects have in some marked fields?"""

    marked: frozenset[FieldOfType]
    field: FieldOfType
    own_value: str  # who has the same would be the same coincidence, and no witness


class _Answer(msgspec.Struct):
    """Counts of the other subjects' streams."""

    with_marked_field: int = 0
    with_a_year: int = 0  # in the marked field
    compared: int = 0  # those that have both fields
    repeated: int = 0

    def add(self, other: "_Answer") -> None:
        self.with_marked_field += other.with_marked_field
        self.with_a_year += other.with_a_year
        self.compared += other.compared
        self.repeated += other.repeated


def numbers_by_chance(subject: SubjectValues, matches: Collection[Match], pool: PoolOptions) -> set[Match]:
    """Return those matches in the subject's own events that are a short number by chance."""
    questions = {
        match: _Question(frozenset(subject.fields_of(match.value)), match.field, match.value)
        for match in matches
        if _may_be_another_number(match) and not _is_accused(subject, match)
    }
    if not questions:
        return set()
    observer = partial(_Comparison, questions=set(questions.values()), left_out=subject.related)
    answers = {question: _Answer() for question in questions.values()}
    for result in scan(subject.project, subject.store, pool, observer, "Comparing with other subjects"):
        for question, answer in result.of(_Comparison).items():
            answers[question].add(answer)
    return {match for match, question in questions.items() if _is_chance(match, answers[question])}


def _may_be_another_number(match: Match) -> bool:
    """In free text, a number may mean anything."""
    if not _SHORT_NUMBER.fullmatch(match.value):
        return False
    return bool(_WHOLE_NUMBER.fullmatch(match.text)) or _is_only_in_a_time_or_uuid(match)


def _is_only_in_a_time_or_uuid(match: Match) -> bool:
    return not TextSearch({match.value}).any_in(_TIME_OR_UUID.sub(" ", match.text))


def _is_chance(match: Match, others: _Answer) -> bool:
    is_part = _is_only_in_a_time_or_uuid(match)
    is_year = bool(_YEAR.fullmatch(match.value))
    field_holds_years = others.with_a_year >= others.with_marked_field * _MOSTLY
    if is_part and not (is_year and field_holds_years):
        return True  # only a year is ever copied into a date
    if others.repeated * _ONE_IN > others.compared:
        return False
    if others.compared >= MANY:
        return True
    # A guess, for a store with too few subjects to compare: a year is one of very few numbers.
    return others.with_marked_field < MANY and is_year


def is_word_by_chance(subject: SubjectValues, match: Match) -> bool:
    """Tell whether a match outside their events is a short word that only lies in a marked object, as a label does.

    That is a guess, which counts only where the store has too few subjects to show whether the word is common.
    """
    value = match.value
    if not (value == match.text and value.isascii() and value.isalpha() and len(value) <= _LONGEST_ORDINARY_WORD):
        return False
    has_few_subjects = len(subject.holders.of_any_value(subject.fields_of(value))) < MANY
    if not (has_few_subjects and is_read_whole(subject.counts["events_read"])):
        return False
    return subject.is_incidental(value) and not _is_accused(subject, match) and not _is_named_personal(subject, value)


def _is_named_personal(subject: SubjectValues, value: str) -> bool:
    names = (field.name for field in subject.fields_of(value))
    return any(name_looks_personal(name) or "name" in _words(name) for name in names)


def _is_accused(subject: SubjectValues, match: Match) -> bool:
    """Tell whether the field of a match is named like personal data, or like the marked field."""
    words = _words(match.field.unnested.name)
    is_named_alike = any(words & _words(field.unnested.name) for field in subject.fields_of(match.value))
    return is_named_alike or name_looks_personal(match.field.name)


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


class _Comparison(Observer[dict[_Question, _Answer]]):
    """Answers questions from the streams of other subjects."""

    def __init__(self, loop: Loop, questions: set[_Question], left_out: set[str]) -> None:
        self._marks = marks_of(loop.project)
        self._left_out = left_out
        self._fields = {field for question in questions for field in (*question.marked, question.field)}
        self._families = {field.family for field in self._fields}
        self._texts: dict[FieldOfType, set[str]] = {}  # of the stream that is being read
        self._answers = {question: _Answer() for question in questions}

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        if not stream.index:
            self._answer()
        row = stored.row
        if family_of(row.type) not in self._families or stream.id in self._left_out:
            return
        with suppress(ValueError, RecursionError):
            for spot in self._marks.payload(row).walk(codec.decode(row.data), row.stream_id):
                if (field := FieldOfType.of(row, spot)) in self._fields and is_replaceable(spot):
                    self._texts.setdefault(field, set()).add(text_of(spot.value))

    def _answer(self) -> None:
        for question, answer in self._answers.items():
            marked = {text for field in question.marked for text in self._texts.get(field, ())}
            answer.with_marked_field += bool(marked)
            answer.with_a_year += any(map(_YEAR.fullmatch, marked))
            numbers = set(filter(_SHORT_NUMBER.fullmatch, marked)) - {question.own_value}
            if numbers and question.field in self._texts:
                written = re.findall(r"\d+", " ".join(self._texts[question.field]))
                answer.compared += 1
                answer.repeated += not numbers.isdisjoint(written)
        self._texts = {}

    def result(self) -> dict[_Question, _Answer]:
        self._answer()
        return self._answers
