"""`wb new`, where a program's upcaster is the chain. We cannot edit that, so a draft is a function for it to call."""

import json
from itertools import pairwise
from pathlib import Path

from workbench.checks.drafting.code import DraftedStep
from workbench.checks.drafting.javascript import as_javascript, function_name
from workbench.checks.drafting.step_files import create
from workbench.checks.drafting.upcasts import draft_upcast
from workbench.checks.runner import Case, Runner
from workbench.events import Kind, family_of
from workbench.importing.modules import SCRIPTS
from workbench.project import Project
from workbench.results.findings import Place
from workbench.results.report import Report
from workbench.schemas.sampling.payloads import chosen_payloads
from workbench.upcasting.faults import INVALID_OUTPUT


def drafts_for_program(project: Project, type: str | None) -> list[DraftedStep]:
    """Draft the way to each current version that the program does not reach from the version before."""
    drafts = []
    for old, kind in pairwise(project.catalog):
        is_asked_for = type is None or kind.family == family_of(type)
        is_last_hop = old.family == kind.family and project.chain.current(kind.type) == kind
        if is_asked_for and is_last_hop and _gives_invalid_events(project, old):
            drafts.append(draft_upcast(project.catalog, old, kind))
    return [draft for draft in drafts if draft.code.body]


def _gives_invalid_events(project: Project, old: Kind) -> bool:
    with project.guarded() as guard:
        runner = Runner(project, guard, [project.chain.leaving[old]])
        outcomes = [runner.run(Case([payload])) for payload in chosen_payloads(project.catalog[old])]
    return any(fault.code is INVALID_OUTPUT for outcome in outcomes for fault in outcome.faults)


def write_drafts(project: Project, drafts: list[DraftedStep]) -> Report:
    """Put each draft beside the program's script, if that is in a language that we write."""
    script = Path(project.program.place.file)
    files = []
    notes = []
    for draft in drafts:
        code = draft.code
        file = script.with_name(function_name(code) + script.suffix.replace("c", "m"))
        if script.suffix in SCRIPTS and not file.exists():
            create(file, as_javascript(code, is_typed=script.suffix.endswith("ts")))
            files.append(Place(str(file)).shown_file)
        how = f", with `{function_name(code)}` of {Place(str(file)).shown_file}" if file.exists() else ""
        notes.append(f"Have your upcaster turn each {code.source} into a {code.targets[0]}{how}.")
        notes += [f"{code.targets[0]}: {sentence}" for sentence in draft.decided]
        notes += [f"{code.targets[0]}: TODO: {question.partition(', and undo')[0]}." for question in draft.questions]
        if code.discards:
            table = f"[steps.{json.dumps(str(code.source))}]"
            notes.append(f"If the loss is meant, put `discards = {json.dumps(code.discards)}` under `{table}`.")
    notes.append("Next: `wb check`.")
    summary = f"Drafted {', '.join(files)}." if files else "The upcaster must be extended. Nothing was written."
    questions = sum(len(draft.questions) for draft in drafts)
    return Report("new", summary, {"todo": questions}, notes=notes, details={"files": files})
