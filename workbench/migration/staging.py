"""Staging a copy's events in a private file, so that a finding leaves the destination untouched."""

from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Row, instant
from workbench.migration.encrypt import Encrypter
from workbench.migration.planner import derived_id, rows_to_write
from workbench.replay.observer import Change, Observer, StreamState
from workbench.stores.logs.index import JSON_TEXT
from workbench.stores.logs.lines import COLUMNS, ORDER
from workbench.stores.source import Source
from workbench.stores.sql.database import Loader
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column


class Staging:
    """Takes rows in the log's order, numbers them, and keeps them in a table `events` of the default layout."""

    def __init__(self, store: Source, file: str, renumber: bool, further_columns: bool = True) -> None:
        layout, self._renumber = store.layout, renumber
        mapped = {layout.position, layout.sequence, layout.type, layout.version, layout.data, layout.metadata}
        mapped |= {layout.recorded_at, *(layout.stream_id if len(layout.stream_id) == 1 else ())}
        further = [name for name in store.columns if name not in mapped and not name.startswith(ORDER)]
        self._envelope = layout.envelope if further_columns else None
        self.extra, self.left_out = (further, []) if further_columns else ([], further)
        self.types = {
            f"source_{it.name}" if it.name.lower() in COLUMNS else it.name: (
                "json" if it.type == JSON_TEXT else store.db.portable_type(layout.table, it)
            )
            for it in map(store.columns.__getitem__, self.extra)
        }
        for name in self._envelope.with_rest if self._envelope else ():  # what else the payload's column holds
            self.types[f"source_{getattr(layout, name)}"] = "json"
        self._event_id = self.extra.index(layout.event_id) if layout.event_id in self.extra else None
        time_type = (store.columns | store.derived)[layout.recorded_at].type if layout.recorded_at else ""
        self._respell_time = store.db.typed_columns and time_type.startswith(("timestamp", "date"))
        self.db, names = private_database(file), [*COLUMNS, *self.types]
        self.table = self.db.create(
            "events", column(names[0], self.db.position_type, primary_key=True), *map(column, names[1:])
        )
        self.types |= dict.fromkeys(
            ("data", "metadata"), "jsonb" if store.columns[layout.data].type == "jsonb" else "json"
        )
        self._loader = Loader(self.db, "events", names)
        self.count = self._position = 0
        self.renumbered = False
        # For each stream that may need it: its last sequence, its shift, and whether a row had no sequence.
        self._streams: dict[str, tuple[int, int, bool]] = {}
        self._keeps_sequences = not renumber and bool(
            layout.sequence and not (store.columns | store.derived)[layout.sequence].nullable
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def add(self, raw: Row, rows: list[Row]) -> None:
        """Add the rows that a raw row becomes. One without a sequence comes right after its stream's last."""
        last, shift, numbered_here = self._streams.get(raw.stream_id, (0, 0, False))
        first = last + 1 if raw.sequence is None else raw.sequence + shift
        if numbered_here:  # so this row's own sequence may be taken
            first = max(first, last + 1)
        if not self._keeps_sequences:
            self._streams[raw.stream_id] = (
                first + len(rows) - 1,
                shift + len(rows) - 1,
                numbered_here or raw.sequence is None,
            )
        for part, row in enumerate(rows):
            keeps_position = raw.position is not None and not self._renumber
            self._position = (raw.position or 0) if keeps_position else max(raw.position or 0, self._position + 1)
            time = row.recorded_at
            if self._respell_time and str(time)[:1].isdigit():  # not "infinity"
                time = (instant(time) or time).isoformat()
            extra = (
                [*raw.extra, *(it and it.decode() for it in self._envelope.rest(raw).values())]
                if self._envelope
                else list(raw.extra)
            )
            if part and self._event_id is not None:
                extra[self._event_id] = derived_id(extra[self._event_id], raw.kind, part)
            values = (self._position, row.stream_id, first + part, row.type, row.version, row.data, row.metadata, time)
            self._loader.add((*values, *extra), len(row.data))
        self.count += len(rows)
        self.renumbered |= len(rows) != 1

    def flush(self) -> None:
        """Write the rows that are waiting."""
        self._loader.flush()


class StageChanges(Observer[None]):
    """Stages what each stored event becomes."""

    def __init__(self, staging: Staging, encrypter: Encrypter | None, advance: Callable[[int], None]) -> None:
        self._staging, self._encrypter, self._advance = staging, encrypter, advance

    def on_change(self, change: Change, stream: StreamState) -> None:
        stored, rows = change.stored, rows_to_write(change, stream, self._encrypter)
        if rows is None:
            told_by_shape = stored.raw.version == BY_SHAPE and change.outcome != "skipped"
            rows = [replace(stored.at_rest, version=stored.row.version) if told_by_shape else stored.at_rest]
        self._staging.add(stored.raw, rows)
        self._advance(1)
