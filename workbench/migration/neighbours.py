"""Finding other tables that may hold a log's sequences or positions, by their names and a sample of their rows."""

import json
import re
from collections.abc import Iterator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.findings import Fault
from workbench.json_values import codec
from workbench.json_values.paths import walk
from workbench.migration.preflight import UNLISTED_DEPENDANTS, how_to_ignore
from workbench.stores.sql import sa
from workbench.stores.table import EventTable

_SAMPLE_ROWS, _FEW_ROWS, _CELL_LENGTH = 200, 50, 2000
Sample = dict[str, list[Any]]  # some values of each column, as text
_NOT_THEIRS = re.compile(r"^wb_|migrat|alembic_version|flyway|goose_db|databasechangelog|^(django|auth)_")
_BOOKKEEPING_TABLE = re.compile(r"snapshot|checkpoint|tracking|cursor|offset|bookmark|watermark|outbox")
_READER_TABLE = re.compile(r"position|progress|consumer|reader|follower|processor|projector|counter|sequence")
_POSITION = re.compile(
    r"position|offset|checkpoint|cursor|notification|global|event_?(id|n)|seen|^last_?(id|event)|^next"
)
_SEQUENCE = re.compile(r"seq|version|revision|playhead|head|^rev$")
_QUANTITY = re.compile(
    r"cents|amount|total|price|balance|count$|quantity|qty|sum|fee|cost|rate|limit|stock|points|score|size|weight|"
    r"(^|_)(age|years?|months?|days?|at|time|status|level|priority|rank|tier|grade|stars|rating)$|._id$"
    r"|^(is|has|num)_"
)
_OTHER_ORDER = re.compile(r"^(line|item|sort|step|page|menu|display|utc|gmt|tz|api|app)_")
_NOT_LAST_SEEN = re.compile(r"^next|^(?!.*(last|seen|processed|checkpoint)).*event_?(id|n)")


def neighbour_refusals(store: EventTable, copy: EventTable, end: int) -> Iterator[Fault]:
    """Refuse to renumber beside a table that [layout] does not explain. `copy` has the events, up to position `end`."""
    layout = store.layout
    samples = {table: sample for table in _candidates(store) if (sample := _sample(store, table))}
    texts = {str(value) for sample in samples.values() for each in sample.values() for value in each}
    heads = _heads(copy, {_plain(it) for text in texts for it in (text, _reference(text)[0])})
    kinds = {table: store.db.relation(table).kind for table in store.db.tables()} if samples else {}
    for table, sample in samples.items():
        inside = None if _is_log(store, table, sample, False) else _suspect_inside(sample, heads, end)
        if found := _suspect(store, table, sample, heads, end) or inside:
            column, line = found
            # A virtual table keeps its rows in tables that are named after it.
            owner = next((it for it in kinds if kinds[it] == "virtual table" and table.startswith(f"{it}_")), table)
            what = f"{table}.{column}" if column and owner == table else owner
            ignore = f"If it holds none, or you will rebuild it or mend it from --map, {how_to_ignore(layout, owner)}"
            paste = ""
            if line and kinds[owner] != "materialized view" and owner == table:
                paste = f" If it is the last one that a reader has seen, put `{line}` under [layout] to move it."
            if not layout.passes_over(owner):
                yield Fault(UNLISTED_DEPENDANTS, f"{what} may hold this log's numbers. {ignore}{paste}")


def _candidates(store: EventTable) -> Iterator[str]:
    db, layout = store.db, store.layout
    if layout.all_listed:
        return
    known = [layout.table, *layout.other_tables]
    # A schema with a table of the same name is another store's.
    twins = [it for it in db.tables_named(db.split_name(layout.table)[1]) if not db.same_table(it, layout.table)]
    others = {db.split_name(db.beside(it, "wb"))[0] for it in twins}
    for table in db.tables():
        if layout.passes_over(table) or _NOT_THEIRS.search(db.split_name(table)[1].lower()):
            continue
        theirs = others and db.split_name(db.beside(table, "wb"))[0] in others
        if not theirs and db.relation(table).kind != "view" and not any(db.same_table(table, it) for it in known):
            yield table


def _sample(store: EventTable, table: str) -> Sample:
    """Return the beginning of some values of each column. Of a table that cannot be read, only the names count."""
    db, rows = store.db, store.db.table(table)
    unread: Sample = {name: [] for name in rows.c.keys()}  # noqa: SIM118
    if db.relation(table).kind in ("foreign table", "virtual table"):
        return unread
    try:
        found = db.all(
            sa.select(*(sa.func.substr(db.as_text(it), 1, _CELL_LENGTH) for it in rows.c)).limit(_SAMPLE_ROWS)
        )
    except WorkbenchError:  # for lack of a privilege, or since a policy hides rows
        return unread
    cells = [[re.sub(r"^(-?[0-9]+)\.0+$", r"\1", it) if it else it for it in row] for row in found]
    return dict(zip(unread, map(list, zip(*cells, strict=True)), strict=True)) if found else {}


def _reference(text: str) -> tuple[str, int]:
    """Split a text such as "account-7:3" into a stream and a sequence."""
    found = re.fullmatch(r"(.+)[:/@#|_-]([0-9]{1,18})", text)
    return (found[1], int(found[2])) if found else ("", 0)


def _plain(stream_id: Any) -> str:
    return str(stream_id).replace("-", "").lower()  # a UUID is stored with or without hyphens


