"""`wb migrate`: rehearse, refuse what must be refused, then change the live table."""

import ast
import hashlib
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.findings import Code, Fault, Findings, counted, is_users_file, refuse
from workbench.json_values import codec
from workbench.migration import obstacles
from workbench.migration.apply import BatchOptions, apply, finish
from workbench.migration.audit import export_map
from workbench.migration.history import Author, History, Record
from workbench.migration.plan import make_plan
from workbench.migration.preview import add_preview
from workbench.migration.sealing import commit_keys, require_something_to_encrypt
from workbench.migration.verify import Rehearsal, rehearse
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.replay.loop import ReplayStats
from workbench.report import Report
from workbench.stores.store import EVERYTHING, Selection, Store
from workbench.upcasting.chain import Scope
from workbench.workers.options import DEFAULT_POOL, PoolOptions

CHAIN_CHANGED = Code(
    "chain-changed",
    "An interrupted migration was begun with other steps, schemas, `--only` or `--encrypt` than today's.",
    "Finish it with the code that began it, or undo it with `wb rollback`.",
)
NEEDS_OFFLINE = Code(
    "needs-offline",
    "Splits, merges and drops renumber events, which a running writer or follower would not notice.",
    "Stop writers and followers and pass `--offline`, or migrate the other types with `--only`.",
)
CATCH_UP_ROUNDS = 3


