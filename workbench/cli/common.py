"""What all commands share: options that mean the same everywhere, printing, exit codes and asking first."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from workbench import reports
from workbench.config import find_config
from workbench.errors import WorkbenchError, without_passwords
from workbench.findings import Fault, Findings, Refusal, counted
from workbench.project import Project
from workbench.report import Report
from workbench.stores.locations import locate

FILE = click.Path(dir_okay=False, path_type=Path)

store = click.option("--store", metavar="URL", help="A database URL, or a path to SQLite, .jsonl or .jsonl.gz.")
stream = click.option("--stream", "streams", metavar="ID", multiple=True, help="Only this stream. Repeatable.")
workers = click.option(
    "--workers",
    type=click.IntRange(min=1),
    envvar="WB_WORKERS",
    metavar="N",
    help="Processes to split the streams over. Default: as many as pay off.",
)
yes = click.option("--yes", is_flag=True, help="Do not ask first.")
# For commands that write but overwrite nothing, so that a script can pass --yes to every command that writes.
never_asks = click.option("--yes", is_flag=True, hidden=True, expose_value=False)
show_values = click.option(
    "--show-values", is_flag=True, help="Show free text from events. Personal fields stay hidden."
)


def load_project(store: str | None = None) -> Project:
    from workbench.project import load_guarded

    return load_guarded(find_config(store=store))


def confirmer(yes: bool) -> Callable[[str], None]:
    """A function that asks before a change, and raises unless the answer is yes."""

    def confirm(question: str) -> None:
        if not yes and not sys.stdin.isatty():
            raise WorkbenchError(
                f"Nothing was changed: there is no terminal to ask on. Pass --yes to answer:\n{question}"
            )
        if not yes and not click.confirm(question, err=True):
            raise WorkbenchError("Nothing was changed.")

    return confirm


def command(name: str, example: str) -> Callable[[Callable[..., Report]], click.Command]:
    """A command whose function returns a report."""

    def decorate(function: Callable[..., Report]) -> click.Command:
        @click.command(name, epilog=f"\b\nExample:\n  {example}")
        @functools.wraps(function)
        def run(format: str, output: Path | None, **options: Any) -> NoReturn:
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
            try:
                _check_outputs({**options, "output": output})
                report = _report_of(name, function, options)
                _print(report, format, output)
            except BrokenPipeError:
                raise  # click ends quietly
            except (WorkbenchError, OSError) as error:
                _stop(2, f"Error: {error}", error)
            except KeyboardInterrupt as error:
                _stop(130, "Interrupted.", error)
            sys.exit(0 if report.ok else 1)

        formats = click.Choice(reports.FORMATS)
        run.params += [
            click.Option(["--format"], type=formats, default="text", envvar="WB_FORMAT", help="Default: text."),
            click.Option(["--output"], type=FILE, help="Write the report to this file."),
        ]
        return run

    return decorate


def _check_outputs(options: dict[str, Any]) -> None:
    """Before any work is done: each file can be written, and is none that a command reads."""
    for key in ("output", "states", "changes", "export", "map_file"):
        name, file = key.removesuffix("_file"), options.get(key)
        if file and not file.parent.is_dir():
            raise WorkbenchError(f"--{name}: the folder {file.parent} does not exist.")
        if file and file.is_file() and any(os.path.exists(it) and file.samefile(it) for it in _inputs(options)):
            raise WorkbenchError(f"--{name} would overwrite {file}, which wb reads. Name another file.")


def _inputs(options: dict[str, Any]) -> list[str | Path]:
    config = find_config(store=options.get("store"))
    files = [locate(it, config.root) for oracle in config.oracles.values() for it in (oracle.file, oracle.store) if it]
    # The configured store counts even where `--store` names another.
    named = [config.store, find_config().store, config.keys, config.file, options.get("against")]
    return [*files, *filter(None, named)]


def _report_of(name: str, function: Callable[..., Report], options: dict[str, Any]) -> Report:
    try:
        return function(**options)
    except Refusal as refusal:
        findings = refusal.findings
    except Fault as fault:
        findings = Findings([fault])
    return Report(name, f"Stopped by {counted(len(findings), 'finding')}. Nothing was changed.", findings=findings)


def _print(report: Report, format: str, output: Path | None) -> None:
    if output:
        output.write_text(reports.render(report, format), encoding="utf-8")
        click.echo(f"{'Passed' if report.ok else 'Failed'}. The report is in {output}.", err=True)
    else:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        encoding = sys.stdout.encoding if format == "text" else "utf-8"  # which may lack a stream id's letters
        click.echo(reports.render(report, format, colour=colour).encode(encoding, "backslashreplace"), nl=False)


def _stop(status: int, message: str, error: BaseException) -> NoReturn:
    click.echo(without_passwords("\n".join([message, *getattr(error, "__notes__", ())])), err=True)
    sys.exit(status)
