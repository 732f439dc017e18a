"""The places in a row where something may be repeated: its further columns, and the keys of its JSON."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.paths import Path, walk
from workbench.privacy.marks import Marks
from workbench.schemas.fields import UNDECLARED, Field

MOST_PLACES = 500  # of one payload


class RowPlace(NamedTuple):
    """A column or a key, and what it holds in one row."""

    part: str  # "column", "metadata" or "data"
    name: str  # as `ignore` spells it
    value: Any

    @property
    def words(self) -> list[str]:
        """The words of its last key, in lower case."""
        key = self.name.rpartition(".")[2]
        return re.findall(r"[a-z]+[0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower())


def place_name(part: str, path: Path) -> str:
    """Name a key. One that is not a plain word may be data, which no message may show."""
    keys = [key if re.fullmatch(r"[$@]?[A-Za-z_-]+\d{0,3}", key) else "*" for key in path if isinstance(key, str)]
    return ".".join([part, *keys])


def places_in(row: Row, marks: Marks | None = None) -> Iterator[RowPlace]:
    """Yield the values of a row's payload and metadata, and the objects inside its metadata."""
    roots = dict(marks.parts(row)) if marks else {}
    for part, text in (("data", row.data), ("metadata", row.metadata)):
        if not text or codec.why_unreadable(text):
            continue
        for path, value in islice(walk(codec.decode(text)), MOST_PLACES):
            is_leaf = not isinstance(value, dict | list)
            has_key = any(isinstance(key, str) for key in path)
            if has_key and (is_leaf or (part == "metadata" and isinstance(value, dict))):
                yield RowPlace(part, place_name(part, tuple(_without_data(path, roots.get(part, UNDECLARED)))), value)


def _without_data(path: Path, field: Field) -> Iterator[str | int]:
    """The keys of a map are data, and so is any undeclared key inside a personal field."""
    is_personal = False
    for key in path:
        is_personal |= field.personal
        is_map = any(isinstance(schema.get("additionalProperties"), dict) for schema in field.schemas)
        is_data = isinstance(key, str) and key not in field.names and (is_personal or is_map)
        yield "*" if is_data else key
        field = field.child(key)
