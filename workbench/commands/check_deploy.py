"""`wb check-deploy`: whether two releases can run side by side, in which order to deploy, and how to go back."""

from pathlib import Path
from typing import Any

from workbench.checks.deploy.pair import Releases, releases
from workbench.checks.deploy.problems import Problems, ReadProblem
from workbench.checks.deploy.release import Release
from workbench.checks.deploy.restraining import working_restraint
from workbench.checks.runner import showable
from workbench.commands import deploy_advice
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.results.findings import Code, Fault, Findings, counted
from workbench.results.report import Report, Section, Table, Verdict

OLD_CANNOT_READ = Code(
    "old-cannot-read",
    "The base cannot read an event that the working tree writes, or would ignore what the working tree uses of it.",
    "Deploy in the order that the report gives.",
)
NEW_CANNOT_READ = Code(
    "new-cannot-read",
    "The working tree cannot read an event that the base writes.",
    "Keep the old version's schema, and give it a step.",
)


def check_deploy(project: Project, base: str) -> Report:
    """Generate what each release writes, and give it to the other."""
    section = deploy_check(project, base)
    return Report.of("check-deploy", section.verdict, section)


def deploy_check(project: Project, base: str) -> Section:
    """Return all that `wb check-deploy` has to say. The first note is the order to deploy in."""
    with releases(project, base) as pair:
        in_old = pair.problems_in_old(pair.new)
        in_new = pair.problems_in_new()
        section = _advice(project, base, pair, in_old, in_new)

    kinds = sorted({*pair.new.writes, *pair.old.writes})
    inputs = sum(len(written.payloads) for release in (pair.new, pair.old) for written in release.writes.values())
    section.counts = {"kinds": len(kinds), "inputs": inputs}
    section.findings = _findings(base, pair.checkout.project.config.root, in_old, in_new)
    if not kinds:
        section.findings.add(NOTHING_CHECKED, "Neither release has a schema.")
    if table := _kinds_that_differ(kinds, pair, in_old, in_new):
        section.tables.append(table)
    section.notes += [f"{base} passes over {kind}, which this release does not use." for kind in in_old.passed_over]
    section.notes += [f"This release passes over {kind}, which {base} writes." for kind in in_new.passed_over]
    section.warnings += _on_new_lookups(project, pair)
    section.details["deploy"] = {
        "side_by_side": not section.findings,
        "going_back_is_safe": not in_old.unread,
        "old_cannot_read": list(in_old.unread),
    }

    can = "cannot" if in_old.unread or in_new.unread else "can"
    section.verdict = Verdict(f"This release and {base} {can} run side by side.")
    if project.config.keys and not pair.checkout.decrypts:
        section.verdict.add(f"But {base} has no `keys`: encrypt nothing until it is gone for good.")
    section.verdict.add(f"Tried {counted(inputs, 'generated event')}.")
    return section


def _on_new_lookups(project: Project, pair: Releases) -> list[str]:
    return [
        f"This release has the new lookup {name}. The application must pass it, or `load` raises: "
        f'`workbench.load(".", lookups={{"{name}": ...}})`.'
        for name in project.chain.looked_up
        if name not in pair.checkout.project.config.lookups
    ]


def _advice(project: Project, base: str, pair: Releases, in_old: Problems, in_new: Problems) -> Section:
    if not in_old.unread and not in_new.unread:
        return Section(notes=["Deploy in any order. Going back is safe."])
    section = Section()
    ways = {name: pair.way_down(name) for name in in_old.unread}
    if in_new.unread:
        order = f"Order: there is no safe one. Do not deploy until this release reads all that {base} writes."
    elif restraint := working_restraint(pair, ways):
        paste = deploy_advice.settings_to_paste(project.config, pair.new.restraint, restraint)
        section.details["settings_to_paste"] = paste._asdict()
        order = deploy_advice.readers_first(project.config, paste)
    else:
        order = deploy_advice.without_settings(base, ways)
    section.notes.append(order)
    if ways:
        section.notes.append(deploy_advice.going_back(base, ways))
    else:
        section.notes.append(f"Going back is safe: {base} reads all that this release writes.")
    return section


def _findings(base: str, base_root: Path, in_old: Problems, in_new: Problems) -> Findings:
    findings = Findings()
    for kind, problem in in_old.unread.items():
        message = f"{base} cannot read {kind}. {problem.text}"
        if place := problem.place:  # the file is in the base's checkout, which is gone by now
            message += f" See {place.file.removeprefix(f'{base_root}/')}:{place.line} there."
        findings.add_made_up(Fault(OLD_CANNOT_READ, message), _example(problem))
    for kind, problem in in_new.unread.items():
        message = f"The working tree cannot read {kind}. {problem.text}"
        findings.add_made_up(Fault(NEW_CANNOT_READ, message, problem.place), _example(problem))
    return findings


def _example(problem: ReadProblem) -> dict[str, Any]:
    return {"input": showable(codec.decode(problem.payload))} if problem.payload else {}


def _kinds_that_differ(kinds: list[str], pair: Releases, in_old: Problems, in_new: Problems) -> Table | None:
    rows = []
    for kind in kinds:
        answers = [_can_read(kind, pair.new, in_old), _can_read(kind, pair.old, in_new)]
        if answers != ["yes", "yes"]:
            rows.append([kind, *answers])
    if not rows:
        return None
    return Table("Kinds that differ", ["kind", "old release can read it", "new release can read it"], rows)


def _can_read(kind: str, writer: Release, problems: Problems) -> str:
    """The answer is empty for a kind that the other release does not write."""
    if kind not in writer.writes:
        return ""
    if kind in problems.unread:
        return "no"
    if kind in problems.passed_over:
        return "passes over it"
    return "yes"
