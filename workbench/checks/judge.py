"""Judging batches of stored hops: the screening first, and then the rules for those that do not fit."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import islice

from workbench import system
from workbench.checks.judgement import Judgement, Purpose
from workbench.checks.repeatability.same_process import not_repeated, second_call_differs
from workbench.checks.step_check import StepCheck
from workbench.checks.stored_leaks import StoredLeaks
from workbench.checks.values.advice import with_fix_for
from workbench.checks.values.batches import Batch, Payloads
from workbench.checks.values.choosing import Chooser
from workbench.checks.values.key_order import LostOrders
from workbench.checks.values.leaves import Leaf, PayloadField
from workbench.checks.values.lineage import Lineage
from workbench.checks.values.passed_on import Trimmer
from workbench.checks.values.rules import ValueFault, ValueRules
from workbench.checks.values.screening import Screening
from workbench.guard.context import GuardContext
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT, walk
from workbench.privacy.marks import marks_of
from workbench.privacy.origins import ORDINARY
from workbench.project import Project
from workbench.replay.hop_batches import HopsByStep
from workbench.replay.loop import Loop
from workbench.results.findings import Fault
from workbench.results.shown import Evidence
from workbench.schemas.fields import show_field
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

UNDECLARED = "(undeclared)"  # counted as one field, since such a name may be data
FAULTS_COUNTED = 1000  # for one reason in one partition. The run has failed by then, and the rules are slow


@lru_cache(maxsize=1)
def _learnt_so_far(project: Project) -> dict[Step, Lineage]:
    """A worker learns from generated inputs once, for all its partitions."""
    return {}


def patient_check(project: Project, guard: GuardContext, step: Step) -> StepCheck:
    """Return a step's check, in which a generated input that takes too long counts for nothing."""
    check = StepCheck(project, guard, [step])
    check.skips_slow = True
    return check


def _has_something_to_give_back(rules: ValueRules, batch: Batch) -> bool:
    """Tell whether the inputs hold a value that the step is not allowed to lose."""
    excuse_of = rules.excuses.of_field
    if any(found.count and not excuse_of(field, found.site.recursive) for field, found in batch.inputs.items()):
        return True
    passed_on = [name for name in batch.payloads.left_out if not excuse_of(PayloadField("", (name,)))]
    if not passed_on:
        return False
    (payloads,) = batch.whole_inputs()
    values = (value for payload in payloads for name in passed_on for _, value in walk(payload.get(name)))
    return any(isinstance(value, str | int | float) for value in values)


