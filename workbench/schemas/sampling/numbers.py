"""Numbers for a form. Some may not fit: the caller keeps what the schema accepts."""

import math
from fractions import Fraction

from workbench.schemas.sampling.shapes import Form

_INTEGERS = [7, 0, 1, -1, 1999, -250, 1_234_567]
_FRACTIONS = [19.99, 0.07, 1.005, 2.5, -0.29]  # a float holds only one of these exactly


def chosen_numbers(form: Form) -> list[int | float]:
    """Return typical numbers, and those at a form's bounds."""
    low, high, unit = range_of(form)
    plain = _INTEGERS if form.type == "integer" else _FRACTIONS + _INTEGERS
    if unit:
        inside = [round(Fraction(str(number)) / unit) * unit for number in plain] + [unit, 3 * unit]
    else:
        inside = [Fraction(str(number)) for number in plain]
    return [as_json_number(number) for number in inside + _near_bounds(low, high, unit)]


def _near_bounds(low: Fraction | None, high: Fraction | None, unit: Fraction | None) -> list[Fraction]:
    """Return each bound with its neighbour, and the middle between the bounds."""
    step = unit or Fraction(1, 100)
    numbers = []
    if low is not None:
        numbers += [low, low + step]
    if high is not None:
        numbers += [high, high - step]
    if low is not None and high is not None:
        middle = (low + high) / 2
        numbers.append(middle // unit * unit if unit else middle)
    return numbers


def largest_numbers(form: Form) -> list[int | float]:
    """Return numbers past 32 bits, and past what a float can count."""
    unit = range_of(form)[2] or Fraction(1)
    sizes = [2**31, 2**53 + 1] if form.type == "integer" else [2**31]
    return [as_json_number(math.ceil(size / unit) * unit) for size in sizes]


def range_of(form: Form) -> tuple[Fraction | None, Fraction | None, Fraction | None]:
    """Return the bounds, and the unit that all values are multiples of. With a unit, the bounds are values."""

    def exact(keyword: str) -> list[Fraction]:
        return [Fraction(str(number)) for number in form.all(keyword) if abs(number) != math.inf]

    low = max(exact("minimum") + exact("exclusiveMinimum"), default=None)
    high = min(exact("maximum") + exact("exclusiveMaximum"), default=None)
    units = exact("multipleOf")
    if form.type == "integer":
        units.append(Fraction(1))
    if not units:
        return low, high, None

    numerator = math.lcm(*(unit.numerator for unit in units))
    denominator = math.gcd(*(unit.denominator for unit in units))
    unit = Fraction(numerator, denominator)
    if low is not None:
        low = (low // unit + 1 if low in exact("exclusiveMinimum") else math.ceil(low / unit)) * unit
    if high is not None:
        high = (math.ceil(high / unit) - 1 if high in exact("exclusiveMaximum") else high // unit) * unit
    return low, high, unit


def as_json_number(number: Fraction) -> int | float:
    """Return a whole number as an integer, and any other as a float."""
    return int(number) if number.denominator == 1 or abs(number) > 2**53 else float(number)
