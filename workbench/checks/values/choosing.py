"""Finding the candidates for a covering set: the few hops of a step that a person reviews.

A hop is a *candidate* if it takes a branch of the step's code, or shows a *sort* of value, that no earlier hop has. A
sort is a class of values in one field, such as negative numbers, texts of two words, or one member of an enum.
A value's *owner* is the number of its hop in the batch.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from workbench.checks.branches import Branch, Tracer
from workbench.checks.covering import Candidate, CoveringSet, Sort
from workbench.checks.hints import code_of
from workbench.checks.values.batches import Batch, Fields, FieldValues
from workbench.checks.values.leaves import KEY, PayloadField
from workbench.checks.values.lineage import Lineage
from workbench.checks.values.quantities import quantity
from workbench.checks.values.relations import COPY
from workbench.json_values.columns import ValueColumn
from workbench.json_values.paths import ABSENT
from workbench.upcasting.hops import Hop

_FIRST_HOPS = 200  # are all candidates, so that hops that show several things at once can be preferred
_MOST_MEMBERS = 12  # of an enum whose members are worth an example each
_MOVED_SORTS = {"empty or zero", "beyond ASCII", "capitals"}  # all that matters of a value that is only moved
_ALL_DIFFERENT = Sort("in", "", "all different", is_member=True)  # then a swap or a wrong formula shows


class Chooser:
    """Keeps the first hops that show each branch, and each sort of value."""

    def __init__(self, lineage: Lineage) -> None:
        self.covering = CoveringSet()
        self._lineage = lineage
        self._tracer = Tracer(code_of(lineage.step))
        self.covering.branches = self._tracer.known

    def look_at(self, batch: Batch) -> None:
        """Keep those hops of a batch that show something new."""
        covering = self.covering
        with_new_sorts = {owner for sort, owner in self._sorts(batch).items() if sort not in covering.sorts}
        for owner, hop in enumerate(batch.hops):
            if owner in with_new_sorts or len(covering.candidates) < _FIRST_HOPS:
                covering.keep(self.candidate(hop))
        self.look_for_branches(batch.hops)

    def look_for_branches(self, hops: Iterable[Hop]) -> None:
        """Keep the hops that take a new branch. Tracing is slow, so it ends once all are taken."""
        covering = self.covering
        for hop in hops:
            if covering.taken != covering.branches and not self._branches(hop) <= covering.taken:
                covering.keep(self.candidate(hop))

    def candidate(self, hop: Hop) -> Candidate:
        """Return a hop with all that it shows."""
        batch = Batch(self._lineage, [hop])
        sorts = set(self._sorts(batch))
        if _changed_values_all_differ(batch):
            sorts.add(_ALL_DIFFERENT)
        return Candidate(hop, self._branches(hop), frozenset(sorts))

    def _branches(self, hop: Hop) -> frozenset[Branch]:
        check = self._lineage.check
        with suppress(Exception):  # a step that fails only when it is called again has a finding of its own
            arguments = check.executor.arguments(check.step, hop)
            return check.guard.call(hop.row, self._tracer.taken_by, check.step, *arguments)
        return frozenset()

    def _sorts(self, batch: Batch) -> dict[Sort, int]:
        """Return each sort that a batch shows, with the first hop that does."""
        first: dict[Sort, int] = {}
        for sort, owner in chain(self._sorts_given(batch), self._sorts_made(batch)):
            first.setdefault(sort, owner)
        return first

    def _sorts_given(self, batch: Batch) -> Iterator[tuple[Sort, int]]:
        for field, found in batch.inputs.items():
            yield from self._sorts_used(batch, field, found)
            yield from _sorts_kept(field, found)

    def _sorts_used(self, batch: Batch, field: PayloadField, found: FieldValues) -> Iterator[tuple[Sort, int]]:
        """Yield the sorts of an input field's values that the step changes, or that influence another field."""
        name = _name_of(field, found)
        is_moved = self._is_only_moved(field)
        influences_others = any(other != field for other in self._lineage.dependants(field))
        used = found.column if influences_others else _changed(found, batch.outputs.get(field))

        for value, owner in _different_values(used, _is_map(field, batch.inputs)):
            if self._is_member(field, found, value):
                yield Sort("in", name, repr(value), is_member=True), owner
            else:
                for sort in self._sorts_of(found, value, is_moved):
                    yield Sort("in", name, sort), owner

    def _sorts_made(self, batch: Batch) -> Iterator[tuple[Sort, int]]:
        for field, found in batch.outputs.items():
            name = _name_of(field, found)
            target = self._lineage.targets.get(field)
            is_moved = bool(target and target.sources and all(map(self._is_only_moved, target.sources)))
            changed = _changed(found, batch.inputs.get(field))
            for value, owner in _different_values(changed, _is_map(field, batch.outputs)):
                for sort in self._sorts_of(found, value, is_moved):
                    yield Sort("out", name, sort), owner

    def _is_only_moved(self, field: PayloadField) -> bool:
        """Tell whether every output field that depends on an input field is a copy of it."""
        source = self._lineage.sources.get(field)
        copies = {link.target for link in source.links if link.relation == COPY} if source else set()
        return bool(copies) and copies.issuperset(self._lineage.dependants(field))

    def _is_member(self, field: PayloadField, found: FieldValues, value: Any) -> bool:
        """A text that the step's code names is as good as a member of an enum, unless the step only passes it on."""
        source = self._lineage.sources.get(field)
        is_looked_up = source and source.used and (source.finite or not source.is_carried)
        is_named = isinstance(value, str) and value in self._lineage.constants
        return bool(is_looked_up and is_named) and len(found.site.shape.members) <= _MOST_MEMBERS

    def _sorts_of(self, found: FieldValues, value: Any, is_moved: bool) -> Iterator[str]:
        if value is ABSENT or value is None or isinstance(value, bool):
            yield repr(value)
        elif isinstance(value, range):
            yield f"{min(len(value), 3)} items"
        elif is_moved:
            yield from _MOVED_SORTS.intersection(_sorts_of_scalar(value))
        elif value in found.site.shape.members or self._is_named(value):
            yield repr(value)
        else:
            yield from _sorts_of_scalar(value)

    def _is_named(self, value: str | float) -> bool:
        """Tell whether the code names a text, or a condition names a number: one at a limit tells `<` from `<=`."""
        if isinstance(value, str):
            return value in self._lineage.constants
        conditions = (branch.condition.replace("_", "") for branch in self._tracer.known)
        return abs(value) in self._lineage.constants and any(str(abs(value)) in text for text in conditions)


