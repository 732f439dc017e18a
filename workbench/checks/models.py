"""Whether each model is still what its schema file says, and what to do if not."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from workbench.checks.lock.file import Lock
from workbench.checks.lock.normalize import accepts_the_same, normalize
from workbench.checks.positions import positions_in, reorderings
from workbench.events import Kind
from workbench.models.limits import LIMITS, tightened
from workbench.models.model import Model
from workbench.models.schemas import FORMAT_KEYWORD
from workbench.models.written import as_declared
from workbench.project import Project
from workbench.results.findings import Code, Fault
from workbench.schemas.documents import write_json
from workbench.schemas.fields import Field
from workbench.schemas.keywords import MARK, members_of
from workbench.schemas.references import Subschema
from workbench.schemas.schema import Schema

MODEL_DIFFERS = Code(
    "model-differs",
    "A model is not what its schema file says, so stored events may no longer load as they did.",
    "Run `wb new`.",
)
UNANSWERED = "TODO"  # how the reason of a drafted `drop` starts


class _Annotations(NamedTuple):
    """What a schema says of a field, apart from which values are valid."""

    marks: set[str]
    defaults: set[str]
    limits: list[dict[str, Any]]


def model_faults(project: Project, lock: Lock) -> Iterator[Fault]:
    """Yield a fault for each model that differs from its file, or has none, and for each class that is gone."""
    yield from _faults_of_vanished(project, lock)
    for kind, model in project.models.items():
        if fault := model_fault(project, kind, model, lock):
            yield fault


def changed_models(project: Project, lock: Lock) -> Iterator[Fault]:
    """Yield a fault for each model that may load stored events wrongly. A new type has no history to misread."""
    yield from _faults_of_vanished(project, lock)
    for kind, model in project.models.items():
        has_history = any(schema_file(project, known) for known in project.catalog.versions(kind.type))
        if has_history and (fault := model_fault(project, kind, model, lock)):
            yield fault


def vanished_kinds(project: Project) -> list[Kind]:
    """List the current kinds whose schema was made from a class that `models` no longer has."""
    if not project.config.models:
        return []
    return [
        kind
        for kind, schema in project.catalog.items()
        if kind not in project.models and is_complete(schema) and is_latest(project, kind)
    ]


def _faults_of_vanished(project: Project, lock: Lock) -> Iterator[Fault]:
    for kind in vanished_kinds(project):
        fix = "Restore the class, or run `wb new` to draft a rename, a split or a drop."
        if kind not in lock.kinds():
            fix += f" If no {kind} was ever stored, delete its schema file instead."
        message = f"The class of {kind} is gone from `models`, so its stored events would reach no model."
        yield Fault(MODEL_DIFFERS._replace(fix=fix), message, project.catalog[kind].place)
    for step in project.chain.steps:
        if step.action == "drop" and step.reason.startswith(UNANSWERED):
            fix = "Write the `reason` why nothing needs these events, or replace the drop by a step to another class."
            message = f"The drop of {step.sources[0]} still has a TODO for its reason."
            yield Fault(MODEL_DIFFERS._replace(fix=fix), message, step.place)


def lost_mark_fault(kind: Kind, model: Model, written: Schema) -> Fault | None:
    """Return the fault of a model that leaves a personal field without any mark. No new version would mend that."""
    before = _annotations(written)
    lost = []
    for name, field, is_inside_personal in Field([Subschema.root(Schema(model.schema))]).declared():
        was_personal = name in before and before[name].marks - {"False"}
        if was_personal and not (is_inside_personal or field.holds_personal):
            lost.append(name)
    after = _annotations(Schema(model.schema))
    names = ", ".join(f"'{name}'" for name in dict.fromkeys(lost) if not after[name].marks)
    if not names:
        return None
    fix = f'Restore `"{MARK}": True` on {names}. If the values were never personal, write `"{MARK}": False` there.'
    message = f"{model.cls.__name__} differs from {kind}: {names} has lost its mark."
    return Fault(MODEL_DIFFERS._replace(fix=fix), message, model.place)


def model_fault(project: Project, kind: Kind, model: Model, lock: Lock) -> Fault | None:
    """Return the fault of a model that differs from its file, or has none."""
    name = model.cls.__name__
    written = schema_file(project, kind)
    if written is None:
        return Fault(MODEL_DIFFERS, f"{name} has no schema file for {kind}.", model.place)
    if not differs(model, written):
        return None
    if fault := lost_mark_fault(kind, model, written):
        return fault
    message = f"{name} differs from {kind}."
    why_not = why_not_wider(written, Schema(model.schema))
    if why_not is None:
        return Fault(MODEL_DIFFERS, f"{message} Old events stay valid.", model.place)
    if kind not in lock.kinds():
        return Fault(MODEL_DIFFERS, f"{name} differs from {kind}, which is not released: {why_not}.", model.place)
    if not is_latest(project, kind):
        code = MODEL_DIFFERS._replace(fix=f"Undo the change to {name}, since {kind} is no longer current.")
        return Fault(code, f"{name} differs from {kind}: {why_not}.", model.place)
    return Fault(MODEL_DIFFERS, f"{message} It needs a new version: {why_not}.", model.place)


def is_latest(project: Project, kind: Kind) -> bool:
    """Tell whether no version, no class and no step comes after a kind."""
    known = [*project.catalog, *project.models]
    return kind not in project.chain.leaving and not any(other > kind for other in known if other.family == kind.family)


def schema_file(project: Project, kind: Kind) -> Schema | None:
    """Return the schema of a kind, if it has a file."""
    schema = project.catalog.get(kind)
    if schema is None or schema.place is None:
        return None
    return schema


def is_complete(schema: Schema) -> bool:
    """Tell whether a schema holds a model's limits and all its written forms, which a file of format 1 does not."""
    return isinstance(schema.document, dict) and FORMAT_KEYWORD in schema.document


