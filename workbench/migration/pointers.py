"""Carrying heads, snapshots and checkpoints through a renumbering, forward or back."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.migration.numbering import Numbering
from workbench.migration.plan import Plan
from workbench.migration.saved_rows import PointerRows, SavedRows, delete_rows
from workbench.results.findings import Code, Fault
from workbench.stores.layout import Pointer
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import constant, parameter
from workbench.stores.table import EventTable

CHECKPOINT_INSIDE = Code(
    "checkpoint-inside",
    "A follower has seen some parts of a merge or a split but not all, so no checkpoint would be right afterwards.",
    "Let that follower catch up, stop it, and run again.",
)


_NewNumbers = dict[int, int | None]  # by the old number. None: the row is deleted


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
    for role, pointer in sorted(store.layout.pointers, key=lambda listed: listed[0] == "heads"):
        yield from _moves_in_table(store, numbering, role, pointer, back)


def _moves_in_table(
    store: EventTable, numbering: Numbering, role: str, pointer: Pointer, back: bool
) -> Iterator[PointerMove]:
    table = store.db.table(pointer.table)
    # Where the number is part of a key, a reader may have a row for each event, and two of those may meet.
    numbered_key = _key_with_number(store, pointer)
    key_names = [name for name in dict.fromkeys([*pointer.stream_id, *numbered_key]) if name != pointer.column]
    rows = _read_pointers(store, table, pointer, key_names)

    for (label, *key), group in groupby(rows, lambda row: (row[0], *row[2:])):
        stream = label if pointer.stream_id else None
        start = PointerMove(role, pointer, stream, dict(zip(key_names, key, strict=True)), 0, 0)
        held = {_number(pointer, row[1]): row[1] for row in group}
        mapped = _map_all(numbering, start, sorted(held), back)
        if role == "snapshots" or numbered_key:
            mapped = _keeping_the_latest(mapped)
        if not back and _goes_with_its_stream(store, numbering, role):
            mapped = _deleting_the_emptied(mapped)
        yield from _in_safe_order(start, held, mapped)


def _key_with_number(store: EventTable, pointer: Pointer) -> Sequence[str]:
    """Return the first unique key that the pointer's number is part of, or no columns."""
    for key in store.db.unique_keys(pointer.table):
        if pointer.column in key and None not in key:
            return key
    return ()


def _read_pointers(
    store: EventTable, table: "sa.Table", pointer: Pointer, key_names: list[str]
) -> Iterator[tuple[Any, ...]]:
    """Read each row's stream, number and key, in the order of the keys."""
    number = table.c[pointer.column]
    key = [table.c[name] for name in key_names]
    label = store.stream_id(table, pointer) if pointer.stream_id else constant("")
    query = sa.select(label, *map(store.db.as_value, (number, *key))).order_by(*key)
    return store.db.each(query.where(number.is_not(None), *store.owned(table, pointer)))


def _map_all(numbering: Numbering, start: PointerMove, numbers: list[int], back: bool) -> _NewNumbers:
    """Between the parts of one event, a snapshot is deleted, and any other pointer is a `Fault`."""
    pointer = start.pointer
    mapped = {old: _map(numbering, start, old, back) for old in numbers}
    for old, new in mapped.items():
        if new is None and start.role != "snapshots":
            raise Fault(CHECKPOINT_INSIDE, f"{pointer.table}.{pointer.column} is {old}, between parts of one event.")
    return mapped


def _keeping_the_latest(mapped: _NewNumbers) -> _NewNumbers:
    """Rows with only dropped events between them would get the same number, so only the latest stays."""
    latest = {new: old for old, new in mapped.items()}
    return {old: new if latest[new] == old else None for old, new in mapped.items()}


def _goes_with_its_stream(store: EventTable, numbering: Numbering, role: str) -> bool:
    """Tell whether a row is deleted when no event is left up to its number."""
    return role != "checkpoints" and (numbering.moves or not store.layout.keeps_empty_heads)


def _deleting_the_emptied(mapped: _NewNumbers) -> _NewNumbers:
    return {old: None if old and not new else new for old, new in mapped.items()}


