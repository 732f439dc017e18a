"""Asking programs in other languages for their steps' results in batches, ahead of the loop that uses them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from workbench.events import Row
from workbench.guard.context import GuardContext
from workbench.project import Project
from workbench.projections.programs import program_of
from workbench.replay.reader import StoredEvent, in_batches
from workbench.results.findings import Fault
from workbench.upcasting.executor import Executor, Node
from workbench.upcasting.steps import Step

if TYPE_CHECKING:
    from workbench.project.program_steps import ProgramSteps

_Ahead = tuple[Row, Node, Any]  # a stored row, and its payload on the way


def batching_programs(
    events: Iterator[StoredEvent], project: Project, executor: Executor, guard: GuardContext
) -> Iterator[StoredEvent]:
    """Return the same events. The loop runs and checks each step as ever, and finds a program's answer waiting."""
    if project.program_steps:
        return _through_upcaster(events, project.program_steps, Executor(executor.chain, executor.decode), guard)
    batched = set(filter(_takes_batches, executor.chain.steps))
    return _Lookahead(executor, guard, batched).over(events) if batched else events


def ask_also(project: Project, step: Step, rows: Iterable[Row]) -> None:
    """If a program runs a step, ask it about many rows at once. The answers that the loop waits for are kept."""
    if project.program_steps and program_of(step.function) is project.program_steps.upcaster.program:
        project.program_steps.upcaster.prepare(rows, keep=True)
    elif _takes_batches(step):
        step.function.prepare([project.decode(row.data) for row in rows], keep=True)  # type: ignore[union-attr]


def _takes_batches(step: Step) -> bool:
    return hasattr(step.function, "prepare") and step.action != "merge"


def _through_upcaster(
    events: Iterator[StoredEvent], steps: "ProgramSteps", executor: Executor, guard: GuardContext
) -> Iterator[StoredEvent]:
    """Production gives its upcaster every event, so the current ones go there too."""
    for batch in in_batches(events, lambda stored: stored.row):
        guard.row = batch[0].row
        steps.upcaster.prepare(stored.row for stored in batch if not stored.fault)
        confirmed = [_confirmed(stored, steps, executor) for stored in batch]
        guard.row = None
        yield from confirmed
    steps.upcaster.prepare([])


def _confirmed(stored: StoredEvent, steps: "ProgramSteps", executor: Executor) -> StoredEvent:
    """Return the event, with a fault if the program does otherwise than the chain will."""
    if stored.fault:
        return stored
    row = stored.row
    try:
        node = executor.node(row.type, row.version)
    except Fault:  # the loop will meet it again, and report it
        return stored
    if node.step and node.step.function:
        return stored
    try:
        steps.confirm(row, node.step)
    except Fault as fault:
        if _is_valid(node, row):  # or else that is the cause, which the loop reports
            return replace(stored, fault=fault)
    return stored


def _is_valid(node: Node, row: Row) -> bool:
    try:
        node.admit(row)
    except Fault:
        return False
    return True


class _Lookahead:
    def __init__(self, executor: Executor, guard: GuardContext, batched: set[Any]) -> None:
        chain = executor.chain
        self._executor = Executor(chain, executor.decode)
        self._guard = guard
        self._batched = batched
        self._on_the_way = {kind for kind in chain.catalog if not batched.isdisjoint(chain.steps_from(kind))}

    def over(self, events: Iterator[StoredEvent]) -> Iterator[StoredEvent]:
        for batch in in_batches(events, lambda stored: stored.row):
            self._ask_ahead(self._first_wave(batch))
            yield from batch

    def _first_wave(self, batch: list[StoredEvent]) -> list[_Ahead]:
        """List the events that will meet a program's step. The replay itself reports those that cannot be read."""
        wave: list[_Ahead] = []
        for row in (stored.row for stored in batch if not stored.fault):
            with suppress(Fault, ValueError, RecursionError):
                node = self._executor.node(row.type, row.version)
                if node.kind in self._on_the_way:
                    wave.append((row, node, node.admit(row)))
        return wave

    def _ask_ahead(self, wave: list[_Ahead]) -> None:
        """A step in Python before a program's runs twice, so its calls to stubs do not count here."""
        guard = self._guard
        calls = guard.calls.copy()
        listeners = guard.on_call
        guard.on_call = []
        while wave and not guard.faults:
            wave = list(self._advance(wave))
        guard.row = None
        guard.calls = calls
        guard.on_call = listeners

    def _advance(self, wave: list[_Ahead]) -> Iterator[_Ahead]:
        by_node: dict[Node, list[_Ahead]] = {}
        for each in wave:
            by_node.setdefault(each[1], []).append(each)
        for node, some in by_node.items():
            assert node.step
            if node.step in self._batched:
                self._guard.row = some[0][0]
                node.step.function.prepare([data for _, _, data in some])  # type: ignore[union-attr]
            following = self._executor.targets(node, node.step)[0] if node.function else None
            if node.function and following and following.kind in self._on_the_way:
                for row, _, data in some:
                    self._guard.row = row
                    try:
                        result = node.function(data)
                    except (Exception, SystemExit):  # the loop will meet it again, and report it
                        break
                    if not self._guard.faults:
                        yield row, following, result
