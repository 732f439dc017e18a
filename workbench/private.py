"""Temporary folders for copies of events. None outlasts the next run, however its own has ended."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MARKER = ".wb-private"  # made once the folder is locked, so that no run takes a new one for an abandoned one


@contextmanager
def private_folder() -> Iterator[str]:
    """Make a folder that only this user can enter, and remove it when the block ends."""
    _remove_abandoned()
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
