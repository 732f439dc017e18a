"""Threads: work that a handler hands to one could go on after the handler, when nothing is held back."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from workbench.guard import blocking, watch
from workbench.guard.patching import Patches


def install(patches: Patches) -> None:
    patches.divert(threading.Thread.start, _start)
    patches.divert(ThreadPoolExecutor.submit, _submit)


def _start(original: Callable[..., None], thread: threading.Thread) -> None:
    if hold := blocking.acting():
        if not hold.importing:
            blocking.block("start a thread")
        watch.users_threads.add(thread)  # guarded for as long as it lives
    original(thread)


def _submit(
    original: Callable[..., Any], pool: ThreadPoolExecutor, task: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """A pool's task runs at once, as part of the handler, so `asyncio.to_thread` works and stays repeatable."""
    hold = watch.held()
    if not hold or hold.importing:
        return original(pool, task, *args, **kwargs)
    future: Future[Any] = Future()
    try:
        future.set_result(task(*args, **kwargs))
    except Exception as error:
        future.set_exception(error)
    return future
