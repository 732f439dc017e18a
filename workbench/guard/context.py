"""The row and the event that user code is working on, which blocking, stubs, the clock and randomness read."""

from collections import Counter
from typing import Any, Protocol

from workbench.events import Event, Row
from workbench.findings import Fault


class CallLog(Protocol):
    """A receiver of stubbed calls, such as a list."""

    def append(self, call: tuple[str, Any], /) -> None:
        """Record a stub's name and the call's arguments."""


class GuardContext:
    """The state that the replay loop shares with the guard. Plain attributes keep the cost per event low."""

    __slots__ = ("calls", "event", "faults", "index", "log", "row")

    def __init__(self) -> None:
        self.row: Row | None = None  # the stored row; while None, only our own code runs and nothing is blocked
        self.event: Event | None = None  # new for each handler's call; None while steps run
        self.index = 0  # of `event` in its upcast stream
        self.faults: list[Fault] = []  # recorded where they happen, since user code may swallow exceptions
        self.calls: Counter[str] = Counter()  # calls that a stub answered, by the stub's name
        self.log: CallLog | None = None  # receives each such call
