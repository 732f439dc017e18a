"""`wb init`: a configuration and schemas from what a store holds. It adds files, and never changes one."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from workbench.events import BY_SHAPE, Kind, Row, family_of
from workbench.findings import counted
from workbench.inspection.census import Census, Stock
from workbench.inspection.proposal import Settings, as_toml, open_or_guess
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.loop import Loop
from workbench.replay.showing import NOTHING_CHECKED
from workbench.report import Report, Table
from workbench.schemas.catalog import Catalog, load_catalog
from workbench.schemas.inference import Outline, skeleton
from workbench.schemas.schema import LATEST_DRAFT, Schema
from workbench.stores.store import EVERYTHING, Store
from workbench.upcasting.chain import Chain
from workbench.upcasting.faults import UNKNOWN_VERSION
from workbench.upcasting.run import Run
from workbench.upcasting.steps import Step

ERA_EVENTS = 5  # with fewer, two shapes may well follow each other by chance


def init(project: Project, table: str | None = None) -> Report:
    with open_or_guess(project, table) as (store, layout):
        census = Census(project, store).take()
        report = Report("init", "", {name: census.counts[name] for name in ("events_read", "streams")})
        outlines = _stored_outlines(project, census, report)
        if not outlines and not (census.events and project.catalog and not census.counts["events_unreadable"]):
            report.findings.extend(census.findings)
            if not report.findings:
                report.findings.add(NOTHING_CHECKED, f"There are no events in {store.shown} to infer schemas from.")
            report.summary = "No event could be read. Nothing was written."
            return report
        _learn_from_steps(project, store, outlines)
    written = _write_schemas(project, outlines)
    report.counts["schemas_written"] = len(written)
    report.tables = [Table("Schemas", ["file", "from events"], written)] if written else []
    configured = _write_config(project, layout, report)
    report.summary = f"Wrote {'workbench.toml and ' if configured else ''}{counted(len(written), 'schema')}."
    if unreadable := census.counts["events_unreadable"]:
        report.findings.extend(census.findings)
        report.notes.append(f"No schema covers the {counted(unreadable, 'event')} that could not be read.")
    if store.layout.name in ("eventsourcing", "Protean") and not project.app:
        report.notes.append('To use the upcasters and aggregates that you have, set `app = "module:name"`.')
    report.notes.append("Next, `wb verify` checks the history, or names the steps that are missing.")
    return report


def _stored_outlines(project: Project, census: Census, report: Report) -> dict[Kind, Outline]:
    outlines: dict[Kind, Outline] = {}
    numbered: dict[tuple[str, object], Kind] = {}
    for (type, version), stock in census.events.items():
        try:
            if version not in (None, "", BY_SHAPE):
                numbered[type, version] = Kind(type, version)
        except ValueError:
            message = f"{type} is stored at a version that is not a number, so no schema can stand for it."
            report.findings.add(UNKNOWN_VERSION, message, count=stock.span.count)
    stocks: dict[Kind, list[Stock]] = {}
    for (type, version), stock in census.events.items():
        known = project.catalog.versions(type)
        if not stock.skeletons or not _folder_name(type):
            continue
        if version == BY_SHAPE and not known:
            eras = list(_eras(stock))
            outlines |= {Kind(type, number): outline for number, outline in enumerate(eras, 1)}
            if len(eras) > 1:
                report.notes.append(f"{type} had {len(eras)} shapes, one after another, so it got that many versions.")
        elif version in (None, ""):  # the type's first
            others = [kind for kind in numbered.values() if kind.family == family_of(type)]
            stocks.setdefault(known[0] if known else min([Kind(type, 1), *others]), []).append(stock)
        elif (type, version) in numbered:
            stocks.setdefault(numbered[type, version], []).append(stock)
    for kind, spellings in stocks.items():
        outlines[kind] = Outline.of(stock.outline for stock in spellings)
    return outlines


def _eras(stock: Stock) -> Iterator[Outline]:
    """Shapes written side by side are one version with optional fields. One that replaced them is the next."""
    shapes = stock.shapes()
    if stock.varied.count or any(shape.span.low is None for shape in shapes):
        yield stock.outline
        return
    era, end, left = Outline(), 0, sum(shape.span.count for shape in shapes)
    for shape in shapes:
        if (shape.span.low or 0) > end and min(era.seen, left) >= ERA_EVENTS:
            yield era.settled(like=stock.outline)
            era = Outline()
        for each, count in shape.skeletons:
            era.add(each, count)
        end, left = max(end, shape.span.high or 0), left - shape.span.count
    yield era.settled(like=stock.outline)


def _learn_from_steps(project: Project, store: Store, outlines: dict[Kind, Outline]) -> None:
    """Steps that exist add two things: kinds that no event is stored as yet, and null for what old events lack.

    Anything more would make the schemas agree with a wrong step.
    """
    filed = {kind for kind, schema in project.catalog.items() if schema.place}
    lenient = {kind: Schema(outline.schema(nullable=True)) for kind, outline in outlines.items() if kind not in filed}
    chain = Chain(Catalog({**project.catalog, **lenient}), project.chain.steps)
    outputs = {kind: Outline() for step in chain.steps for kind in step.targets if kind not in filed}
    if not outputs or any(chain.faults()):
        return

    def watch(step: Step, rows: list[Row], seconds: float) -> None:
        for row in rows:
            if output := outputs.get(Kind(row.type, row.version)):
                output.add(skeleton(codec.decode(row.data)))

    Loop(project, store, Run(chain, project.decode, watch=watch)).play(EVERYTHING)
    for kind, output in outputs.items():
        if kind in outlines:
            outlines[kind].allow_nulls_of(output)
        elif output.seen:
            outlines[kind] = output.settled()


def _write_schemas(project: Project, outlines: dict[Kind, Outline]) -> list[list[object]]:
    existing, written = load_catalog(project.schema_folder), []
    folders = {kind.family: Path(it.place.file).parent for kind, it in existing.items() if it.place}
    for kind in sorted(outlines.keys() - existing.keys()):
        file = folders.get(kind.family, project.schema_folder / _folder_name(kind.type)) / f"v{kind.version}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as out:
            out.write(
                json.dumps({"$schema": LATEST_DRAFT, **outlines[kind].schema()}, indent=2, ensure_ascii=False) + "\n"
            )
        written.append([os.path.relpath(file), outlines[kind].seen])
    return written


def _folder_name(type: str) -> str:
    """One folder on any system, whatever the type holds. The catalog undoes the escapes."""
    unsafe = r'[\x00-\x1f\x7f%/\\:*?"<>|]|^[. ]|[. ]$|^j(?=sonschema$)'
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", type)


def _write_config(project: Project, layout: Settings, report: Report) -> bool:
    config = project.config
    store, had_password = _without_password(config.required_store())
    if "://" not in store and Path(store).is_relative_to(config.root):
        store = Path(store).relative_to(config.root).as_posix()
    layout_text = f"[layout]\n{as_toml(layout)}" if layout else ""
    if config.file:
        report.notes.append(
            f"{config.file.name} was left as it is." + (f" Add to it:\n{layout_text.rstrip()}" if layout else "")
        )
        return False
    text = as_toml({"store": store, **({"app": config.app} if config.app else {})})
    if layout.keys() - {"table"}:
        layout_text = f"# Guessed from the names of the columns.\n{layout_text}"
        report.notes.append("The store's layout is a guess. Check [layout] in workbench.toml.")
    with (config.root / "workbench.toml").open("x", encoding="utf-8") as file:
        file.write(f"{text}\n{layout_text}" if layout else text)
    if had_password:
        report.notes.append("The password was left out. Give it in PGPASSWORD or ~/.pgpass, or set WB_STORE.")
    return True


def _without_password(location: str) -> tuple[str, bool]:
    if "://" not in location:
        return location, False
    from sqlalchemy import URL, make_url

    url = make_url(location)
    query = {name: value for name, value in url.query.items() if "password" not in name.lower()}
    bare = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    return bare.render_as_string(), bool(url.password) or query != url.query
