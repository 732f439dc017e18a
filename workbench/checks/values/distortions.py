"""Values that do reach the output, but as others: a cent short, without their zeros, relabelled or swapped."""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from workbench.checks.values import names
from workbench.checks.values.carrying import LOST_VALUE, PROOFS_TRIED, Carrying, ValueProblem, counterparts, filled
from workbench.checks.values.leaves import Leaf, PayloadField
from workbench.checks.values.lineage import Flow, HopValues
from workbench.checks.values.quantities import approximate
from workbench.checks.values.relations import Linear, Members
from workbench.events import Kind
from workbench.results.findings import Code

IF_MEANT = "If it is meant, give the step an `Example` that shows it."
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


class Distortions:
    """Each rule here is for one way in which a value that seems to arrive is not what it was."""

    def __init__(self, carrying: Carrying) -> None:
        self._carrying = carrying
        self.lineage = carrying.lineage
        self.stored = carrying.stored

    def problems(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield how one input field's values are distorted."""
        if not (values := filled(hop.inputs[field])):
            return
        for link in self.lineage.sources[field].links:
            yield from self._collapsed(hop, values, link)
        yield from self.cut_off(hop, field)
        yield from self.leading_zeros(hop, field)
        yield from self.relabelled(hop, field)
        yield from self.swapped(hop, field)

    def cut_off(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a number that is one short: `int(19.99 * 100)` is 1998, wrong even if the price is kept too."""
        leaf = hop.inputs[field][0]
        for link in self.scaling_up(field) if type(leaf.value) is not int else ():
            assert isinstance(link.relation, Linear)
            for output in counterparts(hop, leaf, link.target):
                expected, error = link.relation.error(leaf.value, output.value) or (Fraction(), 0)
                if expected.denominator == 1 == error:
                    yield ValueProblem(LOST_VALUE, f"loses digits of '{field}'", leaf, None, output.value)

    def scaling_up(self, field: PayloadField) -> Iterator[Flow]:
        """Yield the links that give a number alone in a finer unit."""
        for link in () if field.repeats else self.lineage.sources[field].links:
            relation = link.relation
            is_finer = (
                isinstance(relation, Linear)
                and relation.exact
                and abs(relation.factor) >= 10
                and not any(relation.times)
            )
            if is_finer and len(self.lineage.targets[link.target].sources) == 1:
                yield link

    def leading_zeros(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a text of digits that has lost its zeros or its plus. A generated one needs a name such as `zip`."""
        if not any(isinstance(link.relation, Linear) for link in self.lineage.sources[field].links):
            return
        for leaf in hop.inputs[field] if self.stored or names.keeps_leading_zeros(field) else ():
            if has_leading_zero(leaf.value):
                twin = self._carrying.twin(hop, leaf, leaf.value.lstrip("+0") or "0")
                outputs = (output.value for found in hop.outputs.values() for output in found)
                if twin or (names.keeps_leading_zeros(field) and leaf.value not in outputs):
                    yield ValueProblem(LOST_VALUE, f"loses the leading zeros of '{field}'", leaf, twin)

    def _collapsed(self, hop: HopValues, values: list[Leaf], link: Flow) -> Iterator[ValueProblem]:
        field = values[0].field
        merged = self.merged_members(field, link)
        for leaf in [leaf for leaf in values if leaf.value in merged][:PROOFS_TRIED]:
            group = next(group for group in self.lineage.sources[field].collapsed if leaf.value in group)
            if twin := next(filter(None, (self._carrying.twin(hop, leaf, member) for member in group)), None):
                yield ValueProblem(COLLAPSED_MEMBERS, f"gives two members of '{field}' the same output", leaf, twin)

    def merged_members(self, field: PayloadField, link: Flow) -> list[Any]:
        """List the members that share their output with another. One that keeps its own name is not lost."""
        if not isinstance(link.relation, Members) or len(self.lineage.targets[link.target].sources) > 1:
            return []
        kept = [given for given, gave in link.pairs if names.means_the_same(field, given, link.target, gave)]
        return [member for group in self.lineage.sources[field].collapsed for member in group if member not in kept]

    def relabelled(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a stored member that has come out as another one would, as on a branch for some other field."""
        leaf = hop.inputs[field][0]
        outputs = {target: [output.value for output in found] for target, found in hop.outputs.items()}
        kinds = frozenset(kind for kind, _ in hop.outcome.parts)
        for member in self.taken_for(field, leaf.value, lambda target: outputs.get(target, []), kinds):
            if twin := self._carrying.twin(hop, leaf, member):
                text = f"gives two members of '{field}' the same output for some events"
                yield ValueProblem(COLLAPSED_MEMBERS, text, leaf, twin)

    def taken_for(
        self, field: PayloadField, value: Any, outputs: Callable[[PayloadField], list[Any]], kinds: frozenset[Kind]
    ) -> Iterator[Any]:
        """Yield the other members whose usual output, or whose usual parts of a split, an event has got."""
        source = self.lineage.sources[field]
        if not (self.stored and source.finite) or field.repeats:
            return
        for link in source.links:
            made = outputs(link.target) if isinstance(link.relation, Members) else []
            if not any(link.relation.holds(value, output) for output in made):
                yield from (given for given, gave in link.pairs if gave in made)
        if dict(source.kinds).get(value, kinds) != kinds:
            yield from (member for member, usual in source.kinds if usual == kinds)

    def swapped(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a stored value that has changed places with another, though each has a field named like it."""

        def arrives(source: PayloadField, target: PayloadField) -> bool:
            value = hop.inputs[source][0].value
            return any(
                self._carrying.holds(source, ways[source], value, leaf.value) for leaf in hop.outputs.get(target, ())
            )

        own = self._way_to_namesake(field)
        if not own or not self.stored:
            return
        ways = {field: own}
        if arrives(field, own.target):
            return
        ways |= {other: way for other in hop.inputs if (way := self._way_to_namesake(other))}
        for other, way in ways.items():
            if arrives(field, way.target) and arrives(other, own.target):
                first, second = sorted([str(field), str(other)])
                yield ValueProblem(
                    CROSSED_FIELDS, f"swaps '{first}' and '{second}' for some events", hop.inputs[field][0]
                )

    def _way_to_namesake(self, field: PayloadField) -> Flow | None:
        source = self.lineage.sources.get(field)
        if not source or field.repeats or source.finite or not source.links:
            return None
        link = max(source.links, key=lambda link: names.likeness(field, link.target))
        return link if names.likeness(field, link.target) and not link.target.repeats else None

    def moved_in_time(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a time that has become another moment. That is no part of it, so `narrows` does not excuse it."""
        values = filled(hop.inputs[field])
        for link in self.of_times(field):
            outputs = filled(hop.outputs.get(link.target, []))
            for leaf, output in zip(values, outputs, strict=True) if len(values) == len(outputs) else ():
                if is_another_moment(link, leaf.value, output.value):
                    text = f"turns a time in '{field}' into another moment"
                    yield ValueProblem(LOST_VALUE._replace(fix=_KEEP_THE_MOMENT), text, leaf, None, output.value)

    def of_times(self, field: PayloadField) -> list[Flow]:
        """Return the link by which a time keeps its seconds, if that is its only one and nothing else has a say."""
        links = self.lineage.sources[field].links
        if len(links) != 1 or len(self.lineage.targets[links[0].target].sources) > 1:
            return []
        return [
            link
            for link in links
            if isinstance(link.relation, Linear) and link.relation.times[0] and link.relation.exact
        ]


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
    return not link.relation.times[1] or bool(re.search(r":\d\d[.\d]*(Z|[+-][\d:]+)$", str(output)))
