"""`wb lock`: record what is released. An entry is only ever added, widened or marked as retired."""

from collections.abc import Sequence

from workbench.checks.check import check_steps, check_structure, runnable_steps
from workbench.checks.lock.file import FORMAT, NAME, Lock, LockedSchema, LockedStep, read_lock, write_lock
from workbench.checks.lock.normalize import normalize
from workbench.checks.lock.released import CHANGED_SCHEMA, cases_to_lock, released_schema
from workbench.checks.models import why_not_wider, write_schema
from workbench.checks.step_check import USUAL_EFFORT, StepCheck, findings_of
from workbench.commands.retiring import Retirement, retire_kinds
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.project import Project
from workbench.results.findings import Fault, Refusal, counted, refuse
from workbench.results.report import Report
from workbench.schemas.schema import Schema


def lock(project: Project, retire: Sequence[str] = (), widen: Sequence[str] = ()) -> Report:
    """Add the unreleased schemas and steps to the lock. Nothing is written unless every check passes."""
    locked = read_lock(project.config.root)
    if widen:
        return _widen(project, locked, [Kind.parse(name) for name in widen])

    retirement = retire_kinds(project, locked, retire)
    results = check_steps(project, runnable_steps(project), USUAL_EFFORT, locked)
    if findings := findings_of(check_structure(project, locked) + results.all_failures):
        raise Refusal(findings)

    schemas = _unreleased_schemas(project, locked)
    steps = _unreleased_steps(project, locked, results.checks)
    counts = {"schemas_added": len(schemas), "steps_added": len(steps), "retired": len(retirement.retired)}
    sentences = []
    if schemas or steps:
        sentences.append(f"Locked {counted(len(schemas), 'schema')} and {counted(len(steps), 'step')}.")
    if retire:
        sentences += _retirement_summary(retirement)
    if any(counts.values()):
        write_lock(project.config.root, Lock(FORMAT, locked.schemas | schemas, locked.steps | steps))
        sentences.append(f"Commit {NAME}.")
    else:
        sentences.append(f"{NAME} is up to date.")
    return Report("lock", " ".join(sentences), counts, notes=_retirement_notes(project, retirement))


def _unreleased_schemas(project: Project, locked: Lock) -> dict[str, LockedSchema]:
    released = locked.kinds()
    return {
        str(kind): LockedSchema(normalize(schema)) for kind, schema in project.catalog.items() if kind not in released
    }


def _unreleased_steps(project: Project, locked: Lock, checks: Sequence[StepCheck]) -> dict[str, LockedStep]:
    cases = {check.step: cases_to_lock(check) for check in checks if not locked.find(check.step)}
    return {
        step.name: LockedStep(list(map(str, step.sources)), list(map(str, step.targets)), cases=cases.get(step, []))
        for step in project.chain.steps
        if not locked.find(step)
    }


def _retirement_summary(retirement: Retirement) -> list[str]:
    sentences = ["Nothing was retired."]
    if retirement.retired:
        sentences = [f"Retired {', '.join(map(str, retirement.retired))}."]
    if retirement.staying:
        sentences.append(f"{counted(len(retirement.staying), 'old version')} must stay.")
    return sentences


def _retirement_notes(project: Project, retirement: Retirement) -> list[str]:
    notes = []
    if deletable := [str(kind) for kind in retirement.retired if kind in project.catalog]:
        notes.append(f"You can now delete the schema of {', '.join(deletable)}, and any step that starts there.")
    return notes + list(retirement.staying.values())


def _widen(project: Project, locked: Lock, kinds: list[Kind]) -> Report:
    """Take changed schemas, or models, for which all that was released stays valid."""
    released = locked.kinds()
    widened = {}
    for kind in kinds:
        if kind not in released or kind not in project.catalog:
            raise WorkbenchError(f"{kind} is not released, so it can simply be changed.")
        model = project.models.get(kind)
        written = project.catalog[kind]
        widened[kind] = new = Schema(model.schema) if model else written
        for old, now in ((released_schema(released[kind].meaning), Schema(normalize(new))), (written, new)):
            if why_not := why_not_wider(old, now):
                refuse([Fault(CHANGED_SCHEMA, f"{kind} cannot be widened so: {why_not}.", written.place)])

    for kind, new in widened.items():
        released[kind].meaning = normalize(new)
        if model := project.models.get(kind):
            write_schema(project, kind, model)
    write_lock(project.config.root, Lock(FORMAT, locked.schemas, locked.steps))
    notes = ["A running release may reject the new values. `wb check-deploy` tells."]
    return Report("lock", f"Widened {', '.join(map(str, kinds))}. Commit {NAME}.", {"widened": len(kinds)}, notes=notes)
