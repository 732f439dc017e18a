"""Pinning the clock: in a handler, the current time is the event's time."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from workbench.guard.user_code import add_fault, pinning_context
from workbench.results.findings import Code

CLOCK_IN_STEP = Code(
    "clock-in-step",
    "A step reads the clock. Nothing pins it in production, so a stored event would differ at each reading.",
    "Use `context.event.recorded_at`, or a constant.",
)
NO_EVENT_TIME = Code(
    "no-event-time",
    "A handler reads the clock, or a recording whose answer changed over time, for an event that has no time.",
    "Name the column that holds the time as `recorded_at` under [layout], or take the time from the payload.",
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@contextmanager
def pin_clock() -> Iterator[None]:
    """Make the clock return the event's time in a handler, and record a fault when a step reads it."""
    time_machine = import_time_machine()
    real = time_machine.escape_hatch.time.time_ns

    def time_ns() -> int:
        if context := pinning_context():
            if context.event is None:
                add_fault(context, CLOCK_IN_STEP, "A step reads the clock.")
            elif context.event.recorded_at is None:
                add_fault(context, NO_EVENT_TIME, "A handler reads the clock, and the event has no time.")
                return 0  # the same on every run, so that this stays the only finding
            else:
                return (context.event.recorded_at - _EPOCH) // _MICROSECOND * 1000
        return int(real())

    with time_machine.travel(0, tick=False) as travel:
        travel.time_ns = time_ns  # computing it on demand costs nothing per event, unlike `move_to`
        yield


def import_time_machine() -> Any:
    """Import `time_machine` without letting it import pytest, which takes a third of a second."""
    if "pytest" in sys.modules:
        return importlib.import_module("time_machine")
    sys.modules["pytest"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("time_machine")
    finally:
        del sys.modules["pytest"]
