"""`wb init`: a configuration and schemas from what a store holds. It adds files, and never changes one."""

import json
import shutil
from typing import Any

from workbench import system
from workbench.commands.inferred_schemas import learn_from_steps, stored_outlines
from workbench.events import Kind
from workbench.inspection.adoption import adopt_models
from workbench.inspection.census import Census
from workbench.inspection.counting import take_census
from workbench.inspection.pasting import as_toml, top_level_settings, what_to_paste, without_password
from workbench.inspection.proposal import Proposal, open_or_guess
from workbench.project import Project
from workbench.projections.program_sources import BRIDGE
from workbench.replay.evidence import NOTHING_CHECKED
from workbench.results.findings import counted
from workbench.results.report import Report, Section, Table
from workbench.schemas.inference import Outline
from workbench.schemas.schema import LATEST_DRAFT
from workbench.stores.source import Source
from workbench.upcasting.chain import MISSING_STEP, Chain
from workbench.workers.options import DEFAULT_POOL, PoolOptions


def init(project: Project, table: str | None = None, pool: PoolOptions = DEFAULT_POOL) -> Report:
    """Infer a schema for each stored kind that has none, and write those and workbench.toml."""
    with open_or_guess(project, table) as (store, layout):
        census = take_census(project, store, pool)
        section = Section(counts={name: census.counts[name] for name in ("events_read", "streams")})
        outlines = stored_outlines(project, store, census, section)
        if _has_no_readable_payload(census):
            summary = "No payload could be read. Nothing was written."
            return Report.of("init", summary, Section(findings=census.findings))
        if not outlines and not _needs_no_outline(project, census):
            return _no_readable_event(store, census, section)

        learn_from_steps(project, store, outlines)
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
    _add_advice(project, store, census, section)
    summary = f"Wrote {'' if project.config.file else 'workbench.toml and '}{counted(len(written), 'schema')}."
    return Report.of("init", summary, section)


def _has_no_readable_payload(census: Census) -> bool:
    if not census.counts["payloads_only_text"]:
        return False
    return any(finding.code == NOTHING_CHECKED.name for finding in census.findings)


def _needs_no_outline(project: Project, census: Census) -> bool:
    """Tell whether there are events, all of them readable, and schemas for them to be read with."""
    return bool(census.events and project.catalog and not census.counts["events_unreadable"])


def _no_readable_event(store: Source, census: Census, section: Section) -> Report:
    section.findings.extend(census.findings)
    if not section.findings:
        section.findings.add(NOTHING_CHECKED, f"There are no events in {store.shown} to infer schemas from.")
    return Report.of("init", "No event could be read. Nothing was written.", section)


def _add_advice(project: Project, store: Source, census: Census, section: Section) -> None:
    if unreadable := census.counts["events_unreadable"]:
        section.findings.extend(census.findings)
        section.notes.append(f"No schema covers the {counted(unreadable, 'event')} that could not be read.")
    if store.layout.name in ("eventsourcing", "Protean") and not project.app:
        section.notes.append('To use the upcasters and aggregates that you have, set `app = "module:name"`.')
    section.notes.append(_next_command(project))


def _next_command(project: Project) -> str:
    if not project.config.models:
        return "Next, `wb verify` checks the history, or names the steps that are missing."
    chain = Chain(project.schema_files().catalog, project.chain.steps)
    if any(fault.code is MISSING_STEP for fault in chain.faults()):
        return "Next, `wb new` drafts the steps that old versions lack."
    return "Next: `wb check`."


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
    if (root / "tsconfig.json").is_file():
        files = ["wb.mjs", "wb.d.mts"]
        script = "workbench.ts"
        command = ["npx", "tsx", script]
    else:
        files = ["wb.mjs"]
        script = "workbench.mjs"
        command = ["node", script]

    for name in files:
        if not (root / name).exists():
            shutil.copyfile(BRIDGE / name, root / name)
    return [
        f"Wrote wb.mjs, through which wb can run your own upcaster. Import that in {script}, and add:\n"
        'import { serve } from "./wb.mjs";\nawait serve({ upcast });',
        f"Then add to workbench.toml:\n[program]\ncommand = {json.dumps(command)}\nupcasts = true",
    ]


def _write_config(project: Project, layout: Proposal) -> list[str]:
    """Write workbench.toml, or say what an existing one lacks. Returns notes for the user."""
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
