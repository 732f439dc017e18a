"""What writers do beside a rewrite: the transactions that are still open, and the streams that have grown."""

from collections.abc import Iterator
from contextlib import contextmanager

from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.stores.source import EVERYTHING, Selection, Source
from workbench.stores.sql import sa

_MOST_NAMED = 5000  # streams
_ATTEMPTS = 3


def grown_streams(now: Source, known: tuple[int, int]) -> Selection | None:
    """Return the streams that have grown since the store had this count and highest position, or None if none has.

    That is EVERYTHING where they cannot be named.
    """
    known_count, known_end = known
    count, end = now.extent()
    if (count, end) == known:
        return None
    if not now.layout.position:
        return EVERYTHING
    is_new = now.column(now.table, now.layout.position).between(known_end + 1, end)
    if count - now.db.count(now.table, is_new) != known_count:  # something has committed behind what we had seen
        return EVERYTHING

    key = [now.value(now.table, name) for name in now.key_names]
    grown = now.db.all(sa.select(now.stream_id(now.table), *key).where(is_new).distinct().limit(_MOST_NAMED))
    if len(grown) == _MOST_NAMED or any(None in row for row in grown):
        return EVERYTHING
    return Selection.of({row[0]: row[1:] for row in grown})


@contextmanager
def once_writers_have_ended(project: Project, wait: float) -> Iterator[tuple[Source, int]]:
    """Open the store at one moment, up to a position behind which nothing will commit any more.

    Also gives the number of transactions that have outlasted the wait, and so may yet commit behind it.
    """
    for _ in range(_ATTEMPTS):
        with project.open_store() as first:
            if not first.db.commits_out_of_order:
                yield first, 0
                return
            first.db.release()
            last = _last_event(first)
            still_open = first.db.open_writers(first.layout.table, wait)
        with project.open_store() as source:
            source.last_position = last[0] if last else None
            # A rewrite that has committed meanwhile may have pushed events past that position.
            if _last_event(source) == last:
                yield source, still_open
                return
    raise WorkbenchError(f"{source.shown} is being rewritten. Run the command again once that has ended.")


def _last_event(store: Source) -> tuple[int, ...] | None:
    """Return the position, stream, sequence, type and version of the last event, if the store has positions."""
    layout = store.layout
    if not layout.position:
        return None
    position = store.column(store.table, layout.position)
    numbers = [store.value(store.table, name) for name in (layout.position, layout.sequence)]
    query = sa.select(*numbers, store.stream_id(store.table), *store.content(store.table)[:2])
    if store.last_position is not None:
        query = query.where(position <= store.last_position)
    return next(iter(store.db.all(query.order_by(position.desc()).limit(1))), (0,))
