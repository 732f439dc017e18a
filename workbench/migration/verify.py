"""`wb verify`: the real migration on a copy, and both routes replayed and compared."""

import dataclasses
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter

import msgspec

from workbench.findings import Fault, Findings, counted, refuse
from workbench.migration.apply import BatchOptions, apply
from workbench.migration.history import Author
from workbench.migration.obstacles import NO_POSITION
from workbench.migration.plan import Plan, make_plan
from workbench.migration.speed import SIDES, add_speed
from workbench.project import Project
from workbench.replay.jobs import Job
from workbench.replay.parting import Parting
from workbench.replay.route import Parts, Route
from workbench.replay.showing import ExampleBuilder, start_report, verdict
from workbench.report import Report
from workbench.stores.scratch import require_disk, scratch_copy
from workbench.stores.store import EVERYTHING, Selection, Store, View
from workbench.upcasting.chain import Scope
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.pool import Workers

DISK_FACTOR = 7  # times the store: two copies, the plan while it is sorted, the undo tables and a journal


class Rehearsal(msgspec.Struct):
    report: Report
    plan: Plan
    planners: Workers
    engine: str
    routes: list[Route] = []
    new_end: int = 0  # the highest position afterwards
    apply_seconds: float = 0.0


def verify(
    project: Project,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    repeat: int = 1,
    show_values: bool = False,
) -> Report:
    refuse(project.faults())
    with project.open_store() as store, rehearse(project, store, pool, show_values, selection=selection) as done:
        if done.report.ok:
            migration = done.plan.survey.seconds + done.apply_seconds
            add_speed(done.report, done.engine, _times(done.routes, repeat), migration, done.plan.survey)
        return done.report


@contextmanager
def rehearse(
    project: Project,
    store: Store,
    pool: PoolOptions,
    show_values: bool,
    *,
    selection: Selection = EVERYTHING,
    scope: Scope | None = None,
    encrypt: bool = False,
) -> Iterator[Rehearsal]:
    """Both routes read a copy, so they see one moment, on one engine, and the store is read only once."""
    scratch = project.config.scratch
    pool.require_server(scratch, "`scratch`")
    share = 0 if selection.streams else selection.percent / 100
    require_disk(
        tempfile.gettempdir(), int(store.db.size(store.layout.table) * share * (3 if scratch else DISK_FACTOR))
    )
    with ExitStack() as stack:
        # The copy is planned and replayed under another hash seed than route one's, so set order shows.
        pools = stack.enter_context(pool.start(project, seed=1)), stack.enter_context(pool.start(project, seed=2))
        planners = stack.enter_context(pool.local.start(project, seed=2)) if pool.scheduler else pools[1]
        with store.db.moment():
            before_view = stack.enter_context(scratch_copy(store, scratch, selection))
        before = stack.enter_context(before_view.open())
        plan = stack.enter_context(make_plan(planners, before, EVERYTHING, store.key, scope, show_values, encrypt))
        rehearsal = Rehearsal(Report("verify", ""), plan, planners, before.db.engine)
        findings, keyed = Findings(), any(projection.key for projection in project.projections)
        parts = Parts(before, EVERYTHING)
        routes = rehearsal.routes = [
            Route(pools[0], Job(before_view, digests="whole", show_values=show_values), parts, keyed)
        ]
        after = None
        if not plan.survey.tally.findings:
            after = stack.enter_context(scratch_copy(before, scratch))
            try:
                migrate_copy(after, rehearsal)
            except Fault as fault:
                findings, after = Findings([fault]), None
        digests = [result.digests for _, result in routes[0].results("Upcasting on the fly")]
        report = rehearsal.report = start_report("verify", project, store, selection, routes[0].tally, scope)
        known = {finding.code for finding in report.findings}
        report.findings.extend([*findings, *(it for it in plan.survey.tally.findings if it.code not in known)])
        months = sorted(plan.survey.months.items())
        report.details["timeline"] = [
            {"month": month, "kind": kind, "count": n} for (month, kind), n in months if month
        ]
        if after and report.ok:
            with after.open() as migrated:
                job = Job(after, migrated=scope is None, digests="whole", show_values=show_values)
                job = msgspec.structs.replace(job, new_keys=plan.new_keys)
                routes.append(Route(pools[1], job, parts.in_copy(migrated), keyed))
            _compare(report, routes, digests, Parting(pools, SIDES, ExampleBuilder(project, before, show_values)))
        report.summary = _summary(report)
        yield rehearsal


def migrate_copy(view: View, rehearsal: Rehearsal) -> None:
    plan = rehearsal.plan
    if plan.renumbers and not plan.positioned:
        message = f"{view.layout.table} has no unique position, and the chain splits, merges or drops events."
        raise Fault(NO_POSITION, message)
    # What must move with the events is judged on the real store, and is no reason for the routes to differ.
    layout = dataclasses.replace(view.layout, heads=(), snapshots=(), checkpoints=())
    with msgspec.structs.replace(view, layout=layout).open(writable=True) as copy:
        if copy.db.engine == "SQLite":
            copy.db.run("PRAGMA synchronous = OFF")
            copy.db.run("PRAGMA secure_delete = OFF")
        started = perf_counter()
        if plan.rows:
            apply(copy, plan, BatchOptions(batch_size=5000, shared=False), Author("wb", "rehearsal", None), {})
        rehearsal.apply_seconds, rehearsal.new_end = perf_counter() - started, copy.extent()[1]
        if copy.db.engine == "PostgreSQL":  # or the migrated route would pay for the rows that the rewrite left dead
            copy.db.run(f"VACUUM ANALYZE {copy.table}")


def _compare(
    report: Report, routes: list[Route], digests: list[dict[tuple[str, str], bytes]], parting: Parting
) -> None:
    results = list(routes[1].results("Replaying the migrated copy"))
    for (job, result), expected in zip(results, digests, strict=True):
        if result.digests and result.digests != expected:
            parting.explain(msgspec.structs.replace(routes[0].job, selection=job.selection, keyed=job.keyed), job)
    report.findings.extend([*parting.findings, *routes[1].tally.findings])
    report.counts |= {
        "states_compared": report.counts.get("states", 0),
        "states_different": parting.states_different,
        "streams_different": parting.streams_different,
        "events_after": routes[1].tally.counts["events_read"],
    }


def _times(routes: list[Route], repeat: int) -> list[list[float]]:
    times = [[route.seconds] for route in routes]
    for turn in range(1, repeat):
        for side in (1, 0) if turn % 2 else (0, 1):  # so that neither always comes first
            for _ in routes[side].results(f"Timing, {turn + 1} of {repeat}"):
                pass
            times[side].append(routes[side].seconds)
    return times


def _summary(report: Report) -> str:
    counts = report.counts
    if report.ok:
        compared = f" and {counted(counts['states_compared'], 'state')}" if counts["states_compared"] else ""
        return verdict(report, f"Both routes agree on {{log}}{compared}.")
    streams, states = counts.get("streams_different", 0), counts["states_different"]
    differing = f"The routes differ in {counted(streams, 'stream')} and {counted(states, 'state')}, over {{log}}."
    return verdict(report, differing if streams or states else None)
