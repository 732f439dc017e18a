"""An observer of route one that notes each row which a migration must write."""

import uuid
from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Row
from workbench.json_values import codec
from workbench.migration.encrypt import Encrypter
from workbench.migration.plan import Entry, Plan, PlanFacts
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.replay.reader import StoredEvent
from workbench.results.findings import Code, Fault
from workbench.stores.layout import Layout

DUPLICATE_KEYS = Code(
    "duplicate-keys",
    "A payload holds one key twice. Rewriting it would lose the first of the two values.",
    "Repair the row, keeping the value that is right.",
)
NO_METADATA = Code(
    "no-metadata",
    "A step or a repair changes an event's metadata, and the store keeps none.",
    "Keep the value in the payload, or name the column as `metadata` under [layout].",
)
_DERIVED_IDS = uuid.UUID("0d9a2c1e-6f0b-4f6e-9d55-7762d5a1e7b3")


class Planner(Observer[PlanFacts]):
    """Adds entries to a plan. Rows must be read with the plan's `extra`."""

    def __init__(self, loop: Loop, plan: Plan, encrypter: Encrypter | None, writes_versions: bool = False) -> None:
        """With `writes_versions`, an event whose version is told by its shape is written with that version."""
        self._loop = loop
        self._layout = loop.reader.source.layout
        self._promise = loop.project.promise
        self._key_length = len(plan.key_columns)
        self._further = plan.columns.further
        self._encrypter = encrypter
        self._writes_versions = writes_versions
        self._loader = plan.loader(plan.entries)
        self._facts = PlanFacts()
        self._months = defaultdict[tuple[str, Any, str], int](int)  # by type, version and month. A Counter is slower
        self._sampled: set[tuple[str, Any]] = set()
        self._shift = 0  # of the sequences in this stream so far
        self._in_merge: list[tuple[Entry, Row]] = []  # these wait to hear where their merge goes on

    def on_change(self, change: Change, stream: StreamState) -> None:
        stored = change.stored
        if self._in_merge:
            self._go_on_at(stored.raw.position)
        rows = None
        if change.outcome != "skipped":
            row = stored.row
            time = row.recorded_at
            self._months[row.type, row.version, time[:7] if type(time) is str else ""] += 1
            if change.outcome != "unchanged" or self._encrypter or self._writes_versions:
                rows = self._packed(change, stream)
        if rows is not None:
            self._note(stored.raw, rows, stream)
        elif self._shift:
            self._note(stored.raw, [stored.raw], stream)

    def on_stream_end(self, stream: StreamState) -> None:
        self._shift = 0
        self._go_on_at(None)
        if self._encrypter:
            self._encrypter.forget(stream)

    def result(self) -> PlanFacts:
        self._loader.flush()
        if self._encrypter:
            self._facts.new_subjects = self._encrypter.keyring.new_subjects
        for (type, version, month), count in self._months.items():
            self._facts.months[month, f"{type}.v{version}"] += count
        return self._facts

    def _packed(self, change: Change, stream: StreamState) -> list[Row] | None:
        """Return the raw rows that take a stored event's place, or None if it stays as it is."""
        stored = change.stored
        rows = self._encrypter.encrypt(change, stream) if self._encrypter else change.rows
        if rows and self._encrypter and self._encrypter.everything:
            columns = dict(zip(self._further, stored.raw.extra[self._key_length :], strict=True))
            self._facts.readable_copies.update(self._encrypter.copies_beside(stored, columns))
        if change.outcome == "unchanged":
            return self._only_respelt(stored, rows if self._encrypter else None)
        assert rows is not None
        require_single_keys(stored.row, rows)
        self._learn_from(change)
        return [pack(self._layout, row, stored) for row in rows]

    def _only_respelt(self, stored: StoredEvent, encrypted: list[Row] | None) -> list[Row] | None:
        """An event that no step changes keeps the spelling of its kind."""
        raw = stored.raw
        version = stored.row.version if self._writes_versions and raw.version == BY_SHAPE else raw.version
        if encrypted:
            require_single_keys(stored.row, encrypted)
            return [replace(pack(self._layout, encrypted[0], stored), type=raw.type, version=version)]
        return None if version == raw.version else [replace(raw, version=version)]

    def _learn_from(self, change: Change) -> None:
        facts = self._facts
        stored = change.stored.row
        facts.rewritten.add((stored.type, stored.version))
        for row in change.rows:
            facts.written.add((row.type, row.version))
            if self._promise.entries:
                facts.too_early.update(map(str, self._promise.broken_by(row)))
        if change.rows and (stored.type, stored.version) not in self._sampled:
            self._sampled.add((stored.type, stored.version))
            redactor = self._loop.examples.redactor.knowing([stored, *change.rows], complete=False)
            after = [[row.kind, redactor.payload(row)] for row in change.rows]
            facts.samples[stored.kind] = [stored.stream_id, redactor.payload(stored), after]

    def _note(self, raw: Row, written: list[Row], stream: StreamState) -> None:
        parts = len(written)
        shift = self._shift
        self._shift += parts - 1
        for part, row in enumerate(written or [raw]):
            sequence = raw.sequence + shift + part if parts and shift + part and raw.sequence is not None else None
            entry = entry_of(self._layout, raw, row, part, parts, sequence, self._shift)
            if stream.held:
                self._in_merge.append((entry, raw))
            else:
                self._add(entry, raw)

    def _go_on_at(self, position: int | None) -> None:
        for entry, raw in self._in_merge:
            self._add(entry._replace(open_until=position), raw)
        self._in_merge.clear()

    def _add(self, entry: Entry, raw: Row) -> None:
        self._loader.add(entry + raw.extra[: self._key_length], 2 * len(raw.data))


