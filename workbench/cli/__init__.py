"""The command line: parse options, call one function, print its report.

Commands import what they call inside their bodies, so that `wb --help` starts at once.
"""

import os

import click

from workbench.cli import erase, evolve, replay, rewrite, start

JOBS = {"Start": start, "Evolve": evolve, "Replay": replay, "Rewrite": rewrite, "Erase": erase}


class Jobs(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, module in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(str(each.name), each.get_short_help_str(60)) for each in module.COMMANDS])


@click.group(
    cls=Jobs,
    commands=[command for module in JOBS.values() for command in module.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit 0: passed. Exit 1: findings. Exit 2: could not run.",
)
@click.version_option(package_name="upcast-workbench")
def wb() -> None:
    """Does the new code survive the old history, and is it safe to rewrite that history?"""


def main() -> None:
    # Even without a database, Hypothesis would leave a `.hypothesis` folder in the user's project.
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", os.path.join(caches, "upcast-workbench", "hypothesis"))
    wb(prog_name="wb")
