"""Searching events, saved originals and snapshots for a subject's values, wherever they would outlive their keys."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.erasure.needles import Needles, is_contact, is_telling
from workbench.erasure.other_tables import Elsewhere, search_other_tables
from workbench.erasure.subject_values import PLAINTEXT_IN_EVENTS, PLAINTEXT_IN_ORIGINALS, SubjectValues
from workbench.erasure.sweep import cells_of, events_of
from workbench.events import Row, family_of
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.migration.history import History
from workbench.migration.saved_rows import SavedRows
from workbench.privacy.ciphertext import is_ciphertext
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.privacy.redaction import Redactor
from workbench.reader import StoredEvent
from workbench.schemas.fields import UNDECLARED, Spot

PLAINTEXT_IN_SNAPSHOTS = Code(
    "plaintext-in-snapshots",
    "A snapshot holds a subject's personal data, or text that may be made from it, unencrypted.",
    "Delete the snapshots of these streams, and keep the application from taking new ones until `wb forget` has run.",
)
_PARTICLES = {"van", "von", "der", "den", "de", "del", "della", "di", "da", "dos", "du", "la", "le", "bin", "al", "y"}
_CHUNK = 1 << 20
STREAM_ID = "stream_id"  # as `--except` names the ids


class _Sighting(NamedTuple):
    code: Code
    message: str
    row: Row
    value: str


class ResidualData:
    """A search for what would outlive a subject's keys. Its reasons to refuse go to `subject.findings`."""

    def __init__(self, subject: SubjectValues, excepted: Collection[str]) -> None:
        self.subject, self.store, self.reader, self._excepted = subject, subject.store, subject.reader, excepted
        self.kept: set[str] = set()  # the excepted fields that do hold a value
        self._related = subject.streams | subject.naming
        self._needles = Needles(subject.telling)
        self._ordinary: set[str] = set()  # the other values of their streams
        self._common = subject.values.keys() - subject.rare
        self._repaired = any("repair" in record.details for record in History(self.store).with_originals())
        self._sightings: dict[tuple[str, str, bool], _Sighting] = {}

    def search(self) -> Elsewhere:
        """Search the whole database, and return where its other tables hold the values."""
        further = self.store.further_columns
        for stored in events_of(self.reader, self.subject.flagged | self._related, self.subject.flagged):
            self._event(stored, PLAINTEXT_IN_EVENTS, further)
        for stored in self.subject.originals():
            self._event(stored, PLAINTEXT_IN_ORIGINALS, [])
        reported = set()
        for (message, value, related), sighting in self._sightings.items():
            if (related or value not in self._common) and message not in reported:
                reported.add(message)
                self.subject.report(sighting.code, message, sighting.row)
        anywhere = Needles(set(self._needles.values) - self._common)
        self._snapshots(anywhere)
        return self._other_tables(anywhere)

    def _event(self, stored: StoredEvent, code: Code, further: list[str]) -> None:
        row, needles = stored.at_rest if stored.fault else stored.row, self._needles
        for name, cell in ({STREAM_ID: row.stream_id} | cells_of(self.store, stored, further)).items():
            what = "A stream's id" if name == STREAM_ID else f"The column {name}"
            self._see(code, name, f"{what} holds a personal value.", stored.raw, needles.found_in(cell))
        if (
            row.stream_id not in self.subject.streams
            and not needles.any_in_json(row.data)
            and not needles.any_in_json(row.metadata)
        ):
            return
        for part, field in self.subject.marks.parts(row):
            try:
                spots = list(field.walk(codec.decode(getattr(row, part)), row.stream_id))
            except (Fault, ValueError, RecursionError):
                message = f"A {row.kind} cannot be read, and holds a personal value."
                self._see(code, row.type, message, stored.raw, needles.found_in(getattr(row, part)))
                continue
            if codec.has_duplicate_keys(text := getattr(stored.at_rest, part)):  # decoding has dropped one of them
                hidden = set(needles.found_in(text)).difference(needles.found_in(codec.encode(codec.decode(text))))
                self._see(
                    code, row.type, f"A key that {row.kind} has twice holds a personal value.", stored.raw, hidden
                )
            for spot in spots:
                self._spot(code, stored, spot if part == "data" else replace(spot, field_path=(part, *spot.field_path)))
            texts = [it.value for it in spots if isinstance(it.value, str) and not (it.personal or it.cleared)]
            spread = set(needles.found_in(" ".join(texts))).difference(*map(needles.found_in, texts))
            spread |= self._spread_over(spots)
            message = f"Unmarked fields of {row.kind} together repeat a personal value."
            self._see(code, row.type, message, stored.raw, spread)

    def _spread_over(self, spots: list[Spot]) -> set[str]:
        """Return the values that two unmarked fields of one object make up, wherever in the object they stand."""
        objects: dict[object, list[str]] = {}
        for spot in spots:
            if is_replaceable(spot) and not (spot.personal or spot.cleared):
                objects.setdefault(spot.path[:-1], []).append(text_of(spot.value))
        return {value for texts in objects.values() for value, _, _ in self._needles.found_apart(texts)}

    def _spot(self, code: Code, stored: StoredEvent, spot: Spot) -> None:
        subject, row = self.subject, stored.row
        if spot.personal and (spot.subject == subject.subject or subject.is_theirs(spot, row)):
            return  # it goes with their keys, or is kept for another purpose
        texts = spot.field.undeclared_keys(spot.value) if isinstance(spot.value, dict) else []
        if is_replaceable(spot) and spot.value not in spot.field.members and not is_ciphertext(spot.value):
            texts.append(text_of(spot.value))
        if not spot.personal and row.stream_id in subject.streams:
            self._ordinary.update(texts)
        # A text that is an id is reported as one.
        found = {it for text in texts if text not in self._related for it in self._needles.found_in(text)}
        if spot.personal and code is PLAINTEXT_IN_ORIGINALS and self._repaired and found.intersection(texts):
            subject.report(
                code, "A row that a repair saved holds a personal value under another subject's key.", stored.raw
            )
            return  # the repair may have moved it to this subject
        problem = "is not marked, and repeats a personal value"
        if spot.personal:
            problem = "repeats a personal value under another subject's key"
            # Where the subject has it in the same field, it is another person's own.
            shared = {it for it in found if (family_of(row.type), spot.name) in subject.fields_of(it)}
            self._common |= {it for it in shared if not is_contact(it) and text_of(spot.value) == it}
            named, last = bool(subject.mentions(row.data)), spot.name.rpartition(".")[2]
            alike = {it for it in found if any(name.rpartition(".")[2] == last for _, name in subject.fields_of(it))}
            shared |= {it for it in alike if not is_contact(it) and row.stream_id not in self._related}
            # One person's first name is another's last.
            if row.stream_id not in self._related and ("name" in last.lower() or all(map(_may_be_a_name, texts))):
                shared |= set(filter(str.isalpha, found))
            found = {
                it
                for it in found
                if (it not in shared or (named and is_contact(it))) and (named or it not in self._common)
            }
        elif spot.cleared:
            found = set(filter(is_contact, found))
        where = f"'{spot.name}' of {row.kind}" if spot.name else f"A key in {row.kind}"
        name = f"{row.type}.{spot.name}".rstrip(".")
        if (exact := ".".join([row.type, *(it for it in spot.path if isinstance(it, str))])) in self._excepted:
            name = exact  # a field that no schema declares
        self._see(code, name, f"{where} {problem}.", stored.raw, found, not spot.personal)

    def _see(
        self, code: Code, name: str, message: str, row: Row, values: Iterator[str] | set[str], near: bool = True
    ) -> None:
        for value in values:
            theirs = row.stream_id in self.subject.streams or bool(self.subject.mentions(row.data))
            related = near and theirs and name != STREAM_ID
            if name not in self._excepted:
                self._sightings.setdefault((message, value, related), _Sighting(code, message, row, value))
            elif related or value not in self._common:
                self.kept.add(name)

    def _snapshots(self, anywhere: Needles) -> None:
        layout, sources = self.store.layout, [(PLAINTEXT_IN_SNAPSHOTS, "A snapshot", self.store)]
        for record in History(self.store).with_originals():
            saved = replace_fields(layout, snapshots=tuple(SavedRows(self.store, record).snapshot_tables()))
            sources.append((PLAINTEXT_IN_ORIGINALS, "A snapshot saved for rollback", self.store.with_layout(saved)))
        for code, what, source in sources:
            for raw in source.snapshots():
                state = self.reader.snapshot(raw).row.data
                if (
                    not self._is_harmless(state)
                    if raw.stream_id in self.subject.streams
                    else anywhere.any_in_json(state or raw.data)
                ):
                    self.subject.report(code, f"{what} holds personal values, or free text.", raw)

    def _is_harmless(self, state: bytes) -> bool:
        """A state may be made from personal values in any way, so each text in it must be accounted for."""
        if codec.why_unreadable(state):
            return False
        known = {
            "",
            codec.FORGOTTEN_JSON,
            *self._ordinary,
            *self.subject.streams,
            *Redactor(self.subject.project).own_texts,
        }
        for spot in UNDECLARED.walk(codec.decode(state)):
            value = spot.value
            if isinstance(value, dict) and any(map(self._needles.any_in, value.keys() - self.subject.streams)):
                return False
            if is_ciphertext(value) or not is_replaceable(spot) or value in self.subject.streams:
                continue
            if (
                self._needles.any_in(text_of(value))
                or text_of(value) in self.subject.values
                or (isinstance(value, str) and value not in known)
            ):
                return False
        return True

    def _other_tables(self, anywhere: Needles) -> Elsewhere:
        """Snapshots that [layout] does not describe, and what migrations saved, are reasons to refuse as well."""
        found = search_other_tables(self.store, anywhere, self._needles, self.subject.streams)
        listed = {pointer.table for pointer in self.store.layout.snapshots or ()}
        for table, column in list(found.rows):
            is_saved = self.store.db.split_name(table)[1].startswith(("wb_before_", "wb_after_"))
            if is_saved or table in listed or "snapshot" in table.lower():
                code = PLAINTEXT_IN_ORIGINALS if is_saved else PLAINTEXT_IN_SNAPSHOTS
                del found.rows[table, column]
                if not self.kept and all(it.code != code.name for it in self.subject.findings):
                    self.subject.findings.add(code, f"A row of {table} holds personal values.")
        return found


def _may_be_a_name(text: str) -> bool:
    """Tell a name, or an address that is made of one, from a sentence."""
    if text.lower() == text.upper():  # a script without capitals, and perhaps without spaces
        return len(text) <= 6
    return " " not in text or not any(it.islower() and it not in _PARTICLES for it in text.split())


def files_hold(files: list[Path], values: Collection[str]) -> bool:
    """Tell whether any file holds any of the values. No connection may be open: closing a file gives up its locks."""
    needles = {
        json.dumps(it, ensure_ascii=escaped)[1:-1].encode()
        for it in values
        if is_telling(it)
        for escaped in (False, True)
    }
    overlap = max(map(len, needles), default=0)
    for file in filter(Path.exists, files):
        with file.open("rb") as opened:
            for start in range(0, file.stat().st_size, _CHUNK):
                opened.seek(start)
                if any(map(opened.read(_CHUNK + overlap).__contains__, needles)):
                    return True
    return False
