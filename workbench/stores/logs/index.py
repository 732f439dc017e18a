"""Log files are indexed into a private database, so that they are read like any other store."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError, did_you_mean
from workbench.files.csv_files import is_csv
from workbench.files.text_files import numbered_lines
from workbench.json_values import codec
from workbench.settings import CsvSettings, LayoutSettings
from workbench.stores.layout import Layout
from workbench.stores.layout_keys import configured
from workbench.stores.layouts.described import Described, logic_of
from workbench.stores.layouts.exports import Export
from workbench.stores.logs.csv_log import CsvLog
from workbench.stores.logs.direction import Direction
from workbench.stores.logs.lines import COLUMNS, ORDER, LineMapper, json_lines, not_an_event, recognize_export
from workbench.stores.mapping import UnknownLayout
from workbench.stores.ordering import log_key, require_known_order, sorts_as
from workbench.stores.places import with_places
from workbench.stores.source import LINES_LEFT_OUT
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database, Loader, Rejected
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column
from workbench.stores.table import EventTable

JSON_TEXT = "jsontext"  # the type of a further column whose values are JSON
_OF_LINES_LEFT_OUT = ("line", "stream_id", "sequence")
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


def index_log(log: Path, index: str, settings: LayoutSettings, csv: CsvSettings) -> Layout:
    """Index a log file into a table with the default columns, and return the layout of that."""
    if settings.joins:
        raise WorkbenchError("[layout]: a log file has no tables to join.")

    given = settings.given  # the user's own keys, without those of an export's description
    description = None
    if is_csv(log.name):
        table = CsvLog(log, settings, csv)
        settings = table.layout
        lines = table.lines()
    else:
        first_lines = (line for _, line in islice(json_lines(log), 20))
        description, settings = recognize_export(first_lines, settings)
        lines = json_lines(log)
    export_class = logic_of(description, Export) if description else Export
    export = export_class(given)
    mapper = LineMapper(log, settings, export)

    with private_database(index) as db, db.transaction():
        indexer = _Indexer(db, log)
        indexer.load(_mapped(db, mapper, lines) if _needs_mapping(log, settings) else numbered_lines(log))

        _require_payloads(indexer, settings)
        if "event_id" in indexer.further and settings.event_id:
            _require_no_repeats(db, db.table("events"), log)
        if given.keys() & {"where", "exclude"}:
            _require_filtered_keys(indexer, mapper)

        _put_in_order(indexer, export.order(mapper.order))
        db.create_index("by_stream", indexer.table.c.stream_id, indexer.table.c.sequence)
        layout = _Export(framework=description.name) if description else Layout()
        return with_places(db, configured(layout, _settings_of_index(indexer, mapper, settings)))


def _needs_mapping(log: Path, settings: LayoutSettings) -> bool:
    mapping_keys = {*COLUMNS, "order", "where", "exclude", "event_id", "archived"}
    return is_csv(log.name) or bool(settings.given.keys() & mapping_keys)


def _require_payloads(indexer: "_Indexer", settings: LayoutSettings) -> None:
    if indexer.further and not indexer.any_data:
        key = settings.data or "data"
        problem = f"{indexer.path}: no line has `{key}`.{did_you_mean(key, indexer.further)}"
        raise UnknownLayout(problem, 'Map the key under [layout], or set `data = ""` if the other keys are it.')


def _require_filtered_keys(indexer: "_Indexer", mapper: LineMapper) -> None:
    """A name in `where` or `exclude` that no line has is probably misspelt."""
    if mapper.filter.unseen:
        name = min(mapper.filter.unseen)
        raise WorkbenchError(f"[layout]: no line of {indexer.path} has `{name}`.{did_you_mean(name, indexer.further)}")


def _settings_of_index(indexer: "_Indexer", mapper: LineMapper, settings: LayoutSettings) -> dict[str, Any]:
    """Return the keys of `[layout]` that still apply once the lines are in the default columns."""
    kept = {key: value for key, value in settings.given.items() if key in ("default_version", "ignore")}
    if mapper.marks_version or settings.version == "":
        kept["version"] = settings.version
    if "event_id" in indexer.further:
        kept["event_id"] = "event_id"
    if "archived" in indexer.further and settings.archived:
        kept["archived"] = "archived"
    return kept


class _Export(Described):
    """An export is only ever rewritten in copies."""

    def why_not_rewritable(self, renumbers: bool) -> str | None:
        return None


def _mapped(db: Database, mapper: LineMapper, lines: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, bytes]]:
    left_out = Loader(db, LINES_LEFT_OUT, _OF_LINES_LEFT_OUT)
    for number, line in lines:
        if mapped := mapper.mapped(number, line):
            yield number, mapped
        else:
            text = codec.encode(line)
            left_out.add([text, *mapper.place_of(line)], len(text))
    left_out.flush()


def _require_no_repeats(db: Database, events: "sa.Table", log: Path) -> None:
    key = [events.c.event_id, events.c.stream_id, events.c.type]
    if "source" in events.c:
        key.append(events.c.source)
    repeats = sa.select(sa.func.count()).where(key[0].is_not(None)).group_by(*key).having(sa.func.count() > 1)
    if count := db.count(repeats.subquery()):
        raise WorkbenchError(
            f"{log} holds {count:,} of its events more than once, by their ids, and a replay would count each time. "
            'Remove the repeats, or set `event_id = ""` under [layout].'
        )


def _put_in_order(indexer: "_Indexer", order: tuple[str, ...]) -> None:
    """Give the events the positions and sequences that they lack."""
    by_line = order == ("position",)
    if not (indexer.positioned or by_line):
        # After another column of `order`, the lines break ties, and so must still be read in the right direction.
        is_backwards = indexer.direction.falls if order else indexer.direction.newest_first(indexer.path)
        if is_backwards:
            _renumber(indexer.db, indexer.table, [indexer.table.c.position.desc()])
    if order and not by_line:
        _sort_by(indexer.db, order, indexer.path)
    _number_streams(indexer.db, indexer.table)


def _sort_by(db: Database, order: tuple[str, ...], log: Path) -> None:
    for name in order:
        if name not in db.columns("events"):
            raise WorkbenchError(f"[layout]: no line of {log} has `{name.removeprefix(ORDER)}`, for `order`.")
    store = EventTable(db, Layout(position=None, order=order))
    store = EventTable(db, replace(store.layout, sorts_as=tuple(sorts_as(store, name) for name in order)))
    require_known_order(store)
    _renumber(db, store.table, [*log_key(store), store.table.c.sequence])


def _line_decoder(forbid_other_keys: bool) -> Any:
    return msgspec.json.Decoder(msgspec.defstruct("Line", _KEYS, forbid_unknown_fields=forbid_other_keys)).decode


class _Indexer:
    """Loads lines with the default keys into the table `events`, which gets a column for each further key."""

    def __init__(self, db: Database, path: Path) -> None:
        self.db = db
        self.path = path
        self.decode_exactly = _line_decoder(forbid_other_keys=True)
        self.decode = _line_decoder(forbid_other_keys=False)
        db.create(LINES_LEFT_OUT, *map(column, _OF_LINES_LEFT_OUT))
        types = ("text", "integer", "text", "", "text", "text", "")
        self.table = db.create(
            "events", column("position", "integer", primary_key=True), *map(column, COLUMNS[1:], types)
        )
        self._names = list(COLUMNS)
        self.further: dict[str, bool] = {}  # other keys, and whether each is kept as JSON
        self.positioned = False
        self.any_data = False
        self.direction = Direction()

    def load(self, lines: Iterator[tuple[int, Any]]) -> None:
        loader = Loader(self.db, "events", COLUMNS)
        position = 0
        number = 0
        try:
            for number, line in lines:
                try:
                    event = self.decode_exactly(line)
                    others = dict[str, msgspec.Raw]()
                except (ValueError, RecursionError):
                    event, others = self._with_other_keys(number, line)
                if not others.keys() <= self.further.keys():
                    loader.flush()
                    loader = self._add_columns(others)
                self.positioned |= event.position is not None
                if not self.positioned:
                    self.direction.add(event)
                self.any_data |= event.data is not _NULL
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

    def _with_other_keys(self, number: int, line: str | bytes) -> tuple[Any, dict[str, msgspec.Raw]]:
        others = {}
        try:
            others = {key: raw for key, raw in _any_keys(line).items() if key not in COLUMNS}
            return self.decode(line), others
        except (ValueError, RecursionError) as error:
            problem = f"{self.path}:{number}: {error}."
            if missing := str(error).partition("required field `")[2].rstrip("`"):
                unknown = UnknownLayout(problem + did_you_mean(missing, others), "Map other keys under [layout].")
                raise unknown if number == 1 else WorkbenchError(str(unknown)) from None
            raise not_an_event(self.path, number, line if isinstance(line, str) else "{}", f" {error}.") from None

    def _add_columns(self, others: dict[str, msgspec.Raw]) -> Loader:
        for key in [key for key in others if key not in self.further]:
            self.further[key] = not bytes(others[key]).startswith(b'"')
            name = key
            while name.lower() in map(str.lower, self._names):  # which the database would take as the same
                name += "_"
            self._names.append(name)
            self.db.add_column(self.table, column(name, JSON_TEXT if self.further[key] else "text"))
        return Loader(self.db, "events", self._names)


def _renumber(db: Database, events: "sa.Table", order: list[Any]) -> None:
    new = sa.select(events.c.position, sa.func.row_number().over(order_by=order).label("rank")).subquery()
    ranks = db.create_as("ranks", sa.select(new), temporary=True)
    # Below all others first, or a row would meet one that has yet to move.
    low = min(0, db.one(sa.select(sa.func.min(events.c.position))) or 0)
    db.run(events.update().values(position=low - ranks.c.rank).where(events.c.position == ranks.c.position))
    db.run(events.update().values(position=low - events.c.position))
    db.drop(ranks)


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
