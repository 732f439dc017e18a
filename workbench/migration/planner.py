"""A worker's share of planning: running the chain over some streams, and noting each row that must be written."""

import sqlite3
import uuid
from collections import Counter, defaultdict
from contextlib import closing
from time import perf_counter
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.events import Row
from workbench.findings import Code, Fault
from workbench.json_values import codec
from workbench.migration.sealing import Sealer
from workbench.privacy.keys import NewKeys
from workbench.project import Project
from workbench.replay.loop import Loop, ReplayStats, Track
from workbench.stores.store import Selection, Store, View
from workbench.upcasting.chain import Scope
from workbench.upcasting.run import Run
from workbench.upcasting.steps import Step

DUPLICATE_KEYS = Code(
    "duplicate-keys",
    "A payload holds one key twice. Rewriting it would lose the first of the two values.",
    "Repair the row, keeping the value that is right.",
)
# One entry for each row that a stored row becomes, or one without `type`..`event_id` if it becomes none.
# A new value is null where the old one stays. `shift` is what the stream's sequences have moved by after this row,
# and `open_until` the position of the stream's next row while a merge is waiting for it.
ENTRY = (
    *("old_position", "old_sequence", "stream", "part", "parts", "sequence", "shift", "open_until"),
    *("type", "version", "data", "metadata", "event_id", "old_type", "old_version", "old_data", "old_metadata"),
)
_OPEN_UNTIL = ENTRY.index("open_until")
_ALL_TIMED, _THEN_ONE_IN = 200, 16  # streams of a part: timing every hop would double its cost
_DERIVED_IDS = uuid.UUID("0d9a2c1e-6f0b-4f6e-9d55-7762d5a1e7b3")


class Task(msgspec.Struct, frozen=True):
    view: View
    selection: Selection
    key: tuple[str, ...]  # the real store's
    file: str
    scope: Scope | None
    show_values: bool
    new_keys: NewKeys
    encrypt: bool


class Survey(msgspec.Struct):
    """What planning learns of a log on the way."""

    tally: ReplayStats = msgspec.field(default_factory=ReplayStats)
    seconds: float = 0.0
    step_seconds: Counter[str] = msgspec.field(default_factory=Counter)
    months: Counter[tuple[str, str]] = msgspec.field(default_factory=Counter)  # by month and kind
    latest: dict[str, Any] = {}  # by kind: the position, or else the time, of the last one written
    samples: dict[str, list[Any]] = {}  # by kind: a stream, a payload and what it becomes, fit to be shown
    new_subjects: set[str] = set()  # for whom the plan has values under `new_keys`

    def add(self, other: "Survey") -> None:
        self.tally.add(other.tally)
        self.seconds += other.seconds
        self.step_seconds.update(other.step_seconds)
        self.months.update(other.months)
        self.latest |= {kind: max(at, self.latest.get(kind, at)) for kind, at in other.latest.items()}
        self.samples = other.samples | self.samples
        self.new_subjects |= other.new_subjects


def key_columns(store: Store, key: tuple[str, ...]) -> list[str]:
    """Those that entries have besides `ENTRY`, which holds the position anyway."""
    return [] if key == (store.layout.position,) else [f"key{index}" for index in range(len(key))]


def plan_part(project: Project, task: Task) -> Survey:
    started = perf_counter()
    with task.view.open() as store, closing(sqlite3.connect(task.file)) as file:
        file.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        file.execute(f"CREATE TABLE entries ({', '.join([*ENTRY, *key_columns(store, task.key)])})")
        survey = _Planner(project, store, task, file).run()
        file.commit()
    survey.seconds = perf_counter() - started
    return survey


