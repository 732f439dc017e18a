"""What the names of fields and of enum members say: which belong together, and in which units they are."""

import re
from functools import lru_cache
from typing import Any

from workbench.checks.values.leaves import PayloadField
from workbench.events import VERSION, Kind
from workbench.schemas.fields import FieldPath

_SYNONYMS = {
    word: words.split()[0]
    for words in (
        *("from source src origin sender payer", "to target dest destination dst recipient receiver payee"),
        *("first given forename", "last family surname", "start begin started starts since", "end ended ends until"),
        *("min minimum lower", "max maximum upper", "lat latitude", "lon lng longitude", "old previous prev before"),
        *("new next after", "quantity qty", "description desc", "number no num nr", "address addr", "url uri"),
        *("billing bill", "shipping ship delivery", "zip postcode zipcode postal", "phone tel telephone"),
    )
    for word in words.split()
}
_FILLERS = {"is", "has", "at", "in", "of", "on", "the", "utc", "iso", "epoch", "unix"}
_TRUTH = dict.fromkeys(("y", "yes", "true", "t", "on", "enabled", "1"), True)
_TRUTH |= dict.fromkeys(("n", "no", "false", "f", "off", "disabled", "0"), False)
_CURRENCIES = "euro euros eur dollar dollars usd gbp pounds chf francs major"
# Each family's units by size, and the words for an amount of it whose unit goes unsaid.
_FAMILIES: dict[str, tuple[dict[str, float], str]] = {
    "money": (
        {_CURRENCIES: 1, "cent cents pence pennies minor": 0.01, "mills": 0.001, "micros": 1e-6},
        "amount price total cost fee balance value sum money salary",
    ),
    "time": (
        {"ns nanos nanoseconds": 1e-9, "us micros microseconds": 1e-6, "ms millis milliseconds": 0.001}
        | {"s sec secs seconds": 1, "m min mins minutes": 60, "h hr hrs hours": 3600, "days": 86400, "weeks": 604800},
        "duration timeout ttl interval delay elapsed period time length",
    ),
    "length": (
        {"mm millimetres millimeters": 0.001, "cm centimetres centimeters": 0.01, "m metres meters": 1}
        | {"km kilometres kilometers": 1000, "inch inches": 0.0254, "ft feet": 0.3048, "mi miles": 1609.344},
        "distance length width height depth",
    ),
    "mass": (
        {"mg milligrams": 1e-6, "g gram grams": 0.001, "kg kilos kilograms": 1, "tonnes": 1000}
        | {"oz ounces": 0.028349523125, "lb lbs pounds": 0.45359237},
        "weight mass",
    ),
    "volume": ({"ml millilitres milliliters": 0.001, "cl": 0.01, "l litres liters": 1}, "volume capacity"),
    "data": ({"bits": 0.125, "bytes": 1, "kb kilobytes": 1e3, "mb megabytes": 1e6, "gb gigabytes": 1e9}, "size"),
    "binary data": (
        {"bytes": 1, "kb kib kilobytes": 2**10, "mb mib megabytes": 2**20, "gb gib gigabytes": 2**30},
        "size",
    ),
    "share": (
        {"ratio fraction": 1, "percent percentage pct": 0.01, "permille": 0.001, "bp bps basis": 1e-4},
        "rate points",
    ),
    "energy": ({"wh": 1, "kwh": 1e3, "mwh": 1e6}, "energy"),
    "temperature": ({"c celsius k kelvin": 1, "f fahrenheit": 5 / 9}, "temperature temp degrees"),
}
_ZEROS = {"c": 273.15, "celsius": 273.15, "f": 459.67 * 5 / 9, "fahrenheit": 459.67 * 5 / 9}  # in kelvin
_SIZES = {
    family: {word: size for names, size in units.items() for word in names.split()}
    for family, (units, _) in _FAMILIES.items()
}
_VERSION_WORDS = {"version", "ver", "v", "revision", "rev", "schema"}
_BARE_NAMES = [["version"], ["ver"], ["v"], ["revision"], ["rev"], ["schema"], ["format"]]
_UNITS = {word for sizes in _SIZES.values() for word in sizes}


def words(name: str) -> list[str]:
    """Split a name in any spelling into its words, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", name).lower())


@lru_cache(maxsize=4096)
def own_name(field: PayloadField) -> str:
    """Return the last real name in a field's path."""
    return next((name for name in reversed(field.path) if name[:1] != "(" and words(name)), "")


def unit_words(name: str) -> list[str]:
    """Return a name's units. A short word is one only at the end: `min_price` and `wait_min` differ."""
    found = words(name)
    return [it for it in found if it in _UNITS and (len(it) > 3 or it == found[-1]) and found != [it[0]]]


@lru_cache(maxsize=4096)
def stem(name: str) -> frozenset[str]:
    """Return the words of a name that say what it is about."""
    found = (_SYNONYMS.get(it, it) for it in words(name) if it not in _FILLERS and it not in unit_words(name))
    return frozenset(it.removesuffix("s") for it in found)


@lru_cache(maxsize=65536)
def likeness(left: PayloadField, right: PayloadField) -> float:
    """Rate from 0 to 1 how alike two fields are named, with the objects that they lie in."""
    # A unit says nothing of the subject, unless it is a whole name, as in `range_min` and `range.min`.
    whole_names = {"".join(words(own_name(field))) for field in (left, right)} & _UNITS
    own = [stem(own_name(field)) | whole_names.intersection(words(own_name(field))) for field in (left, right)]
    ours = own[0] | _stems(left.path)
    theirs = own[1] | _stems(right.path)
    shared = ours & theirs
    if shared.isdisjoint(own[0] | own[1]):  # they share no more than a parent
        return 0
    return len(shared) / len(ours | theirs)


