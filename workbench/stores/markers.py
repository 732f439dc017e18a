"""Versions that are stored in the type's name, the payload or the metadata."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from workbench import codec
from workbench.events import VERSION, Row


@dataclass(frozen=True)
class InType:
    """A pattern such as `{type}.v{version}`. A part in brackets is left out at version 1: `{type}[V{version}]`."""

    pattern: str

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        parts = {"{type}": "(?P<type>.+?)", "{version}": f"(?P<version>{VERSION})", "[": "", "]": ""}
        pieces = re.split(r"(\{type}|\{version}|\[|])", self.pattern)
        return re.compile("".join(parts.get(piece, re.escape(piece)) for piece in pieces))

    def read(self, row: Row) -> Row:
        match = self._regex.fullmatch(row.type)
        return replace(row, type=match["type"], version=match["version"]) if match else replace(row, version=None)

    def write(self, row: Row, stored: Row) -> Row:
        pattern = re.sub(r"\[(.*)]", "" if row.version == 1 else r"\1", self.pattern)
        return replace(row, type=pattern.format(type=row.type, version=row.version))


@dataclass(frozen=True)
class InJson:
    """A key of `data` or `metadata`. Schemas, steps and handlers see the JSON without it."""

    part: str
    path: tuple[str, ...]

    def read(self, row: Row) -> Row:
        text = getattr(row, self.part)
        document = parent = codec.decode(text) if text else None
        for key in self.path[:-1]:
            parent = parent.get(key) if isinstance(parent, dict) else None
        if not isinstance(parent, dict) or self.path[-1] not in parent:
            return replace(row, version=None)
        version = parent.pop(self.path[-1])
        _drop_empty(document, self.path[:-1])
        rest = codec.encode(document) if document or self.part == "data" else None
        return replace(row, version=version if isinstance(version, int | None) else str(version), **{self.part: rest})

    def write(self, row: Row, stored: Row) -> Row:
        as_text = isinstance(self.read(stored).version, str)  # the owner may compare it with "2"
        text = getattr(row, self.part)
        document = parent = (codec.decode(text) if text else None) or {}
        for key in self.path[:-1]:
            parent = parent.setdefault(key, {})
        parent[self.path[-1]] = str(row.version) if as_text else row.version
        return replace(row, **{self.part: codec.encode(document)})


def _drop_empty(document: Any, path: tuple[str, ...]) -> None:
    """Objects that held nothing but the marker go with it, as `write` brings them back."""
    if path:
        _drop_empty(document[path[0]], path[1:])
        if not document[path[0]]:
            del document[path[0]]


Marker = InType | InJson


def marker_for(setting: str) -> Marker | None:
    """None if the `version` setting names a column."""
    if "{version}" in setting:
        return InType(setting if "{type}" in setting else "{type}" + setting)
    part, *path = setting.split(".")
    return InJson(part, tuple(path)) if path and part in ("data", "metadata") else None
