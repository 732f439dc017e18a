"""Opening a store by its location."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.private import private_folder
from workbench.settings import LayoutSettings
from workbench.stores.jsonl import index_log, is_log_file
from workbench.stores.mapping import Adopt, find_layout
from workbench.stores.ordering import require_known_order, sorts_as
from workbench.stores.source import Source
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.table import EventTable

UNFINISHED = "wb_copy_unfinished"  # a table that says that the events beside it are the beginning of a copy
NOT_IN_PLACE = "A JSON Lines log is not rewritten in place. Use `wb copy DEST --upcast`."


@contextmanager
def open_store(
    location: str, settings: LayoutSettings | None = None, *, writable: bool = False, adopt: Adopt = list
) -> Iterator[Source]:
    """Open a database or a log file, with the layout that is recognized there or that `settings` give."""
    settings = settings or LayoutSettings()
    with ExitStack() as stack:
        log_file = location if is_log_file(location) else ""
        if log_file:
            if writable:
                raise WorkbenchError(NOT_IN_PLACE)
            location = f"{stack.enter_context(private_folder())}/log.db"
            settings = index_log(Path(log_file), location, settings)
        db = stack.enter_context(connect(location, writable=writable))
        layout = find_layout(db, settings, adopt)
        if layout.table == "events" and db.columns(db.beside("events", UNFINISHED)):
            raise WorkbenchError(f"{db.shown} is an unfinished copy. Run the same `wb copy` again to finish it.")
        if not layout.position:
            layout = replace(layout, sorts_as=tuple(sorts_as(EventTable(db, layout), name) for name in layout.order))
        source = Source(db, layout, log_file=log_file)
        require_known_order(source)
        yield source
