"""Carrying heads, snapshots and checkpoints through a renumbering, forward or back."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.migration.numbering import Numbering
from workbench.migration.plan import Plan
from workbench.migration.saved_rows import PointerRows, SavedRows
from workbench.results.findings import Code, Fault
from workbench.stores.layout import Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import constant, parameter
from workbench.stores.table import EventTable

CHECKPOINT_INSIDE = Code(
    "checkpoint-inside",
    "A reader has seen some parts of a merge or a split and not the rest, so no checkpoint would be right afterwards.",
    "Let that reader catch up, stop it, and run again.",
)


class PointerMove(NamedTuple):
    """A value in a pointer's table that must change, or that a rollback could not work out again."""

    role: str
    pointer: Pointer
    stream: str | None
    key: dict[str, Any]
    old: Any
    new: Any  # None: the row is deleted


def moves(store: EventTable, numbering: Numbering, back: bool = False) -> Iterator[PointerMove]:
    """Yield the moves in an order in which no value meets one that has yet to move. Raises `Fault` if one cannot."""
    # Heads come last, since their ids may name the others' streams.
    for role, pointer in sorted(store.layout.pointers, key=lambda it: it[0] == "heads"):
        table, keys = store.db.table(pointer.table), store.db.unique_keys(pointer.table)
        # Where the number is part of a key, a reader may have a row for each event, and two of those may meet.
        with_number = [key for key in keys if pointer.column in key and None not in key]
        names = list(dict.fromkeys([*pointer.stream_id, *(it for key in with_number[:1] for it in key)]))
        names = [name for name in names if name != pointer.column]
        number, *parts = (table.c[name] for name in (pointer.column, *names))
        label = store.stream_id(table, pointer) if pointer.stream_id else constant("")
        query = sa.select(label, *map(store.db.as_value, (number, *parts))).order_by(*parts)
        rows = store.db.each(query.where(number.is_not(None), *store.owned(table, pointer)))
        for (label, *key), group in groupby(rows, lambda row: (row[0], *row[2:])):
            held = {_number(pointer, row[1]): row[1] for row in group}
            start = PointerMove(
                role, pointer, label if pointer.stream_id else None, dict(zip(names, key, strict=True)), 0, 0
            )
            mapped = {old: _map(numbering, start, old, back) for old in sorted(held)}
            for old in (old for old, new in mapped.items() if new is None and role != "snapshots"):
                raise Fault(
                    CHECKPOINT_INSIDE, f"{pointer.table}.{pointer.column} is {old}, between parts of one event."
                )
            if role == "snapshots" or with_number:  # of two that only dropped events part, the later stays
                latest = {new: old for old, new in mapped.items()}
                mapped = {old: new if latest[new] == old else None for old, new in mapped.items()}
            if role != "checkpoints" and (numbering.moves or not store.layout.keeps_empty_heads) and not back:
                mapped = {old: None if old and not new else new for old, new in mapped.items()}
            yield from _in_safe_order(start, held, mapped)


def lagging_readers(store: EventTable, ends: dict[str, int]) -> Iterator[Fault]:
    """Refuse to move events between streams, with these last sequences, while a reader is in the midst of one."""
    for pointer in (it for it in store.layout.checkpoints or () if it.stream_id):
        table = store.db.table(pointer.table)
        label = store.stream_id(table, pointer)
        rows = store.db.each(
            sa.select(label, store.db.as_value(table.c[pointer.column])).where(*store.owned(table, pointer))
        )
        latest: dict[str, int] = {}
        for stream, seen in (it for it in rows if it[0] in ends and it[1] is not None):
            latest[stream] = max(_number(pointer, seen), latest.get(stream, 0))
        if any(seen < ends[stream] for stream, seen in latest.items()):
            yield Fault(CHECKPOINT_INSIDE, f"{pointer.table} has a reader in the midst of a stream whose events move.")


