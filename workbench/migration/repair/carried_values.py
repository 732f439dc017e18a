"""Whether a repair carries personal data from one event into an unmarked field of another.

A twin of one event cannot show that, since the repair remembers the real value. So the whole repair is run again on
twins, in a new process, and what the two runs put into unmarked fields is compared.
"""

import hashlib
from collections import defaultdict
from operator import attrgetter
from typing import Any, NamedTuple

from workbench.events import Row
from workbench.json_values import codec
from workbench.migration.repair.unreadable import readable_rest
from workbench.privacy.leaks import new_values
from workbench.privacy.marks import Marks

# The parts of an event that a repair may set and no mark can reach, by names that no field has.
ENVELOPE = {"(stream_id)": attrgetter("stream_id"), "(recorded_at)": attrgetter("recorded_at")}


class EventId(NamedTuple):
    """Which stored event it is."""

    stream_id: str
    position: int | None
    sequence: Any

    @classmethod
    def of(cls, row: Row) -> "EventId":
        """Return the id of the event that a row holds."""
        return cls(row.stream_id, row.position, row.sequence)


# For each edited event, a digest of what each unmarked field has gained. None if the repair has refused the event.
NewValues = dict[EventId, dict[str, bytes] | None]


def digests_of_new_values(marks: Marks, given: list[Row], results: list[list[Row]]) -> dict[str, bytes]:
    """Return a digest for each unmarked field that gets new values. `results` has the rows for each given row."""
    texts = defaultdict(list)
    for old, rows in zip(given, results, strict=True):
        for row in rows:
            if row == old:
                continue
            for name, text in new_values(marks, readable_rest(old), row):
                texts[name].append(text)
            for name, part in ENVELOPE.items():
                if part(row) != part(old):
                    texts[name].append(str(part(row)))
    return {name: hashlib.sha256(codec.encode(values)).digest()[:8] for name, values in texts.items()}


def carried_fields(real: NewValues, twins: NewValues) -> list[tuple[str, EventId]]:
    """List each field that gets another value in the twin. One that merely stays as it was does not count."""
    return [
        (name, event)
        for event, digests in real.items()
        for name, digest in (digests or {}).items()
        if (twins.get(event) or {}).get(name, digest) != digest
    ]


def treated_otherwise(real: NewValues, twins: NewValues) -> set[EventId]:
    """Return the events whose twins the repair refuses, or picks otherwise. Each may put a counter off."""
    refused = {event for event, digests in twins.items() if digests is None}
    return refused | (real.keys() ^ twins.keys())
