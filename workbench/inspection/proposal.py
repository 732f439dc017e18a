"""Guessing the `[layout]` of a store that is not recognized, from the names, keys and values of its columns."""

import json
import re
from collections.abc import Iterator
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


@contextmanager
def open_or_guess(project: Project, table: str | None) -> Iterator[tuple[Source, Proposal]]:
    """Open the store, with a guessed layout if need be. Also gives the settings that the project lacks for it."""
    location, csv = project.config.required_store(), project.config.csv
    extra: Proposal = {"table": table} if table else {}
    adopt = project.app.adopt if project.app else list
    with ExitStack() as stack:
        try:
            settings = LayoutSettings(**project.config.layout.given | extra)
            may_be_copy = not table and project.config.store_may_be_copy(writable=False)
            store = stack.enter_context(open_store(location, settings, adopt=adopt, csv=csv, may_be_copy=may_be_copy))
        except UnknownLayout as unknown:
            extra = propose(project.config, table or project.config.layout.table) or {}
            if not extra:
                if is_csv(location):
                    raise
                advice = "Nothing there looks like a stream, a type and a payload, so name those under [layout]."
                if not is_log_file(location):
                    advice += " For a [layout] to start from, name the table of events with --table."
                raise WorkbenchError(f"{unknown.args[0]} {advice}") from None
            store = stack.enter_context(open_store(location, LayoutSettings(**extra), csv=csv))
        yield store, extra


def propose(config: Config, table: str | None) -> Proposal | None:
    """Guess the `[layout]` of a log file, or of the likeliest table. Raises an error with a guess that is not clear."""
    location = config.required_store()
    csv = config.csv
    if "://" not in location and is_csv(location):
        return _for_csv(CsvFile(Path(location), csv, lambda cells: _match(dict.fromkeys(cells, False), [], True)))
    if is_log_file(location):
        _, line = next(numbered_lines(Path(location)))
        first = json.loads(line)
        found = _match({key: type(value) is int for key, value in first.items()}, [])
        return found and {part: key for part, key in found.items() if part != key and part != "archived"}
    with connect(location) as db:
        tables = (
            [table] if table else [it for it in db.tables() if not re.search(r"(^|\.)wb_|snapshot|outbox", it.lower())]
        )
        proposals = [proposal for each in tables if (proposal := _for_table(db, each))]
        if proposals:
            return max(proposals, key=lambda proposal: ("event" in proposal["table"].lower(), len(proposal)))
        guesses = _guesses_from_rows(db, tables)
        if not table:
            guesses = [guess for guess in guesses if guess.has_json]
        if not guesses:
            return None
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
    unclear = ("id", "eventid", "offset", "revision", "deleted", "archived", "headers")
    names = [it for it in file.header if _plain(it) not in unclear]
    names = [
        it for it in names if it and (_plain(it) not in _NAMES["data"].split()[:-1] or first.get(it, "")[:1] == "{")
    ]
    found = _match({name: first.get(name, "").strip().isdecimal() for name in names}, [], True) or {}
    if found and "recorded_at" not in found and (column := time_column(file)):
        found["recorded_at"] = column
    return {part: key for part, key in found.items() if part != key}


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
        order = [found.get("recorded_at"), *(keys[0] if keys else [*stream, found.get("sequence")])]
        found["order"] = [name for name in dict.fromkeys(order) if name]
    return {"table": table, **found, **{part: "" for part in ("sequence", "version") if part not in found}}


def _match(integers: dict[str, bool], keys: list[tuple[str, ...]], flat: bool = False) -> Proposal | None:
    """Return what the names tell, if that is enough. In a `flat` log, no column need be the payload."""
    found = _by_names(integers, keys, flat)
    required = _REQUIRED - {"data"} if flat else _REQUIRED
    return found if required <= found.keys() else None


def _by_names(integers: dict[str, bool], keys: list[tuple[str, ...]], flat: bool = False) -> Proposal:
    """`integers` has every column, and says whether it holds one."""
    found: Proposal = {}
    free = {_plain(name): name for name in integers}
    for key in keys:  # a stream and a sequence are unique together
        counters = [name for name in key if integers.get(name) and not _plain(name).endswith("id")]
        if len(key) > 1 and len(counters) == 1 and all(key) and not found:
            stream = [name for name in key if name not in counters and _plain(name) not in _NAMES["archived"].split()]
            found = {"stream_id": stream[0] if len(stream) == 1 else stream, "sequence": counters[0]}
            free = {plain: name for plain, name in free.items() if name not in (*stream, *counters)}
    for part, names in _NAMES.items():
        fitting = [it for it in names.split() if it in free and (integers[free[it]] or part not in _INTEGERS)]
        if fitting and part not in found and not (flat and part == "data" and fitting == ["event"]):
            found[part] = free.pop(fitting[0])
    return {part: found[part] for part in _NAMES if part in found}


def _plain(name: str) -> str:
    return re.sub(r"[-_: ]", "", name.lower())
