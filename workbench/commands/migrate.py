"""`wb migrate`: rehearse, refuse what must be refused, then change the live table."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workbench.checks.lock.file import read_lock
from workbench.commands.accounting import accounting, refused, without_schema
from workbench.commands.preflight import missing_privileges, preflight
from workbench.commands.preview import ahead_of_readers, forecast, preview
from workbench.commands.rewriting import stopped, written
from workbench.commands.verify import comparison, rehearsal_summary
from workbench.commands.witnesses import Evidence, ask_witnesses
from workbench.errors import WorkbenchError
from workbench.findings import Findings, counted, refuse
from workbench.migration.encrypt import require_something_to_encrypt
from workbench.migration.history import Author
from workbench.migration.migrate import chain_digest, run_migration, steps_used, unfinished_migration
from workbench.migration.plan import PlanOptions
from workbench.migration.rehearsal import Rehearsal, rehearse
from workbench.migration.renumbering import strategy_for
from workbench.migration.strategy import BatchOptions, Strategy
from workbench.project import Project
from workbench.report import Report, Section
from workbench.stores.opening import NOT_IN_PLACE
from workbench.stores.source import EVERYTHING
from workbench.upcasting.chain import Scope
from workbench.upcasting.downcasting import Downcaster
from workbench.workers.options import DEFAULT_POOL, PoolOptions


def migrate(
    project: Project,
    confirm: Callable[[str], None],
    batches: BatchOptions,
    *,
    dry_run: bool = False,
    encrypt: bool = False,
    only: Sequence[str] | Scope = (),
    reason: str = "",
    revision: str | None = None,
    base: str | None = None,
    down: Sequence[str] = (),
    readers_deployed: bool = True,
    pool: PoolOptions = DEFAULT_POOL,
    map_file: Path | None = None,
    show_values: bool = False,
) -> Report:
    """Rewrite old events in place. `confirm` raises unless the user agrees. `revision` is Alembic's."""
    if dry_run and map_file:
        raise WorkbenchError("--map goes with the real run, since only that fixes the new numbers.")
    refuse(project.faults())
    if encrypt:
        require_something_to_encrypt(project)
    scope = only if isinstance(only, Scope) else project.chain.scope(only) if only else None
    if down and (only or encrypt):
        raise WorkbenchError("--down goes with neither --only nor --encrypt. Nothing was changed.")
    if down:
        Downcaster(project.chain, down)  # which refuses what cannot go down
        locked = read_lock(project.config.root).schemas
        if retired := next((it for it in down if it in locked and locked[it].retired), None):
            raise WorkbenchError(f"{retired} is retired in workbench.lock, so its step may go. Nothing was changed.")
        scope = Scope(frozenset())
    options = PlanOptions(scope=scope, encrypt=encrypt, down=tuple(down), show_values=show_values)
    with project.open_store(writable=not dry_run) as store, nullcontext() if dry_run else store.db.rewrite_lock():
        if store.log_file:
            raise WorkbenchError(NOT_IN_PLACE)
        chain = chain_digest(project, options)
        unfinished = unfinished_migration(store, chain)
        with pool.local.start(project, 1, count=1) as fresh, rehearse(project, store, pool, options) as rehearsal:
            plan, outcome = rehearsal.plan, rehearsal.outcome
            verdict = rehearsal_summary(outcome)
            batches = replace(batches, offline=batches.offline or dry_run)
            strategy = strategy_for(plan.renumbers)(store, batches, Author.here(project.config.root, reason))
            read = accounting(project, store, EVERYTHING, outcome.stats, scope)
            if down:
                read = replace(read, tables=[], counts=read.counts | {"events_changed": plan.rows})
            evidence = Evidence(rehearsal.planners, fresh, rehearsal.routes[0].store, outcome.samples, show_values)
            said, witnessed = ("", []) if outcome.findings else ask_witnesses(evidence, EVERYTHING, pool, base, scope)
            said += without_schema(project, outcome.stats)
            findings = Findings.join(outcome.findings, *(it.findings for it in witnessed))
            sections = [read, comparison(outcome), *witnessed]
            if not readers_deployed and not findings:
                findings = Findings(ahead_of_readers(project, plan, scope))
                sections.append(Section(findings=findings))
            if (plan.rows or plan.snapshots.counts) and not findings:
                checked, why_not = preflight(strategy, rehearsal, dry_run)
                sections += [checked, preview(project, store, plan, scope, dry_run)]
                findings = checked.findings
                said += f" The table's constraints were not tried beforehand, since {why_not}." if why_not else ""
            verdict += said
            if findings:
                return Report.of("migrate", refused(findings, "Nothing was changed."), *sections)
            if not plan.rows and not plan.snapshots.counts:
                if unfinished and not dry_run:
                    strategy.finish(unfinished)
                return Report.of(
                    "migrate", f"Nothing to migrate. {verdict}", replace(sections[0], tables=[]), *sections[1:]
                )
            rows, missing = counted(plan.rows, "row"), ", ".join(missing_privileges(strategy, checked))
            rows += f" and {counted(total, 'snapshot')}" if (total := plan.snapshots.counts.total()) else ""
            if dry_run:
                lacking = Section(notes=[f"The real run needs {missing}, which this role lacks."] if missing else [])
                return Report.of(
                    "migrate", f"Would rewrite {rows}. {verdict}", *sections, forecast(store, rehearsal), lacking
                )
            if missing:
                raise WorkbenchError(f"Migrating needs {missing}, which this role lacks. Nothing was changed.")
            confirm(f"{verdict} Rewrite {rows} of {store.layout.table} in {store.shown}?")
            counts = {name: count for section in sections for name, count in section.counts.items()}
            steps = steps_used(project, plan, options)
            details = {"chain": chain, "steps": steps, "verdict": verdict, "revision": revision, "counts": counts}
            summary, section = _rewrite(project, strategy, rehearsal, options, details, map_file)
            return Report.of("migrate", summary + said, *sections, section)


def _rewrite(
    project: Project,
    strategy: Strategy,
    rehearsal: Rehearsal,
    options: PlanOptions,
    details: dict[str, Any],
    map_file: Path | None,
) -> tuple[str, Section]:
    try:
        record, leftover = run_migration(project, strategy, rehearsal, options, details)
    except BaseException as error:
        return stopped(strategy, error)
    summary, section = written(f"Migration {record.number}", strategy, record, map_file)
    if leftover:
        section.findings = leftover.findings
        section.counts |= {"events_pending": leftover.events, "transactions_open": leftover.transactions}
        pending = {
            f"whatever {counted(leftover.transactions, 'open transaction')} may yet commit": leftover.transactions,
            f"{counted(leftover.events, 'event')} arrived in an old form": leftover.events,
        }
        section.notes[:0] = [
            f"Pending: {what}. Run `wb migrate` again later." for what, count in pending.items() if count
        ]
    if options.encrypt:
        section.notes.append(
            "The originals hold unencrypted personal data until you run `wb prune`. "
            "Back up the key store: without it, the values are lost."
        )
    return summary, section
