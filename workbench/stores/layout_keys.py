"""Applying the keys of `[layout]` to a layout. Users write these keys, and so do the built-in descriptions."""

from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.settings import JoinSettings, PointerSettings
from workbench.stores.layout import POINTERS, Filter, Join, Layout, Pointer


def configured(layout: Layout, given: dict[str, Any]) -> Layout:
    """Return a layout with these keys of `[layout]`."""
    for key in ("stream_id", "type", "data"):
        if given.get(key) == "":
            raise WorkbenchError(f"[layout]: `{key}` cannot be left out of a table's events.")

    changes: dict[str, Any] = {key: _field_value(key, value) for key, value in given.items()}
    changes["all_listed"] = given.keys() >= {*POINTERS}
    if "version" in given:
        changes["marker"] = None
    if given.get("order") and "position" not in given:
        changes["position"] = None
    return replace(layout, **changes)


def _field_value(key: str, value: Any) -> Any:
    """Turn a setting into the value of the `Layout` field of the same name."""
    if key in POINTERS:
        return tuple(_pointer(key, entry) for entry in value)
    if key in ("stream_id", "order", "ignore", "suspend"):
        return names_in(value)
    if key in ("where", "exclude"):
        return filter_of(value)
    if key == "joins":
        return tuple(map(_join, value))
    if key == "version":
        return value or None
    return None if value == "" else value


def names_in(value: str | tuple[str, ...]) -> tuple[str, ...]:
    """Read a setting that is a name, a list of names, or "" for none."""
    return tuple(filter(None, [value] if isinstance(value, str) else value))


def filter_of(settings: dict[str, Any] | str) -> Filter:
    """Read `where` or `exclude`."""
    if isinstance(settings, str):
        return ()
    conditions = []
    for name, setting in settings.items():
        values = setting if isinstance(setting, list) else [setting]
        if values:
            texts = tuple(text for value in values for text in _spellings(value))
            conditions.append((name, texts))
    return tuple(conditions)


def _spellings(value: Any) -> list[str]:
    """Engines write a truth value as a word or as a number."""
    if isinstance(value, bool):
        return [str(value).lower(), str(int(value))]
    return [str(value)]


def _join(entry: JoinSettings) -> Join:
    if not (entry.table and entry.on):
        raise WorkbenchError('[layout]: each of `joins` needs `table`, and `on` as in { id = "stream_id" }.')
    return Join(entry.table, tuple(entry.on.items()), filter_of(entry.where), entry.first)


def _pointer(role: str, entry: PointerSettings) -> Pointer:
    if role != "snapshots" and (entry.state or entry.type):
        raise WorkbenchError(f"[layout] {role}: only snapshots have `state` and `type`.")

    where = tuple(entry.where.items())
    if entry.table and entry.position:
        if role == "checkpoints" and not (entry.stream_id or entry.sequence):
            return Pointer(entry.table, entry.position, where=where)
    elif entry.table and entry.stream_id and entry.sequence:
        return Pointer(entry.table, entry.sequence, names_in(entry.stream_id), entry.state, entry.type, where)
    raise _incomplete_pointer(role)


def _incomplete_pointer(role: str) -> WorkbenchError:
    alternative = ", or `table` and `position`" if role == "checkpoints" else ""
    return WorkbenchError(f"[layout]: each of `{role}` needs `table`, `stream_id` and `sequence`{alternative}.")
