"""Telling when a text equals one of a subject's values by chance. Whatever is in doubt counts as a copy."""

import re
from collections.abc import Collection

# Words that say what an address or a contact is for. They describe nobody.
_LABELS = frozenset(
    {"billing", "business", "default", "delivery", "invoice", "mobile", "office", "personal"}
    | {"postal", "primary", "private", "secondary", "shipping", "standard", "unknown"}
)
_SHORT_NUMBER = re.compile(r"\d{1,6}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A time of midnight is how many programs write a plain date.
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ](?!00:00)\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?")
_POSTCODES = {"postcode", "postalcode", "postal", "zip", "zipcode"}
_YEARS = {"year", "birthyear", "born", "yob"}
_AMOUNTS = {"amount", "balance", "cents", "cost", "count", "fee", "price", "quantity", "total"}


def is_label(value: str) -> bool:
    """Tell whether a value is a word such as "shipping", which says nothing outside the subject's streams."""
    return value.casefold() in _LABELS


def is_another_number(value: str, marked_as: Collection[str], text: str, field: str) -> bool:
    """Tell whether a short number stands in `text` only as something else than what the marked fields hold.

    `marked_as` has the names of the marked fields that hold the number, and `field` is the name of the text's field.
    """
    if not _SHORT_NUMBER.fullmatch(value):
        return False
    is_postcode = all(_words_in(name) & _POSTCODES for name in marked_as)
    is_year = all(_words_in(name) & _YEARS for name in marked_as)
    if (is_postcode or is_year) and _is_amount(text, field):
        return True
    rest = _UUID.sub(" ", text)
    if not any(_words_in(name) & _YEARS for name in marked_as):  # a year may be that of the timestamp
        rest = _TIMESTAMP.sub(" ", rest)
    if is_postcode:
        rest = _DATE.sub(" ", rest)
    return rest != text and not _has_other_digits(rest, value)


def _has_other_digits(text: str, number: str) -> bool:
    """Escapes and other scripts may hide the number, so a text with either is not judged."""
    return number in text or not text.isascii() or any(sign in text for sign in "%&\\")


def _is_amount(text: str, field: str) -> bool:
    words = _words_in(field)
    is_number = bool(re.fullmatch(r"-?\d+(\.\d+)?", text))
    return is_number and bool(words & _AMOUNTS) and not words & (_POSTCODES | _YEARS)


def _words_in(field: str) -> set[str]:
    name = field.rpartition(".")[2]
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
