"""Tracking the steps and projections that an import defines, so that the loader can report one that is unused."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from workbench.results.findings import Place

_defined: ContextVar[list[Any]] = ContextVar("defined")


def note_definition(value: object) -> None:
    """Add a new step or projection to the list of `track_definitions`, if one is open."""
    _defined.get([]).append(value)


@contextmanager
def track_definitions() -> Iterator[list[Any]]:
    """Yield a list that collects the steps and projections defined in the block."""
    defined: list[Any] = []
    token = _defined.set(defined)
    try:
        yield defined
    finally:
        _defined.reset(token)


def caller(depth: int = 2) -> Place:
    """Return the file and line from which the calling function was called."""
    frame = sys._getframe(depth)
    return Place(frame.f_code.co_filename, frame.f_lineno)
