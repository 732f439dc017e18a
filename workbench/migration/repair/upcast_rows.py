"""Reading a log for a repair: each stored event with what it is today, even if it breaks its schema."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workbench.events import Row
from workbench.findings import Fault
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.privacy.keys import NewKeys
from workbench.project import Project
from workbench.reader import Reader, StoredEvent
from workbench.stores.source import Selection, StoreRef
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


def upcast_groups(project: Project, guard: GuardContext, events: Iterable[StoredEvent]) -> Iterator[list[Upcast]]:
    """Yield each event alone, or together with the other parts of its merge."""
    strict = Executor(project.chain, project.decode)
    lenient = Executor(project.chain.unchecked(), project.decode)
    streams: dict[str, tuple[Stream, list[Upcast]]] = {}  # those that remember something
    for stored in events:
        before, group = streams.pop(stored.row.stream_id, (Stream(strict), []))
        stream, rows = before, None
        for executor in () if stored.fault else (strict, lenient):
            trial = Stream(executor)
            trial.context, trial.held = dict(before.context), before.held
            try:
                if len(stored.fitting) > 1:
                    guard.call(stored.row, trial.require_unambiguous, stored.row, stored.fitting)
                stream, rows = trial, [row for row, _ in guard.call(stored.row, trial.push, stored.row)]
                stream.executor = strict
                break
            except Fault as fault:
                rows = [stored.row] if fault.code in _OF_THE_EVENT else None
                if fault.code is faults.UNPAIRED_PART:  # its parts are given as they are stored
                    yield from ([it._replace(rows=[it.stored.row])] for it in group)
                    group, before.held = [], ()
        group.append(Upcast(stored, rows, before))
        if not stream.held:
            yield group
        if stream.held or stream.context:
            streams[stored.row.stream_id] = stream, group if stream.held else []
    yield from ([it._replace(rows=[it.stored.row])] for _, group in streams.values() for it in group)


def content_digest(row: Row) -> bytes:
    """Return a digest of all that a replay gets from an upcast row, apart from its numbers and its time."""
    metadata = codec.canonical(row.metadata or b"null")
    return hashlib.sha256(
        b"\n".join([row.kind.encode(), codec.canonical(row.data), b"null" if metadata == b"{}" else metadata])
    ).digest()


class Seen(NamedTuple):
    """A raw row, with the digests of the rows that it stands for."""

    raw: Row
    digests: list[bytes]
    opens: bool  # whether the store's owner takes it for the event that makes its stream


def read_streams(project: Project, task: tuple[StoreRef, list[str], tuple[str, ...], NewKeys]) -> dict[str, list[Seen]]:
    """In a worker, read the named streams, with these further columns."""
    store, ids, extra, new_keys = task
    found: dict[str, list[Seen]] = {id: [] for id in ids}
    with store.open() as source, project.guarded() as guard:
        reader = Reader(project, source, new_keys)
        for selection in Selection.batches(ids):
            for group in upcast_groups(project, guard, reader.read(source.partition(selection, extra=extra))):
                for stored, rows, _ in group:
                    digests = list(map(content_digest, [stored.at_rest] if rows is None else rows))
                    found[stored.raw.stream_id].append(
                        Seen(stored.raw, digests, source.layout.opens_stream(stored.at_rest))
                    )
    return found
