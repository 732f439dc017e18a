"""Giving a step's inputs to processes with another hash seed, time zone, clock and order of calls."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from workbench.checks.runner import Case, CaseOutcome, Runner
from workbench.guard.clock import import_time_machine
from workbench.json_values import codec
from workbench.project import Project, load_guarded
from workbench.replay.samples import Samples
from workbench.results.findings import Fault, Findings
from workbench.upcasting.faults import NOT_REPEATABLE
from workbench.upcasting.hops import Hop
from workbench.upcasting.lookups import rows_by_key
from workbench.upcasting.steps import Step
from workbench.workers.pool import Workers

if TYPE_CHECKING:  # a worker has no use for Hypothesis, which is slow to import
    from workbench.checks.step_check import Failure, StepCheck


class Surroundings(NamedTuple):
    """What is different in one of the other processes."""

    hash_seed: str
    time_zone: str
    now: datetime
    backwards: bool

    @property
    def environment(self) -> dict[str, str]:
        """The variables that its process starts with."""
        return {"PYTHONHASHSEED": self.hash_seed, "TZ": self.time_zone}


# Two, so that what is found does not hang on the hash seed or the time zone that `wb` itself happens to have.
# Windows reads a time zone only if its name has three letters. Only the first zone changes the minutes too.
SURROUNDINGS = (
    Surroundings("1", "EAS-13:45", datetime(2003, 2, 3, 4, 5, 6, tzinfo=UTC), backwards=True),
    Surroundings("2", "WES11", datetime(2047, 11, 29, 22, 41, 37, tzinfo=UTC), backwards=False),
)


class _Call(NamedTuple):
    """One input for one step."""

    step: str
    case: Case
    expected: bytes = b""  # the fingerprint of its outcome here, if it has been run here


def start_processes(project: Project, stack: ExitStack) -> list[Workers]:
    """Start a process for each of the surroundings. Call it early, so that they start while inputs are generated."""
    return [stack.enter_context(Workers(project, 1, surroundings.environment)) for surroundings in SURROUNDINGS]


def on_checked_inputs(processes: list[Workers], checks: list["StepCheck"]) -> Iterator[tuple["StepCheck", "Failure"]]:
    """Yield a failure for each step that gives another output in one of the processes than it gave here."""
    calls = [_calls_of(check) for check in checks]
    futures = [
        workers.submit(_smallest_differences, (surroundings, calls))
        for workers, surroundings in zip(processes, SURROUNDINGS, strict=True)
    ]
    found: dict[str, tuple[int, Any]] = {}
    for future in futures:
        found |= future.result()
    for check in checks:
        if check.step.name in found:
            index, output = found[check.step.name]
            yield check, check.failure(_fault_of(check.step), *check.results[index], other_output=output)


def _calls_of(check: "StepCheck") -> list[_Call]:
    """The other process makes up no rows of its own, so each case takes along those that were looked up here."""
    return [
        _Call(check.step.name, replace(case, lookups=rows_by_key(outcome.looked_up)), outcome.fingerprint)
        for case, outcome in check.results
    ]


def _smallest_differences(
    project: Project, request: tuple[Surroundings, list[list[_Call]]]
) -> dict[str, tuple[int, Any]]:
    """In a worker: for each step that differs here, return the index of the smallest such case, and its output."""
    surroundings, calls_by_step = request
    # The guard reports a step that reads the clock, but not a module that did so when it was imported.
    with import_time_machine().travel(surroundings.now.timestamp()):
        project = load_guarded(project.config)

    numbered = [(index, call) for calls in calls_by_step for index, call in enumerate(calls)]
    if surroundings.backwards:
        numbered.reverse()
    sizes: dict[str, int] = {}
    found = {}
    outcomes = _outcomes(project, [call for _, call in numbered], skips_slow=False)
    for (index, call), (runner, outcome) in zip(numbered, outcomes, strict=True):
        if outcome.fingerprint == call.expected:
            continue
        size = len(codec.encode(call.case))
        if call.step not in sizes or size < sizes[call.step]:
            sizes[call.step] = size
            found[call.step] = index, runner.output(outcome)
    return found


def on_stored_inputs(one: Workers, other: Workers, samples: Samples) -> Findings:
    """Give sampled inputs to two processes in opposite orders, and report the steps whose outputs differ."""
    steps = {step.name: step for step in one.project.chain.steps}
    inputs = [
        (name, hop)
        for (name, _), sample in samples.items()
        if steps[name].function
        for _, hop in sorted(sample.inputs.items())
    ]
    inputs += dict(inputs).items()  # once more, for a step that has only one input
    forwards = one.submit(_digests, inputs)
    backwards = other.submit(_digests, inputs[::-1])

    findings = Findings()
    reported = set()
    for (name, hop), left, right in zip(inputs, forwards.result(), backwards.result()[::-1], strict=True):
        if left and right and left != right and name not in reported:
            reported.add(name)
            fault = _fault_of(steps[name])
            findings.add(fault.code, fault.message, fault.place, **hop.row.where)
    return findings


def _digests(project: Project, inputs: list[tuple[str, Hop]]) -> list[bytes | None]:
    """In a worker: return a digest of each input's output, or None where the step failed."""
    calls = [_Call(name, Case.of(hop)) for name, hop in inputs]
    return [
        None if outcome.faults else hashlib.sha256(outcome.fingerprint).digest()
        for _, outcome in _outcomes(project, calls, skips_slow=True)
    ]


def _outcomes(project: Project, calls: list[_Call], skips_slow: bool) -> Iterator[tuple[Runner, CaseOutcome]]:
    with project.guarded() as guard:
        runners = {step.name: Runner(project, guard, [step]) for step in project.chain.steps}
        for call in calls:
            runner = runners[call.step]
            runner.skips_slow = skips_slow
            yield runner, runner.run(call.case)


def _fault_of(step: Step) -> Fault:
    message = f"{step.name} gives another output under another hash seed, time zone, clock or order."
    return Fault(NOT_REPEATABLE, message, step.place)
