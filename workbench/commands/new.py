"""`wb new [TYPE]`: the schemas and steps that a change of events needs."""

import json
import re
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path

from workbench.checks.drafting.code import DraftedStep, StepCode
from workbench.checks.drafting.draft import not_implemented
from workbench.checks.drafting.model_changes import ModelChange, after, change_of, next_version_of
from workbench.checks.drafting.splits import draft_split, parts_split_off
from workbench.checks.drafting.step_files import create, write_step
from workbench.checks.drafting.stored_values import records_no_version
from workbench.checks.drafting.upcasts import draft_upcast
from workbench.checks.drafting.vanished import draft_for_vanished
from workbench.checks.lock.file import FORMAT, NAME, Lock, read_lock, write_lock
from workbench.checks.lock.normalize import accepts_the_same, normalize
from workbench.checks.lock.released import changed_or_deleted
from workbench.checks.models import has_same_fields, schema_file, vanished_kinds, write_document
from workbench.checks.positions import reorderings
from workbench.commands.new_for_program import drafts_for_program, write_drafts
from workbench.errors import WorkbenchError
from workbench.events import Kind, family_of
from workbench.models.versions import apply_edits
from workbench.project import Project
from workbench.results.findings import Place, refuse
from workbench.results.report import Report
from workbench.schemas.catalog import Catalog
from workbench.schemas.documents import read_text
from workbench.schemas.schema import Schema
from workbench.upcasting.chain import MISSING_STEP, Chain

_FIRST_SCHEMA = """\
{
  "$schema": "https://json-schema.org/draft/2020-12/schema",
  "type": "object",
  "properties": {},
  "required": [],
  "additionalProperties": false
}
"""


def new(project: Project, type: str | None = None) -> Report:
    """Write what changed models need, and the missing steps. A named type that needs neither gets a version."""
    if project.program_steps and (drafts := drafts_for_program(project, type)):
        return write_drafts(project, drafts)

    lock = read_lock(project.config.root)
    changes = _model_changes(project, type, lock)
    catalog = _catalog_with(project, changes)
    _refuse_broken_chain(project, catalog)
    vanished = [kind for kind in vanished_kinds(project) if _is_asked_for(kind, type)]

    if type and not vanished and _is_up_to_date(project, catalog, type, changes):
        current = _current_version(project, catalog, type)
        if current is None:
            return _first_version(project, type)
        if current not in project.models:
            return _next_version(project, current)
        changes.append(next_version_of(project, current))
    return _draft_and_write(project, type, changes, vanished, lock)


def _is_up_to_date(project: Project, catalog: Catalog, type: str, changes: list[ModelChange]) -> bool:
    """Tell whether a type lacks no step, and none of its classes has changed."""
    return not _gaps(project, catalog, type) and all(change.action == "complete" for change in changes)


def _current_version(project: Project, catalog: Catalog, type: str) -> Kind | None:
    """Return None for a type without a schema. Raises for a type that a step has replaced."""
    versions = catalog.versions(type)
    if not versions:
        return None
    if step := project.chain.leaving.get(versions[-1]):
        raise WorkbenchError(f"{type} is no longer current ({step.name}), so it takes no new version.")
    return versions[-1]


def _draft_and_write(
    project: Project, type: str | None, changes: list[ModelChange], vanished: list[Kind], lock: Lock
) -> Report:
    new_types = _new_types(project, lock)
    catalog = _catalog_with(project, [*new_types, *changes])
    planned = {change.kind for change in changes}
    steps = _draft_for_gaps(project, catalog, type, planned, lock)
    steps += [_draft_for_vanished(project, catalog, old, lock) for old in vanished]

    split_off = {kind for step in steps for kind in step.code.targets} - planned
    changes = changes + [change for change in new_types if change.kind in split_off]
    if not changes and not steps:
        return _nothing_to_do(project)
    return _write(project, changes, steps, lock)


