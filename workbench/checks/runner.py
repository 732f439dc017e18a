"""Putting one input through one step, or through several, by the chain that everything else uses."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from workbench.checks.time_limit import MEMORY, STEP_TOO_SLOW, TimeLimitExceeded, memory_limit, time_limit
from workbench.events import Kind, Row, family_of
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.json_values.codec import MAX_PAYLOAD_BYTES
from workbench.project import Project
from workbench.projections.programs import PROGRAM_ROUNDS
from workbench.results.findings import Fault, place_of
from workbench.upcasting import faults
from workbench.upcasting.chain import Chain
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.hops import Hop
from workbench.upcasting.lookups import ANY_KEY, MISSING_ROW, GivenRows, LookedUp, RowsByKey, key_text, rows_by_key
from workbench.upcasting.steps import Step

STREAM_ID = "3f2b8c1e-7a4d-4e6f-9b05-c8d1e2f3a4b5"
TIMES = ("2024-01-01T12:00:00+00:00", "2019-06-30T23:30:15.250000+00:00", "2012-02-29T00:00:00+00:00")

Slot = int | str  # which payload of a case: an index into `given`, a type in `earlier`, or ENVELOPE
ENVELOPE = "context.event"
POSITION = 2


class Case(msgspec.Struct, frozen=True):
    """An input: a payload for each source of a step, and what its context holds."""

    given: list[Any]
    earlier: dict[str, Any] = {}
    recorded_at: str = TIMES[0]
    metadata: dict[str, Any] = {}
    stream_id: str = STREAM_ID
    position: int = POSITION
    sequence: int | None = None  # None: the same as the position
    lookups: RowsByKey | None = None  # None: made-up rows

    @classmethod
    def of(cls, stored: Hop) -> "Case":
        """Return the case for what a step was given in a replay."""
        row = stored.row
        given = list(map(codec.decode, stored.given))
        metadata: Any = codec.decode(row.metadata) if row.metadata and not codec.why_unreadable(row.metadata) else None
        earlier = {type: codec.decode(text) for type, text in stored.earlier.items()}
        position = POSITION if row.position is None else row.position
        lookups = _rows_for_experiments(stored.looked_up)
        return cls(given, earlier, row.recorded_at, metadata, row.stream_id, position, row.sequence, lookups or None)

    def payload(self, slot: Slot) -> Any:
        """Return the payload in a slot."""
        if slot == ENVELOPE:
            return {"recorded_at": self.recorded_at, "stream_id": self.stream_id, "metadata": self.metadata}
        return self.given[slot] if isinstance(slot, int) else self.earlier[slot]

    def having(self, slot: Slot, payload: Any) -> "Case":
        """Return this case with another payload in a slot."""
        if slot == ENVELOPE:
            return replace(self, **payload)
        if isinstance(slot, int):
            return replace(self, given=[*self.given[:slot], payload, *self.given[slot + 1 :]])
        return replace(self, earlier={**self.earlier, slot: payload})


def _rows_for_experiments(calls: Sequence[LookedUp]) -> RowsByKey:
    """Keep the row when an experiment changes its key, so that only what the step itself does with a value shows."""
    lookups = rows_by_key(calls)
    for rows in filter(None, lookups.values()):
        rows[ANY_KEY] = next(iter(rows.values()))
    for call in calls:
        if call.row is None and lookups[call.name]:
            lookups[call.name][key_text(call.key)] = None
    return lookups


class CaseOutcome(NamedTuple):
    """What the steps made of one case."""

    rows: list[Row]
    faults: list[Fault]
    is_impossible: bool  # `assume` or `needs` rules the input out, so its faults are not findings
    returned: Any  # by the last function that was called, valid or not
    metadata: tuple[bytes | None, ...] = ()  # of each row, if a step has changed any
    given_metadata: bytes | None = None
    looked_up: tuple[LookedUp, ...] = ()

    @classmethod
    def of(cls, stored: Hop) -> "CaseOutcome":
        """Return what a step gave in a replay."""
        rows = stored.rows
        changed = tuple(row.metadata for row in rows if row.metadata != stored.row.metadata)
        return cls(rows, [], False, None, changed, stored.row.metadata, stored.looked_up)

    @property
    def parts(self) -> list[tuple[Kind, Any]]:
        """The kind and the decoded payload of each output event."""
        return [(Kind(row.type, row.version), codec.decode(row.data)) for row in self.rows]

    def gives(self, parts: Sequence[tuple[str, Any]]) -> bool:
        """Tell whether the output is these payloads, each with the name of its kind."""
        expected = [(Kind.parse(name), codec.canonical(codec.encode(payload))) for name, payload in parts]
        return expected == [(Kind(row.type, row.version), codec.canonical(row.data)) for row in self.rows]

    @property
    def fingerprint(self) -> bytes:
        """Bytes that are equal for outcomes that would be stored alike."""
        if self.faults:
            return self.faults[0].code.name.encode()
        rows = (row.kind.encode() + b" " + codec.canonical(row.data) for row in self.rows)
        return b"\n".join([*rows, *(codec.canonical(text or b"") for text in self.metadata)])


class TooSlow(Fault):
    """A step ran out of time or memory. It is raised, since more inputs would only take as long again."""

    given: Any = None


class _WatchedRows(GivenRows):
    """A case's rows, and what the steps have asked of them."""

    def __init__(self) -> None:
        super().__init__({})
        self.calls: list[LookedUp] = []

    def find(self, name: str, key: Any) -> bytes | None:
        row = super().find(name, key)
        self.calls.append(LookedUp(name, key, row))
        return row


