"""What the schemas of pydantic models, msgspec structs and dataclasses have in common."""

import dataclasses
from contextlib import suppress
from typing import Any

import msgspec

from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.models.limits import record_unchecked_keywords
from workbench.models.patterns import portable
from workbench.models.written import add_written_forms
from workbench.schemas.keywords import members_of, subschemas
from workbench.schemas.schema import LATEST_DRAFT

# A file without this keyword has neither the forms that are only written, nor the limits.
FORMAT_KEYWORD = "x-model-format"
FORMAT = 2
POSITIONS = "x-positions"  # the names of the fields that an array holds, in their order

# These are exact, since inputs for steps are generated from them.
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|2000)"
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?"
_NAIVE = {"date-time": f"^(([1-9][0-9]{{3}}|0001)-{_DAY}|{_LEAP_YEAR}-02-29)[T ]{_CLOCK}$", "time": f"^{_CLOCK}$"}
_DECIMAL = {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?(E[-+][0-9]{1,2})?$"}
ANY_DECIMAL = {"anyOf": [_DECIMAL, {"type": "number"}]}


def time_schema(format: str, aware: bool | None) -> dict[str, Any]:
    """Return the schema of a time or a date with a time. If `aware` is None, the offset is optional."""
    naive = _NAIVE[format]
    if aware is False:
        return {"type": "string", "pattern": naive}
    offset = "(Z|[-+](0[0-9]|1[0-4]):[0-5][0-9])"
    if aware is None:
        offset += "?"
    # `str` writes a space before the time, which the format does not allow.
    by_pattern = {"type": "string", "pattern": f"{naive[:-1]}{offset}$"}
    return {"anyOf": [{"type": "string", "format": format}, by_pattern]}


def add_marks(properties: dict[str, Any], cls: Any) -> None:
    """Copy the marks from the `metadata` of a dataclass's fields."""
    for field in dataclasses.fields(cls):
        if "x-personal" in field.metadata and properties.get(field.name, False) is not False:
            properties[field.name]["x-personal"] = field.metadata["x-personal"]


def default_from(factory: Any) -> dict[str, Any]:
    """Return the `default` that a factory gives, if that is always the same collection, unlike an id or a time.

    Old events that lack a field get its default, so a change of the default must show in the schema.
    """
    value = factory() if callable(factory) else None
    with suppress(TypeError):
        if isinstance(value, list | dict | set) and value == factory():
            return {"default": msgspec.to_builtins(value, order="deterministic")}
    return {}


def finished(document: dict[str, Any]) -> dict[str, Any]:
    """Turn a library's schema into one that accepts all that the class writes, and records its limits."""
    document = _with_root_in_place(msgspec.json.decode(msgspec.json.encode(document)))
    for _, node in list(subschemas(document)):
        _tidy(node)
    record_unchecked_keywords(document)
    add_written_forms(document)
    for _, node in subschemas(document):
        node.pop("title", None)  # it repeats the name
    return document


def _with_root_in_place(document: dict[str, Any]) -> dict[str, Any]:
    definitions = document.pop("$defs", {})
    root = str(document.get("$ref", "")).rpartition("/")[2]
    if root and f'"#/$defs/{root}"'.encode() not in msgspec.json.encode(definitions):
        document = definitions.pop(root)
    if definitions:
        document["$defs"] = definitions
    return {"$schema": LATEST_DRAFT, FORMAT_KEYWORD: FORMAT, **document}


def _tidy(node: dict[str, Any]) -> None:
    node.pop("discriminator", None)
    _remove_forgotten(node)
    if str(node.get("format")).startswith("uuid"):  # no validator knows pydantic's `uuid4`
        node["format"] = "uuid"
    if "pattern" in node:
        node["pattern"] = portable(node["pattern"])


def _remove_forgotten(node: dict[str, Any]) -> None:
    """`Forgotten` is valid in any field anyway."""
    if isinstance(node.get("enum"), list) and len(node["enum"]) > 1:
        node["enum"] = [member for member in node["enum"] if member != FORGOTTEN_JSON]
    branches = [branch for branch in node.get("anyOf", ()) if members_of(branch) != [FORGOTTEN_JSON]]
    if len(branches) == 1:
        del node["anyOf"]
        node |= branches[0]
    elif branches:
        node["anyOf"] = branches
