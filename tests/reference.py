"""The reference pages, from the code. Run this file to rewrite them."""

import importlib
import pkgutil
from pathlib import Path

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


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def findings_page():
    rows = [[f"`{code.name}`", code.meaning, code.fix] for code in codes()]
    intro = "A finding is about your data or code, and makes `wb` exit with 1. Its code is stable."
    return f"# Finding codes\n\n{NOTICE}\n\n{intro}\n\n{table(['Code', 'Meaning', 'Fix'], rows)}\n"


def commands_page():
    parts = [
        f"# Commands\n\n{NOTICE}",
        "Options follow the command, and mean the same everywhere. `--project FOLDER` names a project that lies "
        "elsewhere. Every command also takes `--verbose`, `--format` and `--output`; "
        "see [Reports](reports.md). Only `migrate`, `repair`, `rebuild`, `rollback`, `prune` and `forget` change a "
        "store. They ask first, and need `--yes` without a terminal.",
    ]
    for job, commands in JOBS.items():
        parts.append(f"## {job}")
        for command in commands:
            context = click.Context(command)
            usage = " ".join(["wb", command.name, *command.collect_usage_pieces(context)[1:]])
            records = [it.get_help_record(context) for it in command.params if isinstance(it, click.Option)]
            rows = [[f"`{it[0]}`", it[1]] for it in records if it and not it[0].startswith(COMMON_OPTIONS)]
            example = command.epilog.splitlines()[-1].strip()
            parts += [f"### `{usage}`", f"{' '.join(command.help.split())} For example: `{example}`"]
            parts += [table(["Option", "Meaning"], rows)] if rows else []
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands_page, "findings.md": findings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
