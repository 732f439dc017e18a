"""`wb rebuild`: make production's tables of a `SqlProjection` equal to the replay."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from workbench.commands.accounting import STANDARD_COUNTS, accounting, extent, refused, without_schema
from workbench.commands.history_lines import json_text
from workbench.commands.preflight import preflight_section
from workbench.commands.rewriting import Run
from workbench.errors import WorkbenchError
from workbench.json_values.diff import FieldDiff
from workbench.json_values.paths import ABSENT
from workbench.migration.forgotten import OriginalsNotice
from workbench.migration.history import Author, History, Record
from workbench.migration.preflight.checks import Preflight
from workbench.migration.strategy import BatchOptions
from workbench.privacy.origins import Origin
from workbench.privacy.redaction import right_then_left
from workbench.project import Project
from workbench.rebuilding.plan import ACTIONS, ADD, CHANGE, DELETE, RebuildPlan, RowChange
from workbench.rebuilding.preflight import missing_privileges, plan_refusals, require_privileges, to_be_saved
from workbench.rebuilding.read_model import open_read_model
from workbench.rebuilding.rebuild import Rebuild
from workbench.rebuilding.shapes import TableShape
from workbench.replay.examples import ExampleBuilder
from workbench.replay.experiment import Moment
from workbench.replay.reader import Reader
from workbench.replay.spool import spool_folder
from workbench.results.findings import Fault, Findings, counted
from workbench.results.report import Report, Section, Table, Verdict, joined
from workbench.runtime.accepted import Accepted
from workbench.stores.source import EVERYTHING
from workbench.workers.options import DEFAULT_POOL, PoolOptions

_ROWS_SHOWN = 5  # of each table and action
_UNCHANGED = "Nothing was changed."
_ONE_TRANSACTION = "Nothing is half done, since this is one transaction. Run the command again once the cause is gone."
_KEPT = "The old rows are kept: `wb rollback` restores them, and `wb prune` deletes them."
_NOT_KEPT = "It cannot be rolled back: the old rows are not kept, since they may hold values that were forgotten."


def rebuild(
    project: Project,
    projection: str,
    run: Run,
    confirm: Callable[[str], None],
    batches: BatchOptions,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Replay one projection, and write the rows in which production differs."""
    with (
        open_read_model(project, projection, writable=not run.dry_run) as model,
        spool_folder(project) as folder,
    ):
        with pool.local.start(project, seed=1, count=1) as workers:
            work = Rebuild(model, workers, folder, run.show_values)
        said = _replayed(work)
        if said.findings:
            return _refusal(said)
        with work.plan() as plan:
            return _review_and_write(work, plan, joined(said, _counted(plan)), run, confirm, batches)


def _review_and_write(
    work: Rebuild, plan: RebuildPlan, said: Section, run: Run, confirm: Callable[[str], None], batches: BatchOptions
) -> Report:
    model = work.model
    name = model.projection.name
    if not plan.written:
        return _report(f"Nothing to rebuild: {name} equals the replay, in {counted(plan.rows, 'row')}.", said)
    said = joined(said, _preflight(work, plan, offline=batches.offline or run.dry_run))
    if said.findings:
        return _refusal(said)
    if run.dry_run:
        headline = f"Would {_extent(plan, 'add', 'change', 'delete')} of {name}."
        return _report(headline, joined(said, _rows_shown(work, plan, run.show_values), _for_the_real_run(work, plan)))

    require_privileges(model.place, to_be_saved(plan), "rebuild")
    question = f"{_extent(plan, 'add', 'change', 'delete').capitalize()} of {name} in {model.db.shown}?"
    confirm(str(Verdict(said.verdict, *said.warnings, question)))
    try:
        record = _write(work, plan, said, run, batches)
    except Fault as fault:
        return _refusal(joined(said, Section(findings=Findings([fault]))))
    headline = f"Rebuild {record.number} {_extent(plan, 'added', 'changed', 'deleted')} of {name}, and read it back."
    done = Section(counts={"rows_written": record.details["rows"]}, details={"migration": record.number})
    if record.keeps_originals:
        done.notes.append(_KEPT)
    return _report(headline, joined(said, done))


def _report(headline: str, said: Section) -> Report:
    return Report.of("rebuild", Verdict(headline, said.verdict), said)


def _refusal(said: Section) -> Report:
    return Report.of("rebuild", refused(said.findings, _UNCHANGED), said)


def _extent(plan: RebuildPlan, add: str, change: str, delete: str) -> str:
    """Count the rows by these verbs, as in "add 2 rows and delete 1 row"."""
    totals = zip((add, change, delete), map(plan.total, ACTIONS), strict=True)
    *first, last = (f"{verb} {counted(total, 'row')}" for verb, total in totals if total)
    return f"{', '.join(first)} and {last}" if first else last


def _replayed(work: Rebuild) -> Section:
    """Say what was replayed, and what was taken for granted."""
    model = work.model
    section = accounting(model.project, work.log, EVERYTHING, work.stats)
    section.counts = STANDARD_COUNTS | section.counts | {"events_changed": 0}
    section.findings = work.stats.findings
    if work.checkpoint is None:
        section.verdict.add(f"Replayed {extent(work.stats)}, and took the projector to be at the end of the log.")
    else:
        section.verdict.add(f"Replayed {extent(work.stats)}, up to the checkpoint at position {work.checkpoint:,}.")
    section.verdict.add(without_schema(model.project, work.stats))
    if model.is_replayed_on_another_engine:
        section.verdict.add("The handlers' SQL ran on another engine than production's, since no `scratch` is set.")
    if model.oracle is None:
        setting = f"[oracles.{model.projection.name}] has no `tables = true`"
        section.verdict.add(f"The tables were taken to be in the events' database, since {setting}.")
    return section


