"""Searching the whole store for `wb forget`, to find the streams that need a closer look."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from workbench.erasure.text_search import TextSearch
from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.json_values import codec
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import Reader, StoredEvent
from workbench.replay.route import scan
from workbench.stores.source import Selection, Source
from workbench.workers.options import PoolOptions

_BACKSLASH = ord("\\")


def mentioning(subjects: Collection[str]) -> Callable[[bytes], Any]:
    """Return a test for JSON text that has one of the subjects' ids as a value."""
    patterns = []
    for subject in sorted(subjects):
        spelled = re.escape(codec.encode(subject)[1:-1])
        patterns.append(b'"%s"' % spelled)
        if subject.lstrip("-").isdigit():
            patterns.append(rb"[:,\[]\s*%s\s*[],}]" % spelled)
    return re.compile(b"|".join(patterns)).search


def cells_of(store: Source, stored: StoredEvent, further: list[str]) -> dict[str, str | bytes]:
    """Return what a row holds beside its event, by column."""
    cells: dict[str, str | bytes] = {}
    for name, cell in zip(further, stored.raw.extra, strict=False):
        if cell:
            cells[name] = cell if isinstance(cell, bytes) else str(cell)

    envelope = store.layout.envelope
    if envelope and not stored.fault:
        cells |= {getattr(store.layout, name): rest for name, rest in envelope.rest(stored.raw).items() if rest}
    return cells


def sweep(reader: Reader, pool: PoolOptions, subjects: Collection[str], search: TextSearch) -> set[str]:
    """Return the streams in which a row names a subject, or holds one of the values anywhere."""
    store = reader.source
    observer = partial(_Sweep, subjects=subjects, search=search)
    results = scan(reader.project, store, pool, observer, "Searching", extra=store.further_columns)
    return {stream for result in results for stream in result.of(_Sweep)}


def events_of(reader: Reader, streams: set[str], expected: set[str]) -> Iterator[StoredEvent]:
    """Yield the events of some streams, with their further columns. Those `expected` have been seen before."""
    store = reader.source
    missing = streams & expected
    for selection in Selection.batches(streams):
        for stored in reader.read(store.partition(selection, extra=store.further_columns)):
            missing.discard(stored.raw.stream_id)
            yield stored
    if missing:
        raise WorkbenchError("A stream that holds their values could not be read again. Nothing was changed.")


class _SearchingReader(Reader):
    """The streams that the sweep flags are read again by the ordinary reader, which checks each encrypted value."""

    def decrypt(self, row: Row) -> Row:
        if self.project.config.keys:
            try:
                return self._keyring.decrypt_for_search(row)
            except (ValueError, RecursionError):  # `suppress` would cost three calls for each event
                pass
        return super().decrypt(row)


class _Sweep(Observer[set[str]]):
    def __init__(self, loop: Loop, subjects: Collection[str], search: TextSearch) -> None:
        self._store = loop.reader.source
        loop.reader = _SearchingReader(loop.project, self._store)
        self._subjects = subjects
        self._mentions = mentioning(subjects)
        self._search = search
        self._further = list(loop.partition.extra)
        self._found: set[str] = set()
        self._has_cells = bool(self._further or self._store.layout.envelope)

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        row = stored.at_rest if stored.fault else stored.row
        any_in = self._search.any_in
        if (
            self._holds(row.data)
            or (row.metadata and self._holds(row.metadata))
            or (stored.raw is not stored.at_rest and self._mentions(stored.raw.data))
            or (not stream.index and (stream.id in self._subjects or any_in(stream.id)))
            or (self._has_cells and any(map(any_in, cells_of(self._store, stored, self._further).values())))
        ):
            self._found.add(stored.raw.stream_id)

    def _holds(self, text: bytes) -> bool:
        if _BACKSLASH in text:  # the id may be spelt with escapes
            with suppress(ValueError, RecursionError):
                if self._mentions(codec.encode(codec.decode_quickly(text))):
                    return True
        return bool(self._mentions(text)) or self._search.any_in_json(text)

    def result(self) -> set[str]:
        return self._found
