"""The keywords of JSON Schema: which drafts know them, and which of them hold further schemas."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from workbench.json_values.paths import Path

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
    *("x-personal", "self", "example"),  # ours, Iglu's and OpenAPI's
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
    """The keywords that decide validity in a draft, which is given by its URI."""
    known: list[str] = []
    for name, added in _ADDED.items():
        known += added.split()
        if name in draft:
            break
    return frozenset(known)


def subschemas(document: Any, path: Path = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Every schema object in a document, without following `$ref`."""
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
