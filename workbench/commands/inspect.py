"""`wb inspect`: a census as a report."""

from collections import Counter
from datetime import datetime
from typing import Any

from workbench.commands.accounting import LEFT_OUT, unread_schemas
from workbench.events import BY_SHAPE, Kind, Row
from workbench.inspection.census import Census, KindCensus, Variant
from workbench.inspection.counting import take_census
from workbench.inspection.pasting import as_toml
from workbench.inspection.proposal import Proposal, open_or_guess
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.results.findings import Fault, Findings, counted
from workbench.results.report import Report, Section, Table, Verdict
from workbench.stores.source import Source
from workbench.upcasting.kinds import stored_kind
from workbench.workers.options import DEFAULT_POOL, PoolOptions

SHAPES_SHOWN = 6
FIELDS_SHOWN = 8


def inspect(project: Project, table: str | None = None, pool: PoolOptions = DEFAULT_POOL) -> Report:
    """Take a census of the store. `table` chooses one of several event tables."""
    with open_or_guess(project, table) as (store, proposal):
        census = take_census(project, store, pool, find_personal=True)
    stored = _stored(store, census)
    advice = _advice(project, census, proposal)

    counts = stored.counts
    extent = f"{counted(counts['events_read'], 'event')} in {counted(counts['streams'], 'stream')}"
    summary = f"{extent}, of {counted(counts['types'], 'type')}, read with {_layout_used(project, store, proposal)}."
    upcasting = Section()
    if project.catalog:
        upcasting = _upcasting(project, census)
        summary += f" {upcasting.counts['events_to_upcast']:,} still need upcasting."

    outlines = {key: kind_census.outline for key, kind_census in census.events.items()}
    personal = _personal(census.suspects.found(marks_of(project), outlines))
    return Report.of("inspect", Verdict(summary, unread_schemas(project)), stored, upcasting, personal, advice)


def _stored(store: Source, census: Census) -> Section:
    keys = sorted(census.events, key=_order)
    kinds = [(_name(*key), census.events[key]) for key in keys]
    counts = {"events_read": 0, "streams": 0, **+census.counts, "kinds": len(kinds)}
    counts |= {"types": len({type for type, _ in keys}), "snapshots": census.snapshots.total()}
    if not kinds:
        census.findings.add(NOTHING_CHECKED, f"There are no events in {store.shown}.")

    details = {"layout": store.layout.name, "table": store.layout.table, "timeline": _timeline(kinds)}
    details["kinds"] = [_details(*key, census.events[key]) for key in keys]
    tables = [_kinds(kinds), _shapes(kinds), _snapshots(census)]
    return Section(counts=counts, findings=census.findings, tables=tables, details=details)


def _is_guess(proposal: Proposal) -> bool:
    return bool(proposal.keys() - {"table"})


def _advice(project: Project, census: Census, proposal: Proposal) -> Section:
    advice = Section(notes=_notes(project, census))
    if _is_guess(proposal):
        advice.details["proposed_layout"] = proposal
        guess = "The store was read with this guess. Check it and put it in workbench.toml, as `wb init` does:"
        advice.notes.append(f"{guess}\n[layout]\n{as_toml(proposal).rstrip()}")
    return advice


def _layout_used(project: Project, store: Source, proposal: Proposal) -> str:
    if _is_guess(proposal):
        return "a guessed layout"
    if store.layout_set_aside:
        return "the default layout, since [layout] does not fit this store"
    if project.config.layout.given and store.layout.name == "default":
        return "its [layout]"
    return f"the {store.layout.name} layout"


