"""The chain inside an application: from and to `Event`, lazily."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec.structs import replace

from workbench.events import Event, Row
from workbench.json_values import codec
from workbench.results.findings import Fault
from workbench.upcasting.executor import Executor, Output, Stream
from workbench.upcasting.faults import MISSING_CONTEXT, UNREADABLE_PAYLOAD

Lookup = Callable[[str, str], Any]  # takes a stream's id and a type, and gives a payload, a stored Event or None
Loader = Callable[[Row], Any]  # makes a model, or raises `Fault`


def upcast_events(
    executor: Executor, events: Iterable[Event], earlier: Lookup | None = None, reading: "Reading | None" = None
) -> Iterator[Event]:
    """Yield what stored events become. Streams may take turns.

    The loop runs for every event that an application reads, so its steps are written in place, without calls.
    """
    needs_context = bool(executor.chain.needed)
    accepted, loaders, shortcuts, has_marks = reading or Reading()
    if has_marks:
        events = map(_with_forgotten, events)
    streams: dict[str, Stream] = {}  # those that remember something
    idle = Stream(executor)  # serves every stream that has nothing to remember

    for event in events:
        # Without validation, a kind may need no JSON text. An accepted event must still be looked at.
        shortcut = shortcuts is not None and shortcuts[event.type, event.version]
        if shortcut and (shortcut is _as_it_is or not (accepted and accepted.may_have(event.stream_id, event.type))):
            yield shortcut(event)
            continue

        # Run the steps, unless the event is known to be bad.
        stream = streams.get(event.stream_id) or idle
        if stream is idle and needs_context:
            stream.earlier = partial(look_up, executor, event, earlier)
        given, payload = encode_event(executor, event)
        if accepted and accepted.may_have(event.stream_id, event.type) and accepted.skips(given, stream):
            continue
        streams.pop(event.stream_id, None)
        outputs = stream.push(given, payload)

        # Keep a stream that has context for later steps, or holds a part of a merge.
        if needs_context or stream.held:
            streams[event.stream_id] = stream
            if stream is idle:
                idle = Stream(executor)

        for row, data in outputs:
            metadata = event.metadata if row.metadata is given.metadata else _changed_metadata(event, given, row)
            model = loaders[row.type](row) if loaders and row.type in loaders else None
            yield replace(event, type=row.type, version=row.version, data=data, metadata=metadata, model=model)

    for stream in streams.values():
        stream.finish()


def _with_forgotten(event: Event) -> Event:
    """`wb forget --overwrite` stores a string, which the application's own code has decoded as any other."""
    data = codec.with_forgotten(event.data)
    metadata = event.metadata and codec.with_forgotten(event.metadata)
    if data is event.data and metadata is event.metadata:
        return event
    return replace(event, data=data, metadata=metadata)


class Shortcuts(dict[tuple[str, Any], Callable[[Event], Event] | None]):
    """For a reader without validation: what upcasts a kind without JSON text, if its steps need nothing else."""

    def __init__(self, executor: Executor, loaders: Mapping[str, Loader]) -> None:
        self._executor = executor
        self._loaders = loaders

    def __missing__(self, key: tuple[str, Any]) -> Callable[[Event], Event] | None:
        self[key] = found = self._shortcut(*key)
        return found

    def _shortcut(self, type: str, version: Any) -> Callable[[Event], Event] | None:
        try:
            node = self._executor.node(type, version)
        except Fault:  # a newer release has written it
            return _as_it_is
        functions = []
        while node.step and node.function and not self._executor.chain.serialized:
            functions.append(node.function)
            node = self._executor.targets(node, node.step)[0]
        if node.step or node.needed:
            return None
        type = node.type
        version = node.version

        def upcast(old: Event) -> Event:
            data = old.data
            for function in functions:
                data = function(data)
            return Event(old.stream_id, type, data, version, old.sequence, old.position, old.metadata, old.recorded_at)

        if type in self._loaders:
            return lambda old: self._with_model(upcast(old))
        return upcast

    def _with_model(self, event: Event) -> Event:
        try:
            row, _ = encode_event(self._executor, event)
        except Fault:  # a payload that JSON cannot hold passes too
            return event
        return replace(event, model=self._loaders[event.type](row))


def _as_it_is(event: Event) -> Event:
    return event


class Accepting(Protocol):
    """The events that are accepted as bad."""

    def may_have(self, stream_id: str, type: str) -> bool:
        """Tell quickly whether an event may be among them."""

    def skips(self, row: Row, stream: Stream) -> bool:
        """Tell whether a replay skips this event."""


class Reading(NamedTuple):
    """How an application reads: which bad events it skips, which models load the others, and what it leaves out."""

    accepted: Accepting | None = None
    loaders: Mapping[str, Loader] = {}
    shortcuts: Shortcuts | None = None
    has_marks: bool = True  # or else no value can have been forgotten, and none is looked for


def tolerant_reading(executor: Executor, accepted: Accepting | None, loaders: Mapping[str, Loader]) -> Reading:
    """Return a way to read in which an event that its class rejects, as a newer release's may be, has no model."""
    tolerant: dict[str, Loader] = {type: partial(_model_or_none, loader) for type, loader in loaders.items()}
    return Reading(accepted, tolerant, Shortcuts(executor, tolerant))


def _model_or_none(loader: Loader, row: Row) -> Any:
    try:
        return loader(row)
    except Fault:
        return None


def encode_event(executor: Executor, event: Event) -> Output:
    """Return an application's event as a row, with a copy of its payload. Raises `Fault` if that is not JSON."""
    try:
        text, data = codec.round_trip(event.data, executor.decode)
    except ValueError:
        path, what = codec.first_non_json(event.data) or ((), "more than the limits allow")
        raise Fault(UNREADABLE_PAYLOAD, f"The payload of {event.type} holds {what}.", path=path) from None
    metadata = None if event.metadata is None else _encode_metadata(event.metadata)
    version = executor.node(event.type, event.version).version
    row = Row(event.stream_id, event.type, text, version, event.sequence, event.position, metadata, event.recorded_at)
    return row, data


def _changed_metadata(event: Event, given: Row, row: Row) -> dict[str, Any]:
    """Return the metadata that steps have changed. A value that they left stays the caller's own, such as a UUID."""
    old = codec.decode(given.metadata or b"null") or {}
    new = codec.decode(row.metadata or b"null") or {}
    return {key: event.metadata[key] if key in old and old[key] == value else value for key, value in new.items()}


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
