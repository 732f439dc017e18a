"""Recognizing one subject's values in other text, however that writes them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from workbench.json_values import codec
from workbench.privacy.detect import content_of
from workbench.privacy.pseudonyms import is_number
from workbench.privacy.spellings import spelt_out, unescapings, without_accents

_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)(T00:00[\d:.Z+]*)?")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_KEY = re.compile(rb'"\s*,\s*"[^"]*"\s*:\s*"')  # with all else that stands between two texts
_SCALAR = re.compile(rb'"((?:[^"\\]|\\.)*)"|(\d+)')
_EXPONENT = re.compile(rb"[eE][-+]?\d+\s*[,\]}]")
_SHAPE = bytes.maketrans(b"123456789E]}", b"000000000e,,")
_EXPONENT_IN_SHAPE = re.compile(rb"e0+,")
_MOST_REMEMBERED = 10_000
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MAY_BE_GROUPED = range(6, 65)  # letters and digits. A shorter value would be found by chance
_APART = "\n" * 5  # more than a pattern allows between two words
_LONGEST_PHRASE = 10  # in words
_BACKSLASH = ord("\\")
_NEWLINE = ord("\n")
_PERCENT = ord("%")
_AMPERSAND = ord("&")
_LOWER = bytes(range(256)).lower()
_OTHERS = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())
_PUNCTUATION = bytes(byte for byte in _OTHERS if byte < 128)


class _Clues(NamedTuple):
    """Letters and digits that a text must have before the slow patterns are worth trying."""

    cores: set[bytes]  # a value in one piece has one of these
    phrases: list[list[bytes]]  # a value that is spread over fields has all words of one of these

    @classmethod
    def of(cls, value: str) -> "_Clues":
        clues = cls(set(), [])
        for form in _forms_of(value):
            clues.cores.update(_squeezed(core.encode()) for core in _cores(form))
            words = [_squeezed(word.encode()) for word in words_of(form)]
            if len(words) > 1:
                clues.phrases.append(words)
        return clues


class TextSearch:
    """Finds values whatever their case, accents, punctuation or escapes, and other forms of dates, phones and names."""

    def __init__(self, values: set[str]) -> None:
        self.values = sorted(values)
        self._patterns = {value: re.compile("|".join(map(_pattern, _forms_of(value)))) for value in self.values}
        self._any = re.compile("|".join(pattern.pattern for pattern in self._patterns.values()) or "(?!)")
        self._clues_by_value = {value: _Clues.of(value) for value in self.values}
        self._clues = self._clues_of(self.values)
        forms = [(value, form) for value in self.values for form in _forms_of(value)]
        self._halves = [(value, *halves) for value, form in forms for halves in _halves(form)]
        self._has_numbers = any(map(is_number, values))

        # Pairs share their words, so there are far fewer words to look for than values.
        self._required = [(value, frozenset(words)) for value, form in forms for words in _required_words(form)]
        self._words = sorted({word for _, words in self._required for word in words})
        self._clues_by_words: dict[tuple[bytes, ...], _Clues | None] = {}

    def found_in(self, text: str | bytes | None) -> Iterator[str]:
        """Yield the values that a text holds."""
        if not text or not self._may_be_in(text):
            return
        plain = _plain(text)
        if self._any.search(plain):
            yield from (value for value, pattern in self._patterns.items() if pattern.search(plain))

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
        clues = self._clues_for(tuple(filter(holds, self._words)))
        if clues is None:
            return False
        if any(map(holds, clues.cores)) and self._any.search(_plain(text)):
            return True
        return any(all(map(holds, words)) for words in clues.phrases) and self._is_spread_over(text)

    def _clues_for(self, words: tuple[bytes, ...]) -> _Clues | None:
        """Return the clues of the values that a text with these words may hold, or None if there is no such value."""
        if words not in self._clues_by_words:
            if len(self._clues_by_words) > _MOST_REMEMBERED:
                self._clues_by_words.clear()
            possible = {value for value, required in self._required if required.issubset(words)}
            self._clues_by_words[words] = self._clues_of(possible) if possible else None
        return self._clues_by_words[words]

    def _clues_of(self, values: Iterable[str]) -> _Clues:
        joined = _Clues(set(), [])
        for value in values:
            cores, phrases = self._clues_by_value[value]
            joined.cores.update(cores)
            joined.phrases.extend(phrases)
        return joined

    def _is_spread_over(self, text: bytes) -> bool:
        """Tell whether fields of a JSON text make up a value: one after another, or any two."""
        scalars = [string or number for string, number in _SCALAR.findall(text)]
        return self.any_in(_KEY.sub(b" ", text)) or any(self.found_apart(scalars))

    def may_be_spread_over(self, text: bytes) -> bool:
        """Tell quickly whether a text has the letters of any value, in one piece or word by word."""
        holds = _letters_of(text).__contains__
        return any(map(holds, self._clues.cores)) or any(all(map(holds, words)) for words in self._clues.phrases)

    def _may_be_in(self, text: str | bytes) -> bool:
        return any(map(_letters_of(text).__contains__, self._clues.cores))


def _forms_of(value: str) -> list[str]:
    """Return a value, and what it reads as without its escapes or with its accents spelt out."""
    return [value, *(form for form in _readings(value)[1:] if _is_worth_searching(form, value))]


def _is_worth_searching(form: str, value: str) -> bool:
    """Taking a value's own letters for escapes may leave too little of it."""
    return 2 * len("".join(words_of(form))) > len("".join(words_of(value)))


