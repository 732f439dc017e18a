"""What the values of a whole log say about its fields, gathered while the original is replayed."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from workbench.erasure.anonymizing.fields import FieldName, FieldVisitor, LogField, LogFields
from workbench.erasure.anonymizing.ids import StreamIndex, is_made_by_machine, prefix_words, subject_of
from workbench.erasure.anonymizing.rows import with_stored_version
from workbench.erasure.text_search import is_distinctive
from workbench.events import Row, instant
from workbench.json_values import codec
from workbench.json_values.columns import ValueColumn
from workbench.privacy import detect
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.naming import Names, slug_words
from workbench.privacy.pseudonyms import is_number, text_of
from workbench.privacy.time_texts import DAY_FORMATS, day_of_number, match_time, readings
from workbench.replay.comparison import same_key
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import StoredEvent
from workbench.schemas.fields import Field
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

Link = tuple[str, str]  # two subjects that one event names
_BATCH_ROWS = 500
STREAMS_TO_TRY = 20  # for each field that a step may move
_TELLING_DIGITS = 4  # a number with fewer equals another by chance
_is_digits = re.compile(r"[0-9]+").fullmatch
_is_punctuated_digits = re.compile(r"[0-9+()./ -]{6,30}").fullmatch
_NEAR = timedelta(days=2)
_undecoded_properties = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class TextCopy(NamedTuple):
    """A text that holds a marked value of its stream."""

    text: str
    marked_value: str
    stream_id: str


class FieldEvidence(msgspec.Struct):
    """What has been seen in one field. Partitions add up."""

    marked: int = 0  # how many values are marked
    texts: int = 0
    numbers: int = 0
    decimals: int = 0  # texts that are numbers
    fractions: int = 0  # of those, with a decimal point
    widths: set[int] = set()  # of the others
    long_numbers: int = 0
    copies: set[tuple[str, float]] = set()  # each a stream, and a number that is marked elsewhere in that stream
    text_copies: set[TextCopy] = set()  # only in a field that is marked `false`
    codes: set[str] = set()
    ids: int = 0  # values that name a stream
    own_ids: int = 0  # values that name their own
    chance_links: set[Link] = set()  # of those that may do so by chance
    prefixes: Counter[str] = msgspec.field(default_factory=Counter)  # of generated ids, once in each stream
    text_years: Counter[int] = msgspec.field(default_factory=Counter)
    number_years: Counter[int] = msgspec.field(default_factory=Counter)  # if the numbers were times
    near_recording: int = 0  # of those, within days of their event
    unfit_formats: set[str] = set()
    dated_streams: set[str] = set()  # only of a field that is marked `false`
    streams_to_try: set[str] = set()


class LogEvidence(msgspec.Struct):
    """What has been seen in a log. Partitions add up."""

    fields: defaultdict[FieldName, FieldEvidence] = msgspec.field(default_factory=lambda: defaultdict(FieldEvidence))
    recorded_years: Counter[int] = msgspec.field(default_factory=Counter)
    links: set[Link] = set()
    marked_codes: set[str] = set()  # texts of the project's that are someone's marked value too
    marked_words: set[str] = set()  # likewise words that may be in an id's prefix
    personal_ids: int = 0

    def add(self, other: "LogEvidence") -> None:
        """Add another partition's."""
        _add_up(self, other, but="fields")
        for name, field in other.fields.items():
            _add_up(self.fields[name], field)


def _add_up(total: msgspec.Struct, part: msgspec.Struct, but: str = "") -> None:
    for name in total.__struct_fields__:
        value = getattr(part, name)
        if isinstance(value, int):
            setattr(total, name, getattr(total, name) + value)
        elif name != but:
            getattr(total, name).update(value)


class Known(msgspec.Struct, frozen=True):
    """What a survey knows before reading the events."""

    stream_ids: frozenset[str]
    own_texts: frozenset[str]
    prefix_words: frozenset[str]