def _changed_values_all_differ(batch: Batch) -> bool:
    """Tell whether the input values that a step changes differ from each other, and from 0 and 1."""
    changed = [found for field, found in batch.inputs.items() if not found.equals(batch.outputs.get(field))]
    values = [value for found in changed for value in found.filled.values if not isinstance(value, bool)]
    return len({0, 1, *values}) == len(values) + 2


def _sorts_kept(field: PayloadField, found: FieldValues) -> Iterator[tuple[Sort, int]]:
    """Yield the sorts that any input field should show, even if the step only passes it on."""
    name = _name_of(field, found)
    if found.filled.owners:
        yield Sort("kept", name, "filled"), found.filled.owners[0]

    values, owners = found.column
    for falsy in (0, ""):  # which a careless step takes for absent
        if falsy in values:
            yield Sort("kept", name, "falsy"), owners[values.index(falsy)]


def _changed(found: FieldValues, other: FieldValues | None) -> ValueColumn:
    """Return a field's values in the hops where the other side does not have the same."""
    if other is None:
        return found.column
    if found.equals(other) or found.types == other.types == {dict}:
        return ValueColumn([], [])
    ours = found.column.by_owner()
    theirs = other.column.by_owner()
    return found.column.where(ours[owner] != theirs[owner] for owner in found.column.owners)


def _name_of(field: PayloadField, found: FieldValues) -> str:
    return str(field) if found.site.declared else "(undeclared)"


def _is_map(field: PayloadField, fields: Fields) -> bool:
    return PayloadField(field.payload, (*field.path, KEY)) in fields


def _different_values(column: ValueColumn, is_map: bool) -> Iterator[tuple[Any, int]]:
    """Yield each scalar once, with its first owner. A list or a map counts as a range of its length."""
    seen = set()
    for value, owner in zip(*column, strict=True):
        if isinstance(value, list) or (isinstance(value, dict) and (is_map or not value)):
            value = range(len(value))
        if not isinstance(value, dict) and (type(value), value) not in seen:
            seen.add((type(value), value))
            yield value, owner


def _sorts_of_scalar(value: str | float) -> Iterator[str]:
    if not value:
        yield "empty or zero"
        return
    if not isinstance(value, str):
        yield from _sorts_of_number(value)
        return

    read = quantity(value)
    if not read:
        yield from _sorts_of_text(value)
    elif read.reading == "number":
        yield from _sorts_of_number(float(read.amount))
        if value.startswith("0"):
            yield "leading zero"
    else:
        yield f"{read.reading} with an offset" if read.has_offset else read.reading
        if read.amount.denominator > 1:
            yield "fraction of a second"


def _sorts_of_number(number: float) -> Iterator[str]:
    yield "negative" if number < 0 else "positive"
    if number % 1:
        yield "fraction"
    if abs(number) >= 1000:
        yield "thousands"


def _sorts_of_text(text: str) -> Iterator[str]:
    yield f"{min(len(text.split()), 3)} words"
    if not text.isascii():
        yield "beyond ASCII"
    if text != text.lower():
        yield "capitals"
    if "\n" in text.strip():
        yield "several lines"
    if text != text.strip():
        yield "outer spaces"