def lagging_readers(store: EventTable, ends: dict[str, int]) -> Iterator[Fault]:
    """Refuse to move events between streams, with these last sequences, while a reader is in the midst of one."""
    for pointer in store.layout.checkpoints or ():
        if not pointer.stream_id:
            continue
        table = store.db.table(pointer.table)
        query = sa.select(store.stream_id(table, pointer), store.db.as_value(table.c[pointer.column]))
        latest: dict[str, int] = {}
        for stream, seen in store.db.each(query.where(*store.owned(table, pointer))):
            if stream in ends and seen is not None:
                latest[stream] = max(_number(pointer, seen), latest.get(stream, 0))
        if any(seen < ends[stream] for stream, seen in latest.items()):
            message = f"A checkpoint in {pointer.table} has not reached the end of a stream whose events would move."
            yield Fault(CHECKPOINT_INSIDE, message)


def new_heads(store: EventTable, plan: Plan) -> list[tuple[Pointer, str, tuple[Any, ...], int]]:
    """List the heads that a plan's new streams need: each with a stream to copy, its key, and its number so far."""
    if not plan.move_columns:
        return []

    found = []
    changes = plan.changes.c
    for pointer in store.layout.heads or ():
        table = store.db.table(pointer.table)
        heads = sa.select(store.stream_id(table, pointer), *(table.c[name] for name in pointer.stream_id))
        known = {id: key for id, *key in store.db.each(heads.where(*store.owned(table, pointer)))}
        moved = sa.select(changes.stream, *(changes[name] for name in plan.move_columns))
        moved = moved.where(changes.new_stream.is_not(None))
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
            "List it under `ignore` in [layout], and update it yourself from the file that `--map FILE` writes."
        ) from None


def _map(numbering: Numbering, move: PointerMove, value: int, back: bool) -> int | None:
    if move.stream is None:
        return numbering.old_position(value) if back else numbering.new_position(value)
    if back:
        return numbering.old_sequence(move.stream, value, past_drops=move.role != "snapshots")
    return numbering.new_sequence(move.stream, value)


def _in_safe_order(start: PointerMove, held: dict[int, Any], mapped: _NewNumbers) -> Iterator[PointerMove]:
    """Deletions come first, then falling numbers from the lowest, then rising numbers from the highest."""
    falling = []
    rising = []
    for old, new in mapped.items():
        if new is None:
            yield start._replace(old=held[old], new=None)
        elif new <= old:
            falling.append((old, new))
        else:
            rising.append((old, new))
    for old, new in [*falling, *reversed(rising)]:
        yield start._replace(old=held[old], new=_spelled_like(held[old], new))


def _spelled_like(stored: Any, number: int) -> int | str:
    """A number that was stored as text stays text, and keeps its leading zeros."""
    if not isinstance(stored, str):
        return number
    width = len(stored) if stored.startswith("0") else 0
    return str(number).zfill(width)


def count_moves(found: Iterable[PointerMove]) -> Counter[str]:
    """Count moves by their role, and by whether the row is moved or discarded."""
    changing = (move for move in found if move.new != move.old)
    return Counter(f"{move.role}_{'discarded' if move.new is None else 'moved'}" for move in changing)


def move_pointers(saved: SavedRows, numbering: Numbering, found: list[PointerMove], back: bool = False) -> Counter[str]:
    """Change the pointers' tables, and count the moves. Going forward, save each row that could not be moved back."""
    for (role, pointer), group in groupby(found, lambda move: (move.role, move.pointer)):
        targets = [(move, _rows_to_move(numbering, move, back)) for move in group]
        inexact = [rows for move, rows in targets if int(rows.values["wb_number"] or 0) != int(move.old)]
        saved.save(role, pointer, "moved", inexact)

        deleted = [rows for move, rows in targets if move.new is None]
        moved = [rows for move, rows in targets if move.new not in (None, move.old)]
        saved.save(role, pointer, "deleted", [] if back else deleted)
        _delete_and_update(saved, pointer, deleted, moved)
    return count_moves(found)


def _rows_to_move(numbering: Numbering, move: PointerMove, back: bool) -> PointerRows:
    """`wb_number` is the number that a rollback would work out from the new one."""
    mapped_back = move.old if move.new is None or back else _map(numbering, move, int(move.new), back=True)
    return PointerRows({move.pointer.column: move.old, **move.key}, {"wb_new": move.new, "wb_number": mapped_back})


def _delete_and_update(
    saved: SavedRows, pointer: Pointer, deleted: list[PointerRows], moved: list[PointerRows]
) -> None:
    new = {pointer.column: parameter("wb_new")}
    changed = saved.run(pointer, delete_rows, deleted)
    changed += saved.run(pointer, lambda table, where: table.update().values(new).where(*where), moved)
    if changed < len(deleted) + len(moved):
        raise WorkbenchError(f"Some rows of {pointer.table} could not be moved, so nothing was committed.")
