"""Where a step contradicts the names and the defaults in its own schemas."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.checks.values import names
from workbench.checks.values.carrying import ValueProblem
from workbench.checks.values.distortions import CROSSED_FIELDS, IF_MEANT
from workbench.checks.values.leaves import Leaf, PayloadField, is_empty
from workbench.checks.values.lineage import Flow, HopValues, Lineage
from workbench.checks.values.quantities import quantity, written_like
from workbench.checks.values.relations import Linear, Members, literal
from workbench.results.findings import Code
from workbench.schemas.sampling.samples import samples

CROSSED_MEMBERS = Code(
    "crossed-members",
    "A step turns a member of an enum, or a boolean, into one that is named like another.",
    f"Mend the mapping. {IF_MEANT}",
)
WRONG_FACTOR = Code(
    "wrong-factor",
    "A step multiplies or shifts a number in a way that the names of its fields contradict.",
    f"Mend the arithmetic, or the unit in the name. {IF_MEANT}",
)
WRONG_DEFAULT = Code(
    "wrong-default",
    "A step fills a field with a constant that is not the schema's `default`.",
    f"Use the default. {IF_MEANT}",
)


class Accusation(NamedTuple):
    """What the names say against the way of one input field."""

    field: PayloadField
    code: Code
    text: str
    only: list[Any] | None = None  # the only values that show it


class WrongFill(NamedTuple):
    """A value that a step makes up for an output field, where the schema has another default."""

    value: Any
    text: str
    source: PayloadField | None  # which is absent then, unless the value is a constant


class Contradictions:
    """Finds the hops that show a contradiction. Names are judged once for each state of the lineage."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self._state = -1
        self._accusations: list[Accusation] = []

    def accusations(self) -> list[Accusation]:
        """List what contradicts the names, as far as the lineage is known."""
        sources = self.lineage.sources
        state = sum(source.sweeps for source in sources.values())
        if state != self._state:
            links = [(field, link) for field, source in sources.items() for link in source.links]
            self._accusations = [found for field, link in links for found in self._judge(field, link, links)]
            self._state = state
        return self._accusations

    def problems(self, hop: HopValues) -> Iterator[ValueProblem]:
        """Yield each contradiction that a hop's values meet."""
        for field, code, text, only in self.accusations():
            for leaf in hop.inputs.get(field, ()):
                if not is_empty(leaf.value) and (leaf.value in only if only else _shows(hop, leaf, code)):
                    yield ValueProblem(code, text, leaf)
                    break
        for field, outputs in hop.outputs.items():
            for fill in self.wrong_fills(field):
                filled = [leaf for leaf in outputs if leaf.value == fill.value]
                if filled and _is_made_up(hop, field, fill):
                    yield ValueProblem(WRONG_DEFAULT, fill.text, filled[0])

    def _judge(self, field: PayloadField, link: Flow, links: list[tuple[PayloadField, Flow]]) -> Iterator[Accusation]:
        target = self.lineage.targets[link.target]
        if _has_anothers_label(field, link, links):
            yield Accusation(field, CROSSED_FIELDS, f"puts '{field}' into an item that is labelled like another field")
        elif self._crosses(field, link.target, links):
            text = f"puts '{field}' into '{link.target}', though another field is named like it"
            yield Accusation(field, CROSSED_FIELDS, text)
        elif isinstance(link.relation, Members) and len(target.sources) == 1:
            if crossed := _crossed_members(field, link, samples(target.shape)):
                text = f"crosses members of '{field}' on their way to '{link.target}'"
                yield Accusation(field, CROSSED_MEMBERS, text, crossed)
        elif isinstance(link.relation, Linear) and self._has_wrong_factor(field, link, link.relation):
            how = "shifts" if link.relation.factor == 1 and link.relation.offset else "scales"
            yield Accusation(
                field, WRONG_FACTOR, f"{how} '{field}' to '{link.target}' in a way that their names contradict"
            )

    def _crosses(self, source: PayloadField, target: PayloadField, links: list[tuple[PayloadField, Flow]]) -> bool:
        """Both ends have a partner that is named more like them, and that has no such partner itself."""
        lineage = self.lineage
        own = names.likeness(source, target)
        is_in_payload = source.payload in ("", *map(str, lineage.step.sources))
        if own == 1 or not is_in_payload or (len(lineage.targets[target].sources) > 1 and not self._collects(target)):
            return False

        def best_of_source(field: PayloadField) -> float:
            return max((names.likeness(field, link.target) for linked, link in links if linked == field), default=0)

        def best_of_target(field: PayloadField) -> float:
            if self._collects(field):  # it has room for one more
                return 0
            return max((names.likeness(linked, field) for linked, link in links if link.target == field), default=0)

        if not best_of_source(source) and self._namesake_gets_a_constant(source, own):
            return True
        others = [field for field in lineage.sources if field.payload == source.payload]
        has_better_source = any(names.likeness(field, target) > max(own, best_of_source(field)) for field in others)
        unreached = [field for field, known in lineage.targets.items() if source not in known.sources]
        return has_better_source and any(
            names.likeness(source, field) > max(own, best_of_target(field)) for field in unreached
        )

    def _collects(self, target: PayloadField) -> bool:
        """Tell whether several input fields each go to an item of their own of one list, or to a part of a split."""
        lineage = self.lineage
        sources = lineage.targets[target].sources
        are_carried = all(any(link.target == target for link in lineage.sources[field].links) for field in sources)
        return len(sources) > 1 and are_carried and (target.repeats or lineage.step.action == "split")

    def _namesake_gets_a_constant(self, source: PayloadField, likeness: float) -> bool:
        namesakes = [field for field in self.lineage.targets if names.own_name(field) == names.own_name(source)]
        return any(names.likeness(source, field) > likeness and self.lineage.is_constant(field) for field in namesakes)

    def _has_wrong_factor(self, field: PayloadField, link: Flow, relation: Linear) -> bool:
        lineage, factor, offset = self.lineage, float(relation.factor), float(relation.offset)
        target, source = lineage.targets[link.target], lineage.sources[field]
        # Under a condition, such as the currency, the names cannot say which factor is right.
        if (
            len(target.sources) > 1
            or sum(it.target == link.target for it in source.links) > 1
            or names.names_a_version(field)
        ):
            return False
        alone = sum(field in it.sources for it in lineage.targets.values()) == 1
        same_name = names.stem(names.own_name(field)) == names.stem(names.own_name(link.target))
        allowed = names.conversions(field, link.target, relation.times, alone)
        # Another sign is meant if the event has another type now, or if its schema allows no other.
        if factor < 0 and (same_name or allowed) and alone and self._could_keep_sign(link):
            return True
        factor = abs(factor)
        if allowed:
            return not any(
                _is_close(factor, k) and math.isclose(offset, c, abs_tol=0.2 if c else 0) for k, c in allowed
            )
        if not same_name or any(relation.times):
            return False
        # A count that started from 0 may start from 1 now, but then it has no negative values.
        signed = any((read := quantity(value)) and read.amount < 0 for value, _ in link.pairs)
        return factor == 1 and abs(offset) == 1 and signed

    def _could_keep_sign(self, link: Flow) -> bool:
        step, shape = self.lineage.step, self.lineage.targets[link.target].shape
        same_type = {kind.family for kind in step.targets} == {step.sources[0].family}
        amounts = [(output, read.amount) for _, output in link.pairs if (read := quantity(output))]
        return same_type and all(shape.accepts(written_like(output, -amount)) for output, amount in amounts)

    def wrong_fills(self, field: PayloadField) -> Iterator[WrongFill]:
        """Yield the values that the step makes up for an output field against a default."""
        lineage = self.lineage
        target = lineage.targets[field]
        default = next(iter(target.shape.defaults), None)
        if default is not None and lineage.is_constant(field) and not lineage.is_stamp(field):
            (constant,) = target.values.values()
            if _differs(constant, default):
                text = f"sets '{field}' to a constant that is not its default, {literal(default)}"
                yield WrongFill(constant, text, None)
        for source, fill in target.fills.items() if len(target.sources) == 1 else ():
            expected = target.from_defaults.get(source, default)
            if expected is not None and _differs(fill, expected):
                text = f"fills '{field}' with something other than the default when '{source}' is absent"
                yield WrongFill(fill, text, source)


