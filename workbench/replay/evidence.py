"""Nothing checked is not a pass: finding replays that had no events, no schemas, or names that miss each other."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from difflib import SequenceMatcher

from workbench.errors import did_you_mean
from workbench.events import VERSION, Kind, family_of
from workbench.project import Project
from workbench.replay.loop import ReplayStats
from workbench.results.findings import Code, Fault, Findings
from workbench.schemas.catalog import Catalog
from workbench.stores.source import Selection, Source
from workbench.upcasting.chain import UNKNOWN_TYPE

NOTHING_CHECKED = Code(
    "nothing-checked",
    "There was nothing to judge: no event, no schema that matches one, or an oracle without rows.",
    "Check that the store, the schema folder's names and the oracle are the ones you mean.",
)


def missing_evidence(project: Project, source: Source, selection: Selection, stats: ReplayStats) -> Findings:
    """Find what makes a replay prove less than it seems to."""
    kinds = [Kind(type, version if project.catalog.versions(type) else 1) for type, version in stats.stored]
    unloadable = Findings(project.unloadable(kinds))
    if unloadable or stats.findings:
        return unloadable
    if not stats.counts["events_read"]:
        return Findings([_no_events(source, selection)])
    if fault := _no_schemas(project.catalog, stats, kinds) or only_text(project.catalog, stats.counts, kinds):
        return Findings([fault])
    if selection.partial or source.at_checkpoint:
        return _missing_streams(source, selection)

    stored = {kind.type for kind in kinds}
    return Findings([*_misspelt_folders(project, stored), *_misspelt_handlers(project, stored)])


def _no_events(source: Source, selection: Selection) -> Fault:
    where = "in the chosen streams of" if selection.partial else "in"
    when = " up to that moment" if source.at_checkpoint else ""
    return Fault(NOTHING_CHECKED, f"There are no events {where} {source.shown}{when}.")


def _no_schemas(catalog: Catalog, stats: ReplayStats, kinds: list[Kind]) -> Fault | None:
    if any(kind in catalog for kind in kinds):
        return None
    if catalog:
        return Fault(NOTHING_CHECKED, "No schema matches the type of any stored event.")
    if not stats.counts["events_handled"]:
        return Fault(NOTHING_CHECKED, "There is no schema, and no handler, for any stored event. Try `wb init`.")
    return None


def _missing_streams(source: Source, selection: Selection) -> Findings:
    findings = Findings()
    if selection.keys:  # then the store itself has named the streams
        return findings
    for stream_id in selection.streams:
        if not source.count(Selection(streams=(stream_id,))):
            findings.add(NOTHING_CHECKED, f"A chosen stream is not in {source.shown}.", stream_id=stream_id)
    return findings


def only_text(catalog: Catalog, counts: Counter[str], kinds: Iterable[Kind]) -> Fault | None:
    """Find a log whose payloads are all strings, such as base64 or XML, of which no schema says more than that."""
    documents = [catalog[kind].document for kind in kinds if kind in catalog]
    keywords = {keyword for document in documents if isinstance(document, dict) for keyword in document}
    looks_inside = not keywords.isdisjoint({"enum", "const", "pattern"})
    if 0 < counts["events_read"] == counts["payloads_only_text"] and not looks_inside:
        message = "Each payload is a string that holds no JSON object, as with XML or base64, so nothing is checked."
        return Fault(NOTHING_CHECKED, message)
    return None


def _arriving_types(project: Project, stored: Set[str]) -> list[str]:
    """List the types that are in the log, or that a step makes."""
    made = {kind.type for step in project.chain.steps for kind in step.targets}
    return sorted(made.union(stored))


def _misspelt_folders(project: Project, stored: Set[str]) -> Iterator[Fault]:
    """Find schemas that no event has, and that are named almost like a type without one. Others may be of new types."""
    arriving = _arriving_types(project, stored)
    without_schema = [type for type in arriving if not project.catalog.versions(type)]
    families = set(map(family_of, arriving))
    for kind, schema in project.catalog.items():
        if kind.family in families:
            continue
        for type in without_schema:
            if _letters(type) == _letters(kind.type):
                message = f"No event has the type {kind.type}, and {type} has no schema. Rename the schemas' folder."
                yield Fault(UNKNOWN_TYPE, message, schema.place)


def _misspelt_handlers(project: Project, stored: Set[str]) -> Iterator[Fault]:
    """Find handlers that no event would ever reach."""
    arriving = _arriving_types(project, stored)
    for projection in project.projections:
        unhandled = [type for type in arriving if type not in projection.handlers]
        for type, place in projection.places.items():
            is_unknown = type not in stored and not project.catalog.versions(type)
            if meant := _type_meant(type, unhandled, is_unknown):
                yield Fault(UNKNOWN_TYPE, f"{projection.name} handles {type}. Did you mean '{meant}'?", place)
            elif is_unknown and project.catalog:
                message = f"{projection.name} handles {type}, which has no schema or event."
                yield Fault(UNKNOWN_TYPE, message + did_you_mean(type, arriving), place)


def _type_meant(handled: str, unhandled: list[str], is_unknown: bool) -> str | None:
    for type in unhandled:
        if family_of(type) == family_of(handled) or (is_unknown and _one_slip_apart(handled, type)):
            return type
    return None


def _letters(type: str) -> str:
    return re.sub(r"[\W_]", "", type).casefold()


def _one_slip_apart(handled: str, other: str) -> bool:
    left = _letters(re.sub(rf"\.v{VERSION}$", "", handled))
    right = _letters(other)
    common = sum(block.size for block in SequenceMatcher(None, left, right).get_matching_blocks())
    return left == right or (common > 2 and max(len(left), len(right)) - common == 1)
