"""`wb init`: a configuration and schemas from what a store holds. It adds files, and never changes one."""

import json
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from workbench import system
from workbench.events import BY_SHAPE, Kind, family_of
from workbench.inspection.adoption import adopt_models
from workbench.inspection.census import Census, KindCensus
from workbench.inspection.counting import take_census
from workbench.inspection.pasting import as_toml, top_level_settings, what_to_paste, without_password
from workbench.inspection.proposal import Proposal, open_or_guess
from workbench.json_values import codec
from workbench.project import Project
from workbench.projections.program_sources import BRIDGE
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import Reader
from workbench.results.findings import counted
from workbench.results.report import Report, Section, Table
from workbench.schemas.catalog import Catalog
from workbench.schemas.inference import Outline
from workbench.schemas.schema import LATEST_DRAFT, Schema
from workbench.schemas.skeletons import skeleton
from workbench.stores.source import EVERYTHING, Source
from workbench.upcasting.chain import MISSING_STEP, Chain
from workbench.upcasting.executor import Executor, Hop
from workbench.upcasting.faults import UNKNOWN_VERSION
from workbench.workers.options import DEFAULT_POOL, PoolOptions
from workbench.workers.progress import progress

ERA_EVENTS = 5  # with fewer, two shapes may well follow each other by chance


def init(project: Project, table: str | None = None, pool: PoolOptions = DEFAULT_POOL) -> Report:
    """Infer a schema for each stored kind that has none, and write those and workbench.toml."""
    with open_or_guess(project, table) as (store, layout):
        census = take_census(project, store, pool)
        section = Section(counts={name: census.counts[name] for name in ("events_read", "streams")})
        outlines, unreadable = _stored_outlines(project, store, census, section), census.counts["events_unreadable"]
        if census.counts["payloads_only_text"] and any(it.code == NOTHING_CHECKED.name for it in census.findings):
            return Report.of(
                "init", "No payload could be read. Nothing was written.", Section(findings=census.findings)
            )
        if not outlines and not (census.events and project.catalog and not unreadable):
            section.findings.extend(census.findings)
            if not section.findings:
                section.findings.add(NOTHING_CHECKED, f"There are no events in {store.shown} to infer schemas from.")
            return Report.of("init", "No event could be read. Nothing was written.", section)
        _learn_from_steps(project, store, outlines)
        documents = {kind: outline.schema() for kind, outline in outlines.items()}
        if project.config.models:
            adoption = adopt_models(project, store, documents)
            documents = adoption.documents
            section.notes += adoption.notes
    written = _write_schemas(project, documents, outlines)
    section.counts["schemas_written"] = len(written)
    section.tables.append(Table("Schemas", ["file", "events read"], written))
    section.notes += _write_config(project, layout)
    section.notes += _write_bridge(project)
    if unreadable:
        section.findings.extend(census.findings)
        section.notes.append(f"No schema covers the {counted(unreadable, 'event')} that could not be read.")
    if store.layout.name in ("eventsourcing", "Protean") and not project.app:
        section.notes.append('To use the upcasters and aggregates that you have, set `app = "module:name"`.')
    section.notes.append(_next_command(project))
    summary = f"Wrote {'' if project.config.file else 'workbench.toml and '}{counted(len(written), 'schema')}."
    return Report.of("init", summary, section)


def _next_command(project: Project) -> str:
    if not project.config.models:
        return "Next, `wb verify` checks the history, or names the steps that are missing."
    chain = Chain(project.schema_files().catalog, project.chain.steps)
    if any(fault.code is MISSING_STEP for fault in chain.faults()):
        return "Next, `wb new` drafts the steps that old versions lack."
    return "Next: `wb check`."


def _stored_outlines(project: Project, store: Source, census: Census, section: Section) -> dict[Kind, Outline]:
    outlines: dict[Kind, Outline] = {}
    numbered: dict[tuple[str, object], Kind] = {}
    for (type, version), kind_census in census.events.items():
        try:
            if version not in (None, "", BY_SHAPE):
                numbered[type, version] = Kind(type, version)
        except ValueError:
            message = f"{type} is stored at a version that is not a number, so no schema can stand for it."
            section.findings.add(UNKNOWN_VERSION, message, count=kind_census.span.count)
    kinds: dict[Kind, list[KindCensus]] = {}
    for (type, version), kind_census in census.events.items():
        known = project.catalog.versions(type)
        if not kind_census.skeletons or not type:
            continue
        if version == BY_SHAPE and not known:
            eras = list(_eras(kind_census))
            outlines |= {Kind(type, number): outline for number, outline in enumerate(eras, 1)}
            if len(eras) > 1:
                section.notes.append(f"{type} had {len(eras)} shapes, one after another, so it got that many versions.")
        elif version in (None, ""):  # the type's first
            others = [kind for kind in numbered.values() if kind.family == family_of(type)]
            first = known[0] if known else min([Kind(type, 1), *others])
            alike = [census.events[key] for key, kind in numbered.items() if kind == first]
            if (
                alike
                and not known
                and first.number
                and (store.layout.absent_version_is_apart or _differ(kind_census, alike))
            ):
                first = Kind(type, 0)
                section.notes.append(f"{type} without a version is not what it is with one, so it became {first}.")
            kinds.setdefault(first, []).append(kind_census)
        elif (type, version) in numbered:
            kinds.setdefault(numbered[type, version], []).append(kind_census)
    for kind, spellings in kinds.items():
        outlines[kind] = Outline.of(kind_census.outline for kind_census in spellings)
    return outlines


