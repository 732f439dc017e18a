"""Refusing to renumber a stream that has rows, or heads, which the renumbering would not find."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from workbench.migration.plan import Plan
from workbench.migration.preflight.obstacles import LAYOUT_NOT_REWRITABLE, UNLISTED_DEPENDANTS, Obstacle
from workbench.migration.selecting import keys_of
from workbench.replay.comparison import same_key
from workbench.results.findings import Fault
from workbench.stores.layout import Pointer
from workbench.stores.left_out import archives_apart
from workbench.stores.source import Source
from workbench.stores.sql import sa


def stream_refusals(store: Source, plan: Plan) -> Iterator[Fault]:
    """Refuse for rows that are left out, and for pointers that spell a stream's id in their own way."""
    if store.left_out is None and not store.layout.pointers:
        return
    yield from left_out_refusals(store, plan)
    yield from _spelling_refusals(store, set(_first_changes(plan)))
    yield from _unmatched_refusals(store)


def _first_changes(plan: Plan) -> dict[str, int]:
    """Return, for each stream that is renumbered, the first sequence that changes."""
    change = plan.changes.c
    is_renumbered = (change.shift != 0) | change.sequence.is_not(None)
    query = sa.select(change.stream, sa.func.min(change.old_sequence)).where(is_renumbered, change.stream.is_not(None))
    return dict(plan.db.each(query.group_by(change.stream)))


def left_out_refusals(store: Source, plan: Plan) -> Iterator[Fault]:
    """Refuse to renumber a stream in front of rows that keep their numbers."""
    layout = store.layout
    if store.left_out is None or not layout.sequence or archives_apart(store):
        return
    first_changes = _first_changes(plan)
    query = sa.select(store.stream_id(store.table), store.value(store.table, layout.sequence)).where(store.left_out)
    left_out = ((stream, at or 0) for stream, at in store.db.each(query) if stream in first_changes)
    if any(at > (first_changes[stream] or 0) for stream, at in left_out):
        message = "A stream would be renumbered before rows that are archived or left out, which keep their numbers."
        fix = "Delete those rows first, or keep the number of the stream's events: change an event, and remove none."
        yield Fault(LAYOUT_NOT_REWRITABLE._replace(fix=fix), message)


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


def _unmatched_refusals(store: Source) -> Iterator[Fault]:
    """A declaration that finds no row of a table that has some is more likely wrong than the table is unused."""
    layout = store.layout
    for role, pointer in layout.pointers:
        is_the_users = not layout.knows_its_tables and not layout.ignores(pointer.table)
        if is_the_users and store.db.any(store.db.table(pointer.table)) and not _finds_a_row(store, pointer):
            message = f"No row of {pointer.table} is about this log, as `{role}` describes it, so none would move."
            yield Obstacle(UNLISTED_DEPENDANTS, message, "If that is right", "ignore", [pointer.table])


def _finds_a_row(store: Source, pointer: Pointer) -> bool:
    table = store.db.table(pointer.table)
    owned = store.owned(table, pointer)
    if not pointer.stream_id:
        return store.db.any(table, *owned)
    labels = store.db.each(sa.select(store.stream_id(table, pointer)).where(*owned))
    with closing(labels):
        while some := {label for (label,) in islice(labels, 100_000)}:
            if not some.isdisjoint(store.stream_ids()):
                return True
    return False


def _loosely(stream_id: str) -> str:
    return same_key(stream_id).rstrip().casefold()
