"""Opening a store by its location."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files.csv_files import is_csv
from workbench.files.private import private_folder
from workbench.settings import CsvSettings, LayoutSettings
from workbench.stores import own_copies
from workbench.stores.mapping import Adopt, find_layout
from workbench.stores.ordering import require_known_order, sorts_as
from workbench.stores.source import Source
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.table import EventTable

UNFINISHED = "wb_copy_unfinished"  # a table that says that the events beside it are the beginning of a copy
NOT_IN_PLACE = "A log file is not rewritten in place. Use `wb copy DEST --upcast`."


def is_log_file(location: str) -> bool:
    """Tell whether a location names a file of JSON Lines or CSV."""
    name = location.lower().removesuffix(".gz")
    return "://" not in location and (name.endswith((".jsonl", ".ndjson", ".json")) or is_csv(name))


@contextmanager
def open_store(
    location: str,
    settings: LayoutSettings | None = None,
    *,
    writable: bool = False,
    adopt: Adopt = list,
    csv: CsvSettings | None = None,
    may_be_copy: bool = False,
) -> Iterator[Source]:
    """Open a database or a log file, with the layout that is recognized there or that `settings` give.

    With `may_be_copy`, a store in the default layout is read as that, unless `settings` fit it.
    """
    settings = settings or LayoutSettings()
    if is_log_file(location):
        if writable:
            raise WorkbenchError(NOT_IN_PLACE)
        with _open_log(location, settings, csv or CsvSettings(), may_be_copy) as source:
            yield source
    else:
        with connect(location, writable=writable) as db:
            used = own_copies.settings_for_table(db, settings, writable, adopt) if may_be_copy else settings
            source = _table_in(db, used, adopt)
            source.layout_set_aside = used != settings
            if may_be_copy and source.layout.table == "events":
                source.is_copy = source.layout_set_aside or own_copies.table_is_a_copy(db)
            yield source


@contextmanager
def _open_log(location: str, settings: LayoutSettings, csv: CsvSettings, may_be_copy: bool) -> Iterator[Source]:
    from workbench.stores.logs.index import index_log

    log = Path(location)
    is_copy = may_be_copy and own_copies.file_is_a_copy(log)
    used = settings
    if is_copy and own_copies.maps_columns(settings):
        used = own_copies.settings_for_copy(settings)
    with private_folder() as folder:
        index = f"{folder}/log.db"
        try:
            layout = index_log(log, index, used, csv)
        except WorkbenchError:
            if not is_copy or used is not settings:
                raise
            used = own_copies.settings_for_copy(settings)
            index = f"{folder}/copy.db"
            layout = index_log(log, index, used, csv)
        with connect(index) as db:
            source = Source(db, layout, log_file=location)
            source.is_copy = is_copy
            source.layout_set_aside = used != settings
            yield source


def _table_in(db: Database, settings: LayoutSettings, adopt: Adopt) -> Source:
    layout = find_layout(db, settings, adopt)
    if layout.table == "events" and db.columns(db.beside("events", UNFINISHED)):
        raise WorkbenchError(f"{db.shown} is an unfinished copy. Run the same `wb copy` again to finish it.")
    if not layout.position:
        layout = replace(layout, sorts_as=tuple(sorts_as(EventTable(db, layout), name) for name in layout.order))
    source = Source(db, layout)
    require_known_order(source)
    return source
