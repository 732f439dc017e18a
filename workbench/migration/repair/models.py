"""The models that a repair is given. Only `data` is stored, so a change to a model alone must be noticed."""

from collections.abc import Iterator
from typing import Any

from workbench.events import Row
from workbench.guard.context import GuardContext
from workbench.json_values.diff import diff
from workbench.json_values.states import fingerprint, plain
from workbench.models.model import MODEL_REJECTS, serialized
from workbench.project import Project
from workbench.results.findings import Fault
from workbench.upcasting.executor import Executor


class Models:
    """Loads events with the application's classes, as a replay does for a handler."""

    def __init__(self, project: Project, guard: GuardContext, executor: Executor) -> None:
        self._loaders = project.loaders
        self._guard = guard
        self._executor = executor

    def load(self, row: Row) -> Any:
        """Return the model of a valid event at its current version, or else None."""
        load = self._loaders.get(row.type)
        if not load or not self._is_valid_and_current(row):
            return None
        try:
            self._guard.event = row.as_event(None)  # a validator may read the clock
            return self._guard.call(row, load, row)
        except Fault as fault:
            if fault.code is not MODEL_REJECTS:
                raise
            return None
        finally:
            self._guard.event = None

    def _is_valid_and_current(self, row: Row) -> bool:
        try:
            row.as_event(None)
            node = self._executor.node(row.type, row.version)
            return node.step is None and node.is_valid(row.data)
        except (Fault, ValueError, RecursionError):
            return False

    def is_stored_in(self, model: Any, row: Row) -> bool:
        """Tell whether a row would be loaded as this model."""
        loaded = self.load(row)
        return type(loaded) is type(model) and self._guard.call(row, _are_alike, loaded, model)


def state_of(model: Any) -> str | None:
    """Return what changes with any part of a model."""
    if model is None:
        return None
    try:
        return fingerprint(model)
    except (TypeError, RecursionError):
        return repr(model)


def with_changes(stored: Any, before: Any, after: Any) -> Any:
    """Return a stored value, changed where its model now writes something else than it did."""
    if _is_same(before, after):
        return stored
    if all(isinstance(value, dict) for value in (stored, before, after)):
        return _object_with_changes(stored, before, after)
    if all(isinstance(value, list) for value in (stored, before, after)) and len(stored) == len(before):
        return list(_items_with_changes(stored, before, after))
    return after


def _object_with_changes(stored: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """A stored key that the model does not write stays."""
    merged = {key: value for key, value in stored.items() if key in after or key not in before}
    for key, value in after.items():
        if key not in before:
            merged[key] = value
        elif not _is_same(before[key], value):
            merged[key] = with_changes(stored.get(key), before[key], value)
    return merged


def _items_with_changes(stored: list[Any], before: list[Any], after: list[Any]) -> Iterator[Any]:
    """An item that is as it was may have moved. Any other is a changed one, if the list has kept its length."""
    unused = list(range(len(before)))
    origins = []
    for index, item in enumerate(after):
        candidates = [index, *unused] if index in unused else unused
        origin = next((at for at in candidates if _is_same(before[at], item)), None)
        origins.append(origin)
        if origin is not None:
            unused.remove(origin)
    was_changed_in_place = len(unused) == origins.count(None)
    for item, origin in zip(after, origins, strict=True):
        if origin is None and was_changed_in_place:
            origin = unused.pop(0)
        yield item if origin is None else with_changes(stored[origin], before[origin], item)


def _is_same(one: Any, other: Any) -> bool:
    return not any(diff(one, other))


def _are_alike(loaded: Any, model: Any) -> bool:
    """Attributes show what a serializer hides, such as a secret."""
    try:
        return bool(serialized(loaded) == serialized(model)) and _has_all_of(plain(model), plain(loaded))
    except Exception:  # whatever the model's own serializers raise
        return False


def _has_all_of(value: Any, other: Any) -> bool:
    """A model may have gained attributes by being read, as with a `cached_property`."""
    if isinstance(value, dict) and isinstance(other, dict):
        return all(key in value and _has_all_of(value[key], other[key]) for key in other)
    if isinstance(value, list) and isinstance(other, list):
        return len(value) == len(other) and all(map(_has_all_of, value, other))
    return bool(value == other)
