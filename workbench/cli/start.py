"""Commands to start with."""

import shlex
from pathlib import Path

import click

from workbench.cli import common
from workbench.cli.common import command
from workbench.report import Report

table = click.option("--table", metavar="NAME", help="The event table, where a database has several.")


@command("demo", example="wb demo my-bank")
@click.argument("folder", metavar="[DIR]", default="wb-demo", type=click.Path(path_type=Path))
def demo(folder: Path) -> Report:
    """Set up an example bank, and verify its history."""
    from workbench.cli.demo import NEXT, create_bank
    from workbench.config import Config, find_config
    from workbench.migration.verify import verify
    from workbench.project import load_guarded

    create_bank(folder)
    stubs = find_config(folder).stubs  # and nothing of `WB_*`, which may name a real store
    root = folder.absolute()
    report = verify(load_guarded(Config(root, root / "workbench.toml", store=str(root / "events.db"), stubs=stubs)))
    report.command = "demo"
    report.notes.append(NEXT.format(folder=shlex.quote(str(folder))))
    return report


@command("inspect", example="wb inspect --store postgresql://reader@localhost/shop")
@common.store
@table
def inspect(store: str | None, table: str | None) -> Report:
    """Count what a store holds. Needs no project."""
    from workbench.inspection.inspection import inspect

    return inspect(common.load_project(store), table)


@command("init", example="wb init --store events.db --app bank.app:Bank")
@common.store
@table
@click.option("--app", metavar="MODULE:NAME", help="An eventsourcing application or a Protean domain.")
def init(store: str | None, table: str | None, app: str | None) -> Report:
    """Write a configuration and schemas for a store."""
    from workbench.config import find_config
    from workbench.inspection.init import init
    from workbench.project import load_guarded

    return init(load_guarded(find_config(store=store, app=app)), table)


COMMANDS = [demo, inspect, init]
