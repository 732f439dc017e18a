"""`wb check-upcasters`: check a project's structure and steps, and compare its new versions with the old ones."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from workbench.checks.check import check_steps, check_structure, runnable_steps
from workbench.checks.compatibility import compatibility
from workbench.checks.every_value import EveryValue, add_to
from workbench.checks.judgement import Judgement
from workbench.checks.lock.file import NAME, Lock, read_lock
from workbench.checks.step_check import USUAL_EFFORT, Effort, findings_of
from workbench.checks.structure import ignored_keywords
from workbench.commands.accounting import unread_schemas
from workbench.commands.values import doubts, values_section
from workbench.json_values import codec
from workbench.project import Project
from workbench.results.findings import Findings, counted
from workbench.results.report import Report, Section, Table, Verdict, joined
from workbench.upcasting.faults import UNKNOWN_VERSION
from workbench.upcasting.steps import Step
from workbench.workers.options import DEFAULT_POOL


def check_upcasters(
    project: Project,
    effort: Effort = USUAL_EFFORT,
    store: str | None = None,
    show_values: bool = False,
    lineage: bool = False,
) -> Report:
    """Run every check that needs no store. If `store` names the project's, run its events through the chain too."""
    lock = read_lock(project.config.root)
    checked, reported = steps_checked(project, lock, effort, lineage)
    section = joined(checked, _stored_events(project, show_values)) if store else checked
    count = f"{counted(len(section.findings), 'finding')}." if section.findings else ""
    section = joined(section, doubts(reported.without(section.findings)), Section(notes=list(_unlocked(project, lock))))
    return Report.of("check-upcasters", Verdict(count, section.verdict, unread_schemas(project)), section)


def steps_checked(project: Project, lock: Lock, effort: Effort, all_lineage: bool = False) -> tuple[Section, Findings]:
    """Return what the checks without a store have to say, and the findings in released steps that do not fail."""
    results = check_steps(project, runnable_steps(project), effort, lock)
    schemas = len(project.catalog)
    steps = len(results.failures)
    inputs = sum(len(check.results) for check in results.checks)
    summary = f"Checked {counted(schemas, 'schema')}, and {counted(steps, 'step')} on {counted(inputs, 'input')}."
    if steps < len(project.chain.steps):
        summary = "No step was run: the schemas or the chain are broken."
    checked = Section(
        verdict=Verdict(summary),
        counts={"schemas": schemas, "steps": steps, "paths": results.paths, "inputs": inputs},
        findings=findings_of(check_structure(project, lock) + results.all_failures),
        notes=[*ignored_keywords(project), *results.notes],
    )
    section = joined(checked, _lineage(results.origins, lock, all_lineage), _compatibility(project, lock))
    return section, findings_of(results.reported)


def _lineage(origins: dict[Step, dict[str, str]], lock: Lock, show_all: bool) -> Section:
    tables = []
    details = []
    for step, fields in origins.items():
        details.append({"step": step.name, "locked": bool(lock.find(step)), "fields": fields})
        kept = [field for field, origin in fields.items() if field == origin]
        lines = [f"{field} = {origin}" for field, origin in fields.items() if field != origin]
        declared = {"unchanged": kept, "discards": step.discards, "narrows": step.narrows}
        lines += [f"{label}: {', '.join(names)}" for label, names in declared.items() if names]
        if show_all or not lock.find(step):
            tables.append(Table(f"Lineage of {step.name}", [""], [[line] for line in lines]))
    return Section(tables=tables, details={"lineage": details})


def _stored_events(project: Project, show_values: bool) -> Section:
    from workbench.checks.stored import stored_kinds, stranded_kinds
    from workbench.commands.accounting import accounting, without_schema
    from workbench.replay.replay import replayed
    from workbench.replay.tasks import Replay
    from workbench.stores.source import EVERYTHING

    said = Verdict()
    section = Section()
    judgement = Judgement()
    if not any(project.faults()):
        replay = Replay(observers=(EveryValue,), projections=(), show_values=show_values)
        with replayed(project, EVERYTHING, DEFAULT_POOL, replay, on_result=partial(add_to, judgement)) as done:
            read = accounting(project, done.source, EVERYTHING, done.stats)
        counts = {name: read.counts[name] for name in ("events_read", "events_changed", "streams")}
        section = Section(counts=counts, findings=done.findings, tables=read.tables, notes=read.notes)
        said.add(f"Ran {counted(counts['events_read'], 'stored event')} through the chain.")
        said.add(without_schema(project, done.stats))
    # A replay does not start on a broken chain, and counts no event of an unknown version.
    if not said.sentences or any(finding.code == UNKNOWN_VERSION.name for finding in section.findings):
        kinds = stored_kinds(project, project.catalog)
        section.counts["events_read"] = kinds.total()
        section.findings.extend(stranded_kinds(project, kinds))
    return joined(Section(verdict=said), section, values_section(judgement, {}))


def _compatibility(project: Project, lock: Lock) -> Section:
    if project.catalog.faults:
        return Section()
    pairs = list(_compared_versions(project, lock))
    if not pairs:
        return Section()
    rows = [list({**pair, "proof": _as_text(pair["proof"])}.values()) for pair in pairs]
    table = Table("Are old events valid under a new version, without upcasting?", list(pairs[0]), rows, is_detail=True)
    return Section(tables=[table], details={"compatibility": pairs})


def _compared_versions(project: Project, lock: Lock) -> Iterator[dict[str, Any]]:
    """Compare each unreleased version with all before it. Without a lock, only a type's last counts as unreleased."""
    catalog = project.catalog
    released = lock.kinds()
    for new in catalog:
        versions = catalog.versions(new.type)
        is_released = new in released if released else new != versions[-1]
        if is_released:
            continue
        for old in versions[: versions.index(new)]:
            verdict = compatibility(catalog[old], catalog[new])
            stray = f" (in a field that {old} allows but does not declare)" if verdict.needs_undeclared_field else ""
            names = {"new": str(new), "old": str(old)}
            yield names | {"verdict": verdict.answer, "reason": verdict.reason + stray, "proof": verdict.proof}


def _as_text(payload: Any) -> str:
    text = "" if payload is None else codec.encode(payload).decode()
    return text if len(text) <= 200 else f"{text[:200]}... (all of it is in --format json)"


def _unlocked(project: Project, lock: Lock) -> Iterator[str]:
    schemas = len(project.catalog.keys() - lock.kinds().keys())
    steps = sum(not lock.find(step) for step in project.chain.steps)
    if schemas or steps:
        unlocked = f"{counted(schemas, 'schema')} and {counted(steps, 'step')}"
        yield f"Not in {NAME} yet: {unlocked}. Run `wb lock` when you release."
