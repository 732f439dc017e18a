"""What a migration would change, for the report of `wb migrate`."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from workbench.events import Kind
from workbench.json_values import codec
from workbench.migration.dependants import Triggers, Write
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.upcasting import Upcasting
from workbench.privacy.redaction import Redactor
from workbench.replay.reader import Reader
from workbench.results.findings import Code, Fault, counted
from workbench.results.report import Section, Table
from workbench.results.shown import Shown
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.registry import dialect_for
from workbench.upcasting.chain import Chain, Scope
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

_SAMPLES_ALWAYS_SHOWN = 4
AHEAD_OF_READERS = Code(
    "ahead-of-readers",
    "An Alembic revision would write a version that the application has never written, and so may not read.",
    "Deploy the new code first, and run the revision later. If that is done, set `readers_deployed=True` in it.",
)


def preview(rehearsal: Rehearsal, dry_run: bool) -> Section:
    """Say which streams are renumbered, and what else a user must know before the real run."""
    store = rehearsal.store
    plan = rehearsal.plan
    renumbered = sa.select(plan.changes.c.stream).where(plan.changes.c.parts != 1).distinct()
    count = plan.db.count(renumbered.subquery()) if plan.renumbers else 0
    first = plan.db.all(renumbered.order_by(plan.changes.c.stream).limit(1000)) if count else []
    streams = [stream for (stream,) in first]

    notes = list(_on_renumbering(store)) if plan.renumbers else []
    warnings = []
    if dry_run and count:
        some = ", ".join(streams[:3]) + (", ..." if count > 3 else "")
        warnings.append(f"This renumbers {counted(count, 'stream')} ({some}). Stop all writers, then pass --offline.")
    elif dry_run and plan.renumbers:
        warnings.append("This renumbers events. Stop all writers, then pass --offline.")
    elif dry_run:
        notes.append("This does not need --offline: the application can go on appending.")
    details = {"needs_offline": plan.renumbers, "streams_renumbered": streams}
    return Section(counts={"streams_renumbered": count}, warnings=warnings, notes=notes, details=details)


def _on_renumbering(store: Source) -> Iterator[str]:
    suspended = Triggers.of(store, Write.to_events(store, renumbers=True), renumbers=True).suspended
    names = ", ".join(dict.fromkeys(trigger.name for trigger in suspended if "INSERT" in trigger.events))
    if names:
        yield f"Renumbered rows are not new events, so these insert triggers do not see them: {names}."
    if store.db.hides_foreign_keys:
        yield "Foreign keys from databases that this role cannot see were not checked. Mend those from --map."


def forecast(rehearsal: Rehearsal) -> Section:
    """Show samples of a dry run, and the disk space and time that the real run needs."""
    store = rehearsal.store
    # The originals, the new content beside them, and the table's own second version of each row until it is reused.
    size = 3 * store.db.size(store.layout.table) * rehearsal.plan.rows // rehearsal.plan.extent[0]
    notes = [f"It needs about {max(size / 1e6, 0.1):,.1f} MB of disk in the database."]
    scratch = rehearsal.project.config.scratch
    if scratch and dialect_for(scratch) is type(store.db):
        seconds = rehearsal.outcome.writing_seconds
        notes.append(f"Writing took {seconds:.1f} s on the copy. A store in use takes somewhat longer.")
    elif "://" in store.db.location:
        notes.append(f"For the time that it takes, rehearse on {store.db.engine}: set `scratch`.")
    samples = list(_samples(rehearsal))
    table = Table("Samples", ["stream", "before", "after"], samples, is_detail=len(samples) > _SAMPLES_ALWAYS_SHOWN)
    if table.is_detail:
        notes.append(f"--verbose shows {len(samples):,} events before and after, which cover each step.")
    return Section(tables=[table], notes=notes, details={"disk_bytes": size})


def _samples(rehearsal: Rehearsal) -> Iterator[list[str]]:
    """Yield each step's covering set, and one event of each kind that changes with no step's code."""
    project = rehearsal.project
    covering = rehearsal.outcome.judgement.covering
    steps = [step for step in project.chain.steps if step.name in covering]
    redactor = Redactor(project, rehearsal.rewrite.show_values, Reader(project, rehearsal.store).rows_of)
    for step in steps:
        for candidate in covering[step.name].chosen():
            yield _sample(step, candidate.hop, redactor)
    covered = {str(kind) for step in steps for kind in step.sources}
    for kind, (stream_id, before, after) in sorted(rehearsal.outcome.facts.samples.items()):
        if kind not in covered:
            yield [stream_id, _event(kind, before), "\n".join(_event(*new) for new in after)]


def _sample(step: Step, hop: Hop, redactor: Redactor) -> list[str]:
    sources = zip(step.sources, hop.given, strict=True)
    before = [replace(hop.row, type=kind.type, version=kind.version, data=text) for kind, text in sources]
    redactor = redactor.knowing([hop.row, *before, *hop.rows], complete=False)
    old = [_event(row.kind, redactor.payload(row)) for row in before]
    new = [_event(row.kind, redactor.payload(row, before)) for row in hop.rows]
    return [hop.row.stream_id, "\n".join(old), "\n".join(new)]


def _event(kind: str, payload: Shown) -> str:
    return f"{kind} {codec.encode(payload).decode()}"


def ahead_of_readers(rehearsal: Rehearsal) -> Iterator[Fault]:
    """Refuse to write a kind that no stored event has yet, since the running code may not read it."""
    for kind in sorted(_deployment_signs(rehearsal).unseen):
        yield Fault(AHEAD_OF_READERS, f"No stored event is a {kind} yet, so the deployed code may not read it.")


def readiness(rehearsal: Rehearsal) -> Section:
    """Warn where the deployed code does not seem ready for a migration."""
    unseen, behind = _deployment_signs(rehearsal)
    signs = []
    if unseen:
        signs.append(f"The application has not written {', '.join(map(str, sorted(unseen)))} yet.")
    if behind:
        signs.append(f"The application still writes {', '.join(map(str, sorted(behind)))}.")
    advice = "Migrate only once the deployed code reads the new versions."
    return Section(warnings=[" ".join([*signs, advice])] if signs else [])


class _DeploymentSigns(NamedTuple):
    """What the log shows of the code that is deployed."""

    unseen: set[Kind]  # new kinds that were never written
    behind: set[Kind]  # old kinds that were written after their new ones


def _deployment_signs(rehearsal: Rehearsal) -> _DeploymentSigns:
    chain = rehearsal.project.chain
    census = rehearsal.touched.census
    signs = _DeploymentSigns(set(), set())
    if not census or not isinstance(rehearsal.rewrite, Upcasting):
        return signs

    latest = {Kind(*kind): position for kind, position in census.latest.items() if chain.catalog.versions(kind[0])}
    for kind, position in latest.items():
        targets = _final_targets(chain, kind, rehearsal.rewrite.scope)
        signs.unseen.update(_never_written(targets, latest))
        written = [latest[target] for target in targets if target in latest]
        if written and position > max(written):
            signs.behind.add(kind)
    return signs


def _final_targets(chain: Chain, kind: Kind, scope: Scope | None) -> set[Kind]:
    """Return the kinds that a migration would write in place of a stored one."""
    if chain.outcome(kind, scope) == "unchanged":
        return set()
    steps = chain.steps_from(kind, scope)
    return {target for step in steps for target in step.targets if chain.leaving.get(target) not in steps}


def _never_written(targets: set[Kind], stored: Collection[Kind]) -> Iterator[Kind]:
    """Yield the targets of which neither that version nor a later one is stored."""
    for target in targets:
        if not any(target.family == seen.family and not seen < target for seen in stored):
            yield target
