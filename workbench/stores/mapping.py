"""Choosing a database's layout: by recognizing its tables, and from `[layout]`."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean, reject_unknown_keys
from workbench.stores.database import Database
from workbench.stores.layout import Layout, Pointer
from workbench.stores.markers import marker_for

POINTERS = ("heads", "snapshots", "checkpoints")
_OPTIONAL = ("sequence", "position", "version", "metadata", "recorded_at")
# Marten and Axon repeat an event's class outside the columns that a migration writes.
_MARKS_OF_READ_ONLY = {"mt_dotnet_type", "payloadrevision", "payload_revision"}

Adopt = Callable[[list[Layout]], list[Layout]]  # an application picks its own from those recognized, and completes it


class UnknownLayout(WorkbenchError):
    """No table is recognized, and no `[layout]` maps one."""


def find_layout(db: Database, settings: dict[str, Any], adopt: Adopt = list) -> Layout:
    table = settings.get("table")
    found = [layout for layout in Layout.recognize(db) if table in (None, layout.table)]
    if not found:
        from workbench.stores.layouts import known_layouts

        found = [each for kind in known_layouts() for each in kind.recognize(db) if _names_table(db, table, each)]
        found = adopt(found)
    if len(found) > 1:
        tables = ", ".join(layout.table for layout in found)
        raise WorkbenchError(
            f"{db.shown} has several event tables: {tables}. "
            "Choose one with `table` under [layout], or with --table for `wb inspect` and `wb init`."
        )
    layout = _configured(found[0] if found else Layout(), settings)
    columns = db.columns(layout.table)
    if (
        not found
        and (columns or not settings)
        and _unmapped(settings)
        and not {"stream_id", "type", "data"} <= {*columns}
    ):
        tables = ", ".join(db.tables()[:12]) or "none"
        raise UnknownLayout(
            f"No event table is recognized in {db.shown} (its tables: {tables}). "
            "Map yours under [layout] in workbench.toml; `wb inspect` proposes how."
        )
    if not columns:
        raise WorkbenchError(
            f"[layout]: {db.shown} has no table '{layout.table}'.{did_you_mean(layout.table, db.tables())}"
        )
    if not found:
        layout = _without_absent_columns(db, layout, settings)
    _check_columns(db, layout.table, layout.columns)
    for role in POINTERS:
        for pointer in getattr(layout, role) or ():
            names = [pointer.column, *pointer.stream_id, pointer.state, pointer.type, *dict(pointer.where)]
            _check_columns(db, pointer.table, names)
    read_only = settings.get("read_only", layout.read_only or bool(_MARKS_OF_READ_ONLY & {*map(str.lower, columns)}))
    return replace(layout, event_id=layout.event_id or _event_id(db, layout), read_only=read_only)


def _names_table(db: Database, table: Any, layout: Layout) -> bool:
    """A table on PostgreSQL's search path is listed without its schema, but may be named with it."""
    if table in (None, layout.table):
        return True
    same = "SELECT to_regclass(:named) = to_regclass(:found)"
    return db.engine == "PostgreSQL" and bool(db.one(same, named=db.table(str(table)), found=db.table(layout.table)))


def _unmapped(settings: dict[str, Any]) -> bool:
    return settings.keys() <= {"table"}


def _configured(layout: Layout, settings: dict[str, Any]) -> Layout:
    reject_unknown_keys(settings, {field.name for field in fields(Layout)} - {"marker"}, "[layout]")
    changes: dict[str, Any] = {}
    for key, value in settings.items():
        if key in POINTERS:
            listed = value if isinstance(value, list) else [value]
            changes[key] = tuple(_pointer(key, each) for each in listed)
        elif key in ("stream_id", "order"):
            changes[key] = _names(key, value)
        elif key == "read_only":
            if not isinstance(value, bool):
                raise WorkbenchError("[layout]: `read_only` must be true or false.")
        elif not isinstance(value, str) or (not value and key in ("table", "type", "data")):
            raise WorkbenchError(f"[layout]: `{key}` must be a name in quotes.")
        elif key == "version":
            marker = marker_for(value)
            changes |= {"marker": marker, "version": None if marker else value or None}
        else:
            changes[key] = value or None
    return replace(layout, **changes)


