"""Support for applications of the `eventsourcing` library."""

import inspect
import sys
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

import msgspec
from eventsourcing import domain, persistence, popo, utils
from eventsourcing.persistence import StoredEvent

from workbench.apps.app import App
from workbench.errors import WorkbenchError, without_passwords
from workbench.events import Event, Kind, Row
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.projections.projection import Projection
from workbench.results.findings import is_users_file, place_of, place_of_code
from workbench.stores.layout import Layout
from workbench.stores.layouts.eventsourcing import BOOKKEEPING, Eventsourcing
from workbench.stores.packing import Packing
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Context
from workbench.upcasting.steps import Step


class EventsourcingApp(App):
    """An `eventsourcing` application, whose `upcast_vN_vM` methods and topic aliases become steps."""

    def __init__(self, application: Any) -> None:
        self.application = application
        mapper = _mapper_of(application)
        self.packing = Packing(mapper.cipher, mapper.compressor)
        self.decrypts = mapper.cipher is not None
        self._whole_mapper = mapper
        self.mapper = copy(mapper)  # for payloads that the layout has unpacked
        self.mapper.cipher = self.mapper.compressor = None

        self.classes = _event_classes()
        if not self.classes:
            raise WorkbenchError(
                f"`app`: no event class of {application.name} was found, so nothing would be checked. Import them in "
                "its module. A class of your own needs the fields `originator_id` and `originator_version`."
            )
        self.kinds = [Kind(topic, _version_of(cls)) for topic, cls in self.classes.items()]
        self.own_texts = self._own_texts()
        self.steps = [step for topic, cls in self.classes.items() for step in self._steps_of(topic, cls)]

    def _own_texts(self) -> frozenset[str]:
        keys = ("_type_", "_data_", "timestamp", "originator_topic")
        fields = {name for cls in self.classes.values() for name in getattr(cls, "__dataclass_fields__", ())}
        transcodings = getattr(self.mapper.transcoder, "names", ())
        topics = [utils.get_topic(cls) for cls in _aggregate_classes()]
        topics += [alias for topic in topics for alias in _aliases(topic)]
        return frozenset({*keys, *fields, *transcodings, *topics})

    def _steps_of(self, topic: str, cls: Any) -> Iterator[Step]:
        versions = [_version_of(cls)]
        for version in range(1, _version_of(cls)):
            if method := getattr(cls, f"upcast_v{version}_v{version + 1}", None):
                versions.append(version)
                yield Step(
                    action="upcast",
                    sources=(Kind(topic, version),),
                    targets=(Kind(topic, version + 1),),
                    place=place_of_code(method),
                    function=partial(self._upcast, cls, method),
                    takes_context=True,
                    assume=self._decodes,
                    from_app=True,
                )

        creates = issubclass(cls, domain.CanInitAggregate)  # such an event names its aggregate's class too
        for alias in _aliases(topic):
            for version in versions:
                yield Step(
                    action="upcast" if creates else "rename",
                    sources=(Kind(alias, version),),
                    targets=(Kind(topic, version),),
                    place=place_of_code(cls),
                    function=_with_current_topic if creates else None,
                    narrows=("originator_topic",) if creates else (),  # the old name is meant to go
                    from_app=True,
                )

    def _upcast(self, cls: Any, method: Any, data: Any, context: Context) -> Any:
        """Call an upcast method as the library would: with decoded values, and the event's stream and sequence."""
        event = context.event
        transcoder = self.mapper.transcoder
        try:
            stream_id = _identifier(cls, event.stream_id)
        except ValueError:  # a generated event
            stream_id = uuid5(NAMESPACE_OID, event.stream_id)
        envelope = {"originator_id": stream_id, "originator_version": event.sequence}
        state = envelope | transcoder.decode(codec.encode(data))
        method(state)
        payload = {name: value for name, value in state.items() if name not in envelope or name in data}
        return codec.decode(transcoder.encode(payload))

    def _decodes(self, data: Any) -> bool:
        """Return whether the application's transcoder accepts a payload, which no schema can fully say."""
        try:
            return isinstance(self.mapper.transcoder.decode(codec.encode(data)), dict)
        except Exception:
            return False

    def projections(self, chain: Chain) -> list[Projection]:
        """Return a projection for each aggregate class, which applies the events' own `mutate`."""
        topics = [topic for topic, cls in self.classes.items() if hasattr(cls, "mutate") and chain.current(topic)]
        renumbers = any(step.renumbers for step in chain.steps)
        classes = _aggregate_classes()
        names = [cls.__name__ for cls in classes]
        return [
            _Aggregates(name if names.count(name) == 1 else utils.get_topic(cls), cls, self, topics, renumbers)
            for name, cls in zip(names, classes, strict=True)
        ]

    def loaders(self) -> dict[str, Callable[[Row], Any]]:
        """Events without `mutate` reach no aggregate, so the mapper is asked directly."""

        def load(row: Row) -> Any:
            state = row.data
            if row.version != 1:
                state = codec.encode(codec.decode(row.data) | {"class_version": row.version})
            return self.mapper.to_domain_event(_stored(row.stream_id, row.sequence, row.type, state))

        return {topic: load for topic, cls in self.classes.items() if not hasattr(cls, "mutate")}

    def cannot_load(self, type: str) -> bool:
        """Return whether no imported class has this topic."""
        # Resolving any other topic would import whatever module a stored row names.
        return type not in self.classes and _resolved(type) is None

    def load(self, raw: Row) -> None:
        """Load an event with the application's mapper, cipher and compressor."""
        event = self._whole_mapper.to_domain_event(_stored(raw.stream_id, raw.sequence, raw.type, raw.data))
        if event.originator_version != raw.sequence:
            raise ValueError("the payload holds another sequence than its row")

    def upcast_snapshot(self, raw: Row, guard: GuardContext) -> Row | None:
        """Upcast a snapshot with its aggregate's own methods."""
        text = self.packing.unpack(raw.data)
        old = codec.decode(text)
        known = old.get("topic") in utils._topic_cache or _resolved(str(old.get("topic")))
        if not known:  # resolving it would import whatever module a stored row names
            return None
        cls = utils.resolve_topic(old["topic"])
        if old["topic"] == utils.get_topic(cls) and old["state"].get("class_version", 1) >= _version_of(cls):
            return raw
        new = guard.call(raw, self._upcast_snapshot, _stored(raw.stream_id, raw.sequence, raw.type, text))
        # Outside the guard, which would pin the cipher's nonce.
        return msgspec.structs.replace(raw, type=new.topic, data=self.packing.pack(new.state, like=raw.data))

    def _upcast_snapshot(self, stored: StoredEvent) -> Any:
        snapshot = self.mapper.to_domain_event(stored)
        aggregate = snapshot.mutate(None)
        internal = ("_id", "_version", "_pending_events")
        state = {name: value for name, value in vars(aggregate).items() if name not in internal}
        version = _version_of(type(aggregate))
        if version > 1:
            state["class_version"] = version

        vars(snapshot).update(topic=utils.get_topic(type(aggregate)), state=state)
        new = self.mapper.to_stored_event(snapshot)
        if vars(self.mapper.to_domain_event(new).mutate(None)) != vars(aggregate):
            raise ValueError("the snapshot does not survive being stored")
        return new

    def adopt(self, layouts: list[Layout]) -> list[Layout]:
        """Select the tables of this application, and give them its cipher and compressor."""
        name = self.application.name
        packer = partial(_packing_of, self.application)
        of_library = [
            replace(layout.of(name), packer=packer) for layout in layouts if isinstance(layout, Eventsourcing)
        ]
        ours: list[Layout] = [layout for layout in of_library if layout.application == name.lower()]
        return ours or [*of_library] or layouts


