"""Gathering hops in batches, which are much quicker to look at than one hop at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

HopsByStep = dict[Step, list[Hop]]  # of stored events of one kind, with the steps in the order in which those met them
_StoredKind = tuple[str, Any]  # a type and a version

_BATCH_HOPS = 400  # more would not stay in the processor's cache once they are decoded
_WAITING_BYTES = 1 << 20


class HopBatches:
    """Each stored kind has batches of its own, so that what one step has made is just what the next was given."""

    def __init__(self, listeners: Sequence[Callable[[HopsByStep], None]]) -> None:
        self._listeners = listeners
        self._waiting: dict[_StoredKind, HopsByStep] = defaultdict(lambda: defaultdict(list))
        self._bytes_by_kind = defaultdict[_StoredKind, int](int)
        self._bytes = 0

    def add(self, step: Step, hop: Hop) -> None:
        """Keep a hop. If too many are waiting, hand those over first."""
        kind = hop.row.type, hop.row.version
        if self._bytes > _WAITING_BYTES:
            self.flush()
        elif len(self._waiting[kind][step]) >= _BATCH_HOPS:
            self._hand_over(kind)
        self._waiting[kind][step].append(hop)
        size = len(hop.given[0])
        self._bytes_by_kind[kind] += size
        self._bytes += size

    def flush(self) -> None:
        """Hand over all hops that are waiting."""
        for kind in list(self._waiting):
            self._hand_over(kind)

    def _hand_over(self, kind: _StoredKind) -> None:
        batch = self._waiting.pop(kind)
        self._bytes -= self._bytes_by_kind.pop(kind)
        for listener in self._listeners:
            listener(batch)
