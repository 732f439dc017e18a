"""Taking a census: one pass over a store."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any

from workbench.events import BY_SHAPE, Row, instant
from workbench.guard.context import GuardContext
from workbench.inspection.census import Census, Span
from workbench.inspection.holes import SEQUENCE_HOLE, Holes
from workbench.json_values import codec
from workbench.json_values.columns import ValueColumn
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.replay.evidence import only_text
from workbench.replay.loop import DUPLICATE_SEQUENCE, Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import Reader, StoredEvent
from workbench.replay.route import scan
from workbench.results.findings import Fault
from workbench.schemas.skeletons import skeletons
from workbench.stores.left_out import sequences_left_out, sequences_of_lines_left_out
from workbench.stores.source import Source
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.workers.options import PoolOptions

_BATCH_BYTES = 200_000  # decoded, these still fit the processor's cache


def take_census(project: Project, store: Source, pool: PoolOptions, find_personal: bool = False) -> Census:
    """Read the whole store, and its snapshots."""
    store.pin()
    census = Census()
    marks = marks_of(project)
    counting = partial(_Counting, find_personal=find_personal, is_log_file=bool(store.log_file))
    for result in scan(project, store, pool, counting, "Counting", exact=False):
        census.add(result.of(_Counting))
        census.counts.update(result.stats.counts)
    census.counts["events_left_out"] = store.count_left_out()
    if fault := only_text(project.catalog, census.counts, project.catalog):
        census.findings.add(fault.code, fault.message)
    for (type, version), kind in census.events.items():
        kind.settle(marks.payload(Row("", type, b"", version)))
    for snapshot in map(Reader(project, store).snapshot, store.snapshots()):
        kind_of_snapshot = snapshot.row.type, snapshot.at_rest.version
        census.snapshots[("(unreadable)", BY_SHAPE) if snapshot.fault else kind_of_snapshot] += 1
    return census


class _Counting(Observer[Census]):
    """Collects a batch of events, and counts those of one kind together."""

    def __init__(self, loop: Loop, find_personal: bool, is_log_file: bool) -> None:
        self._loop = loop
        self._find_personal = find_personal
        self._is_log_file = is_log_file
        self._marks = marks_of(loop.project)
        self._census = Census()
        self._holes = Holes(leaves_rows_out=is_log_file or loop.reader.source.left_out is not None)
        self._batch = defaultdict[tuple[str, Any, Any], list[StoredEvent]](list)
        self._bytes = 0

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        row = stored.row
        self._holes.note(row)
        if not stream.index:
            self._census.counts["streams"] += 1
        elif row.sequence == stream.sequence and row.sequence is not None:
            self._report(Fault(DUPLICATE_SEQUENCE, "A stream has the same sequence twice."), row)
        version = self._version_by_shape(stored) if stored.at_rest.version == BY_SHAPE else row.version
        self._batch[row.type, version, stored.at_rest.version].append(stored)
        self._bytes += len(row.data) + 100
        if self._bytes > _BATCH_BYTES:
            self._count_batch()

    def result(self) -> Census:
        self._report_holes()
        self._count_batch()
        return self._census

    def _count_batch(self) -> None:
        for (type, version, recorded), events in self._batch.items():
            if not self._loop.project.catalog.versions(type):
                version = _as_recorded(recorded)
            self._count(type, version, events)
        self._batch.clear()
        self._bytes = 0

    def _count(self, type: str, version: Any, events: list[StoredEvent]) -> None:
        kind = self._census.of(type, version)
        rows = [stored.row for stored in events]
        payloads = self._payloads(events)
        times = self._times(rows)

        kind.bytes += sum([len(stored.raw.data) for stored in events])
        kind.months.update(map(attrgetter("year", "month"), filter(None, times)))
        shapes = dict(zip(payloads.owners, skeletons(payloads.values), strict=True))
        shape_of_each_row = list(map(shapes.get, range(len(rows))))  # None for an unreadable one
        for shape, alike in ValueColumn.of(times).grouped(shape_of_each_row).items():
            kind.note(shape, Span.of(alike.values, [rows[index].position for index in alike.owners]))

        if self._find_personal:
            self._census.suspects.note_payloads(self._marks, type, version, payloads)
            metadata = [rows[index].metadata for index in payloads.owners]
            self._census.suspects.note_metadata(self._marks, list(filter(None, metadata)))

    def _payloads(self, events: list[StoredEvent]) -> ValueColumn:
        """Decode the payloads that are readable, and report the others. That of an event with a fault is empty."""
        found = codec.decode_readable([stored.row.data for stored in events])
        if len(found) < len(events):
            for index, stored in enumerate(events):
                if index not in found:
                    self._report_unreadable(stored)
        return ValueColumn(list(found.values()), list(found))

    def _report_unreadable(self, stored: StoredEvent) -> None:
        message = f"The payload of {stored.row.kind} {codec.why_unreadable(stored.row.data)}."
        self._report(stored.fault or Fault(UNREADABLE_PAYLOAD, message), stored.row)
        self._census.counts["events_unreadable"] += 1

    def _times(self, rows: list[Row]) -> list[datetime | None]:
        times = []
        for row in rows:
            try:
                times.append(instant(row.recorded_at))
            except ValueError:
                self._report(Fault(UNREADABLE_PAYLOAD, f"The time of a {row.type} cannot be read."), row)
                times.append(None)
        return times

    def _report_holes(self) -> None:
        store = self._loop.reader.source
        left_out = sequences_left_out(store, self._loop.partition.selection)
        if self._is_log_file:
            left_out = chain(left_out, sequences_of_lines_left_out(store))
        for where in self._holes.unexplained(left_out):
            self._census.counts["sequence_holes"] += 1
            self._census.findings.add(SEQUENCE_HOLE, "A stream's sequence has a hole before this event.", **where)

    def _version_by_shape(self, stored: StoredEvent) -> Any:
        """Return the version of the schema that an event fits, or BY_SHAPE if that cannot be told."""
        row = stored.row
        if len(stored.fitting) == 1:
            return row.version
        try:
            if self._loop.project.catalog.versions(row.type) and not codec.why_unreadable(row.data):
                self._loop.executor.node(row.type, row.version).admit(row)
                guard, stream = self._steps
                guard.call(row, stream.require_unambiguous, row, stored.fitting)
                return row.version
        except Fault as fault:
            self._report(fault, row)
        return BY_SHAPE

    @cached_property
    def _steps(self) -> tuple[GuardContext, Stream]:
        """Only a payload that fits several versions needs the user's code."""
        project = self._loop.project
        return self._loop.resources.enter_context(project.guarded()), Stream(Executor(project.chain, project.decode))

    def _report(self, fault: Fault, row: Row) -> None:
        self._census.findings.add(fault.code, fault.message, fault.place, **row.where)


def _as_recorded(version: Any) -> Any:
    """Return the stored version of a type that has no schemas: a number if it is one, and None if it is empty."""
    if version == "":
        return None
    return int(version) if str(version).isdecimal() else version
