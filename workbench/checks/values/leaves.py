"""The single values in a step's input or output, each with the field that it belongs to.

In `{"lines": [{"qty": 2}, {"qty": 5}]}`, the 2 and the 5 are two *leaves*. Each has a *path* of its own, such as
`("lines", 0, "qty")`, and both belong to one *field*, `lines[].qty`. A *site* is what the schema says of a field.
"""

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

    payload: str  # the payload's kind or type, or "" where the step has only one
    path: FieldPath

    def __str__(self) -> str:
        return ".".join(filter(None, (self.payload, show_field(self.path)))) or "the payload"

    @property
    def repeats(self) -> bool:
        """Whether the field lies in a list or a map, and so can have many values in one payload."""
        return not {ITEM, ENTRY, KEY}.isdisjoint(self.path)

    @property
    def is_key(self) -> bool:
        """Whether the field stands for the keys of a map."""
        return self.path[-1:] == (KEY,)

    @property
    def lists_around(self) -> "list[PayloadField]":
        """The lists that the field lies in, the outermost first."""
        return [self._replace(path=self.path[:depth]) for depth, name in enumerate(self.path) if name == ITEM]

    def lies_in(self, other: "PayloadField") -> bool:
        """Tell whether this field is `other`, or a part of `other`."""
        return self.payload == other.payload and self.path[: len(other.path)] == other.path


class Leaf(NamedTuple):
    """A scalar, an empty list or object, or a map's key."""

    slot: Any  # which of the step's payloads holds the leaf
    path: Path  # for a map's key, the path ends in the key's number within the map
    field: PayloadField
    value: Any
    shape: Shape
    declared: bool  # whether the schema names the field
    recursive: bool  # whether the field lies where its schema refers to itself

    @property
    def is_key(self) -> bool:
        """Whether the leaf is a map's key."""
        return self.field.is_key

    def replaced(self, payload: Any, value: Any) -> Any:
        """Return a payload with another value in this leaf's place."""
        if not self.is_key:
            return put(payload, self.path, value)
        map_path = self.path[:-1]
        entries = get(payload, map_path)
        renamed = {value if key == self.value else key: entry for key, entry in entries.items()}
        return put(payload, map_path, renamed)


class Site(NamedTuple):
    """What a schema says of a place in a payload."""

    path: FieldPath
    shape: Shape
    declared: bool = True
    recursive: bool = False  # whether the field lies where its schema refers to itself

    def inside(self, key: str | int) -> "Site":
        """Return the site of an object's property, or of a list's item."""
        path, shape, declared, recursive = self
        recursive = recursive or shape.is_repeated
        if isinstance(key, int):
            items = ANYTHING if shape.items.document is False else shape.items
            return Site((*path, ITEM), items, declared, recursive)
        if key in shape.fields:
            return Site((*path, key), shape.fields[key], declared, recursive)
        if shape.entries.document is not False:
            return Site((*path, ENTRY), shape.entries, declared, recursive)

        # An undeclared key beside declared ones is taken for a field's name. In a free-form object, keys are data.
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


def filled(found: list[Leaf]) -> list[Leaf]:
    """Keep the leaves that are not empty."""
    return [leaf for leaf in found if not is_empty(leaf.value)]


def is_empty(value: Any) -> bool:
    """Tell whether a value says nothing, so that it cannot be lost. Zero and false do say something."""
    if isinstance(value, str):
        return not value.strip() or value == FORGOTTEN_JSON
    return not isinstance(value, int | float)
