"""The real run: applying a rehearsed plan to the live table, and then to what arrived meanwhile."""

import ast
import hashlib
import inspect
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.findings import Code, Fault, Findings, is_users_file
from workbench.json_values import codec
from workbench.migration.encrypt import commit_keys
from workbench.migration.history import History, Record
from workbench.migration.plan import Plan, PlanOptions, make_plan
from workbench.migration.read_back import read_back
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.strategy import Strategy
from workbench.project import Project
from workbench.stores.source import EVERYTHING, Selection, Source
from workbench.stores.sql import sa
from workbench.upcasting.downcasting import Downcaster

CHAIN_CHANGED = Code(
    "chain-changed",
    "An interrupted migration was begun with other steps, schemas, `--only` or `--encrypt` than today's.",
    "Finish it with the code that began it, or undo it with `wb rollback`.",
)
CATCH_UP_ROUNDS = 3
_STREAMS_NAMED = 5000  # if more have grown, the whole log is planned again


class ReadBackDiffers(Exception):
    """The migrated store did not replay as its rehearsal had. The arguments are the findings, and what was done."""


class Leftover(NamedTuple):
    """What a migration beside writers could not catch up with."""

    events: int  # that arrived in an old form
    transactions: int  # that are still open, and may yet commit some
    findings: Findings


def chain_digest(project: Project, options: PlanOptions) -> str:
    """Return a digest of the steps' code and schemas. Formatting and comments do not count."""
    scope = options.scope
    steps = [step for step in project.chain.steps if scope is None or step.name in scope.steps]
    files = {step.place.file for step in steps}
    for function in filter(None, (step.function for step in steps)):  # and the user's modules that they import from
        used = map(inspect.getmodule, getattr(function, "__globals__", {}).values())
        files.update(file for module in used if is_users_file(file := getattr(module, "__file__", None) or "<"))
    code = sorted(ast.dump(ast.parse(Path(file).read_bytes())) for file in files if file.endswith(".py"))
    schemas = [project.catalog[kind].document for step in steps for kind in step.sources + step.targets]
    types = sorted(scope.families) if scope and scope.families else None
    digest = hashlib.sha256(codec.canonical(codec.encode([[it.name for it in steps], code, schemas, types])))
    return digest.hexdigest() + ("+encrypt" if options.encrypt else "") + "".join(f"+{it}" for it in options.down)


def unfinished_migration(store: Source, chain: str) -> Record | None:
    """Return an interrupted migration that this chain can finish. Raises for one that it cannot."""
    history = History(store)
    if (
        not store.db.writable
        and store.db.columns(history.name)
        and store.db.missing_privileges(history.name, ["SELECT"])
    ):
        return None
    record = history.latest_migration()
    if record and record.state == "rolling back":
        raise WorkbenchError(f"The rollback of migration {record.number} was interrupted. Run `wb rollback` again.")
    if (
        record
        and record.state == "running"
        and (id := record.details.get("repair"))
        and chain != record.details["chain"]
    ):
        raise WorkbenchError(f"The repair {id} was interrupted. Run `wb repair {id}` again, or `wb rollback`.")
    if record and record.state == "running" and record.details["chain"] != chain:
        raise Fault(CHAIN_CHANGED, f"Migration {record.number} is unfinished, and was begun with another chain.")
    return record if record and record.state == "running" else None


def steps_used(project: Project, plan: Plan, options: PlanOptions) -> list[str]:
    """List the names of the steps that a plan's events go through."""
    scope = options.scope
    if options.down:
        return [f"{step.name}, backwards" for step in Downcaster(project.chain, options.down).steps.values()]
    stored = [
        Kind(*it) for it in plan.stats.stored if project.catalog.versions(it[0]) and (not scope or scope.covers(it[0]))
    ]
    return sorted({step.name for kind in stored for step in project.chain.steps_from(kind, scope)})


def run_migration(
    project: Project, strategy: Strategy, rehearsal: Rehearsal, options: PlanOptions, details: dict[str, Any]
) -> tuple[Record, Leftover | None]:
    """Apply the rehearsed plan, and read it back. Then go on to what writers have appended, late commits too."""
    record = apply_and_read_back(project, strategy, rehearsal, details)
    if record.state != "running":
        return record, None
    leftover = _catch_up(project, strategy, rehearsal, options)
    strategy.finish(record, pending=leftover.events)
    return record, leftover


def apply_and_read_back(project: Project, strategy: Strategy, rehearsal: Rehearsal, details: dict[str, Any]) -> Record:
    """Apply the rehearsed plan. Raises `ReadBackDiffers`, and undoes it, unless the store then replays as rehearsed."""
    strategy.db.set_lock_timeout(strategy.options.lock_timeout)
    record = _apply(project, strategy, rehearsal.plan, details)
    if rehearsal.plan.rows and (findings := read_back(project, strategy.store, rehearsal)):
        raise _undone(strategy, record, findings)
    return record


def _undone(strategy: Strategy, record: Record, findings: Findings) -> ReadBackDiffers:
    strategy.options = replace(strategy.options, keep_changes=not strategy.renumbers)
    try:
        strategy.rollback(record)
    except WorkbenchError as error:
        return ReadBackDiffers(findings, f"Undoing it failed, so run `wb rollback`: {error}")
    return ReadBackDiffers(findings, "The migration was undone.")


def _apply(project: Project, strategy: Strategy, plan: Plan, details: dict[str, Any]) -> Record:
    commit_keys(project, plan.new_keys, plan.facts.new_subjects)
    return strategy.apply(plan, details)


def _catch_up(project: Project, strategy: Strategy, rehearsal: Rehearsal, options: PlanOptions) -> Leftover:
    store, known = strategy.store, rehearsal.plan.extent
    for rounds_left in reversed(range(CATCH_UP_ROUNDS + 1)):
        still_open = store.db.open_writers(store.layout.table, strategy.options.lock_timeout)
        with project.open_store() as now:
            now.pin()
            if (arrivals := _arrivals(now, known)) is None:
                break
            with make_plan(rehearsal.planners, now, arrivals, store, options) as plan:
                if plan.stats.findings or plan.renumbers or not rounds_left:
                    return Leftover(_pending(project, plan, options), still_open, plan.stats.findings)
                known = plan.extent
                _apply(project, strategy, plan, {})
        if still_open:
            break
    return Leftover(0, still_open, Findings())


def _pending(project: Project, plan: Plan, options: PlanOptions) -> int:
    old = {(it.type, it.version) for it in project.catalog if project.chain.outcome(it, options.scope) != "unchanged"}
    pending = sum(count for kind, count in plan.stats.stored.items() if kind in old)
    return max(pending, plan.rows) if options.encrypt or options.down else pending


def _arrivals(now: Source, known: tuple[int, int]) -> Selection | None:
    """Return the streams that have grown since the store had this count and highest position."""
    count, end = now.extent()
    if (count, end) == known:
        return None
    if not now.layout.position:
        return EVERYTHING
    position = now.column(now.table, now.layout.position)
    if count - now.db.count(now.table, position.between(known[1] + 1, end)) != known[0]:
        return EVERYTHING  # something committed behind what we had seen
    grown = now.db.all(sa.select(now.stream_id(now.table)).where(position > known[1]).distinct().limit(_STREAMS_NAMED))
    return Selection(streams=tuple(stream for (stream,) in grown)) if len(grown) < _STREAMS_NAMED else EVERYTHING
