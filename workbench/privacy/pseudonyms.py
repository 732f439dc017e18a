"""Pseudonyms: other values of the same form, drawn with a secret.

A pseudonym obeys every rule, from any schema, that its original obeys. So a pseudonym depends on the value alone,
is the same in every type and version, and stays valid in any field that a step fills. Numbers are handled as their
text, since a step may turn "123" into 123.
"""

import hashlib
import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import count, cycle, islice
from operator import getitem
from typing import Any

from workbench.json_values import codec
from workbench.privacy.checksums import with_checksum_like
from workbench.privacy.marks import Marks
from workbench.privacy.time_texts import earlier_text, match_clock, match_time
from workbench.privacy.value_rules import ValueConstraints
from workbench.privacy.value_rules import is_number as is_number
from workbench.privacy.value_rules import text_of as text_of
from workbench.schemas.fields import Spot

# Code relies on these, too. The last keeps a count of seconds or milliseconds a time of our days.
_KEPT_START = re.compile(r"https?://|(19|20)(?=\d\d-\d\d-\d\d)|-?0(?=\d|\.0*[1-9]\d*$)|1(?=\d{9}$|\d{12}$)")
_HEXADECIMAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{24,}", re.IGNORECASE)
_is_uuid = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
# Not a duration, an IBAN or a hexadecimal id, and with no colon or bracket, as a time, a URL or an IP address has.
_is_ordinary = re.compile(r"(?!P[0-9T]|[A-Z]{2}[0-9]{2}|[0-9a-fA-F]{8}|[A-Za-z]{3}, )[A-Za-z][ -9;-Z_a-z]+").fullmatch
_NO_LEADING_ZERO = re.compile(r"[-+]?[1-9][\d.]")
_UNIQUE_BITS = 96  # among a billion pseudonyms with so much chance in them, no two are equal
Rule = Callable[[str], bool]


class Pseudonyms:
    """Draws the pseudonyms for one project and one secret."""

    def __init__(self, marks: Marks, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=hashlib.sha256(secret).digest(), digest_size=64)
        self._first = lru_cache(10_000)(lambda text: next(self.candidates(text))[0])
        self._rules = ValueConstraints(marks)

    def digest(self, text: str) -> bytes:
        """Hash a text with the secret."""
        keyed = self._keyed.copy()
        keyed.update(text.encode())
        return keyed.digest()

    def other(self, value: Any) -> Any:
        """Return a different scalar of the same form, if there can be one."""
        return not value if isinstance(value, bool) else like(value, self._first(text_of(value)))

    def may_stand_for(self, candidate: str, text: str) -> bool:
        """Tell whether a candidate obeys each rule that a text obeys."""
        return set(self._rules.obeyed_by(text)) <= set(self._rules.obeyed_by(candidate))

    def quick_candidate(self, text: str, seed: bytes) -> tuple[str, bool] | None:
        """Like the first of `candidates`, for the commonest sorts of text, whose formats are kept by construction."""
        if len(text) == 36 and _is_uuid(text):
            new = seed[:15].hex()
            candidate = f"{new[:8]}-{new[8:12]}-{text[14]}{new[12:15]}-{text[19]}{new[15:18]}-{new[18:]}"
            is_unique = True
        elif len(text) <= len(seed) and _is_ordinary(text):
            candidate = "".join(map(getitem, map(_ASCII_ALPHABETS.__getitem__, text), seed))
            is_unique = False
        else:
            return None
        return (candidate, is_unique) if self._rules.declared_alike(text, candidate) else None

    def candidates(self, text: str, seed: bytes = b"") -> Iterator[tuple[str, bool]]:
        """Yield pseudonyms for a text without end, each with a flag: too random ever to be another text's.

        The first differs from the text wherever possible.
        """
        seed = seed or self.digest(text)
        rules = self._rules.obeyed_by(text)

        def fits(candidate: str) -> bool:
            # Breaking the same rules matters too: one value must not take a pseudonym that another has few of.
            return self._rules.obeyed_by(candidate) == rules

        members = sorted(filter(fits, self._rules.fellow_members(text)))
        for attempt in count():
            draws = hashlib.shake_256(b"%s%d" % (seed, attempt)).digest(max(len(text), 32))
            if members:
                others = [member for member in members if attempt or member != text] or members
                yield others[int.from_bytes(draws) % len(others)], False
            elif attempt < 1000 and (time := _other_time(text, draws)) and fits(time):
                yield time, False
            else:
                yield _scrambled(text, _alphabets(text, differing=not attempt), draws, fits)


