"""Projection states hold any Python values. Here they are compared, and turned into JSON."""

import dataclasses
import enum
import math
import types
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from workbench.json_values.codec import FORGOTTEN, Number, decode, encode, exact_number, number_by_value

_ATOMS = frozenset({str, int, bool, bytes, type(None)})


def fingerprint(value: Any) -> str:
    """Text that is equal exactly when two states are: `1`, `1.0` and `True` differ, key order does not.

    Raises TypeError for what has no value to compare, such as an open file, and RecursionError for a cycle.
    """
    kind = type(value)
    if kind in _ATOMS or value is FORGOTTEN:
        return repr(value)
    if kind is dict:
        return "{" + ",".join(sorted([f"{fingerprint(k)}:{fingerprint(v)}" for k, v in value.items()])) + "}"
    if kind is list:
        return "[" + ",".join([fingerprint(item) for item in value]) + "]"
    if kind is tuple:
        return "(" + ",".join([fingerprint(item) for item in value]) + ")"
    if kind is float or kind is Number:
        return "float:" + number_by_value(repr(value))
    if kind is Decimal:
        return "Decimal:" + number_by_value(str(value)).removesuffix(".0")
    if isinstance(value, set | frozenset):
        return "set(" + ",".join(sorted(map(fingerprint, value))) + ")"
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return f"<{value.__qualname__}>"
    # What pickle would save is all that an object holds, whatever its own `==` says.
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return f"<{reduced}>"
    maker, arguments, attributes, items, pairs = (*reduced, None, None, None)[:5]
    return "object" + fingerprint((maker, arguments, attributes, list(items or ()), dict(pairs or ())))


def plain(value: Any) -> Any:
    """A state as JSON values: objects become their attributes, sets sorted lists, Decimals exact numbers."""
    if type(value) in (str, int, bool, Number) or value is None or value is FORGOTTEN:
        return value
    if isinstance(value, float | Decimal):
        return (
            exact_number(str(value + 0 if isinstance(value, float) else value)) if math.isfinite(value) else str(value)
        )
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, Mapping):
        return {plain_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(plain, value), key=lambda item: (0, item) if type(item) is int else (1, encode(item)))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | timedelta):
        return msgspec.to_builtins(value)
    if isinstance(value, str | UUID | PurePath):
        return str(value)
    if isinstance(value, int):
        return int(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return plain(value._asdict()) if hasattr(value, "_asdict") else [plain(item) for item in value]
    held = object.__getstate__(value)  # with slots, a pair whose second has those that are set
    slots = [name for name in held[1] if name[:2] != "__"] if isinstance(held, tuple) else []
    names = [*getattr(value, "__dict__", ()), *slots]
    if not names and isinstance(value, Iterable):
        return [plain(item) for item in value]
    if not names and not hasattr(value, "__dict__"):
        return str(value)
    return {name: plain(getattr(value, name)) for name in names}


def as_json(value: Any) -> Any:
    """`plain`, as it comes back from JSON text."""
    return decode(encode(plain(value)))


def plain_key(key: Any) -> str:
    """A state's key as text. A tuple is joined by `/`, like a stream key of several columns."""
    if type(key) is str:
        return key
    if isinstance(key, tuple):
        return "/".join(map(plain_key, key))
    key = plain(key)
    return key if isinstance(key, str) else encode(key).decode()
