"""Upcasters and projections for event logs. Applications import this at run time, so it stays light."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

from workbench.errors import WorkbenchError
from workbench.events import Event
from workbench.json_values.codec import FORGOTTEN
from workbench.projections.projection import Projection
from workbench.results.findings import Fault
from workbench.upcasting.repairs import repair
from workbench.upcasting.steps import Example, drop, merge, rename, split, upcast

if TYPE_CHECKING:
    from workbench.guard.recording import record
    from workbench.projections.programs import Program
    from workbench.projections.sql import SqlProjection
    from workbench.runtime.loading import load
else:
    # Imported when first used: a module that only defines steps needs none of them.
    _HOMES = {
        "Program": "projections.programs",
        "load": "runtime.loading",
        "record": "guard.recording",
        "SqlProjection": "projections.sql",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'workbench' has no attribute {name!r}")
        return getattr(import_module(f"workbench.{_HOMES[name]}"), name)


Forgotten = Literal["$wb:forgotten"]  # for a model's field, as in `born: date | Forgotten`

__all__ = [
    "FORGOTTEN",
    "Event",
    "Example",
    "Fault",
    "Forgotten",
    "Program",
    "Projection",
    "SqlProjection",
    "WorkbenchError",
    "drop",
    "load",
    "merge",
    "record",
    "rename",
    "repair",
    "split",
    "upcast",
]