def is_replaceable(spot: Spot) -> bool:
    """Tell whether a value can have a pseudonym. An unmarked `const` tells a union's branch, and cannot."""
    value = spot.value
    if value is None or value == codec.FORGOTTEN_JSON or type(value) in (dict, list):
        return False
    return spot.field.personal or value not in spot.field.constants


def like(value: Any, text: str) -> Any:
    """Turn text back into a scalar of the same type as `value`."""
    return text if isinstance(value, str) else codec.decode(text.encode())


def _scrambled(text: str, alphabets: list[str], draws: bytes, fits: Rule) -> tuple[str, bool]:
    whole = with_checksum_like(text, "".join(map(getitem, alphabets, draws)))
    if fits(whole):
        return whole, len(text) > 20 and sum(map(_bits, alphabets)) >= _UNIQUE_BITS
    changed = _by_character(text, alphabets, draws, fits)
    mended = with_checksum_like(text, changed)
    return mended if fits(mended) else changed, False


def _other_time(text: str, draws: bytes) -> str | None:
    """Return a real date or time that is written like this one, up to ten years earlier and in the same zone."""
    draw = int.from_bytes(draws[:32])
    moved = text if match_clock(text) else earlier_text(text, 30 + draw % 3620)
    match = moved and (match_clock(moved) or match_time(moved))
    if not moved or not match or not match["clock"]:
        return moved
    clock = f"{draw // 10**4 % 24:02}:{draw // 10**6 % 60:02}:{draw // 10**9 % 60:02}"[: len(match["clock"])]
    if fraction := match["fraction"]:
        clock += fraction[0] + str(draw)[::-1][10 : 9 + len(fraction)]
    start = match.start("clock")
    return moved[:start] + clock + moved[start + len(clock) :]


def _by_character(text: str, alphabets: list[str], draws: bytes, fits: Rule) -> str:
    """Change a character at a time, so that what a pattern fixes stays."""

    def change(at: int) -> bool:
        nonlocal text
        alphabet = alphabets[at]
        for character in dict.fromkeys(alphabet[draws[at] :] + alphabet[: draws[at]]):
            other = text[:at] + character + text[at + 1 :]
            if fits(other):
                differs = other != text
                text = other
                return differs
        return False

    # Twice for those that stayed, since one change may open the way for another.
    unchanged = [at for at in range(len(text)) if not change(at)]
    for at in unchanged:
        change(at)
    return text


def _alphabets(text: str, differing: bool) -> list[str]:
    """What each character may become, for each value of a byte.

    No zero comes to lead or trail a number, which would then be a shorter one.
    """
    if len(text) >= 24 and _HEXADECIMAL.fullmatch(text):
        return _hexadecimal_alphabets(text, differing)

    alphabets = list(map(_others if differing else _all, text))
    if kept := _KEPT_START.match(text):
        alphabets[: kept.end()] = [character * 256 for character in kept[0]]
    elif start := _NO_LEADING_ZERO.match(text):
        first_digit = start.end() - 2
        alphabets[first_digit] = _by_byte(text[first_digit], differing, string.digits[1:])

    if is_number(text):
        exponent = text.lower().find("e")
        if exponent >= 0:
            alphabets[exponent] = text[exponent] * 256
        if "." in text and text[-1] != "0":
            alphabets[-1] = _by_byte(text[-1], differing, string.digits[1:])
    return alphabets


def _hexadecimal_alphabets(text: str, differing: bool) -> list[str]:
    digits = string.digits + ("ABCDEF" if text.isupper() else "abcdef")
    alphabets = [_by_byte(character, differing, digits) for character in text]
    if len(text) == 36 and text[8] == "-":  # a UUID keeps its version and its variant
        for at in (14, 19):
            alphabets[at] = text[at] * 256
    return alphabets


@lru_cache(maxsize=4096)
def _by_byte(character: str, differing: bool, alphabet: str | None = None) -> str:
    alphabet = character if character == "-" else alphabet or _like(character)
    alphabet = (differing and alphabet.replace(character, "")) or alphabet
    return "".join(islice(cycle(alphabet), 256))


_all = lru_cache(4096)(partial(_by_byte, differing=False))
_others = lru_cache(4096)(partial(_by_byte, differing=True))


@lru_cache(maxsize=4096)
def _bits(alphabet: str) -> float:
    return math.log2(256 / max(Counter(alphabet).values()))


def _like(character: str) -> str:
    """The characters of the same sort and script."""
    if character.isascii():
        classes = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
        return next((members for members in classes if character in members), character)
    first = ord(character) & ~0xFF
    category = unicodedata.category(character)
    block = map(chr, range(max(first, 128), first + 256))
    return "".join(other for other in block if unicodedata.category(other) == category)


_ASCII_ALPHABETS = {character: _by_byte(character, differing=False) for character in map(chr, range(128))}
