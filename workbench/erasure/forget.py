"""`wb forget`: destroy a subject's keys, if that is all that stands between them and being forgotten."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from workbench.erasure.residual_data import Traces
from workbench.errors import WorkbenchError
from workbench.findings import Code, counted, refuse
from workbench.json_values import codec
from workbench.migration.history import Author
from workbench.migration.scrub import files_hold, scrub
from workbench.privacy.keys import KeyStore
from workbench.project import Project
from workbench.report import Report, Table
from workbench.stores.database import connect

UNKNOWN_SUBJECT = Code(
    "unknown-subject",
    "The key store has never held a key for this subject, so there is nothing to destroy.",
    "Check the spelling. A subject is a stream's id, or the value of the property that `x-personal` names.",
)


def forget(project: Project, subject: str, confirm: Callable[[str], None], *, dry_run: bool = False) -> Report:
    if codec.first_non_json(subject):
        raise WorkbenchError("SUBJECT is not valid UTF-8.")
    refuse(project.catalog.faults)  # a broken schema has no marks
    keys = KeyStore(project.config)
    # A migration that is under way could write the subject's values again, under a new key.
    with project.open_store() as store, nullcontext() if dry_run or store.log_file else store.db.only_rewriter():
        traces = Traces(project, store, subject).search()
        report = Report("forget", "", {"events_changed": 0, **traces.counts}, traces.findings)
        if report.ok:
            keys.require()
            if not keys.of(subject):
                report.findings.add(UNKNOWN_SUBJECT, f"{keys.shown} has no key for this subject.")
        if not report.ok:
            report.summary = f"Refused: {subject} is not forgotten. No key was destroyed."
            return report
        live = [key.id for key in keys.of(subject) if key.secret]
        extent = f"{counted(traces.counts['values'], 'value')} in {counted(traces.counts['events'], 'event')}"
        if dry_run:
            report.summary = f"Would destroy {counted(len(live), 'key')} of {subject}, leaving {extent} unreadable."
            return report
        if live:
            confirm(f"Destroy {counted(len(live), 'key')} of {subject} for good, leaving {extent} unreadable?")
        when = keys.destroy(subject)
        file = store.db.location if store.db.engine == "SQLite" and not store.log_file else None
    try:
        if keys.file:
            _scrub(str(keys.file))
        # Snapshots that were deleted for this may have held anything. A second run no longer knows the values.
        if file and (store.layout.snapshots or not live or files_hold(file, traces.needles)):
            _scrub(file)
    except WorkbenchError as error:
        error.add_note("The keys are deleted, but deleted content may linger in the files. Run `wb forget` again.")
        raise
    report.counts["keys_destroyed"] = len(live)
    done = f"Destroyed {counted(len(live), 'key')} of {subject}" if live else f"{subject} has no key left"
    report.summary = f"{done}: {extent} can no longer be read."
    receipt = {"subject": subject, "keys": [key.id for key in keys.of(subject)], "destroyed_at": when}
    receipt |= {
        "operator": Author.here(project.config.root, "").operator,
        "key_store": keys.shown,
        "store": store.shown,
    }
    report.details["receipt"] = receipt
    rows = [[name.replace("_", " "), it if isinstance(it, str) else "\n".join(it)] for name, it in receipt.items()]
    report.tables.append(Table("Receipt", ["", ""], rows))
    if file and files_hold(file, traces.needles):
        report.notes.append(
            f"{Path(file).name} still holds some of the same texts: in another table, or in other subjects' events."
        )
    servers = "" if file and keys.file else ", a server's write-ahead log, replicas and rows not yet vacuumed"
    report.notes.append(f"Beyond its reach: the subject's id, unmarked fields, read models, copies, backups{servers}.")
    return report


def _scrub(file: str) -> None:
    with connect(file, writable=True) as db:
        scrub(db)
