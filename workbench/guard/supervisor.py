"""The process that allows or denies each system call that the seccomp filter holds up.

It runs as a script, on the standard library alone. A thread of the guarded process could not do this, since the held
call may hold Python's global lock.

A thread's scheduling policy says whose code it runs: SCHED_BATCH for ours, and any other for the user's. The kernel
hands that on to new threads and programs, so those that a library starts count as the user's for good.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import struct
import sys
import time
from typing import NamedTuple

EFFECTS = ("", "use the network", "start a process", "write to a file")
NETWORK = 1
PROCESS = 2
FILE = 3
CALLERS = ("", "main thread", "thread", "program")
ASK = 0x77620001  # a `prctl` option that no kernel has, with which a guarded process asks us one of these:
REGISTER, COLLECT, PROGRAM_STARTS, PROGRAM_RUNS = range(4)
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
HANG_SECONDS = 10
HANG_SIGNAL = signal.SIGUSR2
MOST_LAUNCHERS = 32  # that start one another
MOST_STARTED = 1000  # by one command, before it answers


class Call(NamedTuple):
    """A system call that is held up."""

    numbers: tuple[int | None, int | None]  # on x86-64 and on ARM64
    effect: int
    paths: tuple[int, ...] = ()  # the arguments that are paths
    relative: bool = False  # whether a folder's descriptor stands before each
    only_if: tuple[int, int] | None = None  # an argument, and bits of which it must have one


CALLS = {
    "connect": Call((42, 203), NETWORK),
    "bind": Call((49, 200), NETWORK),
    "accept": Call((43, 202), NETWORK),
    "accept4": Call((288, 242), NETWORK),
    "sendto": Call((44, 206), NETWORK, only_if=(5, 0xFFFFFFFF)),  # the length of an address
    "sendmsg": Call((46, 211), NETWORK),
    "sendmmsg": Call((307, 269), NETWORK),
    "execve": Call((59, 221), PROCESS),
    "execveat": Call((322, 281), PROCESS),
    "open": Call((2, None), FILE, (0,), only_if=(1, WRITING)),
    "openat": Call((257, 56), FILE, (1,), True, only_if=(2, WRITING)),
    "creat": Call((85, None), FILE, (0,)),
    "truncate": Call((76, 45), FILE, (0,)),
    "mkdir": Call((83, None), FILE, (0,)),
    "mkdirat": Call((258, 34), FILE, (1,), True),
    "mknod": Call((133, None), FILE, (0,)),
    "mknodat": Call((259, 33), FILE, (1,), True),
    "rmdir": Call((84, None), FILE, (0,)),
    "unlink": Call((87, None), FILE, (0,)),
    "unlinkat": Call((263, 35), FILE, (1,), True),
    "rename": Call((82, None), FILE, (0, 1)),
    "renameat": Call((264, 38), FILE, (1, 3), True),
    "renameat2": Call((316, 276), FILE, (1, 3), True),
    "link": Call((86, None), FILE, (0, 1)),
    "linkat": Call((265, 37), FILE, (1, 3), True),
    "symlink": Call((88, None), FILE, (1,)),
    "symlinkat": Call((266, 36), FILE, (2,), True),
    "chmod": Call((90, None), FILE, (0,)),
    "fchmodat": Call((268, 53), FILE, (1,), True),
    "fchmodat2": Call((452, 452), FILE, (1,), True),
    "chown": Call((92, None), FILE, (0,)),
    "lchown": Call((94, None), FILE, (0,)),
    "fchownat": Call((260, 54), FILE, (1,), True),
    "utimensat": Call((280, 88), FILE, (1,), True),
    "setxattr": Call((188, 5), FILE, (0,)),
}
PRCTL = (157, 167)
_TGKILL = (234, 131)
MACHINES = ("x86_64", "aarch64")

_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_CONTINUE = 1
_DEVICES = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/stdout", "/dev/stderr", "/dev/urandom", "/dev/random")
# The C library asks these for a user's name or a UUID, and does without them. Programs keep notes on themselves there.
_DENIED_QUIETLY = (
    "/var/run/nscd/",
    "/run/nscd/",
    "/run/systemd/",
    "/var/lib/sss/",
    "/run/uuidd/",
    "/var/lib/libuuid/",
    "/dev/log",
    "/proc/",
    "/tmp/hsperfdata_",
)
_ALLOW = -1
_DENY_QUIETLY = 0


class Startup:
    """A program that has yet to answer. Only its answer shows which of its processes are mere launchers.

    A lineage is a process, then its parent, and so on up to the command that `wb` has started.
    """

    def __init__(self, command: int) -> None:
        self.command = command
        self._pipes = {os.readlink(f"/proc/{command}/fd/{descriptor}") for descriptor in (0, 1)}
        self._launchers_of: dict[int, list[int]] = {}  # for each process that has begun a program
        self._denied: dict[int, set[int]] = {}  # the effects of each process, and of those that it has started

    def note(self, lineage: list[int], effect: int) -> None:
        """Note an attempt of the first process of a lineage."""
        if effect == PROCESS:
            self._launchers_of[lineage[0]] = lineage[1:]
            self._denied.pop(lineage[0], None)  # those were of a launcher, which the program now replaces
            return
        for process in lineage:
            self._denied.setdefault(process, set()).add(effect)

    def has_run_away(self, lineage: list[int]) -> bool:
        """Tell whether a launcher seems to start processes without end, as when it retries what was denied."""
        return len(lineage) > MOST_LAUNCHERS or len(self._launchers_of) >= MOST_STARTED

    def own_effects(self) -> set[int]:
        """Return the effects of the program itself, which is the last process that was handed our pipes."""
        holders = {process for process in self._launchers_of if self._pipes & _open_files(process)}
        launchers = {launcher for holder in holders for launcher in self._launchers_of[holder]}
        return {effect for program in holders - launchers for effect in self._denied.get(program, ())}


class Supervisor:
    """Answers the calls of one guarded process, and of all that it starts."""

    def __init__(self, listener: int, folders: list[str]) -> None:
        self.listener = listener
        self.folders = tuple(os.path.realpath(folder) + "/" for folder in folders)
        self.machine = MACHINES.index(os.uname().machine)
        self.names = {call.numbers[self.machine]: name for name, call in CALLS.items()}
        self.attempts: dict[int, list[int]] = {}  # for each process that has registered, those not yet collected
        self.told_at: dict[int, float] = {}
        self.starting: dict[int, Startup | None] = {}  # by the process that waits. None until the command begins
        self.programs: dict[int, int] = {}  # the process group of each, with the process that has started it

    def serve(self) -> None:
        """Answer until standard input is closed, which it is when the guarded process ends."""
        events = select.poll()
        events.register(self.listener, select.POLLIN)
        events.register(0, select.POLLIN)
        while True:
            for descriptor, event in events.poll(1000 if self.told_at or self.programs else None):
                if descriptor == 0 or not event & select.POLLIN:
                    return
                self._answer()
            self._end_hung()
            self._end_abandoned()

    def end_programs(self) -> None:
        """Kill all programs. Without us each of their held calls would fail, and one that retries would spin."""
        for group in self.programs:
            _signal(-group, signal.SIGKILL)

    def _end_abandoned(self) -> None:
        """Kill the programs of workers that are gone. A worker that is killed cannot stop its own."""
        for group, owner in list(self.programs.items()):
            if not _signal(owner, 0):
                _signal(-group, signal.SIGKILL)
            if not _signal(-group, 0):  # its number may soon be another's
                del self.programs[group]

    def _answer(self) -> None:
        try:
            request = fcntl.ioctl(self.listener, _RECEIVE, bytes(80))
        except OSError:  # the caller was interrupted
            return
        id, thread, number, *arguments = struct.unpack("QI4xi12x6Q", request)
        value = 0
        error = -errno.EACCES
        flags = 0
        try:
            if number == PRCTL[self.machine]:
                value = self._asked(thread, arguments[1])
                error = 0
            elif os.sched_getscheduler(thread) == os.SCHED_BATCH or self._judge(thread, self.names[number], arguments):
                error = 0
                flags = _CONTINUE
        except OSError:
            pass  # the caller is gone
        with contextlib.suppress(OSError):
            fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", id, value, error, flags))

    def _asked(self, thread: int, question: int) -> int:
        """Answer a question that a guarded process has put through `ASK`."""
        process = _status(thread, b"Tgid")
        if question == REGISTER:
            self.attempts[process] = []
            return os.getpid()
        if question == COLLECT:
            self.told_at.pop(process, None)
            return self.attempts[process].pop(0) if self.attempts.get(process) else 0
        if question == PROGRAM_STARTS:
            self.starting[process] = None
        elif startup := self.starting.pop(process, None):
            for effect in sorted(startup.own_effects()):
                self._tell(process, "program", effect)
        return 0

    def _judge(self, thread: int, name: str, arguments: list[int]) -> bool:
        """Tell whether the user's code may make a call. If not, tell the nearest process that has registered."""
        try:
            effect = self._effect(thread, name, arguments)
        except OSError:  # its memory is not ours to read
            effect = CALLS[name].effect
        if effect in (_ALLOW, _DENY_QUIETLY):
            return effect == _ALLOW

        owner, lineage = self._owner_of(thread)
        startup = self._startup_of(owner, lineage, effect)
        if startup and effect == PROCESS and startup.has_run_away(lineage):
            self._tell(owner, "program", effect)
            return False
        if startup:
            startup.note(lineage, effect)
            return effect == PROCESS  # a launcher starts the real program
        self._tell(owner, _caller(thread, owner, lineage, effect), effect)
        return False

    def _owner_of(self, thread: int) -> tuple[int, list[int]]:
        """Return the nearest process that has registered, and the lineage from a thread's process up to that."""
        owner = _status(thread, b"Tgid")
        lineage = []
        while owner not in self.attempts and owner > 1:
            lineage.append(owner)
            owner = _status(owner, b"PPid")
        return owner, lineage

    def _startup_of(self, owner: int, lineage: list[int], effect: int) -> Startup | None:
        """Return the start that a process is part of. Another program of the same owner may be running already."""
        if not lineage or owner not in self.starting:
            return None
        if self.starting[owner] is None and effect == PROCESS and len(lineage) == 1:
            self.starting[owner] = Startup(lineage[0])
            if os.getpgid(lineage[0]) == lineage[0]:
                self.programs[lineage[0]] = owner
        startup = self.starting[owner]
        return startup if startup and startup.command == lineage[-1] else None

    def _tell(self, owner: int, caller: str, effect: int) -> None:
        """Keep an attempt for its owner to collect, and send the owner SIGSYS."""
        attempt = effect + len(EFFECTS) * CALLERS.index(caller)
        waiting = self.attempts.get(owner)
        if waiting is not None and attempt not in waiting:
            waiting.append(attempt)
            self.told_at.setdefault(owner, time.monotonic())
            ctypes.CDLL(None).syscall(_TGKILL[self.machine], owner, owner, signal.SIGSYS)

    def _effect(self, thread: int, name: str, arguments: list[int]) -> int:
        """Return the side effect that a call would have, or `_ALLOW`, or `_DENY_QUIETLY`."""
        call = CALLS[name]
        if call.effect == PROCESS:
            return PROCESS
        if name.startswith("accept"):
            return _ALLOW if self._is_private(_path_of_socket(thread, arguments[0])) else NETWORK
        if call.effect == NETWORK:
            return self._network(thread, name, arguments)
        effects = []
        for index in call.paths:
            path = _read(thread, arguments[index], 4096).partition(b"\0")[0] if arguments[index] else b""
            folder = ctypes.c_int(arguments[index - 1]).value if call.relative else -1
            effects.append(self._file(thread, name, os.fsdecode(path), folder))
        return max(effects)

    def _network(self, thread: int, name: str, arguments: list[int]) -> int:
        pointer, length = _address_argument(thread, name, arguments)
        if not pointer:
            return _ALLOW  # on a socket that is connected already, and so one within the process
        address = _read(thread, pointer, min(length, 128))
        family = int.from_bytes(address[:2], sys.byteorder)
        path = os.fsdecode(address[2:].partition(b"\0")[0])
        if name == "bind":
            return self._file(thread, name, path, -1) if family == socket.AF_UNIX and path else _ALLOW
        if family == socket.AF_NETLINK:
            return _ALLOW  # the kernel, asked for this machine's addresses
        if family == socket.AF_UNIX and self._is_private(path):
            return _ALLOW  # as between a launcher and its program
        return _DENY_QUIETLY if family == socket.AF_UNIX and path.startswith(_DENIED_QUIETLY) else NETWORK

    def _is_private(self, path: str) -> bool:
        return path.startswith("/") and os.path.realpath(path).startswith(self.folders)

    def _file(self, thread: int, name: str, given: str, folder: int) -> int:
        """Judge a call that changes the path `given`. A relative one starts at the descriptor `folder`, if any."""
        if given in _DEVICES:
            return _ALLOW if name.startswith("open") else FILE

        path = _absolute(thread, given, folder)
        holder, last = os.path.split(path.rstrip("/"))
        if name.startswith(("unlink", "rename")):  # removing or moving a link does not touch what it points to
            path = os.path.join(os.path.realpath(holder), last)
        else:
            path = os.path.realpath(path)

        if f"{path}/".startswith(self.folders) or _is_scratch_file(name, path, last):
            return _ALLOW
        if name.startswith("mkdir") and os.path.isdir(path):
            return _ALLOW
        return _DENY_QUIETLY if given.startswith(_DENIED_QUIETLY) else FILE

    def _end_hung(self) -> None:
        """End each process that does not collect its attempts, as when a client waits in C for a denied connection."""
        hung = [process for process, since in self.told_at.items() if time.monotonic() - since > HANG_SECONDS]
        for process in hung:
            del self.told_at[process]
            with contextlib.suppress(OSError):
                if os.sched_getscheduler(process) != os.SCHED_BATCH:
                    print("wb: your code hangs in a library, after a side effect was blocked.", file=sys.stderr)
                    os.kill(process, HANG_SIGNAL)


