"""The order of a table's events, alike on every engine, and refusing a table whose order cannot be known.

Both routes would make the same mistake about it, and so agree.
"""

import re

from workbench.errors import WorkbenchError
from workbench.events import instant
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
    db, layout, table = store.db, store.layout, store.table
    log, stream = log_key(store), store.stream_key(table)
    if not layout.sequence:
        return table, conditions, log if log_order else [*stream, *log]
    sequence = store.column(table, layout.sequence)
    if (store.columns | store.derived)[layout.sequence].nullable and db.any(table, *conditions, sequence.is_(None)):
        highest = sa.func.max(sequence).over(partition_by=stream, order_by=log, rows=(None, 0))
        sequence = sa.func.coalesce(sequence, highest, constant(-(2**62)))
    elif not log_order:
        return table, conditions, [*stream, sequence, *log]
    elif layout.position:
        back = log[0] < sa.func.lag(log[0]).over(partition_by=stream, order_by=[sequence, *log])
        steps = sa.select(back.label("back")).where(*conditions).subquery()
        if not db.any(steps, steps.c.back):
            return table, conditions, log
    rank = sa.func.row_number().over(order_by=log)
    rows = sa.select(table, sequence.label("wb_sequence"), rank.label("wb_rank")).where(*conditions).subquery()
    ranked_stream, in_stream = store.stream_key(rows), [rows.c.wb_sequence, rows.c.wb_rank]
    # In the log's order, an event waits until the earlier ones of its stream have come.
    turn = sa.func.max(rows.c.wb_rank).over(partition_by=ranked_stream, order_by=in_stream)
    return rows, [], [turn, *in_stream] if log_order else [*ranked_stream, *in_stream]


def log_key(store: EventTable) -> list[Expression]:
    """Select what orders the whole log."""
    layout, table = store.layout, store.table
    if layout.position:
        return [store.column(table, layout.position)]
    return [
        store.db.sort_key(store.column(table, name), how)
        for name, how in zip(layout.order, layout.sorts_as, strict=True)
    ]


def sorts_as(store: EventTable, name: str) -> str:
    """Tell whether an `order` column holds a "number", a "time" or other "text". As text, 10 would come before 9."""
    where, found = f"{store.layout.table}.{name.removeprefix('wb_order_')}, which orders the events,", set()
    patterns, widths = set[str](), set[str]()
    for (value,) in store.db.each(sa.select(store.value(store.table, name))):
        if value is None:
            raise WorkbenchError(f"{where} is null for some of them. Fill it in, or change `order` under [layout].")
        text = value.hex() if isinstance(value, bytes) else str(value)
        if _NUMBER.fullmatch(text) and not isinstance(value, bytes):
            found.add("number")
        elif name == store.layout.recorded_at or _DATE.match(text) or _MONTH.match(text):
            found.add("time" if _is_time(value) else "unreadable")
        else:
            found.add("text")
            if len(patterns) < 2:
                patterns.add(re.sub(r"\d+", "0", text))
                widths.add(re.sub(r"\d", "0", text))
    if len(patterns) == 1 and len(widths) > 1 and name not in store.layout.stream_id:
        raise WorkbenchError(
            f"{where} holds text with numbers of different lengths, where 10 would sort before 9. "
            "Pad them with zeros, or change `order` under [layout]."
        )
    if "unreadable" in found or {"time", "text"} <= found:
        raise WorkbenchError(
            f"{where} holds text that is not a time such as 2024-01-31T12:00:00Z. "
            "Rewrite those values, or change `order` under [layout]."
        )
    return next((it for it in ("time", "text") if it in found), "number")


def _is_time(value: object) -> bool:
    try:
        return instant(value) is not None
    except ValueError:
        return False


def _holds_whole_numbers(store: EventTable, name: str) -> bool:
    if name in store.columns:
        return store.db.holds_whole_numbers(store.layout.table, store.columns[name])
    it = next(it for it in store.layout.derived if it.name == name)
    if it.join and not it.path:
        return store.db.holds_whole_numbers(it.join.table, store.db.columns(it.join.table)[it.column])
    text = store.column(store.table, name, as_number=False)
    for digit in "-0123456789":
        text = sa.func.replace(text, constant(digit), constant(""))
    return not store.db.any(store.table, text != constant(""))


def require_known_order(store: EventTable) -> None:
    """Raise an error unless each stream's events can be told from other streams', and put in one order."""
    db, layout, table = store.db, store.layout, store.table
    events = [~store.left_out] if store.left_out is not None and (layout.where or layout.exclude) else []
    for role in ("position", "sequence"):
        if (name := getattr(layout, role)) and not _holds_whole_numbers(store, name):
            raise WorkbenchError(
                f"{layout.table}.{name} does not hold whole numbers. Under [layout], set `{role}` to a column that "
                'does, or to "" and name what orders the events under `order`.'
            )
    if layout.position and db.any(table, *events, store.column(table, layout.position).is_(None)):
        raise WorkbenchError(
            f"{layout.table}.{layout.position} is null for some events. Number them, or under [layout] set "
            '`position = ""` and name what orders the events under `order`.'
        )
    for it in (it for it in layout.derived if it.name in layout.stream_id and not (it.join and it.join.first)):
        value = store.column(table, it.name)
        if db.any(table, *events, value.is_(None)) and (it.join or not db.any(table, value.is_not(None))):
            raise WorkbenchError(
                f"Some events of {layout.table} have no `{it.name}`. Check `stream_id` under [layout]."
            )
    # As columns of a subquery, since an engine may not see that two expressions with parameters are the same.
    named = {"id": store.stream_id(table), "sequence": store.value(table, layout.sequence)}
    named |= {f"stream{at}": it for at, it in enumerate(store.stream_key(table))}
    named |= {f"log{at}": it for at, it in enumerate(log_key(store))}
    rows = sa.select(*(it.label(name) for name, it in named.items())).where(*events).subquery()
    stream, log = ([it for it in rows.c if it.name.startswith(prefix)] for prefix in ("stream", "log"))
    streams = sa.select(sa.func.min(rows.c.id)).group_by(*stream).limit(1)
    if db.may_ignore_case(layout.table):
        spellings = [sa.func.count(db.as_bytes(part).distinct()) > 1 for part in stream]
        if found := db.one(streams.having(sa.or_(*spellings))):
            raise WorkbenchError(
                f"The stream {found} is spelt in several ways, which {layout.table} takes as one. Keep one spelling."
            )
    if (layout.position,) not in store.unique_keys:
        unnumbered = streams.where(rows.c.sequence.is_(None)) if layout.sequence else streams
        if (found := db.one(unnumbered.group_by(*log).having(sa.func.count() > 1))) is not None:
            raise WorkbenchError(
                f"Two events of the stream {found} have no sequence and the same "
                f"{layout.position or ' and '.join(layout.order)}, so their order is not known. "
                "Under [layout], name a column that tells them apart as `sequence`, or add it to `order`."
            )
