"""`wb accept`: record today's bad events and differences as known."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.hidden_ids import personal_among
from workbench.commands.replay import replay_sections
from workbench.config import ACCEPTED_FILE
from workbench.errors import WorkbenchError
from workbench.events import alias_of
from workbench.findings import Findings, counted
from workbench.project import Project
from workbench.replay.observers import BadEvents
from workbench.replay.replay import Replayed, replayed
from workbench.replay.tasks import Replay
from workbench.report import Report, Section, Table
from workbench.runtime.accepted import ACCEPTABLE, Accepted, Entry
from workbench.stores.source import EVERYTHING, Selection
from workbench.workers.options import DEFAULT_POOL, PoolOptions


def accept(
    project: Project,
    reason: str,
    selection: Selection = EVERYTHING,
    *,
    pool: PoolOptions = DEFAULT_POOL,
    against: Path | None = None,
) -> Report:
    """Record every bad event and difference that a replay finds now, and remove stale entries."""
    if not reason.strip():
        raise WorkbenchError("--reason must not be empty.")
    root = project.config.root
    before = accepted = Accepted.read(root)
    how, bad = Replay(observers=(BadEvents,)), list[Entry]()
    while True:  # skipping a bad event lets the rest of its stream run, which may show more
        bad.clear()
        with replayed(project, selection, pool, how, against, lambda it: bad.extend(it.of(BadEvents))) as done:
            known = {entry.identity for entry in accepted.events}
            events = {it.identity: replace(it, reason=reason) for it in bad if it.identity not in known}
            if not events:
                differences, sections = list(_unaccepted(done, reason)), replay_sections(project, selection, done)
                break
        accepted = _hidden(project, replace(accepted, events=[*accepted.events, *events.values()]))
        accepted.write(root)
    acceptable = {code.name for code in ACCEPTABLE} | {entry.code for entry in differences}
    remaining = Findings.join(finding for finding in done.findings if finding.code not in acceptable or bad)
    stale = set(done.oracles.stale)
    whole = not selection.partial and not remaining
    after = Accepted(
        events=[entry for entry in accepted.events if entry.identity in done.stats.skipped or not whole],
        differences=[entry for entry in accepted.differences if entry not in stale] + differences,
    )
    before, after = (_hidden(project, it) for it in (before, after))
    if after != Accepted.read(root) or accepted != before:
        after.write(root)
    old, new = ({*it.events, *it.differences} for it in (before, after))
    added = Counter((entry.code, entry.about) for entry in new - old)
    summary = f"Accepted {counted(added.total(), 'finding')}." if added else "Nothing to accept."
    summary += f" Stale entries removed: {len(old - new):,}." if old - new else ""
    counts = sections[0].counts | sections[1].counts | {"accepted": added.total(), "removed": len(old - new)}
    table = Table(
        "Newly accepted", ["finding", "about", "count"], [[*key, count] for key, count in sorted(added.items())]
    )
    notes = [f"Review {ACCEPTED_FILE} and commit it."] if old != new else []
    notes += ["The findings above cannot be accepted."] if remaining else []
    return Report.of("accept", summary, Section(counts=counts, findings=remaining, tables=[table], notes=notes))


def _hidden(project: Project, accepted: Accepted) -> Accepted:
    """The file is committed, so it names a stream whose id is personal by its alias."""
    ids = {it.stream_id for it in (*accepted.events, *accepted.differences) if it.stream_id}
    hidden = personal_among(project, {it for it in ids if not it.startswith("personal-")})
    events, differences = (
        [
            replace(it, stream_id=alias_of(it.stream_id)) if it.stream_id and it.stream_id in hidden else it
            for it in entries
        ]
        for entries in (accepted.events, accepted.differences)
    )
    return Accepted(events=events, differences=differences)


def _unaccepted(done: Replayed, reason: str) -> Iterator[Entry]:
    for each in done.check.differences():
        if each.digest not in done.oracles.accepted:
            fields = tuple(filter(None, (done.examples.redactor.path(it.path) for it in each.fields)))
            stream_id = None if each.projection in done.check.keyed else each.key
            yield Entry(each.code.name, each.digest, each.projection, stream_id, fields, reason)
