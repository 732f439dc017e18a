"""The keywords of JSON Schema: which drafts know them, and which subschemas they hold."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.schemas.schema import Schema

MARK = "x-personal"
HOLDS_SCHEMAS_BY_NAME = {
    *("properties", "patternProperties", "dependencies", "dependentSchemas", "definitions", "$defs"),
}
HOLDS_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
REFERENCES = ("$ref", "$recursiveRef", "$dynamicRef")
ANNOTATIONS = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"),
    *("definitions", "$defs", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("contentEncoding", "contentMediaType", "contentSchema"),
    *(MARK, "self", "example"),  # ours, Iglu's and OpenAPI's
}
# What each draft added to the keywords that decide validity.
_ADDED = {
    "draft-04": """$ref type enum format multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength
        maxLength pattern items additionalItems minItems maxItems uniqueItems properties patternProperties
        additionalProperties required minProperties maxProperties dependencies allOf anyOf oneOf not""",
    "draft-06": "const contains propertyNames",
    "draft-07": "if then else",
    "2019-09": """$recursiveRef dependentRequired dependentSchemas minContains maxContains unevaluatedItems
        unevaluatedProperties""",
    "2020-12": "$dynamicRef prefixItems",
}
FORMATS = {
    *("date-time", "date", "time", "duration", "email", "idn-email", "hostname", "idn-hostname", "ipv4", "ipv6"),
    *("uri", "uri-reference", "iri", "iri-reference", "uuid", "uri-template", "regex"),
    *("json-pointer", "relative-json-pointer"),
}


@cache
def constraints(draft: str) -> frozenset[str]:
    """Return the keywords that decide validity in a draft, which is given by its URI."""
    known: list[str] = []
    for name, added in _ADDED.items():
        known += added.split()
        if name in draft:
            break
    return frozenset(known)


def subschemas(document: Any, path: Path = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield every schema object in a document, without following `$ref`."""
    if isinstance(document, list):
        for index, item in enumerate(document):
            yield from subschemas(item, (*path, index))
    elif isinstance(document, dict):
        yield path, document
        for keyword, value in document.items():
            if keyword in HOLDS_SCHEMAS:
                yield from subschemas(value, (*path, keyword))
            elif keyword in HOLDS_SCHEMAS_BY_NAME and isinstance(value, dict):
                for name, item in value.items():
                    yield from subschemas(item, (*path, keyword, name))


def under(node: dict[str, Any], key: str | int) -> list[Any]:
    """Return the subschemas that a schema object always applies to the value under a key or an index."""
    if isinstance(key, int):
        others = [node[name] for name in ("items", "additionalItems") if isinstance(node.get(name), dict | bool)]
        return prefix_items(node)[key : key + 1] or others

    found = [subschema for pattern, subschema in node.get("patternProperties", {}).items() if matches(pattern, key)]
    if key in node.get("properties", ()):
        found.append(node["properties"][key])
    if not found and "additionalProperties" in node:
        found.append(node["additionalProperties"])
    return found


def prefix_items(node: dict[str, Any]) -> list[Any]:
    """Return the subschemas of an array's first items, in any draft."""
    listed = node.get("prefixItems", node.get("items"))
    return listed if isinstance(listed, list) else []


def members_of(node: dict[str, Any]) -> list[Any] | None:
    """Return the values that `const` or `enum` allows, or None if there is neither."""
    return [node["const"]] if "const" in node else node.get("enum")


def matches(pattern: str, key: str) -> bool:
    """Ask the validator whether a key matches a pattern, since Python reads some patterns differently."""
    return _pattern(pattern).is_valid(codec.encode(key))


@cache
def _pattern(pattern: str) -> Schema:
    return Schema({"pattern": pattern})
