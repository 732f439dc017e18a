"""The round trip: a step's `down` must give back every field of the step's input.

A value need not come back identical. It may be *respelt*, as a time in another zone or `5` as `5.0`, and a generated
number may be rounded. `back` is always what `down` returned: one payload for each source of the step.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.checks.runner import CaseOutcome
from workbench.checks.values.distortions import has_leading_zero
from workbench.checks.values.excuses import DeclaredLosses, Excuse, with_keys
from workbench.checks.values.leaves import Leaf, PayloadField, Site, site_at
from workbench.checks.values.lineage import Flow, HopValues
from workbench.checks.values.matching import ValueMatcher
from workbench.checks.values.problems import ValueProblem
from workbench.checks.values.quantities import approximate, is_identical, is_number, nearly_equal, quantity
from workbench.checks.values.relations import COPY, Linear
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.diff import FieldDiff, diff
from workbench.json_values.paths import ABSENT, Path, get
from workbench.results.findings import Code

NOT_REVERSIBLE = Code(
    "not-reversible",
    "A step's `down` fails on the step's output, or does not give back its input.",
    "Mend the step, or `down`. Name a field in `narrows` if only a part can come back, or in `discards` if none can.",
)


class RoundTrip:
    """Compares a step's input with what its `down` gave back."""

    def __init__(self, matcher: ValueMatcher, excuses: DeclaredLosses) -> None:
        self._matcher = matcher
        self._lineage = matcher.lineage
        self._excuses = excuses
        self.excuse_at = lru_cache(maxsize=4096)(self._excuse_at)

    def in_given_order(self, given: Sequence[Any], back: Sequence[Any]) -> list[Any]:
        """Return what came back, with each list whose order the step discards arranged as it was given."""
        if not self._excuses.names_an_order:
            return list(back)
        sites = [Site((), self._lineage.shapes[slot]) for slot in range(len(given))]
        return [self._arranged(*payload) for payload in zip(sites, given, back, strict=True)]

    def _arranged(self, site: Site, given: Any, back: Any) -> Any:
        if type(given) is dict and type(back) is dict:
            return {key: self._arranged(site.inside(key), given.get(key), value) for key, value in back.items()}
        if type(given) is not list or type(back) is not list or len(given) != len(back):
            return back
        item_site = site.inside(0)
        if self._excuses.allows_any_order(site.path, site.recursive):
            back = self._matched(item_site, given, back)
        return [self._arranged(item_site, ours, theirs) for ours, theirs in zip(given, back, strict=True)]

    def _matched(self, site: Site, given: list[Any], back: list[Any]) -> list[Any]:
        """Put each item that came back in the place of its equal. The other items fill the gaps."""
        unmatched = list(back)
        matches = {}
        for place, item in enumerate(given):
            equals = (at for at, other in enumerate(unmatched) if self._arranged(site, item, other) == item)
            if (at := next(equals, None)) is not None:
                matches[place] = unmatched.pop(at)
        return [matches[place] if place in matches else unmatched.pop(0) for place in range(len(given))]

    def problems(self, hop: HopValues, back: list[Any]) -> Iterator[ValueProblem]:
        """Yield what has not come back of a hop's input, whether or not that is meant."""
        for field, found in hop.inputs.items():
            for leaf in found:
                if not self._came_back(hop, leaf, back[leaf.slot]):
                    text = f"does not get '{field}' back from its `down`"
                    yield ValueProblem(NOT_REVERSIBLE, text, leaf, None, get(back[leaf.slot], leaf.path))

            last = found[-1]
            if _has_further_items(hop.case.given[last.slot], back[last.slot], last.path):
                yield ValueProblem(NOT_REVERSIBLE, f"gets further items in '{field}' from its `down`", last)

    def narrowed_problems(self, hop: HopValues, back: list[Any]) -> Iterator[ValueProblem]:
        """`narrows` excuses only what cannot come back. So what does come back must give the same output again."""
        for slot, given in enumerate(hop.case.given):
            for path, _, came_back in self.differences(slot, given, back[slot]):
                if self.excuse_at(slot, path) in (Excuse.ITEMS, Excuse.PART):
                    yield from self._narrowed_problem(hop, slot, path, came_back)

    def _narrowed_problem(self, hop: HopValues, slot: int, path: Path, came_back: Any) -> Iterator[ValueProblem]:
        site = site_at(self._lineage.shapes[slot], path)
        field = PayloadField(self._lineage.label_of(slot), site.path)
        leaf = Leaf(slot, path, field, get(hop.case.given[slot], path), site.shape, site.declared, site.recursive)
        result = self._lineage.run(hop.case, leaf, came_back)
        if not result:
            return
        _, outcome = result
        if outcome.faults or not (site.declared or self._lineage.stored):
            return

        if _outputs_differ(hop.outcome, outcome):
            text = f"does not get back from its `down` what it keeps of '{field}'"
            yield ValueProblem(NOT_REVERSIBLE, text, leaf, None, came_back)

    def differences(self, slot: int, given: Any, back: Any, path: Path = ()) -> Iterator[FieldDiff]:
        """Yield where two payloads are not equal. A field with an excuse is one difference. Added fields are none."""
        if are_equal(given, back):
            return
        if path and self.excuse_at(slot, path):
            yield FieldDiff(path, given, back)
        elif type(given) is dict and type(back) is dict:
            for key, value in given.items():
                yield from self.differences(slot, value, back.get(key, ABSENT), (*path, key))
        elif type(given) is list and type(back) is list and len(given) == len(back):
            for index, value in enumerate(given):
                yield from self.differences(slot, value, back[index], (*path, index))
        else:
            yield FieldDiff(path, given, back)

    def _excuse_at(self, slot: int, path: Path) -> Excuse:
        site = site_at(self._lineage.shapes[slot], path)
        field = PayloadField(self._lineage.label_of(slot), site.path)
        return max(self._excuses.of_field(field, site.recursive), self._excuses.of_field(with_keys(field, path)))

    def _came_back(self, hop: HopValues, leaf: Leaf, payload: Any) -> bool:
        value = leaf.value
        back = get(payload, leaf.path)
        if leaf.is_key:
            return get(payload, (*leaf.path[:-1], value)) is not ABSENT
        if value == {}:
            return isinstance(back, dict)
        if is_identical(value, back):
            return isinstance(value, bool) == isinstance(back, bool)
        return self.is_respelt(leaf.field, value, back) or self._is_only_rounded(hop, leaf, back)

    def is_respelt(self, field: PayloadField, value: Any, back: Any) -> bool:
        """Tell whether what came back, though it is not equal, stands for the same."""
        if value == FORGOTTEN_JSON:
            return True
        if not self._has_same_type(field, value, back) or not same_amount(value, back, self._lineage.stored):
            return False
        if self._lineage.stored and has_leading_zero(value):
            return False
        only_looks_like_a_number = isinstance(value, str) and is_number(value) and not self._scalings(field)
        return not only_looks_like_a_number

    def _is_only_rounded(self, hop: HopValues, leaf: Leaf, back: Any) -> bool:
        """Generated numbers have digits that no real one may have, such as a fraction of a cent."""
        if self._lineage.stored or not quantity(back) or not self._has_same_type(leaf.field, leaf.value, back):
            return False
        is_rounded = any(
            self._matcher.holds(leaf.field, link, leaf.value, output.value, nearest=True)
            for link in self._scalings(leaf.field)
            for output in hop.outputs.get(link.target, ())
        )
        if not is_rounded:
            return False

        result = self._lineage.run(hop.case, leaf, back)
        if not result:
            return False
        _, outcome = result
        return outcome.fingerprint == hop.outcome.fingerprint

    def _has_same_type(self, field: PayloadField, value: Any, back: Any) -> bool:
        """An amount that the step multiplies is the same as a number and as a text. An id is not."""
        if isinstance(value, str) == isinstance(back, str):
            return True
        return any(isinstance(link.relation, Linear) and link.relation.factor != 1 for link in self._scalings(field))

    def _scalings(self, field: PayloadField) -> list[Flow]:
        source = self._lineage.sources.get(field)
        return [link for link in source.links if isinstance(link.relation, Linear)] if source else []


