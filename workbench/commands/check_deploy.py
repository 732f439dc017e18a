"""`wb check-deploy`: whether two releases can run side by side, in which order to deploy, and how to go back."""

from contextlib import ExitStack
from pathlib import Path

from workbench.checks.deploy import Problem, Release, problems_with, release_of, why_not_down
from workbench.checks.runner import showable
from workbench.errors import WorkbenchError
from workbench.findings import Code, Findings, counted
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.checkout import base_of, modules_from_working_tree
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.report import Report, Section, Table, Verdict
from workbench.workers.options import PoolOptions

OLD_CANNOT_READ = Code(
    "old-cannot-read",
    "The base cannot read an event that the working tree writes.",
    "Deploy a release that reads it first, with `writes` and `project.downcast` for the old version.",
)
NEW_CANNOT_READ = Code(
    "new-cannot-read",
    "The working tree cannot read an event that the base writes.",
    "Keep the old version's schema, and give it a step.",
)
Problems = dict[str, Problem | None]


def deploy_check(project: Project, base: str) -> Section:
    report = check_deploy(project, base)
    return Section(verdict=Verdict(report.summary), findings=report.findings, notes=report.notes)


def check_deploy(project: Project, base: str) -> Report:
    """Generate what each release writes, and give it to the other."""
    with ExitStack() as stack:
        checkout, pool = stack.enter_context(base_of(project.config, base)), PoolOptions(1)
        new = stack.enter_context(pool.start(project, seed=1))
        root = checkout.project.config.root
        old = stack.enter_context(pool.start(checkout.project, seed=1, path=checkout.path, cwd=root))
        ours = new.submit(_release, None)
        try:
            theirs = old.submit(_release, (checkout.top, checkout.instead_of)).result()
        except WorkbenchError as error:
            raise WorkbenchError(f"The base, {base}, cannot be loaded. {error}") from None
        asked = old.submit(problems_with, ours.result()), new.submit(problems_with, theirs)
        in_old, in_new = (it.result() for it in asked)
        unread = [kind for kind, problem in in_old.items() if problem]
        older = {kind: it for kind in unread for it in ours.result().came_from[kind] if it in theirs.writes}
        complete = len(older) == len(unread)
        why_not = new.submit(why_not_down, older).result() if complete else "Not all have an older version."
    findings = Findings()
    for code, reader, problems in ((OLD_CANNOT_READ, base, in_old), (NEW_CANNOT_READ, "The working tree", in_new)):
        for kind, (text, payload, place) in ((kind, it) for kind, it in problems.items() if it):
            where = (
                f" See {place.file.removeprefix(f'{root}/')}:{place.line} there."
                if place and code is OLD_CANNOT_READ
                else ""
            )
            example = {"input": showable(codec.decode(payload))} if payload else {}
            findings.add(code, f"{reader} cannot read {kind}. {text}{where}", None if where else place, **example)
    kinds = sorted({*ours.result().writes, *theirs.writes})
    if not kinds:
        findings.add(NOTHING_CHECKED, "Neither release has a schema.")
    rows = [
        [kind, _reading(kind, ours.result(), in_old), _reading(kind, theirs, in_new)]
        for kind in kinds
        if kind in in_old or kind in in_new or (kind in theirs.writes) != (kind in ours.result().writes)
    ]
    table = Table("Kinds that differ", ["kind", f"if we write it, {base}", "if that writes it, we"], rows)
    broken = any(in_new.values())
    details = {"side_by_side": not findings, "going_back_is_safe": not unread, "old_cannot_read": unread}
    summary, notes = _advice(base, broken, unread, sorted({*older.values()}) if complete else [], why_not)
    notes += [
        f"{base} passes over {kind}, so its read models will lack those events."
        for kind, it in in_old.items()
        if not it
    ]
    notes += [f"This release passes over {kind}, which {base} writes." for kind, it in in_new.items() if not it]
    counts = {
        "kinds": len(kinds),
        "inputs": sum(len(it) for each in (ours.result(), theirs) for it in each.writes.values()),
    }
    if project.config.keys and not checkout.decrypts:
        summary += f" But {base} has no `keys`: encrypt nothing until it is gone for good."
    summary += f" Tried {counted(counts['inputs'], 'generated event')}."
    return Report("check-deploy", summary, counts, findings, [table] if rows else [], notes, {"deploy": details})


def _release(project: Project, trees: tuple[Path, Path] | None) -> Release:
    if trees and (found := modules_from_working_tree(*trees)):
        raise WorkbenchError(f"It imports {found[0]} from the working tree. Commit that file, or use a whole folder.")
    return release_of(project, is_base=bool(trees))


def _reading(kind: str, writer: Release, problems: Problems) -> str:
    if kind not in writer.writes:
        return ""
    return "can read it" if kind not in problems else "cannot read it" if problems[kind] else "will pass over it"


def _advice(base: str, broken: bool, unread: list[str], older: list[str], why_not: str | None) -> tuple[str, list[str]]:
    if not broken and not unread:
        return f"This release and {base} can run side by side. Deploy in any order. Going back is safe.", []
    notes, new = [], ", ".join(unread)
    if broken:
        notes.append(f"Order: there is no safe one. Do not deploy until this release reads all that {base} writes.")
    elif not older:
        notes.append(
            f"Order: readers first. Deploy this release everywhere before any of it writes {new}, or stop {base} first."
        )
    else:
        writes = codec.encode(older).decode()
        notes.append(
            f"Order: readers first. Deploy this release with `writes = {writes}`, and have it write that, "
            "as `project.downcast` does. Once it runs everywhere, deploy it again without that."
        )
    if unread and why_not:
        notes.append(f"Going back is not safe once {new} is stored, and `wb migrate --down` may not help. {why_not}")
    elif unread:
        command = " ".join(["wb migrate", *(f"--down {it}" for it in older)])
        notes.append(f"Going back is not safe once {new} is stored, until you have run `{command}` from this release.")
    else:
        notes.append(f"Going back is safe: {base} reads all that this release writes.")
    return f"This release and {base} cannot run side by side.", notes
