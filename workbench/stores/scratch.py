"""Private copies of a store, in its own layout, for rehearsals."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.private import private_folder
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.registry import connect, private_database
from workbench.stores.sql.expressions import column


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
    if not scratch:
        with private_folder() as folder:
            file = Path(folder, "copy.db")
            tables = [store.layout.table, *store.layout.other_tables]
            cloned = not (selection.partial or store.derived) and store.db.clone(tables, file)
            with private_database(str(file)) as private:
                if not cloned:
                    with store.db.snapshot():
                        _copy_tables(store, private, selection)
                _index_streams(Source(private, store.layout))
            yield StoreRef(str(file), store.layout, cloned=cloned)
        return
    if "://" not in scratch:
        raise WorkbenchError("`scratch` must be a database server's URL. To choose where files go, set TMPDIR.")
    copy = StoreRef(scratch, store.layout, f"wb_scratch_{secrets.token_hex(7)}")
    with connect(scratch, writable=True, schema=copy.schema) as db, db.holding_scratch(copy.schema):
        try:
            db.run(sa.schema.CreateSchema(copy.schema))
            with store.db.snapshot():
                _copy_tables(store, db, selection)
            _index_streams(Source(db, store.layout))
            db.update_statistics(store.layout.table)
            yield copy
        finally:
            with connect(scratch, writable=True) as fresh:  # an interrupt may have left the other one busy
                fresh.run(sa.schema.DropSchema(copy.schema, cascade=True, if_exists=True))


def connect_to_copy(copy: StoreRef) -> Database:
    """Connect to a private copy, to rewrite it."""
    return connect(copy.location, writable=True, schema=copy.schema) if copy.schema else private_database(copy.location)


def _copy_tables(store: Source, target: Database, selection: Selection) -> None:
    source, layout = store.db, store.layout
    _copy_table(store, layout.table, target, selection)
    copy = Source(target, layout)
    if not selection.partial and copy.extent()[0] != store.extent()[0]:  # both routes would miss the same events
        raise WorkbenchError(f"The copy of {store.shown} has another number of rows than the store.")
    if store.key != (layout.position,):
        target.create_index("wb_key", *(copy.table.c[it] for it in store.key), unique=store.key in store.unique_keys)
    for number, name in enumerate(layout.other_tables):
        table = _copy_table(store, name, target)
        for index, key in enumerate(source.unique_keys(name)):
            target.create_index(f"wb_{number}_{index}", *(table.c[it] for it in key))


def _copy_table(store: Source, name: str, target: Database, selection: Selection = EVERYTHING) -> "sa.Table":
    source, of_events = store.db, name == store.layout.table
    table, columns = (
        (store.table, store.columns | store.derived) if of_events else (source.table(name), source.columns(name))
    )
    definitions = [
        column(it.name, target.position_type, primary_key=True)
        if of_events and (it.name,) == store.key == (store.layout.position,)
        else column(it.name, target.own_type(store.portable_type(name, it)) if target.typed_columns else "")
        for it in columns.values()
    ]
    values = [store.value(table, it) if of_events else source.as_value(table.c[it]) for it in columns]
    rows = source.each(sa.select(*values, *([store.stream_id(table)] if selection.partial else [])))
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
