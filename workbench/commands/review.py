"""`wb review`: show a person the few events that cover each step, and save those that are approved."""

from collections.abc import Callable, Iterator
from functools import partial

from workbench.checks.approved import FOLDER, gives_what_was_approved, read_approved, write_approved
from workbench.checks.every_value import EveryValue, add_to
from workbench.checks.hints import reads
from workbench.checks.judge import patient_check
from workbench.checks.judgement import Judgement, Purpose
from workbench.checks.lock.released import recorded_case
from workbench.checks.reviewing import Review, review_of
from workbench.checks.rules import NO_INPUTS
from workbench.checks.runner import Case, CaseOutcome
from workbench.checks.step_check import StepCheck
from workbench.checks.values.leaves import Leaf
from workbench.checks.values.lineage import new_in
from workbench.commands.differences import as_json, before_and_after
from workbench.errors import WorkbenchError, did_you_mean
from workbench.json_values import codec
from workbench.json_values.diff import diff
from workbench.json_values.paths import show_path
from workbench.project import Project
from workbench.replay.replay import replayed
from workbench.replay.tasks import Replay
from workbench.reports.text import describe_table
from workbench.results.findings import Findings, counted, refuse
from workbench.results.report import Report, Section, Table, Verdict
from workbench.stores.source import EVERYTHING
from workbench.upcasting.steps import Step
from workbench.workers.options import DEFAULT_POOL, PoolOptions

Ask = Callable[[str], bool]


