"""Moving the times of a subject together."""

from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from workbench.erasure.anonymizing.evidence import number_of
from workbench.erasure.anonymizing.ids import subject_of
from workbench.erasure.anonymizing.survey import Survey, Treatment
from workbench.events import Row, instant
from workbench.json_values import codec
from workbench.privacy.pseudonyms import Pseudonyms, is_number
from workbench.privacy.time_texts import day_of_number, earlier_number, earlier_text, match_time, readings

_WEEKS = range(5, 521)  # whole weeks, so that dates and times agree, and a Monday stays one
_FURTHER_DAYS = range(1, 731)
_NEVER = ("0001-01-01", "9999-12-31", "infinity", "-infinity")  # moving these would show the offset


class TimeShift:
    """Moves all times of linked subjects back by one secret offset, with their times of recording."""

    def __init__(self, survey: Survey, pseudonyms: Pseudonyms) -> None:
        self._survey = survey
        self._pseudonyms = pseudonyms
        self._offsets = lru_cache(2**16)(self._offsets_of)
        self.dated_groups = survey.dated_groups

    def _draw(self, choices: range, purpose: str, subject: str) -> int:
        return choices[int.from_bytes(self._pseudonyms.digest(f"\0{purpose}\0{subject}")) % len(choices)]

    def _offsets_of(self, stream_id: str) -> tuple[int, int, int]:
        """The days by which a stream's times of recording, its unmarked times and its personal times move."""
        group = self._survey.group_of(stream_id)
        days = 7 * self._draw(_WEEKS, "times", group)
        if group not in self.dated_groups:
            return days, days, days
        # A time that stays may be a copy of one that moves, and then shows by how much.
        return 0, days, 7 * self._draw(_WEEKS, "personal times", group)

    def days(self, stream_id: str, treatment: Treatment) -> int:
        """Return by how many days the times in a field move."""
        _, unmarked, personal = self._offsets(stream_id)
        return personal if treatment.personal or treatment.suspect else unmarked

    def further_days(self, subject: str) -> int:
        """Return by how much more a subject's times from long before the log move.

        An event's position tells about when the event happened, and so the offset. That must not give a birthday away.
        """
        return self._draw(_FURTHER_DAYS, "long ago", subject_of(subject))

    def recorded_at(self, row: Row) -> Any:
        """Return a row's time of recording in the copy, or None for one that cannot be read."""
        time = row.recorded_at
        days = self._offsets(row.stream_id)[0]
        if not time or not days or is_never(time):
            return time
        if isinstance(time, str | int | float) and (new := moved(time, days, counts_time=True)):
            return new
        with suppress(ValueError, OverflowError):
            if moment := instant(time):
                return (moment - timedelta(days)).isoformat()
        return None


def is_never(value: Any) -> bool:
    """Tell whether a value is the first or the last time that there is."""
    return isinstance(value, str) and (value in _NEVER or value[:10] in _NEVER[:2])


def year_of(value: str | int | float) -> int:
    """Return the year of a time, or 0."""
    if not isinstance(value, str) or is_number(value):
        day = day_of_number(number_of(str(value)))
    else:
        match = match_time(value)
        day = next(iter(readings(match["day"]).values()), None) if match else None
    return day.year if day else 0


def moved(value: str | int | float, days: int, counts_time: bool, unfit_formats: frozenset[str] = frozenset()) -> Any:
    """Return a time some days earlier and in the same spelling, or None for a value that is no time."""
    if isinstance(value, str) and not (counts_time and is_number(value)):
        return earlier_text(value, days, unfit_formats)
    if not counts_time:
        return None
    text = value if isinstance(value, str) else repr(value)
    number = number_of(text)
    new = earlier_number(number if isinstance(number, int) else Decimal(text), days)  # a float would lose digits
    if new is None:
        return None
    return str(new) if isinstance(value, str) else codec.decode(str(new).encode())
