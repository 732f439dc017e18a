"""Asking every witness that a project has whether its steps give the right values."""

import math
from collections.abc import Callable
from typing import NamedTuple

from workbench.checks.lock.file import read_lock
from workbench.commands.accounting import snapshots_left_out
from workbench.commands.compare import compare_with
from workbench.commands.replay import replay_sections
from workbench.commands.state_changes import CALLS_CHANGED
from workbench.commands.values import values_section
from workbench.events import Kind, Row
from workbench.migration.rehearsal import Rehearsal
from workbench.project import Project
from workbench.replay.comparison import same_key
from workbench.replay.differences import ORACLE_CODES
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.oracles import absent_oracles, not_asked
from workbench.replay.replay import replayed
from workbench.replay.samples import Samples
from workbench.replay.tasks import Replay
from workbench.results.findings import Findings, counted
from workbench.results.report import Section, joined
from workbench.stores.source import Selection
from workbench.upcasting.steps import Step

Judges = Callable[[str, str, Row], bool]  # whether a projection's states judged a step, on this stored event
_LOCK = "lock"  # the lock shows that a step has not changed, not that the step was ever right


class _Witness(NamedTuple):
    """A source of states to compare with: production, or the base."""

    name: str
    section: Section
    judges: Judges = lambda projection, step, row: False


def judged_samples(rehearsal: Rehearsal) -> Samples:
    """Return the sampled inputs of the steps whose output is written."""
    names = {step.name for step in _steps(rehearsal)}
    rewritten = {f"{type}.v{version}" for type, version in rehearsal.outcome.facts.rewritten}
    samples = rehearsal.outcome.samples.items()
    return {(name, kind): sample for (name, kind), sample in samples if name in names and kind in rewritten}


def _steps(rehearsal: Rehearsal) -> list[Step]:
    return rehearsal.rewrite.steps_to_judge(rehearsal.project, rehearsal.outcome.facts.rewritten)


def ask_witnesses(rehearsal: Rehearsal, base: str | None, production: bool) -> Section:
    """Return what the witnesses have said."""
    project = rehearsal.project
    steps = _steps(rehearsal)
    samples = judged_samples(rehearsal)
    asked = None
    if steps or read_lock(project.config.root).schemas:  # one worker checks the steps while the others replay
        task = [step.name for step in steps], {name for name, _ in samples}
        asked = rehearsal.pools.first.submit(_ask_steps, task)

    witnesses = []
    if production and project.config.oracles and rehearsal.touched.partitions:
        witnesses.append(_ask_oracles(rehearsal))
    if base is not None and rehearsal.touched.partitions:
        witnesses.append(_ask_base(rehearsal, base))
    sections = [witness.section for witness in witnesses]
    if asked:
        findings, approved = asked.result()
        sections.append(Section(findings=findings))
        sections.append(_on_the_steps(rehearsal, approved, witnesses))
    return joined(*sections)


def _ask_steps(project: Project, task: tuple[list[str], set[str]]) -> tuple[Findings, set[Kind]]:
    """Return the findings, and the kinds whose steps have approved examples. Only a worker needs these imports."""
    from workbench.checks.approved import read_approved
    from workbench.checks.witnesses import ask_steps

    approved = {source for source, file in read_approved(project.config.root).items() if file.examples}
    return ask_steps(project, *task), approved


def _on_the_steps(rehearsal: Rehearsal, approved: set[Kind], witnesses: list[_Witness]) -> Section:
    project = rehearsal.project
    judgement = rehearsal.outcome.judgement
    samples = judged_samples(rehearsal)
    lock = read_lock(project.config.root)
    judged_by = {}
    for step in _steps(rehearsal):
        rows = [hop.row for (name, _), sample in samples.items() if name == step.name for hop in sample.inputs.values()]
        if step.targets and rows:
            has = {"examples": bool(step.examples), "approved": step.sources[0] in approved}
            has["inverse"] = step.name in judgement.reversed or step.action == "rename"
            has |= {witness.name: _is_judged(project, step, rows, witness.judges) for witness in witnesses}
            has[_LOCK] = bool(lock.find(step))
            judged_by[step.name] = [name for name, is_present in has.items() if is_present]

    section = values_section(judgement, judged_by)
    alone = sum(set(names) <= {_LOCK} for names in judged_by.values())
    section.counts["steps_without_witness"] = alone
    if alone:
        section.verdict.add(f"No witness judged the values of {alone:,} of {counted(len(judged_by), 'step')}.")
    return section


