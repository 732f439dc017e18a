"""Tasks that need two workers on one machine, with different hash seeds, one after the other."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Self

from workbench.project import Project
from workbench.workers.pool import Workers

Pools = tuple[Workers, Workers]


class Pairs(Workers):
    """A pool that calls `function(pools, task)` in threads here. Each thread keeps one process busy at a time."""

    def __init__(self, project: Project, pools: Pools) -> None:
        super().__init__(project, pools[0].count)
        self.pools = pools

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for pool in self.pools:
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
