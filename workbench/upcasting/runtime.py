"""The chain inside an application: from and to `Event`, lazily."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.events import Event, Row
from workbench.findings import Fault
from workbench.json_values import codec
from workbench.upcasting.executor import Executor, Output, Stream
from workbench.upcasting.faults import MISSING_CONTEXT, UNREADABLE_PAYLOAD

Lookup = Callable[[str, str], Any]  # takes a stream's id and a type, and gives a payload, a stored Event or None


def upcast_events(executor: Executor, events: Iterable[Event], earlier: Lookup | None = None) -> Iterator[Event]:
    """Yield what stored events become. Streams may take turns."""
    needs_context = bool(executor.chain.needed)
    streams: dict[str, Stream] = {}  # those that remember something
    idle = Stream(executor)
    for event in events:
        stream = streams.pop(event.stream_id, None) or idle
        if stream is idle and needs_context:
            stream.earlier = partial(look_up, executor, event, earlier)
        given, payload = encode_event(executor, event)
        out = stream.push(given, payload)
        if needs_context or stream.held:
            streams[event.stream_id] = stream
            idle = Stream(executor) if stream is idle else idle
        for row, data in out:
            metadata = event.metadata if row.metadata is given.metadata else _changed_metadata(event, given, row)
            yield replace(event, type=row.type, version=row.version, data=data, metadata=metadata)
    for stream in streams.values():
        stream.finish()


def encode_event(executor: Executor, event: Event) -> Output:
    """Return an application's event as a row, with a copy of its payload. Raises `Fault` if that is not JSON."""
    try:
        text, data = codec.round_trip(event.data, executor.decode)
    except ValueError:
        path, what = codec.first_non_json(event.data) or ((), "more than the limits allow")
        raise Fault(UNREADABLE_PAYLOAD, f"The payload of {event.type} holds {what}.", path=path) from None
    metadata = None if event.metadata is None else _encode_metadata(event.metadata)
    version = executor.node(event.type, event.version).version
    return Row(
        event.stream_id, event.type, text, version, event.sequence, event.position, metadata, event.recorded_at
    ), data


def _changed_metadata(event: Event, given: Row, row: Row) -> dict[str, Any]:
    """What a step has left alone stays the caller's own object, such as a UUID."""
    old, new = (codec.decode(it.metadata or b"null") or {} for it in (given, row))
    return {key: event.metadata[key] if key in old and old[key] == it else it for key, it in new.items()}


def _encode_metadata(metadata: Any) -> bytes:
    try:
        return codec.encode(metadata)
    except TypeError:  # the caller gets its own metadata back; a step sees what JSON can hold of it
        return codec.encode(msgspec.to_builtins(metadata, enc_hook=_as_json, str_keys=True))


def _as_json(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else str(value)


def look_up(executor: Executor, first: Event, earlier: Lookup | None, type: str) -> bytes | None:
    """Find context from before the first event that we were given of a stream."""
    if earlier is None:
        if (first.sequence or 0) > 1:  # not even `default=` is safe: the event may well be there
            message = f"A step needs an earlier {type}, and only the stream's tail was given. Pass `earlier=`."
            raise Fault(MISSING_CONTEXT, message)
        return None
    found = earlier(first.stream_id, type)
    if isinstance(found, Event):
        found = [event.data for event in upcast_events(executor, [found], earlier) if event.type == type][-1]
    return None if found is None else codec.encode(found)
