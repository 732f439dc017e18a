"""What a schema accepts, apart from how it is written."""

import json
from typing import Any

import jsonschema_rs

from workbench.checks.inline import inline
from workbench.json_values import codec
from workbench.schemas.keywords import subschemas
from workbench.schemas.schema import Schema

_UNORDERED = ("required", "enum", "type", "allOf", "anyOf", "oneOf")


def normalize(schema: Schema) -> Any:
    """Without annotations or `$ref`, and with all that has no order sorted."""
    document = json.loads(json.dumps(inline(schema), sort_keys=True))
    for _, node in reversed(list(subschemas(document))):
        for keyword in _UNORDERED:
            if isinstance(node.get(keyword), list):
                node[keyword].sort(key=json.dumps)
    return document


def accepts_the_same(schema: Schema, recorded: Any) -> bool:
    now, then = normalize(schema), json.loads(codec.encode(recorded))
    if json.dumps(now, sort_keys=True) == json.dumps(then, sort_keys=True):
        return True
    try:  # said in other words, such as `const` for an `enum` of one
        first, second = (jsonschema_rs.canonicalize(each, validate_formats=True, offline=True) for each in (now, then))
        return all(
            a.covers(b) is jsonschema_rs.canonical.Containment.YES for a, b in [(first, second), (second, first)]
        )
    except (ValueError, jsonschema_rs.canonical.CanonicalizationError):
        return False
