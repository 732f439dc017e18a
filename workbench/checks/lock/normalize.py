"""Normalizing a schema, so that the lock records what it accepts and not how it is written."""

import json
from typing import Any

from jsonschema_rs import canonicalize
from jsonschema_rs.canonical import CanonicalizationError, Containment

from workbench.json_values import codec
from workbench.schemas.keywords import subschemas
from workbench.schemas.sampling.inline import inline
from workbench.schemas.schema import Schema

_UNORDERED = ("required", "enum", "type", "allOf", "anyOf", "oneOf")


def normalize(schema: Schema) -> Any:
    """Return a schema's document without annotations or `$ref`, and with its unordered lists sorted."""
    document = json.loads(json.dumps(inline(schema), sort_keys=True))
    for _, node in reversed(list(subschemas(document))):
        for keyword in _UNORDERED:
            if isinstance(node.get(keyword), list):
                node[keyword].sort(key=json.dumps)
    return document


def accepts_the_same(schema: Schema, recorded: Any) -> bool:
    """Tell whether a schema accepts the same payloads as a normalized document from the lock."""
    now = normalize(schema)
    then = json.loads(codec.encode(recorded))
    if json.dumps(now, sort_keys=True) == json.dumps(then, sort_keys=True):
        return True
    try:  # said in other words, such as `const` for an `enum` of one
        first = canonicalize(now, validate_formats=True, offline=True)
        second = canonicalize(then, validate_formats=True, offline=True)
        return first.covers(second) is Containment.YES and second.covers(first) is Containment.YES
    except (ValueError, CanonicalizationError):
        return False
