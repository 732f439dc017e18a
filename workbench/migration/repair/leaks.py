"""Whether a repair puts something that it has made from a personal value into an unmarked field.

The repair is called again with twins of the events that it has changed. That comes after its real run, since a repair
may keep state. If the edits are too many to keep until then, the log is read again to try each at once.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.paths import get, show_path
from workbench.migration.repair.calling import Caller
from workbench.migration.repair.carried_values import ENVELOPE, digests_of_new_values
from workbench.migration.repair.unreadable import readable_rest, unreadable_parts
from workbench.privacy.leaks import PERSONAL_DATA_UNMARKED, copied_out, leaks
from workbench.privacy.marks import marks_of
from workbench.privacy.own_texts import own_texts
from workbench.privacy.pseudonyms import is_replaceable
from workbench.privacy.suspects import Change, Suspects
from workbench.privacy.twins import TwinRows, basic_changes, small_changes, twin_of
from workbench.project import Project
from workbench.results.findings import Fault
from workbench.schemas.fields import Spot
from workbench.upcasting.executor import Stream

_EDITS_KEPT = 10_000


class _Edit(NamedTuple):
    old: Row
    rows: list[Row]
    before: Stream


def leak_in(repair: str, field: str) -> Fault:
    """Return the fault of a repair that lets personal data into a field, or into a part of the envelope."""
    if field in ENVELOPE:
        code = PERSONAL_DATA_UNMARKED._replace(fix="Take it from an unmarked field, since nothing can encrypt it.")
        return Fault(code, f"{repair} makes an event's `{field[1:-1]}` from personal data.")
    return Fault(PERSONAL_DATA_UNMARKED, f"{repair} puts personal data in '{field}', which is not marked.")


class RepairLeaks:
    """Hears of each edit, and then tries them."""

    def __init__(self, project: Project, caller: Caller, lookups: tuple[str, ...]) -> None:
        self._project = project
        self._caller = caller
        self._marks = marks_of(project)
        self._suspects = Suspects(project)
        self._reads_personal_columns = any(self._marks.lookups[name].holds_personal for name in lookups)
        self._own_texts = own_texts(project)
        self._edits: list[_Edit] = []
        self.has_left_some_out = False
        # A repair that remembers one twin's stream or time may give that to the next twin.
        self._envelopes_tried: set[str] = set()

    def note(self, old: Row, rows: list[Row], before: Stream) -> None:
        """Keep an edit, if a personal value may have gone into it."""
        is_suspect = self._reads_personal_columns or self._suspects.may_lie_in(old)
        if unreadable_parts(old):
            is_suspect = self._marks.any_personal
        if not is_suspect or not rows or rows == [old]:
            return
        if len(self._edits) < _EDITS_KEPT:
            self._edits.append(_Edit(old, rows, before))
        else:
            self.has_left_some_out = True

    def faults(self) -> Iterator[tuple[Fault, Row]]:
        """Try the edits that are kept, and forget them. Yield each leak, with the event that has it."""
        edits = self._edits
        self._edits = []
        for edit in edits:
            self._envelopes_tried.update(str(part(edit.old)) for part in ENVELOPE.values() if part(edit.old))
            if unreadable_parts(edit.old):
                fields = {*self._copies_of_marked_values(edit), *self._fields_with_the_bytes(edit)}
                fields.update(self._fields_made_from_the_bytes(edit))
            else:
                fields = set(self._leaking_fields(edit))
            if fields and self._called_again(edit, None) == edit.rows:  # else the repair is not repeatable
                for name in sorted(fields):
                    yield leak_in(self._caller.name, name), edit.old

    @cached_property
    def _changes(self) -> list[Change]:
        return basic_changes(self._project)

    def _copies_of_marked_values(self, edit: _Edit) -> Iterator[str]:
        """No mark applies to bytes, so what the repair has put into marked fields tells what was personal in them."""
        for _, spot in copied_out(self._marks, [readable_rest(edit.old)], edit.rows, marked_in=edit.rows):
            yield self._name_of(spot)

    def _fields_with_the_bytes(self, edit: _Edit) -> Iterator[str]:
        """A leading space means nothing to a parser. What it changes holds the bytes themselves, in some form."""
        roots = dict(self._marks.parts(edit.old))
        broken = unreadable_parts(edit.old)
        spaced = {part: b" " + text for part, text in broken.items() if part in roots and roots[part].holds_personal}
        twins = self._called_again(edit._replace(old=replace(edit.old, **spaced)), None) if spaced else None
        if twins:
            yield from (self._name_of(leak.spot) for leak in leaks(self._marks, [], edit.rows, twins))

    def _fields_made_from_the_bytes(self, edit: _Edit) -> Iterator[str]:
        """Give the bytes a pseudonym for each text that the repair has put into a marked field."""
        data = edit.old.data
        for row in edit.rows:
            for spot in self._marks.personal(row):
                if isinstance(spot.value, str) and is_replaceable(spot):
                    data = _with_other_text(data, spot.value, self._changes[0](spot))
        twins = self._called_again(edit._replace(old=replace(edit.old, data=data)), None)
        if twins and len(twins) == len(edit.rows):
            yield from (self._name_of(leak.spot) for leak in leaks(self._marks, [], edit.rows, twins))

    def _leaking_fields(self, edit: _Edit) -> Iterator[str]:
        """A repair may pick its events by a personal value. Then twins that differ less must show what it writes."""
        twins = [self._called_again(edit, change) for change in self._changes]
        written = digests_of_new_values(self._marks, [edit.old], [edit.rows]).keys()
        if written and not written <= digests_of_new_values(self._marks, [edit.old], [twins[0] or []]).keys():
            changes = small_changes(self._suspects.spots(edit.old), self._changes[0])
            twins += [self._called_again(edit, change) for change in changes]
        for rows in twins:
            if rows is not None and [row.kind for row in rows] == [row.kind for row in edit.rows]:
                yield from self._differing_fields(edit, rows)

    def _differing_fields(self, edit: _Edit, twins: list[Row]) -> Iterator[str]:
        """What merely stays as it was in the twin is no leak, since the repair may not have picked that."""
        given = [(field, getattr(edit.old, part)) for part, field in self._marks.parts(edit.old)]
        for row, twin in zip(edit.rows, twins, strict=True):
            for _, _, spot in leaks(self._marks, given, [row], [twin]):
                values = _values_at(spot.path, twin)
                if values != _values_at(spot.path, edit.old) and self._envelopes_tried.isdisjoint(map(str, values)):
                    yield self._name_of(spot)
            for name, part in ENVELOPE.items():
                if part(twin) not in (part(row), part(edit.old)) and str(part(twin)) not in self._envelopes_tried:
                    yield name

    def _name_of(self, spot: Spot) -> str:
        """No schema names a key of the metadata, but the repair's code does."""
        is_in_code = all(key in self._own_texts for key in spot.path)
        return show_path(spot.path) if "*" in spot.name and is_in_code else spot.name

    def _called_again(self, edit: _Edit, change: Change | None) -> list[Row] | None:
        old = twin_of(self._suspects, change, edit.old) if change else edit.old
        real = self._project.chain.lookups
        self._caller.lookups = TwinRows(self._project, change) if change else real
        try:
            event = self._caller.event_for(old)
            return self._caller.repaired(event, old, edit.before) if event else None
        except Fault:  # the repair may refuse the other values
            return None
        finally:
            self._caller.lookups = real


def _values_at(path: tuple[str | int, ...], row: Row) -> list[object]:
    """Of an object, only the keys count. Its values have spots of their own."""
    values = [get(codec.decode(text or b"{}") or {}, path) for text in (row.data, row.metadata)]
    return [value.keys() if isinstance(value, dict) else value for value in values]


def _with_other_text(data: bytes, text: str, other: str) -> bytes:
    """Replace a quoted text in bytes that are not UTF-8, or not JSON."""
    for encoding in ("utf-8", "cp1252"):
        data = data.replace(f'"{text}"'.encode(encoding, "replace"), f'"{other}"'.encode(encoding, "replace"))
    return data