def _readings(text: str) -> list[str]:
    layers = unescapings(text)
    return list(dict.fromkeys([*layers, *map(spelt_out, layers)]))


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
    return bool(_EXPONENT_IN_SHAPE.search(shape) and _EXPONENT.search(text))


def _letters_of(text: str | bytes) -> bytes:
    """Looking at letters and digits alone is many times quicker than the patterns."""
    raw = text if isinstance(text, bytes) else text.encode(errors="replace")
    if not _is_unescaped_ascii(raw):
        raw = _plain(text).encode(errors="replace")
    return _squeezed(raw)


def _is_unescaped_ascii(text: bytes) -> bool:
    return text.isascii() and _BACKSLASH not in text and _PERCENT not in text and _AMPERSAND not in text


def _spelling(text: str | bytes) -> bytes:
    """Return a whole field without case, escapes and punctuation. Unlike `_letters_of`, keep every script."""
    if isinstance(text, bytes) and _is_unescaped_ascii(text) and _NEWLINE not in text:
        return _squeezed(text)
    plain = without_accents(unescapings(_decoded(text))[-1]).casefold()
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
    characters = re.sub(r"\W", "", value).strip("0")
    if not re.search(r"[^\W\d]", value):  # a number
        return len(characters) >= 7
    return len(characters) >= (6 if value.isascii() else 3)


def is_contact(value: str) -> bool:
    """Tell whether a value is an e-mail address, a phone number, or that of an account or a card."""
    return any(content_of(value))


def _squeezed(text: bytes) -> bytes:
    return text.translate(_LOWER, _OTHERS)


def words_of(value: str) -> list[str]:
    """Split a value into its words and numbers, in lower case and without accents."""
    return re.findall(r"[^\W_]+", without_accents(value).casefold())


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
    """Return a regular expression for every form of a value, in a text that `_plain` has prepared."""
    if date := _DATE.fullmatch(value):
        return _date_pattern(date[1], date[2], date[3])
    words = words_of(value)
    if all(map(str.isdigit, words)):
        return _number_pattern(value, "".join(words))
    return _words_pattern(value, words)


def _date_pattern(year: str, month: str, day: str) -> str:
    spellings = [year + month + day]
    day = f"0?{int(day)}"
    number = f"0?{int(month)}"
    for order in ((year, number, day), (day, number, year), (number, day, year)):
        spellings.append("[-/. ]".join(order))

    if 1 <= int(month) <= 12:  # 7th of November 1968; Nov. 7, 1968
        name = f"{_MONTHS[int(month) - 1]}[a-z]*"
        ordinal = f"{day}(?:st|nd|rd|th)?(?: of)?"
        for order in ((year, name, day), (ordinal, name, year), (name, ordinal, year)):
            spellings.append("[-/., ]{0,2}".join(order))
    return rf"(?<!\d)(?:{'|'.join(spellings)})(?!\d)"


def _number_pattern(value: str, digits: str) -> str:
    """A phone number is grouped in any way, and a number is no part of a longer number."""
    separator = r"[ ()./-]{0,2}"
    if value.startswith("+") and len(digits) > 10:  # at home, a phone number has no country code
        return separator.join(digits[-9:]) + r"(?![^\W_])"
    may_be_grouped = len(digits) >= 9 and not re.fullmatch(r"-?\d+\.\d+", value)
    number = separator.join(digits) if may_be_grouped else re.escape(value.lstrip("+-"))
    if may_be_grouped and len(digits.lstrip("0")) >= 9:  # abroad, a country code replaces the leading zero
        number = rf"(?:{number}|(?:\+|00)\d{{1,3}}{separator}{separator.join(digits.lstrip('0'))})"
    return rf"(?<![^\W_])(?<!\d\.){number}(?:\.?0*)(?![^\W_]|\.\d)"


def _words_pattern(value: str, words: list[str]) -> str:
    first = words[0]
    last = words[-1]
    # An IBAN is printed in groups. In an e-mail address, another dot may mean another person.
    may_be_grouped = len("".join(words)) in _MAY_BE_GROUPED and "@" not in value
    between_letters = r"[\W_]?" if may_be_grouped else ""
    joined = r"[\W_]{0,4}".join(between_letters.join(map(re.escape, word)) for word in words)
    if _may_be_a_name(value, words):  # Anna M. Bergs; Berg, Anna
        with_initial = rf"{first}[\W_]{{1,4}}[^\W\d_][\W_]{{1,4}}{last}"
        joined = rf"(?:{joined}|{with_initial}|{last}[\W_]{{0,4}}{first})s?"
    if not joined.isascii() and len(words) == 1 and first.upper() == first:
        return joined  # a script without spaces between its words

    # Anna Berg is not Johanna Bergmann, nor is number 1 number 12.
    within_address = r"(?<![^\W_][.+])" if "@" in value else ""
    return f"(?<!{_class_of(first[0])}){within_address}{joined}(?!{_class_of(last[-1])})"


def _class_of(character: str) -> str:
    """Return the pattern for any digit, or for any letter."""
    return r"\d" if character.isdigit() else r"[^\W\d_]"


def _plain(text: str | bytes) -> str:
    """Return every reading of a text, one after another, in lower case and without accents."""
    readings = list(map(without_accents, _readings(_decoded(text))))
    readings += [_HUMP.sub(" ", reading) for reading in readings]  # invoiceAnnaBerg.pdf
    return _APART.join(dict.fromkeys(readings)).casefold()


def _decoded(text: str | bytes) -> str:
    return text.decode(errors="replace") if isinstance(text, bytes) else text
