"""The bytes in a line of `kcat -J`. It escapes control bytes and copies all others, so a line need not be UTF-8."""

import json
import re
from typing import Any

from workbench.json_values import codec

_FRAME_BYTES = 5  # of a schema registry: a zero, and the schema's id
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_ESCAPED_CONTROL = re.compile(rb"\\u00[01]")


def has_binary_values(line: bytes) -> bool:
    """Tell whether a line is one of kcat's, with a key or a value that is not text."""
    is_of_kcat = b'"topic"' in line and b'"offset"' in line
    return is_of_kcat and bool(_ESCAPED_CONTROL.search(line) or not _is_utf8(line))


def as_text(line: bytes) -> bytes:
    """Return the line with a binary key in hexadecimal, and without a registry's frames. Raises ValueError."""
    message = json.loads(line.decode("latin-1"), strict=False)  # so each character of a string is one byte
    if isinstance(message.get("payload"), str):
        message["payload"] = _payload(_bytes_of(message["payload"]))
    for name in message.keys() - {"payload"}:
        message[name] = _text_or_hexadecimal(message[name])
    return codec.encode(message)


def _bytes_of(text: str) -> bytes:
    """A line that another tool has rewritten may escape any character."""
    return b"".join(bytes([ord(char)]) if ord(char) < 256 else char.encode() for char in text)


def _payload(value: bytes) -> str:
    is_framed = value.startswith(b"\0") and len(value) > _FRAME_BYTES
    text = value[_FRAME_BYTES:] if is_framed else value
    if _is_text(text) and not (is_framed and codec.why_unreadable(text)):
        return text.decode()
    if text.startswith(b'{"') and not _CONTROL.search(text):
        raise ValueError("the value is JSON in another encoding than UTF-8. Convert the dump, as with `iconv`")
    raise ValueError(
        "the value is binary, as Avro and Protobuf are, and only JSON is read. "
        "Have kcat decode Avro with `-s value=avro -r REGISTRY`, or convert the values to JSON"
    )


def _text_or_hexadecimal(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_text_or_hexadecimal, value))
    if isinstance(value, dict):
        return {name: _text_or_hexadecimal(item) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    content = _bytes_of(value)
    if content.startswith(b"\0") and content[_FRAME_BYTES:].startswith((b'"', b"{")):
        unframed = content[_FRAME_BYTES:]
        content = content if codec.why_unreadable(unframed) else unframed
    return content.decode() if _is_text(content) else content.hex()


def _is_text(content: bytes) -> bool:
    return _is_utf8(content) and not _CONTROL.search(content)


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True