def _names(key: str, value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise WorkbenchError(f"[layout]: `{key}` must be a column's name, or a list of them.")
    return tuple(names)


def _pointer(role: str, entry: Any) -> Pointer:
    if hasattr(entry, "__struct_fields__"):
        entry = {key: getattr(entry, key) for key in entry.__struct_fields__ if getattr(entry, key)}
    entry = dict(entry) if isinstance(entry, dict) else {}
    where = entry.pop("where", {})
    if not isinstance(where, dict) or not all(isinstance(text, str) for text in where.values()):
        raise WorkbenchError(f'[layout] {role}: `where` gives columns their text, as in {{ source = "bank" }}.')
    if not all(isinstance(value, str) for key, value in entry.items() if key != "stream_id"):
        raise WorkbenchError(f"[layout] {role}: tables and columns are names in quotes.")
    keys, only = set(entry), tuple(where.items())
    extra = {"state", "type"} if role == "snapshots" else {"position"} if role == "checkpoints" else set()
    reject_unknown_keys(keys, {"table", "stream_id", "sequence", "where", *extra}, f"[layout] {role}")
    if keys == {"table", "position"}:
        return Pointer(entry["table"], entry["position"], where=only)
    if not keys >= {"table", "stream_id", "sequence"} or "position" in keys:
        alternative = ", or `table` and `position`" if role == "checkpoints" else ""
        raise WorkbenchError(f"[layout]: each of `{role}` needs `table`, `stream_id` and `sequence`{alternative}.")
    stream_id = _names("stream_id", entry["stream_id"])
    return Pointer(entry["table"], entry["sequence"], stream_id, entry.get("state"), entry.get("type"), only)


def _without_absent_columns(db: Database, layout: Layout, settings: dict[str, Any]) -> Layout:
    """A table need not have every default column, but one under another name must not be overlooked."""
    columns = db.columns(layout.table)
    absent: dict[str, Any] = {key: None for key in _OPTIONAL if key not in settings and key not in columns}
    if layout.order and "position" not in settings:
        absent["position"] = None
    taken = {name for key, name in settings.items() if isinstance(name, str)}
    absent |= {key: None for key in _OPTIONAL if key not in settings and key in taken}
    layout = replace(layout, **absent)
    _check_columns(db, layout.table, layout.columns)
    spare = [column for column in columns.values() if column.name not in layout.columns]
    lookalikes = {
        "sequence": [column.name for column in spare if "int" in column.type],
        "version": [
            column.name for column in spare if "version" in column.name.lower() or "revision" in column.name.lower()
        ],
    }
    error = UnknownLayout if _unmapped(settings) else WorkbenchError
    if not layout.position and not layout.order:
        raise error(
            f"[layout]: nothing orders {layout.table}. Set `position` to its integer key, "
            'or `order` to columns such as ["created_at", "id"].'
        )
    for key, names in lookalikes.items():
        if key in absent and names:
            raise error(
                f"[layout]: {layout.table} has no column for `{key}`. "
                f'Set `{key} = "{names[0]}"` if that is it, or `{key} = ""` if there is none.'
            )
    unsaid: dict[str, Any] = {role: None for role in POINTERS if settings and role not in settings}
    return replace(layout, **unsaid)


def _check_columns(db: Database, table: str, names: list[Any]) -> None:
    columns = db.columns(table)
    if not columns:
        raise WorkbenchError(f"[layout]: {db.shown} has no table '{table}'.{did_you_mean(table, db.tables())}")
    for name in names:
        if name and name not in columns and (name, db.engine) != ("rowid", "SQLite"):
            hint = did_you_mean(name, columns) or f" Its columns are: {', '.join(columns)}."
            raise WorkbenchError(f"[layout]: the table {table} has no column '{name}'.{hint}")


def _event_id(db: Database, layout: Layout) -> str | None:
    """A column that is unique by itself cannot be inherited by the parts of a split."""
    columns = db.columns(layout.table)
    unique = [key[0] for key in db.unique_keys(layout.table) if len(key) == 1 and key[0] in columns]
    names = [name for name in ("event_id", *unique) if name in columns and "int" not in columns[name].type]
    return next((name for name in names if name not in (*layout.stream_id, layout.position)), None)
