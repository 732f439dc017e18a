"""How an output value follows from an input value, fitted to pairs of them.

A *pair* is an input value with the output value that it gave. A *relation* explains such pairs in one of three ways:

- `Text`: the output is a copy of the input, has the input within it, or is a part of the input.
- `Linear`: the output is the input times a factor, plus an offset.
- `Members`: a table gives the output for each of the input's few values.

The fit is loose on purpose. It must find what a step is meant to do even if the step gets some values wrong, since
those values are what the rules then report.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal
from uuid import UUID

import msgspec

from workbench.checks.values.quantities import Quantity, approximate, decimals, nearly_equal, quantity
from workbench.json_values import codec

Pairs = list[tuple[Any, Any]]  # an input value, and the output value that it gave
_Points = list[tuple[float, float]]  # pairs, as amounts
_ENOUGH_OUTPUTS = 4  # how many different outputs a relation must explain, unless it explains all


class Text(msgspec.Struct, frozen=True):
    """The output is a copy of the input, contains the input, or is a part of the input. White space does not count."""

    how: Literal["copy", "within", "part"]

    def holds(self, value: Any, output: Any) -> bool:
        """Tell whether an output follows from a value in this way."""
        if self.how == "copy":
            if not (isinstance(value, str) and isinstance(output, str)):
                same = value == output and isinstance(value, bool) == isinstance(output, bool)
                return same or (type(value) is int and str(value) == output)
            return value == output or _squeezed(value) == _squeezed(output) or _same_uuid(value, output)
        if not isinstance(output, str) or isinstance(value, bool):
            return False
        if self.how == "within":
            return _squeezed(value) in _squeezed(output)
        return _squeezed(output) in _squeezed(value)


class Linear(msgspec.Struct, frozen=True, dict=True):
    """The output is the input times a factor, plus an offset. Times count as seconds."""

    factor: Fraction
    offset: Fraction
    times: tuple[bool, bool]  # whether the input is a time, and whether the output is

    @property
    def exact(self) -> bool:
        """Whether the relation only multiplies or divides by a whole number, so that its digits are beyond doubt."""
        return not self.offset and (1 in (abs(self.factor.numerator), self.factor.denominator))

    @cached_property
    def _as_floats(self) -> tuple[float, float]:
        return float(self.factor), float(self.offset)

    def holds_exactly(self, value: Any, output: Any) -> bool:
        """Tell quickly whether there is no error at all. False may also mean that floats cannot tell."""
        given = approximate(value)
        gave = approximate(output)
        if given is None or gave is None or abs(gave) > 10**13:
            return False
        factor, offset = self._as_floats
        return abs(given * factor + offset - gave) <= 5e-16 * abs(gave)

    def error(self, value: Any, output: Any, every_digit: bool = False) -> tuple[Fraction, Fraction] | None:
        """Return what a value should give, and how far the output is from that. Return None unless both are amounts.

        A float's rounding error counts as none. With `every_digit`, it does count if it reaches a digit of the value.
        """
        given = quantity(value)
        gave = quantity(output)
        if given is None or gave is None:
            return None

        expected = given.amount * self.factor + self.offset
        last_digit = given.last_digit * abs(self.factor) if every_digit and given.last_digit else None
        if nearly_equal(expected, gave.amount, last_digit):
            return expected, Fraction()
        return expected, abs(expected - gave.amount)

    def holds(self, value: Any, output: Any) -> bool:
        """Tell whether an output is less than one away from what a value should give."""
        measured = self.error(value, output)
        if measured is None:
            return False
        _, error = measured
        return error < 1


class Members(msgspec.Struct, frozen=True):
    """Each of the input's few values gives its own output."""

    pairs: Pairs

    def holds(self, value: Any, output: Any) -> bool:
        """Tell whether a value gives this output."""
        return (value, output) in self.pairs


Relation = Text | Linear | Members
COPY = Text("copy")
WITHIN = Text("within")
PART = Text("part")


def fit(pairs: Pairs, finite: bool) -> Relation | None:
    """Return the relation that explains the most pairs. `finite` says that the pairs have every possible input."""
    if all(isinstance(value, str | bool) and COPY.holds(value, output) for value, output in pairs):
        return COPY
    if finite:
        return _fit_members(pairs)

    pairs_explained: dict[Relation, int] = {}
    line, on_line = _fit_linear(pairs)
    if line:
        pairs_explained[line] = on_line
    pairs_explained.update(_fit_texts(pairs))
    return max(pairs_explained, key=pairs_explained.__getitem__, default=None)


def _fit_members(pairs: Pairs) -> Relation:
    """Return a table of the members, unless they are numbers that are all scaled alike."""
    line, on_line = _fit_linear(pairs)
    if line and line.exact and on_line == len(pairs) and (on_line > 2 or line.factor == 1):
        return line
    return Members(pairs)


def _fit_texts(pairs: Pairs) -> Iterator[tuple[Text, int]]:
    """Yield each text relation that explains enough pairs, with their number. Letter case does not count."""
    texts = [(str(value).casefold(), output.casefold()) for value, output in pairs if isinstance(output, str)]
    copied = _outputs_explained_by(COPY, texts)
    if _explains_enough(copied, len(pairs)):
        yield COPY, len(copied)

    # A part is not what is meant if most values are copied whole, or if a time becomes its date.
    is_mostly_copied = len(copied) >= 0.7 * len(pairs)
    gives_dates = all(_is_date(output) for _, output in pairs)
    relations = [WITHIN] if is_mostly_copied or gives_dates else [WITHIN, PART]
    for relation in relations:
        outputs = _outputs_explained_by(relation, texts)
        if _explains_enough(outputs, len(pairs)) and 2 * len(outputs) > len(pairs):
            yield relation, len(outputs)


