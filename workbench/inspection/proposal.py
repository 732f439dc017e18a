"""Guessing the `[layout]` of a store that is not recognized, from the names, keys and values of its columns."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.files.csv_files import CsvFile, is_csv
from workbench.files.text_files import numbered_lines
from workbench.inspection.column_evidence import TableGuess
from workbench.inspection.pasting import what_to_paste
from workbench.project import Project
from workbench.settings import LayoutSettings
from workbench.stores.logs.csv_log import time_column
from workbench.stores.mapping import UnknownLayout
from workbench.stores.opening import is_log_file, open_store
from workbench.stores.source import Source
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.registry import connect

Proposal = dict[str, Any]
# Likeliest first, in lower case and without underscores. Each column takes the first part that wants it.
_NAMES = {
    "data": "data payload eventdata eventpayload messagedata body content state "
    "jsondata eventjson eventproperties event",
    "type": "eventtype payloadtype messagetype eventname eventclass eventsermanifest "
    "type conceptname activity activityname event name kind topic",
    "stream_id": "streamid aggregateid aggregateidentifier aggregateuuid aggregaterootid aggregateidentity "
    "entityid persistenceid originatorid streamname streamidinternal caseconceptname caseid stream aggregate case",
    "position": "position globalposition globalindex globalsequence seqid ordering offset id eventid",
    "sequence": "sequence sequencenumber sequencenr seq seqno streamversion streamposition aggregateversion "
    "aggregaterootversion eventnumber playhead version revision",
    "version": "schemaversion eventversion typeversion payloadversion payloadrevision version revision",
    "metadata": "metadata meta jsonmetadata eventmetadata headers customheaders",
    "recorded_at": "recordedat recordedon createdat occurredat occurredon insertedat "
    "timestamp timetimestamp createdutc created time ts at",
    "archived": "isarchived archived isdeleted deleted deletedat",
}
_INTEGERS = ("position", "sequence")
_REQUIRED = {"stream_id", "type", "data"}
_TENANTS = ("tenantid", "tenant")
_UNCLEAR_IN_CSV = ("id", "eventid", "offset", "revision", "deleted", "archived", "headers")
_NOT_OF_EVENTS = re.compile(r"(^|\.)wb_|snapshot|outbox")  # in a table's name


@contextmanager
def open_or_guess(project: Project, table: str | None) -> Iterator[tuple[Source, Proposal]]:
    """Open the store, with a guessed layout if need be. Also gives the settings that the project lacks for it."""
    location = project.config.required_store()
    csv = project.config.csv
    extra: Proposal = {"table": table} if table else {}
    adopt = project.app.adopt if project.app else list
    with ExitStack() as stack:
        try:
            settings = LayoutSettings(**project.config.layout.given | extra)
            may_be_copy = not table and project.config.store_may_be_copy(writable=False)
            store = stack.enter_context(open_store(location, settings, adopt=adopt, csv=csv, may_be_copy=may_be_copy))
        except UnknownLayout as unknown:
            extra = propose(project.config, table or project.config.layout.table) or {}
            if not extra and is_csv(location):
                raise
            if not extra:
                raise WorkbenchError(f"{unknown.args[0]} {_advice_without_a_guess(location)}") from None
            store = stack.enter_context(open_store(location, LayoutSettings(**extra), csv=csv))
        yield store, extra


def _advice_without_a_guess(location: str) -> str:
    advice = "Nothing there looks like a stream, a type and a payload, so name those under [layout]."
    if is_log_file(location):
        return advice
    return f"{advice} For a [layout] to start from, name the table of events with --table."


def propose(config: Config, table: str | None) -> Proposal | None:
    """Guess the `[layout]` of a log file, or of the likeliest table. Raises an error with a guess that is not clear."""
    location = config.required_store()
    if "://" not in location and is_csv(location):
        return _for_csv(CsvFile(Path(location), config.csv, _match_header))
    if is_log_file(location):
        return _for_json_lines(Path(location))
    with connect(location) as db:
        tables = [table] if table else [name for name in db.tables() if not _NOT_OF_EVENTS.search(name.lower())]
        if proposal := _likeliest_by_names(db, tables):
            return proposal
        guesses = _guesses_from_rows(db, tables)
        if not table:
            guesses = [guess for guess in guesses if guess.has_json]
        return _clear_winner(config, db, guesses) if guesses else None


def _for_json_lines(file: Path) -> Proposal | None:
    _, line = next(numbered_lines(file))
    first = json.loads(line)
    found = _match({key: type(value) is int for key, value in first.items()}, [])
    return found and {part: key for part, key in found.items() if part != key and part != "archived"}


def _likeliest_by_names(db: Database, tables: list[str]) -> Proposal | None:
    """Choose among the tables whose columns' names tell enough."""
    proposals = filter(None, [_for_table(db, table) for table in tables])
    return max(proposals, key=lambda proposal: ("event" in proposal["table"].lower(), len(proposal)), default=None)


