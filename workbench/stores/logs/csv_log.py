"""A CSV log as lines of JSON. A column holds numbers or truth values if all of its cells do, and else text."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Raw
from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import instant
from workbench.files.csv_files import ColumnTypes, CsvFile, looks_like_a_time, plain_number, time_by_format
from workbench.json_values import codec
from workbench.settings import CsvSettings, LayoutSettings
from workbench.stores.layouts.exports import Line
from workbench.stores.logs.lines import COLUMNS, LineFilter
from workbench.stores.mapping import UnknownLayout, names_in


class CsvLog:
    """Columns are found whatever their case. Unless one holds the payload as JSON, the others are the payload."""

    def __init__(self, path: Path, layout: LayoutSettings, settings: CsvSettings) -> None:
        given = layout.given
        names = {name: names_in(given.get(name, name)) for name in COLUMNS}
        needed = {it.casefold() for name in ("stream_id", "type") for it in names[name] if it}
        self._file = CsvFile(path, settings, lambda cells: all(_has(cells, it) for it in needed))
        if not (header := self._file.header):
            problem = f"{path} has no header line with the columns {' and '.join(sorted(needed))}."
            raise UnknownLayout(
                problem, "Name your own columns for them under [layout], or set `separator` or `encoding` under [csv]."
            )
        self._path, self._settings = path, settings
        self._filter = LineFilter(layout) if layout.where or layout.exclude else None
        mapped = [it for name in (*COLUMNS, "event_id", "archived", "order") for it in names_in(given.get(name, name))]
        spellings = {it.casefold(): it for name in mapped for it in (name, name.partition(".")[0])}
        self._renamed = {it: spellings[it.casefold()] for it in header if it.casefold() in spellings}
        self._renamed = {old: new for old, new in self._renamed.items() if new == old or new not in header}
        self._roles = {it.partition(".")[0]: "data" for its in names.values() for it in its if it not in header}
        self._roles |= {it: name for name, its in names.items() for it in its}
        for name in (it for it in COLUMNS if it in given and "{" not in given[it] and it != "version"):
            for missing in (it for it in names[name] if not _has(header, it.casefold())):
                raise WorkbenchError(
                    f"[layout]: {path} has no column '{missing}'. Its columns are: {', '.join(header)}."
                )
        if "recorded_at" not in given and not _has(header, "recorded_at") and (column := time_column(self._file)):
            raise UnknownLayout(
                f"The column '{column}' of {path} holds times.",
                f'Under [layout], set `recorded_at = "{column}"`, or `recorded_at = ""` if that is only a field.',
            )
        has_payload = any(_has(header, it.casefold()) for it in names["data"])
        self.layout = layout if has_payload else replace(layout, data="")

    def lines(self) -> Iterator[tuple[int, Line]]:
        """Yield each row's number, and its cells as JSON. An empty cell is left out."""
        types = ColumnTypes(self._file)
        for number, record in self._records():
            for name in record.keys() - self._roles.keys() if self._is_event(record) else ():
                types.add(number, name, record[name])
        types.require_clear()
        for number, record in self._records():
            line, is_event = {}, self._is_event(record)
            for name, cell in record.items():
                if is_event and (role := self._roles.get(name)):
                    line[name] = Raw(self._part(role, cell.strip(), f"{self._path}:{number}: the column '{name}'"))
                elif not is_event or types.is_text(name):
                    line[name] = Raw(codec.encode(cell))
                elif value := types.as_json(name, cell):
                    line[name] = Raw(value)
            yield number, line

    def _is_event(self, record: dict[str, str]) -> bool:
        return not self._filter or self._filter.keeps({name: Raw(codec.encode(it)) for name, it in record.items()})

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
        if role in ("position", "sequence", "version") and (
            number := plain_number(cell, self._settings.decimal or ".")
        ):
            return codec.encode(
                number.removesuffix(".0") if role != "version" else number if "." in number else int(number)
            )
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
    return any(it.casefold() in (name, name.partition(".")[0]) for it in header)
