"""Values that all arrive, but not in the same item as before: a quantity that ends up beside another product.

The other rules follow one field at a time, so they notice that only where it also changes a list's order.
An item's *address* is its index or key in each list or map around it. A split's parts count as the outermost list.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.checks.values.batches import Batch, Fields
from workbench.checks.values.excuses import DeclaredLosses, Excuse
from workbench.checks.values.leaves import KEY, Leaf, PayloadField, filled, is_empty
from workbench.checks.values.lineage import Flow, HopValues
from workbench.checks.values.lost_values import IF_KEPT, LOST_ITEMS
from workbench.checks.values.matching import ValueMatcher
from workbench.checks.values.problems import IF_MEANT, ValueProblem
from workbench.checks.values.relations import COPY
from workbench.json_values.columns import ValueColumn
from workbench.json_values.paths import Path
from workbench.schemas.fields import ENTRY, ITEM

_MIXED_UP = LOST_ITEMS._replace(fix=f"Move each item as a whole. {IF_MEANT} {IF_KEPT}")


class _Way(NamedTuple):
    """From one list or map of the input to one of the output. Each is named by the field of its items."""

    start: PayloadField
    end: PayloadField


class MixedItems:
    """Finds the items of a hop whose values do not stay together."""

    def __init__(self, matcher: ValueMatcher, excuses: DeclaredLosses) -> None:
        self._matcher = matcher
        self._lineage = matcher.lineage
        self._excuses = excuses
        self._is_split = self._lineage.step.action == "split"

    def problems(self, hop: HopValues) -> Iterator[ValueProblem]:
        """Yield a problem for each list or map with an item whose values lie in no one item of the output."""
        for way, links in self._links_by_way(hop).items():
            if leaf := self._first_stray(hop, way, links):
                container = way.start._replace(path=way.start.path[:-1])
                yield ValueProblem(_MIXED_UP, f"mixes up values between the items of '{container}'", leaf)

    def _links_by_way(self, hop: HopValues) -> dict[_Way, dict[PayloadField, Flow]]:
        """Group the fields that have as many values in the output as in the input."""
        groups: dict[_Way, dict[PayloadField, Flow]] = defaultdict(dict)
        for field, leaves in hop.inputs.items():
            link = self._only_link(field, leaves[0].recursive)
            if link and len(filled(leaves)) == len(filled(hop.outputs.get(link.target, []))):
                for way in self._ways(field, link):
                    groups[way][field] = link
        return {way: links for way, links in groups.items() if _is_item_for_item(way, links)}

    def _ways(self, field: PayloadField, link: Flow) -> list[_Way]:
        """Pair the lists and maps around a link's two ends. If the step regroups, only the innermost items stay."""
        starts = _items_around(field)
        ends = _items_around(link.target)
        if self._is_split and len(ends) < len(starts):
            ends.insert(0, link.target._replace(path=()))
        if len(starts) == len(ends):
            return list(map(_Way, starts, ends))
        is_named_field = bool(ends) and ends[-1] != link.target and not link.target.is_key
        return [_Way(starts[-1], ends[-1])] if is_named_field else []

    def _only_link(self, field: PayloadField, recursive: bool) -> Flow | None:
        """Return the link of a field in a list or a map, if each of its values must arrive whole in one place."""
        source = self._lineage.sources.get(field)
        if not field.repeats or not source or len(source.links) != 1:
            return None
        link = source.links[0]
        return link if link.keeps_values and self._excuses.of_field(field, recursive) <= Excuse.ITEMS else None

    def _first_stray(self, hop: HopValues, way: _Way, links: dict[PayloadField, Flow]) -> Leaf | None:
        """Narrow down, value by value, where each item can have gone. Return the value that leaves no place."""
        places: dict[Path, set[Path]] = {}
        for field, link in links.items():
            outputs: dict[Any, set[Path]] = defaultdict(set)
            for output in filled(hop.outputs.get(link.target, [])):
                outputs[output.value].add(_address(output, way.end))

            for leaf in filled(hop.inputs[field]):
                if found := self._places_of(leaf, link, outputs):  # else it is missing, which is for other rules
                    item = _address(leaf, way.start)
                    places[item] = places.get(item, found) & found
                    if not places[item]:
                        return leaf
        return None

    def _places_of(self, leaf: Leaf, link: Flow, outputs: dict[Any, set[Path]]) -> set[Path]:
        if link.relation == COPY:
            return outputs.get(leaf.value, set())
        matching = (output for output in outputs if self._matcher.holds(leaf.field, link, leaf.value, output))
        return {place for output in matching for place in outputs[output]}

    def suspects(self, batch: Batch, field: PayloadField) -> Iterator[int]:
        """Yield the hops in which a value may have slipped into the next item, which leaves the field's order alone."""
        link = self._only_link(field, batch.inputs[field].site.recursive)
        if not link or link.target not in batch.outputs:
            return
        layouts = zip(_layout(batch.inputs, field), _layout(batch.outputs, link.target), strict=False)
        for before, after in layouts:
            if before != after:
                afterwards = after.by_owner()
                for owner, sizes in before.by_owner().items():
                    if sizes != afterwards[owner] and sum(sizes) == sum(afterwards[owner]):
                        yield owner


def _is_item_for_item(way: _Way, links: dict[PayloadField, Flow]) -> bool:
    """Maps of maps may be turned inside out. So with any map, a value of the item itself must go that way too."""
    paths = [path for field, link in links.items() for path in (field.path, link.target.path)]
    has_maps = any(ENTRY in path or KEY in path for path in paths)
    return not has_maps or any(_items_around(field)[-1] == way.start for field in links)


def _items_around(field: PayloadField) -> list[PayloadField]:
    """List the items that a field lies in, the outermost first. A map's key lies in its entry."""
    path = (*field.path[:-1], ENTRY) if field.is_key else field.path
    return [field._replace(path=path[: depth + 1]) for depth, name in enumerate(path) if name in (ITEM, ENTRY)]


def _address(leaf: Leaf, items: PayloadField) -> Path:
    path = (*leaf.path[:-1], leaf.value) if leaf.is_key else leaf.path
    return leaf.slot, *path[: len(items.path)]


def _layout(fields: Fields, field: PayloadField) -> Iterator[ValueColumn]:
    """Yield how many values lie in each item around a field, from the innermost list or map outwards."""
    found = fields[field]
    values, owners = found.column
    if found.filled is found.column:
        yield ValueColumn([1] * len(values), owners)
    else:
        yield ValueColumn([int(not is_empty(value)) for value in values], owners)

    for items in reversed(_items_around(field)[1:]):
        containers, owners = fields[items._replace(path=items.path[:-1])].column
        yield ValueColumn([len(each) if isinstance(each, list | dict) else 0 for each in containers], owners)