def _clear_winner(config: Config, db: Database, guesses: list[TableGuess]) -> Proposal:
    """Return the best guess. Raises an error that asks the user if it has unclear parts, or if another is as good."""
    best = min(guesses, key=lambda guess: (len(guess.unclear), -len(guess.parts)))
    proposal = _completed(db, best.table, best.parts)
    rivals = [guess.table for guess in guesses if guess is not best and len(guess.unclear) == len(best.unclear)]
    if best.unclear or rivals:
        raise WorkbenchError(_question(config, best, proposal, rivals))
    return proposal


def _guesses_from_rows(db: Database, tables: list[str]) -> list[TableGuess]:
    guesses = []
    for table in filter(db.columns, tables):
        named = _by_names(_integers(db, table), db.unique_keys(table))
        with suppress(WorkbenchError):  # this role may not be allowed to read every table
            guesses.append(TableGuess(db, table, named))
    return guesses


def _question(config: Config, guess: TableGuess, proposal: Proposal, rivals: list[str]) -> str:
    """Give every key with its best guess, so that the next run has all that it needs."""
    layout = proposal | {part: "" for part in _NAMES if part not in proposal and part != "archived"}
    columns = ", ".join(f"{column.name} {column.type}".strip() for column in guess.columns.values())
    sentences = [f"The layout of {guess.table} is not clear. Its columns are: {columns}."]
    if rivals:
        sentences.append(f"The events may also be in {', '.join(rivals)}, which --table would choose.")
    if guess.unclear:
        sentences.append(f"The least certain keys are: {', '.join(guess.unclear)}.")
    sentences.append('Correct this guess, paste it, and run the command again. "" means that there is no such column.')
    return f"{' '.join(sentences)}\n{what_to_paste(config, layout)}"


def _for_csv(file: CsvFile) -> Proposal | None:
    """Any other column may be a field of the payload, so only names that can mean nothing else are taken."""
    if not file.header:
        return None
    first = next((record for _, record, _ in file.records()), {})
    names = [name for name in file.header if _may_be_a_part(name, first.get(name, ""))]
    found = _match({name: first.get(name, "").strip().isdecimal() for name in names}, [], flat=True) or {}
    if found and "recorded_at" not in found and (column := time_column(file)):
        found["recorded_at"] = column
    return {part: key for part, key in found.items() if part != key}


def _match_header(cells: Iterable[str]) -> Proposal | None:
    return _match(dict.fromkeys(cells, False), [], flat=True)


def _may_be_a_part(column: str, first_value: str) -> bool:
    """Tell whether a CSV column may be a part of the event. One named like a payload must hold a JSON object."""
    if not column or _plain(column) in _UNCLEAR_IN_CSV:
        return False
    payload_names = _NAMES["data"].split()[:-1]  # the last, `event`, may also name the type
    return _plain(column) not in payload_names or first_value.startswith("{")


