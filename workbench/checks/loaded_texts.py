"""Texts that a step has read from a file. The lock and approved examples are committed, and that file may not be."""

from collections.abc import Iterator

from workbench.checks.generation.hints import constants
from workbench.checks.runner import Case
from workbench.checks.step_check import Results, StepCheck
from workbench.json_values.paths import walk
from workbench.privacy.marks import marks_of
from workbench.privacy.redaction import Redactor


def loaded_texts(check: StepCheck) -> set[str]:
    """Return the constants that stand in no schema and no code, if the step can look up a personal value in them."""
    step = check.step
    marks = marks_of(check.project)
    sees_personal = marks.any_personal if step.takes_context else marks.of(*step.sources, *step.targets).holds_personal
    if not sees_personal:
        return set()
    written = Redactor(check.project).safe_texts
    texts = [constant for constant in constants(step) if isinstance(constant, str)]
    return {text for text in texts if not any(text in whole for whole in written)}


def without_loaded_texts(check: StepCheck, results: Results) -> Results:
    """Leave out the generated cases that hold such a text."""
    loaded = loaded_texts(check)
    if not loaded:
        return results
    return [(case, outcome) for case, outcome in results if loaded.isdisjoint(_texts_in(case))]


def _texts_in(case: Case) -> Iterator[str]:
    for path, value in walk([case.given, case.earlier, case.metadata, case.stream_id]):
        yield from (text for text in (*path[-1:], value) if isinstance(text, str))