class _Planner:
    def __init__(self, project: Project, store: Store, task: Task, file: sqlite3.Connection) -> None:
        self.task, self.file, self.layout = task, file, store.layout
        self.key = task.key if key_columns(store, task.key) else ()
        self.seconds: dict[str, float] = defaultdict(float)
        run = Run(project.chain, project.decode, scope=task.scope, watch=self._hop)
        self.loop = Loop(project, store, run, show_values=task.show_values)
        self.loop.decoder = self.loop.decoder or replace  # a copy, so that the row stays as its columns hold it
        self.loop.on_row, self.loop.on_stream = self._row, self._stream_ended
        self.sealer = Sealer(self.loop, task.new_keys, task.encrypt) if project.config.keys else None
        self.entries: list[list[Any]] = []
        self.open: list[list[Any]] = []
        self.shift, self.streams = 0, 0
        self.seen: dict[tuple[str, Any, Any], list[Any]] = {}
        self.samples: dict[tuple[str, Any], tuple[Row, list[Row]]] = {}

    def run(self) -> Survey:
        also = [*self.key, *filter(None, [self.layout.event_id])]
        survey = Survey(self.loop.play(self.task.selection, also=also))
        self._flush()
        survey.new_subjects = self.sealer.keyring.new_subjects if self.sealer else set()
        survey.step_seconds.update(self.seconds)
        for (type, version, month), (count, latest) in self.seen.items():
            kind = f"{type}.v{version}"
            survey.latest[kind] = max(latest, survey.latest.get(kind, latest))
            survey.months[month, kind] += count
        for stored, out in self.samples.values():
            redactor = self.loop.redactor.knowing([stored, *out], complete=False)
            after = [[row.kind, redactor.payload(row)] for row in out]
            survey.samples[stored.kind] = [stored.stream_id, redactor.payload(stored), after]
        return survey

    def _hop(self, step: Step, out: list[Row], seconds: float) -> None:
        self.seconds[step.name] += seconds * (1 if self.streams < _ALL_TIMED else _THEN_ONE_IN)

    def _row(self, raw: Row, out: list[Row] | None, track: Track) -> None:
        if self.open:
            for entry in self.open:
                entry[_OPEN_UNTIL] = raw.position
            self.open = []
        if len(self.entries) >= 1000:
            self._flush()
        if out is None:  # accepted as bad, and left as it is
            written = [raw]
        else:
            stored = track.stored
            self._count(stored)
            sealed = self.sealer.seal(raw, out, track) if self.sealer else out
            written = [raw if row is stored else self.layout.encode(row, raw) for row in sealed]
            if len(out) != 1 or sealed[0] is not stored:
                if out and (stored.type, stored.version) not in self.samples:
                    self.samples[stored.type, stored.version] = stored, out
                require_rewritable(stored, sealed)
                if len(out) == 1 and out[0] is stored:  # only encrypted, so it keeps the spelling of its kind
                    written = [replace(written[0], type=raw.type, version=raw.version)]
        if len(written) != 1 or written[0] is not raw or self.shift:
            self._note(raw, written, track)

    def _count(self, row: Row) -> None:
        time = row.recorded_at
        at = str(time) if row.position is None else row.position
        seen = self.seen.get(key := (row.type, row.version, time[:7] if type(time) is str else ""))
        if seen is None:
            self.seen[key] = [1, at]
        else:
            seen[0] += 1
            if at > seen[1]:
                seen[1] = at

    def _note(self, raw: Row, written: list[Row], track: Track) -> None:
        layout, parts, key = self.layout, len(written), raw.id[: len(self.key)] if self.key else ()
        before, self.shift = self.shift, self.shift + parts - 1
        for part, row in enumerate(written or [raw]):
            moved = parts and raw.sequence is not None and (before or part)
            entry = [
                *(raw.position, raw.sequence, raw.stream_id, part, parts),
                raw.sequence + before + part if moved else None,
                *(self.shift, None),
                None if row.type == raw.type else row.type,
                None if row is raw or not layout.version else row.version,
                None if row.data == raw.data else row.data,
                None if row.metadata == raw.metadata else row.metadata,
                derived_id(raw.id[-1], raw.kind, part) if part and layout.event_id else None,
                *(raw.type, raw.version, raw.data, raw.metadata, *key),
            ]
            self.entries.append(entry)
            if track.held:
                self.open.append(entry)

    def _stream_ended(self, track: Track) -> None:
        self.shift, self.open = 0, []
        self.streams += 1
        self.loop.run.watch = self._hop if self.streams < _ALL_TIMED or self.streams % _THEN_ONE_IN == 0 else None
        if self.sealer:
            self.sealer.stream_ended(track)

    def _flush(self) -> None:
        marks = ", ".join("?" * (len(ENTRY) + len(self.key)))
        self.file.executemany(f"INSERT INTO entries VALUES ({marks})", self.entries)
        self.entries = []


def require_rewritable(stored: Row, out: list[Row]) -> None:
    if (len(out) != 1 or out[0].data is not stored.data) and codec.has_duplicate_keys(stored.data):
        raise Fault(DUPLICATE_KEYS, f"A stored {stored.kind} holds a key twice.")


def derived_id(first: Any, kind: str, part: int) -> Any:
    """An id for a later part of a split, in the form of the first's. The kind tells two splits of one event apart."""
    if first is None:
        return None
    derived = uuid.uuid5(_DERIVED_IDS, f"{first!r}/{kind}/{part}")
    return derived.bytes if isinstance(first, bytes) else derived.hex if len(str(first)) == 32 else str(derived)
