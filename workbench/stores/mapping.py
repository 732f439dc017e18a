"""Choosing a database's layout: by recognizing its tables, and from `[layout]`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.settings import JoinSettings, LayoutSettings, PointerSettings
from workbench.stores.layout import POINTERS, Filter, Join, Layout, Pointer
from workbench.stores.places import require_columns, with_places
from workbench.stores.sql.database import Database

_OPTIONAL = ("sequence", "position", "version", "metadata", "recorded_at")
# Where Marten or Axon are not recognized, a migration would not keep what they repeat of an event's class.
_SIGNS_OF_READ_ONLY = {"mt_dotnet_type", "payloadrevision", "payload_revision"}

Adopt = Callable[[list[Layout]], list[Layout]]  # an application picks its own from those recognized, and completes it


class UnknownLayout(WorkbenchError):
    """No table is recognized, and no `[layout]` maps one. Its arguments are the problem and the fix."""

    def __str__(self) -> str:
        return " ".join(self.args)


def find_layout(db: Database, settings: LayoutSettings, adopt: Adopt = list) -> Layout:
    """Return the layout that is recognized in a database, with what `[layout]` says, or that which it describes."""
    given, recognized = settings.given, _recognize(db, settings, adopt)
    layout = configured(recognized or Layout(), given)
    columns = db.columns(layout.table)
    if not recognized:
        if (columns or not given) and given.keys() <= {"table"} and not {"stream_id", "type", "data"} <= {*columns}:
            raise UnknownLayout(
                f"No event table is recognized in {db.shown} (its tables: {', '.join(db.tables()[:12]) or 'none'}).",
                "Map yours under [layout] in workbench.toml; `wb inspect` proposes how.",
            )
        layout = _without_absent_columns(db, layout, given)
    else:
        layout = with_places(db, layout)
    for _, pointer in layout.pointers:
        require_columns(db, pointer.table, sorted(pointer.columns))
    if not layout.position and not layout.order:
        raise (UnknownLayout if given.keys() <= {"table"} else WorkbenchError)(
            f"[layout]: nothing orders {layout.table}. Set `position` to its integer key, "
            'or `order` to columns such as ["created_at", "id"].'
        )
    signs = not recognized and _SIGNS_OF_READ_ONLY & {*map(str.lower, columns)}
    read_only = given.get("read_only", layout.read_only or bool(signs))
    return replace(
        layout,
        event_id=layout.event_id or (None if "event_id" in given else _event_id(db, layout)),
        read_only=read_only,
    )


def _recognize(db: Database, settings: LayoutSettings, adopt: Adopt) -> Layout | None:
    table = settings.table
    found = [layout for layout in Layout.recognize(db) if table in (None, layout.table)]
    if not found:
        from workbench.stores.layouts import known_layouts

        found = [layout for kind in known_layouts() for layout in kind.recognize(db)]
        found = adopt([layout for layout in found if table is None or db.same_table(table, layout.table)])
    if not found and (table or not (settings.given.keys() & {"stream_id", "type", "data"} and db.columns("events"))):
        from workbench.stores.layouts.described import recognize_described

        found = recognize_described(db, table)
    if len(found) > 1:
        raise WorkbenchError(
            f"{db.shown} has several event tables: {', '.join(layout.table for layout in found)}. "
            "Choose one with `table` under [layout], or with --table for `wb inspect` and `wb init`."
        )
    return found[0] if found else None


def configured(layout: Layout, given: dict[str, Any]) -> Layout:
    """Return a layout with these keys of `[layout]`."""
    for key in (it for it in ("stream_id", "type", "data") if given.get(it) == ""):
        raise WorkbenchError(f"[layout]: `{key}` cannot be left out of a table's events.")
    changes: dict[str, Any] = {"all_listed": given.keys() >= {*POINTERS}}
    for key, value in given.items():
        if key in POINTERS:
            changes[key] = tuple(_pointer(key, entry) for entry in value)
        elif key in ("stream_id", "order", "ignore", "suspend"):
            changes[key] = names_in(value)
        elif key in ("where", "exclude"):
            changes[key] = filter_of(value)
        elif key == "joins":
            changes[key] = tuple(map(_join, value))
        elif key == "version":
            changes |= {"marker": None, "version": value or None}
        else:
            changes[key] = None if value == "" else value
    if given.get("order") and "position" not in given:
        changes["position"] = None
    return replace(layout, **changes)


def names_in(value: str | tuple[str, ...]) -> tuple[str, ...]:
    """Read a setting that is a name, a list of them, or "" for none."""
    return tuple(filter(None, [value] if isinstance(value, str) else value))


def filter_of(settings: dict[str, Any] | str) -> Filter:
    """Read `where` or `exclude`. Engines write a truth value as a word or as a number."""

    def texts(value: Any) -> list[str]:
        return [str(value).lower(), str(int(value))] if isinstance(value, bool) else [str(value)]

    lists = {} if isinstance(settings, str) else settings
    lists = {name: it if isinstance(it, list) else [it] for name, it in lists.items()}
    return tuple((name, tuple(text for it in values for text in texts(it))) for name, values in lists.items() if values)


def _join(entry: JoinSettings) -> Join:
    if not (entry.table and entry.on):
        raise WorkbenchError('[layout]: each of `joins` needs `table`, and `on` as in { id = "stream_id" }.')
    return Join(entry.table, tuple(entry.on.items()), filter_of(entry.where), entry.first)


def _pointer(role: str, entry: PointerSettings) -> Pointer:
    where = tuple(entry.where.items())
    if role != "snapshots" and (entry.state or entry.type):
        raise WorkbenchError(f"[layout] {role}: only snapshots have `state` and `type`.")
    if role == "checkpoints" and entry.table and entry.position and not (entry.stream_id or entry.sequence):
        return Pointer(entry.table, entry.position, where=where)
    if not (entry.table and entry.stream_id and entry.sequence) or entry.position:
        alternative = ", or `table` and `position`" if role == "checkpoints" else ""
        raise WorkbenchError(f"[layout]: each of `{role}` needs `table`, `stream_id` and `sequence`{alternative}.")
    return Pointer(entry.table, entry.sequence, names_in(entry.stream_id), entry.state, entry.type, where)


def _without_absent_columns(db: Database, layout: Layout, given: dict[str, Any]) -> Layout:
    """A table need not have every default column, but one under another name must not be overlooked."""
    columns = db.columns(layout.table)
    absent = [key for key in _OPTIONAL if key not in given and (key not in columns or key in given.values())]
    absent += ["position"] if layout.order and "position" not in given else []
    changes: dict[str, Any] = dict.fromkeys(absent)
    layout = with_places(db, replace(layout, **changes))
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


def _event_id(db: Database, layout: Layout) -> str | None:
    """A column that is unique by itself cannot be inherited by the parts of a split."""
    columns = db.columns(layout.table)
    unique = [key[0] for key in db.unique_keys(layout.table) if len(key) == 1 and key[0] in columns]
    names = [name for name in ("event_id", *unique) if name in columns and "int" not in columns[name].type]
    return next((name for name in names if name not in (*layout.stream_id, layout.position)), None)
