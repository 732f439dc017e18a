"""Files of records with a `key`, as oracles and lookups have them: JSON Lines or CSV."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from workbench.csv_files import ColumnTypes, CsvFile, is_csv, plain_number
from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.settings import CsvSettings
from workbench.text_files import numbered_lines

OWN_COLUMNS = ("key", "projection", "state")  # in any letter case


def records_in(path: Path, settings: CsvSettings) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each record with the number of its line."""
    return _csv_records(path, settings) if is_csv(str(path)) else _json_records(path)


def _json_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in numbered_lines(path):
        try:
            record = codec.decode(line.encode())
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise WorkbenchError(f"{path}:{number}: the line is not a JSON object. A CSV file must end in .csv.")
        yield number, record


def _csv_records(path: Path, settings: CsvSettings) -> Iterator[tuple[int, dict[str, Any]]]:
    file = CsvFile(path, settings, lambda cells: "key" in map(str.lower, cells))
    if not file.header:
        raise WorkbenchError(
            f"{path} has no header line with a column named `key`. Check `separator` and `encoding` under [csv]."
        )
    file.header = [it.lower() if it.lower() in OWN_COLUMNS else it for it in file.header]
    types = ColumnTypes(file)
    for number, record, _ in () if settings.decimal or file.separator == "," else file.records():
        for name, cell in ((name, cell) for name, cell in record.items() if cell.strip() and name != "key"):
            types.add(number, name, cell)
    types.require_clear(("thousands?",))  # any other form matters only where the state has a number
    for number, record, text in file.records():
        for name in record.keys() - {"key", "projection", *settings.text}:
            decimal = "," if types.has_decimal_commas(name) else settings.decimal
            record[name] = _in_plain_form(record[name], decimal, settings.time_format)
        is_quoted = '"{}"'.format(record["key"].replace('"', '""')) in text  # then its spaces are meant
        yield number, record if is_quoted else record | {"key": record["key"].strip()}


def _in_plain_form(cell: str, decimal: str | None, time_format: str | None) -> str:
    """Write a number or a time as JSON would have it."""
    if time_format:
        with suppress(ValueError, re.error):
            return datetime.strptime(cell.strip(), time_format).isoformat()
    return (plain_number(cell, decimal) if decimal else None) or cell
