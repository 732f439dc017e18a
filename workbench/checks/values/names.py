"""What the names of fields and of enum members say: which belong together, and in which units they are.

A name is split into *words*. Some words are *units*, and the others make its *stem*, with synonyms made equal:
`senderWaitMs` has the unit `ms` and the stem {from, wait}. The *likeness* of two fields is the share of their stems
that they have in common. A *stamp* is a field in which a payload repeats its event's version.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.checks.values.leaves import PayloadField
from workbench.checks.values.units import CURRENCY_OF, DIMENSIONS, MONEY, TIME, UNITS, Conversion, Dimension
from workbench.events import VERSION, Kind
from workbench.schemas.fields import FieldPath

_SYNONYM_GROUPS = (
    "from source src origin sender payer",
    "to target dest destination dst recipient receiver payee",
    "first given forename",
    "last family surname",
    "start begin started starts since",
    "end ended ends until",
    "min minimum lower",
    "max maximum upper",
    "lat latitude",
    "lon lng longitude",
    "old previous prev before",
    "new next after",
    "quantity qty",
    "description desc",
    "number no num nr",
    "address addr",
    "url uri",
    "billing bill",
    "shipping ship delivery",
    "zip postcode zipcode postal",
    "phone tel telephone",
)
_SYNONYMS = {word: group.split()[0] for group in _SYNONYM_GROUPS for word in group.split()}
_FILLERS = {"is", "has", "at", "in", "of", "on", "the", "utc", "iso", "epoch", "unix"}
_TRUTH = dict.fromkeys(("y", "yes", "true", "t", "on", "enabled", "1"), True)
_TRUTH |= dict.fromkeys(("n", "no", "false", "f", "off", "disabled", "0"), False)
_DIGIT_CODES = {"zip", "plz", "phone", "mobile", "pin", "ean", "isbn", "gtin", "barcode"}

_VERSION_WORDS = {"version", "ver", "v", "revision", "rev", "schema"}
_STAMP_WORDS = _VERSION_WORDS | {"format", "type"}
_STAMP_FILLERS = {"event", "payload", "data", "message", "spec", "class", "id", "url", "uri"}
_BARE_VERSION_NAMES = [["version"], ["ver"], ["v"], ["revision"], ["rev"], ["schema"], ["format"]]


def words(name: str) -> list[str]:
    """Split a name in any spelling into its words, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", name).lower())


@lru_cache(maxsize=4096)
def own_name(field: PayloadField) -> str:
    """Return the last name in a field's path, without markers such as that for a list's item."""
    return next((name for name in reversed(field.path) if name[:1] != "(" and words(name)), "")


def unit_words(name: str) -> list[str]:
    """Return a name's units. A short word is a unit only at the end: `wait_min` has one, and `min_price` has none."""
    name_words = words(name)
    if len(name_words) == 1 and len(name_words[0]) == 1:  # a field called `m` or `s` is just a letter
        return []
    return [word for word in name_words if word in UNITS and (len(word) > 3 or word == name_words[-1])]


@lru_cache(maxsize=4096)
def stem(name: str) -> frozenset[str]:
    """Return the words of a name that say what it is about, in the singular."""
    ignored = _FILLERS.union(unit_words(name))
    return frozenset(_SYNONYMS.get(word, word).removesuffix("s") for word in words(name) if word not in ignored)


@lru_cache(maxsize=65536)
def likeness(left: PayloadField, right: PayloadField) -> float:
    """Rate from 0 to 1 how alike two fields are named, with the objects that they lie in."""
    left_name = own_name(left)
    right_name = own_name(right)
    # A unit says nothing of the subject, unless it is a whole name, as in `range_min` and `range.min`.
    whole_names = {"".join(words(left_name)), "".join(words(right_name))} & UNITS
    left_own = stem(left_name) | whole_names.intersection(words(left_name))
    right_own = stem(right_name) | whole_names.intersection(words(right_name))

    left_all = left_own | _stems(left.path)
    right_all = right_own | _stems(right.path)
    shared = left_all & right_all
    if shared.isdisjoint(left_own | right_own):  # they share no more than a parent
        return 0
    return len(shared) / len(left_all | right_all)


