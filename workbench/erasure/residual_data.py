"""What a store holds of one subject, and how much of that would outlive their keys."""

import json
import mmap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace as replace_fields
from itertools import groupby, starmap
from operator import attrgetter
from pathlib import Path

from workbench.events import Row
from workbench.findings import Code, Fault, Findings
from workbench.json_values import codec
from workbench.migration.history import History
from workbench.migration.saved_rows import SavedRows
from workbench.migration.undo import Undo
from workbench.privacy.ciphertext import is_ciphertext
from workbench.privacy.keyring import plaintext_in
from workbench.privacy.marks import marks_of
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.reader import Reader, StoredEvent
from workbench.schemas.fields import UNDECLARED, Spot
from workbench.stores.source import Selection, Source
from workbench.stores.sql import sa
from workbench.upcasting.executor import Executor, Stream
from workbench.workers.progress import progress

PLAINTEXT_IN_EVENTS = Code(
    "plaintext-in-events",
    "Events hold a subject's personal data unencrypted, so destroying the keys would not remove it.",
    "Run `wb migrate --encrypt`, then `wb prune`. Mark the field first if it is not marked. "
    "Migrations leave archived and unreadable rows alone: restore, repair or delete those.",
)
PLAINTEXT_IN_ORIGINALS = Code(
    "plaintext-in-originals",
    "The rows that a migration saved for `wb rollback` hold a subject's personal data unencrypted.",
    "Run `wb prune`.",
)
PLAINTEXT_IN_SNAPSHOTS = Code(
    "plaintext-in-snapshots",
    "A snapshot holds a subject's personal data, or text that may be made from it, unencrypted.",
    "Delete the snapshots of these streams, and keep the application from taking new ones until `wb forget` has run.",
)
_HOLDERS = {PLAINTEXT_IN_EVENTS: "An event holds", PLAINTEXT_IN_ORIGINALS: "A row saved for rollback holds"}
_TELLING = 4  # a shorter text turns up anywhere by chance


