"""The schema of a pydantic model or dataclass."""

import enum
import re
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from workbench.models.limits import add_limits, record_limits
from workbench.models.patterns import with_flags
from workbench.models.schemas import ANY_DECIMAL, POSITIONS, add_marks, default_from, finished, time_schema
from workbench.models.written import WRITTEN, also_writes, combined_flags

_TEMPORAL = ("datetime", "date", "time", "timedelta")
_HAVE_LIMITS = (*_TEMPORAL, "decimal", "fraction", "uuid")
_NOT_FINITE = {"type": "string", "enum": ["NaN", "Infinity", "-Infinity"]}


def pydantic_schema(cls: type) -> dict[str, Any]:
    """Return the schema of a pydantic model or dataclass."""
    return finished(TypeAdapter(cls).json_schema(schema_generator=_Generator))


class _Generator(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> dict[str, Any]:
        node = super().generate_inner(schema)
        if self.mode == "serialization":
            return node
        if schema["type"] in _HAVE_LIMITS:
            record_limits(node, schema)
        if names := _tuple_fields(schema):
            self._owner(node, schema)[POSITIONS] = names
        for form in self._configured_forms(schema):
            also_writes(node, form)
        if _has_own_serializer(schema):
            also_writes(self._owner(node, schema), self._serialized(schema["serialization"].get("return_schema")))
        return node

    def _owner(self, node: dict[str, Any], schema: Any) -> dict[str, Any]:
        """What is said of a class holds wherever the class is used, so it belongs to the definition."""
        if "ref" in schema and "$ref" in node:
            return self.get_schema_from_definitions(node["$ref"]) or node
        return node

    def _configured_forms(self, schema: Any) -> list[dict[str, Any]]:
        """The forms that a model's configuration makes it write."""
        config = self._config.config_dict
        if schema["type"] in _TEMPORAL and config.get("ser_json_temporal", "iso8601") != "iso8601":
            return [{"type": "number"}]
        if schema["type"] == "timedelta" and config.get("ser_json_timedelta") == "float":
            return [{"type": "number"}]
        if schema["type"] == "float" and config.get("ser_json_inf_nan") == "strings":
            return [dict(_NOT_FINITE)]
        if schema["type"] == "decimal" and schema.get("allow_inf_nan"):
            return [dict(_NOT_FINITE)]
        return []

    def _serialized(self, returned: Any) -> dict[str, Any]:
        """The form of what a function returns. Without an annotation, that is anything."""
        if returned is None:
            return {}
        mode = self._mode
        self._mode = "serialization"
        try:
            return self.generate_inner(returned)
        finally:
            self._mode = mode

    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        return time_schema("date-time", _is_aware(schema))

    def time_schema(self, schema: Any) -> dict[str, Any]:
        return time_schema("time", _is_aware(schema))

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return dict(ANY_DECIMAL)

    def url_schema(self, schema: Any) -> dict[str, Any]:
        node = super().url_schema(schema)
        record_limits(node, schema)
        return node

    def multi_host_url_schema(self, schema: Any) -> dict[str, Any]:
        node = super().multi_host_url_schema(schema)
        record_limits(node, schema)
        return node

    def str_schema(self, schema: Any) -> dict[str, Any]:
        node = super().str_schema(schema)
        pattern = schema.get("pattern")
        if isinstance(pattern, re.Pattern) and with_flags(pattern) != pattern.pattern:
            also_writes(node, {**node, "pattern": with_flags(pattern)})
        record_limits(node, {"ascii_only": schema.get("ascii_only")})
        return node

    def bytes_schema(self, schema: Any) -> dict[str, Any]:
        node = super().bytes_schema(schema)
        if "minLength" in node or "maxLength" in node:  # they count bytes, and not the characters that are written
            also_writes(node, {"type": "string"})
        return node

    def enum_schema(self, schema: Any) -> dict[str, Any]:
        node = super().enum_schema(schema)
        if issubclass(schema["cls"], enum.Flag):
            also_writes(node, combined_flags(schema["cls"]))
        return node

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        node = super().dict_schema(schema)
        keys = schema.get("keys_schema", {}).get("type")
        if keys in ("int", "float", "bool", "decimal", "datetime", "time"):
            add_limits(node, {"keys": keys})
        return node

    def default_schema(self, schema: Any) -> dict[str, Any]:
        node = super().default_schema(schema)
        if schema.get("default_factory_takes_data"):
            return node
        return node | default_from(schema.get("default_factory"))

    def model_fields_schema(self, schema: Any) -> dict[str, Any]:
        node = _with_other_names(super().model_fields_schema(schema), schema["fields"])
        return self._with_computed_fields(node, schema)

    def dataclass_args_schema(self, schema: Any) -> dict[str, Any]:
        fields = {field["name"]: field for field in schema["fields"]}
        node = _with_other_names(super().dataclass_args_schema(schema), fields)
        return self._with_computed_fields(node, schema)

    def _with_computed_fields(self, node: dict[str, Any], schema: Any) -> dict[str, Any]:
        for field in schema.get("computed_fields", ()):
            name = field.get("alias", field["property_name"])
            node["properties"].setdefault(name, {**self._serialized(field), WRITTEN: True})
        return node

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        node = super().dataclass_schema(schema)
        add_marks(node.get("properties", {}), schema["cls"])
        return node


def _tuple_fields(schema: Any) -> list[str]:
    """The names of a NamedTuple's fields. Most versions of pydantic load one by a call of its class."""
    cls = schema.get("function") if schema["type"] == "call" else schema.get("cls")
    if isinstance(cls, type) and issubclass(cls, tuple):
        return list(getattr(cls, "_fields", ()))
    return []


def _is_aware(schema: Any) -> bool | None:
    if "tz_constraint" not in schema:
        return None
    return bool(schema["tz_constraint"] != "naive")


def _has_own_serializer(schema: Any) -> bool:
    """pydantic's own serializers write what it declares. So must a whole model's, unless a validator reads it back."""
    function = schema.get("serialization", {}).get("function")
    if function is None or str(getattr(function, "__module__", None)).partition(".")[0] in ("pydantic", "operator"):
        return False
    decorators = getattr(schema.get("cls"), "__pydantic_decorators__", None)
    if decorators is None or not decorators.model_serializers:
        return True
    return any(validator.info.mode != "after" for validator in decorators.model_validators.values())


def _with_other_names(node: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Declare each of a field's `AliasChoices`. Forbid its other names, under which no mark or step would find it."""
    properties = node["properties"]
    for name, field in fields.items():
        choices = _alias_choices(field.get("validation_alias") or name)
        if len(choices) > 1 and choices[0] in properties:
            _declare_alike(node, choices)
    for name, field in fields.items():
        for other in (name, field.get("serialization_alias") or name):
            properties.setdefault(other, False)
    return node


def _alias_choices(alias: Any) -> list[Any]:
    """List the keys under which a field is read. A path into a nested value is none."""
    if isinstance(alias, str):
        return [alias]
    return [path[0] for path in alias if isinstance(path, list) and len(path) == 1]


def _declare_alike(node: dict[str, Any], names: list[str]) -> None:
    """Give all names the schema of the first. If that is required, any of them will do."""
    node["properties"] |= dict.fromkeys(names, node["properties"][names[0]])
    if names[0] in node.get("required", ()):
        node["required"].remove(names[0])
        node.setdefault("allOf", []).append({"anyOf": [{"required": [name]} for name in names]})
