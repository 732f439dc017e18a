"""What a column or a key may derive from its own row, such as a digest. `stale_values.py` weighs the evidence."""

import base64
import hashlib
import json
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import islice, permutations
from typing import Any

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.paths import walk
from workbench.migration.preflight.places import MOST_PLACES, RowPlace

_EVERYWHERE = ("column", "metadata", "data")
_BESIDE_THE_PAYLOAD = ("column", "metadata")
_OPAQUE = re.compile(r"(\w+[:=-])?([0-9a-fA-F]{40,128}|[\w+/-]{43}=|[\w+/-]{86}==)")
_SPELT_LIKE_A_DIGEST = re.compile(r"[0-9a-fA-F]{7,128}|[\w+/]{22,86}==?")
_QUALIFIER = r"[.:/\\+]+"
# A name that has only a derivation's words and these is evidence where the rows cannot tell. No name clears a place.
_OF_THE_EVENT = {"event", "evt", "row", "record", "payload", "data", "body", "content", "message", "msg"}


class SampledRow:
    """A row that is looked at closely."""

    def __init__(
        self,
        row: Row,
        places: list[RowPlace],
        stored: bytes = b"",
        previous: "SampledRow | None" = None,
        digested: dict[tuple[str, str], bytes] | None = None,
    ) -> None:
        self.row = row
        self.places = places
        self.stored = stored  # the payload as its column holds it
        self.previous = previous  # the row that was looked at before
        self.digested = {} if digested is None else digested  # by place and opaque value, the first payload beside it

    @cached_property
    def _document(self) -> Any:
        return None if codec.why_unreadable(self.row.data) else codec.decode(self.row.data)

    @cached_property
    def field_names(self) -> set[str]:
        """The keys in the payload."""
        paths = (path for path, _ in islice(walk(self._document), MOST_PLACES))
        return {path[-1] for path in paths if path and isinstance(path[-1], str)}

    @cached_property
    def values(self) -> set[bytes]:
        """The payload, and each value in it, as text."""
        found = islice(walk(self._document), MOST_PLACES)
        return {_text(value) for path, value in found if not path or not isinstance(value, dict | list)}

    @cached_property
    def opaque_values(self) -> dict[str, str]:
        """What looks like a digest beside the payload, by place."""
        texts = {place.name: _hex(place.value) for place in self.places if place.part != "data"}
        return {name: text for name, text in texts.items() if _OPAQUE.fullmatch(text)}

    @cached_property
    def digests(self) -> set[str]:
        """The usual digests of the payload: alone, with the type or the stream, and chained to an earlier digest."""
        payloads = {self.stored, self.row.data, codec.canonical(self.row.data), _spaced(self._document)}
        chained = [*self.opaque_values.values(), *(self.previous.opaque_values.values() if self.previous else ())]
        others = [text.encode() for text in (self.row.type, self.row.stream_id, *chained[:4])]
        pairs = [pair for payload in payloads for other in others for pair in permutations((payload, other))]
        texts = list(payloads)
        if self.opaque_values:
            texts += [glue.join(pair) for pair in pairs for glue in (b"", b"|", b":")]
        return {spelling for text in texts for spelling in _spellings_of_digests(text)}

    def at(self, name: str) -> list[RowPlace]:
        """List what the row holds at a place."""
        return [place for place in self.places if place.name == name]


class Derivation(ABC):
    """One way to derive a value from a row."""

    what: str  # ends the sentence "It seems to hold ..."
    parts: tuple[str, ...] = _EVERYWHERE
    by_type = False  # whether the evidence is kept apart for each type of event
    is_proof = False  # whether a single row that fits cannot be chance
    different_values: int | None = 2  # how many must fit before that is more than chance. None: no number is enough
    telling: frozenset[str] = frozenset()  # words in a place's name that point to this derivation
    qualifying: frozenset[str] = frozenset()  # further words that a telling name may have

    @abstractmethod
    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        """Tell whether a value fits, or return None if it says nothing either way."""

    def value(self, place: RowPlace, sample: SampledRow) -> Any:
        """Return what is counted among the different values that fit."""
        return place.value

    def is_stale(self, place: RowPlace, before: SampledRow, after: list[SampledRow]) -> bool:
        """Tell whether a place that fits is still there afterwards, with a value that does not."""
        return any(self.fits(same, new) is False for new in after for same in new.at(place.name))

    def is_named_so(self, place: RowPlace, sample: SampledRow) -> bool:
        """Tell whether a place's name says that it holds this."""
        words = set(place.words)
        return not words.isdisjoint(self.telling) and words <= self.telling | self.qualifying | _OF_THE_EVENT


