"""A CSV log as lines of JSON. A column holds numbers or truth values if all of its cells do, and else text."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import instant
from workbench.files.csv_files import ColumnTypes, CsvFile, looks_like_a_time, plain_number, time_by_format
from workbench.json_values import codec
from workbench.settings import CsvSettings, LayoutSettings
from workbench.stores.layout_keys import names_in
from workbench.stores.layouts.exports import Line
from workbench.stores.logs.lines import COLUMNS, LineFilter
from workbench.stores.mapping import UnknownLayout

_Names = dict[str, tuple[str, ...]]  # for each part of an event, the columns or paths that hold it


class CsvLog:
    """Columns are found whatever their case. Unless one holds the payload as JSON, the others are the payload."""

    def __init__(self, path: Path, layout: LayoutSettings, settings: CsvSettings) -> None:
        given = layout.given
        names = {role: names_in(given.get(role, role)) for role in COLUMNS}
        self._path = path
        self._settings = settings
        self._file = _open_at_header(path, settings, names)
        header = self._file.header
        self._filter = LineFilter(layout) if layout.where or layout.exclude else None
        self._renamed = _spelt_as_in_layout(header, given)
        self._roles = _roles_of_columns(header, names)

        _require_mapped_columns(self._file, given)
        if "recorded_at" not in given and not _has(header, "recorded_at"):
            _require_no_time_column(self._file)

        has_payload = any(_has(header, name.casefold()) for name in names["data"])
        self.layout = layout if has_payload else replace(layout, data="")

    def lines(self) -> Iterator[tuple[int, Line]]:
        """Yield each row's number, and its cells as JSON. An empty cell is left out."""
        types = self._payload_types()
        for number, record in self._records():
            line = {}
            is_event = self._is_event(record)
            for name, cell in record.items():
                if is_event and (role := self._roles.get(name)):
                    line[name] = Raw(self._part(role, cell.strip(), f"{self._path}:{number}: the column '{name}'"))
                elif not is_event or types.is_text(name):
                    line[name] = Raw(codec.encode(cell))
                elif value := types.as_json(name, cell):
                    line[name] = Raw(value)
            yield number, line

    def _payload_types(self) -> ColumnTypes:
        """Read the whole file to learn what the columns of the payload hold."""
        types = ColumnTypes(self._file)
        for number, record in self._records():
            if self._is_event(record):
                for name in record.keys() - self._roles.keys():
                    types.add(number, name, record[name])
        types.require_clear()
        return types

    def _is_event(self, record: dict[str, str]) -> bool:
        if not self._filter:
            return True
        return self._filter.keeps({name: Raw(codec.encode(cell)) for name, cell in record.items()})

    def _records(self) -> Iterator[tuple[int, dict[str, str]]]:
        for number, record, _ in self._file.records(unnamed=True):
            yield number, {self._renamed.get(name, name): cell for name, cell in record.items() if cell.strip()}

    def _part(self, role: str, cell: str, where: str) -> bytes:
        """Return a cell that is not a field of the payload."""
        if role in ("data", "metadata"):
            if reason := codec.why_unreadable(cell.encode()):
                raise WorkbenchError(f'{where} {reason}. If it is only a field, set `{role} = ""` under [layout].')
            return cell.encode()
        if role == "stream_id" and re.fullmatch(r"\d([.,]\d+)?E\+\d+", cell):
            raise WorkbenchError(f"{where} holds an id that a spreadsheet has rounded. Export it as text.")
        if role in ("position", "sequence", "version"):
            number = plain_number(cell, self._settings.decimal or ".")
            if number and role == "version":
                return codec.encode(number if "." in number else int(number))
            if number:
                return codec.encode(number.removesuffix(".0"))
        return codec.encode(self._time(cell, where) if role == "recorded_at" else cell)

    def _time(self, cell: str, where: str) -> str | None:
        if cell in self._settings.missing:
            return None
        if time := time_by_format(cell, self._settings) or _as_iso_time(cell, self._settings):
            return time
        if re.fullmatch(r"\d\d?:\d\d(:[\d.]+)?", cell):
            raise WorkbenchError(f"{where} holds a time without its date. Export both in one column.")
        raise WorkbenchError(
            f"{where} holds a time that cannot be read. Write it like 2024-01-31T12:00:00Z, "
            'or set `time_format` under [csv], as to "%d.%m.%Y %H:%M:%S".'
        )


def _open_at_header(path: Path, settings: CsvSettings, names: _Names) -> CsvFile:
    """The header is the first line with the columns of the stream's id and of the type."""
    needed = {name.casefold() for name in (*names["stream_id"], *names["type"])}
    file = CsvFile(path, settings, lambda cells: all(_has(cells, name) for name in needed))
    if not file.header:
        raise UnknownLayout(
            f"{path} has no header line with the columns {' and '.join(sorted(needed))}.",
            "Name your own columns for them under [layout], or set `separator` or `encoding` under [csv].",
        )
    return file


def _spelt_as_in_layout(header: list[str], given: dict[str, Any]) -> dict[str, str]:
    """Return the layout's spelling of each mapped column, unless another column of the file has that spelling."""
    spellings = {}
    for role in (*COLUMNS, "event_id", "archived", "order"):
        for name in names_in(given.get(role, role)):
            for spelling in (name, name.partition(".")[0]):
                spellings[spelling.casefold()] = spelling

    renamed = {}
    for column in header:
        respelt = spellings.get(column.casefold())
        if respelt is not None and (respelt == column or respelt not in header):
            renamed[column] = respelt
    return renamed


def _roles_of_columns(header: list[str], names: _Names) -> dict[str, str]:
    """Return the part of an event that each mapped column holds. A column that a path leads into is JSON, as `data`."""
    roles = {name: role for role, mapped in names.items() for name in mapped}
    json_columns = {name.partition(".")[0]: "data" for name in roles if name not in header}
    return json_columns | roles


def _require_mapped_columns(file: CsvFile, given: dict[str, Any]) -> None:
    for role in COLUMNS:
        if role == "version" or role not in given or "{" in given[role]:
            continue
        for name in names_in(given[role]):
            if not _has(file.header, name.casefold()):
                raise WorkbenchError(
                    f"[layout]: {file.path} has no column '{name}'. Its columns are: {', '.join(file.header)}."
                )


def _require_no_time_column(file: CsvFile) -> None:
    """Only the user can say whether an unmapped column of times is the time of recording."""
    if column := time_column(file):
        raise UnknownLayout(
            f"The column '{column}' of {file.path} holds times.",
            f'Under [layout], set `recorded_at = "{column}"`, or `recorded_at = ""` if that is only a field.',
        )


def _as_iso_time(cell: str, settings: CsvSettings) -> str | None:
    is_count_of_days = re.fullmatch(r"\d{5}([.,]\d+)?", cell)  # as a spreadsheet keeps a date
    if settings.time_format or is_count_of_days:
        return None
    try:
        instant(cell)
    except ValueError:
        return None
    return cell


def time_column(file: CsvFile) -> str | None:
    """Return the first column whose first value is a date or a time."""
    first_values: dict[str, str] = {}
    for _, record, _ in file.records():
        for name, cell in record.items():
            if cell.strip() and cell.strip() not in file.settings.missing:
                first_values.setdefault(name, cell)
        if len(first_values) == len(record):
            break
    return next((name for name in file.header if looks_like_a_time(first_values.get(name, ""))), None)


def _has(header: list[str], name: str) -> bool:
    return any(column.casefold() in (name, name.partition(".")[0]) for column in header)
