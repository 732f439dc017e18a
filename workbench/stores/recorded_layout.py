"""A layout as a migration's record keeps it, so that a rollback needs no configuration and none of the user's code."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_type_hints

import msgspec

from workbench.errors import WorkbenchError
from workbench.stores.layout import Layout

# These only say how to read and write a payload, which a rollback never does.
_NOT_RECORDED = ("marker", "envelope", "packer", "classes")


def recorded(layout: Layout) -> dict[str, Any]:
    """Return a layout as JSON values."""
    fields = {}
    for field in dataclasses.fields(layout):
        if field.name not in _NOT_RECORDED:
            with suppress(TypeError):  # another package's layout may hold code
                fields[field.name] = msgspec.to_builtins(getattr(layout, field.name))
    return {"class": type(layout).__name__, **fields}


def restored(record: dict[str, Any]) -> Layout:
    """Reverse `recorded`."""
    name = record["class"]
    cls = next((cls for cls in _layout_classes() if cls.__name__ == name), None)
    if cls is None:
        raise WorkbenchError(f"The migration was made with the layout {name}. Install the package that has it.")
    types = get_type_hints(cls)
    return cls(**{key: msgspec.convert(value, types[key]) for key, value in record.items() if key in types})


def _layout_classes() -> Iterator[type[Layout]]:
    yield Layout
    from workbench.stores.layouts import known_layouts
    from workbench.stores.layouts.described import Described, descriptions, logic_of

    yield from known_layouts()
    yield from (logic_of(description, Described) for description in descriptions() if not description.export)
