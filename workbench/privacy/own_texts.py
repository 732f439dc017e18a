"""The texts and numbers that stand in a project's schemas and code. These are known not to come from events."""

import ast
import linecache
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeGuard

from workbench.json_values.paths import walk
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.results.findings import is_users_file


def declared_names(project: Project) -> set[str]:
    """Return the names of the types and of their fields."""
    names = {kind.type for kind in project.catalog}
    for kind in project.catalog:
        for _, field, _ in marks_of(project).of(kind).declared():
            names.update(field.names)
            for schema in field.schemas:
                names.update(schema.get("required", ()))
    return names


def own_texts(project: Project) -> frozenset[str]:
    """Return the texts in the schemas and in the project's own modules, without the members of personal fields."""
    texts = declared_names(project)
    personal_members: set[str] = set()
    for kind in project.catalog:
        for _, field, inside_personal in marks_of(project).of(kind).declared():
            members = {value for _, value in walk([field.members, field.keys.members]) if isinstance(value, str)}
            if field.personal or inside_personal:
                personal_members |= members
            else:
                texts |= members

    if project.app:
        texts.update(project.app.own_texts)
    for source in _sources(project):
        texts |= _texts_in(source)
    return frozenset(texts - personal_members)


def own_constants(project: Project) -> list[str | int | float]:
    """List the short literals of the project's own modules. Those that the code compares with come first."""
    compared: list[ast.AST] = []
    others: list[ast.AST] = []
    for source in _sources(project):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Compare | ast.MatchValue):
                compared += ast.walk(node)
            others.append(node)

    literals = (node.value for node in compared + others if isinstance(node, ast.Constant))
    return list(dict.fromkeys(filter(_is_short_scalar, literals)))


def _is_short_scalar(value: object) -> TypeGuard[str | int | float]:
    return isinstance(value, str | int | float) and not isinstance(value, bool) and 0 < len(str(value)) <= 60


def texts_in_files(files: Iterable[str]) -> frozenset[str]:
    """Return the literals and the names in some modules."""
    sources = ("".join(linecache.getlines(file)) for file in files if file.endswith(".py"))
    return frozenset[str]().union(*map(_texts_in, sources))


def _sources(project: Project) -> Iterator[str]:
    """Yield the code of the steps, the projections, and every module that was imported from the project."""
    files = {step.place.file for step in project.chain.steps}
    files |= {projection.place.file for projection in project.projections}
    root = str(project.config.root)
    for module in list(sys.modules.values()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        if file.startswith(root) and is_users_file(file):
            files.add(file)

    for file in sorted(files):
        if file.endswith(".py"):
            yield "".join(linecache.getlines(file))


@lru_cache(maxsize=1024)
def _texts_in(source: str) -> frozenset[str]:
    """Return the literals and the names in some code."""
    nodes = ast.walk(ast.parse(source))
    found = (getattr(node, name, None) for node in nodes for name in ("value", "attr", "arg", "id"))
    return frozenset(text for text in found if isinstance(text, str))
