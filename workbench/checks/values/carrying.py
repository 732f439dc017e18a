"""Whether each value that a step usually carries over has arrived this time.

A missing value may have gone elsewhere, as a sign goes into a `direction`. So a loss needs proof: another input, which
differs in that value and gives the same output.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from workbench.checks.runner import Case
from workbench.checks.values import names
from workbench.checks.values.alternatives import with_another_character
from workbench.checks.values.leaves import KEY, Field, Leaf, is_empty
from workbench.checks.values.lineage import MAX_SWEEPS, HopValues, Lineage, Link
from workbench.checks.values.quantities import quantity, written_like
from workbench.checks.values.relations import COPY, Linear, Members, Text
from workbench.findings import Code
from workbench.json_values.paths import ABSENT
from workbench.schemas.fields import ENTRY, ITEM

LOST_VALUE = Code(
    "lost-value",
    "A step carries a field over, but loses some of its values, or their letter case, sign, digits or offset.",
    "Carry the whole value over. If only a part is meant to stay, name the field in the step's `narrows`.",
)
LOST_ITEMS = Code(
    "lost-items",
    "A step drops, merges or reorders the items of a list or a map.",
    "Keep every item, in its order. If the change is meant, name the list in the step's `narrows`.",
)
COLLAPSED_MEMBERS = Code(
    "collapsed-members",
    "A step gives the same output for two members of an enum.",
    "Give each member its own. If they are meant to become one, name the field in the step's `narrows`.",
)
_PROOFS_TRIED = 3  # for each field of a hop


class Problem(NamedTuple):
    """What is wrong with one value of a hop."""

    code: Code
    text: str  # follows the step's name, and holds no value
    leaf: Leaf
    twin: Case | None = None  # another input with the same output
    output: Any = ABSENT  # what the value became


class Carrying:
    """Holds hops to a lineage. Generated values get some benefit of the doubt, and `stored` ones do not."""

    def __init__(self, lineage: Lineage, stored: bool) -> None:
        self.lineage, self.stored = lineage, stored

    def problems(self, hop: HopValues, field: Field) -> Iterator[Problem]:
        """Yield what is lost of one input field's values."""
        source = self.lineage.sources[field]
        values = [leaf for leaf in hop.inputs[field] if not is_empty(leaf.value)]
        if not values:
            return
        if len(source.links) == 1 and self._arrive_in_order(hop, values, source.links[0]):
            yield from self._leading_zeros(hop, values, source.links[0])
            return
        for link in source.links:
            yield from self._collapsed(hop, values, link)
            yield from self._cut_off(hop, values[0], link)
        missing = self._missing(hop, values)
        if missing and source.sweeps < MAX_SWEEPS:  # this may be a branch that was not seen yet
            self.lineage.sweep(hop, missing[0])
            missing = self._missing(hop, values)
        for leaf in missing[:_PROOFS_TRIED]:
            if problem := self._lost_item(hop, leaf) or self._lost_value(hop, leaf):
                yield problem
                return
        link = source.links[0]
        keeps_values = isinstance(link.relation, Linear) or link.relation == COPY
        between_lists = _is_in_list(field) and _is_in_list(link.target) and len(source.links) == 1
        if keeps_values and between_lists and not missing and not self._subsequence(hop, values, link):
            yield Problem(LOST_ITEMS, f"reorders the items of '{_list_of(field)}'", values[0])

    def holds(self, leaf: Leaf, link: Link, output: Any, nearest: bool = False) -> bool:
        """Tell whether an output is what a link makes of a value. With `nearest`, digits must be rounded, not cut."""
        relation, value = link.relation, leaf.value
        if isinstance(relation, Text):
            return relation.holds(value, output) or self._edited_on_purpose(value, output)
        if isinstance(relation, Members):
            return relation.holds(value, output)
        if relation.factor == 1 and not relation.offset and value == output:
            return True
        if not (found := relation.error(value, output)):
            return False
        expected, error = found
        if not relation.exact:
            return error <= max(0 if any(relation.times) else abs(expected) / 50, Fraction(1))
        if any(relation.times):  # a count of seconds has no place for fractions
            return error < (Fraction(1, 1000) if relation.times[1] else 1) or (not error and not relation.times[1])
        if relation.factor == 1 and type(value) is int and (self.stored or not isinstance(output, float)):
            return value == (read.amount if (read := quantity(output)) else None)
        unit = _rounding_unit(leaf.field, link.target, abs(relation.factor))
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

    def _arrive_in_order(self, hop: HopValues, values: list[Leaf], link: Link) -> bool:
        if isinstance(link.relation, Members) or link.relation == Text("part"):
            return False
        return self._subsequence(hop, values, link)

    def _subsequence(self, hop: HopValues, values: list[Leaf], link: Link) -> bool:
        outputs = iter(hop.outputs.get(link.target, ()))
        return all(any(self.holds(leaf, link, it.value) for it in outputs) for leaf in values)

    def _missing(self, hop: HopValues, values: list[Leaf]) -> list[Leaf]:
        """Return the values that no output accounts for. Each output accounts for one, unless it joins several."""
        links = self.lineage.sources[values[0].field].links
        if links and all(isinstance(link.relation, Members) for link in links) and not values[0].field.repeats:
            return []
        left = {link.target: [it.value for it in hop.outputs.get(link.target, ())] for link in links}
        texts = [it for outputs in left.values() for it in outputs if isinstance(it, str)]

        def arrived(leaf: Leaf, link: Link) -> bool:
            if link.relation == Text("part"):
                letters = [sum(map(str.isalnum, it)) for it in (str(leaf.value), "".join(texts))]
                return letters[0] <= letters[1] and not _missing_word(str(leaf.value), texts)
            outputs = left[link.target]
            at = next((at for at, it in enumerate(outputs) if self.holds(leaf, link, it)), None)
            if at is not None and link.relation != Text("within"):
                del outputs[at]
            return at is not None

        return [leaf for leaf in values[:1000] if links and not any(arrived(leaf, link) for link in links)]

    def _twin(self, hop: HopValues, leaf: Leaf, value: Any) -> Case | None:
        """Return the case with another value, if that gives the same output."""
        found = value != leaf.value and self.lineage.run(hop.case, leaf, value)
        return found[0] if found and found[1].fingerprint == hop.outcome.fingerprint else None

    def _lost_item(self, hop: HopValues, leaf: Leaf) -> Problem | None:
        field = leaf.field
        in_list = any(link.target.repeats for link in self.lineage.sources[field].links)
        for end in range(len(field.path), 0, -1) if leaf.value or in_list else ():
            if field.path[end - 1] in (ITEM, ENTRY, KEY):
                path = (*leaf.path[: end - 1], leaf.value) if field.path[end - 1] == KEY else leaf.path[:end]
                item = leaf._replace(path=path, field=Field(field.payload, ()))
                if twin := self._twin(hop, item, ABSENT):
                    repeated = sum(it.value == leaf.value for it in hop.inputs[field]) > 1
                    list_name = Field(field.payload, field.path[: end - 1])
                    return Problem(
                        LOST_ITEMS, f"{'merges or drops' if repeated else 'drops'} items of '{list_name}'", leaf, twin
                    )
        return None

    def _lost_value(self, hop: HopValues, leaf: Leaf) -> Problem | None:
        lineage, value = self.lineage, leaf.value
        links = lineage.sources[leaf.field].links
        outputs = [(link, it.value) for link in links for it in _counterparts(hop, leaf, link.target)]
        first = outputs[0][1] if outputs else ABSENT
        if value in lineage.constants and (isinstance(value, str) or (value and is_empty(first))):
            return None  # the code has a branch for this very text, or for a number that stands for nothing
        if is_empty(first) and value in (*leaf.shape.defaults, *lineage.targets[links[0].target].shape.defaults):
            return None  # absent means the same
        typical = [
            given
            for given, gave in links[0].pairs
            if given != value and self.holds(leaf._replace(value=given), links[0], gave)
        ]
        ignored = [self._twin(hop, leaf, it) for it in typical[:2]]
        if ignored and all(ignored):  # some other field decides that it is left out
            if value and (self.stored or not any(lineage.targets[link.target].conditional for link in links)):
                return Problem(LOST_VALUE, f"leaves out '{leaf.field}' for some events", leaf, ignored[0], first)
            return None
        for other in _lookalikes(value, outputs):
            if not _same_amount(value, other) and (twin := self._twin(hop, leaf, other)):
                return Problem(LOST_VALUE, f"{_what_is_lost(value, other, outputs)} '{leaf.field}'", leaf, twin, first)
        # A number that goes to one place, and that nothing else has a say in, needs no other proof.
        relation, reached = links[0].relation, [it for it in lineage.targets.values() if leaf.field in it.sources]
        alone = len(links) == len(reached) == len(reached[0].sources) == 1 and not leaf.field.repeats
        if (
            alone
            and isinstance(relation, Linear)
            and not any(relation.times)
            and quantity(value)
            and self.lineage.step.action != "split"
        ):
            return Problem(LOST_VALUE, f"changes some values of '{leaf.field}'", leaf, None, first)
        return None

    def _cut_off(self, hop: HopValues, leaf: Leaf, link: Link) -> Iterator[Problem]:
        """`int(19.99 * 100)` is 1998, which is wrong even if the price is kept as well."""
        relation = link.relation
        if not isinstance(relation, Linear) or leaf.field.repeats or type(leaf.value) is int or any(relation.times):
            return
        for output in _counterparts(hop, leaf, link.target) if relation.exact and abs(relation.factor) >= 10 else ():
            expected, error = relation.error(leaf.value, output.value) or (Fraction(), 0)
            if expected.denominator == 1 == error and len(self.lineage.targets[link.target].sources) == 1:
                yield Problem(LOST_VALUE, f"loses digits of '{leaf.field}'", leaf, None, output.value)

    def _leading_zeros(self, hop: HopValues, values: list[Leaf], link: Link) -> Iterator[Problem]:
        if isinstance(link.relation, Linear) and names.keeps_leading_zeros(values[0].field):
            outputs = {str(it.value) for it in hop.outputs[link.target]}
            for leaf in values:
                if re.fullmatch(r"0\d+", str(leaf.value)) and leaf.value not in outputs:
                    yield Problem(LOST_VALUE, f"loses the leading zeros of '{leaf.field}'", leaf)

    def _collapsed(self, hop: HopValues, values: list[Leaf], link: Link) -> Iterator[Problem]:
        if not isinstance(link.relation, Members) or len(self.lineage.targets[link.target].sources) > 1:
            return
        for leaf in values[:_PROOFS_TRIED]:
            group = next((it for it in self.lineage.sources[leaf.field].collapsed if leaf.value in it), [])
            output = next((gave for given, gave in link.pairs if given == leaf.value), ABSENT)
            # The member that keeps its own name is not the one that is lost.
            others = [] if names.means_the_same(leaf.field, leaf.value, link.target, output) else group
            if twin := next(filter(None, (self._twin(hop, leaf, it) for it in others)), None):
                yield Problem(COLLAPSED_MEMBERS, f"gives two members of '{leaf.field}' the same output", leaf, twin)


