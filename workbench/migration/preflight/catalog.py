"""What the database's catalog has against a rewrite: the kind of table, its triggers, publications and counter."""

import re
from collections.abc import Iterator

from workbench.migration.dependants import Triggers, Write, is_declared_off, mentions
from workbench.migration.preflight.obstacles import (
    LAYOUT_NOT_REWRITABLE,
    NOT_A_TABLE,
    PUBLICATION_IN_THE_WAY,
    STORE_IS_READ_ONLY,
    TOO_FEW_CONNECTIONS,
    TRIGGER_IN_THE_WAY,
    UNKNOWN_COUNTER,
    UNLISTED_DEPENDANTS,
    NeedsSql,
    Obstacle,
)
from workbench.results.findings import Fault
from workbench.stores.layout import POINTERS
from workbench.stores.sql.dialect import Publication, Trigger
from workbench.stores.table import EventTable

_OWN_CONNECTIONS = 2  # one writes, and one holds the lock or defines tables
_WRITABLE_KINDS = ("table", "partitioned table", "inherited table")
# These patterns only choose which line is offered first. `constraint_checks.py` then tries the trigger on a copy.
_FORBIDS = re.compile(r"(?i)\b(RAISE(?!\s+(NOTICE|INFO|LOG|DEBUG|WARNING))|SIGNAL|INSTEAD|ASSERT)\b")
_WRITES_ROWS = re.compile(r"(?i)\b(INSERT\s+(OR\s+\w+\s+)?INTO|REPLACE\s+INTO|DELETE\s+FROM)\b")


def owner_refusals(store: EventTable, renumbers: bool) -> Iterator[Fault]:
    """Refuse a rewrite that the framework which owns the table would not survive."""
    if reason := store.layout.why_not_rewritable(renumbers):
        yield Fault(LAYOUT_NOT_REWRITABLE, reason)
    elif store.layout.is_derived(*store.key):
        yield Fault(LAYOUT_NOT_REWRITABLE, f"{store.layout.table} has no unique key by which to find a row again.")


def server_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse to write to a server that takes no writes."""
    if reason := store.db.why_read_only():
        yield Fault(STORE_IS_READ_ONLY, f"The server takes no writes: {reason}.")


def connection_refusals(store: EventTable, readers: int) -> Iterator[Fault]:
    """Refuse a rewrite that would run out of connections, perhaps only when it reads back what it has written."""
    needed = _OWN_CONNECTIONS + max(readers, 1)
    if store.db.takes_connections(needed):
        return
    if not store.db.missing_privileges(store.layout.table, ["UPDATE"]):  # else another role does the real run
        message = f"The real run needs {needed} connections at once, and the server takes fewer."
        yield Fault(TOO_FEW_CONNECTIONS, message)


def table_refusals(store: EventTable, write: Write, renumbers: bool) -> Iterator[Fault]:
    """Refuse to write the events or a pointer's table, for what the table is or sets off."""
    yield from _kind_refusals(store, write)
    yield from _trigger_refusals(store, write, renumbers)
    yield from _publication_refusals(store, write)


def _kind_refusals(store: EventTable, write: Write) -> Iterator[Fault]:
    table = write.table
    kind = store.db.relation(table).kind
    if kind == "inherited table" and "INSERT" in write.statements:
        yield Fault(NOT_A_TABLE, f"Other tables inherit from {table}, and renumbered rows would not go back to them.")
    elif kind == "foreign table":
        yield Fault(NOT_A_TABLE, f"{table} is a foreign table, or has one as a part.")
    elif kind not in _WRITABLE_KINDS:
        yield Fault(NOT_A_TABLE, f"{table} is a {kind}.")


def _trigger_refusals(store: EventTable, write: Write, renumbers: bool) -> Iterator[Fault]:
    """Refuse for each trigger in the way, with advice to suspend the trigger, to let it fire, or to alter it."""
    layout = store.layout
    for trigger in _triggers_in_the_way(store, write, renumbers):
        message = f"{trigger.name} on {write.table} fires on {' and '.join(write.fires(trigger))}."
        if not trigger.suspend_sql and (trigger.name in layout.suspend or _always_forbids(trigger)):
            yield cannot_suspend(store, trigger, message)
        elif layout.ignores(trigger.name):
            continue
        elif not renumbers and _seems_to_maintain_data(store, trigger):
            yield Obstacle(TRIGGER_IN_THE_WAY, message, "To let it fire", "ignore", [trigger.name])
        else:
            yield advice_to_suspend(store, trigger, message)


def _triggers_in_the_way(store: EventTable, write: Write, renumbers: bool) -> list[Trigger]:
    """List the triggers that would fire, and those that would miss a statement without the user's word."""
    triggers = Triggers.of(store, write, renumbers)
    undeclared = [trigger for trigger in triggers.suspended if not is_declared_off(store, trigger)]
    # A trigger that is suspended for inserts would miss the other statements too.
    missing_more = [trigger for trigger in undeclared if write.fires(trigger) != ["INSERT"]]
    by_name = {trigger.name: trigger for trigger in (*triggers.firing, *missing_more)}
    return list(by_name.values())