def entry_of(
    layout: Layout, raw: Row, row: Row, part: int, parts: int, sequence: int | None, shift: int, heir: int = 0
) -> Entry:
    """Return the entry for a row that a raw one becomes. The part `heir` keeps the event's id."""
    event_id = None
    if layout.event_id and (part or heir):
        event_id = str(raw.extra[-1]) if part == heir else derived_id(raw.extra[-1], raw.kind, part)
    return Entry(
        raw.position,
        raw.sequence,
        raw.stream_id,
        part,
        parts,
        sequence,
        shift,
        None,
        None if row.type == raw.type else row.type,
        None if row is raw or not layout.version else row.version,
        None if row.data == raw.data else row.data,
        None if row.metadata == raw.metadata else row.metadata,
        event_id,
        raw.type,
        raw.version,
        raw.data,
        raw.metadata,
    )


def pack(layout: Layout, row: Row, stored: StoredEvent) -> Row:
    """Return a new row as the store's columns must hold it."""
    if row.metadata != stored.at_rest.metadata and not layout.keeps_metadata:
        raise Fault(NO_METADATA, f"The metadata of a {row.kind} is changed, and {layout.table} has no column for that.")
    return layout.pack(row, stored.raw)


def require_single_keys(stored: Row, rows: list[Row]) -> None:
    """Raise `Fault` if a stored payload that these rows replace has a key twice."""
    if (len(rows) != 1 or rows[0].data != stored.data) and codec.has_duplicate_keys(stored.data):
        raise Fault(DUPLICATE_KEYS, f"A stored {stored.kind} holds a key twice.")


def derived_id(first: Any, kind: str, part: int) -> Any:
    """Make an id for a later part of a split, in the form of the first's. The kind tells two splits apart."""
    if first is None:
        return None
    derived = uuid.uuid5(_DERIVED_IDS, f"{first!r}/{kind}/{part}")
    if isinstance(first, bytes):
        return derived.bytes
    return derived.hex if len(str(first)) == 32 else str(derived)
