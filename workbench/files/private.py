"""Temporary folders for copies of events. None outlasts the next run, however its own has ended."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from workbench import system

if TYPE_CHECKING:
    import filelock

private_sockets: WeakSet[object] = WeakSet()  # to private tables, where a driver in Python sends for a handler
_MARKER = ".wb-locked"  # made once the folder is locked, so that no run takes a new one for an abandoned one


class _Root:
    """The folder that holds all private folders of this process, for as long as it has any."""

    lock = threading.RLock()
    stack = ExitStack()
    path = ""
    users = 0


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
def private_until_exit() -> Iterator[str]:
    """Keep the root for a whole command, and then remove it with whatever is still in use."""
    with private_root() as root:
        try:
            yield root
        finally:
            _Root.stack.close()


@contextmanager
def private_folder() -> Iterator[str]:
    """Make a folder that only this user can enter, and remove it when the block ends."""
    with private_root() as root, tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as folder:
        yield folder


@contextmanager
def _locked_folder() -> Iterator[str]:
    folder = Path(tempfile.mkdtemp(prefix="wb-")).resolve()
    try:
        with _lock_of(folder):
            (folder / _MARKER).touch()
            yield str(folder)
    finally:
        _remove(folder)


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob("wb-*"):
        with suppress(OSError):  # it is another user's, or in use
            if (folder / _MARKER).exists() and not folder.is_symlink() and system.is_own(folder):
                with _lock_of(folder):
                    pass
                _remove(folder)


def _lock_of(folder: Path) -> "filelock.BaseFileLock":
    """The system lets go of the lock when its process dies."""
    import filelock

    return filelock.FileLock(folder / "lock", blocking=False, thread_local=False)


def _remove(folder: Path) -> None:
    """Windows keeps a file that is still open. Then the marker stays too, for the next run."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        (folder / _MARKER).touch()
