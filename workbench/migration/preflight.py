"""The preflight: why a migration or a rollback is refused. It only reads, so a dry run refuses the same things.

Whatever hangs on the table is kept true by the migration, declared by the user, or a reason to refuse. This file asks
the catalog. `neighbours.py` and `repeats.py` look at samples of the data, and `trial.py` has the server try the plan.
"""

import json
import re
from collections.abc import Iterable, Iterator

from workbench.findings import Code, Fault
from workbench.migration.history import History
from workbench.stores.layout import POINTERS, Layout
from workbench.stores.sql.dialect import Trigger
from workbench.stores.table import EventTable

NEEDS_OFFLINE = Code(
    "needs-offline",
    "Splits, merges and drops renumber events, which a running writer or follower would not notice.",
    "Stop writers and followers and pass `--offline`, or migrate the other types with `--only`.",
)
LAYOUT_NOT_REWRITABLE = Code(
    "layout-not-rewritable",
    "The store's owner relies on something that a rewrite would not keep true.",
    "Go on upcasting on the fly, or write a new store with `wb copy DEST --upcast`.",
)
NOT_A_TABLE = Code(
    "not-a-table",
    "The events are behind a view or in a special table, so a rewrite could not be seen through, or not be undone.",
    "Set `table` under [layout] to a plain table with transactions, or write a new store with `wb copy DEST --upcast`.",
)
NO_POSITION = Code(
    "no-position",
    "Splits, merges and drops renumber events, and this table has no integer position to renumber.",
    "Migrate the other types with `--only`, or write a new store with `wb copy DEST --upcast`.",
)
UNKNOWN_COUNTER = Code(
    "unknown-counter",
    "A split takes new positions, and the application may draw its own from a sequence that would not know.",
    "Name that sequence as `counter` under [layout], and the migration advances it.",
)
UNLISTED_DEPENDANTS = Code(
    "unlisted-dependants",
    "Another table may hold this table's sequences or positions, and nobody has said whether it does.",
    "List it under `heads`, `snapshots` or `checkpoints` in [layout]. With all three, even as `[]`, no other counts.",
)
TRIGGER_IN_THE_WAY = Code(
    "trigger-in-the-way",
    "A trigger or rule forbids, or would react to, the statements of a rewrite.",
    "Have its owner disable it for the migration, or write a new store with `wb copy DEST --upcast`.",
)
FOREIGN_KEY_IN_THE_WAY = Code(
    "foreign-key-in-the-way",
    "Another table has a foreign key into rows or columns that would be rewritten.",
    "Drop the key for the migration, and list its column under `checkpoints` or mend it from `--map`.",
)
PUBLICATION_IN_THE_WAY = Code(
    "publication-in-the-way",
    "A publication would make the server refuse the rewrite, or would stop or corrupt a logical replica.",
    "Publish the tables by name, with all statements, and give each a primary key or REPLICA IDENTITY FULL.",
)


def how_to_ignore(layout: Layout, name: str) -> str:
    """Return the end of a sentence with the line that tells the preflight to pass over something."""
    return f"put `ignore = {json.dumps([*layout.ignore, name], ensure_ascii=False)}` under [layout]."


def owner_refusals(store: EventTable, renumbers: bool) -> Iterator[Fault]:
    """Refuse a rewrite that the framework which owns the table would not survive."""
    if reason := store.layout.why_not_rewritable(renumbers):
        yield Fault(LAYOUT_NOT_REWRITABLE, reason)
    elif store.layout.is_derived(*store.key):
        yield Fault(LAYOUT_NOT_REWRITABLE, f"{store.layout.table} has no unique key by which to find a row again.")


def table_refusals(store: EventTable, table: str, statements: set[str]) -> Iterator[Fault]:
    """Refuse to run these statements on the events or on a pointer's table, for what the table is or sets off."""
    db, layout, relation = store.db, store.layout, store.db.relation(table)
    if relation.kind == "inherited table" and "INSERT" in statements:
        yield Fault(NOT_A_TABLE, f"Other tables inherit from {table}, and renumbered rows would not go back to them.")
    elif relation.kind not in ("table", "partitioned table", "inherited table"):
        part = ", or has one as a part" if relation.kind == "foreign table" else ""
        yield Fault(NOT_A_TABLE, f"{table} is a {relation.kind}{part}.")
    # Insert triggers are suspended while rows are renumbered, but not when an update moves a row between partitions.
    moves_rows = "INSERT" not in statements and _mentions(relation.partition_key, store.content_columns)
    firing = {"INSERT", "UPDATE", "DELETE"} if moves_rows else statements - {"INSERT"}
    for trigger in db.triggers(table):
        fires_on = trigger.events & (firing if trigger.suspend else firing | statements)
        if (events := " and ".join(sorted(fires_on))) and not layout.passes_over(trigger.name):
            message = f"{trigger.name} on {table} fires on {events}. If it may, {how_to_ignore(layout, trigger.name)}"
            yield Fault(TRIGGER_IN_THE_WAY, message)
    for publication in db.publications(table):
        if publication.statements & statements - {"INSERT"} and not publication.identifies_rows:
            yield Fault(PUBLICATION_IN_THE_WAY, f"{publication.name} publishes {table}, which has no replica identity.")
        elif len(publication.statements & statements & {"INSERT", "DELETE"}) == 1 and "INSERT" in statements:
            half = f"{publication.name} would pass on only half of taking rows of {table} out and putting them back."
            yield Fault(PUBLICATION_IN_THE_WAY, half)


