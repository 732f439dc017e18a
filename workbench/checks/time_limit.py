"""Limits on one call's processor time and memory. A loop over a generated 2**53 would else take all of both."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from workbench import system
from workbench.results.findings import Code

SECONDS = 3.0
MEMORY = 256 << 20
STEP_TOO_SLOW = Code(
    "step-too-slow",
    f"A step took more than {SECONDS:g} seconds of processor time, or {MEMORY >> 20} MiB, for one valid input.",
    "Mend the loop, or bound the value that drives it, in the schema or with `assume`.",
)


class TimeLimitExceeded(BaseException):
    """A call took too long. It is not an `Exception`, so that a step's own `except` lets it pass."""


@contextmanager
def time_limit() -> Iterator[None]:
    """Interrupt the block after `SECONDS` of processor time."""
    collecting = gc.isenabled()
    gc.disable()  # collecting the whole process's garbage is not the step's time
    try:
        with system.raising_after(SECONDS, TimeLimitExceeded):
            yield
    finally:
        if collecting:
            gc.enable()


def memory_limit() -> AbstractContextManager[None]:
    """Have the block raise MemoryError once the process has grown by `MEMORY`, where the system can."""
    return system.growing_at_most(MEMORY)
