"""Tasks that need several workers on one machine, one after the other, to show what depends on a process."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

from workbench import system
from workbench.project import Project
from workbench.workers.pool import Workers


class Pools(NamedTuple):
    """Local pools. The first two have different hash seeds."""

    first: Workers
    second: Workers
    # Like the second, each in one of `other_time_zones`. Only steps run there, since a handler may use local time.
    abroad: tuple[Workers, ...]

    @classmethod
    def of(cls, project: Project, count: int | None, cwd: Path | None = None) -> "Pools":
        """Return pools of `count` workers. The steps alone are quick, so fewer workers will do abroad."""
        first, second = (Workers(project, count, {"PYTHONHASHSEED": seed}, cwd=cwd) for seed in "12")
        fewer = math.ceil(first.count / 4)
        environments = [{"PYTHONHASHSEED": "2", "TZ": zone} for zone in system.other_time_zones()]
        abroad = tuple(Workers(project, fewer, env, cwd=cwd, starts_early=False) for env in environments)
        return cls(first, second, abroad)


class Pairs(Workers):
    """A pool that calls `function(pools, task)` in threads here. Each thread keeps one process busy at a time."""

    def __init__(self, project: Project, pools: Pools) -> None:
        super().__init__(project, pools.first.count)
        self.pools = pools

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for pool in (self.pools.first, self.pools.second, *self.pools.abroad):
                stack.enter_context(pool)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._stack.close()  # which ends the threads' waiting
        self._threads.shutdown()

    def submit(self, function: Callable[[Any, Any], Any], task: Any, apart: bool = False) -> "Future[Any]":
        if self.count:
            return self._threads.submit(function, self.pools, task)
        done: Future[Any] = Future()
        done.set_result(function(self.pools, task))
        return done