def _stems(path: FieldPath) -> frozenset[str]:
    return frozenset[str]().union(*map(stem, path)) - {"key"}


def is_named_by(field: PayloadField, labels: frozenset[str]) -> bool:
    """Tell whether a field's name has one of these texts in it, as `home_phone` has `HOME`."""
    return any(stem(label) and stem(label) <= _stems(field.path) for label in labels)


def means_the_same(source: PayloadField, value: Any, target: PayloadField, other: Any) -> bool:
    """Tell whether a member of one field and a member of another are named alike."""
    if isinstance(value, bool) and isinstance(other, bool):
        return value is other and have_same_stem(source, target)
    if isinstance(value, bool):
        return _flag_means(source, value, target, other)
    if isinstance(other, bool):
        return _flag_means(target, other, source, value)
    return _in_one_spelling(value) == _in_one_spelling(other)


def have_same_stem(left: PayloadField, right: PayloadField) -> bool:
    """Tell whether the own names of two fields differ at most in units, fillers and synonyms."""
    return stem(own_name(left)) == stem(own_name(right))


def _flag_means(flag_field: PayloadField, flag: bool, member_field: PayloadField, member: Any) -> bool:
    """True means "yes" in a field of the same name. It also means its own name: `is_active` means "active"."""
    text = str(member).lower()
    if text in _TRUTH and have_same_stem(flag_field, member_field):
        return _TRUTH[text] is flag
    return flag and stem(own_name(flag_field)) == stem(text)


def _in_one_spelling(member: Any) -> str:
    """Spell a member so that `cancelled` equals `canceled`, and `authorised` equals `AUTHORIZED`."""
    letters = "".join(words(str(member))).replace("iz", "is")
    return re.sub(r"(?<=[a-z]{3})([a-z])\1", r"\1", letters)


def abbreviates(member: Any, other: Any) -> bool:
    """Tell whether the shorter of two members could stand for the longer, as `SHP` does for `shipped`."""
    if not (isinstance(member, str) and isinstance(other, str)):
        return False
    short, long = sorted(("".join(words(member)), "".join(words(other))), key=len)
    if not short:
        return False
    pattern = ".*?".join(short) if len(short) < 5 else short  # only a very short one may skip letters
    return bool(re.match(pattern, long))


class _MeasuredName(NamedTuple):
    """A field's name, read as an amount of one dimension."""

    units: list[str]  # those of this dimension
    subject: frozenset[str]  # the stem, without words such as `price` or `duration`
    names_dimension: bool  # by a unit, or by such a word
    has_foreign_unit: bool


def conversions(source: PayloadField, target: PayloadField, times: tuple[bool, bool], alone: bool) -> list[Conversion]:
    """List each conversion that the names of two fields allow, or none if the names do not say.

    `times` tells which side is a time. `alone` says that the target has replaced the source.
    """
    source_amount, source_per, source_base = _split_at_per(source)
    target_amount, target_per, target_base = _split_at_per(target)
    if not source_per and not target_per:
        return _unit_conversions(own_name(source), own_name(target), times, alone)
    if (source_amount, source_per) != (target_amount, target_per):
        return []

    # A price per gram is a thousandth of the price per kilogram, so the units convert the other way round.
    # The `x` gives both names a subject, without which a unit of one letter is not read as a unit.
    return conversions(PayloadField("", (f"x {target_base}",)), PayloadField("", (f"x {source_base}",)), times, alone)


def _split_at_per(field: PayloadField) -> tuple[str, str, str]:
    """Split a name such as `price_per_kg`, as `str.partition` does."""
    return f" {' '.join(words(own_name(field)))} ".partition(" per ")


