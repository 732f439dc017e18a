"""The application's own upcaster, in another program. It is given whole stored events, and says what each becomes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from workbench.events import Row, instant
from workbench.json_values import codec
from workbench.projections.programs import PROGRAM_ERROR, Program
from workbench.results.findings import Code, Fault
from workbench.upcasting.faults import UNREADABLE_PAYLOAD, WROTE_TO_EVENT

CHANGES_CURRENT_EVENT = Code(
    "changes-current-event",
    "The program's upcaster changes a current event. So the application reads that event differently from `wb`, "
    "or would upcast it a second time after a migration.",
    "Have the upcaster return a current event as it is. If the event is old, write the schema of what it becomes: "
    "`wb new TYPE` starts one.",
)
_NAME = "its upcaster"
_FIXED_PARTS = ("stream_id", "sequence", "position", "recorded_at")


class UpcastEvent(NamedTuple):
    """One of the events that a stored event becomes."""

    type: str
    data: Any
    metadata: Any  # None if it is as it was
    version: str | None  # if the program has set one


class _Event(msgspec.Struct):
    type: str
    data: Raw
    version: Any = None
    metadata: Raw = Raw()
    stream_id: Raw = Raw()
    sequence: Raw = Raw()
    position: Raw = Raw()
    recorded_at: Raw = Raw()


_read_request = msgspec.json.Decoder(_Event).decode
_read_answer = msgspec.json.Decoder(list[_Event]).decode
_read_answers = msgspec.json.Decoder(list[Raw]).decode


class ProgramUpcaster:
    """Asks the program about one row, unless `prepare` has asked about that row among many."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._prepared: dict[Row, tuple[bytes, Raw]] = {}  # each row's request and answer

    def prepare(self, rows: Iterable[Row], keep: bool = False) -> None:
        """Ask about many rows at once. Whatever goes wrong is met again, and reported, for its own row."""
        if not keep:
            self._prepared = {}
        requests = []
        for row in rows:
            with suppress(Fault):
                requests.append((row, _request_for(row)))
        with suppress(Fault):
            self._prepare(requests)

    def _prepare(self, requests: list[tuple[Row, bytes]]) -> None:
        if not requests:
            return
        try:
            answers = self._ask([request for _, request in requests])
        except Fault as fault:
            if fault.code is not PROGRAM_ERROR:
                raise
            if half := len(requests) // 2:  # one error stands for the whole batch
                self._prepare(requests[:half])
                self._prepare(requests[half:])
            return
        for (row, request), answer in zip(requests, answers, strict=True):
            self._prepared[_key_of(row)] = request, answer

    def _ask(self, requests: Sequence[bytes]) -> list[Raw]:
        def read(text: Raw) -> list[Raw]:
            answers = _read_answers(text)
            if len(answers) != len(requests):
                raise ValueError("not one answer for each event")
            return answers

        events = Raw(codec.as_array(requests))
        return self.program.request(_NAME, {"upcast": events}, "results", read)

    def _exchange(self, row: Row) -> tuple[bytes, Raw]:
        if prepared := self._prepared.get(_key_of(row)):
            return prepared
        request = _request_for(row)
        return request, self._ask([request])[0]

    def results(self, row: Row) -> list[UpcastEvent]:
        """Return what a row becomes. Raises `Fault` if the program fails, or changes what a step cannot."""
        request, answer = self._exchange(row)
        with self._reading():
            sent = _read_request(request)
            return [self._result(sent, event) for event in _read_answer(answer)]

    def leaves_alone(self, row: Row) -> bool:
        """Tell whether the program gives a row back as it is."""
        request, answer = self._exchange(row)
        if bytes(answer) == b"[%b]" % request:
            return True
        with self._reading():
            sent = _read_request(request)
            events = _read_answer(answer)
            if [event.type for event in events] != [sent.type] or not _are_alike(sent.data, events[0].data):
                return False
            return self._result(sent, events[0]).metadata is None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError):
            problem = "gave something else than a list of events, each with `type` and `data`"
            raise self.program.fault(PROGRAM_ERROR, f"{problem}, in {_NAME}.") from None

    def _result(self, sent: _Event, event: _Event) -> UpcastEvent:
        for part in _FIXED_PARTS:
            value = getattr(event, part)
            if value and not _are_alike(getattr(sent, part), value):
                fix = "Leave it as it is. A repair can change it."
                raise self.program.fault(WROTE_TO_EVENT._replace(fix=fix), f"changes an event's `{part}`.")
        data = codec.decode_with_forgotten(bytes(event.data))
        version = None if event.version in (None, sent.version) else str(event.version)
        if not event.metadata or _are_alike(_or_empty(sent.metadata), _or_empty(event.metadata)):
            return UpcastEvent(event.type, data, None, version)
        metadata = codec.decode_with_forgotten(bytes(_or_empty(event.metadata)))
        self.program.require_undistorted(_NAME, codec.decode(bytes(sent.metadata)), metadata)
        return UpcastEvent(event.type, data, metadata, version)


def _key_of(row: Row) -> Row:
    """Further columns are not sent, and their values may have no hash."""
    return replace(row, extra=()) if row.extra else row


def _request_for(row: Row) -> bytes:
    try:
        event = {
            "stream_id": row.stream_id,
            "type": row.type,
            "version": row.version,
            "data": _on_one_line(row.data),
            "metadata": _on_one_line(row.metadata or b"null"),
            "sequence": row.sequence,
            "position": row.position,
            "recorded_at": instant(row.recorded_at),
        }
    except (ValueError, RecursionError):
        raise Fault(UNREADABLE_PAYLOAD, f"The metadata or the time of a {row.type} cannot be read.") from None
    return codec.encode(event)


def _on_one_line(text: bytes) -> Raw:
    return Raw(msgspec.json.format(text, indent=-1))


def _or_empty(metadata: Raw) -> Raw:
    return Raw(b"{}") if bytes(metadata) == b"null" else metadata


def _are_alike(one: Raw, other: Raw) -> bool:
    """Compare numbers as doubles. A program that has no others has not changed an event by reading it."""
    return one == other or _with_doubles(one) == _with_doubles(other)


def _with_doubles(text: Raw) -> str:
    def double(number: str) -> float:
        return float(number) + 0.0  # JavaScript writes -0 as 0

    return json.dumps(json.loads(bytes(text), parse_int=double, parse_float=double), sort_keys=True)
