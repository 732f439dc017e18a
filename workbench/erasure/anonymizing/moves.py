"""Finding the unmarked fields that steps move into marked ones: change a field, and see what else changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from workbench.erasure.anonymizing.evidence import Evidence, with_stored_version
from workbench.erasure.anonymizing.fields import METADATA, FieldName, FieldVisitor, LogField, LogFields
from workbench.erasure.anonymizing.trial import replay_rows
from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.columns import Column
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.naming import personal_texts
from workbench.privacy.pseudonyms import Pseudonyms, text_of
from workbench.reader import Reader
from workbench.replay.observer import Observer
from workbench.stores.source import EVERYTHING, Selection
from workbench.upcasting.executor import Hop

_STREAMS_TRIED = 20


class _MarkedOutputs(Observer[None]):
    """The marked values in the output of every step, by stream."""

    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._outputs: dict[str, list[Row]] = defaultdict(list)

    def on_hop(self, hop: Hop) -> None:
        self._outputs[hop.stored.stream_id] += hop.rows

    def count(self, stream_id: str) -> int:
        return len(self._outputs[stream_id])

    def values(self, stream_id: str) -> list[str]:
        spots = (spot for row in self._outputs[stream_id] for spot in self._marks.personal(row))
        return [text_of(spot.value) for spot in spots if not isinstance(spot.value, dict | list)]


class _Changer(FieldVisitor):
    """Gives one field other values."""

    def __init__(self, name: FieldName, pseudonyms: Pseudonyms) -> None:
        self._name = name
        self._pseudonyms = pseudonyms

    def scalars(self, field: LogField, column: Column) -> Sequence[Any]:
        if field.name != self._name:
            return column.values
        return [self._other(field, value) for value in column.values]

    def _other(self, field: LogField, value: Any) -> Any:
        if value in field.schema.constants:
            return value
        if value in field.members:
            return next((member for member in field.schema.members if member != value), value)
        if isinstance(value, bool | str):
            return self._pseudonyms.other(value)
        return value - 1 if value > 1 else value + 1


class MoveFinder:
    """Tries each unmarked field on some of the streams that have it."""

    def __init__(self, reader: Reader, fields: LogFields) -> None:
        self._reader = reader
        self._fields = fields
        self._marks = marks_of(reader.project)
        self._pseudonyms = Pseudonyms(self._marks, b"")
        self._partition = reader.source.partition(EVERYTHING)

    def moved_fields(self, evidence: Evidence) -> Iterator[FieldName]:
        """Yield the fields on which a marked value depends."""
        by_streams: dict[tuple[str, ...], list[FieldName]] = defaultdict(list)
        for name, seen in evidence.fields.items():
            if seen.streams_to_try and name.kind != METADATA:
                by_streams[tuple(sorted(seen.streams_to_try)[:_STREAMS_TRIED])].append(name)
        for streams, names in by_streams.items():
            yield from self._moved_in(streams, names)

    def _moved_in(self, streams: tuple[str, ...], names: list[FieldName]) -> Iterator[FieldName]:
        events = self._reader.events(Selection(streams=streams))
        rows = [with_stored_version(stored) for stored in events if not stored.fault]
        before = self._outputs(rows)
        made = {stream: before.values(stream) for stream in streams}
        for name in names:
            after = self._outputs(self._changed(rows, name))
            for stream in streams:
                if self._differs(made[stream], after.values(stream), before.count(stream) == after.count(stream), rows):
                    yield name
                    break

    def _differs(self, before: list[str], after: list[str], same_events: bool, rows: list[Row]) -> bool:
        if len(before) == len(after):
            return before != after
        if not same_events:
            return False
        # An item of a marked list came or went. A stored marked value may just have been left out.
        stored = {text for row in rows for text in personal_texts(self._marks, row)}
        return bool(set(before).symmetric_difference(after) - stored)

    def _outputs(self, rows: list[Row]) -> _MarkedOutputs:
        outputs = _MarkedOutputs(self._marks)
        replay_rows(self._reader, rows, self._partition, outputs)
        return outputs

    def _changed(self, rows: list[Row], name: FieldName) -> list[Row]:
        changed = list(rows)
        for root, column in self._fields.documents(rows):
            if root.kind == name.kind:
                payloads = _Changer(name, self._pseudonyms).visit(root, column)
                for owner, payload in zip(column.owners, payloads, strict=True):
                    changed[owner] = replace(rows[owner], data=codec.encode(payload))
        return changed
