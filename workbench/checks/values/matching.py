"""Whether an output accounts for an input value, and how much rounding is allowed on the way.

Generated values get some benefit of the doubt, since they can have digits that no real value has. Stored ones get none.

Where no link explains a field, as for a parsed date or a hash, all that can be asked is that each value leaves a
*trace*: an output that is neither empty nor a constant of the step.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from workbench.checks.values import names
from workbench.checks.values.leaves import PayloadField, is_empty
from workbench.checks.values.lineage import Flow, Lineage
from workbench.checks.values.quantities import has_too_many_digits, is_identical, nearly_equal, quantity
from workbench.checks.values.relations import COPY, Linear, Members, Text
from workbench.schemas.sampling.shapes import Shape

_JUST_OVER_HALF = Fraction(500_001, 10**6)


class ValueMatcher:
    """Compares single values with what a step's lineage expects. It never runs the step."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self._stored = lineage.stored

    def holds(self, field: PayloadField, link: Flow, value: Any, output: Any, nearest: bool = False) -> bool:
        """Tell whether an output is what a link makes of a value. With `nearest`, digits must be rounded, not cut."""
        # This runs for every stored value, so the common cases come first.
        relation = link.relation
        if isinstance(relation, Text):
            return relation.holds(value, output) or self._is_edited_on_purpose(value, output)
        if isinstance(relation, Members):
            return relation.holds(value, output)
        if relation.holds_exactly(value, output):
            return True
        if is_identical(value, output) and relation.factor == 1 and not relation.offset:
            return True
        return self._is_close_enough(field, link, value, output, nearest)

    def are_among(self, field: PayloadField, link: Flow, values: list[Any], outputs: Iterable[Any]) -> bool:
        """Tell whether what a link makes of some values is among the outputs, in the same order."""
        remaining = iter(outputs)
        return all(any(self.holds(field, link, value, output) for output in remaining) for value in values)

    def _is_close_enough(self, field: PayloadField, link: Flow, value: Any, output: Any, nearest: bool) -> bool:
        """Tell whether the error of a linear link is no more than rounding."""
        relation = link.relation
        assert isinstance(relation, Linear)
        measured = relation.error(value, output, every_digit=self._stored)
        if measured is None:
            return not self._stored and has_too_many_digits(value)
        expected, error = measured

        if not relation.exact:
            return error <= _tolerance_of_rough_fit(relation, expected)
        if any(relation.times):
            return self._is_same_time(relation, error)
        if relation.factor == 1 and self._must_stay_whole(value, output):
            read = quantity(output)
            return read is not None and value == read.amount
        if relation.factor == 1 and self._stored and nearly_equal(expected, expected + error):
            return not error  # digits that no float holds have gone through a float

        unit = _rounding_unit(field, link.target, abs(relation.factor))
        if not nearest and self._may_be_cut_off(relation, expected):
            return error < unit
        return error <= unit * _JUST_OVER_HALF

    def _is_same_time(self, relation: Linear, error: Fraction) -> bool:
        from_time, to_time = relation.times
        if not to_time:
            return error < 1  # a count of seconds has no place for fractions
        if from_time and self._stored:
            return not error
        return error < Fraction(1, 1000)

    def _must_stay_whole(self, value: Any, output: Any) -> bool:
        """An integer that is not scaled keeps every digit, unless it is generated and becomes a float."""
        return type(value) is int and (self._stored or not isinstance(output, float))

    def _may_be_cut_off(self, relation: Linear, expected: Fraction) -> bool:
        """A generated price may have a fraction of a cent, since a schema seldom says that real prices have none."""
        return not self._stored and abs(relation.factor) >= 100 and expected.denominator > 1

    def _is_edited_on_purpose(self, value: Any, output: Any) -> bool:
        """Tell whether the step's code names a text and what it becomes, or the part that is added or removed."""
        if not (isinstance(value, str) and isinstance(output, str)):
            return False
        texts = [
            text for text in self.lineage.constants if isinstance(text, str) and text.strip() and not text.isdigit()
        ]
        if not texts:
            return False
        if value in texts and output in texts:
            return True

        for text in texts:
            value = value.replace(text, "")
            output = output.replace(text, "")
        return COPY.holds(value, output)

    def must_leave_a_trace(self, value: Any, shape: Shape) -> bool:
        """Tell whether an input value says more than its absence would, and has no branch of its own in the code."""
        if not value or is_empty(value):
            return False
        return value not in self.lineage.constants and value not in shape.defaults

    def is_trace(self, output: Any) -> bool:
        """Tell whether an output value can stand for just one of many input values."""
        return not is_empty(output) and not isinstance(output, bool) and output not in self.lineage.constants

    def has_one_output_each(self, dependants: list[PayloadField]) -> bool:
        """Tell whether each of a field's values has an output of its own, unlike the terms of a sum."""
        return self.lineage.step.action == "split" or any(field.repeats for field in dependants)


def _tolerance_of_rough_fit(relation: Linear, expected: Fraction) -> Fraction:
    """A factor such as 2.2 is itself a guess, so a number may be off by one, or by 2%."""
    if any(relation.times):
        return Fraction(1)
    return max(abs(expected) / 50, Fraction(1))


def _rounding_unit(source: PayloadField, target: PayloadField, factor: Fraction) -> Fraction:
    """Return the unit to which a step may round an output: a finer one than it was given, or the cent."""
    if factor > 1 or names.is_in_cents(target):
        return Fraction(1)
    divides_by_power_of_ten = str(factor.denominator).rstrip("0") == "1"
    if not divides_by_power_of_ten:
        return Fraction(1, 10)  # a sixtieth has no end of digits
    if names.is_money(source) and names.is_money(target):
        return Fraction(1, 100)
    return factor / 10**6
