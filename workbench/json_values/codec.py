"""JSON text to values and back, without changing a digit."""

import json
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any, NoReturn

import msgspec

from workbench.json_values.paths import Path, walk

MAX_PAYLOAD_BYTES = 32 * 1024 * 1024
MAX_NESTING = 127  # the validator's parser goes no deeper
_BACKSLASH = ord("\\")  # one byte is found ten times as fast as several

Decode = Callable[[bytes], Any]


class Number(float):
    """A float that remembers how it was written, so that it is written back the same way."""

    __slots__ = ("text",)
    text: str

    def __repr__(self) -> str:
        # Print as the application's own floats do, unless that would lose digits.
        short = float.__repr__(self)
        return short if short == self.text or Decimal(short) == Decimal(self.text) else self.text


def exact_number(text: str) -> float:
    """Return a float that is encoded as this text again: a plain one if that does it, and else a `Number`."""
    number = float(text)
    if _encode_plain(number) == text.encode():
        return number
    if len(text.lower().partition("e")[2].lstrip("+-0")) > 4:
        raise ValueError("out of range")
    number = Number(text)
    number.text = text
    return number


class ForgottenError(TypeError):
    """Code computed with a value whose key was destroyed."""


class _Forgotten:
    __slots__ = ()

    def _refuse(self, *_: object) -> NoReturn:
        raise ForgottenError("this value was forgotten: move it, or test for it with `is FORGOTTEN`")

    __str__ = __format__ = __bool__ = __hash__ = __eq__ = __ne__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __len__ = __iter__ = __contains__ = __getitem__ = _refuse
    __int__ = __float__ = __index__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # copy, pickle and debuggers probe for hooks
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return "FORGOTTEN"

    def __reduce__(self) -> str:
        return "FORGOTTEN"


FORGOTTEN: Any = _Forgotten()
SEALED: Any = _Forgotten()  # for experiments: it can only be moved too, but no code tests for it
FORGOTTEN_JSON = "$wb:forgotten"  # the string that stands for it in JSON text
_FORGOTTEN_BYTES = FORGOTTEN_JSON.encode()
_DOLLAR = ord("$")  # one byte is found ten times as fast as several


def _encode_ours(value: object) -> Any:
    if type(value) is Number:
        return msgspec.Raw(value.text)
    if value is FORGOTTEN:
        return FORGOTTEN_JSON
    raise TypeError(f"{type(value).__name__} is not JSON")


_decode_exactly: Decode = msgspec.json.Decoder(float_hook=exact_number).decode


def decode(text: bytes) -> Any:
    """Decode JSON text. A float that would not be written back the same way becomes a `Number`."""
    if len(text) > 1000 and text.count(b".") * 30 > len(text):  # writing it back is cheaper than a call for each float
        with suppress(msgspec.ValidationError):
            if _encode_plain(value := _decode_plain(text)).translate(None, b" ") == text.translate(None, b" "):
                return value
    return _decode_exactly(text)


def decode_quickly(text: bytes) -> Any:
    """Like `decode`, for a look at the structure: a float may be rounded."""
    try:
        return _decode_plain(text)
    except msgspec.ValidationError:  # a number that is too large for a float
        return _decode_exactly(text)


def decode_all_quickly(texts: list[bytes]) -> list[Any]:
    """Like `decode_quickly`, for each text."""
    try:
        return list(map(_decode_plain, texts))
    except msgspec.ValidationError:
        return list(map(decode_quickly, texts))


# Lenient: it converts dates, sets and the like. `first_non_json` names what would not come back as it went in.
encode: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=_encode_ours).encode
# Faster, for values without a `Number` or FORGOTTEN. Those make `_encode_plain` raise TypeError.
_encode_plain: Callable[[Any], bytes] = msgspec.json.Encoder().encode
_decode_plain: Decode = msgspec.json.Decoder().decode


