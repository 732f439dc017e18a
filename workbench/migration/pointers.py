"""Carrying heads, snapshots and checkpoints through a renumbering, forward or back."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.findings import Code, Fault
from workbench.migration.numbering import Numbering
from workbench.stores.layout import Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import constant, parameter, type_of
from workbench.stores.table import EventTable

CHECKPOINT_INSIDE = Code(
    "checkpoint-inside",
    "A reader has seen some parts of a merge or a split and not the rest, so no checkpoint would be right afterwards.",
    "Let that reader catch up, stop it, and run again.",
)


class Move(NamedTuple):
    """A value in a pointer's table that must change."""

    role: str
    pointer: Pointer
    key: tuple[Any, ...]
    old: Any
    new: Any  # None: a snapshot that is discarded


def moves(store: EventTable, numbering: Numbering, back: bool = False) -> Iterator[Move]:
    """Yield the moves in an order in which no value meets one that has yet to move. Raises `Fault` if one cannot."""
    for role, pointer in store.layout.pointers:
        table = store.db.table(pointer.table)
        number, *parts = (table.c[name] for name in (pointer.column, *pointer.stream_id))
        label = store.stream_id(table, pointer) if parts else constant("")
        query = sa.select(label, *map(store.db.as_value, (number, *parts))).order_by(*parts)
        rows = store.db.each(query.where(number.is_not(None), *store.owned(table, pointer)))
        for (stream, *key), group in groupby(rows, lambda row: (row[0], *row[2:])):
            held = {_number(pointer, row[1]): row[1] for row in group}
            mapped = {old: _map(numbering, role, stream if parts else None, old, back) for old in sorted(held)}
            yield from _in_safe_order(role, pointer, tuple(key), held, mapped)


def _number(pointer: Pointer, value: Any) -> int:
    try:
        return int(value)
    except (ValueError, TypeError):
        raise WorkbenchError(f"{pointer.table}.{pointer.column} holds something other than a whole number.") from None


def _map(numbering: Numbering, role: str, stream: str | None, value: int, back: bool) -> int | None:
    if stream is None:
        return numbering.old_position(value) if back else numbering.new_position(value)
    return numbering.old_sequence(stream, value, role != "snapshots") if back else numbering.new_sequence(stream, value)


def _in_safe_order(
    role: str, pointer: Pointer, key: tuple[Any, ...], held: dict[int, Any], mapped: dict[int, int | None]
) -> Iterator[Move]:
    if role == "snapshots":  # of two that only dropped events part, the later stays
        latest = {new: old for old, new in mapped.items()}
        mapped = {old: new if latest[new] == old else None for old, new in mapped.items()}
    for old, new in mapped.items():
        if new is None and role != "snapshots":
            raise Fault(CHECKPOINT_INSIDE, f"{pointer.table}.{pointer.column} is {old}, between parts of one event.")
        if new is None:
            yield Move(role, pointer, key, held[old], None)
    known = [(old, new) for old, new in mapped.items() if new is not None]
    for old, new in [it for it in known if it[1] < it[0]] + [it for it in reversed(known) if it[1] > it[0]]:
        padding = len(held[old]) if isinstance(held[old], str) and held[old].startswith("0") else 0
        yield Move(role, pointer, key, held[old], str(new).zfill(padding) if isinstance(held[old], str) else new)


def count_moves(found: Iterable[Move]) -> Counter[str]:
    """Count moves by their role, and by whether the row is moved or discarded."""
    return Counter(f"{move.role}_{'discarded' if move.new is None else 'moved'}" for move in found)


def move_pointers(store: EventTable, numbering: Numbering, back: bool = False) -> Counter[str]:
    """Change the pointers' tables, and count the moves."""
    db, found = store.db, list(moves(store, numbering, back))
    tables = {pointer: db.table(pointer.table) for _, pointer in store.layout.pointers}
    for (pointer, discard, nulls), group in groupby(
        found, lambda it: (it.pointer, it.new is None, [part is None for part in it.key])
    ):
        table = tables[pointer]
        matches = [table.c[pointer.column] == parameter("wb_old"), *store.owned(table, pointer)]
        for index, part in enumerate(table.c[name] for name in pointer.stream_id):
            key = db.as_value(part) if type_of(part) == "boolean" else part  # a flag was read as a number
            matches.append(key.is_(None) if nulls[index] else key == parameter(f"wb_key{index}"))
        action = table.delete() if discard else table.update().values({pointer.column: parameter("wb_new")})
        values = [
            {"wb_old": it.old, "wb_new": it.new} | {f"wb_key{index}": part for index, part in enumerate(it.key)}
            for it in group
        ]
        if db.run_for_each(action.where(*matches), values) < len(values):
            raise WorkbenchError(f"Some rows of {pointer.table} could not be moved, so nothing was committed.")
    return count_moves(found)
