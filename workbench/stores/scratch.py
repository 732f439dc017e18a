"""Private copies of a store, in its own layout, for rehearsals."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.stores.database import Database, connect
from workbench.stores.opening import private_folder
from workbench.stores.sqlite import Sqlite
from workbench.stores.store import EVERYTHING, Selection, Store, View


def require_disk(folder: str, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < size:
        raise WorkbenchError(
            f"The copies need about {size / 1e6:,.0f} MB in {Path(folder).parent}, and {free / 1e6:,.0f} MB is free. "
            "Set TMPDIR to a larger disk, set `scratch`, or use --sample."
        )


@contextmanager
def scratch_copy(store: Store, scratch: str | None, selection: Selection = EVERYTHING) -> Iterator[View]:
    """One moment of a store, on the `scratch` server or else in a SQLite file, gone when the block ends."""
    if scratch:
        if "://" not in scratch:
            raise WorkbenchError("`scratch` must be a PostgreSQL URL. To choose where SQLite copies go, set TMPDIR.")
        view = View(scratch, store.layout, f"wb_scratch_{secrets.token_hex(6)}")
        try:
            with connect(scratch, writable=True, schema=view.schema) as db:
                db.run(f"CREATE SCHEMA {view.schema}")
                _copy_tables(store, db, selection)
            yield view
        finally:
            with connect(scratch, writable=True) as db:
                db.run(f"DROP SCHEMA IF EXISTS {view.schema} CASCADE")
        return
    with private_folder() as folder:
        path = Path(folder, "copy.db")
        path.touch(0o600)
        paged = isinstance(store.db, Sqlite) and not selection.partial and _is_table(store)
        if isinstance(store.db, Sqlite) and paged:
            store.db.back_up(path)
        with connect(str(path), writable=True) as db:
            for setting in ("journal_mode = DELETE", "synchronous = OFF", "secure_delete = OFF"):
                db.run(f"PRAGMA {setting}")
            if paged:
                _tidy(Store(db, store.layout))
            else:
                _copy_tables(store, db, selection)
        yield View(str(path), store.layout)


def _is_table(store: Store) -> bool:
    return bool(store.db.one("SELECT type = 'table' FROM sqlite_master WHERE name = :name", name=store.layout.table))


def _tidy(copy: Store) -> None:
    """Triggers are judged on the real store, and earlier migrations are no concern of a rehearsal."""
    db = copy.db
    for type, name in db.all("SELECT type, name FROM sqlite_master WHERE type = 'trigger' OR name = 'wb_history'"):
        db.run(f"DROP {type} {db.quote(name)}")
    for name in db.tables():
        if name.startswith(("wb_before_", "wb_after_")):
            db.run(f"DROP INDEX IF EXISTS {db.quote(f'{name}_n')}")  # it would keep its name
            db.run(f"DROP TABLE {db.quote(name)}")
    _index(copy)


def _copy_tables(store: Store, target: Database, selection: Selection) -> None:
    source, layout = store.db, store.layout
    for table in [layout.table, *layout.other_tables]:
        columns = list((store.columns if table == layout.table else source.columns(table)).values())
        # On SQLite a column without a type keeps every value as it is given.
        types = {it.name: source.type_on_postgres(table, it) if target.engine == "PostgreSQL" else "" for it in columns}
        if table == layout.table and source.engine != target.engine == "SQLite":  # or "10" would come before "9"
            types |= {
                name: "NUMERIC" for name in layout.order if store.columns[name].type.startswith(("numeric", "xid"))
            }
        if table == layout.table and layout.position and store.key == (layout.position,):
            types[layout.position] = "bigint PRIMARY KEY" if target.engine == "PostgreSQL" else "INTEGER PRIMARY KEY"
        values = ", ".join(
            store.value(it.name) if table == layout.table else source.as_value(store.column(it.name), it)
            for it in columns
        )
        if table == layout.table and selection.partial:
            labelled = source.each(f"SELECT {store.label()}, {values} FROM {store.table} e")
            rows = (row[1:] for row in labelled if selection.has(row[0]))
        else:
            rows = (row for row in source.each(f"SELECT {values} FROM {source.table(table)} e"))
        with target.transaction():
            target.run(
                f"CREATE TABLE {target.table(table)} ({', '.join(f'{target.quote(n)} {t}' for n, t in types.items())})"
            )
            target.load(table, list(types), rows)
    copy = Store(target, layout)
    if not selection.partial and copy.extent()[0] != store.extent()[0]:  # both routes would miss the same events
        raise WorkbenchError(f"The copy of {store.shown} has another number of rows than the store.")
    unique_keys = source.unique_keys(layout.table)
    # The parts of a split get positions and ids of their own, but may collide in any other key.
    at_risk = [key for key in unique_keys if {*key} <= store.columns.keys() - {layout.position, layout.event_id}]
    for number, key in enumerate(dict.fromkeys([store.key, *at_risk])):
        if key != (layout.position,):
            unique = "UNIQUE" if key in unique_keys else ""
            target.run(f"CREATE {unique} INDEX wb_key{number} ON {copy.table} ({target.quoted(key)})")
    for table in layout.other_tables:
        for number, key in enumerate(source.unique_keys(table)):
            index = target.quote(f"wb_{layout.other_tables.index(table)}_{number}")
            target.run(f"CREATE INDEX {index} ON {target.table(table)} ({target.quoted(key)})")
    _index(copy)
    if target.engine == "PostgreSQL":
        target.run(f"ANALYZE {copy.table}")


def _index(copy: Store) -> None:
    db, layout = copy.db, copy.layout
    columns = (*layout.stream_id, *filter(None, [layout.sequence]))
    if not any(index[: len(columns)] == columns for index, _ in db.indexes(layout.table)):
        db.run(f"CREATE INDEX wb_by_stream ON {copy.table} ({db.quoted(columns)})")
