"""`wb verify`: prove that a migrated copy gives the same states, and measure both routes."""

from collections.abc import Iterator
from contextlib import contextmanager

from workbench.commands.accounting import partly
from workbench.commands.gates import Asked, judge
from workbench.commands.retiring import stored_though_retired
from workbench.commands.speed import speed
from workbench.commands.witnesses import review_advice
from workbench.migration.rehearsal import Rehearsal, rehearse
from workbench.migration.upcasting import Upcasting
from workbench.project import Project
from workbench.replay.timing import TimingRequest, time_routes
from workbench.results.findings import counted, refuse
from workbench.results.report import Report, Section, Verdict, joined
from workbench.stores.scratch import scratch_copy
from workbench.stores.source import EVERYTHING, Selection, Source
from workbench.workers.options import DEFAULT_POOL, PoolOptions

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
    section = verification(project, selection, pool, repeat, show_values, base)
    return Report.of("verify", section.verdict, section, review_advice(section))


def verification(
    project: Project,
    selection: Selection,
    pool: PoolOptions,
    repeat: int = REPEAT,
    show_values: bool = False,
    base: str | None = None,
) -> Section:
    """Return all that `wb verify` has to say."""
    with _rehearsed(project, selection, pool, show_values) as rehearsal:
        section = _judged(rehearsal, base)
        if section.findings and not rehearsal.outcome.findings:
            section.verdict = Verdict(f"{counted(len(section.findings), 'finding')}.", section.verdict)
        if rehearsal.outcome.counts["events_after"] and not rehearsal.outcome.findings:
            section = joined(section, _speed(rehearsal, repeat))
    section.verdict.add(partly(selection))
    return section


def verification_untimed(
    project: Project, selection: Selection, pool: PoolOptions, show_values: bool, base: str | None
) -> Section:
    """Verify, as a part of another command."""
    with _rehearsed(project, selection, pool, show_values) as rehearsal:
        return joined(_judged(rehearsal, base), Section(verdict=Verdict(partly(selection))))


def _judged(rehearsal: Rehearsal, base: str | None) -> Section:
    """No gate looks for events of a retired kind, since it would stop the migration that mends them."""
    outcome = rehearsal.outcome
    retired = stored_though_retired(rehearsal.project, outcome.stats.stored, outcome.findings)
    return joined(Section(findings=retired), judge(rehearsal, Asked(base)))


@contextmanager
def _rehearsed(project: Project, selection: Selection, pool: PoolOptions, show_values: bool) -> Iterator[Rehearsal]:
    refuse(project.faults())
    rewrite = Upcasting(streams=selection, writes=False, show_values=show_values)
    with _store_for_workers(project, pool) as store, rehearse(project, store, rewrite, pool) as rehearsal:
        yield rehearsal


@contextmanager
def _store_for_workers(project: Project, pool: PoolOptions) -> Iterator[Source]:
    """Open the store, pinned. A cluster cannot read a local file, so it gets a copy on the `scratch` server."""
    scratch = project.config.scratch
    with project.open_store() as store:
        store.pin()
        if pool.scheduler and scratch and "://" not in store.db.location:
            with scratch_copy(store, scratch) as copy, copy.open() as on_server:
                yield on_server
        else:
            pool.require_server(store.db.location, "the store, or `scratch`,")
            yield store


def _speed(rehearsal: Rehearsal, repeat: int) -> Section:
    outcome = rehearsal.outcome
    migrated = outcome.counts["events_after"]
    request = TimingRequest(
        rehearsal.store.pin(), outcome.samples, outcome.streams, outcome.stats.stored, migrated, repeat
    )
    # In a new process, in which the steps' own caches are empty.
    with rehearsal.pool.local.start(rehearsal.project, seed=1, count=1) as fresh:
        return speed(fresh.submit(time_routes, request).result(), outcome)