def _personal(rows: list[list[Any]]) -> Section:
    note = 'Mark each of those fields `"x-personal": true` or `false` in its schema; metadata under [privacy].'
    return Section(
        counts={"fields_looking_personal": len(rows)},
        tables=[Table("Looks personal, and is not marked", ["kind", "field", "by", "events"], rows)],
        notes=[note] if rows else [],
        details={"looks_personal": [dict(zip(("kind", "path", "by", "count"), row, strict=True)) for row in rows]},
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
    rows = []
    for name, kind_census in kinds:
        span = kind_census.span
        rows.append([name, span.count, kind_census.bytes, _day(span.first), _day(span.last)])
    return Table("Stored events (dates in UTC)", ["kind", "events", "bytes", "first", "last written"], rows)


def _shapes(kinds: list[tuple[str, KindCensus]]) -> Table:
    rows = [row for name, kind_census in kinds for row in _shape_rows(name, kind_census)]
    return Table("Several shapes under one version", ["kind", "events", "last written", "fields not in all"], rows)


def _shape_rows(name: str, kind_census: KindCensus) -> list[list[Any]]:
    """List a kind's most frequent shapes, if it has several, and one row for all the others."""
    shapes = kind_census.shapes()
    if len(shapes) < 2:
        return []
    shown = sorted(shapes, key=lambda shape: -shape.span.count)[:SHAPES_SHOWN]
    common = frozenset.intersection(*(shape.paths for shape in shapes))

    rows = []
    others = kind_census.varied.count
    for shape in shapes:
        if shape in shown:
            rows.append([name, shape.span.count, _day(shape.span.last), _own_fields(shape, common)])
        else:
            others += shape.span.count
    if others:
        rows.append([name, others, "", "(other shapes)"])
    return rows


def _own_fields(shape: Variant, common: frozenset[str]) -> str:
    own = shape.paths - common
    leaves = sorted(path for path in own if not _has_children(path, own))
    shown = leaves[:FIELDS_SHOWN]
    if len(leaves) > FIELDS_SHOWN:
        shown.append(f"and {len(leaves) - FIELDS_SHOWN} more")
    return ", ".join(shown) or "(none)"


def _has_children(path: str, paths: frozenset[str]) -> bool:
    return any(other.startswith((f"{path}.", f"{path}[", f"{path} ")) for other in paths)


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
    chain = project.chain
    section = Section(findings=Findings(chain.faults()))
    stored, has_unknown_versions = _count_by_kind(project, census, section.findings)
    old = {kind: count for kind, count in sorted(stored.items()) if kind in chain.leaving}
    section.counts["events_to_upcast"] = sum(old.values())
    rows = [[str(kind), count, chain.outcome(kind)] for kind, count in old.items()]
    section.tables.append(Table("Still to upcast", ["kind", "events", "outcome"], rows))
    if has_unknown_versions or census.counts["events_unreadable"]:
        section.notes.append("Unused steps are not listed, since the version of some events could not be told.")
        return section

    unused = _unused_steps(project, census, list(old))
    section.counts["steps_unused"] = len(unused.rows)
    section.tables.append(unused)
    return section


def _count_by_kind(project: Project, census: Census, findings: Findings) -> tuple[Counter[Kind], bool]:
    """Count the stored events of each kind, and tell whether some have a shape that names no version."""
    stored = Counter[Kind]()
    has_unknown_versions = False
    for (type, version), kind_census in census.events.items():
        try:
            if version == BY_SHAPE and project.catalog.versions(type):
                has_unknown_versions = True
            elif kind := stored_kind(project.catalog, type, version):
                stored[kind] += kind_census.span.count
        except Fault as fault:
            findings.add(fault.code, fault.message, count=kind_census.span.count)
    return stored, has_unknown_versions


def _unused_steps(project: Project, census: Census, old: list[Kind]) -> Table:
    chain = project.chain
    # A snapshot's version may be told by its shape, so the steps of its whole type stay.
    snapshots = [kind for type, _ in census.snapshots for kind in project.catalog.versions(type)]
    needed = {step for kind in [*old, *snapshots] for step in chain.steps_from(kind)}
    rows = [[step.name, str(step.place)] for step in chain.steps if step not in needed]
    return Table("Steps that no stored event needs", ["step", "at"], rows)


def _notes(project: Project, census: Census) -> list[str]:
    notes = []
    if left_out := census.counts["events_left_out"]:
        notes.append(LEFT_OUT.format(left_out))
    if any(version == BY_SHAPE and kind_census.skeletons for (_, version), kind_census in census.events.items()):
        notes.append("This store records no versions, so a payload's version is that of the schema which it fits.")
    if unknown := {type for type, _ in census.events if not project.catalog.versions(type)}:
        notes.append(f"`wb init` writes the missing schemas, for {counted(len(unknown), 'type')}.")
    return notes
