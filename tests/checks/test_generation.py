import subprocess
import sys
import tempfile
from pathlib import Path

import jsonschema_rs
import pytest
from support import closed, write

from workbench.checks.compatibility import compatibility
from workbench.schemas.sampling.payloads import chosen_payloads, varied_payloads
from workbench.schemas.sampling.strategies import random_payloads
from workbench.schemas.schema import Schema

DRAFT4 = "http://json-schema.org/draft-04/schema#"
WEB = {
    f"d{n}": {"type": "object", "properties": {f"p{m}": {"$ref": f"#/$defs/d{m}"} for m in range(9)}} for n in range(9)
}
AWKWARD = {
    "prefixItems": closed(
        a={"type": "array", "prefixItems": [{"type": "integer"}, {"format": "uuid"}], "items": False}
    ),
    "digits": closed(a={"type": "string", "pattern": r"^\d{3}-\w+$", "minLength": 30}),
    "letters": closed(a={"type": "string", "pattern": r"^\p{Lu}[\p{L}ü]+-\d$"}),
    "cents": closed(a={"type": "number", "multipleOf": 0.01, "exclusiveMinimum": 0, "exclusiveMaximum": 0.05}),
    "narrow": closed(a={"type": "number", "exclusiveMinimum": 0.0001, "exclusiveMaximum": 0.0002}),
    "unevaluated": {"allOf": [{"properties": {"a": {"type": "integer"}}}], "unevaluatedProperties": False},
    "dependent": {"properties": {"a": {}, "b": {}}, "dependentRequired": {"a": ["b"]}},
    "either": {"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "condition": {
        **closed(k={"enum": [1, 2]}, a="integer"),
        "if": closed(k={"const": 1}, a={}),
        "then": closed(k={}, a={"const": 99}),
    },
    "contains": closed(a={"type": "array", "items": {"type": "integer"}, "contains": {"const": 42}, "minItems": 4}),
    "unique": closed(a={"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 3}),
    "map": {"patternProperties": {"^n_[a-z]$": {"type": "integer"}}, "additionalProperties": False, "minProperties": 2},
    "not": closed(a={"type": "string", "not": {"enum": ["text", ""]}}),
    "draft 4": {"$schema": DRAFT4, **closed(a={"minimum": 0, "exclusiveMinimum": True}, b={"items": [{"enum": [1]}]})},
    "definitions that all refer to each other": {"$ref": "#/$defs/d0", "$defs": WEB},
}


def generated(document):
    schema = Schema(document)
    return chosen_payloads(schema) + varied_payloads(schema)


@pytest.mark.parametrize("document", AWKWARD.values(), ids=AWKWARD)
def test_awkward_schemas_get_several_inputs_and_all_are_valid(document):
    payloads = generated(document) + random_payloads(Schema(document), 10, 0)
    assert len(set(map(repr, payloads))) > 1
    assert all(map(jsonschema_rs.validator_for(document, validate_formats=True).is_valid, payloads))


def test_inputs_reach_every_corner():
    fields = {
        "text": {"type": ["string", "null"], "maxLength": 64},
        "count": {"type": "integer", "minimum": -3, "exclusiveMaximum": 900},
        "member": {"enum": list(range(100))},
        "union": {"anyOf": [{"type": "boolean"}, closed(a="integer"), {"type": "array"}]},
    }
    payloads = generated({**closed(**fields), "required": []})
    seen = {name: [payload.get(name, ...) for payload in payloads] for name in fields}
    assert {..., None, ""} <= set(seen["text"])
    assert any(isinstance(text, str) and not text.isascii() for text in seen["text"])
    assert max(len(text) for text in seen["text"] if isinstance(text, str)) == 64
    assert {-3, 0, 899} <= set(seen["count"])
    assert set(range(100)) <= set(seen["member"])
    assert {bool, dict, list} <= set(map(type, seen["union"]))


def test_recursion_goes_to_a_bounded_depth():
    def depth(node):
        return 1 + depth(node["next"]) if "next" in node else 1

    assert set(map(depth, generated({**closed(next={"$ref": "#"}), "required": []}))) == {1, 2, 3}


def test_a_version_is_judged_against_every_earlier_one(folder):
    folder.write(
        {
            "schemas/A/v1.json": closed(n="string"),
            "schemas/A/v2.json": closed(n="integer"),
            "schemas/A/v3.json": closed(n="number"),
        }
    )
    verdicts = [
        (pair["old"], pair["verdict"], pair["proof"]) for pair in folder.check_upcasters().details["compatibility"]
    ]
    assert verdicts == [("A.v1", "not compatible", {"n": ""}), ("A.v2", "compatible", None)]


def test_compatibility_across_drafts_and_in_recursion():
    def chain(type):
        return Schema({**closed(n=type, next={"$ref": "#"}), "required": ["n"]})

    assert (
        compatibility(Schema({"$schema": DRAFT4, **closed(n="integer")}), Schema(closed(n="number"))).answer
        == "compatible"
    )
    assert compatibility(chain("number"), chain("integer")).answer == "not compatible"
    assert compatibility(chain("integer"), chain("number")).answer != "not compatible"


def test_what_cannot_be_proved_is_undecided():
    old, new = (Schema(closed(s={"type": "string", "pattern": it})) for it in (r"^(a)\1$", r"^(?=a)a+$"))
    assert compatibility(old, new).answer == "undecided"


@pytest.mark.slow
def test_what_is_drawn_does_not_depend_on_what_is_imported():
    script = """
        import sys
        from hypothesis import strategies
        from workbench.schemas.sampling.drawing import draw
        if sys.argv[1:]:
            import literals
        print(draw(strategies.integers(), 300))
    """
    with tempfile.TemporaryDirectory() as folder:  # Hypothesis passes over a folder that is named like a test
        write(Path(folder), {"draw.py": script, "literals.py": f"NUMBERS = {list(range(7001, 7100))}"})
        command = [sys.executable, "draw.py"]
        alone = subprocess.check_output(command, cwd=folder)
        assert subprocess.check_output([*command, "with literals"], cwd=folder) == alone
