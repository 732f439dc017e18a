"""Reading CSV as spreadsheets save it, for logs and oracles."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.json_values.codec import MAX_PAYLOAD_BYTES
from workbench.settings import CsvSettings
from workbench.text_files import numbered_lines

_TITLE_LINES = 100
_SPACES = " \u00a0\u202f'\u2019"


def is_csv(name: str) -> bool:
    """Tell whether a file's name says that it is CSV."""
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


class CsvFile:
    """The header is the first line that `is_header` takes, and shows the separator. Titles may stand above it."""

    def __init__(self, path: Path, settings: CsvSettings, is_header: Callable[[list[str]], object]) -> None:
        self.path, self.settings, self.header = path, settings, list[str]()
        csv.field_size_limit(MAX_PAYLOAD_BYTES)  # a cell may hold a whole payload or state
        for self._header_line, line in islice(self._lines(), _TITLE_LINES):  # noqa: B020
            for self.separator in settings.separator or ",;\t|":
                cells = csv.reader([line.replace("\0", "\ufffd")], delimiter=self.separator, skipinitialspace=True)
                if is_header(header := [cell.strip() for cell in next(cells, [])]):
                    self.header = header
                    self._padded = f"{self.separator} " in line  # or else a cell's leading space is data
                    return

    def _lines(self) -> Iterator[tuple[int, str]]:
        return numbered_lines(self.path, keep_blank=True, encoding=self.settings.encoding or "")

    def records(self) -> Iterator[tuple[int, dict[str, str], str]]:
        """Yield the number of each row's last line, its cells by column, and its text. Empty rows are left out."""
        header, read = self.header, list[tuple[int, str]]()
        if len({*header} - {""}) < len(header) - header.count(""):
            raise WorkbenchError(f"{self.path}: two columns have the same name.")

        def texts() -> Iterator[str]:
            for numbered in islice(self._lines(), self._header_line, None):
                read.append(numbered)
                yield numbered[1]

        try:
            for cells in csv.reader(texts(), delimiter=self.separator, skipinitialspace=self._padded, strict=True):
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise WorkbenchError(f"{self.path}:{read[-1][0]}: the row has more cells than the header.")
                if any(cell.strip() for cell in cells) and [it.strip() for it in cells] != header:
                    cells += [""] * (len(header) - len(cells))
                    record = {name: cell for name, cell in zip(header, cells, strict=False) if name}
                    yield read[-1][0], record, "".join(line for _, line in read)
                read.clear()
        except csv.Error as error:
            raise WorkbenchError(f"{self.path}:{read[0][0]}: this is not valid CSV: {error}.") from None


def plain_number(cell: str, decimal: str) -> str | None:
    """Return a number as JSON writes it, given its decimal mark. Returns None for any other cell, such as 007."""
    groups = _SPACES + ("." if decimal == "," else ",")
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+"
    found = re.fullmatch(rf"([-\u2212]?)({whole})(?:[{decimal}]([0-9]+))?([eE][-+][0-9]{{1,3}})?", cell.strip())
    if not found:
        return None
    return f"{'-' * bool(found[1])}{re.sub('[^0-9]', '', found[2])}{f'.{found[3]}' if found[3] else ''}{found[4] or ''}"
