"""Observers that find steps whose output depends on more than their input."""

from collections import Counter
from typing import Any
from zlib import crc32

from workbench.findings import Fault
from workbench.json_values import codec
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer
from workbench.upcasting.executor import Hop
from workbench.upcasting.faults import NOT_REPEATABLE


class RequireRepeatable(Observer[None]):
    """Calls each step a second time. A counter gives two processes the same numbers, even if few events reach it."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._decode = loop.executor.decode
        self._has_models = bool(loop.executor.chain.serialized)
        self._calls_stubs = False

    def on_call(self, stub: str, arguments: Any) -> None:
        self._calls_stubs |= self._loop.guard.event is None  # such calls are counted, and may be answered in turn

    def on_hop(self, hop: Hop) -> None:
        step = hop.step
        if not step.function or step.takes_context or self._calls_stubs:
            return
        try:
            result = step.function(*map(self._decode, hop.given))
            is_same = self._has_same_text(hop, result) or self._has_same_values(hop, result)
        except Exception:  # whatever the step raises only now
            is_same = False
        if not is_same:
            raise Fault(NOT_REPEATABLE, f"{step.name} gives another output when it is called again.", step.place)

    def _has_same_text(self, hop: Hop, result: Any) -> bool:
        if hop.step.action == "split" or self._has_models:
            return False
        return codec.encode(result) == hop.parts[0][1]

    def _has_same_values(self, hop: Hop, result: Any) -> bool:
        payloads = [payload for _, payload in result] if hop.step.action == "split" else [result]
        again = [codec.encode(self._loop.executor.chain.as_json(payload)) for payload in payloads]
        return list(map(codec.canonical, again)) == [codec.canonical(text) for _, text, _ in hop.parts]


class StepOutputs(Observer[Counter[str]]):
    """Adds up a checksum of all that each step gives. The sum is the same in whatever order the events come."""

    def __init__(self, loop: Loop, exact: bool = True) -> None:
        """With `exact`, outputs count byte for byte, which is quicker. Else only their values count."""
        self._exact = exact
        self._sums: dict[Any, int] = dict.fromkeys(loop.executor.chain.steps, 0)

    def on_hop(self, hop: Hop) -> None:
        stored = hop.stream.stored
        checksum = (stored.position or stored.sequence or 0) & 0xFFFFFFFF
        for _, text, _ in hop.parts:
            checksum = crc32(text if self._exact else codec.canonical(text), checksum)
        if stored.metadata and hop.step.takes_context:
            checksum = crc32(codec.canonical(stored.metadata), checksum)
        # Squared, since two events that swap a value could else keep their sum.
        self._sums[hop.step] += checksum * checksum

    def result(self) -> Counter[str]:
        return Counter({step.name: total for step, total in self._sums.items() if total})
