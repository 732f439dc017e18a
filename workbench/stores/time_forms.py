"""The forms in which stores keep times, and writing a time in one of them. `events.instant` reads them all."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from workbench.events import instant

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COUNT = re.compile(r"-?\d+(?:\.(?P<fraction>\d+))?")
_TEXT = re.compile(
    r"""\d{4}(?P<dash>-?)\d\d-?\d\d
        (?:(?P<separator>[^\d]) \d\d(?P<colon>:?)\d\d (?P<seconds>:?\d\d)? (?:(?P<point>[.,])(?P<fraction>\d+))?
           (?P<zone>.*))?""",
    re.VERBOSE,
)
_ZONE = re.compile(r"(?P<offset>Z|[-+][\d:]+)\[(?P<name>.+)]")
_NATIVE = re.compile(r"(timestamp|datetime|date)\b(?:\((\d)\))?(.*)")
_SMALLEST_TELLING_COUNT = 10**8  # seconds until 1973. A count such as 0 does not tell its unit


class TextForm(NamedTuple):
    """A date, perhaps with a time of day."""

    pattern: str = "%m-%dT%H:%M:%S"  # of what follows the year, which `strftime` does not pad everywhere
    digits: int = 0  # of the second's fraction
    zone: str = "+00:00"  # as it is written
    offset: tzinfo = UTC
    dash: str = "-"
    point: str = "."
    trims_zeros: bool = False

    def write(self, moment: datetime) -> str:
        """Write a time. What the form has no place for is cut off."""
        local = moment.astimezone(self.offset)
        fraction = f"{local.microsecond:06}".ljust(self.digits, "0")[: self.digits]
        if self.trims_zeros:
            fraction = fraction.rstrip("0")
        if fraction:
            fraction = self.point + fraction
        zone = self.zone
        if isinstance(self.offset, ZoneInfo):  # its offset changes over the year
            zone = f"{local.isoformat(timespec='seconds')[19:]}[{self.offset.key}]"
        return f"{local.year:04}{self.dash}{local.strftime(self.pattern)}{fraction}{zone}"


class CountForm(NamedTuple):
    """A count from 1970."""

    per_second: int
    type: type  # int, float or str
    digits: int = 0  # of the fraction, in a text

    def write(self, moment: datetime) -> int | float | str:
        """Write a time. What the form has no place for is cut off."""
        count = Decimal((moment - _EPOCH) // timedelta.resolution) * self.per_second / 10**6
        if self.type is str:
            return f"{count:.{self.digits}f}"
        return int(count) if self.type is int else float(count)


Form = TextForm | CountForm
ISO_FORMS = (TextForm(), TextForm(digits=6))  # as Python's `isoformat` writes


def form_of(stored: Any) -> Form | None:
    """Return the form of a stored time, or None if it does not tell."""
    try:
        if instant(stored) is None:
            return None
    except ValueError:
        return None
    if isinstance(stored, int | float):
        return _count_form(stored, int if isinstance(stored, int) else float, 0)
    text = (stored.decode() if isinstance(stored, bytes) else str(stored)).strip()
    if len(text) != len("20240131") and (count := _COUNT.fullmatch(text)):
        return _count_form(float(text), str, len(count["fraction"] or ""))
    return _text_form(text)


def form_of_type(type: str) -> TextForm | None:
    """Return the form in which a server gives back a column of one of its own types for times."""
    native = _NATIVE.fullmatch(type)
    if not native:
        return None
    name, digits, rest = native.groups()
    if name == "date":
        return TextForm("%m-%d", zone="")
    if "time zone" not in rest:  # such a type always shows all its digits
        return TextForm("%m-%d %H:%M:%S", int(digits or 0), zone="")
    return TextForm("%m-%d %H:%M:%S", int(digits or 6), zone="" if "without" in rest else "+00", trims_zeros=True)


def written_exactly(moment: datetime, form: Form) -> Any:
    """Return a time in a form, or None if it would be read back as another."""
    with suppress(ValueError, OverflowError):
        in_utc = moment.astimezone(UTC)  # in the hour that a zone has twice, a time equals none of another zone
        written = form.write(in_utc)
        if instant(written) == in_utc:
            return written
    return None


def _count_form(count: float, type: type, digits: int) -> CountForm | None:
    if abs(count) < _SMALLEST_TELLING_COUNT:
        return None
    per_second = 1
    while abs(count) / per_second > 10**11:  # as `instant` tells the unit
        per_second *= 1000
    return CountForm(per_second, type, digits)


def _text_form(text: str) -> TextForm | None:
    found = _TEXT.fullmatch(text)
    if not found:
        return None
    parts = found.groupdict("")
    pattern = f"%m{parts['dash']}%d"
    if parts["separator"]:
        pattern += f"{parts['separator'].replace('%', '%%')}%H{parts['colon']}%M"
    if parts["seconds"]:
        pattern += f"{parts['colon']}%S"
    offset = _offset_of(parts["zone"])
    return TextForm(pattern, len(parts["fraction"]), parts["zone"], offset, parts["dash"], parts["point"] or ".")


def _offset_of(zone: str) -> tzinfo:
    named = _ZONE.fullmatch(zone)
    if named and named["name"] != "UTC":
        with suppress(LookupError, ValueError):
            return ZoneInfo(named["name"])
    epoch_there = instant(f"1970-01-01T00:00:00{zone}") or _EPOCH
    return timezone(_EPOCH - epoch_there)