def _address_argument(thread: int, name: str, arguments: list[int]) -> tuple[int, int]:
    """Return the pointer to a network call's address, and the length of the address."""
    if name == "sendto":
        return arguments[4], arguments[5]
    if name in ("sendmsg", "sendmmsg"):
        pointer, length = struct.unpack("QI", _read(thread, arguments[1], 12))
        return pointer, length
    return arguments[1], arguments[2]


def _absolute(thread: int, path: str, folder: int) -> str:
    if path.startswith("/"):
        return path
    start = f"fd/{folder}" if folder >= 0 else "cwd"
    return os.path.join(f"/proc/{thread}/{start}", path)


def _is_scratch_file(call: str, path: str, file_name: str) -> bool:
    """Tell whether a file is one that Python, Hypothesis or SQLite keeps for itself."""
    if not {"__pycache__", ".hypothesis"}.isdisjoint(path.split("/")):
        return True
    # SQLite needs these even to read.
    if file_name.startswith("etilqs_") or (call.startswith("open") and file_name.endswith(("-wal", "-shm"))):
        return True
    return path.startswith("/dev/shm/sem.")  # a lock of `multiprocessing`, which is removed at once


def _read(thread: int, address: int, size: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _path_of_socket(thread: int, descriptor: int) -> str:
    """Return the path at which a socket listens, or "" for one that has none."""
    number = os.readlink(f"/proc/{thread}/fd/{descriptor}").removeprefix("socket:[").removesuffix("]")
    with open(f"/proc/{thread}/net/unix", errors="surrogateescape") as sockets:
        rows = (line.rstrip("\n").split(None, 7) for line in sockets)
        return next((row[7] for row in rows if row[6:7] == [number] and row[7:]), "")


def _status(thread: int, name: bytes) -> int:
    with open(f"/proc/{thread}/status", "rb") as status:
        return int(status.read().partition(b"\n" + name + b":")[2].split()[0])


def _signal(target: int, number: int) -> bool:
    """Signal a process, or a group by its negative number, and tell whether there is one."""
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def _open_files(process: int) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):  # it has ended
        for descriptor in os.listdir(f"/proc/{process}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{process}/fd/{descriptor}"))
    return found


def _caller(thread: int, owner: int, lineage: list[int], effect: int) -> str:
    if not lineage:
        return "main thread" if thread == owner else "thread"
    # A child that is still a copy of its parent is only on its way to starting a program.
    return "main thread" if effect == PROCESS and _is_copy(lineage[0], owner) else "program"


def _is_copy(process: int, parent: int) -> bool:
    return os.readlink(f"/proc/{process}/exe") == os.readlink(f"/proc/{parent}/exe")


if __name__ == "__main__":
    supervisor = Supervisor(int(sys.argv[1]), sys.argv[2:])
    try:
        supervisor.serve()
    finally:
        supervisor.end_programs()
