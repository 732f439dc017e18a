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
OBJECT = "object"
ARRAY = "array"
TAGGED = "tagged"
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
    if len(value) == 2 and "_data_" in value:
        tag = value.get("_type_")  # a rich value of the `eventsourcing` library: its tag is a name in the code
        if type(tag) is str and is_name(tag):
            return TAGGED, frozenset([(tag, skeleton(value["_data_"]))])
    pairs = [
        (key if _may_be_name(key) else ANY_KEY, _SCALARS.get(type(item)) or skeleton(item))
        for key, item in value.items()
    ]
    return OBJECT, frozenset(pairs)


def skeletons(values: Sequence[Any]) -> list[Skeleton]:
    """Return the skeleton of each value. Many values with the same structure take little longer than one."""
    if len(values) < _FEW_VALUES:
        return list(map(skeleton, values))
    groups = ValueColumn.of(values).by_type()
    objects = groups.pop(dict).by_keys() if dict in groups else {}
    alike = [*objects.values(), *groups.values()]
    if len(alike) == 1:
        return _skeletons_of_alike(alike[0])
    found: dict[int, Skeleton] = {}
    for column in alike:
        found.update(zip(column.owners, _skeletons_of_alike(column), strict=True))
    return [found[index] for index in range(len(values))]


def _skeletons_of_alike(column: ValueColumn) -> list[Skeleton]:
    """Return the skeletons of values with one type and the same keys, looking at one value of each variety."""
    values = column.values
    if len(values) < _FEW_VALUES:
        return list(map(skeleton, values))
    varieties = list(_varieties(column))
    if not varieties:
        return [skeleton(values[0])] * len(values)
    examples = dict(zip(varieties, values, strict=True))
    found = {variety: skeleton(value) for variety, value in examples.items()}
    return list(map(found.__getitem__, varieties))


def _varieties(column: ValueColumn) -> Iterable[Any]:
    """Give each value a key that only values with its skeleton share. Gives no keys if all have one skeleton."""
    values = column.values
    first = values[0]
    if type(first) is str:
        return () if _have_one_form(set(values), _form(first)) else values
    if type(first) is list:
        return _varieties_of_arrays(values)
    if type(first) is dict:
        return _varieties_of_objects(column)
    return ()


def _varieties_of_arrays(arrays: Sequence[list[Any]]) -> Iterable[Any]:
    items = skeletons(list(chain.from_iterable(arrays)))
    if all(arrays) and not _differ(items):
        return ()
    # Each array takes as many skeletons from the one iterator as it has items.
    return map(frozenset, map(islice, repeat(iter(items)), map(len, arrays)))


def _varieties_of_objects(objects: ValueColumn) -> Iterable[Any]:
    by_field = [skeletons(field.values) for field in objects.fields()]
    if "_type_" in objects.values[0]:
        by_field.append([str(value["_type_"]) for value in objects.values])
    return zip(*filter(_differ, by_field), strict=True)


def _differ(found: list[Skeleton]) -> bool:
    return found.count(found[0]) < len(found)


def _have_one_form(texts: set[str], form: str) -> bool:
    """Tell whether all texts have this form. In doubt, the answer is no. No text has two forms."""
    if form in ("string", "uri"):
        doubtful = filter(_has_any_form(), filter(_MAY_HAVE_A_FORM, texts)) if form == "string" else texts
        return all(_form(text) == form for text in doubtful)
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
