"""`wb check`: every check that the project allows, with one verdict and the next thing to do."""

import os

import msgspec
from msgspec.structs import replace

from workbench.checks.approved import read_approved
from workbench.checks.lock.file import Lock, read_lock
from workbench.checks.lock.released import not_locked
from workbench.checks.models import MODEL_DIFFERS
from workbench.checks.step_check import USUAL_EFFORT, Effort
from workbench.commands.accounting import unread_schemas
from workbench.commands.check_deploy import deploy_check
from workbench.commands.check_upcasters import steps_checked
from workbench.commands.values import doubts
from workbench.commands.verify import verification_untimed
from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.results.findings import Findings, Refusal, counted
from workbench.results.report import Report, Section, Verdict, joined
from workbench.stores.source import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions


class CheckOptions(msgspec.Struct, frozen=True):
    """The options of `wb check`."""

    base: str | None = None
    locked: bool = False
    no_store: bool = False
    show_values: bool = False


def check(
    project: Project,
    asked: CheckOptions = CheckOptions(),  # noqa: B008
    effort: Effort = USUAL_EFFORT,
    selection: Selection = EVERYTHING,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Check the models, the schemas and the steps, then the store, and then the deploy."""
    lock = read_lock(project.config.root)
    said, reported = steps_checked(project, lock, effort)
    if asked.locked:
        said.findings.extend(Findings(not_locked(project, lock)))

    if any(project.faults()) or any(finding.code == MODEL_DIFFERS.name for finding in said.findings):
        said.verdict.add("Nothing else can be checked until that is mended.")
    else:
        said = _with_part(said, _on_the_store(project, asked, selection, pool, said.findings))
        if asked.base is not None:
            said = _with_part(said, deploy_check(project, asked.base))
        elif not said.findings:
            said.verdict.add("The deploy was not checked, since that takes --base.")
    said = joined(said, doubts(reported.without(said.findings)), _next_thing(project, lock, asked, said))

    count = f"{counted(len(said.findings), 'finding')}." if said.findings else ""
    sentences = dict.fromkeys(Verdict(count, said.verdict, unread_schemas(project)).sentences)
    said.tables = [replace(table, is_detail=True) for table in said.tables]
    return Report.of("check", Verdict(*sentences), said)


def _with_part(said: Section, part: Section) -> Section:
    """A finding that two parts make appears once."""
    whole = joined(said, replace(part, findings=Findings()))
    whole.findings.confirm(part.findings)
    return whole


def _on_the_store(
    project: Project, asked: CheckOptions, selection: Selection, pool: PoolOptions, so_far: Findings
) -> Section:
    try:
        if reason := _why_no_store(project, asked):
            return _said(f"No stored event was checked: {reason}.")
        base = asked.base if project.projections else None
        section = verification_untimed(project, selection, pool, asked.show_values, base)
    except Refusal as refusal:
        return Section(findings=refusal.findings)
    except WorkbenchError as error:
        if not so_far:  # a store that is named and was not checked is no pass
            error.add_note("To check all but the store, run `wb check --no-store`.")
            raise
        return Section(verdict=Verdict("The store could not be checked."), notes=[str(error)])
    if section.findings:  # which are counted with the others
        section.verdict = Verdict(f"Checked {counted(section.counts['events_read'], 'stored event')}.")
    elif base != asked.base:
        section.verdict.add(f"No state was compared with {asked.base}, since there is no projection.")
    return section


def _why_no_store(project: Project, asked: CheckOptions) -> str | None:
    config = project.config
    if asked.no_store:
        return "--no-store was given"
    if not config.store:
        return "no store is named"
    if config.store_is_other:  # a store that the user has named for this run must be there, with events
        return None
    if "://" not in config.store and not os.path.exists(config.store):
        return f"{os.path.basename(config.store)} does not exist"
    with project.open_store() as store:
        return None if store.count() else "the store is empty"


def _said(sentence: str) -> Section:
    return Section(verdict=Verdict(sentence))


def _next_thing(project: Project, lock: Lock, asked: CheckOptions, said: Section) -> Section:
    """A finding's fix is the next thing, if there is one."""
    if said.findings:
        return Section()
    approved = read_approved(project.config.root)
    unreviewed = [step for step in project.chain.steps if step.function and step.sources[0] not in approved]
    is_unlocked = any(not_locked(project, lock))
    if any(not lock.find(step) for step in unreviewed):
        advice = "Next: read a few examples of each new step with `wb review`. When you release, run `wb lock`."
    elif is_unlocked:
        advice = "Next: run `wb lock` when you release."
    elif said.counts.get("steps_without_witness"):
        advice = "Next: give each step a witness with `wb review`."
    elif "events_read" not in said.counts:
        advice = "Next: run `wb check` with a store, or a copy of one, before you deploy."
    elif asked.base is None:
        advice = "Next: before you deploy, run `wb check --base REF`, with the git ref that production runs."
    else:
        advice = "There is nothing more to do."
    return Section(notes=[advice])
