"""Staging a copy in a private file of the default layout, so that a finding leaves the destination untouched."""

from typing import Any, Self

from workbench.events import Row, instant
from workbench.replay.reader import Reader
from workbench.results.findings import Fault, Findings
from workbench.runtime.accepted import Accepted, event_digest
from workbench.stores.layout import Layout
from workbench.stores.logs.index import JSON_TEXT
from workbench.stores.logs.lines import COLUMNS, ORDER
from workbench.stores.source import EVERYTHING, Source
from workbench.stores.sql.database import Loader
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column
from workbench.workers.progress import progress


class Staging:
    """Takes rows in the log's order, numbers them, and keeps them in a table `events`."""

    def __init__(self, store: Source, file: str, further_columns: bool = True) -> None:
        layout = self._layout = store.layout
        further = _further_columns(store)
        self.extra = further if further_columns else []
        self.left_out = [] if further_columns else further
        self._envelope = layout.envelope if further_columns else None
        self.types = {_staged_name(name): _portable_type(store, name) for name in self.extra}
        if self._envelope:
            for name in self._envelope.with_rest:  # what else the payload's column holds
                self.types[f"source_{getattr(layout, name)}"] = "json"

        self.db = private_database(file)
        names = [*COLUMNS, *self.types]
        position = column(names[0], self.db.position_type, primary_key=True)
        self.table = self.db.create("events", position, *map(column, names[1:]))
        self._loader = Loader(self.db, "events", names)
        payloads = "jsonb" if store.columns[layout.data].type == "jsonb" else "json"
        self.types |= {"data": payloads, "metadata": payloads}

        columns = store.columns | store.derived
        time_type = columns[layout.recorded_at].type if layout.recorded_at else ""
        self._respells_time = store.db.typed_columns and time_type.startswith(("timestamp", "date"))
        self._keeps_sequences = bool(layout.sequence and not columns[layout.sequence].nullable)
        self._last_sequences: dict[str, tuple[int, bool]] = {}  # and whether a row of the stream has had none
        self._digests: dict[str, str] = {}
        self._position = 0
        self.count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def add(self, raw: Row, row: Row) -> None:
        """Add the unpacked row that a raw one becomes."""
        self._position = self._position + 1 if raw.position is None else raw.position
        sequence = raw.sequence if self._keeps_sequences else self._sequence_for(raw)
        time = row.recorded_at
        if self._respells_time and str(time)[:1].isdigit():  # not "infinity"
            time = (instant(time) or time).isoformat()
        extra: Any = raw.extra
        if self._envelope:
            extra = [*extra, *(rest and rest.decode() for rest in self._envelope.rest(raw).values())]
        values = self._position, row.stream_id, sequence, row.type, row.version, row.data, row.metadata, time
        self._loader.add((*values, *extra), len(row.data))
        self.count += 1

    def _sequence_for(self, raw: Row) -> int:
        """A row without a sequence comes right after its stream's last. A later one's own may then be taken."""
        last, has_had_none = self._last_sequences.get(raw.stream_id, (0, False))
        sequence = last + 1 if raw.sequence is None else raw.sequence
        if has_had_none:
            sequence = max(sequence, last + 1)
        self._last_sequences[raw.stream_id] = sequence, has_had_none or raw.sequence is None
        return int(sequence)

    def flush(self) -> None:
        """Write the rows that are waiting."""
        self._loader.flush()

    def fill(self, reader: Reader) -> Findings:
        """Stage every event of a store, read at one moment. Returns those that cannot be unpacked."""
        source = reader.source
        accepted = {entry.digest for entry in Accepted.read(reader.project.config.root).events}
        findings = Findings()
        with source.db.snapshot(), self.db.transaction(), progress("Reading", source.count()) as advance:
            for raw in source.rows(source.partition(EVERYTHING, log_order=True, extra=self.extra)):
                is_accepted = bool(accepted) and event_digest(raw) in accepted
                try:
                    row = reader.unpack(raw)
                except Fault as fault:
                    row = raw
                    if not is_accepted:
                        findings.add(fault.code, fault.message, **raw.where)
                if is_accepted:
                    self._digests[event_digest(row)] = event_digest(raw)
                self.add(raw, row)
                advance(1)
            self.flush()
        return findings

    def as_store(self) -> Source:
        """Return what is staged as a store of its own, which can be rewritten."""
        own = self._layout
        event_id = _staged_name(own.event_id) if own.event_id and own.event_id in self.extra else None
        layout = Layout(event_id=event_id, ignore=own.ignore + own.understood, digests=tuple(self._digests.items()))
        self.db.create_index("by_stream", self.table.c.stream_id, self.table.c.sequence)
        return Source(self.db, layout)


def _further_columns(store: Source) -> list[str]:
    layout = store.layout
    mapped = {layout.position, layout.sequence, layout.type, layout.version, layout.data, layout.metadata}
    mapped.add(layout.recorded_at)
    if len(layout.stream_id) == 1:
        mapped.update(layout.stream_id)
    return [name for name in store.columns if name not in mapped and not name.startswith(ORDER)]


def _staged_name(name: str) -> str:
    return f"source_{name}" if name.lower() in COLUMNS else name


def _portable_type(store: Source, name: str) -> str:
    described = store.columns[name]
    return "json" if described.type == JSON_TEXT else store.db.portable_type(store.layout.table, described)
