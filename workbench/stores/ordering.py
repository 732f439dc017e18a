"""The order of a table's events, alike on every engine, and refusing a table whose order cannot be known.

Comparing two replays cannot reveal a wrong order, since both would read the events in that order.
"""

import re
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.events import instant
from workbench.stores.layout import Derived
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import Expression, constant
from workbench.stores.table import EventTable

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?![\d-])|\d\d?[./]\d\d?[./]\d{4}|\d{4}/\d\d?/|.*\b\d\d?:\d\d:\d\d\b")
_MONTH = re.compile(r"(?i)(\d+\W+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d")


def in_order(
    store: EventTable, conditions: list[Expression], log_order: bool
) -> tuple["sa.FromClause", list[Expression], list[Expression]]:
    """Return what to select from, the conditions, and the order: stream by stream, or that of the log.

    A stream's events always come by their sequence. One without a sequence follows the highest before it in the log.
    """
    layout = store.layout
    table = store.table
    log = log_key(store)
    stream = store.stream_key(table)
    if not layout.sequence:
        return table, conditions, log if log_order else [*stream, *log]

    sequence = store.column(table, layout.sequence)
    is_nullable = (store.columns | store.derived)[layout.sequence].nullable
    if is_nullable and store.db.any(table, *conditions, sequence.is_(None)):
        highest = sa.func.max(sequence).over(partition_by=stream, order_by=log, rows=(None, 0))
        sequence = sa.func.coalesce(sequence, highest, constant(-(2**62)))
    elif not log_order:
        return table, conditions, [*stream, sequence, *log]
    elif layout.position:
        # Where no stream's positions step back, the positions alone give the order.
        back = log[0] < sa.func.lag(log[0]).over(partition_by=stream, order_by=[sequence, *log])
        steps = sa.select(back.label("back")).where(*conditions).subquery()
        if not store.db.any(steps, steps.c.back):
            return table, conditions, log

    rank = sa.func.row_number().over(order_by=log)
    rows = sa.select(table, sequence.label("wb_sequence"), rank.label("wb_rank")).where(*conditions).subquery()
    return rows, [], _order_of_ranked(store, rows, log_order)


def _order_of_ranked(store: EventTable, rows: "sa.FromClause", log_order: bool) -> list[Expression]:
    stream = store.stream_key(rows)
    in_stream = [rows.c.wb_sequence, rows.c.wb_rank]
    if not log_order:
        return [*stream, *in_stream]
    # An event waits until the earlier ones of its stream have come.
    turn = sa.func.max(rows.c.wb_rank).over(partition_by=stream, order_by=in_stream)
    return [turn, *in_stream]


def log_key(store: EventTable) -> list[Expression]:
    """Select what orders the whole log."""
    layout = store.layout
    table = store.table
    if layout.position:
        return [store.column(table, layout.position)]
    return [
        store.db.sort_key(store.column(table, name), how)
        for name, how in zip(layout.order, layout.sorts_as, strict=True)
    ]


class _OrderValues(NamedTuple):
    """What an `order` column holds."""

    forms: set[str]  # of "number", "time", "unreadable" and "text"
    has_unpadded_numbers: bool  # its texts differ only in their numbers, and those differ in length


def sorts_as(store: EventTable, name: str) -> str:
    """Tell whether an `order` column holds a "number", a "time" or other "text". As text, 10 would come before 9."""
    subject = f"{store.layout.table}.{name.removeprefix('wb_order_')}, which orders the events,"
    values = _scan_order_column(store, name, subject)
    if values.has_unpadded_numbers and name not in store.layout.stream_id:
        raise WorkbenchError(
            f"{subject} holds text with numbers of different lengths, where 10 would sort before 9. "
            "Pad them with zeros, or change `order` under [layout]."
        )
    if "unreadable" in values.forms or {"time", "text"} <= values.forms:
        raise WorkbenchError(
            f"{subject} holds text that is not a time such as 2024-01-31T12:00:00Z. "
            "Rewrite those values, or change `order` under [layout]."
        )

    if "time" in values.forms:
        return "time"
    return "text" if "text" in values.forms else "number"


def _scan_order_column(store: EventTable, name: str, subject: str) -> _OrderValues:
    forms: set[str] = set()
    patterns: set[str] = set()  # texts, with a zero for each number
    widths: set[str] = set()  # texts, with a zero for each digit
    for (value,) in store.db.each(sa.select(store.value(store.table, name))):
        if value is None:
            raise WorkbenchError(f"{subject} is null for some of them. Fill it in, or change `order` under [layout].")
        text = value.hex() if isinstance(value, bytes) else str(value)
        if _NUMBER.fullmatch(text) and not isinstance(value, bytes):
            forms.add("number")
        elif name == store.layout.recorded_at or _DATE.match(text) or _MONTH.match(text):
            forms.add("time" if _is_time(value) else "unreadable")
        else:
            forms.add("text")
            if len(patterns) < 2:
                patterns.add(re.sub(r"\d+", "0", text))
                widths.add(re.sub(r"\d", "0", text))
    return _OrderValues(forms, has_unpadded_numbers=len(patterns) == 1 and len(widths) > 1)


