"""Searching events, saved originals and snapshots for the subjects' values, wherever they would stay readable."""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.erasure.chance import Match, is_word_by_chance, numbers_by_chance
from workbench.erasure.excuses import STREAM_ID, Excuses, place_of
from workbench.erasure.holders import FieldOfType
from workbench.erasure.links import Links
from workbench.erasure.other_tables import Elsewhere, search_other_tables
from workbench.erasure.subject_values import PLAINTEXT_IN_EVENTS, PLAINTEXT_IN_ORIGINALS, UNREADABLE, SubjectValues
from workbench.erasure.sweep import cells_of, events_of
from workbench.erasure.text_search import TextSearch, is_contact, is_telling
from workbench.events import Row
from workbench.json_values import codec
from workbench.migration.history import History
from workbench.migration.saved_rows import SavedRows
from workbench.privacy.ciphertext import is_ciphertext
from workbench.privacy.own_texts import own_texts
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.replay.reader import StoredEvent
from workbench.results.findings import Code
from workbench.schemas.fields import ENTRY, UNDECLARED, Spot
from workbench.stores.source import Source
from workbench.workers.options import PoolOptions

PLAINTEXT_IN_SNAPSHOTS = Code(
    "plaintext-in-snapshots",
    "A snapshot holds a subject's personal data, or text that may be made from it, unencrypted.",
    "Delete the snapshots of these streams, and keep the application from taking new ones until `wb forget` has run.",
)
_FIX_FOR_ANOTHER_SUBJECTS = (
    "If the other subject is the same person, as their order is, add its id to the command. If the mark names the "
    "wrong subject, correct the mark. If a value is there by chance, or must stay, use `--except`."
)
_CHUNK = 1 << 20


class _Site(NamedTuple):
    """A field or a column of one row."""

    code: Code
    message: str
    row: Row  # raw
    names: tuple[str, ...]  # as `--except` takes them. Only the first is safe to show
    may_be_theirs: bool = True  # or else the site is plainly another's, even in their stream
    field: FieldOfType | None = None  # with `text`, where a match may be chance
    text: str = ""


class _Sighting(NamedTuple):
    site: _Site
    value: str
    is_near: bool  # in their stream or beside their id, where even a common value is about them

    @property
    def match(self) -> Match | None:
        return self.site.field and Match(self.value, self.site.field, self.site.text)