def _unit_conversions(source_name: str, target_name: str, times: tuple[bool, bool], alone: bool) -> list[Conversion]:
    allowed: list[Conversion] = []
    dimensions = [TIME] if any(times) else DIMENSIONS
    for dimension in dimensions:
        source = _measured(source_name, dimension, is_time=times[0])
        target = _measured(target_name, dimension, is_time=times[1])
        if not _measure_the_same(source, target, alone):
            continue
        if _are_different_currencies(source.units, target.units):
            return []  # any exchange rate may be right
        allowed += dimension.conversions(source.units, target.units)
    return allowed


def _measured(name: str, dimension: Dimension, is_time: bool) -> _MeasuredName:
    all_units = unit_words(name)
    units = ["s"] if is_time else [unit for unit in all_units if unit in dimension.sizes]
    subject = stem(name) - stem(dimension.amount_words)
    return _MeasuredName(
        units,
        subject,
        names_dimension=bool(units) or subject != stem(name),
        has_foreign_unit=bool(all_units) and not units,
    )


def _measure_the_same(source: _MeasuredName, target: _MeasuredName, alone: bool) -> bool:
    """Tell whether two names stand for the same amount, and at least one of them says in which unit."""
    if not (source.units or target.units) or source.has_foreign_unit or target.has_foreign_unit:
        return False
    if source.subject == target.subject:
        return True
    # One name may say more than the other only if both name the dimension: `hours` may well have become `pay`.
    one_says_more = source.subject <= target.subject or target.subject <= source.subject
    return alone and one_says_more and source.names_dimension and target.names_dimension


def _are_different_currencies(source_units: list[str], target_units: list[str]) -> bool:
    first_units = source_units[:1] + target_units[:1]
    return len({CURRENCY_OF[unit] for unit in first_units if unit in CURRENCY_OF}) > 1


def is_money(field: PayloadField) -> bool:
    """Tell whether a field could hold money: its name has no other unit, and is not that of a position or a rate."""
    name = own_name(field)
    has_other_unit = any(unit not in MONEY.sizes for unit in unit_words(name))
    return not has_other_unit and stem(name).isdisjoint({"lat", "lon", "rate", "factor"})


def is_in_cents(field: PayloadField) -> bool:
    """Tell whether a field's name says that it holds cents."""
    return any(MONEY.sizes.get(unit) == 0.01 for unit in unit_words(own_name(field)))


def keeps_leading_zeros(field: PayloadField) -> bool:
    """Tell whether a field's name says that its digits are a code, and not a number."""
    return not stem(own_name(field)).isdisjoint(_DIGIT_CODES)


@lru_cache(maxsize=4096)
def names_a_version(field: PayloadField) -> bool:
    """Tell whether a field is named like an event's own version, such as `version` or `event_schema`."""
    telling_words = set(words(own_name(field))) - _STAMP_FILLERS
    return not field.repeats and bool(telling_words) and telling_words <= _STAMP_WORDS


@lru_cache(maxsize=4096)
def ends_like_a_version(field: PayloadField) -> bool:
    """Tell whether a field is named like a version of something, such as `apiVersion`."""
    return not field.repeats and not _VERSION_WORDS.isdisjoint(words(own_name(field))[-1:])


def names_a_schemas_version(field: PayloadField) -> bool:
    """Tell whether a field's name can only mean a stamp. A bare `version` may as well count an aggregate's events."""
    return names_a_version(field) and ends_like_a_version(field) and words(own_name(field)) not in _BARE_VERSION_NAMES


def is_stamp(field: PayloadField, value: Any, kind: Kind) -> bool:
    """Tell whether a value in a field is the version stamp of an event of this kind."""
    if not (names_a_version(field) or ends_like_a_version(field)):
        return False
    major = str(kind.version).partition(".")[0]
    return value == kind.type or any(found.partition(".")[0] == major for found in re.findall(VERSION, str(value)))
