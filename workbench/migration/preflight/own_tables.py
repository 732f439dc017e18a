"""Having the server create and drop our own tables, in a transaction that is rolled back.

That finds what no list of privileges shows, such as an event trigger that forbids drops.
"""

from collections.abc import Callable, Iterator

from workbench.errors import WorkbenchError
from workbench.migration.history import Record
from workbench.migration.plan import Plan
from workbench.migration.preflight.obstacles import OWN_TABLES_BARRED
from workbench.migration.saved_rows import SavedRows
from workbench.migration.undo import Undo
from workbench.results.findings import Fault
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Busy, TooManyConnections
from workbench.stores.sql.expressions import constant


def plan_refusals(store: Source, plan: Plan) -> Iterator[Fault]:
    """Refuse a plan if it could not create its undo tables, or its rollback could not drop them."""
    details = {"key": list(plan.key), "renumbers": plan.renumbers, "moves": bool(plan.move_columns)}
    record = Record(0, "migrate", "running", "", None, "", "", None, details)  # no migration has this number

    def attempt(tentative: Source) -> Iterator[str]:
        yield "The migration could not create its undo tables"
        Undo(tentative, record).create()
        yield from _as_a_rollback(tentative, record)

    return _refusals(store, attempt)


def rollback_refusals(store: Source, record: Record) -> Iterator[Fault]:
    """Refuse a rollback that could not create or drop the tables that it must."""
    return _refusals(store, lambda tentative: _as_a_rollback(tentative, record))


def _as_a_rollback(store: Source, record: Record) -> Iterator[str]:
    undo = Undo(store, record)
    if undo.renumbers:
        yield "A rollback could not create and drop its working tables"
        no_rows = sa.select(undo.before).where(sa.false())
        _, table = store.db.create_working_table("wb_appended", no_rows, store.layout.table)
        store.db.drop(table)
    yield "A rollback could not drop the undo tables"
    undo.drop()
    SavedRows(store, record).drop()


def _refusals(store: Source, attempt: Callable[[Source], Iterator[str]]) -> Iterator[Fault]:
    """Before each step, `attempt` yields what it would mean if that step failed."""
    problems: list[str] = []
    try:
        with store.db.tentatively() as db:
            # What else keeps the role from writing has a message of its own.
            if db and not db.missing_privileges(store.layout.table, ["CREATE"]) and not db.why_read_only():
                for problem in attempt(Source(db, store.layout)):
                    problems.append(problem)
    except (Busy, TooManyConnections):
        return  # which says nothing about the tables
    except WorkbenchError as error:
        if not problems:
            raise
        store.db.one(sa.select(constant(1)))  # a server that has gone away is an error, and no finding
        reason = str(error).removeprefix(f"{store.db.shown}: ")
        yield Fault(OWN_TABLES_BARRED, f"{problems[-1]}: {reason}")
