"""The row and the event that user code is working on, which blocking, stubs, the clock and randomness read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from workbench.events import Event, Row
from workbench.results.findings import Fault

T = TypeVar("T")


class GuardContext:
    """The state that the replay loop shares with the guard. Plain attributes keep the cost per event low."""

    __slots__ = (
        "calls",
        "denied",
        "event",
        "faults",
        "index",
        "is_experiment",
        "on_call",
        "read_stream",
        "row",
        "show_values",
    )

    def __init__(self) -> None:
        self.row: Row | None = None  # the stored row; while None, only our own code runs and nothing is blocked
        self.event: Event | None = None  # new for each handler's call; None while steps run
        self.index = 0  # of `event` in its upcast stream
        self.faults: list[Fault] = []  # recorded where they happen, since user code may swallow exceptions
        self.denied: list[Fault] = []  # what a library was refused on import. It counts only if the import fails
        self.calls: Counter[str] = Counter()  # calls that a stub answered, by the stub's name
        self.on_call: list[Callable[[str, Any], None]] = []  # each gets the stub's name and the call's arguments
        # For what user code prints.
        self.is_experiment = False  # in an experiment, nothing that is printed is shown
        self.show_values = False
        self.read_stream: Callable[[str], Iterable[Row]] | None = None  # where the code sees only one stream at a time

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Interrupt a replay for experiments with the user's code, whose calls and faults are not the replay's."""
        before = self.row, self.event, self.faults[:], self.calls.copy(), self.on_call
        was_experiment = self.is_experiment
        self.is_experiment = True
        self.row = self.event = None
        self.faults.clear()
        self.on_call = []
        try:
            yield
        finally:
            self.row, self.event, self.faults[:], self.calls, self.on_call = before
            self.is_experiment = was_experiment

    def call(self, row: Row, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that runs user code for a row. What the guard blocked is raised as a `Fault`."""
        try:
            self.row = row
            return function(*arguments)
        finally:
            self.row = None
            if self.faults:
                blocked = self.faults[0]
                self.faults.clear()
                raise blocked
