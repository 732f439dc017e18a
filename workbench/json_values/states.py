"""Comparing projection states, which hold any Python values, and converting them to JSON."""

import dataclasses
import enum
import math
import types
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from workbench.json_values.codec import FORGOTTEN, Number, decode, encode, exact_number, number_by_value

_ATOMS = frozenset({str, int, bool, bytes, type(None)})
_FLOATS = frozenset({float, Number})
# Each copies an instance of a subclass to the type itself, whatever methods the subclass overrides.
_TO_BASE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    Decimal: Decimal,
    list: list.copy,
    dict: dict.copy,
}
_BASES = tuple(_TO_BASE)
_JSON_SCALARS = (str, int, bool, Number, type(None))
_SCALAR_BASES = (str, int, float, bytes, Decimal)


def fingerprint(value: Any) -> str:
    """Return text that is equal exactly when two states are: `1`, `1.0` and `True` differ, key order does not.

    Raises TypeError for what has no value to compare, such as an open file, and RecursionError for a cycle.
    """
    kind = type(value)
    if kind in _ATOMS:
        return repr(value)
    # Atoms are written in place, since a call for each would take most of the time.
    if kind is dict:
        pairs = [
            f"{key!r}:{item!r}"
            if type(key) is str and type(item) in _ATOMS
            else f"{fingerprint(key)}:{fingerprint(item)}"
            for key, item in value.items()
        ]
        return "{" + ",".join(sorted(pairs)) + "}"
    if kind is list:
        return "[" + ",".join([repr(item) if type(item) in _ATOMS else fingerprint(item) for item in value]) + "]"
    if kind is tuple:
        return "(" + ",".join([fingerprint(item) for item in value]) + ")"
    if kind is Decimal:
        return "Decimal:" + number_by_value(str(value)).removesuffix(".0")
    if kind in _FLOATS:
        return "float:" + number_by_value(repr(value))
    return _fingerprint_of_object(value)


def _fingerprint_of_object(value: Any) -> str:
    """Return the fingerprint of FORGOTTEN, a set, a function, or an instance of any other class."""
    if value is FORGOTTEN:
        return repr(value)
    if isinstance(value, _BASES) and not isinstance(value, enum.Enum):
        attributes = value.__getstate__()
        return fingerprint(_base_value(value)) + (f"+{fingerprint(attributes)}" if attributes else "")
    if isinstance(value, set | frozenset):
        return "set(" + ",".join(sorted(map(fingerprint, value))) + ")"
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return f"<{value.__qualname__}>"

    # What pickle would save is all that an object holds, whatever its own `==` says.
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return f"<{reduced}>"
    factory, arguments, attributes, items, entries = (*reduced, None, None, None)[:5]
    parts = factory, arguments, attributes, list(items or ()), dict(entries or ())
    return "object(" + ",".join([fingerprint(part) for part in parts]) + ")"


def plain(value: Any) -> Any:
    """Convert a state to JSON values: objects become their attributes, sets sorted lists, Decimals exact numbers."""
    kind = type(value)
    if kind in _JSON_SCALARS or value is FORGOTTEN:
        return value
    if kind in (float, Decimal):
        return exact_number(str(value)) if math.isfinite(value) else str(value)
    if kind is list:
        return [plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, _SCALAR_BASES) and kind is not bytes:
        return plain(_base_value(value))
    if isinstance(value, Mapping):
        return {plain_key(key): plain(item) for key, item in value.items()}
    return _plain_object(value)


def _plain_object(value: Any) -> Any:
    """Convert what is neither a scalar nor a mapping."""
    if isinstance(value, Set):
        return sorted(map(plain, value), key=_order_in_set)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | timedelta):
        return msgspec.to_builtins(value)
    if isinstance(value, UUID | PurePath):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return plain(value._asdict()) if hasattr(value, "_asdict") else [plain(item) for item in value]
    return _plain_attributes(value)


def _order_in_set(item: Any) -> tuple[int, Any]:
    """Integers come first, by their values. The other items follow by their JSON text."""
    return (0, item) if type(item) is int else (1, encode(item))


def _plain_attributes(value: Any) -> Any:
    """Convert an instance of an unknown class to its attributes, or else to its items, or else to its text."""
    stored = object.__getstate__(value)  # with slots, a pair whose second has those that are set
    slots = [name for name in stored[1] if name[:2] != "__"] if isinstance(stored, tuple) else []
    names = [*getattr(value, "__dict__", ()), *slots]
    if not names and isinstance(value, Iterable):
        return [plain(item) for item in value]
    if not names and not hasattr(value, "__dict__"):
        return plain(str(value))
    return {name: plain(getattr(value, name)) for name in names}


def _base_value(value: Any) -> Any:
    return next(convert(value) for base, convert in _TO_BASE.items() if isinstance(value, base))


def as_json(value: Any) -> Any:
    """Return `plain(value)` as it would be read back from JSON text."""
    return decode(encode(plain(value)))


def plain_key(key: Any) -> str:
    """Return a state's key as text. A tuple is joined by `/`, like a stream key of several columns."""
    if type(key) is str:
        return key
    if isinstance(key, tuple):
        return "/".join(map(plain_key, key))
    key = plain(key)
    return key if isinstance(key, str) else encode(key).decode()
