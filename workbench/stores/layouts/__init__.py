"""The layouts of other frameworks' stores, a file each. Other packages add theirs under an entry point."""

from workbench.stores.layout import Layout

ENTRY_POINT = "workbench.layouts"
BUILT_IN: list[type[Layout]] = []


def known_layouts() -> list[type[Layout]]:
    from importlib.metadata import entry_points

    return [*BUILT_IN, *(entry.load() for entry in entry_points(group=ENTRY_POINT))]
