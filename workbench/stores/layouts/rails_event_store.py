"""Rails Event Store. Its default serializer writes YAML, and a store may have changed to JSON on the way."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.events import Row
from workbench.results.findings import Fault
from workbench.stores.layouts.described import Described
from workbench.stores.layouts.ruby_yaml import NoJsonForm, yaml_as_json
from workbench.upcasting.faults import UNREADABLE_PAYLOAD

_START_OF_YAML = b"---"


@dataclass(frozen=True)
class RailsEventStore(Described):
    """The table `event_store_events`."""

    def unwrap(self, raw: Row) -> Row:
        row = super().unwrap(raw)
        try:
            return replace(row, data=_as_json(row.data), metadata=row.metadata and _as_json(row.metadata))
        except NoJsonForm as cause:
            raise Fault(UNREADABLE_PAYLOAD, f"A stored {raw.type} {cause}.") from None

    def decoder(self) -> Callable[[Row], Row]:
        """Without one, the reader would not `unwrap` a row that starts as YAML does."""
        return self._read


def _as_json(text: bytes) -> bytes:
    return yaml_as_json(text) if text.startswith(_START_OF_YAML) else text
