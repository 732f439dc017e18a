"""What the descriptions of exports cannot say. Each class sees the lines of one file, in order."""

import base64

from msgspec import Raw

from workbench.json_values import codec
from workbench.stores.envelope import unwrapped

Line = dict[str, Raw]


class Export:
    """An export that needs no logic."""

    in_order = False  # whether the lines have turned out to be in the order that the description asks for

    def prepare(self, line: Line) -> Line | None:
        """Return a line for the description to read, or None if it is no event. Raises ValueError for a bad one."""
        return line


def _value(line: Line, key: str) -> object:
    return codec.decode(bytes(line.get(key, b"null")))


def _raw(value: object) -> Raw:
    return Raw(codec.encode(value))


class Kafka(Export):
    """Only offsets order a partition. Partitions are merged by time, in case a key has moved between them."""

    def __init__(self) -> None:
        self._reached: dict[str, tuple[int, int]] = {}  # by partition: the last offset, and the highest time

    def prepare(self, line: Line) -> Line | None:
        partition = f"{_value(line, 'topic')}/{_value(line, 'partition')}"
        offset, time, headers = (_value(line, it) for it in ("offset", "ts", "headers"))
        last, latest = self._reached.get(partition, (-1, 0))
        if not isinstance(offset, int) or offset <= last:
            raise ValueError("its offset is not after the one before it in its partition, as when dumps are joined")
        self._reached[partition] = offset, (latest := max(latest, time if isinstance(time, int) else 0))
        if _value(line, "payload") is None and not headers:  # a tombstone
            return None
        if isinstance(headers, list):
            line["headers"] = _raw(dict(zip(map(str, headers[::2]), headers[1::2], strict=False)))
        return line | {"turn": _raw(latest)} | ({"key": _raw(partition)} if _value(line, "key") is None else {})


class CloudEvents(Export):
    """A payload may be in base64. Each source counts its own sequence, so a file that follows all of them is kept."""

    def __init__(self) -> None:
        self._reached: dict[bytes, tuple[int, str]] = {}
        self.in_order = True

    def prepare(self, line: Line) -> Line | None:
        if (sequence := _value(line, "sequence")) is not None:
            source, text = bytes(line.get("source", b"")), str(sequence)
            at = (int(text), "") if text.isdecimal() else (0, text)
            self.in_order &= self._reached.get(source, at) <= at
            self._reached[source] = at
        if isinstance(packed := _value(line, "data_base64"), str):
            payload = unwrapped(base64.b64decode(packed))
            line["data"] = _raw(packed) if codec.why_unreadable(payload) else Raw(payload)
            del line["data_base64"]
        return line
