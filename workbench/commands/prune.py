"""`wb prune`: delete the original rows that migrations and rebuilds saved. It goes by the tables that are there."""

import re
from collections.abc import Callable
from typing import NamedTuple

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.migration.forgotten import OriginalsNotice
from workbench.migration.history import REBUILD, Author, History, Record, drop_ours, is_ours
from workbench.migration.on_record import open_on_record
from workbench.migration.strategy import BatchOptions
from workbench.project import Project
from workbench.rebuilding.records import histories_elsewhere
from workbench.results.findings import counted
from workbench.results.report import Report, Verdict
from workbench.settings import PrivacySettings
from workbench.stores.sql.database import Busy, Database

_HOW_TO_CHOOSE = "To prune those, name their event table as `table` under [layout]."


class _Work(NamedTuple):
    """What there is to prune in one history."""

    history: History
    records: list[Record]  # of the migrations and rebuilds that keep originals, or say so
    tables: list[str]
    unfinished: list[Record]  # earlier prunes, whose deleted rows may still be in the database's files

    @property
    def has_originals(self) -> bool:
        return bool(self.records or self.tables)

    def count_rows(self) -> int:
        db = self.history.db
        rebuilds = "|".join(str(record.number) for record in self.records if record.action == REBUILD)
        of_rebuilds = re.compile(rf"wb_before_({rebuilds})_\d+$")
        tables = [table for table in self.tables if _holds_events(table) or of_rebuilds.search(table)]
        return sum(db.count(db.define(table)) for table in tables)


def prune(project: Project, confirm: Callable[[str], None], batches: BatchOptions, reason: str = "") -> Report:
    """Drop the undo tables of every migration and rebuild."""
    config = project.config
    with (
        open_on_record(config, writable=True) as on_record,
        on_record.db.rewrite_lock(),
        histories_elsewhere(config, writable=True) as elsewhere,
    ):
        history = on_record.history
        for any_history in (history, *elsewhere):
            any_history.db.set_lock_timeout(batches.lock_timeout)
        works = [_find_work(history), *map(_find_work_elsewhere, elsewhere)]
        has_originals = any(work.has_originals for work in works)
        try:
            rows = sum(work.count_rows() for work in works)
            if has_originals:
                confirm(_question(works[0], rows))
            for work in works:
                _carry_out(config, work, reason, _has_personal_data(config, history))
        except Busy as error:
            error.add_note(
                "The originals are not gone yet. Run `wb prune` again later, or with a longer --lock-timeout."
            )
            raise
        if has_originals:
            return _report(history, f"Deleted {counted(rows, 'saved original row')}.", rows)
        if any(work.unfinished for work in works):
            return _report(history, "Finished an earlier prune: what it deleted is now gone.", 0)
        return _report(history, f"Nothing to prune: no originals of {history.events} are kept.", 0)


def _carry_out(config: Config, work: _Work, reason: str, is_personal: bool) -> None:
    history = work.history
    if work.has_originals:
        work.unfinished.append(_drop(work, Author.here(config.root, reason)))
    if work.unfinished:
        history.db.erase_deleted(rebuild=is_personal)
    for record in work.unfinished:
        history.update(record, "done")
    OriginalsNotice(config, history).withdraw()


def _report(history: History, done: str, rows: int) -> Report:
    db = history.db
    verdict = Verdict(done)
    saved = [table for table in db.tables() if is_ours(db, table) and _holds_events(table)]
    others = [table for table in saved if db.missing_privileges(table, ["SELECT"]) or db.any(db.define(table))]
    if others:
        verdict.add(f"Originals of other event tables remain in {', '.join(others)}.", _HOW_TO_CHOOSE)
    return Report("prune", str(verdict), {"rows_deleted": rows})


def _find_work(history: History) -> _Work:
    """Tables that no record speaks of are pruned too, and so are those of an event table that is gone."""
    own = _own_records(history)
    everyones = {record.number for records in history.of_all_tables().values() for record in records}
    others = everyones - {record.number for record in own}
    by_number = history.undo_tables_by_number()

    for record in history.with_originals():
        if record.state == "running":
            raise WorkbenchError(f"Migration {record.number} is running. Finish it, or roll it back.")
    tables = [table for number, names in by_number.items() if number not in others for table in names]
    return _work_in(history, own, tables)


def _own_records(history: History) -> list[Record]:
    """List the records of this event table, and those of event tables that are gone."""
    lost = history.of_lost_tables()
    records = list(history.records())
    for table in lost.keys() - {history.event_table}:
        records += lost[table]
    return records


def _find_work_elsewhere(history: History) -> _Work:
    """In the database of a read model, only what its rebuilds have saved is ours."""
    records = history.records()
    tables = [table for record in records for table in history.undo_tables(record)]
    return _work_in(history, records, tables)


def _work_in(history: History, records: list[Record], tables: list[str]) -> _Work:
    return _Work(
        history,
        [record for record in records if record.keeps_originals],
        [table for table in tables if _can_be_pruned(history.db, table)],
        [record for record in records if record.action == "prune" and record.state == "running"],
    )


def _can_be_pruned(db: Database, table: str) -> bool:
    """A role that does not own a table can only empty it."""
    return not db.missing_privileges(table, ["OWNER"]) or db.any(db.define(table))


def _holds_events(table: str) -> bool:
    return bool(re.search(r"wb_before_\d+$", table))


def _question(work: _Work, rows: int) -> str:
    question = f"Delete {counted(rows, 'saved original row')} for good?"
    question += " No migration or rebuild so far can then be rolled back."
    if any(record.state == "rolling back" for record in work.records):
        question += " The rollback that was begun then stays half done."
    return question


def _drop(work: _Work, author: Author) -> Record:
    """Return the prune's own record, which stays running until the rows have left the database's files too."""
    history = work.history
    rows = work.count_rows()
    with history.db.transaction():
        details = {"migrations": [record.number for record in work.records], "rows": rows}
        own = history.begin("prune", author, details)
        for table in work.tables:
            drop_ours(history.db, table)
        for record in work.records:
            history.update(record, "pruned")
    return own


def _has_personal_data(config: Config, history: History) -> bool:
    """Tell whether the originals may hold personal data. The history can tell that without the project."""
    was_encrypted = any(record.encrypts for record in history.records())
    return was_encrypted or bool(config.keys) or config.privacy != PrivacySettings()
