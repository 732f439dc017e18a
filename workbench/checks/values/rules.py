"""The rules on values, for one step's generated or stored events."""

from collections.abc import Iterator
from functools import cached_property

from workbench.checks.lock.file import Lock
from workbench.checks.losses import LOST_FIELD, covers, losses
from workbench.checks.runner import Case, Outcome
from workbench.checks.step_check import StepCheck
from workbench.checks.values import carrying, contradictions, names
from workbench.checks.values.carrying import Carrying, Problem
from workbench.checks.values.contradictions import Contradictions
from workbench.checks.values.leaves import Field, Leaf, is_empty
from workbench.checks.values.lineage import HopValues, Lineage
from workbench.checks.values.round_trip import NOT_REVERSIBLE, not_given_back
from workbench.findings import Fault
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.schemas.fields import ITEM, FieldPath
from workbench.upcasting.steps import Example, Step

# What only the lineage suggests. For a step that is locked already, these are reported and do not fail.
FROM_LINEAGE = frozenset(
    code.name
    for code in (
        *(carrying.LOST_VALUE, carrying.LOST_ITEMS, carrying.COLLAPSED_MEMBERS),
        *(contradictions.CROSSED_FIELDS, contradictions.CROSSED_MEMBERS),
        *(contradictions.WRONG_FACTOR, contradictions.WRONG_DEFAULT),
    )
)


def is_only_reported(step: Step, code: str, lock: Lock) -> bool:
    """Tell whether a fault that the lineage suggests is in a step that is released, or that can declare nothing."""
    return code in FROM_LINEAGE and (step.from_app or lock.find(step) is not None)


class ValueFault(Fault):
    """A fault with the value that shows it."""

    problem: Problem | None = None


class ValueRules:
    """Judges one step's hops. `stored` says that they are real events."""

    def __init__(self, check: StepCheck, stored: bool = False) -> None:
        self.check, self.step, self.stored = check, check.step, stored
        self.lineage = Lineage(check)
        self._carrying, self._contradictions = Carrying(self.lineage, stored), Contradictions(self.lineage)

    def faults(self, case: Case, outcome: Outcome) -> Iterator[ValueFault]:
        """Yield each distinct fault of one hop."""
        return iter(()) if outcome.faults else self.faults_in(self.lineage.hop(case, outcome))

    def faults_in(self, hop: HopValues) -> Iterator[ValueFault]:
        """Yield each distinct fault of a hop that is taken apart already."""
        if not hop.outcome.rows:  # the step drops this event on purpose
            return
        self.lineage.learn(hop, context=self.stored and not self.lineage.hops)
        problems = [it for it in self._contradictions.problems(hop) if it.text not in self._shown_by_examples]
        # A branch on the time or the stream mends events that are not like the generated ones.
        for field in (
            hop.inputs.keys() & self.lineage.sources.keys() if self.stored or self.check.is_usual(hop.case) else ()
        ):
            if not self.is_meant(hop.inputs[field][0]):
                problems += (
                    self._carrying.problems(hop, field) if self.lineage.sources[field].links else self._lost(hop, field)
                )
        try:
            found = not_given_back(self._carrying, hop, self.check.down(hop.outcome)) if self.step.down else ()
            problems += [it for it in found if not self.is_meant(it.leaf)]
        except Fault as error:
            if FORGOTTEN_JSON not in repr(hop.case.given):
                fault = ValueFault(NOT_REVERSIBLE, error.message, error.place)
                fault.__cause__ = error.__cause__
                yield fault
        for _, problem in sorted({it.text: it for it in reversed(problems)}.items()):
            fault = ValueFault(
                problem.code,
                f"{self.step.name} {problem.text}.",
                self.step.place,
                problem.leaf.path[: -1 if problem.leaf.is_key else None],
            )
            fault.problem = problem
            yield fault

    def is_old_stamp(self, field: FieldPath) -> bool:
        """Tell whether an input field is the version stamp that the step replaces."""
        return names.names_a_version(Field("", field)) and self.lineage.stamped

    def is_meant(self, leaf: Leaf) -> bool:
        """Tell whether an input value may be lost."""
        meant = self.step.discards + self.step.narrows
        named = tuple(ITEM if isinstance(key, int) else key for key in leaf.path)
        return (
            bool(meant) and (covers(meant, leaf.field.path, leaf.recursive) or covers(meant, named))
        ) or self.is_old_stamp(leaf.field.path)

    @cached_property
    def _shown_by_examples(self) -> set[str]:
        """An example says what is meant more surely than a name does."""
        cases = [self.check.case_of(it) for it in self.step.examples if isinstance(it, Example)]
        hops = [
            self.lineage.hop(case, outcome) for case in cases if case and not (outcome := self.check.run(case)).faults
        ]
        return {problem.text for hop in hops for problem in self._contradictions.problems(hop)}

    def _lost(self, hop: HopValues, field: Field) -> list[Problem]:
        """Find a stored value in a field that never influences the output. `losses` does so for generated ones."""
        source, found = self.lineage.sources[field], [it for it in hop.inputs[field] if not is_empty(it.value)]
        if not (self.stored and found and source.varies) or source.used or found[0].is_key:
            return []
        if (
            found[0].declared
            and self.lineage.hops
            and not any(field.path[: len(it)] == it for it in self._never_used[found[0].slot])
        ):
            return []
        text = f"loses '{field}' of {self.step.sources[found[0].slot]}: it never influences the output"
        return [Problem(LOST_FIELD, text, found[0])]

    @cached_property
    def _never_used(self) -> list[list[FieldPath]]:
        return [[loss.field for loss in losses(self.check, slot)] for slot in range(len(self.step.sources))]
