"""`wb lock`: record what is released. An entry is only ever added, widened or marked as retired."""

from collections.abc import Sequence

from workbench.checks.check import check_steps, check_structure, runnable_steps
from workbench.checks.lock.file import FORMAT, NAME, Lock, LockedSchema, LockedStep, read_lock, write_lock
from workbench.checks.lock.normalize import normalize
from workbench.checks.lock.released import CHANGED_SCHEMA, cases_to_lock, released_schema
from workbench.checks.models import why_not_wider, write_schema
from workbench.checks.step_check import USUAL_EFFORT, findings_of
from workbench.commands.retiring import retire_kinds
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.findings import Fault, Refusal, counted, refuse
from workbench.project import Project
from workbench.report import Report
from workbench.schemas.schema import Schema


def lock(project: Project, retire: Sequence[str] = (), widen: Sequence[str] = ()) -> Report:
    """Add the unreleased schemas and steps to the lock. Nothing is written unless every check passes."""
    locked = read_lock(project.config.root)
    if widen:
        return _widen(project, locked, [Kind.parse(it) for it in widen])
    retired = retire_kinds(project, locked, retire) if retire else []
    results = check_steps(project, runnable_steps(project), USUAL_EFFORT, locked)
    if findings := findings_of(check_structure(project, locked) + results.all_failures):
        raise Refusal(findings)
    released = locked.kinds()
    schemas = {str(kind): LockedSchema(normalize(it)) for kind, it in project.catalog.items() if kind not in released}
    cases = {check.step: cases_to_lock(check) for check in results.checks if not locked.find(check.step)}
    steps = {
        step.name: LockedStep(list(map(str, step.sources)), list(map(str, step.targets)), cases=cases.get(step, []))
        for step in project.chain.steps
        if not locked.find(step)
    }
    counts = {"schemas_added": len(schemas), "steps_added": len(steps), "retired": len(retired)}
    if not any(counts.values()):
        return Report("lock", f"{NAME} is up to date.", counts)
    write_lock(project.config.root, Lock(FORMAT, locked.schemas | schemas, locked.steps | steps))
    done = [f"Locked {counted(len(schemas), 'schema')} and {counted(len(steps), 'step')}."] if schemas or steps else []
    done += [f"Retired {', '.join(map(str, retired))}."] if retired else []
    deletable = [kind for kind in retired if kind in project.catalog]
    notes = [f"You can now delete the schema of {kind}, and any step that leaves it." for kind in deletable]
    return Report("lock", " ".join([*done, f"Commit {NAME}."]), counts, notes=notes)


def _widen(project: Project, locked: Lock, kinds: list[Kind]) -> Report:
    """Take changed schemas, or models, for which all that was released stays valid."""
    released, widened = locked.kinds(), {}
    for kind in kinds:
        if kind not in released or kind not in project.catalog:
            raise WorkbenchError(f"{kind} is not released, so it can simply be changed.")
        model, written = project.models.get(kind), project.catalog[kind]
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
