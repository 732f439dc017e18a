"""Importing a user's modules, and collecting the steps or projections that they define."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, TypeVar

from workbench.errors import WorkbenchError, did_you_mean, without_passwords
from workbench.importing.definitions import track_definitions
from workbench.results.findings import Place, place_of

T = TypeVar("T", bound=Any)
_checked_by_caller = ContextVar("checked_by_caller", default=False)


class ImportCycle(WorkbenchError):
    """A module is needed whose own import is still under way."""


@contextmanager
def checked_by_caller() -> Iterator[None]:
    """Run the user's code for someone who judges the project, so that a `load` in that code need not."""
    token = _checked_by_caller.set(True)
    try:
        yield
    finally:
        _checked_by_caller.reset(token)


def is_checked_by_caller() -> bool:
    """Tell whether the code that is running was imported or called by `wb`, or by another `load`."""
    return _checked_by_caller.get()


def collect(wanted: type[T], root: Path, key: str, setting: str | None, *, wait: bool = False) -> list[T]:
    """Import a folder, a file or a module, and return its top-level values of a type, alone or in lists.

    A caller that can `wait` gets `ImportCycle` instead of the values of a module that is still being imported.
    """
    if setting is None:
        setting = _default_place(root, key)
    if setting is None:
        return []
    with importing(root), track_definitions() as defined:
        modules = _import_setting(root, key, setting)
    if wait:
        _require_finished(modules)

    found = {id(value): value for value in _top_level_values(modules) if issubclass(type(value), wanted)}
    files = {vars(module).get("__file__") for module in modules}
    for definition in defined:
        if type(definition) is wanted and id(definition) not in found and definition.place.file in files:
            raise WorkbenchError(
                f"{definition.place}: this {wanted.__name__.lower()} would never run. "
                "Give it a name of its own at the module's top level, or put it in a list there."
            )
    return list(found.values())


def _default_place(root: Path, key: str) -> str | None:
    if (root / key).is_dir():
        return key
    if (root / f"{key}.py").is_file():
        return f"{key}.py"
    return None


def _import_setting(root: Path, key: str, name: str) -> list[ModuleType]:
    if (root / name).exists():
        return _import_path(root / name, root)
    if name.startswith(".") or _try_import(name):  # "./x" is a path
        raise WorkbenchError(f"`{key}` is '{name}', which is neither a folder nor a module.")
    return _with_submodules(sys.modules[name])


def _top_level_values(modules: list[ModuleType]) -> Iterator[Any]:
    for module in modules:
        for value in vars(module).values():
            if type(value) in (list, tuple):
                yield from value
            else:
                yield value


def _require_finished(modules: list[ModuleType]) -> None:
    """A module that is halfway through its import has not defined all of its steps yet."""
    for module in modules:
        if _is_being_imported(module):
            raise ImportCycle(f"The module {module.__name__} is still being imported.")


def _is_being_imported(module: object) -> bool:
    if not isinstance(module, ModuleType):
        return False
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(frame.f_globals is vars(module) and frame.f_code.co_name == "<module>" for frame in frames)


def _is_from_cycle(error: BaseException) -> bool:
    """Tell whether a name was missing from a module whose import is still under way."""
    if isinstance(error, ImportError):
        return _is_being_imported(sys.modules.get(error.name or ""))
    return isinstance(error, AttributeError) and _is_being_imported(error.obj)


@contextmanager
def importing(root: Path) -> Iterator[None]:
    """Import from the project's folder, and turn a failure into an error with the user's file and line."""
    _make_importable(root)
    # Cached bytecode can outlive an edit made within the same second, and would then be tested in its place.
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        with checked_by_caller():
            yield
    except SyntaxError as error:
        place = Place(error.filename or "?", error.lineno or 1)
        raise WorkbenchError(f"{place}: {type(error).__name__}: {error.msg}. Fix that line.") from None
    except (Exception, SystemExit) as error:
        if _is_from_cycle(error):
            raise ImportCycle(_describe_failure(error)) from error
        if not place_of(error):
            raise
        raise WorkbenchError(_describe_failure(error)) from error
    finally:
        sys.dont_write_bytecode = before


