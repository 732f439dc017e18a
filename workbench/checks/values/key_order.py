"""Finding the lists that lose their order as a step turns them into maps.

The step may sort or group the items, or the store's column may sort the keys. The order is lost if the list with two
of its items swapped would be stored alike, and no inverse gives the list back.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.checks.runner import CaseOutcome
from workbench.checks.values.batches import Batch
from workbench.checks.values.leaves import Leaf, PayloadField
from workbench.checks.values.lineage import Flow, HopValues
from workbench.checks.values.lost_values import LOST_ITEMS, if_order_is_free
from workbench.checks.values.rules import ValueFault, ValueRules
from workbench.json_values import codec
from workbench.json_values.paths import Path, get, put
from workbench.results.findings import Fault
from workbench.schemas.fields import ITEM

_KEEP_THE_ORDER = (
    "Give a list, or keep each item's place in its entry. If the entries hold their order already, a `down` that "
    "gives the list back shows that."
)


class _Swap(NamedTuple):
    """Two items of one list."""

    list_path: Path
    first: Any
    second: Any

    def applied_to(self, payload: Any) -> Iterator[Any]:
        """Yield a payload with the items swapped: in this list, and then also in its siblings, which a step may zip."""
        items = get(payload, self.list_path)
        yield put(payload, self.list_path, self._swapped(items))

        parent_path = self.list_path[:-1]
        parent = get(payload, parent_path)
        if not isinstance(parent, dict):
            return
        as_long = [name for name, value in parent.items() if isinstance(value, list) and len(value) == len(items)]
        if len(as_long) > 1:
            yield put(payload, parent_path, parent | {name: self._swapped(parent[name]) for name in as_long})

    def _swapped(self, items: list[Any]) -> list[Any]:
        swapped = list(items)
        swapped[self.first] = items[self.second]
        swapped[self.second] = items[self.first]
        return swapped


class LostOrders:
    """Finds the hops of a batch in which a list's order is lost in a map."""

    def __init__(self, rules: ValueRules, batch: Batch, store_sorts_keys: bool) -> None:
        self._rules = rules
        self._lineage = rules.lineage
        self._batch = batch
        self._store_sorts_keys = store_sorts_keys

    def faults(self) -> Iterator[tuple[int, ValueFault]]:
        """Yield each such hop, by its number, with its fault."""
        for field in self._batch.inputs:
            for owner in self._suspects(field):
                if lost := self._list_without_order(self._batch.hop(owner), field):
                    yield owner, self._fault(lost)

    def _suspects(self, field: PayloadField) -> Iterator[int]:
        """Yield the hops in which a field's values become keys, unless those keys plainly show their order."""
        if not self._lists_around(field):
            return
        if not (self._becomes_keys(field) or self._may_choose_sorted_properties(field)):
            return
        links = self._links_to_ordered_keys(field)
        keys = {link.target: self._batch.filled_outputs(link.target).by_owner() for link in links}
        are_among = self._rules.matcher.are_among
        for owner, values in self._batch.inputs[field].filled.by_owner().items():
            runs = [value for value, _ in groupby(values)]  # items that lie together may share a key
            if len(runs) > 1 and not any(are_among(field, link, runs, keys[link.target][owner]) for link in links):
                yield owner

    def _links_to_ordered_keys(self, field: PayloadField) -> list[Flow]:
        if self._store_sorts_keys:
            return []
        return [link for link in self._lineage.sources[field].links if link.target.is_key]

    def _lists_around(self, field: PayloadField) -> list[PayloadField]:
        """Return the lists that a field lies in, without those whose order the step may lose."""
        return [container for container in field.lists_around if not self._may_lose_order(container, field)]

    def _may_lose_order(self, container: PayloadField, field: PayloadField) -> bool:
        excuses = self._rules.excuses
        recursive = self._batch.inputs[field].site.recursive
        item = container._replace(path=(*container.path, ITEM))
        return bool(excuses.of_field(item, recursive)) or excuses.allows_any_order(container.path, recursive)

    def _becomes_keys(self, field: PayloadField) -> bool:
        keys = [target for target in self._lineage.dependants(field) if target.is_key]
        if field.is_key:  # a list of maps may stay one
            return any(key.path.count(ITEM) < field.path.count(ITEM) for key in keys)
        return bool(keys)

    def _may_choose_sorted_properties(self, field: PayloadField) -> bool:
        """Tell whether a field's values may decide which properties there are, in a store that sorts those.

        The lineage has no link for that. So any field may, if the step uses it and does not keep it in a list.
        """
        source = self._lineage.sources.get(field)
        return bool(self._store_sorts_keys and source and source.used and not self._stays_in_a_list(field))

    def _stays_in_a_list(self, field: PayloadField) -> bool:
        """Tell whether some list of the output has one value for each value of a field."""
        owners = self._batch.inputs[field].filled.owners
        in_lists = [target for target in self._lineage.dependants(field) if ITEM in target.path]
        return any(self._batch.filled_outputs(target).owners == owners for target in in_lists)

    def _list_without_order(self, hop: HopValues, field: PayloadField) -> PayloadField | None:
        """Return a list around a field whose order cannot be told from what is stored."""
        leaves = hop.inputs[field]
        slot = leaves[0].slot
        for container in self._lists_around(field):
            for swap in _swaps(leaves, depth=len(container.path)):
                payloads = swap.applied_to(hop.case.payload(slot))
                has_twin = any(self._is_stored_alike(hop, field, payload) for payload in payloads)
                if has_twin and not self._comes_back(hop, slot, swap.list_path):
                    return container
        return None

    def _is_stored_alike(self, hop: HopValues, field: PayloadField, payload: Any) -> bool:
        """Tell whether the store would hold the same if a field's payload were another."""
        whole_payload = hop.inputs[field][0]._replace(path=(), field=field._replace(path=()))
        result = self._lineage.run(hop.case, whole_payload, payload)
        if not result:
            return False
        _, outcome = result
        if outcome.fingerprint != hop.outcome.fingerprint:
            return False
        if _texts(outcome) != _texts(hop.outcome):  # only the order of keys differs
            return self._store_sorts_keys
        return self._becomes_keys(field)  # an object of a fixed form, as of flags, is meant to have no order

    def _comes_back(self, hop: HopValues, slot: int, list_path: Path) -> bool:
        """Tell whether the inverse gives a list back, in whatever order the store hands over the keys."""
        if not self._lineage.step.down:
            return False
        outcomes = [hop.outcome]
        if self._store_sorts_keys:
            outcomes.append(_with_keys_backwards(hop.outcome))
        try:
            payloads = [self._rules.check.down(outcome)[slot] for outcome in outcomes]
        except Fault:
            return False
        given = get(hop.case.payload(slot), list_path)
        return all(get(payload, list_path) == given for payload in payloads)

    def _fault(self, container: PayloadField) -> ValueFault:
        step = self._lineage.step
        why = "whose order the store does not keep" if self._store_sorts_keys else "and sorts or groups its items"
        code = LOST_ITEMS._replace(fix=f"{_KEEP_THE_ORDER} {if_order_is_free(container)}")
        return ValueFault(code, f"{step.name} turns the list '{container}' into a map, {why}.", step.place)


