"""`wb prune`: delete the original rows that migrations saved. It goes by the tables that are there."""

import re
from collections.abc import Callable
from typing import NamedTuple

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.findings import counted
from workbench.migration.forgotten import OriginalsNotice
from workbench.migration.history import Author, History, Record, drop_ours, is_ours
from workbench.migration.on_record import open_on_record
from workbench.migration.strategy import BatchOptions
from workbench.project import Project
from workbench.report import Report, Verdict
from workbench.settings import PrivacySettings
from workbench.stores.sql.database import Busy, Database

_HOW_TO_CHOOSE = "To prune those, name their event table as `table` under [layout]."


class _Work(NamedTuple):
    """What there is to prune."""

    records: list[Record]  # of the migrations that keep originals, or say so
    tables: list[str]
    unfinished: list[Record]  # earlier prunes, whose deleted rows may still be in the database's files


def prune(project: Project, confirm: Callable[[str], None], batches: BatchOptions, reason: str = "") -> Report:
    """Drop the undo tables of every migration."""
    with open_on_record(project.config, writable=True) as on_record, on_record.db.rewrite_lock():
        db = on_record.db
        history = on_record.history
        db.set_lock_timeout(batches.lock_timeout)
        work = _find_work(history)
        notice = OriginalsNotice(project.config, history)
        if not any(work):
            notice.withdraw()
            return _report(history, f"Nothing to prune: no originals of {history.events} are kept.", 0)

        try:
            rows = sum(db.count(db.define(table)) for table in work.tables if _holds_events(table))
            if work.records or work.tables:
                confirm(_question(work, rows))
                work.unfinished.append(_drop(history, work, rows, Author.here(project.config.root, reason)))
            db.erase_deleted(rebuild=_has_personal_data(project.config, history))
            for record in work.unfinished:
                history.update(record, "done")
        except Busy as error:
            error.add_note(
                "The originals are not gone yet. Run `wb prune` again later, or with a longer --lock-timeout."
            )
            raise
        notice.withdraw()
        if not (work.records or work.tables):
            return _report(history, "Finished an earlier prune: what it deleted is now gone.", 0)
        return _report(history, f"Deleted {counted(rows, 'saved original row')}.", rows)


def _report(history: History, done: str, rows: int) -> Report:
    db = history.db
    verdict = Verdict(done)
    others = [table for table in db.tables() if is_ours(db, table) and _holds_events(table)]
    if others := [table for table in others if db.missing_privileges(table, ["SELECT"]) or db.any(db.define(table))]:
        verdict.add(f"Originals of other event tables remain in {', '.join(others)}.", _HOW_TO_CHOOSE)
    return Report("prune", str(verdict), {"rows_deleted": rows})


def _find_work(history: History) -> _Work:
    """Tables that no record speaks of are pruned too, and so are those of an event table that is gone."""
    lost = history.of_lost_tables()
    own = [*history.records(), *(record for table in lost.keys() - {history.event_table} for record in lost[table])]
    everyones = {record.number for records in history.of_all_tables().values() for record in records}
    others = everyones - {record.number for record in own}
    by_number = history.undo_tables_by_number()

    for record in history.with_originals():
        if record.state == "running":
            raise WorkbenchError(f"Migration {record.number} is running. Finish it, or roll it back.")
    tables = [table for number, names in by_number.items() if number not in others for table in names]
    return _Work(
        [record for record in own if record.keeps_originals],
        [table for table in tables if _can_be_pruned(history.db, table)],
        [record for record in own if record.action == "prune" and record.state == "running"],
    )


def _can_be_pruned(db: Database, table: str) -> bool:
    """A role that does not own a table can only empty it."""
    return not db.missing_privileges(table, ["OWNER"]) or db.any(db.define(table))


def _holds_events(table: str) -> bool:
    return bool(re.search(r"wb_before_\d+$", table))


def _question(work: _Work, rows: int) -> str:
    question = f"Delete {counted(rows, 'saved original row')} for good? No migration so far can then be rolled back."
    if any(record.state == "rolling back" for record in work.records):
        question += " The rollback that was begun then stays half done."
    return question


def _drop(history: History, work: _Work, rows: int, author: Author) -> Record:
    """Return the prune's own record, which stays running until the rows have left the database's files too."""
    with history.db.transaction():
        details = {"migrations": [record.number for record in work.records], "rows": rows}
        own = history.begin("prune", author, details)
        for table in work.tables:
            drop_ours(history.db, table)
        for record in work.records:
            history.update(record, "pruned")
    return own


def _has_personal_data(config: Config, history: History) -> bool:
    """Then the point of pruning is to be rid of it. The history tells, even where the project is not at hand."""
    was_encrypted = any(record.encrypts for record in history.records())
    return was_encrypted or bool(config.keys) or config.privacy != PrivacySettings()