class Surveyor(Observer[LogEvidence]):
    """Looks at the stored events and at the output of each step, some whole streams at a time."""

    def __init__(self, loop: Loop, known: Known) -> None:
        self._known = known
        self._marks = marks_of(loop.project)
        self._chain = loop.project.chain
        self._fields = LogFields(self._marks, known.own_texts)
        self._index, self._names = _indexed(known.stream_ids)
        self._evidence = LogEvidence()
        self._rows: list[Row] = []
        self._outputs: list[Row] = []

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        if not stored.fault:
            self._rows.append(with_stored_version(stored))

    def on_hop(self, step: Step, hop: Hop) -> None:
        if self._marks.any_personal:
            self._outputs += hop.rows

    def on_stream_end(self, stream: StreamState) -> None:
        if len(self._rows) >= _BATCH_ROWS:
            self._look()

    def result(self) -> LogEvidence:
        self._look()
        return self._evidence

    def _look(self) -> None:
        marked = MarkedValues()
        marked.read_outputs(self._fields, self._marks, self._outputs)
        streams = [row.stream_id for row in self._rows]
        documents = list(self._fields.documents(self._rows, exact=False))
        for root, column in documents:
            marked.read(root, column, streams)

        batch = _Batch(self._evidence, self._known.own_texts, self._index, self._rows, marked)
        for root, column in documents:
            batch.tries_streams = self._may_move(self._rows[column.owners[0]])
            batch.visit(root, column)
            if _names_subjects(root.schema):
                self._link_subjects(root.schema, column, streams)
        self._note_marked(marked, batch.prefix_words)
        self._note_recording()
        self._rows = []
        self._outputs = []

    def _may_move(self, row: Row) -> bool:
        """A step may read an earlier event, so one without steps of its own may be moved too."""
        steps = [step for kind in self._marks.kinds(row) for step in self._chain.steps_from(kind)]
        types = {row.type, *(target.type for step in steps for target in step.targets)}
        steps += [step for step in self._chain.steps if types.intersection(step.needs)]
        return any(self._marks.of(target).holds_personal for step in steps for target in step.targets)

    def _link_subjects(self, root: Field, column: ValueColumn, streams: list[str]) -> None:
        for payload, owner in zip(*column, strict=True):
            stream = streams[owner]
            subjects = {spot.subject for spot in root.walk(payload, stream, "whole")}
            self._evidence.links.update((subject_of(stream), subject_of(other)) for other in subjects if other)

    def _note_marked(self, marked: "MarkedValues", other_prefix_words: set[str]) -> None:
        evidence = self._evidence
        texts = {text for _, text in marked.texts}
        evidence.marked_codes |= texts & self._known.own_texts
        words = set(slug_words(" ".join(texts)))
        evidence.marked_words |= (words & self._known.prefix_words) | (words & other_prefix_words)
        if evidence.personal_ids:
            return
        evidence.personal_ids += any(map(self._index.is_beyond_chance, self._index.naming(texts).values()))
        for stream, text in marked.texts:
            evidence.personal_ids += any(self._names.holding(text, stream, hashed=True))

    def _note_recording(self) -> None:
        for time, count in Counter(row.recorded_at for row in self._rows).items():
            with suppress(ValueError):
                if moment := instant(time):
                    self._evidence.recorded_years[moment.year] += count


@lru_cache(maxsize=1)
def _indexed(stream_ids: frozenset[str]) -> tuple[StreamIndex, Names]:
    """A worker gets the same ids with each partition."""
    return StreamIndex(stream_ids), Names(stream_ids)


@lru_cache(maxsize=1024)
def _names_subjects(root: Field) -> bool:
    return any(isinstance(mark, dict) and "subject" in mark for _, field, _ in root.declared() for mark in field.marks)