def _is_time(value: object) -> bool:
    try:
        return instant(value) is not None
    except ValueError:
        return False


def _holds_whole_numbers(store: EventTable, name: str) -> bool:
    if name in store.columns:
        return store.db.holds_whole_numbers(store.layout.table, store.columns[name])

    derived = next(derived for derived in store.layout.derived if derived.name == name)
    if derived.join and not derived.path:
        joined = derived.join.table
        return store.db.holds_whole_numbers(joined, store.db.columns(joined)[derived.column])

    text = store.column(store.table, name, as_number=False)
    for digit in "-0123456789":
        text = sa.func.replace(text, constant(digit), constant(""))
    return not store.db.any(store.table, text != constant(""))


def require_known_order(store: EventTable) -> None:
    """Raise an error unless each stream's events can be told from other streams', and put in one order."""
    layout = store.layout
    is_event = []
    if store.left_out is not None and (layout.where or layout.exclude):
        is_event.append(~store.left_out)

    _require_whole_numbers(store)
    _require_positions(store, is_event)
    for derived in layout.derived:
        if derived.name in layout.stream_id:
            _require_stream_part(store, derived, is_event)

    keys = _keys_of_events(store, is_event)
    if store.db.may_ignore_case(layout.table):
        _require_one_spelling(store, keys)
    if (layout.position,) not in store.unique_keys:
        _require_no_ties(store, keys)


def _require_whole_numbers(store: EventTable) -> None:
    for role in ("position", "sequence"):
        name = getattr(store.layout, role)
        if name and not _holds_whole_numbers(store, name):
            raise WorkbenchError(
                f"{store.layout.table}.{name} does not hold whole numbers. Under [layout], set `{role}` to a column "
                'that does, or to "" and name what orders the events under `order`.'
            )


def _require_positions(store: EventTable, is_event: list[Expression]) -> None:
    position = store.layout.position
    if position and store.db.any(store.table, *is_event, store.column(store.table, position).is_(None)):
        raise WorkbenchError(
            f"{store.layout.table}.{position} is null for some events. Number them, or under [layout] set "
            '`position = ""` and name what orders the events under `order`.'
        )


def _require_stream_part(store: EventTable, part: Derived, is_event: list[Expression]) -> None:
    """A joined part of a stream's id must be there for every event, and a path into JSON for at least one."""
    if part.join and part.join.first:
        return
    value = store.column(store.table, part.name)
    if not store.db.any(store.table, *is_event, value.is_(None)):
        return
    if part.join or not store.db.any(store.table, value.is_not(None)):
        raise WorkbenchError(
            f"Some events of {store.layout.table} have no `{part.name}`. Check `stream_id` under [layout]."
        )


def _keys_of_events(store: EventTable, is_event: list[Expression]) -> "sa.FromClause":
    """Select each event's stream `id` and `sequence`, its stream's key (`stream0`...) and its log's key (`log0`...).

    They are columns of a subquery, since an engine may not see that two expressions with parameters are the same.
    """
    table = store.table
    named = {"id": store.stream_id(table), "sequence": store.value(table, store.layout.sequence)}
    named |= {f"stream{index}": part for index, part in enumerate(store.stream_key(table))}
    named |= {f"log{index}": part for index, part in enumerate(log_key(store))}
    return sa.select(*(value.label(name) for name, value in named.items())).where(*is_event).subquery()


def _key_parts(keys: "sa.FromClause", prefix: str) -> list[Expression]:
    return [column for column in keys.c if column.name.startswith(prefix)]


def _first_stream(keys: "sa.FromClause") -> "sa.Select[Any]":
    return sa.select(sa.func.min(keys.c.id)).group_by(*_key_parts(keys, "stream")).limit(1)


def _require_one_spelling(store: EventTable, keys: "sa.FromClause") -> None:
    varies = [sa.func.count(store.db.as_bytes(part).distinct()) > 1 for part in _key_parts(keys, "stream")]
    if stream_id := store.db.one(_first_stream(keys).having(sa.or_(*varies))):
        raise WorkbenchError(
            f"The stream {stream_id} is spelt in several ways, which {store.layout.table} takes as one. "
            "Keep one spelling."
        )


def _require_no_ties(store: EventTable, keys: "sa.FromClause") -> None:
    layout = store.layout
    query = _first_stream(keys)
    if layout.sequence:
        query = query.where(keys.c.sequence.is_(None))
    stream_id = store.db.one(query.group_by(*_key_parts(keys, "log")).having(sa.func.count() > 1))
    if stream_id is not None:
        raise WorkbenchError(
            f"Two events of the stream {stream_id} have no sequence and the same "
            f"{layout.position or ' and '.join(layout.order)}, so their order is not known. "
            "Under [layout], name a column that tells them apart as `sequence`, or add it to `order`."
        )