def _has_anothers_label(field: PayloadField, link: Flow, links: list[tuple[PayloadField, Flow]]) -> bool:
    """Tell whether two fields each go to the item whose label names the other."""

    def is_misplaced(source: PayloadField, own: Flow, other: Flow) -> bool:
        return names.is_named_by(source, other.labels - own.labels) and not names.is_named_by(
            source, own.labels - other.labels
        )

    rivals = [(rival, way) for rival, way in links if way.target == link.target and rival != field]
    return any(is_misplaced(field, link, way) and is_misplaced(rival, way, link) for rival, way in rivals)


def _is_made_up(hop: HopValues, field: PayloadField, fill: WrongFill) -> bool:
    """Tell whether a hop's input lacks the value that its output has."""
    if fill.source:
        given = sum(leaf.value is not None for leaf in hop.inputs.get(fill.source, ()))
        return given < len(hop.outputs[field])
    alike = [found for name, found in hop.inputs.items() if names.likeness(name, field) > 0]
    return all(leaf.value != fill.value for found in alike for leaf in found)


def _shows(hop: HopValues, leaf: Leaf, code: Code) -> bool:
    """Zero shows no factor, and equal values show no crossing."""
    others = [
        it.value
        for found in hop.inputs.values()
        for it in found
        if it is not leaf and isinstance(it.value, str) == isinstance(leaf.value, str)
    ]
    return any(it != leaf.value for it in others) or not others if code is CROSSED_FIELDS else bool(leaf.value)


def _differs(value: Any, default: Any) -> bool:
    """Null says that the value is not known, which contradicts nothing."""
    return value is not None and (value != default or isinstance(value, bool) != isinstance(default, bool))


def _is_close(factor: float, expected: float) -> bool:
    """People write 2.2 for pounds in a kilogram, but not 101 for cents in a euro."""
    whole = math.isclose(ratio := max(expected, 1 / expected), round(ratio))
    return math.isclose(factor, expected, rel_tol=1e-9 if whole else 0.01)


def _crossed_members(source: PayloadField, link: Flow, possible: list[Any]) -> list[Any]:
    """Return the members that miss their namesake, unless they only make room for another."""
    pairs, target = link.pairs, link.target

    def same(value: Any, output: Any) -> bool:
        return names.means_the_same(source, value, target, output)

    def unclaimed(value: Any) -> bool:
        return any(same(value, it) and all(it != output for _, output in pairs) for it in possible)

    def swapped(value: Any, output: Any) -> bool:
        if any(
            same(value, gave) and (same(given, output) or isinstance(value, bool) or isinstance(gave, bool))
            for given, gave in pairs
        ):
            return True
        if any(same(value, gave) for _, gave in pairs) and any(same(given, output) for given, _ in pairs):
            return True
        fits = names.abbreviates
        return not fits(value, output) and any(
            fits(value, gave) and fits(given, output) and not fits(given, gave) for given, gave in pairs
        )

    return [
        value for value, output in pairs if not same(value, output) and (unclaimed(value) or swapped(value, output))
    ]
