"""YAML as Ruby writes it, turned into JSON. No class is loaded: an object becomes its fields."""

import base64
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from decimal import Decimal, InvalidOperation
from typing import Any

import yaml

from workbench.json_values import codec

_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+(e[-+][0-9]+)?")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d)(\.\d+)? (Z|[-+]\d\d:\d\d)")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NOT_FINITE = (".nan", ".inf", "-.inf")
_BINARY = ("!binary", "tag:yaml.org,2002:binary")


class NoJsonForm(ValueError):
    """A document cannot become JSON. The text ends a sentence about the payload, and holds none of its values."""


def yaml_as_json(text: bytes) -> bytes:
    """Return one YAML document as JSON text. Raises `NoJsonForm`."""
    try:
        return codec.encode(_Document(text).read())
    except (yaml.YAMLError, StopIteration):
        raise NoJsonForm("is not valid YAML") from None
    except RecursionError:
        raise NoJsonForm(f"is nested deeper than the limit of {codec.MAX_NESTING} levels") from None


class _Document:
    """Builds values from the parser's events. PyYAML's own loader would read `y`, `12:30` and `1e3` unlike Ruby."""

    def __init__(self, text: bytes) -> None:
        self._events: Iterator[yaml.Event] = yaml.parse(text, Loader=yaml.CBaseLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}  # each value, with its size
        self._size = 0  # of the values so far, with aliases written out

    def read(self) -> Any:
        next(self._events)  # the stream's start
        next(self._events)  # the document's start
        value = self._value(next(self._events))
        next(self._events)  # the document's end
        if not isinstance(next(self._events), yaml.StreamEndEvent):
            raise NoJsonForm("holds several YAML documents")
        return value

    def _value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._repeat(event.anchor)

        size_before = self._size
        self._size += 1
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = list(self._values_until(yaml.SequenceEndEvent))
        elif event.tag == "!ruby/object:Set":
            value = self._members()
        else:
            value = _object(event.tag, self._fields())
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _repeat(self, anchor: str | None) -> Any:
        if anchor not in self._anchors:
            raise NoJsonForm("holds an object that contains itself")
        value, size = self._anchors[anchor]
        self._size += size
        if self._size > codec.MAX_PAYLOAD_BYTES:
            raise NoJsonForm(f"is larger than the limit of {codec.MAX_PAYLOAD_BYTES >> 20} MiB")
        return value

    def _values_until(self, end: type[yaml.Event]) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, end):
                return
            yield self._value(event)

    def _members(self) -> list[Any]:
        """A Set has one field, `hash`, whose keys are its members."""
        name = self._value(next(self._events))
        if name != "hash" or not isinstance(next(self._events), yaml.MappingStartEvent):
            raise NoJsonForm("holds a Set in an unknown form")
        keys_and_values = list(self._values_until(yaml.MappingEndEvent))
        if self._fields():
            raise NoJsonForm("holds a Set in an unknown form")
        return keys_and_values[::2]

    def _fields(self) -> dict[str, Any]:
        fields = {}
        keys_and_values = self._values_until(yaml.MappingEndEvent)
        for key in keys_and_values:
            name = key if isinstance(key, str) else codec.encode(key).decode()
            if name in fields:
                raise NoJsonForm("has two keys that are one in JSON, such as a symbol and a string of the same name")
            fields[name] = next(keys_and_values)
        return fields


def _scalar(event: yaml.ScalarEvent) -> Any:
    if event.tag in _BINARY:
        return _binary(event.value)
    if event.tag == "!ruby/object:BigDecimal":
        return _decimal(event.value)
    is_plain = event.implicit[0]
    if is_plain or event.tag == "!ruby/object:DateTime":
        return _plain(event.value)
    return event.value


def _plain(text: str) -> Any:
    """Ruby quotes each string that could be taken for something else."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text in _NOT_FINITE:
        raise NoJsonForm("holds NaN or infinity, which is not JSON")
    if text.startswith(":"):
        return text[1:]
    if _WHOLE.fullmatch(text):
        return int(text)
    if _FRACTION.fullmatch(text):
        return float(text)
    if found := _TIME.fullmatch(text):
        day, time, fraction, offset = found.groups(default="")
        return f"{day}T{time}{_without_empty_thousandths(fraction)}{offset}"
    return text


def _without_empty_thousandths(fraction: str) -> str:
    """Ruby always writes nine digits."""
    return re.sub(r"(000)+$", "", fraction).removesuffix(".")


def _binary(encoded: str) -> str:
    """Ruby marks text as binary that came from a socket or a file. Other bytes stay base64."""
    try:
        return base64.b64decode(encoded).decode()
    except ValueError:
        return "".join(encoded.split())


def _decimal(text: str) -> str:
    """`18:0.125e2` becomes "12.5", as in Rails's JSON."""
    try:
        number = Decimal(text.rpartition(":")[2])
    except InvalidOperation:
        raise NoJsonForm("holds a BigDecimal that is no number") from None
    return format(number, "f") if abs(number.adjusted()) < 1000 else str(number)


def _object(tag: str | None, fields: dict[str, Any]) -> Any:
    if tag == "!ruby/object:ActiveSupport::TimeWithZone" and {"utc", "time"} <= fields.keys():
        return _local_time(str(fields["utc"]), str(fields["time"]))
    return fields


def _local_time(utc: str, on_the_wall: str) -> str:
    """Rails keeps the local time as if it were UTC, so the two differ by the zone's offset."""
    offset = datetime.fromisoformat(on_the_wall) - datetime.fromisoformat(utc)
    if not offset:
        return utc
    return on_the_wall.removesuffix("Z") + timezone(offset).tzname(None).removeprefix("UTC")
