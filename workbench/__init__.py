"""Upcasters and projections for event logs. Applications import this at run time, so it stays light."""

from workbench.codec import FORGOTTEN
from workbench.errors import WorkbenchError
from workbench.events import Event
from workbench.findings import Fault
from workbench.project import load
from workbench.projection import Projection
from workbench.recording import record
from workbench.upcasting.steps import Example, drop, merge, rename, split, upcast

__all__ = [
    "FORGOTTEN",
    "Event",
    "Example",
    "Fault",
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
