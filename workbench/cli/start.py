"""Commands to start with."""

import shlex
from pathlib import Path

import click

from workbench.cli.common import command
from workbench.findings import Report


@command("demo", example="wb demo my-bank")
@click.argument("folder", metavar="[DIR]", default="wb-demo", type=click.Path(path_type=Path))
def demo(folder: Path) -> Report:
    """Set up an example bank, and verify its history."""
    from workbench.cli.demo import NEXT, create_bank
    from workbench.config import Config, find_config
    from workbench.migration.verify import verify
    from workbench.replay.harness import load_guarded

    create_bank(folder)
    stubs = find_config(folder).stubs  # and nothing of `WB_*`, which may name a real store
    root = folder.absolute()
    report = verify(load_guarded(Config(root, root / "workbench.toml", str(root / "events.db"), stubs=stubs)))
    report.command = "demo"
    report.notes.append(NEXT.format(folder=shlex.quote(str(folder))))
    return report


COMMANDS = [demo]
