"""A project as pytest sees it: a test for the structure, and one for each step."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from workbench.checks.check import check_steps, check_structure, describe, runnable_steps
from workbench.checks.lock.file import read_lock
from workbench.checks.step_check import Effort
from workbench.config import find_config
from workbench.errors import WorkbenchError
from workbench.guard.entry import call_confined
from workbench.project import load_guarded
from workbench.results.findings import Place


class ProjectFile(pytest.File):
    """A project's configuration file, collected as tests."""

    def collect(self) -> Iterator[pytest.Item]:
        """Yield a test for the structure, and one for each step."""
        try:
            self.settings = find_config(self.path.parent)
            self.lock = read_lock(self.settings.root)
            # In another process, since the guard would leave the application's modules unfit for its own tests.
            steps = call_confined(self._names_and_places)
        except WorkbenchError as error:
            raise self.CollectError(str(error)) from None
        for name, place in [("structure", Place(str(self.path))), *steps]:
            yield CheckItem.from_parent(self, name=name, place=place)

    def _names_and_places(self) -> list[tuple[str, Place | None]]:
        return [(step.name, step.place) for step in runnable_steps(load_guarded(self.settings))]

    @cached_property
    def failures(self) -> dict[str, str]:
        """What failed, by the name of each selected test. They run together, to share inputs and processes."""
        selected = {item.name for item in self.session.items if item.parent is self}
        options = {name: self.config.getoption(f"--wb-{name}") for name in Effort._fields}
        effort = Effort(**{name: value for name, value in options.items() if value is not None})

        def run() -> dict[str, str]:
            project = load_guarded(self.settings)
            steps = [step for step in project.chain.steps if step.name in selected]
            found = check_steps(project, steps, effort, self.lock).failures
            of_structure = describe(check_structure(project, self.lock))
            of_steps = {step.name: describe(failures) for step, failures in found.items()}
            return {"structure": of_structure} | of_steps

        return call_confined(run)


class CheckItem(pytest.Item):
    """The test of one step, or of the project's structure."""

    parent: ProjectFile

    def __init__(self, *, place: Place, **node: Any) -> None:
        super().__init__(**node)
        self.place = place

    def runtest(self) -> None:
        """Fail if the checks found anything."""
        if failures := self.parent.failures[self.name]:
            pytest.fail(failures, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Tell pytest where the step is defined."""
        return Path(self.place.file), self.place.line - 1, self.name


def add_project(session: pytest.Session, items: list[pytest.Item]) -> None:
    """Add the tests of the project in the working folder, unless they were collected already."""
    try:
        config = find_config(session.config.invocation_params.dir)
    except WorkbenchError as error:
        raise pytest.UsageError(str(error)) from None
    file = config.file or config.root / "workbench.toml"
    if not any(isinstance(item, CheckItem) and item.path == file for item in items):
        items += session.genitems(ProjectFile.from_parent(session, path=file))
