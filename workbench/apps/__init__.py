"""Loading an application's own upcasters, aggregates and cipher. Each framework has a module here."""

import importlib
from pathlib import Path

from workbench.apps.app import App
from workbench.errors import WorkbenchError
from workbench.importing.modules import find_attribute, importing


def load_app(name: str, root: Path) -> App:
    """Import the application that `app` names, without opening any of its databases."""
    module, _, path = name.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *path.split(".")]):
        raise WorkbenchError(f"`app` is '{name}'. Write a module and a name in it, such as 'bank.app:Bank'.")
    found = getattr(*find_attribute(name, root, f"`app` is '{name}'"))
    cls = found if isinstance(found, type) else type(found)
    ancestors = {f"{base.__module__}.{base.__name__}" for base in cls.__mro__}
    with importing(root):
        if "eventsourcing.application.Application" in ancestors:
            from workbench.apps.eventsourcing import EventsourcingApp

            return EventsourcingApp(cls)
        if "protean.domain.Domain" in ancestors and found is not cls:
            from workbench.apps.protean import ProteanApp

            return ProteanApp(found, importlib.import_module(module))
    raise WorkbenchError(f"`app` is '{name}', which is neither an `eventsourcing` application nor a Protean domain.")
