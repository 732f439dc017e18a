"""Private copies of a store, in its own layout, for rehearsals."""

import dataclasses
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.private import private_folder
from workbench.stores.layout import Layout
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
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
    """Copy some streams. A range of them comes without heads, snapshots and checkpoints."""
    layout = store.layout
    tables: dict[str, list[list[Expression]]] = {name: [] for name in (layout.table, *layout.other_tables)}
    if selection.is_range:
        place = replace(place, layout=dataclasses.replace(layout, heads=(), snapshots=(), checkpoints=()))
        labels = {it.table: [store.in_range(store.described(it.table), selection, it)] for it in layout.label_tables}
        tables = {layout.table: store.pieces(replace(selection, percent=100)), **labels}
    cloned = not (place.schema or selection.partial or store.derived) and store.db.clone(tables, Path(place.location))
    with connect_to_copy(place) as db:
        if not cloned:
            with store.db.snapshot():
                _copy_tables(store, db, tables, selection)
        _index_streams(Source(db, layout))
        db.update_statistics(layout.table)
    return replace(place, cloned=cloned)


def connect_to_copy(copy: StoreRef) -> Database:
    """Connect to a private copy, to rewrite it."""
    return connect(copy.location, writable=True, schema=copy.schema) if copy.schema else private_database(copy.location)


def _copy_tables(
    store: Source, target: Database, tables: dict[str, list[list[Expression]]], selection: Selection
) -> None:
    layout = store.layout
    for number, (name, pieces) in enumerate(tables.items()):
        table = _copy_table(store, name, target, pieces or [[]], selection if name == layout.table else EVERYTHING)
        for index, key in enumerate(store.db.unique_keys(name) if name != layout.table else ()):
            target.create_index(f"wb_{number}_{index}", *(table.c[it] for it in key))
    copy = Source(target, layout)
    if selection == EVERYTHING and copy.extent()[0] != store.extent()[0]:  # both routes would miss the same events
        raise WorkbenchError(f"The copy of {store.shown} has another number of rows than the store.")
    if store.key != (layout.position,):
        target.create_index("wb_key", *(copy.table.c[it] for it in store.key), unique=store.key in store.unique_keys)


def _copy_table(
    store: Source, name: str, target: Database, pieces: list[list[Expression]], selection: Selection
) -> "sa.Table":
    source, of_events = store.db, name == store.layout.table
    columns = store.columns | store.derived if of_events else source.columns(name)
    table = store.table if of_events else store.described(name)
    definitions = [
        column(it.name, target.position_type, primary_key=True)
        if of_events and (it.name,) == store.key == (store.layout.position,)
        else column(it.name, target.own_type(store.portable_type(name, it)) if target.typed_columns else "")
        for it in columns.values()
    ]
    values = [store.value(table, it) if of_events else source.as_value(table.c[it]) for it in columns]
    query = sa.select(*values, *([store.stream_id(table)] if selection.partial else []))
    rows = (row for conditions in pieces for row in source.each(query.where(*conditions)))
    with target.transaction():
        copy = target.create(name, *definitions)
        target.load(
            name, list(columns), (it[:-1] for it in rows if selection.has(it[-1])) if selection.partial else rows
        )
    return copy


def _index_streams(copy: Source) -> None:
    layout = copy.layout
    columns = (*(layout.grouped_by or layout.stream_id), *filter(None, [layout.sequence]))
    if not any(index[: len(columns)] == columns for index, _ in copy.db.indexes(layout.table)):
        copy.db.create_index("wb_by_stream", *(copy.table.c[name] for name in columns))