class Options(msgspec.Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    offline: bool = False
    encrypt: bool = False
    scope: Scope | None = None
    reason: str = ""
    revision: str | None = None  # Alembic's
    pace: BatchOptions = BatchOptions()
    pool: PoolOptions = DEFAULT_POOL
    map_file: Path | None = None
    show_values: bool = False


def migrate(project: Project, options: Options, confirm: Callable[[str], None]) -> Report:
    refuse(project.faults())
    if options.encrypt:
        require_something_to_encrypt(project)
    with (
        project.open_store(writable=not options.dry_run) as store,
        nullcontext() if options.dry_run else store.db.only_rewriter(),
    ):
        if store.log_file:
            raise WorkbenchError("A JSON Lines log is not rewritten in place. Use `wb copy DEST --upcast`.")
        chain = _chain_digest(project, options.scope) + ("+encrypt" if options.encrypt else "")
        unfinished = _unfinished(store, chain, options.dry_run)
        with rehearse(
            project, store, options.pool, options.show_values, scope=options.scope, encrypt=options.encrypt
        ) as rehearsal:
            report, plan = rehearsal.report, rehearsal.plan
            report.command, verdict = "migrate", report.summary
            missing = _judge(project, store, rehearsal, options) if report.ok and plan.rows else []
            if not report.ok:
                report.summary = f"Refused, with {counted(len(report.findings), 'finding')}. Nothing was changed."
            elif not plan.rows:
                report.summary, report.tables = f"Nothing to migrate. {verdict}", []
                if unfinished and not options.dry_run:
                    finish(store, unfinished)
            elif options.dry_run:
                report.summary = f"Would rewrite {counted(plan.rows, 'row')}. {verdict}"
                report.notes += [f"The real run needs {', '.join(missing)}, which this role lacks."] if missing else []
            elif missing:
                raise WorkbenchError(
                    f"Migrating needs {', '.join(missing)}, which this role lacks. Nothing was changed."
                )
            else:
                confirm(f"{verdict} Rewrite {counted(plan.rows, 'row')} of {store.layout.table} in {store.shown}?")
                steps = _steps_used(project, plan.survey.tally, options.scope)
                details = {"chain": chain, "steps": steps, "verdict": verdict, "revision": options.revision}
                _rewrite(project, store, rehearsal, options, {**details, "counts": dict(report.counts)})
            return report


def _steps_used(project: Project, tally: ReplayStats, scope: Scope | None) -> list[str]:
    stored = [
        Kind(*it) for it in tally.stored if project.catalog.versions(it[0]) and (not scope or scope.covers(it[0]))
    ]
    return sorted({step.name for kind in stored for step in project.chain.steps_from(kind, scope)})


def _unfinished(store: Store, chain: str, dry_run: bool) -> Record | None:
    history = History(store)
    if dry_run and store.db.columns(history.name) and not store.db.can_read(history.name):
        return None
    record = history.latest_migration()
    if record and record.state == "rolling back":
        raise WorkbenchError(f"The rollback of migration {record.number} was interrupted. Run `wb rollback` again.")
    if record and record.state == "running" and record.details["chain"] != chain:
        raise Fault(CHAIN_CHANGED, f"Migration {record.number} is unfinished, and was begun with another chain.")
    return record if record and record.state == "running" else None


def _chain_digest(project: Project, scope: Scope | None) -> str:
    """Of the steps' code and schemas. Layout and comments do not count."""
    steps = [step for step in project.chain.steps if scope is None or step.name in scope.steps]
    files = {step.place.file for step in steps}
    for function in filter(None, (step.function for step in steps)):  # and the user's modules that they import from
        used = map(inspect.getmodule, getattr(function, "__globals__", {}).values())
        files.update(file for module in used if is_users_file(file := getattr(module, "__file__", None) or "<"))
    code = sorted(ast.dump(ast.parse(Path(file).read_bytes())) for file in files if file.endswith(".py"))
    schemas = [project.catalog[kind].document for step in steps for kind in step.sources + step.targets]
    types = sorted(scope.families) if scope and scope.families else None
    return hashlib.sha256(codec.canonical(codec.encode([[it.name for it in steps], code, schemas, types]))).hexdigest()


def _judge(project: Project, store: Store, rehearsal: Rehearsal, options: Options) -> list[str]:
    """Add what the real table would refuse, and what would change, to the report. Returns missing privileges."""
    report, plan = rehearsal.report, rehearsal.plan
    faults = list(obstacles.table_obstacles(store, plan.renumbers))
    if plan.renumbers and not options.offline and not options.dry_run:
        faults.append(Fault(NEEDS_OFFLINE, "This migration renumbers events, so it needs --offline."))
    try:
        report.counts |= obstacles.pointer_moves(store, plan, rehearsal.new_end)
    except Fault as fault:
        faults.append(fault)
    report.findings.extend(
        [*Findings(faults), *obstacles.unfit_values(store, plan, Redactor(project, options.show_values))]
    )
    add_preview(project, store, rehearsal, options.scope, options.dry_run)
    return obstacles.missing_privileges(store, plan.renumbers)


def _rewrite(project: Project, store: Store, rehearsal: Rehearsal, options: Options, details: dict[str, Any]) -> None:
    report, author = rehearsal.report, Author.here(project.config.root, options.reason)
    store.db.lock_timeout(options.pace.lock_timeout)
    advice = "The store is readable. Run `wb migrate` again to finish, or `wb rollback` to undo what was done."
    if rehearsal.plan.renumbers:
        advice = "This migration is one transaction, so nothing is half done. Run `wb migrate` again."
    commit_keys(project, rehearsal.plan.new_keys, rehearsal.plan.survey.new_subjects)
    try:
        record = apply(store, rehearsal.plan, options.pace, author, details)
        if record.state == "running":
            pending = _catch_up(project, store, rehearsal, options, author)
            finish(store, record, pending=pending)
    except Fault as fault:
        report.findings.extend(Findings([fault]))
        report.summary = f"Stopped. {advice}"
        return
    except BaseException as error:
        error.add_note(advice)
        raise
    report.counts["rows_written"], report.details["migration"] = record.details["rows"], record.number
    report.summary = f"Migration {record.number} rewrote {counted(record.details['rows'], 'row')}, and read them back."
    if options.map_file:
        try:
            export_map(store, record, options.map_file)
        except BaseException as error:
            error.add_note(f"{report.summary} Only the map is missing: `wb history --map FILE` writes it.")
            raise
    if report.counts.get("events_pending"):
        pending_events = counted(report.counts["events_pending"], "event")
        report.notes.append(f"Pending: {pending_events} arrived in an old form. Run `wb migrate` again later.")
    report.notes.append("The original rows are kept: `wb rollback` restores them, and `wb prune` deletes them.")
    if options.encrypt:
        report.notes.append(
            "Until then they hold the plaintext. Back up the key store: without it, the values are lost."
        )


def _catch_up(project: Project, store: Store, rehearsal: Rehearsal, options: Options, author: Author) -> int:
    """Migrate what arrived during the run, late commits too. Returns how many events are left pending."""
    report, known, pending = rehearsal.report, rehearsal.plan.extent, 0
    for rounds_left in reversed(range(CATCH_UP_ROUNDS + 1)):
        still_open = store.db.open_writers(store.layout.table, options.pace.lock_timeout)
        with project.open_store() as now:
            now.pin()
            if (arrivals := _arrivals(now, known)) is None:
                break
            with make_plan(
                rehearsal.planners, now, arrivals, store.key, options.scope, options.show_values, options.encrypt
            ) as plan:
                tally, known = plan.survey.tally, plan.extent
                report.findings.extend(tally.findings)
                if tally.findings or plan.renumbers or not rounds_left:
                    outcomes = {kind: project.chain.outcome(kind, options.scope) for kind in project.catalog}
                    old = {(kind.type, kind.version) for kind, outcome in outcomes.items() if outcome != "unchanged"}
                    pending = sum(count for kind, count in tally.stored.items() if kind in old)
                    pending = max(pending, plan.rows) if options.encrypt else pending
                    break
                commit_keys(project, plan.new_keys, plan.survey.new_subjects)
                apply(store, plan, options.pace, author, {})
        if still_open:
            break
    report.counts |= {"events_pending": pending, "transactions_open": still_open}
    if still_open:
        report.notes.append(
            f"Pending: whatever {counted(still_open, 'open transaction')} may yet commit. Run `wb migrate` again later."
        )
    return pending


def _arrivals(now: Store, known: tuple[int, int]) -> Selection | None:
    """The streams that have grown since the store had this count and highest position."""
    if now.extent() == known:
        return None
    if not now.layout.position:
        return EVERYTHING
    position = now.column(now.layout.position)
    if now.db.one(f"SELECT count(*) FROM {now.table} e WHERE {position} <= {known[1]}") != known[0]:
        return EVERYTHING  # something committed behind what we had seen
    streams = now.db.all(f"SELECT DISTINCT {now.label()} FROM {now.table} e WHERE {position} > {known[1]} LIMIT 5001")
    return Selection(streams=tuple(stream for (stream,) in streams)) if len(streams) <= 5000 else EVERYTHING
