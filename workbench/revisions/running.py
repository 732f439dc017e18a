"""What a revision does: the same `migrate` and `rollback` as the commands, on Alembic's database."""

import logging
from pathlib import Path
from typing import Any

from alembic.operations import Operations
from alembic.util import CommandError

from workbench import reports
from workbench.checks.lock import pins
from workbench.config import find_config
from workbench.errors import WorkbenchError, without_passwords
from workbench.events import family_of
from workbench.findings import Fault, Report
from workbench.migration.apply import Pace
from workbench.migration.history import History
from workbench.migration.migrate import Options, migrate
from workbench.migration.rollback import rollback
from workbench.project import Project
from workbench.replay.harness import load_guarded
from workbench.stores.mapping import UnknownLayout
from workbench.upcasting.chain import Scope

log = logging.getLogger("alembic.workbench")


def run(operations: Operations, function: str, arguments: dict[str, Any]) -> None:
    context = operations.get_context()
    if context.as_sql:
        raise CommandError("Events cannot be migrated with --sql: upcasters are code, and must read each row.")
    url = operations.get_bind().engine.url
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        return  # made by this very run, so it has no history
    config = find_config(Path(arguments.pop("folder")).resolve(), store=url.render_as_string(hide_password=False))
    # We commit in batches on connections of our own, which must see, and not wait for, what Alembic has done so far.
    with context.autocommit_block():
        try:
            report = {"upgrade": _upgrade, "downgrade": _downgrade}[function](load_guarded(config), **arguments)  # type: ignore[operator]
        except (WorkbenchError, Fault) as error:
            raise CommandError(without_passwords("\n".join([str(error), *getattr(error, "__notes__", ())]))) from None
    if report and not report.ok:
        raise CommandError(reports.render(report, "text"))
    for line in [report.summary, *report.notes] if report else ["There are no events to rewrite."]:
        log.info("%s", line)


def _has_events(project: Project) -> bool:
    """A new database may not even have the table, if the application creates that itself."""
    from workbench.stores.database import connect

    try:
        with project.open_store() as store:
            return bool(store.extent()[0])
    except WorkbenchError as error:
        with connect(project.config.required_store()) as db:
            others = [name for name in db.tables() if not name.endswith("alembic_version")]
            absent = isinstance(error, UnknownLayout) or not db.columns(project.config.layout.get("table", "events"))
            if absent and not any(db.one(f"SELECT 1 FROM {db.table(name)} LIMIT 1") for name in others):
                return False
        raise


def _upgrade(
    project: Project, revision: str, steps: dict[str, str], only: list[str] | None, offline: bool, reason: str
) -> Report | None:
    if not _has_events(project):
        return None
    locked = pins(project, steps)
    if changed := [name for name, digest in steps.items() if locked.get(name) != digest]:
        raise WorkbenchError(
            f"Revision {revision} is pinned to another behaviour of {changed[0]} than workbench.lock has."
        )
    scope = Scope(frozenset(steps), frozenset(map(family_of, only)) if only else None)
    options = Options(offline=offline, scope=scope, reason=reason, revision=revision, pace=Pace(shared=not offline))
    return migrate(project, options, confirm=lambda question: None)


def _downgrade(project: Project, revision: str, offline: bool) -> Report | None:
    try:
        with project.open_store() as store:
            in_effect = [it for it in History(store).records() if it.action == "migrate" and it.state != "rolled back"]
    except WorkbenchError:
        if _has_events(project):
            raise
        return None
    report = None
    while any(record.details.get("revision") == revision for record in in_effect):
        if (latest := in_effect.pop()).details.get("revision") != revision:
            raise WorkbenchError(f"Migration {latest.number} was made after revision {revision}. Roll that back first.")
        reason = f"downgrade of revision {revision}"
        report = rollback(project, lambda question: None, offline=offline, reason=reason, pace=Pace(shared=not offline))
    return report
