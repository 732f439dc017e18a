"""A limit on one call's processor time. A loop over a generated 2**53 would else take all time and memory."""

import gc
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from workbench.findings import Code

SECONDS = 3.0
STEP_TOO_SLOW = Code(
    "step-too-slow",
    f"A step took more than {SECONDS:g} seconds of processor time for one valid input.",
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
