"""Events as users see them, rows as the pipeline carries them, and kinds."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.results.shown import Where

Version = int | str
VERSION = r"\d+(?:[.-]\d+)*"
BY_SHAPE = "?"  # the version of a row whose store records none: the schema that it fits tells
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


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
        """Read a kind such as `Paid.v2`."""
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
    """Return one spelling for a type's name. Nested schema folders can stand for `/` or for `.`."""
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
    model: Any = None  # the payload as the application's own class has loaded it


class Row(msgspec.Struct, frozen=True, gc=False):
    """An event with its payload still as JSON text, so that whoever decodes it owns the result."""

    stream_id: str
    type: str
    data: bytes
    version: Any = None
    sequence: Any = None
    position: int | None = None
    metadata: bytes | None = None
    recorded_at: Any = None  # as stored; see `instant`
    extra: tuple[Any, ...] = ()  # the values of further columns that were asked for

    @classmethod
    def of(cls, event: Event) -> "Row":
        """Encode an event."""
        metadata = None if event.metadata is None else codec.encode(event.metadata)
        numbers = event.version, event.sequence, event.position
        return cls(event.stream_id, event.type, codec.encode(event.data), *numbers, metadata, event.recorded_at)

    def as_event(self, data: Any, decode: codec.Decode = codec.decode) -> Event:
        """Return the row as an event with this decoded payload. Raises ValueError for unreadable metadata or time."""
        metadata = decode(self.metadata) if self.metadata else None
        time = instant(self.recorded_at)
        return Event(self.stream_id, self.type, data, self.version, self.sequence, self.position, metadata, time)

    @property
    def kind(self) -> str:
        """The type, with the version if the row has one."""
        return self.type if self.version in (None, "", BY_SHAPE) else f"{self.type}.v{self.version}"

    @property
    def where(self) -> Where:
        """What finds the event again, for a finding's example."""
        return {"stream_id": self.stream_id, "position": self.position, "sequence": self.sequence}


def instant(stored: Any) -> datetime | None:
    """Read a stored time as an instant in UTC, or raise ValueError. A time without an offset is in UTC."""
    try:
        moment = datetime.fromisoformat(stored) if stored[4] == "-" else _other_time(stored)
    except (TypeError, ValueError, LookupError):
        moment = _other_time(stored)
    if moment is None or moment.tzinfo is UTC:
        return moment
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


def nanoseconds(stored: Any) -> int | None:
    """Read a stored time as a count from 1970. Unlike `instant`, it tells times apart that differ by a nanosecond."""
    if (moment := instant(stored)) is None:
        return None
    if (seconds := _seconds_counted(stored)) is not None:
        return int(seconds * 10**9)
    finer = re.search(r"\.\d{6}(\d{1,3})", str(stored))
    return (moment - _EPOCH) // timedelta.resolution * 1000 + int(finer[1].ljust(3, "0") if finer else 0)


def time_by_value(stored: Any) -> Any:
    """Return what is equal for all spellings of a stored time. One that cannot be read stays as it is."""
    try:
        return nanoseconds(stored)
    except ValueError:
        return stored


def _other_time(stored: Any) -> datetime | None:
    """Read a count from 1970, as a number or as text, or a time with a zone's name after its offset."""
    if stored is None or isinstance(stored, datetime):
        return stored
    if (seconds := _seconds_counted(stored)) is not None:
        return datetime.fromtimestamp(float(seconds), UTC)
    text = (stored.decode() if isinstance(stored, bytes) else str(stored)).strip()
    text = re.sub(r"(?<=\d) (?=[-+]\d\d)|(?<=[-+]\d{4}) [A-Z]+$|(?<=[\dZ])\[[\w/+-]+]$", "", text)
    return datetime.fromisoformat(re.sub(" (UTC|GMT)$", "Z", text)) if text else None


def _seconds_counted(stored: Any) -> Decimal | None:
    text = (stored.decode() if isinstance(stored, bytes) else str(stored)).strip()
    if not re.fullmatch(r"-?\d+(\.\d+)?(e\+\d+)?", text) or (isinstance(stored, str) and len(text) == 8):
        return None
    count = Decimal(text)
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        count /= 1000 if abs(count) > 10**11 else 1  # 1e11 seconds is the year 5138, and 1e11 milliseconds is 1973
    if not -6 * 10**10 < count <= 10**11:
        raise ValueError("the time is out of range")
    return count
