"""Planning what becomes of snapshots of an old version: upcast by their steps or by the application, or deleted."""

import pickle
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

import msgspec

from workbench.events import Kind, Row
from workbench.guard.context import GuardContext
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Code, Fault, Findings
from workbench.stores.layout import Pointer
from workbench.stores.source import Source, StoreRef
from workbench.stores.sql import sa
from workbench.upcasting.chain import Scope
from workbench.upcasting.executor import Executor, Stream

SNAPSHOT_NEEDED = Code(
    "snapshot-needed",
    "A snapshot cannot be upcast, encrypted or repaired, and cannot be deleted either, since its "
    "stream's first events are gone.",
    "Give the snapshot's type schemas and steps, or set `app` so that the application's own methods upcast it.",
)


class SnapshotChange(NamedTuple):
    """A raw snapshot, and the raw one that takes its place, if any."""

    pointer: Pointer
    old: Row
    new: Row | None


class SnapshotPlan(msgspec.Struct):
    """The changes are in a file, since there may be one for each stream."""

    file: str = ""
    counts: Counter[str] = msgspec.field(default_factory=Counter)
    findings: Findings = msgspec.field(default_factory=Findings)

    def __iter__(self) -> Iterator[SnapshotChange]:
        if self.counts:
            with open(self.file, "rb") as file:
                yield from (pickle.load(file) for _ in range(self.counts.total()))


def plan_snapshots(project: Project, task: tuple[StoreRef, Scope | None, bool, str]) -> SnapshotPlan:
    """In a worker: plan for each snapshot of a store, into a file."""
    store, scope, encrypt, path = task
    with store.open() as source, project.guarded() as guard:
        return _planned(source, _Planner(project, source, scope, guard).changes(encrypt), path)


def snapshots_from(source: Source, first_changes: dict[str, int]) -> Iterator[SnapshotChange]:
    """Yield a deletion for each snapshot that was taken at or after its stream's first change."""
    for pointer in source.layout.snapshots or ():
        for raw in source.snapshots(only=pointer, unread=True):
            if raw.stream_id in first_changes and int(raw.sequence or 0) >= first_changes[raw.stream_id]:
                yield SnapshotChange(pointer, raw, None)


def plan_deletions(source: Source, first_changes: dict[str, int], path: str) -> SnapshotPlan:
    """Plan to delete the snapshots that a repair makes wrong, into a file."""
    return _planned(source, snapshots_from(source, first_changes), path)


def _planned(source: Source, changes: Iterator[SnapshotChange], path: str) -> SnapshotPlan:
    plan = SnapshotPlan(path)
    deleted = {}  # by stream: one of its snapshots' tables, and the sequence there
    with open(path, "wb") as file:
        for change in changes:
            plan.counts["snapshots_upcast" if change.new else "snapshots_discarded"] += 1
            pickle.dump(change, file)
            if change.new is None:
                deleted[change.old.stream_id] = change.pointer.table, change.old.sequence

    for stream_id in sorted(deleted.keys() - _with_first_event(source, deleted)):
        table, sequence = deleted[stream_id]
        message = f"A snapshot in {table} is all that is left of some events."
        plan.findings.add(SNAPSHOT_NEEDED, message, stream_id=stream_id, sequence=sequence)
    return plan


def _with_first_event(source: Source, streams: Collection[str]) -> set[str]:
    """Return which of these streams still have their first event."""
    if not streams:
        return set()
    query = sa.select(source.stream_id(source.table))
    if source.layout.sequence:
        query = query.where(source.column(source.table, source.layout.sequence) <= source.first_sequence())
    found = (row for piece in source.db.short_reads(source.layout.table) for row in source.db.each(query.where(piece)))
    return {stream_id for (stream_id,) in found if stream_id in streams}


