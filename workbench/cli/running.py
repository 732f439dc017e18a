"""Running a command: from options to its function's arguments, and from its report to output and an exit status."""

import importlib
import inspect
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

import click
from msgspec.structs import replace

from workbench import reports, system
from workbench.cli import options as shared
from workbench.commands.hidden_ids import without_personal_ids
from workbench.config import Config, find_config
from workbench.errors import WorkbenchError, without_passwords
from workbench.files.private import private_until_exit
from workbench.guard import console
from workbench.guard.entry import confine, weaker_guard
from workbench.privacy.printed import PrintedLines
from workbench.project import Project
from workbench.results.findings import Fault, Findings, Refusal, counted, refuse
from workbench.results.report import Report, Verdict
from workbench.stores.sql.dialects.locations import locate

Needs = Literal["nothing", "configuration", "code"]  # of the user's project
# Parameters that take several options at once: the class of each, whose fields are named like those options.
_GROUPS = {
    "selection": "stores.source.Selection",
    "pool": "workers.options.PoolOptions",
    "batches": "migration.strategy.BatchOptions",
    "run": "commands.rewriting.Run",
    "migration": "commands.migrate.Migration",
    "files": "commands.repair.RepairFiles",
    "asked": "commands.check.CheckOptions",
    "effort": "checks.step_check.Effort",
}
# These commands mend a changed model, report it among their other findings, or load no event with it.
_TAKE_CHANGED_MODELS = ("new", "schemas", "init", "lock", "check", "check_upcasters", "inspect")


def command(
    name: str, help: str, example: str, parameters: list[click.Parameter], needs: Needs = "code"
) -> click.Command:
    """Define a command that calls the function of its name in `commands/`, and prints the report."""
    epilog = f"\b\nExample:\n  wb {name} {example}".rstrip()
    if needs != "nothing":
        parameters = [*parameters, shared.project]
    parameters = [*parameters, shared.verbose, shared.format, shared.output]
    return click.Command(name, callback=partial(_run, name, needs), params=parameters, help=help, epilog=epilog)


def _run(name: str, needs: Needs, /, format: str, output: Path | None, verbose: bool, **options: Any) -> NoReturn:
    system.interrupt_on_termination()
    try:
        _check_outputs({**options, "output": output})
        with private_until_exit() as folder:
            confine(folder)
            report = _report_of(name, needs, {key: value for key, value in options.items() if value is not None})
        _print(report if verbose or format in reports.WHOLE else report.in_short(), format, output)
    except BrokenPipeError:
        raise  # click ends quietly
    except (WorkbenchError, OSError) as error:
        _stop(2, f"Error: {error}", error)
    except KeyboardInterrupt as error:
        _stop(130, "Interrupted.", error)
    sys.exit(0 if report.ok else 1)


def _imported(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"workbench.{module}"), name)


def _call(name: str, needs: Needs, options: dict[str, Any]) -> Report:
    """Give a command's function each of the options that it has a parameter for."""
    function = _imported(f"commands.{name}.{name}")
    wanted = inspect.signature(function).parameters
    for group in _GROUPS.keys() & wanted:
        options[group] = _grouped(group, options)
    options["confirm"] = partial(_confirm, options.get("yes", False))
    options["ask"] = partial(click.confirm, err=True) if system.is_terminal(sys.stdin) else None
    if needs != "nothing":
        _load_project(name, needs, options)
    report: Report = function(**{key: value for key, value in options.items() if key in wanted})
    return report


def _grouped(group: str, options: dict[str, Any]) -> Any:
    """Gather the options that belong to one of `_GROUPS` into its struct."""
    struct = _imported(_GROUPS[group])
    return struct(**{key: options[key] for key in inspect.signature(struct).parameters if key in options})


def _load_project(name: str, needs: Needs, options: dict[str, Any]) -> None:
    """Put the project among the options before its code is imported, since a refusal's report needs it too."""
    project = Project(_config_for(options))
    options["project"] = project
    console.screen(PrintedLines(project))
    if needs == "code":
        project.import_guarded()
        _refuse_changed_models(name, project)


