"""Where user code runs: behind the guard, with stubs, and with time and chance pinned."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from weakref import WeakKeyDictionary

from workbench.config import Config
from workbench.project import Project, refuse
from workbench.replay.scene import Scene
from workbench.replay.staging import chance, clock, databases, files, guard, threads, watch
from workbench.replay.staging.patching import Patches
from workbench.replay.staging.stubs import Stub, read_stubs

# Found while the project's modules are the ones imported: the next project may have modules of the same names.
_stubs: WeakKeyDictionary[Project, list[Stub]] = WeakKeyDictionary()
# Patches are process-wide, so threads take turns.
_turn = threading.RLock()
_installed: list[Patches] = []


def load_guarded(config: Config) -> Project:
    """The project with its steps and projections imported. Raises `Refusal` if importing them tries to act."""
    project = Project(config)
    _load(project)
    return project


@contextmanager
def staged(project: Project) -> Iterator[Scene]:
    """A scene. While it has a row, what this thread runs is guarded, stubbed and pinned."""
    stubs = _stubs[project] if project in _stubs else _load(project)
    scene = Scene()
    with _guarded(project.config, scene, importing=False), clock.pinned(), Patches() as patches:
        for stub in stubs:
            stub.install(patches, scene)
        yield scene


@contextmanager
def kept_ready(config: Config) -> Iterator[None]:
    """Leave the guard's patches in place between scenes. Setting them up takes as long as replaying 4,000 events."""
    with _guarded(config, Scene(), importing=False):
        yield


def _load(project: Project) -> list[Stub]:
    scene = Scene()
    try:
        with _guarded(project.config, scene, importing=True):
            _ = project.chain, project.projections
            stubs = read_stubs(project.config)
    except Exception:
        refuse(scene.faults)  # the cause, whatever the user's code made of it
        raise
    refuse(scene.faults)
    _stubs[project] = stubs
    return stubs


@contextmanager
def _guarded(config: Config, scene: Scene, *, importing: bool) -> Iterator[None]:
    names = filter(None, (config.upcasters, config.projections, config.app))
    packages = frozenset(re.split("[.:]", name)[0] for name in names)
    with _turn, ExitStack() as stack:
        if not _installed:
            _installed.append(patches := Patches())
            for part in (guard, files, databases, threads, chance):
                part.install(patches)
        stack.callback(_uninstall)
        stack.enter_context(redirect_stdout(sys.stderr))  # standard output is the report's
        stack.enter_context(watch.watching(scene, importing, packages))
        yield


def _uninstall() -> None:
    # A thread that the user's modules started may still hold work that a handler queued.
    if not watch.is_watching() and not any(thread.is_alive() for thread in watch.users_threads):
        _installed.pop().close()