class MarkedValues(FieldVisitor):
    """The marked values and keys of some events as text, each with its stream."""

    def __init__(self) -> None:
        self.texts: set[tuple[str, str]] = set()
        self._streams: Sequence[str] = ()
        self._seen: set[tuple[str, Any]] = set()

    def read(self, root: LogField, column: ValueColumn, streams: Sequence[str]) -> None:
        """Add the marked values of some documents."""
        self._streams = streams
        self.visit(root, column)

    def read_outputs(self, fields: LogFields, marks: Marks, rows: list[Row]) -> None:
        """Add the marked values of the steps' outputs, which the replay has validated."""
        streams = [row.stream_id for row in rows]
        for alike in ValueColumn.of(rows).grouped([(row.type, row.version) for row in rows]).values():
            root = fields.root(alike.values[0], tuple(marks.kinds(alike.values[0])))
            if root.holds_marks:
                self._read_texts(root, ValueColumn([row.data for row in alike.values], alike.owners), streams)

    def _read_texts(self, root: LogField, texts: ValueColumn, streams: Sequence[str]) -> None:
        """Decode only the properties that hold marks, and a property that a stream repeats only once."""
        if root.marked or not all(text.startswith(b"{") for text in texts.values):
            self.read(root, ValueColumn(codec.decode_all_quickly(list(texts.values)), texts.owners), streams)
            return

        objects = ValueColumn(list(map(_undecoded_properties, texts.values)), texts.owners)
        for keys, alike in objects.by_keys().items():
            for key in keys:
                field = root.child(key)
                if field.holds_marks:
                    self.read(field, _decoded_once_a_stream(alike.at(key), streams), streams)

    def enters(self, field: LogField) -> bool:
        return field.holds_marks

    def scalars(self, field: LogField, column: ValueColumn) -> Sequence[Any]:
        if field.marked and not isinstance(column.values[0], bool):
            new = set(zip(map(self._streams.__getitem__, column.owners), column.values, strict=True)) - self._seen
            self._seen |= new
            tags = () if field.schema.personal else field.schema.constants
            self.texts.update(
                (stream, text_of(value)) for stream, value in new if value != codec.FORGOTTEN_JSON and value not in tags
            )
        return column.values

    def objects(self, field: LogField, column: ValueColumn, undeclared: list[str]) -> None:
        if field.marked:
            self.texts.update((self._streams[owner], key) for owner in column.owners for key in undeclared)


def _decoded_once_a_stream(undecoded: ValueColumn, streams: Sequence[str]) -> ValueColumn:
    owners = {(streams[owner], bytes(text)): owner for text, owner in zip(*undecoded, strict=True)}
    return ValueColumn(codec.decode_all_quickly([text for _, text in owners]), list(owners.values()))


