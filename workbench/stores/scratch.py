"""Private copies of some of a store's streams, in its own layout, for rehearsals."""

import dataclasses
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.files.private import private_folder
from workbench.stores.layout import Layout
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialect import Column, Pieces
from workbench.stores.sql.dialects.registry import connect, private_database
from workbench.stores.sql.expressions import Expression, column


def require_disk(size: float) -> None:
    """Raise an error unless the temporary folder has room for this many bytes."""
    folder = tempfile.gettempdir()
    if (free := shutil.disk_usage(folder).free) < size:
        raise WorkbenchError(
            f"The copies need about {size / 1e6:,.0f} MB in {folder}, and {free / 1e6:,.0f} MB is free. "
            "Set TMPDIR to a larger disk, set `scratch`, or use --sample."
        )


@contextmanager
def scratch_copy(store: Source, scratch: str | None, selection: Selection = EVERYTHING) -> Iterator[StoreRef]:
    """Copy a store to the `scratch` server, or else to a private file. It is gone when the block ends."""
    with scratch_place(store.layout, scratch) as place:
        yield copy_into(place, store, selection)


@contextmanager
def scratch_place(layout: Layout, scratch: str | None) -> Iterator[StoreRef]:
    """Make an empty place for a copy, which any process here can fill."""
    if not scratch:
        with private_folder() as folder:
            yield StoreRef(f"{folder}/copy.db", layout)
        return
    if "://" not in scratch:
        raise WorkbenchError("`scratch` must be a database server's URL. To choose where files go, set TMPDIR.")
    copy = StoreRef(scratch, layout, f"wb_scratch_{secrets.token_hex(7)}")
    with connect(scratch, writable=True, schema=copy.schema) as db, db.holding_scratch(copy.schema):
        try:
            db.run(sa.schema.CreateSchema(copy.schema))
            yield copy
        finally:
            with connect(scratch, writable=True) as fresh:  # an interrupt may have left the other one busy
                fresh.run(sa.schema.DropSchema(copy.schema, cascade=True, if_exists=True))


def copy_into(place: StoreRef, store: Source, selection: Selection) -> StoreRef:
    """Copy some streams, without their heads, snapshots and checkpoints."""
    layout = dataclasses.replace(store.layout, heads=(), snapshots=(), checkpoints=(), counter=None)
    tables: Pieces = {name: [[]] for name in layout.other_tables}
    for pointer in layout.label_tables:
        tables[pointer.table] = store.rows_about(selection, pointer)
    tables[layout.table] = store.pieces(selection)

    can_clone = not place.schema and not store.derived and selection.percent == 100
    cloned = can_clone and store.db.clone(tables, Path(place.location))
    with connect_to_copy(place) as db:
        if not cloned:
            with store.db.snapshot():
                _copy_tables(store, db, tables, selection)
        _index_streams(Source(db, layout))
        db.update_statistics(layout.table)
    return replace(place, layout=layout, cloned=cloned, is_scratch=True)


def connect_to_copy(copy: StoreRef) -> Database:
    """Connect to a private copy, to rewrite it."""
    return connect(copy.location, writable=True, schema=copy.schema) if copy.schema else private_database(copy.location)


def _copy_tables(store: Source, target: Database, tables: Pieces, selection: Selection) -> None:
    layout = store.layout
    events = _copy_events(store, target, tables[layout.table], selection)
    if store.key != (layout.position,):
        target.create_index("wb_key", *(events.c[name] for name in store.key), unique=store.key in store.unique_keys)
    for number, name in enumerate(name for name in tables if name != layout.table):
        table = _copy_other_table(store, target, name, tables[name])
        for index, key in enumerate(store.db.unique_keys(name)):
            target.create_index(f"wb_{number}_{index}", *(table.c[part] for part in key))


def _copy_events(store: Source, target: Database, pieces: list[list[Expression]], selection: Selection) -> "sa.Table":
    layout = store.layout
    definitions = []
    for each in (store.columns | store.derived).values():
        if (each.name,) == store.key == (layout.position,):
            definitions.append(column(each.name, target.position_type, primary_key=True))
        else:
            definitions.append(_like(store, target, layout.table, each))

    values = [_to_copy(store, target, definition.name) for definition in definitions]
    if selection.percent == 100:
        rows = _read(store.db, sa.select(*values), pieces)
    else:
        with_ids = _read(store.db, sa.select(store.stream_id(store.table), *values), pieces)
        rows = (row[1:] for row in with_ids if selection.samples(row[0]))
    return _fill(target, layout.table, definitions, rows)


def _to_copy(store: Source, target: Database, name: str) -> Expression:
    """A text in an untyped column need not be UTF-8, and a repair may be there to mend that."""
    is_untyped = not store.db.typed_columns and not target.typed_columns
    if is_untyped and name in (store.layout.data, store.layout.metadata):
        return store.db.as_bytes(store.table.c[name])
    return store.value(store.table, name)


def _copy_other_table(store: Source, target: Database, name: str, pieces: list[list[Expression]]) -> "sa.Table":
    definitions = [_like(store, target, name, each) for each in store.db.columns(name).values()]
    query = sa.select(*map(store.db.as_value, store.described(name).c))
    return _fill(target, name, definitions, _read(store.db, query, pieces))


def _like(store: Source, target: Database, table: str, original: Column) -> "sa.Column[Any]":
    if not target.typed_columns:
        return column(original.name)
    return column(original.name, target.own_type(store.portable_type(table, original)))


def _read(db: Database, query: "sa.Select[Any]", pieces: list[list[Expression]]) -> Iterator[tuple[Any, ...]]:
    for conditions in pieces:
        yield from db.each(query.where(*conditions))


def _fill(target: Database, name: str, definitions: "list[sa.Column[Any]]", rows: Iterator[Any]) -> "sa.Table":
    with target.transaction():
        table = target.create(name, *definitions)
        target.load(name, [definition.name for definition in definitions], rows)
    return table


def _index_streams(copy: Source) -> None:
    layout = copy.layout
    columns = (*copy.key_names, *filter(None, [layout.sequence]))
    if not any(index[: len(columns)] == columns for index, _ in copy.db.indexes(layout.table)):
        copy.db.create_index("wb_by_stream", *(copy.table.c[name] for name in columns))
