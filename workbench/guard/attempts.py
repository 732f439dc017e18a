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

from workbench.guard import kernel, supervisor
from workbench.guard.blocking import BLOCKED_EFFECT, EFFECT_ON_IMPORT
from workbench.guard.bypass import bypass
from workbench.guard.user_code import WORKBENCH, scopes
from workbench.results.findings import Fault, Findings, Place, Refusal, is_users_file

_SETTLE_SECONDS = 0.15  # for a library's thread or a program to act on what it was last given
_FOR_PROGRAMS = "Stubs do not reach into a program. Give it an entry point for `wb` that leaves this effect out."
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class _Stop(KeyboardInterrupt):
    """Ends a guarded block at once. It is no `Exception`, so that the user's own `except` lets it pass."""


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
                    found |= {descriptor} if copy.getpeername() and copy.family != socket.AF_NETLINK else set()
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


@bypass()  # it runs in the midst of the user's code
def _collect(*_: object) -> None:
    frames = _FRAME.findall(os.pread(_state.traceback, 1 << 16, 0).decode("unicode_escape").split("Stack (")[:2][-1])
    os.ftruncate(_state.traceback, 0)
    os.lseek(_state.traceback, 0, os.SEEK_SET)
    found = [divmod(it, len(supervisor.EFFECTS)) for it in iter(lambda: max(kernel.ask(supervisor.COLLECT), 0), 0)]
    for ours in _cut:
        with suppress(OSError):
            found += [(1, supervisor.NETWORK)] if ours.recv(1 << 20) else []
    for caller, effect in found:
        _note(supervisor.CALLERS[caller], supervisor.EFFECTS[effect], frames)
    if found and _state.late and _state.watching:
        raise _Stop


def _note(caller: str, effect: str, frames: list[tuple[str, str, str]]) -> None:
    scope = scopes[-1] if scopes and _state.watching else None
    at = next((at for at, (file, _, _) in enumerate(frames) if is_users_file(file) and file[0] == "/"), len(frames))
    # Above our own frames stands whatever started `wb`.
    ours = any(file.startswith(WORKBENCH) and f"{os.sep}guard{os.sep}" not in file for file, _, _ in frames[:at])
    place = Place(frames[at][0], int(frames[at][1])) if at < len(frames) and not ours else None
    code = EFFECT_ON_IMPORT if scope and scope.importing else BLOCKED_EFFECT
    if caller == "main thread":
        inner = list(takewhile(lambda it: not it[0].startswith(WORKBENCH), frames[:at]))
        if any(function == "<module>" and not _is_own_package(file) for file, _, function in inner):
            return  # a library that sets itself up, as by making a cache, gets along without
        if scope and (scope.importing or scope.context.row is not None):
            who = "Code that an import runs" if scope.importing else "A handler" if scope.context.event else "A step"
            scope.context.faults.append(
                Fault(code, f"{who} tried to {effect}, which was blocked.", place, row=scope.context.row)
            )
            return
        if not place:
            return
    who = {"program": "A program", "thread": "A library's thread"}.get(caller, "Code that runs between events")
    if caller == "program":
        place = _state.program
        code = BLOCKED_EFFECT._replace(fix=_FOR_PROGRAMS)
    _state.late = _state.late or Fault(code, f"{who} tried to {effect}, which was blocked.", place)


def _is_own_package(file: str) -> bool:
    return any(
        f"{os.sep}{name}{os.sep}" in file or file.endswith(f"{os.sep}{name}.py")
        for it in scopes
        for name in it.packages
    )
