"""Opening a store by its location."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from workbench.csv_files import is_csv
from workbench.errors import WorkbenchError
from workbench.private import private_folder
from workbench.settings import CsvSettings, LayoutSettings
from workbench.stores.mapping import Adopt, find_layout
from workbench.stores.ordering import require_known_order, sorts_as
from workbench.stores.source import Source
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
) -> Iterator[Source]:
    """Open a database or a log file, with the layout that is recognized there or that `settings` give."""
    settings = settings or LayoutSettings()
    with ExitStack() as stack:
        if is_log_file(location):
            from workbench.stores.logs.index import index_log

            if writable:
                raise WorkbenchError(NOT_IN_PLACE)
            index = f"{stack.enter_context(private_folder())}/log.db"
            layout = index_log(Path(location), index, settings, csv or CsvSettings())
            yield Source(stack.enter_context(connect(index)), layout, log_file=location)
            return
        db = stack.enter_context(connect(location, writable=writable))
        layout = find_layout(db, settings, adopt)
        if layout.table == "events" and db.columns(db.beside("events", UNFINISHED)):
            raise WorkbenchError(f"{db.shown} is an unfinished copy. Run the same `wb copy` again to finish it.")
        if not layout.position:
            layout = replace(layout, sorts_as=tuple(sorts_as(EventTable(db, layout), name) for name in layout.order))
        source = Source(db, layout)
        require_known_order(source)
        yield source
