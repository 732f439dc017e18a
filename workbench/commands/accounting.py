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
from workbench.upcasting.chain import Scope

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
    chain, stored, rows = project.chain, Counter[Kind](), list[list[Any]]()
    for (type, version), count in sorted(stats.stored.items(), key=str):
        if project.catalog.versions(type):
            stored[Kind(type, version)] += count
        else:
            rows.append([f"{type}.v{version}", count, "unchanged (no schema)"])
    rows = [[str(kind), count, chain.outcome(kind, scope)] for kind, count in sorted(stored.items())] + rows
    changed = {it: sum(row[1] for row in rows if row[2] == it) for it in ("upcast", "split", "merged", "dropped")}
    counts = STANDARD_COUNTS | dict(sorted((stats.counts + Counter(events_left_out=source.count_left_out())).items()))
    counts |= {
        "events_changed": sum(changed.values()),
        "events_unchanged": stats.stored.total() - sum(changed.values()),
    }
    counts |= {f"events_{outcome}": count for outcome, count in changed.items()}
    notes = [note.format(counts[name]) for name, note in _NOTES.items() if counts.get(name)]
    if source.layout_set_aside:
        notes.append(f"{source.shown} was read as a copy, with the default layout, since [layout] does not fit it.")
    stale = [it for it in Accepted.read(project.config.root).events if it.identity not in stats.skipped]
    if stale and not selection.partial and not source.at_checkpoint and not stats.findings:
        counts["accepted_stale"] = len(stale)
        notes.append(
            f"{ACCEPTED_FILE} lists {counted(len(stale), 'stale event')}, mended or gone. `wb accept` removes those."
        )
    kinds = [{"kind": str(it), "stored": stored[it], "current": it not in chain.leaving} for it in chain.catalog]
    steps = [
        {"action": it.action, "sources": list(map(str, it.sources)), "targets": list(map(str, it.targets))}
        for it in chain.steps
    ]
    calls = dict(sorted(stats.calls.items()))
    tables = [
        Table("Stored events", ["kind", "events", "outcome"], rows, is_detail=True),
        Table("Calls answered by stubs", ["stub", "calls"], list(map(list, calls.items())), is_detail=True),
    ]
    details = {"chain": {"kinds": kinds, "steps": steps}, "partial": selection.partial or source.at_checkpoint}
    if calls:
        details["calls"] = calls
    return joined(Section(counts=counts, tables=tables, notes=notes, details=details), defaults_taken(stats.defaults))


def defaults_taken(defaults: Findings) -> Section:
    """Say how many events found no row in a lookup, and name some."""
    section = Section()
    rows = []
    for each in defaults:
        section.warnings.append(f"{counted(each.count, 'event')} found no row in {each.message}, and took the default.")
        section.counts["events_without_row"] = section.counts.get("events_without_row", 0) + each.count
        for example in each.examples:
            rows.append([each.message, example["stream_id"], example.get("position"), example.get("looked_up")])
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
