"""The preflight: why a migration or a rollback is refused. It only reads, so a dry run refuses the same things."""

from collections.abc import Iterator

from workbench.findings import Code, Fault
from workbench.migration.history import History
from workbench.stores.layout import POINTERS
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
NO_POSITION = Code(
    "no-position",
    "Splits, merges and drops renumber events, and this table has no integer position to renumber.",
    "Migrate the other types with `--only`, or write a new store with `wb copy DEST --upcast`.",
)
UNLISTED_DEPENDANTS = Code(
    "unlisted-dependants",
    "Nobody has said which other tables hold this table's sequences and positions.",
    "List `heads`, `snapshots` and `checkpoints` under [layout], each as `[]` if there are none.",
)
TRIGGER_IN_THE_WAY = Code(
    "trigger-in-the-way",
    "A trigger or rule forbids, or would react to, the statements of a rewrite.",
    "Have its owner disable it for the migration, or write a new store with `wb copy DEST --upcast`.",
)
FOREIGN_KEY_IN_THE_WAY = Code(
    "foreign-key-in-the-way",
    "Another table has a foreign key into rows that would be renumbered.",
    "Drop the key for the migration, and list its column under `checkpoints` or mend it from `--map`.",
)


def owner_refusals(store: EventTable, renumbers: bool) -> Iterator[Fault]:
    """Refuse a rewrite that the framework which owns the table would not survive."""
    if reason := store.layout.why_not_rewritable(renumbers):
        yield Fault(LAYOUT_NOT_REWRITABLE, reason)


def trigger_refusals(store: EventTable, statements: set[str]) -> Iterator[Fault]:
    """Refuse triggers and rules that fire on these statements."""
    for trigger in store.db.triggers(store.layout.table):
        if events := " and ".join(sorted(trigger.events & statements)):
            yield Fault(TRIGGER_IN_THE_WAY, f"{trigger.name} on {store.layout.table} fires on {events}.")


def dependant_refusals(store: EventTable) -> Iterator[Fault]:
    """Refuse a renumbering while other tables may hold numbers that would not move with it."""
    db, layout = store.db, store.layout
    if unlisted := [role for role in POINTERS if getattr(layout, role) is None]:
        yield Fault(UNLISTED_DEPENDANTS, f"[layout] does not list {', '.join(unlisted)}.")
    for table, column in db.referrers(layout.table):
        if db.any(db.define(table)):
            yield Fault(FOREIGN_KEY_IN_THE_WAY, f"{table} refers to {layout.table}.{column}.")


def insert_triggers(store: EventTable) -> list[Trigger]:
    """List the triggers that a renumbering must suspend."""
    return [trigger for trigger in store.db.triggers(store.layout.table) if "INSERT" in trigger.events]


def missing_privileges(store: EventTable, on_events: list[str]) -> list[str]:
    """List what the role lacks of these privileges, and of those for the history and the undo tables."""
    missing = store.db.missing_privileges(store.layout.table, ["CREATE", *on_events])
    if store.db.columns(history := History(store).name):
        missing += store.db.missing_privileges(history, ["SELECT", "INSERT", "UPDATE"])
    return list(dict.fromkeys(missing))
