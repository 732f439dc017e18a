"""`--until`: the log as it was at a time, or at a position."""

from datetime import UTC, date, datetime, time

from workbench.errors import WorkbenchError
from workbench.events import instant
from workbench.stores.source import Source

Until = datetime | int


def parse_until(text: str | None) -> Until | None:
    """Read a position, a time or a day. A day includes all of its events, and a time without a zone is in UTC."""
    if text is None:
        return None
    text = text.strip()
    if text.isdecimal():
        return int(text)
    try:
        return datetime.combine(date.fromisoformat(text), time.max, UTC) if len(text) <= 10 else instant(text)
    except ValueError:
        forms = "a position such as 1200, a day such as 2024-03-05, or a time such as 2024-03-05T12:00+01:00"
        raise WorkbenchError(f"--until takes {forms}.") from None


def go_back(source: Source, until: Until | None) -> None:
    """Have a source end there, and every source that is opened from it."""
    if until is None:
        return
    source.pin()
    if isinstance(until, int):
        if not source.layout.position:
            raise WorkbenchError(f"{source.shown} has no positions. Give --until a time.")
        source.last_position = min(until, source.last_position or until)
    else:
        source.last_time = until
    source.at_checkpoint = True


def up_to(until: Until | None) -> str:
    """Return the sentence for a verdict on the past, or nothing."""
    if until is None:
        return ""
    if isinstance(until, int):
        return f"This is the log up to position {until}."
    return f"This is the log up to {until:%Y-%m-%d %H:%M:%S} UTC."
