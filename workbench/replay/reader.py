"""The one reader: it unpacks and decrypts raw rows, and resolves their kinds. Every command reads through it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.events import BY_SHAPE, Row, Version, instant
from workbench.privacy.ciphertext import IN_JSON, key_ids_in, require_plain
from workbench.project import Project
from workbench.results.findings import Fault
from workbench.schemas.catalog import Catalog
from workbench.stores.envelope import WRAPPED
from workbench.stores.source import EVERYTHING, Partition, Selection, Source
from workbench.stores.sql.database import BATCH_BYTES, BATCH_ROWS
from workbench.upcasting.faults import UNREADABLE_PAYLOAD
from workbench.upcasting.kinds import fitting_kinds, stored_kind

if TYPE_CHECKING:
    from workbench.privacy.keyring import Keyring
    from workbench.privacy.keys import NewKeys

T = TypeVar("T")
_DOLLAR = ord("$")


class StoredEvent(msgspec.Struct, frozen=True, gc=False):
    """One stored event, at each stage of reading it."""

    row: Row  # decrypted, and with its version as the schema spells it. With a fault, its payload is empty
    at_rest: Row  # unpacked, but with its personal values still encrypted and its version as the store records it
    raw: Row  # as its columns hold it
    fault: Fault | None = None  # why it cannot be read
    fitting: Sequence[Version] = ()  # where the store records no version: those whose schemas the payload fits


def in_batches(items: Iterable[T], row_of: Callable[[T], Row]) -> Iterator[list[T]]:
    """Yield lists that are bounded in rows and in bytes."""
    batch = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(row_of(item).data)
        if size > BATCH_BYTES or len(batch) == BATCH_ROWS:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _unreadable(at_rest: Row, raw: Row, fault: Fault) -> StoredEvent:
    return StoredEvent(replace(at_rest, data=b"", metadata=None), at_rest, raw, fault)


def _time_of(row: Row) -> datetime:
    with suppress(ValueError):
        if time := instant(row.recorded_at):
            return time
    where = f"The event at position {row.position}" if row.position is not None else "An event"
    raise WorkbenchError(f"{where} has no time that can be read. Give --until a position, or check `recorded_at`.")


class Reader:
    """Makes stored events of a source's rows. `new_keys` are those of a rehearsal, which are in no key store."""

    def __init__(
        self, project: Project, source: Source, new_keys: "NewKeys | None" = None, catalog: Catalog | None = None
    ) -> None:
        self.project = project
        self.source = source
        self._new_keys = new_keys
        self._catalog = catalog
        self.without_version = 0  # how many rows had none, and were read as their type's first
        self.texts = 0  # how many payloads were nothing but a string
        self.later = 0  # how many events come after the source's last time
        self.backdated = 0  # how many of those have an earlier time themselves
        self._decoder = source.layout.decoder()
        self._unpacks = bool(self._decoder) or source.layout.default_version is not None
        self._versions: dict[tuple[str, Any], Any] = {}

    def read(self, partition: Partition) -> Iterator[StoredEvent]:
        """Yield a partition's events, in order."""
        rows = self.source.rows(partition)
        events = map(self.stored_event, self._with_keys(rows) if self.project.config.keys else rows)
        return self._until(events, self.source.last_time, partition.log_order) if self.source.last_time else events

    def _until(self, events: Iterator[StoredEvent], last: datetime, log_order: bool) -> Iterator[StoredEvent]:
        """A stream has no holes, so an event with an earlier time stays out if it follows a later one."""
        ended: set[str] = set()
        for stored in events:
            stream_id = stored.row.stream_id
            is_later = _time_of(stored.row) > last
            if not is_later and stream_id not in ended:
                yield stored
                continue
            if not log_order:
                ended.clear()
            ended.add(stream_id)
            self.later += 1
            self.backdated += not is_later

    def _with_keys(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Fetch the keys of many rows at once."""
        for batch in in_batches(rows, lambda row: row):
            if ids := key_ids_in(b"".join([row.data for row in batch])):
                self._keyring.prefetch(ids)
            yield from batch

    def events(self, selection: Selection = EVERYTHING, log_order: bool = False) -> Iterator[StoredEvent]:
        """Yield the events of some streams: stream by stream, or in the log's order."""
        return self.read(self.source.partition(selection, log_order))

    def stream(self, stream_id: str) -> Iterator[StoredEvent]:
        """Yield one stream's events, without counting them."""
        return Reader(self.project, self.source, self._new_keys).events(Selection(streams=(stream_id,)))

    def rows_of(self, stream_id: str) -> Iterator[Row]:
        """Yield one stream's rows, decrypted."""
        for stored in self.stream(stream_id):
            yield stored.row

    def stored_event(self, raw: Row, needs_type: bool = True) -> StoredEvent:
        """Read one raw row."""
        row = at_rest = raw
        try:
            if self._unpacks or raw.data[:1] in WRAPPED or (raw.metadata and raw.metadata[:1] in WRAPPED):
                row = at_rest = self.unpack(raw)
            # One byte is found ten times as fast as several.
            if (_DOLLAR in row.data and IN_JSON in row.data) or (row.metadata and row.metadata.find(IN_JSON) >= 0):
                row = self.decrypt(row)
        except Fault as fault:
            return _unreadable(at_rest, raw, fault)
        if self._versions.get((row.type, row.version), self) is row.version:
            return StoredEvent(row, at_rest, raw)
        if needs_type and not row.type:
            return _unreadable(at_rest, raw, Fault(UNREADABLE_PAYLOAD, "A stored event has no type."))
        return self._resolve(row, at_rest, raw)

    def at_rest(self, raw: Row) -> Row:
        """Read one raw row without any key. One that cannot be unpacked stays as it is."""
        try:
            row = self.unpack(raw)
        except Fault:
            return raw
        return self._resolve(row, row, raw).row

    def unpack(self, raw: Row) -> Row:
        """Undo what the layout does to a row, such as compressing it. Raises `Fault` if that fails."""
        layout = self.source.layout
        try:
            row = layout.unwrap(raw)
            row = self._decoder(row) if self._decoder else row
        except (ValueError, RecursionError):
            raise Fault(UNREADABLE_PAYLOAD, f"A stored {raw.type or 'event'} cannot be decoded.") from None
        self.texts += row.data[:1] == b'"'
        if layout.default_version is not None and row.version in (None, ""):
            return replace(row, version=layout.default_version)
        return row

    def decrypt(self, row: Row) -> Row:
        """Decrypt a row's personal values. Raises `Fault` if that fails, and an error if there is no key store."""
        if not self.project.config.keys:
            require_plain(row.data + (row.metadata or b""))
            return row
        try:
            return self._keyring.decrypt(row)
        except (ValueError, RecursionError):
            raise Fault(UNREADABLE_PAYLOAD, f"A stored {row.type} cannot be decoded.") from None

    def snapshot(self, raw: Row) -> StoredEvent:
        """Read a row of a snapshot table. Its payload is the state, and any encrypted values in that stay so."""
        try:
            at_rest = self.source.layout.decode_snapshot(raw)
        except (Fault, ValueError, RecursionError):
            return StoredEvent(
                replace(raw, data=b""), raw, raw, Fault(UNREADABLE_PAYLOAD, "A snapshot cannot be read.")
            )
        return self._resolve(at_rest, at_rest, raw)

    @property
    def catalog(self) -> Catalog:
        """The schemas that resolve kinds: the project's, unless others were given."""
        return self.project.catalog if self._catalog is None else self._catalog

    @cached_property
    def _keyring(self) -> "Keyring":
        from workbench.privacy.keyring import Keyring

        return Keyring.of(self.project, self._new_keys)

    def _resolve(self, row: Row, at_rest: Row, raw: Row) -> StoredEvent:
        catalog = self.catalog
        key = (row.type, row.version)
        if row.version == BY_SHAPE and (known := catalog.versions(row.type)):
            fitting = [kind.version for kind in fitting_kinds(catalog, row)]
            version = fitting[-1] if fitting else known[-1].version
            return StoredEvent(replace(row, version=version), at_rest, raw, None, fitting)
        if key not in self._versions:
            self._versions[key] = 1 if row.version in (None, "", BY_SHAPE) else row.version
            with suppress(Fault):  # an unknown version stays as it is, for the chain to report
                if kind := stored_kind(catalog, *key):
                    self._versions[key] = kind.version
        self.without_version += row.version in (None, "")
        return StoredEvent(replace(row, version=self._versions[key]), at_rest, raw)
