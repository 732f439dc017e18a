"""Which rule is named when no branch of a union fits."""

import json

import pytest
from support import closed

from workbench.schemas.schema import Schema

CARD = closed(kind={"const": "card"}, digits="integer")
CASH = closed(kind={"const": "cash"}, till="string")


@pytest.mark.parametrize(
    ("branches", "value", "path", "rule"),
    [
        ([CARD, {"type": "null"}], {"kind": "card"}, ("by", "digits"), "'digits' is required"),
        ([CARD, CASH], {"kind": "cash", "till": 1}, ("by", "till"), "'by.till' fails `type`"),
        ([{"type": "string", "maxLength": 1}, {"type": "null"}], "ab", ("by",), "'by' fails `maxLength`"),
        ([{"type": "string"}, {"type": "null"}], 1, ("by",), "'by' fails `anyOf`"),
    ],
)
def test_the_closest_branch_is_blamed(branches, value, path, rule):
    schema = Schema(closed(by={"anyOf": branches}))
    assert schema.violation(json.dumps({"by": value}).encode()) == (path, rule)
