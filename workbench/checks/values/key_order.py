"""A list that a step turns into a map keeps its order only as the order of keys. Some columns sort those keys."""

from collections.abc import Iterator

from workbench.checks.values.batches import Batch
from workbench.checks.values.leaves import Leaf, PayloadField
from workbench.checks.values.lineage import HopValues, Lineage
from workbench.checks.values.lost_values import LOST_ITEMS, innermost_list, is_in_list
from workbench.checks.values.rules import ValueFault, ValueRules
from workbench.json_values.paths import get

_FIX = (
    "Give a list, or keep each item's place in its entry. If the order means nothing, declare `narrows` for the list."
)


def orders_left_to_keys(rules: ValueRules, batch: Batch) -> Iterator[tuple[int, ValueFault]]:
    """Yield each hop, by its number, in which only the order of a map's keys tells the order of a list."""
    for field, found in batch.inputs.items():
        if not _becomes_keys(rules.lineage, field) or rules.excuses.of_field(field, found.site.recursive):
            continue
        for owner, values in found.filled.by_owner().items():
            if len(values) > 1 and _is_the_same_backwards(rules.lineage, batch.hop(owner), field):
                yield owner, _fault(rules, field)


def _becomes_keys(lineage: Lineage, field: PayloadField) -> bool:
    source = lineage.sources.get(field)
    return bool(source and is_in_list(field) and any(link.target.is_key for link in source.links))


def _is_the_same_backwards(lineage: Lineage, hop: HopValues, field: PayloadField) -> bool:
    """Tell whether a list in reverse gives the same output, but for the order of keys."""
    container = innermost_list(field)
    for whole_list in _lists(hop, field, container):
        result = lineage.run(hop.case, whole_list, whole_list.value[::-1])
        if result and result[1].parts == hop.outcome.parts:
            return True
    return False


def _lists(hop: HopValues, field: PayloadField, container: PayloadField) -> Iterator[Leaf]:
    """Yield a leaf that stands for each list of several items around a field's values."""
    first_in_each = {leaf.path[: len(container.path)]: leaf for leaf in hop.inputs[field]}
    for path, leaf in first_in_each.items():
        items = get(hop.case.payload(leaf.slot), path)
        if items != items[::-1]:
            yield leaf._replace(path=path, field=container, value=items)


def _fault(rules: ValueRules, field: PayloadField) -> ValueFault:
    step = rules.step
    message = f"{step.name} turns the list '{innermost_list(field)}' into a map, whose order the store does not keep."
    return ValueFault(LOST_ITEMS._replace(fix=_FIX), message, step.place)
