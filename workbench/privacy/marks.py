"""A project's `x-personal` marks, and finding the personal values of a row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, ref

from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import BY_SHAPE, Kind, Row
from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.results.findings import Fault
from workbench.runtime.project import RuntimeProject
from workbench.schemas.fields import UNDECLARED, Field, FieldPath, Spot, show_field
from workbench.schemas.keywords import MARK
from workbench.schemas.references import Subschema
from workbench.upcasting.kinds import stored_kind


class Marks:
    """A project's marks: those of each kind's schema, and those of the metadata."""

    def __init__(self, project: RuntimeProject) -> None:
        self.catalog = project.catalog
        self.settings = project.config.privacy
        self._project: Any = ref(project)  # weak, or `marks_of` would keep the project alive
        self._becomes: dict[tuple[Kind, FieldPath], bool] = {}
        self._roots: dict[tuple[Kind, ...], Field] = {}
        self._payloads: dict[tuple[str, Any], Field] = {}
        self._later: dict[tuple[str, Any], Field] = {}
        self._kinds: dict[tuple[str, Any], list[Kind]] = {}
        self.metadata = _metadata_field(self.settings.metadata, self.settings.keep_metadata)
        self.lookups = {name: _with_marked(lookup.personal) for name, lookup in project.config.lookups.items()}

    @cached_property
    def any_personal(self) -> bool:
        """Whether any schema, the metadata or a lookup has a personal field."""
        others = self.metadata, *self.lookups.values()
        return any(field.holds_personal for field in (*others, *map(self.of, self.catalog)))

    def require_purpose(self, purpose: str) -> None:
        """Raise an error unless some mark names this purpose."""
        known = {name for kind in self.catalog for name in self.of(kind).inner_purposes}
        if purpose not in known:
            raise WorkbenchError(f"No mark has the purpose '{purpose}'.{did_you_mean(purpose, known)}")

    def of(self, *kinds: Kind) -> Field:
        """Return the root field of a payload that may be of any of these kinds."""
        if kinds not in self._roots:
            self._roots[kinds] = Field(Subschema.root(self.catalog[kind]) for kind in kinds)
        return self._roots[kinds]

    def kinds(self, row: Row) -> list[Kind]:
        """Return the row's kind, or none, or all of its type's where the store records no version."""
        key = row.type, row.version
        if row.version == BY_SHAPE:
            return self.catalog.versions(row.type)
        if key not in self._kinds:
            self._kinds[key] = []
            with suppress(Fault):  # an unknown version has no marks
                self._kinds[key] += filter(None, [stored_kind(self.catalog, *key)])
        return self._kinds[key]

    def payload(self, row: Row) -> Field:
        """Return the root field of a decrypted row's payload."""
        key = row.type, row.version
        if key not in self._payloads:
            self._payloads[key] = self.of(*self.kinds(row))
        return self._payloads[key]

    def marked_later(self, row: Row) -> dict[Path, Spot]:
        """Return the values that a later version marks at the same path. An old version's mark is easily left out."""
        later = self._later_payload(row)
        if not later.holds_personal:
            return {}
        found = later.walk(codec.decode(row.data), row.stream_id, "personal")
        return {spot.path: spot for spot in found if spot.personal}

    def _later_payload(self, row: Row) -> Field:
        key = row.type, row.version
        if key not in self._later:
            kinds = self.kinds(row)
            versions = self.catalog.versions(row.type)
            later = self.of(*versions[versions.index(kinds[0]) + 1 :]) if kinds else UNDECLARED
            self._later[key] = UNDECLARED if len(kinds) == 1 and self.payload(row).marks_all_of(later) else later
        return self._later[key]

    def marked_names(self, row: Row) -> list[str] | None:
        """List the properties of a payload that may hold anything personal, or return None if any may."""
        roots = [root for root in (self.payload(row), self._later_payload(row)) if root.holds_personal]
        if any(root.personal or root.marked is None or root.child(0).holds_personal for root in roots):
            return None
        return [name for root in roots for name in root.marked or ()]

    def may_be_personal(self, kinds: Sequence[Kind], field_path: FieldPath, path: Path) -> bool:
        """Tell whether a value in a payload of these kinds is marked, there or in what the steps make of it."""
        later = [target for kind in kinds for step in self._project().chain.steps_from(kind) for target in step.targets]
        if is_marked_along(self.of(*kinds, *later), path):
            return True
        return any(self.may_become_personal(kind, field_path) for kind in kinds)

    def may_become_personal(self, kind: Kind, field: FieldPath) -> bool:
        """Tell whether a step may move a field under a mark: its target has new marks, and lacks the field."""
        if (kind, field) not in self._becomes:
            steps = self._project().chain.steps_from(kind)
            self._becomes[kind, field] = any(self._may_take_in(step.targets, kind, field) for step in steps)
        return self._becomes[kind, field]

    def _may_take_in(self, targets: Sequence[Kind], kind: Kind, field: FieldPath) -> bool:
        gains_marks = any(_personal_names(self.of(target)) - _personal_names(self.of(kind)) for target in targets)
        declared = [entry for target in targets for entry in self.of(target).declared()]
        ordinary = {name for name, inner, inside_personal in declared if not (inside_personal or inner.personal)}
        return gains_marks and show_field(field) not in ordinary

    def parts(self, row: Row) -> list[tuple[str, Field]]:
        """Return the names of a row's JSON texts, each with its root field."""
        parts = [("data", self.payload(row))]
        if row.metadata:
            parts.append(("metadata", self.metadata))
        return parts

    def personal(self, row: Row) -> Iterator[Spot]:
        """Yield the personal values of a decrypted row's payload and metadata."""
        for part, field in self.parts(row):
            if field.holds_personal:
                found = field.walk(codec.decode(getattr(row, part)), row.stream_id, "personal")
                yield from (spot for spot in found if spot.personal)


def is_marked_along(field: Field, path: Path) -> bool:
    """Tell whether a field is personal, or any field on a path into it."""
    for key in path:
        if field.personal:
            return True
        field = field.child(key)
    return field.personal


def _metadata_field(personal: Sequence[str], kept: Sequence[str]) -> Field:
    """Make a schema for the metadata from dotted paths. A path that is listed as both is personal."""
    schema: dict[str, Any] = {}
    for paths, mark in ((kept, False), (personal, True)):
        for path in paths:
            node = schema
            for key in path.split("."):
                node = node.setdefault("properties", {}).setdefault(key, {})
            node[MARK] = mark
    return Field([Subschema(schema)])


def _with_marked(columns: Sequence[str]) -> Field:
    return Field([Subschema({"properties": {column: {MARK: True} for column in columns}})])


def _personal_names(root: Field) -> set[str]:
    """Return the last names of the personal fields that declare no properties."""
    return {
        name.rpartition(".")[2]
        for name, field, inside in root.declared()
        if (inside or field.personal) and not field.names
    }


_marks: WeakKeyDictionary[RuntimeProject, Marks] = WeakKeyDictionary()


def marks_of(project: RuntimeProject) -> Marks:
    """Return a project's marks, cached so that its schemas are followed only once."""
    if project not in _marks:
        _marks[project] = Marks(project)
    return _marks[project]
