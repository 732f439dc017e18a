"""Recognizing one subject's values in other text, however that writes them."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from workbench.json_values import codec
from workbench.privacy.detect import content_of
from workbench.privacy.pseudonyms import is_number

_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)(T00:00[\d:.Z+]*)?")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_KEY = re.compile(rb'"\s*,\s*"[^"]*"\s*:\s*"')  # with all else that stands between two texts
_SCALAR = re.compile(rb'"((?:[^"\\]|\\.)*)"|(\d+)')
_EXPONENT = re.compile(rb"[eE][-+]?\d+\s*[,\]}]")
_SHAPE = bytes.maketrans(b"123456789E]}", b"000000000e,,")
_MOST_REMEMBERED = 10_000
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u200c\u200d\u2060\ufeff"))
_APART = "\n" * 5  # more than a pattern allows between two words
_LONGEST_PHRASE = 10  # in words
_BACKSLASH, _PERCENT, _AMPERSAND = b"\\%&"
_LOWER, _OTHERS = bytes(range(256)).lower(), bytes(it for it in range(256) if not bytes([it]).isalnum())
_PUNCTUATION = bytes(byte for byte in _OTHERS if byte < 128)


class Needles:
    """Finds values in any letter case, punctuation or escaping, and dates, phones and names in their other forms."""

    def __init__(self, values: set[str]) -> None:
        self.values = sorted(values)
        self._patterns = [re.compile(_pattern(it)) for it in self.values]
        self._any = re.compile("|".join(it.pattern for it in self._patterns) or "(?!)")
        self._cores = {_squeezed(core.encode()) for it in self.values for core in _cores(it)}
        self._phrases = [[_squeezed(word.encode()) for word in words] for words in map(words_of, values) if words[1:]]
        self._halves = [(value, *halves) for value in self.values for halves in _halves(value)]
        self._has_numbers = any(map(is_number, values))
        self._required = {frozenset(words) for value in self.values for words in _required_words(value)}
        self._words = sorted(set().union(*self._required))
        self._suffices: dict[tuple[bytes, ...], bool] = {}  # by the words that a text has

    def found_in(self, text: str | bytes | None) -> Iterator[str]:
        """Yield the values that a text holds."""
        if text and self._may_be_in(text) and self._any.search(plain := _plain(text)):
            yield from (value for value, it in zip(self.values, self._patterns, strict=True) if it.search(plain))

    def any_in(self, text: str | bytes | None) -> bool:
        """Tell whether a text holds any of the values."""
        return bool(text and self._may_be_in(text) and self._any.search(_plain(text)))

    def found_apart(self, fields: Sequence[str | bytes | None]) -> Iterator[tuple[str, int, int]]:
        """Yield the values that two of the fields make up, each with the indexes of these fields."""
        if not self._halves:
            return
        indexes = {_spelling(field): index for index, field in enumerate(fields) if field}
        for value, head, tail in self._halves:
            if head in indexes and tail in indexes and head != tail:
                yield value, indexes[head], indexes[tail]

    def any_in_json(self, text: bytes | None) -> bool:
        """Like `any_in`, also for a value that is spread over several fields, or is a number with an exponent."""
        if not text:
            return False
        if self._has_numbers and _may_hold_exponent(text) and self.any_in(codec.canonical(text)):
            return True
        holds = _letters_of(text).__contains__
        if not self._are_enough(tuple(filter(holds, self._words))):
            return False
        if any(map(holds, self._cores)) and self._any.search(_plain(text)):
            return True
        if any(holds(words[-1]) and all(map(holds, words)) for words in self._phrases):
            scalars = [string or number for string, number in _SCALAR.findall(text)]
            return self.any_in(_KEY.sub(b" ", text)) or any(self.found_apart(scalars))
        return False

    def _are_enough(self, words: tuple[bytes, ...]) -> bool:
        """Pairs share their words, so there are far fewer words to look for than values."""
        if words not in self._suffices:
            if len(self._suffices) > _MOST_REMEMBERED:
                self._suffices.clear()
            self._suffices[words] = any(required.issubset(words) for required in self._required)
        return self._suffices[words]

    def may_be_spread_over(self, text: bytes) -> bool:
        """Tell quickly whether a text has the letters of any value, in one piece or word by word."""
        holds = _letters_of(text).__contains__
        return any(map(holds, self._cores)) or any(all(map(holds, words)) for words in self._phrases)

    def _may_be_in(self, text: str | bytes) -> bool:
        return any(map(_letters_of(text).__contains__, self._cores))


def _required_words(value: str) -> Iterator[list[bytes]]:
    """Yield lists of words. A text that holds a value in any form has all the words of one list."""
    words = words_of(value)
    if _DATE.fullmatch(value) or all(map(str.isdigit, words)):
        yield [_squeezed(core.encode()) for core in _cores(value)]
    elif len(words) == 3:  # turned round, a name may lose its middle
        words = [words[0], words[-1]]
    yield [_squeezed(word.encode()) for word in words]


def _may_hold_exponent(text: bytes) -> bool:
    """The pattern alone would take longer than all the rest of a search."""
    shape = text.translate(_SHAPE, b"+- \t\r\n")
    return (b"e0," in shape or b"e00," in shape or b"e000" in shape) and bool(_EXPONENT.search(text))


def _letters_of(text: str | bytes) -> bytes:
    """Looking at letters and digits alone is many times quicker than the patterns."""
    raw = text if isinstance(text, bytes) else text.encode(errors="replace")
    if not raw.isascii() or _BACKSLASH in raw or _PERCENT in raw or _AMPERSAND in raw:
        raw = _plain(text).encode(errors="replace")
    return _squeezed(raw)


def _spelling(text: str | bytes) -> bytes:
    """Return a whole field without case, escapes and punctuation. Unlike `_letters_of`, it keeps every script."""
    plain = _plain(text).partition(_APART)[0]
    return plain.encode(errors="replace").translate(None, _PUNCTUATION)


def is_telling(value: str) -> bool:
    """Tell whether a value is unlikely to turn up by chance among one subject's own events."""
    characters = re.sub(r"\W", "", value)
    shortest = 4 if value.isascii() else 2
    return len(characters) >= shortest and set(characters) != {"0"}


