"""Values that are marked apart and name a person together, such as a first and a last name."""

from collections.abc import Collection, Iterator
from itertools import combinations

from workbench.erasure.text_search import is_contact, is_telling, words_of

_MOST_PARTS = 20  # every pair is searched for in every event, and pairs grow with the square of this
_MOST_WORDS = 5  # a longer text is found alone
_FEWEST_LETTERS = 3  # a number beside a country's code says nothing


def pairs_among(values: Collection[str], objects: Collection[tuple[str, ...]]) -> dict[str, tuple[str, str]]:
    """Return the texts that two of a subject's values make, in either order, each with its two parts.

    `objects` has the values that stand together in one object. Of very many values, only those are paired.
    """
    parts = set(filter(_may_be_a_part, values))
    groups = [tuple(sorted(parts))] if len(parts) <= _MOST_PARTS else sorted(objects)
    pairs = {}
    for group in groups:
        members = [value for value in group if value in parts]
        for first, second in _close_pairs(members):
            for text in _joined(first, second):
                if text not in values and _says_something(text):
                    pairs[text] = (first, second)
    return pairs


def _close_pairs(members: list[str]) -> Iterator[tuple[str, str]]:
    for (start, first), (end, second) in combinations(enumerate(members), 2):
        if end - start < _MOST_PARTS and first != second:
            yield first, second


def _may_be_a_part(value: str) -> bool:
    return 1 <= len(words_of(value)) <= _MOST_WORDS and not is_contact(value)


def _joined(first: str, second: str) -> list[str]:
    texts = [f"{first} {second}", f"{second} {first}"]
    both = first + second
    if both.isalpha() and both.lower() == both.upper():  # a script without capitals may have no spaces either
        texts += [both, second + first]
    return texts


def _says_something(text: str) -> bool:
    letters = sum(map(str.isalpha, text))
    return is_telling(text) and (letters >= _FEWEST_LETTERS or not text.isascii())