def new_table_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse to create the history and undo tables where a replica would be sent them, and stop for lack of them."""
    for publication in store.db.publications(store.layout.table):
        if publication.takes_new_tables and not store.layout.passes_over(publication.name):
            yield Fault(
                PUBLICATION_IN_THE_WAY,
                f"{publication.name} would publish the history and undo tables too, and a replica that lacks them "
                f"stops. If its consumers take any table, {how_to_ignore(store.layout, publication.name)}",
            )


def referrer_refusals(store: EventTable, table: str, columns: Iterable[str] | None = None) -> Iterator[Fault]:
    """Refuse to change columns of a table, or to take out its rows, while other rows refer to them."""
    db, layout = store.db, store.layout
    own = () if table == layout.table else (layout.table, *layout.other_tables)  # these are kept in step
    for other, column in db.referrers(table):
        if (columns is not None and column not in columns) or any(db.same_table(other, it) for it in own):
            continue
        if db.missing_privileges(other, ["SELECT"]) or db.any(db.define(other)):
            yield Fault(FOREIGN_KEY_IN_THE_WAY, f"{other} refers to {table}.{column}.")


def unlisted_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse to renumber a table that the user has mapped, until they have said what depends on its numbers."""
    if unlisted := [role for role in POINTERS if getattr(store.layout, role) is None]:
        lines = ", ".join(f"`{role} = []`" for role in unlisted)
        yield Fault(
            UNLISTED_DEPENDANTS, f"[layout] does not list {', '.join(unlisted)}. If there are none, add {lines}."
        )


def counter_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse to take new positions while the application may draw them from a sequence that is not known."""
    layout = store.layout
    for name in () if counter_of(store) else store.db.free_counters():
        if not layout.passes_over(name):
            yield Fault(
                UNKNOWN_COUNTER,
                f"{layout.table}.{layout.position} has no counter of its own. If positions come from {name}, put "
                f"`counter = {json.dumps(name)}` under [layout]. If not, {how_to_ignore(layout, name)}",
            )


def counter_of(store: EventTable) -> str | None:
    """Return the sequence that positions come from, if one is known."""
    layout = store.layout
    return layout.counter or (layout.position and store.db.counter(layout.table, layout.position))


def insert_triggers(store: EventTable) -> list[Trigger]:
    """List the triggers that a renumbering must suspend."""
    return [it for it in store.db.triggers(store.layout.table) if "INSERT" in it.events and it.suspend]


def filled_by_triggers(store: EventTable) -> dict[str, str]:
    """Return each further column that an insert trigger seems to compute from an event's content, with the trigger."""
    found = {}
    for trigger in (it for it in store.db.triggers(store.layout.table) if "INSERT" in it.events):
        for name in store.further_columns if _mentions(trigger.source, store.content_columns) else ():
            assigned = (
                rf'(?i)(?:new\.|\bset\s+|,\s*)"?{re.escape(name)}"?\s*:?=|tsvector_update\w*\(\W*{re.escape(name)}'
            )
            if re.search(assigned, trigger.source):
                found[name] = trigger.name
    return found


def _mentions(sql: str, columns: Iterable[str]) -> bool:
    return any(re.search(rf"(?i)\b{re.escape(name)}\b", sql) for name in columns)


def missing_privileges(store: EventTable, on_events: list[str]) -> list[str]:
    """List what the role lacks of these privileges, and of those for the history and the undo tables."""
    missing = store.db.missing_privileges(store.layout.table, ["CREATE", *on_events])
    if store.db.columns(history := History(store).name):
        missing += store.db.missing_privileges(history, ["SELECT", "INSERT", "UPDATE"])
    return list(dict.fromkeys(missing))
