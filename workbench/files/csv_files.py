"""Reading CSV as spreadsheets save it, for logs and oracles."""

import csv
import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files.text_files import numbered_lines
from workbench.json_values.codec import MAX_PAYLOAD_BYTES
from workbench.settings import CsvSettings

_TITLE_LINES = 100
_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+][0-9]{1,3})?").fullmatch
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}").fullmatch
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})([T ].*)?").fullmatch
_SPACES = " \u00a0\u202f'\u2019"


def is_csv(name: str) -> bool:
    """Tell whether a file's name says that it is CSV."""
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


class CsvFile:
    """The header is the first line that `is_header` takes, and shows the separator. Titles may stand above it."""

    def __init__(self, path: Path, settings: CsvSettings, is_header: Callable[[list[str]], object]) -> None:
        self.path = path
        self.settings = settings
        self.header = list[str]()
        csv.field_size_limit(MAX_PAYLOAD_BYTES)  # a cell may hold a whole payload or state
        for self._header_line, line in islice(self._lines(), _TITLE_LINES):  # noqa: B020
            for self.separator in settings.separator or ",;\t|":
                cells = csv.reader([line.replace("\0", "\ufffd")], delimiter=self.separator, skipinitialspace=True)
                header = [cell.strip() for cell in next(cells, [])]
                if is_header(header):
                    self.header = header
                    self._padded = f"{self.separator} " in line  # or else a cell's leading space is data
                    return

    def _lines(self) -> Iterator[tuple[int, str]]:
        return numbered_lines(self.path, keep_blank=True, encoding=self.settings.encoding or "")

    def _column_names(self, unnamed: bool) -> list[str]:
        names = self.header
        if unnamed:
            names = [name or f"column {number}" for number, name in enumerate(names, 1)]
        given = [name for name in names if name]
        if len(set(given)) < len(given):
            raise WorkbenchError(f"{self.path}: two columns have the same name.")
        return names

    def records(self, unnamed: bool = False) -> Iterator[tuple[int, dict[str, str], str]]:
        """Yield the number of each row's last line, its cells by column, and its text. Empty rows are left out.

        With `unnamed`, a column without a name is kept, as `column 4`.
        """
        header = self.header
        names = self._column_names(unnamed)
        read: list[tuple[int, str]] = []  # the lines of the current row

        def texts() -> Iterator[str]:
            for numbered in islice(self._lines(), self._header_line, None):
                read.append(numbered)
                yield numbered[1]

        try:
            for cells in csv.reader(texts(), delimiter=self.separator, skipinitialspace=self._padded, strict=True):
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise WorkbenchError(f"{self.path}:{read[-1][0]}: the row has more cells than the header.")
                if any(cell.strip() for cell in cells) and [cell.strip() for cell in cells] != header:
                    cells += [""] * (len(header) - len(cells))
                    record = {name: cell for name, cell in zip(names, cells, strict=False) if name}
                    yield read[-1][0], record, "".join(line for _, line in read)
                read.clear()
        except csv.Error as error:
            raise WorkbenchError(f"{self.path}:{read[0][0]}: this is not valid CSV: {error}.") from None