class _Aggregates(Projection):
    """The aggregates of one class. A stream's first event tells which class the stream belongs to."""

    def __init__(self, name: str, cls: Any, app: EventsourcingApp, topics: list[str], renumbers: bool) -> None:
        super().__init__(name, initial=lambda: None, result=_attributes)
        self.cls = cls
        self.app = app
        self.renumbers = renumbers
        self.place = place_of_code(cls)
        self.restore = self._restore
        self.handlers = dict.fromkeys(topics, self._mutate)
        self.places = dict.fromkeys(topics, self.place)
        self._skipped_stream: str | None = None  # the current stream, if it belongs to another class

    def apply(self, states: dict[Any, Any], event: Event) -> None:
        if event.stream_id == self._skipped_stream:
            return
        creates = event.stream_id not in states and "originator_topic" in event.data
        if creates and utils.resolve_topic(event.data["originator_topic"]) is not self.cls:
            self._skipped_stream = event.stream_id
        else:
            super().apply(states, event)

    def _mutate(self, aggregate: Any, event: Event) -> Any:
        # The library insists on sequences without repeats or holes, which only a migration restores.
        sequence = aggregate.version + 1 if aggregate is not None and self.renumbers else event.sequence
        state = codec.encode({**event.data, "class_version": event.version} if event.version != 1 else event.data)
        stored = _stored(event.stream_id, sequence, event.type, state)
        return self.app.mapper.to_domain_event(stored).mutate(aggregate)

    def _restore(self, row: Row) -> Any:
        stored = _stored(row.stream_id, row.sequence, row.type, self.app.packing.unpack(row.data))
        try:
            return self.app.mapper.to_domain_event(stored).mutate(None)
        except Exception as error:
            raise ValueError("the application cannot load this snapshot") from error