def _rounding_unit(source: Field, target: Field, factor: Fraction) -> Fraction:
    """To what a step may round: a finer unit than it was given, or the nearest cent."""
    if factor > 1 or names.is_in_cents(target):
        return Fraction(1)
    if str(factor.denominator).rstrip("0") != "1":
        return Fraction(1, 10)  # a sixtieth has no end of digits
    return Fraction(1, 100) if names.is_money(source) and names.is_money(target) else factor / 10**6


def _counterparts(hop: HopValues, leaf: Leaf, target: Field) -> list[Leaf]:
    outputs, siblings = hop.outputs.get(target, []), hop.inputs[leaf.field]
    return [outputs[siblings.index(leaf)]] if len(outputs) == len(siblings) else outputs[:_PROOFS_TRIED]


def _lookalikes(value: Any, outputs: list[tuple[Link, Any]]) -> Iterator[Any]:
    """Yield values that a step might not tell from this one: first those that its outputs stand for."""
    for link, output in outputs:
        if isinstance(link.relation, Linear) and (read := quantity(output)):
            with suppress(ArithmeticError):
                yield written_like(value, (read.amount - link.relation.offset) / link.relation.factor)
        elif link.relation in (COPY, Text("part")) and isinstance(output, str):
            yield output
        elif type(value) is int:
            yield from map(int, re.findall(r"\d{1,20}", str(output))[:_PROOFS_TRIED])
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


def _what_is_lost(value: Any, twin: Any, outputs: list[tuple[Link, Any]]) -> str:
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


def _is_in_list(field: Field) -> bool:
    return ITEM in field.path and {ENTRY, KEY}.isdisjoint(field.path)


def _list_of(field: Field) -> Field:
    return Field(field.payload, field.path[: len(field.path) - 1 - field.path[::-1].index(ITEM)])
