"""The rules on values, for one step's generated or stored events.

`ValueRules` takes a hop through all of them: contradictions, lost metadata, the round trip, and then the losses of each
input field. How strictly a field is judged depends on its excuse, and on what the lineage knows of it. A problem that
one of the step's own examples shows is meant, and is not reported.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

from workbench.checks.lock.file import Lock
from workbench.checks.losses import LOST_FIELD, losses
from workbench.checks.runner import Case, CaseOutcome
from workbench.checks.values.contradictions import CROSSED_MEMBERS, WRONG_DEFAULT, WRONG_FACTOR, Contradictions
from workbench.checks.values.distortions import COLLAPSED_MEMBERS, CROSSED_FIELDS, Distortions
from workbench.checks.values.excuses import DeclaredLosses, Excuse
from workbench.checks.values.leaves import ANYTHING, Leaf, PayloadField, filled, is_empty, leaves
from workbench.checks.values.lineage import HopValues, Lineage
from workbench.checks.values.lost_values import LOST_ITEMS, LOST_VALUE, LostValues
from workbench.checks.values.matching import ValueMatcher
from workbench.checks.values.mixed_items import MixedItems
from workbench.checks.values.problems import ValueProblem
from workbench.checks.values.round_trip import NOT_REVERSIBLE, RoundTrip
from workbench.json_values import codec
from workbench.json_values.codec import FORGOTTEN_JSON
from workbench.json_values.paths import ABSENT, get
from workbench.results.findings import Fault
from workbench.upcasting.steps import Example, Step

# The codes that only the lineage suggests. In a released step, they fail only if a stored event shows them.
FROM_LINEAGE = frozenset(
    code.name
    for code in (
        LOST_VALUE,
        LOST_ITEMS,
        COLLAPSED_MEMBERS,
        CROSSED_FIELDS,
        CROSSED_MEMBERS,
        WRONG_FACTOR,
        WRONG_DEFAULT,
    )
)


def is_only_reported(step: Step, code: str, lock: Lock) -> bool:
    """Tell whether a fault that only generated inputs show is in a step that has been released without it."""
    return code in FROM_LINEAGE and (step.from_app or lock.find(step) is not None)


class ValueFault(Fault):
    """A fault with the value that shows it."""

    problem: ValueProblem | None = None


class ValueRules:
    """Judges the hops of the step whose lineage it is given."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self.check = lineage.check
        self.step = lineage.step
        self.excuses = DeclaredLosses(lineage)
        self.matcher = ValueMatcher(lineage)
        self.lost_values = LostValues(self.matcher, self.excuses)
        self.mixed_items = MixedItems(self.matcher, self.excuses)
        self.distortions = Distortions(self.matcher)
        self.contradictions = Contradictions(lineage)
        self.round_trip = RoundTrip(self.matcher, self.excuses)

    def faults(self, case: Case, outcome: CaseOutcome) -> Iterator[ValueFault]:
        """Yield each distinct fault of one hop."""
        return iter(()) if outcome.faults else self.faults_in(self.lineage.hop(case, outcome))

    def faults_in(self, hop: HopValues) -> Iterator[ValueFault]:
        """Yield each distinct fault of a hop that is taken apart already."""
        if not hop.outcome.rows:  # the step drops this event on purpose
            return
        self.learn(hop)

        try:
            back = self._given_back(hop)
        except Fault as error:
            back = None
            if FORGOTTEN_JSON not in repr(hop.case.given):
                fault = ValueFault(NOT_REVERSIBLE, error.message, error.place)
                fault.__cause__ = error.__cause__
                yield fault

        first_with_text: dict[str, ValueProblem] = {}
        for problem in self._problems(hop, back):
            first_with_text.setdefault(problem.text, problem)
        for text in sorted(first_with_text.keys() - self.shown_by_examples):
            yield self._fault(first_with_text[text])

    def _given_back(self, hop: HopValues) -> list[Any] | None:
        if not self.step.down:
            return None
        return self.round_trip.in_given_order(hop.case.given, self.check.down(hop.outcome))

    def learn(self, hop: HopValues) -> None:
        """Have the lineage learn from a hop. If no input could be generated, it knows nothing of the context yet."""
        self.lineage.learn(hop, context=self.lineage.stored and not self.lineage.hops)

    def _problems(self, hop: HopValues, back: list[Any] | None) -> Iterator[ValueProblem]:
        yield from self.contradictions.problems(hop)
        yield from self._lost_metadata(hop)

        given_back = set[PayloadField]()
        if back is not None:
            not_back = list(self.round_trip.problems(hop, back))
            given_back = hop.inputs.keys() - {problem.leaf.field for problem in not_back}
            yield from (problem for problem in not_back if self._must_come_back(problem.leaf))
            yield from self.round_trip.narrowed_problems(hop, back)

        # A branch on the time or the stream is there to mend other events than the generated ones.
        if self.lineage.stored or self.check.is_usual(hop.case):
            for field in hop.inputs.keys() & self.lineage.sources.keys():
                yield from self._losses(hop, field, is_given_back=field in given_back)
            if back is None:
                yield from self.mixed_items.problems(hop)

    def _must_come_back(self, leaf: Leaf) -> bool:
        """A field that the schema does not declare is not the step's to know of, until an event has it."""
        return (leaf.declared or self.lineage.stored) and not self.excuses.of_leaf(leaf)

    def _losses(self, hop: HopValues, field: PayloadField, is_given_back: bool) -> Iterable[ValueProblem]:
        """Return the losses of one input field, by the rules that its excuse leaves."""
        excuse = min(map(self.excuses.of_leaf, hop.inputs[field]))
        if excuse is Excuse.ALL:
            return ()
        if is_given_back:
            return () if excuse else self._losses_despite_round_trip(hop, field)
        if problem := self._unused_field(hop, field):
            return [problem]
        if excuse is Excuse.PART:
            return self.distortions.moved_in_time(hop, field)
        if excuse is Excuse.ITEMS:
            return self.lost_values.in_items_that_stay(hop, field)
        if self.needs_a_trace(field):
            return self.lost_values.without_trace(hop, field)

        # This comes first, since it may learn a rare branch that the other rules must know of.
        lost = list(self.lost_values.problems(hop, field)) if self.lineage.sources[field].links else []
        return islice(chain(self.distortions.problems(hop, field), lost), 1)  # one cause often shows in several ways

    def _losses_despite_round_trip(self, hop: HopValues, field: PayloadField) -> Iterator[ValueProblem]:
        yield from self.distortions.cut_off(hop, field)
        # A generated number in a text comes back by its value, which says nothing of its zeros.
        yield from (problem for problem in self.distortions.leading_zeros(hop, field) if problem.twin)

    def _unused_field(self, hop: HopValues, field: PayloadField) -> ValueProblem | None:
        """Return a problem if a stored event has a value in a field that the step never uses."""
        values = filled(hop.inputs[field])
        if not values or not self.lineage.stored:
            return None
        leaf = values[0]
        if not self.is_never_used(field, leaf.declared):
            return None
        text = f"loses '{field}' of {self.step.sources[leaf.slot]}: it never influences the output"
        return ValueProblem(LOST_FIELD, text, leaf)

    def _lost_metadata(self, hop: HopValues) -> Iterator[ValueProblem]:
        """Yield the stored metadata that the step has removed or overwritten, and put nowhere else."""
        if not hop.outcome.metadata or not self.lineage.stored:
            return
        new_metadata = [codec.decode(text or b"{}") for text in hop.outcome.metadata]
        outputs = [leaf.value for leaf in hop.output_leaves()]

        for leaf in leaves(0, "", ANYTHING, {"metadata": hop.case.metadata}):
            if leaf.is_key or is_empty(leaf.value) or leaf.value in outputs:
                continue
            if self._is_gone(leaf, new_metadata) and not self.excuses.of_leaf(leaf):
                entry = PayloadField("", ("metadata", str(leaf.path[1])))
                yield ValueProblem(LOST_FIELD, f"removes '{entry}'", leaf._replace(field=entry))

    def _is_gone(self, leaf: Leaf, new_metadata: list[Any]) -> bool:
        """Tell whether a leaf of the old metadata is in the metadata of no output event."""
        new_values = [get(metadata, leaf.path[1:]) for metadata in new_metadata]
        return all(value is ABSENT or self.overwrites(leaf.value, value) for value in new_values)

    def overwrites(self, old: object, new: object) -> bool:
        """Tell whether a constant of the code has taken the place of a value that was data, and no stamp."""
        constants = self.lineage.constants
        stamps = [str(part) for kind in self.lineage.step.sources for part in (kind, kind.type, kind.version)]
        is_constant = new is None or (isinstance(new, str | int | float) and new in constants)
        is_data = isinstance(old, str | int | float) and old not in constants and str(old) not in stamps
        return is_constant and is_data and old != new

    def needs_a_trace(self, field: PayloadField) -> bool:
        """Tell whether all that can be asked of a field's stored values is that the output shows some trace of them."""
        source = self.lineage.sources[field]
        return self.lineage.stored and source.varies and not (source.is_carried or source.finite or field.is_key)

    def is_never_used(self, field: PayloadField, declared: bool) -> bool:
        """Tell whether no other value in a field has ever changed the output."""
        source = self.lineage.sources[field]
        if source.used or not source.varies or field.is_key:
            return False
        if not (declared and self.lineage.hops):
            return True
        return any(map(field.lies_in, self._unused_by_generated_inputs))

    @cached_property
    def _unused_by_generated_inputs(self) -> list[PayloadField]:
        """The fields that make no difference in any generated input."""
        slots = range(len(self.step.sources))
        return [
            PayloadField(self.lineage.label_of(slot), loss.field) for slot in slots for loss in losses(self.check, slot)
        ]

    @cached_property
    def shown_by_examples(self) -> set[str]:
        """The texts of the problems that the step's examples show. An example outweighs a name or an order."""
        cases = [self.check.case_of(example) for example in self.step.examples if isinstance(example, Example)]
        results = [(case, self.check.run(case)) for case in cases if case]
        shown = set[str]()
        for case, outcome in results:
            if outcome.faults:
                continue
            hop = self.lineage.hop(case, outcome)
            self.learn(hop)
            shown.update(problem.text for problem in self._problems_that_may_be_meant(hop))
        return shown

    def _problems_that_may_be_meant(self, hop: HopValues) -> Iterator[ValueProblem]:
        yield from self.contradictions.problems(hop)
        yield from self.mixed_items.problems(hop)
        for field in hop.inputs.keys() & self.lineage.sources.keys():
            yield from self.lost_values.reordered(hop, field)
            yield from self.distortions.moved_in_time(hop, field)
            yield from self.distortions.swapped(hop, field)

    def _fault(self, problem: ValueProblem) -> ValueFault:
        path = problem.leaf.path[:-1] if problem.leaf.is_key else problem.leaf.path
        fault = ValueFault(problem.code, f"{self.step.name} {problem.text}.", self.step.place, path)
        fault.problem = problem
        return fault
