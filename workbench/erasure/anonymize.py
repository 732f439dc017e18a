"""`wb copy --anonymize`: clean the events into a private file, copy that, and replay both stores."""

import os
import re
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import Row
from workbench.findings import Fault, Findings, counted, refuse
from workbench.json_values import codec
from workbench.json_values.diff import explain_diff
from workbench.migration.copying import Staging, copy
from workbench.privacy.anonymizer import Anonymizer
from workbench.privacy.ciphertext import require_no_ciphertext
from workbench.privacy.detect import content_of
from workbench.privacy.marks import Marks, marks_of
from workbench.privacy.redaction import Redactor
from workbench.project import Project
from workbench.replay.accepted import FILE, Accepted, event_digest
from workbench.replay.jobs import Job
from workbench.replay.loop import decoder_for
from workbench.replay.route import Parts, Route
from workbench.replay.showing import NOTHING_CHECKED
from workbench.replay.spool import Spool
from workbench.report import Report, Table
from workbench.stores.database import connect
from workbench.stores.destination import require_vacant
from workbench.stores.layout import Layout
from workbench.stores.opening import private_folder
from workbench.stores.scratch import require_disk
from workbench.stores.store import EVERYTHING, Store, View
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.progress import progress

SECRET_VARIABLE = "WB_ANONYMIZE_SECRET"
_SHORTEST_SECRET = 16
_SHORTEST_ID = 10_000  # a smaller number, such as an age, turns up in ids by chance