def lacks_records(model: Model, written: Schema) -> bool:
    """Tell whether a file lacks what would show a later change of its class: the limits, or the names of positions."""
    if model.schema == written.document:
        return False
    return not is_complete(written) or bool(positions_in(Schema(model.schema)).keys() - positions_in(written).keys())


def differs(model: Model, written: Schema) -> bool:
    """Tell whether a model and a schema differ in their payloads, fields, order, marks, defaults or limits."""
    if model.schema == written.document:
        return False
    derived = Schema(model.schema)
    if not is_complete(written):
        return not _same(written, _declared_part(derived), with_limits=False)
    return not (_same(written, derived) and _same(_declared_part(written), _declared_part(derived)))


def _same(left: Schema, right: Schema, with_limits: bool = True) -> bool:
    if not accepts_the_same(left, normalize(right)):
        return False
    positions = positions_in(right)
    if any(positions.get(name) != orders for name, orders in positions_in(left).items()):
        return False
    return _annotations(left, with_limits) == _annotations(right, with_limits)


def may_be_written(kind: Kind, model: Model, written: Schema, lock: Lock) -> bool:
    """Tell whether a model may replace its schema file. A released file may only get other marks and descriptions."""
    if lost_mark_fault(kind, model, written):
        return False
    if kind not in lock.kinds():
        return True
    derived = Schema(model.schema)
    return accepts_the_same(written, normalize(derived)) and not why_not_wider(written, derived)


def why_not_wider(old: Schema, new: Schema) -> str | None:
    """Say why an old event might be invalid under a new schema, or be read otherwise. Return None if it cannot."""
    declared_before = _declared_part(old)
    declared_now = _declared_part(new)
    reason = _why_old_events_read_differently(declared_before, declared_now)
    if reason:
        return reason
    for field, limit in tightened_limits(old, new):
        return f"'{field}' has a stricter `{limit}`, so old events may not load"
    reason = _why_invalid(declared_before, declared_now)
    if reason or declared_before.document == old.document:
        return reason
    # Written forms follow from what is declared. Only one that is gone, as with a serializer, can be shown to matter.
    return _why_invalid(old, new, needs_proof=True)


