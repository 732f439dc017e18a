"""What a worker does with one partition. Only counts, findings and the observers' results travel back."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from workbench.project import Project
from workbench.replay.loop import Loop, ReplayStats
from workbench.replay.observer import Observer
from workbench.replay.reader import Reader
from workbench.stores.source import Partition, StoreRef
from workbench.upcasting.chain import Chain, Scope
from workbench.upcasting.executor import Executor

R = TypeVar("R")
MakeObserver = Callable[[Loop], Observer[Any]]  # a class, or a `functools.partial` of one


class Replay(msgspec.Struct, frozen=True, kw_only=True):
    """How to replay a store: with which projections and steps, and who observes it."""

    observers: tuple[MakeObserver, ...] = ()
    projections: tuple[str, ...] | None = None  # None: all
    scope: Scope | None = None
    new_keys: Any = None  # of a rehearsal
    show_values: bool = False
    trusting: bool = False  # see `Executor`
    only_reads: bool = False  # then observers hear only `on_read`, and no code of the user's is imported
    every_crash: bool = False  # also a SQL handler's on some streams, for a caller that compares two replays' findings


class Task(msgspec.Struct, frozen=True):
    """One partition's share of a replay. One in the log's order runs the projections that have keys of their own."""

    store: StoreRef
    partition: Partition
    replay: Replay

    def observed_by(self, *observers: MakeObserver) -> "Task":
        """Return the same task with other observers."""
        return Task(self.store, self.partition, msgspec.structs.replace(self.replay, observers=observers))


class Result(msgspec.Struct):
    """What a task has found."""

    stats: ReplayStats
    observed: dict[type, Any] = {}

    def of(self, observer: type[Observer[R]]) -> R:
        """Return an observer's result."""
        return self.observed[observer]  # type: ignore[no-any-return]


def run_task(project: Project, task: Task) -> Result:
    """Replay one partition."""
    replay = task.replay
    partition = task.partition
    chain = Chain(project.catalog, []) if replay.only_reads else project.chain
    projections = [
        each
        for each in (() if replay.only_reads else project.projections)
        if bool(each.key) == partition.log_order and (replay.projections is None or each.name in replay.projections)
    ]
    with task.store.open() as source:
        executor = Executor(chain, project.decode, replay.scope, replay.trusting)
        loop = Loop(Reader(project, source, replay.new_keys), partition, executor, projections, replay.show_values)
        if replay.every_crash:
            loop.excuses_sql = False
        observers = [make(loop) for make in replay.observers]
        stats = loop.scan(*observers) if replay.only_reads else loop.run(*observers)
        observed = {type(observer): observer.result() for observer in observers}
        return Result(stats, observed)
