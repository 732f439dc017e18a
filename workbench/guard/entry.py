"""Entering the guard. All user code runs inside `guarded` or `guarded_import`."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

from workbench.config import Config
from workbench.findings import refuse
from workbench.guard import blocking, clock, databases, files, randomness
from workbench.guard.context import GuardContext
from workbench.guard.patching import Patches
from workbench.guard.stubs import Stub
from workbench.guard.user_code import Scope, scopes, user_threads

# Patches are process-wide, so one thread at a time enters the guard.
_lock = threading.RLock()
_installed: list[Patches] = []


@contextmanager
def guarded(config: Config, stubs: list[Stub]) -> Iterator[GuardContext]:
    """Enter the guard. While the context has a row, what this thread runs is blocked, stubbed and pinned."""
    context = GuardContext()
    with install_guard(config, context), clock.pin_clock(), Patches() as patches:
        for stub in stubs:
            stub.install(patches, context)
        yield context


@contextmanager
def guarded_import(config: Config) -> Iterator[None]:
    """Guard the import of the user's modules. Raises `Refusal` if the import attempts a side effect."""
    context = GuardContext()
    try:
        with install_guard(config, context, importing=True):
            yield
    except Exception:
        refuse(context.faults)  # the cause, even if the user's code raised something else
        raise
    refuse(context.faults)


@contextmanager
def install_guard(config: Config, context: GuardContext | None = None, *, importing: bool = False) -> Iterator[None]:
    """Patch the process for a block. Nested entries reuse the patches, which cost as much as 4,000 events."""
    names = filter(None, (config.upcasters, config.projections, config.app))
    packages = frozenset(re.split("[.:]", name)[0] for name in names)
    with _lock, ExitStack() as stack:
        if not _installed:
            _installed.append(patches := Patches())
            for part in (blocking, files, databases, randomness):
                part.install(patches)
        stack.callback(_uninstall)
        stack.enter_context(redirect_stdout(sys.stderr))  # standard output is the report's
        scopes.append(Scope(context or GuardContext(), threading.get_ident(), importing, packages))
        stack.callback(scopes.pop)
        yield


def _uninstall() -> None:
    # A thread that the user's modules started may still have work that a handler queued.
    if not scopes and not any(thread.is_alive() for thread in user_threads):
        _installed.pop().close()
