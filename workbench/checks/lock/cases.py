"""Choosing the inputs and outputs that the lock records for a step."""

from typing import Any

from workbench.checks.lock.file import LockedCase
from workbench.checks.runner import Case, Outcome
from workbench.checks.step_check import StepCheck
from workbench.json_values import codec
from workbench.json_values.paths import walk

_EXTRA_CASES = 10
_MAX_HINTED_CASES = 100


def cases_to_lock(check: StepCheck) -> list[LockedCase]:
    """The chosen inputs, those that hold a constant on which the code may branch, and a few more."""
    usual_size = max(len(codec.encode(case)) for case, _ in check.chosen or check.results[:1])
    others = [each for each in check.results[len(check.chosen) :] if len(codec.encode(each[0])) < usual_size + 200]
    found = check.chosen + _with_hints(check, others) + others[:: len(others) // _EXTRA_CASES + 1]
    return [_locked_case(check, *each) for each in {codec.encode(each[0]): each for each in found}.values()]


def _with_hints(check: StepCheck, results: list[tuple[Case, Outcome]]) -> list[tuple[Case, Outcome]]:
    """One for each constant in each field. Most constants are the names of fields, which tell nothing as values."""
    typical = [[case.given, case.earlier, [it for _, it in outcome.parts]] for case, outcome in check.chosen]
    wanted = set(check.hints) - {key for path, _ in walk(typical) for key in path[-1:] if isinstance(key, str)}
    first: dict[tuple[Any, Any], tuple[Case, Outcome]] = {}
    for case, outcome in results:
        for path, value in walk([case.given, case.earlier]):
            if isinstance(value, str | int | float) and value in wanted:
                first.setdefault((path[-1], value), (case, outcome))
    return list(first.values())[:_MAX_HINTED_CASES]


def _locked_case(check: StepCheck, case: Case, outcome: Outcome) -> LockedCase:
    earlier = {str(check.project.catalog.versions(type)[-1]): payload for type, payload in case.earlier.items()}
    gives = [(str(kind), payload) for kind, payload in outcome.parts]
    return LockedCase(case.given, gives, case.recorded_at, earlier, case.metadata, case.stream_id)
