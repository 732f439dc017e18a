"""The reference pages, from the code. Run this file to rewrite them."""

import importlib
import pkgutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click

import workbench
from workbench.cli import JOBS
from workbench.results.findings import Code

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Written by tests/reference.py from the code. -->"

COMMON_OPTIONS = ("--project", "--verbose", "--format", "--output")


def codes():
    names = [module.name for module in pkgutil.walk_packages(workbench.__path__, "workbench.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    return sorted({value for module in modules for value in vars(module).values() if isinstance(value, Code)})


def findings_page():
    intro = "A finding is about your data or code, and makes `wb` exit with 1. Each finding prints its own fix."
    meanings = {code.name: code.meaning for code in codes()}
    lines = [f"- `{name}`: {meaning}" for name, meaning in meanings.items()]
    return "\n\n".join(["# Finding codes", NOTICE, intro, "\n".join(lines)]) + "\n"


class Option(NamedTuple):
    usage: str
    meaning: str

    @property
    def name(self):
        return self.usage.split()[0]

    @property
    def line(self):
        return f"- `{self.usage}`: {self.meaning}"


def options_of(command):
    """List a command's options, without those that every command takes."""
    context = click.Context(command)
    options = []
    for parameter in command.params:
        if not isinstance(parameter, click.Option) or parameter.hidden:
            continue
        usage, _ = parameter.get_help_record(context)
        if usage.startswith(COMMON_OPTIONS):
            continue
        meaning = parameter.help
        if parameter.required:
            meaning += " Required."
        options.append(Option(usage, meaning))
    return options


def shared_options():
    """List the options that several commands take with the same meaning."""
    counts = Counter()
    for commands in JOBS.values():
        for command in commands:
            counts.update(options_of(command))
    shared = {}
    for option, count in counts.most_common():
        if count > 1:
            shared.setdefault(option.name, option)  # any other meaning of the name stays with its commands
    return sorted(shared.values())


def command_section(command, shared):
    arguments = command.collect_usage_pieces(click.Context(command))[1:]
    usage = " ".join(["wb", command.name, *arguments])
    parts = [f"### `{usage}`", " ".join(command.help.split())]
    options = options_of(command)
    own_lines = [option.line for option in options if option not in shared]
    if own_lines:
        parts.append("\n".join(own_lines))
    shared_names = [f"`{option.name}`" for option in options if option in shared]
    if shared_names:
        parts.append(f"Shared options: {', '.join(shared_names)}.")
    return "\n\n".join(parts)


def commands_page():
    shared = shared_options()
    parts = [
        "# Commands",
        NOTICE,
        "`wb COMMAND --help` shows an example. Every command takes `--project FOLDER`, and the "
        "[report options](reports.md) `--verbose`, `--format` and `--output`. Only `migrate`, `repair`, `rebuild`, "
        "`rollback`, `prune` and `forget` change a store. They ask first, and need `--yes` without a terminal.",
    ]
    for job, commands in JOBS.items():
        parts.append(f"## {job}")
        parts.extend(command_section(command, shared) for command in commands)
    parts.append("## Shared options")
    parts.append("\n".join(option.line for option in shared))
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands_page, "findings.md": findings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
