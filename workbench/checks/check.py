"""Running the checks: a project's structure, each step, and each path to a current version."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import msgspec

from workbench.checks.bridge import bridge_faults
from workbench.checks.lock.file import Lock
from workbench.checks.lock.released import behaves_as_released, changed_or_deleted
from workbench.checks.models import model_faults
from workbench.checks.personal import handlers_survive_forgetting, mark_faults
from workbench.checks.repeatability.other_processes import on_checked_inputs, start_processes
from workbench.checks.rules import RULES, keeps_values, loses_nothing_unannounced
from workbench.checks.runner import TooSlow
from workbench.checks.step_check import Effort, Failure, StepCheck, cause_of
from workbench.checks.structure import structure_faults
from workbench.checks.values.advice import offering_assume, without_useless_example
from workbench.checks.values.lineage import Lineage
from workbench.checks.values.rules import FROM_LINEAGE, ValueRules, is_only_reported
from workbench.checks.values.summary import origins
from workbench.project import Project
from workbench.upcasting.chain import MISSING_STEP
from workbench.upcasting.steps import Step

_PATH_HOPS = 600  # for each path, beyond its chosen inputs: a longer path gets fewer further ones


class StepResults(msgspec.Struct):
    """What the checks found in some steps."""

    failures: dict[Step, list[Failure]]
    checks: list[StepCheck] = []
    reported: list[Failure] = []  # those that do not fail
    paths: int = 0
    notes: list[str] = []
    origins: dict[Step, dict[str, str]] = {}  # where each output field comes from

    @property
    def all_failures(self) -> list[Failure]:
        """The failures of all steps."""
        return [failure for failures in self.failures.values() for failure in failures]


def runnable_steps(project: Project) -> list[Step]:
    """Return a project's steps, or none if its chain has a fault other than a missing step."""
    return [] if any(fault.code is not MISSING_STEP for fault in project.chain.faults()) else project.chain.steps


def check_structure(project: Project, lock: Lock) -> list[Failure]:
    """Return the failures that show without running a step."""
    faults = [
        *structure_faults(project),
        *mark_faults(project),
        *model_faults(project, lock),
        *project.unknown_lookups(),
        *bridge_faults(project),
    ]
    return [
        *(Failure(fault, {}) for fault in faults),
        *handlers_survive_forgetting(project),
        *changed_or_deleted(project, lock),
    ]


def check_steps(project: Project, steps: Sequence[Step], effort: Effort, lock: Lock) -> StepResults:
    """Check each step alone, on its path to the current version, and in other processes."""
    results = StepResults({step: [] for step in steps})
    portable = _portable_steps(project, steps)
    with ExitStack() as stack:
        processes = start_processes(project, stack) if portable else []
        with project.guarded() as guard:
            for step in steps:
                if step.action != "drop":  # a drop runs no code and has no output
                    _check_step(StepCheck(project, guard, [step], effort), lock, results)
            for check in results.checks:
                _check_path(check, results)

        if sound := _sound_checks(results, portable):
            for check, failure in on_checked_inputs(processes, sound):
                results.failures[check.step].append(failure)
    return results


def _portable_steps(project: Project, steps: Sequence[Step]) -> list[Step]:
    """Return the steps that another process can find: the project's own, not one that a test has just defined."""
    own = {(step.name, step.place) for step in project.chain.steps if step.function}
    return [step for step in steps if (step.name, step.place) in own]


def _sound_checks(results: StepResults, portable: list[Step]) -> list[StepCheck]:
    """Return the checks to repeat in other processes."""
    return [check for check in results.checks if check.step in portable and not _is_broken(results, check.step)]


def _is_broken(results: StepResults, step: Step) -> bool:
    """What looks like a loss may come from set order or from state, so a loss does not count as broken."""
    return any(failure.fault.code.name not in FROM_LINEAGE for failure in results.failures[step])


def _check_step(check: StepCheck, lock: Lock, results: StepResults) -> None:
    failures = results.failures[check.step]
    try:
        failures += [failure for rule in RULES for failure in rule(check)]
        failures += behaves_as_released(check, lock)
        if check.step.function:
            values = ValueRules(Lineage(check))
            failures += loses_nothing_unannounced(values)
            for failure in keeps_values(values):
                if is_only_reported(check.step, failure.fault.code.name, lock):
                    results.reported.append(failure)
                else:
                    failures.append(failure)
            results.origins[check.step] = origins(values.lineage)
        results.checks.append(check)
    except TooSlow as slow:
        failures.append(Failure(slow, {"input": slow.given}))
    advised = (offering_assume(check.step, failure) for failure in failures)
    results.failures[check.step] = list(map(without_useless_example, advised))


def _check_path(check: StepCheck, results: StepResults) -> None:
    """Put a step's output through the later steps, whose own generated inputs may never hold such values."""
    step = check.step
    later = dict.fromkeys(onward for kind in step.targets for onward in check.project.chain.steps_from(kind))
    if not later or results.failures[step]:
        return
    failures = _failures_on_path(check, list(later), results)

    # A fault is reported once, however many paths lead to it.
    known = {cause_of(failure.fault) for failure in results.all_failures}
    results.failures[step] += [failure for failure in failures if cause_of(failure.fault) not in known]


def _failures_on_path(check: StepCheck, later: list[Step], results: StepResults) -> list[Failure]:
    """Run some of a step's inputs through the later steps too, and count the path in `results`."""
    source = check.step.sources[0]
    path = StepCheck(check.project, check.guard, [check.step, *later], check.effort)
    try:
        outcomes = path.results_for(case for case, _ in check.spread(_PATH_HOPS // len(path.steps) + 1))
    except TooSlow as slow:
        return [Failure(slow, {"stored_as": str(source), "input": slow.given})]

    failures = list(path.failures(lambda case, outcome: outcome.faults, outcomes))
    if outcomes:
        results.paths += 1
    elif not any(step.action == "merge" for step in later):
        results.notes.append(f"No generated {source} meets the `assume` of every later step.")
    return failures


def describe(failures: Iterable[Failure]) -> str:
    """Write failures as the message of a failed test."""
    lines = []
    for fault, example in failures:
        lines.append(f"{fault.place or 'project'}: {fault.message} [{fault.code.name}]")
        for key, value in example.items():
            if value is not None:
                lines.append(f"  {key}: {value if key in ('paste', 'error') else repr(value)}")
        lines.append(f"  Fix: {fault.code.fix}")
    return "\n".join(lines)
