r"""A model's pattern in the words of JSON Schema, where `\w` and `\d` stand for ASCII alone."""

import re

_CLASSES = {r"\w": r"\p{Alphabetic}\p{M}\p{N}\p{Pc}\p{Join_Control}", r"\d": r"\p{Nd}", r"\s": r"\p{White_Space}"}
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]\\])*\]|.", re.DOTALL)
_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def portable(pattern: str) -> str:
    """Replace the anchor that only Python knows."""
    return "".join("$" if token == r"\Z" else token for token in _TOKEN.findall(pattern))


def with_flags(pattern: re.Pattern[str]) -> str:
    """Write a compiled pattern with its flags inside."""
    letters = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
    if not letters:
        return portable(pattern.pattern)
    return f"(?{letters}){portable(pattern.pattern)}"


def beyond_ascii(pattern: str) -> str:
    """Spell out the letters, digits and spaces of all scripts, which the libraries accept."""
    return "".join(map(_translated, _TOKEN.findall(pattern)))


def _translated(token: str) -> str:
    if token in _CLASSES:
        return f"[{_CLASSES[token]}]"
    if token == ".":
        return r"[^\n]"
    if token.startswith("[^"):
        return _negated_class(token)
    if token.startswith("["):
        return _spelled_out(token)
    return token


def _negated_class(token: str) -> str:
    r"""`[^\W\d]` is the usual way to ask for a letter."""
    if r"\W" not in token:
        return token
    word = _translated(r"\w")
    excluded = _spelled_out(token[2:-1].replace(r"\W", ""))
    if not excluded:
        return word
    return f"(?:(?![{excluded}]){word})"


def _spelled_out(members: str) -> str:
    return re.sub(r"\\.", lambda escape: _CLASSES.get(escape[0], escape[0]), members)
