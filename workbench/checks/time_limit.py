"""Limits on one call's processor time and memory. A loop over a generated 2**53 would else take all of both."""

import gc
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from workbench.findings import Code

SECONDS = 3.0
MEMORY = 256 << 20
STEP_TOO_SLOW = Code(
    "step-too-slow",
    f"A step took more than {SECONDS:g} seconds of processor time, or {MEMORY >> 20} MiB, for one valid input.",
    "Mend the loop, or bound the value that drives it, in the schema or with `assume`.",
)


class TimeLimitExceeded(BaseException):
    """A call took too long. It is not an `Exception`, so that a step's own `except` lets it pass."""


def _give_up(*_: object) -> NoReturn:
    raise TimeLimitExceeded


@contextmanager
def time_limit() -> Iterator[None]:
    """Interrupt the block after `SECONDS` of processor time, where signals allow that."""
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGVTALRM, _give_up)
    collecting = gc.isenabled()
    gc.disable()  # collecting the whole process's garbage is not the step's time
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
        if collecting:
            gc.enable()


@contextmanager
def memory_limit() -> Iterator[None]:
    """Have the block raise MemoryError once the process has grown by `MEMORY`. Only Linux can do that."""
    if sys.platform != "linux":
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (min(it for it in (used + MEMORY, *before) if it >= 0), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
