"""Lets the loader see each step and projection that an import makes, so that it can tell when one gets lost."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from workbench.findings import Place

_made: ContextVar[list[Any]] = ContextVar("made")


def announce(value: object) -> None:
    _made.get([]).append(value)


@contextmanager
def listening() -> Iterator[list[Any]]:
    made: list[Any] = []
    token = _made.set(made)
    try:
        yield made
    finally:
        _made.reset(token)


def caller(depth: int = 2) -> Place:
    frame = sys._getframe(depth)
    return Place(frame.f_code.co_filename, frame.f_lineno)
