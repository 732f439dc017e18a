"""Finding the streams that a rewrite touches, without replaying any."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

import msgspec

from workbench.events import BY_SHAPE, Kind, Row
from workbench.project import Project
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import Reader, StoredEvent
from workbench.replay.route import scan
from workbench.results.findings import Fault
from workbench.schemas.catalog import Catalog
from workbench.stores.source import EVERYTHING, Key, Selection, Source
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import Expression, bound
from workbench.upcasting.kinds import stored_kind
from workbench.workers.options import PoolOptions

# If more streams are touched, all are replayed. Their names would take much memory, and save little time.
MOST_NAMED = 200_000
_MOST_NAMED_WITHOUT_INDEX = 8000  # without an index, every few streams cost a scan of the whole table


class StoredKinds(msgspec.Struct):
    """The kinds that a log holds. Partitions add up."""

    stored: Counter[tuple[str, Any]] = msgspec.field(default_factory=Counter)  # by type and version
    latest: dict[tuple[str, Any], Any] = {}  # the position, or else the time, of each kind's last event

    def note(self, kind: tuple[str, Any], count: int, latest: Any) -> None:
        """Count events of a kind."""
        self.stored[kind] += count
        self.latest[kind] = max(latest, self.latest.get(kind, latest))


class Touched(msgspec.Struct):
    """The streams to rehearse."""

    selection: Selection
    partitions: list[Selection]  # none if no stream is touched
    events: int
    census: StoredKinds | None = None  # of the whole log

    @classmethod
    def all_of(cls, store: Source, selection: Selection, census: StoredKinds | None = None) -> "Touched":
        """Take every stream of a selection."""
        if selection.streams:
            counted = store.partitions_to_copy(selection)
            return cls(selection, [part for part, _ in counted], sum(events for _, events in counted), census)
        events = census.stored.total() if census and selection == EVERYTHING else store.count(selection)
        return cls(selection, store.ranges(selection, events), events, census)


def touched_streams(project: Project, store: Source, pool: PoolOptions, changing: set[Kind]) -> Touched:
    """Find the streams that hold an event of these kinds, or one whose kind cannot be told."""
    limit = MOST_NAMED if store.finds_streams_by_index else _MOST_NAMED_WITHOUT_INDEX
    if has_kinds_in_columns(store):
        census, spellings = _count_kinds(project, store)
        old = [raw for raw, kind in spellings.items() if _may_change(project.catalog, changing, *kind)]
        keys = _first(limit + 1, _streams_holding(store, old))
    else:
        census, keys = _read_kinds(project, store, pool, changing, limit + 1)
    if not keys:
        return Touched(EVERYTHING, [], 0, census)
    if len(keys) > limit or any(None in key for key in keys.values()):  # SQL's IN cannot find a null
        return Touched.all_of(store, EVERYTHING, census)
    return Touched.all_of(store, Selection.of(keys), census)


def _may_change(catalog: Catalog, changing: set[Kind], type: str, version: Any) -> bool:
    try:
        return stored_kind(catalog, type, version) in changing
    except Fault:  # no schema has this version, which the replay will say
        return True


def has_kinds_in_columns(store: Source) -> bool:
    """Tell whether a query can find the events of a kind. Elsewhere, each must be unpacked or fitted to a schema."""
    return bool(store.layout.type and store.layout.version) and store.layout.decoder() is None


def of_kinds(store: Source, kinds: Iterable[tuple[str, Any]]) -> Expression:
    """Return the condition for rows with one of these types and versions, as the columns spell them."""
    type, version = store.content(store.table)[:2]
    conditions = []
    for name, number in kinds:
        same_version = version.is_(None) if number is None else version.is_not(None) & (version == bound(number))
        conditions.append(same_version & (type == bound(name)))
    return sa.or_(sa.false(), *conditions)


def _count_kinds(project: Project, store: Source) -> tuple[StoredKinds, dict[tuple[str, Any], tuple[str, Any]]]:
    """Return the census, and for each type and version in the columns those that it is read as."""
    layout = store.layout
    type, version = store.content(store.table)[:2]
    when = store.value(store.table, layout.position or layout.recorded_at)
    # As columns of a subquery, since an engine may not see that two expressions with parameters are the same.
    events = sa.select(type.label("type"), version.label("version"), when.label("at")).select_from(store.table)

    reader = Reader(project, store)
    census = StoredKinds()
    spellings = {}
    for conditions in store.short_reads():
        row = events.where(*conditions).subquery().c
        query = sa.select(row.type, row.version, sa.func.count(), sa.func.max(row.at)).group_by(row.type, row.version)
        for name, number, count, latest in store.db.all(query):
            read = reader.stored_event(Row("", name, b"{}", number)).row
            spellings[name, number] = read.type, read.version
            census.note((read.type, read.version), count, latest if layout.position else str(latest))
    return census, spellings


def _streams_holding(store: Source, kinds: list[tuple[str, Any]]) -> Iterator[tuple[str, Key]]:
    if not kinds:
        return
    key = [store.value(store.table, name) for name in store.key_names]
    query = sa.select(store.stream_id(store.table), *key).where(of_kinds(store, kinds)).distinct()
    for conditions in store.short_reads():
        for row in store.db.each(query.where(*conditions)):
            yield row[0], row[1:]


def _first(count: int, streams: Iterable[tuple[str, Key]]) -> dict[str, Key]:
    keys = {}
    for stream_id, key in streams:
        keys[stream_id] = key
        if len(keys) == count:
            break
    return keys


def _read_kinds(
    project: Project, store: Source, pool: PoolOptions, changing: set[Kind], most: int
) -> tuple[StoredKinds, dict[str, Key]]:
    census = StoredKinds()
    keys: dict[str, Key] = {}
    observer = partial(_KindsRead, changing=changing)
    for result in scan(project, store, pool, observer, "Looking for old events", extra=store.key_names, exact=False):
        counted, touched = result.of(_KindsRead)
        for kind, count in counted.stored.items():
            census.note(kind, count, counted.latest[kind])
        if len(keys) < most:
            keys |= touched
    return census, keys


class _KindsRead(Observer[tuple[StoredKinds, dict[str, Key]]]):
    """Counts the kinds, and notes the streams with an event that may change, or that cannot be told."""

    def __init__(self, loop: Loop, changing: set[Kind]) -> None:
        self._may_change = cache(partial(_may_change, loop.project.catalog, changing))
        self._catalog = loop.project.catalog
        self._census = StoredKinds()
        self._keys: dict[str, Key] = {}

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        row = stored.row
        self._census.note((row.type, row.version), 1, str(row.recorded_at) if row.position is None else row.position)
        if stored.fault or self._may_change(row.type, row.version) or self._has_unclear_version(stored):
            self._keys[row.stream_id] = stored.raw.extra

    def _has_unclear_version(self, stored: StoredEvent) -> bool:
        is_told_by_shape = stored.at_rest.version == BY_SHAPE
        return is_told_by_shape and len(stored.fitting) != 1 and len(self._catalog.versions(stored.row.type)) > 1

    def result(self) -> tuple[StoredKinds, dict[str, Key]]:
        return self._census, self._keys


def keys_of(store: Source, stream_ids: set[str]) -> dict[str, Key]:
    """Return the key of each of these streams that the store has."""
    key = [store.value(store.table, name) for name in store.key_names]
    query = sa.select(store.stream_id(store.table), *key).distinct()
    pieces: Iterable[list[Expression]] = store.short_reads()
    if store.finds_ids_by_index:
        pieces = store.pieces(Selection(streams=tuple(sorted(stream_ids))))
    rows = (row for conditions in pieces for row in store.db.each(query.where(*conditions)))
    return {row[0]: row[1:] for row in rows if row[0] in stream_ids}


def keys_by_id(copy: Source, names: tuple[str, ...]) -> dict[str, Key]:
    """Return what these columns hold for each stream of a partition's copy."""
    values = [copy.value(copy.table, name) for name in names]
    return {row[0]: row[1:] for row in copy.db.each(sa.select(copy.stream_id(copy.table), *values).distinct())}
