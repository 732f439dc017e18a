"""Telling one of our own copies from the store that `[layout]` describes. A copy always has the default layout."""

from contextlib import suppress
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files.csv_files import is_csv
from workbench.settings import LayoutSettings
from workbench.stores.layout import Layout
from workbench.stores.layout_keys import names_in
from workbench.stores.logs.lines import COLUMNS, json_lines
from workbench.stores.mapping import Adopt, find_layout
from workbench.stores.sql.database import Database


def table_is_a_copy(db: Database) -> bool:
    """Tell whether the table `events` is defined as `wb copy` defines it, down to what may be null."""
    columns = list(db.columns("events").values())[: len(COLUMNS)]
    if tuple(column.name for column in columns) != COLUMNS:
        return False
    required = {column.name for column in columns if not column.nullable}
    return required - {"position"} == {"stream_id", "sequence", "type"}


def file_is_a_copy(log: Path) -> bool:
    """Tell whether a log's first line has the keys that `wb copy` writes, in their order."""
    if is_csv(log.name):
        return False
    for _, line in json_lines(log):
        keys = tuple(line)
        return keys[:4] == COLUMNS[:4] and "data" in keys
    return False


def maps_columns(settings: LayoutSettings) -> bool:
    """Tell whether `[layout]` reads a part of an event from anywhere but its default place."""
    if settings.joins or settings.order:
        return True
    given = settings.given
    return any(names_in(given[key]) != (key,) for key in COLUMNS if key in given)


def settings_for_table(db: Database, settings: LayoutSettings, writable: bool, adopt: Adopt = list) -> LayoutSettings:
    """Return the settings to read another database with: the given ones, unless it is a copy that they do not fit."""
    if not settings.given or not Layout().fits(db):
        return settings
    if writable and not table_is_a_copy(db):  # it may be production, with a mistake in `heads`
        return settings
    if settings.table and not db.same_table(settings.table, "events") and db.columns(settings.table):
        return settings
    # A mapping may find all its columns in a copy and still misread them, as `sequence = "version"` would.
    if not (table_is_a_copy(db) and maps_columns(settings)):
        with suppress(WorkbenchError):
            find_layout(db, settings, adopt)
            return settings
    has_flag = settings.archived in db.columns("events")
    return settings_for_copy(settings, keeps_archived=has_flag)


def settings_for_copy(settings: LayoutSettings, keeps_archived: bool = True) -> LayoutSettings:
    """Return what of `[layout]` is about the events themselves, and so still holds in a copy."""
    archived = settings.archived if keeps_archived else None
    return LayoutSettings(default_version=settings.default_version, archived=archived, ignore=settings.ignore)
