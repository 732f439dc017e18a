"""`wb copy`: a store's events into a new store of the default layout.

They are staged in a private SQLite file first, so a finding leaves the destination untouched.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Row, instant
from workbench.findings import Fault, counted, refuse
from workbench.migration.planner import derived_id, require_rewritable
from workbench.migration.sealing import Sealer, commit_keys
from workbench.privacy.keys import NewKeys
from workbench.project import Project
from workbench.replay.loop import Loop, Track
from workbench.replay.showing import LEFT_OUT, NOTHING_CHECKED, STANDARD_COUNTS, start_report
from workbench.report import Report
from workbench.stores.database import Database, connect
from workbench.stores.destination import is_same_store, require_vacant, transfer
from workbench.stores.jsonl import COLUMNS
from workbench.stores.opening import private_folder
from workbench.stores.scratch import require_disk
from workbench.stores.store import EVERYTHING, Store, View
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.upcasting.run import Run
from workbench.workers.progress import progress


def copy(
    project: Project, destination: str, *, upcast: bool = False, show_values: bool = False, view: View | None = None
) -> Report:
    """From `view`, or else from the project's store."""
    if upcast:
        refuse(project.faults())
    require_vacant(destination)
    if not view and is_same_store(destination, project.config.required_store()):
        raise WorkbenchError("The destination is the store itself. Name a new one.")
    with view.open() if view else project.open_store() as source, private_folder() as folder:
        if source.layout.encrypted:
            raise WorkbenchError("This store is encrypted, and a copy in the default layout would be in the clear.")
        require_disk(tempfile.gettempdir(), source.db.size(source.layout.table))
        # Archived events travel with the column that says so.
        archived = source.layout.archived
        store = Store(source.db, replace_fields(source.layout, archived=None))
        store.log_file = source.log_file
        store.pin()
        Path(folder, "staged.db").touch()
        with connect(f"{folder}/staged.db", writable=True) as staged:
            staging = Staging(store, staged, renumber=upcast)
            with staged.transaction(), progress("Reading", store.count()) as staging.advance:
                report = _upcast(project, store, staging, show_values) if upcast else _as_stored(store, staging)
                staging.flush()
            if not report.ok:
                report.summary = f"Refused, with {counted(len(report.findings), 'finding')}. Nothing was written."
                return report
            jsonb = store.columns[store.layout.data].type == "jsonb"
            types = staging.extra_types | dict.fromkeys(("data", "metadata"), "jsonb" if jsonb else "json")
            with progress("Copying", staging.count) as advance:
                shown = transfer(staged, destination, types, advance)
    report.counts["events_written"] = staging.count
    report.summary = f"Copied {counted(staging.count, 'event')} to {shown}, and read them back."
    if archived:
        report.notes.append(
            f'To leave archived events out of replays there, set `archived = "{archived}"` under [layout].'
        )
    return report


class Staging:
    """Takes rows in the log's order, and numbers them."""

    def __init__(self, store: Store, db: Database, renumber: bool, further_columns: bool = True) -> None:
        layout, self.db, self.renumber = store.layout, db, renumber
        mapped = {layout.position, layout.sequence, layout.type, layout.version, layout.data, layout.metadata}
        mapped |= {layout.recorded_at, *(layout.stream_id if len(layout.stream_id) == 1 else ())}
        further = [name for name in store.columns if name not in mapped]
        self.extras, self.left_out = (further, []) if further_columns else ([], further)
        self.extra_types = {
            f"source_{name}" if name.lower() in COLUMNS else name: (
                "json"
                if store.columns[name].type == "jsontext"
                else store.db.type_on_postgres(layout.table, store.columns[name])
            )
            for name in self.extras
        }
        self.event_id = self.extras.index(layout.event_id) if layout.event_id in self.extras else None
        self.respell_time = store.db.engine == "PostgreSQL"  # which prints "2024-01-01 12:00:00+00"
        db.run("PRAGMA synchronous = OFF")
        others = db.quoted([*COLUMNS[1:], *self.extra_types])
        db.run(f"CREATE TABLE events (position INTEGER PRIMARY KEY, {others})")
        self.advance: Callable[[int], None]
        self.count = self.position = 0
        self.shifts: dict[str, int] = {}
        self.batch: list[list[Any]] = []

    def add(self, raw: Row, rows: list[Row]) -> None:
        """`rows` are what the stored row `raw` becomes."""
        shift = self.shifts.get(raw.stream_id, 0)
        if raw.sequence is None or len(rows) != 1:
            self.shifts[raw.stream_id] = shift + len(rows) - (raw.sequence is not None)
        for part, row in enumerate(rows):
            keeps_position = raw.position is not None and not self.renumber
            self.position = (raw.position or 0) if keeps_position else max(raw.position or 0, self.position + 1)
            sequence = (1 if raw.sequence is None else raw.sequence) + shift + part
            time = instant(row.recorded_at) if self.respell_time else None
            extras = list(row.id or ())
            if part and self.event_id is not None:
                extras[self.event_id] = derived_id(extras[self.event_id], raw.kind, part)
            numbers = [self.position, row.stream_id, sequence]
            recorded_at = time.isoformat() if time else row.recorded_at
            self.batch.append([*numbers, row.type, row.version, row.data, row.metadata, recorded_at, *extras])
        if len(self.batch) >= 1000:
            self.flush()

    def flush(self) -> None:
        self.db.load("events", [*COLUMNS, *self.extra_types], self.batch)
        self.count += len(self.batch)
        self.advance(len(self.batch))
        self.batch = []


def _upcast(project: Project, store: Store, staging: Staging, show_values: bool) -> Report:
    loop = Loop(project, store, Run(project.chain, project.decode), show_values=show_values)
    loop.decoder = loop.decoder or replace  # a copy, so that the row stays as its columns hold it

    new_keys = NewKeys()
    sealer = Sealer(loop, new_keys) if project.config.keys else None

    def on_row(raw: Row, out: list[Row] | None, track: Track) -> None:
        if sealer and out is not None:
            out = sealer.seal(raw, out, track)
        if out is None or (len(out) == 1 and out[0] is track.stored):
            row = _decoded(store, raw)  # and not decrypted
            staging.add(raw, [replace(row, version=out[0].version) if out and raw.version == BY_SHAPE else row])
        else:
            require_rewritable(track.stored, out)
            staging.add(raw, out)

    loop.on_row = on_row
    report = start_report(
        "copy", project, store, EVERYTHING, loop.play(EVERYTHING, log_order=True, also=staging.extras)
    )
    if sealer and report.ok:
        commit_keys(project, new_keys, sealer.keyring.new_subjects)
    return report


def _as_stored(store: Store, staging: Staging) -> Report:
    for raw in store.rows(log_order=True, also=staging.extras):
        staging.add(raw, [_decoded(store, raw)])
    staging.flush()
    report = Report("copy", "", dict.fromkeys(STANDARD_COUNTS, 0))
    streams = staging.db.one("SELECT count(DISTINCT stream_id) FROM events")
    report.counts |= {"events_read": staging.count, "streams": streams}
    if not staging.count:
        report.findings.add(NOTHING_CHECKED, f"There are no events in {store.shown}.")
    if left_out := store.count_left_out():
        report.counts["events_left_out"] = left_out
        report.notes.append(LEFT_OUT.format(left_out))
    return report


def _decoded(store: Store, raw: Row) -> Row:
    decoder = store.layout.decoder()
    try:
        return decoder(raw) if decoder else raw
    except (ValueError, RecursionError):
        raise Fault(UNREADABLE_PAYLOAD, f"The {raw.type} at position {raw.position} cannot be decoded.") from None
