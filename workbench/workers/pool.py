"""A pool of processes for user code.

Each is a new interpreter, with its own hash seed and none of our connections, and a crash fails only its own task.
The standard pools offer neither, and import the caller's main script again.
"""

import faulthandler
import gc
import json
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from workbench import system
from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.files.private import private_root
from workbench.guard import console
from workbench.privacy.printed import PrintedLines
from workbench.project import Project
from workbench.results.findings import Fault
from workbench.workers.progress import Progress

T = TypeVar("T")
R = TypeVar("R")
# A replay allocates many short-lived objects and few cycles. By default the collector would run every 700 allocations.
_START = (
    "import gc, json, sys; gc.set_threshold(50_000); sys.path[:] = json.loads(sys.argv[1]); "
    "from workbench.workers.pool import serve; serve()"
)


class WorkerDied(WorkbenchError):
    """A worker process ended before it returned its task's result."""


def default_count() -> int:
    """Return the default limit on workers. They start only when there are tasks for them."""
    return min(system.usable_cores(), 16)


class Workers:
    """A pool that calls `function(project, task)` in up to `count` processes, or in this one if `count` is 0."""

    def __init__(
        self,
        project: Project,
        count: int | None = None,
        env: Mapping[str, str] | None = None,
        path: list[str] | None = None,
        cwd: Path | None = None,
        only_reads: bool = False,
        starts_early: bool = True,
    ) -> None:
        """Workers that only read do not begin by importing the user's code, which may be broken."""
        self._imports = bool(project.config.app) or not only_reads
        self._starts_early = starts_early
        self.project = project
        self.count = default_count() if count is None else count
        self._env = {**os.environ, "PYTHONHASHSEED": "1", **(env or {})}
        self._path = [os.path.abspath(entry) for entry in (sys.path if path is None else path)]
        self._cwd = cwd
        self._threads = ThreadPoolExecutor(max(self.count, 1))
        self._extra_thread = ThreadPoolExecutor(1)
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        self._all: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self._closed = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self.count:
            self._env["TMPDIR"] = self._stack.enter_context(private_root())
        if self.count and self._starts_early:
            self._idle.put(self._start())  # it loads the project while the caller opens the store
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        for process in self._all:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        self._extra_thread.shutdown(cancel_futures=True)
        for process in self._all:
            with suppress(OSError), process:
                pass
        self._stack.close()

    def submit(self, function: Callable[[Project, T], R], task: T, apart: bool = False) -> "Future[R]":
        """Start a task, in an extra process if `apart`. The future raises the function's error, or `WorkerDied`."""
        if self.count:
            return (self._extra_thread if apart else self._threads).submit(self._call, function, task)
        done: Future[R] = Future()
        done.set_result(function(self.project, task))
        return done

    def futures(self, function: Callable[[Project, T], R], tasks: Iterable[T]) -> Iterator["Future[R]"]:
        """Yield a future for each task, in order. Only a few run ahead, so that results do not pile up."""
        pending: deque[Future[R]] = deque()
        for task in tasks:
            pending.append(self.submit(function, task))
            if len(pending) > 2 * self.count:
                yield pending.popleft()
        while pending:
            yield pending.popleft()

    def map(self, function: Callable[[Project, T], R], tasks: Iterable[T]) -> Iterator[R]:
        """Yield the result of each task, in order."""
        return (future.result() for future in self.futures(function, tasks))

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise WorkerDied("The run was stopped.")
            command = [sys.executable, "-P", "-c", _START, json.dumps(self._path), str(os.getpid())]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": self._cwd}
            pipes["stderr"] = console.for_workers()
            self._all.append(process := subprocess.Popen(command, env=self._env, **system.APART, **pipes))
        _send(process.stdin, (self.project.config, self._imports))
        return process

    def _call(self, function: Callable[[Project, T], R], task: T) -> R:
        try:
            process = self._idle.get_nowait()
        except queue.Empty:
            process = self._start()
        assert process.stdout
        try:
            _send(process.stdin, (function, task, self.project.lookup_file))
            error, result = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            ended_by = system.signal_that_ended(status)
            if ended_by == "SIGUSR2":  # from the guard's supervisor
                from workbench.guard.blocking import BLOCKED_EFFECT

                raise Fault(BLOCKED_EFFECT, "A library hung, waiting for a side effect that was blocked.") from None
            how = f"was ended by {ended_by}" if ended_by else f"exited with status {status}"
            raise WorkerDied(f"A worker process {how}.") from None
        self._idle.put(process)
        if error:
            raise error
        return result  # type: ignore[no-any-return]


def _send(pipe: Any, message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """Run a worker process: load the project, then answer tasks until standard input is closed."""
    requests = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what user code prints goes to standard error
    Progress.hidden = True
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[2])], daemon=True).start()
    with suppress(EOFError, BrokenPipeError), ExitStack() as stack:
        project, failure = _attempt(_load, *pickle.load(requests), stack)
        while True:
            request = pickle.load(requests)
            result, error = (None, failure) if failure else _attempt(_answer, project, *request)
            with suppress(OSError):  # a full disk under the log must not lose the result
                sys.stdout.flush()
            _send(answers, (error, result))
    os._exit(0)


def _load(config: Config, imports: bool, stack: ExitStack) -> Project:
    from workbench.guard.entry import confine, install_guard

    confine(os.environ["TMPDIR"])
    project = Project(config)
    console.screen(PrintedLines(project))
    faulthandler.enable(console.own_stderr())
    if imports:
        project.import_guarded()
    stack.enter_context(install_guard(config))
    gc.freeze()  # modules and schemas stay until the worker exits, so the collector need not scan them
    return project


def _answer(project: Project, function: Callable[[Project, T], R], task: T, lookup_file: str | None) -> R:
    if lookup_file:
        project.reference_data.use(lookup_file)
    return function(project, task)


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments), None
    except (WorkbenchError, Fault) as error:
        return None, error
    except BaseException as error:
        if isinstance(error, OSError):
            return None, WorkbenchError(f"A worker process failed: {error}.")
        # Any other message may quote a payload.
        trace = f"{type(error).__name__} in a worker:\n{''.join(traceback.format_tb(error.__traceback__))}"
        if isinstance(error, Exception):  # a bug of ours
            return None, RuntimeError(trace)
        print(trace, file=console.own_stderr(), flush=True)
        os._exit(1)


def _exit_with_parent(parent: int) -> None:
    system.wait_for_parent_to_end(parent)
    os._exit(1)
