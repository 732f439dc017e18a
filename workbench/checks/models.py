"""Whether each model is still what its schema file says, and what to do if not."""

from collections.abc import Iterator
from pathlib import Path

from workbench.checks.compatibility import compatibility
from workbench.checks.lock.file import Lock
from workbench.checks.lock.normalize import accepts_the_same, normalize
from workbench.events import Kind
from workbench.findings import Code, Fault
from workbench.models.model import Model
from workbench.project import Project
from workbench.schemas.documents import write_json
from workbench.schemas.fields import Field
from workbench.schemas.references import Subschema
from workbench.schemas.schema import Schema

MODEL_DIFFERS = Code(
    "model-differs",
    "A model is not what its schema file says, so stored events may no longer load as they did.",
    "Run the command that the message names, or undo the change.",
)


def model_faults(project: Project, lock: Lock) -> Iterator[Fault]:
    """Yield a fault for each model that differs from its file, or has none."""
    for kind, model in project.models.items():
        name, written = model.cls.__name__, project.catalog.get(kind)
        if not (written and written.place):
            yield Fault(MODEL_DIFFERS, f"{name} has no schema file for {kind}. Run `wb schemas`.", model.place)
        elif differs(model, written):
            yield Fault(MODEL_DIFFERS, f"{name} differs from {kind}. {advice(kind, model, written, lock)}", model.place)


def differs(model: Model, written: Schema) -> bool:
    """Tell whether a model takes other payloads than a schema, or has other fields, marks or defaults."""
    return not accepts_the_same(written, normalize(Schema(model.schema))) or (
        _declared(written) != _declared(Schema(model.schema))
    )


def may_be_written(kind: Kind, model: Model, written: Schema, lock: Lock) -> bool:
    """A released file may only get other marks and descriptions."""
    new = Schema(model.schema)
    return kind not in lock.kinds() or (accepts_the_same(written, normalize(new)) and not why_not_wider(written, new))


def advice(kind: Kind, model: Model, written: Schema, lock: Lock) -> str:
    """Say what to do about a changed model."""
    why_not = why_not_wider(written, Schema(model.schema))
    add = "Give it the next version, run `wb schemas`, and then" if model.versioned else "Run"
    if may_be_written(kind, model, written, lock):
        stored = f" If such events are stored, it needs a new version instead: {why_not}." if why_not else ""
        return f"Run `wb schemas`.{stored}"
    if why_not:
        return f"It needs a new version: {why_not}. {add} `wb new {kind.type}`."
    return f"Old events stay valid, so run `wb lock --widen {kind}`."


def why_not_wider(old: Schema, new: Schema) -> str | None:
    """Say why an old event might be invalid under a new schema, or be read otherwise. Return None if it cannot."""
    before, after = _declared(old), _declared(new)
    if gone := next((it for it in before if it not in after), None):
        return f"'{gone}' is gone, so its stored values would be lost"
    if unmarked := next((it for it in before if before[it][0] - {"False"} and not after[it][0]), None):
        return f"'{unmarked}' has lost its mark, which only `\"x-personal\": false` takes back"
    if changed := next((it for it in before if before[it][1] and before[it][1] != after[it][1]), None):
        return f"'{changed}' has another default, which would change old events"
    verdict = compatibility(old, new)
    return None if verdict.answer.startswith("compatible") else f"old events may be invalid, since {verdict.reason}"


def _declared(schema: Schema) -> dict[str, list[set[str]]]:
    """Each field's marks and defaults."""
    return {
        name: [{repr(it[word]) for it in field.schemas if word in it} for word in ("x-personal", "default")]
        for name, field, _ in Field([Subschema.root(schema)]).declared()
    }


def write_schema(project: Project, kind: Kind, model: Model) -> Path:
    """Write a model's schema as that of a kind, and return the file."""
    place = kind in project.catalog and project.catalog[kind].place
    files = project.schema_files()
    file = Path(place.file) if place else files.path_for(kind)
    write_json(file, model.schema | files.naming(kind, file))
    return file