class ColumnTypes:
    """Learns from a file's cells which columns hold numbers or truth values."""

    def __init__(self, file: CsvFile) -> None:
        self._file = file
        self._decimal = file.settings.decimal
        self._seen = {name: {"text": 0} for name in file.settings.text}  # by column: the first line with each form
        self._words: dict[str, str] = {}  # by column: its one cell that is no number, however often that occurs

    def add(self, number: int, name: str, cell: str) -> None:
        """Look at a cell that is not empty."""
        seen = self._seen.setdefault(name, {})
        if "text" in seen:
            return
        cell = cell.strip()
        form = self._form(cell)
        is_code = re.fullmatch(r"0[0-9]+", cell)  # such as a postcode, which shows that the others are codes too
        if form == "text" and not is_code and self._words.setdefault(name, cell) == cell:
            form = "word"
        seen.setdefault(form, number)

    def _form(self, cell: str) -> str:
        """Name what a cell looks like. "thousands?" is as in 1.234, "comma?" as in 1,234, and "comma" as in 1,5."""
        if cell in self._file.settings.missing:
            return "missing"
        if cell.lower() in ("true", "false"):
            return "truth"
        may_be_european = not self._decimal and self._file.separator != ","
        if _PLAIN(cell) and ("." not in cell or self._decimal != ","):
            if may_be_european and _THOUSANDS(cell):
                return "thousands?"
            return "fraction" if "." in cell else "whole"
        return self._form_unless_plain(cell, may_be_european)

    def _form_unless_plain(self, cell: str, may_be_european: bool) -> str:
        """Name the form of a text, or of a number that is not written as in JSON."""
        if self._decimal and plain_number(cell, self._decimal):
            return "whole"
        if not plain_number(cell, "."):
            if may_be_european and "," in cell and plain_number(cell, ","):
                return "comma"
            return "unclear" if plain_number(cell, ",") else "text"
        return "comma?" if may_be_european and _THOUSANDS(cell.replace(",", ".")) else "unclear"

    def require_clear(self, forms: tuple[str, ...] = ("unclear", "thousands?", "comma?", "comma", "word")) -> None:
        """Raise an error for a column of numbers that can be read in two ways. 1.234 is clear beside 0.5."""
        for name, seen in self._seen.items():
            if seen.keys() & {"text", "truth"} or seen.keys() <= {"word", "missing"}:
                continue
            for form in forms:
                if form in seen and not _is_settled(form, seen):
                    raise WorkbenchError(f"{self._file.path}:{seen[form]}: the column '{name}' {_problem_of(form)}")

    def is_text(self, name: str) -> bool:
        """Tell whether a column holds anything but only numbers, or only truth values."""
        seen = self._seen[name].keys() - {"missing"}
        return not seen or not (seen <= {"whole", "fraction", "thousands?", "comma", "comma?"} or seen == {"truth"})

    def as_json(self, name: str, cell: str) -> str | None:
        """Return a cell of a column that is not text, or None if it stands for a missing value."""
        cell = cell.strip()
        if cell in self._file.settings.missing:
            return None
        decimal = "," if "comma" in self._seen[name] else self._decimal or "."
        return plain_number(cell, decimal) or cell.lower()

    def is_missing(self, name: str, cell: str) -> bool:
        """Tell whether a cell stands for no value. Among texts, NA may be a country."""
        return cell.strip() in self._file.settings.missing and name in self._seen and not self.is_text(name)

    def has_decimal_commas(self, name: str) -> bool:
        """Tell whether a column holds numbers such as 1250,5, and nothing that contradicts them."""
        return name in self._seen and "comma" in self._seen[name] and not self.is_text(name)


def _is_settled(form: str, seen: Container[str]) -> bool:
    """Tell whether the other cells of a column show how to read those of one form."""
    if form == "thousands?":
        return "fraction" in seen or "comma" in seen
    if form == "comma?":
        return "comma" in seen
    return form == "comma" and "fraction" not in seen


def _problem_of(form: str) -> str:
    if form == "word":
        return (
            "holds a word among numbers. If that stands for no value, list it under `missing` in [csv]. "
            "Else list the column under `text`."
        )
    return (
        'holds numbers that can be read in several ways. Under [csv], set `decimal` to "," or ".", '
        "or list the column under `text`."
    )


def looks_like_a_time(cell: str) -> bool:
    """Tell whether a cell begins with a date, in any usual order."""
    return bool(_DATE(cell.strip()))


def time_by_format(cell: str, settings: CsvSettings) -> str | None:
    """Return a cell in ISO 8601, if it fits a `time_format` that has a year."""
    formats = [settings.time_format] if isinstance(settings.time_format, str) else settings.time_format
    for format in formats or ():
        with suppress(ValueError, re.error):
            if re.search("%[YyGcx]", format):
                return datetime.strptime(cell.strip(), format).isoformat()
    return None


def plain_number(cell: str, decimal: str) -> str | None:
    """Return a number as JSON writes it, given its decimal mark. Returns None for any other cell, such as 007."""
    if _PLAIN(cell) and (decimal == "." or "." not in cell):
        return cell
    groups = _SPACES + ("." if decimal == "," else ",")
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+"
    signed = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", cell.strip())  # as accountants write it
    found = re.fullmatch(rf"([-\u2212]?)({whole})(?:[{decimal}]([0-9]+))?([eE][-+][0-9]{{1,3}})?", signed)
    if not found:
        return None

    minus, grouped_digits, fraction, exponent = found.groups("")
    sign = "-" if minus else ""
    point = "." if fraction else ""
    return f"{sign}{re.sub('[^0-9]', '', grouped_digits)}{point}{fraction}{exponent}"
