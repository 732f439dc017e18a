"""The lines of `wb explain`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from workbench.events import Row, instant
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.json_values.paths import ABSENT
from workbench.privacy.origins import ORDINARY, Origin
from workbench.privacy.redaction import Redactor
from workbench.results.shown import Shown


def name_of(row: Row) -> str:
    """Name an event by its numbers."""
    numbers = {"sequence": row.sequence, "position": row.position}
    return ", ".join(f"{name} {number}" for name, number in numbers.items() if number is not None)


def name_and_time(row: Row) -> str:
    """Name an event, and say below when it was recorded."""
    with suppress(ValueError):
        if time := instant(row.recorded_at):
            return f"{name_of(row)}\n{time:%Y-%m-%d %H:%M:%S} UTC"
    return name_of(row)


def event_line(redactor: Redactor, row: Row, before: Sequence[Row] = (), origin: Origin = ORDINARY) -> str:
    """Write an event's kind and payload. A hidden value says if it differs from the events `before`."""
    return f"{row.kind} {json_text(redactor.payload(row, before, origin))}"


def change_lines(redactor: Redactor, projection: str, before: Any, after: Any, origin: Origin) -> Iterator[str]:
    """Yield a line for each field in which a state has changed."""
    if before is ABSENT and isinstance(after, dict):
        before = {}
    for found in explain_diff(before, after):
        shown = redactor.difference(found, origin, origin)
        yield f"{projection}: {shown['path'] or 'state'} {json_text(shown['left'])} => {json_text(shown['right'])}"


def json_text(value: Shown) -> str:
    """Write a value as JSON."""
    return ABSENT.value if value == ABSENT.value else codec.encode(value).decode()
