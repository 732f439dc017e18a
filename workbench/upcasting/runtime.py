"""The chain inside an application: from and to `Event`, lazily."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.events import Event, Row
from workbench.findings import Fault
from workbench.json_values import codec
from workbench.upcasting.chain import Chain
from workbench.upcasting.faults import MISSING_CONTEXT, UNREADABLE_PAYLOAD
from workbench.upcasting.run import Earlier, Run, Stream

Lookup = Callable[[str, str], Any]  # a stream's id and a type, to a payload, a stored Event or None


def upcast_events(chain: Chain, events: Iterable[Event], earlier: Lookup | None = None) -> Iterator[Event]:
    run = Run(chain, codec.decode_with_forgotten)
    streams: dict[str, Stream] = {}
    for event in events:
        stream = streams.pop(event.stream_id, None) or Stream(run, _before(chain, event, earlier))
        if found := codec.first_non_json(event.data):
            raise Fault(UNREADABLE_PAYLOAD, f"The payload of {event.type} holds {found[1]}.", path=found[0])
        rows = stream.push(_row(event))
        if chain.needed or stream.held:
            streams[event.stream_id] = stream
        for row in rows:
            yield replace(event, type=row.type, version=row.version, data=run.decode(row.data))
    for stream in streams.values():
        stream.finish()


def _row(event: Event) -> Row:
    try:
        return Row.of(event)
    except TypeError:  # the caller gets its own metadata back; a step sees what JSON can hold of it
        metadata = msgspec.to_builtins(event.metadata, enc_hook=_as_json, str_keys=True)
        return Row.of(replace(event, metadata=metadata))


def _as_json(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else str(value)


def _before(chain: Chain, first: Event, earlier: Lookup | None) -> Earlier:
    """Context from before the first event that we were given of a stream."""

    def look_up(type: str) -> bytes | None:
        if earlier is None:
            if (first.sequence or 0) > 1:  # not even `default=` is safe: the event may well be there
                message = f"A step needs an earlier {type}, and only the stream's tail was given. Pass `earlier=`."
                raise Fault(MISSING_CONTEXT, message)
            return None
        found = earlier(first.stream_id, type)
        if isinstance(found, Event):
            found = [event.data for event in upcast_events(chain, [found], earlier) if event.type == type][-1]
        return None if found is None else codec.encode(found)

    return look_up