class _Planner:
    def __init__(self, project: Project, source: Source, scope: Scope | None, guard: GuardContext) -> None:
        self._project = project
        self._source = source
        self._scope = scope
        self._guard = guard
        self._reader = Reader(project, source)
        self._executor = Executor(project.chain, project.decode, scope)

    def upcast(self, pointer: Pointer, raw: Row) -> Row | None:
        """Return a snapshot upcast, or the same row if it stays, or None if it is old and cannot be upcast."""
        stored = self._reader.snapshot(raw)
        app = self._project.app
        if not pointer.state or stored.fault or (self._scope and not self._scope.covers(stored.row.type)):
            return raw
        try:
            if self._has_step(stored.row):
                return None if pointer in self._with_unknown_versions else self._by_steps(stored)
        except (Fault, ValueError):
            return None
        if app:
            try:
                if upcast := app.upcast_snapshot(raw, self._guard):
                    return upcast
            except Exception:  # whatever the application's methods raise
                return None
        return None if self._is_old(stored.row) else raw

    def changes(self, encrypt: bool) -> Iterator[SnapshotChange]:
        """Yield a change for each snapshot that cannot stay as it is."""
        for pointer in self._source.layout.snapshots or ():
            for raw in self._source.snapshots(only=pointer, unread=encrypt):
                # A state may be made from personal values in any way, and only its application could encrypt it.
                new = None if encrypt and self._may_be_personal(raw) else self.upcast(pointer, raw)
                if new is not raw:
                    yield SnapshotChange(pointer, raw, new)

    def _may_be_personal(self, raw: Row) -> bool:
        """Tell whether a snapshot, or any event of its stream, has a marked field."""
        if marks_of(self._project).metadata.holds_personal or raw.stream_id not in self._impersonal_streams:
            return True
        return self._has_marks(self._reader.snapshot(raw).row.type)

    @cached_property
    def _impersonal_streams(self) -> set[str]:
        """The streams with a snapshot that have all their events, and no marked field in any."""
        streams = _with_first_event(self._source, {raw.stream_id for raw in self._source.snapshots(unread=True)})
        has_marks = cache(self._has_marks)
        for stored in self._reader.events(log_order=True):
            if has_marks(stored.row.type):
                streams.discard(stored.row.stream_id)
        return streams

    def _has_marks(self, type: str) -> bool:
        kinds = self._project.catalog.versions(type)
        later = [target for kind in kinds for step in self._project.chain.steps_from(kind) for target in step.targets]
        return any(marks_of(self._project).of(kind).holds_personal for kind in (*kinds, *later))

    def _has_step(self, row: Row) -> bool:
        with suppress(Fault):  # a version without a schema
            return self._executor.node(row.type, row.version).changes
        return False

    def _by_steps(self, stored: StoredEvent) -> Row:
        stream = Stream(self._executor)
        row = stored.row
        self._guard.call(row, stream.require_unambiguous, row, stored.fitting)
        ((new, _),) = self._guard.call(row, stream.push, row)
        if stream.defaulted:
            raise ValueError("a snapshot has no earlier events")
        return self._source.layout.encode_snapshot(new, stored.raw)

    def _is_old(self, row: Row) -> bool:
        """Tell whether a higher version is known. In a partial migration, a type with a schema is never old."""
        if not isinstance(row.version, int) or (self._scope and self._project.catalog.versions(row.type)):
            return False
        known = [*self._project.catalog.versions(row.type), Kind(row.type, self._highest[row.type])]
        return Kind(row.type, row.version) < max(known)

    @cached_property
    def _highest(self) -> Counter[str]:
        highest = Counter[str]()
        for row in (self._reader.snapshot(raw).row for raw in self._source.snapshots()):
            if isinstance(row.version, int):
                highest[row.type] = max(highest[row.type], row.version)
        return highest

    @cached_property
    def _with_unknown_versions(self) -> list[Pointer]:
        """The tables with a column that may hold a snapshot's version, which an upcast would leave wrong."""
        return [
            pointer
            for pointer in self._source.layout.snapshots or ()
            for name in self._source.db.columns(pointer.table).keys() - {pointer.column}
            if any(word in name.lower() for word in ("version", "revision", "schema", "hash", "checksum"))
        ]