def review(
    project: Project,
    type: str | None = None,
    approve: bool = False,
    ask: Ask | None = None,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Show the steps that are not approved yet. `ask` puts a question to the user, if there is a terminal."""
    refuse(project.faults())
    steps = _steps_of(project, type)
    waiting = _not_approved(project, steps)
    section = Section(counts={"steps": len(waiting), "examples": 0, "steps_approved": 0}, details={"review": []})
    section.notes += _stale_files(project)
    if not waiting:
        return Report.of("review", _nothing_waits(steps), section)

    stored = _look_at_the_store(project, waiting, pool, section.findings) if project.config.store else Judgement()
    with project.guarded() as guard:
        checks = [patient_check(project, guard, step) for step in waiting]
        reviews = [review_of(check, stored.covering.get(check.step.name)) for check in checks]
    for check, found in zip(checks, reviews, strict=True):
        _present(check, found, approve, None if approve else ask, section)
    return Report.of("review", _verdict(section), section)


def _steps_of(project: Project, type: str | None) -> list[Step]:
    """A rename and a drop run no code, so there is nothing to see. A kind names the one step that leaves it."""
    steps = [step for step in project.chain.steps if step.function]
    if type is None:
        return steps
    names = {step: {*map(str, step.sources), *(kind.type for kind in step.sources + step.targets)} for step in steps}
    chosen = [step for step in steps if type in names[step]]
    if not chosen:
        raise WorkbenchError(f"No step changes {type}.{did_you_mean(type, set().union(*names.values()))}")
    return chosen


def _not_approved(project: Project, steps: list[Step]) -> list[Step]:
    approved = read_approved(project.config.root)
    with_examples = {source for source, file in approved.items() if file.examples}
    with project.guarded() as guard:
        changed = [step for step in steps if any(gives_what_was_approved(patient_check(project, guard, step)))]
    return [step for step in steps if step.sources[0] not in with_examples or step in changed]


def _stale_files(project: Project) -> Iterator[str]:
    for source, approved in read_approved(project.config.root).items():
        if source not in project.chain.leaving:
            yield f"The step {approved.step} is gone, so you can delete {FOLDER}/{approved.file.name}."


def _nothing_waits(steps: list[Step]) -> str:
    if not steps:
        return "There is no step to review."
    return f"Nothing to review: the examples of {counted(len(steps), 'step')} are approved."


def _look_at_the_store(project: Project, steps: list[Step], pool: PoolOptions, findings: Findings) -> Judgement:
    judgement = Judgement()
    purpose = Purpose(rules=False, covering=True, steps=frozenset(step.name for step in steps))
    replay = Replay(observers=(partial(EveryValue, purpose=purpose),), projections=())
    with replayed(project, EVERYTHING, pool, replay, on_result=partial(add_to, judgement)) as done:
        findings.extend(done.stats.findings)
    return judgement


def _present(check: StepCheck, found: Review, approve: bool, ask: Ask | None, section: Section) -> None:
    step = check.step
    examples = [recorded_case(check, case, outcome) for case, outcome in found.examples]
    has_failed = any(step.name in finding.message for finding in section.findings)
    if not examples:
        if found.not_shown:
            message = f"No stand-in takes the same branches of {step.name} as the stored events."
            section.findings.add(NO_INPUTS, message, step.place)
        elif not has_failed:
            section.findings.add(NO_INPUTS, f"There is no input for which {step.name} gives an output.", step.place)
        return

    table = _table(step, found)
    if ask:
        is_approved = not has_failed and ask(f"\n{describe_table(table)}\n\nIs all of this right?")
    else:
        section.tables.append(table)
        is_approved = not has_failed and approve
    if is_approved:
        write_approved(check.project.config.root, step, examples)

    section.counts["examples"] += len(examples)
    section.counts["steps_approved"] += is_approved
    untaken = [f"{branch.place}: {branch.never}" for branch in found.untaken]
    details = {"step": step.name, "generated": found.is_generated, "approved": is_approved, "untaken": untaken}
    section.details["review"].append(
        details | {"examples": [{"given": case.given, "gives": case.gives} for case in examples]}
    )


def _table(step: Step, found: Review) -> Table:
    shown = [
        "\n".join(_lines(step, *example, telling))
        for example, telling in zip(found.examples, found.telling, strict=True)
    ]
    rows = [[str(number), lines] for number, lines in enumerate(shown, 1)]
    inputs = "generated input" if found.is_generated else "stored event"
    rows += [["!", f"No {inputs} takes a branch at {branch.place}: {branch.never}."] for branch in found.untaken]
    for candidate in found.not_shown:
        row = candidate.hop.row
        rows.append(["!", f"No stand-in takes the same branches as the event at position {row.position}."])
    origin = "generated inputs" if found.is_generated else "stored events, with made-up values"
    return Table(f"{step.name}, on {origin}", ["", ""], rows)


def _lines(step: Step, case: Case, outcome: CaseOutcome, telling: list[Leaf]) -> Iterator[str]:
    """Describe one example: what the step was given, and what it changed."""
    yield from _context_lines(step, case, outcome)
    if not step.renumbers:
        yield from _unchanged_value_lines(case, outcome, telling)
    before = [(str(kind), payload) for kind, payload in zip(step.sources, case.given, strict=True)]
    yield from before_and_after(before, [(str(kind), payload) for kind, payload in outcome.parts], step)
    for metadata in filter(None, outcome.metadata[:1]):
        yield f"+ in the metadata: {as_json(new_in(metadata, outcome.given_metadata))}"


def _context_lines(step: Step, case: Case, outcome: CaseOutcome) -> Iterator[str]:
    """Show what the step reads besides the payload: earlier events, lookups, and the event's other parts."""
    for type, payload in case.earlier.items():
        yield f"after {type} {as_json(payload)}"
    for name, key, row in outcome.looked_up:
        found = "no row" if row is None else as_json(codec.decode(row))
        yield f"where {name} has {found} for {as_json(key)}"
    for name in ("recorded_at", "stream_id", "metadata", "sequence", "position"):
        if reads(step, name) and (step.leads_to_current or not step.from_app):
            value = case.position if name == "sequence" else getattr(case, name)
            yield f"with {name}: {as_json(value)}"


def _unchanged_value_lines(case: Case, outcome: CaseOutcome, telling: list[Leaf]) -> Iterator[str]:
    """Show the values that set this example apart, unless the difference shows them anyway."""
    changed = [difference.path for difference in diff(case.given[0], outcome.parts[0][1])]
    for leaf in telling:
        if not any(leaf.path[: len(path)] == path for path in changed):
            yield f"with {show_path(leaf.path)}: {as_json(leaf.value)}"


def _verdict(section: Section) -> Verdict:
    steps = section.counts["steps"]
    approved = section.counts["steps_approved"]
    verdict = Verdict(f"{counted(len(section.findings), 'finding')}." if section.findings else "")
    verdict.add(f"Showed {counted(section.counts['examples'], 'example')} of {counted(steps, 'step')}.")
    if approved:
        verdict.add(f"Approved {counted(approved, 'step')}. Commit {FOLDER}/.")
    if approved < steps and not section.findings:
        verdict.add(
            "If they are right, run `wb review --approve`."
            if section.tables
            else "Mend the others, and run `wb review` again."
        )
    return verdict