class Judge:
    """Judges the stored hops of one partition."""

    def __init__(self, loop: Loop, purpose: Purpose) -> None:
        self.judgement = Judgement()
        self._loop = loop
        self._project = loop.project
        self._examples = loop.examples
        self._purpose = purpose
        self._rules: dict[Step, ValueRules] = {}
        self._leaks: dict[Step, StoredLeaks] = {}
        self._choosers: dict[Step, Chooser] = {}
        # Each step is called again there. The rehearsal's second run takes the zone on the other side.
        self._other_zone = system.other_time_zones(odd_minutes=True)[1]
        self._trimmer = Trimmer()
        self._faulty = Counter[tuple[Step, object]]()  # hops, by the reason for which they were suspected

    def judge(self, hops_by_step: HopsByStep) -> None:
        """Judge the hops of some stored events."""
        batch = None
        trimmed = self._trimmed(hops_by_step)
        for step, hops in hops_by_step.items():
            rules = self._rules_of(step)
            batch = Batch(rules.lineage, hops, trimmed.get(step) or Payloads.of(hops, previous=batch))
            self._judge_batch(rules, batch)

    def _trimmed(self, hops_by_step: HopsByStep) -> dict[Step, Payloads | None]:
        if self._purpose.covering:  # examples also show what is passed on
            return {}
        lineages = {step: self._rules_of(step).lineage for step in hops_by_step}  # which are learnt in the home zone
        with system.in_time_zone(self._other_zone):
            return {step: self._trimmer.trimmed(lineages[step], hops) for step, hops in hops_by_step.items()}

    def _judge_batch(self, rules: ValueRules, batch: Batch) -> None:
        self._count(rules, batch)
        if self._purpose.rules:
            self._find_faults(rules, batch)
            self._find_lost_orders(rules, batch)
            self._find_leaks(rules, batch)
        if self._purpose.covering:
            self._choosers[rules.step].look_at(batch)
        was_called_again = bool(batch.payloads.left_out)  # to show that it passes those fields on
        if self._purpose.rules and not was_called_again:  # last, since the step may change the batch's payloads
            self._call_again(rules, batch)

    def _call_again(self, rules: ValueRules, batch: Batch) -> None:
        """Such a fault is the replay's own, since nothing that follows from the step's output can be trusted."""
        step = rules.step
        fault = second_call_differs(step)
        with system.in_time_zone(self._other_zone):
            differing = list(not_repeated(rules.check, batch))
        for hop in differing:
            self._loop.stats.findings.add_fault(fault, partial(self._examples.of_fault, fault, hop.row, keyed=False))

    def _find_lost_orders(self, rules: ValueRules, batch: Batch) -> None:
        sorts_keys = self._purpose.sorts_keys or self._loop.reader.source.sorts_keys
        faults = LostOrders(rules, batch, sorts_keys).faults()
        self._note_first((rules.step, "order"), ((fault, batch.hops[owner]) for owner, fault in faults))

    def _find_leaks(self, rules: ValueRules, batch: Batch) -> None:
        if rules.step not in self._leaks:
            self._leaks[rules.step] = StoredLeaks(rules)
        self._note_first((rules.step, "leak"), self._leaks[rules.step].in_batch(batch))

    def _note_first(self, cause: tuple[Step, str], faults: Iterator[tuple[Fault, Hop]]) -> None:
        """Note faults with their events, until one cause has as many as are counted."""
        for fault, hop in islice(faults, FAULTS_COUNTED - self._faulty[cause]):
            self._faulty[cause] += 1
            self.judgement.findings.add(fault.code, fault.message, fault.place, **hop.row.where)

    def _find_faults(self, rules: ValueRules, batch: Batch) -> None:
        is_faulty = cache(partial(self._apply_rules, rules, batch))
        doubts = list(Screening(rules, batch).suspects())
        links_before = rules.lineage.count_links()
        for _, suspects in doubts:
            if suspects:
                is_faulty(min(suspects))
        if rules.lineage.count_links() > links_before:  # they took a branch that was new, and others may fit that
            doubts = list(Screening(rules, batch).suspects())

        for reason, suspects in doubts:
            for owner in sorted(suspects):
                if self._faulty[rules.step, reason] >= FAULTS_COUNTED:
                    break
                self._faulty[rules.step, reason] += is_faulty(owner)

    def _rules_of(self, step: Step) -> ValueRules:
        """Each partition starts from what generated inputs show, so that no result depends on the workers."""
        if step not in self._rules:
            check = patient_check(self._project, self._loop.guard, step)
            known = _learnt_so_far(self._project)
            if step not in known:
                known[step] = Lineage(check)
            self._rules[step] = ValueRules(known[step].for_stored_events(check))
            if self._purpose.covering:
                self._choosers[step] = Chooser(self._rules[step].lineage)
                self.judgement.covering[step.name] = self._choosers[step].covering
        return self._rules[step]

    def _count(self, rules: ValueRules, batch: Batch) -> None:
        judgement = self.judgement
        name = rules.step.name
        judgement.events[name] += len(batch.hops)
        for side, fields in (("in", batch.inputs), ("out", batch.outputs)):
            for field, found in fields.items():
                if not field.is_key and (count := batch.count_changed(field, found)):
                    judgement.values[name, str(field) if found.site.declared else UNDECLARED, side] += count
        if rules.step.down and name not in judgement.reversed and _has_something_to_give_back(rules, batch):
            judgement.reversed.add(name)

    def _apply_rules(self, rules: ValueRules, batch: Batch, owner: int) -> bool:
        """Note the faults of one hop, and tell whether it has any."""
        faults = list(rules.faults_in(batch.hop(owner)))
        for fault in faults:
            self._note(rules.step, fault, batch.hops[owner])
        return bool(faults)

    def _note(self, step: Step, fault: ValueFault, hop: Hop) -> None:
        leaf = fault.problem.leaf if fault.problem else None
        if leaf and not leaf.declared and self._may_be_data(step, leaf):
            fault.message = fault.message.replace(f"'{leaf.field}'", "an undeclared field")
            leaf = None
        fault.code = with_fix_for(self._project, step, fault.code, show_field(leaf.field.path) if leaf else "FIELD")
        self.judgement.findings.add_fault(fault, lambda: self._example(step, fault, hop))

    def _may_be_data(self, step: Step, leaf: Leaf) -> bool:
        """A key such as `AliceSmith` is hardly a field's name."""
        unknown = [key for key in leaf.field.path if key not in self._examples.redactor.own_texts]
        return self._is_personal(step, leaf) or any(key[:1].isupper() for key in unknown)

    def _is_personal(self, step: Step, leaf: Leaf) -> bool:
        return marks_of(self._project).may_be_personal(step.sources, leaf.field.path, leaf.path)

    def _example(self, step: Step, fault: ValueFault, hop: Hop) -> Evidence:
        problem = fault.problem
        example = self._examples.of_fault(fault, hop.row, keyed=False)
        example["data"] = None
        if problem and problem.output is not ABSENT and not self._is_personal(step, problem.leaf):
            sides = ("given", "came back" if "`down`" in problem.text else "gave")
            if not isinstance(problem.leaf.value, dict | list):  # which may have personal values inside
                found = [FieldDiff(fault.path, problem.leaf.value, problem.output)]
                example.update(self._examples.of_difference(hop.row.stream_id, False, found, sides, (ORDINARY, None)))
        return example
