"""What differs between Linux, macOS and Windows. The kernel's part of the guard, which only Linux has, is apart."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TextIO
from urllib.parse import unquote, urlsplit

WORKBENCH_FOLDER = os.path.dirname(__file__)
CHANGES_TIME_ZONE = sys.platform != "win32"  # whether `in_time_zone` has any effect

# Options of `Popen` for a process that Ctrl-C does not reach.
APART: dict[str, Any]
if sys.platform == "win32":
    APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    APART = {"start_new_session": True}


def interrupt_on_termination() -> None:
    """Clean up as for Ctrl-C when the process is told to end, or loses its terminal."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is signal.SIG_DFL:  # `nohup` has one ignored
            signal.signal(number, signal.default_int_handler)


def kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process that was started `APART`, and those that it has started."""
    with suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    process.kill()
    process.wait()


def signal_that_ended(status: int) -> str | None:
    """Return the name of the signal that has ended a process with this status, if one has."""
    return signal.Signals(-status).name if -status in signal.valid_signals() else None


def wait_for_parent_to_end(parent: int) -> None:
    """Return once the process that has started this one is gone."""
    if sys.platform == "win32":  # where a process keeps its parent's number
        import _winapi

        with suppress(OSError):
            _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
        return
    while os.getppid() == parent:
        time.sleep(1)


def usable_cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_temporary_folder(folder: str) -> None:
    """Have this process, and all that it starts, keep their temporary files in a folder."""
    tempfile.tempdir = folder
    os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder))


def is_own(path: Path) -> bool:
    """Tell whether a file belongs to this user. On Windows, each user has a temporary folder of their own."""
    return not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()


def resolved(path: str) -> str:
    """Return one spelling of a path: without links, and on Windows in lower case."""
    return os.path.normcase(os.path.realpath(path))


def file_uri(path: str | Path) -> str:
    """Return a file's URI without a host, so that a path on a network share keeps both of its slashes."""
    uri = Path(path).absolute().as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


def path_in_uri(uri: str) -> str:
    """Return the path of a URI, with forward slashes. A drive's letter loses the slash before it."""
    path = unquote(urlsplit(uri).path)
    if sys.platform == "win32" and re.match("/[A-Za-z]:", path):
        return path[1:]
    return path


def relative_path(path: str | Path, start: str | Path = os.curdir) -> str:
    """Return the way from a folder to a path, with forward slashes. To another drive, that is the whole path."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return Path(path).absolute().as_posix()


def quoted(word: str) -> str:
    """Quote a word for the user's shell. On Windows that is PowerShell, and where it can be, cmd too."""
    plain = shlex.quote(word)
    if sys.platform != "win32" or plain == word:
        return plain
    if re.search('[$`"]', word):  # PowerShell would act on these between double quotes
        return "'" + word.replace("'", "''") + "'"
    return f'"{word}"'


def shell_reads_escapes() -> bool:
    """Tell whether the user's shell can spell out any character, as in $'\\x1b'."""
    return sys.platform != "win32"


def is_terminal(stream: TextIO) -> bool:
    """Tell whether a person is at the other end of a stream. Windows says `isatty` of its null device too."""
    if not stream.isatty():
        return False
    if sys.platform == "win32":
        return _console_mode(stream) is not None
    return True


def turn_on_colour(stream: TextIO) -> bool:
    """Tell whether a stream shows colours. A Windows console is first asked to, or it would print their codes."""
    if not is_terminal(stream):
        return False
    if sys.platform == "win32":
        mode = (_console_mode(stream) or 0) | _SHOWS_COLOUR
        return bool(ctypes.windll.kernel32.SetConsoleMode(_handle_of(stream), mode))
    return True


if sys.platform == "win32":
    import ctypes
    import msvcrt

    _SHOWS_COLOUR = 4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING

    def _handle_of(stream: TextIO) -> ctypes.c_void_p:
        return ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))

    def _console_mode(stream: TextIO) -> int | None:
        mode = ctypes.c_ulong()
        is_console = ctypes.windll.kernel32.GetConsoleMode(_handle_of(stream), ctypes.byref(mode))
        return mode.value if is_console else None


@contextmanager
def raising_after(seconds: float, error: type[BaseException]) -> Iterator[None]:
    """Raise an error in a block once it has taken this much processor time. It works only in the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
    elif hasattr(signal, "setitimer"):
        with _timer(seconds, error):
            yield
    else:
        with _watchdog().watching(seconds, error):
            yield


@contextmanager
def _timer(seconds: float, error: type[BaseException]) -> Iterator[None]:
    def give_up(*_: object) -> NoReturn:
        raise error

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


class _Watchdog:
    """A thread that stands in for a timer's signal."""

    def __init__(self) -> None:
        import _thread
        import ctypes

        self._raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
        self._raise_in.argtypes = ctypes.c_ulong, ctypes.py_object
        self._lock = threading.Lock()
        self._watched: tuple[float, type[BaseException]] | None = None
        _thread.start_new_thread(self._watch, (threading.get_ident(),))  # which the guard does not see

    @contextmanager
    def watching(self, seconds: float, error: type[BaseException]) -> Iterator[None]:
        self._watched = time.process_time() + seconds, error
        try:
            yield
        finally:
            with self._lock:
                self._watched = None

    def _watch(self, main_thread: int) -> None:
        while True:
            time.sleep(0.25)
            with self._lock:
                if self._watched and time.process_time() > self._watched[0]:
                    self._raise_in(main_thread, self._watched[1])
                    self._watched = None


_watchdog = cache(_Watchdog)


@contextmanager
def growing_at_most(size: int) -> Iterator[None]:
    """Have a block raise MemoryError once the process has grown by this many bytes. Only Linux can do that."""
    try:
        import resource

        used = int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize()
    except (ImportError, OSError):
        used = None
    if used is None:
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (min(limit for limit in (used + size, *before) if limit >= 0), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@contextmanager
def in_time_zone(zone: str) -> Iterator[None]:
    """Have a block see another local time. On Windows, a process keeps the zone that it was started in."""
    if sys.platform == "win32":
        yield
        return
    before = os.environ.get("TZ")
    os.environ["TZ"] = zone
    time.tzset()
    try:
        yield
    finally:
        if before is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = before
        time.tzset()


def other_time_zones(odd_minutes: bool = False) -> tuple[str, str]:
    """Return two zones that never have the same date, first the one that is farther from this machine's."""
    # Windows reads a zone only if its name has three letters, and Node only if its offset is in whole hours.
    east = "EAS-13:45" if odd_minutes else "EAS-14"
    west = "WES11:45" if odd_minutes else "WES12"
    is_eastern = -time.timezone > 3600
    return (west, east) if is_eastern else (east, west)
