"""The observers that replays share. Those for plans, snapshots and the census are beside the code that uses them."""

import hashlib
from collections.abc import Container
from typing import Any, NamedTuple

import msgspec

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.states import fingerprint, plain, plain_key
from workbench.projections.projection import Projection
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.replay.reader import StoredEvent
from workbench.replay.spool import Spool
from workbench.results.findings import Code, Fault, place_of
from workbench.runtime.accepted import ACCEPTABLE, AcceptedEntry, event_digest
from workbench.upcasting.faults import NOT_MIGRATED
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

APP_CANNOT_LOAD = Code(
    "app-cannot-load",
    "The application's own mapper cannot load an event as the migration would store it.",
    'Have the step give what the class takes. If the mapper has no `class_version`, set `version = ""` under [layout].',
)
# These are compared as if they were projections.
EVENTS = "(events)"
NUMBERS = "(numbers)"
CALLS = "(calls)"
_pack = msgspec.msgpack.Encoder().encode


class Item(NamedTuple):
    """One thing that two replays are compared by: a state as JSON, or a digest."""

    projection: str
    key: str
    value: bytes


class States(Observer[list[Item]]):
    """Collects the final states of the named projections, or of all."""

    def __init__(self, loop: Loop, names: Container[str] | None = None) -> None:
        self._names = names
        self._states = list[Item]()

    def on_state(self, projection: Projection, key: Any, state: Any) -> None:
        if self._names is None or projection.name in self._names:
            self._states.append(Item(projection.name, plain_key(key), codec.encode(plain(state))))

    def result(self) -> list[Item]:
        return self._states


class SpooledStates(Observer[Spool[Item]]):
    """Like `States`, but a pass in the log's order, which no partition bounds, sends them through a file."""

    def __init__(self, loop: Loop, names: Container[str], folder: str | None) -> None:
        self._names = names
        self._states = Spool[Item](folder if loop.partition.log_order else None)

    def on_state(self, projection: Projection, key: Any, state: Any) -> None:
        if projection.name in self._names:
            self._states.add(Item(projection.name, plain_key(key), codec.encode(plain(state))))

    def result(self) -> Spool[Item]:
        return self._states


class Calls(Observer[list[Item]]):
    """Makes a digest of each stream's calls to stubs, with their arguments as they were at the call."""

    def __init__(self, loop: Loop) -> None:
        self._by_stream = not loop.partition.log_order
        self._digest = b""
        self._items = list[Item]()

    def on_call(self, stub: str, arguments: Any) -> None:
        texts = [stub, *map(_argument, arguments.items() if isinstance(arguments, dict) else [arguments])]
        self._digest = hashlib.sha256(self._digest + ascii(sorted(texts)).encode()).digest()

    def on_stream_end(self, stream: StreamState) -> None:
        if self._digest:
            key = stream.id if self._by_stream else "(across streams)"
            self._items.append(Item(CALLS, key, codec.encode(self._digest.hex())))
            self._digest = b""

    def result(self) -> list[Item]:
        return self._items


def _argument(value: Any) -> str:
    try:
        return fingerprint(value)
    except Exception:  # such as a client with a connection in it; the other arguments still count
        return ""


class Digest(Observer[bytes]):
    """Makes one digest of a partition's events and final states. Positions and sequences are left out."""

    def __init__(self, loop: Loop, exact: bool = False) -> None:
        """With `exact`, payloads count byte for byte, which is quicker. Else only their values count."""
        self._exact = exact
        self._by_stream = not loop.partition.log_order
        self.hash = hashlib.sha256()
        self._position = 0

    def on_event(self, row: Row, stream: StreamState) -> None:
        if not self._by_stream:  # the pass in the log's order has the same events again
            return
        data = row.data
        metadata = row.metadata
        if not self._exact:
            data = codec.canonical(data)
            metadata = metadata and codec.canonical(metadata)
        elif not data.isascii() or (metadata and not metadata.isascii()):  # a rewrite may have added escapes
            data = codec.with_escapes(data)
            metadata = metadata and codec.with_escapes(metadata)
        position = row.position or 0
        self.hash.update(_pack((row.type, row.version, data, metadata, row.recorded_at, position < self._position)))
        self._position = position

    def on_state(self, projection: Projection, key: Any, state: Any) -> None:
        self.hash.update(_pack((projection.name, plain_key(key), fingerprint(state).encode(errors="backslashreplace"))))

    def on_stream_end(self, stream: StreamState) -> None:
        self._position = 0
        if self._by_stream and (stream.index or stream.set_aside):  # one whose events are all dropped is gone later
            self.hash.update(_pack((stream.id, stream.set_aside)))

    def result(self) -> bytes:
        return self.hash.digest()


