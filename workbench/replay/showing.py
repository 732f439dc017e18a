"""Turning what a replay found into parts of a report."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from workbench.events import Kind
from workbench.findings import Code, Findings, counted
from workbench.json_values.diff import FieldDiff
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.replay.accepted import FILE, Accepted
from workbench.replay.loop import ReplayStats, decoder_for, readable_rows
from workbench.replay.spelling import misspelt_types
from workbench.report import Report, Table
from workbench.stores.store import Selection, Store
from workbench.upcasting.chain import Scope

NOTHING_CHECKED = Code(
    "nothing-checked",
    "There was nothing to judge: no event, no schema that matches one, or an oracle without rows.",
    "Check that the store, the schema folder's names and the oracle are the ones you mean.",
)
STANDARD_COUNTS = ("events_read", "events_changed", "streams", "states_compared", "states_different")
FIELDS_SHOWN = 8
LEFT_OUT = "Rows left out as archived, deleted or not events: {:,}."


class ExampleBuilder:
    """Makes examples of differences, with what is private hidden."""

    def __init__(self, project: Project, store: Store, show_values: bool) -> None:
        self.store, self.redactor = store, Redactor(project, show_values)
        self.decoder = decoder_for(project, store)

    def about(self, key: str, keyed: bool) -> Redactor:
        if keyed or not self.store.count(Selection(streams=(key,))):
            return self.redactor.knowing([], complete=False)
        return self.redactor.knowing(readable_rows(self.store, self.decoder, key))

    def example(
        self, key: str, keyed: bool, found: Sequence[FieldDiff], sides: Sequence[str], **where: Any
    ) -> dict[str, Any]:
        redactor = self.about(key, keyed)
        example = {"key": redactor.value(key)} if keyed else {"stream_id": key}
        shown = [
            {"path": redactor.path(it.path), **dict(zip(("left", "right"), redactor.pair(*it[1:]), strict=True))}
            for it in found[:FIELDS_SHOWN]
        ]
        fields = {"path": shown[0]["path"], "sides": list(sides), "differences": shown} if shown else {}
        return {**example, **where, **fields}


def start_report(
    command: str, project: Project, store: Store, selection: Selection, tally: ReplayStats, scope: Scope | None = None
) -> Report:
    """The counts, the accounting and the notes of any run over a store. The caller adds the summary."""
    report = Report(command, "", dict.fromkeys(STANDARD_COUNTS, 0))
    report.counts |= {name: count for name, count in sorted(tally.counts.items()) if count}
    report.findings.extend(tally.findings)
    chain, outcomes, rows, unknown = project.chain, Counter[str](), [], []
    stored: Counter[Kind] = Counter()
    for (type, version), count in sorted(tally.stored.items(), key=lambda item: str(item[0])):
        if project.catalog.versions(type):
            stored[Kind(type, version)] += count
        else:
            unknown.append([f"{type}.v{version}", count, "unchanged (no schema)"])
            outcomes["unchanged"] += count
    for kind, count in sorted(stored.items()):
        outcomes[outcome := chain.outcome(kind, scope)] += count
        rows.append([str(kind), count, outcome])
    schemaless = [Kind(type, 1) for type, _ in tally.stored if not project.catalog.versions(type)]
    report.findings.extend(Findings(project.unloadable([*stored, *schemaless])))
    report.counts["events_changed"] = outcomes.total() - outcomes["unchanged"]
    report.counts |= {f"events_{it}": outcomes[it] for it in ("unchanged", "upcast", "split", "merged", "dropped")}
    if rows or unknown:
        report.tables.append(Table("Stored events", ["kind", "events", "outcome"], rows + unknown))
    report.details["chain"] = {
        "kinds": [{"kind": str(it), "stored": stored[it], "current": it not in chain.leaving} for it in chain.catalog],
        "steps": [
            {"action": it.action, "sources": list(map(str, it.sources)), "targets": list(map(str, it.targets))}
            for it in chain.steps
        ],
    }
    report.details["partial"] = selection.partial
    if tally.calls:
        report.tables.append(
            Table("Calls that were not made", ["stub", "calls"], [[*it] for it in sorted(tally.calls.items())])
        )
        report.details["calls"] = dict(sorted(tally.calls.items()))
    if left_out := store.count_left_out():
        report.counts["events_left_out"] = left_out
    _require_evidence(report, project, store, selection, bool(stored))
    if report.ok and not selection.partial:
        report.findings.extend(Findings(misspelt_types(project, {type for type, _ in tally.stored})))
    report.notes += _notes(project, report.counts, tally, selection)
    return report


def _require_evidence(report: Report, project: Project, store: Store, selection: Selection, matched: bool) -> None:
    if report.findings:
        return
    if not report.counts["events_read"]:
        where = "in the chosen streams of" if selection.partial else "in"
        report.findings.add(NOTHING_CHECKED, f"There are no events {where} {store.shown}.")
    elif project.catalog and not matched:
        report.findings.add(NOTHING_CHECKED, "No schema matches the type of any stored event.")
    elif not matched and not report.counts.get("events_handled"):
        report.findings.add(NOTHING_CHECKED, "There is no schema, and no handler, for any stored event. Try `wb init`.")
    for stream_id in selection.streams if not report.findings else ():
        if not store.count(Selection(streams=(stream_id,))):
            report.findings.add(NOTHING_CHECKED, f"A chosen stream is not in {store.shown}.", stream_id=stream_id)


def _notes(project: Project, counts: dict[str, int], tally: ReplayStats, selection: Selection) -> list[str]:
    notes = {
        "streams_set_aside": "Streams set aside after a finding: {:,}. Their states were not judged.",
        "keyed_incomplete": "Projections with keys of their own are incomplete, since streams were set aside.",
        "events_skipped": f"Events skipped as known to be bad, by {FILE}: {{:,}}.",
        "events_left_out": LEFT_OUT,
        "events_without_version": "Events stored without a version, and read as their type's first: {:,}.",
        "snapshots_of_another_shape": "Snapshots not compared, as they have an old or unreadable shape: {:,}.",
    }
    found = [note.format(counts[name]) for name, note in notes.items() if counts.get(name)]
    stale = [it for it in Accepted.read(project.config.root).events if it.identity not in tally.skipped]
    if stale and not selection.partial and not tally.findings:
        counts["accepted_stale"] = len(stale)
        found.append(f"{FILE} lists {counted(len(stale), 'stale event')}, mended or gone. `wb accept` removes those.")
    return found


def verdict(report: Report, sentence: str | None = None) -> str:
    """A summary, with `{log}` standing for what was read. Without a sentence, it counts the findings."""
    counts, total = report.counts, sum(finding.count for finding in report.findings)
    causes = f", from {counted(len(report.findings), 'cause')}," if total > len(report.findings) else ""
    log = f"{counted(counts['events_read'], 'event')} in {counted(counts['streams'], 'stream')}"
    partial = " This verdict is partial: it is not about the whole log." if report.details.get("partial") else ""
    return (sentence or f"{counted(total, 'finding')}{causes} in {{log}}.").replace("{log}", log) + partial
