"""Refusing to change or remove what other rows point at. A key to something that stays, such as an id, survives."""

from collections.abc import Callable, Iterator
from itertools import islice

from workbench.migration.dependants import Write, used_foreign_keys
from workbench.migration.plan import Plan
from workbench.migration.preflight.obstacles import FOREIGN_KEY_IN_THE_WAY
from workbench.migration.undo import Undo
from workbench.results.findings import Fault
from workbench.stores.sql import sa
from workbench.stores.sql.dialect import ForeignKey
from workbench.stores.table import EventTable

LosesTarget = Callable[[ForeignKey], bool]  # whether a renumbering removes an event that a key points at


def event_key_refusals(store: EventTable, write: Write, loses_target: LosesTarget | None) -> Iterator[Fault]:
    """Refuse for the keys that point at the events. Without `loses_target`, no row is taken out."""
    table = store.layout.table
    for key in used_foreign_keys(store, table):
        staying = [there for here, there in key.columns.items() if not _moves(store, key, here)]
        changing = [name for name in staying if name in write.columns]
        if changing:
            yield Fault(FOREIGN_KEY_IN_THE_WAY, f"{key.table} refers to {table}.{changing[0]}, which would change.")
        elif loses_target and store.db.missing_privileges(key.table, ["SELECT"]):
            yield Fault(FOREIGN_KEY_IN_THE_WAY, f"{key.table} refers to {table}, and this role may not read it.")
        elif loses_target and loses_target(key):
            yield Fault(FOREIGN_KEY_IN_THE_WAY, f"{key.table} refers to events that would be removed from {table}.")


def _moves(store: EventTable, key: ForeignKey, column: str) -> bool:
    """Tell whether a key's column is listed under [layout], and so moves with the events."""
    tables = [pointer.table for _, pointer in store.layout.pointers if pointer.column == column]
    return any(store.db.same_table(table, key.table) for table in tables)


def pointer_key_refusals(store: EventTable, write: Write) -> Iterator[Fault]:
    """Refuse to change or delete rows of a pointer's table that others point at."""
    kept_in_step = (store.layout.table, *store.layout.other_tables)
    for key in used_foreign_keys(store, write.table):
        is_affected = "DELETE" in write.statements or not write.columns.isdisjoint(key.columns.values())
        if is_affected and not any(store.db.same_table(key.table, own) for own in kept_in_step):
            columns = ", ".join(key.columns.values())
            yield Fault(FOREIGN_KEY_IN_THE_WAY, f"{key.table} refers to {write.table}.{columns}.")


def plan_loses_target(store: EventTable, plan: Plan, key: ForeignKey) -> bool:
    """Tell whether a plan drops, or merges away, an event that a key points at."""
    removed = plan.db.each(sa.select(plan.changes.c.old_position).where(plan.changes.c.parts == 0))
    while positions := [position for (position,) in islice(removed, 1000)]:
        if store.db.any(_pointed_at(store, key, store.table), store.table.c[plan.key[0]].in_(positions)):
            return True
    return False


def rollback_loses_target(undo: Undo, key: ForeignKey) -> bool:
    """Tell whether a key points at an event that only the migration has made, such as the second part of a split."""
    store = undo.store
    saved = [name for name in key.columns.values() if name in undo.originals]
    comes_back = [store.db.same(undo.events.c[name], undo.originals[name]) for name in saved]
    if any(_moves(store, key, name) for name in key.columns):
        return False
    rows = _pointed_at(store, key, undo.pairs.join(undo.events, undo.at_new_key))
    is_made = ~sa.and_(*comes_back) if len(saved) == len(key.columns) else undo.after.c.wb_part > 0
    return store.db.any(rows, is_made)


def _pointed_at(store: EventTable, key: ForeignKey, events: "sa.FromClause") -> "sa.FromClause":
    others = store.db.table(key.table).alias("wb_pointing")
    equal = [others.c[here] == store.table.c[there] for here, there in key.columns.items()]
    return events.join(others, sa.and_(*equal))