class _Batch(FieldVisitor):
    """Adds the evidence of some whole streams."""

    def __init__(
        self,
        evidence: LogEvidence,
        own_texts: frozenset[str],
        index: StreamIndex,
        rows: list[Row],
        marked: MarkedValues,
    ) -> None:
        self._evidence = evidence
        self._own_texts = own_texts
        self._index = index
        self._rows = rows
        self._streams = [row.stream_id for row in rows]
        numbers = {text: number for text in {text for _, text in marked.texts} if (number := _as_telling_number(text))}
        self._marked_pairs = {(stream, numbers[text]) for stream, text in marked.texts if text in numbers}
        self._marked_numbers = {number for _, number in self._marked_pairs}
        self._marked_texts = marked.texts
        self.prefix_words: set[str] = set()
        self.tries_streams = False

    def scalars(self, field: LogField, column: ValueColumn) -> Sequence[Any]:
        seen = self._evidence.fields[field.name]
        if self.tries_streams and not (field.marked or field.cleared):
            self._note_streams_to_try(seen, column)
        if field.marked:
            seen.marked += len(column.values)
        first = column.values[0]
        if isinstance(first, str):
            self._note_texts(field, seen, column)
        elif not isinstance(first, bool):
            seen.numbers += len(column.values)
            self._note_numbers(field, seen, column)
            if isinstance(first, int) and not detect.names_a_measure(field.name.path):
                self._note_ids(field, seen, ValueColumn(list(map(str, column.values)), column.owners))
        return column.values

    def objects(self, field: LogField, column: ValueColumn, undeclared: list[str]) -> None:
        for key in undeclared:
            keys = ValueColumn([key] * len(column.owners), column.owners)
            self._note_texts(field, self._evidence.fields[field.name], keys)

    def _note_streams_to_try(self, seen: FieldEvidence, column: ValueColumn) -> None:
        for owner in column.owners:
            if len(seen.streams_to_try) >= STREAMS_TO_TRY:
                return
            seen.streams_to_try.add(self._streams[owner])

    def _note_texts(self, field: LogField, seen: FieldEvidence, column: ValueColumn) -> None:
        distinct = set(column.values)
        seen.codes |= distinct & self._own_texts
        if no_evidence := distinct & {"", codec.FORGOTTEN_JSON, *field.members}:
            column = column.where(text not in no_evidence for text in column.values)
            distinct -= no_evidence
        seen.texts += len(column.values)
        self._note_ids(field, seen, column)
        if field.cleared:
            self._note_text_copies(seen, column)
        if any(map(match_time, distinct)):
            self._note_times(field, seen, column)
        if any(map(is_number, distinct)):
            self._note_decimals(field, seen, column.where(map(is_number, column.values)))

    def _note_text_copies(self, seen: FieldEvidence, column: ValueColumn) -> None:
        for stream, text in set(zip(map(self._streams.__getitem__, column.owners), column.values, strict=True)):
            for value in self._identifying_values.get(stream, ()):
                if value in text.casefold() and text not in self._own_texts:
                    seen.text_copies.add(TextCopy(text, value, stream))

    @cached_property
    def _identifying_values(self) -> dict[str, list[str]]:
        """Each stream's marked values in lower case, without those that an amount or a date may equal by chance."""
        by_stream = defaultdict(list)
        for stream, text in self._marked_texts:
            if is_distinctive(text) and not match_time(text):
                by_stream[stream].append(text.casefold())
        return by_stream

    def _note_times(self, field: LogField, seen: FieldEvidence, column: ValueColumn) -> None:
        matches = list(map(match_time, column.values))
        for day, count in Counter(match["day"] for match in matches if match).items():
            if found := readings(day):
                seen.unfit_formats.update(format for format in DAY_FORMATS if format not in found)
                seen.text_years[next(iter(found.values())).year] += count
        if field.cleared:
            seen.dated_streams.update(self._streams[owner] for owner in column.where(matches).owners)

    def _note_decimals(self, field: LogField, seen: FieldEvidence, column: ValueColumn) -> None:
        whole = list(filter(_is_digits, column.values))
        seen.decimals += len(column.values)
        seen.fractions += len(column.values) - len(whole)
        seen.widths.update(map(len, whole))
        self._note_numbers(field, seen, ValueColumn(list(map(number_of, column.values)), column.owners))

    def _note_numbers(self, field: LogField, seen: FieldEvidence, column: ValueColumn) -> None:
        if not field.marked and not self._marked_numbers.isdisjoint(column.values):
            pairs = zip(map(self._streams.__getitem__, column.owners), column.values, strict=True)
            seen.copies |= self._marked_pairs.intersection(pairs)
        if max(map(abs, column.values)) < 10**7:  # neither a time nor an identifier
            return
        seen.long_numbers += sum(map(detect.is_long_number, column.values))
        for number, owner in zip(*column, strict=True):
            if day := day_of_number(number):
                seen.number_years[day.year] += 1
                seen.near_recording += _is_near(day, self._rows[owner].recorded_at)
                if field.cleared:
                    seen.dated_streams.add(self._streams[owner])

    def _note_ids(self, field: LogField, seen: FieldEvidence, column: ValueColumn) -> None:
        naming = self._index.naming(set(column.values))
        if not naming:
            return
        column = column.where(map(naming.__contains__, column.values))
        pairs = Counter(zip(map(self._streams.__getitem__, column.owners), column.values, strict=True))
        for (stream, text), count in pairs.items():
            parts = naming[text]
            link = subject_of(stream), same_key(parts.core)
            seen.ids += count
            if link[0] == link[1]:
                seen.own_ids += count
            if parts.prefix and is_made_by_machine(parts.core) and not field.marked:
                seen.prefixes[parts.prefix] += 1
                self.prefix_words.update(prefix_words(parts.prefix))
            if self._index.is_beyond_chance(parts):
                self._evidence.links.add(link)
            else:
                seen.chance_links.add(link)


def number_of(decimal: str) -> int | float:
    """Read decimal text as JSON would read the same number."""
    return int(decimal) if len(decimal) < 100 and decimal.lstrip("-").isdigit() else float(decimal)


def _is_near(day: date, recorded_at: Any) -> bool:
    with suppress(ValueError):
        if moment := instant(recorded_at):
            return abs(moment.date() - day) <= _NEAR
    return False


def _as_telling_number(text: str) -> float | None:
    """A date or a phone number may be repeated as a number, without its punctuation."""
    if not is_number(text):
        text = re.sub(r"\D", "", text) if _is_punctuated_digits(text) else ""
    return float(text) if len(text.strip("0")) >= _TELLING_DIGITS else None
