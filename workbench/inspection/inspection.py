"""`wb inspect`: a census as a report."""

from collections import Counter
from datetime import datetime
from typing import Any

from workbench.events import BY_SHAPE, Kind, Row
from workbench.findings import Fault, Findings, counted
from workbench.inspection.census import Census, Shape, Stock
from workbench.inspection.personal import Suspects
from workbench.inspection.proposal import as_toml, open_or_guess
from workbench.project import Project
from workbench.replay.showing import LEFT_OUT, NOTHING_CHECKED
from workbench.report import Report, Table
from workbench.upcasting.run import Run

SHAPES_SHOWN, FIELDS_SHOWN = 6, 8


def inspect(project: Project, table: str | None = None) -> Report:
    with open_or_guess(project, table) as (store, extra):
        census, suspects = Census(project, store), Suspects(project)
        census.on_row = suspects.note
        census.take()
    stocks = {name_of(*key): census.events[key] for key in sorted(census.events, key=_order)}
    counts = {"events_read": 0, "streams": 0, **+census.counts, "kinds": len(stocks)}
    counts |= {"types": len({type for type, _ in census.events}), "snapshots": census.snapshots.total()}
    guessed = bool(extra.keys() - {"table"})
    layout = (
        "a guessed layout"
        if guessed
        else "its [layout]"
        if _mapped(project, census)
        else f"the {store.layout.name} layout"
    )
    extent = f"{counted(counts['events_read'], 'event')} in {counted(counts['streams'], 'stream')}"
    report = Report("inspect", f"{extent}, of {counted(counts['types'], 'type')}, read with {layout}.", counts)
    report.findings.extend(census.findings)
    if not stocks:
        report.findings.add(NOTHING_CHECKED, f"There are no events in {store.shown}.")
    report.details = {"layout": store.layout.name, "table": store.layout.table, "timeline": _timeline(stocks)}
    report.details["kinds"] = [
        _details(name_of(*key), *key, census.events[key]) for key in sorted(census.events, key=_order)
    ]
    report.tables = [_kinds(stocks), _shapes(stocks), _snapshots(census)]
    if project.catalog:
        _add_upcasting(report, project, census)
    suspects.add_to(report, census)
    report.tables = [table for table in report.tables if table.rows]
    report.notes += _notes(project, census)
    if guessed:
        report.details["proposed_layout"] = extra
        advice = "The store was read with this guess. Check it and put it in workbench.toml, as `wb init` does:"
        report.notes.append(f"{advice}\n[layout]\n{as_toml(extra).rstrip()}")
    return report


def name_of(type: str, version: Any) -> str:
    return Row("", type, b"", version).kind


def _mapped(project: Project, census: Census) -> bool:
    return bool(project.config.layout.given) and census.store.layout.name == "default"


def _order(key: tuple[str, Any]) -> tuple[str, tuple[int, ...], str]:
    try:
        return key[0], Kind(*key).number, ""
    except ValueError:
        return key[0], (), str(key[1])


def _day(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d}" if moment else ""


def _kinds(stocks: dict[str, Stock]) -> Table:
    spans = {name: stock.span for name, stock in stocks.items()}
    rows = [[name, it.count, stocks[name].bytes, _day(it.first), _day(it.last)] for name, it in spans.items()]
    return Table("Stored events (dates in UTC)", ["kind", "events", "bytes", "first", "last written"], rows)


def _shapes(stocks: dict[str, Stock]) -> Table:
    rows: list[list[Any]] = []
    for name, stock in stocks.items():
        if len(shapes := stock.shapes()) < 2:
            continue
        shown = sorted(shapes, key=lambda shape: -shape.span.count)[:SHAPES_SHOWN]
        common = frozenset.intersection(*(shape.paths for shape in shapes))
        rows += [[name, it.span.count, _day(it.span.last), _own_fields(it, common)] for it in shapes if it in shown]
        if others := sum(it.span.count for it in shapes if it not in shown) + stock.varied.count:
            rows.append([name, others, "", "(other shapes)"])
    return Table("Several shapes under one version", ["kind", "events", "last written", "fields not in all"], rows)


def _own_fields(shape: Shape, common: frozenset[str]) -> str:
    own = shape.paths - common
    leaves = sorted(path for path in own if not any(it.startswith((f"{path}.", f"{path}[", f"{path} ")) for it in own))
    more = [f"and {len(leaves) - FIELDS_SHOWN} more"] if len(leaves) > FIELDS_SHOWN else []
    return ", ".join([*leaves[:FIELDS_SHOWN], *more]) or "(none)"


def _snapshots(census: Census) -> Table:
    rows = [[name_of(*key) or "(no type)", census.snapshots[key]] for key in sorted(census.snapshots, key=_order)]
    return Table("Snapshots", ["kind", "snapshots"], rows)


def _details(name: str, type: str, version: Any, stock: Stock) -> dict[str, Any]:
    span = stock.span
    first, last = (moment and moment.isoformat() for moment in (span.first, span.last))
    shapes = [{"count": shape.span.count, "fields": sorted(shape.paths)} for shape in stock.shapes()]
    known = {"kind": name, "type": type, "version": None if version in ("", BY_SHAPE) else version}
    return known | {"count": span.count, "bytes": stock.bytes, "first": first, "last": last, "shapes": shapes}


def _timeline(stocks: dict[str, Stock]) -> list[dict[str, Any]]:
    found = sorted((month, name, count) for name, stock in stocks.items() for month, count in stock.months.items())
    return [{"month": f"{year:04}-{month:02}", "kind": name, "count": count} for (year, month), name, count in found]


def _add_upcasting(report: Report, project: Project, census: Census) -> None:
    chain, run, stored = project.chain, Run(project.chain), Counter[Kind]()
    report.findings.extend(Findings(chain.faults()))
    certain = not census.counts["events_unreadable"]
    for (type, version), stock in census.events.items():
        if version == BY_SHAPE and project.catalog.versions(type):
            certain = False
            continue
        try:
            if kind := run.node(type, version).kind:
                stored[kind] += stock.span.count
        except Fault as fault:
            report.findings.add(fault.code, fault.message, count=stock.span.count)
    old = {kind: count for kind, count in sorted(stored.items()) if kind in chain.leaving}
    report.counts["events_to_upcast"] = sum(old.values())
    report.summary += f" {sum(old.values()):,} still need upcasting."
    rows = [[str(kind), count, chain.outcome(kind)] for kind, count in old.items()]
    report.tables.append(Table("Still to upcast", ["kind", "events", "outcome"], rows))
    if not certain:
        report.notes.append("Unused steps are not listed, since the version of some events could not be told.")
        return
    # A snapshot's version may be told by its shape, so the steps of its whole type stay.
    snapshots = [kind for type, _ in census.snapshots for kind in project.catalog.versions(type)]
    needed = {step for kind in [*old, *snapshots] for step in chain.steps_from(kind)}
    unused = [[step.name, str(step.place)] for step in chain.steps if step not in needed]
    report.counts["steps_unused"] = len(unused)
    report.tables.append(Table("Steps that no stored event needs", ["step", "at"], unused))


def _notes(project: Project, census: Census) -> list[str]:
    notes = []
    if left_out := census.counts["events_left_out"]:
        notes.append(LEFT_OUT.format(left_out))
    if any(version == BY_SHAPE and stock.skeletons for (_, version), stock in census.events.items()):
        notes.append("This store records no versions, so a payload's version is that of the schema which it fits.")
    if unknown := {type for type, _ in census.events if not project.catalog.versions(type)}:
        notes.append(f"`wb init` writes the missing schemas, for {counted(len(unknown), 'type')}.")
    return notes
