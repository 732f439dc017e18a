"""Whether each value that a step usually carries over has arrived this time.

A missing value may have gone elsewhere, as a sign goes into a `direction`. So a loss needs proof: another input, which
differs in that value and gives the same output.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from workbench.checks.runner import Case
from workbench.checks.values import names
from workbench.checks.values.alternatives import similar, with_another_character
from workbench.checks.values.leaves import KEY, Leaf, PayloadField, is_empty
from workbench.checks.values.lineage import MAX_SWEEPS, Flow, HopValues, Lineage
from workbench.checks.values.quantities import is_identical, nearly_equal, quantity, written_like
from workbench.checks.values.relations import COPY, PART, Linear, Members, Text
from workbench.json_values.paths import ABSENT
from workbench.results.findings import Code
from workbench.schemas.fields import ENTRY, ITEM
from workbench.schemas.sampling.shapes import Shape

_IF_KEPT = "If nothing is lost, a `down` that gives the input back shows that."
LOST_VALUE = Code(
    "lost-value",
    "A step carries a field over, but loses some of its values, or their letter case, sign, digits or offset.",
    f"Carry the whole value over. If only a part is meant to stay, name the field in the step's `narrows`. {_IF_KEPT}",
)
LOST_ITEMS = Code(
    "lost-items",
    "A step drops, merges or reorders the items of a list or a map.",
    f"Keep every item, in its order. If some are meant to go, name the list in the step's `narrows`. {_IF_KEPT}",
)
PROOFS_TRIED = 3  # for each field of a hop


class ValueProblem(NamedTuple):
    """What is wrong with one value of a hop."""

    code: Code
    text: str  # follows the step's name, and holds no value
    leaf: Leaf
    twin: Case | None = None  # another input with the same output
    output: Any = ABSENT  # what the value became


class Carrying:
    """Holds hops to a lineage. Generated values get some benefit of the doubt, and stored ones do not."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self.stored = lineage.stored

    def problems(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield what is lost of one input field's values."""
        source = self.lineage.sources[field]
        values = filled(hop.inputs[field])
        if not values:
            return
        if len(source.links) == 1 and self._arrive_in_order(hop, values, source.links[0]):
            return
        missing = self._missing(hop, values)
        if missing and source.sweeps < MAX_SWEEPS:  # this may be a branch that was not seen yet
            self.lineage.sweep(hop, missing[0])
            missing = self._missing(hop, values)
        for leaf in missing[:PROOFS_TRIED]:
            if problem := self._lost_item(hop, leaf) or self._lost_value(hop, leaf):
                yield problem
                return
        if not missing:
            yield from self.reordered(hop, field)

    def in_items_that_stay(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield what is lost of a field's values, where whole items may be dropped or reordered."""
        values = filled(hop.inputs[field])
        links = self.lineage.sources[field].links
        outputs = [(link, output.value) for link in links for output in filled(hop.outputs.get(link.target, []))]
        unexplained = [
            (link, output)
            for link, output in outputs
            if not any(self.holds(field, other, leaf.value, output) for other in links for leaf in values)
        ]
        for leaf in self._missing(hop, values) if values and unexplained else ():
            if not self._ignoring_twin(hop, leaf) and (problem := self._altered(hop, leaf, unexplained)):
                yield problem
                return

    def reordered(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """Yield a problem if the values of a list all arrive in another list, in another order."""
        values = filled(hop.inputs[field])
        links = self.lineage.sources[field].links
        if len(links) != 1 or not values or not (_is_in_list(field) and _is_in_list(links[0].target)):
            return
        keeps_values = isinstance(links[0].relation, Linear) or links[0].relation == COPY
        if keeps_values and not self._missing(hop, values) and not self._arrive_in_order(hop, values, links[0]):
            yield ValueProblem(LOST_ITEMS, f"reorders the items of '{_list_of(field)}'", values[0])

    def without_trace(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        """For a field without a link: yield a value that no output shows, and that might as well be another."""
        dependants = self.lineage.dependants(field)
        values = [leaf for leaf in hop.inputs[field] if self.must_leave_a_trace(leaf.value, leaf.shape)]
        traces = [sum(self.is_trace(leaf.value) for leaf in hop.outputs.get(name, ())) for name in dependants]
        if max(traces, default=0) >= (len(values) if self.has_one_output_each(dependants) else 1):
            return
        outputs = [leaf.value for found in hop.outputs.values() for leaf in found]
        for leaf in values:
            if leaf.value not in outputs and (twin := self._similar_twin(hop, leaf)):
                yield ValueProblem(LOST_VALUE, f"gives the same output for different values of '{field}'", leaf, twin)
                return

    def must_leave_a_trace(self, value: Any, shape: Shape) -> bool:
        """Tell whether an input value says more than its absence would, and has no branch of its own in the code."""
        return (
            bool(value) and not is_empty(value) and value not in self.lineage.constants and value not in shape.defaults
        )

    def is_trace(self, output: Any) -> bool:
        """Tell whether an output value can stand for just one of many input values."""
        return not is_empty(output) and not isinstance(output, bool) and output not in self.lineage.constants

    def has_one_output_each(self, dependants: list[PayloadField]) -> bool:
        """Tell whether each of a field's values has an output of its own, unlike the terms of a sum."""
        return self.lineage.step.action == "split" or any(name.repeats for name in dependants)

    def holds(self, field: PayloadField, link: Flow, value: Any, output: Any, nearest: bool = False) -> bool:
        """Tell whether an output is what a link makes of a value. With `nearest`, digits must be rounded, not cut."""
        relation = link.relation
        if isinstance(relation, Text):
            return relation.holds(value, output) or self._edited_on_purpose(value, output)
        if isinstance(relation, Members):
            return relation.holds(value, output)
        if relation.holds_exactly(value, output):
            return True
        if is_identical(value, output) and relation.factor == 1 and not relation.offset:
            return True
        if not (found := relation.error(value, output, every_digit=self.stored)):
            return False

        expected, error = found
        if not relation.exact:
            return error <= max(0 if any(relation.times) else abs(expected) / 50, Fraction(1))
        if all(relation.times) and self.stored:
            return not error
        if any(relation.times):  # a count of seconds has no place for fractions
            return error < (Fraction(1, 1000) if relation.times[1] else 1)
        if relation.factor == 1 and type(value) is int and (self.stored or not isinstance(output, float)):
            return value == (read.amount if (read := quantity(output)) else None)
        if relation.factor == 1 and self.stored and nearly_equal(expected, expected + error):
            return not error  # digits that no float holds have gone through one
        unit = _rounding_unit(field, link.target, abs(relation.factor))
        # A schema seldom says that prices have no fraction of a cent.
        doubtful = not (self.stored or nearest) and abs(relation.factor) >= 100 and expected.denominator > 1
        return error < unit if doubtful else error <= unit * Fraction(500_001, 10**6)

    def _edited_on_purpose(self, value: Any, output: Any) -> bool:
        """The step's code names this text and what it becomes, or the part of it that is gone."""
        texts = [it for it in self.lineage.constants if isinstance(it, str) and it.strip() and not it.isdigit()]
        if not (texts and isinstance(value, str) and isinstance(output, str)):
            return False
        if value in texts and output in texts:
            return True
        for text in texts:
            value, output = value.replace(text, ""), output.replace(text, "")
        return COPY.holds(value, output)

    def _arrive_in_order(self, hop: HopValues, values: list[Leaf], link: Flow) -> bool:
        if isinstance(link.relation, Members) or link.relation == PART:
            return False
        outputs = [leaf.value for leaf in hop.outputs.get(link.target, ())]
        return self.are_among(values[0].field, link, [leaf.value for leaf in values], outputs)

    def are_among(self, field: PayloadField, link: Flow, values: list[Any], outputs: Iterable[Any]) -> bool:
        """Tell whether what a link makes of some values is among the outputs, in the same order."""
        rest = iter(outputs)
        return all(any(self.holds(field, link, value, output) for output in rest) for value in values)

    def _missing(self, hop: HopValues, values: list[Leaf]) -> list[Leaf]:
        """Return the values that no output accounts for. Each output accounts for one, unless it joins several."""
        links = self.lineage.sources[values[0].field].links
        if links and all(isinstance(link.relation, Members) for link in links) and not values[0].field.repeats:
            return []
        left = {link.target: [it.value for it in hop.outputs.get(link.target, ())] for link in links}
        texts = [it for outputs in left.values() for it in outputs if isinstance(it, str)]

        def arrived(leaf: Leaf, link: Flow) -> bool:
            if link.relation == PART:
                return has_all_parts(leaf.value, texts)
            outputs = left[link.target]
            at = next(
                (at for at, output in enumerate(outputs) if self.holds(leaf.field, link, leaf.value, output)), None
            )
            if at is not None and link.relation != Text("within"):
                del outputs[at]
            return at is not None

        return [
            leaf
            for leaf in values[: None if self.stored else 1000]
            if links and not any(arrived(leaf, link) for link in links)
        ]

    def twin(self, hop: HopValues, leaf: Leaf, value: Any) -> Case | None:
        """Return the case with another value, if that gives the same output."""
        found = not is_identical(value, leaf.value) and self.lineage.run(hop.case, leaf, value)
        return found[0] if found and found[1].fingerprint == hop.outcome.fingerprint else None

    def _lost_item(self, hop: HopValues, leaf: Leaf) -> ValueProblem | None:
        field = leaf.field
        in_list = any(link.target.repeats for link in self.lineage.sources[field].links)
        for end in range(len(field.path), 0, -1) if leaf.value or in_list else ():
            if field.path[end - 1] in (ITEM, ENTRY, KEY):
                path = (*leaf.path[: end - 1], leaf.value) if field.path[end - 1] == KEY else leaf.path[:end]
                item = leaf._replace(path=path, field=PayloadField(field.payload, ()))
                if twin := self.twin(hop, item, ABSENT):
                    repeated = sum(it.value == leaf.value for it in hop.inputs[field]) > 1
                    list_name = PayloadField(field.payload, field.path[: end - 1])
                    return ValueProblem(
                        LOST_ITEMS, f"{'merges or drops' if repeated else 'drops'} items of '{list_name}'", leaf, twin
                    )
        return None

    def _lost_value(self, hop: HopValues, leaf: Leaf) -> ValueProblem | None:
        lineage = self.lineage
        value = leaf.value
        links = lineage.sources[leaf.field].links
        outputs = [(link, output.value) for link in links for output in counterparts(hop, leaf, link.target)]
        first = outputs[0][1] if outputs else ABSENT
        if value in lineage.constants and (isinstance(value, str) or (value and is_empty(first))):
            return None  # the code has a branch for this very text, or for a number that stands for nothing
        if is_empty(first) and value in (*leaf.shape.defaults, *lineage.targets[links[0].target].shape.defaults):
            return None  # absent means the same

        left_out = f"leaves out '{leaf.field}' for some events"
        if twin := self._ignoring_twin(hop, leaf):  # some other field decides that it is left out
            if value and (self.stored or not any(lineage.targets[link.target].conditional for link in links)):
                return ValueProblem(LOST_VALUE, left_out, leaf, twin, first)
            return None
        if problem := self._altered(hop, leaf, outputs):
            return problem
        if self.stored and value and not self.is_trace(first) and (twin := self._similar_twin(hop, leaf)):
            return ValueProblem(LOST_VALUE, left_out, leaf, twin, first)
        if quantity(value) and self._is_only_scaled(leaf.field):
            return ValueProblem(LOST_VALUE, f"changes some values of '{leaf.field}'", leaf, None, first)
        return None

    def _ignoring_twin(self, hop: HopValues, leaf: Leaf) -> Case | None:
        """Return a twin if even values that usually arrive make no difference in this leaf's place."""
        link = self.lineage.sources[leaf.field].links[0]
        typical = [
            given for given, gave in link.pairs if given != leaf.value and self.holds(leaf.field, link, given, gave)
        ]
        twins = [self.twin(hop, leaf, value) for value in typical[:2]]
        return twins[0] if twins and all(twins) else None

    def _similar_twin(self, hop: HopValues, leaf: Leaf) -> Case | None:
        others = [other for other in similar(leaf.value) if not _same_amount(leaf.value, other)]
        return next(filter(None, (self.twin(hop, leaf, other) for other in others)), None)

    def _altered(self, hop: HopValues, leaf: Leaf, outputs: list[tuple[Flow, Any]]) -> ValueProblem | None:
        """Find the value that a leaf's output really stands for."""
        for other in _lookalikes(leaf.value, outputs):
            if not _same_amount(leaf.value, other) and (twin := self.twin(hop, leaf, other)):
                text = f"{_what_is_lost(leaf.value, other, outputs)} '{leaf.field}'"
                return ValueProblem(LOST_VALUE, text, leaf, twin, outputs[0][1] if outputs else ABSENT)
        return None

    def _is_only_scaled(self, field: PayloadField) -> bool:
        """A number that goes to one place, and that nothing else has a say in, needs no proof that it has changed."""
        lineage = self.lineage
        links = lineage.sources[field].links
        dependants = lineage.dependants(field)
        if field.repeats or lineage.step.action == "split" or len(links) != 1 or len(dependants) != 1:
            return False
        relation = links[0].relation
        is_alone = len(lineage.targets[dependants[0]].sources) == 1
        return is_alone and isinstance(relation, Linear) and not any(relation.times)


def has_all_parts(value: Any, texts: list[str]) -> bool:
    """Tell whether some texts together hold all of a value that was cut up."""
    has_room = sum(map(str.isalnum, str(value))) <= sum(map(str.isalnum, "".join(texts)))
    return has_room and not _missing_word(str(value), texts)


def filled(found: list[Leaf]) -> list[Leaf]:
    """Keep the leaves that say something."""
    return [leaf for leaf in found if not is_empty(leaf.value)]


def _rounding_unit(source: PayloadField, target: PayloadField, factor: Fraction) -> Fraction:
    """To what a step may round: a finer unit than it was given, or the nearest cent."""
    if factor > 1 or names.is_in_cents(target):
        return Fraction(1)
    if str(factor.denominator).rstrip("0") != "1":
        return Fraction(1, 10)  # a sixtieth has no end of digits
    return Fraction(1, 100) if names.is_money(source) and names.is_money(target) else factor / 10**6


def counterparts(hop: HopValues, leaf: Leaf, target: PayloadField) -> list[Leaf]:
    """Return the output in the same place as a value, or else the first few."""
    outputs, siblings = hop.outputs.get(target, []), hop.inputs[leaf.field]
    return [outputs[siblings.index(leaf)]] if len(outputs) == len(siblings) else outputs[:PROOFS_TRIED]


def _lookalikes(value: Any, outputs: list[tuple[Flow, Any]]) -> Iterator[Any]:
    """Yield values that a step might not tell from this one: first those that its outputs stand for."""
    for link, output in outputs:
        if isinstance(link.relation, Linear) and (read := quantity(output)):
            with suppress(ArithmeticError):
                yield written_like(value, (read.amount - link.relation.offset) / link.relation.factor)
        elif link.relation in (COPY, PART) and isinstance(output, str):
            yield output
        elif type(value) is int:
            yield from map(int, re.findall(r"\d{1,20}", str(output))[:PROOFS_TRIED])
    if read := quantity(value):
        yield written_like(value, -read.amount) if read.reading == "number" else re.sub(r"[+-]\d\d:\d\d$", "Z", value)
    if isinstance(value, str):
        texts = [output for _, output in outputs if isinstance(output, str)]
        if word := _missing_word(value, texts):
            yield value.swapcase() if not _missing_word(value.casefold(), [it.casefold() for it in texts]) else value
            yield from (with_another_character(value, at) for at in (word.end() - 1, word.start()) if not read)
    yield from (ABSENT, None) if not outputs or is_empty(outputs[0][1]) else ()


def _missing_word(text: str, outputs: list[str]) -> "re.Match[str] | None":
    joined = "\n".join(outputs)
    return next((word for word in re.finditer(r"[^\W_]+", text) if word[0] not in joined), None)


def _same_amount(value: Any, other: Any) -> bool:
    ours, theirs = quantity(value), quantity(other)
    return bool(ours and theirs and ours.amount == theirs.amount and ours.reading != "number")


def _what_is_lost(value: Any, twin: Any, outputs: list[tuple[Flow, Any]]) -> str:
    ours, theirs = quantity(value), quantity(twin)
    if ours and theirs:
        if ours.has_offset and str(value)[:16] == str(twin)[:16] and abs(ours.amount - theirs.amount) >= 60:
            return "loses the offset of"
        if ours.amount == -theirs.amount:
            return "loses the sign of"
        errors = [link.relation.error(value, it) for link, it in outputs if isinstance(link.relation, Linear)]
        close = any(it and it[1] < max(abs(it[0]) / 1000, Fraction(1)) for it in errors)
        return "loses digits of" if close or ours.reading != "number" else "changes some values of"
    if isinstance(value, str) and isinstance(twin, str):
        return "loses the letter case of" if value.casefold() == twin.casefold() else "keeps only part of"
    return "changes some values of"


def _is_in_list(field: PayloadField) -> bool:
    return ITEM in field.path and {ENTRY, KEY}.isdisjoint(field.path)


def _list_of(field: PayloadField) -> PayloadField:
    return PayloadField(field.payload, field.path[: len(field.path) - 1 - field.path[::-1].index(ITEM)])