class _Type(Derivation):
    what = "the event's type"
    by_type = True
    different_values = 1

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        return _names_type(place.value, sample.row.type) if isinstance(place.value, str) else None

    def is_stale(self, place: RowPlace, before: SampledRow, after: list[SampledRow]) -> bool:
        return any(place in new.places and not self.fits(place, new) for new in after)


class _Version(Derivation):
    what = "its version"
    telling = frozenset({"version", "revision", "schema", "ver", "rev", "v"})
    qualifying = frozenset({"type", "class", "format", "contract"})

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        if isinstance(place.value, bool | dict):
            return None
        row = sample.row
        text = str(place.value)
        if not re.fullmatch(r"[vV]?\d[\d.-]*", text) and not _names_type(text, row.type):
            return False
        numbers = re.findall(r"\d+(?:[.-]\d+)*", text.replace(row.type, ""))
        return any(_parts(number) == _parts(str(row.version)) for number in numbers) if numbers else None

    def value(self, place: RowPlace, sample: SampledRow) -> Any:
        return sample.row.version

    def is_named_so(self, place: RowPlace, sample: SampledRow) -> bool:
        return _names_type(str(place.value), sample.row.type) or super().is_named_so(place, sample)


class _Number(Derivation):
    """The row's own sequence or position, alone or after its stream's id. The owner may count from 0 or from 1."""

    qualifying = frozenset({"aggregate", "originator", "stream", "entity", "global", "number", "no", "id"})

    def __init__(self, field: str, telling: set[str]) -> None:
        self.what = f"its {field}"
        self.telling = frozenset(telling)
        self._field = field

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        own = getattr(sample.row, self._field)
        if own is None or isinstance(place.value, bool | dict):
            return None
        found = re.fullmatch(r"(?s)(|.*\D)(-1|[0-9]{1,20})", str(place.value))
        if not found or (found[1] and sample.row.stream_id not in found[1]):
            return False
        return abs(int(found[2]) - int(own)) <= 1

    def is_stale(self, place: RowPlace, before: SampledRow, after: list[SampledRow]) -> bool:
        return not after or any(new.at(place.name) for new in after)  # if the numbers change, which is known later


class _FieldNames(Derivation):
    what = "field names"
    is_proof = True

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        names = self._names(place)
        return True if names and names <= sample.field_names else None

    def is_stale(self, place: RowPlace, before: SampledRow, after: list[SampledRow]) -> bool:
        return any(place in new.places and not self._names(place) <= new.field_names for new in after)

    def _names(self, place: RowPlace) -> set[str]:
        if isinstance(place.value, dict):  # such as each field's type
            return set(place.value)
        return {place.value} if isinstance(place.value, str) else set()


class _Digest(Derivation):
    what = "a digest of the payload"
    parts = _BESIDE_THE_PAYLOAD
    is_proof = True

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        text = re.sub(r"^\w+[:=-](?=.{20})", "", _hex(place.value))
        if not _SPELT_LIKE_A_DIGEST.fullmatch(text):
            return None
        return True if text.lower() in sample.digests or _is_chained(place, sample) else None

    def is_stale(self, place: RowPlace, before: SampledRow, after: list[SampledRow]) -> bool:
        return any(place in new.places for new in after)


class _Opaque(_Digest):
    """A signature, or a digest by a recipe that is not known. It may as well be of something else."""

    what = "a digest or a signature"
    is_proof = False
    different_values = None
    telling = frozenset({"hash", "digest", "checksum", "signature", "sig", "hmac", "mac", "crc", "crc32", "md5"})
    telling |= {"sha", "sha1", "sha256", "sha512"}
    qualifying = frozenset({"prev", "previous", "chain", "integrity", "hex"})

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        may_be_one = place.name in sample.opaque_values or self.is_named_so(place, sample)
        if isinstance(place.value, bool | dict) or not may_be_one:
            return None
        # The same value beside another payload is not made from the payload.
        return sample.digested.setdefault((place.name, _hex(place.value)), sample.row.data) == sample.row.data


