"""What looks personal, by a field's name or by its content. These are hints: only a mark decides."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import filterfalse

_LONG_NUMBER = 10**8
_WRAPPER = "._data_"  # where the `eventsourcing` library puts a decimal, a time or a UUID
_NAMES = re.compile(
    r"""(^|_)(
        (first|last|given|family|middle|maiden|full|sur|nick|user|display|legal|
         customer|holder|owner|contact|payee|payer|recipient|sender|employee|patient)_?name
        |e_?mail|(tele)?phone|mobile|fax|msisdn|address|street|city|zip(_?code)?|post(al)?_?code
        |birth(day|date|place)?|dob|gender|nationality|religion|ssn|passport|(tax|national|social_security)_(id|number)
        |iban|(card|account|licen[cs]e)_number|credit_card|ip|user_agent|latitude|longitude|lat|lon|lng|coordinates|password|pin|cvv|pan|tel|salary|age
    )(e?s)?(_|$)|(^|(customer|holder|owner|contact|payee|user|person)s?_)name$""",
    re.VERBOSE,
)
_REFERENCE = re.compile(r"_(id|ids|ref|count|type|kind|at)$")
_PERSONAL_OBJECT = re.compile(r"(address|phone|card|passport|birth|location|geo|position)\w*(\[])?\.[^.]+$")
_AMOUNT = re.compile(r"(^|_)(cents|amount|total|price|balance|sum|fee|cost|limit|minor|count|quantity|size|bytes)(_|$)")
_OTHER_MEASURE = re.compile(
    r"(^|_)(at|time|timestamp|ts|date|epoch|ms|millis|micros|nanos|seconds|duration|version|sequence|offset)(_|$)"
)
_TIME = re.compile(
    r"""(^|_)(at|on|when|time|timestamp|ts|date|day|epoch|since|until|created|updated
    |expires|due|birth(day|date)?|born|dob)
    (_(s|seconds|ms|millis|us|micros|ns|nanos|utc|unix))?$""",
    re.VERBOSE,
)
_BIRTH = re.compile(r"(^|_)(birth(day|date)?|born|dob)(_|$)")
_ID = re.compile(r"(^|_)(u?u?ids?|refs?|streams?|keys?)(_|$)")
_EMAIL = re.compile(r"[\w.+-]@[\w-]+(\.[\w-]+)*\.[^\W\d]{2,}")
_IBAN = re.compile(r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}")
_CARD = re.compile(r"(?<![\w.+-])[2-6][0-9]{3}(?:[ -]?[0-9]){9,15}(?![\w-])")
_PHONE = re.compile(
    r"""(?<![\w:.+/-])(
        \+[1-9](?:[ ()./-]{0,2}[0-9]){7,14}
        |\(?[2-9][0-9]{2}(?:\)[ ]?|[ .-])[0-9]{3}[ .-][0-9]{4}
        |\(?0[1-9][0-9]{0,3}\)?[ /-](?![0-9]{2}[/-][0-9]{4}\b)(?:[ -]?[0-9]){6,9}
    )(?![\w:-])""",
    re.VERBOSE,
)
# A card or a phone has so many digits close together. Looking for that first is many times quicker.
_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_DIGITS = b"0" * 8
_MAY_BE_IBAN = re.compile(r"[A-Z][A-Z][0-9][0-9]").search
_ID_OR_TIME = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)?"
).fullmatch


@lru_cache(maxsize=4096)
def name_looks_personal(path: str) -> bool:
    """Tell whether a path such as `owner.homeAddress` or `customer.name` suggests personal data."""
    words = list(map(_snake, path.removesuffix(_WRAPPER).split(".")))
    last = words[-1]
    both = "_".join(words[-2:])
    named = _NAMES.search(both if last == "name" else last)
    return bool(named) and (not _REFERENCE.search(last) or last.endswith(("tax_id", "national_id")))


def is_long_number(number: int | float) -> bool:
    """Tell whether a number is whole, and long enough to be an identifier."""
    return abs(number) >= _LONG_NUMBER and number % 1 == 0


def numbers_look_personal(path: str, are_long: bool) -> bool:
    """Tell whether numbers may identify someone: by their field's name, the enclosing object, or their length."""
    if name_looks_personal(path):
        return True
    return (are_long or bool(_PERSONAL_OBJECT.search(path.lower()))) and not names_a_measure(path)


def names_a_measure(path: str) -> bool:
    """Tell whether a field's name is that of an amount, a count or a time."""
    return names_an_amount(path) or bool(_OTHER_MEASURE.search(own_name(path)))


def names_an_amount(path: str) -> bool:
    """Tell whether a field's name is that of an amount or a count."""
    return bool(_AMOUNT.search(own_name(path)))


def names_a_time(path: str) -> bool:
    """Tell whether a field's name says when something happens, as `paid_on` does and `phone_on_file` does not."""
    return bool(_TIME.search(own_name(path)))


def names_a_birth(path: str) -> bool:
    """Tell whether a field's name says when or where someone was born."""
    return bool(_BIRTH.search(own_name(path)))


def names_a_stream(path: str) -> bool:
    """Tell whether a field's name says that the field refers to something by its id."""
    return bool(_ID.search(own_name(path))) and not name_looks_personal(path)


@lru_cache(maxsize=4096)
def own_name(path: str) -> str:
    """Return a field's own name, in lower case and with underscores."""
    return _snake(path.removesuffix(_WRAPPER).rpartition(".")[2])


def _snake(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", name)).strip("_").lower()


def content_of(text: str) -> Iterator[str]:
    """Name each sort of personal data that a text seems to hold."""
    if "@" in text and _EMAIL.search(text):
        yield "e-mail address"
    if len(text) >= 9 and not _ID_OR_TIME(text) and _may_hold_a_number(text):
        yield from _numbers_in(text)


def _numbers_in(text: str) -> Iterator[str]:
    if any(_starts_with_iban(match[0].replace(" ", "")) for match in _IBAN.finditer(text)):
        yield "IBAN"
    elif any(passes_luhn(re.sub("[ -]", "", match[0])) for match in _CARD.finditer(text)):
        yield "card number"
    if _PHONE.search(text):
        yield "phone number"


def contents_of(texts: Collection[str]) -> dict[str, set[str]]:
    """Like `content_of` for many texts. Returns those that hold each sort."""
    found: dict[str, set[str]] = {}
    others = list(filterfalse(_ID_OR_TIME, texts))
    joined = "\n".join(others)
    if "@" in joined or _may_hold_a_number(joined):
        for text in others:
            for what in content_of(text):
                found.setdefault(what, set()).add(text)
    return found


def _may_hold_a_number(text: str) -> bool:
    return _DIGITS in text.encode(errors="replace").translate(_TO_ZEROS, b" ()./-") or bool(_MAY_BE_IBAN(text))


def _starts_with_iban(text: str) -> bool:
    """A word in capitals may follow the IBAN."""
    ends = range(15, len(text) + 1)
    return any(iban_remainder(text[:end]) == 1 for end in ends)


def iban_remainder(iban: str) -> int:
    """Return the checksum of letters and digits, which is 1 for an IBAN."""
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97


def passes_luhn(digits: str) -> bool:
    """Tell whether the last digit is right for a card number."""
    return sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits))) % 10 == 0