class ResidualData:
    """A search for what would stay readable. Its reasons to refuse go to `subject.findings`."""

    def __init__(self, subject: SubjectValues, excepted: Iterable[str]) -> None:
        self.subject = subject
        self.store = subject.store
        self.excuses = Excuses(subject.project, excepted)
        self.to_excuse: dict[str, str] = {}  # the `--except` and the stream of each match that refuses
        self.by_chance: set[str] = set()  # the fields in which a match was taken for chance
        self._links = Links(subject)
        self._related = subject.related
        self._search = TextSearch(subject.telling)
        self._ordinary: set[str] = set()  # the other values of their streams
        self._repaired = any("repair" in record.details for record in History(self.store).with_originals())
        self._sightings: list[_Sighting] = []
        self._ids_seen: set[tuple[Code, str]] = set()

    @property
    def linked_subjects(self) -> set[str]:
        """The other subjects whose marked values stay, and who may be the same person."""
        return self._links.subjects

    def search(self, pool: PoolOptions) -> Elsewhere:
        """Search the whole database, and return where its other tables hold the values."""
        subject = self.subject
        for stored in events_of(subject.overwritten, subject.flagged | self._related, subject.flagged):
            self._event(stored, PLAINTEXT_IN_EVENTS, self.store.further_columns)
        for stored in subject.originals():
            self._event(stored, PLAINTEXT_IN_ORIGINALS, [])
        rare = subject.rare
        self._judge([sighting for sighting in self._sightings if sighting.is_near or sighting.value in rare], pool)
        self._snapshots(TextSearch(rare))
        return self._without_refusing_tables(self.other_tables(self.store))

    def other_tables(self, store: Source) -> Elsewhere:
        """Return where the tables beside the events hold the values."""
        return search_other_tables(store, TextSearch(self.subject.rare), self._search, self.subject.streams)

    def _judge(self, sightings: list[_Sighting], pool: PoolOptions) -> None:
        """Report each site at which a value is neither excused nor there by chance."""
        sightings = [seen for seen in sightings if not self.excuses.use_if_covers(seen.site.names, seen.site.row)]
        near = {sighting.match for sighting in sightings if sighting.is_near and sighting.match}
        numbers = numbers_by_chance(self.subject, near, pool)
        reported = set()
        for sighting in sightings:
            site = sighting.site
            place = place_of(site.names[0], site.row)
            if self._is_chance(sighting, numbers):
                self.by_chance.add(site.names[0])
            elif (site.code, site.message, place) not in reported:
                reported.add((site.code, site.message, place))
                self.subject.report(site.code, site.message, site.row)
                if site.code.name == PLAINTEXT_IN_EVENTS.name:
                    self.to_excuse[place] = site.row.stream_id

    def _is_chance(self, sighting: _Sighting, numbers: set[Match]) -> bool:
        if sighting.match is None:
            return False
        return sighting.match in numbers if sighting.is_near else is_word_by_chance(self.subject, sighting.match)

    def _see(self, site: _Site, values: Iterable[str], read: Row) -> None:
        """`read` is the site's row, unpacked."""
        for value in values:
            is_theirs = read.stream_id in self.subject.streams or bool(self.subject.mentions(read.data))
            self._sightings.append(_Sighting(site, value, site.may_be_theirs and is_theirs))

    def _event(self, stored: StoredEvent, code: Code, further: list[str]) -> None:
        row = stored.at_rest if stored.fault else stored.row
        self._beside_the_event(stored, row, code, further)
        holds_a_value = self._search.any_in_json(row.data) or self._search.any_in_json(row.metadata)
        if holds_a_value or row.stream_id in self.subject.streams:
            self.subject.note_holders(row)
            for part, _ in self.subject.marks.parts(row):
                self._part(stored, row, code, part)
        if code is PLAINTEXT_IN_EVENTS:
            self._links.look_at(row)

    def _beside_the_event(self, stored: StoredEvent, row: Row, code: Code, further: list[str]) -> None:
        if (code, row.stream_id) not in self._ids_seen:
            self._ids_seen.add((code, row.stream_id))
            site = _Site(code, "A stream's id holds a personal value.", stored.raw, (STREAM_ID,), may_be_theirs=False)
            self._see(site, self._search.found_in(row.stream_id), row)
        for name, cell in cells_of(self.store, stored, further).items():
            text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
            site = _Site(code, f"The column {name} holds a personal value.", stored.raw, (name,))
            self._see(site._replace(field=FieldOfType("", name), text=text), self._search.found_in(cell), row)

    def _part(self, stored: StoredEvent, row: Row, code: Code, part: str) -> None:
        """Search a payload, or the metadata."""

        def see(message: str, values: Iterable[str]) -> None:
            self._see(_Site(code, message, stored.raw, (row.type,)), values, row)

        field = dict(self.subject.marks.parts(row))[part]
        try:
            spots = field.walk(codec.decode(getattr(row, part)), row.stream_id)
        except UNREADABLE:
            see(f"A {row.kind} cannot be read, and holds a personal value.", self._search.found_in(getattr(row, part)))
            return
        see(f"A key that {row.kind} has twice holds a personal value.", self._hidden_in(getattr(stored.at_rest, part)))
        for spot in spots:
            self._spot(code, stored, spot if part == "data" else replace(spot, field_path=(part, *spot.field_path)))
        see(f"Unmarked fields of {row.kind} together repeat a personal value.", self._spread_over(spots))

    def _hidden_in(self, text: bytes) -> set[str]:
        """Return the values that decoding drops, as their key comes twice."""
        if not codec.has_duplicate_keys(text):
            return set()
        return set(self._search.found_in(text)).difference(self._search.found_in(codec.encode(codec.decode(text))))

    def _spread_over(self, spots: list[Spot]) -> set[str]:
        """Return the values that unmarked fields make up: one after another, or any two of one object."""
        unmarked = [spot for spot in spots if not (spot.personal or spot.cleared)]
        texts = [spot.value for spot in unmarked if isinstance(spot.value, str)]
        found = set(self._search.found_in(" ".join(texts))).difference(*map(self._search.found_in, texts))

        objects: dict[object, list[str]] = {}
        for spot in filter(is_replaceable, unmarked):
            objects.setdefault(spot.path[:-1], []).append(text_of(spot.value))
        for fields in objects.values():
            found.update(value for value, _, _ in self._search.found_apart(fields))
        return found

    def _spot(self, code: Code, stored: StoredEvent, spot: Spot) -> None:
        if spot.personal:
            self._marked_spot(code, stored, spot)
        else:
            self._unmarked_spot(code, stored, spot)

    def _unmarked_spot(self, code: Code, stored: StoredEvent, spot: Spot) -> None:
        texts = _searchable_texts(spot)
        if stored.row.stream_id in self.subject.streams:
            self._ordinary.update(texts)

        found = self._values_in(texts)
        if spot.cleared:
            found = set(filter(is_contact, found))
        if found:
            self._see(_site_of(code, stored, spot), found, stored.row)

    def _marked_spot(self, code: Code, stored: StoredEvent, spot: Spot) -> None:
        subject = self.subject
        row = stored.row
        if spot.subject in subject.erasure.subjects or subject.is_theirs(spot, row):
            return  # the value is forgotten with them, or is kept for another purpose

        texts = _searchable_texts(spot)
        found = self._values_in(texts)
        if not found:
            return

        if code is PLAINTEXT_IN_ORIGINALS and self._repaired and found.intersection(texts):
            # The repair may have moved the value to this subject.
            message = "A row that a repair saved holds a personal value under another subject's key."
            subject.report(code, message, stored.raw)
            return
        anothers_own = {value for value in found if self._is_anothers_own(value, spot, row)}
        if spot.subject is not None and any(map(is_contact, anothers_own)):
            self._links.with_same_contact.add(spot.subject)
        self._see(_site_of(code, stored, spot), found - anothers_own, row)

    def _values_in(self, texts: list[str]) -> set[str]:
        """Return the subjects' values in some texts. A text that is a stream's id is reported as an id instead."""
        return {value for text in texts if text not in self._related for value in self._search.found_in(text)}

    def _is_anothers_own(self, value: str, spot: Spot, row: Row) -> bool:
        """Tell whether another subject has the same value in the same field, as a namesake does."""
        if self.subject.mentions(row.data):
            return False
        field = FieldOfType.of(row, spot)
        fields = self.subject.fields_of(value)
        if field in fields:
            return True
        is_in_other_version = field.unnested in {theirs.unnested for theirs in fields}
        return is_in_other_version and row.stream_id not in self._related and not is_contact(value)

    def _snapshots(self, anywhere: TextSearch) -> None:
        self._snapshots_in(self.store, PLAINTEXT_IN_SNAPSHOTS, "A snapshot", anywhere)
        for record in History(self.store).with_originals():
            tables = tuple(SavedRows(self.store, record).snapshot_tables())
            saved = self.store.with_layout(replace_fields(self.store.layout, snapshots=tables))
            self._snapshots_in(saved, PLAINTEXT_IN_ORIGINALS, "A snapshot saved for rollback", anywhere)

    def _snapshots_in(self, source: Source, code: Code, what: str, anywhere: TextSearch) -> None:
        for raw in source.snapshots():
            state = self.subject.reader.snapshot(raw).row.data
            if raw.stream_id in self.subject.streams:
                is_harmless = self._is_harmless(state)
            else:
                is_harmless = not anywhere.any_in_json(state or raw.data)
            if not is_harmless:
                self.subject.report(code, f"{what} holds personal values, or free text.", raw)

    def _is_harmless(self, state: bytes) -> bool:
        """A state may be made from personal values in any way, so each of its texts must be accounted for."""
        if codec.why_unreadable(state):
            return False
        known = {
            "",
            codec.FORGOTTEN_JSON,
            *self._ordinary,
            *self.subject.streams,
            *own_texts(self.subject.project),
        }
        return not any(self._may_be_personal(spot, known) for spot in UNDECLARED.walk(codec.decode(state)))

    def _may_be_personal(self, spot: Spot, known_texts: set[str]) -> bool:
        """Judge one value of a snapshot's state."""
        value = spot.value
        if isinstance(value, dict) and any(map(self._search.any_in, value.keys() - self.subject.streams)):
            return True
        if is_ciphertext(value) or not is_replaceable(spot) or value in self.subject.streams:
            return False
        text = text_of(value)
        if self._search.any_in(text) or text in self.subject.values:
            return True
        return isinstance(value, str) and value not in known_texts

    def _without_refusing_tables(self, found: Elsewhere) -> Elsewhere:
        """Snapshots that [layout] does not describe, and what migrations saved, are reasons to refuse as well."""
        if self.excuses.used:  # they may repeat just what is excused, so they are only named
            return found
        for table, column in list(found.rows):
            if code := self._reason_to_refuse(table):
                del found.rows[table, column]
                if all(finding.code != code.name for finding in self.subject.findings):
                    self.subject.findings.add(code, f"A row of {table} holds personal values.")
        return found

    def _reason_to_refuse(self, table: str) -> Code | None:
        if self.store.db.split_name(table)[1].startswith(("wb_before_", "wb_after_")):
            return PLAINTEXT_IN_ORIGINALS
        is_listed = any(pointer.table == table for pointer in self.store.layout.snapshots or ())
        return PLAINTEXT_IN_SNAPSHOTS if is_listed or "snapshot" in table.lower() else None


