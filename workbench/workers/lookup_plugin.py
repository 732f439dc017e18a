"""Bringing the reference data to a Dask worker."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin

from workbench.files.private import private_folder


class LookupFile(WorkerPlugin):  # type: ignore[misc]
    """Travels with the file's content, and then keeps only the file."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def setup(self, worker: Any) -> None:
        """Write the file into a private folder."""
        self._stack = ExitStack()
        self.file = f"{self._stack.enter_context(private_folder())}/lookups.db"
        Path(self.file).write_bytes(self._content)
        self._content = b""

    def teardown(self, worker: Any) -> None:
        """Remove the file."""
        self._stack.close()
