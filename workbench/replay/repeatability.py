"""Observers that find steps whose output depends on more than their input."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

from workbench.events import Kind
from workbench.json_values import codec
from workbench.replay.hop_batches import HopsByStep
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step


class HopId(NamedTuple):
    """A step, and the stored event that met it."""

    step: str
    stream_id: str
    position: int | None
    sequence: Any


class StepOutputs(Observer[Counter[str]]):
    """Adds up a checksum of all that each step gives. The sum is the same in whatever order the events come."""

    def __init__(self, loop: Loop) -> None:
        self._sums = Counter[str]()

    def on_hops(self, batch: HopsByStep) -> None:
        for step, hops in batch.items():
            # Squared, since two events that swap a value could else keep their sum.
            self._sums[step.name] += sum([_checksum(step, hop, hop.parts) ** 2 for hop in hops])

    def result(self) -> Counter[str]:
        return self._sums


class OutputsByEvent(Observer[dict[HopId, int]]):
    """Makes a checksum of the values that each step gives for each stored event, however those are spelt."""

    def __init__(self, loop: Loop) -> None:
        self._checksums = Counter[HopId]()

    def on_hop(self, step: Step, hop: Hop) -> None:
        row = hop.row
        by_value = [(kind, codec.canonical(text)) for kind, text in hop.parts]
        self._checksums[HopId(step.name, row.stream_id, row.position, row.sequence)] += _checksum(step, hop, by_value)

    def result(self) -> dict[HopId, int]:
        return self._checksums


def _checksum(step: Step, hop: Hop, parts: Sequence[tuple[Kind, bytes]]) -> int:
    checksum = (hop.row.position or hop.row.sequence or 0) & 0xFFFFFFFF
    for _, text in parts:
        checksum = crc32(text, checksum)
    if hop.metadata and step.takes_context:
        checksum = crc32(codec.canonical(hop.metadata), checksum)
    return checksum
