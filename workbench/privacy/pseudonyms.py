"""Pseudonyms: other values of the same form, drawn with a secret.

A pseudonym obeys every rule, from any schema, that its original obeys. So it depends on the value alone, is the same
in every type and version, and is still valid wherever a step moves it. Numbers are handled as their text, since a
step may turn "123" into 123.
"""

import hashlib
import hmac
import re
import string
import struct
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import count
from typing import Any

from workbench.json_values import codec
from workbench.privacy.detect import name_looks_personal
from workbench.privacy.marks import Marks
from workbench.schemas.fields import Spot
from workbench.schemas.schema import Schema

# Code parses these whether or not a schema declares them.
_FORMATS = ("date", "date-time", "time", "duration", "email", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_TIME_FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%d %b %Y", "%a, %d %b %Y")
_DAY = re.compile(r"(\w{3}, )?\d{1,4}[-/. ]\w{2,3}[-/. ]\d{2,4}")
_CLOCK = re.compile(r"[T ]?([01]\d|2[0-3]):[0-5]\d(:[0-5]\d)?(?=([.,]\d+)? ?(Z|UTC|GMT|[+-]\d\d:?\d\d)?$)")
# Code relies on these, too. The last keeps a count of seconds or milliseconds a time of our days.
_KEPT_START = re.compile(r"https?://|(19|20)(?=\d\d-\d\d-\d\d)|-?0(?=\d|\.\d+$)|1(?=\d{9}$|\d{12}$)")
Rule = Callable[[str], bool]


class Pseudonyms:
    """Draws the pseudonyms for one project and one secret."""

    def __init__(self, marks: Marks, secret: bytes) -> None:
        self._secret, self._first = secret, lru_cache(10_000)(lambda text: next(self.candidates(text)))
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
        self._members = frozenset[str]().union(*self._enums)

    def _verdicts(self, text: str) -> list[bool]:
        """Tell which rules a text obeys."""
        encoded = codec.encode(text)
        found = [is_valid(encoded) for is_valid in self._for_text]
        is_number = _is_number(text)
        found += _is_moment(text), is_number
        is_plain = is_number and len(text) < 100 and "e" not in text.lower()
        found += (
            [is_valid(text.encode()) for is_valid in self._for_numbers]
            if is_plain
            else [False] * len(self._for_numbers)
        )
        return found + [text in it for it in self._enums] if text in self._members else found

    def digest(self, text: str) -> bytes:
        """Hash a text with the secret."""
        return hmac.digest(self._secret, text.encode(), "sha256")

    def other(self, value: Any) -> Any:
        """Return a different scalar of the same form, if there can be one."""
        return not value if isinstance(value, bool) else like(value, self._first(text_of(value)))

    def candidates(self, text: str, seed: bytes = b"") -> Iterator[str]:
        """Yield pseudonyms for a text without end. The first differs from the text wherever it can."""
        verdicts = self._verdicts(text)

        def fits(candidate: str) -> bool:
            # Breaking the same rules matters too: one value must not take a pseudonym that another has few of.
            return self._verdicts(candidate) == verdicts

        members = sorted(filter(fits, next(it for it in self._enums if text in it))) if text in self._members else []
        seed = seed or self.digest(text)
        for attempt in count():
            stream = hashlib.shake_256(seed + str(attempt).encode()).digest(4 * len(text) + 4)
            draws = struct.unpack(f">{len(text) + 1}I", stream)
            if members:
                others = [it for it in members if attempt or it != text] or members
                yield others[draws[0] % len(others)]
            elif attempt < 1000 and (time := _other_time(text, seed + str(attempt).encode())) and fits(time):
                yield time
            else:
                alphabets = _alphabets(text)
                yield _drawn(text, alphabets if attempt else list(map(_without, alphabets, text)), draws, fits)


def is_replaceable(spot: Spot) -> bool:
    """Tell whether a value can have a pseudonym. An unmarked `const` cannot: it tells a union's branch."""
    if spot.value in (None, codec.FORGOTTEN_JSON) or isinstance(spot.value, dict | list):
        return False
    return spot.field.personal or not any(it.get("const") == spot.value for it in spot.field.schemas)


def text_of(value: Any) -> str:
    """Return a scalar as text, with one spelling for each number."""
    if isinstance(value, str):
        return value
    text = codec.encode(value).decode()
    return codec.number_by_value(text) if isinstance(value, float) else text


def like(value: Any, text: str) -> Any:
    """Turn text back into a scalar of the same type as `value`."""
    return text if isinstance(value, str) else codec.decode(text.encode())


def _other_time(text: str, seed: bytes) -> str | None:
    """Return a real date or time that is written like this one, up to ten years earlier and in the same zone."""
    day = _DAY.match(text)
    clock = _CLOCK.match(text, day.end() if day else 0)
    if not clock and not (day and day.end() == len(text)):
        return None
    draw, moved = int.from_bytes(hashlib.sha256(seed).digest()), ""
    for format in _TIME_FORMATS if day else ():
        with suppress(ValueError, OverflowError):
            moved = moved or (
                datetime.strptime(text[: day.end() if day else 0], format) - timedelta(30 + draw % 3620)
            ).strftime(format)
    if day and not moved:
        return None
    if not clock:
        return moved
    time = f"{draw // 10**4 % 24:02}:{draw // 10**6 % 60:02}:{draw // 10**9 % 60:02}"[: 8 if clock[2] else 5]
    rest = re.sub(r"(?<=^[.,])\d+", lambda it: str(draw)[::-1][10 : 10 + len(it[0])], text[clock.end() :])
    return moved + text[clock.start() : clock.start(1)] + time + rest


def _drawn(text: str, alphabets: list[str], draws: Sequence[int], fits: Rule) -> str:
    starts = [draw % len(alphabet) for alphabet, draw in zip(alphabets, draws, strict=False)]
    if fits(whole := "".join(alphabet[start] for alphabet, start in zip(alphabets, starts, strict=True))):
        return whole
    # A character at a time, so that what a pattern fixes stays. Twice, since one change may open the way for another.
    for at in [*range(len(text))] * 2:
        turned = alphabets[at][starts[at] :] + alphabets[at][: starts[at]]
        text = next(filter(fits, (text[:at] + it + text[at + 1 :] for it in turned)), text)
    return text


def _alphabets(text: str) -> list[str]:
    """What each character may become. No zero comes to lead or trail a number, which would then be a shorter one."""
    kept, number = match.end() if (match := _KEPT_START.match(text)) else 0, _is_number(text)
    alphabets = [*text[:kept], *map(_like, text[kept:])]
    if number and (exponent := text.lower().find("e")) >= 0:
        alphabets[exponent] = text[exponent]
    if not kept and (match := re.match(r"[-+]?[1-9][\d.]", text)):
        alphabets[match.end() - 2] = string.digits[1:]
    if number and "." in text and text[-1] != "0":
        alphabets[-1] = string.digits[1:]
    return alphabets


@cache
def _like(character: str) -> str:
    """The characters of the same sort and script."""
    if character.isascii():
        classes = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
        return next((it for it in classes if character in it), character)
    first, category = ord(character) & ~0xFF, unicodedata.category(character)
    return "".join(it for it in map(chr, range(max(first, 128), first + 256)) if unicodedata.category(it) == category)


@lru_cache(maxsize=4096)
def _without(alphabet: str, character: str) -> str:
    return alphabet.replace(character, "") or character


def _distinct(rules: list[dict[str, Any]]) -> list[Callable[[bytes], bool]]:
    return [Schema(rule).is_valid for rule in {repr(it): it for it in rules if it.keys() != {"$schema"}}.values()]


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def _is_moment(text: str) -> bool:
    """Also without an offset, which `date-time` requires."""
    try:
        return text[4:5] == "-" and bool(datetime.fromisoformat(text))
    except ValueError:
        return False