def _draft_for_gaps(
    project: Project, catalog: Catalog, type: str | None, planned: set[Kind], lock: Lock
) -> list[DraftedStep]:
    gaps = _gaps(project, catalog, type)
    for old, kind in gaps:
        if kind in planned:
            _refuse_same_shape(project, catalog, old, kind)
    return [_draft(project, catalog, old, kind, lock) for old, kind in gaps]


def _model_changes(project: Project, type: str | None, lock: Lock) -> list[ModelChange]:
    kinds = [kind for kind in project.models if _is_asked_for(kind, type)]
    return [change for kind in kinds if (change := change_of(project, kind, lock))]


def _is_asked_for(kind: Kind, type: str | None) -> bool:
    return type is None or kind.family == family_of(type)


def _new_types(project: Project, lock: Lock) -> list[ModelChange]:
    """A type that is split off gets its schema with the split, even if another type was named."""
    kinds = [kind for kind in project.models if not project.catalog.versions(kind.type)]
    return [change for kind in kinds if (change := change_of(project, kind, lock))]


def _catalog_with(project: Project, changes: list[ModelChange]) -> Catalog:
    planned = {change.kind: Schema(change.document) for change in changes}
    return Catalog({**project.catalog, **planned}, project.catalog.faults)


def _refuse_broken_chain(project: Project, catalog: Catalog) -> None:
    coming = {kind: Schema({}) for kind in project.models}
    chain = Chain(Catalog({**coming, **catalog}, catalog.faults), project.chain.steps)
    refuse(fault for fault in chain.faults() if fault.code is not MISSING_STEP)


def _gaps(project: Project, catalog: Catalog, type: str | None) -> list[tuple[Kind, Kind]]:
    """List each version that no step leaves, with the next version."""
    return [
        (old, kind)
        for old, kind in pairwise(catalog)
        if old.family == kind.family and _is_asked_for(old, type) and old not in project.chain.leaving
    ]


def _draft(project: Project, catalog: Catalog, old: Kind, kind: Kind, lock: Lock) -> DraftedStep:
    candidates = [other for other in project.models if other in catalog and _is_newer_type(project, other, old, lock)]
    if parts := parts_split_off(catalog, old, kind, candidates):
        return draft_split(catalog, old, kind, parts)
    has_model = any(other.family == kind.family for other in project.models)
    return draft_upcast(catalog, old, kind, has_model and has_same_fields(catalog[old], catalog[kind]))


def _draft_for_vanished(project: Project, catalog: Catalog, old: Kind, lock: Lock) -> DraftedStep:
    candidates = [kind for kind in project.models if kind in catalog and _is_newer_type(project, kind, old, lock)]
    return draft_for_vanished(catalog, old, candidates, vanished_kinds(project))


def _refuse_same_shape(project: Project, catalog: Catalog, old: Kind, kind: Kind) -> None:
    """Where only its shape tells an event's version, a step between two equal shapes could never be run."""
    before = catalog[old]
    now = catalog[kind]
    changes_values = has_same_fields(before, now) or reorderings(before, now)
    if changes_values and accepts_the_same(before, normalize(now)) and records_no_version(project):
        raise WorkbenchError(
            f"The store records no version, and {kind} would have the shape of {old}, so their events could not be "
            "told apart. Rename the field whose meaning changes, such as `amount` to `amount_cents`, and run `wb new`. "
            "Or add a version column, and name it as `version` under `[layout]`. Nothing was written."
        )


def _is_newer_type(project: Project, kind: Kind, than: Kind, lock: Lock) -> bool:
    """Tell whether a type is new in this run, or at least since a kind was released."""
    versions = project.catalog.versions(kind.type)
    released = lock.kinds()
    return not versions or (than in released and versions == [kind] and kind not in released)


