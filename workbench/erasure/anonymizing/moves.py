"""Finding the unmarked fields that steps move into marked ones: change a field, and see what else changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.erasure.anonymizing.evidence import STREAMS_TO_TRY, LogEvidence
from workbench.erasure.anonymizing.fields import METADATA, FieldName, FieldVisitor, LogField, LogFields
from workbench.erasure.anonymizing.given_rows import replay_rows
from workbench.erasure.anonymizing.rows import rows_of
from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.columns import ValueColumn
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.naming import personal_texts
from workbench.privacy.pseudonyms import Pseudonyms, text_of
from workbench.replay.observer import Observer
from workbench.replay.reader import Reader
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step


class _Output(msgspec.Struct):
    """What all steps have made of one stream."""

    events: int = 0
    marked: list[str] = []

    def differs_from(self, other: "_Output", stored: set[str]) -> bool:
        """Tell whether a marked value differs. A crash, or a `stored` value that is left out, does not count."""
        if len(self.marked) == len(other.marked):
            return self.marked != other.marked
        came_or_went = set(self.marked).symmetric_difference(other.marked)  # as an item of a marked list may
        return self.events == other.events and bool(came_or_went - stored)


class _Outputs(Observer[dict[str, _Output]]):
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._by_stream: dict[str, _Output] = defaultdict(_Output)

    def on_hop(self, step: Step, hop: Hop) -> None:
        output = self._by_stream[hop.row.stream_id]
        for row in hop.rows:
            output.events += 1
            with suppress(ValueError, RecursionError):  # the metadata may be unreadable
                spots = self._marks.personal(row)
                output.marked += (text_of(spot.value) for spot in spots if not isinstance(spot.value, dict | list))

    def result(self) -> dict[str, _Output]:
        return self._by_stream


class _Changer(FieldVisitor):
    """Gives one field other values."""

    def __init__(self, name: FieldName, pseudonyms: Pseudonyms) -> None:
        self._name = name
        self._pseudonyms = pseudonyms

    def scalars(self, field: LogField, column: ValueColumn) -> Sequence[Any]:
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
    """Tries each unmarked field on some of the streams with that field."""

    def __init__(self, reader: Reader, fields: LogFields) -> None:
        self._reader = reader
        self._fields = fields
        self._marks = marks_of(reader.project)
        self._pseudonyms = Pseudonyms(self._marks, b"")

    def moved_fields(self, evidence: LogEvidence) -> Iterator[FieldName]:
        """Yield the fields on which a marked value depends."""
        by_streams: dict[tuple[str, ...], list[FieldName]] = defaultdict(list)
        for name, seen in evidence.fields.items():
            if seen.streams_to_try and name.kind != METADATA:
                by_streams[tuple(sorted(seen.streams_to_try)[:STREAMS_TO_TRY])].append(name)
        for streams, names in by_streams.items():
            yield from self._moved_in(streams, names)

    def _moved_in(self, streams: tuple[str, ...], names: list[FieldName]) -> Iterator[FieldName]:
        rows = rows_of(self._reader, streams)
        stored = {text for row in rows for text in personal_texts(self._marks, row)}
        before = self._outputs(rows)
        for name in names:
            after = self._outputs(self._changed(rows, name))
            if any(before[stream].differs_from(after[stream], stored) for stream in streams):
                yield name

    def _outputs(self, rows: list[Row]) -> dict[str, _Output]:
        outputs = _Outputs(self._marks)
        replay_rows(self._reader, rows, outputs)
        return outputs.result()

    def _changed(self, rows: list[Row], name: FieldName) -> list[Row]:
        changed = list(rows)
        for root, column in self._fields.documents(rows):
            if root.kind == name.kind:
                payloads = _Changer(name, self._pseudonyms).visit(root, column)
                for owner, payload in zip(column.owners, payloads, strict=True):
                    changed[owner] = replace(rows[owner], data=codec.encode(payload))
        return changed
