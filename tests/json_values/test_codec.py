"""Which values a payload can hold."""

import copy
import pickle

import msgspec
import pytest
from upcasting.helpers import project_with, stream

import workbench
from workbench import FORGOTTEN, Fault
from workbench.json_values import codec
from workbench.models.model import serialized


@pytest.mark.parametrize("use", [str, bool, len, hash, lambda it: it == "", lambda it: f"{it}", lambda it: it.upper()])
def test_a_forgotten_value_can_only_be_moved(use):
    assert copy.deepcopy(FORGOTTEN) is pickle.loads(pickle.dumps(FORGOTTEN)) is FORGOTTEN
    with pytest.raises(TypeError, match="forgotten"):
        use(FORGOTTEN)


@pytest.mark.parametrize(
    "body",
    [
        "return None",
        "return {'x': (1, 2)}",
        "return {'x': __import__('datetime').date(2020, 1, 1)}",
        "return {'x': __import__('decimal').Decimal(1)}",
        "return {'x': float('nan')}",
        "return {'x': {1: 2}}",
        "return {'x': {1}}",
        "return {'x': b'a'}",
        "return {'x': '\\ud800'}",
        "data['x'] = data; return data",
    ],
)
def test_what_would_not_be_stored_as_it_is_is_a_fault(tmp_path, body):
    steps = f'@upcast("A.v1", to="A.v2")\ndef step(data, context):\n    {body}'
    with pytest.raises(Fault) as raised:
        list(workbench.load(project_with(tmp_path, steps, "A.v1", "A.v2")).upcast(stream(("A.v1", {}))))
    assert (raised.value.code.name, raised.value.path) == ("not-json", ("x",) if "'x'" in body else ())


@pytest.mark.parametrize("number", ["1.5", "1.50", "1e2", "1E+2", "-0.0", "0.1234567890123456789", "1e400", "1e-7"])
@pytest.mark.parametrize("others", [0, 1000])
def test_a_number_keeps_its_spelling_among_any_others(number, others):
    text = f"[{'0.25, ' * others}{number}]".encode()
    assert codec.encode(codec.decode(text)) == text.replace(b" ", b"")


def test_a_model_carries_a_forgotten_value_and_stored_digits():
    model = msgspec.defstruct("Paid", ["who", "amount"])(FORGOTTEN, codec.decode(b"1.50"))
    assert codec.encode(serialized(model)) == b'{"who":"$wb:forgotten","amount":1.50}'
    assert serialized(model)["who"] is FORGOTTEN
