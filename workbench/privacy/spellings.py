"""The other ways to write one text: with or without escapes and accents."""

import html
import re
import unicodedata
from urllib.parse import unquote_to_bytes

from anyascii import anyascii

_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u200c\u200d\u2060\ufeff"))
_ACCENTS = re.compile("[\u0300-\u036f]")
_LATIN_LETTERS = re.compile("[\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u1e00-\u1eff]+")
_TWO_LETTERS = {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"}
_SPELT_OUT = str.maketrans(_TWO_LETTERS | {letter.upper(): two.title() for letter, two in _TWO_LETTERS.items()})
_BACKSLASH_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|(?:\\x[0-9a-fA-F]{2})+|\\[ntr"/\\]')
_PERCENT_ESCAPES = re.compile("(?:%[0-9a-fA-F]{2})+")
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}
_DEEPEST = 5  # layers of one sort of escape, as in JSON inside a string inside JSON


def without_accents(text: str) -> str:
    """Write `Łukasz Wałęsa` as `Lukasz Walesa`. Other scripts lose their accents, but are not made Latin."""
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFKD", text.translate(_INVISIBLE))
    bare = unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed))
    return _LATIN_LETTERS.sub(lambda letters: anyascii(letters[0]), bare)


def spelt_out(text: str) -> str:
    """Write `Müller` as `Mueller`."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_SPELT_OUT)


def unescapings(text: str) -> list[str]:
    """List a text as it is written, and after each layer of escapes is taken off.

    Only its author knows which of these is meant: in `LIKE '%dan%'`, the `%da` is no escape.
    """
    layers = [text]
    for _ in range(_DEEPEST):
        count = len(layers)
        for unescape in (_without_backslashes, _without_percents, html.unescape):
            inner = unescape(layers[-1])
            if inner != layers[-1]:
                layers.append(inner)
        if len(layers) == count:
            break
    return layers


def _without_backslashes(text: str) -> str:
    """This also works on JSON that is cut off."""
    return _BACKSLASH_ESCAPE.sub(lambda escape: _character_for(escape[0]), text)


def _character_for(escape: str) -> str:
    letter = escape[1]
    if letter == "u":
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", errors="replace")
    if letter == "x":
        return _as_text(bytes.fromhex(escape.replace("\\x", "")))
    return _CONTROLS.get(letter, letter)


def _without_percents(text: str) -> str:
    return _PERCENT_ESCAPES.sub(lambda escapes: _as_text(unquote_to_bytes(escapes[0])), text)


def _as_text(escaped: bytes) -> str:
    """`%C3%B6` and `%F6` are both an `ö`."""
    try:
        return escaped.decode()
    except UnicodeError:
        return escaped.decode("latin-1")