def _outputs_explained_by(relation: Text, pairs: Pairs) -> list[Any]:
    return [output for value, output in pairs if relation.holds(value, output)]


def _is_date(value: Any) -> bool:
    read = quantity(value)
    return read is not None and read.reading == "date"


def _explains_enough(outputs: list[Any], total: int) -> bool:
    """Tell whether the outputs that a relation explains are too many, and too different, for chance."""
    needed = 2 if len(outputs) == total else _ENOUGH_OUTPUTS
    return len(set(outputs)) >= needed


def _fit_linear(pairs: Pairs) -> tuple[Linear | None, int]:
    """Return the best linear relation, and how many pairs it explains. Digits that are cut off do not spoil the fit."""
    quantities = _as_quantities(pairs)
    if not quantities or any(given.reading != "date" and gave.reading == "date" for given, gave in quantities):
        return None, 0

    first_given, first_gave = quantities[0]
    times = (first_given.reading != "number", first_gave.reading != "number")
    tolerance = 1.0 if times[1] else 10.0 ** -max(decimals(gave.amount) for _, gave in quantities)
    points = _points_in_utc(quantities)

    line, points_on_line = _best_line(points, times, tolerance)
    if not line:
        return None, 0
    points_off_line = len(points) - points_on_line
    return line, len(quantities) - points_off_line


def _as_quantities(pairs: Pairs) -> list[tuple[Quantity, Quantity]]:
    """Read the pairs in which both sides are numbers or times."""
    read = ((quantity(value), quantity(output)) for value, output in pairs)
    return [(given, gave) for given, gave in read if given and gave]


def _points_in_utc(quantities: list[tuple[Quantity, Quantity]]) -> _Points:
    """Return the different points, nearest to zero first. Times with an offset are left out: a step may ignore it."""
    points = {(float(given.amount), float(gave.amount)) for given, gave in quantities if not given.has_offset}
    return sorted(points, key=lambda point: (abs(point[0]), point[0]))


def _best_line(points: _Points, times: tuple[bool, bool], tolerance: float) -> tuple[Linear | None, int]:
    """Return the simplest line through the most points, and the number of those points."""
    if len(points) < 2:
        return None, 0

    best = None
    most_points = 0
    for factor, offset in _candidate_lines(points):
        line = Linear(factor, offset, times)
        outputs = _outputs_on_line(line, points, tolerance)
        is_better = len(outputs) > most_points
        if is_better and _is_plausible(line, len(outputs), len(points)) and _explains_enough(outputs, len(points)):
            best = line
            most_points = len(outputs)
        if most_points == len(points):
            break
    return best, most_points


def _outputs_on_line(line: Linear, points: _Points, tolerance: float) -> list[float]:
    factor = float(line.factor)
    offset = float(line.offset)
    # The second term allows for the rounding of large floats.
    return [y for x, y in points if abs(factor * x + offset - y) < tolerance * 0.999 + max(abs(y), abs(offset)) * 1e-12]


def _is_plausible(line: Linear, points_on_line: int, total: int) -> bool:
    """Tell whether a step could mean this line. Some odd line goes through a few points of anything."""
    factor = float(line.factor)
    if line.exact and abs(factor) > 1e-6:
        return True
    if line.times[0] and factor < 1:  # a time's year is nearly a linear function of its seconds
        return False
    fewest_points = 3 if line.offset else 2
    return points_on_line >= max(0.9 * total, fewest_points)


def _candidate_lines(points: _Points) -> Iterator[tuple[Fraction, Fraction]]:
    """Yield factors and offsets to try, the simplest first. The points are in order of size."""
    yield Fraction(1), Fraction()

    middle = len(points) // 2
    near = points[:middle]
    far = [points[-1], points[-2], points[middle]]

    # Lines through the origin and one point
    for x, y in far + near[-2:]:
        for factor in _roundings(y / x if x else 0):
            yield factor, Fraction()

    # Lines through a near point and a far one
    for (near_x, near_y), (far_x, far_y) in zip([near[0], near[-1], near[0]], far, strict=True):
        slope = (far_y - near_y) / (far_x - near_x) if far_x != near_x else 0
        for factor in _roundings(slope):
            for offset in _roundings(near_y - float(factor) * near_x):
                yield factor, offset


def _roundings(number: float) -> list[Fraction]:
    """Return the numbers that a programmer may have written for a measured one, the simplest first. None is zero."""
    if not number or not math.isfinite(number):
        return []
    rounded = [Fraction(f"{number:.{digits}e}") for digits in range(15)]
    reciprocals = []
    if abs(number) < 0.1:  # such as 1/60
        reciprocals = [1 / Fraction(f"{1 / number:.{digits}e}") for digits in range(4)]
    simple_fraction = Fraction(number).limit_denominator(12)  # such as 5/9

    candidates = dict.fromkeys([rounded[0], *reciprocals, simple_fraction, *rounded])
    return [candidate for candidate in candidates if candidate]


def _same_uuid(value: str, output: str) -> bool:
    try:
        return UUID(value) == UUID(output)
    except ValueError:
        return False


def _squeezed(value: Any) -> str:
    """Return a value as text without white space."""
    return "".join(str(value).split())


def literal(value: Any) -> str:
    """Write a value as short JSON."""
    text = codec.encode(value).decode()
    return text if len(text) <= 60 else f"{text[:57]}..."
