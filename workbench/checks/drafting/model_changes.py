"""What each model needs after an edit of its class. Nothing is written here."""

import re
from typing import Any, Literal, NamedTuple

from workbench.checks.drafting.stored_values import would_lose_stored_values
from workbench.checks.lock.file import Lock
from workbench.checks.models import (
    differs,
    is_latest,
    lacks_records,
    lost_mark_fault,
    may_be_written,
    schema_file,
    why_not_wider,
)
from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.models.model import Model
from workbench.models.versions import SourceEdit, raised_schema, version_edits
from workbench.project import Project
from workbench.results.findings import refuse
from workbench.schemas.schema import Schema


class ModelChange(NamedTuple):
    """A schema to write from a model."""

    # A file is completed if it lacks what `wb` now records, and its class has not changed.
    action: Literal["add", "rewrite", "widen", "complete", "raise"]
    kind: Kind
    model: Model
    document: dict[str, Any]
    edits: tuple[SourceEdit, ...] = ()


def change_of(project: Project, kind: Kind, lock: Lock) -> ModelChange | None:
    """Decide what a model needs so that it matches its schema, or return None if it does."""
    model = project.models[kind]
    written = schema_file(project, kind)
    if written is None:
        return ModelChange("add", kind, model, model.schema)
    if not differs(model, written):
        return ModelChange("complete", kind, model, model.schema) if lacks_records(model, written) else None
    if fault := lost_mark_fault(kind, model, written):
        refuse([fault])
    is_wider = why_not_wider(written, Schema(model.schema)) is None
    if kind not in lock.kinds():
        if is_wider or not would_lose_stored_values(project, kind, model):
            return ModelChange("rewrite", kind, model, model.schema)
    elif may_be_written(kind, model, written, lock):
        return ModelChange("rewrite", kind, model, model.schema)
    elif is_wider:
        return ModelChange("widen", kind, model, model.schema)
    return next_version_of(project, kind)


def next_version_of(project: Project, kind: Kind) -> ModelChange:
    """Plan the next version of a model, whose class is still at this kind."""
    model = project.models[kind]
    if not is_latest(project, kind):
        raise WorkbenchError(
            f"{model.place}: {kind} is no longer current, so it takes no new version. "
            f"Undo the change to {model.cls.__name__}."
        )
    raised = after(kind)
    if not model.versioned:
        return ModelChange("raise", raised, model, model.schema)
    edits = version_edits(model, kind, raised, project.config.models or "")
    return ModelChange("raise", raised, model, raised_schema(model, kind, raised), tuple(edits))


def after(old: Kind) -> Kind:
    """Return the next major version of a kind."""
    major, *rest = re.split(r"([.-])", str(old.version))
    return Kind(old.type, str(int(major) + 1) + "".join(part if part in ".-" else "0" for part in rest))
