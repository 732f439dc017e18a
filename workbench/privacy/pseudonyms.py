"""Pseudonyms: other values of the same form, drawn with a secret.

A pseudonym obeys every rule, from any schema, that its original obeys. So it depends on the value alone, is the same
in every type and version, and is still valid wherever a step moves it. Numbers are handled as their text, since a
step may turn "123" into 123.
"""

import hashlib
import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import count, cycle, islice
from operator import getitem
from typing import Any

from workbench.json_values import codec
from workbench.privacy.detect import name_looks_personal
from workbench.privacy.marks import Marks
from workbench.schemas.fields import Spot
from workbench.schemas.schema import Schema

# Code parses these whether or not a schema declares them.
_FORMATS = ("date", "date-time", "time", "duration", "email", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
is_number = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?").fullmatch
_TIME_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%d %b %Y", "%a, %d %b %Y")
_DAY = re.compile(r"(\w{3}, )?\d{1,4}[-/. ]\w{2,3}[-/. ]\d{2,4}")
_CLOCK = re.compile(r"[T ]?([01]\d|2[0-3]):[0-5]\d(:[0-5]\d)?(?=([.,]\d+)? ?(Z|UTC|GMT|[+-]\d\d:?\d\d)?$)")
# Code relies on these, too. The last keeps a count of seconds or milliseconds a time of our days.
_KEPT_START = re.compile(r"https?://|(19|20)(?=\d\d-\d\d-\d\d)|-?0(?=\d|\.\d+$)|1(?=\d{9}$|\d{12}$)")
_HEXADECIMAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{24,}", re.IGNORECASE)
_NO_LEADING_ZERO = re.compile(r"[-+]?[1-9][\d.]")
_UNIQUE_BITS = 96  # among a billion pseudonyms with so much chance in them, no two are equal
Rule = Callable[[str], bool]


class Pseudonyms:
    """Draws the pseudonyms for one project and one secret."""

    def __init__(self, marks: Marks, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=hashlib.sha256(secret).digest(), digest_size=20)
        self._first = lru_cache(10_000)(lambda text: next(self.candidates(text))[0])
        self._enums: set[frozenset[str]] = set()
        for_text: list[dict[str, Any]] = [{"format": name} for name in _FORMATS]
        for_numbers: list[dict[str, Any]] = [{"type": "integer"}]
        for kind in marks.catalog:
            draft = {"$schema": marks.catalog[kind].draft}
            for name, field, inside in marks.of(kind).declared():
                if field.personal or inside or name_looks_personal(name):
                    self._enums.add(frozenset(text_of(it) for it in field.members if type(it) in (str, int, float)))
                    for_numbers += [draft | {key: it[key] for key in _BOUNDS if key in it} for it in field.schemas]
                for schema in () if field.cleared else (*field.schemas, *field.keys.schemas):
                    for_text += [{"pattern": pattern} for pattern in schema.get("patternProperties", ())]
                    for_text.append(draft | {key: schema[key] for key in ("pattern", "format") if key in schema})
        self._for_text, self._for_numbers = _distinct(for_text), _distinct(for_numbers)
        self._enums = {it for it in self._enums if len(it) > 1}  # a constant is kept where a schema demands it
        self._members = frozenset[str]().union(*self._enums)

    def _rules_of(self, text: str) -> list[object]:
        """List the rules that a text obeys."""
        encoded = codec.encode(text)
        found: list[object] = [is_valid for is_valid in self._for_text if is_valid(encoded)]
        if is_number(text):
            is_plain = len(text) < 100 and "e" not in text.lower()
            found += "number", *(is_valid for is_valid in self._for_numbers if is_plain and is_valid(encoded[1:-1]))
        elif text[4:5] == "-" and _is_moment(text):
            found.append("moment")
        return found + [it for it in self._enums if text in it] if text in self._members else found

    def digest(self, text: str) -> bytes:
        """Hash a text with the secret."""
        keyed = self._keyed.copy()
        keyed.update(text.encode())
        return keyed.digest()

    def other(self, value: Any) -> Any:
        """Return a different scalar of the same form, if there can be one."""
        return not value if isinstance(value, bool) else like(value, self._first(text_of(value)))

    def candidates(self, text: str, seed: bytes = b"") -> Iterator[tuple[str, bool]]:
        """Yield pseudonyms for a text without end, each with whether it is too random ever to be another's.

        The first differs from the text wherever it can.
        """
        rules = self._rules_of(text)
        surest: Any = rules[0] if rules and callable(rules[0]) and rules[0] in self._for_text else None

        def fits(candidate: str) -> bool:
            # Breaking the same rules matters too: one value must not take a pseudonym that another has few of.
            return (not surest or surest(codec.encode(candidate))) and self._rules_of(candidate) == rules

        members = sorted(filter(fits, next(it for it in self._enums if text in it))) if text in self._members else []
        seed = seed or self.digest(text)
        for attempt in count():
            draws = hashlib.shake_256(b"%s%d" % (seed, attempt)).digest(max(len(text), 32))
            if members:
                others = [it for it in members if attempt or it != text] or members
                yield others[int.from_bytes(draws) % len(others)], False
            elif attempt < 1000 and (time := _other_time(text, draws)) and fits(time):
                yield time, False
            else:
                alphabets = _alphabets(text, differing=not attempt)
                if fits(whole := "".join(map(getitem, alphabets, draws))):
                    yield whole, len(text) > 20 and sum(map(_bits, alphabets)) >= _UNIQUE_BITS
                else:
                    yield _by_character(text, alphabets, draws, fits), False


def is_replaceable(spot: Spot) -> bool:
    """Tell whether a value can have a pseudonym. An unmarked `const` cannot: it tells a union's branch."""
    value = spot.value
    if value is None or value == codec.FORGOTTEN_JSON or type(value) in (dict, list):
        return False
    return spot.field.personal or value not in spot.field.constants


def text_of(value: Any) -> str:
    """Return a scalar as text, with one spelling for each number."""
    if isinstance(value, str):
        return value
    text = codec.encode(value).decode()
    return codec.number_by_value(text) if isinstance(value, float) else text


def like(value: Any, text: str) -> Any:
    """Turn text back into a scalar of the same type as `value`."""
    return text if isinstance(value, str) else codec.decode(text.encode())


def _other_time(text: str, draws: bytes) -> str | None:
    """Return a real date or time that is written like this one, up to ten years earlier and in the same zone."""
    day = _DAY.match(text)
    clock = _CLOCK.match(text, day.end() if day else 0)
    if not clock and not (day and day.end() == len(text)):
        return None
    draw = int.from_bytes(draws[:32])
    moved = _earlier(day[0], 30 + draw % 3620) if day else ""
    if moved is None or not clock:
        return moved
    time = f"{draw // 10**4 % 24:02}:{draw // 10**6 % 60:02}:{draw // 10**9 % 60:02}"[: 8 if clock[2] else 5]
    rest = text[clock.end() :]
    if fraction := clock[3]:
        rest = fraction[0] + str(draw)[::-1][10 : 9 + len(fraction)] + rest[len(fraction) :]
    return moved + text[clock.start() : clock.start(1)] + time + rest


def _earlier(day: str, days: int) -> str | None:
    for date, format in _readings(day):
        with suppress(ValueError, OverflowError):
            return (date - timedelta(days)).strftime(format)
    return None


@lru_cache(maxsize=8192)
def _readings(day: str) -> list[tuple[datetime, str]]:
    found = []
    for format in _TIME_FORMATS:
        with suppress(ValueError):
            found.append((datetime.strptime(day, format), format))
    return found


def _by_character(text: str, alphabets: list[str], draws: bytes, fits: Rule) -> str:
    """Change a character at a time, so that what a pattern fixes stays."""

    def change(at: int) -> bool:
        nonlocal text
        before, after, alphabet = text[:at], text[at + 1 :], alphabets[at]
        for it in dict.fromkeys(alphabet[draws[at] :] + alphabet[: draws[at]]):
            if fits(other := before + it + after):
                text, differs = other, other != text
                return differs
        return False

    # Twice for those that stayed, since one change may open the way for another.
    for at in [at for at in range(len(text)) if not change(at)]:
        change(at)
    return text


def _alphabets(text: str, differing: bool) -> list[str]:
    """What each character may become, for each value of a byte.

    No zero comes to lead or trail a number, which would then be a shorter one.
    """
    if len(text) >= 24 and _HEXADECIMAL.fullmatch(text):
        digits = string.digits + ("ABCDEF" if text.isupper() else "abcdef")
        return [_by_byte(it, differing, digits) for it in text]
    alphabets = list(map(_others if differing else _all, text))
    kept = match.end() if (match := _KEPT_START.match(text)) else 0
    alphabets[:kept] = [it * 256 for it in text[:kept]]
    if not kept and (match := _NO_LEADING_ZERO.match(text)):
        alphabets[match.end() - 2] = _by_byte(text[match.end() - 2], differing, string.digits[1:])
    if is_number(text):
        if (exponent := text.lower().find("e")) >= 0:
            alphabets[exponent] = text[exponent] * 256
        if "." in text and text[-1] != "0":
            alphabets[-1] = _by_byte(text[-1], differing, string.digits[1:])
    return alphabets


@lru_cache(maxsize=4096)
def _by_byte(character: str, differing: bool, alphabet: str | None = None) -> str:
    alphabet = character if character == "-" else alphabet or _like(character)
    alphabet = (differing and alphabet.replace(character, "")) or alphabet
    return "".join(islice(cycle(alphabet), 256))


_all, _others = (lru_cache(4096)(partial(_by_byte, differing=it)) for it in (False, True))


@lru_cache(maxsize=4096)
def _bits(alphabet: str) -> float:
    return math.log2(256 / max(Counter(alphabet).values()))


def _like(character: str) -> str:
    """The characters of the same sort and script."""
    if character.isascii():
        classes = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
        return next((it for it in classes if character in it), character)
    first, category = ord(character) & ~0xFF, unicodedata.category(character)
    return "".join(it for it in map(chr, range(max(first, 128), first + 256)) if unicodedata.category(it) == category)


def _distinct(rules: list[dict[str, Any]]) -> list[Callable[[bytes], bool]]:
    return [Schema(rule).is_valid for rule in {repr(it): it for it in rules if it.keys() != {"$schema"}}.values()]


def _is_moment(text: str) -> bool:
    """Also without an offset, which `date-time` requires."""
    try:
        return bool(datetime.fromisoformat(text))
    except ValueError:
        return False