def _nothing_to_do(project: Project) -> Report:
    if project.program_steps:
        raise WorkbenchError("The upcaster reaches every current version. To start another, run `wb new TYPE`.")
    if not project.models:
        raise WorkbenchError(
            "No version lacks a step. If you have changed an event class, name your classes in workbench.toml, as in "
            '`models = "shop.events"`. To start the next version of a schema that you write by hand, run `wb new TYPE`.'
        )
    notes = ["If the meaning of a field has changed, such as its unit, name the type: `wb new TYPE`."]
    summary = "Every model matches its schema, so nothing was written."
    return Report("new", summary, {"todo": 0}, notes=notes, details={"files": []})


def _write(project: Project, changes: list[ModelChange], steps: list[DraftedStep], lock: Lock) -> Report:
    released = lock.kinds()
    widened = [change for change in changes if change.action in ("widen", "complete") and change.kind in released]
    _refuse_edited_releases(project, widened, lock)

    # The edits come first, while their lines are where they were found: a step may be written to the same module.
    apply_edits([edit for change in changes for edit in change.edits])
    schema_files = [_shown(write_document(project, change.kind, change.document)) for change in changes]
    step_files = list(dict.fromkeys(_shown(write_step(project.config, step.code)) for step in steps))
    has_changed_lock = _widen_in_lock(project, widened, lock)

    summary = _what_was_written(schema_files, step_files, has_changed_lock)
    questions = sum(len(step.questions) for step in steps)
    notes = _notes(project, changes, steps, questions)
    return Report("new", summary, {"todo": questions}, notes=notes, details={"files": [*schema_files, *step_files]})


def _what_was_written(schema_files: list[str], step_files: list[str], has_changed_lock: bool) -> str:
    sentences = []
    if schema_files:
        sentences.append(f"Wrote {', '.join(schema_files)}.")
    if step_files:
        sentences.append(f"Drafted {', '.join(step_files)}.")
    if has_changed_lock:
        sentences.append(f"Commit {NAME} too.")
    return " ".join(sentences)


def _notes(project: Project, changes: list[ModelChange], steps: list[DraftedStep], questions: int) -> list[str]:
    notes = []
    for change in changes:
        notes += _notes_on_change(project, change)
    for step in steps:
        notes += _notes_on_step(step)
    notes.append("Next: fill in each TODO, and run `wb check`." if questions else "Next: `wb check`.")
    return notes


def _refuse_edited_releases(project: Project, widened: list[ModelChange], lock: Lock) -> None:
    """A model is held against its file, so that file must still be what was released."""
    kinds = {change.kind for change in widened}
    entries = {name: entry for name, entry in lock.schemas.items() if Kind.parse(name) in kinds}
    refuse(failure.fault for failure in changed_or_deleted(project, Lock(FORMAT, entries, {})))


def _widen_in_lock(project: Project, widened: list[ModelChange], lock: Lock) -> bool:
    """Record the widened schemas in the lock, and return whether the lock has changed."""
    released = lock.kinds()
    meanings = {change.kind: normalize(Schema(change.document)) for change in widened}
    if all(released[kind].meaning == meaning for kind, meaning in meanings.items()):
        return False
    for kind, meaning in meanings.items():
        released[kind].meaning = meaning
    write_lock(project.config.root, Lock(FORMAT, lock.schemas, lock.steps))
    return True


def _notes_on_change(project: Project, change: ModelChange) -> list[str]:
    kind = change.kind
    if change.action == "widen":
        return [f"{kind} is widened: old events stay valid, so it needs no new version."]
    if change.action == "complete":
        return [f"{kind}: the class is unchanged. Its file now records all that the class writes and loads."]
    if change.action == "rewrite":
        return _notes_on_rewrite(project, kind)
    edits = {edit.place: edit for edit in change.edits}.values()
    return [f"{edit.place}: raised the version from {edit.old} to {edit.new}." for edit in edits]


def _notes_on_rewrite(project: Project, kind: Kind) -> list[str]:
    notes = [f"{kind} is rewritten, with no new version."]
    for step in project.chain.steps:
        if kind in step.targets:
            notes.append(f"{step.place}: this step was kept. To have it drafted anew, delete it and run `wb new`.")
    return notes


