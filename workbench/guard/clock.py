"""In a handler, the clock reads the event's time."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from workbench.findings import Code
from workbench.guard import watch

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
def pinned() -> Iterator[None]:
    time_machine = import_time_machine()
    real = time_machine.escape_hatch.time.time_ns

    def time_ns() -> int:
        if scene := watch.asking_scene():
            if scene.event is None:
                watch.report(scene, CLOCK_IN_STEP, "A step reads the clock.")
            elif scene.event.recorded_at is None:
                watch.report(scene, NO_EVENT_TIME, "A handler reads the clock, and the event has no time.")
                return 0  # the same on every run, so that this stays the only finding
            else:
                return (scene.event.recorded_at - _EPOCH) // _MICROSECOND * 1000
        return int(real())

    with time_machine.travel(0, tick=False) as traveller:
        traveller.time_ns = time_ns  # answering when asked costs nothing per event, unlike `move_to`
        yield


def import_time_machine() -> Any:
    """Without pytest, which it imports for a fixture wherever that is installed, at a third of a second."""
    if "pytest" in sys.modules:
        return importlib.import_module("time_machine")
    sys.modules["pytest"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("time_machine")
    finally:
        del sys.modules["pytest"]
