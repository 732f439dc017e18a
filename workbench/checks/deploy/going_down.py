"""Whether the events of a new version can be written in an older one."""

from typing import NamedTuple

from workbench.checks.deploy.reader import TrialReader
from workbench.events import Kind, Row
from workbench.guard.context import GuardContext
from workbench.project import Project
from workbench.results.findings import Fault
from workbench.upcasting.downcasting import Downcaster


class WayDown(NamedTuple):
    """The way from one kind to an older one."""

    older: str
    obstacle: str = ""  # why no event can go down
    loss: str = ""  # why some events cannot
    can_be_mended: bool = False  # by writing a `down`, which an application's own upcaster cannot have


def way_down(project: Project, kinds: tuple[str, str]) -> WayDown:
    """Try to take generated events of the first kind down to the second."""
    name, older = kinds
    steps = project.chain.steps_from(Kind.parse(older))
    for step in steps:
        if step.renumbers:
            return WayDown(older, f"Events cannot go down to {older} through the {step.action} {step.name}.")
    for step in steps:
        if step.action == "upcast" and not step.down:
            return WayDown(older, f"{step.name} has no `down`.", can_be_mended=not step.from_app)

    with project.guarded() as guard:
        reader = TrialReader(project, guard)
        downcaster = Downcaster(project.chain, [older])
        generated = reader.generated(Kind.parse(name))
        losses = _failures(reader, guard, downcaster, generated)
        # Few generated events may fit the older version, but all that came from it must.
        upcast = reader.upcast_generated(Kind.parse(older))
        failures = losses + _failures(reader, guard, downcaster, upcast)
    if failures and len(failures) == len(generated) + len(upcast):
        return WayDown(older, f"No generated {name} could go down. {failures[-1]}", can_be_mended=True)
    return WayDown(older, loss=failures[0] if failures else "")


def _failures(reader: TrialReader, guard: GuardContext, downcaster: Downcaster, rows: list[Row]) -> list[str]:
    failures = []
    for row in rows:
        try:
            guard.call(row, downcaster.down, row, reader.stream())
        except Fault as fault:
            failures.append(fault.message)
    return failures
