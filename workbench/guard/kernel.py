"""Having Linux stop the side effects of user code, also those of C libraries and of other programs.

A seccomp filter holds up each system call that could connect, start a program or change a file, and `supervisor.py`
answers it. No privilege is needed, and the filter cannot be lifted.
"""

import ctypes
import errno
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from workbench import system

# Options of `prctl`.
_NO_NEW_PRIVS = 38
_SET_PTRACER = 0x59616D61

# On x86-64 and on ARM64.
_SECCOMP = (317, 277)  # the number of the system call
_ARCHITECTURES = (0xC000003E, 0xC00000B7)

# The operation of `seccomp`, and its flags.
_SET_FILTER = 1
_NEW_LISTENER = 8
_WAIT_KILLABLE = 32

# The filter's operations.
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_ANY_BIT = 0x45
_RETURN = 0x06

# What the filter can return.
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_MISSING = 0x00050000 | errno.ENOSYS

_UNSEEN = (425, 437)  # io_uring and openat2 would get past the filter. Libraries fall back when they are missing
_OLDEST = (5, 5)  # release of Linux


class _State:
    confined: bool | None = None  # None: not asked for, as in an application's own process
    folder: str | None = None  # where user code may write
    supervisor = 0
    started: Any = None


state = _State()


def install(folder: str) -> None:
    """Guard this process and all that it starts, with `folder` as its temporary folder. Call it in the main thread."""
    system.use_temporary_folder(folder)
    state.folder = system.resolved(folder)
    state.confined = False
    if _can_filter():
        from workbench.guard import supervisor

        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            if ask(supervisor.REGISTER) < 0:  # else a parent has a supervisor already
                _start_supervisor(supervisor.MACHINES.index(os.uname().machine), folder)
            state.supervisor = ask(supervisor.REGISTER)
            state.confined = state.supervisor > 0
            let_supervisor_read()


def _can_filter() -> bool:
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return False
    release = tuple(int(part) for part in os.uname().release.split(".")[:2] if part.isdigit())
    has_proc = os.path.exists("/proc/self/mem")  # through which the supervisor reads
    return os.uname().machine in ("x86_64", "aarch64") and release >= _OLDEST and has_proc


def ask(question: int) -> int:
    """Ask the supervisor. The answer is negative if there is none."""
    from workbench.guard.supervisor import ASK

    return _prctl(ASK, question)


def let_supervisor_read() -> None:
    """Let the supervisor read this process's paths and addresses, where only its ancestors might otherwise."""
    if state.confined:
        _prctl(_SET_PTRACER, state.supervisor)


@contextmanager
def running(users_code: bool) -> Iterator[None]:
    """Have the kernel stop this thread's side effects for a block, or let them through."""
    if not state.confined:
        yield
        return
    before = os.sched_getscheduler(0)
    no_priority = os.sched_param(0)
    os.sched_setscheduler(0, os.SCHED_OTHER if users_code else os.SCHED_BATCH, no_priority)
    try:
        yield
    finally:
        os.sched_setscheduler(0, before, no_priority)


def has_users_threads() -> bool:
    """Tell whether a thread that the user's code started is alive."""
    found = False
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(OSError):
            found |= thread != threading.get_native_id() and os.sched_getscheduler(thread) != os.SCHED_BATCH
    return found


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, value: int) -> int:
    return int(_libc().prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _start_supervisor(machine: int, folder: str) -> None:
    from workbench.guard import supervisor

    code = b"".join(struct.pack("HBBI", *instruction) for instruction in _filter(machine))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    # A filter binds only its own thread and what that starts. So this older thread can start the supervisor.
    with ThreadPoolExecutor(1) as unbound:
        unbound.submit(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0)).result()
        _prctl(_NO_NEW_PRIVS, 1)
        for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):  # the first needs Linux 5.19
            listener = _libc().syscall(_SECCOMP[machine], _SET_FILTER, flags, program)
            if listener >= 0:
                break
        else:
            raise OSError(ctypes.get_errno(), "seccomp")

        folders = [folder, *filter(None, [os.environ.get("HYPOTHESIS_STORAGE_DIRECTORY")])]
        command = [sys.executable, "-I", "-S", supervisor.__file__, str(listener), *folders]
        alive, _ = os.pipe()  # the other end stays open until this process is gone
        options: dict[str, Any] = {"stdin": alive, "stdout": subprocess.DEVNULL, "start_new_session": True}
        try:
            state.started = unbound.submit(lambda: subprocess.Popen(command, pass_fds=[listener], **options)).result()
        finally:
            os.close(listener)  # while it is open and nobody answers, every held call waits for ever
            os.close(alive)
        state.started.returncode = 0  # the supervisor outlives us by a moment, so nothing may wait for it


def _filter(machine: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield the instructions: each is an operation, how far to jump if true and if false, and an operand."""
    from workbench.guard.supervisor import ASK, CALLS, PRCTL

    yield from [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]),
        (_RETURN, 0, 0, _MISSING),
        (_LOAD, 0, 0, 0),
    ]
    for unseen in _UNSEEN:
        yield from [(_IF_EQUAL, 0, 1, unseen), (_RETURN, 0, 0, _MISSING)]
    held = [(call.numbers[machine], _IF_ANY_BIT, call.only_if) for call in CALLS.values()]
    for number, test, only_if in [*held, (PRCTL[machine], _IF_EQUAL, (0, ASK))]:
        if number is not None and only_if:
            yield from [(_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, 16 + 8 * only_if[0]), (test, 0, 1, only_if[1])]
            yield from [(_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)]
        elif number is not None:
            yield from [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _NOTIFY)]
    yield _RETURN, 0, 0, _ALLOW
