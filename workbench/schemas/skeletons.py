"""The structure of payloads, without their values. Keys can be values too, as in a map by e-mail address."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, islice, repeat
from types import NoneType
from typing import Any

from workbench.json_values.codec import Number
from workbench.json_values.columns import ValueColumn

# A type's name, or (OBJECT, pairs of key and skeleton), (ARRAY, skeletons) or (TAGGED, pairs like an object's).
Skeleton = str | tuple[str, frozenset[Any]]
OBJECT, ARRAY, TAGGED = "object", "array", "tagged"
ANY_KEY = "*"

_SCALARS = {int: "integer", float: "number", Number: "number", bool: "boolean", NoneType: "null"}
_CLOCK = r"^[12][0-9]{3}-[01][0-9]-[0-3][0-9][T ][0-2][0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?$"
# Text that a step may parse. Without these, generated inputs would be nothing like the real ones.
FORMS: dict[str, dict[str, str]] = {
    "hex uuid": {"pattern": "^[0-9a-f]{32}$"},
    "decimal": {"pattern": r"^-?[0-9]{1,15}(\.[0-9]{1,12})?$"},
    "date-time": {"format": "date-time"},
    "local time": {"pattern": _CLOCK},
    "date": {"format": "date"},
    "uuid": {"format": "uuid"},
    "time": {"format": "time"},
    "ipv4": {"format": "ipv4"},
    "email": {"format": "email"},
    "uri": {"format": "uri"},
}
_MAY_HAVE_A_FORM = re.compile(r"-?\d|[\da-fA-F]{8}|https?://|[^@ ]{1,64}@").match
_FEW_VALUES = 6  # for so few, columns do not pay


@lru_cache(maxsize=1024)
def is_name(key: str) -> bool:
    """Tell whether a programmer would have written this key. In doubt it is data, which only loosens a schema."""
    plain = re.sub(r"(?i)(sha|md|base|iso|int|utf|crc|rfc)[_-]?\d+", "", key)
    return bool(re.fullmatch(r"[_$@#]*[^\W\d][\w:-]{0,63}|", plain)) and sum(map(str.isdigit, plain)) < 2 and bool(key)


@lru_cache(maxsize=1024)
def _may_be_name(key: str) -> bool:
    """Tell whether a key such as `batch number`, `http.status` or `p95` is a name if enough events have it."""
    return is_name(key) or (
        bool(re.fullmatch(r"[_$]*[^\W\d][\w .:/()%#-]{0,63}|\d[A-Za-z]\w{0,20}", key))
        and sum(map(str.isdigit, key)) < 4
    )


def skeleton(value: Any) -> Skeleton:
    """Return the structure of a JSON value, without its values."""
    kind = type(value)
    if kind is list:
        return ARRAY, frozenset(skeletons(value))
    if kind is not dict:
        return _form(value) if kind is str else _SCALARS[kind]
    if len(value) == 2 and "_data_" in value and type(tag := value.get("_type_")) is str and is_name(tag):
        data = value["_data_"]  # a rich value of the `eventsourcing` library: its tag is a name in the code
        return TAGGED, frozenset([(tag, skeleton(data))])
    return OBJECT, frozenset(
        [(key if _may_be_name(key) else ANY_KEY, _SCALARS.get(type(it)) or skeleton(it)) for key, it in value.items()]
    )


def skeletons(values: Sequence[Any]) -> list[Skeleton]:
    """Return the skeleton of each value. Many values with the same structure take little longer than one."""
    if len(values) < _FEW_VALUES:
        return list(map(skeleton, values))
    groups = ValueColumn.of(values).by_type()
    alike = [*(groups.pop(dict).by_keys().values() if dict in groups else ()), *groups.values()]
    if len(alike) == 1:
        return _skeletons_of_alike(alike[0])
    found: dict[int, Skeleton] = {}
    for column in alike:
        found.update(zip(column.owners, _skeletons_of_alike(column), strict=True))
    return [found[at] for at in range(len(values))]


def _skeletons_of_alike(column: ValueColumn) -> list[Skeleton]:
    """The values have one type, and the same keys. Find what else tells them apart, and look at one of each sort."""
    values, first = column.values, column.values[0]
    sorts: Iterable[Any] = ()
    if len(values) < _FEW_VALUES:
        return list(map(skeleton, values))
    if type(first) is str:
        sorts = values if not _have_one_form(set(values), _form(first)) else ()
    elif type(first) is list:
        items = skeletons(list(chain.from_iterable(values)))
        if not all(values) or items.count(items[0]) < len(items):
            sorts = map(frozenset, map(islice, repeat(iter(items)), map(len, values)))
    elif type(first) is dict:
        inner = [skeletons(it.values) for it in column.fields()]
        inner += [[str(it["_type_"]) for it in values]] if "_type_" in first else []
        sorts = zip(*(it for it in inner if it.count(it[0]) < len(it)), strict=True)
    if not (sorts := list(sorts)):
        return [skeleton(first)] * len(values)
    found = {sort: skeleton(value) for sort, value in dict(zip(sorts, values, strict=True)).items()}
    return list(map(found.__getitem__, sorts))


def _have_one_form(texts: set[str], form: str) -> bool:
    """In doubt, the answer is no. No text has two forms."""
    if form in ("string", "uri"):
        doubtful = filter(_has_any_form(), filter(_MAY_HAVE_A_FORM, texts)) if form == "string" else texts
        return all(_form(it) == form for it in doubtful)
    return all(map(_MAY_HAVE_A_FORM, texts)) and all(map(_form_tests()[form], texts))


def _form(text: str) -> str:
    if _MAY_HAVE_A_FORM(text) and _has_any_form()(text):
        for name, fits in _form_tests().items():
            if fits(text) and (name != "uri" or text[:4] == "http"):
                return name
    return "string"


@cache
def _form_tests() -> dict[str, Any]:
    return {name: _validator(rule) for name, rule in FORMS.items()}


@cache
def _has_any_form() -> Any:
    return _validator({"anyOf": list(FORMS.values())})


def _validator(rule: dict[str, Any]) -> Any:
    from jsonschema_rs import validator_for

    return validator_for(rule, validate_formats=True).is_valid
