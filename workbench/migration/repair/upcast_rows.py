"""Reading a log for a repair: each stored event with what it is today, even if it breaks its schema."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from workbench.events import Row
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.reader import StoredEvent
from workbench.results.findings import Fault
from workbench.upcasting import faults
from workbench.upcasting.executor import Executor, Stream

_OF_THE_EVENT = (
    faults.INVALID_EVENT,
    faults.INVALID_OUTPUT,
    faults.STEP_CRASHED,
    faults.BROKEN_ASSUMPTION,
    faults.MISSING_CONTEXT,
)


class Upcast(NamedTuple):
    """A stored event, and the rows that it stands for: its own if no step can take it, and none if it is unreadable."""

    stored: StoredEvent
    rows: list[Row] | None
    before: Stream  # its stream as it was until then

    @property
    def digests(self) -> list[bytes]:
        """The digests of the rows that a replay gets from the stored event."""
        return list(map(content_digest, [self.stored.at_rest] if self.rows is None else self.rows))


class LenientUpcaster:
    """Takes stored events in any order that keeps each stream's, and gives them back in groups that belong together."""

    def __init__(self, project: Project, guard: GuardContext) -> None:
        self._guard = guard
        self.strict = Executor(project.chain, project.decode)
        self._lenient = Executor(project.chain.unchecked(), project.decode)
        self.remembering: dict[str, tuple[Stream, list[Upcast]]] = {}  # the streams with context, or in a merge

    def push(self, stored: StoredEvent) -> Iterator[list[Upcast]]:
        """Yield an event alone, or with the last part of its merge all of its parts."""
        stream_id = stored.row.stream_id
        before, group = self.remembering.pop(stream_id, (Stream(self.strict), []))
        after = before
        rows = None
        executors = () if stored.fault else (self.strict, self._lenient)
        for executor in executors:
            try:
                after, rows = self._try(stored, before, executor)
                break
            except Fault as fault:
                rows = [stored.row] if fault.code in _OF_THE_EVENT else None
                if fault.code is faults.UNPAIRED_PART:
                    yield from _as_stored(group)
                    group = []
                    before.held = ()

        group.append(Upcast(stored, rows, before))
        if not after.held:
            yield group
            group = []
        if after.held or after.context:
            self.remembering[stream_id] = after, group

    def again(self, row: Row, before: Stream) -> list[Row] | None:
        """Return what a row would become in place of the one that has followed `before`, or None if that fails."""
        try:
            return self._try(StoredEvent(row, row, row), before, self._lenient)[1]
        except Fault:
            return None

    def _try(self, stored: StoredEvent, before: Stream, executor: Executor) -> tuple[Stream, list[Row]]:
        stream = Stream(executor)
        stream.context = dict(before.context)
        stream.held = before.held
        if len(stored.fitting) > 1:
            self._guard.call(stored.row, stream.require_unambiguous, stored.row, stored.fitting)
        rows = [row for row, _ in self._guard.call(stored.row, stream.push, stored.row)]
        stream.executor = self.strict
        return stream, rows

    def finish(self) -> Iterator[list[Upcast]]:
        """Yield the parts of merges that never became whole, and forget all streams."""
        for _, group in self.remembering.values():
            yield from _as_stored(group)
        self.remembering.clear()

    def each(self, events: Iterator[StoredEvent]) -> Iterator[Upcast]:
        """Yield the events of one stream, one by one."""
        for stored in events:
            for group in self.push(stored):
                yield from group
        for group in self.finish():
            yield from group


def _as_stored(parts: list[Upcast]) -> Iterator[list[Upcast]]:
    return ([part._replace(rows=[part.stored.row])] for part in parts)


def content_digest(row: Row) -> bytes:
    """Return a digest of all that a replay gets from an upcast row, apart from its numbers and its time."""
    metadata = codec.canonical(row.metadata or b"null")
    if metadata == b"{}":
        metadata = b"null"
    return hashlib.sha256(b"\n".join([row.kind.encode(), codec.canonical(row.data), metadata])).digest()
