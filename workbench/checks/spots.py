"""Walking a payload beside its shape, and changing it at one spot."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.checks.shapes import Shape
from workbench.json_values.paths import Path

ABSENT: Any = object()
ITEM, ENTRY = "[]", "*"  # in a field's name: any item of an array, any entry of a map

Field = tuple[str, ...]


class Spot(NamedTuple):
    path: Path
    field: Field  # the path without indexes and map keys
    shape: Shape
    value: Any  # ABSENT for a declared field that is not there


def spots(shape: Shape, value: Any, path: Path = (), field: Field = ()) -> Iterator[Spot]:
    """The payload itself, and everything in it that its shape declares, outermost first."""
    yield Spot(path, field, shape, value)
    if isinstance(value, list) and shape.items.document not in (True, False):
        for index, item in enumerate(value):
            yield from spots(shape.items, item, (*path, index), (*field, ITEM))
    elif isinstance(value, dict):
        forms = shape.objects_like(value)
        declared = dict.fromkeys(name for form in forms for name in form.fields)
        for name in declared:
            yield from spots(shape.fields[name], value.get(name, ABSENT), (*path, name), (*field, name))
        for name in value if any(form.entries for form in forms) else ():
            if name not in declared and any(form.declares(name) for form in forms):
                yield from spots(shape.entries, value[name], (*path, name), (*field, ENTRY))


def undeclared(shape: Shape, payload: Any) -> Iterator[tuple[Spot, str]]:
    """Each key that the shape does not declare, with the object that holds it."""
    for spot in spots(shape, payload):
        if isinstance(spot.value, dict) and (forms := spot.shape.objects_like(spot.value)):
            yield from ((spot, name) for name in spot.value if not any(form.declares(name) for form in forms))


def nodes(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """A value and all that is in it, declared or not."""
    yield path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from nodes(item, (*path, key))


def put(payload: Any, path: Path, value: Any) -> Any:
    """A payload with another value at a path, or with none if that is ABSENT. The original stays as it is."""
    if not path:
        return value
    changed = payload.copy()
    if len(path) > 1:
        changed[path[0]] = put(payload[path[0]], path[1:], value)
    elif value is not ABSENT:
        changed[path[0]] = value
    elif isinstance(path[0], int) or path[0] in changed:
        del changed[path[0]]
    return changed


def show_field(field: Field) -> str:
    """As `discards` names it: `contacts[].fax`."""
    return "".join(name if name == ITEM else f".{name}" for name in field).removeprefix(".")
