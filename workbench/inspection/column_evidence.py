"""Guessing what a table's columns are for from its keys and its first rows, where their names say nothing."""

import json
import re
from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

from workbench.stores.sql import sa
from workbench.stores.sql.database import Database

_ROWS = 500
_FEW_ROWS = 20  # among fewer, each event may well have a type of its own
_HIGHEST_VERSION = 99
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_TYPE_NAME = re.compile(r"[^\W\d][\w.:/\\$+, -]{0,250}")
_IN_METADATA = {
    "type": re.compile(r"(?i)(event|message|payload)[-_]?(type|name|class)|type"),
    "version": re.compile(r"(?i)(event|schema|type|payload)[-_]?(version|revision)"),
    "recorded_at": re.compile(r"(?i)timestamp|(recorded|created|occurred)[-_]?(at|on)"),
}


class TableGuess:
    """The best column for each part of an event, and the parts for which the evidence is not clear."""

    def __init__(self, db: Database, table: str, named: dict[str, Any]) -> None:
        """`named` has the parts that the columns' names have told."""
        self.table = table
        self.parts = dict(named)
        self.unclear: list[str] = []
        self.columns = db.columns(table)
        self._keys = [key for key in db.unique_keys(table) if set(key) <= self.columns.keys()]
        self._guess_position()
        self._values = self._first_rows(db)
        self.has_json = any(map(self._holds_json, self.columns))
        self._guess_payload()
        self._guess_time()
        self._guess_parts_in_metadata()
        self._guess_stream_and_sequence()
        self._guess_type()
        self._guess_version()
        self._fill_required_parts()

    def _first_rows(self, db: Database) -> dict[str, list[Any]]:
        table = db.table(self.table)
        query = sa.select(*table.c).limit(_ROWS)
        if position := self.parts.get("position"):
            query = query.order_by(table.c[position])
        rows = db.all(query)
        return {name: [row[index] for row in rows] for index, name in enumerate(self.columns)}

    def _free(self) -> list[str]:
        taken: set[str] = set()
        for names in self.parts.values():
            taken.update([names] if isinstance(names, str) else names)
        return [name for name in self.columns if name not in taken]

    def _take(self, part: str, candidates: list[str]) -> None:
        """Take the first candidate. If there are others, the user must choose."""
        if part in self.parts or not candidates:
            return
        self.parts[part] = candidates[0]
        if len(candidates) > 1:
            self.unclear.append(part)

    def _is_integer(self, name: str) -> bool:
        return bool(re.search("int|serial", self.columns[name].type))

    def _holds_json(self, name: str) -> bool:
        values = [value for value in self._values[name] if value is not None]
        if not values:
            return "json" in self.columns[name].type
        objects = sum(_fields_of(value) is not None for value in values)
        return objects * 2 > len(values)  # some events may be broken

    def _holds_times(self, name: str) -> bool:
        values = self._values[name]
        return bool(values) and all(map(_is_time, values))

    def _guess_position(self) -> None:
        free = self._free()
        unique = [key[0] for key in self._keys if len(key) == 1 and key[0] in free]
        self._take("position", [name for name in dict.fromkeys(unique) if self._is_integer(name)])

    def _guess_payload(self) -> None:
        candidates = [name for name in self._free() if self._holds_json(name)]
        if candidates and "data" in self.parts and not self._holds_json(self.parts["data"]):
            del self.parts["data"]
        candidates.sort(key=lambda name: -len(set(map(_fields_of, self._values[name]))))
        self._take("data", candidates)

    def _guess_time(self) -> None:
        self._take("recorded_at", [name for name in self._free() if self._holds_times(name)])

    def _guess_parts_in_metadata(self) -> None:
        """Take a key that every row has, if its name can mean nothing else."""
        column = self.parts.get("metadata")
        if "type" in self.parts or not column or not self._values[column]:
            return
        shared = frozenset.intersection(*(_fields_of(value) or frozenset() for value in self._values[column]))
        found = {
            part: [f"{column}.{key}" for key in sorted(shared) if name.fullmatch(key)]
            for part, name in _IN_METADATA.items()
        }
        if not found["type"]:
            return
        for part, places in found.items():
            self._take(part, places)

    def _guess_stream_and_sequence(self) -> None:
        if isinstance(self.parts.get("stream_id"), list) or {"stream_id", "sequence"} <= self.parts.keys():
            return
        pairs = self._numbered_streams()
        keys = [set(key) for key in self._keys]
        pairs = [pair for pair in pairs if set(pair) in keys] or pairs
        self._take("stream_id", list(dict.fromkeys(stream for stream, _ in pairs)))
        self._take("sequence", [counter for stream, counter in pairs if stream == self.parts["stream_id"]])

    def _numbered_streams(self) -> list[tuple[str, str]]:
        """List the pairs of columns that could be a stream's id and its sequence."""
        free = self._free()
        streams = [self.parts["stream_id"]] if "stream_id" in self.parts else free
        counters = [self.parts["sequence"]] if "sequence" in self.parts else filter(self._is_integer, free)
        return [(stream, counter) for counter in counters for stream in streams if self._counts(counter, stream)]

    def _counts(self, counter: str, stream: str) -> bool:
        """Tell whether one column numbers the rows of each value of another, from 0 or from 1."""
        if counter == stream or not self._values[counter]:
            return False
        numbers = defaultdict(list)
        for stream_id, number in zip(self._values[stream], self._values[counter], strict=True):
            if stream_id is None or not isinstance(number, int):
                return False
            numbers[str(stream_id)].append(number)
        is_key = {counter, stream} in map(set, self._keys)
        if not is_key and len(numbers) == len(self._values[counter]):
            return False  # no number rises
        return sum(map(_is_numbering, numbers.values())) * 2 > len(numbers)

    def _guess_type(self) -> None:
        misfits = {name: self._misfits(name) for name in self._free() if self._holds_few_names(name)}
        fewest = min(misfits.values(), default=0)
        self._take("type", [name for name in misfits if misfits[name] == fewest])

    def _holds_few_names(self, name: str) -> bool:
        values = self._values[name]
        if not values or not all(isinstance(value, str) and _TYPE_NAME.fullmatch(value) for value in values):
            return False
        return len(values) < _FEW_ROWS or len(set(values)) * 2 <= len(values)

    def _misfits(self, name: str) -> int:
        """Count the payloads whose fields are not the usual ones for their value in a column. A type has few."""
        if "data" not in self.parts:
            return 0
        shapes: dict[str, Counter[Any]] = defaultdict(Counter)
        for value, payload in zip(self._values[name], self._values[self.parts["data"]], strict=True):
            shapes[value][_fields_of(payload)] += 1
        return sum(counts.total() - max(counts.values()) for counts in shapes.values())

    def _guess_version(self) -> None:
        """Nothing in the rows tells a version from another small number, so the user must say."""
        for name in self._free():
            numbers = [value for value in self._values[name] if value is not None]
            is_small = all(type(number) is int and 0 <= number <= _HIGHEST_VERSION for number in numbers)
            if "version" not in self.parts and is_small and 1 in numbers:
                self.parts["version"] = name
                self.unclear.append("version")

    def _fill_required_parts(self) -> None:
        for part in ("stream_id", "type", "data"):
            if part not in self.parts:
                free = sorted(self._free(), key=self._is_integer)
                self.parts[part] = free[0] if free else ""
                self.unclear.append(part)


def _is_numbering(numbers: list[int]) -> bool:
    first = min(numbers)
    return first in (0, 1) and sorted(numbers) == list(range(first, first + len(numbers)))


def _is_time(value: Any) -> bool:
    return isinstance(value, datetime) or (isinstance(value, str) and bool(_TIME.match(value)))


def _fields_of(value: Any) -> frozenset[str] | None:
    """Return the keys of a JSON object, or None for any other value."""
    if isinstance(value, memoryview):
        value = bytes(value)
    if isinstance(value, str | bytes):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    return frozenset(value) if isinstance(value, dict) else None