def review_advice(said: Section) -> Section:
    """Say how to get a witness, if a step has none."""
    if said.findings or not said.counts.get("steps_without_witness"):
        return Section()
    return Section(notes=["To give each step a witness, read and approve its examples with `wb review`."])


def _streams_for(rehearsal: Rehearsal, projections: list[str]) -> Selection:
    """The touched streams will do, unless a projection has a key of its own."""
    is_keyed = any(projection.key for projection in rehearsal.project.projections if projection.name in projections)
    return rehearsal.rewrite.whole_log if is_keyed else rehearsal.touched.selection


def _ask_oracles(rehearsal: Rehearsal) -> _Witness:
    project = rehearsal.project
    absent = absent_oracles(project)
    present = [name for name in project.config.oracles if name not in absent]
    witness = _compare_with_production(rehearsal, present, absent) if present else _Witness("oracle", Section())
    witness.section.verdict.add(not_asked(absent))
    return witness


def _compare_with_production(rehearsal: Rehearsal, present: list[str], absent: list[str]) -> _Witness:
    project = rehearsal.project
    selection = _streams_for(rehearsal, present)
    replay = Replay(projections=tuple(present), show_values=rehearsal.rewrite.show_values)
    with replayed(project, selection, rehearsal.pool.local, replay, without=absent) as done:
        section = replay_sections(project, selection, done)[1]
    check = done.check
    left_out = check.keyed if done.oracles.keyed_left_out else set()

    def judges(projection: str, step: str, row: Row) -> bool:
        reached = (row.position or 0) <= check.checkpoints.get(projection, math.inf)
        by_rows = projection in check.oracles and projection not in left_out and reached
        return by_rows or (projection in check.snapshots and step in check.before_snapshots)

    subject = "Production"
    if not rehearsal.rewrite.keeps_states:  # a change of states means something only if production agrees before it
        subject = "Before the change, production"
        section.findings = Findings.join(finding for finding in section.findings if finding.code in ORACLE_CODES)
    section.verdict.add(_agreement(subject, section, "oracle"), snapshots_left_out(done.stats))
    return _Witness("oracle", section, judges)


def _ask_base(rehearsal: Rehearsal, base: str) -> _Witness:
    project = rehearsal.project
    selection = _streams_for(rehearsal, [projection.name for projection in project.projections])
    found = compare_with(project, base, selection, rehearsal.pool.local, None, rehearsal.rewrite.show_values)
    section = found.changed
    section.findings = Findings.join(finding for finding in section.findings if finding.code != CALLS_CHANGED.name)
    if not section.counts["states_compared"]:
        section.findings.extend(found.in_base)
        section.findings.add(NOTHING_CHECKED, f"No state could be compared with {base}.")
    section.verdict.add(_agreement("The base", section, "base"))
    if found.set_aside:  # such as those with events that only the new code writes
        section.verdict.add(f"It cannot replay {counted(len(found.set_aside), 'stream')}.")
        section.notes += [finding.message for finding in found.in_base]
    left_out = {projection.name for projection in project.projections if projection.key and found.set_aside}

    def judges(projection: str, step: str, row: Row) -> bool:
        return projection not in left_out and same_key(row.stream_id) not in found.set_aside

    return _Witness("base", section, judges)


def _agreement(subject: str, section: Section, witness: str) -> str:
    """Say how far a witness agrees. Its counts get its name, since the routes have counts of their own."""
    compared = section.counts[f"{witness}_states_compared"] = section.counts.pop("states_compared")
    different = section.counts[f"{witness}_states_different"] = section.counts.pop("states_different")
    if different:
        return f"{subject} differs in {different:,} of {counted(compared, 'state')}."
    return f"{subject} agrees on {counted(compared, 'state')}."


def _is_judged(project: Project, step: Step, rows: list[Row], judges: Judges) -> bool:
    """States judge a step only if their projection handles what its output becomes."""
    later = [following for kind in step.targets for following in project.chain.steps_from(kind)]
    types = {kind.type for on_the_way in (step, *later) for kind in on_the_way.targets}
    handling = [projection.name for projection in project.projections if not types.isdisjoint(projection.handlers)]
    return any(judges(name, step.name, row) for name in handling for row in rows)
