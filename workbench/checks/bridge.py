"""Testing a program's side of the protocol: it must carry text and states back and forth without a loss."""

from collections.abc import Iterator
from typing import Any

from workbench.events import Row
from workbench.json_values import codec
from workbench.project import Project
from workbench.project.program_steps import generated_rows
from workbench.project.program_upcaster import ProgramUpcaster
from workbench.projections.programs import PROGRAM_ERROR, as_sent
from workbench.results.findings import Code, Fault

BROKEN_BRIDGE = Code(
    "broken-bridge",
    "A program's side of the protocol alters an event, or loses a part of a state between two requests.",
    "Read and write UTF-8, and keep nothing between requests. A state must come back whole from its JSON.",
)
_AWKWARD: dict[str, Any] = {
    "probe text": 'Zürich 山 😀 \u2028 \x85 \r\n "\\',
    "probe long": "x" * 200_000,
    "probe empty": [None, {}, [], "", False],
    "probe numbers": [2**53, -1, 0.1, 1e-7],
    "": {"0": 1},
}
_EVENTS_OF_A_KIND = 3


def bridge_faults(project: Project) -> Iterator[Fault]:
    """Yield what is wrong with the bridge of `[program]`."""
    if not project.config.program.command:
        return
    with project.guarded() as guard:
        probe = Row("generated", "WorkbenchProbe", codec.encode(_AWKWARD), 1, 1, 1)
        try:
            if project.program_steps:
                guard.call(probe, _require_echo, project.program_steps.upcaster, probe)
            for name, types in project.config.program.projections.items():
                guard.call(probe, _require_whole_states, project, name, types)
        except Fault as fault:
            found = fault
        else:
            return
    yield found


def _require_echo(upcaster: ProgramUpcaster, probe: Row) -> None:
    try:
        results = upcaster.results(probe)
    except Fault as fault:
        if fault.code is not PROGRAM_ERROR:  # an upcaster may refuse a type that it does not know
            raise
        return
    payloads = [result.data for result in results if isinstance(result.data, dict)]
    if any(payload.get(key, value) != value for payload in payloads for key, value in _AWKWARD.items()):
        raise upcaster.program.fault(BROKEN_BRIDGE, "gives other texts or numbers back than it was sent.")


def _require_whole_states(project: Project, name: str, types: tuple[str, ...]) -> None:
    """Events must give the same state one by one as in one request."""
    program = project.program
    state: Any = None
    taken = []
    for event in _generated_events(project, types):
        try:
            state = program.fold(name, state, [event])
        except Fault as fault:
            if fault.code is not PROGRAM_ERROR:  # generated events need not make sense in their order
                raise
        else:
            taken.append(event)
    if not taken:
        return
    at_once = program.fold(name, None, taken)
    if codec.canonical(codec.encode(at_once)) != codec.canonical(codec.encode(state)):
        raise program.fault(BROKEN_BRIDGE, f"gives another state of {name} when its events come one by one.")


def _generated_events(project: Project, types: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    kinds = filter(None, map(project.chain.current, types))
    by_kind = [generated_rows(kind, project.catalog[kind]) for kind in kinds]
    for turn in range(_EVENTS_OF_A_KIND):
        for row in (rows[turn] for rows in by_kind if turn < len(rows)):
            yield as_sent(row.as_event(codec.decode(row.data)))
