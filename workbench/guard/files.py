"""Blocking writes to files that are already open. Python audits opening a file, but not writing to it."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from workbench.guard import blocking
from workbench.guard.patching import Intercepted, Patches
from workbench.guard.user_code import LOGGERS, callers, current_scope, module_of


def install(patches: Patches) -> None:
    """Block writes to open files, and drop log records that do not go to the console."""
    patches.intercept(open, _open)
    patches.intercept(os.write, _write_to_descriptor)
    patches.intercept(logging.Handler.handle, _log)
    patches.when_imported("loguru._logger", lambda module: patches.intercept(module.Logger.add, _add_sink))


def _open(original: Callable[..., Any], /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    scope = blocking.blocking_scope() if mode.strip("rbt") else None
    if not scope or blocking.is_console(file):
        return original(file, mode, *args, **kwargs)
    if blocking.is_private(file):
        opened = original(file, mode, *args, **kwargs)
        blocking.note_private(opened.fileno())
        return opened
    if scope.importing and not isinstance(file, int):
        # A module may open its log or its export, but that must neither create the real file nor empty it.
        if "r" in mode:
            mode = mode.replace("+", "")
        else:
            file = os.devnull
            mode = mode.replace("x", "w")
    opened = original(file, mode, *args, **kwargs)
    for name in ("write", "writelines", "truncate"):
        setattr(opened, name, Intercepted(getattr(opened, name), _write))
    return opened


def _write(original: Callable[..., Any], /, *args: Any) -> Any:
    if current_scope() and any(module_of(frame).partition(".")[0] in LOGGERS for frame in callers()):
        return 0  # see `_log`
    blocking.block(blocking.WRITE_FILE)
    return original(*args)


def _write_to_descriptor(original: Callable[..., int], descriptor: int, data: bytes, /) -> int:
    if not blocking.is_console(descriptor) and current_scope() and not blocking.is_private(descriptor):
        blocking.block(blocking.WRITE_FILE)
    return original(descriptor, data)


def _log(original: Callable[..., Any], handler: logging.Handler, record: logging.LogRecord) -> Any:
    """Drop a log record without a fault: replayed lines do not belong in the application's log."""
    to_console = isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler)
    if not to_console and current_scope():
        return False
    return original(handler, record)


def _add_sink(original: Callable[..., Any], logger: Any, /, sink: Any, **options: Any) -> Any:
    """Give loguru no file to rotate and no queue to serve. As with `logging`, only the console gets its lines."""
    if not current_scope():
        return original(logger, sink, **options)
    if sink in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        return original(logger, sys.stderr, **options | {"enqueue": False})
    return original(logger, lambda line: None)
