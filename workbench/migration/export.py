"""Exporting what a migration has changed, from its undo tables."""

import base64
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from workbench.events import BY_SHAPE, Row
from workbench.files.modes import open_privately
from workbench.json_values import codec
from workbench.migration.history import Record
from workbench.migration.undo import Undo
from workbench.stores.source import Source


def export_events(store: Source, record: Record, path: Path) -> None:
    """Write a line for each stored event that a migration has changed: before, and after."""
    _write(path, ({"before": old, "after": new} for old, new in _before_and_after(store, record)))


def export_map(store: Source, record: Record, path: Path) -> None:
    """Write a line for each event whose numbers changed. `new` is empty if it was dropped or merged away."""

    def numbers(event: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
        moved = {"stream_id": event["stream_id"]} if event["stream_id"] != old["stream_id"] else {}
        return {"position": event["position"], "sequence": event["sequence"], **moved}

    lines = (
        {"stream_id": old["stream_id"], "old": numbers(old, old), "new": [numbers(part, old) for part in new]}
        for old, new in _before_and_after(store, record)
    )
    _write(path, (line for line in lines if line["new"] != [line["old"]]))


def export_rows(rows: Iterable[Row], path: Path) -> None:
    """Write unpacked rows as a JSON Lines log, which can be read as a store."""
    _write(path, map(_as_json, rows))


def _before_and_after(store: Source, record: Record) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    for original, written in Undo(store, record).originals_and_written():
        yield _as_json(original), list(map(_as_json, written))


def _as_json(row: Row) -> dict[str, Any]:
    """Show a raw row. What is encrypted stays so."""
    fields = msgspec.structs.asdict(row)
    for name in ("data", "metadata"):
        if text := fields[name]:
            unreadable = codec.why_unreadable(text)
            fields[name] = {"base64": base64.b64encode(text).decode()} if unreadable else codec.decode(text)
    return {name: value for name, value in fields.items() if name != "extra" and (name, value) != ("version", BY_SHAPE)}


def _write(path: Path, lines: Iterable[dict[str, Any]]) -> None:
    with open(path, "wb", opener=open_privately) as file:
        file.writelines(codec.encode(line) + b"\n" for line in lines)
