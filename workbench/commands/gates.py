"""The one list of gates. `verify` and every command that writes take their rehearsal through all of them."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from workbench.checks.lock.file import read_lock
from workbench.checks.repeatability.other_processes import SURROUNDINGS, on_stored_inputs
from workbench.commands.accounting import accounting, extent, findings_in, read_models_in_part, without_schema
from workbench.commands.preview import ahead_of_readers
from workbench.commands.witnesses import ask_witnesses, judged_samples
from workbench.events import Kind
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.rewrite import Outcome
from workbench.migration.upcasting import Upcasting
from workbench.replay.evidence import missing_evidence
from workbench.replay.loop import ReplayStats
from workbench.results.findings import Code, Findings, counted
from workbench.results.report import Section, joined
from workbench.stores.source import EVERYTHING, Selection
from workbench.workers.pool import Workers

HELD_BACK = Code(
    "held-back",
    "The rewrite would store what `writes` or `[not_yet_written]` holds back, so a running release may not read it.",
    "Remove the entry once the older release is gone. Until then, `wb migrate --only TYPE` takes other types.",
)


class Asked(NamedTuple):
    """What the user has said beyond the project."""

    base: str | None = None  # old code that must give the same states
    readers_deployed: bool = True  # whether all running code reads the new versions
    production: bool = True  # whether to ask the oracles. They may lag behind events that have only just arrived


def judge(rehearsal: Rehearsal, asked: Asked) -> Section:
    """Report a rehearsal. If that has no findings, take it through each gate."""
    rehearsed = _what_was_rehearsed(rehearsal) if rehearsal.rewrite.keeps_states else Section()
    rehearsed.findings = Findings.join(rehearsal.outcome.findings, _missing_evidence(rehearsal))
    if rehearsed.findings:
        return rehearsed
    return joined(rehearsed, *(gate(rehearsal, asked) for gate in GATES))


def _whole_log(rehearsal: Rehearsal) -> tuple[Selection, ReplayStats]:
    """Return what the rewrite is about, with the kinds that it holds, also in the streams that were not replayed."""
    census = rehearsal.touched.census
    stats = rehearsal.outcome.stats
    if census:
        return EVERYTHING, replace(stats, stored=census.stored)
    return rehearsal.touched.selection, stats


def _missing_evidence(rehearsal: Rehearsal) -> Findings:
    if not rehearsal.rewrite.keeps_states or rehearsal.outcome.findings:
        return Findings()
    selection, stats = _whole_log(rehearsal)
    if not rehearsal.touched.partitions:  # nothing was replayed, but the store is not empty for that
        stats = replace(stats, counts=stats.counts + Counter(events_read=stats.stored.total()))
    return missing_evidence(rehearsal.project, rehearsal.store, selection, stats)


def _what_was_rehearsed(rehearsal: Rehearsal) -> Section:
    rewrite = rehearsal.rewrite
    assert isinstance(rewrite, Upcasting)
    outcome = rehearsal.outcome
    selection, stats = _whole_log(rehearsal)
    # Accepted events in the streams that were not replayed must not be called stale.
    replayed = rehearsal.touched.selection if rehearsal.touched.partitions else Selection(percent=0)
    section = accounting(rehearsal.project, rehearsal.store, replayed, stats, rewrite.scope)
    section.details["partial"] = selection.partial
    if rewrite.down:
        section.tables = []
        section.counts["events_changed"] = outcome.counts["rows_planned"]

    months = sorted(outcome.facts.months.items())
    section.details["timeline"] = [{"month": month, "kind": kind, "count": n} for (month, kind), n in months if month]
    if "events_after" in outcome.counts:
        section.counts["states_compared"] = stats.counts["states"]
        for name in ("states_different", "streams_different", "events_after"):
            section.counts[name] = outcome.counts[name]
    if rehearsal.touched.partitions:
        section.verdict.add(_on_the_routes(outcome))
        section.verdict.add(read_models_in_part(rehearsal.project, rewrite.whole_log, outcome.stats))
    untouched = stats.stored.total() - outcome.stats.stored.total() - outcome.stats.counts["events_skipped"]
    if untouched > 0:
        section.counts["events_not_replayed"] = untouched
        section.verdict.add(_on_untouched_streams(untouched, any_touched=bool(rehearsal.touched.partitions)))
    return section


def _on_the_routes(outcome: Outcome) -> str:
    stats = outcome.stats
    streams = outcome.counts["streams_different"]
    states = outcome.counts["states_different"]
    if not outcome.findings:
        compared = f" and {counted(stats.counts['states'], 'state')}" if stats.counts["states"] else ""
        return f"Both routes agree on {extent(stats)}{compared}."
    if not streams and not states:
        return findings_in(outcome.findings, stats)
    return f"The routes differ in {counted(streams, 'stream')} and {counted(states, 'state')}, over {extent(stats)}."


def _on_untouched_streams(events: int, any_touched: bool) -> str:
    if any_touched:
        return f"The other streams, with {counted(events, 'event')}, hold nothing to rewrite and were not rehearsed."
    return f"None of {counted(events, 'event')} has a kind to rewrite, so no stream was replayed."


def _models_match_their_schemas(rehearsal: Rehearsal, asked: Asked) -> Section:
    project = rehearsal.project
    if not project.models:
        return Section()
    from workbench.checks.models import model_faults  # which is slow to import

    return Section(findings=Findings(model_faults(project, read_lock(project.config.root))))


def _no_version_is_held_back(rehearsal: Rehearsal, asked: Asked) -> Section:
    project = rehearsal.project
    section = Section()
    if not rehearsal.rewrite.writes:
        return section
    written = {Kind(*kind) for kind in rehearsal.outcome.facts.written if project.catalog.versions(kind[0])}
    for held in map(Kind.parse, project.config.writes):
        later = {target for step in project.chain.steps_from(held) for target in step.targets}
        for kind in sorted(written & later):
            section.findings.add(HELD_BACK, f"Events would be stored as {kind}, and `writes` names {held}.")
    return section


def _no_promise_is_broken(rehearsal: Rehearsal, asked: Asked) -> Section:
    section = Section()
    if not rehearsal.rewrite.writes or not rehearsal.project.config.not_yet_written:
        return section
    from workbench.checks.deploy.promises import checked_promise  # which is slow to import

    checked_promise(rehearsal.project)
    for entry in sorted(rehearsal.outcome.facts.too_early):
        section.findings.add(HELD_BACK, f"The rewrite would store {entry}, which [not_yet_written] names.")
    return section


def _readers_are_deployed(rehearsal: Rehearsal, asked: Asked) -> Section:
    return Section() if asked.readers_deployed else Section(findings=Findings(ahead_of_readers(rehearsal)))


def _witnesses_agree(rehearsal: Rehearsal, asked: Asked) -> Section:
    """Production, the base, examples, inverses and the lock; the rules on values; and the marks on personal data."""
    return ask_witnesses(rehearsal, asked.base, asked.production)


def _steps_are_repeatable(rehearsal: Rehearsal, asked: Asked) -> Section:
    """The rehearsal cannot always run a stream backwards, so a new process gets some of its events that way."""
    if not (samples := judged_samples(rehearsal)):
        return Section()
    count = 0 if rehearsal.pool.workers == 0 else 1
    with Workers(rehearsal.project, count, SURROUNDINGS[0].environment) as fresh:
        return Section(findings=on_stored_inputs(rehearsal.pools.second, fresh, samples))


def _events_have_schemas(rehearsal: Rehearsal, asked: Asked) -> Section:
    return Section(verdict=without_schema(rehearsal.project, rehearsal.outcome.stats))


GATES: tuple[Callable[[Rehearsal, Asked], Section], ...] = (
    _models_match_their_schemas,
    _no_version_is_held_back,
    _no_promise_is_broken,
    _readers_are_deployed,
    _witnesses_agree,
    _steps_are_repeatable,
    _events_have_schemas,
)
