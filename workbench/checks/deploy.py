"""What one release can write, and what another makes of that. Each function runs in a worker of its release."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.checks.generation.payloads import chosen_payloads, varied_payloads
from workbench.checks.runner import STREAM_ID, TIMES
from workbench.checks.time_limit import TimeLimitExceeded, time_limit
from workbench.errors import WorkbenchError
from workbench.events import Kind, Row, family_of
from workbench.findings import Fault, Place, place_of, refuse
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.project import Project
from workbench.projections.programs import PROGRAM_ROUNDS
from workbench.projections.projection import Projection
from workbench.upcasting import faults
from workbench.upcasting.downcasting import Downcaster
from workbench.upcasting.executor import Executor, Stream

_PAYLOADS = 300  # for each kind


class Release(NamedTuple):
    """What a release writes."""

    writes: dict[str, list[bytes]]  # payloads, by kind
    came_from: dict[str, list[str]]  # for each of those kinds, the older ones that lead to it
    handled: dict[tuple[str, bytes], set[str]]  # for a kind and a payload, its own projections that take it
    reads: dict[tuple[str, bytes], list[tuple[str, bytes]]]  # likewise, the kinds and payloads that it becomes


class Problem(NamedTuple):
    """Why a release cannot read a kind."""

    text: str
    payload: bytes | None = None
    place: Place | None = None


class _Crash(NamedTuple):
    projection: str
    error: str
    place: Place | None


def release_of(project: Project, is_base: bool) -> Release:
    """Generate payloads of each current kind, or of the older one that `writes` names in its place."""
    refuse(project.faults())
    chain, older = project.chain, [Kind.parse(it) for it in project.config.writes]
    replaced = Downcaster(chain, project.config.writes).steps
    kinds = [it for it in project.catalog if it in older or (it not in chain.leaving and it not in replaced)]
    writes = {str(kind): _payloads(project, kind) for kind in kinds}
    leading = {it: {to for step in chain.steps_from(it) for to in step.targets} for it in project.catalog}
    came_from = {str(kind): [str(it) for it in leading if kind in leading[it]] for kind in kinds}
    with project.guarded() as guard:
        reader = _Reader(project, guard)
        found = {(str(kind), it): reader.reading(kind, it) for kind in kinds if is_base for it in writes[str(kind)]}
    return Release(
        writes, came_from, {key: it[0] for key, it in found.items()}, {key: it[1] for key, it in found.items()}
    )


def _payloads(project: Project, kind: Kind) -> list[bytes]:
    schema = project.catalog[kind]
    varied = varied_payloads(schema) if schema.place else []
    return list(map(codec.encode, [*chosen_payloads(schema), *varied[:: len(varied) // _PAYLOADS + 1]]))


def problems_with(project: Project, other: Release) -> dict[str, Problem | None]:
    """Say why this release cannot read each such kind of another. None stands for a type that it passes over."""
    found: dict[str, Problem | None] = {}
    with project.guarded() as guard:
        reader = _Reader(project, guard)
        for name in other.writes:
            kind = Kind.parse(name)
            known = [it for it in other.came_from[name] if Kind.parse(it) in project.catalog]
            if project.catalog.versions(kind.type) or any(kind.type in it.handlers for it in project.projections):
                if problem := reader.first_problem(kind, other):
                    found[name] = problem
            elif any(other.handled.get((name, it)) for it in other.writes[name]):
                found[name] = Problem("It would pass over these events, which the base's projections use.")
            elif known:
                found[name] = Problem(f"It would pass over these events, which take the place of {known[-1]}.")
            else:
                found[name] = (
                    Problem("Its application has no class for them.")
                    if project.app and project.app.cannot_load(kind.type)
                    else None
                )
    return found


def why_not_down(project: Project, kinds: dict[str, str]) -> str | None:
    """Say why generated events of these kinds could not all go down to the older ones, or return None."""
    try:
        downcaster = Downcaster(project.chain, kinds.values())
    except WorkbenchError as error:
        return str(error).partition(": ")[2] or str(error)
    with project.guarded() as guard:
        reader = _Reader(project, guard)
        for kind in map(Kind.parse, kinds):
            for row in (_row(kind, it) for it in _payloads(project, kind)):
                try:
                    guard.call(row, downcaster.down, row, reader.stream())
                except Fault as fault:
                    return fault.message
    return None


def _contents(rows: list[Row]) -> list[tuple[str, bytes]]:
    return [(it.kind, codec.canonical(it.data)) for it in rows]


def _row(kind: Kind, payload: bytes) -> Row:
    return Row(STREAM_ID, kind.type, payload, kind.version, 2, 2, b"{}", TIMES[0])


class _Reader:
    """Gives a release's steps and handlers events, as if they came in the midst of a stream."""

    def __init__(self, project: Project, guard: GuardContext) -> None:
        self._project, self._guard, self._executor = project, guard, Executor(project.chain, project.decode)
        self._own: dict[tuple[str, Any], set[_Crash]] = {}
        current = [kind for kind in project.catalog if kind not in project.chain.leaving]
        self._typical = [_row(kind, it) for kind in current for it in _payloads(project, kind)[:1]]

    def stream(self) -> Stream:
        stream = Stream(self._executor)
        stream.context = {family_of(row.type): row.data for row in self._typical}
        return stream

    def reading(self, kind: Kind, payload: bytes) -> tuple[set[str], list[tuple[str, bytes]]]:
        """Name the projections that handle an event without a crash, and say what it becomes."""
        try:
            rows, crashes = self._read(kind, payload)
        except (Fault, TimeLimitExceeded):
            return set(), []
        handling = {it.name for it in self._project.projections if any(row.type in it.handlers for row in rows)}
        return handling - {crash.projection for _, crash in crashes}, _contents(rows)

    def _read(self, kind: Kind, payload: bytes) -> tuple[list[Row], list[tuple[Row, _Crash]]]:
        with time_limit():
            row = _row(kind, payload)
            rows = [it for it, _ in self._guard.call(row, self.stream().push, row)]
            return rows, [(it, crash) for it in rows for crash in self._crashes(it)]

    def first_problem(self, kind: Kind, other: Release) -> Problem | None:
        for payload in other.writes[str(kind)]:
            try:
                rows, crashes = self._read(kind, payload)
            except TimeLimitExceeded:
                continue
            except Fault as fault:
                if fault.code in (faults.BROKEN_ASSUMPTION, faults.UNPAIRED_PART, PROGRAM_ROUNDS):
                    continue
                if fault.code is faults.UNKNOWN_VERSION:
                    return Problem("It has no schema for that version.")
                return Problem(fault.message.replace("A stored ", "A "), payload, fault.place)
            ours, theirs = _contents(rows), other.reads.get((str(kind), payload), [])
            steps = self._project.chain.steps_from(kind)  # each release makes up its own context
            if (
                ours != theirs
                and [it for it, _ in ours] == [it for it, _ in theirs]
                and not any(it.needs for it in steps)
            ):
                return Problem(
                    "Its steps give other values than the base's.", payload, steps[0].place if steps else None
                )
            for row, crash in crashes:
                if crash.projection in other.handled.get((str(kind), payload), ()) or crash not in self._own_crashes(
                    row
                ):
                    return Problem(f"{crash.projection} raised {crash.error} on {row.type}.", payload, crash.place)
        return None

    def _own_crashes(self, like: Row) -> set[_Crash]:
        """A handler may fail on any made-up event. That says nothing of another release's."""
        key = like.type, like.version
        if key not in self._own:
            kinds = [it for it in self._project.catalog.versions(like.type) if it.version == like.version]
            rows = [_row(kind, it) for kind in kinds for it in _payloads(self._project, kind)]
            self._own[key] = {crash for row in rows for crash in self._crashes(row)}
        return self._own[key]

    def _crashes(self, row: Row) -> Iterator[_Crash]:
        for projection in (it for it in self._project.projections if row.type in it.handlers and not it.table_names):
            states: dict[Any, Any] = {}
            earlier = [it for it in self._typical if it.type in projection.handlers and it.type != row.type]
            if error := self._apply(projection, states, row):
                states.clear()
                for each in earlier:
                    self._apply(projection, states, each)
                if error := self._apply(projection, states, row):
                    yield _Crash(projection.name, type(error).__name__, place_of(error, projection.place))

    def _apply(self, projection: Projection, states: dict[Any, Any], row: Row) -> BaseException | None:
        guard = self._guard
        guard.row, guard.event = row, (event := row.as_event(self._project.decode(row.data)))
        try:
            event.model = self._project.loaders[row.type](row) if row.type in self._project.loaders else None
            projection.apply(states, event)
        except Exception as error:
            return error
        finally:
            guard.row = guard.event = None
            guard.faults.clear()  # a replay reports these
        return None
