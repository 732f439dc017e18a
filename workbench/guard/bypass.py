"""Marks what `wb` itself does from inside a step or a handler, so that the guard lets it through."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Mark(threading.local):
    ours = False


mark = _Mark()


@contextmanager
def bypass() -> Iterator[None]:
    """Nothing in this block is blocked, stubbed or pinned."""
    before, mark.ours = mark.ours, True
    try:
        yield
    finally:
        mark.ours = before
