"""Turning the side effects that the kernel has stopped into faults, with the user's line. Only for Linux."""

import faulthandler
import fcntl
import os
import re
import signal
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import NamedTuple

from workbench.guard import kernel, supervisor
from workbench.guard.blocking import BLOCKED_EFFECT, EFFECT_ON_IMPORT
from workbench.guard.bypass import bypass
from workbench.guard.user_code import WORKBENCH, GuardScope, scopes
from workbench.results.findings import Code, Fault, Findings, Place, Refusal, is_users_file

_SETTLE_SECONDS = 0.15  # for a library's thread or a program to act on what it was last given
_FOR_PROGRAMS = "Stubs do not reach into a program. Give it an entry point for `wb` that leaves this effect out."
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class _Stop(KeyboardInterrupt):
    """Ends a guarded block at once. It is no `Exception`, so that the user's own `except` lets it pass."""


class _Frame(NamedTuple):
    """A line of the traceback that `faulthandler` writes."""

    file: str
    line: str
    function: str


class _State:
    traceback = -1  # a file that gets the main thread's frames at the moment of each attempt
    watching = 0  # how many guarded blocks are open
    late: Fault | None = None  # an attempt that belongs to no one event
    program: Place | None = None  # the last one that was started


_state = _State()
_cut: list[socket.socket] = []  # our ends of the connections that were cut


def listen() -> None:
    """Hear from the supervisor of each attempt."""
    with tempfile.TemporaryFile() as file:
        _state.traceback = os.dup(file.fileno())
    signal.signal(signal.SIGSYS, _collect)
    # A Python handler runs too late to see the line: the exception may have left it by then.
    faulthandler.register(signal.SIGSYS, _state.traceback, all_threads=False, chain=True)


@contextmanager
def watched() -> Iterator[None]:
    """Run user code in a block. Raises `Refusal` if one of its threads or programs attempts a side effect."""
    try:
        _state.watching += 1
        try:
            with kernel.running(users_code=True):
                yield
                if _state.program or kernel.has_users_threads():
                    time.sleep(_SETTLE_SECONDS)
        finally:
            _state.watching -= 1
    except (_Stop, Exception):
        if not _state.late:
            raise
    if _state.late:
        raise Refusal(Findings([_state.late]))


@contextmanager
def starting_program(place: Place) -> Iterator[None]:
    """Start a program in a block. Until that ends it may start others, as a launcher does."""
    _state.program = place
    kernel.ask(supervisor.PROGRAM_STARTS)
    try:
        with kernel.running(users_code=True):
            yield
    finally:
        kernel.ask(supervisor.PROGRAM_RUNS)


def connections() -> set[int]:
    """Return the descriptors of this process's connections to others."""
    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                with socket.socket(fileno=os.dup(descriptor)) as copy:
                    if copy.getpeername() and copy.family != socket.AF_NETLINK:
                        found.add(descriptor)
    return found


def cut(descriptors: set[int]) -> None:
    """Make connections lead to us instead, so that whatever is sent on them is an attempt."""
    for descriptor in descriptors:
        theirs, ours = socket.socketpair()
        with theirs:
            os.set_blocking(theirs.fileno(), os.get_blocking(descriptor))
            os.dup2(theirs.fileno(), descriptor, inheritable=False)
        ours.shutdown(socket.SHUT_WR)  # so that no client waits for an answer
        fcntl.fcntl(ours, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(ours, fcntl.F_SETSIG, signal.SIGSYS)
        fcntl.fcntl(ours, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        _cut.append(ours)


@bypass()  # a signal handler runs in the midst of the user's code
def _collect(*_: object) -> None:
    """Handle SIGSYS, which tells that attempts are waiting to be collected."""
    frames = _take_frames()
    found = _take_attempts()
    for caller, effect in found:
        _note(caller, effect, frames)
    if found and _state.late and _state.watching:
        raise _Stop


def _take_frames() -> list[_Frame]:
    """Read the main thread's frames at the first attempt, innermost first, and empty their file."""
    tracebacks = os.pread(_state.traceback, 1 << 16, 0).decode("unicode_escape")
    first = tracebacks.split("Stack (")[:2][-1]
    frames = _FRAME.findall(first)
    os.ftruncate(_state.traceback, 0)
    os.lseek(_state.traceback, 0, os.SEEK_SET)
    return [_Frame(*frame) for frame in frames]


def _take_attempts() -> list[tuple[str, str]]:
    """Return the caller and the effect of each attempt: those that the supervisor saw, then those on cut sockets."""
    found = []
    while (attempt := kernel.ask(supervisor.COLLECT)) > 0:
        caller, effect = divmod(attempt, len(supervisor.EFFECTS))
        found.append((supervisor.CALLERS[caller], supervisor.EFFECTS[effect]))
    for ours in _cut:
        with suppress(OSError):
            if ours.recv(1 << 20):
                found.append(("main thread", supervisor.EFFECTS[supervisor.NETWORK]))
    return found


def _note(caller: str, effect: str, frames: list[_Frame]) -> None:
    """Turn an attempt into a fault: of the current event or import if it belongs to that, and else a late one."""
    scope = scopes[-1] if scopes and _state.watching else None
    code = EFFECT_ON_IMPORT if scope and scope.importing else BLOCKED_EFFECT
    place = _users_place(frames)
    if caller == "program":
        _note_late(BLOCKED_EFFECT._replace(fix=_FOR_PROGRAMS), "A program", effect, _state.program)
    elif caller == "thread":
        _note_late(code, "A library's thread", effect, place)
    elif _is_library_setting_up(frames):
        return  # as by making a cache, which the library gets along without
    elif scope and (scope.importing or scope.context.row is not None):
        message = _message(_who_runs(scope), effect)
        scope.context.faults.append(Fault(code, message, place, row=scope.context.row))
    elif place:
        _note_late(code, "Code that runs between events", effect, place)


def _note_late(code: Code, who: str, effect: str, place: Place | None) -> None:
    if not _state.late:
        _state.late = Fault(code, _message(who, effect), place)


def _message(who: str, effect: str) -> str:
    return f"{who} tried to {effect}, which was blocked."


def _who_runs(scope: GuardScope) -> str:
    if scope.importing:
        return "Code that an import runs"
    return "A handler" if scope.context.event else "A step"


def _is_users_frame(frame: _Frame) -> bool:
    return is_users_file(frame.file) and frame.file[0] == "/"


def _users_place(frames: list[_Frame]) -> Place | None:
    """Return the user's innermost line. Beyond a frame of ours stands only whatever started `wb`."""
    for frame in frames:
        if _is_users_frame(frame):
            return Place(frame.file, int(frame.line))
        if frame.file.startswith(WORKBENCH) and f"{os.sep}guard{os.sep}" not in frame.file:
            return None
    return None


def _is_library_setting_up(frames: list[_Frame]) -> bool:
    """Tell whether a library is being imported, further in than any frame of the user's or of ours."""
    inner = takewhile(lambda frame: not _is_users_frame(frame) and not frame.file.startswith(WORKBENCH), frames)
    return any(frame.function == "<module>" and not _is_own_package(frame.file) for frame in inner)


def _is_own_package(file: str) -> bool:
    return any(
        f"{os.sep}{name}{os.sep}" in file or file.endswith(f"{os.sep}{name}.py")
        for scope in scopes
        for name in scope.packages
    )