def as_array(texts: Iterable[bytes]) -> bytes:
    """Join JSON texts into one. That is quicker to work on than each of them."""
    return b"[%b]" % b",".join(texts)


def as_we_spell(texts: list[bytes]) -> bytes:
    """Return an array of JSON texts, without the spaces and the escapes that `encode` would not write."""
    without_escapes = [encode(decode(text)) if _BACKSLASH in text else text for text in texts]
    return msgspec.json.format(as_array(without_escapes), indent=-1)


def encode_or_raise(value: Any) -> bytes:
    """Like `encode`, but with ValueError for what cannot be encoded."""
    try:
        return encode(value)
    except (TypeError, RecursionError, OverflowError):
        raise ValueError("not JSON") from None


def round_trip(value: Any, decode: Decode = decode) -> tuple[bytes, Any]:
    """Return a value as JSON text, and decoded again. Raises ValueError unless it comes back as it went in."""
    try:
        try:
            copy = _decode_plain(text := _encode_plain(value))
        except TypeError:
            copy = decode(text := encode(value))
        if copy == value and len(text) <= MAX_PAYLOAD_BYTES:
            return text, copy
    except (TypeError, RecursionError, OverflowError):
        pass
    raise ValueError("not JSON")


def decode_with_forgotten(text: bytes) -> Any:
    """Like `decode`, but with FORGOTTEN for each value that was forgotten."""
    if _DOLLAR in text and _FORGOTTEN_BYTES in text:
        return _restore_forgotten(decode(text))
    return decode(text)


def with_forgotten(value: Any) -> Any:
    """Return a decoded value with FORGOTTEN for each string that stands for it. If it has none, it stays the same."""
    with suppress(TypeError, RecursionError, OverflowError):  # what JSON cannot hold was not read from a store
        if holds_forgotten(encode(value)):
            return _restore_forgotten(value)
    return value


def holds_forgotten(text: bytes) -> bool:
    """Tell quickly whether JSON text may hold a forgotten value."""
    return _DOLLAR in text and _FORGOTTEN_BYTES in text


