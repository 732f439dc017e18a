"""Leaving out of a batch the fields that a step only passes on, so that judging costs what the step changes.

A top-level field is *passed on* if two things hold in every hop of the batch. Its text comes out as it went in. And the
step gives the same output when the field is *sealed*: replaced by a value that raises if any code looks at it.
Such a field has lost nothing, and has gone nowhere else.
"""

import operator
from collections import Counter, defaultdict
from itertools import repeat
from typing import Any

import msgspec

from workbench.checks.runner import Runner
from workbench.checks.values.batches import Payloads
from workbench.checks.values.lineage import Lineage
from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.codec import SEALED
from workbench.projections.programs import program_of
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

FieldTexts = dict[str, msgspec.Raw]  # an object, with each value still as JSON text

_MOST_FAILURES = 3  # for one step in one partition. Then it seems to look at all that it is given
_decode_objects = msgspec.json.Decoder(list[FieldTexts]).decode


class Trimmer:
    """Trims the batches of one partition."""

    def __init__(self) -> None:
        self._failures = Counter[Step]()
        self._changed = defaultdict[Step, set[str]](set)  # the fields that did not come out as they went in
        self._texts_made: list[bytes] = []  # by the latest step, which are often what the next was given
        self._made: list[FieldTexts] = []

    def trimmed(self, lineage: Lineage, hops: list[Hop]) -> Payloads | None:
        """Return the hops' payloads without the fields that are passed on, or None if that is shown of no field."""
        step = lineage.step
        if self._failures[step] >= _MOST_FAILURES:
            return None
        names = _candidates(lineage) - self._changed[step]
        if not names:
            return None
        try:
            given = self._given_in(hops)
            made = self._made_in(hops)
        except msgspec.ValidationError:  # a payload is not an object
            return None

        rest_given = list(map(dict.copy, given))
        rest_made = list(map(dict.copy, made))
        changed = {name for name in names if _popped(rest_given, name) != _popped(rest_made, name)}
        if changed:
            self._changed[step] |= changed
            return self.trimmed(lineage, hops)

        text_given = codec.encode(rest_given)
        values_made = codec.decode_quickly(codec.encode(rest_made))
        arguments = _sealed(given, codec.decode_quickly(text_given))  # the step may change these
        if not _gives(lineage.check, hops[0].row, arguments, _sealed(made, values_made)):
            self._failures[step] += 1
            return None
        return Payloads([codec.decode_quickly(text_given)], values_made, text_given, names)

    def _given_in(self, hops: list[Hop]) -> list[FieldTexts]:
        texts = [hop.given[0] for hop in hops]
        if texts == self._texts_made:
            return self._made
        return _decode_objects(codec.as_we_spell(texts))

    def _made_in(self, hops: list[Hop]) -> list[FieldTexts]:
        texts = [hop.parts[0][1] for hop in hops]
        self._made = _decode_objects(codec.as_array(texts))
        self._texts_made = texts
        return self._made


def _candidates(lineage: Lineage) -> frozenset[str]:
    """Name the declared top-level fields from which the lineage knows no way to another, and none from another."""
    step = lineage.step
    if step.action != "upcast" or step.takes_context or program_of(step.function):
        return frozenset()

    ways = [(source.path[:1], field.path[:1]) for field, target in lineage.targets.items() for source in target.sources]
    connected = {name for start, end in ways if start != end for name in (*start, *end)}
    return frozenset(lineage.shapes[0].fields) - connected


def _popped(objects: list[FieldTexts], name: str) -> list[Any]:
    return list(map(dict.pop, objects, repeat(name), repeat(None)))


def _sealed(objects: list[FieldTexts], rests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return objects with their keys in the same order, and SEALED for each value that is not in their rest."""
    all_sealed = map(dict.fromkeys, objects, repeat(SEALED))
    return list(map(operator.ior, all_sealed, rests))


def _gives(runner: Runner, row: Row, arguments: list[Any], expected: list[Any]) -> bool:
    """Call the step once more for each hop. If it gives what is expected, that also shows it to be repeatable."""
    function = runner.step.function
    assert function
    try:
        return runner.guard.call(row, lambda: list(map(function, arguments)) == expected)
    except (Exception, SystemExit):  # the step has looked at a sealed value, or moved one
        return False
