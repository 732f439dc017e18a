"""Tables that would be read short or out of order. Both routes would make the same mistake, and so agree."""

from workbench.errors import WorkbenchError
from workbench.stores.store import Store

UNFINISHED = "wb_copy_unfinished"  # a table that says that the events beside it are the beginning of a copy


def require_sound(store: Store) -> None:
    db, layout = store.db, store.layout
    if layout.table == "events" and db.columns(UNFINISHED):
        raise WorkbenchError(f"{store.shown} is an unfinished copy. Run the same `wb copy` again to finish it.")
    for role in ("position", "sequence"):
        if (name := getattr(layout, role)) and not db.holds_whole_numbers(layout.table, store.columns[name]):
            raise WorkbenchError(
                f"{layout.table}.{name} does not hold whole numbers. Under [layout], set `{role}` to a column that "
                'does, or to "" and name what orders the events under `order`.'
            )
    if layout.position and db.one(
        f"SELECT 1 FROM {store.table} e WHERE {store.column(layout.position)} IS NULL LIMIT 1"
    ):
        raise WorkbenchError(
            f"{layout.table}.{layout.position} is null for some events. Number them, or under [layout] set "
            '`position = ""` and name what orders the events under `order`.'
        )
    if db.may_ignore_case(layout.table):
        several = " OR ".join(f"count(DISTINCT {store.payload(name)}) > 1" for name in layout.stream_id)
        streams = f"{store.table} e GROUP BY {db.quoted(layout.stream_id, 'e')}"
        if stream := db.one(f"SELECT min({store.label()}) FROM {streams} HAVING {several} LIMIT 1"):
            raise WorkbenchError(
                f"The stream {stream} is spelt in several ways, which {layout.table} takes as one. Keep one spelling."
            )
