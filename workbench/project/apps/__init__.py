"""`app = "module:name"`: an application's own upcasters, aggregates and cipher, a file per framework."""

import importlib
from functools import reduce
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.modules import importing
from workbench.project.apps.app import App


def load_app(name: str, root: Path) -> App:
    """Imports the application's modules, and opens none of its databases."""
    with importing(root):
        found = _resolve(name)
        ancestors = {
            f"{it.__module__}.{it.__name__}" for it in (found if isinstance(found, type) else type(found)).__mro__
        }
        if "eventsourcing.application.Application" in ancestors:
            from workbench.project.apps.eventsourcing import EventsourcingApp

            return EventsourcingApp(found if isinstance(found, type) else type(found))
        if "protean.domain.Domain" in ancestors and not isinstance(found, type):
            from workbench.project.apps.protean import ProteanApp

            return ProteanApp(found, importlib.import_module(name.partition(":")[0]))
    raise WorkbenchError(f"`app` is '{name}', which is neither an `eventsourcing` application nor a Protean domain.")


def _resolve(name: str) -> Any:
    module_name, _, path = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), *path.split(".")]):
        raise WorkbenchError(f"`app` is '{name}'. Write a module and a name in it, such as 'bank.app:Bank'.")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise WorkbenchError(f"`app` is '{name}', but there is no module {error.name} on the import path.") from None
    try:
        return reduce(getattr, path.split("."), module)
    except AttributeError:
        raise WorkbenchError(f"`app`: {module_name} has no '{path}'.{did_you_mean(path, vars(module))}") from None
