"""Turning the guard off for what `wb` itself does from inside a step or a handler."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _BypassState(threading.local):
    active = False


bypass_state = _BypassState()


@contextmanager
def bypass() -> Iterator[None]:
    """Run a block in which nothing is blocked, stubbed or pinned."""
    before = bypass_state.active
    bypass_state.active = True
    try:
        yield
    finally:
        bypass_state.active = before
