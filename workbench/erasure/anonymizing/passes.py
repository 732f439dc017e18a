"""The passes over a log: replay and survey the original, stage an anonymized copy, and replay the copy."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from workbench.erasure.anonymizing.advice import FailedStreams
from workbench.erasure.anonymizing.anonymizer import Anonymizer
from workbench.erasure.anonymizing.evidence import LogEvidence, Surveyor
from workbench.erasure.anonymizing.fields import LogFields
from workbench.erasure.anonymizing.moves import MoveFinder
from workbench.erasure.anonymizing.rows import events_to_copy, with_stored_version
from workbench.erasure.anonymizing.survey import Survey, known_of
from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.migration.staging import Staging
from workbench.migration.whole_log import has_keyed_projections
from workbench.privacy.marks import marks_of
from workbench.privacy.redaction import Redactor
from workbench.replay.comparison import Comparison
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.observers import States
from workbench.replay.reader import Reader, StoredEvent, in_batches
from workbench.replay.route import WORKER_DIED, Route, require_all_read
from workbench.replay.tasks import Replay, Result
from workbench.results.findings import Fault, Findings, Refusal
from workbench.stores.source import EVERYTHING, Source
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.workers.pool import Workers
from workbench.workers.progress import progress

SECRET_VARIABLE = "WB_ANONYMIZE_SECRET"
_SHORTEST_SECRET = 16


def read_secret() -> bytes:
    """Return the user's secret for pseudonyms, which is empty if there is none."""
    secret = os.environ.get(SECRET_VARIABLE, "")
    if 0 < len(secret) < _SHORTEST_SECRET:
        raise WorkbenchError(f"{SECRET_VARIABLE} could be guessed. Use at least {_SHORTEST_SECRET} random characters.")
    return os.fsencode(secret)


class PassOutcome(NamedTuple):
    """What a replay has read, and what went wrong."""

    events: int
    findings: Findings
    failed_streams: dict[str, str]  # with the cause of each


def _route(workers: Workers, source: Source) -> Route:
    keyed = has_keyed_projections(workers.project)
    return Route(workers, source, EVERYTHING, Replay(observers=(States, FailedStreams)), keyed=keyed)


def _failed_streams(result: Result) -> dict[str, str]:
    """No observer hears of a fault in a final state, but its finding names some streams."""
    named = {
        example["stream_id"]: finding.message
        for finding in result.stats.findings
        for example in finding.examples
        if "stream_id" in example
    }
    return named | result.of(FailedStreams)


def survey_original(reader: Reader, workers: Workers, comparison: Comparison) -> tuple[Survey, PassOutcome]:
    """Replay and survey the store. Its states become the left side of the comparison."""
    marks = marks_of(reader.project)
    with reader.source.db.snapshot():
        reader.source.pin()
        total = reader.source.count()
    known = known_of(reader.project, reader.source)
    route = _route(workers, reader.source)
    surveyor = partial(Surveyor, known=known)
    route.tasks = [task.observed_by(*task.replay.observers, surveyor) for task in route.tasks]

    evidence = LogEvidence()
    failed: dict[str, str] = {}
    for task, result in route.results("Surveying"):
        comparison.add("left", result.of(States))
        failed |= _failed_streams(result)
        if not task.partition.log_order:
            evidence.add(result.of(Surveyor))
    # Without the evidence of every event, a personal field could be taken for a harmless one.
    if deaths := Findings.join(finding for finding in route.stats.findings if finding.code == WORKER_DIED.name):
        raise Refusal(deaths)
    require_all_read(route.stats, EVERYTHING, total)

    moved = set(MoveFinder(reader, LogFields(marks, known.own_texts)).moved_fields(evidence))
    return Survey(marks, known, evidence, moved), PassOutcome(total, route.stats.findings, failed)


def stage_anonymized(reader: Reader, anonymizer: Anonymizer, staging: Staging, surveyed: int) -> Findings:
    """Stage each of the surveyed events anonymized. Returns what keeps the copy from being made."""
    source = reader.source
    findings = Findings()
    with source.db.snapshot(), staging.db.transaction(), progress("Anonymizing", surveyed) as advance:
        if source.count() != surveyed:
            raise WorkbenchError(f"{source.shown} has changed since it was surveyed. Run again, or on a copy.")
        try:
            for batch in in_batches(_decrypted(reader, anonymizer, findings), lambda stored: stored.row):
                rows = anonymizer.rows(list(map(with_stored_version, batch)))
                for stored, row in zip(batch, rows, strict=True):
                    staging.add(row, replace(row, version=stored.row.version) if stored.fitting else row)
                advance(len(batch))
        except Fault as fault:
            findings.add(fault.code, fault.message, fault.place)
        staging.flush()
    if not findings and not staging.count:
        findings.add(NOTHING_CHECKED, f"There are no events in {source.shown}.")
    return findings


def _decrypted(reader: Reader, anonymizer: Anonymizer, findings: Findings) -> Iterator[StoredEvent]:
    for stored in events_to_copy(reader, EVERYTHING):
        fault = stored.fault
        if fault and fault.code is not UNREADABLE_PAYLOAD:
            stream_id = anonymizer.stream_id(stored.row.stream_id)
            findings.add(fault.code, fault.message, fault.place, stream_id=stream_id, position=stored.row.position)
        else:
            yield stored


def replay_copy(copy: Source, workers: Workers, comparison: Comparison, original_ids: dict[str, str]) -> PassOutcome:
    """Replay the staged copy. Its states become the right side, and its streams go by their `original_ids`."""
    route = _route(workers, copy)
    failed: dict[str, str] = {}
    for task, result in route.results("Replaying the copy"):
        states = result.of(States)
        if original_ids and not task.partition.log_order:
            states = [state._replace(key=original_ids.get(state.key, state.key)) for state in states]
        comparison.add("right", states)
        failed |= {original_ids.get(stream, stream): cause for stream, cause in _failed_streams(result).items()}
    return PassOutcome(route.total, route.stats.findings, failed)


class StateDifferences(NamedTuple):
    """How the copy's states differ from the original's."""

    compared: int
    different: int
    fields: Counter[tuple[str, str]]  # how many states, by projection and path


def state_differences(comparison: Comparison, redactor: Redactor) -> StateDifferences:
    """Hold each state of the original against the copy's."""
    compared = 0
    different = 0
    fields = Counter[tuple[str, str]]()
    for name in comparison.projections():
        for _, original, copy in comparison.pairs(name):
            if original is None:
                continue
            paths = _differing(original, copy, redactor)
            compared += 1
            different += bool(paths)
            fields.update((name, path) for path in paths)
    return StateDifferences(compared, different, fields)


def _differing(original: bytes, copy: bytes | None, redactor: Redactor) -> set[str]:
    if copy is None:
        return {"(key)"}
    if original == copy:
        return set()
    found = explain_diff(codec.decode(original), codec.decode(copy))
    return {re.sub(r"\[\d+]", "[]", redactor.path(pair.path)) or "(whole state)" for pair in found}
