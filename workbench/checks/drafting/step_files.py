"""Where a drafted step goes: into a new file among the steps, or at the end of the one module that holds them."""

import ast
import importlib.util
import re
import tokenize
from itertools import count
from pathlib import Path
from typing import TypeGuard

from workbench.checks.drafting.code import StepCode, identifier
from workbench.config import Config
from workbench.importing.modules import importing


def write_step(config: Config, code: StepCode) -> Path:
    """Put a step where the project's steps are loaded from, and return the file."""
    home = _home_of_steps(config)
    if home.is_file():
        _append(home, code)
        return home
    files = (home / f"{code.name}{_suffix(number)}.py" for number in count(1))
    file = next(file for file in files if not file.exists())
    create(file, f"from workbench import {code.maker}\n{_gap_before(code)}{code.text(code.maker)}")
    return file


def create(file: Path, text: str) -> None:
    """Write a file that does not exist yet."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8", newline="\n") as opened:
        opened.write(text)


def _home_of_steps(config: Config) -> Path:
    path = config.root / (config.upcasters or "upcasters")
    if path.exists():
        return path
    if not config.upcasters:
        return path.with_suffix(".py") if path.with_suffix(".py").is_file() else path
    with importing(config.root):
        spec = importlib.util.find_spec(config.upcasters)
    if spec is None:
        return path
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))


def _append(file: Path, code: StepCode) -> None:
    with tokenize.open(file) as opened:
        source = opened.read()
        encoding = opened.encoding
    newline = "\r\n" if b"\r\n" in file.read_bytes() else "\n"
    suffixes = map(_suffix, count(1))
    suffix = next(suffix for suffix in suffixes if not _has_names_of(source, code, suffix))
    source, maker = _with_import(source, code.maker)
    text = f"{source.rstrip()}\n\n\n{code.text(maker, suffix)}"
    file.write_text(text, encoding=encoding, errors="backslashreplace", newline=newline)


def _has_names_of(source: str, code: StepCode, suffix: str) -> bool:
    names = {code.name + suffix, f"back_to_{identifier(code.source)}{suffix}"}
    return not names.isdisjoint(re.findall(r"\w+", source))


def _with_import(source: str, name: str) -> tuple[str, str]:
    """Return the source with an import of one of `workbench`'s names, and how that is spelled there."""
    module = ast.parse(source)
    from_imports = [node for node in module.body if _is_import_from_workbench(node)]
    imported = {alias.name: alias.asname or alias.name for node in from_imports for alias in node.names}
    if name in imported:
        return source, imported[name]
    if _imports_workbench(module):
        return source, f"workbench.{name}"

    lines = source.split("\n")
    if name in _bound_names(module):
        lines.insert(_end_of_imports(module), "import workbench")
        return "\n".join(lines), f"workbench.{name}"

    if from_imports and _is_plain_line(from_imports[0], lines) and "*" not in imported:
        names = sorted([name, *map(ast.unparse, from_imports[0].names)])
        lines[from_imports[0].lineno - 1] = f"from workbench import {', '.join(names)}"
    else:
        lines.insert(_end_of_imports(module), f"from workbench import {name}")
    return "\n".join(lines), name


def _is_import_from_workbench(node: ast.stmt) -> TypeGuard[ast.ImportFrom]:
    return isinstance(node, ast.ImportFrom) and node.module == "workbench"


def _imports_workbench(module: ast.Module) -> bool:
    return any(isinstance(node, ast.Import) and ast.unparse(node) == "import workbench" for node in module.body)


def _is_plain_line(node: ast.stmt, lines: list[str]) -> bool:
    """Tell whether a statement's line can be written anew without losing a comment or a layout."""
    return lines[node.lineno - 1] == ast.unparse(node)


def _bound_names(module: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name):
            names.add(node.id)
    return names


def _end_of_imports(module: ast.Module) -> int:
    """The number of lines up to the end of the docstring and the imports that a module starts with."""
    end = 0
    for node in module.body:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not is_docstring and not isinstance(node, ast.Import | ast.ImportFrom):
            break
        end = node.end_lineno or node.lineno
    return end


def _gap_before(code: StepCode) -> str:
    return "\n" if code.is_call else "\n\n"


def _suffix(number: int) -> str:
    return f"_{number}" if number > 1 else ""
