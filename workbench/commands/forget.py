"""`wb forget`: destroy a subject's keys, if that is all that stands between them and being forgotten."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from workbench.erasure.other_tables import Elsewhere
from workbench.erasure.replay_afterwards import breaks_afterwards
from workbench.erasure.residual_data import ResidualData, files_hold
from workbench.erasure.subject_values import SubjectValues
from workbench.errors import WorkbenchError
from workbench.findings import Code, counted, refuse
from workbench.json_values import codec
from workbench.migration.history import Author
from workbench.privacy.keys import KeyStore, NewKeys
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.report import Report, Section, Table
from workbench.stores.sql.dialects.registry import connect
from workbench.workers.options import DEFAULT_POOL, PoolOptions

UNKNOWN_SUBJECT = Code(
    "unknown-subject",
    "The key store has never held a key for this subject, so there is nothing to destroy.",
    "Check the spelling. A subject is a stream's id, or the value of the property that `x-personal` names.",
)


def forget(
    project: Project,
    subject: str,
    confirm: Callable[[str], None],
    *,
    purpose: str | None = None,
    excepted: Sequence[str] = (),
    dry_run: bool = False,
    pool: PoolOptions = DEFAULT_POOL,
) -> Report:
    """Search the store for what would outlive a subject's keys, and destroy them if there is nothing."""
    if codec.first_non_json(subject):
        raise WorkbenchError("SUBJECT is not valid UTF-8.")
    refuse(project.faults())  # a broken schema has no marks, and a broken chain cannot be replayed
    if purpose is not None:
        marks_of(project).require_purpose(purpose)
    keys, whose = KeyStore(project.config), subject + (f" for {purpose}" if purpose else "")
    # A migration that is under way could write the subject's values again, under a new key.
    with project.open_store() as store, nullcontext() if dry_run or store.log_file else store.db.rewrite_lock():
        own = keys.of(subject, purpose)
        live = [key for key in own if key.secret]
        afterwards = NewKeys(destroyed=frozenset(key.id for key in live))
        values = SubjectValues(project, store, subject, purpose, afterwards).learn(pool)
        search = ResidualData(values, excepted)
        elsewhere, findings = search.search(), values.findings
        if not findings:
            keys.require()
            if not own:
                findings.add(
                    UNKNOWN_SUBJECT, f"{keys.shown} has no key for this subject{' and purpose' * bool(purpose)}."
                )
            elif live:
                findings.extend(breaks_afterwards(values, store, afterwards, pool))
        section = Section(
            counts={"events_changed": 0, **values.counts}, findings=findings, details={"stream_id": subject}
        )
        if findings:
            return Report.of("forget", f"Refused: {whose} is not forgotten. No key was destroyed.", section)
        extent = f"{counted(values.counts['values'], 'value')} in {counted(values.counts['events'], 'event')}"
        caveat, left = _left(elsewhere, search.kept)
        if len(live) < len(own):
            caveat += " Values whose keys were destroyed earlier were not searched for. See that receipt for them."
        doing = f"{counted(len(live), 'key')} of {whose}"
        if dry_run:
            return Report.of("forget", f"Would destroy {doing}, leaving {extent} unreadable.{caveat}", section, left)
        if live:
            confirm(f"{caveat} Destroy {doing} for good, leaving {extent} unreadable?".lstrip())
        when = keys.destroy(own)
        files = [] if store.log_file else store.db.files()
    # Snapshots that were deleted for this may have held anything. A second run no longer knows the values.
    if files and (store.layout.snapshots or not live or files_hold(files, values.values)):
        _erase_deleted(files[0])
    receipt = {
        "subject": subject,
        **({"purpose": purpose} if purpose else {}),
        "keys": [key.id for key in live or own],
        "destroyed_at": when,
        "operator": Author.here(project.config.root, "").operator,
        "key_store": keys.shown,
        "store": store.shown,
    } | {name: it for name, it in left.details.items() if it}
    rows = [[name.replace("_", " "), it if isinstance(it, str) else "\n".join(it)] for name, it in receipt.items()]
    servers = "" if files and keys.file else ", a server's write-ahead log, replicas and rows not yet vacuumed"
    section.notes.append(f"Not searched or erased: the subject's id, other databases, copies, backups{servers}.")
    section.tables.append(Table("Receipt", ["", ""], rows))
    section.counts["keys_destroyed"], section.details["receipt"] = len(live), receipt
    summary = f"Destroyed {doing}: {extent} can no longer be read.{caveat}"
    if not live:
        summary = f"{whose} has no key left. Their values are no longer known, so nothing was searched for them."
    return Report.of("forget", summary, section)


def _left(elsewhere: Elsewhere, kept: set[str]) -> tuple[str, Section]:
    """Say what still holds the values, in sentences with a leading space and in a section."""
    places = [f"{table}.{column} ({counted(rows, 'row')})" for (table, column), rows in sorted(elsewhere.rows.items())]
    details = {"not_erased": places + sorted(kept), "not_searched": elsewhere.unreadable}
    sentences = {
        "not_erased": " Not erased, and still holding their values: {}.",
        "not_searched": " Could not be searched: {}.",
    }
    return "".join(sentences[name].format(", ".join(it)) for name, it in details.items() if it), Section(
        details=details
    )


def _erase_deleted(file: Path) -> None:
    try:
        with connect(str(file), writable=True) as db:
            db.erase_deleted(rebuild=True)
    except WorkbenchError as error:
        error.add_note("The keys are deleted, but deleted content may linger in the files. Run `wb forget` again.")
        raise
