"""Listing every column that could hold this log's numbers, before those change.

A column is passed over only for its type, its constraints or all of its values, and never for what it is called.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from typing import Any

from workbench.errors import WorkbenchError
from workbench.json_values import codec
from workbench.json_values.paths import walk
from workbench.migration.history import is_ours
from workbench.migration.numbering import ChangedNumbers
from workbench.migration.preflight.catalog import counter_of
from workbench.migration.preflight.obstacles import UNLISTED_DEPENDANTS, Obstacle
from workbench.migration.preflight.places import place_name
from workbench.results.findings import Fault
from workbench.stores.layout import Layout
from workbench.stores.markers import InJson
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.dialect import Column
from workbench.stores.sql.expressions import cast

_HOLDS_NO_NUMBER = re.compile(r"bool|date|time|interval|uuid|year|inet|cidr|macaddr|tsvector|tinyint\(1\)|bit\(1\)")
_MAY_NAME_A_STREAM = re.compile(r"char|text|uuid|^$")
_WHOLE = re.compile(r"(tiny|small|medium|big)?int(eger)?\b(?!.*\[)")
_ROWS_OF_A_CONSTANT = 4
_MOST_SENTINELS = 2  # such as -1 for "none yet", and the highest number for "all"
_NUMBER = re.compile(rb"\s*([0-9]{1,20})(\.0*)?\s*")
_LIST = re.compile(rb"\{?[0-9]{1,20}([,; ]+[0-9]{1,20})*\}?")
_AFTER_AN_ID = re.compile(rb"(.+)[:/@#|_-]([0-9]{1,18})")


def unlisted_column_refusals(
    store: Source,
    changed: ChangedNumbers,
    keeps_numbers: bool,
    reported: Collection[str] = (),
    seen: Collection[str] | None = None,
) -> Iterator[Fault]:
    """Refuse to renumber beside columns that [layout] does not explain.

    A user who has listed all three kinds of pointers has spoken for every table, or for those that were `seen` then.
    If each event `keeps_numbers` and only changes its stream, the numbers in the events themselves stay right.
    """
    own_places = [] if keeps_numbers else _own_places(store, changed)
    suspects = [name for name in own_places if name not in reported]
    for table in other_tables(store):
        if not (store.layout.all_listed and (seen is None or table in seen)):
            suspects += _suspects_in(store, table, changed)
    suspects = [name for name in dict.fromkeys(suspects) if not store.layout.ignores(name)]
    if suspects:
        message = f"Numbers that would change in this log also stand in {', '.join(suspects)}."
        yield Obstacle(UNLISTED_DEPENDANTS, message, "If they mean something else there", "ignore", suspects)


def other_tables(store: Source) -> list[str]:
    """List the database's tables, apart from the events and our own."""
    db = store.db
    return [name for name in db.tables() if not is_ours(db, name) and not db.same_table(name, store.layout.table)]


def _suspects_in(store: Source, table: str, changed: ChangedNumbers) -> list[str]:
    """List a table's columns that may hold a changed number, or the table itself if it cannot be read."""
    db = store.db
    kind = db.relation(table).kind
    if kind == "view" or store.layout.ignores(table) or _is_another_log(store, table, changed):
        return []
    if kind in ("foreign table", "virtual table"):  # reading these may reach another server, or need an extension
        return [table]
    if not db.columns(table):  # the table was not found, as happens if its name has a dot
        return [table]
    if _belongs_to_virtual_table(store, table):
        return []
    return _suspect_columns(store, table, changed)


def _suspect_columns(store: Source, table: str, changed: ChangedNumbers) -> list[str]:
    explained = _explained_columns(store, table)
    suspects = []
    for column in store.db.columns(table).values():
        if column.generated or column.name in explained or _HOLDS_NO_NUMBER.match(column.type):
            continue
        name = f"{table}.{column.name}"
        if not store.layout.ignores(name) and _may_hold_a_number(store, table, column, changed):
            suspects.append(name)
    return suspects


def _belongs_to_virtual_table(store: Source, table: str) -> bool:
    """A virtual table keeps its rows in tables that are named after it, and it is listed itself."""
    owner = table.rpartition("_")[0]
    return bool(owner) and store.db.relation(owner).kind == "virtual table"


def _is_another_log(store: Source, table: str, changed: ChangedNumbers) -> bool:
    """A table with the columns of an event table, and none of the streams that change, has numbers of its own."""
    layout = store.layout
    needed = {*layout.stream_id, layout.sequence, layout.type, layout.data, layout.position} - {None}
    if not needed - {*store.db.implicit_columns} <= store.db.columns(table).keys():
        return False
    with suppress(WorkbenchError):
        rows = store.db.table(table)
        with closing(store.db.each(sa.select(store.stream_id(rows)).distinct())) as streams:
            return not any(changed.has_stream(stream_id) for (stream_id,) in streams)
    return False


def _explained_columns(store: Source, table: str) -> set[str]:
    """Return the columns whose numbers come from elsewhere, or that [layout] speaks for."""
    db = store.db
    explained: set[str] = set()
    for _, columns in db.references(table):  # a foreign key's target is checked in its own table
        explained.update(columns)
    for key in db.unique_keys(table)[:1]:
        explained.update(name for name in key if _numbers_itself(store, table, name))

    pointers = [pointer for _, pointer in store.layout.pointers if db.same_table(pointer.table, table)]
    if not pointers:
        return explained

    for pointer in pointers:
        explained.update(pointer.columns)
    for key in db.unique_keys(table):  # in a pointer's table, the keys say whose row it is
        explained.update(key)
    if store.layout.knows_its_tables:
        explained.update(db.columns(table))
    return explained


