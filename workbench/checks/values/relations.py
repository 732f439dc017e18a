"""How an output value follows from an input value, fitted to pairs of them."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal
from uuid import UUID

import msgspec

from workbench.checks.values.quantities import approximate, decimals, nearly_equal, quantity
from workbench.json_values import codec

Pairs = list[tuple[Any, Any]]  # an input value, and the output value that it gave
_ENOUGH = 4  # different outputs that a relation must explain, unless it explains all


class Text(msgspec.Struct, frozen=True):
    """The output is a copy of the input, has it within, or is a part of it. White space does not count."""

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
        return _squeezed(value) in _squeezed(output) if self.how == "within" else _squeezed(output) in _squeezed(value)


class Linear(msgspec.Struct, frozen=True, dict=True):
    """The output is the input times a factor, plus an offset. Times count as seconds."""

    factor: Fraction
    offset: Fraction
    times: tuple[bool, bool]  # whether the input is a time, and whether the output is

    @property
    def exact(self) -> bool:
        """Whether the fit leaves no doubt about the factor's digits."""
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
        """Return what a value should give, and how far the output is from that. Return None for other values."""
        given, gave = quantity(value), quantity(output)
        if given is None or gave is None:
            return None
        expected = given.amount * self.factor + self.offset
        last_digit = given.last_digit * abs(self.factor) if every_digit and given.last_digit else None
        return expected, Fraction() if nearly_equal(expected, gave.amount, last_digit) else abs(expected - gave.amount)

    def holds(self, value: Any, output: Any) -> bool:
        """Tell whether an output is within one of what a value should give."""
        return bool((found := self.error(value, output)) and found[1] < 1)


class Members(msgspec.Struct, frozen=True):
    """Each of the input's few values gives its own output."""

    pairs: Pairs

    def holds(self, value: Any, output: Any) -> bool:
        """Tell whether a value gives this output."""
        return (value, output) in self.pairs


Relation = Text | Linear | Members
COPY = Text("copy")
PART = Text("part")


def fit(pairs: Pairs, finite: bool) -> Relation | None:
    """Return the relation that explains the most pairs. `finite` says that the pairs have every possible input."""
    if all(isinstance(value, str | bool) and COPY.holds(value, output) for value, output in pairs):
        return COPY
    linear, fitting = _fit_linear(pairs)
    if finite:
        return (
            linear
            if linear and fitting == len(pairs) and (fitting > 2 or linear.factor == 1) and linear.exact
            else Members(pairs)
        )
    texts = [(str(value).casefold(), output.casefold()) for value, output in pairs if isinstance(output, str)]
    copy, within, part = ([pair for pair in texts if Text(how).holds(*pair)] for how in ("copy", "within", "part"))
    is_day = all((read := quantity(output)) and read.reading == "date" for _, output in pairs)
    if is_day or len(copy) >= 0.7 * len(pairs):  # the format says that only the day is wanted, or the whole is
        part = []
    scores: list[tuple[int, Relation]] = [(fitting, linear)] if linear else []
    for relation, found in ((COPY, copy), (Text("within"), within), (Text("part"), part)):
        if _is_enough({output for _, output in found}, len(found), len(pairs)) and (
            found is copy or 2 * len(found) > len(pairs)
        ):
            scores.append((len(found), relation))
    return max(scores, key=lambda it: it[0])[1] if scores else None


def _is_enough(outputs: set[Any], fitting: int, total: int) -> bool:
    return len(outputs) >= (2 if fitting == total else _ENOUGH)


def _fit_linear(pairs: Pairs) -> tuple[Linear | None, int]:
    """Fit loosely, so that a step that cuts digits off, or ignores an offset, still shows what it is meant to do."""
    read = [(given, gave) for value, output in pairs if (given := quantity(value)) and (gave := quantity(output))]
    if not read or any(given.reading != "date" == gave.reading for given, gave in read):
        return None, 0
    in_utc = [(given, gave) for given, gave in read if not given.has_offset]
    points = sorted({(float(a.amount), float(b.amount)) for a, b in in_utc}, key=lambda it: (abs(it[0]), it[0]))
    times = read[0][0].reading != "number", read[0][1].reading != "number"
    unit = 1.0 if times[1] else 10.0 ** -max(decimals(gave.amount) for _, gave in read)
    best, outputs = (Fraction(1), Fraction()), list[float]()
    for factor, offset in _lines(points) if len(points) > 1 else ():
        k, c = float(factor), float(offset)
        found = [y for x, y in points if abs(k * x + c - y) < unit * 0.999 + max(abs(y), abs(c)) * 1e-12]
        # Some odd line goes through a few points of anything, and a year is nearly a multiple of its seconds.
        is_plain = Linear(factor, offset, times).exact and abs(k) > 1e-6
        plausible = is_plain or (len(found) >= max(0.9 * len(points), 3 if offset else 2) and (not times[0] or k >= 1))
        if plausible and len(found) > len(outputs) and _is_enough(set(found), len(found), len(points)):
            best, outputs = (factor, offset), found
        if len(outputs) == len(points):
            break
    return (Linear(*best, times), len(read) - len(points) + len(outputs)) if outputs else (None, 0)


def _lines(points: list[tuple[float, float]]) -> Iterator[tuple[Fraction, Fraction]]:
    """Yield factors and offsets to try, the simplest first. The points are in order of size."""
    yield Fraction(1), Fraction()
    near, far = points[: len(points) // 2], [points[-1], points[-2], points[len(points) // 2]]
    for x, y in far + near[-2:]:
        yield from ((factor, Fraction()) for factor in _roundings(y / x if x else 0))
    for (x0, y0), (x, y) in zip([near[0], near[-1], near[0]], far, strict=True):
        for factor in _roundings((y - y0) / (x - x0) if x != x0 else 0):
            yield from ((factor, offset) for offset in _roundings(y0 - float(factor) * x0))


def _roundings(number: float) -> list[Fraction]:
    if not number or not math.isfinite(number):
        return []
    found = [Fraction(f"{number:.{digits}e}") for digits in range(15)]
    inverse = [1 / Fraction(f"{1 / number:.{digits}e}") for digits in range(4) if abs(number) < 0.1]
    return [it for it in dict.fromkeys([found[0], *inverse, Fraction(number).limit_denominator(12), *found]) if it]


def _same_uuid(value: str, output: str) -> bool:
    try:
        return UUID(value) == UUID(output)
    except ValueError:
        return False


def _squeezed(value: Any) -> str:
    return "".join(str(value).split())


def literal(value: Any) -> str:
    """Write a value as short JSON."""
    text = codec.encode(value).decode()
    return text if len(text) <= 60 else f"{text[:57]}..."
