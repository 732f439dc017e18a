"""`workbench.load`: finding a project, and checking it as early as the imports under way allow."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from types import ModuleType

from workbench.config import find_config
from workbench.errors import WorkbenchError
from workbench.importing.modules import ImportCycle, is_checked_by_caller
from workbench.runtime.project import RuntimeProject
from workbench.upcasting.lookups import Provider


def load(
    folder: str | PathLike[str] | ModuleType = ".",
    *,
    validate: bool = True,
    lookups: Mapping[str, Provider] | None = None,
) -> RuntimeProject:
    """Load the project in or above a folder, or in an installed package. Raises `WorkbenchError` if it is broken.

    `lookups` has a mapping or a function for each lookup that the steps declare. Either gives a key's row.
    """
    project = RuntimeProject(find_config(_folder_of(folder)), validate, lookups)
    if is_checked_by_caller():  # such as `wb new`, which is about to mend the chain
        project.check_at_first_use = True
        return project
    try:
        project.check()
    except ImportCycle:  # the steps need a module that waits for this call
        project.check_at_first_use = True
        if not project.config.app:  # whose classes stand for schemas
            project.check_schemas()
    return project


def _folder_of(where: str | PathLike[str] | ModuleType) -> Path:
    if isinstance(where, ModuleType):
        return _folder_of_module(where)
    if Path(where).is_dir():
        return Path(where)
    if isinstance(where, str) and (folder := _folder_of_package(where)):
        return folder
    raise WorkbenchError(f"The project folder {where} does not exist, and neither does such a package.")


def _folder_of_module(module: ModuleType) -> Path:
    for folder in getattr(module, "__path__", ()):
        return Path(folder)
    return Path(module.__file__ or ".").parent


def _folder_of_package(name: str) -> Path | None:
    with suppress(ImportError, ValueError):
        spec = find_spec(name)
        if spec and spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations)))
    return None