def _notes_on_step(step: DraftedStep) -> list[str]:
    kind = step.code.targets[0] if step.code.targets else step.code.source
    sentences = [*step.decided, *(f"TODO: {question}." for question in step.questions)]
    return [f"{kind}: {sentence}" for sentence in sentences]


def _first_version(project: Project, type: str) -> Report:
    _check_new_name(project, type)
    files = project.schema_files()
    kind = Kind(type, 1)
    file = files.path_for(kind)
    named = "".join(f"\n  {json.dumps(key)}: {json.dumps(value)}," for key, value in files.naming(kind, file).items())
    create(file, _FIRST_SCHEMA.replace("{", "{" + named, 1))
    notes = ["Declare its fields. A first version needs no step."]
    return Report("new", f"Wrote {_shown(file)}.", notes=notes, details={"files": [_shown(file)]})


def _check_new_name(project: Project, type: str) -> None:
    if re.fullmatch(r".+\.v\d[\d.-]*", type):
        raise WorkbenchError(f"Name the type without a version: `wb new {type.rpartition('.v')[0]}`.")
    if not type.strip() or type != type.strip() or not type.isprintable() or type.startswith((".", "/")):
        raise WorkbenchError(f"{type!r} cannot be the name of a type.")
    if nearest := _similar_types(project, type):
        raise WorkbenchError(f"{type} has no schema. Did you mean '{nearest[0]}'? If not, create its v1.json by hand.")


def _similar_types(project: Project, type: str) -> list[str]:
    """A typing error must not start a new type. `Paid` beside `Unpaid` is far enough."""
    known = [kind.type for kind in (*project.catalog, *project.models)]
    same_last_part = [name for name in known if re.split("[.:/]", name)[-1] == type]
    by_class_name = [kind.type for kind, model in project.models.items() if model.cls.__name__ == type]
    return (same_last_part or get_close_matches(type, known, n=1, cutoff=0.9)) + by_class_name


def _next_version(project: Project, old: Kind) -> Report:
    """Copy a schema that was written by hand, for the user to edit."""
    schema = schema_file(project, old)
    if schema is None or schema.place is None:
        raise WorkbenchError(f"{old} has no schema file to start from. `wb init` writes one.")
    kind = after(old)
    target = project.schema_files().path_for(kind, suffix=None)
    text = read_text(Path(schema.place.file))
    create(target, _with_own_version(text, schema.document, str(old.version), str(kind.version)))
    if project.program_steps:
        note = f"Edit {_shown(target)}. `wb new` then drafts the conversion, for your upcaster to call."
        return Report("new", f"Wrote {_shown(target)}.", notes=[note], details={"files": [_shown(target)]})
    todo = not_implemented(f"edit {target.name}, then convert the payload here")
    step_file = write_step(project.config, StepCode("upcast", old, [kind], [todo, "return data"]))
    files = [_shown(target), _shown(step_file)]
    notes = [
        f"Edit {files[0]}, then write the step. `wb check` fails until its TODO is gone.",
        f"To have the step drafted from your edit, delete it from {files[1]} and run this command again.",
    ]
    return Report("new", f"Wrote {files[0]} and {files[1]}.", notes=notes, details={"files": files})


def _with_own_version(text: str, document: object, old: str, new: str) -> str:
    """Two files with one `$id` would be one schema to a `$ref`. Iglu's files name their version in `self`."""
    own = document if isinstance(document, dict) else {}
    for name in (own.get("$id"), own.get("id")):
        if isinstance(name, str):
            text = text.replace(name, re.sub(rf"^(.*(?<![\d.])){re.escape(old)}(?!\d)", rf"\g<1>{new}", name), 1)
    if "self" in own:
        text = re.sub(rf'("version"\s*:\s*"){re.escape(old)}"', rf'\g<1>{new}"', text, count=1)
    return text


def _shown(file: Path) -> str:
    return Place(str(file)).shown_file
