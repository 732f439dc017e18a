"""What a migration would change, for the report of `wb migrate`."""

from collections.abc import Iterator

from workbench.events import Kind
from workbench.findings import Code, Fault, counted
from workbench.json_values import codec
from workbench.migration.plan import Plan
from workbench.migration.preflight import insert_triggers
from workbench.migration.rehearsal import Rehearsal
from workbench.project import Project
from workbench.report import Section, Table
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.upcasting.chain import Scope

AHEAD_OF_READERS = Code(
    "ahead-of-readers",
    "An Alembic revision would write a version that the application has never written, and so may not read.",
    "Deploy the new code first, and run the revision later. If that is done, set `readers_deployed=True` in it.",
)


def preview(project: Project, store: Source, plan: Plan, scope: Scope | None, dry_run: bool) -> Section:
    """Say which streams are renumbered, and whether the deployed code seems ready."""
    renumbered = sa.select(plan.changes.c.stream).where(plan.changes.c.parts != 1).distinct()
    count = plan.db.count(renumbered.subquery())
    streams = [stream for (stream,) in plan.db.all(renumbered.order_by(plan.changes.c.stream).limit(1000))]
    notes = _readiness(project, plan, scope)
    if plan.renumbers and (triggers := ", ".join(it.name for it in insert_triggers(store))):
        notes.append(f"Renumbered rows are not new events, so these insert triggers do not see them: {triggers}.")
    if plan.renumbers and store.db.hides_foreign_keys:
        notes.append("Foreign keys from databases that this role cannot see were not checked. Mend those from --map.")
    if dry_run and plan.renumbers:
        some = ", ".join(streams[:3]) + (", ..." if count > 3 else "")
        notes.append(
            f"This migration renumbers {counted(count, 'stream')} ({some}). Stop all writers, then pass --offline."
        )
    elif dry_run:
        notes.append("This migration does not need --offline: the application can go on appending.")
    details = {"needs_offline": plan.renumbers, "streams_renumbered": streams}
    return Section(counts={"streams_renumbered": count}, notes=notes, details=details)


def forecast(store: Source, rehearsal: Rehearsal) -> Section:
    """Show samples of a dry run, and the disk space and time that the real run needs."""
    plan = rehearsal.plan
    rows = [
        [stream_id, _event(kind, before), "\n".join(_event(*each) for each in after)]
        for kind, (stream_id, before, after) in sorted(plan.facts.samples.items())
    ]
    # The originals, the new content beside them, and the table's own second version of each row until it is reused.
    size = 3 * store.db.size(store.layout.table) * plan.rows // plan.extent[0]
    notes = [f"It needs about {max(size / 1e6, 0.1):,.1f} MB of disk in the database."]
    if rehearsal.engine == store.db.engine:
        notes.append(
            f"Writing took {rehearsal.outcome.writing_seconds:.1f} s on the copy. A store in use takes somewhat longer."
        )
    else:
        notes.append(f"For the time that it takes, rehearse on {store.db.engine}: set `scratch`.")
    return Section(
        tables=[Table("Samples", ["stream", "before", "after"], rows)], notes=notes, details={"disk_bytes": size}
    )


def _event(kind: str, payload: object) -> str:
    return f"{kind} {codec.encode(payload).decode()}"


def ahead_of_readers(project: Project, plan: Plan, scope: Scope | None) -> Iterator[Fault]:
    """Refuse to write a kind that no stored event has yet, since the running code may not read it."""
    for kind in sorted(_signs(project, plan, scope)[0]):
        yield Fault(AHEAD_OF_READERS, f"No stored event is a {kind} yet, so the deployed code may not read it.")


def _readiness(project: Project, plan: Plan, scope: Scope | None) -> list[str]:
    unseen, behind = _signs(project, plan, scope)
    notes = [f"The application has not written {kind} yet" for kind in sorted(unseen)]
    notes += [f"{kind} is still being written" for kind in sorted(behind)]
    return [f"{note}: the deployed code may not be ready." for note in notes]


def _signs(project: Project, plan: Plan, scope: Scope | None) -> tuple[set[Kind], set[Kind]]:
    """Return the new kinds that were never written, and the old ones that were written after their new ones."""
    chain = project.chain
    latest = {
        Kind.parse(it): at for it, at in plan.facts.latest.items() if chain.catalog.versions(it.rpartition(".v")[0])
    }
    unseen, behind = set(), set()
    for kind, at in latest.items():
        steps = chain.steps_from(kind, scope) if chain.outcome(kind, scope) != "unchanged" else []
        targets = {it for step in steps for it in step.targets if chain.leaving.get(it) not in steps}
        unseen |= {it for it in targets if not any(it.family == seen.family and not seen < it for seen in latest)}
        if (written := [latest[it] for it in targets if it in latest]) and at > max(written):
            behind.add(kind)
    return unseen, behind