def _identifier(cls: Any, stream_id: str) -> Any:
    """In the library's earlier releases, every id is a UUID."""
    convertor = getattr(persistence, "find_id_convertor", None)
    return convertor(cls, str)(stream_id) if convertor else UUID(stream_id)


def _stored(stream_id: str, sequence: Any, topic: str, state: bytes) -> StoredEvent:
    converts = hasattr(persistence, "find_id_convertor")
    return StoredEvent(stream_id if converts else UUID(stream_id), sequence, topic, state)


def _with_current_topic(data: Any) -> Any:
    topic = data.get("originator_topic")
    if topic not in utils._topic_cache:
        return data
    return {**data, "originator_topic": utils.get_topic(utils.resolve_topic(topic))}


def _attributes(aggregate: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(aggregate).items() if name not in BOOKKEEPING}


def _mapper_of(application: Any) -> Any:
    """Build an application's mapper without its `__init__`, which would connect to the store and create tables."""
    app = object.__new__(application)
    try:
        app.env = app.construct_env(application.name)
        app.factory = (vars(popo).get("POPOFactory") or vars(popo)["Factory"])(app.env)  # renamed after release 9.3
        return app.construct_mapper()
    except Exception as error:
        place = place_of(error, place_of_code(application))
        problem = f"{application.name} cannot construct its mapper: {type(error).__name__}: {error}"
        raise WorkbenchError(without_passwords(f"{place}: {problem}. Give wb the application's environment.")) from None


def _packing_of(application: Any) -> Packing:
    mapper = _mapper_of(application)
    return Packing(mapper.cipher, mapper.compressor)


def _version_of(cls: Any) -> int:
    return int(getattr(cls, "class_version", 1))


def _event_classes() -> dict[str, Any]:
    """Return the user's event classes by topic, without those of snapshots."""
    events = _subclasses(domain.HasOriginatorIDVersion, domain.DomainEvent)
    events += [cls for cls in _own_event_classes() if cls not in events]
    return {utils.get_topic(cls): cls for cls in events if not issubclass(cls, domain.CanSnapshotAggregate)}


def _aggregate_classes() -> list[Any]:
    return _subclasses(getattr(domain, "BaseAggregate", domain.Aggregate))


def _subclasses(*bases: Any) -> list[Any]:
    """Return the user's subclasses that a topic can name. The library replaces some classes as it defines them."""
    found = list(bases)
    for cls in found:
        found += [subclass for subclass in type.__subclasses__(cls) if subclass not in found]
    named = [cls for cls in found if _resolved(f"{cls.__module__}:{cls.__qualname__}") is cls]
    return [cls for cls in named if not cls.__module__.startswith("eventsourcing.")]


def _own_event_classes() -> Iterator[Any]:
    """Yield the user's classes that have an event's envelope, whatever their base, unless they are snapshots."""
    for cls in _users_classes():
        fields = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
        if {"originator_id", "originator_version"} <= fields and not {"topic", "state"} <= fields:
            yield cls


def _users_classes() -> Iterator[type]:
    """Yield the classes that the user's imported modules define at their top level."""
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        if not isinstance(names.get("__file__"), str) or not is_users_file(names["__file__"]):
            continue
        for value in list(names.values()):
            if isinstance(value, type) and value.__module__ == names["__name__"]:
                yield value


def _resolved(topic: str) -> Any:
    module, _, path = topic.partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _topic_of(cls: type) -> str:
    return str(getattr(cls, "TOPIC", f"{cls.__module__}:{cls.__qualname__}"))


def _aliases(topic: str) -> Iterator[str]:
    """Yield the old topics that `register_topic` declares for a moved class, or for its aggregate or module."""
    for old, target in list(utils._topic_cache.items()):
        new = _topic_of(target) if isinstance(target, type) else getattr(target, "__name__", old)
        if old != new and (topic == new or topic.startswith((f"{new}.", f"{new}:"))):
            yield old + topic.removeprefix(new)
