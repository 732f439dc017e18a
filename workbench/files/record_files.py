"""Files of records with a `key`, as oracles and lookups have them: JSON Lines or CSV."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files.csv_files import ColumnTypes, CsvFile, is_csv, plain_number, time_by_format
from workbench.files.text_files import numbered_lines
from workbench.json_values import codec
from workbench.settings import CsvSettings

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
    file.header = [name.lower() if name.lower() in OWN_COLUMNS else name for name in file.header]
    types = _column_types(file)
    for number, record, text in file.records():
        for name in record.keys() - {"key", "projection", *settings.text}:
            record[name] = _in_plain_form(name, record[name], types, settings)
        is_quoted = '"{}"'.format(record["key"].replace('"', '""')) in text  # then its spaces are meant
        if not is_quoted:
            record["key"] = record["key"].strip()
        yield number, record


def _column_types(file: CsvFile) -> ColumnTypes:
    types = ColumnTypes(file)
    for number, record, _ in file.records():
        for name, cell in record.items():
            if cell.strip() and name != "key":
                types.add(number, name, cell)
    types.require_clear(("thousands?",))  # any other form matters only where the state has a number
    return types


def _in_plain_form(name: str, cell: str, types: ColumnTypes, settings: CsvSettings) -> str:
    """Write a number or a time as JSON would have it, and a missing value as an empty cell."""
    if types.is_missing(name, cell):
        return ""
    if time := time_by_format(cell, settings):
        return time
    decimal = "," if types.has_decimal_commas(name) else settings.decimal
    if decimal:
        return plain_number(cell, decimal) or cell
    return cell
