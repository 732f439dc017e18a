"""Holding a project to its lock: released schemas keep their meaning, and released steps their behaviour."""

from collections.abc import Iterator
from typing import Any

from workbench.checks.compatibility import compatibility
from workbench.checks.lockfile import NAME, Lock, Recording
from workbench.checks.meaning import has_meaning
from workbench.checks.runner import Case, Runner, showable
from workbench.checks.trial import Failure, Trial
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.findings import Code, Fault, Place
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.project import Project
from workbench.schemas.catalog import place_in
from workbench.schemas.schema import Schema

CHANGED_SCHEMA = Code(
    "changed-schema",
    "A released schema accepts other payloads than it did when it was locked.",
    f"Undo the edit, and make it in a new version with `wb new TYPE`. If it is meant, delete its entry in {NAME}.",
)
CHANGED_STEP = Code(
    "changed-step",
    "A released step gives another output than it did when it was locked.",
    f"Undo the edit, and correct the data in a new version's step. If it is meant, delete the step's entry in {NAME}.",
)
DELETED_RELEASE = Code(
    "deleted-release",
    "A released schema or step is gone, though stored events may need it.",
    "Restore it. Once no such event is stored, `wb lock --retire KIND` lets it go.",
)


def changed_or_deleted(project: Project, lock: Lock) -> Iterator[Failure]:
    """All that can be told without running a step."""
    catalog, broken = project.catalog, {fault.place.file for fault in project.catalog.faults if fault.place}
    for name, locked in lock.schemas.items():
        schema = catalog.get(Kind.parse(name))
        if schema is None:
            if not locked.retired:
                yield Failure(Fault(DELETED_RELEASE, f"The schema of {name} is gone.", _line_of(project, name)), {})
        elif not (schema.place and schema.place.file in broken) and not has_meaning(schema, locked.meaning):
            fault = Fault(CHANGED_SCHEMA, f"{name} was released with another meaning.", schema.place)
            yield Failure(fault, _difference(schema, locked.meaning))
    for name, step in lock.steps.items():
        present = project.chain.leaving.get(Kind.parse(step.sources[0]))
        if not step.retired and not (present and step.is_of(present)):
            yield Failure(Fault(DELETED_RELEASE, f"The step {name} is gone.", _line_of(project, name)), {})


def behaves_as_released(trial: Trial, lock: Lock) -> Iterator[Failure]:
    locked = lock.find(trial.step)
    for recording in locked.cases if locked else ():
        earlier = context_now(trial.project, trial.runner.scene, recording)
        case = Case(recording.given, earlier, recording.recorded_at, recording.metadata, recording.stream_id)
        outcome = trial.run(case)
        if outcome.excluded:  # it may need a type that it did not need then
            outcome = trial.run(case := trial.with_context(case))
        if outcome.faults or _stored(outcome.parts) != _stored([(Kind.parse(k), it) for k, it in recording.gives]):
            fault = Fault(CHANGED_STEP, f"{trial.step.name} no longer does what was released.", trial.step.place)
            gave = recording.gives if trial.step.action == "split" or not recording.gives else recording.gives[0][1]
            problem = {"error": outcome.faults[0].message} if outcome.faults else {}
            yield trial.failure(fault, case, outcome, expected=showable(gave), **problem)
            return


def context_now(project: Project, scene: GuardContext, recording: Recording) -> dict[str, Any]:
    """The recorded earlier events at today's versions, by type, as the step would meet them."""
    recorded = recording.earlier if recording.earlier_upcast is None else recording.earlier_upcast
    payloads = {Kind.parse(name): payload for name, payload in recorded.items()}
    found = {kind.type: payload for kind, payload in payloads.items() if project.chain.current(kind.type) == kind}
    for kind, payload in payloads.items():
        steps = project.chain.steps_from(kind)
        if steps and steps[0].action != "merge":
            case = Trial(project, scene, steps).with_context(Case([payload], dict(found), recording.recorded_at))
            found |= {part.type: it for part, it in Runner(project, scene, steps).run(case).parts}
    return found


def _stored(parts: list[tuple[Kind, Any]]) -> list[tuple[Kind, bytes]]:
    return [(kind, codec.canonical(codec.encode(payload))) for kind, payload in parts]


def released_schema(recorded: Any) -> Schema:
    try:
        return Schema(showable(recorded))
    except ValueError:
        raise WorkbenchError(f"{NAME} holds an invalid schema. Restore it from version control.") from None


def _difference(schema: Schema, recorded: Any) -> dict[str, Any]:
    released = released_schema(recorded)
    for label, old, new in (("no_longer_valid", released, schema), ("newly_valid", schema, released)):
        if (verdict := compatibility(old, new)).answer == "not compatible":
            return {label: showable(verdict.proof)}
    return {}


def _line_of(project: Project, name: str) -> Place:
    return place_in(project.config.root / NAME, [name])
