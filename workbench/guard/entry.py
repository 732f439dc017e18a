"""Where user code runs: behind the guard, with stubs, and with time and chance pinned."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from workbench.config import Config
from workbench.findings import refuse
from workbench.guard import blocking, clock, databases, files, randomness, threads, watch
from workbench.guard.context import GuardContext
from workbench.guard.patching import Patches
from workbench.guard.stubs import Stub

# Patches are process-wide, so threads take turns.
_turn = threading.RLock()
_installed: list[Patches] = []


@contextmanager
def guarded(config: Config, stubs: list[Stub]) -> Iterator[GuardContext]:
    """Enter the guard. While the context has a row, what this thread runs is blocked, stubbed and pinned."""
    scene = GuardContext()
    with _guarded(config, scene, importing=False), clock.pinned(), Patches() as patches:
        for stub in stubs:
            stub.install(patches, scene)
        yield scene


@contextmanager
def kept_ready(config: Config) -> Iterator[None]:
    """Leave the guard's patches in place between scenes. Setting them up takes as long as replaying 4,000 events."""
    with _guarded(config, GuardContext(), importing=False):
        yield


@contextmanager
def guarded_import(config: Config) -> Iterator[None]:
    """Guard the import of the user's modules. Raises `Refusal` if that tries to act."""
    scene = GuardContext()
    try:
        with _guarded(config, scene, importing=True):
            yield
    except Exception:
        refuse(scene.faults)  # the cause, whatever the user's code made of it
        raise
    refuse(scene.faults)


@contextmanager
def _guarded(config: Config, scene: GuardContext, *, importing: bool) -> Iterator[None]:
    names = filter(None, (config.upcasters, config.projections, config.app))
    packages = frozenset(re.split("[.:]", name)[0] for name in names)
    with _turn, ExitStack() as stack:
        if not _installed:
            _installed.append(patches := Patches())
            for part in (blocking, files, databases, threads, randomness):
                part.install(patches)
        stack.callback(_uninstall)
        stack.enter_context(redirect_stdout(sys.stderr))  # standard output is the report's
        stack.enter_context(watch.watching(scene, importing, packages))
        yield


def _uninstall() -> None:
    # A thread that the user's modules started may still hold work that a handler queued.
    if not watch.is_watching() and not any(thread.is_alive() for thread in watch.users_threads):
        _installed.pop().close()
