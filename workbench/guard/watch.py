"""Whose code is running, and which of its lines is asking."""

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import NamedTuple
from weakref import WeakSet

from workbench import recording
from workbench.findings import Code, Fault, Place, is_users_file
from workbench.guard.bypass import mark
from workbench.guard.context import GuardContext

_WORKBENCH = os.path.dirname(recording.__file__) + os.sep
_STAND_INS = (os.path.dirname(__file__) + os.sep, recording.__file__)  # these run between frames of the user's
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<")
LOGGERS = frozenset({"logging", "structlog", "loguru"})
_BOOKKEEPERS = LOGGERS | {"warnings", "importlib", "_frozen_importlib"}


class Hold(NamedTuple):
    """Says that user code is running."""

    scene: GuardContext
    thread: int
    importing: bool  # or in a thread that an import started: no event is at hand, and connections may open
    packages: frozenset[str] = frozenset()  # the user's own, even where they are installed like a library


_holds: list[Hold] = []
users_threads: WeakSet[threading.Thread] = WeakSet()


@contextmanager
def watching(scene: GuardContext, importing: bool, packages: frozenset[str]) -> Iterator[None]:
    _holds.append(Hold(scene, threading.get_ident(), importing, packages))
    try:
        yield
    finally:
        _holds.pop()


def is_watching() -> bool:
    return bool(_holds)


def held() -> Hold | None:
    """None while `wb` runs its own code, in this thread or in another, such as that of a progress bar."""
    hold = _holds[-1] if _holds else None
    if hold and hold.thread == threading.get_ident():
        return hold if (hold.scene.row is not None or hold.importing) and not mark.ours else None
    if users_threads and threading.current_thread() in users_threads and not mark.ours:
        return Hold(hold.scene if hold else GuardContext(), threading.get_ident(), importing=True)
    return None


def asking_scene() -> GuardContext | None:
    """The scene, if a step or a handler wants the time or a random value for itself, not for a log line or import."""
    hold = held()
    if hold is None or hold.importing:
        return None
    asked = False
    for frame in callers():
        if module_of(frame).partition(".")[0] in _BOOKKEEPERS:
            return None
        asked = asked or not _is_standard(frame.f_code.co_filename)
    return hold.scene if asked else None


def callers() -> Iterator[FrameType]:
    """From the innermost frame out to the step, the handler or the module that `wb` called."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(_STAND_INS):
            if file.startswith(_WORKBENCH):
                return
            yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def report(scene: GuardContext, code: Code, message: str) -> Fault:
    """Record a fault at the user's line, once however often that line retries."""
    place = _place()
    for fault in scene.faults:
        if (fault.code, fault.message, fault.place) == (code, message, place):
            return fault.with_traceback(None)
    scene.faults.append(fault := Fault(code, message, place, row=scene.row))
    return fault


def _place() -> Place | None:
    outermost = None  # stands in when the application is installed like a library
    for frame in callers():
        file = frame.f_code.co_filename
        if is_users(file):
            return Place(file, frame.f_lineno)
        if not _is_standard(file):
            outermost = Place(file, frame.f_lineno)
    return outermost


is_users = cache(is_users_file)


@cache
def _is_standard(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and "site-packages" not in file
