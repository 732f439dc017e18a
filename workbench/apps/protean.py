"""Support for Protean domains."""

from functools import partial
from types import ModuleType
from typing import Any

from protean.core.upcaster import BaseUpcaster
from protean.exceptions import ProteanException
from protean.utils import fqn
from protean.utils.eventing import Message

from workbench.apps.app import App
from workbench.errors import WorkbenchError
from workbench.events import Event, Kind
from workbench.json_values.paths import put
from workbench.projections.projection import Projection
from workbench.results.findings import place_of_code
from workbench.stores.layouts.protean import TYPE, VERSION
from workbench.upcasting.chain import Chain
from workbench.upcasting.steps import Step


class ProteanApp(App):
    """A Protean domain, whose upcasters become steps."""

    def __init__(self, domain: Any, module: ModuleType) -> None:
        self.domain = domain
        # A domain in a single file has no folder of its own to import.
        traverse = bool(module.__package__) or not domain.registry.events
        try:
            domain._prepare(traverse=traverse)  # what `init` does before it connects to anything
        except ProteanException as error:
            raise WorkbenchError(f"The domain {domain.name} is not valid: {error}") from None
        self.classes = {Kind.parse(record.cls.__type__): record.cls for record in domain.registry.events.values()}
        self.kinds = list(self.classes)
        self.steps = [self._step(upcaster) for upcaster in domain._type_manager.upcasters]

    def _step(self, upcaster: "type[BaseUpcaster]") -> Step:
        meta = upcaster.meta_
        type = f"{self.domain.camel_case_name}.{getattr(meta.event_type, '__name__', meta.event_type)}"
        return Step(
            action="upcast",
            sources=(Kind(type, meta.from_version),),
            targets=(Kind(type, meta.to_version),),
            place=place_of_code(upcaster.upcast),
            function=partial(self._upcast, upcaster()),
            from_app=True,
        )

    def _upcast(self, upcaster: Any, data: Any) -> Any:
        with self.domain.domain_context():
            return upcaster.upcast(data)

    def projections(self, chain: Chain) -> list[Projection]:
        """Return a projection for each event-sourced aggregate."""
        classes = [record.cls for record in self.domain.registry.aggregates.values()]
        aggregates = [cls for cls in classes if cls.meta_.is_event_sourced]
        return [self._projection(aggregate, chain) for aggregate in aggregates]

    def _projection(self, aggregate: Any, chain: Chain) -> Projection:
        projection = Projection(aggregate.__name__, aggregate._create_for_reconstitution, result=_fields)
        projection.place = place_of_code(aggregate)
        for kind, cls in self.classes.items():
            if fqn(cls) in aggregate._projections and chain.current(kind.type):
                projection.handlers[kind.type] = self._apply
                projection.places[kind.type] = projection.place
        return projection

    def _apply(self, aggregate: Any, event: Event) -> None:
        metadata = event.metadata or {}
        metadata = put(metadata, TYPE, f"{event.type}.v{event.version}")
        metadata = put(metadata, VERSION, event.version)
        message = {"data": event.data, "metadata": metadata, "position": event.sequence}
        with self.domain.domain_context():
            aggregate._apply(Message.deserialize({**message, "global_position": event.position}).to_domain_object())

    def cannot_load(self, type: str) -> bool:
        """Return whether a type has this domain's prefix, but no event class."""
        ours = type.startswith(f"{self.domain.camel_case_name}.")  # other domains may share the store
        return ours and all(kind.type != type for kind in self.kinds)


def _fields(aggregate: Any) -> dict[str, Any]:
    return {name: value for name, value in aggregate.to_dict().items() if name != "_version"}