def _stems(path: FieldPath) -> frozenset[str]:
    return frozenset[str]().union(*map(stem, path)) - {"key"}


def is_named_by(field: PayloadField, labels: frozenset[str]) -> bool:
    """Tell whether a field's name has one of these texts in it, as `home_phone` has `HOME`."""
    return any(stem(label) and stem(label) <= _stems(field.path) for label in labels)


def means_the_same(source: PayloadField, value: Any, target: PayloadField, other: Any) -> bool:
    """Tell whether two members are named alike. True is named like its field, as in `is_active` and "active"."""
    if isinstance(value, bool) and isinstance(other, bool):
        return value is other and stem(own_name(source)) == stem(own_name(target))
    if isinstance(other, bool):
        return means_the_same(target, other, source, value)
    if isinstance(value, bool):
        name, text = stem(own_name(source)), str(other).lower()
        return (
            _TRUTH.get(text) is value
            if name == stem(own_name(target)) and text in _TRUTH
            else value and name == stem(text)
        )
    # `cancelled` is `canceled`, and `authorised` is `authorized`.
    ours, theirs = (
        re.sub(r"(?<=[a-z]{3})([a-z])\1", r"\1", "".join(words(str(it))).replace("iz", "is")) for it in (value, other)
    )
    return ours == theirs


def abbreviates(short: Any, long: Any) -> bool:
    """Tell whether a member such as `P` or `SHP` could stand for another."""
    if not (isinstance(short, str) and isinstance(long, str)):
        return False
    short, long = sorted(("".join(words(short)), "".join(words(long))), key=len)
    return bool(short and re.match(".*?".join(short[:4]) if len(short) < 5 else short, long))


def conversions(
    source: PayloadField, target: PayloadField, times: tuple[bool, bool], alone: bool
) -> list[tuple[float, float]]:
    """List each factor and offset that two names allow, or none if they do not say.

    `times` tells which side is a time. `alone` says that the target has replaced the source.
    """
    names = own_name(source), own_name(target)
    ours, theirs = (f" {' '.join(words(name))} ".partition(" per ") for name in names)
    if ours[1] or theirs[1]:  # a price per gram is a thousandth of that per kilogram
        per = [PayloadField("", (f"x {it[2]}",)) for it in (theirs, ours)]
        return conversions(per[0], per[1], times, alone) if ours[:2] == theirs[:2] else []
    found: list[tuple[float, float]] = []
    for family, sizes in _SIZES.items():
        units = [
            ["s"] if time else [it for it in unit_words(name) if it in sizes]
            for name, time in zip(names, times, strict=True)
        ]
        stems = [stem(name) - stem(_FAMILIES[family][1]) for name in names]
        # Unless both sides have a unit, or a word such as `price`, `hours` may well have become `pay`.
        said = all(own or stems[at] != stem(names[at]) for at, own in enumerate(units))
        nested = alone and said and (stems[0] <= stems[1] or stems[1] <= stems[0])
        other_unit = any(unit_words(name) and not own for name, own in zip(names, units, strict=True))
        if not any(units) or other_unit or (any(times) and family != "time") or not (stems[0] == stems[1] or nested):
            continue
        if len({it[0][:3] for it in units if it and it[0] in _CURRENCIES.split()}) > 1:
            return []  # an exchange rate
        before, after = ([min(own, key=sizes.__getitem__)] if own else list(sizes) for own in units)
        zeros = _ZEROS if family == "temperature" else {}
        found += [(sizes[a] / sizes[b], (zeros.get(a, 0) - zeros.get(b, 0)) / sizes[b]) for a in before for b in after]
    return found


def is_money(field: PayloadField) -> bool:
    """Tell whether a field could hold money: its name has no other unit, and is not that of a position or a rate."""
    name = own_name(field)
    other = any(it not in _SIZES["money"] for it in unit_words(name))
    return not other and stem(name).isdisjoint({"lat", "lon", "rate", "factor"})


def is_in_cents(field: PayloadField) -> bool:
    """Tell whether a field's name says that it holds cents."""
    return any(_SIZES["money"].get(it) == 0.01 for it in unit_words(own_name(field)))


def keeps_leading_zeros(field: PayloadField) -> bool:
    """Tell whether a field's name says that its digits are a code."""
    return not stem(own_name(field)).isdisjoint(
        {"zip", "plz", "phone", "mobile", "pin", "ean", "isbn", "gtin", "barcode"}
    )


@lru_cache(maxsize=4096)
def names_a_version(field: PayloadField) -> bool:
    """Tell whether a field is named like an event's own version."""
    found = set(words(own_name(field))) - {"event", "payload", "data", "message", "spec", "class", "id", "url", "uri"}
    return (
        not field.repeats
        and bool(found)
        and found <= {"schema", "version", "v", "ver", "revision", "rev", "format", "type"}
    )


@lru_cache(maxsize=4096)
def ends_like_a_version(field: PayloadField) -> bool:
    """Tell whether a field is named like a version of something, such as `apiVersion`."""
    return not field.repeats and not _VERSION_WORDS.isdisjoint(words(own_name(field))[-1:])


def names_a_schemas_version(field: PayloadField) -> bool:
    """Tell whether a field's name leaves no doubt. A bare `version` may as well count an aggregate's events."""
    return names_a_version(field) and ends_like_a_version(field) and words(own_name(field)) not in _BARE_NAMES


def is_stamp(field: PayloadField, value: Any, kind: Kind) -> bool:
    """Tell whether a value in a field is the version stamp of an event of this kind."""
    if not (names_a_version(field) or ends_like_a_version(field)):
        return False
    major = str(kind.version).partition(".")[0]
    return value == kind.type or any(found.partition(".")[0] == major for found in re.findall(VERSION, str(value)))