class _Size(Derivation):
    what = "the payload's size"
    parts = _BESIDE_THE_PAYLOAD
    telling = frozenset({"size", "length", "bytes"})

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        data = sample.row.data
        return str(place.value) in (str(len(data)), str(len(data.decode(errors="replace"))))


class _Value(Derivation):
    what = "a value of the payload"
    parts = ("column",)
    by_type = True

    def fits(self, place: RowPlace, sample: SampledRow) -> bool | None:
        return _text(place.value) in sample.values

    def value(self, place: RowPlace, sample: SampledRow) -> Any:
        return _text(place.value)

    def is_named_so(self, place: RowPlace, sample: SampledRow) -> bool:
        return any(place.name.lower().endswith(name.lower()) for name in sample.field_names)


TYPE = _Type()
VERSION = _Version()
SEQUENCE = _Number("sequence", {"seq", "sequence", "playhead", "version", "revision", "index"})
POSITION = _Number("position", {"position", "offset", "notification"})
DERIVATIONS = (TYPE, VERSION, SEQUENCE, POSITION, _FieldNames(), _Digest(), _Opaque(), _Size(), _Value())


def may_name_type(row: Row) -> bool:
    """Take a quick look whether a row's JSON holds its type's name."""
    name = _letters(re.split(_QUALIFIER, row.type)[-1]).encode()
    return name in (row.data + (row.metadata or b"")).lower().translate(None, b" _-")


def is_lost(value: Any, old: bytes, new: bytes) -> bool:
    """Take a quick look whether a column's value stands in a payload, and no longer in the new one."""
    text = str(value).encode()
    return _stands_in(text, old) and not _stands_in(text, new)


def _stands_in(value: bytes, payload: bytes) -> bool:
    return value in payload and any(value + end in payload for end in (b'"', b",", b"}", b"]", b".0"))


def _names_type(text: str, type: str) -> bool:
    """Tell whether a text is a type's name in some spelling, or that of the class or module which it lies in."""
    *outer, last = re.split(_QUALIFIER, type)
    name = re.compile(rf"{re.escape(_letters(last))}(event)?(v\d+)?")
    if name.fullmatch(_letters(text)):
        return True
    is_qualified = bool(re.search(rf"\w{_QUALIFIER}\w", text)) and " " not in text.partition(",")[0]
    if not is_qualified:
        return False
    has_name = any(name.fullmatch(_letters(word)) for word in re.split(r"[^\w-]+", text))
    return has_name or (bool(outer) and type.startswith(text))


def _letters(name: str) -> str:
    return re.sub(r"[ _-]", "", name).lower()


def _parts(version: str) -> str:
    return re.sub(r"([.-]0+)+$", "", version).replace("-", ".")


def _is_chained(place: RowPlace, sample: SampledRow) -> bool:
    """Tell whether a place holds the digest that the row before has in another place, as a hash chain does."""
    earlier = sample.previous.opaque_values if sample.previous else {}
    value = sample.opaque_values.get(place.name)
    return any(text == value and text != sample.opaque_values.get(name) for name, text in earlier.items())


def _hex(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _text(value: Any) -> bytes:
    """Spell a value alike, be it JSON or a column's text."""
    if isinstance(value, str):
        value = value.encode()
    text = value if isinstance(value, bytes) else codec.encode(value)
    return codec.canonical(text).removesuffix(b".0")


def _spaced(document: Any) -> bytes:
    """Write a payload as Python's `json` does with sorted keys."""
    return json.dumps(document, sort_keys=True, default=str).encode()


def _spellings_of_digests(text: bytes) -> Iterator[str]:
    for name in ("md5", "sha1", "sha256", "sha512"):
        digest = hashlib.new(name, text, usedforsecurity=False).digest()
        yield digest.hex()
        yield base64.b64encode(digest).decode().lower()
    checksum = zlib.crc32(text)
    yield str(checksum)
    yield f"{checksum:08x}"
