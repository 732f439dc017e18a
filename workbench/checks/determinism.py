"""Checking that steps give the same output under another hash seed, time zone, clock and order of calls."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from workbench.checks.runner import Case, Runner
from workbench.findings import Fault
from workbench.guard.clock import import_time_machine
from workbench.json_values import codec
from workbench.project import Project, load_guarded
from workbench.upcasting.faults import NOT_REPEATABLE
from workbench.upcasting.lookups import rows_by_key
from workbench.workers.pool import Workers

if TYPE_CHECKING:  # a worker has no use for Hypothesis, which is slow to import
    from workbench.checks.step_check import Failure, StepCheck


class Surroundings(NamedTuple):
    """What is different in one of the other processes."""

    hash_seed: str
    time_zone: str
    now: datetime
    backwards: bool


# Two, so that what is found does not hang on the hash seed or the time zone that `wb` itself happens to have.
# Windows reads a time zone only if its name has three letters.
SURROUNDINGS = (
    Surroundings("1", "EAS-13:45", datetime(2003, 2, 3, 4, 5, 6, tzinfo=UTC), backwards=True),
    Surroundings("2", "WES11", datetime(2047, 11, 29, 22, 41, 37, tzinfo=UTC), backwards=False),
)
_Request = tuple[Surroundings, list[tuple[str, list[Case], list[bytes]]]]  # each step's name, cases and fingerprints


def start_processes(project: Project, stack: ExitStack) -> list[Workers]:
    """Start a process for each of the surroundings. Call it early, so that they start while inputs are generated."""
    environments = [{"PYTHONHASHSEED": each.hash_seed, "TZ": each.time_zone} for each in SURROUNDINGS]
    return [stack.enter_context(Workers(project, 1, environment)) for environment in environments]


def differences(processes: list[Workers], checks: list["StepCheck"]) -> Iterator[tuple["StepCheck", "Failure"]]:
    """Yield a failure for each step that gives another output in one of the processes."""
    steps = [
        (check.step.name, _with_their_rows(check), [outcome.fingerprint for _, outcome in check.results])
        for check in checks
    ]
    futures = [workers.submit(_differing, (each, steps)) for workers, each in zip(processes, SURROUNDINGS, strict=True)]
    found = {name: smallest for future in futures for name, smallest in future.result().items()}
    for check in checks:
        if check.step.name in found:
            index, output = found[check.step.name]
            message = f"{check.step.name} gives another output under another hash seed, time zone, clock or order."
            fault = Fault(NOT_REPEATABLE, message, check.step.place)
            yield check, check.failure(fault, *check.results[index], other_output=output)


def _with_their_rows(check: "StepCheck") -> list[Case]:
    """The other process makes up no rows of its own."""
    return [replace(case, lookups=rows_by_key(outcome.looked_up)) for case, outcome in check.results]


def _differing(project: Project, request: _Request) -> dict[str, tuple[int, Any]]:
    """For each step that differs here, the index of the smallest such case, and its output."""
    surroundings, steps = request
    # The guard reports a step that reads the clock, but not a module that did so when it was imported.
    with import_time_machine().travel(surroundings.now.timestamp()):
        project = load_guarded(project.config)
    by_name, found = {step.name: step for step in project.chain.steps}, {}
    order = slice(None, None, -1 if surroundings.backwards else 1)
    with project.guarded() as guard:
        for name, cases, fingerprints in steps[order]:
            runner = Runner(project, guard, [by_name[name]])
            outcomes = ((index, runner.run(cases[index])) for index in range(len(cases))[order])
            if differing := [each for each in outcomes if each[1].fingerprint != fingerprints[each[0]]]:
                index, outcome = min(differing, key=lambda each: len(codec.encode(cases[each[0]])))
                found[name] = index, runner.output(outcome)
    return found
