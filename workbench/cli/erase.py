"""Commands that erase."""

import click

from workbench.cli import common
from workbench.cli.common import command, confirmer, load_project
from workbench.report import Report


@command("forget", example="wb forget account-0001 --dry-run")
@click.argument("subject")
@click.option("--dry-run", is_flag=True, help="Check and count, but destroy nothing.")
@common.store
@common.yes
def forget(subject: str, dry_run: bool, store: str | None, yes: bool) -> Report:
    """Destroy a subject's keys, so that their data is unreadable."""
    from workbench.erasure.forget import forget

    return forget(load_project(store), subject, confirmer(yes), dry_run=dry_run)


COMMANDS = [forget]
