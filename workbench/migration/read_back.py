"""Reading the touched streams from the real store after a rewrite, and holding them against their verified copies.

This needs no list of what can go wrong, so it finds what the preflight did not think of.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from itertools import groupby, islice
from typing import Any, NamedTuple

import msgspec

from workbench.events import Kind, Row
from workbench.migration.plan import Plan
from workbench.migration.selecting import keys_of
from workbench.project import Project
from workbench.replay.divergence import EVENTS_DIFFER
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import StoredEvent
from workbench.results.findings import Findings
from workbench.stores.scratch import scratch_copy
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.stores.sql import sa

_pack = msgspec.msgpack.Encoder().encode


class StreamChecksums(Observer[None]):
    """Notes in a plan what each stream of a rewritten copy holds."""

    def __init__(self, loop: Loop, plan: Plan, part: int) -> None:
        self._loader = plan.loader(plan.checksums)
        self._part = part
        self._checksum = hashlib.sha256()

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        self._checksum.update(_content(stored.raw))

    def on_stream_end(self, stream: StreamState) -> None:
        self._loader.add((self._part, stream.id, stream.read, self._checksum.digest()), 0)
        self._checksum = hashlib.sha256()

    def result(self) -> None:
        self._loader.flush()


def _content(raw: Row) -> bytes:
    """Without the position, since a split in another partition may push it back."""
    return _pack((raw.type, _spelt(raw.version), raw.data, raw.metadata, raw.sequence, raw.recorded_at))


@cache
def _spelt(version: Any) -> Any:
    """A column may give a version back as text or as a number."""
    try:
        return Kind("", version).number
    except ValueError:
        return version or None


class ReadBack(NamedTuple):
    """A partition of the rewritten store, and each of its streams' number of events and checksum."""

    store: StoreRef
    selection: Selection | None  # None: some of the streams are new, so their keys must be looked up
    expected: dict[str, tuple[int, bytes]]


def tasks_for(store: StoreRef, plan: Plan, partitions: list[Selection]) -> Iterator[ReadBack]:
    """Yield a task for each partition of a plan."""
    row = plan.checksums.c
    checksums = plan.db.each(sa.select(row.part, row.stream, row.events, row.checksum).order_by(row.part))
    for part, streams in groupby(checksums, lambda values: values[0]):
        expected = {stream: (events, checksum) for _, stream, events, checksum in streams}
        yield ReadBack(store, None if plan.move_columns else partitions[part], expected)


def read_back(project: Project, task: ReadBack) -> Findings:
    """In a worker: find the streams that differ. What the application has appended to one does not count."""
    with task.store.open() as source, ExitStack() as stack:
        selection = task.selection or Selection.of(keys_of(source, set(task.expected)))
        if project.config.scratch:  # the rehearsal saw each value as that server spells it
            copy = stack.enter_context(scratch_copy(source, project.config.scratch, selection))
            differing = _differing(_rows(stack.enter_context(copy.open()), EVERYTHING), task.expected)
        else:
            differing = _differing(_rows(source, selection), task.expected)

    findings = Findings()
    for stream_id in differing:
        findings.add(EVENTS_DIFFER, "A stream in the store is not what was verified.", stream_id=stream_id)
    return findings


def _rows(source: Source, selection: Selection) -> Iterator[Row]:
    for piece in source.in_short_reads(selection):
        yield from source.rows(source.partition(piece))


def _differing(rows: Iterable[Row], expected: dict[str, tuple[int, bytes]]) -> list[str]:
    unconfirmed = dict(expected)
    for stream_id, stream in groupby(rows, lambda row: row.stream_id):
        if stream_id in expected:
            events, checksum = expected[stream_id]
            found = hashlib.sha256()
            for row in islice(stream, events):
                found.update(_content(row))
            if found.digest() == checksum:
                del unconfirmed[stream_id]
    return list(unconfirmed)