class Runner:
    """Runs cases from the sources of its first step. Use it inside `project.guarded()`."""

    def __init__(self, project: Project, guard: GuardContext, steps: Sequence[Step]) -> None:
        self.step = steps[0]
        self.guard = guard
        self._needs = {type for step in steps for type in step.needs}
        self._rows_given = _WatchedRows()
        chain = Chain(project.catalog, map(self._watched, steps), project.chain.serialized, self._rows_given)
        self.executor = Executor(chain, project.decode)
        self._returned: Any = None
        self._grown = 0  # by how many bytes the outputs so far are far larger than their inputs
        self.skips_slow = False

    def _watched(self, step: Step) -> Step:
        """Return the step with a function that keeps its result, and has a limit on memory."""

        def function(*arguments: Any) -> Any:
            self._returned = None
            with memory_limit():  # only the step: the codec and the validator crash when they get no memory
                self._returned = step(*arguments)
            with suppress(TypeError, ValueError, RecursionError, OverflowError):  # the chain says what is wrong
                if len(codec.encode(self._returned)) > MAX_PAYLOAD_BYTES:
                    raise MemoryError
            return self._returned

        return replace(step, function=function) if step.function else step

    def run(self, case: Case) -> CaseOutcome:
        """Put a case through the steps. Raises `TooSlow` if that exceeds the limits, unless it `skips_slow`."""
        try:
            return self._outcome(case)
        except TooSlow as slow:
            if not self.skips_slow:
                raise
            return CaseOutcome([], [slow.with_traceback(None)], True, None)

    def _outcome(self, case: Case) -> CaseOutcome:
        self._returned = None
        self._rows_given.rows = case.lookups or {}
        self._rows_given.calls = []
        rows = self._rows(case)
        out, fault = self._push(case, rows)

        if self.guard.faults:  # what the guard blocked is the cause of whatever followed
            found = list(self.guard.faults)
            self.guard.faults.clear()
            is_impossible = False
        else:
            found = [fault] if fault else []
            is_impossible = fault is not None and self._rules_out(case, fault)
        self._limit_growth(case, rows, out)

        given_metadata = rows[0].metadata
        changes_metadata = any(row.metadata != given_metadata for row in out)
        return CaseOutcome(
            rows=out,
            faults=found,
            is_impossible=is_impossible,
            returned=self._returned if found else None,
            metadata=tuple(row.metadata for row in out) if changes_metadata else (),
            given_metadata=given_metadata,
            looked_up=tuple(self._rows_given.calls),
        )

    def _push(self, case: Case, rows: list[Row]) -> tuple[list[Row], Fault | None]:
        """Put a case's rows through the chain. Returns the output so far, and the fault that ended it, if any."""
        stream = Stream(self.executor)
        stream.context = {family_of(type): codec.encode(payload) for type, payload in case.earlier.items()}
        out: list[Row] = []
        try:
            for row in rows:
                with time_limit():
                    self.guard.row = row
                    out += (new for new, _ in stream.push(row))
        except (TimeLimitExceeded, MemoryError) as error:
            raise self._too_slow(case, error) from None
        except Fault as fault:
            if isinstance(fault.__cause__, MemoryError):
                raise self._too_slow(case, fault.__cause__) from None
            return out, _without_frames(fault)
        finally:
            self.guard.row = None
        return out, None

    def _rules_out(self, case: Case, fault: Fault) -> bool:
        """Tell whether a fault only means that no such event is stored."""
        if fault.code is faults.MISSING_CONTEXT:
            return not self._needs <= case.earlier.keys()
        # A later merge lacks its other parts here, and is tried with them on its own.
        # Few stores have numbers that a program rounds, and a replay finds those that do.
        return fault.code in (faults.BROKEN_ASSUMPTION, faults.UNPAIRED_PART, PROGRAM_ROUNDS, MISSING_ROW)

    def _limit_growth(self, case: Case, given: list[Row], out: list[Row]) -> None:
        """Outcomes are kept, so those that are far larger than their inputs must not add up."""
        allowed = 100 * len(given[-1].data) + 100_000
        self._grown += max(sum(len(row.data) for row in out) - allowed, 0)
        if self._grown > MEMORY // 4:
            raise self._too_slow(case, MemoryError())

    def _too_slow(self, case: Case, error: BaseException) -> TooSlow:
        problem = "took too much memory" if isinstance(error, MemoryError) else "did not finish"
        slow = TooSlow(STEP_TOO_SLOW, f"{self.step.name} {problem}.", place_of(error, self.step.place))
        slow.given = self.input(case)
        self._returned = None
        self._grown = 0
        return slow

    def down(self, outcome: CaseOutcome) -> list[Any]:
        """Return the payloads that the step's `down` makes of an outcome. Raises `Fault` if it fails."""
        step = self.step
        decode = self.executor.decode
        assert step.down
        parts = [(row.kind, decode(row.data)) for row in outcome.rows]
        try:
            with time_limit():
                back = self.guard.call(outcome.rows[0], step.down, parts if step.action == "split" else parts[0][1])
                back = self.executor.chain.as_json(back)
        except Fault:
            raise
        except (Exception, SystemExit, TimeLimitExceeded) as error:
            message = f"The `down` of {step.name} raised {type(error).__name__}."
            raise Fault(faults.STEP_CRASHED, message, place_of(error, step.place)) from error
        payloads = list(back) if step.action == "merge" and isinstance(back, list | tuple) else [back]
        if back is None or len(payloads) != len(step.sources) or codec.first_non_json(payloads):
            raise Fault(faults.NOT_JSON, f"The `down` of {step.name} did not return JSON for each source.", step.place)
        return list(codec.decode(codec.encode(payloads)))

    def as_stored(self, case: Case, outcome: CaseOutcome) -> Hop:
        """Return a case and its outcome as a replay would have kept them."""
        given = [codec.encode(payload) for payload in case.given]
        earlier = {type: codec.encode(payload) for type, payload in case.earlier.items()}
        row = self._rows(case)[-1]
        parts = [(Kind(part.type, part.version), part.data) for part in outcome.rows]
        metadata = outcome.metadata[0] if outcome.metadata else row.metadata
        return Hop(row, given, parts, metadata, earlier, outcome.looked_up)

    def _rows(self, case: Case) -> list[Row]:
        metadata = codec.encode(case.metadata)
        rows = []
        for number, (kind, payload) in enumerate(zip(self.step.sources, case.given, strict=True), case.position):
            data = codec.encode(payload)
            sequence = case.sequence or number
            rows.append(
                Row(case.stream_id, kind.type, data, kind.version, sequence, number, metadata, case.recorded_at)
            )
        return rows

    def input(self, case: Case) -> Any:
        """Return a case's payloads as an `Example` would give them, fit for a report."""
        return showable(case.given if self.step.action == "merge" else case.given[0])

    def output(self, outcome: CaseOutcome) -> Any:
        """Return an outcome's payloads as an `Example` would give them, fit for a report."""
        if outcome.faults:
            return showable(outcome.returned)
        parts = [[str(kind), showable(payload)] for kind, payload in outcome.parts]
        return parts[0][1] if len(parts) == 1 and self.step.action != "split" else parts


def _without_frames(fault: Fault) -> Fault:
    """Drop a fault's tracebacks. The fault has its place, and frames would keep every payload alive."""
    if fault.__cause__:
        fault.__cause__.__traceback__ = None
    return fault.with_traceback(None)


def showable(value: Any) -> Any:
    """Return a value as plain JSON, or else as the text that Python prints."""
    if isinstance(value, list) and all(type(part) is tuple for part in value):  # a split's parts
        value = [list(part) for part in value]
    return repr(value)[:2000] if codec.first_non_json(value) else json.loads(codec.encode(value))
