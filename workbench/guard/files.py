"""Files that stay open. The guard hears when a file is opened, but not when one is written to."""

import logging
import os
from collections.abc import Callable
from typing import Any

from workbench.guard import blocking, watch
from workbench.guard.patching import Diverted, Patches


def install(patches: Patches) -> None:
    patches.divert(open, _open)
    patches.divert(os.write, _write_to_descriptor)
    patches.divert(logging.Handler.handle, _log)


def _open(original: Callable[..., Any], /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    hold = blocking.acting() if mode.strip("rbt") else None
    if not hold or blocking.is_console(file):
        return original(file, mode, *args, **kwargs)
    if hold.importing and not isinstance(file, int):
        # A module may open its log or its export, but that must neither create the real file nor empty it.
        if "r" in mode:
            mode = mode.replace("+", "")
        else:
            file, mode = os.devnull, mode.replace("x", "w")
    opened = original(file, mode, *args, **kwargs)
    for name in ("write", "writelines", "truncate"):
        setattr(opened, name, Diverted(getattr(opened, name), _write))
    return opened


def _write(original: Callable[..., Any], /, *args: Any) -> Any:
    if watch.held() and any(watch.module_of(frame).partition(".")[0] in watch.LOGGERS for frame in watch.callers()):
        return 0  # see `_log`
    blocking.block(blocking.WRITE_FILE)
    return original(*args)


def _write_to_descriptor(original: Callable[..., int], descriptor: int, data: bytes, /) -> int:
    if not blocking.is_console(descriptor):
        blocking.block(blocking.WRITE_FILE)
    return original(descriptor, data)


def _log(original: Callable[..., Any], handler: logging.Handler, record: logging.LogRecord) -> Any:
    """Logging is no fault of a handler's, but years of replayed lines do not belong in the application's log."""
    to_console = isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler)
    if not to_console and watch.held():
        return False
    return original(handler, record)
