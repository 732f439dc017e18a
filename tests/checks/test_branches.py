"""Which way a call goes, on whichever Python runs the tests."""

import pytest

from workbench.checks.branches import Tracer


def step(data):
    name = data.get("name") or "nobody"
    try:
        count = int(data["count"]) if data.get("count") is not None else 0
    except ValueError:
        count = -1
    return name, count, [tag for tag in data.get("tags", ()) if not tag.startswith("_")]


@pytest.mark.parametrize(
    ("data", "taken"),
    [
        ({}, {('data.get("name")', "false"), ('data.get("count")', "None")}),
        ({"name": "a", "count": 1}, {('data.get("name")', "true"), ('data.get("count")', "other than None")}),
        ({"count": "x"}, {('data.get("name")', "false"), ('data.get("count")', "other than None"), ("", "caught")}),
        (
            {"tags": ["_"]},
            {('data.get("name")', "false"), ('data.get("count")', "None"), ('tag.startswith("_")', "true")},
        ),
    ],
)
def test_each_condition_counts_on_its_own(data, taken):
    tracer = Tracer([step.__code__])
    for _ in range(30):  # Python rewrites code that runs often
        step(data)
    branches = tracer.taken_by(step, data)
    assert {(branch.condition, branch.outcome) for branch in branches} == taken
    assert branches < tracer.known
