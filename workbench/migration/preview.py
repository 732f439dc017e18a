"""What a migration would change, for its report."""

from workbench.events import Kind
from workbench.findings import counted
from workbench.json_values import codec
from workbench.migration.plan import Plan
from workbench.migration.verify import Rehearsal
from workbench.project import Project
from workbench.report import Report, Table
from workbench.stores.store import Store
from workbench.upcasting.chain import Scope


def add_preview(project: Project, store: Store, rehearsal: Rehearsal, scope: Scope | None, dry_run: bool) -> None:
    report, plan = rehearsal.report, rehearsal.plan
    renumbered = "SELECT DISTINCT stream FROM changes WHERE parts <> 1"
    report.counts["streams_renumbered"] = plan.one(f"SELECT count(*) FROM ({renumbered})")
    report.details["needs_offline"] = plan.renumbers
    report.details["streams_renumbered"] = [it for (it,) in plan.db.execute(f"{renumbered} ORDER BY 1 LIMIT 1000")]
    report.notes += _readiness(project, plan, scope)
    moved = [
        f"{count:,} {name.replace('_', ' ')}"
        for name, count in report.counts.items()
        if name.endswith(("_moved", "_discarded"))
    ]
    if plan.renumbers:
        report.notes += [f"Along with the events: {', '.join(moved)}."] if moved else []
        if triggers := [it.name for it in store.db.triggers(store.layout.table) if "INSERT" in it.events]:
            report.notes.append(
                f"Renumbered rows are not new events, so these insert triggers do not see them: {', '.join(triggers)}."
            )
    if dry_run:
        _add_forecast(report, store, rehearsal)


def _add_forecast(report: Report, store: Store, rehearsal: Rehearsal) -> None:
    plan = rehearsal.plan
    rows = [
        [stream_id, f"{kind} {_json(before)}", "\n".join(f"{new} {_json(data)}" for new, data in after)]
        for kind, (stream_id, before, after) in sorted(plan.survey.samples.items())
    ]
    report.tables.append(Table("Samples", ["stream", "before", "after"], rows))
    if plan.renumbers:
        streams, count = report.details["streams_renumbered"], report.counts["streams_renumbered"]
        examples = ", ".join(streams[:3]) + (", ..." if count > 3 else "")
        report.notes.append(f"It needs --offline: it renumbers {counted(count, 'stream')} ({examples}).")
    else:
        report.notes.append("It does not need --offline: the application can go on appending.")
    # The originals, the new content beside them, and the table's own second version of each row until it is reused.
    size = 3 * store.db.size(store.layout.table) * plan.rows // plan.extent[0]
    report.details["disk_bytes"] = size
    report.notes.append(f"It needs about {max(size / 1e6, 0.1):,.1f} MB of disk in the database.")
    if rehearsal.engine == store.db.engine:
        report.notes.append(
            f"Writing took {rehearsal.apply_seconds:.1f} s on the copy. A store in use takes somewhat longer."
        )
    else:
        report.notes.append(f"For the time that it takes, rehearse on {store.db.engine}: set `scratch`.")


def _json(value: object) -> str:
    return codec.encode(value).decode()


def _readiness(project: Project, plan: Plan, scope: Scope | None) -> list[str]:
    """Signs that the deployed code does not yet write, and so may not read, what the migration leads to."""
    chain = project.chain
    latest = {
        Kind.parse(kind): at
        for kind, at in plan.survey.latest.items()
        if chain.catalog.versions(kind.rpartition(".v")[0])
    }
    unseen, behind = set(), set()
    for kind, at in latest.items():
        steps = chain.steps_from(kind, scope) if chain.outcome(kind, scope) != "unchanged" else []
        targets = {it for step in steps for it in step.targets if chain.leaving.get(it) not in steps}
        unseen |= {it for it in targets if not any(it.family == seen.family and not seen < it for seen in latest)}
        if any(target in latest for target in targets) and all(
            at > latest.get(it, at) for it in targets if it in latest
        ):
            behind.add(kind)
    notes = [f"No stored event is {kind} yet" for kind in sorted(unseen)]
    notes += [f"{kind} is still being written" for kind in sorted(behind)]
    return [f"{note}: the deployed code may not be ready." for note in notes]
