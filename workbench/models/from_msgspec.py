"""The schema of a msgspec struct or a dataclass."""

import enum
from typing import Any

import msgspec
from msgspec import inspect

from workbench.models.limits import add_limits
from workbench.models.schemas import ANY_DECIMAL, POSITIONS, add_marks, default_from, finished, time_schema
from workbench.models.written import also_writes, combined_flags
from workbench.schemas.keywords import subschemas

_TIME_FORMATS = {inspect.DateTimeType: "date-time", inspect.TimeType: "time"}


def msgspec_schema(cls: type) -> dict[str, Any]:
    """Return the schema of a struct or a dataclass. A dataclass has its marks in its fields' `metadata`."""
    document = msgspec.json.schema(cls)
    definitions = document.get("$defs", {})
    for info in _reachable(inspect.type_info(cls)):
        if hasattr(info, "cls") and info.cls.__name__ in definitions:
            _complete(definitions[info.cls.__name__], info)
    return finished(document)


def _reachable(root: Any) -> list[Any]:
    infos = [root]
    for info in infos:
        infos += [inner for inner in _inner(info) if not any(inner is seen for seen in infos)]
    return infos


def _inner(info: Any) -> list[Any]:
    single = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    several = [*getattr(info, "types", ()), *getattr(info, "item_types", ())]
    return [*filter(None, single), *several, *(field.type for field in getattr(info, "fields", ()))]


def _complete(definition: dict[str, Any], info: Any) -> None:
    """Add what msgspec leaves out of the definition of one class."""
    if issubclass(info.cls, enum.Flag):
        also_writes(definition, combined_flags(info.cls))
    if "prefixItems" in definition:
        tag = [info.tag_field] if getattr(info, "tag_field", None) else []
        definition[POSITIONS] = [*tag, *(field.name for field in info.fields)]
    properties = definition.get("properties", {})
    for field in getattr(info, "fields", ()):
        if field.encode_name in properties:
            _describe_text(properties[field.encode_name], _parts(field.type))
            properties[field.encode_name] |= default_from(field.default_factory)
    if isinstance(info, inspect.DataclassType):
        add_marks(properties, info.cls)


def _parts(field_type: Any) -> list[Any]:
    """The types within a field's type, without those within other classes."""
    infos = [field_type]
    for info in infos:
        if not hasattr(info, "fields"):
            infos += _inner(info)
    return infos


def _describe_text(field: dict[str, Any], parts: list[Any]) -> None:
    """msgspec calls a time that may be naive a plain string, from which no real time would be generated."""
    times = [time_schema(_TIME_FORMATS[type(part)], part.tz) for part in parts if type(part) in _TIME_FORMATS]
    has_text = any(isinstance(part, inspect.StrType) for part in parts)
    for _, node in list(subschemas(field)):
        if node.get("format") == "decimal":
            del node["type"], node["format"]
            node |= ANY_DECIMAL
        elif times and not has_text and node.get("type") == "string" and node.keys().isdisjoint(("format", "enum")):
            del node["type"]
            node |= times[0]
            _allow_other_text(node, times)
    if any(isinstance(getattr(part, "key_type", None), inspect.IntType) for part in parts):
        add_limits(field, {"keys": "int"})


def _allow_other_text(node: dict[str, Any], times: list[dict[str, Any]]) -> None:
    """A tuple may hold bytes, or times of several sorts."""
    if "contentEncoding" in node:
        also_writes(node, {"type": "string"})
    for time in times:
        if time != times[0]:
            also_writes(node, time)
