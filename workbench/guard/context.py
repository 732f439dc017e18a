"""What the replay loop is doing right now, for the guard, the stubs and the clock to look at."""

from collections import Counter
from typing import Any, Protocol

from workbench.events import Event, Row
from workbench.findings import Fault


class CallLog(Protocol):
    def append(self, call: tuple[str, Any], /) -> None:
        """Takes a stub's name and the arguments."""


class GuardContext:
    """The loop only sets attributes here. Everything else is worked out when user code asks, which is rare."""

    __slots__ = ("calls", "event", "faults", "index", "log", "row")

    def __init__(self) -> None:
        self.row: Row | None = None  # the stored row; while None, only our own code runs and nothing is held back
        self.event: Event | None = None  # new for each handler's call; None while steps run
        self.index = 0  # of `event` in its upcast stream
        self.faults: list[Fault] = []  # recorded where they happen, since user code may swallow exceptions
        self.calls: Counter[str] = Counter()  # calls that a stub answered, by the stub's name
        self.log: CallLog | None = None  # hears of each such call
