"""`wb history`: list every migration, rollback and prune, and export what a migration changed."""

from pathlib import Path

import msgspec

from workbench.errors import WorkbenchError
from workbench.findings import counted
from workbench.migration.export import export_events, export_map
from workbench.migration.history import History, Record
from workbench.project import Project
from workbench.report import Report, Table


def history(
    project: Project, migration: int | None = None, export: Path | None = None, map_file: Path | None = None
) -> Report:
    """List the store's records. The exports are of the latest migration, or of the one with this number."""
    notes = []
    with project.open_store() as store:
        records = History(store).records()
        kept = [it for it in records if it.keeps_originals and migration in (None, it.number)]
        for file, write in ((export, export_events), (map_file, export_map)):
            if file and not kept:
                raise WorkbenchError(
                    f"No originals are kept{'' if migration is None else f' of migration {migration}'}."
                )
            if file:
                write(store, kept[-1], file)
                notes.append(f"Migration {kept[-1].number} is exported to {file}.")
    summary, details = f"{counted(len(records), 'change')} on record for {store.shown}.", msgspec.to_builtins(records)
    return Report("history", summary, tables=list(map(_table, records)), notes=notes, details={"history": details})


def _table(record: Record) -> Table:
    details = record.details
    counts = {"rows": details.get("rows"), "events_pending": details.get("pending")} | details.get("moved", {})
    counts |= {
        f"events_{it}": details.get("counts", {}).get(f"events_{it}")
        for it in ("upcast", "split", "merged", "dropped", "removed", "added", "moved")
    }
    action = f"repair {details['repair']}" if "repair" in details else record.action
    facts = {
        "when": f"{record.started_at} to {record.finished_at or '(not finished)'}",
        "operator": record.operator,
        "reason": record.reason,
        "commit": record.git_commit,
        "revision": details.get("revision"),
        "of migration": ", ".join(map(str, details.get("migrations", ()))),
        "steps": "\n".join(details.get("steps", ())),
        "counts": ", ".join(
            f"{count:,} {name.removeprefix('events_').replace('_', ' ')}" for name, count in counts.items() if count
        ),
        "verdict": details.get("verdict"),
    }
    return Table(f"{record.number}. {action}: {record.state}", ["", ""], [[*it] for it in facts.items() if it[1]])
