"""Connections that a module opens while it is imported. They may open, and are then cut, so nothing is sent on them."""

import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from workbench.guard import blocking, kernel, native
from workbench.guard.bypass import bypass
from workbench.guard.patching import Patches
from workbench.guard.user_code import current_scope, scopes

_DRIVERS_WITH_CONNECT = ("psycopg2", "MySQLdb", "pyodbc", "pymssql", "oracledb", "mariadb")
# How each client opens a connection. All that it does afterwards is the kernel's to stop.
_OPENERS: dict[str, Callable[[Any], Any]] = {
    "psycopg": lambda module: module.Connection.connect.__func__,
    "sqlalchemy.engine.base": lambda module: module.Engine.raw_connection,  # which asks for the server's version
    **dict.fromkeys(_DRIVERS_WITH_CONNECT, lambda module: module.connect),
}


def install(patches: Patches) -> None:
    """Let imports open connections, and let a library that sets itself up start a program."""
    patches.intercept_methods(socket.socket, _on_import, "connect", "connect_ex")
    patches.intercept(socket.getaddrinfo, _on_import)
    patches.intercept(subprocess.Popen.__init__, _in_set_up)
    for name, opener in _OPENERS.items():
        patches.when_imported(name, partial(_intercept_opener, patches, opener))


def _intercept_opener(patches: Patches, opener: Callable[[Any], Any], module: Any) -> None:
    patches.intercept(opener(module), _open)


@contextmanager
def cutting_connections(before: set[int] | None = None) -> Iterator[None]:
    """Cut the connections that a block opens, or all but those of `before`."""
    if not kernel.state.confined:
        yield
        return
    from workbench.guard import attempts

    if before is None:
        before = attempts.connections()
    try:
        yield
    finally:
        attempts.cut(attempts.connections() - before)


def _is_importing() -> bool:
    return bool(scopes) and current_scope() is scopes[-1] and scopes[-1].importing


def _on_import(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_importing():
        return original(*args, **kwargs)
    with kernel.running(users_code=False):
        return original(*args, **kwargs)


def _open(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    is_engine = original.__name__ == "raw_connection"
    if not current_scope() or (is_engine and args[0].name == "sqlite"):
        return original(*args, **kwargs)
    blocking.block(blocking.CONNECT)
    native.require_kernel("connects to a database server")
    if not _is_importing():
        return original(*args, **kwargs)
    with cutting_connections(), kernel.running(users_code=False), bypass():
        return original(*args, **kwargs)


def _in_set_up(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Let a library that sets itself up start a program. `ctypes.util.find_library`, for one, runs `ldconfig`."""
    if not current_scope() or blocking.blocking_scope():
        return original(*args, **kwargs)
    with kernel.running(users_code=False):
        return original(*args, **kwargs)
