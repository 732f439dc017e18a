"""Temporary folders for copies of events. None outlasts the next run, however its own has ended."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

private_sockets: WeakSet[object] = WeakSet()  # to private tables, where a driver in Python sends for a handler
_MARKER = ".wb-private"  # made once the folder is locked, so that no run takes a new one for an abandoned one


class _Root:
    """The folder that holds all private folders of this process, for as long as it has any."""

    lock, stack, path, users = threading.Lock(), ExitStack(), "", 0


@contextmanager
def private_root() -> Iterator[str]:
    """Keep the root for a block. Workers may write anywhere in it."""
    with _Root.lock:
        if not _Root.users:
            _remove_abandoned()
            _Root.path = _Root.stack.enter_context(_locked_folder())
        _Root.users += 1
    try:
        yield _Root.path
    finally:
        with _Root.lock:
            _Root.users -= 1
            if not _Root.users:
                _Root.stack.close()


@contextmanager
def private_folder() -> Iterator[str]:
    """Make a folder that only this user can enter, and remove it when the block ends."""
    with private_root() as root, tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as folder:
        yield folder


@contextmanager
def _locked_folder() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="wb-", ignore_cleanup_errors=True) as folder, _locked(Path(folder)):
        Path(folder, _MARKER).touch()
        yield folder


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob("wb-*"):
        with suppress(OSError):  # it is another user's, or in use
            if (folder / _MARKER).exists() and not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                with _locked(folder, wait=False):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """The system lets go of the lock when its process dies."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
