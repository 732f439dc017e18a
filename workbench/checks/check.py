"""`wb check-upcasters`: the structure first, then each step, each whole path, and the lock."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import msgspec

from workbench.checks.compatibility import compatibility
from workbench.checks.elsewhere import differences, other_processes
from workbench.checks.forgotten import handlers_survive_forgetting
from workbench.checks.lockfile import NAME, Lock, read_lock
from workbench.checks.personal import mark_faults
from workbench.checks.released import behaves_as_released, changed_or_deleted
from workbench.checks.rules import RULES
from workbench.checks.runner import TooSlow, showable
from workbench.checks.structure import ignored_keywords, structure_faults
from workbench.checks.trial import USUAL_EFFORT, Effort, Failure, Trial, cause_of
from workbench.findings import Findings, counted
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.project import Project
from workbench.report import Report, Table
from workbench.upcasting.chain import MISSING_STEP
from workbench.upcasting.steps import Step

_PATH_HOPS = 600  # for each path, beyond its chosen inputs: a longer path gets fewer further ones


class Verdicts(msgspec.Struct):
    """What the rules say of some steps."""

    failures: dict[Step, list[Failure]]
    trials: list[Trial] = []
    paths: int = 0
    notes: list[str] = []

    @property
    def all_failures(self) -> list[Failure]:
        return [failure for failures in self.failures.values() for failure in failures]


def check_upcasters(project: Project, effort: Effort = USUAL_EFFORT) -> Report:
    lock = read_lock(project.config.root)
    verdicts = judge_steps(project, runnable_steps(project), effort, lock)
    schemas, steps = len(project.catalog), len(verdicts.failures)
    inputs = sum(len(trial.results) for trial in verdicts.trials)
    summary = f"Checked {counted(schemas, 'schema')}, and {counted(steps, 'step')} on {counted(inputs, 'input')}."
    report = Report(
        "check-upcasters",
        summary if steps == len(project.chain.steps) else "No step was run: the schemas or the chain are broken.",
        {"schemas": schemas, "steps": steps, "paths": verdicts.paths, "inputs": inputs},
        findings_of(judge_structure(project, lock) + verdicts.all_failures),
        notes=[*ignored_keywords(project), *verdicts.notes],
    )
    if not report.ok:
        report.summary = f"{counted(len(report.findings), 'finding')}. {report.summary}"
    if pairs := [] if project.catalog.faults else list(_compatibility(project, lock)):
        rows = [list({**pair, "proof": _as_text(pair["proof"])}.values()) for pair in pairs]
        report.tables.append(
            Table("Are old events valid under a new version, without upcasting?", list(pairs[0]), rows)
        )
        report.details["compatibility"] = pairs
    if unlocked := _unlocked(project, lock):
        report.notes.append(f"Not in {NAME} yet: {unlocked}. Run `wb lock` when you release.")
    return report


def runnable_steps(project: Project) -> list[Step]:
    """None, if the chain is broken by more than a gap."""
    return [] if any(fault.code is not MISSING_STEP for fault in project.chain.faults()) else project.chain.steps


def judge_structure(project: Project, lock: Lock | None) -> list[Failure]:
    return [
        *(Failure(fault, {}) for fault in (*structure_faults(project), *mark_faults(project))),
        *handlers_survive_forgetting(project),
        *(changed_or_deleted(project, lock) if lock else ()),
    ]


def judge_steps(project: Project, steps: Sequence[Step], effort: Effort, lock: Lock | None) -> Verdicts:
    verdicts = Verdicts({step: [] for step in steps})
    # Another process finds only the project's own steps, not one that a test has just defined.
    own = {(step.name, step.place) for step in project.chain.steps if step.function}
    with ExitStack() as stack:
        portable = [step for step in steps if (step.name, step.place) in own]
        processes = stack.enter_context(other_processes(project)) if portable else []
        with project.guarded() as scene:
            for step in steps:
                if step.action != "drop":  # it runs no code and has no output
                    _judge_step(Trial(project, scene, [step], effort), lock, verdicts)
            _judge_paths(scene, verdicts)
        sound = [trial for trial in verdicts.trials if trial.step in portable and not verdicts.failures[trial.step]]
        for trial, failure in differences(processes, sound) if sound else ():
            verdicts.failures[trial.step].append(failure)
    return verdicts


def _judge_step(trial: Trial, lock: Lock | None, verdicts: Verdicts) -> None:
    failures = verdicts.failures[trial.step]
    try:
        failures += [failure for rule in RULES for failure in rule(trial)]
        failures += behaves_as_released(trial, lock) if lock else ()
        verdicts.trials.append(trial)
    except TooSlow as slow:
        failures.append(Failure(slow, {"input": showable(slow.given)}))


def _judge_paths(scene: GuardContext, verdicts: Verdicts) -> None:
    """A fault is reported once, however many paths lead to it."""
    known = {cause_of(failure.fault) for failure in verdicts.all_failures}
    for trial in verdicts.trials:
        for failure in _whole_path(trial, scene, verdicts):
            if cause_of(failure.fault) not in known:
                known.add(cause_of(failure.fault))
                verdicts.failures[trial.step].append(failure)


def _whole_path(trial: Trial, scene: GuardContext, verdicts: Verdicts) -> Iterator[Failure]:
    """What one step writes may be just what generated inputs of the next never held."""
    project, step = trial.project, trial.step
    later = dict.fromkeys(each for kind in step.targets for each in project.chain.steps_from(kind))
    if not later or verdicts.failures[step]:
        return
    path = Trial(project, scene, [step, *later], trial.effort)
    try:
        results = path.results_for(case for case, _ in trial.spread(_PATH_HOPS // len(path.steps) + 1))
    except TooSlow as slow:
        yield Failure(slow, {"stored_as": str(step.sources[0]), "input": showable(slow.given)})
        return
    verdicts.paths += bool(results)
    if not results and not any(each.action == "merge" for each in later):
        verdicts.notes.append(f"No generated {step.sources[0]} meets the `assume` of every later step.")
    yield from path.failures(lambda case, outcome: outcome.faults, results)


def describe(failures: Iterable[Failure]) -> str:
    """As the message of a failed test."""
    lines = []
    for fault, example in failures:
        shown = [
            f"  {key}: {it if key in ('paste', 'error') else repr(it)}" for key, it in example.items() if it is not None
        ]
        lines += [
            f"{fault.place or 'project'}: {fault.message} [{fault.code.name}]",
            *shown,
            f"  Fix: {fault.code.fix}",
        ]
    return "\n".join(lines)


def findings_of(failures: Iterable[Failure]) -> Findings:
    findings = Findings()
    for fault, example in failures:
        findings.add(fault.code, fault.message, fault.place, **example)
    return findings


def _compatibility(project: Project, lock: Lock | None) -> Iterator[dict[str, Any]]:
    """Each unreleased version against all before it. Without a lock, only a type's last counts as unreleased."""
    catalog, released = project.catalog, lock.kinds() if lock else None
    for new in catalog:
        versions = catalog.versions(new.type)
        if new != versions[-1] if released is None else new in released:
            continue
        for old in versions[: versions.index(new)]:
            verdict = compatibility(catalog[old], catalog[new])
            stray = f" (in a field that {old} allows but does not declare)" if verdict.needs_undeclared_field else ""
            names = {"new": str(new), "old": str(old)}
            yield names | {"verdict": verdict.answer, "reason": verdict.reason + stray, "proof": verdict.proof}


def _as_text(payload: Any) -> str:
    text = "" if payload is None else codec.encode(payload).decode()
    return text if len(text) <= 200 else f"{text[:200]}... (all of it is in --format json)"


def _unlocked(project: Project, lock: Lock | None) -> str:
    released = lock.kinds() if lock else {}
    schemas = sum(kind not in released for kind in project.catalog)
    steps = sum(not (lock and lock.find(step)) for step in project.chain.steps)
    return f"{counted(schemas, 'schema')} and {counted(steps, 'step')}" if schemas or steps else ""
