"""Calling a repair on one event, and turning what it returns into valid rows."""

from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from workbench.events import BY_SHAPE, Event, Kind, Row
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.migration.repair.models import Models, state_of, with_changes
from workbench.migration.repair.times import TimeWriter
from workbench.migration.repair.unreadable import as_event_with_bytes, unreadable_parts
from workbench.privacy.own_texts import own_texts
from workbench.replay.reader import Reader
from workbench.results.findings import Code, Fault, place_of
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.lookups import NO_DEFAULT, Misses, look_up
from workbench.upcasting.repairs import Repair

REPAIR_FAILED = Code(
    "repair-failed",
    "A repair raised an exception, or gave something other than valid events.",
    "Return an event, a list of them, or nothing. "
    "Change only `data`, `metadata`, `type`, `stream_id` and `recorded_at`.",
)


class Caller:
    """The one place where a repair's function runs."""

    def __init__(self, repair: Repair, reader: Reader, guard: GuardContext) -> None:
        self._repair = repair
        self._project = reader.project
        self._layout = reader.source.layout
        self._guard = guard
        self._executor = Executor(self._project.chain, self._project.decode)
        self._models = Models(self._project, guard, self._executor)
        self.name = repair.name
        self.lookups = self._project.chain.lookups
        self.misses = Misses()
        self.times = TimeWriter(reader, self.name)

    def event_for(self, row: Row) -> Event | None:
        """Return a row as the repair gets it, or None if it is unreadable and the repair has not asked for such."""
        decode = self._project.decode
        if self._repair.unreadable:
            return as_event_with_bytes(row, decode)
        try:
            return row.as_event(decode(row.data), decode)
        except (ValueError, RecursionError):
            return None

    def repaired(self, event: Event, old: Row, before: Stream) -> list[Row]:
        """Return the rows that take the place of an old one. `before` is its stream until then. Raises `Fault`."""
        was = _fingerprint(event)
        model = event.model = self._models.load(old)
        model_was = state_of(model)
        events = self._call(old, event)
        is_untouched = len(events) == 1 and events[0] is event and _fingerprint(event) == was
        if is_untouched and model is None and event.model is None:
            return [old]

        rows = [old] if is_untouched else self._rows_of(events, event, old, before)
        for candidate in (model, *_other_models(events, model)):
            if candidate is not None and rows and state_of(candidate) != model_was:
                self._require_stored(candidate, [old, *rows])
        return rows

    def _rows_of(self, events: list[Event], given: Event, old: Row, before: Stream) -> list[Row]:
        rows = [self._row_of(event, old, is_given=event is given) for event in events]
        return rows if rows == [old] else [valid for row in rows for valid in self.valid(row, old, before)]

    def _call(self, row: Row, event: Event) -> list[Event]:
        """A generator's body is the repair's code too."""
        context = [SimpleNamespace(lookup=partial(self._look_up, row))] if self._repair.lookups else []
        try:
            result = self._guard.call(row, self._repair.function, event, *context)
            if result is None or isinstance(result, Event):
                return [result or event]
            events: list[Any] = self._guard.call(row, list, result)
        except Fault:
            raise
        except Exception as error:
            fault = Fault(REPAIR_FAILED, f"{self.name} raised {type(error).__name__}.", place_of(error))
            # The message may quote bytes in which no mark says what is personal.
            raise fault from None if unreadable_parts(row) else error
        if not all(isinstance(returned, Event) for returned in events):
            raise Fault(REPAIR_FAILED, f"{self.name} returned something that is not an `Event`.")
        return events

    def _look_up(self, row: Row, name: str, key: Any, default: Any = NO_DEFAULT) -> Any:
        found = look_up(self.lookups, self._repair, name, key, default)
        if found.row is None:
            self.misses.add(found, row)
            return default
        return self._project.decode(found.row)

    def _require_stored(self, model: Any, rows: list[Row]) -> None:
        if not any(self._models.is_stored_in(model, row) for row in rows):
            message = (
                f"{self.name} changes `event.model`, which is not stored. Add `event.data = event.model`. "
                "A field that the model masks or leaves out must be set in `event.data` itself."
            )
            raise Fault(REPAIR_FAILED, message)

    def _row_of(self, event: Event, old: Row, is_given: bool) -> Row:
        """Whatever has the same value keeps its bytes."""
        for part in ("sequence", "position"):
            if getattr(event, part) not in (None, getattr(old, part)):
                raise Fault(REPAIR_FAILED, f"{self.name} changes `{part}`, which a repair may not change.")
        row = self._with_names(event, old)
        if event.data != old.data:  # else it is the bytes of an unreadable payload
            row = replace(row, data=self._text_of(self._payload_of(event, old), old.data))
        inherits = event.metadata is None and not is_given
        if not inherits and event.metadata != (old.metadata or None):
            row = replace(row, metadata=self._text_of(event.metadata, old.metadata or None))
        if event.recorded_at not in (None, _time_given(old)):
            row = replace(row, recorded_at=self.times.spelled(event.recorded_at, old.recorded_at))
        return row

    def _with_names(self, event: Event, old: Row) -> Row:
        stream_id = str(event.stream_id) if isinstance(event.stream_id, int | UUID) else event.stream_id
        if not all(isinstance(name, str) and name for name in (stream_id, event.type)):
            raise Fault(REPAIR_FAILED, f"{self.name} gives an event without a `stream_id` or a `type`.")
        row = replace(old, stream_id=self._layout.spelled_like(stream_id, old.stream_id), type=event.type)
        if old.version == BY_SHAPE and event.type == old.type and event.version is not None:
            return replace(row, version=event.version)
        current = self._project.chain.current(event.type)
        if current and (event.type, event.version) != (old.type, old.version):
            return replace(row, type=current.type, version=current.version)
        return row

    def _payload_of(self, event: Event, old: Row) -> Any:
        """A model may write less than was stored, or mask it. So only what the repair has changed in one is taken."""
        payload = self._as_json(event.data)
        loaded = self._models.load(old) if event.type == old.type and not isinstance(event.data, dict) else None
        if loaded is None or type(loaded) is not type(event.data):
            return payload
        return with_changes(self._project.decode(old.data), self._as_json(loaded), payload)

    def _as_json(self, data: Any) -> Any:
        if not isinstance(data, bytes):  # a model's serializer would take those for base64
            with suppress(TypeError, ValueError, RecursionError):
                return self._project.chain.as_json(data)
        return data

    def _text_of(self, value: Any, old: Any) -> Any:
        if found := codec.first_non_json(value):
            path, what = found
            raise Fault(REPAIR_FAILED, f"{self.name} gives {what}, which cannot be stored as it is.", path=path)
        text = codec.encode(value)
        return old if codec.canonical(text) == codec.canonical(b"null" if old is None else old) else text

    def valid(self, row: Row, old: Row, before: Stream) -> list[Row]:
        """Return a row at its current version. Raises `Fault` unless it is valid."""
        chain = self._project.chain
        if part := next(iter(unreadable_parts(row)), None):
            raise Fault(REPAIR_FAILED, f"{self.name} leaves the event's `{part}` unreadable. Set a valid value.")
        if row.type != old.type and (problem := chain.why_not_current(row.type)):
            shown = row.type if row.type in own_texts(self._project) else "type"
            raise Fault(REPAIR_FAILED, f"{self.name} gives a {shown}, {problem}")
        if not chain.catalog.versions(row.type):
            return [row]
        if row.version == BY_SHAPE:
            raise Fault(REPAIR_FAILED, f"{self.name} gives a {row.type} whose version is lost. Set its `version` too.")
        self._executor.node(row.type, row.version)  # which raises for a version without a schema
        if violation := chain.catalog[Kind(row.type, row.version)].violation(row.data):
            message = f"{self.name} gives an invalid {row.kind}: {violation.rule}."
            raise Fault(REPAIR_FAILED, message, path=violation.path)
        stream = before.fork()
        stream.held = ()
        rows = [current for current, _ in self._guard.call(row, stream.push, row)]
        return [row] if stream.held else rows


def _other_models(events: list[Event], given: Any) -> list[Any]:
    """List the models, other than the given one, that a repair has put into its events as `model` or as `data`."""
    as_model = [event.model for event in events if event.model is not given]
    as_data = [event.data for event in events if type(event.data) is type(given) and event.data is not given]
    return as_model + as_data


def _time_given(row: Row) -> Any:
    return as_event_with_bytes(replace(row, data=b"null", metadata=None), codec.decode).recorded_at


def _fingerprint(event: Event) -> object:
    """Return what changes with any part of an event but its model. One that cannot be encoded is like no other."""
    try:
        return codec.encode(event if event.model is None else replace(event, model=None))
    except (TypeError, ValueError, RecursionError, OverflowError):
        return object()
