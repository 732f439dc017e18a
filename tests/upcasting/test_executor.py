"""Every hop is checked, though a later step would mend or hide what an earlier one did."""

import pytest
from builder import load
from support import write
from upcasting.helpers import project_with, stream

from workbench.results.findings import Fault

COUNTED = {"type": "object", "properties": {"n": {"type": "integer"}}}
FIRST_STEPS = {
    "plain": "@upcast('A.v1', to='A.v2')\ndef one(data): return {}",
    "with context": "@upcast('A.v1', to='A.v2')\ndef one(data, context): return {}",
    "split": "@split('A.v1', into=['A.v2'])\ndef one(data): return [('A.v2', {})]",
}


def two_hops(root, first, second):
    steps = (
        f"from decimal import Decimal\nSHARED = []\n{first}\n@upcast('A.v2', to='A.v3')\ndef two(data): return {second}"
    )
    project_with(root, steps, "A.v1")
    write(root, {"schemas/A/v2.json": COUNTED, "schemas/A/v3.json": COUNTED})
    return load(root)


@pytest.mark.parametrize("first", FIRST_STEPS.values(), ids=FIRST_STEPS)
@pytest.mark.parametrize("hop", [1, 2])
@pytest.mark.parametrize(
    ("output", "code"),
    [
        ("{'n': 'one'}", "invalid-output"),
        ("{'x': (1, 2)}", "not-json"),
        ("{'x': Decimal('1.5')}", "not-json"),
        ("{'x': float('nan')}", "not-json"),
        ("{'x': {1: 2}}", "not-json"),
    ],
)
def test_the_output_of_each_hop_is_checked(tmp_path, first, hop, output, code):
    project = two_hops(tmp_path, first.format(output if hop == 1 else "{}"), output if hop == 2 else "{}")
    with pytest.raises(Fault, match=f"A.v{hop} -> ") as raised:
        list(project.upcast(stream(("A.v1", {}))))
    assert raised.value.code.name == code


def test_a_rename_is_checked_against_its_new_schema(tmp_path):
    project_with(tmp_path, "step = rename('A.v1', to='B.v1')", "A.v1")
    write(tmp_path, {"schemas/B/v1.json": COUNTED})
    with pytest.raises(Fault, match=r"invalid B\.v1"):
        list(load(tmp_path).upcast(stream(("A.v1", {"n": "one"}))))


@pytest.mark.parametrize("first", FIRST_STEPS.values(), ids=FIRST_STEPS)
def test_a_step_cannot_change_what_an_earlier_one_shares(tmp_path, first):
    project = two_hops(tmp_path, first.format("{'a': SHARED, 'b': SHARED}"), "data['a'].append(1) or data")
    assert [it.data for it in project.upcast(stream(("A.v1", {}), ("A.v1", {})))] == [{"a": [1], "b": []}] * 2
