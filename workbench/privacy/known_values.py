"""The values of some events, sorted by whether they are personal, to recognize them in other text."""

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from workbench.events import instant
from workbench.schemas.fields import Spot

WORD = re.compile(r"[^\W_]+")
_TELLING_DIGITS = 5  # an age and a quantity are often equal by chance
_TELLING_LETTERS = 4


class KnownValues:
    """The personal and the ordinary values of some events, and their words, all in lower case."""

    def __init__(self) -> None:
        self.has_personal = False
        self.has_unreadable = False
        self.personal: set[str] = set()
        self.personal_words: set[str] = set()
        self.ordinary: set[str] = set()
        self.ordinary_words: set[str] = set()
        self.visible_words: set[str] = set()  # of the ordinary values that are shown by default
        self._personal_digits: set[str] = set()

    def add_personal(self, spot: Spot, field_names: Container[str]) -> None:
        """Learn a personal value, or the keys of a personal map."""
        self.has_personal = True
        for text in _texts_of(spot, field_names):
            words = WORD.findall(text)
            self.personal.update([text, "".join(words) or text])
            self.personal_words.update(words)
            self._personal_digits.add(_significant_digits(text))

    def add_ordinary(self, value: str | int | float, is_visible: bool) -> None:
        """Learn a value that is not personal."""
        text = str(value).casefold()
        self.ordinary.add(text)
        self.ordinary_words.update(WORD.findall(text))
        if is_visible:
            self.visible_words.update(WORD.findall(text))

    def has_personal_time(self, moment: datetime) -> bool:
        """Tell whether a personal value is a time or a date within a day of this one, whatever its zone."""
        for text in self.personal:
            with suppress(ValueError):
                personal = instant(text.upper())
                if personal and abs(personal - moment) <= timedelta(days=1):
                    return True
        return False

    def holds_personal(self, text: str) -> bool:
        """Tell whether a text is a personal value in some spelling, or has one inside."""
        text = text.casefold()
        if text.isdigit() and len(text) < _TELLING_DIGITS:
            return False
        if text in self.personal or "".join(WORD.findall(text)) in self.personal:
            return True
        return any(value in text for value in self.personal if _is_telling(value))

    def shares_a_word(self, text: str) -> bool:
        """Tell whether a text that no event has is a part of a personal value, or has one of its words."""
        text = text.casefold()
        if text in self.ordinary:
            return False
        return not self.personal_words.isdisjoint(WORD.findall(text)) or any(text in value for value in self.personal)

    def has_personal_digits(self, text: str) -> bool:
        """Tell whether a number that no event has is a personal one, perhaps in another unit."""
        digits = _significant_digits(text)
        return bool(digits) and digits in self._personal_digits and text.casefold() not in self.ordinary


def _texts_of(spot: Spot, field_names: Container[str]) -> Iterable[str]:
    if isinstance(spot.value, dict):
        return [key.casefold() for key in spot.value if key not in field_names]
    if spot.value in (None, "") or isinstance(spot.value, list | bool):
        return []
    return [str(spot.value).casefold()]


def _is_telling(value: str) -> bool:
    return len(value) >= (_TELLING_DIGITS if value.isdigit() else _TELLING_LETTERS)


def _significant_digits(text: str) -> str:
    return re.sub(r"\D", "", text).strip("0")
