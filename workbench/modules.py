"""Importing a user's modules, and collecting the steps or projections that they define."""

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, TypeVar

from workbench.definitions import track_definitions
from workbench.errors import WorkbenchError, did_you_mean, without_passwords
from workbench.findings import Place, place_of

T = TypeVar("T", bound=Any)


def collect(wanted: type[T], root: Path, key: str, setting: str | None) -> list[T]:
    """Import a folder, a file or a module, and return its top-level values of a type, alone or in lists."""
    name = setting or key
    path = root / name
    if setting is None and not path.is_dir() and not (path := path.with_suffix(".py")).is_file():
        return []
    with importing(root), track_definitions() as defined:
        if path.exists():
            modules = _import_path(path, root)
        elif name.startswith(".") or _try_import(name):  # "./x" is a path
            raise WorkbenchError(f"`{key}` is '{name}', which is neither a folder nor a module.")
        else:
            modules = _with_submodules(sys.modules[name])
    found: dict[int, T] = {}
    for module in modules:
        for value in vars(module).values():
            items = value if type(value) in (list, tuple) else [value]
            found |= {id(item): item for item in items if issubclass(type(item), wanted)}
    files = {vars(module).get("__file__") for module in modules}
    for each in defined:
        if type(each) is wanted and id(each) not in found and each.place.file in files:
            raise WorkbenchError(
                f"{each.place}: this {wanted.__name__.lower()} would never run. "
                "Give it a name of its own at the module's top level, or put it in a list there."
            )
    return list(found.values())


@contextmanager
def importing(root: Path) -> Iterator[None]:
    """Import from the project's folder, and turn a failure into an error with the user's file and line."""
    if not _package_at(root):
        sys.path[:0] = [str(it) for it in (root, root / "src") if it.is_dir() and str(it) not in sys.path]
    importlib.invalidate_caches()
    # Cached bytecode can outlive an edit made within the same second, and would then be tested in its place.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except SyntaxError as error:
        place = Place(error.filename or "?", error.lineno or 1)
        raise WorkbenchError(f"{place}: {type(error).__name__}: {error.msg}. Fix that line.") from None
    except (Exception, SystemExit) as error:
        if not (where := place_of(error)):
            raise
        problem = error if isinstance(error, WorkbenchError) else f"{type(error).__name__} on import: {error}"
        raise WorkbenchError(without_passwords(f"{where}: {problem}")) from error
    finally:
        sys.dont_write_bytecode = before


@contextmanager
def leaving_path_alone(root: Path) -> Iterator[None]:
    """Take a project's folder off the import path again, unless it has modules that a step may import later."""
    was_there = str(root) in sys.path
    yield
    others = {it.name for it in iter_modules([str(root)])} - {"upcasters", "projections", "repairs", "conftest"}
    if not was_there and not others and str(root) in sys.path:
        sys.path.remove(str(root))


def _package_at(folder: Path) -> str | None:
    """Return the name under which a folder can be imported already, if it is a package."""
    top = folder = folder.resolve()
    while (top / "__init__.py").is_file():
        top = top.parent
    parts = folder.relative_to(top).parts
    spec = importlib.util.find_spec(parts[0]) if parts and parts[0].isidentifier() else None
    return ".".join(parts) if spec and spec.origin and Path(spec.origin).resolve().parent == top / parts[0] else None


def find_attribute(name: str, root: Path, where: str) -> tuple[Any, str]:
    """Import `module:a.b`, and return the object `a` and the name `b`. An error's message starts with `where`."""
    module, _, path = name.partition(":")
    with importing(root):
        missing = _try_import(module)
    if missing:
        parent = missing.rpartition(".")[0]
        folders = getattr(sys.modules[parent], "__path__", []) if parent else None
        known = [each.name for each in iter_modules(folders, f"{parent}." if parent else "")]
        known += [folder.name for folder in root.iterdir() if folder.is_dir() and not parent]
        raise WorkbenchError(f"{where}: there is no module '{missing}'.{did_you_mean(missing, known)}")
    found = sys.modules[module]
    for attribute in path.split("."):
        if not hasattr(owner := found, attribute):
            raise WorkbenchError(f"{where}: there is no '{attribute}'.{did_you_mean(attribute, dir(owner))}")
        found = getattr(owner, attribute)
    return owner, attribute


def _try_import(name: str) -> str | None:
    """Import a module. Returns its name, or the name of a package above it, if that does not exist."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return error.name
    return None


def _import_path(path: Path, root: Path) -> list[ModuleType]:
    """Import a file or a folder under the name that the user's other modules use, even if that name is taken."""
    path, root = path.resolve(), root.resolve()
    if path.is_relative_to(root) and (package := _package_at(root)):
        return _with_submodules(
            importlib.import_module(".".join([package, *path.relative_to(root).with_suffix("").parts]))
        )
    if path.parent != root and path.is_relative_to(root):
        parts = path.relative_to(root).with_suffix("").parts
        if (root / parts[0] / "__init__.py").is_file():  # part of the application's own package
            return _with_submodules(importlib.import_module(".".join(parts)))
    name = path.stem
    displaced = {each: sys.modules.pop(each) for each in list(sys.modules) if each.partition(".")[0] == name}
    file = path / "__init__.py" if path.is_dir() else path
    spec = importlib.util.spec_from_file_location(name, file) if file.is_file() else None
    if spec is None:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(path)]
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__dict__["_loaded_by_workbench"] = True
    try:
        if file.is_file() and spec.loader:
            spec.loader.exec_module(module)
        return _with_submodules(module)
    finally:
        if not hasattr(displaced.get(name), "_loaded_by_workbench"):
            sys.modules.update(displaced)  # the application's own stay its own


def _with_submodules(module: ModuleType) -> list[ModuleType]:
    modules = [module]
    for folder in map(Path, getattr(module, "__path__", ())):
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder).with_suffix("").parts
            if any(part.startswith(".") for part in parts) or parts[-1] in ("__main__", "conftest"):
                continue
            if any("." in part for part in parts):
                raise WorkbenchError(f"{file} cannot be imported, because of the dot in its name. Rename it.")
            name = ".".join((module.__name__, *parts)).removesuffix(".__init__")
            modules.append(importlib.import_module(name))
    return modules


CODE = (".py", ".js", ".mjs", ".cjs")


def files_under(folder: Path, suffixes: tuple[str, ...] | None = None) -> Iterator[Path]:
    """Yield a project's files, or those of some kinds, without hidden folders and what is installed."""
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            if not (path.name.startswith(".") or path.name == "node_modules" or (path / "pyvenv.cfg").exists()):
                yield from files_under(path, suffixes)
        elif suffixes is None or path.suffix in suffixes:
            yield path