def _counted(plan: RebuildPlan) -> Section:
    counts = {
        "states_compared": plan.rows + plan.total(DELETE),
        "states_different": sum(map(plan.total, ACTIONS)),
        "rows_added": plan.total(ADD),
        "rows_changed": plan.total(CHANGE),
        "rows_deleted": plan.total(DELETE),
    }
    rows = []
    for shape in plan.written:
        by_action = [plan.counts[shape.name][action] for action in ACTIONS]
        rows.append([shape.name, *by_action, ", ".join(plan.columns[shape.name])])
    return Section(counts=counts, tables=[Table("Rows", ["table", *ACTIONS, "changed columns"], rows)])


def _preflight(work: Rebuild, plan: RebuildPlan, offline: bool) -> Section:
    model = work.model
    faults = list(plan_refusals(model.place, plan))
    if work.checkpoint is None:
        faults += model.refusals_without_checkpoint(work.log, offline)
    section = preflight_section(model.place, Preflight(faults=faults))
    section.findings.extend(plan.findings)
    if section.findings:
        return section

    if work.may_erase(plan):
        section.warnings.append(_NOT_KEPT)
    if any(entry.about == model.projection.name for entry in Accepted.read(model.project.config.root).differences):
        section.warnings.append("Rows whose differences were accepted get the replay's values too.")
    if model.db.hides_foreign_keys and plan.total(DELETE):
        section.verdict.add("Foreign keys of tables that this role cannot see were not checked.")
    return section


def _for_the_real_run(work: Rebuild, plan: RebuildPlan) -> Section:
    model = work.model
    section = Section(verdict=Verdict("The database judges types and constraints only in the real run."))
    section.details["needs_offline"] = work.checkpoint is None and not model.is_beside_events
    if section.details["needs_offline"]:
        section.warnings.append("Let the projector catch up, stop all writers, and then pass --offline.")
    if missing := ", ".join(missing_privileges(model.place, to_be_saved(plan))):
        section.warnings.append(f"The real run needs {missing}, which this role lacks.")
    return section


def _rows_shown(work: Rebuild, plan: RebuildPlan, show_values: bool) -> Section:
    model = work.model
    examples = ExampleBuilder(Reader(model.project, work.log), show_values)
    origin = examples.origin_of(model.projection.name, "", keyed=True, until=Moment(None, work.checkpoint))
    rows = []
    for shape in plan.written:
        for action in ACTIONS:
            for change in islice(plan.changes(shape, action), _ROWS_SHOWN):
                rows.append(_row_shown(examples, origin, shape, change))
    total = sum(map(plan.total, ACTIONS))
    title = "Rows to write" if len(rows) == total else f"Rows to write, {len(rows)} of {total:,}"
    return Section(tables=[Table(title, ["action", "key", "values"], rows)])


def _row_shown(examples: ExampleBuilder, origin: Origin, shape: TableShape, change: RowChange) -> list[str]:
    found = change.differences
    if change.action != CHANGE:  # a line for each column
        _, new, old = found[0]
        found = [FieldDiff((name,), _field(new, name), _field(old, name)) for name in shape.kept]
        found = [field for field in found if field.path[0] not in shape.shown_key] or found
    example = examples.of_difference(change.key(shape), True, found, ("replay", "production"), (origin, None))
    lines = []
    for shown in example.get("differences", ()):
        values = [json_text(value) for value in right_then_left(shown) if value != ABSENT.value]
        lines.append(f"{shown['path']}: {' => '.join(values)}")
    lines += [f"{name}: refers to another row" for name in change.columns if name in shape.links]
    return [change.action, example["key"], "\n".join(lines)]


def _field(state: object, name: str) -> object:
    return state[name] if isinstance(state, dict) else ABSENT


def _write(work: Rebuild, plan: RebuildPlan, said: Section, run: Run, batches: BatchOptions) -> Record:
    model = work.model
    config = model.project.config
    counts = {name: count for name, count in said.counts.items() if name.startswith("rows_")}
    details: dict[str, Any] = {"verdict": str(said.verdict), "counts": counts, "rows": sum(counts.values())}
    if config.lookups:
        names = {name for step in model.project.chain.steps for name in step.lookups}
        details["lookups"] = [model.project.reference_data.edition(name)._asdict() for name in sorted(names)]
    model.db.set_lock_timeout(batches.lock_timeout)
    notice = OriginalsNotice(config, History(model.place))
    try:
        notice.post(create=False)
        record = work.write(plan, Author.here(config.root, run.reason), details)
    except BaseException as error:
        if isinstance(error, Exception):
            notice.withdraw_if_needless(model.project, model.place)
        error.add_note(_ONE_TRANSACTION)
        raise
    notice.withdraw_if_needless(model.project, model.place)
    if not record.keeps_originals:
        _erase_from_files(work)
    return record


def _erase_from_files(work: Rebuild) -> None:
    try:
        work.model.db.erase_deleted(rebuild=True)
    except WorkbenchError as error:
        error.add_note("The tables are rebuilt, but their old values may linger in the database's files.")
        raise
