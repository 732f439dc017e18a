"""The types of what a report may hold. A value of the user's gets one only from `privacy/redaction.py`."""

from typing import NewType, TypedDict

Shown = NewType("Shown", object)  # a JSON value, with all hidden that may not be shown
ShownText = NewType("ShownText", str)


class ShownDifference(TypedDict):
    """One field, and its value on each side."""

    path: ShownText
    left: Shown
    right: Shown


class Where(TypedDict, total=False):
    """What finds an event again. `commands/hidden_ids.py` replaces the ids that are personal."""

    stream_id: str | None
    position: int | None
    sequence: int | None
    kind: str | None


class Evidence(Where, total=False):
    """One example of a finding. The list of keys is closed, so that no value has another way into a report."""

    streams: list[str]
    more_streams: int
    last_stream: str
    subject: str
    key: ShownText
    path: ShownText | None
    error: ShownText | None
    data: Shown | None
    looked_up: Shown
    sides: list[str]
    differences: list[ShownDifference]
