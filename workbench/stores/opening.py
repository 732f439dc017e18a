"""Reading and writing logs."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.stores.database import connect
from workbench.stores.jsonl import COLUMNS, index_log, is_log_file
from workbench.stores.mapping import Adopt, find_layout
from workbench.stores.markers import marker_for
from workbench.stores.soundness import require_sound
from workbench.stores.store import Store


@contextmanager
def open_store(
    location: str, layout: dict[str, Any] | None = None, *, writable: bool = False, adopt: Adopt = list
) -> Iterator[Store]:
    """`layout` is the configuration's table of that name."""
    settings = dict(layout or {})
    with ExitStack() as stack:
        log_file = location if is_log_file(location) else None
        if log_file:
            if writable:
                raise WorkbenchError("A JSON Lines log is not rewritten in place. Use `wb copy DEST --upcast`.")
            location = f"{stack.enter_context(private_folder())}/log.db"
            settings = _index(Path(log_file), Path(location), settings)
        db = stack.enter_context(connect(location, writable=writable))
        store = Store(db, find_layout(db, settings, adopt))
        store.log_file = log_file
        require_sound(store)
        yield store


def private_folder() -> tempfile.TemporaryDirectory[str]:
    """For copies of events: only this user can enter it, and it is removed however the command ends."""
    return tempfile.TemporaryDirectory(prefix="wb-")


def _index(log: Path, index: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Index a log file. Returns the settings that apply to the index, which has the default columns."""
    renamed = {key: name for key, name in settings.items() if key in COLUMNS and name}
    if not all(isinstance(name, str) for name in renamed.values()):
        raise WorkbenchError("[layout]: for a JSON Lines log, each column is one key of a line.")
    if marker_for(renamed.get("version", "")):
        del renamed["version"]
    index_log(log, index, renamed)
    return {key: value for key, value in settings.items() if key not in (*renamed, "table")}
