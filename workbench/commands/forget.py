"""`wb forget`: destroy a subject's keys, if that is all that stands between them and being forgotten."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from workbench.erasure.residual_data import ResidualData, files_hold
from workbench.errors import WorkbenchError
from workbench.findings import Code, counted, refuse
from workbench.json_values import codec
from workbench.migration.history import Author
from workbench.privacy.keys import KeyStore
from workbench.project import Project
from workbench.report import Report, Table
from workbench.stores.sql.dialects.registry import connect

UNKNOWN_SUBJECT = Code(
    "unknown-subject",
    "The key store has never held a key for this subject, so there is nothing to destroy.",
    "Check the spelling. A subject is a stream's id, or the value of the property that `x-personal` names.",
)


def forget(project: Project, subject: str, confirm: Callable[[str], None], *, dry_run: bool = False) -> Report:
    """Search the store for what would outlive a subject's keys, and destroy them if there is nothing."""
    if codec.first_non_json(subject):
        raise WorkbenchError("SUBJECT is not valid UTF-8.")
    refuse(project.catalog.faults)  # a broken schema has no marks
    keys = KeyStore(project.config)
    # A migration that is under way could write the subject's values again, under a new key.
    with project.open_store() as store, nullcontext() if dry_run or store.log_file else store.db.rewrite_lock():
        search = ResidualData(project, store, subject).search()
        counts, findings = {"events_changed": 0, **search.counts}, search.findings
        if not findings:
            keys.require()
            if not keys.of(subject):
                findings.add(UNKNOWN_SUBJECT, f"{keys.shown} has no key for this subject.")
        if findings:
            return Report("forget", f"Refused: {subject} is not forgotten. No key was destroyed.", counts, findings)
        live = sum(bool(key.secret) for key in keys.of(subject))
        extent = f"{counted(search.counts['values'], 'value')} in {counted(search.counts['events'], 'event')}"
        if dry_run:
            return Report(
                "forget", f"Would destroy {counted(live, 'key')} of {subject}, leaving {extent} unreadable.", counts
            )
        if live:
            confirm(f"Destroy {counted(live, 'key')} of {subject} for good, leaving {extent} unreadable?")
        when = keys.destroy(subject)
        files = [] if store.log_file else store.db.files()
    try:
        if keys.file:
            _erase_deleted(keys.file)
        # Snapshots that were deleted for this may have held anything. A second run no longer knows the values.
        if files and (store.layout.snapshots or not live or files_hold(files, search.needles)):
            _erase_deleted(files[0])
    except WorkbenchError as error:
        error.add_note("The keys are deleted, but deleted content may linger in the files. Run `wb forget` again.")
        raise
    receipt = {
        "subject": subject,
        "keys": [key.id for key in keys.of(subject)],
        "destroyed_at": when,
        "operator": Author.here(project.config.root, "").operator,
        "key_store": keys.shown,
        "store": store.shown,
    }
    rows = [[name.replace("_", " "), it if isinstance(it, str) else "\n".join(it)] for name, it in receipt.items()]
    servers = "" if files and keys.file else ", a server's write-ahead log, replicas and rows not yet vacuumed"
    notes = [f"Not erased: the subject's id, unmarked fields, read models, copies, backups{servers}."]
    if files_hold(files, search.needles):
        notes.insert(
            0, f"{files[0].name} still holds some of the same texts: in another table, or in other subjects' events."
        )
    done = f"Destroyed {counted(live, 'key')} of {subject}" if live else f"{subject} has no key left"
    summary, tables = f"{done}: {extent} can no longer be read.", [Table("Receipt", ["", ""], rows)]
    return Report("forget", summary, counts | {"keys_destroyed": live}, findings, tables, notes, {"receipt": receipt})


def _erase_deleted(file: Path) -> None:
    with connect(str(file), writable=True) as db:
        db.erase_deleted(rebuild=True)
