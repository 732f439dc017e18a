"""Reading and changing JSON text at a path of keys, without respelling the rest."""

from collections.abc import Sequence

import msgspec

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def members(text: bytes | None) -> dict[str, msgspec.Raw]:
    """Return an object's values as text. Any other value has none. Raises ValueError for what is not JSON."""
    try:
        return _members(text or b"{}")
    except msgspec.ValidationError:
        return {}


def text_at(text: bytes | None, path: Sequence[str]) -> bytes | None:
    """Return the text at a path, or None if there is nothing or null. The path may lead through JSON in a string."""
    for key in path:
        text = bytes(members(text and unquoted(text)).get(key, b"null"))
    return None if text == b"null" else text


def with_text(text: bytes | None, path: Sequence[str], value: bytes | None) -> bytes | None:
    """Return a text with another at a path, or with nothing there for None. A new key comes first, as a tag must."""
    if not path:
        return value
    key = path[0]
    inner = text and unquoted(text)
    found = members(inner)
    if not found and value is not None and not _is_empty(inner):
        raise TypeError("the path leads through a value that is not an object")
    if key not in found and value is None:
        return text

    new = with_text(bytes(found.get(key, b"")), path[1:], value)
    if new is None:
        del found[key]
    elif key in found:
        found[key] = msgspec.Raw(new)
    else:
        found = {key: msgspec.Raw(new)} | found
    changed = msgspec.json.encode(found)
    was_quoted = inner is not text
    return msgspec.json.encode(changed.decode()) if was_quoted else changed


def _is_empty(text: bytes | None) -> bool:
    return (text or b"").strip() in (b"", b"{}", b"[]", b"null")


def unquoted(text: bytes) -> bytes:
    """Return the JSON object or array that a JSON string holds. Any other text stays, as the same object."""
    try:
        inner = msgspec.json.decode(text, type=str).encode() if text[:1] == b'"' else b""
        if inner.lstrip()[:1] in (b"{", b"["):
            msgspec.json.decode(inner, type=msgspec.Raw)
            return inner
    except (ValueError, RecursionError):
        pass
    return text
