"""`wb compare`: one history under two versions of the code."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.commands.accounting import accounting, extent, partly, read_models_in_part
from workbench.commands.state_changes import SIDES, TwoReplays, state_changes
from workbench.errors import WorkbenchError
from workbench.privacy.own_texts import own_texts
from workbench.project import Project
from workbench.replay.checkout import base_of, modules_from_working_tree
from workbench.replay.comparison import Comparison, Side, same_key
from workbench.replay.evidence import NOTHING_CHECKED, missing_evidence
from workbench.replay.examples import ExampleBuilder, Producer
from workbench.replay.loop import ReplayStats
from workbench.replay.observers import Calls, SetAside, States
from workbench.replay.reader import Reader
from workbench.replay.route import Route
from workbench.replay.tasks import Replay
from workbench.replay.until import Until, go_back, parse_until, up_to
from workbench.results.findings import Finding, counted, refuse
from workbench.results.report import Report, Section, Table, Verdict
from workbench.stores.source import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions


def compare(
    project: Project,
    base: str,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    changes: Path | None = None,
    show_values: bool = False,
    until: str | None = None,
) -> Report:
    """Replay the chosen streams with the working tree and with `base`, and write what changed to `changes`."""
    moment = parse_until(until)
    found = compare_with(project, base, selection, pool, changes, show_values, moment)
    changed = found.changed
    before, after = (stats.calls for stats in found.stats)
    changed.findings.extend(found.in_base)
    calls = [[stub, before[stub], after[stub], after[stub] - before[stub]] for stub in sorted(before | after)]
    changed.tables.append(Table("Calls answered by stubs", ["stub", *SIDES, "difference"], calls))
    if not changed.counts["states_compared"] and not after and not changed.findings:
        changed.findings.add(NOTHING_CHECKED, "Neither version has a projection with a state.")

    states = f"{changed.counts['states_different']:,} of {counted(changed.counts['states_compared'], 'state')}"
    summary = Verdict(f"{states} changed against {base}, over {extent(found.stats[1])}.", partly(selection))
    summary.add(up_to(moment), read_models_in_part(project, selection, found.stats[1]))
    return Report.of("compare", summary, replace(found.read, tables=[]), changed)


class Compared(NamedTuple):
    """One history under the base and the working tree."""

    read: Section
    changed: Section
    in_base: list[Finding]  # what went wrong in the base's replay
    set_aside: set[str]  # streams that either side could not replay
    stats: tuple[ReplayStats, ReplayStats]  # of each side


def compare_with(
    project: Project,
    base: str,
    selection: Selection,
    pool: PoolOptions,
    changes: Path | None,
    show_values: bool,
    until: Until | None = None,
) -> Compared:
    """Replay with both versions of the code, and compare their states and calls."""
    refuse(project.faults())
    pool.require_server(project.config.store, "the store")
    with ExitStack() as stack:
        old = stack.enter_context(base_of(project.config, base))
        workers = stack.enter_context(pool.start(project, seed=1))
        old_workers = stack.enter_context(pool.start(old.project, seed=1, path=old.path, cwd=old.project.config.root))
        source = stack.enter_context(project.open_store())
        comparison = stack.enter_context(Comparison(project))
        try:
            old_keyed, old_texts = old_workers.submit(_describe, (old.top, old.instead_of)).result()
        except WorkbenchError as error:
            raise WorkbenchError(f"The base, {base}, cannot be replayed. {error}") from None

        go_back(source, until)
        replay = Replay(observers=(States, Calls, SetAside), show_values=show_values)
        keyed = {projection.name for projection in project.projections if projection.key}
        ours = Route(workers, source, selection, replay, keyed=bool(keyed))
        theirs = Route(old_workers, source, selection, replay, keyed=bool(old_keyed), ranges=ours.ranges)
        set_aside = _replay(ours, "left", SIDES[1], comparison) | _replay(theirs, "right", SIDES[0], comparison)

        read = accounting(project, source, selection, ours.stats)
        examples = ExampleBuilder(Reader(project, source), show_values)
        examples.redactor.own_texts |= old_texts
        sides = Producer(old_workers, theirs.store), Producer(workers, ours.store)
        changed = state_changes(examples, TwoReplays(comparison, *sides, keyed | old_keyed, set_aside), changes)
        changed.findings.extend([*ours.stats.findings, *missing_evidence(project, source, selection, ours.stats)])
    in_base = [_as_of_the_base(finding) for finding in theirs.stats.findings]
    return Compared(read, changed, in_base, set_aside, (theirs.stats, ours.stats))


def _as_of_the_base(finding: Finding) -> Finding:
    """The base's checkout is gone when the report is read, so the finding's place moves into its message."""
    where = f"In the base, at {finding.file}:{finding.line}" if finding.file else "In the base"
    return replace(finding, message=f"{where}: {finding.message}", file=None, line=None)


def _replay(route: Route, side: Side, label: str, comparison: Comparison) -> set[str]:
    """Add a route's states and calls to the comparison, and return the streams that it set aside."""
    set_aside: set[str] = set()
    for _, result in route.results(f"Replaying the {label}"):
        comparison.add(side, [*result.of(States), *result.of(Calls)])
        set_aside.update(map(same_key, result.of(SetAside)))
    return set_aside


def _describe(project: Project, trees: tuple[Path, Path]) -> tuple[set[str], frozenset[str]]:
    """In a base's worker, return its keyed projections, and the texts of its code."""
    refuse(project.faults())
    if found := modules_from_working_tree(*trees):
        raise WorkbenchError(f"It imports {found[0]} from the working tree. Commit that file, or use a whole folder.")
    return {projection.name for projection in project.projections if projection.key}, own_texts(project)
