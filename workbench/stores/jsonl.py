"""JSON Lines logs. They are indexed into a private database, so that they are read like any other store."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import nanoseconds
from workbench.json_values.codec import why_unreadable
from workbench.settings import LayoutSettings
from workbench.stores.mapping import UnknownLayout
from workbench.stores.markers import marker_for
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database, Loader, Rejected
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column
from workbench.text_files import numbered_lines

COLUMNS = ("position", "stream_id", "sequence", "type", "version", "data", "metadata", "recorded_at")
JSON_TEXT = "jsontext"  # the type of a further column whose values are JSON
_NULL = msgspec.Raw(b"null")
_KEYS: list[Any] = [
    ("stream_id", str | int),
    ("type", str),
    ("data", msgspec.Raw, _NULL),
    ("position", int | None, None),
    ("sequence", int | None, None),
    ("version", int | float | str | None, None),
    ("metadata", msgspec.Raw, _NULL),
    ("recorded_at", str | int | float | None, None),
]
_any_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def is_log_file(location: str) -> bool:
    """Tell whether a location names a JSON Lines file."""
    return "://" not in location and location.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def index_log(log: Path, index: str, settings: LayoutSettings) -> LayoutSettings:
    """Index a log file into a table with the default columns, and return the settings that apply to that."""
    renamed = {key: name for key, name in settings.given.items() if key in COLUMNS and name}
    if not all(isinstance(name, str) for name in renamed.values()):
        raise WorkbenchError("[layout]: for a JSON Lines log, each column is one key of a line.")
    if marker_for(renamed.get("version", "")):
        del renamed["version"]
    with private_database(index) as db, db.transaction():
        lines = _Indexer(db, log, renamed)
        lines.load()
        # After another column of `order`, the lines break ties, and so must still be read in the right direction.
        by_line, direction = settings.order in ("position", ("position",)), lines.direction
        if not (lines.positioned or by_line) and (direction.falls if settings.order else direction.newest_first(log)):
            _reverse(db, lines.table)
        if not settings.order:
            _number_streams(db, lines.table)
        db.create_index("by_stream", lines.table.c.stream_id, lines.table.c.sequence)
    changes: dict[str, Any] = dict.fromkeys((*renamed, "table", "event_id", "heads", "snapshots", "checkpoints"))
    if settings.order:
        order = [settings.order] if isinstance(settings.order, str) else settings.order
        columns = {name: key for key, name in renamed.items()}
        changes |= {"position": "", "order": tuple(columns.get(name, name) for name in order)}
    return msgspec.structs.replace(settings, **changes)


class _Indexer:
    def __init__(self, db: Database, path: Path, renamed: dict[str, str]) -> None:
        self.db, self.path = db, path
        self.keys = {name: renamed.get(name, name) for name in COLUMNS}
        self.decode_exactly: Any
        self.decode_exactly, self.decode = (
            msgspec.json.Decoder(msgspec.defstruct("Line", _KEYS, rename=renamed, forbid_unknown_fields=exact)).decode
            for exact in (True, False)
        )
        types = ("text", "integer", "text", "", "text", "text", "")
        self.table = db.create(
            "events", column("position", "integer", primary_key=True), *map(column, COLUMNS[1:], types)
        )
        self.further: dict[str, bool] = {}  # other keys, and whether each is kept as JSON
        self.positioned, self.direction = False, _Direction()

    def load(self) -> None:
        loader, position, any_data, number = Loader(self.db, "events", COLUMNS), 0, False, 0
        try:
            for number, line in numbered_lines(self.path):
                try:
                    event, others = self.decode_exactly(line), dict[str, msgspec.Raw]()
                except (ValueError, RecursionError):
                    event, others = self._with_other_keys(number, line)
                if not others.keys() <= self.further.keys():
                    loader.flush()
                    loader = self._add_columns(others)
                self.positioned |= event.position is not None
                if not self.positioned:
                    self.direction.add(event)
                any_data |= event.data is not _NULL
                position = position + 1 if event.position is None else event.position
                metadata = None if event.metadata == _NULL else str(event.metadata, "utf-8")
                row = (position, str(event.stream_id), event.sequence, event.type, event.version)
                further = [_column_value(others.get(key), as_json) for key, as_json in self.further.items()]
                loader.add((*row, str(event.data, "utf-8"), metadata, event.recorded_at, *further), len(line))
            loader.flush()
        except OverflowError:
            raise WorkbenchError(f"{self.path}: by line {number}, a position or sequence is past 64 bits.") from None
        except Rejected:
            raise WorkbenchError(f"{self.path}: by line {number}, two events have the same `position`.") from None
        if self.further and not any_data:
            hint = did_you_mean(self.keys["data"], self.further)
            raise UnknownLayout(f"{self.path}: no line has `{self.keys['data']}`.{hint}", "Map the key under [layout].")

    def _with_other_keys(self, number: int, line: str) -> tuple[Any, dict[str, msgspec.Raw]]:
        others = {}
        try:
            others = {key: raw for key, raw in _any_keys(line).items() if key not in self.keys.values()}
            return self.decode(line), others
        except (ValueError, RecursionError) as error:
            problem = f"{self.path}:{number}: {error}."
            if missing := str(error).partition("required field `")[2].rstrip("`"):
                unknown = UnknownLayout(problem + did_you_mean(missing, others), "Map other keys under [layout].")
                raise unknown if number == 1 else WorkbenchError(str(unknown)) from None
            problem += f" It {reason}." if (reason := why_unreadable(line.encode())) else ""
            raise WorkbenchError(f"{problem} Each line must be one whole event, as a JSON object.") from None

    def _add_columns(self, others: dict[str, msgspec.Raw]) -> Loader:
        for key in [key for key in others if key not in self.further]:
            self.further[key] = not bytes(others[key]).startswith(b'"')
            self.db.add_column(self.table, column(key, JSON_TEXT if self.further[key] else "text"))
        return Loader(self.db, "events", [*COLUMNS, *self.further])


class _Direction:
    """Tells which way a file without positions runs, by counting its steps forward and back."""

    def __init__(self) -> None:
        self._steps = Counter[tuple[str, str]]()  # by what was compared, and which way it went
        self._longest_fall = 0.0  # in seconds, within a stream
        self._last: dict[tuple[str, Any], Any] = {}

    def add(self, event: Any) -> None:
        time = None
        with suppress(ValueError):
            time = nanoseconds(event.recorded_at)
        self._note("log", None, time)
        if event.sequence is None:
            self._note("time", event.stream_id, time)
        else:
            self._note("sequence", event.stream_id, event.sequence)

    def _note(self, what: str, stream_id: Any, value: Any) -> None:
        if value is not None:
            before, self._last[what, stream_id] = self._last.get((what, stream_id)), value
            if before is not None:
                self._steps[what, "down" if value < before else "up" if value > before else "tie"] += 1
                self._longest_fall = max(self._longest_fall, (before - value) / 1e9 if what == "time" else 0)

    @property
    def falls(self) -> bool:
        """Whether the file mostly runs backwards, by the best evidence that it has."""
        steps = self._steps
        what = next((it for it in ("sequence", "time") if steps[it, "down"] or steps[it, "up"]), "log")
        return steps[what, "down"] > steps[what, "up"]

    def newest_first(self, path: Path) -> bool:
        """Tell whether to read the file from its end. Raises an error if its streams could be in another order."""
        steps = self._steps
        if steps["sequence", "down"] or steps["sequence", "up"]:
            return self.falls
        if steps["log", "down"] and not steps["log", "up"]:
            # One small step back may be a clock's, and ties leave open which way each stream runs.
            if steps["time", "down"] > 1 or self._longest_fall > 5 or not (self._longest_fall or steps["time", "tie"]):
                return True
        elif steps["time", "down"] <= steps["time", "up"] and self._longest_fall <= 3600:
            return False
        raise WorkbenchError(
            f"{path} has no `position` and no `sequence`, and some of its times run backwards. "
            'Under [layout], set `order = ["recorded_at", "position"]` to read it by time, '
            'or `order = "position"` to read it line by line.'
        )


def _reverse(db: Database, events: "sa.Table") -> None:
    count = db.count(events)
    db.run(events.update().values(position=-events.c.position))  # or a row would meet one that has yet to move
    db.run(events.update().values(position=events.c.position + count + 1))


def _number_streams(db: Database, events: "sa.Table") -> None:
    """Give sequences to each stream that has none."""
    if db.any(events, events.c.sequence.is_(None)):
        number = sa.func.row_number().over(partition_by=events.c.stream_id, order_by=events.c.position)
        unnumbered = events.c.stream_id.not_in(
            sa.select(events.c.stream_id).where(events.c.sequence.is_not(None)).correlate(None)
        )
        new = sa.select(events.c.position, number.label("sequence")).where(unnumbered).subquery()
        db.run(events.update().values(sequence=new.c.sequence).where(events.c.position == new.c.position))


def _column_value(raw: msgspec.Raw | None, as_json: bool) -> str | None:
    if raw is None or raw == _NULL:
        return None
    text = str(raw, "utf-8")
    return json.loads(text) if text.startswith('"') and not as_json else text
