"""The layouts of other frameworks' stores: descriptions, and classes. Packages add theirs under an entry point."""

from collections.abc import Iterator

from workbench.errors import WorkbenchError
from workbench.stores.layout import Layout
from workbench.stores.layouts.emmett import Emmett
from workbench.stores.layouts.event_sourcery import EventSourcery
from workbench.stores.layouts.eventsourcing import Eventsourcing
from workbench.stores.layouts.message_db import MessageDb
from workbench.stores.layouts.protean import Protean

ENTRY_POINT = "workbench.layouts"
BUILT_IN: list[type[Layout]] = [Eventsourcing, MessageDb, Protean, EventSourcery, Emmett]


def known_layouts() -> Iterator[type[Layout]]:
    """Yield the built-in layouts, and those that installed packages register."""
    from importlib.metadata import entry_points

    yield from BUILT_IN
    for entry in entry_points(group=ENTRY_POINT):
        try:
            layout = entry.load()
        except Exception as error:
            raise WorkbenchError(f"The layout {entry.value} cannot be loaded: {error}. Mend or remove it.") from None
        if not (isinstance(layout, type) and issubclass(layout, Layout)):
            raise WorkbenchError(f"{entry.value} is registered under {ENTRY_POINT}, but is no subclass of Layout.")
        yield layout