def _start(options: dict[str, Any]) -> Path | None:
    folder: Path | None = options.get("folder_of_project")
    return folder and Path(os.path.abspath(folder))


def _config_for(options: dict[str, Any]) -> Config:
    return find_config(
        _start(options), store=options.get("store"), app=options.get("app"), models=options.get("models")
    )


def _refuse_changed_models(name: str, project: Project) -> None:
    """A model that is not what its schema says would misread stored events, whatever the command."""
    if not project.models or name in _TAKE_CHANGED_MODELS:
        return
    from workbench.checks.lock.file import read_lock  # slow to import
    from workbench.checks.models import changed_models

    if changed := list(changed_models(project, read_lock(project.config.root))):
        refuse([*project.faults(), *changed])  # so that one run names all that is in the way


def _confirm(yes: bool, question: str) -> None:
    if yes:
        return
    if not system.is_terminal(sys.stdin):
        raise WorkbenchError(f"Nothing was changed: there is no terminal to ask on. Pass --yes to answer:\n{question}")
    if not click.confirm(question, err=True):
        raise WorkbenchError("Nothing was changed.")


def _check_outputs(options: dict[str, Any]) -> None:
    """Before any work is done: each file can be written, and is none that a command reads."""
    names: dict[Path, str] = {}
    for key in ("output", "states", "changes", "export", "map_file", "archive"):
        file = options.get(key)
        if not file:
            continue
        name = key.removesuffix("_file")
        other = names.setdefault(file.resolve(), name)
        if other != name:
            raise WorkbenchError(f"--{other} and --{name} name the same file.")
        if not file.parent.is_dir():
            raise WorkbenchError(f"--{name}: the folder {file.parent} does not exist.")
        if _is_input(file, options):
            raise WorkbenchError(f"--{name} would overwrite {file}, which wb reads. Name another file.")


def _is_input(file: Path, options: dict[str, Any]) -> bool:
    return file.is_file() and any(os.path.exists(path) and file.samefile(path) for path in _inputs(options))


def _inputs(options: dict[str, Any]) -> list[str | Path]:
    config = find_config(_start(options), store=options.get("store"))
    locations = [location for oracle in config.oracles.values() for location in (oracle.file, oracle.store)]
    files = [locate(location, config.root) for location in locations if location]
    # The configured store counts even where `--store` names another.
    named = [config.store, find_config(_start(options)).store, config.keys, config.file, options.get("against")]
    return [*files, *filter(None, named)]


def _report_of(name: str, needs: Needs, options: dict[str, Any]) -> Report:
    try:
        report = _call(name.replace("-", "_"), needs, options)
    except (Refusal, Fault) as error:
        findings = error.findings if isinstance(error, Refusal) else Findings([error])
        report = Report(
            name, f"Stopped by {counted(len(findings), 'finding')}. Nothing was changed.", findings=findings
        )
    if "project" not in options:
        return report
    if options["project"].has_imported_code and (caveat := weaker_guard()):
        report = replace(report, summary=str(Verdict(report.summary, caveat)))
    return without_personal_ids(options["project"], report, options.get("workers"))


def _print(report: Report, format: str, output: Path | None) -> None:
    if output:
        output.write_text(reports.render(report, format), encoding="utf-8", newline="\n")
        click.echo(f"{'Passed' if report.ok else 'Failed'}. The report is in {output}.", err=True)
    else:
        wants_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        colour = wants_colour and system.turn_on_colour(sys.stdout)
        encoding = sys.stdout.encoding if format == "text" else "utf-8"  # which may lack a stream id's letters
        click.echo(reports.render(report, format, colour=colour).encode(encoding, "backslashreplace"), nl=False)


def _stop(status: int, message: str, error: BaseException) -> NoReturn:
    click.echo(without_passwords("\n".join([message, *getattr(error, "__notes__", ())])), err=True)
    sys.exit(status)