def _describe_failure(error: BaseException) -> str:
    problem = str(error)
    if not isinstance(error, WorkbenchError):
        problem = f"{type(error).__name__} on import: {problem}"
    if place := place_of(error):
        problem = f"{place}: {problem}"
    return without_passwords(problem)


def _make_importable(root: Path) -> None:
    """Put a project on the import path, and the application's package too if the project lies inside one."""
    if not _package_at(root):
        folders = [root, root / "src"]
        around = root.resolve().parent
        if (around / "__init__.py").is_file() and not _package_at(around):
            folders.append(_above_packages(around))
        sys.path[:0] = [str(folder) for folder in folders if folder.is_dir() and str(folder) not in sys.path]
    importlib.invalidate_caches()


def _above_packages(folder: Path) -> Path:
    """Return the nearest folder, from this one upwards, that is no package."""
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


@contextmanager
def leaving_path_alone(root: Path) -> Iterator[None]:
    """Take a project's folder off the import path again, unless it has modules that a step may import later."""
    was_there = str(root) in sys.path
    yield
    modules = {module.name for module in iter_modules([str(root)])}
    others = modules - {"upcasters", "projections", "repairs", "conftest"}
    if not was_there and not others and str(root) in sys.path:
        sys.path.remove(str(root))


def _package_at(folder: Path) -> str | None:
    """Return the name under which a folder can be imported already, if it is a package."""
    folder = folder.resolve()
    top = _above_packages(folder)
    parts = folder.relative_to(top).parts
    if not parts or not parts[0].isidentifier():
        return None
    spec = importlib.util.find_spec(parts[0])
    if spec and spec.origin and Path(spec.origin).resolve().parent == top / parts[0]:
        return ".".join(parts)
    return None


def find_attribute(name: str, root: Path, where: str) -> tuple[Any, str]:
    """Import `module:a.b`, and return the object `a` and the name `b`. An error's message starts with `where`."""
    module, _, path = name.partition(":")
    with importing(root):
        missing = _try_import(module)
    if missing:
        hint = did_you_mean(missing, _modules_beside(missing, root))
        raise WorkbenchError(f"{where}: there is no module '{missing}'.{hint}")

    found = sys.modules[module]
    for attribute in path.split("."):
        owner = found
        if not hasattr(owner, attribute):
            raise WorkbenchError(f"{where}: there is no '{attribute}'.{did_you_mean(attribute, dir(owner))}")
        found = getattr(owner, attribute)
    return owner, attribute


def _modules_beside(missing: str, root: Path) -> list[str]:
    """List the modules that a misspelt name may have meant."""
    parent = missing.rpartition(".")[0]
    if parent:
        folders = getattr(sys.modules[parent], "__path__", [])
        return [module.name for module in iter_modules(folders, f"{parent}.")]
    return [module.name for module in iter_modules()] + [folder.name for folder in root.iterdir() if folder.is_dir()]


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
    path = path.resolve()
    if name := _name_in_package(path, root.resolve()):
        return _with_submodules(importlib.import_module(name))
    return _import_at_top_level(path)


def _name_in_package(path: Path, root: Path) -> str | None:
    """Return a path's module name, if the project is a package or the path lies in the application's own package."""
    if not path.is_relative_to(root):
        return None
    package = _package_at(root)
    if not package and path.parent == root:
        return None
    parts = path.relative_to(root).with_suffix("").parts
    if package:
        return ".".join([package, *parts])
    return ".".join(parts) if (root / parts[0] / "__init__.py").is_file() else None


def _import_at_top_level(path: Path) -> list[ModuleType]:
    """Import a path under its own last name, in the place of any module that has that name."""
    name = path.stem
    displaced = {other: sys.modules.pop(other) for other in list(sys.modules) if other.partition(".")[0] == name}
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


SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
CODE = (".py", *SCRIPTS)


def files_under(folder: Path, suffixes: tuple[str, ...] | None = None) -> Iterator[Path]:
    """Yield a project's files, or those of some kinds, without hidden folders and what is installed."""
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            if not (path.name.startswith(".") or path.name == "node_modules" or (path / "pyvenv.cfg").exists()):
                yield from files_under(path, suffixes)
        elif suffixes is None or path.suffix in suffixes:
            yield path
