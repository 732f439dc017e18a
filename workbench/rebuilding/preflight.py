"""What production's catalog, and the rows of other tables, have against a rebuild or its rollback."""

from collections.abc import Iterator

from workbench.errors import WorkbenchError
from workbench.migration.dependants import Triggers, Write
from workbench.migration.history import History
from workbench.migration.preflight.catalog import new_table_refusals, server_refusals, table_refusals
from workbench.rebuilding.codes import EMPTY_REPLAY, ROW_IS_REFERRED_TO, ROWS_NOT_ADDRESSABLE
from workbench.rebuilding.images import SavedTable, batches
from workbench.rebuilding.plan import ADD, CHANGE, DELETE, RebuildPlan
from workbench.rebuilding.shapes import TableShape
from workbench.results.findings import Fault
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialect import ForeignKey
from workbench.stores.sql.expressions import bound
from workbench.stores.table import EventTable


def to_be_saved(plan: RebuildPlan) -> list[SavedTable]:
    """Describe what a plan does to each table that it writes."""
    found = []
    for shape in plan.written:
        counts = plan.counts[shape.name]
        statements = ["UPDATE"] if counts[CHANGE] else []
        if counts[ADD] or counts[DELETE]:
            statements += ["INSERT", "DELETE"]
        found.append(SavedTable(shape.name, shape.identity, shape.kept, list(plan.columns[shape.name]), statements))
    return found


def write_of(saved: SavedTable) -> Write:
    """Say what a rebuild and its rollback do to one table."""
    return Write(saved.name, frozenset(saved.statements), frozenset(saved.changed))


def catalog_refusals(place: EventTable, tables: list[SavedTable]) -> Iterator[Fault]:
    """Refuse for the server, and for the kind, the triggers and the publications of each table."""
    yield from server_refusals(place)
    for saved in tables:
        yield from table_refusals(place, write_of(saved), renumbers=False)


def plan_refusals(place: EventTable, plan: RebuildPlan) -> Iterator[Fault]:
    """Refuse a plan that cannot be written safely."""
    if not plan.rows:
        yield Fault(EMPTY_REPLAY, f"The replay has no row, and production has {plan.stored_rows:,}.")
        return
    yield from catalog_refusals(place, to_be_saved(plan))
    yield from new_table_refusals(place)
    for shape in plan.written:
        if not shape.identity:
            yield Fault(ROWS_NOT_ADDRESSABLE, f"{shape.name} has no primary key or unique key of declared columns.")
            continue
        for key in place.db.referrers(shape.name):
            is_foreign = not any(place.db.same_table(key.table, name) for name in plan.shapes)
            if is_foreign and _would_break(place.db, plan, shape, key):
                yield referred_to(key, shape.name)


def referred_to(key: ForeignKey, table: str) -> Fault:
    """Return the refusal for a row that others point at."""
    columns = ", ".join(key.columns)
    message = f"{key.table} ({columns}) refers to a row of {table} that would be deleted, or get another key."
    return Fault(ROW_IS_REFERRED_TO, message)


def _would_break(db: Database, plan: RebuildPlan, shape: TableShape, key: ForeignKey) -> bool:
    """This is for the dry run, and to refuse before asking. The transaction looks again, at the rows of that moment."""
    is_readable = not db.missing_privileges(key.table, ["SELECT"])
    table = db.table(shape.name)
    identity = sa.tuple_(*(table.c[name] for name in shape.identity))
    for identities in batches(_released(plan, shape, set(key.columns.values()))):
        if not is_readable:
            return True
        others = db.table(key.table)
        joined = others.join(table, sa.and_(*(others.c[here] == table.c[there] for here, there in key.columns.items())))
        if db.any(joined, identity.in_([sa.tuple_(*map(bound, values)) for values in identities])):
            return True
    return False


def _released(plan: RebuildPlan, shape: TableShape, columns: set[str]) -> Iterator[tuple[object, ...]]:
    """Yield the identities of the rows that lose their values in some columns."""
    actions = [DELETE] if columns.isdisjoint(plan.columns[shape.name]) else [DELETE, CHANGE]
    for action in actions:
        for change in plan.changes(shape, action):
            if change.old and (action == DELETE or not columns.isdisjoint(change.columns)):
                yield change.old.identity


def missing_privileges(place: EventTable, tables: list[SavedTable]) -> list[str]:
    """List what the role lacks to write these tables, and to put that on record."""
    db = place.db
    missing = db.missing_privileges(place.layout.table, ["CREATE"])
    for saved in tables:
        wanted = list(dict.fromkeys(["UPDATE", *saved.statements]))  # which a lock takes too
        if Triggers.of(place, write_of(saved), renumbers=False).suspended:
            wanted.append("OWNER")
        missing += db.missing_privileges(saved.name, wanted)
        if "INSERT" in saved.statements:
            for counter in filter(None, (db.counter(saved.name, column) for column in db.columns(saved.name))):
                missing += db.missing_for_counter(counter)
    history = History(place).name
    if db.columns(history):
        missing += db.missing_privileges(history, ["SELECT", "INSERT", "UPDATE"])
    return list(dict.fromkeys(missing))


def require_privileges(place: EventTable, tables: list[SavedTable], what: str) -> None:
    """Raise an error unless the role may write."""
    if missing := ", ".join(missing_privileges(place, tables)):
        raise WorkbenchError(f"This {what} needs {missing}, which this role lacks. Nothing was changed.")
