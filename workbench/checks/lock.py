"""`wb lock`: record what is released. An entry is only ever added or marked as retired, never rewritten."""

from collections.abc import Collection, Sequence
from typing import Any

from workbench.checks.check import findings_of, judge_steps, judge_structure, runnable_steps
from workbench.checks.lockfile import FORMAT, NAME, Lock, LockedSchema, LockedStep, Recording, read_lock, write_lock
from workbench.checks.meaning import meaning
from workbench.checks.released import behaves_as_released, changed_or_deleted
from workbench.checks.retiring import retire_kinds
from workbench.checks.runner import Case, Outcome
from workbench.checks.spots import nodes
from workbench.checks.trial import USUAL_EFFORT, Failure, Trial
from workbench.findings import Code, Fault, Refusal, counted, refuse
from workbench.json_values import codec
from workbench.project import Project
from workbench.report import Report

NOT_LOCKED = Code(
    "not-locked",
    f"An Alembic revision is pinned to the locked behaviour of its steps, and a step is not in {NAME}.",
    "Run `wb lock`, and commit the file.",
)
_EXTRA_CASES = 10
_MAX_HINTED_CASES = 100


def lock(project: Project, retire: Sequence[str] = ()) -> Report:
    """Nothing is written unless the whole check passes."""
    locked = read_lock(project.config.root) or Lock(FORMAT, {}, {})
    retired = retire_kinds(project, locked, retire) if retire else []
    verdicts = judge_steps(project, runnable_steps(project), USUAL_EFFORT, locked)
    if findings := findings_of(judge_structure(project, locked) + verdicts.all_failures):
        raise Refusal(findings)
    released = locked.kinds()
    schemas = {str(kind): LockedSchema(meaning(it)) for kind, it in project.catalog.items() if kind not in released}
    cases = {trial.step: _recordings(trial) for trial in verdicts.trials if not locked.find(trial.step)}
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
    notes = [
        f"You can now delete the schema of {kind}, and any step that leaves it."
        for kind in retired
        if kind in project.catalog
    ]
    return Report("lock", " ".join([*done, f"Commit {NAME}."]), counts, notes=notes)


def pins(project: Project, names: Collection[str] | None = None) -> dict[str, str]:
    """The digest of each step's recorded inputs and outputs, by its name. Retired steps are included.

    Raises `Refusal` unless every step, or each of those named, is in the lock and the project meets it.
    """
    refuse(project.chain.faults())
    locked = read_lock(project.config.root)
    if locked is None:
        raise Refusal(findings_of([Failure(Fault(NOT_LOCKED, f"There is no {NAME} in {project.config.root}."), {})]))
    digests = {name: step.digest for name, step in locked.steps.items() if step.retired}
    failures = list(changed_or_deleted(project, locked))
    with project.guarded() as scene:
        for step in project.chain.steps:
            if names is not None and step.name not in names:
                continue
            if found := locked.find(step):
                digests[step.name] = found.digest
                failures += behaves_as_released(Trial(project, scene, [step]), locked)
            else:
                failures.append(Failure(Fault(NOT_LOCKED, f"{step.name} is not in {NAME}.", step.place), {}))
    if failures:
        raise Refusal(findings_of(failures))
    return digests


def _recordings(trial: Trial) -> list[Recording]:
    """The chosen inputs, those that hold a constant on which the code may branch, and a few more."""
    usual_size = max(len(codec.encode(case)) for case, _ in trial.chosen or trial.results[:1])
    others = [each for each in trial.results[len(trial.chosen) :] if len(codec.encode(each[0])) < usual_size + 200]
    found = trial.chosen + _with_hints(trial, others) + others[:: len(others) // _EXTRA_CASES + 1]
    return [_recording(trial, *each) for each in {codec.encode(each[0]): each for each in found}.values()]


def _with_hints(trial: Trial, results: list[tuple[Case, Outcome]]) -> list[tuple[Case, Outcome]]:
    """One for each constant in each field. Most constants are the names of fields, which tell nothing as values."""
    typical = [[case.given, case.earlier, [it for _, it in outcome.parts]] for case, outcome in trial.chosen]
    wanted = set(trial.hints) - {key for path, _ in nodes(typical) for key in path[-1:] if isinstance(key, str)}
    first: dict[tuple[Any, Any], tuple[Case, Outcome]] = {}
    for case, outcome in results:
        for path, value in nodes([case.given, case.earlier]):
            if isinstance(value, str | int | float) and value in wanted:
                first.setdefault((path[-1], value), (case, outcome))
    return list(first.values())[:_MAX_HINTED_CASES]


def _recording(trial: Trial, case: Case, outcome: Outcome) -> Recording:
    earlier = {str(trial.project.catalog.versions(type)[-1]): payload for type, payload in case.earlier.items()}
    gives = [(str(kind), payload) for kind, payload in outcome.parts]
    return Recording(case.given, gives, case.recorded_at, earlier, case.metadata, case.stream_id)
