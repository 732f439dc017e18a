"""Giving a repair the rows that cannot be read. Each part that cannot is given as its bytes."""

import gzip
from typing import Any

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Event, Row, instant
from workbench.json_values import codec
from workbench.replay.reader import Reader, StoredEvent
from workbench.stores.envelope import GZIP, unwrapped
from workbench.stores.layout import Layout
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.upcasting.kinds import fitting_kinds


def unreadable_parts(row: Row) -> dict[str, bytes]:
    """Return the bytes of each part of an unpacked row that cannot be read, by its name in an `Event`."""
    parts = {}
    if codec.why_unreadable(row.data):
        parts["data"] = row.data
    if row.metadata and codec.why_unreadable(row.metadata):
        parts["metadata"] = row.metadata
    try:
        instant(row.recorded_at)
    except ValueError:
        parts["recorded_at"] = row.recorded_at if type(row.recorded_at) is bytes else str(row.recorded_at).encode()
    return parts


def readable_rest(row: Row) -> Row:
    """Return a row without the parts that cannot be read."""
    empty: dict[str, Any] = {"data": b"null", "metadata": None, "recorded_at": None}
    return replace(row, **{part: empty[part] for part in unreadable_parts(row)})


def as_event_with_bytes(row: Row, decode: codec.Decode) -> Event:
    """Return any row as an event."""
    rest = readable_rest(row)
    return replace(rest.as_event(decode(rest.data), decode), **unreadable_parts(row))


def salvaged(reader: Reader, stored: StoredEvent) -> Row | None:
    """Return the row to give for an event that no step could be given, or None if it is not for being unreadable."""
    layout = reader.source.layout
    if stored.fault and stored.fault.code is not UNREADABLE_PAYLOAD:
        return None
    if stored.fault and not layout.unwraps:
        return _at_current_version(reader, replace(stored.row, data=stored.at_rest.data))
    blank = blanked(reader, stored)
    if blank.fault:
        return None
    row = replace(blank.row, **_lost_fields(layout, stored.raw)) if stored.fault else stored.row
    broken = unreadable_parts(row)
    if not broken:
        return None if row.type else row
    if layout.version or blank.at_rest.version not in (None, BY_SHAPE, layout.default_version):
        return row
    return _at_current_version(reader, row) if "data" in broken else _at_version_of_shape(reader, row)


def blanked(reader: Reader, stored: StoredEvent) -> StoredEvent:
    """Return the event with an empty object in each column that cannot be read, for new rows to be packed like it."""
    broken = _broken_columns(stored.raw) if reader.source.layout.unwraps else {}
    if stored.row.type and not broken:
        return stored
    blanks: dict[str, Any] = {part: _blank_like(text) for part, text in broken.items()}
    return reader.stored_event(replace(stored.raw, **blanks), needs_type=False)


def _at_current_version(reader: Reader, row: Row) -> Row:
    current = reader.project.chain.current(row.type)
    return replace(row, version=current.version if current else 1)


def _at_version_of_shape(reader: Reader, row: Row) -> Row:
    """The version lay in metadata that cannot be read. Unless the payload tells it, the repair must."""
    if not reader.catalog.versions(row.type):
        return row
    fitting = fitting_kinds(reader.catalog, row)
    return replace(row, version=fitting[0].version if len(fitting) == 1 else BY_SHAPE)


def _lost_fields(layout: Layout, raw: Row) -> dict[str, Any]:
    """Where one column holds the payload, the metadata and the time, the repair must give each of them anew."""
    columns = _broken_columns(raw)
    places = layout.envelope.places if layout.envelope else ()
    inside = [place for place in places if place.column in columns and place.field not in ("type", "version")]
    return columns | {place.field: columns[place.column] for place in inside}


def _broken_columns(raw: Row) -> dict[str, Any]:
    columns = {"data": raw.data, "metadata": raw.metadata} if raw.metadata else {"data": raw.data}
    broken = {}
    for part, text in columns.items():
        try:
            inner = unwrapped(text)
        except ValueError:
            inner = text
        if codec.why_unreadable(inner):
            broken[part] = inner
    return broken


def _blank_like(text: bytes) -> bytes:
    return gzip.compress(b"{}", mtime=0) if text.startswith(GZIP) else b"{}"
