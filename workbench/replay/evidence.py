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
    kinds = [Kind(*it) if project.catalog.versions(it[0]) else Kind(it[0], 1) for it in stats.stored]
    findings = Findings(project.unloadable(kinds))
    if findings or stats.findings:
        return findings
    matched = any(kind in project.catalog for kind in kinds)
    if not stats.counts["events_read"]:
        where = "in the chosen streams of" if selection.partial else "in"
        when = " up to that moment" if source.at_checkpoint else ""
        findings.add(NOTHING_CHECKED, f"There are no events {where} {source.shown}{when}.")
    elif project.catalog and not matched:
        findings.add(NOTHING_CHECKED, "No schema matches the type of any stored event.")
    elif not matched and not stats.counts["events_handled"]:
        findings.add(NOTHING_CHECKED, "There is no schema, and no handler, for any stored event. Try `wb init`.")
    elif fault := only_text(project.catalog, stats.counts, kinds):
        findings.extend(Findings([fault]))
    elif not selection.partial and not source.at_checkpoint:
        return Findings(_misspelt_types(project, {kind.type for kind in kinds}))
    for stream_id in () if findings or selection.keys else selection.streams:
        if not source.count(Selection(streams=(stream_id,))):
            findings.add(NOTHING_CHECKED, f"A chosen stream is not in {source.shown}.", stream_id=stream_id)
    return findings


def only_text(catalog: Catalog, counts: Counter[str], kinds: Iterable[Kind]) -> Fault | None:
    """Find a log whose payloads are all strings, such as base64 or XML, of which no schema says more than that."""
    documents = [catalog[kind].document for kind in kinds if kind in catalog]
    looks_inside = any(isinstance(it, dict) and it.keys() & {"enum", "const", "pattern"} for it in documents)
    if 0 < counts["events_read"] == counts["payloads_only_text"] and not looks_inside:
        message = "Each payload is a string that holds no JSON object, as with XML or base64, so nothing is checked."
        return Fault(NOTHING_CHECKED, message)
    return None


def _misspelt_types(project: Project, stored: Set[str]) -> Iterator[Fault]:
    """`stored` has every type in the log. A schema that is named like no other may be that of a new type."""
    catalog = project.catalog
    arriving = sorted({*stored, *(kind.type for step in project.chain.steps for kind in step.targets)})
    unmatched = [type for type in arriving if not catalog.versions(type)]
    families = set(map(family_of, arriving))
    for kind, schema in catalog.items():
        for type in unmatched if kind.family not in families else ():
            if _letters(type) == _letters(kind.type):
                message = f"No event has the type {kind.type}, and {type} has no schema. Rename the schemas' folder."
                yield Fault(UNKNOWN_TYPE, message, schema.place)
    for projection in project.projections:
        for type, place in projection.places.items():
            unknown = type not in stored and not catalog.versions(type)
            meant = [
                other
                for other in arriving
                if other not in projection.handlers
                and (family_of(other) == family_of(type) or (unknown and _one_slip_apart(type, other)))
            ]
            if meant:
                yield Fault(UNKNOWN_TYPE, f"{projection.name} handles {type}. Did you mean '{meant[0]}'?", place)
            elif unknown and catalog:
                hint = did_you_mean(type, arriving)
                yield Fault(
                    UNKNOWN_TYPE, f"{projection.name} handles {type}, which has no schema or event.{hint}", place
                )


def _letters(type: str) -> str:
    return re.sub(r"[\W_]", "", type).casefold()


def _one_slip_apart(handled: str, other: str) -> bool:
    left, right = _letters(re.sub(rf"\.v{VERSION}$", "", handled)), _letters(other)
    common = sum(block.size for block in SequenceMatcher(None, left, right).get_matching_blocks())
    return left == right or (common > 2 and max(len(left), len(right)) - common == 1)
