"""`wb inspect`: a census as a report."""

from collections import Counter
from datetime import datetime
from typing import Any

from workbench.commands.accounting import LEFT_OUT, unread_schemas
from workbench.events import BY_SHAPE, Kind, Row
from workbench.inspection.census import Census, KindCensus, Variant
from workbench.inspection.counting import take_census
from workbench.inspection.pasting import as_toml
from workbench.inspection.proposal import open_or_guess
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.results.findings import Fault, Findings, counted
from workbench.results.report import Report, Section, Table, Verdict
from workbench.upcasting.kinds import stored_kind
from workbench.workers.options import DEFAULT_POOL, PoolOptions

SHAPES_SHOWN, FIELDS_SHOWN = 6, 8


def inspect(project: Project, table: str | None = None, pool: PoolOptions = DEFAULT_POOL) -> Report:
    """Take a census of the store. `table` chooses one of several event tables."""
    with open_or_guess(project, table) as (store, proposal):
        census = take_census(project, store, pool, find_personal=True)
    keys = sorted(census.events, key=_order)
    kinds = [(_name(*key), census.events[key]) for key in keys]
    counts = {"events_read": 0, "streams": 0, **+census.counts, "kinds": len(kinds)}
    counts |= {"types": len({type for type, _ in keys}), "snapshots": census.snapshots.total()}
    if not kinds:
        census.findings.add(NOTHING_CHECKED, f"There are no events in {store.shown}.")
    details = {"layout": store.layout.name, "table": store.layout.table, "timeline": _timeline(kinds)}
    details["kinds"] = [_details(*key, census.events[key]) for key in keys]
    tables = [_kinds(kinds), _shapes(kinds), _snapshots(census)]
    stored = Section(counts=counts, findings=census.findings, tables=tables, details=details)
    advice, layout = Section(notes=_notes(project, census)), f"the {store.layout.name} layout"
    if proposal.keys() - {"table"}:
        layout, advice.details["proposed_layout"] = "a guessed layout", proposal
        guess = "The store was read with this guess. Check it and put it in workbench.toml, as `wb init` does:"
        advice.notes.append(f"{guess}\n[layout]\n{as_toml(proposal).rstrip()}")
    elif store.layout_set_aside:
        layout = "the default layout, since [layout] does not fit this store"
    elif project.config.layout.given and store.layout.name == "default":
        layout = "its [layout]"
    extent = f"{counted(counts['events_read'], 'event')} in {counted(counts['streams'], 'stream')}"
    summary, upcasting = f"{extent}, of {counted(counts['types'], 'type')}, read with {layout}.", Section()
    if project.catalog:
        upcasting = _upcasting(project, census)
        summary += f" {upcasting.counts['events_to_upcast']:,} still need upcasting."
    suspects = census.suspects.found(marks_of(project), {key: it.outline for key, it in census.events.items()})
    return Report.of(
        "inspect", Verdict(summary, unread_schemas(project)), stored, upcasting, _personal(suspects), advice
    )


def _personal(rows: list[list[Any]]) -> Section:
    note = 'Mark each of those fields `"x-personal": true` or `false` in its schema; metadata under [privacy].'
    return Section(
        counts={"fields_looking_personal": len(rows)},
        tables=[Table("Looks personal, and is not marked", ["kind", "field", "by", "events"], rows)],
        notes=[note] if rows else [],
        details={"looks_personal": [dict(zip(("kind", "path", "by", "count"), it, strict=True)) for it in rows]},
    )


def _name(type: str, version: Any) -> str:
    return Row("", type, b"", version).kind


def _order(key: tuple[str, Any]) -> tuple[str, tuple[int, ...], str]:
    try:
        return key[0], Kind(*key).number, ""
    except ValueError:
        return key[0], (), str(key[1])


def _day(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d}" if moment else ""


def _kinds(kinds: list[tuple[str, KindCensus]]) -> Table:
    rows = [[name, it.span.count, it.bytes, _day(it.span.first), _day(it.span.last)] for name, it in kinds]
    return Table("Stored events (dates in UTC)", ["kind", "events", "bytes", "first", "last written"], rows)


