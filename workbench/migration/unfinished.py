"""Telling whether an interrupted migration can be finished by today's code."""

import ast
import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.migration.history import History, Record
from workbench.migration.upcasting import Upcasting
from workbench.project import Project
from workbench.results.findings import Code, Fault, is_users_file
from workbench.stores.source import Source
from workbench.upcasting.steps import Step

CHAIN_CHANGED = Code(
    "chain-changed",
    "An interrupted migration was begun with other steps, schemas, `--only` or `--encrypt` than today's.",
    "Finish it with the code that began it, or undo it with `wb rollback`.",
)


def chain_digest(project: Project, rewrite: Upcasting) -> str:
    """Return a digest of the steps' code and schemas. Formatting and comments do not count."""
    scope = rewrite.scope
    steps = rewrite.steps_to_judge(project, set())
    code = _syntax_trees(steps)
    if project.program_steps:
        code += [hashlib.sha256(file.read_bytes()).hexdigest() for file in project.program.sources.files]
    schemas = [project.catalog[kind].document for step in steps for kind in step.sources + step.targets]
    types = sorted(scope.families) if scope and scope.families else None
    digest = hashlib.sha256(codec.canonical(codec.encode([[step.name for step in steps], code, schemas, types])))
    options = ["encrypt"] if rewrite.encrypt else []
    return "+".join([digest.hexdigest(), *options, *rewrite.down])


def _syntax_trees(steps: list[Step]) -> list[str]:
    """Dump the Python files that define the steps, and the user's modules that those import from."""
    files = {step.place.file for step in steps}
    for step in steps:
        if step.function:
            files.update(_files_used_by(step.function))
    return sorted(ast.dump(ast.parse(Path(file).read_bytes())) for file in files if file.endswith(".py"))


def _files_used_by(function: object) -> Iterator[str]:
    for value in getattr(function, "__globals__", {}).values():
        file = getattr(inspect.getmodule(value), "__file__", None) or "<"  # as in "<string>", which is no file
        if is_users_file(file):
            yield file


def unfinished_migration(store: Source, chain: str) -> Record | None:
    """Return an interrupted migration that this chain can finish. Raises for one that it cannot."""
    history = History(store)
    record = history.latest_migration() if store.db.writable or history.is_readable() else None
    if record and record.state == "rolling back":
        raise WorkbenchError(f"The rollback of migration {record.number} was interrupted. Run `wb rollback` again.")
    if not record or record.state != "running":
        return None
    if record.details["chain"] == chain:
        return record
    if repair := record.details.get("repair"):
        raise interrupted_repair(repair)
    raise Fault(CHAIN_CHANGED, f"Migration {record.number} is unfinished, and was begun with another chain.")


def interrupted_repair(id: str) -> WorkbenchError:
    """Return the error for a command that an unfinished repair is in the way of."""
    return WorkbenchError(f"The repair {id} was interrupted. Run `wb repair {id}` again, or `wb rollback`.")
