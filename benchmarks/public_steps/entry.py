"""The record that describes one step of the corpus, and helpers for schemas and sample data."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One step. A merge's `right`, `wrong` and `assume` take one positional payload for each source."""

    name: str
    origin: str
    action: str
    sources: dict
    targets: dict
    right: Callable
    assume: Callable | None = None
    down: Callable | None = None
    discards: tuple = ()
    narrows: tuple = ()
    event: Callable
    wrong: list


STR = {"type": "string"}
TEXT = {"type": "string", "minLength": 1}
INT = {"type": "integer"}
NUM = {"type": "number"}
BOOL = {"type": "boolean"}
NULL = {"type": "null"}
UUID = {"type": "string", "format": "uuid"}
DATE = {"type": "string", "format": "date"}
INSTANT = {"type": "string", "format": "date-time"}


def obj(required, optional=None, *, extra=False):
    """An object schema. With `extra`, it allows properties that it does not list."""
    schema = {"type": "object", "properties": {**required, **(optional or {})}, "required": list(required)}
    if not extra:
        schema["additionalProperties"] = False
    return schema


def arr(items, **limits):
    return {"type": "array", "items": items, **limits}


def map_of(values, **limits):
    return {"type": "object", "additionalProperties": values, **limits}


def enum(*members):
    return {"enum": list(members)}


def const(value):
    return {"const": value}


def integer(low, high=2**31 - 1):
    return {"type": "integer", "minimum": low, "maximum": high}


def number(low, high):
    return {"type": "number", "minimum": low, "maximum": high}


def pattern(regex):
    return {"type": "string", "pattern": regex}


def nullable(schema):
    if isinstance(schema.get("type"), str):
        return {**schema, "type": [schema["type"], "null"]}
    return {"anyOf": [schema, NULL]}


def without(payload, *keys):
    return {key: value for key, value in payload.items() if key not in keys}


def pick(payload, *keys):
    return {key: payload[key] for key in keys if key in payload}


def renamed(payload, names):
    return {names.get(key, key): value for key, value in payload.items()}


def flipped(names):
    return {new: old for old, new in names.items()}


def is_instant(text):
    """Whether the text is a real date and time with an offset, in a year that a live system could record."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return False
    return parsed.tzinfo is not None and 1970 <= parsed.year < 2200


WORDS = [
    "garden",
    "market",
    "winter",
    "jazz",
    "harbour",
    "report",
    "draft",
    "café",
    "studio",
    "night",
    "river",
    "north",
    "open",
    "family",
    "tour",
]


def uid(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def hexits(rng, count):
    return f"{rng.getrandbits(4 * count):0{count}x}"


def words(rng, low=1, high=4):
    return " ".join(rng.choices(WORDS, k=rng.randint(low, high)))


def moment(rng):
    start = datetime(2016, 1, 1, tzinfo=UTC)
    return start + timedelta(milliseconds=rng.randrange(8 * 365 * 86_400_000))


def zulu(when, timespec="seconds"):
    return when.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def maybe(rng, chance, **fields):
    """The fields, or nothing: spread the result into a payload to make them optional."""
    return fields if rng.random() < chance else {}


def weighted(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]
