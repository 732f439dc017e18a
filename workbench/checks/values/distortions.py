"""Values that do reach the output, but as other values. Each rule is for one such distortion:

- *collapsed*: two members of an enum always give the same output.
- *relabelled*: a stored member gives the output of another member, on some branch of the step.
- *cut off*: `int(19.99 * 100)` gives 1998.
- *leading zeros*: the postcode "01067" becomes 1067.
- *swapped*: two stored values change places, on some branch of the step.
- *moved in time*: a time keeps its digits, but gets another offset.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from workbench.checks.values import names
from workbench.checks.values.leaves import Leaf, PayloadField, filled
from workbench.checks.values.lineage import Flow, HopValues, kinds_of
from workbench.checks.values.lost_values import LOST_VALUE, counterparts
from workbench.checks.values.matching import ValueMatcher
from workbench.checks.values.problems import IF_MEANT, ValueProblem
from workbench.checks.values.quantities import approximate
from workbench.checks.values.relations import Linear, Members
from workbench.checks.values.twins import PROOFS_TRIED, find_twin, first_twin
from workbench.events import Kind
from workbench.results.findings import Code

COLLAPSED_MEMBERS = Code(
    "collapsed-members",
    "A step gives the same output for two members of an enum.",
    "Give each member its own. If they are meant to become one, name the field in the step's `narrows`.",
)
CROSSED_FIELDS = Code(
    "crossed-fields",
    "A step moves a value into one field, though another is named like it and gets some other value.",
    f"Swap them back. {IF_MEANT}",
)
_KEEP_THE_MOMENT = "Convert the time, with its offset. If another moment is meant, give the step an `Example` of that."
_ENDS_IN_OFFSET = re.compile(r":\d\d[.\d]*(Z|[+-][\d:]+)$")


class Distortions:
    """Finds the values of a hop that seem to arrive, but are not what they were."""

    def __init__(self, matcher: ValueMatcher) -> None:
        self._matcher = matcher
        self._lineage = matcher.lineage

    def problems(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield how one input field's values are distorted."""
        values = filled(hop.inputs[field])
        if not values:
            return
        for link in self._lineage.sources[field].links:
            yield from self._collapsed(hop, values, link)
        yield from self.cut_off(hop, field)
        yield from self.leading_zeros(hop, field)
        yield from self._relabelled(hop, field)
        yield from self.swapped(hop, field)

    def cut_off(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a number that is one short: `int(19.99 * 100)` is 1998, wrong even if the price is kept too."""
        leaf = hop.inputs[field][0]
        if type(leaf.value) is int:
            return
        for link in self.scaling_up(field):
            for output in counterparts(hop, leaf, link.target):
                if _misses_whole_number_by_one(link, leaf.value, output.value):
                    yield ValueProblem(LOST_VALUE, f"loses digits of '{field}'", leaf, None, output.value)

    def scaling_up(self, field: PayloadField) -> Iterator[Flow]:
        """Yield the links that give a single number in a finer unit, to a target that depends on nothing else."""
        if field.repeats:
            return
        for link in self._lineage.sources[field].links:
            if _gives_finer_unit(link) and len(self._lineage.targets[link.target].sources) == 1:
                yield link

    def leading_zeros(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a text of digits that has lost its zeros or its plus. A generated one needs a name such as `zip`."""
        if not any(isinstance(link.relation, Linear) for link in self._lineage.sources[field].links):
            return
        is_code = names.keeps_leading_zeros(field)
        if not (self._lineage.stored or is_code):
            return

        for leaf in hop.inputs[field]:
            if not has_leading_zero(leaf.value):
                continue
            twin = find_twin(self._lineage, hop, leaf, leaf.value.lstrip("+0") or "0")
            if twin or (is_code and not _is_in_output(hop, leaf.value)):
                yield ValueProblem(LOST_VALUE, f"loses the leading zeros of '{field}'", leaf, twin)

    def _collapsed(self, hop: HopValues, values: list[Leaf], link: Flow) -> Iterator[ValueProblem]:
        field = values[0].field
        merged = self.merged_members(field, link)
        suspects = [leaf for leaf in values if leaf.value in merged]
        for leaf in suspects[:PROOFS_TRIED]:
            group = next(group for group in self._lineage.sources[field].collapsed if leaf.value in group)
            if twin := first_twin(self._lineage, hop, leaf, group):
                yield ValueProblem(COLLAPSED_MEMBERS, f"gives two members of '{field}' the same output", leaf, twin)

    def merged_members(self, field: PayloadField, link: Flow) -> list[Any]:
        """List the members that share their output with another. A member that keeps its own name is not lost."""
        if not isinstance(link.relation, Members) or len(self._lineage.targets[link.target].sources) > 1:
            return []
        kept = [member for member, output in link.pairs if names.means_the_same(field, member, link.target, output)]
        return [member for group in self._lineage.sources[field].collapsed for member in group if member not in kept]

    def _relabelled(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a stored member that has come out as another one would, as on a branch for some other field."""
        leaf = hop.inputs[field][0]
        for member in self.taken_for(field, leaf.value, hop.output_values, kinds_of(hop.outcome)):
            if twin := find_twin(self._lineage, hop, leaf, member):
                text = f"gives two members of '{field}' the same output for some events"
                yield ValueProblem(COLLAPSED_MEMBERS, text, leaf, twin)

    def taken_for(
        self, field: PayloadField, value: Any, outputs: Callable[[PayloadField], list[Any]], kinds: frozenset[Kind]
    ) -> Iterator[Any]:
        """Yield the other members whose usual output, or whose usual parts of a split, a stored event has got.

        `outputs` returns the event's values in a target, and `kinds` are those of the events that it became.
        """
        source = self._lineage.sources[field]
        if not (self._lineage.stored and source.finite) or field.repeats:
            return

        for link in source.links:
            if not isinstance(link.relation, Members):
                continue
            actual = outputs(link.target)
            if not any(link.relation.holds(value, output) for output in actual):
                yield from (member for member, usual in link.pairs if usual in actual)

        if dict(source.kinds).get(value, kinds) != kinds:
            yield from (member for member, usual in source.kinds if usual == kinds)

    def swapped(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a stored value that has changed places with another, though each has a field named like it."""
        link = self._link_to_namesake(field)
        if not link or not self._lineage.stored or self._arrives(hop, field, link, link.target):
            return

        for other in hop.inputs:
            other_link = self._link_to_namesake(other)
            if not other_link:
                continue
            takes_others_place = self._arrives(hop, field, link, other_link.target)
            if takes_others_place and self._arrives(hop, other, other_link, link.target):
                first, second = sorted([str(field), str(other)])
                text = f"swaps '{first}' and '{second}' for some events"
                yield ValueProblem(CROSSED_FIELDS, text, hop.inputs[field][0])

    def _arrives(self, hop: HopValues, field: PayloadField, link: Flow, target: PayloadField) -> bool:
        """Tell whether what a link makes of a field's value stands in a target, which need not be the link's own."""
        value = hop.inputs[field][0].value
        return any(self._matcher.holds(field, link, value, output) for output in hop.output_values(target))

    def _link_to_namesake(self, field: PayloadField) -> Flow | None:
        """Return the link to the target that is named most like a field, if neither lies in a list."""
        source = self._lineage.sources.get(field)
        if not source or field.repeats or source.finite or not source.links:
            return None
        link = max(source.links, key=lambda link: names.likeness(field, link.target))
        return link if names.likeness(field, link.target) and not link.target.repeats else None

    def moved_in_time(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a time that has become another moment. That is no part of the time, so `narrows` does not excuse it."""
        values = filled(hop.inputs[field])
        for link in self.of_times(field):
            outputs = filled(hop.outputs.get(link.target, []))
            if len(values) != len(outputs):
                continue
            for leaf, output in zip(values, outputs, strict=True):
                if is_another_moment(link, leaf.value, output.value):
                    text = f"turns a time in '{field}' into another moment"
                    yield ValueProblem(LOST_VALUE._replace(fix=_KEEP_THE_MOMENT), text, leaf, None, output.value)

    def of_times(self, field: PayloadField) -> list[Flow]:
        """Return a field's only link, if it carries a time to a target that depends on nothing else."""
        links = self._lineage.sources[field].links
        if len(links) != 1 or len(self._lineage.targets[links[0].target].sources) > 1:
            return []
        relation = links[0].relation
        carries_time = isinstance(relation, Linear) and relation.times[0] and relation.exact
        return [links[0]] if carries_time else []


def _gives_finer_unit(link: Flow) -> bool:
    relation = link.relation
    return isinstance(relation, Linear) and relation.exact and abs(relation.factor) >= 10 and not any(relation.times)


def _misses_whole_number_by_one(link: Flow, value: Any, output: Any) -> bool:
    assert isinstance(link.relation, Linear)
    measured = link.relation.error(value, output)
    if measured is None:
        return False
    expected, error = measured
    return expected.denominator == 1 and error == 1


def _is_in_output(hop: HopValues, value: Any) -> bool:
    return any(leaf.value == value for leaf in hop.output_leaves())


def has_leading_zero(value: Any) -> bool:
    """Tell whether a value is digits that no number would keep as they are."""
    return isinstance(value, str) and value[:1] in ("0", "+") and value[1:].isdecimal()


def is_another_moment(link: Flow, value: Any, output: Any) -> bool:
    """Tell whether an output is a minute or more away from a time. A time without an offset names no moment."""
    assert isinstance(link.relation, Linear)
    given = approximate(value)
    gave = approximate(output)
    if given is None or gave is None or abs(gave / float(link.relation.factor) - given) < 60:
        return False
    output_is_time = link.relation.times[1]
    return not output_is_time or bool(_ENDS_IN_OFFSET.search(str(output)))
