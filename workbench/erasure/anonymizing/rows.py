"""The stored events that go into an anonymized copy."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.events import Row
from workbench.replay.reader import Reader, StoredEvent
from workbench.runtime.accepted import Accepted, event_digest
from workbench.stores.source import Selection


def events_to_copy(reader: Reader, selection: Selection) -> Iterator[StoredEvent]:
    """Yield events in the log's order. Accepted ones are left out: once changed, they would not be known to be bad."""
    accepted = {entry.digest for entry in Accepted.read(reader.project.config.root).events}
    events = reader.events(selection, log_order=True)
    return (stored for stored in events if event_digest(stored.raw) not in accepted) if accepted else events


def with_stored_version(stored: StoredEvent) -> Row:
    """Return the decrypted row. Where the store records no version, the marks of all that fit then count."""
    if stored.row is stored.at_rest:
        return stored.row
    return replace(stored.row, version=stored.at_rest.version)


def rows_of(reader: Reader, streams: tuple[str, ...]) -> list[Row]:
    """Return the readable rows of some streams, in the log's order."""
    events = events_to_copy(reader, Selection(streams=streams))
    return [with_stored_version(stored) for stored in events if not stored.fault]
