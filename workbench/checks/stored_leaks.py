"""Whether a step lets personal values out on a branch that only stored events take.

Each value that the step puts into an unmarked field must be explained. It follows from an unmarked input, or it is the
field's constant, or it stays the same when the step is run again on that very event with other personal values.
"""

import operator
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any

from workbench.checks.personal import leaks_of, may_see_personal_data, other_values
from workbench.checks.quick_twins import QuickTwins
from workbench.checks.runner import Case, CaseOutcome
from workbench.checks.values.batches import Batch
from workbench.checks.values.leaves import KEY, PayloadField, filled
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
        owners = self._unexplained_hops(batch)
        if not owners:
            return
        hops = [batch.hops[owner] for owner in sorted(owners)]
        borrowed = self._twins.leaks_by_borrowing(batch.hops, owners)
        reported = set()
        for hop, fault in chain(self._by_own_twins(hops), borrowed):
            if (id(hop), fault.message) not in reported:
                reported.add((id(hop), fault.message))
                yield fault, hop

    def _by_own_twins(self, hops: list[Hop]) -> Iterator[tuple[Hop, Fault]]:
        for hop in self._twins.suspects(hops):
            for fault in leaks_of(self._rules.check, self._changes, Case.of(hop), CaseOutcome.of(hop)):
                yield hop, fault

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

    def _unexplained_hops(self, batch: Batch) -> set[int]:
        """Return the hops whose unmarked output only a twin can explain."""
        lineage = self._rules.lineage
        usual_kinds = {tuple(kind for kind, _ in hop.outcome.parts) for hop in lineage.hops}
        if self._step.action == "split" and len(usual_kinds) != 1:
            return set(batch.owners)

        owners = set()
        if self._step.action == "split":
            kinds = (tuple(kind for kind, _ in hop.parts) for hop in batch.hops)
            owners = {owner for owner, given in enumerate(kinds) if given not in usual_kinds}
        for field in lineage.targets.keys() | batch.outputs.keys():  # that a field is missing may tell something too
            if not (self._is_unchanged(batch, field) or self._is_marked(field)):
                owners |= self._unexplained_in(batch, field)
        return owners

    def _is_unchanged(self, batch: Batch, field: PayloadField) -> bool:
        if field.path and field.path[0] in batch.payloads.left_out:
            return True
        return field in batch.outputs and batch.outputs[field].equals(batch.inputs.get(field))

    def _unexplained_in(self, batch: Batch, field: PayloadField) -> set[int]:
        """Return the hops in which a field holds neither its usual values nor just what an unmarked input holds."""
        outputs = batch.filled_outputs(field)
        owners = set(batch.owners)
        for source, link in self._exact_links_into(field):
            given = batch.inputs[source].filled if source in batch.inputs else ValueColumn([], [])
            owners &= self._not_following(source, link, given, outputs)

        usual = self._usual_values(field) if owners else None
        if usual is None:
            return owners
        by_owner = outputs.by_owner()
        return {owner for owner in owners if by_owner[owner] != usual}

    def _usual_values(self, field: PayloadField) -> list[Any] | None:
        """Return the values that every generated input puts into a field, if those are the same, or are none."""
        lineage = self._rules.lineage
        if not lineage.hops:
            return None
        first, *others = ([leaf.value for leaf in filled(hop.outputs.get(field, []))] for hop in lineage.hops)
        is_constant = all(values == first for values in others) and (not first or lineage.is_constant(field))
        return first if is_constant else None

    def _not_following(self, source: PayloadField, link: Flow, given: ValueColumn, outputs: ValueColumn) -> set[int]:
        """Return the hops whose outputs are not what a link makes of their inputs, one for one."""
        holds = operator.eq if link.relation == COPY else partial(self._rules.matcher.holds, source, link)
        if given.owners == outputs.owners:
            following = map(holds, given.values, outputs.values)
            return {owner for owner, follows in zip(outputs.owners, following, strict=True) if not follows}

        before = given.by_owner()
        after = outputs.by_owner()
        return {
            owner
            for owner in before.keys() | after.keys()
            if len(before[owner]) != len(after[owner]) or not all(map(holds, before[owner], after[owner]))
        }

    def _exact_links_into(self, field: PayloadField) -> Iterator[tuple[PayloadField, Flow]]:
        """Yield the links from unmarked input fields that leave no room for anything else in the output."""
        lineage = self._rules.lineage
        sources = lineage.targets[field].sources if field in lineage.targets else ()
        for source in sources:
            if not _may_be_marked(self._inputs, source):
                for link in lineage.sources[source].links_to(field):
                    if link.keeps_values:
                        yield source, link

    def _is_marked(self, field: PayloadField) -> bool:
        if field.payload == "metadata":
            root = self._marks.metadata
        else:
            root = self._marks.of(Kind.parse(field.payload) if field.payload else self._step.targets[0])
        return _is_surely_marked(root, field.path[:-1] if field.is_key else field.path)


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
