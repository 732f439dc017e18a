"""Commands that rewrite a log, in place or into another store."""

from pathlib import Path

import click

from workbench.cli import common
from workbench.cli.common import FILE, command, confirmer, load_project
from workbench.config import find_config
from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.report import Report
from workbench.stores.locations import locate

offline = click.option("--offline", is_flag=True, help="Your word that writers and followers are stopped.")
reason = click.option("--reason", default="", metavar="TEXT", help="Why, for `wb history`.")
only = click.option("--only", multiple=True, metavar="TYPE", help="Only this type, or up to this kind. Repeatable.")
map_file = click.option("--map", "map_file", type=FILE, help="Write the old and new numbers to this JSON Lines file.")
batch_size = click.option(
    "--batch-size", type=click.IntRange(min=1), default=1000, metavar="N", help="Rows per transaction. Default: 1000."
)
throttle = click.option(
    "--throttle", type=click.FloatRange(min=0), default=0, metavar="SECONDS", help="Rest after each batch."
)
lock_timeout = click.option(
    "--lock-timeout",
    type=click.FloatRange(min=0),
    default=5,
    metavar="SECONDS",
    help="How long to wait for a lock, or for a writer's open transaction. Default: 5.",
)


@command("migrate", example="wb migrate --dry-run")
@click.option("--dry-run", is_flag=True, help="Rehearse on a copy, and write nothing to the store.")
@click.option("--encrypt", is_flag=True, help="Also encrypt every personal field, with a key per subject.")
@only
@offline
@reason
@map_file
@batch_size
@throttle
@lock_timeout
@common.store
@common.workers
@common.yes
@common.show_values
def migrate(
    dry_run: bool,
    encrypt: bool,
    only: tuple[str, ...],
    offline: bool,
    reason: str,
    map_file: Path | None,
    batch_size: int,
    throttle: float,
    lock_timeout: float,
    store: str | None,
    workers: int | None,
    yes: bool,
    show_values: bool,
) -> Report:
    """Verify, then rewrite old events in place."""
    from workbench.findings import refuse
    from workbench.migration.apply import BatchOptions
    from workbench.migration.migrate import Options, migrate
    from workbench.workers.options import PoolOptions

    if dry_run and map_file:
        raise WorkbenchError("--map goes with the real run, since only that fixes the new numbers.")
    project = load_project(store)
    refuse(project.faults())
    options = Options(
        dry_run=dry_run,
        encrypt=encrypt,
        offline=offline,
        scope=project.chain.scope(only) if only else None,
        reason=reason,
        pace=BatchOptions(batch_size, throttle, lock_timeout, shared=not offline),
        pool=PoolOptions(workers),
        map_file=map_file,
        show_values=show_values,
    )
    return migrate(project, options, confirmer(yes))


@command("history", example="wb history --export before-and-after.jsonl")
@click.option("--export", type=FILE, help="Write each event before and after a migration to this JSON Lines file.")
@map_file
@click.option("--migration", type=int, metavar="N", help="The migration to export. Default: the latest.")
@common.store
def history(export: Path | None, map_file: Path | None, migration: int | None, store: str | None) -> Report:
    """List every migration, rollback and prune."""
    from workbench.migration.audit import history

    return history(Project(find_config(store=store)), migration, export, map_file)


@command("rollback", example='wb rollback --reason "the report service cannot read v3 yet"')
@offline
@reason
@batch_size
@throttle
@lock_timeout
@common.store
@common.yes
def rollback(
    offline: bool, reason: str, batch_size: int, throttle: float, lock_timeout: float, store: str | None, yes: bool
) -> Report:
    """Undo the latest migration, keeping newer events."""
    from workbench.migration.apply import BatchOptions
    from workbench.migration.rollback import rollback

    pace = BatchOptions(batch_size, throttle, lock_timeout, shared=not offline)
    return rollback(Project(find_config(store=store)), confirmer(yes), offline=offline, reason=reason, pace=pace)


@command("prune", example="wb prune")
@reason
@common.store
@common.yes
def prune(reason: str, store: str | None, yes: bool) -> Report:
    """Delete the original rows that migrations saved."""
    from workbench.migration.rollback import prune

    return prune(Project(find_config(store=store)), confirmer(yes), reason)


@command("revision", example='wb revision --reason "amounts in cents"')
@only
@offline
@reason
def revision(only: tuple[str, ...], offline: bool, reason: str) -> Report:
    """Add an Alembic revision that runs the migration."""
    from workbench.revisions.revision import add_revision

    return add_revision(load_project(), only, offline, reason)


@command("copy", example="wb copy postgresql://localhost/bank --upcast")
@click.argument("dest")
@click.option("--upcast", is_flag=True, help="Write every event at its current version.")
@click.option("--anonymize", is_flag=True, help="Replace personal and unmarked text. Keyed by WB_ANONYMIZE_SECRET.")
@click.option("--stream-ids", is_flag=True, help="With --anonymize: replace stream ids too.")
@common.store
@common.never_asks
@common.show_values
def copy(dest: str, upcast: bool, anonymize: bool, stream_ids: bool, store: str | None, show_values: bool) -> Report:
    """Copy the events into a new store."""
    from workbench.erasure.anonymize import anonymized_copy
    from workbench.migration.copying import copy

    if anonymize:
        return anonymized_copy(load_project(store), locate(dest, Path.cwd()), upcast=upcast, stream_ids=stream_ids)
    if stream_ids:
        raise WorkbenchError("--stream-ids goes with --anonymize. Nothing was copied.")
    project = load_project(store) if upcast else Project(find_config(store=store))
    return copy(project, locate(dest, Path.cwd()), upcast=upcast, show_values=show_values)


COMMANDS = [migrate, history, rollback, prune, revision, copy]
