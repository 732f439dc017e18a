"""Made-up values in the form of a stored one. They depend on its form alone, so nothing else of it can be read back."""

import re
from collections.abc import Collection, Iterator
from itertools import cycle, islice
from typing import Any

# Out of order, so that sorting shows.
_WORDS = "kilo bravo tango delta oscar alpha sierra golf papa echo lima hotel".split()  # noqa: SIM905
_DIGITS = "47385926173"
_RUN = re.compile(r"\d+|[^\W\d_]+|[^\x00-\x7f]")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII)
_HEX = re.compile(r"[\da-fA-F-]{16,}")
_LONGEST = 60  # of a text that is still quick to read
_VARIANTS = 4


def made_up_like(value: Any, turn: int, known_words: Collection[str]) -> Iterator[Any]:
    """Yield stand-ins for a text or a number, the most readable first. Another `turn` gives others."""
    turns = range(turn, turn + _VARIANTS)
    if not isinstance(value, str):
        yield from (_number(value, variant) for variant in turns)
    elif time := _TIME.fullmatch(value):
        yield from (_time(time, variant) for variant in turns)
    else:
        if not _HEX.fullmatch(value):
            yield _text(value[:_LONGEST], turn, known_words, keeps_length=False)
        yield from (_text(value, variant, known_words, keeps_length=True) for variant in turns)
        yield from (_text(value, variant, known_words, keeps_length=True, as_date=True) for variant in turns)


def _number(value: float, turn: int) -> float:
    whole, _, fraction = repr(abs(value)).partition("e")[0].partition(".")
    whole = "0" if whole == "0" else _digits(len(whole), turn)
    if len(whole) in (10, 13):  # as for seconds since 1970
        whole = "16" + whole[2:]
    fraction = _digits(min(len(fraction), 6), turn + 3) if fraction.strip("0") else "0"
    number = int(whole) if isinstance(value, int) else float(f"{whole}.{fraction}")
    return -number if value < 0 else number


def _time(time: "re.Match[str]", turn: int) -> str:
    separator, seconds, fraction, offset = time.groups("")
    day = f"{2021 + turn % 3}-{3 + turn % 9:02}-{14 + turn % 13}"
    if not separator:
        return day
    if offset.strip("Z+-0:"):
        offset = offset[0] + ("02:00" if ":" in offset else "0200")
    fraction = fraction and "." + _digits(len(fraction) - 1, turn)
    return f"{day}{separator}{13 + turn % 9}:{21 + turn % 37}{seconds and ':47'}{fraction}{offset}"


def _text(value: str, turn: int, known_words: Collection[str], keeps_length: bool, as_date: bool = False) -> str:
    turns = iter(range(turn, turn + len(value) + 1))
    is_hex = bool(_HEX.fullmatch(value))

    def replace(run: "re.Match[str]") -> str:
        old = run[0]
        if old in known_words:
            return old
        if old.isdecimal():
            return _part_of_a_date(old, next(turns)) if as_date else _digits_like(old, next(turns))
        if not old.isalpha():
            return "☆"
        return _word_like(old, "fedcba" if is_hex else _WORDS[next(turns) % len(_WORDS)], keeps_length)

    return _RUN.sub(replace, value)


def _word_like(old: str, word: str, keeps_length: bool) -> str:
    if keeps_length:
        word = "".join(islice(cycle(word), len(old)))
    if not old.isascii():
        word = word[:-1] + "ł"
    if old.isupper():
        return word.upper()
    return word.capitalize() if old != old.lower() else word


def _digits_like(old: str, turn: int) -> str:
    return "0" + _digits(len(old) - 1, turn) if old[0] == "0" else _digits(len(old), turn)


def _part_of_a_date(old: str, turn: int) -> str:
    """Return digits that will do for a day, a month or a year, whichever they are."""
    if len(old) > 2:
        return f"20210{3 + turn % 6}11{_digits(len(old), turn)}"[: len(old)]
    return str(2 + turn % 7).zfill(len(old))


def _digits(count: int, turn: int) -> str:
    return "".join(islice(cycle(_DIGITS), turn % len(_DIGITS), turn % len(_DIGITS) + count))