def _swaps(leaves: list[Leaf], depth: int) -> list[_Swap]:
    """Choose a few items to swap in the lists that lie at a depth of the leaves' paths."""
    by_place_in_item: dict[Path, list[Leaf]] = {}
    for leaf in leaves:
        by_place_in_item.setdefault(leaf.path[depth + 1 :], []).append(leaf)
    swaps = [swap for at_one_place in by_place_in_item.values() for swap in _of_neighbours(at_one_place, depth)]
    return list(dict.fromkeys(swaps))


def _of_neighbours(leaves: list[Leaf], depth: int) -> list[_Swap]:
    """Choose two pairs of neighbours that differ: the first with a new value, and the first with one that returns.

    Sorting shows in any swap. Grouping shows only in the second.
    """
    first: dict[bool, _Swap] = {}
    seen = set[tuple[Path, str]]()
    for one, other in pairwise(leaves):
        list_path = one.path[:depth]
        seen.add((list_path, repr(one.value)))
        if other.path[:depth] == list_path and one.value != other.value:
            returns = (list_path, repr(other.value)) in seen
            first.setdefault(returns, _Swap(list_path, one.path[depth], other.path[depth]))
    return list(first.values())


def _texts(outcome: CaseOutcome) -> list[bytes]:
    """Spell the payloads in one way, but with their keys in their own order."""
    return [codec.encode(payload) for _, payload in outcome.parts]


def _with_keys_backwards(outcome: CaseOutcome) -> CaseOutcome:
    rows = [replace(row, data=codec.encode(_keys_backwards(codec.decode(row.data)))) for row in outcome.rows]
    return outcome._replace(rows=rows)


def _keys_backwards(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _keys_backwards(value[key]) for key in reversed(value)}
    if isinstance(value, list):
        return [_keys_backwards(item) for item in value]
    return value
