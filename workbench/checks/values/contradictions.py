"""Where a step contradicts the names and the defaults in its own schemas.

Nothing is lost in these steps, so no twin can prove them wrong. The evidence is in the lineage:

- An *accusation* is a link that the names speak against: crossed fields, crossed members, or `wait_ms = wait_s * 100`.
- A *wrong fill* is a value that the step makes up for an output field, though the schema has another default.

Either becomes a problem only with a hop that shows it.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.checks.values import names
from workbench.checks.values.crossings import MemberMapping, crosses_fields, swaps_labels
from workbench.checks.values.distortions import CROSSED_FIELDS
from workbench.checks.values.leaves import Leaf, PayloadField, filled
from workbench.checks.values.lineage import Flow, HopValues, Lineage
from workbench.checks.values.problems import IF_MEANT, ValueProblem
from workbench.checks.values.quantities import quantity, written_like
from workbench.checks.values.relations import Linear, Members, literal
from workbench.checks.values.units import Conversion
from workbench.results.findings import Code
from workbench.schemas.sampling.samples import samples
from workbench.schemas.sampling.shapes import Shape

CROSSED_MEMBERS = Code(
    "crossed-members",
    "A step turns a member of an enum, or a boolean, into one that is named like another.",
    f"Mend the mapping. {IF_MEANT}",
)
WRONG_FACTOR = Code(
    "wrong-factor",
    "A step multiplies or shifts a number in a way that the names of its fields contradict.",
    f"Mend the arithmetic, or the unit in the name. {IF_MEANT}",
)
WRONG_DEFAULT = Code(
    "wrong-default",
    "A step fills a field with a constant that is not the schema's `default`.",
    f"Use the default. {IF_MEANT}",
)


class Accusation(NamedTuple):
    """What the names say against a link of one input field."""

    field: PayloadField
    code: Code
    text: str
    only: list[Any] | None = None  # the values that show it, if not all do


class WrongFill(NamedTuple):
    """A value that a step makes up for an output field, where the schema has another default."""

    value: Any
    text: str
    source: PayloadField | None  # whose absence leads to the value. None if the value is a constant


class Contradictions:
    """Finds the hops that show a contradiction."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self._accusations: list[Accusation] = []
        self._sweeps_when_judged = -1

    def problems(self, hop: HopValues) -> Iterator[ValueProblem]:
        """Yield each contradiction that a hop shows."""
        for accusation in self.accusations():
            if leaf := _leaf_that_shows(hop, accusation):
                yield ValueProblem(accusation.code, accusation.text, leaf)

        for field, outputs in hop.outputs.items():
            for fill in self.wrong_fills(field):
                with_fill = [leaf for leaf in outputs if leaf.value == fill.value]
                if with_fill and _is_made_up(hop, field, fill):
                    yield ValueProblem(WRONG_DEFAULT, fill.text, with_fill[0])

    def accusations(self) -> list[Accusation]:
        """List the links that contradict the names. They are judged again only if the lineage has learnt more."""
        sources = self.lineage.sources
        sweeps = sum(source.sweeps for source in sources.values())
        if sweeps != self._sweeps_when_judged:
            verdicts = (self._judge(field, link) for field, source in sources.items() for link in source.links)
            self._accusations = [accusation for accusation in verdicts if accusation]
            self._sweeps_when_judged = sweeps
        return self._accusations

    def _judge(self, field: PayloadField, link: Flow) -> Accusation | None:
        if swaps_labels(self.lineage, field, link):
            return Accusation(field, CROSSED_FIELDS, f"puts '{field}' into an item that is labelled like another field")
        if crosses_fields(self.lineage, field, link.target):
            text = f"puts '{field}' into '{link.target}', though another field is named like it"
            return Accusation(field, CROSSED_FIELDS, text)
        if isinstance(link.relation, Members):
            return self._judge_members(field, link)
        if isinstance(link.relation, Linear):
            return self._judge_factor(field, link, link.relation)
        return None

    def _judge_members(self, field: PayloadField, link: Flow) -> Accusation | None:
        target = self.lineage.targets[link.target]
        if len(target.sources) != 1:
            return None
        crossed = MemberMapping(field, link, _named_values(target.shape)).crossed()
        if not crossed:
            return None
        text = f"crosses members of '{field}' on their way to '{link.target}'"
        return Accusation(field, CROSSED_MEMBERS, text, crossed)

    def _judge_factor(self, field: PayloadField, link: Flow, relation: Linear) -> Accusation | None:
        if self._factor_has_a_condition(field, link) or names.names_a_version(field):
            return None
        if not self._has_wrong_factor(field, link, relation):
            return None
        verb = "shifts" if relation.factor == 1 and relation.offset else "scales"
        text = f"{verb} '{field}' to '{link.target}' in a way that their names contradict"
        return Accusation(field, WRONG_FACTOR, text)

    def _factor_has_a_condition(self, field: PayloadField, link: Flow) -> bool:
        """Under a condition, such as the currency, the names cannot say which factor is right."""
        has_other_sources = len(self.lineage.targets[link.target].sources) > 1
        return has_other_sources or len(self.lineage.sources[field].links_to(link.target)) > 1

    def _has_wrong_factor(self, field: PayloadField, link: Flow, relation: Linear) -> bool:
        is_replaced = len(self.lineage.dependants(field)) == 1
        same_name = names.have_same_stem(field, link.target)
        allowed = names.conversions(field, link.target, relation.times, alone=is_replaced)
        if not same_name and not allowed:
            return False

        if relation.factor < 0 and is_replaced and self._could_keep_sign(link):
            return True
        if allowed:
            return not any(_is_conversion(relation, conversion) for conversion in allowed)
        return _is_off_by_one(link, relation)

    def _could_keep_sign(self, link: Flow) -> bool:
        """Another sign is meant if the event has another type now, or if the new schema does not allow the old sign."""
        step = self.lineage.step
        if {kind.family for kind in step.targets} != {step.sources[0].family}:
            return False
        shape = self.lineage.targets[link.target].shape
        for _, output in link.pairs:
            read = quantity(output)
            if read and not shape.accepts(written_like(output, -read.amount)):
                return False
        return True

    def wrong_fills(self, field: PayloadField) -> Iterator[WrongFill]:
        """Yield the values that the step makes up for an output field against a default."""
        lineage = self.lineage
        target = lineage.targets[field]
        default = next(iter(target.shape.defaults), None)
        if default is not None and lineage.is_constant(field) and not lineage.is_stamp(field):
            (constant,) = target.values.values()
            if _differs(constant, default):
                text = f"sets '{field}' to a constant that is not its default, {literal(default)}"
                yield WrongFill(constant, text, None)

        if len(target.sources) != 1:
            return
        for source, fill in target.fills.items():
            expected = target.from_defaults.get(source, default)
            if expected is not None and _differs(fill, expected):
                text = f"fills '{field}' with something other than the default when '{source}' is absent"
                yield WrongFill(fill, text, source)


