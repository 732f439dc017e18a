"""Inferring a schema from payloads."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.json_values import codec
from workbench.schemas.inference import Outline
from workbench.schemas.schema import Schema
from workbench.schemas.skeletons import skeleton, skeletons

pytestmark = pytest.mark.slow

KEYS = st.sampled_from(["a", "b", "c", "d", "x@y.z", "12", "*", "", "_type_", "_data_"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.sampled_from(["tag", "1.5", "2024-02-30", "2024-01-01T00:00:00Z", "0" * 32])
TAGGED = st.fixed_dictionaries({"_type_": TEXTS, "_data_": TEXTS})
JSON = st.recursive(
    SCALARS | TEXTS | TAGGED, lambda it: st.lists(it, max_size=3) | st.dictionaries(KEYS, it), max_leaves=8
)


@settings(max_examples=300)
@given(st.lists(JSON, min_size=1, max_size=5))
def test_every_payload_is_valid_for_its_inferred_schema(payloads):
    texts, outline = [json.dumps(payload).encode() for payload in payloads], Outline()
    for text in texts:
        outline.add(skeleton(codec.decode(text)))
    schema = Schema(outline.settled().schema())
    assert all(map(schema.is_valid, texts))


def inferred(payloads):
    outline = Outline()
    for payload in payloads:
        outline.add(skeleton(payload))
    return outline.settled().schema()


@pytest.mark.parametrize("odd", ["batch number", "http.status", "p95", "a@example.com", "2024"])
def test_one_odd_key_hides_no_field(odd):
    schema = inferred({"site": "n", odd: 1, **({"reading": 1} if n % 10 == 0 else {})} for n in range(50))
    assert {"site", "reading"} <= schema["properties"].keys()
    assert (odd in schema["properties"]) == (odd[0] in "bhp")


def test_keys_that_are_data_stay_out_of_a_schema():
    schema = inferred({"by_owner": {"Ada King": 1, f"sku-{n}": 1}} for n in range(50))
    assert schema["properties"]["by_owner"] == {"type": "object", "additionalProperties": {"type": "integer"}}


@pytest.mark.parametrize(
    ("texts", "format"),
    [
        (["2022-05-01T09:30:00+02:00"], "date-time"),
        (["a@example.com", "b@example.org"], "email"),
        (["https://example.com/a"], "uri"),
        (["2022-05-01T09:30:00Z", "soon"], None),
    ],
)
def test_a_format_that_all_values_have_is_stated(texts, format):
    assert inferred({"a": text} for text in texts)["properties"]["a"].get("format") == format


@settings(max_examples=100)
@given(st.lists(JSON, min_size=1, max_size=4), st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=30))
def test_many_payloads_at_once_have_the_skeletons_of_each(values, picks):
    payloads = [{"a": values[one % len(values)], "b": values[other:]} for one, other in picks]
    assert skeletons(payloads) == list(map(skeleton, payloads))