def are_equal(one: Any, other: Any) -> bool:
    """Like `==`, except that `true` is not 1, and `false` is not 0. Inside objects and lists they are only counted."""
    if one != other:
        return False
    if not isinstance(one, dict | list | tuple):
        return isinstance(one, bool) == isinstance(other, bool)
    ours = codec.encode(one)
    theirs = codec.encode(other)
    return ours == theirs or all(ours.count(word) == theirs.count(word) for word in (b"true", b"false"))


def same_amount(value: Any, other: Any, every_digit: bool = False) -> bool:
    """Tell whether two values are the same number, or the same time."""
    if type(value) is int and type(other) is int:
        return value == other
    roughly = approximate(value)
    if roughly is not None and roughly == approximate(other):
        return True
    ours = quantity(value)
    theirs = quantity(other)
    return bool(ours and theirs and nearly_equal(ours.amount, theirs.amount, ours.last_digit if every_digit else None))


def _outputs_differ(first: CaseOutcome, second: CaseOutcome) -> bool:
    """Tell whether two outcomes differ in more than the spelling of their values."""

    def as_json(outcome: CaseOutcome) -> list[Any]:
        return [[str(kind), payload] for kind, payload in outcome.parts]

    def is_same(difference: FieldDiff) -> bool:
        _, left, right = difference
        return COPY.holds(left, right) or same_amount(left, right)

    return any(diff(as_json(first), as_json(second), same=is_same))


def _has_further_items(given: Any, back: Any, path: Path) -> bool:
    """Tell whether any list on the way to a path has come back longer."""
    list_paths = [path[:end] for end, key in enumerate(path) if isinstance(key, int)]
    for list_path in list_paths:
        before = get(given, list_path)
        after = get(back, list_path)
        if isinstance(before, list) and isinstance(after, list) and len(after) > len(before):
            return True
    return False
