"""JSON Lines logs. They are read by indexing them into a private SQLite file, so that there is one reader."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError, did_you_mean
from workbench.stores.database import Database, connect
from workbench.stores.mapping import UnknownLayout
from workbench.text_files import numbered_lines

COLUMNS = ("position", "stream_id", "sequence", "type", "version", "data", "metadata", "recorded_at")
_NULL = msgspec.Raw(b"null")
_KEYS: list[Any] = [
    ("stream_id", str | int),
    ("type", str),
    ("data", msgspec.Raw),
    ("position", int | None, None),
    ("sequence", int | None, None),
    ("version", int | float | str | None, None),
    ("metadata", msgspec.Raw, _NULL),
    ("recorded_at", str | int | float | None, None),
]
_any_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def is_log_file(location: str) -> bool:
    return "://" not in location and location.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def index_log(path: Path, index: Path, renamed: dict[str, str]) -> None:
    """`renamed` gives the file's own key for any of the default columns."""
    index.touch()
    with connect(str(index), writable=True) as db:
        db.run("PRAGMA journal_mode = MEMORY")
        db.run("PRAGMA synchronous = OFF")
        db.run(
            "CREATE TABLE events (position INTEGER PRIMARY KEY ON CONFLICT IGNORE, stream_id TEXT, sequence INTEGER, "
            "type TEXT, version, data TEXT, metadata TEXT, recorded_at)"
        )
        with db.transaction():
            _Indexer(db, path, renamed).run()
            db.run("CREATE INDEX by_stream ON events (stream_id, sequence)")


class _Indexer:
    def __init__(self, db: Database, path: Path, renamed: dict[str, str]) -> None:
        self.db, self.path = db, path
        self.known = [renamed.get(name, name) for name in COLUMNS]
        self.decode_exactly: Callable[[str], Any]
        self.decode_exactly, self.decode = (
            msgspec.json.Decoder(msgspec.defstruct("Line", _KEYS, rename=renamed, forbid_unknown_fields=exact)).decode
            for exact in (True, False)
        )
        self.extra: dict[str, bool] = {}  # other keys, and whether each is kept as JSON

    def run(self) -> None:
        batch: list[tuple[Any, ...]] = []
        others: dict[str, msgspec.Raw]
        position, sequences = 0, dict[str, int]()
        for number, line in numbered_lines(self.path):
            try:
                event, others = self.decode_exactly(line), {}
            except (ValueError, RecursionError):
                event, others = self._with_other_keys(number, line)
            if len(batch) >= 1000 or not others.keys() <= self.extra.keys():
                self._flush(batch, number)
                self._add_columns(others)
            stream_id = str(event.stream_id)
            position = position + 1 if event.position is None else event.position
            sequence = sequences.get(stream_id, 0) + 1 if event.sequence is None else event.sequence
            sequences[stream_id] = sequence
            metadata = None if event.metadata == _NULL else str(event.metadata, "utf-8")
            row = (position, stream_id, sequence, event.type, event.version, str(event.data, "utf-8"), metadata)
            extra = [_column_value(others.get(key), as_json) for key, as_json in self.extra.items()]
            batch.append((*row, event.recorded_at, *extra))
        if batch:
            self._flush(batch, number)

    def _with_other_keys(self, number: int, line: str) -> tuple[Any, dict[str, msgspec.Raw]]:
        others = {}
        try:
            others = {key: raw for key, raw in _any_keys(line).items() if key not in self.known}
            return self.decode(line), others
        except (ValueError, RecursionError) as error:
            missing = str(error).partition("required field `")[2].rstrip("`")
            hint = did_you_mean(missing, others) + " Map other keys under [layout]." if missing else ""
            fix = hint or " Each line must be one whole event, as a JSON object."
            kind = UnknownLayout if missing and number == 1 else WorkbenchError
            raise kind(f"{self.path}:{number}: {error}.{fix}") from None

    def _add_columns(self, others: dict[str, msgspec.Raw]) -> None:
        for key in [key for key in others if key not in self.extra]:
            self.extra[key] = not bytes(others[key]).startswith(b'"')
            self.db.run(f"ALTER TABLE events ADD {self.db.quote(key)} {'JSONTEXT' if self.extra[key] else 'TEXT'}")

    def _flush(self, batch: list[tuple[Any, ...]], number: int) -> None:
        before = self.db.driver.total_changes
        try:
            self.db.load("events", [*COLUMNS, *self.extra], batch)
        except OverflowError:
            raise WorkbenchError(f"{self.path}: by line {number}, a position or sequence is past 64 bits.") from None
        if self.db.driver.total_changes - before < len(batch):
            raise WorkbenchError(f"{self.path}: by line {number}, two events have the same `position`.")
        batch.clear()


def _column_value(raw: msgspec.Raw | None, as_json: bool) -> str | None:
    if raw is None or raw == _NULL:
        return None
    text = str(raw, "utf-8")
    return json.loads(text) if text.startswith('"') and not as_json else text
