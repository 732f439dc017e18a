"""Choosing a database's layout: by recognizing its tables, and from `[layout]`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.settings import LayoutSettings, PointerSettings
from workbench.stores.layout import POINTERS, Layout, Pointer
from workbench.stores.markers import marker_for
from workbench.stores.sql.database import Database

_OPTIONAL = ("sequence", "position", "version", "metadata", "recorded_at")
# Marten and Axon repeat an event's class outside the columns that a migration writes.
_SIGNS_OF_READ_ONLY = {"mt_dotnet_type", "payloadrevision", "payload_revision"}

Adopt = Callable[[list[Layout]], list[Layout]]  # an application picks its own from those recognized, and completes it


class UnknownLayout(WorkbenchError):
    """No table is recognized, and no `[layout]` maps one. Its arguments are the problem and the fix."""

    def __str__(self) -> str:
        return " ".join(self.args)


def find_layout(db: Database, settings: LayoutSettings, adopt: Adopt = list) -> Layout:
    """Return the layout that is recognized in a database, with what `[layout]` says, or that which it describes."""
    given, recognized = settings.given, _recognize(db, settings.table, adopt)
    layout = _configured(recognized or Layout(), given)
    columns = db.columns(layout.table)
    if not recognized:
        if (columns or not given) and given.keys() <= {"table"} and not {"stream_id", "type", "data"} <= {*columns}:
            raise UnknownLayout(
                f"No event table is recognized in {db.shown} (its tables: {', '.join(db.tables()[:12]) or 'none'}).",
                "Map yours under [layout] in workbench.toml; `wb inspect` proposes how.",
            )
        layout = _without_absent_columns(db, layout, given)
    _check_columns(db, layout.table, layout.columns)
    for _, pointer in layout.pointers:
        names = [pointer.column, *pointer.stream_id, pointer.state, pointer.type, *dict(pointer.where)]
        _check_columns(db, pointer.table, names)
    if not layout.position and not layout.order:
        raise (UnknownLayout if given.keys() <= {"table"} else WorkbenchError)(
            f"[layout]: nothing orders {layout.table}. Set `position` to its integer key, "
            'or `order` to columns such as ["created_at", "id"].'
        )
    read_only = given.get("read_only", layout.read_only or bool(_SIGNS_OF_READ_ONLY & {*map(str.lower, columns)}))
    return replace(layout, event_id=layout.event_id or _event_id(db, layout), read_only=read_only)


def _recognize(db: Database, table: str | None, adopt: Adopt) -> Layout | None:
    found = [layout for layout in Layout.recognize(db) if table in (None, layout.table)]
    if not found:
        from workbench.stores.layouts import known_layouts

        found = [layout for kind in known_layouts() for layout in kind.recognize(db)]
        found = adopt([layout for layout in found if table is None or db.same_table(table, layout.table)])
    if len(found) > 1:
        raise WorkbenchError(
            f"{db.shown} has several event tables: {', '.join(layout.table for layout in found)}. "
            "Choose one with `table` under [layout], or with --table for `wb inspect` and `wb init`."
        )
    return found[0] if found else None


def _configured(layout: Layout, given: dict[str, Any]) -> Layout:
    changes: dict[str, Any] = {"all_listed": given.keys() >= {*POINTERS}}
    for key, value in given.items():
        if key in POINTERS:
            changes[key] = tuple(_pointer(key, entry) for entry in value)
        elif key in ("stream_id", "order", "ignore"):
            changes[key] = _names(value)
        elif key == "version":
            marker = marker_for(value)
            changes |= {"marker": marker, "version": None if marker else value or None}
        else:
            changes[key] = value or None
    return replace(layout, **changes)


def _names(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _pointer(role: str, entry: PointerSettings) -> Pointer:
    where = tuple(entry.where.items())
    if role != "snapshots" and (entry.state or entry.type):
        raise WorkbenchError(f"[layout] {role}: only snapshots have `state` and `type`.")
    if role == "checkpoints" and entry.table and entry.position and not (entry.stream_id or entry.sequence):
        return Pointer(entry.table, entry.position, where=where)
    if not (entry.table and entry.stream_id and entry.sequence) or entry.position:
        alternative = ", or `table` and `position`" if role == "checkpoints" else ""
        raise WorkbenchError(f"[layout]: each of `{role}` needs `table`, `stream_id` and `sequence`{alternative}.")
    return Pointer(entry.table, entry.sequence, _names(entry.stream_id), entry.state, entry.type, where)


def _without_absent_columns(db: Database, layout: Layout, given: dict[str, Any]) -> Layout:
    """A table need not have every default column, but one under another name must not be overlooked."""
    columns = db.columns(layout.table)
    absent = [key for key in _OPTIONAL if key not in given and (key not in columns or key in given.values())]
    absent += ["position"] if layout.order and "position" not in given else []
    unlisted = [role for role in POINTERS if given.keys() - {"ignore", "counter"} and role not in given]
    changes: dict[str, Any] = dict.fromkeys(absent + unlisted)
    layout = replace(layout, **changes)
    _check_columns(db, layout.table, layout.columns)
    spare = [column for column in columns.values() if column.name not in layout.columns]
    lookalikes = {
        "sequence": [it.name for it in spare if "int" in it.type],
        "version": [it.name for it in spare if "version" in it.name.lower() or "revision" in it.name.lower()],
    }
    for key, names in lookalikes.items():
        if key in absent and names and (layout.position or layout.order):
            raise (UnknownLayout if given.keys() <= {"table"} else WorkbenchError)(
                f"[layout]: {layout.table} has no column for `{key}`. "
                f'Set `{key} = "{names[0]}"` if that is it, or `{key} = ""` if there is none.'
            )
    return layout


def _check_columns(db: Database, table: str, names: list[Any]) -> None:
    columns = db.columns(table)
    if not columns:
        raise WorkbenchError(f"[layout]: {db.shown} has no table '{table}'.{did_you_mean(table, db.tables())}")
    for name in names:
        if name and name not in columns and name not in db.implicit_columns:
            hint = did_you_mean(name, columns) or f" Its columns are: {', '.join(columns)}."
            raise WorkbenchError(f"[layout]: the table {table} has no column '{name}'.{hint}")


def _event_id(db: Database, layout: Layout) -> str | None:
    """A column that is unique by itself cannot be inherited by the parts of a split."""
    columns = db.columns(layout.table)
    unique = [key[0] for key in db.unique_keys(layout.table) if len(key) == 1 and key[0] in columns]
    names = [name for name in ("event_id", *unique) if name in columns and "int" not in columns[name].type]
    return next((name for name in names if name not in (*layout.stream_id, layout.position)), None)
