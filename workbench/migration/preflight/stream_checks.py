"""Refusing to renumber a stream that has rows, or heads, which the renumbering would not find."""

from collections.abc import Iterator

from workbench.findings import Fault
from workbench.migration.plan import Plan
from workbench.migration.preflight.obstacles import LAYOUT_NOT_REWRITABLE, UNLISTED_DEPENDANTS
from workbench.migration.selecting import keys_of
from workbench.replay.comparison import same_key
from workbench.stores.source import Source
from workbench.stores.sql import sa


def stream_refusals(store: Source, plan: Plan) -> Iterator[Fault]:
    """Refuse for rows that are left out, and for pointers that spell a stream's id in their own way."""
    if store.left_out is None and not store.layout.pointers:
        return
    change = plan.changes.c
    is_renumbered = (change.parts != 1) | change.sequence.is_not(None)
    query = sa.select(change.stream, sa.func.min(change.old_sequence)).where(is_renumbered, change.stream.is_not(None))
    first_changes: dict[str, int] = dict(plan.db.each(query.group_by(change.stream)))
    yield from _left_out_refusals(store, first_changes)
    yield from _spelling_refusals(store, set(first_changes))


def _left_out_refusals(store: Source, first_changes: dict[str, int]) -> Iterator[Fault]:
    layout = store.layout
    # Where the flag is part of a head's key, an archived stream is another one than the live stream of its name.
    counts_apart = any(layout.archived in head.stream_id for head in layout.heads or ())
    if store.left_out is None or not layout.sequence or counts_apart:
        return
    query = sa.select(store.stream_id(store.table), store.value(store.table, layout.sequence)).where(store.left_out)
    left_out = ((stream, at or 0) for stream, at in store.db.each(query) if stream in first_changes)
    if any(at > (first_changes[stream] or 0) for stream, at in left_out):
        message = "A stream would be renumbered before rows that are archived or left out, which keep their numbers."
        yield Fault(LAYOUT_NOT_REWRITABLE, message)


def _spelling_refusals(store: Source, renumbered: set[str]) -> Iterator[Fault]:
    alike = set(map(_loosely, renumbered))
    for _, pointer in store.layout.pointers:
        if not pointer.stream_id:
            continue
        table = store.db.table(pointer.table)
        labels = store.db.each(sa.select(store.stream_id(table, pointer)).where(*store.owned(table, pointer)))
        others = {label for (label,) in labels if label not in renumbered and _loosely(label) in alike}
        if others and others - keys_of(store, others).keys():
            message = f"{pointer.table} spells the id of a stream in another way than its events do. Spell them alike."
            yield Fault(UNLISTED_DEPENDANTS, message)


def _loosely(stream_id: str) -> str:
    return same_key(stream_id).rstrip().casefold()
