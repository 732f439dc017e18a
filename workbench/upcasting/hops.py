"""What one step has made of one stored event."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from workbench.events import Kind, Row
from workbench.upcasting.lookups import LookedUp


class Hop(msgspec.Struct, frozen=True, gc=False):
    """All that a step was given for one stored event, and all that it gave. Payloads are JSON text."""

    row: Row  # the stored event, with the metadata that the step was given
    given: Sequence[bytes]  # a payload for each source
    parts: Sequence[tuple[Kind, bytes]]
    metadata: bytes | None  # as the step left it
    earlier: Mapping[str, bytes] = {}  # the payloads that the step `needs`, by type
    looked_up: tuple[LookedUp, ...] = ()

    @property
    def rows(self) -> list[Row]:
        """The step's output."""
        row = replace(self.row, metadata=self.metadata, extra=())
        return [replace(row, type=kind.type, version=kind.version, data=text) for kind, text in self.parts]
