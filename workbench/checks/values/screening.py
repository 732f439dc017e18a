"""The quick test of every stored event: which hops of a batch do not plainly fit the lineage and the inverse?

It acquits only where the rules would. They judge the others, one at a time.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

from workbench.checks.values import names
from workbench.checks.values.batches import Batch, FieldValues
from workbench.checks.values.distortions import has_leading_zero, is_another_moment
from workbench.checks.values.excuses import Excuse, with_keys
from workbench.checks.values.leaves import PayloadField, site_at
from workbench.checks.values.lineage import MAX_FIELDS, Flow, form_of
from workbench.checks.values.lost_values import has_all_parts
from workbench.checks.values.relations import COPY, PART, Linear, Members
from workbench.checks.values.round_trip import are_equal
from workbench.checks.values.rules import ValueRules
from workbench.events import Kind
from workbench.json_values import codec
from workbench.json_values.columns import ValueColumn
from workbench.json_values.diff import FieldDiff, diff
from workbench.json_values.paths import ABSENT, Path, put
from workbench.upcasting.hops import Hop

_AS_ZEROS = bytes.maketrans(b"123456789.", b"0000000000")
_LONG = b"0" * 17
_LONG_NUMBER = re.compile(rb"(?<=[:,\[ -])(?=[\d.]{17})\d+\.\d+(?=\s*[,}\]eE])")
Suspects = Iterable[int]  # the numbers of some hops


class Screening:
    """Screens one batch."""

    def __init__(self, rules: ValueRules, batch: Batch) -> None:
        self._rules = rules
        self._lineage = rules.lineage
        self._matcher = rules.matcher
        self._step = rules.step
        self._batch = batch
        self._outputs_by_owner = cache(lambda field: batch.filled_outputs(field).by_owner())

    def suspects(self) -> Iterator[tuple[object, set[int]]]:
        """Yield each reason for a doubt, with the hops that it applies to."""
        self._learn()
        dropped = {owner for owner, hop in enumerate(self._batch.hops) if not hop.parts}
        for reason, owners in self._doubts():
            yield reason, set(owners) - dropped

    def _doubts(self) -> Iterator[tuple[object, Suspects]]:
        if self._step.down:
            yield "down", self._not_given_back()
        yield "long numbers", self._with_long_numbers()
        yield "metadata", self._with_less_metadata()
        yield from self._contradicted()
        for field, found in self._batch.inputs.items():
            if field in self._lineage.sources:
                yield field, self._not_carried(field, found)
                if not self._step.down:
                    yield (field, "mixed up"), self._rules.mixed_items.suspects(self._batch, field)

    def _learn(self) -> None:
        """Show the lineage each field that is new to it, and each new form of a value whose way it does not know."""
        lineage = self._lineage
        batch = self._batch
        for field, found in batch.inputs.items():
            is_worth_it = len(lineage.sources) < MAX_FIELDS or not found.equals(batch.outputs.get(field))
            if field not in lineage.sources and is_worth_it:
                self._learn_from(found.filled.owners[:1])
            if field in lineage.sources and lineage.is_open(field) and self._excuse(field, found) < Excuse.ALL:
                self._learn_forms(field, found.filled)
        for field, found in batch.outputs.items():
            if field not in lineage.targets:
                self._learn_from(found.filled.owners[:1])

    def _learn_forms(self, field: PayloadField, given: ValueColumn) -> None:
        known = self._lineage.sources[field].forms
        for form, owner in zip(map(form_of, given.values), given.owners, strict=True):
            if form not in known and self._lineage.is_open(field):
                self._learn_from([owner])
                known.add(form)

    def _learn_from(self, owners: Iterable[int]) -> None:
        for owner in owners:
            self._rules.learn(self._batch.hop(owner))

    def _excuse(self, field: PayloadField, found: FieldValues) -> Excuse:
        return self._rules.excuses.of_field(field, found.site.recursive)

    def _with_long_numbers(self) -> Iterator[int]:
        """The batch holds floats, so it cannot show what became of a number with more digits."""
        if _LONG not in self._batch.payloads.text_given.translate(_AS_ZEROS):
            return
        for owner, hop in enumerate(self._batch.hops):
            for number in _LONG_NUMBER.findall(b" ".join(hop.given)):
                is_kept = any(number in text for _, text in hop.parts)
                if not is_kept and repr(float(number)) != number.decode():
                    yield owner

    def _with_less_metadata(self) -> Iterator[int]:
        if not self._step.takes_context:
            return
        for owner, hop in enumerate(self._batch.hops):
            if not hop.row.metadata or hop.metadata == hop.row.metadata:
                continue
            before = codec.decode_quickly(hop.row.metadata)
            after = codec.decode_quickly(hop.metadata or b"{}")
            changes = diff(before, after, same=lambda pair: pair.left == pair.right)
            if any(self._may_be_gone(change, owner) for change in changes):
                yield owner

    def _may_be_gone(self, change: FieldDiff, owner: int) -> bool:
        is_removed = change.left is not ABSENT and (change.right is ABSENT or isinstance(change.left, dict | list))
        is_removed = is_removed or self._rules.overwrites(change.left, change.right)
        is_moved = isinstance(change.left, str) and any(
            codec.encode(change.left) in text for _, text in self._batch.hops[owner].parts
        )
        return (
            is_removed
            and not is_moved
            and not self._rules.excuses.of_field(with_keys(PayloadField("", ()), ("metadata", *change.path)))
        )

    def _contradicted(self) -> Iterator[tuple[object, Suspects]]:
        contradictions = self._rules.contradictions
        meant = self._rules.shown_by_examples
        for field, _, text, only in contradictions.accusations():
            if text not in meant and field in self._batch.inputs:
                given = self._batch.inputs[field].filled
                yield text, given.where(not only or value in only for value in given.values).owners
        for field, found in self._batch.outputs.items():
            if field not in self._lineage.targets:
                continue
            for fill in contradictions.wrong_fills(field):
                if fill.text not in meant:
                    yield fill.text, found.column.where(value == fill.value for value in found.column.values).owners

    def _not_carried(self, field: PayloadField, found: FieldValues) -> Suspects:
        rules = self._rules
        excuse = self._excuse(field, found)
        if excuse is Excuse.ALL or self._is_copied(field, found):
            return ()
        if self._step.down and not excuse:  # what has come back is not lost
            return self._cut_off(field, found.filled)
        given = self._without_stamps(field, found.filled)
        if not given.values:
            return ()
        if rules.is_never_used(field, found.site.declared):
            return given.owners
        if excuse is Excuse.PART:
            return self._moved_in_time(field, given)
        if excuse is Excuse.ITEMS:
            return self._with_unexplained_outputs(field)
        if rules.needs_a_trace(field):
            return self._without_trace(field, found, given)
        return [
            *self._not_arriving(field, given),
            *self._cut_off(field, given),
            *self._with_odd_values(field, given),
            *self._relabelled(field, given),
        ]

    def _is_copied(self, field: PayloadField, found: FieldValues) -> bool:
        """Most fields go to one place, as they are."""
        links = self._lineage.sources[field].links
        return len(links) == 1 and found.equals(self._batch.outputs.get(links[0].target)) and _copies(links[0])

    def _without_stamps(self, field: PayloadField, given: ValueColumn) -> ValueColumn:
        if not (names.names_a_version(field) or names.ends_like_a_version(field)):
            return given
        stamps = {value for value in set(given.values) if self._rules.excuses.is_old_stamp(field, value)}
        return given.where(value not in stamps for value in given.values)

    def _not_arriving(self, field: PayloadField, given: ValueColumn) -> Suspects:
        """Return the hops in which no one link accounts for all of a field's values."""
        links = self._lineage.sources[field].links
        if not links or (not field.repeats and all(isinstance(link.relation, Members) for link in links)):
            return ()
        for link in links:
            failing = self._failing_parts(links, given) if link.relation == PART else self._failing(field, link, given)
            if not failing:
                return ()
            given = given.where(owner in failing for owner in given.owners)
        if field.repeats:
            return given.owners
        return [owner for value, owner in zip(*given, strict=True) if not self._goes_elsewhere(field, value, owner)]

    def _goes_elsewhere(self, field: PayloadField, value: Any, owner: int) -> bool:
        """Tell whether the code has a branch for this very text, or this number's sign goes its own way."""
        if isinstance(value, str | bool):
            return isinstance(value, str) and value in self._lineage.constants
        links = [link for link in self._lineage.sources[field].links if isinstance(link.relation, Linear)]
        outputs = [(link, output) for link in links for output in self._outputs_of(owner, link.target)]
        has_other_sign = any(self._matcher.holds(field, link, -value, output) for link, output in outputs)
        return has_other_sign and not self._may_give_the_same(owner, field, -value)

    def _may_give_the_same(self, owner: int, field: PayloadField, value: Any) -> bool:
        """Try another value in a field that lies in no list."""
        slot = [self._lineage.label_of(slot) for slot in range(len(self._step.sources))].index(field.payload)
        hop = self._batch.hops[owner]
        try:
            return self._rules.check.guard.call(hop.row, self._gives_the_same, hop, [(slot, field.path, value)])
        except (Exception, SystemExit):  # whatever the step raises. The rules will know what to make of it
            return True

    def _failing(self, field: PayloadField, link: Flow, given: ValueColumn) -> set[int]:
        outputs = self._batch.filled_outputs(link.target)
        if given.owners == outputs.owners:
            holding = map(partial(self._matcher.holds, field, link), given.values, outputs.values)
            return {owner for owner, holds in zip(given.owners, holding, strict=True) if not holds}
        by_owner = self._outputs_by_owner(link.target)
        are_among = partial(self._matcher.are_among, field, link)
        return {owner for owner, values in given.by_owner().items() if not are_among(values, by_owner[owner])}

    def _failing_parts(self, links: list[Flow], given: ValueColumn) -> set[int]:
        targets = [self._outputs_by_owner(target) for target in {link.target for link in links}]
        failing = set()
        for value, owner in zip(*given, strict=True):
            texts = [output for outputs in targets for output in outputs[owner] if isinstance(output, str)]
            if not has_all_parts(value, texts):
                failing.add(owner)
        return failing

    def _cut_off(self, field: PayloadField, given: ValueColumn) -> Iterator[int]:
        for link in self._rules.distortions.scaling_up(field):
            yield from self._failing(field, link, given).intersection(self._batch.filled_outputs(link.target).owners)

    def _moved_in_time(self, field: PayloadField, given: ValueColumn) -> Iterator[int]:
        for link in self._rules.distortions.of_times(field):
            outputs = self._outputs_by_owner(link.target)
            for owner, values in given.by_owner().items():
                if any(map(partial(is_another_moment, link), values, outputs[owner])):
                    yield owner

    def _relabelled(self, field: PayloadField, given: ValueColumn) -> Iterator[int]:
        if not self._lineage.sources[field].finite:
            return
        for value, owner in zip(*given, strict=True):
            kinds = frozenset(kind for kind, _ in self._batch.hops[owner].parts)
            members = self._rules.distortions.taken_for(field, value, partial(self._outputs_of, owner), kinds)
            if any(self._may_give_the_same(owner, field, member) for member in members):
                yield owner

    def _outputs_of(self, owner: int, field: PayloadField) -> list[Any]:
        return self._outputs_by_owner(field)[owner]

    def _with_odd_values(self, field: PayloadField, given: ValueColumn) -> Iterator[int]:
        """Yield the hops with a member that is merged with another, or with a code that may lose its leading zero."""
        for link in self._lineage.sources[field].links:
            if merged := self._rules.distortions.merged_members(field, link):
                yield from given.where(value in merged for value in given.values).owners
            if isinstance(link.relation, Linear) and str in self._batch.inputs[field].types:
                yield from given.where(map(has_leading_zero, given.values)).owners

    def _with_unexplained_outputs(self, field: PayloadField) -> Iterator[int]:
        """Yield the hops with an output that follows from no value, of this field or of another that goes there."""
        holds = self._matcher.holds
        for target in {link.target for link in self._lineage.sources[field].links}:
            ways = [
                (source, link, self._batch.inputs[source].filled.by_owner())
                for source in self._batch.inputs.keys() & self._lineage.sources.keys()
                for link in self._lineage.sources[source].links
                if link.target == target
            ]
            for output, owner in zip(*self._batch.filled_outputs(target), strict=True):
                if not any(
                    holds(source, link, value, output) for source, link, given in ways for value in given[owner]
                ):
                    yield owner

    def _without_trace(self, field: PayloadField, found: FieldValues, given: ValueColumn) -> Iterator[int]:
        matcher = self._matcher
        dependants = self._lineage.dependants(field)
        one_each = matcher.has_one_output_each(dependants)
        outputs = [self._batch.filled_outputs(name) for name in dependants]
        traces = [column.where(map(matcher.is_trace, column.values)).by_owner() for column in outputs]
        telling = given.where(matcher.must_leave_a_trace(value, found.site.shape) for value in given.values)
        for owner, values in telling.by_owner().items():
            needed = len(values) if one_each else 1
            if not any(len(by_owner[owner]) >= needed for by_owner in traces):
                yield owner

    def _not_given_back(self) -> Iterator[int]:
        guard = self._rules.check.guard
        inputs = zip(*self._batch.whole_inputs(), strict=True)
        for owner, (hop, given) in enumerate(zip(self._batch.hops, inputs, strict=True)):
            guard.row = hop.row
            try:
                comes_back = self._comes_back(hop, given)
            except (Exception, SystemExit):  # whatever `down` raises. The rules will meet it again
                comes_back = False
            finally:
                guard.row = None
            if not comes_back or guard.faults:
                guard.faults.clear()
                yield owner

    def _comes_back(self, hop: Hop, given: tuple[Any, ...]) -> bool:
        step = self._step
        executor = self._rules.check.executor
        assert step.down
        if step.action == "split":
            back = step.down([(str(kind), executor.decode(text)) for kind, text in hop.parts])
        else:
            back = step.down(executor.decode(hop.parts[0][1]))
        back = executor.chain.as_json(back)
        payloads = tuple(back) if step.action == "merge" else (back,)
        if are_equal(payloads, given):
            return True

        payloads = tuple(self._rules.round_trip.in_given_order(given, payloads))
        narrowed = []
        for slot, (ours, theirs) in enumerate(zip(given, payloads, strict=True)):
            for difference in self._rules.round_trip.differences(slot, ours, theirs):
                excuse = self._rules.round_trip.excuse_at(slot, difference.path)
                if excuse in (Excuse.ITEMS, Excuse.PART):
                    narrowed.append((slot, difference.path, difference.right))
                elif not excuse and not self._is_harmless(slot, difference):
                    return False
        return not narrowed or self._gives_the_same(hop, narrowed)

    def _is_harmless(self, slot: int, difference: FieldDiff) -> bool:
        path, value, back = difference
        field = PayloadField(self._lineage.label_of(slot), site_at(self._lineage.shapes[slot], path).path)
        return self._rules.round_trip.is_respelt(field, value, back) or self._rules.excuses.is_old_stamp(field, value)

    def _gives_the_same(self, hop: Hop, changes: list[tuple[int, Path, Any]]) -> bool:
        """Call the step with other values in some places."""
        executor = self._rules.check.executor
        arguments = executor.arguments(self._step, hop)
        for slot, path, value in changes:
            arguments[slot] = put(arguments[slot], path, value)
        result = self._step(*arguments)
        parts = result if self._step.action == "split" else [(str(hop.parts[0][0]), result)]
        again = [(Kind.parse(kind), executor.chain.as_json(payload)) for kind, payload in parts]
        return again == [(kind, codec.decode_quickly(text)) for kind, text in hop.parts]


def _copies(link: Flow) -> bool:
    relation = link.relation
    return relation == COPY or (isinstance(relation, Linear) and relation.factor == 1 and not relation.offset)