def _shapes(kinds: list[tuple[str, KindCensus]]) -> Table:
    rows: list[list[Any]] = []
    for name, kind_census in kinds:
        if len(shapes := kind_census.shapes()) < 2:
            continue
        shown = sorted(shapes, key=lambda shape: -shape.span.count)[:SHAPES_SHOWN]
        common = frozenset.intersection(*(shape.paths for shape in shapes))
        rows += [[name, it.span.count, _day(it.span.last), _own_fields(it, common)] for it in shapes if it in shown]
        if others := sum(it.span.count for it in shapes if it not in shown) + kind_census.varied.count:
            rows.append([name, others, "", "(other shapes)"])
    return Table("Several shapes under one version", ["kind", "events", "last written", "fields not in all"], rows)


def _own_fields(shape: Variant, common: frozenset[str]) -> str:
    own = shape.paths - common
    leaves = sorted(path for path in own if not any(it.startswith((f"{path}.", f"{path}[", f"{path} ")) for it in own))
    more = [f"and {len(leaves) - FIELDS_SHOWN} more"] if len(leaves) > FIELDS_SHOWN else []
    return ", ".join([*leaves[:FIELDS_SHOWN], *more]) or "(none)"


def _snapshots(census: Census) -> Table:
    rows = [[_name(*key) or "(no type)", census.snapshots[key]] for key in sorted(census.snapshots, key=_order)]
    return Table("Snapshots", ["kind", "snapshots"], rows)


def _details(type: str, version: Any, kind_census: KindCensus) -> dict[str, Any]:
    span = kind_census.span
    first, last = (moment and moment.isoformat() for moment in (span.first, span.last))
    shapes = [{"count": shape.span.count, "fields": sorted(shape.paths)} for shape in kind_census.shapes()]
    known = {"kind": _name(type, version), "type": type, "version": None if version in ("", BY_SHAPE) else version}
    return known | {"count": span.count, "bytes": kind_census.bytes, "first": first, "last": last, "shapes": shapes}


def _timeline(kinds: list[tuple[str, KindCensus]]) -> list[dict[str, Any]]:
    found = sorted((month, name, count) for name, kind_census in kinds for month, count in kind_census.months.items())
    return [{"month": f"{year:04}-{month:02}", "kind": name, "count": count} for (year, month), name, count in found]


def _upcasting(project: Project, census: Census) -> Section:
    chain, stored = project.chain, Counter[Kind]()
    section, certain = Section(findings=Findings(chain.faults())), not census.counts["events_unreadable"]
    for (type, version), kind_census in census.events.items():
        try:
            if version == BY_SHAPE and project.catalog.versions(type):
                certain = False
            elif kind := stored_kind(project.catalog, type, version):
                stored[kind] += kind_census.span.count
        except Fault as fault:
            section.findings.add(fault.code, fault.message, count=kind_census.span.count)
    old = {kind: count for kind, count in sorted(stored.items()) if kind in chain.leaving}
    section.counts["events_to_upcast"] = sum(old.values())
    rows = [[str(kind), count, chain.outcome(kind)] for kind, count in old.items()]
    section.tables.append(Table("Still to upcast", ["kind", "events", "outcome"], rows))
    if not certain:
        section.notes.append("Unused steps are not listed, since the version of some events could not be told.")
        return section
    # A snapshot's version may be told by its shape, so the steps of its whole type stay.
    snapshots = [kind for type, _ in census.snapshots for kind in project.catalog.versions(type)]
    needed = {step for kind in [*old, *snapshots] for step in chain.steps_from(kind)}
    unused = [[step.name, str(step.place)] for step in chain.steps if step not in needed]
    section.counts["steps_unused"] = len(unused)
    section.tables.append(Table("Steps that no stored event needs", ["step", "at"], unused))
    return section


def _notes(project: Project, census: Census) -> list[str]:
    notes = []
    if left_out := census.counts["events_left_out"]:
        notes.append(LEFT_OUT.format(left_out))
    if any(version == BY_SHAPE and kind_census.skeletons for (_, version), kind_census in census.events.items()):
        notes.append("This store records no versions, so a payload's version is that of the schema which it fits.")
    if unknown := {type for type, _ in census.events if not project.catalog.versions(type)}:
        notes.append(f"`wb init` writes the missing schemas, for {counted(len(unknown), 'type')}.")
    return notes
