"""The CSV file of `--changes`."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from workbench.files.modes import open_privately
from workbench.json_values import codec
from workbench.results.shown import ShownDifference

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class ChangesFile:
    """Has a line for each field that changed."""

    def __init__(self, file: TextIO, aliases: Mapping[str, str]) -> None:
        self._writer = csv.writer(file)
        self._aliases = aliases
        self._writer.writerow(["projection", "key", "field", "before", "after"])

    def add_differences(self, projection: str, key: str, differences: list[ShownDifference]) -> None:
        """Write how a state has changed."""
        for difference in differences:
            self._write(projection, key, difference["path"], difference["left"], difference["right"])

    def add_key(self, projection: str, key: str, remark: str = "") -> None:
        """Write that something has changed for a key."""
        self._write(projection, key, remark, "", "")

    def _write(self, projection: str, key: str, *cells: object) -> None:
        self._writer.writerow(map(_inert, (projection, self._aliases.get(key, key), *cells)))


@contextmanager
def changes_file(path: Path | None, aliases: Mapping[str, str]) -> Iterator[ChangesFile | None]:
    """Open the file, if one was asked for. `aliases` stand in for the keys that are personal."""
    if path is None:
        yield None
        return
    with open(path, "w", encoding="utf-8", newline="", opener=open_privately) as file:
        yield ChangesFile(file, aliases)


def _inert(value: object) -> str:
    """Return a cell that a spreadsheet does not run, and that sends no escape sequence to a terminal."""
    if not isinstance(value, str):
        return codec.encode(value).decode()
    text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], value)
    looks_like_a_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if looks_like_a_formula else text
