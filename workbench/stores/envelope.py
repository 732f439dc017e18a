"""Parts of an event that lie inside a JSON column, and payloads that are gzipped or are JSON inside a string."""

import gzip
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.text_paths import text_at, unquoted, with_text
from workbench.results.findings import Fault
from workbench.stores.markers import NO_PLACE_FOR_VERSION
from workbench.stores.packing import inflate

GZIP = b"\x1f\x8b"
WRAPPED = frozenset([b'"', GZIP[:1]])  # the first bytes of a text that `unwrapped` may change


def unwrapped(text: bytes) -> bytes:
    """Return the JSON in a text that is gzipped, or is a JSON string. Raises ValueError if it is cut short."""
    return unquoted(inflate(text) if text.startswith(GZIP) else text)


def wrapped_like(text: bytes, stored: bytes) -> bytes:
    """Reverse `unwrapped`, in the way of a stored text."""
    inner = inflate(stored) if stored.startswith(GZIP) else stored
    if unquoted(inner) == text:
        return stored
    if unquoted(inner) is not inner and text[:1] in (b"{", b"["):
        text = codec.encode(text.decode())
    return text if inner is stored else gzip.compress(text, mtime=0)


class Inside(NamedTuple):
    """Where one field of a `Row` lies in the raw row's `data` or `metadata`."""

    field: str
    column: str
    path: tuple[str, ...]

    def holds(self, other: "Inside") -> bool:
        """Tell whether another lies inside this one."""
        return self != other and self.column == other.column and other.path[: len(self.path)] == self.path


@dataclass(frozen=True)
class Envelope:
    """The places of the payload, the metadata and what else is in their columns. Only the time is seen twice."""

    places: tuple[Inside, ...]

    @cached_property
    def _hidden(self) -> dict[Inside, list[tuple[str, ...]]]:
        written = sorted(
            (place for place in self.places if place.field != "recorded_at"), key=lambda place: len(place.path)
        )
        return {outer: [inner.path[len(outer.path) :] for inner in written if outer.holds(inner)] for outer in written}

    def place_of(self, field: str) -> Inside | None:
        """Return where a field of a `Row` lies, if that is in the envelope."""
        return next((place for place in self.places if place.field == field), None)

    def _text(self, place: Inside, raw: Row) -> bytes | None:
        text = text_at(getattr(raw, place.column), place.path)
        if text and place.field in ("data", "metadata"):
            text = unquoted(text)
            for path in self._hidden[place]:
                text = with_text(text, path, None)
        return text

    def read(self, raw: Row) -> Row:
        """Take a row's fields out of its columns. Raises ValueError if those are not JSON."""
        fields = {place.field: self._text(place, raw) for place in self.places}
        values = {
            name: text and codec.decode(text) for name, text in fields.items() if name not in ("data", "metadata")
        }
        if "type" in values:
            values["type"] = "" if values["type"] is None else str(values["type"])
        if type(values.get("version")) not in (int, type(None)):
            values["version"] = str(values["version"])
        metadata = fields.get("metadata")
        return replace(
            raw, data=fields["data"] or b"null", metadata=None if metadata in (b"{}", b"[]") else metadata, **values
        )

    def write(self, new: Row, stored: Row) -> Row:
        """Put a row's fields into the columns of the stored one, which keep all else that they hold."""
        old = self.read(stored)
        written = list[Inside]()
        columns = {"data": stored.data, "metadata": stored.metadata}
        for place in self._hidden:
            value = getattr(new, place.field)
            was = getattr(old, place.field)
            text = text_at(getattr(stored, place.column), place.path)
            if value == was:
                if not any(outer.holds(place) for outer in written):
                    continue
            elif place.field in ("data", "metadata"):
                text = wrapped_like(value or b"{}", text or b"")
            elif value == "":
                text = None
            else:  # a version as text, if the owner has it so
                text = codec.encode(str(value) if isinstance(was, str) else value)

            try:
                columns[place.column] = with_text(columns[place.column], place.path, text)
            except TypeError:
                message = f"The {place.field} belongs under '{'.'.join(place.path)}', in what is not a JSON object."
                raise Fault(NO_PLACE_FOR_VERSION, message) from None
            written.append(place)
        return replace(new, **{place.field: getattr(stored, place.field) for place in self.places} | columns)

    def rest(self, raw: Row) -> dict[str, bytes | None]:
        """Return what the raw row's `data` and `metadata` hold besides the event's payload, metadata and kind."""
        columns = {}
        for place in self.places:
            text = getattr(raw, place.column)
            columns[place.column] = text and unwrapped(text)
        for place in self._hidden:
            columns[place.column] = with_text(columns[place.column], place.path, None)
        return {name: columns[name] for name in self.with_rest}

    @property
    def with_rest(self) -> list[str]:
        """Those of "data" and "metadata" whose columns may hold more."""
        return sorted(
            {place.column for place in self.places} - {place.column for place in self.places if not place.path}
        )