def _searchable_texts(spot: Spot) -> list[str]:
    """List an object's undeclared keys, or a value that the schema does not list."""
    if isinstance(spot.value, dict):
        return list(spot.field.undeclared_keys(spot.value))
    if is_replaceable(spot) and spot.value not in spot.field.members and not is_ciphertext(spot.value):
        return [text_of(spot.value)]
    return []


def _site_of(code: Code, stored: StoredEvent, spot: Spot) -> _Site:
    row = stored.row
    where = f"'{spot.name}' of {row.kind}" if spot.name else f"A key in {row.kind}"
    by_its_keys = ".".join([row.type, *(key for key in spot.path if isinstance(key, str))])  # for an undeclared field
    names = f"{row.type}.{spot.name}".rstrip("."), by_its_keys
    if spot.personal:
        message = f"{where} repeats a personal value, and is marked as another subject's."
        if code is PLAINTEXT_IN_EVENTS:
            code = code._replace(fix=_FIX_FOR_ANOTHER_SUBJECTS)
        return _Site(code, message, stored.raw, names, may_be_theirs=False)
    site = _Site(code, f"{where} is not marked, and repeats a personal value.", stored.raw, names)
    if isinstance(spot.value, dict) or spot.field_path[-1:] == (ENTRY,):  # nothing says what these mean
        return site
    return site._replace(field=FieldOfType.of(row, spot), text=text_of(spot.value))


def files_hold(files: list[Path], values: Collection[str]) -> bool:
    """Tell whether any file holds any of the values. No connection may be open: closing a file gives up its locks."""
    spellings = {
        json.dumps(value, ensure_ascii=escaped)[1:-1].encode()
        for value in filter(is_telling, values)
        for escaped in (False, True)
    }
    overlap = max(map(len, spellings), default=0)
    for file in filter(Path.exists, files):
        with file.open("rb") as opened:
            for start in range(0, file.stat().st_size, _CHUNK):
                opened.seek(start)
                if any(map(opened.read(_CHUNK + overlap).__contains__, spellings)):
                    return True
    return False