def new_heads(store: EventTable, plan: Plan) -> list[tuple[Pointer, str, tuple[Any, ...], int]]:
    """List the heads that a plan's new streams need: each with a stream to copy, its key, and its number so far."""
    found, changes = [], plan.changes.c
    for pointer in store.layout.heads or () if plan.move_columns else ():
        table = store.db.table(pointer.table)
        heads = sa.select(store.stream_id(table, pointer), *(table.c[it] for it in pointer.stream_id))
        known = {id: key for id, *key in store.db.each(heads.where(*store.owned(table, pointer)))}
        moved = sa.select(changes.stream, *(changes[it] for it in plan.move_columns)).where(
            changes.new_stream.is_not(None)
        )
        for like, id, follows, *key in plan.db.each(moved.order_by(changes.position)):
            if id not in known and like in known:
                known[id] = key
                found.append((pointer, like, store.layout.head_key(key, known[like]), follows))
    return found


def _number(pointer: Pointer, value: Any) -> int:
    try:
        return int(value)
    except (ValueError, TypeError):
        raise WorkbenchError(
            f"{pointer.table}.{pointer.column} holds something other than a whole number, so it cannot be moved. "
            "Under [layout], name it in `ignore` instead, and mend it from `--map`."
        ) from None


def _map(numbering: Numbering, move: PointerMove, value: int, back: bool) -> int | None:
    if move.stream is None:
        return numbering.old_position(value) if back else numbering.new_position(value)
    if back:
        return numbering.old_sequence(move.stream, value, past_drops=move.role != "snapshots")
    return numbering.new_sequence(move.stream, value)


def _in_safe_order(start: PointerMove, held: dict[int, Any], mapped: dict[int, int | None]) -> Iterator[PointerMove]:
    yield from (start._replace(old=held[old], new=None) for old, new in mapped.items() if new is None)
    known = [(old, new) for old, new in mapped.items() if new is not None]
    for old, new in [it for it in known if it[1] <= it[0]] + [it for it in reversed(known) if it[1] > it[0]]:
        padding = len(held[old]) if isinstance(held[old], str) and held[old].startswith("0") else 0
        yield start._replace(old=held[old], new=str(new).zfill(padding) if isinstance(held[old], str) else new)


def count_moves(found: Iterable[PointerMove]) -> Counter[str]:
    """Count moves by their role, and by whether the row is moved or discarded."""
    return Counter(f"{it.role}_{'discarded' if it.new is None else 'moved'}" for it in found if it.new != it.old)


def move_pointers(saved: SavedRows, numbering: Numbering, found: list[PointerMove], back: bool = False) -> Counter[str]:
    """Change the pointers' tables, and count the moves. Going forward, save each row that could not be moved back."""
    for (role, pointer), group in groupby(found, lambda it: it[:2]):
        own = list(group)
        returns = [it.old if it.new is None or back else _map(numbering, it, int(it.new), back=True) for it in own]
        targets = [
            PointerRows({pointer.column: it.old, **it.key}, {"wb_new": it.new, "wb_number": number})
            for it, number in zip(own, returns, strict=True)
        ]
        inexact = [
            it for it, move in zip(targets, own, strict=True) if int(it.values["wb_number"] or 0) != int(move.old)
        ]
        saved.save(role, pointer, "moved", inexact)
        deleted = [it for it, move in zip(targets, own, strict=True) if move.new is None]
        moved = [it for it, move in zip(targets, own, strict=True) if move.new not in (None, move.old)]
        saved.save(role, pointer, "deleted", [] if back else deleted)
        new = {pointer.column: parameter("wb_new")}
        changed = saved.run(pointer, lambda table, where: table.delete().where(*where), deleted)
        changed += saved.run(pointer, lambda table, where, new=new: table.update().values(new).where(*where), moved)
        if changed < len(deleted) + len(moved):
            raise WorkbenchError(f"Some rows of {pointer.table} could not be moved, so nothing was committed.")
    return count_moves(found)