def lost_fields(old: Schema, new: Schema) -> list[str]:
    """Return the fields that one schema declares, and the next does not."""
    kept = _annotations(new)
    return [name for name in _annotations(_declared_part(old)) if name not in kept]


def other_defaults(old: Schema, new: Schema) -> list[str]:
    """Return the fields that had a default, and now have another or none."""
    before = _annotations(old)
    after = _annotations(new)
    return [name for name in before if name in after and before[name].defaults not in (set(), after[name].defaults)]


def has_same_fields(old: Schema, new: Schema) -> bool:
    """Tell whether two versions differ in nothing but a constant, such as the version that they state."""
    before = _without_constants(old)
    after = _without_constants(new)
    if not is_complete(old):
        return _same(before, _declared_part(after), with_limits=False)
    return _same(before, after) and _same(_declared_part(before), _declared_part(after))


def _without_constants(schema: Schema) -> Schema:
    if not isinstance(schema.document, dict):
        return schema
    fields = dict(schema.document.get("properties", {}))
    for name, field in fields.items():
        if isinstance(field, dict) and len(members_of(field) or ()) == 1:
            fields[name] = {}
    return Schema(schema.document | {"properties": fields}, schema.place, schema.uri, schema.retrieve)


def tightened_limits(old: Schema, new: Schema) -> Iterator[tuple[str, str]]:
    """Yield each field under which a model loads less than before, with the name of the limit."""
    if not is_complete(old):
        return
    before = _annotations(old)
    for name, now in _annotations(new).items():
        if name in before and (limit := tightened(before[name].limits, now.limits)):
            yield name, limit


def _why_old_events_read_differently(old: Schema, new: Schema) -> str | None:
    for name in lost_fields(old, new):
        return f"'{name}' is gone, so its stored values would be lost"
    for reordering in reorderings(old, new):
        return f"{reordering.subject} is stored by position, and its fields have changed {reordering.change}"
    after = _annotations(new)
    for name, before in _annotations(old).items():
        was_personal = bool(before.marks - {"False"})  # marks are kept as text
        if was_personal and not after[name].marks:
            return f"'{name}' has lost its mark, which only `\"x-personal\": false` takes back"
    for name in other_defaults(old, new):
        return f"'{name}' has another default, which would change old events"
    return None


def _why_invalid(old: Schema, new: Schema, needs_proof: bool = False) -> str | None:
    from workbench.checks.compatibility import compatibility  # slow to import, and most runs find no change

    verdict = compatibility(old, new)
    if verdict.answer.startswith("compatible") or (needs_proof and verdict.answer == "undecided"):
        return None
    return f"old events may be invalid, since {verdict.reason}"


def _declared_part(schema: Schema) -> Schema:
    return Schema(as_declared(schema.document), schema.place, schema.uri, schema.retrieve)


def _annotations(schema: Schema, with_limits: bool = True) -> dict[str, _Annotations]:
    found: dict[str, _Annotations] = {}
    for name, field, _ in Field([Subschema.root(schema)]).declared():
        marks = {repr(node[MARK]) for node in field.schemas if MARK in node}
        defaults = {repr(node["default"]) for node in field.schemas if "default" in node}
        limits = [node[LIMITS] for node in field.schemas if LIMITS in node and with_limits]
        if name in found:  # the items of a tuple share one name
            marks |= found[name].marks
        found[name] = _Annotations(marks, defaults, sorted(limits, key=repr))
    return found


def write_schema(project: Project, kind: Kind, model: Model) -> Path:
    """Write a model's schema as that of a kind, and return the file."""
    return write_document(project, kind, model.schema)


def write_document(project: Project, kind: Kind, document: dict[str, Any]) -> Path:
    """Write the schema of a kind, and return the file."""
    files = project.schema_files()
    written = schema_file(project, kind)
    file = Path(written.place.file) if written and written.place else files.path_for(kind)
    write_json(file, document | files.naming(kind, file))
    return file
