"""Gathering hops in batches, which are much quicker to look at than one hop at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

HopsByStep = dict[Step, list[Hop]]  # of stored events of one kind, with the steps in the order in which those met them

_BATCH_HOPS = 200  # more would not stay in the processor's cache once they are decoded
_WAITING_BYTES = 1 << 20


class HopBatches:
    """Each stored kind has batches of its own, so that what one step has made is just what the next was given."""

    def __init__(self, listeners: Sequence[Callable[[HopsByStep], None]]) -> None:
        self._listeners = listeners
        self._waiting: dict[tuple[str, Any], HopsByStep] = defaultdict(lambda: defaultdict(list))
        self._bytes = 0

    def add(self, step: Step, hop: Hop) -> None:
        """Keep a hop. If too many are waiting, hand those over first."""
        kind = hop.row.type, hop.row.version
        if self._bytes > _WAITING_BYTES:
            self.flush()
        elif len(self._waiting[kind][step]) >= _BATCH_HOPS:
            self._hand_over(kind)
        self._waiting[kind][step].append(hop)
        self._bytes += len(hop.given[0])

    def flush(self) -> None:
        """Hand over all hops that are waiting."""
        for kind in list(self._waiting):
            self._hand_over(kind)

    def _hand_over(self, kind: tuple[str, Any]) -> None:
        batch = self._waiting.pop(kind)
        self._bytes -= sum([len(hop.given[0]) for hops in batch.values() for hop in hops])
        for listener in self._listeners:
            listener(batch)
