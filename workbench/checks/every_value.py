"""Holding every stored event that a step changes to the rules on values, while the log is replayed."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from workbench.checks.judgement import JUDGING, Judgement, Purpose
from workbench.replay.hop_batches import HopsByStep
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer
from workbench.replay.tasks import Result
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

if TYPE_CHECKING:
    from workbench.checks.judge import Judge


class EveryValue(Observer[Judgement]):
    """Has each batch of hops judged."""

    def __init__(
        self, loop: Loop, chosen: Callable[[Step, Hop], bool] | None = None, purpose: Purpose = JUDGING
    ) -> None:
        """`chosen` picks the hops, if not all of them are written."""
        self._loop = loop
        self._chosen = chosen
        self._purpose = purpose
        steps = [step for step in loop.executor.chain.steps if purpose.steps is None or step.name in purpose.steps]
        self._steps = {step for step in steps if step.function}
        self._judge: Judge | None = None

    def on_hops(self, batch: HopsByStep) -> None:
        to_judge = {step: chosen for step, hops in batch.items() if (chosen := self._to_judge(step, hops))}
        if not to_judge:
            return
        with self._loop.guard.aside():
            if not self._judge:
                from workbench.checks.judge import Judge  # which is slow to import

                self._judge = Judge(self._loop, self._purpose)
            self._judge.judge(to_judge)

    def _to_judge(self, step: Step, hops: list[Hop]) -> list[Hop]:
        if step not in self._steps:
            return []
        if not self._chosen:
            return hops
        return [hop for hop in hops if self._chosen(step, hop)]

    def result(self) -> Judgement:
        return self._judge.judgement if self._judge else Judgement()


def add_to(judgement: Judgement, result: Result) -> None:
    """Add what `EveryValue` has found in a partition."""
    judgement.add(result.of(EveryValue))
