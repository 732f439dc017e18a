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
        offset, time, headers = (_value(line, it) for it in ("offset", "ts", "headers"))
        last, latest = self._reached.get(partition, (-1, 0))
        if not isinstance(offset, int) or offset <= last:
            raise ValueError("its offset is not after the one before it in its partition, as when dumps are joined")
        self._reached[partition] = offset, (latest := max(latest, time if isinstance(time, int) else 0))
        if _value(line, "payload") is None and not headers:  # a tombstone
            return None
        if isinstance(headers, list):
            values: dict[str, list[object]] = {}
            for name, value in zip(headers[::2], headers[1::2], strict=False):
                values.setdefault(str(name), []).append(value)
            line["headers"] = _raw({name: it if it[1:] else it[0] for name, it in values.items()})
        for name in line.keys() & {"key", "payload"}:
            line[name] = _without_connects_wrapper(line[name])
        if bytes(line.get("key", b"")).startswith((b"{", b"[")):  # a struct, which kcat would show as text
            line["key"] = _raw(bytes(line["key"]).decode())
        keys = members(unquoted(bytes(line.get("payload", b"null")))).keys()
        is_envelope = "specversion" in keys or all(map(_OF_AN_ENVELOPE.fullmatch, keys))
        if keys >= {"type", "data"} and is_envelope and not any(it in self.given for it in ("type", "data")):
            line["envelope"] = line.pop("payload")
        return line | {TURN: _raw(latest)} | ({"key": _raw(partition)} if _value(line, "key") is None else {})


class CloudEvents(Export):
    """A payload may be in base64. Each source counts its own sequence, so a file that follows all of them is kept."""

    def __init__(self, given: Container[str]) -> None:
        super().__init__(given)
        self._reached: dict[bytes, str] = {}  # by source
        self._in_order = True

    def prepare(self, line: Line) -> Line | None:
        source, sequence = bytes(line.get("source", b"")), _value(line, "sequence")
        turn = self._reached.get(source, "")
        if sequence is not None:
            before, turn = turn, re.sub(r"\d+", lambda it: it[0].zfill(30), str(sequence))
            self._in_order &= before <= turn
            self._reached[source] = turn
        if isinstance(packed := _value(line, "data_base64"), str):
            payload = unwrapped(base64.b64decode(packed))
            line["data"] = _raw(packed) if codec.why_unreadable(payload) else Raw(payload)
            del line["data_base64"]
        return line | {TURN: _raw(f"at {turn}")}

    def order(self, described: tuple[str, ...]) -> tuple[str, ...]:
        if "order" in self.given or not described:
            return described
        return () if not self._reached else ("position",) if self._in_order else described
