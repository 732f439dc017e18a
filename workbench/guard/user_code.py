"""Telling whether user code is running, and which of its lines made a call."""

import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple
from weakref import WeakSet

from workbench.guard.bypass import bypass_state
from workbench.guard.context import GuardContext
from workbench.results.findings import Code, Fault, Place, is_standard_file, is_users_file
from workbench.system import WORKBENCH_FOLDER

WORKBENCH = WORKBENCH_FOLDER + os.sep
_INTERCEPTOR_FILES = os.path.dirname(__file__) + os.sep  # these run between frames of the user's
LOGGERS = frozenset({"logging", "structlog", "loguru"})
_UNPINNED_PACKAGES = LOGGERS | {"warnings", "tempfile", "importlib", "_frozen_importlib"}


class GuardScope(NamedTuple):
    """One entry into the guard, by one thread."""

    context: GuardContext
    thread: int
    importing: bool  # also in a thread that an import started: there is no event, and connections may open
    packages: frozenset[str] = frozenset()  # the user's own, even where they are installed like a library
    trusts_native: bool = False


scopes: list[GuardScope] = []  # innermost last
user_threads: WeakSet[threading.Thread] = WeakSet()


def current_scope() -> GuardScope | None:
    """Return the scope of the running user code, or None while `wb` runs its own code in any thread."""
    scope = scopes[-1] if scopes else None
    if scope and scope.thread == threading.get_ident():
        runs_user_code = scope.context.row is not None or scope.importing
        return scope if runs_user_code and not bypass_state.active else None
    if user_threads and threading.current_thread() in user_threads and not bypass_state.active:
        return GuardScope(scope.context if scope else GuardContext(), threading.get_ident(), importing=True)
    return None


def pinning_context() -> GuardContext | None:
    """Return the context if a step or a handler itself reads the time or a random value, not logging or an import."""
    scope = current_scope()
    if scope is None or scope.importing:
        return None
    from_user = False
    for frame in callers():
        if module_of(frame).partition(".")[0] in _UNPINNED_PACKAGES:
            return None
        from_user = from_user or not is_standard_file(frame.f_code.co_filename)
    return scope.context if from_user else None


def callers() -> Iterator[FrameType]:
    """Yield the calling frames, from the innermost out to the step, the handler or the module that `wb` called."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(_INTERCEPTOR_FILES):
            if file.startswith(WORKBENCH):
                return
            yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    """Return the name of the module in which a frame runs."""
    return str(frame.f_globals.get("__name__"))


def is_called_by_a_library() -> bool:
    """Tell whether the innermost caller, apart from Python's own, is an installed library."""
    files = (frame.f_code.co_filename for frame in callers())
    caller = next((file for file in files if not is_standard_file(file)), None)
    return caller is not None and not is_users_file(caller)


def add_fault(context: GuardContext, code: Code, message: str) -> Fault:
    """Record and return a fault at the user's line, only once even if that line retries."""
    place = users_line()
    for fault in context.faults:
        if (fault.code, fault.message, fault.place) == (code, message, place):
            return fault.with_traceback(None)
    fault = Fault(code, message, place, row=context.row)
    context.faults.append(fault)
    return fault


def users_line() -> Place | None:
    """Return the innermost calling line of the user's own code."""
    outermost = None  # the fallback when the application is installed like a library
    for frame in callers():
        file = frame.f_code.co_filename
        if is_users_file(file):
            return Place(file, frame.f_lineno)
        if not is_standard_file(file):
            outermost = Place(file, frame.f_lineno)
    return outermost