def _differ(one: KindCensus, others: list[KindCensus]) -> bool:
    return {it.paths for it in one.shapes()}.isdisjoint(it.paths for other in others for it in other.shapes())


def _eras(kind_census: KindCensus) -> Iterator[Outline]:
    """Shapes written side by side are one version with optional fields. One that replaced them is the next."""
    shapes = kind_census.shapes()
    spans: list[tuple[Any, Any]] = [(it.span.low, it.span.high) for it in shapes]
    if any(low is None for low, _ in spans):
        spans = [(it.span.first, it.span.last) for it in shapes]
    if kind_census.varied.count or any(low is None for low, _ in spans):
        yield kind_census.outline
        return
    era, end, left = Outline(), spans[0][0], sum(shape.span.count for shape in shapes)
    for shape, (low, high) in zip(shapes, spans, strict=True):
        if low > end and min(era.seen, left) >= ERA_EVENTS:
            yield era.settled(like=kind_census.outline)
            era = Outline()
        for each, count in shape.skeletons:
            era.add(each, count)
        end, left = max(end, high), left - shape.span.count
    yield era.settled(like=kind_census.outline)


def _learn_from_steps(project: Project, store: Source, outlines: dict[Kind, Outline]) -> None:
    """Steps that exist add two things: kinds that no event is stored as yet, and null or text for what old ones lack.

    Anything more would make the schemas agree with a wrong step.
    """
    filed = {kind for kind, schema in project.catalog.items() if schema.place}
    lenient = {kind: Schema(outline.schema(lenient=True)) for kind, outline in outlines.items() if kind not in filed}
    chain = Chain(
        Catalog({**project.catalog, **lenient}), project.chain.steps, project.chain.serialized, project.chain.lookups
    )
    outputs = {kind: Outline() for step in chain.steps for kind in step.targets if kind not in filed}
    if not outputs or any(chain.faults()):
        return

    loop = Loop(
        Reader(project, store, catalog=chain.catalog), store.partition(EVERYTHING), Executor(chain, project.decode)
    )
    with progress("Trying the steps", store.count()) as advance:
        loop.run(_StepOutputs(outputs, advance))
    for kind, output in outputs.items():
        if kind in outlines:
            outlines[kind].allow_gaps_of(output)
        elif output.seen:
            outlines[kind] = output.settled()


class _StepOutputs(Observer[None]):
    def __init__(self, outlines: dict[Kind, Outline], advance: Callable[[int], None]) -> None:
        self._outlines, self._advance = outlines, advance

    def on_stream_end(self, stream: StreamState) -> None:
        self._advance(stream.index)

    def on_hop(self, hop: Hop) -> None:
        for row in hop.rows:
            if outline := self._outlines.get(Kind(row.type, row.version)):
                outline.add(skeleton(codec.decode(row.data)))


def _write_schemas(
    project: Project, documents: dict[Kind, dict[str, Any]], outlines: dict[Kind, Outline]
) -> list[list[object]]:
    files = project.schema_files()
    written: list[list[object]] = []
    for kind in sorted(documents.keys() - files.catalog.keys()):
        file = files.path_for(kind)
        file.parent.mkdir(parents=True, exist_ok=True)
        document = {"$schema": LATEST_DRAFT, **files.naming(kind, file), **documents[kind]}
        with file.open("x", encoding="utf-8", newline="\n") as out:
            out.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
        written.append([system.relative_path(file), outlines.get(kind, Outline()).seen])
    return written


def _write_bridge(project: Project) -> list[str]:
    """Give a JavaScript project the program's side of the protocol. Returns notes for the user."""
    root = project.config.root
    if not (root / "package.json").is_file() or (root / "wb.mjs").exists() or project.chain.steps:
        return []
    is_typed = (root / "tsconfig.json").is_file()
    for name in ("wb.mjs", "wb.d.mts") if is_typed else ("wb.mjs",):
        if not (root / name).exists():
            shutil.copyfile(BRIDGE / name, root / name)
    script = "workbench.ts" if is_typed else "workbench.mjs"
    command = ["npx", "tsx", script] if is_typed else ["node", script]
    return [
        f"Wrote wb.mjs, through which wb can run your own upcaster. Import that in {script}, and add:\n"
        'import { serve } from "./wb.mjs";\nawait serve({ upcast });',
        f"Then add to workbench.toml:\n[program]\ncommand = {json.dumps(command)}\nupcasts = true",
    ]


def _write_config(project: Project, layout: Proposal) -> list[str]:
    """Returns notes for the user."""
    config = project.config
    notes = []
    is_guess = bool(layout.keys() - {"table"})
    if not config.file_names_store and without_password(config.required_store()) != config.store:
        notes.append("The password was left out. Give it in PGPASSWORD or MYSQL_PWD, or set WB_STORE.")
    if config.file:
        if is_guess:
            notes.insert(0, "The store's layout is a guess. Check it before you paste it.")
        note = f"{config.file.name} was left as it is."
        if missing := what_to_paste(config, layout):
            note += f" Add to it what it lacks.\n{missing}"
        return [*notes, note]
    text = as_toml(top_level_settings(config))
    if layout:
        comment = "# Guessed from the names, keys and values of the columns.\n" if is_guess else ""
        text += f"\n{comment}[layout]\n{as_toml(layout)}"
    if is_guess:
        notes.insert(0, "The store's layout is a guess. Check [layout] in workbench.toml.")
    with (config.root / "workbench.toml").open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)
    return notes
