"""A worker's share of planning: an observer that notes each row that a migration must write."""

import uuid
from collections import Counter
from typing import Any

import msgspec

from workbench.events import Row
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.migration.encrypt import Encrypter
from workbench.privacy.keys import NewKeys, Owner
from workbench.reader import StoredEvent
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.stores.layout import Layout
from workbench.stores.sql.database import Loader
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column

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
# One entry for each row that a stored row becomes, or one without `type`..`event_id` if it becomes none.
# A new value is null where the old one stays. `numbering.py` explains `parts`, `shift` and `open_until`.
ENTRY = (
    *("old_position", "old_sequence", "stream", "part", "parts", "sequence", "shift", "open_until"),
    *("type", "version", "data", "metadata", "event_id", "old_type", "old_version", "old_data", "old_metadata"),
)
_OPEN_UNTIL = ENTRY.index("open_until")
_DERIVED_IDS = uuid.UUID("0d9a2c1e-6f0b-4f6e-9d55-7762d5a1e7b3")


class PlanFacts(msgspec.Struct):
    """What planning learns of a log on the way. Partitions add up."""

    file: str = ""  # with one partition's entries
    months: Counter[tuple[str, str]] = msgspec.field(default_factory=Counter)  # by month and kind
    latest: dict[str, Any] = {}  # by kind: the position, or else the time, of the last one written
    samples: dict[str, list[Any]] = {}  # by kind: a stream, a payload and what it becomes, fit to be shown
    written: set[tuple[str, Any]] = set()  # the types and versions that steps give
    new_subjects: set[Owner] = set()  # for whom the plan has values under new keys

    def add(self, other: "PlanFacts") -> None:
        """Add another partition's."""
        self.months.update(other.months)
        self.latest |= {kind: max(at, self.latest.get(kind, at)) for kind, at in other.latest.items()}
        self.samples = other.samples | self.samples
        self.written |= other.written
        self.new_subjects |= other.new_subjects


class Planner(Observer[PlanFacts]):
    """Writes entries to a file in `folder`. A row's `extra` must be its key's columns first, its event id last."""

    def __init__(self, loop: Loop, folder: str, key_columns: list[str], new_keys: NewKeys, encrypt: bool) -> None:
        self._loop, self._layout, self._key_length = loop, loop.reader.source.layout, len(key_columns)
        self._encrypter = Encrypter(loop, new_keys, encrypt) if loop.project.config.keys else None
        self._facts = PlanFacts(f"{folder}/{uuid.uuid4()}.db")
        self._db = private_database(self._facts.file)
        self._db.create("entries", *map(column, [*ENTRY, *key_columns]))
        self._loader = Loader(self._db, "entries", [*ENTRY, *key_columns])
        self._open: list[list[Any]] = []  # entries that wait to hear where their merge goes on
        self._shift = 0
        self._seen: dict[tuple[str, Any, str], list[Any]] = {}  # by type, version and month: the count and the latest

    def on_change(self, change: Change, stream: StreamState) -> None:
        raw = change.stored.raw
        if self._open:
            self._close(raw.position)
        if change.outcome != "skipped":
            self._count(change.stored.row)
        if (rows := rows_to_write(change, stream, self._encrypter)) is not None:
            packed = [pack(self._layout, row, change.stored) for row in rows]
            if change.outcome == "unchanged":  # only encrypted, so it keeps the spelling of its kind
                packed = [msgspec.structs.replace(packed[0], type=raw.type, version=raw.version)]
            elif rows:
                for row in rows:
                    self._facts.written.add((row.type, row.version))
                if change.stored.row.kind not in self._facts.samples:
                    self._sample(change)
            self._note(raw, packed, stream)
        elif self._shift:
            self._note(raw, [raw], stream)

    def on_stream_end(self, stream: StreamState) -> None:
        self._shift = 0
        self._close(None)
        if self._encrypter:
            self._encrypter.forget(stream)

    def result(self) -> PlanFacts:
        with self._db:
            self._loader.flush()
        facts = self._facts
        facts.new_subjects = self._encrypter.keyring.new_subjects if self._encrypter else set()
        for (type, version, month), (count, latest) in self._seen.items():
            kind = f"{type}.v{version}"
            facts.latest[kind] = max(latest, facts.latest.get(kind, latest))
            facts.months[month, kind] += count
        return facts

    def _count(self, row: Row) -> None:
        time = row.recorded_at
        at = str(time) if row.position is None else row.position
        seen = self._seen.setdefault((row.type, row.version, time[:7] if type(time) is str else ""), [0, at])
        seen[0] += 1
        if at > seen[1]:
            seen[1] = at

    def _sample(self, change: Change) -> None:
        stored = change.stored.row
        redactor = self._loop.examples.redactor.knowing([stored, *change.rows], complete=False)
        after = [[row.kind, redactor.payload(row)] for row in change.rows]
        self._facts.samples[stored.kind] = [stored.stream_id, redactor.payload(stored), after]

    def _note(self, raw: Row, written: list[Row], stream: StreamState) -> None:
        before, self._shift = self._shift, self._shift + len(written) - 1
        for part, row in enumerate(written or [raw]):
            moved = written and raw.sequence is not None and (before or part)
            sequence = raw.sequence + before + part if moved else None
            entry = [
                *entry_of(self._layout, raw, row, (part, len(written), sequence, self._shift, None)),
                *raw.extra[: self._key_length],
            ]
            if stream.held:
                self._open.append(entry)
            else:
                self._loader.add(entry, len(row.data) + len(raw.data))

    def _close(self, next_position: int | None) -> None:
        for entry in self._open:
            entry[_OPEN_UNTIL] = next_position
            self._loader.add(entry, len(entry[ENTRY.index("old_data")]))
        self._open = []


