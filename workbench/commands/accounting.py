"""The parts of a report that every command over a whole log shares."""

from collections import Counter
from typing import Any

from workbench.config import ACCEPTED_FILE
from workbench.events import Kind
from workbench.project import Project
from workbench.replay.loop import ReplayStats
from workbench.results.findings import Findings, counted
from workbench.results.report import Section, Table, Verdict, joined
from workbench.runtime.accepted import Accepted
from workbench.stores.source import Selection, Source
from workbench.upcasting.chain import Chain, Scope

STANDARD_COUNTS = dict.fromkeys(("events_read", "events_changed", "streams", "states_compared", "states_different"), 0)
LEFT_OUT = "Rows left out as archived, deleted or not events: {:,}."
_NOTES = {
    "streams_set_aside": "Streams that stopped at a finding, and whose states were not compared: {:,}.",
    "keyed_incomplete": "Projections with keys of their own are incomplete, since some streams stopped at a finding.",
    "events_skipped": f"Events skipped as known to be bad, by {ACCEPTED_FILE}: {{:,}}.",
    "empty_splits": "Events that a split dropped by returning []: {:,}.",
    "events_left_out": LEFT_OUT,
    "events_backdated": "Events left out although their time is earlier, since they follow a later one: {:,}.",
    "events_without_version": "Events stored without a version, and read as their type's first: {:,}.",
}


def accounting(
    project: Project, source: Source, selection: Selection, stats: ReplayStats, scope: Scope | None = None
) -> Section:
    """Say what became of every stored event."""
    stored, unknown_rows = _count_by_kind(project, stats)
    rows: list[list[Any]] = [
        [str(kind), count, project.chain.outcome(kind, scope)] for kind, count in sorted(stored.items())
    ]
    rows += unknown_rows

    section = Section(counts=_counts(source, stats, rows))
    section.notes += _notes(source, section.counts)
    is_partial = selection.partial or source.at_checkpoint
    stale = _count_stale_accepted(project, stats)
    if stale and not is_partial and not stats.findings:
        section.counts["accepted_stale"] = stale
        section.notes.append(
            f"{ACCEPTED_FILE} lists {counted(stale, 'stale event')}, mended or gone. `wb accept` removes those."
        )

    calls = dict(sorted(stats.calls.items()))
    section.tables = [
        Table("Stored events", ["kind", "events", "outcome"], rows, is_detail=True),
        Table("Calls answered by stubs", ["stub", "calls"], list(map(list, calls.items())), is_detail=True),
    ]
    section.details = {"chain": _chain_details(project.chain, stored), "partial": is_partial}
    if calls:
        section.details["calls"] = calls
    return joined(section, defaults_taken(stats.defaults))


def _count_by_kind(project: Project, stats: ReplayStats) -> tuple[Counter[Kind], list[list[Any]]]:
    """Return the count of each kind whose type has a schema, and a row of the table for each other kind."""
    stored = Counter[Kind]()
    unknown_rows = []
    for (type, version), count in sorted(stats.stored.items(), key=str):
        if project.catalog.versions(type):
            stored[Kind(type, version)] += count
        else:
            unknown_rows.append([f"{type}.v{version}", count, "unchanged (no schema)"])
    return stored, unknown_rows


def _counts(source: Source, stats: ReplayStats, rows: list[list[Any]]) -> dict[str, int]:
    changed = dict.fromkeys(("upcast", "split", "merged", "dropped"), 0)
    for _, count, outcome in rows:
        if outcome in changed:
            changed[outcome] += count

    replayed = stats.counts + Counter(events_left_out=source.count_left_out())
    counts = STANDARD_COUNTS | dict(sorted(replayed.items()))
    counts["events_changed"] = sum(changed.values())
    counts["events_unchanged"] = stats.stored.total() - counts["events_changed"]
    return counts | {f"events_{outcome}": count for outcome, count in changed.items()}


