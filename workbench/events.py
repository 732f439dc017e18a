"""Events as users see them, rows as the pipeline carries them, and kinds."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.json_values import codec

Version = int | str
VERSION = r"\d+(?:[.-]\d+)*"
BY_SHAPE = "?"  # the version of a row whose store records none: the schema that it fits tells


class Kind:
    """A type at a version. `a/b.v1` and `a.b.v1.0.0` are two spellings of one kind."""

    __slots__ = ("family", "number", "type", "version")

    def __init__(self, type: str, version: object) -> None:
        text = str(version).strip().lstrip("vV")
        if not re.fullmatch(VERSION, text):
            raise ValueError("not a version")
        self.type = type
        self.version: Version = int(text) if text.isdigit() else text
        self.family = family_of(type)
        number = [int(part) for part in re.split(r"[.-]", text)]
        while number and not number[-1]:
            number.pop()
        self.number = tuple(number)

    @classmethod
    def parse(cls, text: str) -> "Kind":
        match = re.fullmatch(rf"(.+)\.v({VERSION})", text) if isinstance(text, str) else None
        if not match:
            raise WorkbenchError(f"{text!r} is not a kind. Write a type and a version, such as 'Paid.v2'.")
        return cls(match[1], match[2])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kind) and (self.family, self.number) == (other.family, other.number)

    def __lt__(self, other: "Kind") -> bool:
        return (self.family, self.number) < (other.family, other.number)

    def __hash__(self) -> int:
        return hash((self.family, self.number))

    def __repr__(self) -> str:
        return f"{self.type}.v{self.version}"


def family_of(type: str) -> str:
    """Nested schema folders can stand for either separator."""
    return type.replace("/", ".")


class Event(msgspec.Struct):
    """What applications, steps and handlers see."""

    stream_id: str
    type: str
    data: Any
    version: Version | None = None
    sequence: int | None = None
    position: int | None = None
    metadata: Any = None
    recorded_at: datetime | None = None


class Row(msgspec.Struct, gc=False):
    """An event with its payload still as JSON text, so that whoever decodes it owns the result."""

    stream_id: str
    type: str
    data: bytes
    version: Any = None
    sequence: Any = None
    position: int | None = None
    metadata: bytes | None = None
    recorded_at: Any = None  # as stored; see `instant`
    id: Any = None  # finds the row in its table again

    @classmethod
    def of(cls, event: Event) -> "Row":
        metadata = None if event.metadata is None else codec.encode(event.metadata)
        data = codec.encode(event.data)
        return cls(
            event.stream_id,
            event.type,
            data,
            event.version,
            event.sequence,
            event.position,
            metadata,
            event.recorded_at,
        )

    def event(self, decode: codec.Decode = codec.decode) -> Event:
        return Event(
            self.stream_id,
            self.type,
            decode(self.data),
            self.version,
            self.sequence,
            self.position,
            decode(self.metadata) if self.metadata else None,
            instant(self.recorded_at),
        )

    @property
    def kind(self) -> str:
        return self.type if self.version in (None, "", BY_SHAPE) else f"{self.type}.v{self.version}"


def instant(stored: Any) -> datetime | None:
    """A stored time in UTC. One without an offset is UTC; a number counts seconds, or milliseconds, from 1970."""
    if stored is None or stored == "":
        return None
    if isinstance(stored, str):
        stored = datetime.fromisoformat(stored)
    elif not isinstance(stored, datetime):
        # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973.
        return datetime.fromtimestamp(float(stored / 1000 if stored > 1e11 else stored), UTC)
    moment: datetime = stored
    if moment.tzinfo is UTC:
        return moment
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
