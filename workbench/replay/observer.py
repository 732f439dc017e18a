"""What the replay loop tells its observers. Plans, digests, oracles and the census are all observers."""

from typing import Any, Generic, Literal, TypeVar

import msgspec

from workbench.events import Row
from workbench.projections.projection import Projection
from workbench.replay.hop_batches import HopsByStep
from workbench.replay.reader import StoredEvent
from workbench.results.findings import Fault
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

R = TypeVar("R")


class Change(msgspec.Struct, frozen=True, gc=False):
    """A stored event, and the rows that it becomes: none, one or several."""

    stored: StoredEvent
    rows: list[Row]
    # Steps change an event, and a repair or a `down` edits it. One that is accepted as bad is skipped, and stays.
    outcome: Literal["unchanged", "changed", "edited", "skipped"]


class StreamState(Stream):
    """A stream, and how far the loop has come in it."""

    __slots__ = ("id", "index", "read", "sequence", "set_aside")

    def __init__(self, executor: Executor, id: str) -> None:
        self.executor = executor
        self.earlier = None
        self.context = {}
        self.held = ()
        self.id = id
        self.defaulted = None
        self.read = self.index = 0  # how many events were stored, and how many the chain has delivered
        self.sequence: Any = None
        self.set_aside = False  # after a fault


class Observer(Generic[R]):
    """Hears of one partition's replay, and returns a result. Override what you need; each method may raise `Fault`."""

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        """Hear of each stored event, whatever becomes of it."""

    def on_hop(self, step: Step, hop: Hop) -> None:
        """Hear of a step's output. This runs among the steps, behind the guard."""

    def on_hops(self, batch: HopsByStep) -> None:
        """Hear of many hops at once, some time after they were made. This runs behind the guard too."""

    def on_call(self, stub: str, arguments: Any) -> None:
        """Hear of a call that a stub answered. This runs behind the guard too."""

    def on_event(self, row: Row, stream: StreamState) -> None:
        """Hear of an upcast event, once the handlers have had it."""

    def on_change(self, change: Change, stream: StreamState) -> None:
        """Hear what a stored event became."""

    def on_fault(self, fault: Fault, row: Row) -> None:
        """Hear of a fault, and the stored event that has it."""

    def on_set_aside(self, stored: StoredEvent, stream: StreamState) -> None:
        """Hear of a valid event that is not replayed, since its stream is set aside."""

    def on_state(self, projection: Projection, key: Any, state: Any) -> None:
        """Hear of a final state."""

    def on_stream_end(self, stream: StreamState) -> None:
        """Hear that a stream has ended, even one that was set aside."""

    def on_end(self) -> None:
        """Hear that the partition has ended, while the guard is still there."""

    def result(self) -> R:
        """Return what was found. It travels back from a worker, so it must pickle."""
        return None  # type: ignore[return-value]