def _notes(source: Source, counts: dict[str, int]) -> list[str]:
    notes = [note.format(counts[name]) for name, note in _NOTES.items() if counts.get(name)]
    if source.layout_set_aside:
        notes.append(f"{source.shown} was read as a copy, with the default layout, since [layout] does not fit it.")
    return notes


def _count_stale_accepted(project: Project, stats: ReplayStats) -> int:
    """Count the events that are accepted as bad, and that the replay has not had to skip."""
    return sum(entry.identity not in stats.skipped for entry in Accepted.read(project.config.root).events)


def _chain_details(chain: Chain, stored: Counter[Kind]) -> dict[str, Any]:
    kinds = [
        {"kind": str(kind), "stored": stored[kind], "current": kind not in chain.leaving} for kind in chain.catalog
    ]
    steps = [
        {"action": step.action, "sources": list(map(str, step.sources)), "targets": list(map(str, step.targets))}
        for step in chain.steps
    ]
    return {"kinds": kinds, "steps": steps}


def defaults_taken(defaults: Findings) -> Section:
    """Say how many events found no row in a lookup, and name some."""
    section = Section()
    rows = []
    for miss in defaults:
        section.warnings.append(f"{counted(miss.count, 'event')} found no row in {miss.message}, and took the default.")
        section.counts["events_without_row"] = section.counts.get("events_without_row", 0) + miss.count
        for example in miss.examples:
            rows.append([miss.message, example["stream_id"], example.get("position"), example.get("looked_up")])
    section.tables.append(Table("Events that found no row", ["lookup", "stream", "position", "looked up"], rows))
    return section


def extent(stats: ReplayStats) -> str:
    """Say how much was read, as in "12 events in 3 streams"."""
    return f"{counted(stats.counts['events_read'], 'event')} in {counted(stats.counts['streams'], 'stream')}"


def findings_in(findings: Findings, stats: ReplayStats) -> str:
    """Count the findings of a replay in a sentence."""
    total = sum(finding.count for finding in findings)
    causes = f" with {counted(len(findings), 'cause')}" if total > len(findings) else ""
    return f"{counted(total, 'finding')}{causes}. Replayed {extent(stats)}."


def partly(selection: Selection) -> str:
    """Return the sentence that ends a verdict on only some streams, or nothing."""
    return "Only part of the log was checked." if selection.partial else ""


def read_models_in_part(project: Project, selection: Selection, stats: ReplayStats) -> Verdict:
    """Say which SQL read models lacked the rows of the other streams."""
    names = ", ".join(projection.name for projection in project.projections if projection.table_names)
    if not names or not selection.partial:
        return Verdict()
    verdict = Verdict(f"The SQL of {names} was checked only in part, without the rows of other streams.")
    if excused := stats.counts["sql_crashes_excused"]:
        verdict.add(f"Handlers failed on {counted(excused, 'event')}, which only a whole `wb replay` can judge.")
    return verdict


def without_schema(project: Project, stats: ReplayStats) -> Verdict:
    """Say how many events were not validated, and which schema files nothing reads."""
    count = sum(count for (type, _), count in stats.stored.items() if not project.catalog.versions(type))
    return Verdict(f"{counted(count, 'event')} met no schema." if count else "", unread_schemas(project))


def unread_schemas(project: Project) -> str:
    """Return the sentence for schema files that nothing reads, or nothing."""
    files = project.catalog.unread
    more = f" and {counted(len(files) - 3, 'other schema file')}" if files[3:] else ""
    return f"Nothing reads {', '.join(files[:3])}{more}." if files else ""


def snapshots_left_out(stats: ReplayStats) -> str:
    """Return the sentence for snapshots that judged nothing, or nothing."""
    count = stats.counts["snapshots_of_another_shape"]
    return f"Not compared: {counted(count, 'snapshot')} of an unknown shape." if count else ""


def refused(findings: Findings, outcome: str) -> str:
    """Return the verdict of a command that findings have stopped."""
    return f"Refused, with {counted(len(findings), 'finding')}. {outcome}"