def _numbers_itself(store: Source, table: str, column: str) -> bool:
    counter = store.db.counter(table, column)
    shares_our_counter = counter != store.db.counter_of_each_table and counter == counter_of(store)
    return store.db.numbers_itself(table, column) and not shares_our_counter


def _may_hold_a_number(store: Source, table: str, column: Column, changed: ChangedNumbers) -> bool:
    try:
        if not _holds_a_changed_number(store, table, column, changed):
            return False
        return not _counts_something_else(store, table, column, changed)
    except WorkbenchError:  # a privilege is missing, or a policy hides rows. What cannot be read is suspect
        return True


def _holds_a_changed_number(store: Source, table: str, column: Column, changed: ChangedNumbers) -> bool:
    db = store.db
    value = db.table(table).c[column.name]
    if db.typed_columns and _WHOLE.match(column.type):
        query = sa.select(db.as_bytes(value)).where(cast(value, "bigint").between(changed.lowest, changed.highest))
    else:
        query = sa.select(db.as_bytes(value)).where(value.is_not(None))
    with closing(db.each(query)) as rows:
        return any(number in changed for (text,) in rows for _, number in _numbers_in(text, changed.has_stream))


def _counts_something_else(store: Source, table: str, column: Column, changed: ChangedNumbers) -> bool:
    """Tell whether, in rows about this log's own streams, a column has numbers that the log has never reached.

    Other rows prove nothing, since one table may serve several logs.
    """
    db = store.db
    rows = db.table(table)
    keys = [rows.c[name] for name, other in db.columns(table).items() if _MAY_NAME_A_STREAM.search(other.type)]
    query = sa.select(db.as_bytes(rows.c[column.name]), *map(db.as_text, keys))
    beyond = set()
    with closing(db.each(query)) as found:
        for text, *names in found:
            number = _NUMBER.fullmatch(text or b"")
            if number and int(number[1]) > changed.highest and any(_is_stream(name, changed) for name in names):
                beyond.add(int(number[1]))
                if len(beyond) > _MOST_SENTINELS:
                    return True
    return False


def _is_stream(name: str | None, changed: ChangedNumbers) -> bool:
    """A mere number may be any table's own id."""
    return bool(name) and not str(name).isdigit() and changed.has_stream(name)


def _numbers_in(text: bytes, is_stream: Callable[[str], bool]) -> Iterator[tuple[tuple[Any, ...], int]]:
    """Yield the whole numbers that a value holds, each with its path: alone, in JSON, in a list, or after an id."""
    if text.lstrip()[:1] in (b"{", b"[", b'"') and not codec.why_unreadable(text):
        for path, value in walk(codec.decode_quickly(text)):
            if not isinstance(value, dict | list | bool):
                yield from ((path, number) for _, number in _numbers_in(str(value).encode(), is_stream))
    elif found := _NUMBER.fullmatch(text):
        yield (), int(found[1])
    elif _LIST.fullmatch(text):
        yield from (((), int(number)) for number in re.findall(rb"[0-9]+", text))
    elif (found := _AFTER_AN_ID.fullmatch(text)) and is_stream(found[1].decode(errors="replace")):
        yield (), int(found[2])
    elif len(text) in (4, 8) and b"\0" in text:  # a number in binary
        yield (), int.from_bytes(text, "big")
        yield (), int.from_bytes(text, "little")


def _own_places(store: Source, changed: ChangedNumbers) -> list[str]:
    """Find the events' further columns, and keys of their metadata, that may refer to events by number."""
    columns = _own_columns_to_search(store)
    if not columns:
        return []
    places = _numbers_by_place(store, columns, changed)
    return [name for name, place in places.items() if place.may_refer and name != _place_of_version(store.layout)]


def _own_columns_to_search(store: Source) -> list[str]:
    layout = store.layout
    explained = {name for _, columns in store.db.references(layout.table) for name in columns}
    columns = [name for name in store.further_columns if name not in explained and not layout.ignores(name)]
    columns = [name for name in columns if not _HOLDS_NO_NUMBER.match(store.columns[name].type)]
    if layout.metadata in store.columns:
        columns.append(layout.metadata)
    return columns


def _numbers_by_place(store: Source, columns: list[str], changed: ChangedNumbers) -> dict[str, "_Place"]:
    """Read these columns of every event. Each key of the metadata is a place of its own."""
    layout = store.layout
    places: dict[str, _Place] = {}
    query = sa.select(*(store.db.as_bytes(store.table.c[name]) for name in columns))
    for conditions in store.short_reads():
        for row in store.db.each(query.where(*conditions)):
            for column, text in zip(columns, row, strict=True):
                for path, number in _numbers_in(text or b"", changed.has_stream):
                    name = place_name("metadata", path) if column == layout.metadata else column
                    places.setdefault(name, _Place(number)).note(number, changed)
    return places


def _place_of_version(layout: Layout) -> str | None:
    marker = layout.marker
    return place_name(marker.part, marker.path) if isinstance(marker, InJson) else None


class _Place:
    """The numbers that a column or a key of the events has held."""

    def __init__(self, first: int) -> None:
        self._first = first
        self._count = 0
        self._varies = False
        self._holds_changed = False

    def note(self, number: int, changed: ChangedNumbers) -> None:
        self._count += 1
        self._varies |= number != self._first
        self._holds_changed = self._holds_changed or number in changed

    @property
    def may_refer(self) -> bool:
        """One number in many events is a constant, such as a tenant or a format's version."""
        return self._holds_changed and (self._varies or self._count < _ROWS_OF_A_CONSTANT)
