"""Whether the store holds values that a changed schema would lose."""

from contextlib import suppress
from pathlib import Path

from workbench.checks.models import lost_fields, other_defaults
from workbench.checks.positions import reorderings
from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Kind, Row
from workbench.json_values import codec
from workbench.json_values.paths import ABSENT
from workbench.models.model import Model
from workbench.project import Project
from workbench.replay.reader import Reader
from workbench.schemas.fields import show_field
from workbench.schemas.sampling.shapes import shape_of
from workbench.schemas.schema import Schema
from workbench.workers.progress import progress


def has_store(project: Project) -> bool:
    """Tell whether a store is configured, and is not a file that the application has yet to create."""
    store = project.config.store
    return store is not None and ("://" in store or Path(store).exists())


def would_lose_stored_values(project: Project, kind: Kind, model: Model) -> bool:
    """Tell whether any stored event of a kind would be refused, or read otherwise, by its changed model."""
    if not has_store(project):
        return False
    change = _Change(project, project.catalog[kind], model)
    with project.open_store() as store, progress("Reading the store", store.count()) as advance:
        for stored in Reader(project, store).events():
            advance(1)
            if not stored.fault and is_of_kind(stored.row, kind) and change.harms(stored.row.data):
                return True
    return False


def records_no_version(project: Project) -> bool:
    """Tell whether the store is known to leave an event's version to its shape. Drafting needs no store in reach."""
    if not has_store(project):
        return False
    with suppress(WorkbenchError), project.open_store() as store:
        if store.layout.version is not None:
            return False
        if store.layout.decoder() is None:
            return True
        for stored in Reader(project, store).events():
            if not stored.fault:
                return bool(stored.at_rest.version == BY_SHAPE)
    return False


def is_of_kind(row: Row, kind: Kind) -> bool:
    """Tell whether a row that has been read is of a kind."""
    return row.version is not None and Kind(row.type, row.version) == kind


class _Change:
    def __init__(self, project: Project, old: Schema, model: Model) -> None:
        self._project = project
        self._old = old
        self._new = Schema(model.schema)
        self._model = model
        self._lost = set(lost_fields(old, self._new))
        self._lost |= {reordering.field for reordering in reorderings(old, self._new)}
        self._other_defaults = set(other_defaults(old, self._new))

    def harms(self, text: bytes) -> bool:
        if self._old.violation(text):  # it was bad before
            return False
        return bool(self._new.violation(text)) or self._is_read_otherwise(text) or not self._loads(text)

    def _is_read_otherwise(self, text: bytes) -> bool:
        for spot in shape_of(self._old).walk(codec.decode(text)):
            affected = self._other_defaults if spot.value is ABSENT else self._lost
            if show_field(spot.field_path) in affected:
                return True
        return False

    def _loads(self, text: bytes) -> bool:
        with self._project.guarded():
            try:
                self._model.load(text)
            except Exception:  # a validator may raise anything
                return False
        return True
