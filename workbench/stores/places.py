"""Finding what the names in a layout stand for: columns, paths into JSON columns, or columns of joined tables."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.stores.envelope import Envelope, Inside
from workbench.stores.layout import Derived, Join, Layout
from workbench.stores.markers import marker_for
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database

_CONTENT = ("data", "metadata")


def with_places(db: Database, layout: Layout) -> Layout:
    """Return a layout whose names are all columns or `derived`. Raises an error for one that is neither."""
    columns = {*require_columns(db, layout.table, ()), *db.implicit_columns}
    layout = _with_envelope(_with_marker(layout, columns), columns)
    derived = {name: _derived(db, layout, name, columns) for name in layout.columns if name not in columns}
    require_columns(db, layout.table, [layout.data, layout.metadata, layout.event_id])
    for join in layout.joins:
        _require_one_row(db, join)
    return replace(layout, derived=tuple(derived.values()), grouped_by=_grouped_by(db, layout, derived, columns))


def require_columns(db: Database, table: str, names: Iterable[str | None]) -> list[str]:
    """Return a table's columns, or raise an error if it lacks one of these."""
    columns = list(db.columns(table))
    if not columns:
        raise WorkbenchError(f"[layout]: {db.shown} has no table '{table}'.{did_you_mean(table, db.tables())}")
    for name in names:
        if name and name not in columns and name not in db.implicit_columns:
            hint = did_you_mean(name, columns) or f" Its columns are: {', '.join(columns)}."
            raise WorkbenchError(f"[layout]: the table {table} has no column '{name}'.{hint}")
    return columns


def _split(name: str, columns: set[str]) -> tuple[str, tuple[str, ...]]:
    column, *path = name.split(".")
    return (column, tuple(path)) if name not in columns and column in columns else (name, ())


def _with_marker(layout: Layout, columns: set[str]) -> Layout:
    """`data.v` is in the payload and `metadata.v` in the metadata, unless a column so named holds something else."""
    version = layout.version or ""
    part = version.partition(".")[0]
    is_column = version in columns or (part in _CONTENT and part in columns and getattr(layout, part) != part)
    marker = None if is_column else marker_for(version)
    return replace(layout, marker=marker, version=None) if marker else layout


def _with_envelope(layout: Layout, columns: set[str]) -> Layout:
    """What lies in the columns of the payload and the metadata is read and written here, not by the database."""
    split = {
        field: _split(name, columns)
        for field in (*_CONTENT, "type", "version", "recorded_at")
        if (name := getattr(layout, field))
    }
    holders = {split[field][0]: field for field in reversed(_CONTENT) if field in split}
    places = [Inside(field, holders[name], path) for field, (name, path) in split.items() if name in holders]
    if not any(place.path for place in places):
        return layout

    changes: dict[str, Any] = dict.fromkeys(place.field for place in places)
    changes |= {field: column for column, field in holders.items()}
    return replace(layout, envelope=Envelope(tuple(places)), **changes)


def _derived(db: Database, layout: Layout, name: str, columns: set[str]) -> Derived:
    for join in layout.joins:
        for table in (join.table, db.split_name(join.table)[1]):
            if name.startswith(f"{table}."):
                column, path = _split(name.removeprefix(f"{table}."), set(db.columns(join.table)))
                require_columns(db, join.table, [column])
                return Derived(name, column, path, join)

    column, path = _split(name, columns)
    require_columns(db, layout.table, [column])
    return Derived(name, column, path)


def _require_one_row(db: Database, join: Join) -> None:
    names = [*dict(join.on), *dict(join.where)]
    require_columns(db, join.table, [*names, join.first])
    if not join.first and not any({*key} <= {*names} for key in db.unique_keys(join.table)):
        other = db.table(join.table)
        key = [other.c[name] for name in names]
        if db.all(sa.select(*key).group_by(*key).having(sa.func.count() > 1).limit(1)):
            raise WorkbenchError(
                f"[layout] joins: {join.table} has several rows with one {' and '.join(names)}. "
                "Narrow it with `on` or `where`, or name the column whose lowest value counts as `first`."
            )


def _grouped_by(db: Database, layout: Layout, derived: dict[str, Derived], columns: set[str]) -> tuple[str, ...]:
    """A foreign key tells streams apart as well as the unique names that it leads to, and has an index."""
    join = _only_join([derived.get(name) for name in layout.stream_id])
    if not join or join.first or layout.snapshots:
        return ()

    theirs = {derived[name].column for name in layout.stream_id}
    is_unique = any({*key} <= theirs for key in db.unique_keys(join.table))
    ours = tuple(name for _, name in join.on)
    return ours if is_unique and {*ours} <= columns else ()


def _only_join(parts: list[Derived | None]) -> Join | None:
    """Return the join of which all these parts are whole columns, if there is one."""
    joins = {part.join if part and not part.path else None for part in parts}
    return None if len(joins) > 1 else joins.pop()