def entry_of(layout: Layout, raw: Row, row: Row, numbers: tuple[Any, ...], heir: int = 0) -> list[Any]:
    """Return the values of `ENTRY` for a row that a raw one becomes.

    `numbers` run from `part` to `open_until`. The part `heir` keeps the event's id.
    """
    part, id = numbers[0], None
    if layout.event_id and (part or heir):
        id = str(raw.extra[-1]) if part == heir else derived_id(raw.extra[-1], raw.kind, part)
    return [
        *(raw.position, raw.sequence, raw.stream_id, *numbers),
        None if row.type == raw.type else row.type,
        None if row is raw or not layout.version else row.version,
        None if row.data == raw.data else row.data,
        None if row.metadata == raw.metadata else row.metadata,
        id,
        *(raw.type, raw.version, raw.data, raw.metadata),
    ]


def pack(layout: Layout, row: Row, stored: StoredEvent) -> Row:
    """Return a new row as the store's columns must hold it."""
    if row.metadata != stored.at_rest.metadata and not layout.keeps_metadata:
        raise Fault(NO_METADATA, f"The metadata of a {row.kind} is changed, and {layout.table} has no column for that.")
    return layout.pack(row, stored.raw)


def rows_to_write(change: Change, stream: StreamState, encrypter: Encrypter | None) -> list[Row] | None:
    """Return the rows that take a stored event's place, encrypted as they must be, or None if it stays as it is."""
    if change.outcome == "skipped":
        return None
    rows = encrypter.encrypt(change, stream) if encrypter else None if change.outcome == "unchanged" else change.rows
    stored = change.stored.row
    if rows is not None and (len(rows) != 1 or rows[0].data != stored.data) and codec.has_duplicate_keys(stored.data):
        raise Fault(DUPLICATE_KEYS, f"A stored {stored.kind} holds a key twice.")
    return rows


def derived_id(first: Any, kind: str, part: int) -> Any:
    """Make an id for a later part of a split, in the form of the first's. The kind tells two splits apart."""
    if first is None:
        return None
    derived = uuid.uuid5(_DERIVED_IDS, f"{first!r}/{kind}/{part}")
    return derived.bytes if isinstance(first, bytes) else derived.hex if len(str(first)) == 32 else str(derived)
