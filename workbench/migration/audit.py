"""`wb history`: what an auditor gets in exchange for immutability."""

import base64
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Row
from workbench.findings import counted
from workbench.json_values import codec
from workbench.migration.apply import undo_of
from workbench.migration.history import History, Record
from workbench.project import Project
from workbench.report import Report, Table
from workbench.stores.store import Store


def history(project: Project, number: int | None, export: Path | None, map_file: Path | None) -> Report:
    with project.open_store() as store:
        records = History(store).records()
        report = Report("history", f"{counted(len(records), 'change')} on record for {store.shown}.")
        if export or map_file:
            kept = [it for it in records if it.keeps_originals and number in (None, it.number)]
            if not kept:
                raise WorkbenchError(f"No originals are kept{'' if number is None else f' of migration {number}'}.")
            if export:
                _write(export, ({"before": old, "after": new} for old, new in _before_and_after(store, kept[-1])))
            if map_file:
                export_map(store, kept[-1], map_file)
            report.notes += [f"Migration {kept[-1].number} is exported to {it}." for it in (export, map_file) if it]
    report.tables = [_table(record) for record in records]
    report.details["history"] = msgspec.to_builtins(records)
    return report


def _table(record: Record) -> Table:
    details = record.details
    counts = {"rows": details.get("rows"), "events_pending": details.get("pending")} | details.get("moved", {})
    counts |= {
        f"events_{it}": details.get("counts", {}).get(f"events_{it}") for it in ("upcast", "split", "merged", "dropped")
    }
    facts = {
        "when": f"{record.started_at} to {record.finished_at or '(not finished)'}",
        "operator": record.operator,
        "reason": record.reason,
        "commit": record.git_commit,
        "revision": details.get("revision"),
        "of migration": ", ".join(map(str, details.get("migrations", ()))),
        "steps": "\n".join(details.get("steps", ())),
        "counts": ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count),
        "verdict": details.get("verdict"),
    }
    return Table(
        f"{record.number}. {record.action}: {record.state}", ["", ""], [[*it] for it in facts.items() if it[1]]
    )


def export_map(store: Store, record: Record, path: Path) -> None:
    """A line for each event whose numbers changed. `new` is empty if it was dropped, or merged into a later one."""

    def numbers(event: dict[str, Any]) -> dict[str, Any]:
        return {"position": event["position"], "sequence": event["sequence"]}

    lines = (
        {"stream_id": old["stream_id"], "old": numbers(old), "new": list(map(numbers, new))}
        for old, new in _before_and_after(store, record)
    )
    _write(path, (line for line in lines if line["new"] != [line["old"]]))


def _before_and_after(store: Store, record: Record) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    undo, db = undo_of(store, record), store.db
    columns = ", ".join(f"{undo.expected(name)} AS {db.quote(name)}" for name in undo.columns)
    written = f"SELECT a.wb_n, a.wb_part, coalesce(a.wb_parts, 1) AS wb_parts, {columns} FROM {undo.pairs}"
    rows = db.each(
        f"SELECT e.wb_n, e.wb_parts, {store.row_sql('b')}, {store.row_sql('e')} FROM ({written}) AS e "
        f"JOIN {undo.before} b ON b.wb_n = e.wb_n ORDER BY e.wb_n, e.wb_part"
    )
    for _, group in groupby(rows, lambda row: row[0]):
        parts = list(group)
        yield _as_json(Row(*parts[0][2:10])), [_as_json(Row(*part[10:])) for part in parts if part[1]]


def _as_json(row: Row) -> dict[str, Any]:
    """As stored: what is encrypted stays so."""
    fields = msgspec.structs.asdict(row)
    for name in ("data", "metadata"):
        if text := fields[name]:
            fields[name] = (
                {"base64": base64.b64encode(text).decode()} if codec.why_unreadable(text) else codec.decode(text)
            )
    return {name: value for name, value in fields.items() if name != "id" and (name, value) != ("version", BY_SHAPE)}


def _write(path: Path, lines: Iterator[dict[str, Any]]) -> None:
    with path.open("wb") as file:
        file.writelines(codec.encode(line) + b"\n" for line in lines)
