"""Where user code runs: behind the guard, with stubs, and with time and chance pinned."""

from collections.abc import Iterator
from contextlib import contextmanager

from workbench.config import Config
from workbench.project import Project
from workbench.replay.scene import Scene


def load_guarded(config: Config) -> Project:
    """The project with its steps and projections imported."""
    project = Project(config)
    _ = project.chain, project.projections
    return project


@contextmanager
def staged(project: Project) -> Iterator[Scene]:
    yield Scene()
