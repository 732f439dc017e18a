"""Proving that a value is lost.

A value that is missing from the output may have gone elsewhere, as a sign goes into a `direction`. So a loss needs a
*twin*: another input, which differs in that one value and gives the same output. If "Ada" and "ada" both give "ada",
the letter case is lost. A *lookalike* is a value that is worth trying for a twin.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

from workbench.checks.runner import Case
from workbench.checks.values.alternatives import similar, with_another_character
from workbench.checks.values.leaves import Leaf, is_empty
from workbench.checks.values.lineage import Flow, HopValues, Lineage
from workbench.checks.values.quantities import Quantity, is_identical, quantity, written_like
from workbench.checks.values.relations import COPY, PART, Linear
from workbench.json_values.paths import ABSENT

PROOFS_TRIED = 3  # for each field of a hop
LinkedOutputs = list[tuple[Flow, Any]]  # output values, each with the link that leads to its field


def find_twin(lineage: Lineage, hop: HopValues, leaf: Leaf, value: Any) -> Case | None:
    """Return a hop's input with another value in one leaf, if that gives the same output."""
    if is_identical(value, leaf.value):
        return None
    result = lineage.run(hop.case, leaf, value)
    if not result:
        return None
    case, outcome = result
    return case if outcome.fingerprint == hop.outcome.fingerprint else None


def first_twin(lineage: Lineage, hop: HopValues, leaf: Leaf, values: Iterable[Any]) -> Case | None:
    """Return the twin of the first value that makes one."""
    for value in values:
        if twin := find_twin(lineage, hop, leaf, value):
            return twin
    return None


def similar_twin(lineage: Lineage, hop: HopValues, leaf: Leaf) -> Case | None:
    """Return a twin with any other value of the same form."""
    others = [other for other in similar(leaf.value) if not is_same_moment(leaf.value, other)]
    return first_twin(lineage, hop, leaf, others)


def is_same_moment(value: Any, other: Any) -> bool:
    """Tell whether a time is only spelt in another way. Giving the same output for both loses nothing."""
    ours = quantity(value)
    theirs = quantity(other)
    return bool(ours and theirs and ours.amount == theirs.amount and ours.reading != "number")


def lookalikes(value: Any, outputs: LinkedOutputs) -> Iterator[Any]:
    """Yield values that a step might not tell from this one, the likeliest first."""
    for link, output in outputs:
        yield from _inputs_that_would_give(output, link, value)

    read = quantity(value)
    if read and read.reading == "number":
        yield written_like(value, -read.amount)
    elif read:
        yield re.sub(r"[+-]\d\d:\d\d$", "Z", value)

    if isinstance(value, str):
        yield from _with_missing_word_changed(value, [output for _, output in outputs if isinstance(output, str)])
    if is_empty(first_output(outputs)):
        yield ABSENT
        yield None


def first_output(outputs: LinkedOutputs) -> Any:
    """Return the first of some outputs, or ABSENT."""
    return next((output for _, output in outputs), ABSENT)


def _inputs_that_would_give(output: Any, link: Flow, value: Any) -> Iterator[Any]:
    """Follow a link backwards from an output, to values of the same type as `value`."""
    relation = link.relation
    read = quantity(output)
    if isinstance(relation, Linear) and read:
        with suppress(ArithmeticError):
            yield written_like(value, (read.amount - relation.offset) / relation.factor)
    elif relation in (COPY, PART) and isinstance(output, str):
        yield output
    elif type(value) is int:
        yield from map(int, re.findall(r"\d{1,20}", str(output))[:PROOFS_TRIED])


def _with_missing_word_changed(text: str, outputs: list[str]) -> Iterator[str]:
    """Yield variants of a text that differ where the outputs lack one of its words."""
    word = missing_word(text, outputs)
    if not word:
        return
    only_case_differs = not missing_word(text.casefold(), [output.casefold() for output in outputs])
    if only_case_differs:
        yield text.swapcase()
    if not quantity(text):
        yield with_another_character(text, word.end() - 1)
        yield with_another_character(text, word.start())


def missing_word(text: str, outputs: list[str]) -> re.Match[str] | None:
    """Return the first word of a text that no output contains."""
    joined = "\n".join(outputs)
    return next((word for word in re.finditer(r"[^\W_]+", text) if word[0] not in joined), None)


def what_is_lost(value: Any, lookalike: Any, outputs: LinkedOutputs) -> str:
    """Say what a step loses if it cannot tell two values apart. The field's name follows the text."""
    ours = quantity(value)
    theirs = quantity(lookalike)
    if ours and theirs:
        same_wall_clock = ours.has_offset and str(value)[:16] == str(lookalike)[:16]
        if same_wall_clock and abs(ours.amount - theirs.amount) >= 60:
            return "loses the offset of"
        return _what_an_amount_loses(value, ours, theirs, outputs)

    if not (isinstance(value, str) and isinstance(lookalike, str)):
        return "changes some values of"
    if value.casefold() == lookalike.casefold():
        return "loses the letter case of"
    return "keeps only part of"


def _what_an_amount_loses(value: Any, ours: Quantity, theirs: Quantity, outputs: LinkedOutputs) -> str:
    if ours.amount == -theirs.amount:
        return "loses the sign of"
    if ours.reading != "number" or any(_is_near(link, value, output) for link, output in outputs):
        return "loses digits of"
    return "changes some values of"


def _is_near(link: Flow, value: Any, output: Any) -> bool:
    """Tell whether an output is off by less than one, or by less than a thousandth."""
    measured = link.relation.error(value, output) if isinstance(link.relation, Linear) else None
    if measured is None:
        return False
    expected, error = measured
    return error < max(abs(expected) / 1000, Fraction(1))
