"""Passing any number of items to another process, or to a later stage, through a private file."""

import os
import pickle
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, TypeVar

from workbench.files.private import private_folder
from workbench.project import Project

T = TypeVar("T")
_HELD_AT_ONCE = 200


def spool_folder(project: Project, is_local: bool = True) -> AbstractContextManager[str | None]:
    """Make a folder for spools. What was decrypted never reaches a disk, and a cluster does not share ours."""
    if project.holds_secrets or not is_local:
        return nullcontext()
    return private_folder()


class Spool(Generic[T]):
    """Items in the order in which they were added. Without a folder, all stay in memory."""

    def __init__(self, folder: str | None) -> None:
        self._file = os.path.join(folder, secrets.token_hex(8)) if folder else None
        self._batches_in_file = 0
        self._held: list[T] = []
        self._count = 0

    def add(self, item: T) -> None:
        """Add an item."""
        self._held.append(item)
        self._count += 1
        if self._file and len(self._held) >= _HELD_AT_ONCE:
            with open(self._file, "ab") as file:
                pickle.dump(self._held, file)
            self._batches_in_file += 1
            self._held = []

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        if self._file and self._batches_in_file:
            with open(self._file, "rb") as file:
                for _ in range(self._batches_in_file):
                    yield from pickle.load(file)
        yield from self._held