def _named_values(shape: Shape) -> list[Any]:
    """Return the values that may be a member's namesake. A number is one only if the schema lists it."""
    listed = [member for form in shape.forms for member in form.members or ()]
    return [value for value in samples(shape) if value in listed or type(value) not in (int, float)]


def _leaf_that_shows(hop: HopValues, accusation: Accusation) -> Leaf | None:
    values = filled(hop.inputs.get(accusation.field, []))
    return next((leaf for leaf in values if _shows(hop, leaf, accusation)), None)


def _shows(hop: HopValues, leaf: Leaf, accusation: Accusation) -> bool:
    if accusation.only:
        return leaf.value in accusation.only
    if accusation.code is CROSSED_FIELDS:
        return _would_show_a_swap(hop, leaf)
    return bool(leaf.value)  # zero shows no factor


def _would_show_a_swap(hop: HopValues, leaf: Leaf) -> bool:
    """A swap does not show if all the other input values of a leaf's type are equal to it."""
    is_text = isinstance(leaf.value, str)
    others = [other.value for found in hop.inputs.values() for other in found if other is not leaf]
    of_same_type = [value for value in others if isinstance(value, str) == is_text]
    return not of_same_type or any(value != leaf.value for value in of_same_type)


def _is_made_up(hop: HopValues, field: PayloadField, fill: WrongFill) -> bool:
    """Tell whether a hop's input lacks the value that its output has."""
    if fill.source:
        given = sum(leaf.value is not None for leaf in hop.inputs.get(fill.source, ()))
        return given < len(hop.outputs[field])
    named_alike = [found for source, found in hop.inputs.items() if names.likeness(source, field) > 0]
    return all(leaf.value != fill.value for found in named_alike for leaf in found)


def _differs(value: Any, default: Any) -> bool:
    """Tell whether a value contradicts a default. Null says that the value is not known, which contradicts nothing."""
    return value is not None and (value != default or isinstance(value, bool) != isinstance(default, bool))


def _is_conversion(relation: Linear, conversion: Conversion) -> bool:
    """Tell whether a relation converts units, whatever its sign."""
    # People write 2.2 for the pounds in a kilogram, but not 101 for the cents in a euro.
    ratio = max(conversion.factor, 1 / conversion.factor)
    factor_tolerance = 1e-9 if math.isclose(ratio, round(ratio)) else 0.01
    offset_tolerance = 0.2 if conversion.offset else 0

    has_factor = math.isclose(abs(relation.factor), conversion.factor, rel_tol=factor_tolerance)
    return has_factor and math.isclose(relation.offset, conversion.offset, abs_tol=offset_tolerance)


def _is_off_by_one(link: Flow, relation: Linear) -> bool:
    """A count that started from 0 may start from 1 now. But a number that can be negative is no count."""
    if any(relation.times) or abs(relation.factor) != 1 or abs(relation.offset) != 1:
        return False
    given = (quantity(value) for value, _ in link.pairs)
    return any(read and read.amount < 0 for read in given)