def anonymized_copy(
    project: Project,
    destination: str,
    *,
    upcast: bool = False,
    stream_ids: bool = False,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    refuse(project.faults())
    require_vacant(destination)
    marks, redactor, (secret, notes) = marks_of(project), Redactor(project), _secret()
    with project.open_store() as source, private_folder() as folder:
        if source.layout.encrypted:
            raise WorkbenchError("This store is encrypted, and a copy in the default layout would be in the clear.")
        require_disk(tempfile.gettempdir(), 2 * source.db.size(source.layout.table))
        original, cleaned = source.pin(), View(f"{folder}/cleaned.db", Layout())
        streams = {id for (id,) in source.db.each(f"SELECT DISTINCT {source.label()} FROM {source.table} e")}
        with closing(Anonymizer(marks, secret, redactor.safe_texts, streams)) as anonymizer:
            anonymizer.replaces_stream_ids = stream_ids or _ids_are_personal(project, source, marks, streams)
            if anonymizer.replaces_stream_ids and not stream_ids:
                notes.append("Stream ids were replaced too, since some of them hold personal data.")
            report = _clean(project, source, anonymizer, cleaned.location)
            if not report.ok:
                report.summary = f"Refused, with {counted(len(report.findings), 'finding')}. Nothing was written."
                return report
            # Steps run after the cleaning, so none can carry a real value past it.
            notes, report = report.notes + notes, copy(project, destination, upcast=upcast, view=cleaned)
            if report.ok:
                report.summary = report.summary.replace("Copied", "Anonymized and copied", 1)
                _compare(project, report, pool, [original, cleaned], anonymizer, redactor)
    report.notes += notes
    return report


def _secret() -> tuple[bytes, list[str]]:
    if not (secret := os.environ.get(SECRET_VARIABLE)):
        note = f"The secret was random, and is gone. For the same stand-ins next time, set {SECRET_VARIABLE}."
        return secrets.token_bytes(32), [note]
    if len(secret) < _SHORTEST_SECRET:
        raise WorkbenchError(f"{SECRET_VARIABLE} could be guessed. Use at least {_SHORTEST_SECRET} random characters.")
    return os.fsencode(secret), []


def _decrypted(project: Project, store: Store) -> Iterator[tuple[Row, Fault | None]]:
    """In the log's order. A row that cannot be decoded comes with no payload."""
    decoder = decoder_for(project, store)
    accepted = {entry.digest for entry in Accepted.read(project.config.root).events}
    for batch in store.batches(log_order=True):
        if not project.config.keys:
            require_no_ciphertext(batch)
        for raw in batch:
            if accepted and event_digest(raw) in accepted:  # once changed, it would no longer be known to be bad
                continue
            try:
                yield decoder(raw) if decoder else raw, None
            except (Fault, ValueError, RecursionError) as error:
                yield replace(raw, data=b"", metadata=None), error if isinstance(error, Fault) else None


def _ids_are_personal(project: Project, store: Store, marks: Marks, streams: set[str]) -> bool:
    """As when a stream is named after an e-mail address, or after a user name that its events mark."""
    if any(any(content_of(id)) for id in streams):
        return True
    unprefixed = {re.split("[-_/:]", id, maxsplit=1)[-1].casefold() for id in streams}
    for row, _ in _decrypted(project, store):
        with suppress(ValueError, RecursionError):
            for text in _personal_texts(marks, row):
                folded = text.casefold()
                if text in streams or (len(text) > 3 and (folded in unprefixed or folded in row.stream_id.casefold())):
                    return True
    return False


def _personal_texts(marks: Marks, row: Row) -> Iterator[str]:
    for spot in (*marks.personal(row), *marks.marked_later(row).values()):
        if isinstance(spot.value, dict):
            yield from (key for key in spot.value if key not in spot.field.names)
        elif not spot.field.members and (
            isinstance(spot.value, str) or (type(spot.value) is int and spot.value >= _SHORTEST_ID)
        ):
            yield str(spot.value)


def _clean(project: Project, source: Store, anonymizer: Anonymizer, file: str) -> Report:
    report, unreadable = Report("copy", ""), 0
    Path(file).touch()
    with connect(file, writable=True) as db:
        staging = Staging(source, db, renumber=False, further_columns=False)
        with db.transaction(), progress("Anonymizing", source.count()) as staging.advance:
            for row, fault in _decrypted(project, source):
                try:
                    if fault:
                        raise fault
                    clean = anonymizer.row(row)
                except Fault as found:
                    where: dict[str, Any] = {"stream_id": anonymizer.stream_id(row.stream_id), "position": row.position}
                    report.findings.add(found.code, found.message, found.place, **where)
                    if fault:
                        continue
                    break  # the search for a stand-in that does not exist is slow
                unreadable += clean.data == b"{}" and bool(codec.why_unreadable(row.data))
                staging.add(clean, [clean])
            staging.flush()
        db.run("CREATE INDEX by_stream ON events (stream_id, sequence)")
    if report.ok and not staging.count:
        report.findings.add(NOTHING_CHECKED, f"There are no events in {source.shown}.")
    left = {
        "Unreadable payloads, written as {}": unreadable,
        "Rows left out as archived, deleted or not events": source.count_left_out(),
        f"Events left out as known to be bad, by {FILE}": source.count() - staging.count if report.ok else 0,
    }
    report.notes += [f"{what}: {count:,}." for what, count in left.items() if count]
    columns = f", and the columns {', '.join(staging.left_out)}" if staging.left_out else ""
    report.notes += [f"Not copied: every other table{columns}."] if report.ok else []
    return report


def _compare(
    project: Project, report: Report, pool: PoolOptions, views: list[View], anonymizer: Anonymizer, redactor: Redactor
) -> None:
    keyed = {projection.name for projection in project.projections if projection.key}
    findings: list[Findings] = []
    with Spool(project) as spool, pool.start(project, seed=1) as workers:
        for side, label, view in zip(("ours", "theirs"), ("the original", "the copy"), views, strict=True):
            with view.open() as store:
                route = Route(workers, Job(view, states=None), Parts(store, EVERYTHING), bool(keyed))
            for job, result in route.results(f"Replaying {label}"):
                states = result.states
                if side == "ours" and not job.keyed:
                    states = [(name, anonymizer.stream_id(key), state) for name, key, state in states]
                spool.add(side, states)
            findings.append(route.tally.findings)
        fields, counts = Counter[tuple[str, str]](), Counter[str]()
        for projection in project.projections:
            for _, ours, theirs in spool.pairs(projection.name):
                paths = _differing(ours, theirs, redactor)
                counts.update(states_compared=ours is not None, states_different=ours is not None and bool(paths))
                fields.update((projection.name, path) for path in paths if ours is not None)
    report.counts |= {name: int(count) for name, count in counts.items()}
    known = {finding.code for finding in findings[0]}
    report.findings.extend(finding for finding in findings[1] if finding.code not in known)
    rows = [[*where, count] for where, count in sorted(fields.items())]
    report.details["fields_different"] = [dict(zip(("projection", "path", "states"), it, strict=True)) for it in rows]
    if rows:
        report.tables.append(Table("State fields that differ in the copy", ["projection", "field", "states"], rows))
    if counts["states_compared"]:
        report.summary += f" {counts['states_different']:,} of {counted(counts['states_compared'], 'state')} differ."
    if not report.ok:
        report.notes.append("Only the copy has these findings. Mark `false` what the code needs and is not personal.")
    if known:
        report.notes.append(f"The original has {counted(len(findings[0]), 'finding')} of its own: see `wb replay`.")


def _differing(ours: bytes | None, theirs: bytes | None, redactor: Redactor) -> set[str]:
    if ours is None or theirs is None:
        return {"(key)"}
    found = explain_diff(codec.decode(ours), codec.decode(theirs)) if ours != theirs else ()
    return {re.sub(r"\[\d+]", "[]", redactor.path(change.path)) or "(whole state)" for change in found}
