"""Holding every stored event that a step changes to the rules on values, while the log is replayed."""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from workbench.checks.judgement import JUDGING, HopsByStep, Judgement, Purpose
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer
from workbench.replay.stored_hops import StoredHop
from workbench.replay.tasks import Result
from workbench.upcasting.executor import Hop

if TYPE_CHECKING:
    from workbench.checks.judge import Judge

_BATCH_HOPS = 200  # more would not stay in the processor's cache once they are decoded
_BATCH_BYTES = 1 << 20


class EveryValue(Observer[Judgement]):
    """Gathers each step's hops in batches, and has those judged.

    Each stored kind has batches of its own, so that what one step has made is just what the next was given.
    """

    def __init__(self, loop: Loop, chosen: Callable[[Hop], bool] | None = None, purpose: Purpose = JUDGING) -> None:
        """`chosen` picks the hops, if not all of them are written."""
        self._loop = loop
        self._chosen = chosen
        self._purpose = purpose
        steps = [step for step in loop.executor.chain.steps if purpose.steps is None or step.name in purpose.steps]
        self._steps = {step for step in steps if step.function}
        self._waiting: dict[tuple[str, object], HopsByStep] = defaultdict(lambda: defaultdict(list))
        self._bytes = 0
        self._judge: Judge | None = None

    def on_hop(self, hop: Hop) -> None:
        step = hop.step
        if step not in self._steps or (self._chosen and not self._chosen(hop)):
            return
        kind = hop.stored.type, hop.stored.version
        if self._bytes > _BATCH_BYTES:
            self.on_end()
        elif len(self._waiting[kind][step]) >= _BATCH_HOPS:
            self._judge_kind(kind)
        self._waiting[kind][step].append(StoredHop.of(hop))
        self._bytes += len(hop.given[0])

    def on_end(self) -> None:
        for kind in list(self._waiting):
            self._judge_kind(kind)

    def _judge_kind(self, kind: tuple[str, object]) -> None:
        hops_by_step = self._waiting.pop(kind)
        self._bytes -= sum(len(hop.given[0]) for hops in hops_by_step.values() for hop in hops)
        with self._loop.guard.aside():
            if not self._judge:
                from workbench.checks.judge import Judge  # which is slow to import

                self._judge = Judge(self._loop, self._purpose)
            self._judge.judge(hops_by_step)

    def result(self) -> Judgement:
        return self._judge.judgement if self._judge else Judgement()


def add_to(judgement: Judgement, result: Result) -> None:
    """Add what `EveryValue` has found in a partition."""
    judgement.add(result.of(EveryValue))
