"""Anonymizing a whole store, and finding how the copy's states differ from the original's."""

import os
import re
import secrets
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from workbench.erasure.survey import survey
from workbench.errors import WorkbenchError
from workbench.findings import Fault, Findings
from workbench.json_values import codec
from workbench.json_values.aligned_diff import explain_diff
from workbench.migration.staging import Staging
from workbench.privacy.anonymizer import Anonymizer
from workbench.privacy.marks import marks_of
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.reader import Reader, StoredEvent
from workbench.replay.comparison import Comparison, Side
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.observers import States
from workbench.replay.route import Route
from workbench.replay.tasks import Replay
from workbench.runtime.accepted import Accepted, event_digest
from workbench.stores.source import EVERYTHING, StoreRef
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.workers.options import PoolOptions
from workbench.workers.progress import progress

SECRET_VARIABLE = "WB_ANONYMIZE_SECRET"
_SHORTEST_SECRET = 16


def read_secret() -> bytes:
    """Return the user's secret for pseudonyms, which is empty if there is none."""
    if 0 < len(secret := os.environ.get(SECRET_VARIABLE, "")) < _SHORTEST_SECRET:
        raise WorkbenchError(f"{SECRET_VARIABLE} could be guessed. Use at least {_SHORTEST_SECRET} random characters.")
    return os.fsencode(secret)


def make_anonymizer(reader: Reader, secret: bytes, stream_ids: bool) -> Anonymizer:
    """Return an anonymizer for a store. It replaces stream ids if that is asked for, or if some are personal."""
    project, found = reader.project, survey(reader, _events(reader, log_order=False))
    anonymizer = Anonymizer(marks_of(project), secret or secrets.token_bytes(32), Redactor(project).own_texts, found)
    anonymizer.replaces_stream_ids |= stream_ids
    return anonymizer


def _events(reader: Reader, log_order: bool = True) -> Iterator[StoredEvent]:
    """Leave out accepted events: once changed, they would no longer be known to be bad."""
    accepted = {entry.digest for entry in Accepted.read(reader.project.config.root).events}
    return (it for it in reader.events(log_order=log_order) if not accepted or event_digest(it.raw) not in accepted)


def anonymize_into(staging: Staging, reader: Reader, anonymizer: Anonymizer) -> tuple[Findings, int]:
    """Stage each event anonymized. Returns the findings, and how many payloads were unreadable."""
    findings, unreadable = Findings(), 0
    with staging.db.transaction(), progress("Anonymizing", reader.source.count()) as advance:
        for stored in _events(reader):
            row = replace(stored.row, version=stored.at_rest.version)  # so that the marks of all that fit count
            try:
                if stored.fault and stored.fault.code is not UNREADABLE_PAYLOAD:
                    raise stored.fault
                clean = anonymizer.row(row, stored.row.kind)
            except Fault as fault:
                stream_id = anonymizer.stream_id(row.stream_id)
                findings.add(fault.code, fault.message, fault.place, stream_id=stream_id, position=row.position)
                if stored.fault:
                    continue
                break  # the search for a pseudonym that does not exist is slow
            unreadable += clean.data == b"{}" and bool(codec.why_unreadable(row.data))
            staging.add(clean, replace(clean, version=stored.row.version) if stored.fitting else clean)
            advance(1)
        staging.flush()
        staging.db.create_index("by_stream", staging.table.c.stream_id, staging.table.c.sequence)
    if not findings and not staging.count:
        findings.add(NOTHING_CHECKED, f"There are no events in {reader.source.shown}.")
    return findings, unreadable


def compare_with_copy(
    project: Project, pool: PoolOptions, original: StoreRef, copy: StoreRef, anonymizer: Anonymizer
) -> tuple[Counter[str], Counter[tuple[str, str]], Findings, Findings]:
    """Replay both stores. Returns counts of states, the fields that differ by projection, and each one's findings."""
    keyed, findings = any(projection.key for projection in project.projections), []
    sides: list[tuple[Side, str, StoreRef]] = [("left", "the original", original), ("right", "the copy", copy)]
    with Comparison(project) as comparison, pool.start(project, seed=1) as workers:
        for side, label, store in sides:
            with store.open() as source:
                route = Route(workers, source, EVERYTHING, Replay(observers=(States,)), keyed=keyed)
                for task, result in route.results(f"Replaying {label}"):
                    rekey = anonymizer.stream_id if side == "left" and not task.partition.log_order else str
                    comparison.add(side, (state._replace(key=rekey(state.key)) for state in result.of(States)))
            findings.append(route.stats.findings)
        counts, fields, redactor = Counter[str](), Counter[tuple[str, str]](), Redactor(project)
        for name in comparison.projections():
            for _, ours, theirs in comparison.pairs(name):
                if ours is not None:
                    paths = _differing(ours, theirs, redactor)
                    counts.update(states_compared=1, states_different=int(bool(paths)))
                    fields.update((name, path) for path in paths)
    return counts, fields, *findings  # type: ignore[return-value]


def _differing(ours: bytes, theirs: bytes | None, redactor: Redactor) -> set[str]:
    if theirs is None:
        return {"(key)"}
    found = explain_diff(codec.decode(ours), codec.decode(theirs)) if ours != theirs else ()
    return {re.sub(r"\[\d+]", "[]", redactor.path(pair.path)) or "(whole state)" for pair in found}
