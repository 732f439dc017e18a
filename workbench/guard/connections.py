"""Connections that a module opens while it is imported. They may open, and are then cut, so nothing is sent on them."""

import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from workbench.guard import blocking, kernel, native
from workbench.guard.bypass import bypass
from workbench.guard.patching import Patches
from workbench.guard.user_code import current_scope, scopes

# How each client opens a connection. All that it does afterwards is the kernel's to stop.
_OPENERS: dict[str, Callable[[Any], Any]] = {
    "psycopg": lambda it: it.Connection.connect.__func__,
    "sqlalchemy.engine.base": lambda it: it.Engine.raw_connection,  # which asks for the server's version
    **dict.fromkeys(("psycopg2", "MySQLdb", "pyodbc", "pymssql", "oracledb", "mariadb"), lambda it: it.connect),
}


def install(patches: Patches) -> None:
    """Let imports open connections, and let a library that sets itself up start a program."""
    patches.intercept_methods(socket.socket, _on_import, "connect", "connect_ex")
    patches.intercept(socket.getaddrinfo, _on_import)
    patches.intercept(subprocess.Popen.__init__, _in_set_up)
    for name, opener in _OPENERS.items():
        patches.when_imported(name, lambda it, opener=opener: patches.intercept(opener(it), _open))  # type: ignore[misc]


@contextmanager
def cutting_connections(before: set[int] | None = None) -> Iterator[None]:
    """Cut the connections that a block opens, or all but those of `before`."""
    if not kernel.state.confined:
        yield
        return
    from workbench.guard import attempts

    before = attempts.connections() if before is None else before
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
    """`ctypes.util.find_library`, for one, runs `ldconfig`."""
    if not current_scope() or blocking.blocking_scope():
        return original(*args, **kwargs)
    with kernel.running(users_code=False):
        return original(*args, **kwargs)
