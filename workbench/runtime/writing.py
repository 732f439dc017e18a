"""An application's events on their way to the store: its models become payloads, and each event gets its version."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from workbench.events import Event, Kind, Version, family_of
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT, put
from workbench.models.model import Model, is_model, serialized
from workbench.schemas.catalog import Catalog
from workbench.upcasting.not_yet_written import Promise, Unwritten


@dataclasses.dataclass
class Writing:
    """What is needed to turn an event, as a writer gives it, into one that can be stored."""

    catalog: Catalog
    models: Mapping[Kind, Model]
    promise: Promise

    def prepared(self, events: Iterable[Event]) -> Iterator[Event]:
        """Yield each event with its version, and with a payload of plain JSON values."""
        return map(self._prepared, events)

    def _prepared(self, event: Event) -> Event:
        if is_model(type(event.data)):
            event = replace(event, data=serialized(event.data), model=event.data)
        elif event.model is not None:
            event = replace(event, data=serialized(event.data or event.model))
        if event.version in (None, ""):
            event = replace(event, version=self._version_of(event))
        return self._without_unwritten_defaults(event)

    def _version_of(self, event: Event) -> Version:
        """A writer gives no version, since it knows only the current one, or since its class tells."""
        for kind, model in self.models.items():
            if model.cls is type(event.model) and kind.family == family_of(event.type):
                return kind.version
        versions = self.catalog.versions(event.type)
        return versions[-1].version if versions else 1

    def _without_unwritten_defaults(self, event: Event) -> Event:
        """A model writes a field that nobody has set. Leave it out, if the model reads the same without it."""
        fields = [entry for entry in self.promise.about(event.type) if entry.field and entry.member is None]
        model = self._model_of(event) if fields else None
        if not model:
            return event
        shortest = _without(fields, event.data)
        if _load_alike(model, shortest, event.data):
            return replace(event, data=shortest)
        # Some field was set. Only such fields must stay, since the refusal names one that is there.
        payload = event.data
        for entry in fields:
            shorter = _without([entry], payload)
            if _load_alike(model, shorter, event.data):
                payload = shorter
        return replace(event, data=payload)

    def _model_of(self, event: Event) -> Model | None:
        cls: Any = type(event.model)
        if is_model(cls):
            return _model_for(cls)
        return self.models.get(Kind(event.type, event.version))


def _without(fields: list[Unwritten], payload: Any) -> Any:
    for entry in fields:
        for path in reversed(entry.places_in(payload)):
            payload = put(payload, path, ABSENT)
    return payload


@lru_cache(maxsize=1024)
def _model_for(cls: Any) -> Model:
    return Model(cls, versioned=False)


def _load_alike(model: Model, one: Any, other: Any) -> bool:
    try:
        return bool(model.load(codec.encode(one)) == model.load(codec.encode(other)))
    except Exception:  # whatever the class's validators raise
        return False
