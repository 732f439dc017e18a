"""Whether a step lets personal values out on a branch that only stored events take."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from workbench.checks.personal import leaks_of, other_values
from workbench.checks.runner import Case, CaseOutcome
from workbench.checks.step_check import StepCheck
from workbench.checks.values.batches import Batch, FieldValues
from workbench.checks.values.leaves import PayloadField
from workbench.privacy.leaks import OtherValues
from workbench.privacy.marks import marks_of
from workbench.results.findings import Fault
from workbench.schemas.fields import ITEM
from workbench.upcasting.hops import Hop

_VALUES_TRIED = 20  # of each field in a partition. A bracket or a flag has fewer


class StoredLeaks:
    """Runs the step again with other personal values, for each new value that it puts into an unmarked field."""

    def __init__(self, check: StepCheck) -> None:
        self._check = check
        self._marks = marks_of(check.project)
        step = check.step
        self._sees_personal = (
            self._marks.any_personal if step.takes_context else self._marks.of(*step.sources).holds_personal
        )
        self._tried: defaultdict[PayloadField, set[str]] = defaultdict(set)

    def in_batch(self, batch: Batch) -> Iterator[tuple[Fault, Hop]]:
        """Yield each leak with a stored hop that has it."""
        if not self._sees_personal:
            return
        owners = {owner for field, found in batch.outputs.items() for owner in self._untried(batch, field, found)}
        for owner in sorted(owners):
            hop = batch.hops[owner]
            faults = leaks_of(self._check, self._changes, Case.of(hop), CaseOutcome.of(hop))
            yield from ((fault, hop) for fault in {fault.message: fault for fault in faults}.values())

    @cached_property
    def _changes(self) -> list[OtherValues]:
        return other_values(self._check.project)

    def _untried(self, batch: Batch, field: PayloadField, found: FieldValues) -> Iterator[int]:
        """Yield the index of a hop for each new value of a field. A plain copy of an input needs no stored event."""
        tried = self._tried[field]
        if len(tried) >= _VALUES_TRIED or found.equals(batch.inputs.get(field)) or self._is_marked(field):
            return
        for value, owner in zip(found.column.values, found.column.owners, strict=True):
            if not isinstance(value, dict | list) and repr(value) not in tried and len(tried) < _VALUES_TRIED:
                tried.add(repr(value))
                yield owner

    def _is_marked(self, field: PayloadField) -> bool:
        if len(self._check.step.targets) > 1 or field.payload:
            return False  # the twin's own judgement knows each part's marks
        schema = self._marks.of(*self._check.step.targets)
        for key in field.path:
            if schema.personal:
                return True
            schema = schema.child(0 if key == ITEM else key)
        return schema.personal
