"""Upcasters and projections for event logs. Applications import this at run time, so it stays light."""

from typing import TYPE_CHECKING

from workbench.codec import FORGOTTEN
from workbench.errors import WorkbenchError
from workbench.events import Event
from workbench.findings import Fault
from workbench.project import load
from workbench.projection import Projection
from workbench.recording import record
from workbench.upcasting.steps import Example, drop, merge, rename, split, upcast

if TYPE_CHECKING:
    from workbench.programs import Program
else:

    def __getattr__(name: str) -> type:
        if name != "Program":
            raise AttributeError(f"module 'workbench' has no attribute {name!r}")
        from workbench.programs import Program  # only now, as it brings subprocess and queue

        return Program


__all__ = [
    "FORGOTTEN",
    "Event",
    "Example",
    "Fault",
    "Program",
    "Projection",
    "WorkbenchError",
    "drop",
    "load",
    "merge",
    "record",
    "rename",
    "split",
    "upcast",
]