class DigestsByKey(Observer[list[Item]]):
    """Makes a digest of each stream's events, of its numbers, and of each final state."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._found = dict[tuple[str, str], bytes]()
        self._events = Digest(loop)
        self._numbers = hashlib.sha256()

    def on_event(self, row: Row, stream: StreamState) -> None:
        self._events.on_event(row, stream)
        self._numbers.update(_pack((row.position, row.sequence)))

    def on_state(self, projection: Projection, key: Any, state: Any) -> None:
        name = (projection.name, plain_key(key))
        text = fingerprint(state).encode(errors="backslashreplace")
        self._found[name] = hashlib.sha256(self._found.get(name, b"") + text).digest()  # 1 and "1" share a name

    def on_stream_end(self, stream: StreamState) -> None:
        if not self._loop.partition.log_order and (stream.index or stream.set_aside):
            self._events.on_stream_end(stream)
            self._found |= {(EVENTS, stream.id): self._events.result(), (NUMBERS, stream.id): self._numbers.digest()}
        self._events = Digest(self._loop)
        self._numbers = hashlib.sha256()

    def result(self) -> list[Item]:
        return [Item(*name, digest) for name, digest in self._found.items()]


class SetAside(Observer[list[str]]):
    """Lists the streams that were set aside."""

    def __init__(self, loop: Loop) -> None:
        self._ids: dict[str, None] = {}

    def on_fault(self, fault: Fault, row: Row) -> None:
        self._ids[row.stream_id] = None

    def result(self) -> list[str]:
        return list(self._ids)


class BadEvents(Observer[list[AcceptedEntry]]):
    """Lists every event that `wb accept` could record, also those behind a stream's first."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._entries = list[AcceptedEntry]()
        self._raw: dict[tuple[Any, Any], Row] = {}  # of the latest event, and of those that a merge is holding

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        self._raw = (self._raw if stream.held else {}) | {(stored.row.position, stored.row.sequence): stored.raw}

    def on_set_aside(self, stored: StoredEvent, stream: StreamState) -> None:
        if not stream.held:
            self._loop.executor.node(stored.row.type, stored.row.version).stored -= 1  # `push` counts it again
            self._loop.guard.call(stored.row, stream.push, stored.row)

    def on_fault(self, fault: Fault, row: Row) -> None:
        if fault.code in ACCEPTABLE and not self._loop.partition.log_order:
            raw = self._raw[row.position, row.sequence]
            self._entries.append(AcceptedEntry(fault.code.name, event_digest(raw), row.kind, row.stream_id))

    def result(self) -> list[AcceptedEntry]:
        return self._entries


class RequireCurrent(Observer[None]):
    """Fails on each event that a migration should have changed."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def on_hop(self, step: Step, hop: Hop) -> None:
        stored = self._loop.guard.row
        raise Fault(NOT_MIGRATED, f"{stored and stored.kind} is still stored after the migration.")


class AppLoads(Observer[None]):
    """Has the application's own mapper load each row, exactly as it is stored."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def on_change(self, change: Change, stream: StreamState) -> None:
        app = self._loop.project.app
        raw = change.stored.raw
        try:
            if app and change.outcome != "skipped":
                self._loop.guard.call(raw, app.load, raw)
        except Fault:
            raise
        except Exception as error:
            message = f"The application raised {type(error).__name__} on a migrated {raw.type}."
            raise Fault(APP_CANNOT_LOAD, message, place_of(error)) from error
