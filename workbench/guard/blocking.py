"""Blocking what would leave the process. This catches accidents; it is no sandbox."""

import atexit
import os
import socket
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from workbench.findings import Code, Fault
from workbench.guard import watch
from workbench.guard.patching import Patches, StandIn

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

USE_NETWORK, START_PROCESS, WRITE_FILE = "use the network", "start a process", "write to a file"
CONNECT, MAKE_FOLDER = "open a network connection", "make a folder"
_ALLOWED_ON_IMPORT = (CONNECT, MAKE_FOLDER)  # ordinary modules prepare these; using them is what is blocked
_AUDITED = {
    event: act
    for act, events in {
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
_HOUSEKEEPING = {
    ("asyncio.selector_events", "_write_to_self"),
    ("asyncio.base_events", "shutdown_default_executor"),
    ("importlib._bootstrap_external", "set_data"),
    ("importlib._bootstrap_external", "_write_atomic"),
    ("tempfile", "_get_default_tempdir"),
}


def install(patches: Patches) -> None:
    _listen()
    # No audit event tells of a socket that is already open, or of a process that multiprocessing spawns.
    for method in ("send", "sendall", "sendfile"):
        patches.divert_method(socket.socket, method, blocker(USE_NETWORK))
    patches.when_imported("ssl", lambda ssl: _block_methods(patches, ssl.SSLSocket, USE_NETWORK, "send", "write"))
    patches.when_imported(
        "multiprocessing.process", lambda module: _block_methods(patches, module.BaseProcess, START_PROCESS, "start")
    )
    patches.divert(atexit.register, _register_at_exit)


def acting() -> watch.Hold | None:
    """The hold on the running code, unless Python or a library is only setting itself up."""
    if not (hold := watch.held()):
        return None
    for depth, frame in enumerate(watch.callers()):
        module, function = watch.module_of(frame), frame.f_code.co_name
        if watch.is_users(frame.f_code.co_filename) or module.partition(".")[0] in hold.packages:
            break
        if function == "<module>" and frame.f_back and watch.module_of(frame.f_back) == "importlib._bootstrap":
            return None
        if depth == 0 and (module, function) in _HOUSEKEEPING:
            return None
    return hold


def fault_for(act: str) -> Fault | None:
    """Record an act that is not allowed now."""
    if not (hold := acting()):
        return None
    if not hold.importing:
        who = "A step" if hold.scene.event is None else "A handler"
        return watch.report(hold.scene, BLOCKED_EFFECT, f"{who} tried to {act}, which was blocked.")
    if act in _ALLOWED_ON_IMPORT:
        return None
    message = f"Code that an import runs tried to {act}, which was blocked."
    return watch.report(hold.scene, EFFECT_ON_IMPORT, message)


def block(act: str) -> None:
    if fault := fault_for(act):
        raise fault


def blocker(act: str) -> StandIn:
    def stand_in(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        block(act)
        return original(*args, **kwargs)

    return stand_in


def is_console(file: Any) -> bool:
    return (file if isinstance(file, int) else os.fsdecode(file)) in _CONSOLE


def _block_methods(patches: Patches, owner: type, act: str, *names: str) -> None:
    for name in names:
        patches.divert_method(owner, name, blocker(act))


@cache
def _listen() -> None:
    sys.addaudithook(_audit)  # for good: Python cannot remove one


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _AUDITED or not watch.held():
        return
    if event == "open":
        file, _, flags = arguments
        # Wrapping a descriptor changes nothing yet, and `files` guards the writes.
        if not flags & _WRITING or isinstance(file, int) or is_console(file):
            return
    elif event == "os.mkdir" and os.path.isdir(arguments[0]):
        return
    block(_AUDITED[event])


def _register_at_exit(original: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A client that flushes its queue at exit would do so after the guard has gone."""
    if acting() and getattr(function, "__module__", None) != "weakref":  # that one also serves our own clean-up
        return function
    return original(function, *args, **kwargs)