def _integers(db: Database, table: str) -> dict[str, bool]:
    return {name: bool(re.search("int|serial", column.type)) for name, column in db.columns(table).items()}


def _for_table(db: Database, table: str) -> Proposal | None:
    found = _match(_integers(db, table), db.unique_keys(table))
    if not found:
        return None
    if "position" not in found:
        with suppress(WorkbenchError):
            if position := TableGuess(db, table, found).parts.get("position"):
                found["position"] = position
    return _completed(db, table, found)


def _completed(db: Database, table: str, parts: Proposal) -> Proposal:
    """Add the tenant and the order, and say which parts the table lacks."""
    columns = db.columns(table)
    keys = db.unique_keys(table)
    found = {part: parts[part] for part in _NAMES if part in parts}
    stream = found["stream_id"] if isinstance(found["stream_id"], list) else [found["stream_id"]]
    if tenants := [name for name in columns if _plain(name) in _TENANTS and name not in stream]:
        found["stream_id"] = [*tenants, *stream]
    if "position" not in found:
        found["order"] = _order_without_position(found, stream, keys)
    lacking = {part: "" for part in ("sequence", "version") if part not in found}
    return {"table": table, **found, **lacking}


def _order_without_position(parts: Proposal, stream: list[str], keys: list[tuple[str, ...]]) -> list[str]:
    """Order by the time, and then by a unique key, or else by the stream and the sequence."""
    tie_breakers = keys[0] if keys else [*stream, parts.get("sequence")]
    return [name for name in dict.fromkeys([parts.get("recorded_at"), *tie_breakers]) if name]


def _match(integers: dict[str, bool], keys: list[tuple[str, ...]], flat: bool = False) -> Proposal | None:
    """Return what the names tell, if that is enough. In a `flat` log, no column need be the payload."""
    found = _by_names(integers, keys, flat)
    required = _REQUIRED - {"data"} if flat else _REQUIRED
    return found if required <= found.keys() else None


def _by_names(integers: dict[str, bool], keys: list[tuple[str, ...]], flat: bool = False) -> Proposal:
    """Give each part the column whose name fits best. `integers` has every column, and says whether it holds one."""
    found: Proposal = {}
    free = {_plain(name): name for name in integers}
    if in_key := _stream_and_sequence(integers, keys):
        stream, sequence = in_key
        found = {"stream_id": stream[0] if len(stream) == 1 else stream, "sequence": sequence}
        free = {plain: name for plain, name in free.items() if name not in (*stream, sequence)}

    for part in _NAMES:
        if part not in found and (plain := _best_name(part, free, integers, flat)):
            found[part] = free.pop(plain)
    return {part: found[part] for part in _NAMES if part in found}


def _stream_and_sequence(integers: dict[str, bool], keys: list[tuple[str, ...]]) -> tuple[list[str], str] | None:
    """A stream and a sequence are unique together. Return their columns in the first key that looks so."""
    for key in keys:
        counters = [name for name in key if integers.get(name) and not _plain(name).endswith("id")]
        if len(key) > 1 and len(counters) == 1 and all(key):
            stream = [name for name in key if name not in counters and _plain(name) not in _NAMES["archived"].split()]
            return stream, counters[0]
    return None


def _best_name(part: str, free: dict[str, str], integers: dict[str, bool], flat: bool) -> str | None:
    """Return the likeliest name for a part among those of the `free` columns."""
    fitting = [plain for plain in _NAMES[part].split() if plain in free]
    if part in _INTEGERS:
        fitting = [plain for plain in fitting if integers[free[plain]]]
    if flat and part == "data" and fitting == ["event"]:  # there, `event` is the type
        return None
    return fitting[0] if fitting else None


def _plain(name: str) -> str:
    return re.sub(r"[-_: ]", "", name.lower())
