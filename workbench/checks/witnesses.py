"""Judging steps on stored events: by the rules on values, their `down`, their examples and the lock."""

from collections import Counter
from typing import Any

import msgspec

from workbench.checks.lock.file import read_lock
from workbench.checks.lock.released import behaves_as_released, changed_or_deleted
from workbench.checks.losses import LOST_FIELD
from workbench.checks.personal import keeps_personal_data_marked
from workbench.checks.rules import gives_its_examples
from workbench.checks.runner import Case
from workbench.checks.step_check import StepCheck, findings_of
from workbench.checks.values.leaves import Leaf
from workbench.checks.values.rules import ValueFault, ValueRules, is_only_reported
from workbench.findings import Findings
from workbench.guard.context import GuardContext
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.examples import ExampleBuilder
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.replay.samples import Samples, StoredInput
from workbench.replay.tasks import Result
from workbench.stores.source import StoreRef
from workbench.upcasting.executor import Hop
from workbench.upcasting.steps import Step

UNDECLARED = "(undeclared)"  # counted as one field, since such a name may be data


class Judgement(msgspec.Struct):
    """What the rules found in stored events. Partitions add up."""

    findings: Findings = msgspec.field(default_factory=Findings)
    reported: Findings = msgspec.field(default_factory=Findings)  # those that do not fail
    events: Counter[str] = msgspec.field(default_factory=Counter)  # that were judged, by step
    reversed: set[str] = set()  # the steps whose `down` had a value to give back
    values: Counter[tuple[str, str, str]] = msgspec.field(default_factory=Counter)  # by step, field, and "in" or "out"

    def add_result(self, result: Result) -> None:
        """Add what `EveryValue` found in a partition."""
        other = result.of(EveryValue)
        self.findings.extend(other.findings)
        self.reported.extend(other.reported)
        self.events.update(other.events)
        self.values.update(other.values)


class Judge:
    """Holds stored inputs to the rules on values."""

    def __init__(self, project: Project, guard: GuardContext, examples: ExampleBuilder) -> None:
        self._project, self._guard, self._examples = project, guard, examples
        self.lock, self.judgement = read_lock(project.config.root), Judgement()
        self._rules: dict[Step, ValueRules] = {}

    def check_of(self, step: Step) -> StepCheck:
        """Return a step's check, in which a generated input that takes too long counts for nothing."""
        check = StepCheck(self._project, self._guard, [step])
        check.skips_slow = True
        return check

    def rules_of(self, step: Step) -> ValueRules:
        """Return the rules on a step's values, which learn its lineage once."""
        if step not in self._rules:
            self._rules[step] = ValueRules(self.check_of(step), stored=True)
        return self._rules[step]

    def judge(self, step: Step, stored: StoredInput, times: int = 1) -> None:
        """Judge an input of a step, which that many events have."""
        rules = self.rules_of(step)
        if (outcome := rules.check.run(case := Case.of(stored))).faults:
            return
        hop, judgement, name = rules.lineage.hop(case, outcome), self.judgement, step.name
        judgement.events[name] += times
        if step.down and not all(rules.is_meant(found[0]) for found in hop.inputs.values()):
            judgement.reversed.add(name)
        for side, fields in (("in", hop.inputs), ("out", hop.outputs)):
            for field, found in fields.items():
                if not found[0].is_key:
                    count = sum(it.value is not None and it.value != [] for it in found)
                    judgement.values[name, str(field) if found[0].declared else UNDECLARED, side] += count * times
        for fault in rules.faults_in(hop):
            lenient = is_only_reported(step, fault.code.name, self.lock) or (step.from_app and fault.code is LOST_FIELD)
            if fault.problem and not (leaf := fault.problem.leaf).declared and self._may_be_data(step, leaf):
                fault.message = fault.message.replace(f"'{leaf.field}'", "an undeclared field")
            findings = judgement.reported if lenient else judgement.findings
            findings.add_fault(fault, lambda: self._example(step, fault, stored), times)  # noqa: B023

    def _may_be_data(self, step: Step, leaf: Leaf) -> bool:
        """A key such as `AliceSmith` is hardly a field's name."""
        unknown = [it for it in leaf.field.path if it not in self._examples.redactor.safe_texts]
        return self._is_personal(step, leaf) or any(it[:1].isupper() for it in unknown)

    def _is_personal(self, step: Step, leaf: Leaf) -> bool:
        marks = marks_of(self._project)
        field = marks.of(*step.sources, *step.targets)
        moved = any(marks.may_become_personal(kind, leaf.field.path) for kind in step.sources)
        return moved or field.personal or any((field := field.child(key)).personal for key in leaf.path)

    def _example(self, step: Step, fault: ValueFault, stored: StoredInput) -> dict[str, Any]:
        row, problem = stored.row, fault.problem
        example = self._examples.of_fault(fault, row, keyed=False) | {"data": None}
        if problem and problem.output is not ABSENT and not self._is_personal(step, problem.leaf):
            sides = ("given", "came back" if step.down and "`down`" in problem.text else "gave")
            found = [FieldDiff(fault.path, problem.leaf.value, problem.output)]
            example |= self._examples.of_difference(row.stream_id, False, found, sides)
        return example


class EveryValue(Observer[Judgement]):
    """Holds every stored event to the rules on values."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._waiting = loop, list[tuple[Step, StoredInput]]()
        self._judge: Judge | None = None

    def on_hop(self, hop: Hop) -> None:
        if hop.step.function:  # judged later, since that runs the step again
            self._waiting.append((hop.step, StoredInput.of(hop)))

    def on_change(self, change: Change, stream: StreamState) -> None:
        self._judge = self._judge or Judge(self._loop.project, self._loop.guard, self._loop.examples)
        for step, stored in self._waiting:
            self._judge.judge(step, stored)
        self._waiting.clear()

    def result(self) -> Judgement:
        return self._judge.judgement if self._judge else Judgement()


def ask_steps(project: Project, task: tuple[StoreRef, list[str], Samples, bool]) -> Judgement:
    """In a worker, hold the named steps to their examples and the lock, and their samples to the rules on values."""
    store, names, samples, show_values = task
    with store.open() as source, project.guarded() as guard:
        judge = Judge(project, guard, ExampleBuilder(Reader(project, source), show_values))
        failures, steps = list(changed_or_deleted(project, judge.lock)), {it.name: it for it in project.chain.steps}
        for check in (judge.check_of(steps[name]) for name in names if steps[name].action != "drop"):
            failures += [*gives_its_examples(check), *behaves_as_released(check, judge.lock)]
        for name in dict.fromkeys(name for name, _ in samples):
            failures += keeps_personal_data_marked(judge.rules_of(steps[name]).check)
        for (name, _), sample in sorted(samples.items()):
            for stored, times in sample.chosen() if name in names and steps[name].function else ():
                judge.judge(steps[name], stored, times)
    judge.judgement.findings.extend(findings_of(failures))
    return judge.judgement