def _heads(copy: EventTable, wanted: set[str]) -> dict[str, int]:
    """Return the last sequence of each stream whose id, or a part of it, is among the wanted texts."""
    table, heads = copy.table, dict[str, int]()
    last = sa.func.max(copy.value(table, copy.layout.sequence)) if copy.layout.sequence else sa.func.count()
    query = sa.select(sa.func.min(copy.stream_id(table)), last).group_by(*(table.c[it] for it in copy.layout.stream_id))
    for stream_id, sequence in copy.db.each(query) if wanted else ():
        # Another table may leave out the tenant or the category.
        for name in {*map(_plain, (stream_id, stream_id.rpartition("/")[2], stream_id.partition("-")[2]))} & wanted:
            heads[name] = max(sequence or 0, heads.get(name, 0))
    heads.pop("", None)
    return heads


def _suspect(store: EventTable, table: str, sample: Sample, heads: dict[str, int], end: int) -> tuple[str, str] | None:
    """Return the column that may hold numbers, if one can be named, and the line that would list it."""
    name = store.db.split_name(table)[1].lower()
    matches = {column: sum(_plain(it) in heads for it in values) for column, values in sample.items()}
    keys = [column for column, values in sample.items() if matches[column] * 2 > len(values)]
    numbers = [it for it, values in sample.items() if _are_numbers(values)]
    # Where ids are numbers, any column of small numbers matches them, so only one with a likely name counts.
    stream = next((it for it in keys if it not in numbers or re.search("id$|stream|key", it.lower())), None)
    if _is_log(store, table, sample, bool(stream)):
        return None
    surrogate = [key[0] for key in store.db.unique_keys(table)[:1] if key[0].lower() in ("id", "uid", "pk")]
    for column in (
        it for it in numbers if it != stream and it not in surrogate and not _OTHER_ORDER.search(it.lower())
    ):
        values, lower = [int(it) for it in sample[column] if it is not None], column.lower()
        # In a table of keys and values, the keys say what the numbers are.
        labels = [str(it).lower() for other in sample.keys() - {*numbers} for it in sample[other] if "val" in lower]
        plausible = (
            max(values, default=0) > 1 and min(values) >= -1 and not all(map(_QUANTITY.search, labels or [lower]))
        )
        in_streams = stream and all(
            int(it or 0) <= heads.get(_plain(id), end) for id, it in zip(sample[stream], sample[column], strict=True)
        )
        if stream and (_SEQUENCE.search(lower) or (in_streams and (plausible or _POSITION.search(lower)))):
            role = "snapshots" if "snapshot" in name or "state" in sample else "heads"
            return column, _line(role, table=table, stream_id=stream, sequence=column)
        is_reader = bool(values and _READER_TABLE.search(name))
        lone = not stream and plausible and len(values) <= _FEW_ROWS and not re.search("version|revision", lower)
        named = _POSITION.search(lower) or "seq" in lower
        # A reader may be ahead of a log that has lost its last events, but not by far.
        if (lone and max(values) <= end + 1) or ((named or is_reader) and _could_be_positions(values, end)):
            return column, "" if _NOT_LAST_SEEN.search(lower) else _line("checkpoints", table=table, position=column)
    return ("", "") if _BOOKKEEPING_TABLE.search(name) else None


def _is_log(store: EventTable, table: str, sample: Sample, has_our_streams: bool) -> bool:
    """Tell whether a table is a backup, an archive or another log."""
    layout = store.layout
    is_copy = {*layout.columns} <= sample.keys() and not _BOOKKEEPING_TABLE.search(
        store.db.split_name(table)[1].lower()
    )
    return is_copy or ({layout.type, layout.data} <= sample.keys() and not has_our_streams)


def _could_be_positions(values: list[int], end: int) -> bool:
    return not values or any(-1 <= it <= 2 * end + 10_000 for it in values)


def _suspect_inside(sample: Sample, heads: dict[str, int], end: int) -> tuple[str, str] | None:
    """Return a column with numbers inside its values: in JSON, in a list, after a stream's id, or beside their name."""
    for row in zip(*sample.values(), strict=True):
        cells = {column: text for column, text in zip(sample, row, strict=True) if text}
        of_stream = any(_plain(it) in heads for it in cells.values() if not it.isdigit())
        for column, text in cells.items():
            stream, sequence = _reference(text)
            if _plain(text) not in heads and not stream.isdigit() and 0 < sequence <= heads.get(_plain(stream), 0):
                return column, ""
            for name, number in _named_numbers(column, text, list(cells.values())):
                hinted = _POSITION.search(name) or (of_stream and _SEQUENCE.search(name))
                if hinted and not _OTHER_ORDER.search(name) and 0 < number <= end + 1:
                    return column, ""
    return None


def _named_numbers(column: str, text: str, row: list[str]) -> Iterator[tuple[str, int]]:
    if re.fullmatch(r"[0-9]{1,20}", text):
        yield from ((it.lower(), int(text)) for it in row if re.fullmatch(r"[\w.:/-]+", it) and "val" in column.lower())
    elif re.fullmatch(r"\{[0-9,]+\}", text):  # an SQL array
        yield from ((column.lower(), int(it)) for it in re.findall("[0-9]{1,20}", text))
    elif text[0] in "{[" and not codec.why_unreadable(text.encode()):
        for path, value in walk(codec.decode(text.encode())):
            if re.fullmatch(r"[0-9]{1,20}", str(value)):
                yield [column, *(it for it in path if isinstance(it, str))][-1].lower(), int(value)


def _are_numbers(values: list[Any]) -> bool:
    known = [it for it in values if it is not None]
    return all(re.fullmatch(r"-?[0-9]{1,20}", it) for it in known) and bool(known or not values)


def _line(role: str, **keys: str) -> str:
    return f"{role} = [{{ {', '.join(f'{key} = {json.dumps(value)}' for key, value in keys.items())} }}]"