def _restore_forgotten(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore_forgotten(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_forgotten(item) for item in value]
    return FORGOTTEN if type(value) is str and value == FORGOTTEN_JSON else value


def why_unreadable(text: bytes) -> str | None:
    """Say why a stored payload cannot be used, as the end of a sentence. Returns None if it can."""
    if len(text) > MAX_PAYLOAD_BYTES:
        return f"is larger than the limit of {MAX_PAYLOAD_BYTES >> 20} MiB"
    try:
        value = decode(text)
        too_deep = may_pass_limits(text) and _is_too_deep(value)
    except RecursionError:
        too_deep = True
    except ValueError as error:
        if "out of range" in str(error):
            return "holds a number that Python cannot, with over 4,300 digits or an exponent of over four"
        return _what_it_is_instead(text)
    return f"is nested deeper than the limit of {MAX_NESTING} levels" if too_deep else None


def is_plainly_readable(text: bytes) -> bool:
    """Tell quickly that a text is JSON, and within the limits of size and depth. If not, ask `why_unreadable`."""
    try:
        _decode_plain(text)
    except (ValueError, RecursionError):
        return False
    return not may_pass_limits(text)


def _what_it_is_instead(text: bytes) -> str:
    """Name the format of a text that is not JSON."""
    outside_strings = re.sub(rb'(?s)"(?:[^"\\]++|\\.)*+"', b"", text)
    if word := re.search(rb"NaN|Infinity", outside_strings):
        return f"holds {word[0].decode()}, which is not JSON"
    if text.lstrip().startswith(b"<"):
        return "is XML, and only JSON is supported"
    if text.lstrip().startswith(b"---"):
        return "is YAML, and only JSON is supported"
    if re.match(rb"[^{\[\"]*[\x00-\x08\x0e-\x1f]", text):
        return "is binary, as Avro and Protobuf are, and only JSON is supported"
    return "is not JSON" if text.strip() else "is empty"


def _is_too_deep(document: Any) -> bool:
    level = _containers([document])
    for _ in range(MAX_NESTING):
        children = (container.values() if type(container) is dict else container for container in level)
        level = _containers(chain.from_iterable(children))
        if not level:
            return False
    return True


def _containers(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if type(value) in (dict, list)]


def decode_readable(texts: list[bytes]) -> dict[int, Any]:
    """Like `decode_quickly` for each text that can be used, by its index."""
    with suppress(ValueError, RecursionError):
        doubtful = [text for text in texts if may_pass_limits(text)]
        if not any(map(why_unreadable, doubtful)):
            return dict(enumerate(map(_decode_plain, texts)))
    return {at: decode_quickly(text) for at, text in enumerate(texts) if not why_unreadable(text)}


def may_pass_limits(text: bytes) -> bool:
    """Tell at a glance whether a text may be too large, or nested too deeply."""
    size = len(text)
    return size > 2 * MAX_NESTING and (size > MAX_PAYLOAD_BYTES or text.count(b"{") + text.count(b"[") > MAX_NESTING)


def first_non_json(document: Any) -> tuple[Path, str] | None:
    """Find the first thing in a value that JSON cannot hold. Returns its path, and what it is."""
    for path, value in walk(document):
        if isinstance(value, dict | list) and len(path) >= MAX_NESTING:
            return path[:1], f"more than {MAX_NESTING} levels of nesting, or a cycle"
        if what := _non_json(value):
            return path, what
    return None


def _non_json(value: Any) -> str | None:
    """Describe a value that JSON cannot hold, without a look at the values inside it."""
    if isinstance(value, dict):
        has_text_keys = all(isinstance(key, str) and _is_unicode(key) for key in value)
        return None if has_text_keys else "a key that is not text"
    if type(value) is str:
        return None if _is_unicode(value) else "half a surrogate pair"
    if type(value) is float:
        return None if math.isfinite(value) else "NaN or infinity"
    if value is None or value is FORGOTTEN or isinstance(value, list) or type(value) in (bool, int, Number):
        return None
    return f"a {type(value).__name__}"


def _is_unicode(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)


def number_by_value(text: str) -> str:
    """Spell a number by its value, as `jsonb` does: 1.50 is 1.5 and 1e2 is 100, but 1.0 is not 1."""
    if ("e" in text or "E" in text) and (exponent := text.lower().partition("e")[2].lstrip("+-")):
        if len(exponent.lstrip("0")) > 3:
            return text
        text = format(Decimal(text), "f")
    if text[-1] == "0" and "." in text:
        text = text.rstrip("0")
        return text + "0" if text[-1] == "." else text
    return text


_decode_by_value = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(number_by_value(text))).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def canonical(text: bytes) -> bytes:
    """Return one form for all JSON texts that differ only in key order, spacing and spelling. Other text stays."""
    try:
        return _encode_sorted(_decode_by_value(text))
    except (ValueError, RecursionError):
        return text


def with_escapes(text: bytes) -> bytes:
    """Write JSON text in pure ASCII. What is not UTF-8, such as a compressed payload, stays as it is."""
    try:
        return re.sub(r"[^\0-\x7f]+", lambda found: json.dumps(found[0])[1:-1], text.decode()).encode()
    except UnicodeDecodeError:
        return text


def has_duplicate_keys(text: bytes) -> bool:
    """Tell whether an object has a key twice. Decoding keeps only the last, so a rewrite would lose the other."""
    has_hidden_quotes = _BACKSLASH in text and b"\\u0022" in text
    if not has_hidden_quotes and text.count(b'"') == encode(decode_quickly(text)).count(b'"'):
        return False
    found = []
    json.loads(text, object_pairs_hook=lambda pairs: found.append(len(dict(pairs)) < len(pairs)))
    return any(found)