def is_distinctive(value: str) -> bool:
    """Tell whether a value is unlikely to turn up by chance anywhere in a store."""
    if _DATE.fullmatch(value):
        return False
    is_number = not re.search(r"[^\W\d]", value)
    return len(re.sub(r"\W", "", value).strip("0")) >= (7 if is_number else 6 if value.isascii() else 3)


def is_contact(value: str) -> bool:
    """Tell whether a value is an e-mail address, a phone number, or that of an account or a card."""
    return any(content_of(value))


def _squeezed(text: bytes) -> bytes:
    return text.translate(_LOWER, _OTHERS)


def _normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_INVISIBLE))


def words_of(value: str) -> list[str]:
    """Split a value into its words and numbers, in lower case."""
    return re.findall(r"[^\W_]+", _normal(value).casefold())


def _halves(value: str) -> Iterator[tuple[bytes, bytes]]:
    """Yield each way to cut a short phrase in two."""
    words = words_of(value)
    if len(words) > _LONGEST_PHRASE or all(map(str.isdigit, words)):
        return
    for cut in range(1, len(words)):
        yield _spelling("".join(words[:cut])), _spelling("".join(words[cut:]))


def _cores(value: str) -> list[str]:
    """Whatever `_pattern` matches holds one of these, apart from its punctuation."""
    if date := _DATE.fullmatch(value):
        return [date[1]]
    words = words_of(value)
    if all(map(str.isdigit, words)):
        return ["".join(words)[-9:]]
    return [max(words[0], words[-1], key=len)] if _may_be_a_name(value, words) else ["".join(words)]


def _may_be_a_name(value: str, words: list[str]) -> bool:
    return 2 <= len(words) <= 3 and all(map(str.isalpha, words)) and "@" not in value


def _pattern(value: str) -> str:
    if date := _DATE.fullmatch(value):
        year, month, day = date[1], *(f"0?{int(it)}" for it in date.groups()[1:3])
        orders = ("[-/. ]".join(it) for it in ((year, month, day), (day, month, year), (month, day, year)))
        return rf"(?<!\d)(?:{'|'.join(orders)}|{''.join(date.groups()[:3])})(?!\d)"
    words = words_of(value)
    if all(map(str.isdigit, words)):  # a phone number is grouped in any way, and a number is no part of a longer one
        if value.startswith("+") and len("".join(words)) > 10:  # at home it has no country code
            return r"[ ()./-]{0,2}".join("".join(words)[-9:]) + r"(?![^\W_])"
        grouped = len("".join(words)) >= 9 and not re.fullmatch(r"-?\d+\.\d+", value)
        digits = r"[ ()./-]{0,2}".join("".join(words)) if grouped else re.escape(value.lstrip("+-"))
        return rf"(?<![^\W_])(?<!\d\.){digits}(?:\.?0*)(?![^\W_]|\.\d)"
    joined = r"[\W_]{0,4}".join(map(re.escape, words))
    if _may_be_a_name(value, words):  # Anna M. Bergs; Berg, Anna
        with_initial = rf"{words[0]}[\W_]{{1,4}}[^\W\d_][\W_]{{1,4}}{words[-1]}"
        joined = rf"(?:{joined}|{with_initial}|{words[-1]}[\W_]{{0,4}}{words[0]})s?"
    if not joined.isascii() and len(words) == 1 and words[0].upper() == words[0]:
        return joined  # a script without spaces between its words
    # Anna Berg is not Johanna Bergmann, nor is number 1 number 12.
    before, after = (r"\d" if it.isdigit() else r"[^\W\d_]" for it in (words[0][0], words[-1][-1]))
    within_address = r"(?<![^\W_][.+])" if "@" in value else ""
    return f"(?<!{before}){within_address}{joined}(?!{after})"


def _plain(text: str | bytes) -> str:
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if "\\" in text:  # also in JSON that is cut off, or that lies within a string
        text = re.sub(r"(?:\\+u[0-9a-fA-F]{4})+|\\+[ntr\"/]", _unescaped, text)
    text = _normal(html.unescape(unquote(text)))
    apart = _HUMP.sub(" ", text)  # invoiceAnnaBerg.pdf
    return (text if apart == text else f"{text}{_APART}{apart}").casefold()


def _unescaped(match: "re.Match[str]") -> str:
    try:
        return str(codec.decode(('"' + re.sub(r"\\+", r"\\", match[0]) + '"').encode()))
    except ValueError:
        return match[0]
