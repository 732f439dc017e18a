"""Reading numbers, numbers in text, and times as exact quantities.

That makes values of different types comparable: `19.99` with `"19.99"`, and a time with its seconds since 1970.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from workbench.events import nanoseconds
from workbench.json_values.codec import Number

_NUMBER = re.compile(r"[+-]?\d{1,40}(\.\d{1,40})?([eE][+-]?\d\d?)?", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(?P<offset>Z|[+-]\d\d:?\d\d)?)?", re.ASCII)
_FINER_THAN_MICROSECONDS = re.compile(r"\.\d{6}0*[1-9]")
_LARGEST = 10**100


class Quantity(NamedTuple):
    """An exact amount. The amount of a time or a date is its seconds since 1970."""

    amount: Fraction
    reading: Literal["number", "time", "date"]  # what the value was read as
    has_offset: bool = False  # from UTC
    last_digit: Fraction | None = None  # its place value. None for a float, whose last digit may be a rounding error


def quantity(value: Any) -> Quantity | None:
    """Read a JSON value as a quantity, or return None."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    if type(value) is int:
        return Quantity(Fraction(value), "number", last_digit=Fraction(1)) if abs(value) < _LARGEST else None
    read = _parsed(str(value)[:100])
    return read._replace(last_digit=None) if read and type(value) is float else read


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Quantity | None:
    if _NUMBER.fullmatch(text):
        return _with_last_digit(Quantity(Fraction(text), "number"))
    if time := _TIME.fullmatch(text):
        with suppress(ValueError):
            seconds = Fraction(nanoseconds(text) or 0, 10**9)
            has_offset = bool((time["offset"] or "").strip("Z+-0:"))
            return _with_last_digit(Quantity(seconds, "time" if time[1] else "date", has_offset))
    return None


def _with_last_digit(read: Quantity) -> Quantity:
    return read._replace(last_digit=Fraction(1, 10 ** decimals(read.amount, most=40)))


def is_identical(value: Any, other: Any) -> bool:
    """Like `==`, but a number with more digits than a float has equals only one with the same digits."""
    if value != other:
        return False
    return Number not in (type(value), type(other)) or Decimal(str(value)) == Decimal(str(other))


def is_number(text: str) -> bool:
    """Tell whether a text is a number in decimal digits."""
    return bool(_NUMBER.fullmatch(text))


def has_too_many_digits(value: Any) -> bool:
    """Tell whether a text is a number that is too long to be read as a quantity."""
    return isinstance(value, str) and not is_number(value) and is_number(re.sub("[0-9]{41,}", "0", value))


def approximate(value: Any) -> float | None:
    """Read a JSON value as `quantity` does, but many times quicker. Return None if a float could lose digits."""
    if type(value) is int or type(value) is float:
        return value if abs(value) < 10**15 else None
    if type(value) is not str:
        return None
    if _NUMBER.fullmatch(value):
        return float(value) if len(value) < 16 else None
    if _TIME.fullmatch(value) and not _FINER_THAN_MICROSECONDS.search(value):
        with suppress(ValueError):
            time = datetime.fromisoformat(value)
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    return None


def written_like(example: Any, amount: Fraction) -> Any:
    """Write an amount as the same sort of JSON value as an example."""
    read = quantity(example)
    if read and read.reading != "number":
        with suppress(OverflowError):
            text = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(amount * 10**6))).isoformat()
            return text[:10] if read.reading == "date" else text.replace("+00:00", "Z")
        return example
    if isinstance(example, str):
        places = max(len(example.partition(".")[2]), decimals(amount))
        return f"{Decimal(amount.numerator) / amount.denominator:.{places}f}"
    return int(amount) if amount.denominator == 1 and type(example) is int else float(amount)


def decimals(amount: Fraction, most: int = 12) -> int:
    """Count an amount's decimal places."""
    return next((places for places in range(most) if 10**places % amount.denominator == 0), most)


def nearly_equal(left: Fraction, right: Fraction, last_digit: Fraction | None = None) -> bool:
    """Tell whether two amounts differ by no more than floats' rounding, which may not reach a digit that counts."""
    difference = abs(left - right)
    if last_digit and 2 * difference >= last_digit:
        return False
    return difference * 10**14 <= max(abs(left), abs(right))
