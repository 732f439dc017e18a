"""What a revision does: the same `migrate` and `rollback` as the commands, on Alembic's database."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic.operations import Operations
from alembic.util import CommandError
from sqlalchemy import Connection

from workbench import reports
from workbench.checks.lock.released import pins
from workbench.commands.hidden_ids import without_personal_ids
from workbench.commands.migrate import Migration, migrate
from workbench.commands.rewriting import Run
from workbench.commands.rollback import rollback
from workbench.config import find_config
from workbench.errors import WorkbenchError, without_passwords
from workbench.events import family_of
from workbench.migration.on_record import open_on_record
from workbench.migration.strategy import BatchOptions
from workbench.project import Project, load_guarded
from workbench.results.findings import Fault
from workbench.results.report import Report
from workbench.stores.mapping import UnknownLayout
from workbench.stores.sql.dialects.registry import connect, dialect_for
from workbench.upcasting.chain import Scope
from workbench.workers.pool import Workers

log = logging.getLogger("alembic.workbench")


def run(operations: Operations, function: str, arguments: dict[str, Any]) -> None:
    """Run an upgrade or a downgrade, and raise Alembic's error if it does not pass."""
    if operations.get_context().as_sql:
        raise CommandError("Events cannot be migrated with --sql: upcasters are code, and must read each row.")
    connection = operations.get_bind()
    store = _location_of(connection)
    if not store:
        return  # in memory, so made by this very run, and with no history

    with _committed(connection):
        report = _report_of(function, store, arguments)
    if not report:
        log.info("%s", "There are no events to rewrite.")
        return
    if not report.ok:
        raise CommandError(reports.render(report, "text"))
    for line in [report.summary, *report.notes]:
        log.info("%s", line)


def _location_of(connection: Connection) -> str | None:
    dialect = dialect_for(f"{connection.engine.url.drivername}://")
    return dialect.location_of(connection) if dialect else str(connection.engine.url)


def _report_of(function: str, store: str, arguments: dict[str, Any]) -> Report | None:
    """Return None if there is nothing to rewrite."""
    functions: dict[str, Callable[..., Report | None]] = {"upgrade": _upgrade, "downgrade": _downgrade}
    try:
        config = find_config(Path(arguments.pop("folder")).resolve(), store=store)
        project = load_guarded(config)
        report = functions[function](project, **arguments)
        return report and without_personal_ids(project, report)
    except (WorkbenchError, Fault) as error:
        raise CommandError(without_passwords("\n".join([str(error), *getattr(error, "__notes__", ())]))) from None


@contextmanager
def _committed(connection: Connection) -> Iterator[None]:
    """We work on connections of our own, which must see, and not wait for, what Alembic has done so far.

    The driver commits, so SQLAlchemy's transaction goes on. Alembic's `autocommit_block` fails if `env.py` owns that.
    """
    driver = connection.connection
    begun_by_hand = getattr(driver, "in_transaction", False) and driver.isolation_level is None
    driver.commit()
    yield
    if begun_by_hand:
        connection.exec_driver_sql("BEGIN")


def _has_events(project: Project) -> bool:
    """A new database may not even have the table, if the application creates that itself."""
    try:
        with project.open_store() as store:
            return bool(store.extent()[0])
    except WorkbenchError as error:
        with connect(project.config.required_store()) as db:
            others = [name for name in db.tables() if not name.endswith("alembic_version")]
            absent = isinstance(error, UnknownLayout) or not db.columns(project.config.layout.table or "events")
            if absent and not any(db.any(db.define(name)) for name in others):
                return False
        raise


def _upgrade(
    project: Project,
    revision: str,
    steps: dict[str, str],
    only: list[str] | None,
    offline: bool,
    reason: str,
    readers_deployed: bool,
) -> Report | None:
    if not _has_events(project):
        return None
    with Workers(project, 1) as workers:  # this process is the user's, and the kernel does not guard it
        locked = workers.submit(pins, list(steps)).result()
    if changed := [name for name, digest in steps.items() if locked.get(name) != digest]:
        raise WorkbenchError(
            f"Revision {revision} is pinned to another behaviour of {changed[0]} than workbench.lock has."
        )
    scope = Scope(frozenset(steps), frozenset(map(family_of, only)) if only else None)
    migration = Migration(only=scope, revision=revision, readers_deployed=readers_deployed)
    return migrate(project, migration, Run(reason=reason), _agreed, BatchOptions(offline=offline))


def _agreed(question: str) -> None:
    """Running the revision is the user's answer."""


def _downgrade(project: Project, revision: str, offline: bool) -> Report | None:
    try:
        with open_on_record(project.config) as on_record:
            in_effect = on_record.history.in_effect()
    except WorkbenchError:
        if _has_events(project):
            raise
        return None
    report = None
    while any(record.details.get("revision") == revision for record in in_effect):
        latest = in_effect.pop()
        if latest.details.get("revision") != revision:
            raise WorkbenchError(f"Migration {latest.number} was made after revision {revision}. Roll that back first.")
        reason = f"downgrade of revision {revision}"
        report = rollback(project, _agreed, BatchOptions(offline=offline), reason, only_events=True)
        if not report.ok:
            break
    return report
