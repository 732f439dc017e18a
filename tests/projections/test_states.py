"""Comparing and exporting the states of projections."""

from collections import deque, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import builder
import pytest
from samples import ONE_TO_ONE
from support import codes

from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.json_values.paths import ABSENT
from workbench.json_values.states import fingerprint, plain


@dataclass
class Point:
    x: object


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


def test_states_are_compared_by_type_and_value():
    values = [1, 1.0, True, "1", Decimal(1), None, 0.0, -0.0, [1], (1,), {1}, {"__a": 1}, {"__a": 2}, date(2020, 1, 1)]
    values += [
        Point(1),
        Point(1.0),
        Slotted(1),
        Slotted(2),
        deque([1]),
        deque([2]),
        *codec.decode(b"[0.1, 0.10000000000000000001]"),
    ]
    assert len({fingerprint(value) for value in values}) == len(values)
    assert fingerprint({"a": {3, 8}, "b": Point(1.5)}) == fingerprint({"b": Point(codec.decode(b"1.50")), "a": {8, 3}})
    state = {"p": Point({2, 10}), (1, "k"): Slotted(Decimal("0.10")), "on": date(2020, 1, 1)}
    assert codec.encode(plain(state)) == b'{"p":{"x":[2,10]},"1/k":{"x":0.10},"on":"2020-01-01"}'
    assert list(explain_diff({"a": [1, 2, 3]}, {"a": [1, 3]})) == [(("a", 1), 2, ABSENT)]


def test_a_state_without_a_value_is_a_finding(tmp_path):
    projection = (
        "from workbench import Projection\np = Projection('p')\np.on('Paid')(lambda state, event: (x for x in ()))"
    )
    builder.make(tmp_path, {**ONE_TO_ONE, "projections/p.py": projection})
    assert codes(builder.verify(tmp_path)) == ["state-not-comparable"]


class Hidden:
    __slots__ = ("__cents",)

    def __init__(self):
        self.__cents = 1


def test_named_tuples_and_private_slots_keep_their_fields():
    assert plain([namedtuple("Total", "cents")(1), Hidden()]) == [{"cents": 1}, {"_Hidden__cents": 1}]


def odd(base):
    """Return a subclass whose text and sums say nothing about its value."""
    methods = dict.fromkeys(["__str__", "__repr__", "__add__", "__int__", "__float__"], lambda self, *_: self)
    return type("Odd", (base,), methods)


@pytest.mark.parametrize("value", ["text", 7, 1.5, b"\xff", Decimal("1.10"), [1], {"a": 1}], ids=repr)
def test_a_subclass_of_a_builtin_type_counts_by_its_value(value):
    instance = odd(type(value))(value)
    states = [{"a": [it], **({} if isinstance(it, list | dict) else {it: 1, (it,): 2})} for it in (value, instance)]
    assert codec.encode(plain(states[0])) == codec.encode(plain(states[1]))
    assert fingerprint(states[0]) == fingerprint(states[1])
    instance.unit = "EUR"
    assert fingerprint(instance) != fingerprint(value)


@pytest.mark.parametrize("value", [0.1 + 0.2, -0.0, 1e22, 1e-7, 100.0])
def test_a_float_in_a_state_is_written_as_its_repr(value):
    assert codec.encode(plain(value)).decode() == repr(value)
