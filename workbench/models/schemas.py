"""A class's JSON Schema, for which all that the class writes is valid. The libraries' own are stricter than that."""

import dataclasses
from contextlib import suppress
from typing import Any

import msgspec

from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.schemas.keywords import subschemas
from workbench.schemas.schema import LATEST_DRAFT

# These are exact, since inputs for steps are generated from them.
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|2000)"
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?"
_NAIVE = {"date-time": f"^(([1-9][0-9]{{3}}|0001)-{_DAY}|{_LEAP_YEAR}-02-29)[T ]{_CLOCK}$", "time": f"^{_CLOCK}$"}
_DECIMAL = {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?(E[-+][0-9]{1,2})?$"}
_ANY_DECIMAL = {"anyOf": [_DECIMAL, {"type": "number"}]}


def _time(format: str, aware: bool | None) -> dict[str, Any]:
    forms = {True: {"type": "string", "format": format}, False: {"type": "string", "pattern": _NAIVE[format]}}
    if aware is False:
        return forms[aware]
    # `str` writes a space before the time, which the format does not allow.
    offset = "(Z|[-+](0[0-9]|1[0-4]):[0-5][0-9])" + "?" * (aware is None)
    return {"anyOf": [forms[True], {"type": "string", "pattern": f"{_NAIVE[format][:-1]}{offset}$"}]}


def pydantic_schema(cls: type) -> dict[str, Any]:
    """Return the schema of a pydantic model or dataclass."""
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    def aware(schema: Any) -> bool | None:
        return schema["tz_constraint"] != "naive" if "tz_constraint" in schema else None

    class Generator(GenerateJsonSchema):
        def datetime_schema(self, schema: Any) -> dict[str, Any]:
            return _time("date-time", aware(schema))

        def time_schema(self, schema: Any) -> dict[str, Any]:
            return _time("time", aware(schema))

        def decimal_schema(self, schema: Any) -> dict[str, Any]:
            return dict(_ANY_DECIMAL)

        def default_schema(self, schema: Any) -> dict[str, Any]:
            factory = None if schema.get("default_factory_takes_data") else schema.get("default_factory")
            return super().default_schema(schema) | _default_from(factory)

        def model_fields_schema(self, schema: Any) -> dict[str, Any]:
            return _with_other_names(super().model_fields_schema(schema), schema["fields"])

        def dataclass_args_schema(self, schema: Any) -> dict[str, Any]:
            return _with_other_names(super().dataclass_args_schema(schema), {it["name"]: it for it in schema["fields"]})

        def dataclass_schema(self, schema: Any) -> dict[str, Any]:
            found = super().dataclass_schema(schema)
            _add_marks(found.get("properties", {}), schema["cls"])
            return found

    return _tidied(TypeAdapter(cls).json_schema(schema_generator=Generator))


def _with_other_names(node: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Declare each of a field's `AliasChoices`. Forbid its other names, under which no mark or step would find it."""
    properties = node["properties"]
    for name, field in fields.items():
        alias = field.get("validation_alias") or name
        choices = (
            [alias] if isinstance(alias, str) else [it[0] for it in alias if isinstance(it, list) and len(it) == 1]
        )
        if len(choices) > 1 and choices[0] in properties:
            properties |= dict.fromkeys(choices, properties[choices[0]])
            if choices[0] in node.get("required", ()):
                node["required"].remove(choices[0])
                node.setdefault("allOf", []).append({"anyOf": [{"required": [it]} for it in choices]})
    for name, field in fields.items():
        for other in (name, field.get("serialization_alias") or name):
            properties.setdefault(other, False)
    return node


def _add_marks(properties: dict[str, Any], cls: Any) -> None:
    for field in dataclasses.fields(cls):
        if "x-personal" in field.metadata and properties.get(field.name, False) is not False:
            properties[field.name]["x-personal"] = field.metadata["x-personal"]


def _default_from(factory: Any) -> dict[str, Any]:
    """Old events that lack a field get its default, so a change of that must show. An id or a time is none."""
    value = factory() if callable(factory) else None
    with suppress(TypeError):
        if isinstance(value, list | dict | set) and value == factory():
            return {"default": msgspec.to_builtins(value, order="deterministic")}
    return {}


def msgspec_schema(cls: type) -> dict[str, Any]:
    """Return the schema of a struct or a dataclass. A dataclass has its marks in its fields' `metadata`."""
    document = msgspec.json.schema(cls)
    infos: list[Any] = [msgspec.inspect.type_info(cls)]
    for info in infos:
        infos += [it for it in _inner(info) if not any(it is seen for seen in infos)]
        properties = document.get("$defs", {}).get(getattr(info, "cls", type).__name__, {}).get("properties", {})
        for field in (it for it in getattr(info, "fields", ()) if it.encode_name in properties):
            _loosen(properties[field.encode_name], field.type)
            properties[field.encode_name] |= _default_from(field.default_factory)
        if isinstance(info, msgspec.inspect.DataclassType):
            _add_marks(properties, info.cls)
    return _tidied(document)


def _inner(info: Any) -> list[Any]:
    single = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    several = [*getattr(info, "types", ()), *getattr(info, "item_types", ())]
    return [*filter(None, single), *several, *(it.type for it in getattr(info, "fields", ()))]


def _loosen(node: dict[str, Any], info: Any) -> None:
    """msgspec calls a time that may be naive a plain string, from which no real time would be generated."""
    infos = [info]
    for each in infos:
        infos += [] if hasattr(each, "fields") else _inner(each)
    formats = {msgspec.inspect.DateTimeType: "date-time", msgspec.inspect.TimeType: "time"}
    times = [_time(formats[type(it)], it.tz) for it in infos if type(it) in formats]
    has_text = any(isinstance(it, msgspec.inspect.StrType) for it in infos)
    for _, inner in list(subschemas(node)):
        if inner.get("format") == "decimal":
            del inner["type"], inner["format"]
            inner |= _ANY_DECIMAL
        elif times and not has_text and inner.get("type") == "string" and inner.keys().isdisjoint(("format", "enum")):
            del inner["type"]
            inner |= times[0]


def _tidied(document: dict[str, Any]) -> dict[str, Any]:
    """Without titles, which repeat the names, and without `Forgotten`, which is valid in any field anyway."""
    document = msgspec.json.decode(msgspec.json.encode(document))
    definitions, root = document.pop("$defs", {}), str(document.get("$ref", "")).rpartition("/")[2]
    if root and f'"#/$defs/{root}"'.encode() not in msgspec.json.encode(definitions):
        document = definitions.pop(root)
    document = {"$schema": LATEST_DRAFT, **document, **({"$defs": definitions} if definitions else {})}
    for _, node in list(subschemas(document)):
        for keyword in ("title", "discriminator"):
            node.pop(keyword, None)
        if isinstance(node.get("enum"), list) and len(node["enum"]) > 1:
            node["enum"] = [it for it in node["enum"] if it != FORGOTTEN_JSON]
        branches = [it for it in node.get("anyOf", ()) if [FORGOTTEN_JSON] not in (it.get("enum"), [it.get("const")])]
        if branches:
            del node["anyOf"]
            node |= branches[0] if len(branches) == 1 else {"anyOf": branches}
    return document
