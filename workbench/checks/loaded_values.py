"""Values that a step has read from a file. The lock and the reports are shared, and that file may not be."""

from collections.abc import Iterator

from workbench.checks.hints import held_values
from workbench.checks.runner import Case, CaseOutcome
from workbench.json_values.paths import walk
from workbench.privacy.marks import marks_of
from workbench.privacy.own_texts import own_constants, own_texts
from workbench.project import Project
from workbench.upcasting.steps import Step

_TELLING_NUMBER = 1000  # a smaller one is in most generated inputs by chance


class LoadedValues:
    """What a step holds that stands in no schema and no code, if the step can look up a personal value in it."""

    def __init__(self, project: Project, step: Step) -> None:
        self._values: set[str] = set()
        marks = marks_of(project)
        has_personal_kinds = marks.of(*step.sources, *step.targets).holds_personal
        sees_personal = marks.any_personal if step.takes_context else has_personal_kinds
        if not sees_personal:
            return

        written = "\0".join([*own_texts(project), *map(str, own_constants(project))])
        for value in held_values(step):
            if str(value) in written:
                continue
            if isinstance(value, str):
                self._values.add(value)
            elif abs(value) >= _TELLING_NUMBER:  # the inputs have its neighbours too
                self._values.update(str(value + offset) for offset in (-1, 0, 1))

    def __contains__(self, value: object) -> bool:
        return str(value) in self._values

    def lie_in(self, case: Case, outcome: CaseOutcome) -> bool:
        """Tell whether a generated input, or its output, holds one of the values."""
        return bool(self._values) and any(value in self for value in _scalars_in(case, outcome))


def _scalars_in(case: Case, outcome: CaseOutcome) -> Iterator[object]:
    outputs = [payload for _, payload in outcome.parts]
    for path, value in walk([case.given, case.earlier, case.metadata, case.stream_id, outputs, outcome.returned]):
        yield from path[-1:]
        if not isinstance(value, dict | list):
            yield value
