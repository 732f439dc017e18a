"""Refusing to renumber a stream that has rows, or heads, which the renumbering would not find."""

from collections.abc import Iterator

from workbench.findings import Fault
from workbench.migration.plan import Plan
from workbench.migration.preflight import LAYOUT_NOT_REWRITABLE, UNLISTED_DEPENDANTS
from workbench.replay.comparison import same_key
from workbench.stores.source import Selection, Source
from workbench.stores.sql import sa


def stream_refusals(store: Source, copy: Source, plan: Plan) -> Iterator[Fault]:
    """`copy` has the events of `store`."""
    changes, layout = plan.changes.c, store.layout
    moves = (changes.parts != 1) | changes.sequence.is_not(None)
    query = sa.select(changes.stream, sa.func.min(changes.old_sequence)).where(moves, changes.stream.is_not(None))
    first: dict[str, int] = dict(plan.db.each(query.group_by(changes.stream)))
    # Where the flag is part of a head's key, an archived stream is another one than the live stream of its name.
    counts_apart = any(layout.archived in it.stream_id for it in layout.heads or ())
    if copy.left_out is not None and layout.sequence and not counts_apart:
        rows = sa.select(copy.stream_id(copy.table), copy.value(copy.table, layout.sequence)).where(copy.left_out)
        if any((at or 0) > (first.get(id) or 0) for id, at in copy.db.each(rows) if id in first):
            message = (
                "A stream would be renumbered before rows that are archived or left out, which keep their numbers."
            )
            yield Fault(LAYOUT_NOT_REWRITABLE, message)
    alike = set(map(_loosely, first))
    for pointer in (it for _, it in layout.pointers if it.stream_id):
        table = store.db.table(pointer.table)
        labels = store.db.each(sa.select(store.stream_id(table, pointer)).where(*store.owned(table, pointer)))
        others = {id for (id,) in labels if id not in first and _loosely(id) in alike}
        if any(not copy.count(Selection(streams=(id,))) for id in others):
            message = f"{pointer.table} spells the id of a stream in another way than its events do. Spell them alike."
            yield Fault(UNLISTED_DEPENDANTS, message)


def _loosely(stream_id: str) -> str:
    return same_key(stream_id).rstrip().casefold()
