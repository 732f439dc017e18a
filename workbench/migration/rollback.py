"""`wb rollback` and `wb prune`."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from workbench.errors import WorkbenchError
from workbench.findings import Code, Fault, Findings, Refusal, counted, refuse
from workbench.migration import numbering
from workbench.migration.apply import BatchOptions, lock_everything, undo_of, without_insert_triggers
from workbench.migration.history import Author, History, Record
from workbench.migration.migrate import NEEDS_OFFLINE
from workbench.migration.obstacles import table_obstacles
from workbench.migration.scrub import scrub
from workbench.migration.undo import Undo
from workbench.project import Project
from workbench.report import Report
from workbench.settings import PrivacySettings
from workbench.workers.progress import progress

CHANGED_SINCE = Code(
    "changed-since-migration",
    "A migrated row was changed or deleted afterwards, and a rollback would undo that too.",
    "Put the row back as the migration wrote it (`wb history --export FILE` shows how), or keep the migration.",
)


def rollback(
    project: Project, confirm: Callable[[str], None], *, offline: bool, reason: str, pace: BatchOptions
) -> Report:
    with project.open_store(writable=True) as store, store.db.only_rewriter():
        history = History(store)
        record = history.latest_migration()
        if record is None and history.records():
            return Report("rollback", "Nothing to roll back: every migration of this store has been.")
        if record is None:
            raise WorkbenchError(f"{store.shown} has no migration to roll back.")
        if not record.keeps_originals:
            raise WorkbenchError(f"Migration {record.number} cannot be rolled back: its originals were pruned.")
        undo, author = undo_of(store, record), Author.here(project.config.root, reason)
        unasked = [Fault(NEEDS_OFFLINE, "This rollback renumbers events, so it needs --offline.")]
        refuse([*table_obstacles(store, undo.renumbers), *(unasked if undo.renumbers and not offline else [])])
        _require_undisturbed(undo)
        rows = store.db.one(f"SELECT count(*) FROM {undo.before}")
        confirm(
            f"Undo migration {record.number} of {record.started_at}, restoring {counted(rows, 'row')} in {store.shown}?"
        )
        store.db.lock_timeout(pace.lock_timeout)
        counts, advice = {"events_changed": rows}, "The store is readable. Run `wb rollback` again to finish."
        try:
            if undo.renumbers:
                with store.db.transaction():
                    own = _begin(history, record, author, rows)
                    counts |= _renumber_back(undo, record)
                    _end(history, record, own, undo, counts)
            else:
                with store.db.transaction():
                    own = _begin(history, record, author, rows)
                pace.in_turns(store, _batches(undo, pace.batch_size, rows))
                with store.db.transaction():
                    _end(history, record, own, undo, {})
        except Refusal as refusal:  # earlier batches are committed
            return Report("rollback", f"Stopped. {advice}", findings=refusal.findings)
        except BaseException as error:
            error.add_note(advice)
            raise
    moved = [f"{name.replace('_', ' ').capitalize()}: {count:,}." for name, count in counts.items() if count]
    summary = f"Rolled back migration {record.number}: {counted(rows, 'original row')} restored."
    return Report("rollback", summary, counts, notes=moved[1:])


def _begin(history: History, record: Record, author: Author, rows: int) -> Record:
    if record.state == "rolling back":
        return [each for each in history.records() if each.action == "rollback"][-1]
    history.update(record, "rolling back")
    return history.begin(
        "rollback", author, {"migrations": [record.number], "rows": rows, "steps": record.details["steps"]}
    )


def _end(history: History, record: Record, own: Record, undo: Undo, counts: dict[str, int]) -> None:
    undo.drop()
    history.update(record, "rolled back")
    history.update(own, "done", counts=counts, verdict="Restored, and read back.")


def _require_undisturbed(undo: Undo, where: str = "1 = 1") -> None:
    findings = Findings()
    for stream_id, sequence, position in undo.db.each(undo.disturbed(where)):
        message = "A migrated row has been changed or deleted since."
        findings.add(CHANGED_SINCE, message, stream_id=stream_id, position=position, sequence=sequence)
    if findings:
        raise Refusal(findings)


def _require_restored(undo: Undo, where: str = "1 = 1") -> None:
    store = undo.store
    same = " AND ".join(undo.db.same(store.column(name), store.column(name, "b")) for name in undo.columns)
    rows = f"{undo.pairs} LEFT JOIN {store.table} e ON {undo.was}"
    if undo.db.one(f"SELECT 1 FROM {rows} WHERE {where} AND NOT ({same}) LIMIT 1"):
        raise WorkbenchError("A row read back differs from its original, so it was not committed.")


def _batches(undo: Undo, size: int, rows: int) -> Iterator[Callable[[], None]]:
    db, store = undo.db, undo.store
    changes = ", ".join(f"{db.quote(name)} = {store.column(name, 'b')}" for name in undo.content_columns)

    def batch(numbers: str) -> None:
        where = f"a.wb_n {numbers}"
        if db.engine == "PostgreSQL":
            db.run(f"SELECT 1 FROM {undo.after} a JOIN {store.table} e ON {undo.was} WHERE {where} FOR UPDATE OF e")
        _require_undisturbed(undo, where)
        db.run(f"UPDATE {db.OR_ABORT} {store.table} AS e SET {changes} FROM {undo.pairs} WHERE {undo.was} AND {where}")
        _require_restored(undo, where)
        db.run(f"DELETE FROM {undo.before} WHERE wb_n {numbers}")
        db.run(f"DELETE FROM {undo.after} WHERE wb_n {numbers}")

    first, last = db.all(f"SELECT coalesce(min(wb_n), 1), coalesce(max(wb_n), 0) FROM {undo.after}")[0]
    with progress("Rolling back", rows) as advance:
        for low in range(first, last + 1, size):
            yield partial(batch, f"BETWEEN {low} AND {low + size - 1}")
            advance(size)


def _renumber_back(undo: Undo, record: Record) -> Counter[str]:
    db, store = undo.db, undo.store
    position, old_end, new_end = store.value(undo.key[0]), record.details["old_end"], record.details["new_end"]
    lock_everything(store)
    _require_undisturbed(undo)
    names = ["CAST(wb_key0 AS bigint)", *(f"wb_{name}" for name in numbering.COLUMNS[1:])]
    entries = db.each(f"SELECT {', '.join(names)} FROM {undo.after}")
    expected = store.extent()[0] - db.one(f"SELECT coalesce(sum(wb_parts - 1), 0) FROM {undo.after} WHERE wb_part = 0")
    with closing(numbering.Numbering(entries, old_end, new_end)) as old_to_new, without_insert_triggers(store):
        next_position = db.one(f"SELECT min({position}) FROM {store.table} e WHERE {position} > {new_end}")
        old_to_new.room = max(0, old_end + 1 - (next_position or old_end + 1))
        old_to_new.came_from = dict(record.details.get("checkpoints", ()))
        kept = _set_appended_aside(undo, old_to_new)
        _put_originals_back(undo)
        moved = {undo.key[0]: f"m.position + {old_to_new.room}", store.layout.sequence: "m.sequence"}
        values = {name: moved.get(name, store.column(name)) for name in (*undo.columns, *undo.added)}
        undo.insert(values, f"wb_appended e JOIN wb_moved m ON m.position = {position} ORDER BY m.position")
        counts = numbering.move_pointers(store, old_to_new, back=True)
    db.run("DROP TABLE wb_appended")
    db.run("DROP TABLE wb_moved")
    _require_restored(undo)
    if store.extent()[0] != expected:
        raise WorkbenchError("The rows read back do not add up, so nothing was committed.")
    db.advance_counter(store.layout.table, undo.key[0])
    return counts + Counter(appended_events_renumbered=kept)


def _put_originals_back(undo: Undo) -> None:
    """A column that was added since keeps what it holds for the event, or for its first part."""
    db, store = undo.db, undo.store
    originals = {name: store.column(name, "b") for name in undo.columns}
    if undo.added:
        rows = f"{undo.after} a JOIN {store.table} e ON {undo.became} WHERE a.wb_part = 0"
        db.run(f"CREATE TEMPORARY TABLE wb_added AS SELECT a.wb_n, {db.quoted(undo.added, 'e')} FROM {rows}")
    db.run(f"DELETE FROM {store.table} WHERE {db.quote(undo.key[0])} IN (SELECT wb_position FROM {undo.after})")
    if undo.added:
        added = {name: store.column(name, "x") for name in undo.added}
        undo.insert(originals | added, f"wb_added x JOIN {undo.before} b ON b.wb_n = x.wb_n ORDER BY x.wb_n")
        undo.insert(originals, f"{undo.pairs} WHERE a.wb_parts = 0 ORDER BY a.wb_n")
        db.run("DROP TABLE wb_added")
    else:
        undo.insert(originals, f"{undo.before} b ORDER BY b.wb_n")


def _set_appended_aside(undo: Undo, old_to_new: numbering.Numbering) -> int:
    """Move events that came after the migration, and whose numbers are in the originals' way, to temporary tables."""
    db, store = undo.db, undo.store
    position, numbers = db.quote(undo.key[0]), ", ".join(map(store.value, (undo.key[0], store.layout.sequence)))
    db.run("CREATE TEMPORARY TABLE wb_moved (position bigint PRIMARY KEY, sequence bigint)")
    appended = f"SELECT {store.label()}, {numbers} FROM {store.table} e WHERE e.{position} > {old_to_new.new_end}"
    for batch in db.batches(appended):
        moved = []
        for stream, at, sequence in batch:
            old = None if sequence is None else sequence - old_to_new.final_shift(stream)
            if old != sequence or old_to_new.room:
                moved.append((at, old))
        db.load("wb_moved", ["position", "sequence"], moved)
    columns = ", ".join(f"{store.column(name)} AS {db.quote(name)}" for name in (*undo.columns, *undo.added))
    chosen = f"{position} IN (SELECT m.position FROM wb_moved m)"
    db.run(f"CREATE TEMPORARY TABLE wb_appended AS SELECT {columns} FROM {store.table} e WHERE e.{chosen}")
    return db.run(f"DELETE FROM {store.table} WHERE {chosen}").rowcount


def prune(project: Project, confirm: Callable[[str], None], reason: str) -> Report:
    with project.open_store(writable=True) as store, store.db.only_rewriter():
        db, history = store.db, History(store)
        records = [record for record in history.records() if record.keeps_originals]
        if unfinished := next((record for record in records if record.state != "done"), None):
            raise WorkbenchError(f"Migration {unfinished.number} is {unfinished.state}. Finish that first.")
        if not records:
            return Report("prune", "Nothing to prune: no originals are kept.")
        rows = sum(record.details["rows"] for record in records)
        confirm(f"Delete {counted(rows, 'saved original row')} for good? No migration so far can then be rolled back.")
        with db.transaction():
            details = {"migrations": [record.number for record in records], "rows": rows}
            own = history.begin("prune", Author.here(project.config.root, reason), details)
            for record in records:
                undo_of(store, record).drop()
                history.update(record, "pruned")
            history.update(own, "done")
        db.flush_log()
        if project.config.keys or project.config.privacy != PrivacySettings():  # then the point is to be rid of them
            scrub(db)
    return Report("prune", f"Deleted {counted(rows, 'saved original row')}.", {"rows_deleted": rows})
