"""What a store holds of one subject, and how much of that would outlive their keys."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace as replace_fields
from itertools import groupby, starmap
from operator import attrgetter

from workbench.events import Row
from workbench.findings import Code, Fault, Findings
from workbench.json_values import codec
from workbench.migration.apply import undo_of
from workbench.migration.history import History
from workbench.privacy.ciphertext import is_ciphertext
from workbench.privacy.keyring import Keyring, plaintext_in
from workbench.privacy.pseudonyms import is_replaceable, text_of
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.schemas.fields import UNDECLARED, Spot
from workbench.stores.store import Selection, Store
from workbench.upcasting.run import Run, Stream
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
_HOLDERS = {PLAINTEXT_IN_EVENTS: "An event holds", PLAINTEXT_IN_ORIGINALS: "A saved original holds"}
_TELLING = 4  # a shorter text turns up anywhere by chance


class Traces:
    def __init__(self, project: Project, store: Store, subject: str) -> None:
        self.project, self.subject, self.keyring = project, subject, Keyring.of(project)
        self.store = Store(store.db, replace_fields(store.layout, archived=None))
        self.findings, self.counts = Findings(), Counter[str]()
        self.streams = {subject}  # that hold anything of theirs
        self._naming: set[str] = set()  # streams with an event that names them
        self._values: set[str] = set()
        self._ordinary: set[str] = set()  # the other values of those streams
        self._decoder, self._redactor = store.layout.decoder(), Redactor(project)
        self._mentions = f'"{subject}"'.encode()

    def search(self) -> "Traces":
        with progress("Searching", self.store.count()) as advance:
            for batch in self.store.batches():
                for raw in batch:
                    self._marked_fields(raw, PLAINTEXT_IN_EVENTS)
                self.counts["events_read"] += len(batch)
                advance(len(batch))
        for raw in self._originals():
            self._marked_fields(raw, PLAINTEXT_IN_ORIGINALS)
        self._marked_by_steps()
        self._telling = {it.casefold() for it in self._values if len(it) >= _TELLING}
        for selection in _selections(self.streams):
            for raw in self.store.rows(selection):
                self._unmarked_fields(raw, PLAINTEXT_IN_EVENTS)
        for raw in self._originals():
            if raw.stream_id in self.streams:
                self._unmarked_fields(raw, PLAINTEXT_IN_ORIGINALS)
        self._snapshots()
        return self

    @property
    def needles(self) -> set[bytes]:
        """Their longer values, as JSON writers spell them."""
        texts = [it for it in self._values if len(it) >= 2 * _TELLING]
        return {json.dumps(it, ensure_ascii=escaped)[1:-1].encode() for it in texts for escaped in (False, True)}

    def _originals(self) -> Iterator[Row]:
        for record in History(self.store).records():
            if record.keeps_originals:
                query = f"SELECT {self.store.row_sql('b')} FROM {undo_of(self.store, record).before} b"
                yield from starmap(Row, self.store.db.each(query))

    def _marked_fields(self, raw: Row, code: Code) -> None:
        marks = self.keyring.marks
        try:
            row = self.keyring.decrypt(stored := self._decoder(raw) if self._decoder else raw)
            own = [spot for spot in marks.personal(row) if self._is_theirs(spot, row)]
            plain = [spot for spot in plaintext_in(marks, stored, row) if self._is_theirs(spot, row)] if own else []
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
            self._report(code, f"{_HOLDERS[code]} their personal values unencrypted.", raw, plain[0].name)
        if self._mentions in raw.data:
            self._naming.add(raw.stream_id)
        self._note(raw, own)
        if own and code is PLAINTEXT_IN_EVENTS:
            self.counts.update(events=1, values=sum(spot.whole and spot.value is not None for spot in own))

    def _marked_by_steps(self) -> None:
        """What a step moves into a marked field is theirs too, though the stored version may not mark it."""
        if not self.project.chain.steps or any(self.project.chain.faults()):
            return
        run, marks = Run(self.project.chain, self.project.decode), self.keyring.marks
        rows = (raw for selection in _selections(self.streams | self._naming) for raw in self.store.rows(selection))
        with self.project.guarded() as scene:
            for _, group in groupby(rows, attrgetter("stream_id")):
                stream = Stream(run)
                for raw in group:
                    with suppress(Fault, ValueError, RecursionError):
                        scene.row = self._decrypted(raw)
                        for row in stream.push(scene.row):
                            self._note(row, [spot for spot in marks.personal(row) if self._is_theirs(spot, row)])
                    scene.row = None

    def _note(self, row: Row, own: list[Spot]) -> None:
        if own:
            self.streams.add(row.stream_id)
        self._values.update(text_of(it.value) for it in own if is_replaceable(it) and not it.field.members)

    def _decrypted(self, raw: Row) -> Row:
        return self.keyring.decrypt(self._decoder(raw) if self._decoder else raw)

    def _is_theirs(self, spot: Spot, row: Row) -> bool:
        if spot.subject is None:  # it may be anyone's whom the event names
            return row.stream_id == self.subject or self._mentions in row.data
        return spot.subject == self.subject

    def _unmarked_fields(self, raw: Row, code: Code) -> None:
        try:
            row = self._decrypted(raw)
            parts = self.keyring.marks.parts(row)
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
        # Where [layout] does not say how to read them, any row that names a stream and repeats a value.
        readable = {pointer.table for pointer in layout.snapshots or () if pointer.state}
        others = {it.table for it in layout.snapshots or ()} | {it for it in db.tables() if "snapshot" in it.lower()}
        for table in sorted(others - readable - {layout.table}):
            columns = ", ".join(db.as_bytes(self.store.column(it.name), it) for it in db.columns(table).values())
            for cells in db.each(f"SELECT {columns} FROM {db.table(table)} e"):
                texts = [cell.decode(errors="replace") for cell in cells if cell]
                stream = next((text for text in texts if text in self.streams), None)
                if stream and any(map(self._repeats, map(_unescaped, texts))):
                    self.findings.add(
                        PLAINTEXT_IN_SNAPSHOTS, f"A row of {table} holds personal values.", stream_id=stream
                    )

    def _is_harmless(self, snapshot: Row) -> bool:
        """A state may be made from personal values in any way, so each text in it must be accounted for."""
        try:
            state = codec.decode(self.store.layout.decode_snapshot(snapshot).data)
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
        self.findings.add(
            code, message, stream_id=row.stream_id, position=row.position, sequence=row.sequence, path=path
        )


def _selections(streams: set[str]) -> Iterator[Selection]:
    ordered = sorted(streams)
    return (Selection(streams=tuple(ordered[at : at + 500])) for at in range(0, len(ordered), 500))


def _unescaped(text: str) -> str:
    return codec.canonical(text.encode()).decode()
