import pytest
from msgspec.structs import replace

from workbench.json_values import codec
from workbench.privacy.marked_values import decode_for_editing, marked_values
from workbench.schemas.fields import Field
from workbench.schemas.references import Subschema

PLAIN = {"x-personal": True}
SCHEMAS = [
    {},
    PLAIN,
    {"x-personal": False, "properties": {"b": PLAIN}},
    {"x-personal": {"subject": "id"}},
    {"x-personal": {"purpose": "mail"}},
    {"properties": {"a": PLAIN, "b": PLAIN}},
    {"properties": {"a": {"properties": {"b": PLAIN}}}},
    {"x-personal": True, "properties": {"b": {"x-personal": {"subject": "id"}}}},
    {"items": PLAIN},
    {"additionalProperties": PLAIN},
    {"patternProperties": {"^b": PLAIN}},
    {"propertyNames": PLAIN},
    {"anyOf": [PLAIN, {"properties": {"b": PLAIN}}]},
]
VALUES = [None, "text", ["text"], {}, {"b": 1, "a": 2}, {"a": {"b": [1], "c": 2}, "id": "other"}]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_shortcut_finds_what_the_walk_finds(schema):
    def without_unmarked_objects(spots):
        # Under a pattern, each walk makes a field of its own.
        return [
            replace(spot, field=spot.field.schemas)
            for spot in spots
            if spot.personal or not isinstance(spot.value, dict)
        ]

    for root in (schema, {"properties": {"inner": schema, "name": PLAIN}}):
        field = Field([Subschema(root)])
        for payload in (*VALUES, *({"name": "Ada", "id": "7", "inner": value} for value in VALUES)):
            walked = field.walk(payload, "stream", "whole")
            found = marked_values(field, payload, "stream")
            assert without_unmarked_objects(found) == without_unmarked_objects(walked)


def test_editing_keeps_every_digit_and_refuses_what_decoding_refuses():
    text = b"[1.50,-0.0,1E2,0.1234567890123456789012,1e400,12345678901234567890123]"
    assert codec.encode(decode_for_editing(text)) == text
    with pytest.raises(ValueError, match="out of range"):
        decode_for_editing(b"[1e99999]")
