"""Finding the columns and keys of the metadata that name an event which a rewrite removes, as a causation id does."""

import re
from itertools import islice

from workbench.events import Row
from workbench.migration.plan import Plan
from workbench.migration.preflight.places import places_in
from workbench.stores.source import Source
from workbench.stores.sql import sa


def naming_removed_events(store: Source, plan: Plan) -> list[str]:
    """List the places, in the events themselves, that hold the id of one which is dropped or merged away."""
    layout = store.layout
    removed = _removed_ids(store, plan) if layout.event_id else set()
    if not removed:
        return []
    columns = store.further_columns
    values = [store.db.as_text(store.table.c[name]) for name in columns]
    query = sa.select(store.content(store.table)[3], store.db.as_text(store.table.c[str(layout.event_id)]), *values)

    found: dict[str, None] = {}
    for conditions in store.short_reads():
        for metadata, own_id, *texts in store.db.each(query.where(*conditions)):
            if own_id not in removed:
                found |= {name: None for name, text in zip(columns, texts, strict=True) if text in removed}
                found |= dict.fromkeys(_keys_naming(metadata, removed))
    return [name for name in found if not layout.ignores(name)]


def _removed_ids(store: Source, plan: Plan) -> set[str]:
    ids = sa.select(store.db.as_text(store.table.c[str(store.layout.event_id)]))
    removed = plan.db.each(sa.select(plan.changes.c.old_position).where(plan.changes.c.parts == 0))
    found: set[str] = set()
    while positions := [position for (position,) in islice(removed, 1000)]:
        found.update(id for (id,) in store.db.all(ids.where(store.table.c[plan.key[0]].in_(positions))) if id)
    return found


def _keys_naming(metadata: bytes | None, ids: set[str]) -> list[str]:
    if not metadata or ids.isdisjoint(re.findall(r'"([^"]*)"', metadata.decode(errors="replace"))):
        return []
    places = places_in(Row("", "", b"", metadata=metadata))
    return [place.name for place in places if isinstance(place.value, str) and place.value in ids]
