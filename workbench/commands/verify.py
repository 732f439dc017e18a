"""`wb verify`: prove that a migrated copy gives the same states, and measure both routes."""

from contextlib import ExitStack

from workbench.commands.accounting import accounting, extent, findings_in, partly, without_schema
from workbench.commands.speed import speed
from workbench.commands.witnesses import Evidence, ask_witnesses
from workbench.findings import Findings, counted, refuse
from workbench.migration.partitioned import verify_by_partition
from workbench.migration.plan import PlanOptions
from workbench.migration.rehearsal import Outcome, rehearse
from workbench.project import Project
from workbench.replay.timing import Request, time_routes
from workbench.report import Report, Section
from workbench.stores.scratch import scratch_copy
from workbench.stores.source import EVERYTHING, Selection, Source
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.pool import Workers

REPEAT = 5


def verify(
    project: Project,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    repeat: int = REPEAT,
    base: str | None = None,
    show_values: bool = False,
) -> Report:
    """Rehearse the migration of the chosen streams, and time each route `repeat` times."""
    summary, sections = verification(project, selection, pool, repeat, show_values, base)
    return Report.of("verify", summary, *sections)


def verification(
    project: Project,
    selection: Selection,
    pool: PoolOptions,
    repeat: int = REPEAT,
    show_values: bool = False,
    base: str | None = None,
) -> tuple[str, list[Section]]:
    """Return the verdict and the sections of `wb verify`."""
    refuse(project.faults())
    with ExitStack() as stack:
        store = stack.enter_context(project.open_store())
        options = PlanOptions(show_values=show_values, for_store=False)
        fresh = stack.enter_context(pool.local.start(project, seed=1, count=1))
        outcome, workers = _both_routes(project, store, pool, options, selection, stack)
        sections = [accounting(project, store, selection, outcome.stats), comparison(outcome)]
        summary = rehearsal_summary(outcome)
        if not outcome.findings:
            pinned = store.pin()
            after = outcome.counts["events_after"]
            request = Request(pinned, outcome.samples, outcome.streams, outcome.stats.stored, after, repeat)
            timing = fresh.submit(time_routes, request).result()  # first, while the steps' own caches are empty
            evidence = Evidence(workers, fresh, pinned, outcome.samples, show_values)
            said, witnessed = ask_witnesses(evidence, selection, pool, base)
            findings = Findings.join(*(it.findings for it in witnessed))
            summary = f"{counted(len(findings), 'finding')}. " * bool(findings) + summary + said
            sections += [*witnessed, speed(timing, outcome)]
        return summary + without_schema(project, outcome.stats) + partly(selection), sections


def _both_routes(
    project: Project, store: Source, pool: PoolOptions, options: PlanOptions, selection: Selection, stack: ExitStack
) -> tuple[Outcome, Workers]:
    """Return what both routes show, and local workers for the witnesses.

    A long log goes by partition, unless a projection has a key of its own, and so needs a copy of the whole log.
    """
    if not any(projection.key for projection in project.projections):
        if pool.scheduler and "://" not in store.db.location and project.config.scratch:  # where a cluster can read it
            store = stack.enter_context(stack.enter_context(scratch_copy(store, project.config.scratch)).open())
        store.pin()
        ranges = store.ranges(selection, store.count(selection))
        if pool.scheduler or len(ranges) > 1:
            pool.require_server(store.db.location, "the store, or `scratch`,")
            workers = stack.enter_context(pool.local.start(project, seed=2, count=1))
            return verify_by_partition(project, store, pool, options, selection, ranges), workers
    rehearsal = stack.enter_context(rehearse(project, store, pool, options, selection))
    return rehearsal.outcome, rehearsal.planners


def rehearsal_summary(outcome: Outcome) -> str:
    """Return the verdict on a rehearsal."""
    stats, streams, states = outcome.stats, outcome.counts["streams_different"], outcome.counts["states_different"]
    if not outcome.findings:
        compared = f" and {counted(stats.counts['states'], 'state')}" if stats.counts["states"] else ""
        resumed = outcome.counts["events_resumed"]
        earlier = f" An interrupted run had shown that for {resumed:,} of those events." if resumed else ""
        return f"Both routes agree on {extent(stats)}{compared}.{earlier}"
    if not streams and not states:
        return findings_in(outcome.findings, stats)
    return f"The routes differ in {counted(streams, 'stream')} and {counted(states, 'state')}, over {extent(stats)}."


def comparison(outcome: Outcome) -> Section:
    """Return a rehearsal's findings, and how its routes compare."""
    timeline = [
        {"month": month, "kind": kind, "count": count}
        for (month, kind), count in sorted(outcome.months.items())
        if month
    ]
    section = Section(findings=outcome.findings, details={"timeline": timeline})
    if "events_after" in outcome.counts:
        section.counts["states_compared"] = outcome.stats.counts["states"]
        section.counts |= {it: outcome.counts[it] for it in ("states_different", "streams_different", "events_after")}
    if resumed := outcome.counts["events_resumed"]:
        section.counts["events_resumed"] = resumed
    return section
