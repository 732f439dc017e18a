"""Choosing a database's layout: by recognizing its tables, and from `[layout]`."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.settings import LayoutSettings
from workbench.stores.layout import Layout
from workbench.stores.layout_keys import configured
from workbench.stores.layouts import known_layouts
from workbench.stores.layouts.described import recognize_described
from workbench.stores.places import require_columns, with_places
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialect import Column

__all__ = ["Adopt", "UnknownLayout", "configured", "find_layout"]

_REQUIRED = {"stream_id", "type", "data"}
_OPTIONAL = ("sequence", "position", "version", "metadata", "recorded_at")
# Where Marten or Axon are not recognized, a migration would not keep what they repeat of an event's class.
_SIGNS_OF_READ_ONLY = {"mt_dotnet_type", "payloadrevision", "payload_revision"}

Adopt = Callable[[list[Layout]], list[Layout]]  # an application picks its own from those recognized, and completes it


class UnknownLayout(WorkbenchError):
    """No table is recognized, and no `[layout]` maps one. Its arguments are the problem and the fix."""

    def __str__(self) -> str:
        return " ".join(self.args)


def find_layout(db: Database, settings: LayoutSettings, adopt: Adopt = list) -> Layout:
    """Return the layout of a database's events: the recognized one or else the default, with `[layout]` applied."""
    given = settings.given
    recognized = _recognize(db, settings, adopt)
    layout = configured(recognized or Layout(), given)
    columns = db.columns(layout.table)
    if recognized:
        layout = with_places(db, layout)
    else:
        _require_event_table(db, columns, given)
        layout = _without_absent_columns(db, layout, given)

    for _, pointer in layout.pointers:
        require_columns(db, pointer.table, sorted(pointer.columns))
    if not layout.position and not layout.order:
        raise _error_class(given)(
            f"[layout]: nothing orders {layout.table}. Set `position` to its integer key, "
            'or `order` to columns such as ["created_at", "id"].'
        )

    looks_read_only = not recognized and bool(_SIGNS_OF_READ_ONLY & {*map(str.lower, columns)})
    read_only = given.get("read_only", layout.read_only or looks_read_only)
    event_id = layout.event_id or (None if "event_id" in given else _event_id(db, layout))
    return replace(layout, event_id=event_id, read_only=read_only)


def _maps_nothing(given: dict[str, Any]) -> bool:
    """Tell whether `[layout]` gives at most the table's name."""
    return given.keys() <= {"table"}


def _error_class(given: dict[str, Any]) -> type[WorkbenchError]:
    return UnknownLayout if _maps_nothing(given) else WorkbenchError


def _require_event_table(db: Database, columns: Collection[str], given: dict[str, Any]) -> None:
    """Raise an error if a table that is neither recognized nor mapped lacks the default columns."""
    if given and not columns:  # `with_places` says that the named table is missing
        return
    if _maps_nothing(given) and not _REQUIRED.issubset(columns):
        raise UnknownLayout(
            f"No event table is recognized in {db.shown} (its tables: {', '.join(db.tables()[:12]) or 'none'}).",
            "Map yours under [layout] in workbench.toml; `wb inspect` proposes how.",
        )


def _recognize(db: Database, settings: LayoutSettings, adopt: Adopt) -> Layout | None:
    """Try the default layout, then the layouts that are classes, then those that are descriptions."""
    table = settings.table
    found = [layout for layout in Layout.recognize(db) if table in (None, layout.table)]
    if not found:
        found = adopt(_recognize_known(db, table))
    if not found and not _maps_default_table(db, settings):
        found = recognize_described(db, table)

    if len(found) > 1:
        raise WorkbenchError(
            f"{db.shown} has several event tables: {', '.join(layout.table for layout in found)}. "
            "Choose one with `table` under [layout], or with --table for `wb inspect` and `wb init`."
        )
    return found[0] if found else None


def _recognize_known(db: Database, table: str | None) -> list[Layout]:
    found = [layout for kind in known_layouts() for layout in kind.recognize(db)]
    return [layout for layout in found if table is None or db.same_table(table, layout.table)]


def _maps_default_table(db: Database, settings: LayoutSettings) -> bool:
    """Tell whether `[layout]` names no table, and maps columns of an existing table `events`."""
    return not settings.table and bool(settings.given.keys() & _REQUIRED and db.columns("events"))


def _without_absent_columns(db: Database, layout: Layout, given: dict[str, Any]) -> Layout:
    """A table need not have every default column, but one under another name must not be overlooked."""
    columns = db.columns(layout.table)
    absent = [key for key in _OPTIONAL if key not in given and (key not in columns or key in given.values())]
    if layout.order and "position" not in given:
        absent.append("position")
    changes: dict[str, Any] = dict.fromkeys(absent)
    layout = with_places(db, replace(layout, **changes))
    if not (layout.position or layout.order):  # the caller reports that first
        return layout

    for key, names in _lookalikes(layout, columns).items():
        if key in absent and names:
            raise _error_class(given)(
                f"[layout]: {layout.table} has no column for `{key}`. "
                f'Set `{key} = "{names[0]}"` if that is it, or `{key} = ""` if there is none.'
            )
    return layout


def _lookalikes(layout: Layout, columns: dict[str, Column]) -> dict[str, list[str]]:
    """Return the unmapped columns that could hold the sequence, and those that could hold the version."""
    spare = [column for column in columns.values() if column.name not in layout.columns]
    return {
        "sequence": [column.name for column in spare if "int" in column.type],
        "version": [column.name for column in spare if re.search("version|revision", column.name.lower())],
    }


def _event_id(db: Database, layout: Layout) -> str | None:
    """A column that is unique by itself cannot be inherited by the parts of a split."""
    columns = db.columns(layout.table)
    unique = [key[0] for key in db.unique_keys(layout.table) if len(key) == 1 and key[0] in columns]
    names = [name for name in ("event_id", *unique) if name in columns and "int" not in columns[name].type]
    return next((name for name in names if name not in (*layout.stream_id, layout.position)), None)
