"""Standard output and standard error while user code runs. What that code prints may hold any value of an event."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from types import CodeType
from typing import Any, NamedTuple, TextIO

from workbench.guard.bypass import bypass
from workbench.guard.context import GuardContext
from workbench.guard.patching import Patches
from workbench.guard.user_code import callers, scopes
from workbench.results.shown import ShownText

Redact = Callable[[str, list[tuple[CodeType, int]], GuardContext], ShownText]  # a line, and the calls that wrote it


class _Console(io.TextIOBase):
    """Stands in for both streams, and passes each line through the gate."""

    encoding = "utf-8"

    def __init__(self, redact: Redact, stderr: TextIO) -> None:
        self._redact = redact
        self._stderr = stderr
        self._unfinished = ""  # a word that is written in pieces must be judged whole
        self.buffer = _Bytes(self)

    def write(self, text: str) -> int:
        if scopes and scopes[-1].importing:  # there is no event yet
            return self._stderr.write(text)
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        self._show(lines)
        return len(text)

    def finish_line(self) -> None:
        lines = [self._unfinished] if self._unfinished else []
        self._unfinished = ""
        self._show(lines)

    def _show(self, lines: list[str]) -> None:
        context = scopes[-1].context if scopes else GuardContext()
        if not lines or context.is_experiment:
            return
        calls = [(frame.f_code, frame.f_lasti) for frame in callers()]
        with bypass():
            for line in lines:
                print(self._redact(line, calls, context), file=self._stderr)

    def fileno(self) -> int:
        return 2

    def close(self) -> None:
        """A library may close what it has wrapped."""


class _Bytes(io.RawIOBase):
    def __init__(self, console: _Console) -> None:
        self._console = console

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._console.write(bytes(data).decode(errors="replace"))
        return len(data)

    def close(self) -> None:
        """A library may close what it has wrapped."""


class _Screened(NamedTuple):
    console: _Console
    stderr: TextIO  # the real one, on a descriptor of its own
    null: int


_screened: list[_Screened] = []  # at most one. A user's own process, such as pytest's, has none


def screen(redact: Redact) -> None:
    """From now on, have all that user code prints in this process pass through `redact`."""
    stderr = os.fdopen(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")
    _screened[:] = [_Screened(_Console(redact, stderr), stderr, os.open(os.devnull, os.O_WRONLY))]


def own_stderr() -> TextIO:
    """Return the standard error for what `wb` itself has to say."""
    return _screened[0].stderr if _screened else sys.stderr


def for_workers() -> int | None:
    """Return the descriptor for a worker's standard error, or None if the worker can inherit ours."""
    return _screened[0].stderr.fileno() if _screened else None


@contextmanager
def redirecting_streams() -> Iterator[None]:
    """Send what Python code prints to standard error, since standard output is the report's."""
    if not _screened:
        with redirect_stdout(sys.stderr):
            yield
        return
    console = _screened[0].console
    with Patches() as patches:
        for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
            patches.set(sys, name, console)
        try:
            yield
        finally:
            console.finish_line()


@contextmanager
def dropping_descriptors() -> Iterator[None]:
    """Drop what is written below Python's streams, as by C code. No gate can see that."""
    if not _screened:
        yield
        return
    with ExitStack() as stack:
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(_screened[0].null, descriptor)
        yield
