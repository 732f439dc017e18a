"""Giving generated events to one release's steps and handlers."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.checks.runner import STREAM_ID, TIMES
from workbench.checks.step_check import chain_with_made_up_rows
from workbench.checks.time_limit import TimeLimitExceeded, time_limit
from workbench.events import Kind, Row, family_of
from workbench.guard.bypass import bypass
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.states import fingerprint
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.results.findings import Fault, Place, place_of
from workbench.schemas.sampling.payloads import chosen_payloads, varied_payloads
from workbench.schemas.schema import Schema
from workbench.upcasting.executor import Executor, Stream

_PAYLOADS = 300  # for each kind


class Crash(NamedTuple):
    """A handler's exception."""

    projection: str
    error: str
    place: Place | None


class ReadResult(NamedTuple):
    """What a release makes of one event."""

    rows: list[Row]
    crashes: list[tuple[Row, Crash]]

    @property
    def contents(self) -> list[tuple[str, bytes]]:
        """The kinds and payloads that the event becomes."""
        return [(row.kind, codec.canonical(row.data)) for row in self.rows]


@lru_cache(maxsize=256)
def payloads_of(schema: Schema) -> list[Any]:
    """Return the payloads to try for a schema. The first is typical."""
    varied = varied_payloads(schema) if schema.place else []
    return [*chosen_payloads(schema), *varied[:: len(varied) // _PAYLOADS + 1]]


def row_of(kind: Kind, payload: bytes) -> Row:
    """Return an event in the midst of a stream."""
    return Row(STREAM_ID, kind.type, payload, kind.version, 2, 2, b"{}", TIMES[0])


class TrialReader:
    """Gives a release's steps and handlers events, as if they came in the midst of a stream."""

    def __init__(self, project: Project, guard: GuardContext) -> None:
        self.project = project
        self._guard = guard
        self._executor = Executor(chain_with_made_up_rows(project, guard), project.decode)
        self._own_crashes: dict[tuple[str, Any], set[Crash]] = {}
        current = [kind for kind in project.catalog if kind not in project.chain.leaving]
        self._typical = [row for kind in current for row in self.generated(kind)[:1]]

    def generated(self, kind: Kind) -> list[Row]:
        """Return the events to try of a kind."""
        return [row_of(kind, codec.encode(payload)) for payload in payloads_of(self.project.catalog[kind])]

    def upcast_generated(self, kind: Kind) -> list[Row]:
        """Return what those events become, as far as the steps take them."""
        rows = []
        for row in self.generated(kind):
            with suppress(Fault, TimeLimitExceeded), time_limit():
                rows += self._upcast(row)
        return rows

    def stream(self) -> Stream:
        """Return a stream in which each step finds the context that it needs."""
        stream = Stream(self._executor)
        stream.context = {family_of(row.type): row.data for row in self._typical}
        return stream

    def read(self, kind: Kind, payload: bytes) -> ReadResult:
        """Upcast an event and handle it. Raises `Fault` or `TimeLimitExceeded`."""
        with time_limit():
            rows = self._upcast(row_of(kind, payload))
            return ReadResult(rows, [(row, crash) for row in rows for crash in self._crashes(row)])

    def _upcast(self, row: Row) -> list[Row]:
        return [new for new, _ in self._guard.call(row, self.stream().push, row)]

    def own_crashes(self, like: Row) -> set[Crash]:
        """Return the crashes on this release's own made-up events of a kind. Those say nothing of another release."""
        key = like.type, like.version
        if key not in self._own_crashes:
            kinds = [kind for kind in self.project.catalog.versions(like.type) if kind.version == like.version]
            rows = [row for kind in kinds for row in self.generated(kind)]
            self._own_crashes[key] = {crash for row in rows for crash in self._crashes(row)}
        return self._own_crashes[key]

    def _crashes(self, row: Row) -> Iterator[Crash]:
        for projection in self.project.projections:
            if row.type not in projection.handlers or projection.table_names:
                continue
            if not self._apply(projection, {}, row):
                continue
            states: dict[Any, Any] = {}
            for earlier in self._earlier(projection, [row]):
                self._apply(projection, states, earlier)
            if error := self._apply(projection, states, row):
                yield Crash(projection.name, type(error).__name__, place_of(error, projection.place))

    def _earlier(self, projection: Projection, rows: list[Row]) -> list[Row]:
        """Return events that may set up the state which a handler expects."""
        types = {row.type for row in rows}
        return [row for row in self._typical if row.type in projection.handlers and row.type not in types]

    def state_fingerprints_after(self, kind: Kind, payload: bytes) -> dict[str, list[str | None]]:
        """Return two fingerprints for each projection that takes an event: from no state, and after typical events.

        A fingerprint is None if a handler fails. The result is empty if upcasting fails or time runs out.
        """
        found = {}
        try:
            with time_limit():
                upcast = self._upcast(row_of(kind, payload))
                for projection in self.project.projections:
                    if rows := [row for row in upcast if row.type in projection.handlers]:
                        histories = [[], self._earlier(projection, rows)]
                        found[projection.name] = [self._states(projection, earlier, rows) for earlier in histories]
        except (Fault, TimeLimitExceeded):
            return {}
        return found

    def _states(self, projection: Projection, earlier: list[Row], rows: list[Row]) -> str | None:
        """Return a fingerprint, or None if a handler fails on these rows or the states cannot be had."""
        try:
            with ExitStack() as stack:
                with bypass():
                    states = stack.enter_context(projection.new_states(None, True))
                for row in earlier:
                    self._apply(projection, states, row)
                if any(self._apply(projection, states, row) for row in rows):
                    return None
                result = projection.result or (lambda state: state)
                return fingerprint({key: self._guard.call(rows[0], result, state) for key, state in states.items()})
        except Exception:  # tables that need a server, or whatever the state's own classes raise
            return None

    def _apply(self, projection: Projection, states: Any, row: Row) -> Exception | None:
        guard = self._guard
        event = row.as_event(self.project.decode(row.data))
        guard.row = row
        guard.event = event
        try:
            if load := self.project.loaders.get(row.type):
                event.model = load(row)
            projection.apply(states, event)
        except Exception as error:
            return error
        finally:
            guard.row = guard.event = None
            guard.faults.clear()  # a replay reports these
        return None
