"""Calling a step again in the same process. A counter gives two processes the same numbers, if few events reach it."""

from collections.abc import Iterator
from typing import Any

from workbench.checks.runner import Runner
from workbench.checks.values.batches import Batch
from workbench.json_values import codec
from workbench.projections.programs import program_of
from workbench.results.findings import Fault
from workbench.upcasting.faults import NOT_REPEATABLE
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step


def second_call_differs(step: Step) -> Fault:
    """Return the fault for a step that keeps state between calls, or reads local time."""
    message = f"{step.name} gives another output when it is called again, or in another time zone."
    return Fault(NOT_REPEATABLE, message, step.place)


def not_repeated(runner: Runner, batch: Batch) -> Iterator[Hop]:
    """Yield the hops for which a step gives something else now. This uses up the batch's payloads."""
    step = runner.step
    if program_of(step.function):  # which is too slow to ask for one event at a time
        return
    given = batch.payloads.given
    made = batch.payloads.made
    is_plain = step.action == "upcast" and not step.takes_context
    for owner, hop in enumerate(batch.hops):
        try:
            # The batch's payloads are quick to have, but a float of many digits or a forgotten value is not as it was.
            if is_plain and _result(runner, hop, [given[0][owner]]) == made[owner]:
                continue
            again = _result(runner, hop, runner.executor.arguments(step, hop))
        except Fault:  # the guard blocked something, which the first call has reported
            continue
        if not _has_parts(runner, again, hop):
            yield hop


def _result(runner: Runner, hop: Hop, arguments: list[Any]) -> Any:
    assert runner.step.function
    try:
        return runner.guard.call(hop.row, runner.step.function, *arguments)
    except Fault:
        raise
    except (Exception, SystemExit):  # whatever the step raises only now
        return None


def _has_parts(runner: Runner, result: Any, hop: Hop) -> bool:
    try:
        payloads = [payload for _, payload in result] if runner.step.action == "split" else [result]
        again = [codec.encode(runner.executor.chain.as_json(payload)) for payload in payloads]
    except (TypeError, ValueError):
        return False
    texts = [text for _, text in hop.parts]
    return again == texts or list(map(codec.canonical, again)) == list(map(codec.canonical, texts))
