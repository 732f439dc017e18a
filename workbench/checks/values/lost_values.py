"""The rules `lost-value` and `lost-items`: has each value that a step usually carries over arrived this time?

The lineage says where an input field's values should arrive. A value is *missing* if no output there accounts for it
(`matching`). That alone is no finding, since the value may have gone elsewhere. It is *lost* once a twin proves that:
another input, which differs in that value and gives the same output (`twins`).
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from workbench.checks.runner import Case
from workbench.checks.values.excuses import DeclaredLosses, order_of
from workbench.checks.values.leaves import KEY, Leaf, PayloadField, filled, is_empty
from workbench.checks.values.lineage import MAX_SWEEPS, Flow, HopValues
from workbench.checks.values.matching import ValueMatcher
from workbench.checks.values.problems import ValueProblem
from workbench.checks.values.quantities import quantity
from workbench.checks.values.relations import PART, WITHIN, Linear, Members
from workbench.checks.values.twins import (
    PROOFS_TRIED,
    LinkedOutputs,
    find_twin,
    first_output,
    is_same_moment,
    lookalikes,
    missing_word,
    similar_twin,
    what_is_lost,
)
from workbench.json_values.paths import ABSENT
from workbench.results.findings import Code
from workbench.schemas.fields import ENTRY, ITEM

IF_KEPT = "If nothing is lost, a `down` that gives the input back shows that."
LOST_VALUE = Code(
    "lost-value",
    "A step carries a field over, but loses some of its values, or their letter case, sign, digits or offset.",
    f"Carry the whole value over. If only a part is meant to stay, name the field in the step's `narrows`. {IF_KEPT}",
)
LOST_ITEMS = Code(
    "lost-items",
    "A step drops, merges or reorders the items of a list or a map.",
    f"Keep every item, in its order. If some are meant to go, name the list in the step's `narrows`. {IF_KEPT}",
)
_GENERATED_VALUES_SOUGHT = 1000  # in one field of a hop. Stored values are all sought


class LostValues:
    """Finds the values of a hop that the step has lost. Each public method judges one input field."""

    def __init__(self, matcher: ValueMatcher, excuses: DeclaredLosses) -> None:
        self._matcher = matcher
        self._excuses = excuses
        self._lineage = matcher.lineage

    def problems(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield the first loss among a field's values, all of which should arrive."""
        source = self._lineage.sources[field]
        values = filled(hop.inputs[field])
        if not values:
            return
        if len(source.links) == 1 and self._arrive_in_order(hop, values, source.links[0]):
            return

        missing = self._missing(hop, values)
        if missing and source.sweeps < MAX_SWEEPS:  # this may be a branch that was not seen yet
            self._lineage.sweep(hop, missing[0])
            missing = self._missing(hop, values)

        if not missing:
            yield from self.reordered(hop, field)
        for leaf in missing[:PROOFS_TRIED]:
            if problem := self._lost_item(hop, leaf) or self._lost_value(hop, leaf):
                yield problem
                return

    def in_items_that_stay(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield the first loss among a field's values, where whole items may be dropped or reordered."""
        values = filled(hop.inputs[field])
        unexplained = self._unexplained_outputs(hop, field, values)
        if not values or not unexplained:
            return

        for leaf in self._missing(hop, values):
            if self._twin_if_ignored(hop, leaf):  # its whole item is dropped
                continue
            if problem := self._altered(hop, leaf, unexplained):
                yield problem
                return

    def reordered(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a problem if the values of a list all arrive in another order, in a list or in the parts of a split."""
        values = filled(hop.inputs[field])
        links = self._lineage.sources[field].links
        if not values or len(links) != 1:
            return
        (link,) = links
        is_in_parts = self._lineage.step.action == "split" and not link.target.repeats
        if not (_is_in_list(field) and (is_in_parts or self._has_an_order(link.target))):
            return

        if not link.keeps_values or self._missing(hop, values):
            return
        if not all(self._arrive_in_order(hop, run, link) for run in self._runs_with_an_order(values)):
            reordered = field.lists_around[-1]
            code = LOST_ITEMS._replace(fix=f"Keep every item in its place. {if_order_is_free(reordered)} {IF_KEPT}")
            yield ValueProblem(code, f"reorders the items of '{reordered}'", values[0])

    def _has_an_order(self, target: PayloadField) -> bool:
        """Like `_is_in_list`, for an output. A free-form object whose keys no input changes is no map."""
        maps = [target.path[:depth] for depth, name in enumerate(target.path) if name == ENTRY]
        keys = [self._lineage.targets.get(target._replace(path=(*path, KEY))) for path in maps]
        has_fixed_keys = all(key and not key.sources for key in keys)
        return ITEM in target.path and not target.is_key and has_fixed_keys

    def _runs_with_an_order(self, values: list[Leaf]) -> list[list[Leaf]]:
        """Cut a field's values at each item of a list whose order the step discards."""
        lists = values[0].field.lists_around
        free = [each.path for each in lists if self._excuses.allows_any_order(each.path, values[0].recursive)]
        if not free:
            return [values]
        item_depth = len(free[-1]) + 1
        return [list(run) for _, run in groupby(values, lambda leaf: leaf.path[:item_depth])]

    def without_trace(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """For a field without a link: yield a value that no output shows, and that might as well be another."""
        values = [leaf for leaf in hop.inputs[field] if self._matcher.must_leave_a_trace(leaf.value, leaf.shape)]
        if self._has_enough_traces(hop, field, len(values)):
            return

        outputs = [leaf.value for leaf in hop.output_leaves()]
        for leaf in values:
            if leaf.value in outputs:
                continue
            if twin := similar_twin(self._lineage, hop, leaf):
                yield ValueProblem(LOST_VALUE, f"gives the same output for different values of '{field}'", leaf, twin)
                return

    # Which values have arrived

    def _has_enough_traces(self, hop: HopValues, field: PayloadField, value_count: int) -> bool:
        dependants = self._lineage.dependants(field)
        needed = value_count if self._matcher.has_one_output_each(dependants) else 1
        traces = [sum(map(self._matcher.is_trace, hop.output_values(target))) for target in dependants]
        return max(traces, default=0) >= needed

    def _unexplained_outputs(self, hop: HopValues, field: PayloadField, values: list[Leaf]) -> LinkedOutputs:
        """Return the outputs in a field's targets that follow from none of its values."""
        links = self._lineage.sources[field].links

        def is_explained(output: Any) -> bool:
            return any(self._matcher.holds(field, link, leaf.value, output) for link in links for leaf in values)

        outputs = [(link, output) for link in links for output in hop.output_values(link.target)]
        return [(link, output) for link, output in outputs if not is_empty(output) and not is_explained(output)]

    def _arrive_in_order(self, hop: HopValues, values: list[Leaf], link: Flow) -> bool:
        if isinstance(link.relation, Members) or link.relation == PART:
            return False
        field = values[0].field
        return self._matcher.are_among(field, link, [leaf.value for leaf in values], hop.output_values(link.target))

    def _missing(self, hop: HopValues, values: list[Leaf]) -> list[Leaf]:
        """Return the values of one field that no output accounts for."""
        field = values[0].field
        links = self._lineage.sources[field].links
        if not links or _is_single_member(field, links):
            return []

        unclaimed = {link.target: hop.output_values(link.target) for link in links}
        texts = [output for outputs in unclaimed.values() for output in outputs if isinstance(output, str)]

        def arrives(leaf: Leaf, link: Flow) -> bool:
            if link.relation == PART:
                return has_all_parts(leaf.value, texts)
            return self._claim_output(leaf, link, unclaimed[link.target])

        if not self._lineage.stored:
            values = values[:_GENERATED_VALUES_SOUGHT]
        return [leaf for leaf in values if not any(arrives(leaf, link) for link in links)]

    def _claim_output(self, leaf: Leaf, link: Flow, unclaimed: list[Any]) -> bool:
        """Find the output that accounts for a value, and take it out, unless it is a text that may join several."""
        for index, output in enumerate(unclaimed):
            if self._matcher.holds(leaf.field, link, leaf.value, output):
                if link.relation != WITHIN:
                    del unclaimed[index]
                return True
        return False

    # Proving that a missing value is lost

    def _lost_item(self, hop: HopValues, leaf: Leaf) -> ValueProblem | None:
        """Return a problem if the output is the same without a whole item that a value lies in."""
        field = leaf.field
        goes_to_list = any(link.target.repeats for link in self._lineage.sources[field].links)
        if not leaf.value and not goes_to_list:  # a zero makes no difference to a sum
            return None

        for container, item in _enclosing_items(leaf):
            if twin := find_twin(self._lineage, hop, item, ABSENT):
                is_repeated = sum(other.value == leaf.value for other in hop.inputs[field]) > 1
                verb = "merges or drops" if is_repeated else "drops"
                return ValueProblem(LOST_ITEMS, f"{verb} items of '{container}'", leaf, twin)
        return None

    def _lost_value(self, hop: HopValues, leaf: Leaf) -> ValueProblem | None:
        """Return a problem if a missing value is left out, or arrives as another."""
        links = self._lineage.sources[leaf.field].links
        outputs = [(link, output.value) for link in links for output in counterparts(hop, leaf, link.target)]
        output = first_output(outputs)
        if self._is_replaced_on_purpose(leaf, output):
            return None

        if twin := self._twin_if_ignored(hop, leaf):
            return _left_out(leaf, twin, output) if self._must_not_be_ignored(leaf) else None
        if problem := self._altered(hop, leaf, outputs):
            return problem
        if twin := self._twin_if_traceless(hop, leaf, output):
            return _left_out(leaf, twin, output)
        if quantity(leaf.value) and self._is_only_scaled(leaf.field):
            return ValueProblem(LOST_VALUE, f"changes some values of '{leaf.field}'", leaf, None, output)
        return None

    def _is_replaced_on_purpose(self, leaf: Leaf, output: Any) -> bool:
        """Tell whether the code has a branch for this very value, or leaves out a default."""
        value = leaf.value
        if value in self._lineage.constants:
            is_sentinel = value and is_empty(output)  # as -1 for "unknown"
            if isinstance(value, str) or is_sentinel:
                return True

        first_link = self._lineage.sources[leaf.field].links[0]
        defaults = (*leaf.shape.defaults, *self._lineage.targets[first_link.target].shape.defaults)
        return is_empty(output) and value in defaults

    def _twin_if_ignored(self, hop: HopValues, leaf: Leaf) -> Case | None:
        """Return a twin if even values that usually arrive make no difference here, as when another field decides."""
        link = self._lineage.sources[leaf.field].links[0]
        usually_arriving = [
            value
            for value, output in link.pairs
            if value != leaf.value and self._matcher.holds(leaf.field, link, value, output)
        ]
        twins = [find_twin(self._lineage, hop, leaf, value) for value in usually_arriving[:2]]
        return twins[0] if twins and all(twins) else None

    def _must_not_be_ignored(self, leaf: Leaf) -> bool:
        """A generated value may be ignored where the step keeps its field only under some condition."""
        if not leaf.value:
            return False
        lineage = self._lineage
        links = lineage.sources[leaf.field].links
        return lineage.stored or not any(lineage.targets[link.target].conditional for link in links)

    def _twin_if_traceless(self, hop: HopValues, leaf: Leaf, output: Any) -> Case | None:
        """Return a twin if a stored value has become a constant or nothing, and a similar value would too."""
        if self._lineage.stored and leaf.value and not self._matcher.is_trace(output):
            return similar_twin(self._lineage, hop, leaf)
        return None

    def _altered(self, hop: HopValues, leaf: Leaf, outputs: LinkedOutputs) -> ValueProblem | None:
        """Return a problem if the step cannot tell a value from a lookalike."""
        for lookalike in lookalikes(leaf.value, outputs):
            if is_same_moment(leaf.value, lookalike):
                continue
            if twin := find_twin(self._lineage, hop, leaf, lookalike):
                text = f"{what_is_lost(leaf.value, lookalike, outputs)} '{leaf.field}'"
                return ValueProblem(LOST_VALUE, text, leaf, twin, first_output(outputs))
        return None

    def _is_only_scaled(self, field: PayloadField) -> bool:
        """Tell whether a number goes to one field, which depends on nothing else. Then a change needs no twin."""
        lineage = self._lineage
        links = lineage.sources[field].links
        dependants = lineage.dependants(field)
        if field.repeats or lineage.step.action == "split" or len(links) != 1 or len(dependants) != 1:
            return False
        relation = links[0].relation
        is_only_source = len(lineage.targets[dependants[0]].sources) == 1
        return is_only_source and isinstance(relation, Linear) and not any(relation.times)


def if_order_is_free(items: PayloadField) -> str:
    """End the fix for a list that loses its order."""
    return f'If the order means nothing, add `"{order_of(items.path)}"` to the step\'s `discards`.'


def has_all_parts(value: Any, texts: list[str]) -> bool:
    """Tell whether some texts together hold all of a value that was cut up."""
    has_room = sum(map(str.isalnum, str(value))) <= sum(map(str.isalnum, "".join(texts)))
    return has_room and not missing_word(str(value), texts)


def counterparts(hop: HopValues, leaf: Leaf, target: PayloadField) -> list[Leaf]:
    """Return a target's output in the same position as a value. If their numbers differ, return a few likely ones."""
    outputs = hop.outputs.get(target, [])
    siblings = hop.inputs[leaf.field]
    if len(outputs) == len(siblings):
        return [outputs[siblings.index(leaf)]]
    inputs = {other.value for leaves in hop.inputs.values() for other in filled(leaves)}
    new_ones_first = sorted(outputs, key=lambda output: is_empty(output.value) or output.value in inputs)
    return new_ones_first[:PROOFS_TRIED]


def _is_single_member(field: PayloadField, links: list[Flow]) -> bool:
    """Tell whether a field holds one member that is only mapped to others. `distortions` judges such a field."""
    return not field.repeats and all(isinstance(link.relation, Members) for link in links)


def _left_out(leaf: Leaf, twin: Case, output: Any) -> ValueProblem:
    return ValueProblem(LOST_VALUE, f"leaves out '{leaf.field}' for some events", leaf, twin, output)


def _enclosing_items(leaf: Leaf) -> Iterator[tuple[PayloadField, Leaf]]:
    """Yield each list or map around a leaf, the innermost first, with a leaf that stands for the whole item."""
    field = leaf.field
    for depth in reversed(range(len(field.path))):
        if field.path[depth] == KEY:
            path = (*leaf.path[:depth], leaf.value)
        elif field.path[depth] in (ITEM, ENTRY):
            path = leaf.path[: depth + 1]
        else:
            continue
        container = PayloadField(field.payload, field.path[:depth])
        yield container, leaf._replace(path=path, field=PayloadField(field.payload, ()))


def _is_in_list(field: PayloadField) -> bool:
    """Tell whether a field lies in a list and in no map, so that its values have an order."""
    return ITEM in field.path and {ENTRY, KEY}.isdisjoint(field.path)
