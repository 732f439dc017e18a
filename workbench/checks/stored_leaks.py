"""Whether a step lets personal values out on a branch that only stored events take.

Each value that the step puts into an unmarked field must be explained. It follows from an unmarked input, or it is the
field's constant, or it stays the same when the step is run again on that very event with other personal values.
"""

import operator
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from workbench.checks.personal import leaks_of, may_see_personal_data, other_values
from workbench.checks.quick_twins import QuickTwins
from workbench.checks.runner import Case, CaseOutcome
from workbench.checks.values.batches import Batch, FieldValues
from workbench.checks.values.leaves import KEY, PayloadField, is_empty
from workbench.checks.values.lineage import Flow
from workbench.checks.values.relations import COPY
from workbench.checks.values.rules import ValueRules
from workbench.events import Kind
from workbench.json_values.columns import ValueColumn
from workbench.privacy.leaks import OtherValues
from workbench.privacy.marks import marks_of
from workbench.results.findings import Fault
from workbench.schemas.fields import ENTRY, ITEM, Field, FieldPath
from workbench.upcasting.hops import Hop


class StoredLeaks:
    """Looks for the leaks of one step in one partition."""

    def __init__(self, rules: ValueRules) -> None:
        self._rules = rules
        self._step = rules.step
        self._marks = marks_of(rules.check.project)
        self._inputs = self._marks.of(*rules.step.sources)

    def in_batch(self, batch: Batch) -> Iterator[tuple[Fault, Hop]]:
        """Yield each leak with a stored hop that has it."""
        if not self._sees_personal(batch):
            return
        owners = {owner for field, found in batch.outputs.items() for owner in self._unexplained(batch, field, found)}
        if not owners:
            return
        for hop in self._twins.suspects([batch.hops[owner] for owner in sorted(owners)]):
            faults = leaks_of(self._rules.check, self._changes, Case.of(hop), CaseOutcome.of(hop))
            yield from ((fault, hop) for fault in {fault.message: fault for fault in faults}.values())

    @cached_property
    def _twins(self) -> QuickTwins:
        return QuickTwins(self._rules.check.project, self._rules.check.guard, self._step)

    @cached_property
    def _changes(self) -> list[OtherValues]:
        return other_values(self._rules.check.project)

    def _sees_personal(self, batch: Batch) -> bool:
        if not may_see_personal_data(self._rules.check.project, self._step):
            return False
        marked = self._inputs.marked
        if self._step.takes_context or self._inputs.personal or not marked:
            return True
        return not marked.keys() <= batch.payloads.left_out

    def _unexplained(self, batch: Batch, field: PayloadField, found: FieldValues) -> Iterator[int]:
        """Yield the hops in which an unmarked output field has a scalar that only a twin can explain."""
        if found.equals(batch.inputs.get(field)) or self._is_marked(field):
            return
        links = list(self._exact_links_into(field, batch))
        generated = self._generated_values(field)

        outputs = found.filled
        for source, link in links:
            outputs = self._not_following(source, link, batch.inputs[source].filled, outputs)
        if len(generated) == 1 and self._rules.lineage.is_constant(field):
            outputs = outputs.where(repr(value) not in generated for value in outputs.values)
        yield from outputs.owners

        if found.filled is not found.column and generated:  # leaving a field empty may tell something too
            empty = set(found.column.where(map(_is_empty_scalar, found.column.values)).owners)
            yield from empty.intersection(*(batch.inputs[source].filled.owners for source, _ in links))

    def _generated_values(self, field: PayloadField) -> set[str]:
        """Return the `repr` of each value that generated inputs have put into a field. Stored ones prove nothing."""
        hops = self._rules.lineage.hops
        return {repr(value) for hop in hops for value in hop.output_values(field) if not is_empty(value)}

    def _not_following(self, source: PayloadField, link: Flow, given: ValueColumn, outputs: ValueColumn) -> ValueColumn:
        holds = operator.eq if link.relation == COPY else partial(self._rules.matcher.holds, source, link)
        if given.owners == outputs.owners:
            return outputs.where(not holds(*pair) for pair in zip(given.values, outputs.values, strict=True))
        by_owner = given.by_owner()
        return outputs.where(
            not any(holds(value, output) for value in by_owner[owner]) for output, owner in zip(*outputs, strict=True)
        )

    def _exact_links_into(self, field: PayloadField, batch: Batch) -> Iterator[tuple[PayloadField, Flow]]:
        """Yield the links from unmarked input fields that leave no room for anything else in the output."""
        lineage = self._rules.lineage
        sources = lineage.targets[field].sources if field in lineage.targets else ()
        for source in sources:
            if source in batch.inputs and not _may_be_marked(self._inputs, source):
                for link in lineage.sources[source].links_to(field):
                    if link.keeps_values:
                        yield source, link

    def _is_marked(self, field: PayloadField) -> bool:
        if field.payload == "metadata":
            root = self._marks.metadata
        else:
            root = self._marks.of(Kind.parse(field.payload) if field.payload else self._step.targets[0])
        return _is_surely_marked(root, field.path[:-1] if field.is_key else field.path)


def _is_empty_scalar(value: Any) -> bool:
    return is_empty(value) and not isinstance(value, dict | list)


def _is_surely_marked(root: Field, path: FieldPath) -> bool:
    """A mark on one place of a tuple says nothing of the others."""
    schema = root
    for key in path:
        if schema.personal or (key == ITEM and schema.prefix_length):
            break
        schema = schema.child(0 if key == ITEM else key)
    return schema.personal


def _may_be_marked(root: Field, field: PayloadField) -> bool:
    """The marks inside a list or a map may hang on a place or a key, which a field does not tell."""
    schema = root
    for key in field.path:
        if schema.personal:
            return True
        if key in (ENTRY, KEY) or (key == ITEM and schema.prefix_length):
            return schema.has_inner_marks
        schema = schema.child(0 if key == ITEM else key)
    return schema.personal
