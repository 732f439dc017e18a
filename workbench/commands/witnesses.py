"""Asking every witness that a project has whether its steps give the right values, for `verify` and `migrate`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from workbench.checks.lock.file import read_lock
from workbench.checks.state import steps_with_state
from workbench.commands.accounting import snapshots_left_out
from workbench.commands.compare import compare_with
from workbench.commands.replay import replay_sections
from workbench.commands.state_changes import CALLS_CHANGED
from workbench.commands.values import doubts, values_section
from workbench.events import Row
from workbench.findings import Findings, counted
from workbench.project import Project
from workbench.replay.comparison import same_key
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.oracles import absent_oracles
from workbench.replay.replay import replayed
from workbench.replay.samples import Samples
from workbench.replay.tasks import Replay
from workbench.report import Section
from workbench.stores.source import Selection, StoreRef
from workbench.upcasting.chain import Scope
from workbench.upcasting.steps import Step
from workbench.workers.options import PoolOptions
from workbench.workers.pool import Workers

if TYPE_CHECKING:
    from workbench.checks.witnesses import Judgement

Judges = Callable[[str, str, Row], bool]  # whether a projection's states judged a step, on this stored event
_LOCK = "lock"  # it shows that a step has not changed, not that it was ever right


class Evidence(NamedTuple):
    """What a rehearsal leaves for the witnesses: local workers, the events, and a sample of each step's inputs."""

    workers: Workers
    fresh: Workers  # that have not replayed the log
    store: StoreRef
    samples: Samples
    show_values: bool


def ask_witnesses(
    evidence: Evidence, selection: Selection, pool: PoolOptions, base: str | None, scope: Scope | None = None
) -> tuple[str, list[Section]]:
    """Return the sentences for the verdict, with their leading space, and what the witnesses said."""
    project, show_values = evidence.workers.project, evidence.show_values
    lock = read_lock(project.config.root)
    steps = [step for step in project.chain.steps if scope is None or step.name in scope.steps]
    samples = {key: it for key, it in evidence.samples.items() if key[0] in {step.name for step in steps}}
    task = evidence.store, [step.name for step in steps], samples, show_values
    asked = evidence.workers.submit(_ask_steps, task) if steps or lock.schemas else None
    said, sections, compared = "", [], dict[str, Judges]()
    absent = absent_oracles(project) if project.config.oracles else []
    if len(absent) < len(project.config.oracles):
        said, section, compared["oracle"] = ask_oracles(project, selection, pool, show_values, absent)
        sections.append(section)
    if absent:
        said += f" Production was not asked about {', '.join(absent)}, since this store lacks its oracle."
    if base is not None:
        sentence, section, compared["base"] = _ask_base(project, base, selection, pool, show_values)
        said += sentence
        sections.append(section)
    if asked:
        used = [step for step in steps if step.targets and any(name == step.name for name, _ in samples)]
        witnesses = {}
        for step in used:
            inputs = [
                it
                for (name, _), each in samples.items()
                if name == step.name
                for it in (*each.inputs.values(), each.longest[1])
            ]
            has = {
                "examples": step.examples,
                "inverse": step.name in asked.result().reversed or step.action == "rename",
            }
            has |= {
                name: _is_judged(project, step, [it.row for it in inputs if it], judges)
                for name, judges in compared.items()
            }
            witnesses[step.name] = [name for name, present in (has | {_LOCK: lock.find(step)}).items() if present]
        alone = sum(set(found) <= {_LOCK} for found in witnesses.values())
        sections.append(section := values_section(asked.result(), witnesses))
        section.findings.extend(steps_with_state(evidence.workers, evidence.fresh, samples))
        section.counts["steps_without_witness"] = alone
        if alone:
            said += f" No witness judged the values of {alone:,} of {counted(len(used), 'step')}."
        if not all(sample.is_whole for sample in samples.values()):
            said += " The rules on values saw only a sample."
            section.notes.append("`wb check-upcasters --store` holds every event to the rules on values.")
        said += doubts(asked.result().reported)
    return said, sections


def _ask_steps(project: Project, task: object) -> "Judgement":
    from workbench.checks.witnesses import ask_steps  # only the worker needs Hypothesis, which is slow to import

    return ask_steps(project, task)  # type: ignore[arg-type]


def ask_oracles(
    project: Project, selection: Selection, pool: PoolOptions, show_values: bool, absent: list[str]
) -> tuple[str, Section, Judges]:
    """Return the sentence for the verdict, what the oracles said, and what they have judged."""
    with replayed(project, selection, pool.local, Replay(show_values=show_values), without=absent) as done:
        section = replay_sections(project, selection, done)[1]
    check, left_out = done.check, done.check.keyed if done.oracles.keyed_left_out else set()

    def judges(projection: str, step: str, row: Row) -> bool:
        reached = (row.position or 0) <= check.checkpoints.get(projection, math.inf)
        by_rows = projection in check.oracles and projection not in left_out and reached
        return by_rows or (projection in check.snapshots and step in check.before_snapshots)

    compared, different = section.counts.pop("states_compared"), section.counts.pop("states_different")
    section.counts |= {"oracle_states_compared": compared, "oracle_states_different": different}
    said = f"differs in {different:,} of" if different else "agrees on"
    said = f" Production {said} {counted(compared, 'state')}.{snapshots_left_out(done.stats)}"
    return said, section, judges


def _ask_base(
    project: Project, base: str, selection: Selection, pool: PoolOptions, show_values: bool
) -> tuple[str, Section, Judges]:
    found = compare_with(project, base, selection, pool.local, None, show_values)
    section = found.changed
    compared, different = section.counts.pop("states_compared"), section.counts.pop("states_different")
    section.counts |= {"base_states_compared": compared, "base_states_different": different}
    section.findings = Findings.join(it for it in section.findings if it.code != CALLS_CHANGED.name)
    if not compared:
        section.findings.extend(found.in_base)
        section.findings.add(NOTHING_CHECKED, f"No state could be compared with {base}.")
    said = f" The base {f'differs in {different:,} of' if different else 'agrees on'} {counted(compared, 'state')}."
    if found.set_aside:  # such as those with events that only the new code writes
        said += f" It cannot replay {counted(len(found.set_aside), 'stream')}."
        section.notes += [it.message for it in found.in_base]
    left_out = {it.name for it in project.projections if it.key and found.set_aside}
    return said, section, lambda name, _, row: name not in left_out and same_key(row.stream_id) not in found.set_aside


def _is_judged(project: Project, step: Step, rows: list[Row], judges: Judges) -> bool:
    """States judge a step only if their projection handles what its output becomes."""
    later = [step, *(it for kind in step.targets for it in project.chain.steps_from(kind))]
    types = {kind.type for each in later for kind in each.targets}
    handling = [it.name for it in project.projections if not types.isdisjoint(it.handlers)]
    return any(judges(name, step.name, row) for name in handling for row in rows)
