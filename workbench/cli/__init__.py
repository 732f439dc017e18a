"""The command line. Each command is the function of its name in `commands/`, which is imported only when it is run."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

import click

from workbench.cli import options as o
from workbench.cli.running import command

JOBS = {
    "Start": [
        command(
            "demo",
            "Set up an example bank, and verify its history.",
            "my-bank",
            [click.Argument(["folder"], metavar="[DIR]", default="wb-demo", type=click.Path(path_type=Path))],
            needs="nothing",
        ),
        command(
            "inspect",
            "Count what a store holds. Needs no project.",
            "--store postgresql://reader@localhost/shop",
            [o.store, o.table, o.workers],
        ),
        command(
            "init",
            "Write a configuration and schemas for a store.",
            "--store events.db --app bank.app:Bank",
            [o.store, o.table, o.app, o.models, o.workers],
        ),
    ],
    "Evolve": [
        command("schemas", "Write each model's schema file.\n\nWhat a released one accepts is never changed.", "", []),
        command(
            "new",
            "Write a type's next schema version and its step.\n\n"
            "Without TYPE, it takes every model that has changed or is new. "
            "If you have already written the schema, the step is drafted from the difference.",
            "MoneyDeposited",
            [click.Argument(["type"], required=False)],
        ),
        command(
            "check",
            "Run every check that the project allows.\n\n"
            "It holds the models against their schemas, tries every step, and verifies the store if there is one. "
            "With --base, the old code is a witness, and the two releases must be able to run side by side.",
            "--base main --locked",
            [o.check_base, o.locked, o.store, o.no_store, o.sample, o.examples, o.seed, o.workers, o.show_values],
        ),
        command(
            "check-upcasters",
            "Try every step on inputs generated from its schema.\n\n"
            "No store is read, unless --store names one: then every stored event goes through the chain as well.",
            "--examples 500 --seed 7",
            [o.examples, o.seed, o.lineage, o.store, o.show_values],
        ),
        command(
            "review",
            "Show a few examples of each step, to approve.\n\n"
            "They cover each branch of the step. They stand in for stored events, or are generated if there are none. "
            "On a terminal you are asked for each step. Approved examples are saved under approved/.",
            "MoneyDeposited",
            [
                click.Argument(["type"], required=False),
                o.flag("--approve", "Approve every example that is shown."),
                o.store,
                o.workers,
            ],
        ),
        command(
            "lock",
            "Record the released schemas and what each step does.\n\n"
            "From then on, `wb check` fails when one of them changes. Only --retire reads the store.",
            "--retire MoneyDeposited.v1",
            [o.retire, o.widen, o.store],
        ),
        command(
            "check-deploy",
            "Say whether two releases can run side by side.\n\n"
            "It also says in which order to deploy, and whether going back is safe. No store is read.",
            "--base main",
            [o.base],
        ),
    ],
    "Replay": [
        command(
            "replay",
            "Replay the log and compare the states with production.",
            "--against balances.csv",
            [o.store, o.stream, o.sample, o.until, o.against, o.states, o.workers, o.scheduler, o.show_values],
        ),
        command(
            "verify",
            "Prove that a migrated copy gives the same states.\n\n"
            "Replays the log twice: upcasting on the fly, and from a private copy that is migrated in place.",
            "--sample 10",
            [o.store, o.stream, o.sample, o.witness_base, o.repeat, o.workers, o.scheduler, o.show_values],
        ),
        command(
            "compare",
            "Show what the working tree would have decided otherwise.",
            "--base main --changes changed.csv",
            [o.base, o.changes, o.store, o.stream, o.sample, o.until, o.workers, o.scheduler, o.show_values],
        ),
        command(
            "explain",
            "Show one stream, hop by hop and state by state.\n\n"
            "STREAM may also be an alias, or a projection's own key. Free text is shown; personal values stay hidden.",
            "account-0007",
            [click.Argument(["stream"]), o.store, o.until, o.against, o.ignored("--show-values")],
        ),
        command(
            "accept",
            "Record today's differences and bad events as known.",
            '--reason "production rounded down until 2023"',
            [o.required_reason, o.store, o.stream, o.against, o.workers, o.ignored("--yes")],
        ),
    ],
    "Rewrite": [
        command(
            "migrate",
            "Verify, then rewrite old events in place.",
            "--dry-run",
            [
                o.dry_run,
                o.encrypt,
                o.only,
                o.down,
                o.witness_base,
                o.offline,
                o.reason,
                o.map_file,
                *o.batches,
                o.store,
                o.workers,
                o.yes,
                o.show_values,
            ],
        ),
        command(
            "repair",
            "Run a one-off edit of stored events.\n\nID names a `@repair` in repairs/. It runs once for a store.",
            "INC-412 --dry-run",
            [
                click.Argument(["id"]),
                o.dry_run,
                o.offline,
                o.reason,
                o.changes,
                o.archive,
                o.map_file,
                *o.batches,
                o.store,
                o.workers,
                o.yes,
                o.show_values,
            ],
        ),
        command(
            "rebuild",
            "Make a SQL read model's tables equal to the replay.\n\n"
            "PROJECTION names a `SqlProjection`. Only the rows that differ are written, in one transaction.",
            "read_model --dry-run",
            [
                click.Argument(["projection"]),
                o.flag("--dry-run", "Show the rows to add, change and delete, and write nothing."),
                o.offline,
                o.reason,
                o.lock_timeout,
                o.store,
                o.workers,
                o.yes,
                o.show_values,
            ],
        ),
        command(
            "history",
            "List every migration, rebuild, rollback and prune.",
            "--export before-and-after.jsonl",
            [o.export, o.map_file, o.migration, o.store],
            needs="configuration",
        ),
        command(
            "rollback",
            "Undo the latest migration, repair or rebuild.\n\nNewer events are kept.",
            '--reason "the report service cannot read v3 yet"',
            [o.offline, o.keep_changes, o.reason, *o.batches, o.store, o.yes],
            needs="configuration",
        ),
        command(
            "prune",
            "Delete the original rows that rewrites saved.",
            "",
            [o.reason, o.lock_timeout, o.store, o.yes],
            needs="configuration",
        ),
        command(
            "revision",
            "Add an Alembic revision that runs the migration.",
            '--reason "amounts in cents"',
            [o.only, o.offline, o.readers_deployed, o.head, o.reason],
        ),
        command(
            "copy",
            "Copy the events into a new store.",
            "postgresql://localhost/bank --upcast",
            [
                click.Argument(["dest"]),
                o.upcast,
                o.anonymize,
                o.stream_ids,
                o.store,
                o.workers,
                o.ignored("--yes"),
                o.show_values,
            ],
            needs="configuration",
        ),
    ],
    "Erase": [
        command(
            "forget",
            "Forget a person: destroy their keys, or overwrite their values.",
            "account-0001 --dry-run",
            [
                click.Argument(["subjects"], nargs=-1, required=True, metavar="SUBJECT..."),
                o.overwrite,
                o.flag("--dry-run", "Check and count, but change nothing."),
                o.purpose,
                o.excepted,
                o.reason,
                o.lock_timeout,
                o.store,
                o.workers,
                o.yes,
            ],
        ),
    ],
}


class _GroupedByJob(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, commands in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(str(listed.name), listed.get_short_help_str(60)) for listed in commands])


@click.group(
    cls=_GroupedByJob,
    commands=[listed for commands in JOBS.values() for listed in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit 0: passed. Exit 1: findings. Exit 2: could not run.",
)
@click.version_option(package_name="upcast-workbench")
def wb() -> None:
    """Does the new code survive the old history, and is it safe to rewrite that history?"""


def main() -> None:
    """Run the command line."""
    # Even without a database, Hypothesis would leave a `.hypothesis` folder in the user's project.
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", os.path.join(caches, "upcast-workbench", "hypothesis"))
    gc.set_threshold(50_000)  # by default the collector would scan the modules many times while they load
    try:
        # On Windows, click would expand `*`, `$NAME` and `%NAME%` even in a quoted stream id or password.
        wb(prog_name="wb", windows_expand_args=False)
    except SystemExit as ending:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        # At once, since what the user's modules have left open could still hang, act or change the status.
        os._exit(int(ending.code or 0))