def advice_to_suspend(store: EventTable, trigger: Trigger, message: str) -> Fault:
    """Return the refusal that says how to keep a trigger from firing."""
    if not trigger.suspend_sql:
        return cannot_suspend(store, trigger, message)
    return Obstacle(TRIGGER_IN_THE_WAY, message, "To switch it off for the rewrite only", "suspend", [trigger.name])


def cannot_suspend(store: EventTable, trigger: Trigger, message: str) -> Fault:
    """Return the refusal with the SQL that makes a trigger stand aside by itself."""
    return NeedsSql(
        TRIGGER_IN_THE_WAY,
        f"{message} {store.db.engine} cannot switch a trigger off, so the trigger itself must let the rewrite pass.",
        trigger.made_suspendable,
    )


def _always_forbids(trigger: Trigger) -> bool:
    return bool(re.match(r"(?i)\s*(BEGIN\s+)?SIGNAL\b", trigger.source))


def _seems_to_maintain_data(store: EventTable, trigger: Trigger) -> bool:
    """Guess whether a trigger maintains something, such as a search index or an audit table."""
    if _FORBIDS.search(trigger.source):
        return False
    return mentions(trigger.source, [store.layout.data]) or bool(_WRITES_ROWS.search(trigger.source))


def _publication_refusals(store: EventTable, write: Write) -> Iterator[Fault]:
    table = write.table
    publications = store.db.publications(table)
    for statement in sorted(write.statements - {"INSERT"}, reverse=True):
        publishing = [publication for publication in publications if statement in publication.statements]
        if publishing and (message := _why_barred(store, table, statement, publishing)):
            yield Fault(PUBLICATION_IN_THE_WAY, message)
            break
    for publication in publications:
        published = publication.statements & write.statements
        if "INSERT" in write.statements and len(published & {"INSERT", "DELETE"}) == 1:
            message = f"{publication.name} would pass on only half of taking rows of {table} out and putting them back."
            yield Fault(PUBLICATION_IN_THE_WAY, message)


def _why_barred(store: EventTable, table: str, statement: str, publishing: list[Publication]) -> str:
    """The server has the last word. The catalog stands in for a role that may not ask."""
    reason = store.db.why_not_published(table, statement)
    if reason is None:
        publishing = [publication for publication in publishing if not publication.identifies_rows]
    names = ", ".join(dict.fromkeys(publication.name for publication in publishing))
    if reason:
        return f"{table} is published by {names}, and the server says: {reason}"
    if reason is None and publishing:
        return f"{table} is published by {names}, and seems to have no replica identity that fits what is published."
    return ""


def new_table_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse to create the history and undo tables where a replica would be sent them, and stop for lack of them."""
    for publication in store.db.publications(store.layout.table):
        name = publication.name
        if publication.takes_new_tables and not store.layout.ignores(name):
            message = f"{name} would publish the history and undo tables too, and a replica that lacks them stops."
            yield Obstacle(PUBLICATION_IN_THE_WAY, message, "If its consumers take any table", "ignore", [name])


def unlisted_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse to renumber a framework's table while it is not known where that keeps its numbers."""
    for role in POINTERS:
        if getattr(store.layout, role) is None:
            message = f"{store.layout.name} may keep {role}, and [layout] does not list them."
            yield Obstacle(UNLISTED_DEPENDANTS, message, "If there are none", role, [])


def counter_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse to take new positions while the application may draw them from a sequence that is not known."""
    layout = store.layout
    if counter_of(store):
        return
    free = [name for name in store.db.free_counters() if not layout.ignores(name)]
    problem = f"{layout.table}.{layout.position} has no counter of its own"
    if len(free) == 1:
        message = f"{problem}, and no column draws from {free[0]}. If that is for something else, name it in `ignore`."
        yield Obstacle(UNKNOWN_COUNTER, message, "If positions come from it", "counter", free)
    elif free:
        message = f"{problem}, and no column draws from {', '.join(free)}."
        message += " If positions come from one of those, name it as `counter` under [layout]."
        yield Obstacle(UNKNOWN_COUNTER, message, "If they come from none", "ignore", free)


def counter_of(store: EventTable) -> str | None:
    """Return the sequence that positions come from, if one is known."""
    layout = store.layout
    return layout.counter or (layout.position and store.db.counter(layout.table, layout.position))


def filled_by_triggers(store: EventTable) -> dict[str, str]:
    """Return each further column that a trigger seems to compute from a new event's content, with that trigger."""
    found: dict[str, str] = {}
    for trigger in store.db.triggers(store.layout.table):
        if "INSERT" in trigger.events and mentions(trigger.source, store.content_columns):
            found |= dict.fromkeys(kept_true_by(store, [trigger]), trigger.name)
    return found


def kept_true_by(store: EventTable, triggers: list[Trigger]) -> list[str]:
    """List the further columns that these triggers assign."""
    return [name for name in store.further_columns if any(_assigns(trigger, name) for trigger in triggers)]


def _assigns(trigger: Trigger, column: str) -> bool:
    name = re.escape(column)
    assignment = rf'(?i)(?:new\.|\bset\s+|,\s*)"?{name}"?\s*:?=|tsvector_update\w*\(\W*{name}'
    return bool(re.search(assignment, trigger.source))
