"""Blocking the side effects that Python itself sees, on any system. `kernel.py` stops the others."""

import atexit
import errno
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from workbench import system
from workbench.files.private import private_sockets
from workbench.guard import kernel
from workbench.guard.patching import Interceptor, Patches
from workbench.guard.user_code import (
    GuardScope,
    add_fault,
    callers,
    current_scope,
    is_called_by_a_library,
    module_of,
    user_threads,
    users_line,
)
from workbench.results.findings import Code, Fault, is_users_file

BLOCKED_EFFECT = Code(
    "blocked-effect",
    "A step or a handler tried to use the network, start a process or a thread, or write to a file or a database.",
    "Name the function that does it under [stubs], as `mute` or with a `recording`.",
)
EFFECT_ON_IMPORT = Code(
    "effect-on-import",
    "Importing the project's modules, or a thread that they started, tried to send, run or write something.",
    "Move that line into a function that the application calls when it starts, or on first use.",
)

USE_NETWORK = "use the network"
START_PROCESS = "start a process"
WRITE_FILE = "write to a file"
CONNECT = "open a network connection"
MAKE_FOLDER = "make a folder"
_ALLOWED_ON_IMPORT = (CONNECT, MAKE_FOLDER)  # ordinary modules prepare these; using them is what is blocked
_AUDITED = {
    event: effect
    for effect, events in {
        CONNECT: "socket.connect socket.getaddrinfo socket.gethostbyname socket.gethostbyaddr socket.getnameinfo",
        USE_NETWORK: "socket.sendto socket.sendmsg",
        START_PROCESS: "subprocess.Popen os.system os.fork os.forkpty os.exec os.spawn os.posix_spawn os.startfile",
        "signal a process": "os.kill os.killpg",
        WRITE_FILE: "open os.truncate",
        "remove a file or a folder": "os.remove os.rmdir shutil.rmtree",
        "move or link a file": "os.rename os.link os.symlink",
        "change a file's attributes": "os.chmod os.chown os.utime os.setxattr os.removexattr",
        MAKE_FOLDER: "os.mkdir",
    }.items()
    for event in events.split()
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CONSOLE = (1, 2, os.devnull, "/dev/stdout", "/dev/stderr")
# What an event loop does to wake itself and to shut down, how bytecode is cached and the temporary folder found.
_ALLOWED_CALLERS = {
    ("asyncio.selector_events", "_write_to_self"),
    ("asyncio.proactor_events", "_write_to_self"),
    ("socket", "socketpair"),  # on Windows, that is a connection to itself
    ("socket", "_fallback_socketpair"),
    ("asyncio.base_events", "shutdown_default_executor"),
    ("importlib._bootstrap_external", "set_data"),
    ("importlib._bootstrap_external", "_write_atomic"),
    ("tempfile", "_get_default_tempdir"),
}
_private_files: set[tuple[int, int]] = set()  # the device and the number of each that was opened in the private folder


class _Denied(Fault, PermissionError):
    """A refusal that a library can catch as the system's own."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # OSError has taken a fault's arguments for its own.
        self.errno = errno.EACCES
        self.strerror = self.message
        self.filename = None


def install(patches: Patches) -> None:
    """Block the network, new processes and threads, and changes to files."""
    # No audit event tells of a socket that is already open, or of a process that multiprocessing spawns.
    patches.intercept_methods(socket.socket, _send, "send", "sendall", "sendfile")
    patches.when_imported("ssl", lambda ssl: patches.intercept_methods(ssl.SSLSocket, _send, "send", "write"))
    block_process = blocker(START_PROCESS)
    patches.when_imported(
        "multiprocessing.process", lambda module: patches.intercept(module.BaseProcess.start, block_process)
    )
    # `platform.platform()` would run `uname` for this, and does without it.
    patches.when_imported("platform", lambda module: patches.set(module._Processor, "from_subprocess", str))
    patches.when_imported("asyncio.windows_events", lambda module: _block_completion_port(patches, module))
    patches.intercept(os.open, _open_descriptor)
    patches.intercept(atexit.register, _register_at_exit)
    patches.intercept(threading.Thread.start, _start_thread)
    patches.intercept(ThreadPoolExecutor.submit, _submit)


def _block_completion_port(patches: Patches, windows_events: Any) -> None:
    """On Windows, asyncio connects and sends without a socket's own methods."""
    patches.intercept_methods(windows_events.IocpProactor, blocker(USE_NETWORK), "connect", "send", "sendto")


def blocking_scope() -> GuardScope | None:
    """Return the scope in which effects are blocked now, or None if Python or a library is setting itself up."""
    if not (scope := current_scope()):
        return None
    for depth, frame in enumerate(callers()):
        module = module_of(frame)
        function = frame.f_code.co_name
        if is_users_file(frame.f_code.co_filename) or module.partition(".")[0] in scope.packages:
            break
        if function == "<module>" and frame.f_back and module_of(frame.f_back) == "importlib._bootstrap":
            return None
        if depth == 0 and (module, function) in _ALLOWED_CALLERS:
            return None
    return scope


def fault_for(effect: str) -> Fault | None:
    """Record and return a fault if this effect is not allowed now."""
    if not (scope := blocking_scope()):
        return None
    if not scope.importing:
        who = "A step" if scope.context.event is None else "A handler"
        return add_fault(scope.context, BLOCKED_EFFECT, f"{who} tried to {effect}, which was blocked.")
    if effect in _ALLOWED_ON_IMPORT:
        return None
    message = f"Code that an import runs tried to {effect}, which was blocked."
    if effect == START_PROCESS and is_called_by_a_library():  # it may only ask git for the release, and do without
        denied = _Denied(EFFECT_ON_IMPORT, message, users_line())
        scope.context.denied.append(denied)
        return denied
    return add_fault(scope.context, EFFECT_ON_IMPORT, message)


def block(effect: str) -> None:
    """Raise a fault if this effect is not allowed now."""
    if fault := fault_for(effect):
        raise fault


def blocker(effect: str) -> Interceptor:
    """Return an interceptor that calls the original function only where this effect is allowed."""

    def interceptor(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        block(effect)
        return original(*args, **kwargs)

    return interceptor


def _send(original: Callable[..., Any], sender: Any, /, *args: Any, **kwargs: Any) -> Any:
    if sender not in private_sockets and current_scope() and not _was_accepted_privately(sender):
        block(USE_NETWORK)
    return original(sender, *args, **kwargs)


def _was_accepted_privately(sender: socket.socket) -> bool:
    try:
        return sender.type == socket.SOCK_STREAM and _is_private_address(sender.getsockname())
    except OSError:
        return False


def _is_private_address(address: Any) -> bool:
    """Tell whether a socket's address is a private path. An address that is empty or begins with NUL is no path."""
    is_path = isinstance(address, str | bytes) and os.fsdecode(address)[:1] not in ("", "\0")
    return is_path and is_private(address)


def is_console(file: Any) -> bool:
    """Return whether a path or a descriptor is standard output, standard error or the null device."""
    return (file if isinstance(file, int) else os.fsdecode(file)) in _CONSOLE


def is_private(file: Any, folder: Any = None) -> bool:
    """Tell whether a path or a descriptor leads into this run's temporary folder. `folder` is a `dir_fd`."""
    if file is None or not kernel.state.folder:
        return False
    if isinstance(file, int):
        return _identity(file) in _private_files
    path = os.fsdecode(file)
    if isinstance(folder, int) and folder >= 0 and not os.path.isabs(path):
        return is_private(folder) and os.pardir not in path.split("/")
    return f"{system.resolved(path)}{os.sep}".startswith(kernel.state.folder + os.sep)


def note_private(descriptor: int) -> None:
    """Remember that an open file is in the private folder. Only Linux could say where a descriptor leads."""
    if identity := _identity(descriptor):
        _private_files.add(identity)


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _open_descriptor(original: Callable[..., int], /, path: Any, *args: Any, **kwargs: Any) -> int:
    descriptor = original(path, *args, **kwargs)
    if current_scope() and is_private(path, kwargs.get("dir_fd")):
        note_private(descriptor)
    return descriptor


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Python's audit hook: block what user code is about to do, unless that is harmless."""
    if event not in _AUDITED or not current_scope():
        return
    if event == "socket.connect" and _is_private_address(arguments[1]):
        private_sockets.add(arguments[0])
        return
    if not _changes_nothing(event, arguments) and not _changes_only_private_files(event, arguments):
        block(_AUDITED[event])


def _changes_nothing(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "open":
        file, _, flags = arguments
        # Wrapping a descriptor changes nothing yet, and `files` guards the writes.
        return not flags & _WRITING or isinstance(file, int) or is_console(file)
    return event == "os.mkdir" and os.path.isdir(arguments[0])


def _changes_only_private_files(event: str, arguments: tuple[Any, ...]) -> bool:
    if "file" not in _AUDITED[event] and event != "os.mkdir":
        return False
    folder = None if event in ("open", "os.truncate") else arguments[-1]
    return all(is_private(path, folder) for path in _changed_paths(event, arguments))


def _changed_paths(event: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    if event == "os.symlink":
        return arguments[1:2]
    if event in ("os.rename", "os.link"):
        return arguments[:2]
    return arguments[:1]


def _register_at_exit(original: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Ignore the exit hooks of user code, which would run after the guard is removed."""
    if blocking_scope() and getattr(function, "__module__", None) != "weakref":  # that one also serves our own clean-up
        return function
    return original(function, *args, **kwargs)


def _start_thread(original: Callable[..., None], thread: threading.Thread) -> None:
    """Block a new thread, whose work could continue after the handler has returned."""
    if scope := blocking_scope():
        if not scope.importing:
            block("start a thread")
        user_threads.add(thread)  # guarded for as long as it runs
    original(thread)


def _submit(
    original: Callable[..., Any], pool: ThreadPoolExecutor, task: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Run a pool's task at once, as part of the handler, so `asyncio.to_thread` works and stays repeatable."""
    scope = current_scope()
    if not scope or scope.importing:
        return original(pool, task, *args, **kwargs)
    future: Future[Any] = Future()
    try:
        future.set_result(task(*args, **kwargs))
    except Exception as error:
        future.set_exception(error)
    return future


sys.addaudithook(_audit)  # once, since Python cannot remove one
