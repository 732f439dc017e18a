"""What a step may lose: the fields in its `discards` and `narrows`, and the version stamp that it replaces.

`discards` excuses all of a field. `narrows` excuses a part of each value, or, if it names a list, the loss of items.
`discards` can also name nothing but a list's order.
"""

import enum
from typing import Any

from workbench.checks.losses import covers
from workbench.checks.values import names
from workbench.checks.values.leaves import KEY, Leaf, PayloadField
from workbench.checks.values.lineage import Lineage
from workbench.json_values.paths import Path
from workbench.schemas.fields import ENTRY, ITEM, FieldPath, show_field

ORDER_OF = "order of "


class Excuse(enum.IntEnum):
    """How much of a field may be lost. Each level allows all that the level before it does."""

    NOTHING = 0
    ITEMS = 1  # of a list or a map around the field. In the items that stay, its values must be whole
    PART = 2  # of each value
    ALL = 3


class DeclaredLosses:
    """The excuses of one step."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._step = lineage.step

    def of_leaf(self, leaf: Leaf) -> Excuse:
        """Return how much of an input value may be lost."""
        if self.is_old_stamp(leaf.field, leaf.value):
            return Excuse.ALL
        return max(self.of_field(leaf.field, leaf.recursive), self.of_field(with_keys(leaf.field, leaf.path)))

    def of_field(self, field: PayloadField, recursive: bool = False) -> Excuse:
        """Return how much of every value of an input field may be lost."""
        discards = self._step.discards
        narrows = self._step.narrows
        if discards and covers(discards, field.path, recursive) and not self._is_kept(field):
            return Excuse.ALL
        if not narrows or not covers(narrows, field.path, recursive):
            return Excuse.NOTHING

        item_path = _up_to_last_item(field.path)
        names_the_list = covers(narrows, item_path, recursive)
        names_the_field = covers(narrows, field.path, recursive, least=len(item_path) + 1)
        if names_the_list and not names_the_field and self._keeps_items(field):
            return Excuse.ITEMS
        return Excuse.PART

    def allows_any_order(self, list_path: FieldPath, recursive: bool = False) -> bool:
        """Tell whether `discards` names the order of a list. A recursive list is named once, not at every depth."""
        starts = range(len(list_path)) if recursive else [0]
        return any(order_of(list_path[start:]) in self._step.discards for start in starts)

    @property
    def names_an_order(self) -> bool:
        """Whether `discards` names the order of any list."""
        return any(name.startswith(ORDER_OF) for name in self._step.discards)

    def _is_kept(self, field: PayloadField) -> bool:
        """A field in `discards` that arrives after all, as in a draft that was filled in, must be whole."""
        source = self._lineage.sources.get(field)
        if not source or field.repeats or show_field(field.path) not in self._step.discards:
            return False
        return any(link.keeps_values and not link.partial for link in source.links)

    def _keeps_items(self, field: PayloadField) -> bool:
        """Tell whether a field's values stay apart, as items of a list or as parts of a split."""
        source = self._lineage.sources.get(field)
        links = source.links if source else []
        return any(link.target.repeats or self._step.action == "split" for link in links)

    def is_old_stamp(self, field: PayloadField, value: Any) -> bool:
        """Tell whether a value is the event's old version. For a generated value, only the field's name tells."""
        if not self._lineage.stored:
            return self.is_named_like_a_stamp(field)
        catalog = self._lineage.check.project.catalog
        old_kinds = [
            kind for source in self._step.sources for kind in catalog.versions(source.type) if not source < kind
        ]
        return any(names.is_stamp(field, value, kind) for kind in old_kinds)

    def is_named_like_a_stamp(self, field: PayloadField) -> bool:
        """Tell whether an input field seems to be the version stamp."""
        lineage = self._lineage
        if names.names_a_schemas_version(field) or (names.names_a_version(field) and lineage.stamped):
            return True
        return any(target.path == field.path and lineage.is_stamp(target) for target in lineage.targets)


def order_of(list_path: FieldPath) -> str:
    """Name a list's order, as `discards` does."""
    return ORDER_OF + (show_field(list_path) or "the payload")


def with_keys(field: PayloadField, path: Path) -> PayloadField:
    """Return a field with the real keys of its maps, as a user may name one."""
    return PayloadField(field.payload, tuple(ITEM if isinstance(key, int) else key for key in path))


def _up_to_last_item(path: FieldPath) -> FieldPath:
    """Return the path of the innermost item that has a field as a named part, or nothing."""
    for end in reversed(range(1, len(path))):
        if path[end - 1] in (ITEM, ENTRY) and path[end] not in (ITEM, ENTRY, KEY):
            return path[:end]
    return ()
