"""The values of a row that must not be shown: the marked ones, and those that a mark has missed."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from workbench.events import Kind, Row
from workbench.json_values import codec
from workbench.privacy.marks import is_marked_along, marks_of
from workbench.project import Project
from workbench.schemas.fields import UNDECLARED, Field, Spot
from workbench.upcasting.steps import Step

Change = Callable[[Spot], Any]
_FIELDS_KEPT = 10_000


class Suspects:
    """Walks rows beside their schemas. A spot is `personal` here wherever a personal value may lie."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._marks = marks_of(project)
        self.may_lie_in_metadata = self._marks.metadata.holds_personal
        self._marked_later: dict[tuple[Any, ...], bool] = {}
        self._may_hold: dict[tuple[str, Any], bool] = {}

    def spots(self, row: Row) -> list[Spot]:
        """List all that is in a row's payload and metadata. Raises ValueError if the row cannot be read."""
        found = map(self._judge_of(row), self._field(row).walk(codec.decode(row.data)))
        metadata = codec.decode(row.metadata) if row.metadata else None
        return [*found, *self._marks.metadata.walk(metadata)]

    def rewritten_payload(self, row: Row, change: Change) -> Any:
        """Return a row's payload with each value replaced by what `change` gives for it, innermost first."""
        judged = self._judge_of(row)
        return self._field(row).rewrite(codec.decode(row.data), lambda spot: change(judged(spot)))

    def rewritten_metadata(self, row: Row, change: Change) -> Any:
        """Like `rewritten_payload`, for the metadata."""
        return self._marks.metadata.rewrite(codec.decode(row.metadata or b"null"), change)

    def may_lie_in(self, row: Row) -> bool:
        """Tell by a row's kind alone whether it may hold a personal value."""
        key = row.type, row.version
        if key not in self._may_hold:
            kinds = self._project.catalog.versions(row.type)
            self._may_hold[key] = self.may_lie_in_metadata or any(map(self._leads_to_marks, kinds))
        return self._may_hold[key]

    def may_gain_some(self, row: Row) -> bool:
        """Tell whether steps may give an event personal values from reference data."""
        steps = (step for kind in self._marks.kinds(row) for step in self._project.chain.steps_from(kind))
        return bool(self._project.chain.looked_up) and any(map(self.looks_up_personal, steps))

    def looks_up_personal(self, step: Step) -> bool:
        """Tell whether a step reads a personal column, or may fill a marked field from a row."""
        columns = (self._marks.lookups.get(name, UNDECLARED) for name in step.lookups)
        has_marks = any(row.holds_personal for row in columns) or any(map(self._leads_to_marks, step.targets))
        return bool(step.lookups) and has_marks

    def _leads_to_marks(self, kind: Kind) -> bool:
        later = [target for step in self._project.chain.steps_from(kind) for target in step.targets]
        return any(self._marks.of(reached).holds_personal for reached in (kind, *later))

    def _field(self, row: Row) -> Field:
        """Return the row's own schema, or all of its type's where that cannot be told."""
        return self._marks.of(*(self._marks.kinds(row) or self._project.catalog.versions(row.type)))

    def _judge_of(self, row: Row) -> Callable[[Spot], Spot]:
        """In a payload that breaks its schema, a personal value may lie where no mark reaches it."""
        schemas = (self._project.catalog[kind] for kind in self._marks.kinds(row))
        is_broken = self._field(row).holds_personal and not any(schema.is_valid(row.data) for schema in schemas)

        def judged(spot: Spot) -> Spot:
            if spot.personal or isinstance(spot.value, dict | list):
                return spot
            is_astray = is_broken and (spot.field.holds_personal or not spot.field.schemas)
            return replace(spot, personal=True) if is_astray or self._is_marked_later(row, spot) else spot

        return judged

    def _is_marked_later(self, row: Row, spot: Spot) -> bool:
        """A value that a later version marks, at this path or at another, is personal already."""
        if spot.cleared or not self._marks.any_personal:
            return False
        known = row.type, row.version, spot.path
        if known not in self._marked_later:
            if len(self._marked_later) > _FIELDS_KEPT:
                self._marked_later.clear()
            self._marked_later[known] = self._has_later_mark(row, spot)
        return self._marked_later[known]

    def _has_later_mark(self, row: Row, spot: Spot) -> bool:
        if any(self._marks.may_become_personal(kind, spot.field_path) for kind in self._marks.kinds(row)):
            return True
        return is_marked_along(self._marks.of(*self._project.catalog.versions(row.type)), spot.path)
