"""An observer that finds steps whose output depends on more than their input."""

from collections import Counter
from typing import Any
from zlib import crc32

from workbench.json_values import codec
from workbench.replay.hop_batches import HopsByStep
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer


class StepOutputs(Observer[Counter[str]]):
    """Adds up a checksum of all that each step gives. The sum is the same in whatever order the events come."""

    def __init__(self, loop: Loop, exact: bool = True) -> None:
        """With `exact`, outputs count byte for byte, which is quicker. Else only their values count."""
        self._exact = exact
        self._sums: dict[Any, int] = dict.fromkeys(loop.executor.chain.steps, 0)

    def on_hops(self, batch: HopsByStep) -> None:
        for step, hops in batch.items():
            total = 0
            for hop in hops:
                checksum = (hop.row.position or hop.row.sequence or 0) & 0xFFFFFFFF
                for _, text in hop.parts:
                    checksum = crc32(text if self._exact else codec.canonical(text), checksum)
                if hop.metadata and step.takes_context:
                    checksum = crc32(codec.canonical(hop.metadata), checksum)
                total += checksum * checksum  # squared, since two events that swap a value could else keep their sum
            self._sums[step] += total

    def result(self) -> Counter[str]:
        return Counter({step.name: total for step, total in self._sums.items() if total})
