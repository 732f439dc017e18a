"""Values as text that is safe to show: nothing in it can move a cursor, break XML or reorder a line."""

import re
from decimal import Decimal
from itertools import zip_longest
from typing import Any

import msgspec

from workbench import system
from workbench.json_values import codec
from workbench.results.report import Table

# Controls, line separators, invisible and bidirectional marks, half surrogate pairs, and what XML forbids.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
# A number under such a heading is an identifier that people search for and paste, so it gets no separators.
_ID_HEADING = re.compile(r"\b(positions?|sequences?|seq|versions?|ids?|key|line|stream|migration|run|year)\b|#")
_FIGURE = re.compile(r"[-+]?[\d,.]*%?")


def visible(text: str) -> str:
    """Escape unsafe characters and line breaks, as Python writes them."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible_lines(text: str) -> str:
    """Escape unsafe characters, but keep line breaks."""
    return "\n".join(map(visible, text.split("\n")))


def as_json(value: Any) -> str:
    """Encode a value as JSON that any reader accepts, with unsafe characters escaped."""
    try:
        encoded = codec.encode(value)
    except UnicodeEncodeError:
        encoded = codec.encode(_without_surrogates(value))
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", encoded.decode())


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    return [_without_surrogates(item) for item in value] if isinstance(value, list | tuple) else value


def literal(value: Any) -> str:
    """Format a value as JSON with spaces to wrap at, so that "1" and 1 look different."""
    return msgspec.json.format(as_json(value), indent=0)


def shown(value: Any) -> str:
    """Format a string as escaped text, and any other value as JSON."""
    return visible(value) if isinstance(value, str) else literal(value)


def amount(value: Any) -> str:
    """Format a number with thousands separators and all of its digits."""
    return f"{Decimal(repr(value)):,}" if isinstance(value, int | float) else shown(value)


def cells(table: Table) -> list[list[str]]:
    """Return a table's rows as text. A cell keeps its line breaks."""
    headings = [*table.columns, *[""] * max(map(len, table.rows), default=0)]
    return [
        [_cell(value, heading or row[0]) for value, heading in zip(row, headings, strict=False)] for row in table.rows
    ]


def numeric_columns(table: Table) -> list[bool]:
    """Return for each column whether it holds only numbers, and so is aligned to the right."""
    return [
        all(_FIGURE.fullmatch(str(value)) for value in column if value is not None)
        for column in zip_longest(*table.rows)
    ]


def _cell(value: Any, heading: Any) -> str:
    if isinstance(value, str):
        return visible_lines(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        is_identifier = _ID_HEADING.search(str(heading).lower().replace("_", " "))
        return amount(value) if abs(value) > 999 and not is_identifier else repr(value)
    return "" if value is None else literal(value)


def explain_command(stream_id: str) -> str | None:
    """Return the shell command that shows a stream, or None for an id that no argument can hold."""
    if re.search(r"[\x00\ud800-\udfff]", stream_id):
        return None
    quoted = system.quoted(stream_id)
    if _UNSAFE.search(stream_id):  # only $'...' can spell these out
        if not system.shell_reads_escapes():
            return None
        escaped = stream_id.replace("\\", "\\\\").replace("'", "\\'")
        quoted = "$'" + _UNSAFE.sub(_as_byte_escapes, escaped) + "'"
    return f"wb explain {'-- ' if stream_id.startswith('-') else ''}{quoted}"


def _as_byte_escapes(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in match[0].encode())
