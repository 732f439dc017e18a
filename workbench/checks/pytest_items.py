"""A project as pytest sees it: a test for the structure, and one for each step."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from workbench.checks.check import StepResults, check_steps, check_structure, describe, runnable_steps
from workbench.checks.lock.file import read_lock
from workbench.checks.step_check import Effort, Failure
from workbench.config import find_config
from workbench.errors import WorkbenchError
from workbench.findings import Place
from workbench.project import load_guarded
from workbench.upcasting.steps import Step


class ProjectFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            self.project = load_guarded(find_config(self.path.parent))
            self.lock = read_lock(self.project.config.root)
        except WorkbenchError as error:
            raise self.CollectError(str(error)) from None
        structure = partial(check_structure, self.project, self.lock)
        yield Check.from_parent(self, name="structure", find_failures=structure, place=Place(str(self.path)))
        for step in runnable_steps(self.project):
            yield Check.from_parent(self, name=step.name, find_failures=partial(self._failures, step), place=step.place)

    @cached_property
    def _results(self) -> StepResults:
        """Of all selected steps at once, since they share their inputs and the other processes."""
        selected = {item.name for item in self.session.items if item.parent is self}
        options = {name: self.config.getoption(f"--wb-{name}") for name in Effort._fields}
        effort = Effort(**{name: value for name, value in options.items() if value is not None})
        steps = [step for step in self.project.chain.steps if step.name in selected]
        return check_steps(self.project, steps, effort, self.lock)

    def _failures(self, step: Step) -> list[Failure]:
        return self._results.failures[step]


class Check(pytest.Item):
    def __init__(self, *, find_failures: Callable[[], list[Failure]], place: Place, **node: Any) -> None:
        super().__init__(**node)
        self.find_failures, self.place = find_failures, place

    def runtest(self) -> None:
        if failures := self.find_failures():
            pytest.fail(describe(failures), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return Path(self.place.file), self.place.line - 1, self.name


def add_project(session: pytest.Session, items: list[pytest.Item]) -> None:
    try:
        config = find_config(session.config.invocation_params.dir)
    except WorkbenchError as error:
        raise pytest.UsageError(str(error)) from None
    file = config.file or config.root / "workbench.toml"
    if not any(isinstance(item, Check) and item.path == file for item in items):
        items += session.genitems(ProjectFile.from_parent(session, path=file))
