"""What a step made of one stored event, in a form that outlasts the replay."""

from collections.abc import Sequence
from typing import Any

import msgspec

from workbench.events import Kind, Row, family_of
from workbench.upcasting.executor import Context, Executor, Hop, Stream
from workbench.upcasting.lookups import GivenRows, LookedUp, rows_by_key
from workbench.upcasting.steps import Step


class StoredHop(msgspec.Struct, frozen=True, gc=False):
    """All that a step was given for one stored event, and all that it gave."""

    given: Sequence[bytes]
    earlier: dict[str, bytes]
    row: Row
    parts: list[tuple[Kind, bytes]]
    metadata: bytes | None  # as the step left it
    looked_up: tuple[LookedUp, ...] = ()

    @classmethod
    def of(cls, hop: Hop) -> "StoredHop":
        """Keep a hop."""
        earlier = {}
        if hop.step.needs:
            context = hop.stream.context
            earlier = {type: context[family_of(type)] for type in hop.step.needs if family_of(type) in context}
        parts: list[Any] = [(node.kind, text) for node, text, _ in hop.parts]
        looked_up = hop.stream.looked_up if hop.step.lookups else ()
        return cls(hop.given, earlier, hop.stored, parts, hop.stream.stored.metadata, looked_up)

    @property
    def rows(self) -> list[Row]:
        """The step's output."""
        row = msgspec.structs.replace(self.row, metadata=self.metadata)
        return [
            msgspec.structs.replace(row, type=kind.type, version=kind.version, data=text) for kind, text in self.parts
        ]

    def arguments(self, step: Step, executor: Executor) -> list[Any]:
        """Return what to call the step's function with, to have it do the same again."""
        arguments = list(map(executor.decode, self.given))
        if step.takes_context:
            stream = Stream(executor)
            stream.stored = self.row
            stream.context = {family_of(type): text for type, text in self.earlier.items()}
            arguments.append(Context(stream, step, GivenRows(rows_by_key(self.looked_up))))
        return arguments
