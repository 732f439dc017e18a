"""The single values in a step's input or output, each with the field that it belongs to."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import Path, get, put, walk
from workbench.schemas.fields import ENTRY, ITEM, FieldPath, show_field
from workbench.schemas.sampling.shapes import Shape, all_of
from workbench.schemas.skeletons import is_name

KEY = "(key)"  # in a field path: any key of a map
ANYTHING = all_of([])
_TEXT = all_of([{"type": "string"}])


class PayloadField(NamedTuple):
    """A field of one of a step's payloads."""

    payload: str  # its kind or type, or "" where the step has only one
    path: FieldPath

    def __str__(self) -> str:
        return ".".join(filter(None, (self.payload, show_field(self.path)))) or "the payload"

    @property
    def repeats(self) -> bool:
        """Whether it lies in a list or a map."""
        return not {ITEM, ENTRY, KEY}.isdisjoint(self.path)

    @property
    def is_key(self) -> bool:
        """Whether it is a map's key."""
        return self.path[-1:] == (KEY,)

    def lies_in(self, other: "PayloadField") -> bool:
        """Tell whether it is another field, or a part of that."""
        return self.payload == other.payload and self.path[: len(other.path)] == other.path


class Leaf(NamedTuple):
    """A scalar, an empty list or object, or a map's key."""

    slot: Any  # which payload it is in
    path: Path  # a key's ends in its number within the map
    field: PayloadField
    value: Any
    shape: Shape
    declared: bool
    recursive: bool  # whether it lies where its schema refers to itself

    @property
    def is_key(self) -> bool:
        """Whether it is a map's key."""
        return self.field.is_key

    def replaced(self, payload: Any, value: Any) -> Any:
        """Return a payload with another value in this leaf's place."""
        if not self.is_key:
            return put(payload, self.path, value)
        entries = get(payload, self.path[:-1])
        return put(payload, self.path[:-1], {value if key == self.value else key: it for key, it in entries.items()})


class Site(NamedTuple):
    """What a schema says of a place in a payload."""

    path: FieldPath
    shape: Shape
    declared: bool = True
    recursive: bool = False  # whether it lies where its schema refers to itself

    def inside(self, key: str | int) -> "Site":
        """Return the site of an object's property, or of a list's item."""
        path, shape, declared, recursive = self
        recursive = recursive or shape.is_repeated
        if isinstance(key, int):
            return Site((*path, ITEM), ANYTHING if shape.items.document is False else shape.items, declared, recursive)
        if key in shape.fields:
            return Site((*path, key), shape.fields[key], declared, recursive)
        if shape.entries.document is not False:
            return Site((*path, ENTRY), shape.entries, declared, recursive)
        # A record's further key is taken for a name, and any key of a free-form object for data.
        is_named = is_name(key) and (shape.fields or not path)
        return Site((*path, key if is_named else ENTRY), ANYTHING, False, recursive)

    @property
    def of_keys(self) -> "Site":
        """For a map's entries, the site of their keys."""
        return Site((*self.path[:-1], KEY), _TEXT, self.declared, self.recursive)


def leaves(slot: Any, label: str, shape: Shape, payload: Any) -> Iterator[Leaf]:
    """Yield a payload's leaves, in order."""

    def leaf(path: Path, site: Site, value: Any) -> Leaf:
        return Leaf(slot, path, PayloadField(label, site.path), value, site.shape, site.declared, site.recursive)

    for path, value in walk(payload):
        if not value or not isinstance(value, dict | list):
            yield leaf(path, site_at(shape, path), value)
        elif isinstance(value, dict):
            for number, key in enumerate(value):
                site = site_at(shape, (*path, key))
                if site.path[-1] == ENTRY:
                    yield leaf((*path, number), site.of_keys, key)


@lru_cache(maxsize=65536)
def site_at(root: Shape, path: Path) -> Site:
    """Return the site at a path in a payload."""
    return site_at(root, path[:-1]).inside(path[-1]) if path else Site((), root)


def by_field(found: Iterable[Leaf]) -> dict[PayloadField, list[Leaf]]:
    """Group leaves by their fields."""
    groups: dict[PayloadField, list[Leaf]] = {}
    for leaf in found:
        groups.setdefault(leaf.field, []).append(leaf)
    return groups


def is_empty(value: Any) -> bool:
    """Tell whether a value says nothing, so that it cannot be lost. Zero and false do say something."""
    if isinstance(value, str):
        return not value.strip() or value == FORGOTTEN_JSON
    return not isinstance(value, int | float)
