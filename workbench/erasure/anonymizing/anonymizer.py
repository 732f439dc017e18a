"""Replacing the values of events, unless there is a reason to keep them."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from workbench.erasure.anonymizing.evidence import number_of
from workbench.erasure.anonymizing.fields import METADATA, FieldName, FieldVisitor, LogField, LogFields
from workbench.erasure.anonymizing.ids import IdParts, IdPseudonyms
from workbench.erasure.anonymizing.register import NO_PSEUDONYM, Register
from workbench.erasure.anonymizing.survey import Survey, Treatment
from workbench.erasure.anonymizing.times import TimeShift, is_never, moved, year_of
from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.columns import ValueColumn
from workbench.privacy.marks import Marks
from workbench.privacy.pseudonyms import is_number, like, text_of
from workbench.privacy.time_texts import match_clock, match_duration, match_time
from workbench.results.findings import Fault

LISTED = "listed in the schema"
CLEARED = "marked `false`"
BOOLEAN = "an unmarked boolean"
NUMBER = "a harmless-looking number"
CODE = "named in the code"
STREAM_ID = "the id of a stream"
NO_DATE = "a time without a real date"

_REMEMBERED = 250_000  # pseudonyms, over all fields
_UNREADABLE = b"{}"


class Anonymizer(FieldVisitor):
    """Anonymizes many rows at once, a field at a time."""

    def __init__(self, marks: Marks, survey: Survey, register: Register, replaces_ids: bool) -> None:
        self._marks = marks
        self._survey = survey
        self._register = register
        self._fields = LogFields(marks, survey.own_texts)
        self._ids = IdPseudonyms(register.pseudonym, survey.category_words)
        self._times = TimeShift(survey, register.pseudonyms)
        self._rows: Sequence[Row] = ()
        self._remembered: dict[tuple[LogField, type], dict[Any, Any]] = {}
        self._stream_ids: dict[str, str] = {}
        self._as_if_cleared: Collection[FieldName] = ()

        self.replaces_ids = replaces_ids
        self.kept = Counter[tuple[FieldName, str]]()  # how many values, by field and reason
        self.replaced: dict[FieldName, LogField] = {}
        self.unreadable = 0

    def keeping(self, fields: Collection[LogField], streams: Collection[str]) -> "Anonymizer":
        """Return an anonymizer for an experiment on some streams, which takes these fields for marked `false`."""
        other = Anonymizer(self._marks, self._survey, self._register, self.replaces_ids)
        other._as_if_cleared = {field.name for field in fields}
        if any(self._survey.treatment(field).has_times for field in fields):
            other._times.dated_groups = set(map(self._survey.group_of, streams))
        return other

    def stream_id(self, id: str) -> str:
        """Return the id that a stream has in the copy."""
        if not self.replaces_ids:
            return id
        if id not in self._stream_ids:
            self._stream_ids[id] = self._new_id(self._survey.index.parts(id) or IdParts("", id))
        return self._stream_ids[id]

    def original_ids(self) -> dict[str, str]:
        """Map each id that has been replaced back to the original."""
        return {new: old for old, new in self._stream_ids.items()}

    def rows(self, rows: Sequence[Row]) -> list[Row]:
        """Anonymize decrypted rows. An unreadable payload becomes `{}`, and unreadable metadata none."""
        self._rows = rows
        payloads: dict[int, bytes] = {}
        metadata: dict[int, bytes] = {}
        for root, column in self._fields.documents(rows):
            texts = metadata if root is self._fields.metadata else payloads
            texts.update(zip(column.owners, map(codec.encode, self.visit(root, column)), strict=True))
        self.unreadable += len(rows) - len(payloads)
        self._forget_some()
        return [self._row(row, payloads.get(at, _UNREADABLE), metadata.get(at)) for at, row in enumerate(rows)]

    def _row(self, old: Row, data: bytes, metadata: bytes | None) -> Row:
        stream_id = self.stream_id(old.stream_id)
        time = self._times.recorded_at(old)
        return Row(stream_id, old.type, data, old.version, old.sequence, old.position, metadata, time)

    def scalars(self, field: LogField, column: ValueColumn) -> Sequence[Any]:
        treatment = self._survey.treatment(field)
        if reason := self._reason_to_keep_all(field, treatment, column.values):
            self.kept[field.name, reason] += len(column.values)
            return column.values
        self.replaced[field.name] = field
        if self._all_get_pseudonyms(field, treatment, column.values):
            return self._pseudonyms(field, column.values)
        return self._one_by_one(field, treatment, column)

    def objects(self, field: LogField, column: ValueColumn, undeclared: list[str]) -> None:
        treatment = self._survey.treatment(field)
        for holder, owner in zip(*column, strict=True):
            keys = {key: self._key(field, treatment, key, self._rows[owner]) for key in undeclared}
            if any(old != new for old, new in keys.items()):
                self.replaced[field.name] = field
                entries = [(keys.get(key, key), value) for key, value in holder.items()]
                holder.clear()
                holder.update(entries)

    def arrays(self, field: LogField, column: ValueColumn) -> None:
        """How many members of an enum a personal list has would tell too much."""
        item = field.child(0)
        members = item.schema.members
        if not members or not self._survey.treatment(item).personal or self._is_cleared(item):
            return
        length = max(1, *(schema.get("minItems", 0) for schema in field.schema.schemas))
        for array, owner in zip(*column, strict=True):
            if not any(isinstance(value, dict | list) for value in array):
                start = int.from_bytes(self._seed(field, self._rows[owner]))
                array[:] = [members[(start + at) % len(members)] for at in range(length)]

    def _is_cleared(self, field: LogField) -> bool:
        return field.cleared or field.name in self._as_if_cleared

    def _reason_to_keep_all(self, field: LogField, treatment: Treatment, values: Sequence[Any]) -> str | None:
        """Return why a whole column stays, if that is plain without `_one_by_one`."""
        if treatment.personal or treatment.text_copies or (treatment.has_ids and self.replaces_ids):
            return None
        if field.members:
            return LISTED if not treatment.suspect and field.members.issuperset(values) else None
        if self._is_cleared(field):
            return CLEARED
        if isinstance(values[0], bool):
            return BOOLEAN
        return NUMBER if _are_harmless_numbers(treatment, values) else None

    def _all_get_pseudonyms(self, field: LogField, treatment: Treatment, values: Sequence[Any]) -> bool:
        """Tell whether each value of a column gets a pseudonym, if that is plain without `_one_by_one`."""
        if field.members or self._is_cleared(field) or treatment.has_ids or treatment.has_times:
            return False
        if isinstance(values[0], float):
            return not treatment.keeps_numbers
        if not isinstance(values[0], str) or treatment.codes or treatment.keeps_decimals:
            return False
        return min(map(len, values)) > 1 and (treatment.personal or not _may_be_dateless(field, values))

    def _one_by_one(self, field: LogField, treatment: Treatment, column: ValueColumn) -> list[Any]:
        new = []
        index = 0  # among the field's values in one row
        last_owner = None
        for value, owner in zip(*column, strict=True):
            index = index + 1 if owner == last_owner else 0
            last_owner = owner
            new.append(self._scalar(field, treatment, value, self._rows[owner], index))
        return new

    def _scalar(self, field: LogField, treatment: Treatment, value: Any, row: Row, index: int) -> Any:
        if value == codec.FORGOTTEN_JSON:
            return value
        if value in field.members:
            return self._member(field, treatment, value, row, index)
        if treatment.has_ids:
            id = self._followed_id(field, treatment, value)
            if id is not None:
                return id
        if value in treatment.text_copies:
            return self._pseudonyms(field, [value])[0]
        if self._is_cleared(field):
            return self._keep(field, value, CLEARED)
        if isinstance(value, bool):
            return False if treatment.personal else self._keep(field, value, BOOLEAN)
        if treatment.has_times:
            time = self._moved_time(field, treatment, value, row)
            if time is not None:
                return time
        if reason := _reason_to_keep(field, treatment, value, row):
            return self._keep(field, value, reason)
        return self._stand_in(field, treatment, value, row, index)

    def _stand_in(self, field: LogField, treatment: Treatment, value: Any, row: Row, index: int) -> Any:
        """Return a value's pseudonym. That of one personal letter or digit would tell too much, so draw another."""
        text = text_of(value)
        if len(text) == 1 and text.isascii() and text.isalnum() and (treatment.personal or treatment.suspect):
            return like(value, self._register.drawn(text, self._seed(field, row, index)))
        return self._pseudonyms(field, [value])[0]

    def _keep(self, field: LogField, value: Any, reason: str) -> Any:
        self.kept[field.name, reason] += 1
        return value

    def _member(self, field: LogField, treatment: Treatment, value: Any, row: Row, index: int) -> Any:
        """Among a few values a pseudonym would give its original away, so a member is drawn whatever the value."""
        is_tag = value in field.schema.constants and not field.schema.personal  # tells a union's branch
        is_personal = treatment.personal or (treatment.suspect and not isinstance(value, bool))
        if is_tag or not is_personal or self._is_cleared(field):
            return self._keep(field, value, LISTED)
        members = [member for member in field.schema.members if member is not None]
        return members[int.from_bytes(self._seed(field, row, index)) % len(members)]

    def _followed_id(self, field: LogField, treatment: Treatment, value: Any) -> Any:
        """Return what a value that names a stream becomes, or None for any other value."""
        index = self._survey.index
        parts = index.parts(str(value)) if type(value) in (str, int) else None
        if not parts:
            if treatment.is_reference and self.replaces_ids and type(value) is int:
                # If kept, this number might be another stream's new id.
                return like(value, self._register.pseudonym(str(value)))
            return None
        if not (treatment.is_reference or index.is_beyond_chance(parts)):
            return None
        if self.replaces_ids:
            return like(value, self._new_id(parts))
        return self._kept_id(field, treatment, value, parts)

    def _kept_id(self, field: LogField, treatment: Treatment, value: Any, parts: IdParts) -> Any:
        """Return a reference to a stream whose id stays, or None if the field's mark decides."""
        if treatment.personal or self._is_cleared(field):
            return None
        if parts.prefix and value not in self._survey.index.spellings:
            value = self._ids.prefix(parts.prefix) + parts.core
        return self._keep(field, value, STREAM_ID)

    def _new_id(self, parts: IdParts) -> str:
        old = parts.prefix + parts.core
        new = self._ids.prefix(parts.prefix) + self._ids.core(parts.core)
        # A pattern may say more about the whole than about its parts.
        return new if self._register.pseudonyms.may_stand_for(new, old) else self._register.pseudonym(old)

    def _moved_time(self, field: LogField, treatment: Treatment, value: Any, row: Row) -> Any:
        if is_never(value) and not treatment.personal and match_time(value):
            return self._keep(field, value, NO_DATE)
        days = self._times.days(row.stream_id, treatment)
        if treatment.long_ago and year_of(value) <= treatment.long_ago:
            days += self._times.further_days(self._subject(field, value, row))
        return moved(value, days, treatment.counts_time, treatment.unfit_formats)

    def _subject(self, field: LogField, value: Any, row: Row) -> str:
        if field.marked and field.kind != METADATA:
            for spot in self._marks.personal(replace(row, metadata=None)):
                if spot.value == value and spot.subject:
                    return spot.subject
        return row.stream_id

    def _key(self, holder: LogField, treatment: Treatment, key: str, row: Row) -> str:
        if any(key in schema.get("required", ()) for schema in holder.schema.schemas):
            return key
        id = self._followed_id(holder, treatment, key) if treatment.has_ids else None
        if id is not None:
            return str(id)
        if self._is_cleared(holder) and key not in treatment.text_copies:
            return key
        time = self._moved_time(holder, treatment, key, row) if treatment.has_times else None
        if time is not None:
            return str(time)
        if key in self._survey.known_keys and not treatment.personal:
            return key
        return self._register.pseudonym(key)

    def _pseudonyms(self, field: LogField, values: Sequence[Any]) -> list[Any]:
        known = self._remembered.setdefault((field, type(values[0])), {})
        for value in values:
            if value not in known:
                known[value] = self._pseudonym(field, value)
        return list(map(known.__getitem__, values))

    def _pseudonym(self, field: LogField, value: Any) -> Any:
        if value == codec.FORGOTTEN_JSON:
            return value
        is_text = type(value) is str  # most values are, and need no conversion
        text = value if is_text else text_of(value)
        new = self._register.pseudonym(text)
        if new == text:
            self._note_unchanged(field, text)
        return new if is_text else like(value, new)

    def _note_unchanged(self, field: LogField, text: str) -> None:
        """Count a value that the schemas allow no other value for, or refuse if the field may be personal."""
        if not any(map(str.isalnum, text)) or not self._register.has_no_other(text):
            return
        treatment = self._survey.treatment(field)
        if treatment.personal or treatment.suspect:
            raise Fault(NO_PSEUDONYM, f"A value in {field.name} cannot be replaced: the schemas allow no other value.")
        self._keep(field, text, LISTED)

    def _forget_some(self) -> None:
        """Forget the field with the most values first, since those are the least likely to come again."""
        while sum(map(len, self._remembered.values())) > _REMEMBERED:
            max(self._remembered.values(), key=len).clear()

    def _seed(self, field: LogField, row: Row, index: int = 0) -> bytes:
        return self._register.pseudonyms.digest(f"\0{row.stream_id}\0{field.name.path}\0{index}")


def _are_harmless_numbers(treatment: Treatment, values: Sequence[Any]) -> bool:
    if treatment.counts_time or treatment.copies:
        return False
    if isinstance(values[0], str):
        return treatment.keeps_decimals and all(map(is_number, values))
    return treatment.keeps_numbers


def _reason_to_keep(field: LogField, treatment: Treatment, value: str | int | float, row: Row) -> str | None:
    if not isinstance(value, str):
        return NUMBER if treatment.keeps_numbers and (row.stream_id, value) not in treatment.copies else None
    if treatment.keeps_decimals and is_number(value):
        return NUMBER if (row.stream_id, number_of(value)) not in treatment.copies else None
    if value in treatment.codes:
        return CODE
    is_plain = not (treatment.personal or treatment.suspect)
    return NO_DATE if is_plain and _may_be_dateless(field, [value]) else None


def _may_be_dateless(field: LogField, texts: Sequence[str]) -> bool:
    """Times move by whole days, so a declared time of day stays unchanged, and so does a duration."""
    if any(schema.get("format") == "duration" for schema in field.schema.schemas):
        return any(map(match_duration, texts))
    return field.is_declared and any(map(match_clock, texts))
