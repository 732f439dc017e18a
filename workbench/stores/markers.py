"""Versions that are stored in the type's name, the payload or the metadata."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import VERSION, Row
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, Path, get, put, show_path
from workbench.results.findings import Code, Fault

NO_PLACE_FOR_VERSION = Code(
    "no-place-for-version",
    "The store keeps the version or the type inside the payload or the metadata, and that is not a JSON object.",
    "Make the step return an object, or correct `version` under [layout].",
)


@dataclass(frozen=True)
class InType:
    """A pattern such as `{type}.v{version}`. A part in brackets is left out at version 1: `{type}[V{version}]`."""

    pattern: str

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        parts = {"{type}": "(?P<type>.+?)", "{version}": f"(?P<version>{VERSION})", "[": "(?:", "]": ")?"}
        pieces = re.split(r"(\{type}|\{version}|\[|])", self.pattern)
        return re.compile("".join(parts.get(piece, re.escape(piece)) for piece in pieces))

    def read(self, row: Row) -> Row:
        """Split the version off a row's type."""
        if not (match := self._regex.fullmatch(row.type)):
            return replace(row, version=None)
        version = match["version"] or "1"
        return replace(row, type=match["type"], version=int(version) if version.isdigit() else version)

    def write(self, row: Row, stored: Row) -> Row:
        """Put the version into a row's type."""
        pattern = re.sub(r"\[(.*)]", "" if row.version == 1 else r"\1", self.pattern)
        return replace(row, type=pattern.replace("{version}", str(row.version)).replace("{type}", row.type))


@dataclass(frozen=True)
class InJson:
    """A key of `data` or `metadata`. Schemas, steps and handlers see the JSON without it."""

    part: str
    path: tuple[str, ...]

    def read(self, row: Row) -> Row:
        """Take the version out of a row's JSON."""
        text = getattr(row, self.part)
        try:
            document = codec.decode(text) if text else None
        except ValueError:
            if self.part == "metadata":
                raise
            return replace(row, version=None)  # the chain says what is wrong with the payload
        version, document = take(document, self.path)
        row = replace(row, version=version if type(version) is int or version is None else str(version))
        if self.part == "metadata":  # with or without a marker, metadata that holds nothing else is None
            return replace(row, metadata=codec.encode(document) if document else None)
        return replace(row, data=codec.encode(document)) if text else row

    def write(self, row: Row, stored: Row) -> Row:
        """Put the version into a row's JSON, as text if `stored` has it so."""
        as_text = isinstance(self.read(stored).version, str)  # the owner may compare it with "2"
        text = getattr(row, self.part)
        document = codec.decode(text) if text and text != b"[]" else {}  # which is PHP's empty object
        document = with_version(document, self.path, str(row.version) if as_text else row.version)
        return replace(row, **{self.part: codec.encode(document)})


def take(document: Any, path: Path) -> tuple[Any, Any]:
    """Return the value at a path or None, and the document without it and without the objects that held only it."""
    value = get(document, path, None)
    for end in range(len(path), 0, -1):
        found = get(document, path[:end])
        if found is not ABSENT and (end == len(path) or found in ({}, None)):
            document = put(document, path[:end], ABSENT)
    return value, document


def with_version(document: Any, path: Path, version: Any) -> Any:
    """Return a document with a version at a path. Raises `Fault` if that leads through what is not an object."""
    try:
        return put(document, path, version)
    except TypeError:
        message = f"The version belongs under '{show_path(path)}', in what is not a JSON object."
        raise Fault(NO_PLACE_FOR_VERSION, message) from None


Marker = InType | InJson


def marker_for(setting: str) -> Marker | None:
    """Read the `version` setting. Returns None if it names a column, or a path into another than these two."""
    if "{version}" in setting:
        pattern = setting if "{type}" in setting else "{type}" + setting
        once = pattern.count("{type}") == pattern.count("{version}") == 1
        if not once or not re.fullmatch(r"[^][]*(\[[^][{]*\{version}[^][{]*][^][]*)?", pattern):
            raise WorkbenchError('[layout]: write `version` like "{type}.v{version}" or "{type}[_v{version}]".')
        return InType(pattern)
    part, *path = setting.split(".")
    return InJson(part, tuple(path)) if path and part in ("data", "metadata") else None
