"""What the descriptions of exports cannot say. Each class sees the lines of one file, in order."""

import base64
import re
from collections.abc import Container

from msgspec import Raw

from workbench.json_values import codec
from workbench.json_values.text_paths import members, unquoted
from workbench.stores.envelope import unwrapped

Line = dict[str, Raw]
TURN = "wb_turn"  # a key that a class adds to order the lines by
_OF_AN_ENVELOPE = re.compile(r"(?i)type|data|meta_?data|(\w+_?)?id|time(stamp)?|\w+_?at|(\w+_?)?version|source|subject")


class Export:
    """An export that needs no logic. `given` has the keys of the user's own [layout]."""

    def __init__(self, given: Container[str]) -> None:
        self.given = given

    def prepare(self, line: Line) -> Line | None:
        """Return a line for the description to read, or None if it is no event. Raises ValueError for a bad one."""
        return line

    def order(self, described: tuple[str, ...]) -> tuple[str, ...]:
        """Return the order to apply, now that all lines have been seen."""
        return described


def _value(line: Line, key: str) -> object:
    return codec.decode(bytes(line.get(key, b"null")))


def _raw(value: object) -> Raw:
    return Raw(codec.encode(value))


def _without_connects_wrapper(value: Raw) -> Raw:
    """Kafka Connect's JSON converter encodes a text once more, and by default puts it beside its `schema`."""
    text = unquoted(bytes(value))
    wrapper = members(text)
    if wrapper.keys() == {"schema", "payload"} and _describes_a_type(bytes(wrapper["schema"])):
        return wrapper["payload"]
    if text.startswith(rb'"\"') and not codec.why_unreadable(inner := codec.decode(text).encode()):
        return Raw(inner)
    return value


def _describes_a_type(schema: bytes) -> bool:
    return schema == b"null" or "type" in members(schema)


class Kafka(Export):
    """Only offsets order a partition. Partitions are merged by time, in case a key has moved between them."""

    def __init__(self, given: Container[str]) -> None:
        super().__init__(given)
        self._reached: dict[str, tuple[int, int]] = {}  # by partition: the last offset, and the highest time

    def prepare(self, line: Line) -> Line | None:
        partition = f"{_value(line, 'topic')}/{_value(line, 'partition')}"
        offset = _value(line, "offset")
        time = _value(line, "ts")
        headers = _value(line, "headers")
        turn = self._advance(partition, offset, time)
        if _value(line, "payload") is None and not headers:  # a tombstone
            return None

        if isinstance(headers, list):
            line["headers"] = _raw(_headers_by_name(headers))
        for name in line.keys() & {"key", "payload"}:
            line[name] = _without_connects_wrapper(line[name])
        if bytes(line.get("key", b"")).startswith((b"{", b"[")):  # a struct, which kcat would show as text
            line["key"] = _raw(bytes(line["key"]).decode())
        if _has_envelope(line) and "type" not in self.given and "data" not in self.given:
            line["envelope"] = line.pop("payload")

        prepared = line | {TURN: _raw(turn)}
        if _value(line, "key") is None:
            prepared["key"] = _raw(partition)
        return prepared

    def _advance(self, partition: str, offset: object, time: object) -> int:
        """Note a partition's next message, and return the highest time that the partition has reached."""
        last_offset, latest = self._reached.get(partition, (-1, 0))
        if not isinstance(offset, int) or offset <= last_offset:
            raise ValueError("its offset is not after the one before it in its partition, as when dumps are joined")
        latest = max(latest, time if isinstance(time, int) else 0)
        self._reached[partition] = offset, latest
        return latest


def _headers_by_name(headers: list[object]) -> dict[str, object]:
    """kcat lists names and values in turn. A name that is repeated gets a list of its values."""
    by_name: dict[str, list[object]] = {}
    for name, value in zip(headers[::2], headers[1::2], strict=False):
        by_name.setdefault(str(name), []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in by_name.items()}


def _has_envelope(line: Line) -> bool:
    """Tell whether a message's value is a whole event, with a type and a payload inside."""
    keys = members(unquoted(bytes(line.get("payload", b"null")))).keys()
    return keys >= {"type", "data"} and ("specversion" in keys or all(map(_OF_AN_ENVELOPE.fullmatch, keys)))


class CloudEvents(Export):
    """A payload may be in base64. Each source counts its own sequence, so a file that follows all of them is kept."""

    def __init__(self, given: Container[str]) -> None:
        super().__init__(given)
        self._reached: dict[bytes, str] = {}  # by source
        self._in_order = True

    def prepare(self, line: Line) -> Line | None:
        source = bytes(line.get("source", b""))
        sequence = _value(line, "sequence")
        turn = self._reached.get(source, "")
        if sequence is not None:
            before = turn
            turn = re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(sequence))
            self._in_order &= before <= turn
            self._reached[source] = turn

        packed = _value(line, "data_base64")
        if isinstance(packed, str):
            payload = unwrapped(base64.b64decode(packed))
            line["data"] = _raw(packed) if codec.why_unreadable(payload) else Raw(payload)
            del line["data_base64"]
        return line | {TURN: _raw(f"at {turn}")}

    def order(self, described: tuple[str, ...]) -> tuple[str, ...]:
        if "order" in self.given or not described:
            return described
        if not self._reached:
            return ()
        return ("position",) if self._in_order else described
