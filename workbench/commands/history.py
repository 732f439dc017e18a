"""`wb history`: list every change to a store, and export what a migration changed."""

from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.migration.export import export_events, export_map
from workbench.migration.history import OVERWRITE, REBUILD, History, Record
from workbench.migration.on_record import open_on_record
from workbench.project import Project
from workbench.rebuilding.records import histories_elsewhere
from workbench.results.findings import counted
from workbench.results.report import Report, Table, Verdict
from workbench.stores.opening import is_log_file

_COUNTS = (
    *(f"events_{how}" for how in ("upcast", "split", "merged", "dropped", "removed", "added", "moved")),
    *(f"rows_{how}" for how in ("added", "changed", "deleted")),
)


def history(
    project: Project, number: int | None = None, export: Path | None = None, map_file: Path | None = None
) -> Report:
    """List the store's records. The exports are of the latest migration, or of the one with this number."""
    if is_log_file(project.config.required_store()) and not (export or map_file):
        return Report("history", "A log file is never rewritten, so it has no history.", details={"history": []})

    notes = []
    with open_on_record(project.config) as on_record:
        records = on_record.history.records()
        for file, write in ((export, export_events), (map_file, export_map)):
            if file:
                record = _to_export(on_record.history, number)
                write(on_record.as_of(record), record, file)
                notes.append(f"Migration {record.number} is exported to {file}.")

    verdict = Verdict(f"{counted(len(records), 'change')} on record for {on_record.db.shown}.")
    tables = [_table(record) for record in records]
    listed = [_without_bookkeeping(record) for record in records]
    with histories_elsewhere(project.config) as elsewhere:
        for other in elsewhere:
            records = other.records()
            verdict.add(f"{counted(len(records), 'change')} for the read model in {other.db.shown}.")
            tables += [_table(record, other.db.shown) for record in records]
            listed += [{**_without_bookkeeping(record), "store": other.db.shown} for record in records]
    return Report("history", str(verdict), tables=tables, notes=notes, details={"history": listed})


def _to_export(history: History, number: int | None) -> Record:
    kept = [record for record in history.with_originals() if number in (None, record.number)]
    if not kept:
        raise WorkbenchError("No originals are kept." if number is None else f"Migration {number} keeps no originals.")
    history.require_undo_tables(kept[-1])
    return kept[-1]


def _without_bookkeeping(record: Record) -> Any:
    """Leave out the details that only a rollback or a repair needs, since those may name streams."""
    details = {key: value for key, value in record.details.items() if key not in ("layout", "tables", "kept")}
    return msgspec.to_builtins(msgspec.structs.replace(record, details=details))


def _table(record: Record, other_database: str = "") -> Table:
    details = record.details
    counts = {"rows": details.get("rows"), "events_pending": details.get("pending")} | details.get("moved", {})
    counts |= {name: details.get("counts", {}).get(name) for name in _COUNTS}
    facts = {
        "in": other_database,
        "when": f"{record.started_at} to {record.finished_at or '(not finished)'}",
        "operator": record.operator,
        "reason": record.reason,
        "commit": record.git_commit,
        "revision": details.get("revision"),
        "of migration": ", ".join(map(str, details.get("migrations", ()))),
        "of rebuild": details.get("rebuild"),
        "purpose": details.get("purpose"),
        "steps": "\n".join(details.get("steps", ())),
        "lookups": "\n".join(map(_edition, details.get("lookups", ()))),
        "counts": ", ".join(f"{count:,} {_what_is_counted(name)}" for name, count in counts.items() if count),
        "verdict": details.get("verdict"),
    }
    rows = [[name, fact] for name, fact in facts.items() if fact]
    return Table(f"{record.number}. {_action(record)}: {record.state}", ["", ""], rows)


def _what_is_counted(name: str) -> str:
    return name.removeprefix("events_").removeprefix("rows_").replace("_", " ")


def _edition(edition: dict[str, Any]) -> str:
    return f"{edition['name']}: {counted(edition['rows'], 'row')} of {edition['source']}, SHA-256 {edition['digest']}"


def _action(record: Record) -> str:
    if "repair" in record.details:
        return f"repair {record.details['repair']}"
    if record.action == REBUILD:
        return f"rebuild {record.details['projection']}"
    return "forget --overwrite" if record.action == OVERWRITE else record.action
