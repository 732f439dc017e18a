"""Times as events spell them, and the same spelling of an earlier time."""

import re
from collections.abc import Container
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

ISO_DAY = "%Y-%m-%d"
DAY_FORMATS = (
    ISO_DAY,
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%Y/%m/%d",
    "%d %b %Y",
    "%a, %d %b %Y",
)
_DAY = r"(?:[A-Za-z]{3}, )?\d{1,4}[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ]\d{2,4}|\d{8}(?=T)"
_ZONE = r" ?(?:[Zz]|UTC|GMT|[+-]\d\d(?::?\d\d)?)(?: [A-Z]{3,4}|\[[A-Z][a-z]+(?:/[A-Za-z_-]+){1,2}]|\[UTC])?"
_CLOCK = rf"(?P<clock>(?:[01]\d|2[0-3]):[0-5]\d(?::[0-6]\d)?)(?P<fraction>[.,]\d{{1,9}})?(?:{_ZONE})?"
match_time = re.compile(rf"(?P<day>{_DAY})(?:[Tt ]{_CLOCK}|T\d{{6}}(?:{_ZONE})?)?", re.ASCII).fullmatch
match_clock = re.compile(_CLOCK, re.ASCII).fullmatch
match_duration = re.compile(r"-?P[0-9.TYMWDHS]+").fullmatch

_SECONDS_IN_A_DAY = 86_400
_EPOCH = date(1970, 1, 1)
# From 1979 to 2103. A smaller number could be anything.
_FEWEST_SECONDS = 3 * 10**8
_MOST_SECONDS = 42 * 10**8


@lru_cache(maxsize=2**15)
def readings(day: str) -> dict[str, date]:
    """Return a text's date in each fitting format."""
    if len(day) == 10 and day[4] == day[7] == "-":
        with suppress(ValueError):
            return {ISO_DAY: date.fromisoformat(day)}
    found = {}
    for format in DAY_FORMATS:
        with suppress(ValueError):
            found[format] = datetime.strptime(day, format).date()
    return found


def earlier_text(text: str, days: int, unfit_formats: Container[str] = ()) -> str | None:
    """Move a date, with or without a time of day. Returns None for other text.

    `unfit_formats` decide whether 03/04/2024 is in March or in April.
    """
    match = match_time(text)
    if not match:
        return None
    day = match["day"]
    found = readings(day)
    for format in found if len(found) == 1 else sorted(found, key=unfit_formats.__contains__):
        ordinal = found[format].toordinal() - days
        if ordinal > 0:
            return _spelled(ordinal, format) + text[len(day) :]
    return None


@lru_cache(maxsize=2**15)
def _spelled(ordinal: int, format: str) -> str:
    day = date.fromordinal(ordinal)
    return day.isoformat() if format == ISO_DAY else day.strftime(format)


def day_of_number(number: int | float | Decimal) -> date | None:
    """Read a count from 1970, in seconds or a finer unit, or a date such as 20240131."""
    if ticks := _ticks_in_a_day(number):
        return _EPOCH + timedelta(int(number // ticks))
    if type(number) is int and 19000101 <= number <= 21001231:
        with suppress(ValueError):
            return date.fromisoformat(str(number))
    return None


def earlier_number(number: Any, days: int) -> Any:
    """Move a number that `day_of_number` can read. Returns None for any other."""
    if ticks := _ticks_in_a_day(number):
        return number - days * ticks
    if day := day_of_number(number):
        return int((day - timedelta(days)).strftime("%Y%m%d"))
    return None


def _ticks_in_a_day(number: int | float | Decimal) -> int | None:
    for in_a_second in (1, 10**3, 10**6, 10**9):
        if _FEWEST_SECONDS * in_a_second <= number <= _MOST_SECONDS * in_a_second:
            return _SECONDS_IN_A_DAY * in_a_second
    return None
