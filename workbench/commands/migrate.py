"""`wb migrate`: rehearse, refuse what must be refused, then change the live table."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from workbench.checks.lock.file import read_lock
from workbench.commands.gates import Asked, judge
from workbench.commands.preview import forecast, readiness
from workbench.commands.rewriting import InPlace, Run, open_to_rewrite
from workbench.commands.witnesses import review_advice
from workbench.errors import WorkbenchError
from workbench.migration.applying import apply_and_read_back
from workbench.migration.arrivals import grown_streams
from workbench.migration.encrypt import require_something_to_encrypt
from workbench.migration.history import Record
from workbench.migration.preflight.checks import stale_places
from workbench.migration.preflight.stale_values import stale_refusals
from workbench.migration.rehearsal import Rehearsal, rehearse
from workbench.migration.strategy import BatchOptions
from workbench.migration.unfinished import chain_digest, unfinished_migration
from workbench.migration.upcasting import Upcasting
from workbench.project import Project
from workbench.results.findings import Findings, counted, refuse
from workbench.results.report import Report, Section, Verdict
from workbench.stores.source import EVERYTHING
from workbench.upcasting.chain import Scope
from workbench.upcasting.downcasting import Downcaster
from workbench.workers.options import DEFAULT_POOL, PoolOptions

CATCH_UP_ROUNDS = 3
_PLAINTEXT_KEPT = (
    "The originals hold unencrypted personal data until you run `wb prune`. "
    "Back up the key store: without it, the values are lost."
)


class Migration(msgspec.Struct, frozen=True):
    """What to migrate."""

    only: Sequence[str] | Scope = ()
    down: Sequence[str] = ()
    encrypt: bool = False
    base: str | None = None
    revision: str | None = None  # Alembic's
    readers_deployed: bool = True


def migrate(
    project: Project,
    migration: Migration,
    run: Run,
    confirm: Callable[[str], None],
    batches: BatchOptions,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Rewrite old events in place. `confirm` raises unless the user agrees."""
    refuse(project.faults())
    rewrite = _rewrite_for(project, migration, run)
    chain = chain_digest(project, rewrite)
    with open_to_rewrite(project, run) as store:
        unfinished = unfinished_migration(store, chain)
        with rehearse(project, store.as_of_now(), rewrite, pool) as rehearsal:
            in_place = InPlace("migrate", store, rehearsal, run, batches)
            in_place.check(Asked(migration.base, migration.readers_deployed))
            if in_place.said.findings:
                return in_place.refusal()
            if not in_place.has_work:
                if unfinished and not run.dry_run:
                    in_place.strategy.finish(unfinished)
                in_place.said.tables = []
                return in_place.report("Nothing to migrate.")

            in_place.add(readiness(rehearsal), _readable_copies(rehearsal))
            if run.dry_run:
                return in_place.dry_run_report(
                    f"Would rewrite {in_place.extent}.", forecast(rehearsal), review_advice(in_place.said)
                )
            in_place.ask(confirm)
            if migration.encrypt:
                in_place.add(Section(warnings=[_PLAINTEXT_KEPT]))
            steps = rewrite.steps_used(project, rehearsal.outcome.facts.rewritten)
            details = {"chain": chain, "steps": steps, "revision": migration.revision}
            return in_place.write(details, partial(_catch_up, in_place, rewrite))


def _rewrite_for(project: Project, migration: Migration, run: Run) -> Upcasting:
    if migration.down and (migration.only or migration.encrypt):
        raise WorkbenchError("--down cannot be used with --only or --encrypt. Nothing was changed.")
    if migration.encrypt:
        require_something_to_encrypt(project)
    if migration.down:
        _require_way_down(project, migration.down)
    scope = _scope(project, migration.only)
    return Upcasting(
        scope=scope,
        encrypt=migration.encrypt,
        down=tuple(migration.down),
        show_values=run.show_values,
        covering=run.dry_run,
    )


def _readable_copies(rehearsal: Rehearsal) -> Section:
    if places := ", ".join(sorted(rehearsal.outcome.facts.readable_copies)):
        return Section(verdict=Verdict(f"Personal values also stand in {places}, and stay readable there."))
    return Section()


def _scope(project: Project, only: Sequence[str] | Scope) -> Scope | None:
    """Return the part of the chain to write, or None for all of it."""
    if not isinstance(only, Scope):
        return project.chain.scope(only) if only else None
    is_whole = only.families is None and only.steps == {step.name for step in project.chain.steps}
    return None if is_whole else only


def _require_way_down(project: Project, kinds: Sequence[str]) -> None:
    Downcaster(project.chain, kinds)  # which refuses what cannot go down
    locked = read_lock(project.config.root).schemas
    for kind in kinds:
        if kind in locked and locked[kind].retired:
            raise WorkbenchError(f"Cannot go down to {kind}, which is retired in workbench.lock. Nothing was changed.")


def _catch_up(in_place: InPlace, rewrite: Upcasting, record: Record) -> None:
    """Go on to what writers have appended meanwhile, late commits too. It passes the same gates."""
    store = in_place.store
    first = in_place.rehearsal
    known = first.plan.extent
    pending = 0
    findings = Findings()
    for rounds_left in reversed(range(CATCH_UP_ROUNDS + 1)):
        still_open = store.db.open_writers(store.layout.table, in_place.strategy.options.lock_timeout)
        now = store.as_of_now()
        if (grown := grown_streams(now, known)) is None:
            break
        again = rewrite.of_streams(None if grown == EVERYTHING else grown)
        with rehearse(first.project, now, again, first.pool, first.pairs) as rehearsal:
            findings = _findings_in(rehearsal)
            if findings or rehearsal.plan.renumbers or not rounds_left:
                pending = _old_events(rehearsal, rewrite)
                break
            known = rehearsal.plan.extent
            if rehearsal.plan.rows:
                record.details = apply_and_read_back(in_place.strategy, rehearsal, {}).details
                in_place.note_lookups(record, rehearsal)
        if still_open:
            break

    in_place.strategy.finish(record, pending=pending)
    in_place.add(_left_over(findings, pending, still_open))


def _findings_in(rehearsal: Rehearsal) -> Findings:
    if rehearsal.outcome.findings or not rehearsal.plan.rows:
        return rehearsal.outcome.findings
    stale = Findings(stale_refusals(rehearsal.store, stale_places(rehearsal).surely))
    return Findings.join(judge(rehearsal, Asked(production=False)).findings, stale)


def _old_events(rehearsal: Rehearsal, rewrite: Upcasting) -> int:
    old = {(kind.type, kind.version) for kind in rewrite.changing(rehearsal.project)}
    count = sum(count for kind, count in rehearsal.outcome.stats.stored.items() if kind in old)
    return max(count, rehearsal.outcome.counts["rows_planned"]) if rewrite.encrypt else count


def _left_over(findings: Findings, events: int, transactions: int) -> Section:
    section = Section(findings=findings, counts={"events_pending": events, "transactions_open": transactions})
    if transactions:
        pending = f"whatever {counted(transactions, 'open transaction')} may yet commit"
        section.warnings.append(f"Pending: {pending}. Run `wb migrate` again later.")
    if events:
        pending = f"{counted(events, 'event')} arrived in an old form"
        section.warnings.append(f"Pending: {pending}. Run `wb migrate` again later.")
    return section