class ResidualData:
    """A search for a subject's values in the clear: in events, in saved originals and in snapshots."""

    def __init__(self, project: Project, store: Source, subject: str) -> None:
        self.project, self.subject, self.marks = project, subject, marks_of(project)
        self.store = store.with_layout(replace_fields(store.layout, archived=None))
        self.reader, self._redactor = Reader(project, self.store), Redactor(project)
        self.findings, self.counts = Findings(), Counter[str]()
        self.streams = {subject}  # that hold anything of theirs
        self._naming: set[str] = set()  # streams with an event that names them
        self._values: set[str] = set()
        self._ordinary: set[str] = set()  # the other values of those streams
        self._mentions = f'"{subject}"'.encode()

    def search(self) -> "ResidualData":
        """Learn the subject's values from the marked fields, and then look for them elsewhere."""
        with progress("Searching", self.store.count()) as advance:
            for stored in self.reader.events():
                self._marked_fields(stored, PLAINTEXT_IN_EVENTS)
                self.counts["events_read"] += 1
                advance(1)
        for stored in self._originals():
            self._marked_fields(stored, PLAINTEXT_IN_ORIGINALS)
        self._marked_by_steps()
        self._telling = {it.casefold() for it in self._values if len(it) >= _TELLING}
        for stored in self._events_of(self.streams):
            self._unmarked_fields(stored, PLAINTEXT_IN_EVENTS)
        for stored in self._originals():
            if stored.row.stream_id in self.streams:
                self._unmarked_fields(stored, PLAINTEXT_IN_ORIGINALS)
        self._snapshots()
        return self

    @property
    def needles(self) -> set[bytes]:
        """The subject's longer values, as JSON writers spell them."""
        texts = [it for it in self._values if len(it) >= 2 * _TELLING]
        return {json.dumps(it, ensure_ascii=escaped)[1:-1].encode() for it in texts for escaped in (False, True)}

    def _events_of(self, streams: set[str]) -> Iterator[StoredEvent]:
        return (stored for selection in _selections(streams) for stored in self.reader.events(selection))

    def _originals(self) -> Iterator[StoredEvent]:
        for record in History(self.store).records():
            if record.keeps_originals:
                query = sa.select(*self.store.row_fields(Undo(self.store, record).before))
                yield from map(self.reader.stored_event, starmap(Row, self.store.db.each(query)))

    def _marked_fields(self, stored: StoredEvent, code: Code) -> None:
        marks, row, raw = self.marks, stored.row, stored.raw
        try:
            if stored.fault:
                raise stored.fault
            own = [spot for spot in marks.personal(row) if self._is_theirs(spot, row)]
            plain = (
                [spot for spot in plaintext_in(marks, stored.at_rest, row) if self._is_theirs(spot, row)] if own else []
            )
            if later := marks.marked_later(row):
                bare = [it for it in marks.payload(row).walk(codec.decode(row.data)) if not it.personal]
                unmarked = [later[it.path] for it in bare if it.path in later and not it.cleared and is_replaceable(it)]
                if spot := next((it for it in unmarked if self._is_theirs(it, row)), None):
                    self._report(code, f"'{spot.name}' of {row.kind} is not marked, as it is in a later version.", raw)
            unknown = not marks.kinds(row) and marks.of(*marks.catalog.versions(row.type)).holds_personal
        except (Fault, ValueError, RecursionError):
            own, plain, unknown = [], [], True
        if unknown and (raw.stream_id == self.subject or self._mentions in raw.data):
            self._report(code, f"A {raw.kind} cannot be read or has no schema, and may hold their data.", raw)
        if plain:
            self._report(code, f"{_HOLDERS[code]} this subject's personal values unencrypted.", raw, plain[0].name)
        if self._mentions in raw.data:
            self._naming.add(raw.stream_id)
        self._note(raw, own)
        if own and code is PLAINTEXT_IN_EVENTS:
            self.counts.update(events=1, values=sum(spot.whole and spot.value is not None for spot in own))

    def _marked_by_steps(self) -> None:
        """What a step moves into a marked field is theirs too, though the stored version may not mark it."""
        if not self.project.chain.steps or any(self.project.chain.faults()):
            return
        executor = Executor(self.project.chain, self.project.decode)
        with self.project.guarded() as guard:
            for _, group in groupby(self._events_of(self.streams | self._naming), attrgetter("row.stream_id")):
                stream = Stream(executor)
                for stored in group:
                    with suppress(Fault, ValueError, RecursionError):
                        for row, _ in guard.call(stored.row, stream.push, stored.row):
                            self._note(row, [spot for spot in self.marks.personal(row) if self._is_theirs(spot, row)])

    def _note(self, row: Row, own: list[Spot]) -> None:
        if own:
            self.streams.add(row.stream_id)
        self._values.update(text_of(it.value) for it in own if is_replaceable(it) and not it.field.members)

    def _is_theirs(self, spot: Spot, row: Row) -> bool:
        if spot.subject is None:  # it may be anyone's whom the event names
            return row.stream_id == self.subject or self._mentions in row.data
        return spot.subject == self.subject

    def _unmarked_fields(self, stored: StoredEvent, code: Code) -> None:
        row, raw = stored.row, stored.raw
        try:
            parts = self.marks.parts(row)
            found = [spot for part, field in parts for spot in field.walk(codec.decode(getattr(row, part)))]
        except (Fault, ValueError, RecursionError):
            if raw.stream_id == self.subject and not self.findings:
                self._report(code, f"A {raw.kind} cannot be read or has no schema, and may hold their data.", raw)
            return
        for spot in found:
            if not spot.personal and not spot.cleared and spot.value not in spot.field.members and self._tells(spot):
                self._report(code, f"'{spot.name}' of {row.kind} is not marked, and repeats a personal value.", raw)
            elif not spot.personal and isinstance(spot.value, str):
                self._ordinary.add(spot.value)

    def _tells(self, spot: Spot) -> bool:
        texts = (
            [it for it in spot.value if it not in spot.field.names] if isinstance(spot.value, dict) else [spot.value]
        )
        return any(self._repeats(text) for text in texts if isinstance(text, str) and text not in self.streams)

    def _repeats(self, text: str) -> bool:
        text = text.casefold()
        return any(value in text for value in self._telling)

    def _snapshots(self) -> None:
        layout, db = self.store.layout, self.store.db
        for selection in _selections(self.streams):
            for raw in self.store.snapshots(selection):
                if not self._is_harmless(raw):
                    self._report(PLAINTEXT_IN_SNAPSHOTS, "A snapshot holds personal values, or free text.", raw)
        for record in (it for it in History(self.store).records() if it.keeps_originals):
            saved = replace_fields(layout, snapshots=tuple(SavedRows(self.store, record).snapshot_tables()))
            for raw in self.store.with_layout(saved).snapshots():
                if raw.stream_id in self.streams and not self._is_harmless(raw):
                    self._report(PLAINTEXT_IN_ORIGINALS, "A snapshot saved for rollback holds personal values.", raw)
        # Where [layout] does not say how to read them, any row that names a stream and repeats a value.
        readable = {pointer.table for pointer in layout.snapshots or () if pointer.state}
        others = {it.table for it in layout.snapshots or ()} | {it for it in db.tables() if "snapshot" in it.lower()}
        for table in sorted(others - readable - {layout.table}):
            for cells in db.each(sa.select(*map(db.as_bytes, db.table(table).c))):
                texts = [cell.decode(errors="replace") for cell in cells if cell]
                stream = next((text for text in texts if text in self.streams), None)
                if stream and any(map(self._repeats, map(_unescaped, texts))):
                    self.findings.add(
                        PLAINTEXT_IN_SNAPSHOTS, f"A row of {table} holds personal values.", stream_id=stream
                    )

    def _is_harmless(self, snapshot: Row) -> bool:
        """A state may be made from personal values in any way, so each text in it must be accounted for."""
        try:
            state = codec.decode(self.reader.snapshot(snapshot).row.data)
        except (Fault, ValueError, RecursionError):
            return False
        for spot in UNDECLARED.walk(state):
            value = spot.value
            if is_ciphertext(value) or (isinstance(value, str) and value in self.streams):
                continue
            if self._tells(spot) or (
                is_replaceable(spot) and not isinstance(value, bool) and text_of(value) in self._values
            ):
                return False
            if (
                isinstance(value, str)
                and value not in {"", codec.FORGOTTEN_JSON}
                and value not in self._ordinary
                and value not in self._redactor.safe_texts
            ):
                return False
        return True

    def _report(self, code: Code, message: str, row: Row, path: str | None = None) -> None:
        self.findings.add(code, message, path=path, **row.where)


def _selections(streams: set[str]) -> Iterator[Selection]:
    ordered = sorted(streams)
    return (Selection(streams=tuple(ordered[at : at + 500])) for at in range(0, len(ordered), 500))


def files_hold(files: list[Path], needles: set[bytes]) -> bool:
    """Tell whether any file holds any needle. No connection may be open: closing a file gives up its locks."""
    for file in files:
        if file.exists() and file.stat().st_size:
            with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if any(content.find(needle) >= 0 for needle in needles):
                    return True
    return False


def _unescaped(text: str) -> str:
    return codec.canonical(text.encode()).decode()
