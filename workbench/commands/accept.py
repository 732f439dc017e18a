"""`wb accept`: record today's bad events and differences as known."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.hidden_ids import personal_among
from workbench.commands.replay import replay_sections
from workbench.config import ACCEPTED_FILE
from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.privacy.aliases import keyed_by_times
from workbench.privacy.marks import marks_of
from workbench.privacy.origins import ORDINARY, Origin
from workbench.project import Project
from workbench.replay.differences import MISSING_IN_REPLAY, Difference
from workbench.replay.observers import BadEvents
from workbench.replay.replay import Replayed, replayed
from workbench.replay.tasks import Replay, Result
from workbench.results.findings import Findings, counted
from workbench.results.report import Report, Section, Table, Verdict
from workbench.runtime.accepted import ACCEPTABLE, Accepted, AcceptedEntry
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
    on_file = Accepted.read(root)
    before = replace(on_file, events=_without_personal_ids(project, on_file.events))
    accepted = before
    bad: list[AcceptedEntry] = []

    def note_bad_events(result: Result) -> None:
        bad.extend(result.of(BadEvents))

    while True:  # skipping a bad event lets the rest of its stream run, which may show more
        bad.clear()
        with replayed(project, selection, pool, Replay(observers=(BadEvents,)), against, note_bad_events) as done:
            new = _not_yet_accepted(bad, accepted, reason)
            if not new:
                differences, exposed = _differences(project, done, accepted.differences, reason)
                read, said = replay_sections(project, selection, done)
                break
        accepted = replace(accepted, events=[*accepted.events, *_without_personal_ids(project, new)])
        accepted.write(root)

    remaining = _remaining_findings(done, differences, has_bad_events=bool(bad))
    is_whole = not selection.partial and not remaining
    after = _without_stale(accepted, done, exposed, is_whole)
    after = replace(after, differences=after.differences + differences)
    is_changed = _entries(after) != _entries(on_file)
    if is_changed or accepted != before:
        after.write(root)
    return _report(before, after, Section(counts=read.counts | said.counts, findings=remaining), is_changed)


def _not_yet_accepted(bad: list[AcceptedEntry], accepted: Accepted, reason: str) -> list[AcceptedEntry]:
    known = {entry.identity for entry in accepted.events}
    new = {entry.identity: replace(entry, reason=reason) for entry in bad if entry.identity not in known}
    return list(new.values())


def _remaining_findings(done: Replayed, differences: list[AcceptedEntry], has_bad_events: bool) -> Findings:
    """Return the findings that no entry answers. If events are still bad though accepted, that is all findings."""
    acceptable = {code.name for code in ACCEPTABLE} | {entry.code for entry in differences}
    return Findings.join(finding for finding in done.findings if finding.code not in acceptable or has_bad_events)


def _without_stale(accepted: Accepted, done: Replayed, replaced: list[AcceptedEntry], is_whole: bool) -> Accepted:
    """Only a replay that `is_whole` can show that an accepted event is mended or gone."""
    gone = {*done.oracles.stale, *replaced}
    return Accepted(
        events=[entry for entry in accepted.events if entry.identity in done.stats.skipped or not is_whole],
        differences=[entry for entry in accepted.differences if entry not in gone],
    )


def _entries(accepted: Accepted) -> set[AcceptedEntry]:
    return {*accepted.events, *accepted.differences}


def _report(before: Accepted, after: Accepted, section: Section, is_changed: bool) -> Report:
    added = Counter((entry.code, entry.about) for entry in _entries(after) - _entries(before))
    removed = len(_entries(before) - _entries(after))
    verdict = Verdict(f"Accepted {counted(added.total(), 'finding')}." if added else "Nothing to accept.")
    if removed:
        verdict.add(f"Stale entries removed: {removed:,}.")

    section.counts |= {"accepted": added.total(), "removed": removed}
    rows = [[code, about, count] for (code, about), count in sorted(added.items())]
    section.tables.append(Table("Newly accepted", ["finding", "about", "count"], rows))
    if is_changed:
        section.notes.append(f"Review {ACCEPTED_FILE} and commit it.")
    if section.findings:
        section.notes.append("The findings above cannot be accepted.")
    return Report.of("accept", verdict, section)


def _without_personal_ids(project: Project, events: list[AcceptedEntry]) -> list[AcceptedEntry]:
    """The file is committed, so it does not name a stream whose id is personal. The digest finds the event."""
    ids = {entry.stream_id for entry in events if entry.stream_id}
    personal = personal_among(project, ids) if ids else set()
    return [
        replace(entry, stream_id=None) if entry.stream_id in personal or entry.has_former_alias else entry
        for entry in events
    ]


def _differences(
    project: Project, done: Replayed, known: list[AcceptedEntry], reason: str
) -> tuple[list[AcceptedEntry], list[AcceptedEntry]]:
    """Return the entries to add, and the known ones that they replace, since those give an id away."""
    exposed = {entry.digest: entry for entry in known if entry.has_former_alias}
    found = [
        difference
        for difference in done.check.differences()
        if difference.digest not in done.oracles.accepted or difference.digest in exposed
    ]
    streams = {difference.key for difference in found if difference.projection not in done.check.keyed}
    personal_ids = personal_among(project, streams) if streams else set()

    entries = []
    for difference, origin in _with_origins(project, done, found):
        former = exposed.get(difference.digest)
        entry = _entry(done, difference, origin, difference.key in personal_ids)
        entries.append(replace(entry, reason=former.reason if former else reason))
    return entries, [exposed[difference.digest] for difference in found if difference.digest in exposed]


def _with_origins(project: Project, done: Replayed, found: list[Difference]) -> Iterator[tuple[Difference, Origin]]:
    """One experiment serves all the differences of a projection."""
    if not marks_of(project).any_personal:
        yield from ((difference, ORDINARY) for difference in found)
        return
    for name in sorted({difference.projection for difference in found}):
        own = [difference for difference in found if difference.projection == name]
        if name in done.check.keyed:
            origin = done.examples.producer.origins(name).of(name)
            yield from ((difference, origin) for difference in own)
        else:
            origins = done.examples.producer.origins(name, [difference.key for difference in own])
            yield from ((difference, origins.of(name, difference.key)) for difference in own)


def _entry(done: Replayed, difference: Difference, origin: Origin, has_personal_id: bool) -> AcceptedEntry:
    """A plain digest of a personal value could be undone by trying values, so such a digest is keyed."""
    paths = (done.examples.redactor.path(field.path, origin) for field in difference.fields)
    is_keyed = difference.projection in done.check.keyed
    entry = AcceptedEntry(
        code=difference.code.name,
        digest=difference.digest,
        about=difference.projection,
        stream_id=None if is_keyed or has_personal_id else difference.key,
        fields=tuple(filter(None, paths)),
    )
    is_only_in_production = difference.code == MISSING_IN_REPLAY and done.examples.redactor.may_be_personal
    if origin.all_ordinary and not (origin.personal or has_personal_id or is_only_in_production):
        return entry
    if not is_keyed:
        digests = keyed_by_times(_lasting_events(done, difference.key), entry.digest)
        if digests:
            return replace(entry, digest=digests[-1], keyed_by="time")
    key = done.examples.store_key
    return replace(entry, digest=key.digest(entry.digest), keyed_by=key.streams)


def _lasting_events(done: Replayed, stream_id: str) -> Iterator[Row]:
    """Yield a stream's events, without those that a migration would drop or merge."""
    project = done.examples.redactor.project
    for row in done.examples.rows_of(stream_id):
        if all(project.chain.outcome(kind) in ("unchanged", "upcast") for kind in marks_of(project).kinds(row)):
            yield row
