"""Commands that replay the log and change nothing."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from workbench.cli import common
from workbench.cli.common import FILE, command, load_project
from workbench.report import Report

if TYPE_CHECKING:
    from workbench.stores.store import Selection

against = click.option("--against", type=FILE, help="Use these states as the oracle: JSON Lines, or CSV with `key`.")
sample = click.option(
    "--sample",
    type=click.FloatRange(0, 100, min_open=True),
    default=100,
    metavar="PERCENT",
    help="Only this share of the streams, the same each time.",
)
scheduler = click.option("--scheduler", metavar="ADDRESS", envvar="WB_SCHEDULER", help="Run on this Dask cluster.")


def _selection(streams: tuple[str, ...], percent: float = 100) -> "Selection":
    from workbench.stores.store import Selection

    return Selection(streams=streams, percent=percent)


@command("replay", example="wb replay --against balances.csv")
@common.store
@common.stream
@sample
@against
@click.option("--states", type=FILE, help="Write every final state to this file, as JSON Lines.")
@common.workers
@scheduler
@common.show_values
def replay(
    store: str | None,
    streams: tuple[str, ...],
    sample: float,
    against: Path | None,
    states: Path | None,
    workers: int | None,
    scheduler: str | None,
    show_values: bool,
) -> Report:
    """Replay the log and compare the states with production."""
    from workbench.replay.replay import replay
    from workbench.workers.options import PoolOptions

    project, pool = load_project(store), PoolOptions(workers, scheduler)
    return replay(
        project, _selection(streams, sample), pool=pool, states=states, against=against, show_values=show_values
    )


@command("verify", example="wb verify --sample 10")
@common.store
@common.stream
@sample
@click.option("--repeat", type=click.IntRange(min=1), default=1, metavar="N", help="Time each route N times.")
@common.workers
@scheduler
@common.show_values
def verify(
    store: str | None,
    streams: tuple[str, ...],
    sample: float,
    repeat: int,
    workers: int | None,
    scheduler: str | None,
    show_values: bool,
) -> Report:
    """Prove that a migrated copy gives the same states.

    Replays the log twice: upcasting on the fly, and from a private copy that is migrated in place.
    """
    from workbench.migration.verify import verify
    from workbench.workers.options import PoolOptions

    project, pool = load_project(store), PoolOptions(workers, scheduler)
    return verify(project, _selection(streams, sample), pool=pool, repeat=repeat, show_values=show_values)


@command("compare", example="wb compare --base main --changes changed.csv")
@click.option("--base", required=True, metavar="REF", help="A git ref, or the folder of another checkout.")
@click.option("--changes", type=FILE, help="Write every changed key and field to this file, as CSV.")
@common.store
@common.stream
@sample
@common.workers
@scheduler
@common.show_values
def compare(
    base: str,
    changes: Path | None,
    store: str | None,
    streams: tuple[str, ...],
    sample: float,
    workers: int | None,
    scheduler: str | None,
    show_values: bool,
) -> Report:
    """Show what the working tree would have decided otherwise."""
    from workbench.replay.compare import compare
    from workbench.workers.options import PoolOptions

    project, pool = load_project(store), PoolOptions(workers, scheduler)
    return compare(project, base, _selection(streams, sample), pool=pool, export=changes, show_values=show_values)


@command("explain", example="wb explain account-0007")
@click.argument("stream")
@common.store
@against
@click.option("--show-values", is_flag=True, hidden=True, expose_value=False)  # it always does
def explain(stream: str, store: str | None, against: Path | None) -> Report:
    """Show one stream, hop by hop and state by state.

    Free text is shown; personal fields stay hidden.
    """
    from workbench.replay.explain import explain

    return explain(load_project(store), stream, against)


@command("accept", example='wb accept --reason "production rounded down until 2023"')
@click.option("--reason", required=True, metavar="TEXT", help="Why these are all right, for reviewers.")
@common.store
@common.stream
@against
@common.workers
@common.never_asks
def accept(
    reason: str, store: str | None, streams: tuple[str, ...], against: Path | None, workers: int | None
) -> Report:
    """Record today's differences and bad events as known."""
    from workbench.replay.replay import accept
    from workbench.workers.options import PoolOptions

    if not reason.strip():
        raise click.BadParameter("it must not be empty.", param_hint="--reason")
    return accept(load_project(store), reason, _selection(streams), pool=PoolOptions(workers), against=against)


COMMANDS = [replay, verify, compare, explain, accept]
