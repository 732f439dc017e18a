"""Writing a new store in the default layout: never over existing events, resumably, and reading it back."""

import gzip
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from workbench.errors import WorkbenchError
from workbench.events import Row, instant
from workbench.files.csv_files import is_csv
from workbench.files.modes import OWNER_ONLY
from workbench.json_values import codec
from workbench.stores.layout import Layout
from workbench.stores.opening import UNFINISHED, is_log_file, open_store
from workbench.stores.sql import sa
from workbench.stores.sql.database import BATCH_BYTES, Database, Loader, Rejected
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.sql.expressions import cast, column
from workbench.stores.table import EventTable

Types = dict[str, str]  # the portable types of payloads and of further columns


def is_same_store(one: str, other: str) -> bool:
    """Tell whether two locations are one. A table `events` beside a framework's own would be taken for the store."""
    return one == other if "://" in one else Path(one).resolve() == Path(other).resolve()


class _Occupied(WorkbenchError):
    """An unfinished copy cannot be gone on with."""


def require_vacant(location: str) -> None:
    """Raise an error unless a location can be written, and holds no events other than an unfinished copy."""
    path = Path(location)
    if "://" not in location and is_csv(location):
        raise WorkbenchError("CSV cannot hold nested payloads. Name a file that ends in .jsonl or .db.")
    if "://" not in location:
        if not path.parent.is_dir():
            raise WorkbenchError(f"The folder {path.parent} does not exist.")
        if not path.exists():
            return
    if is_log_file(location):
        occupied = path.stat().st_size > 0
    else:
        with connect(location) as db:
            occupied = bool(db.columns("events")) and not db.columns(UNFINISHED) and db.any(db.define("events"))
    if occupied:
        raise WorkbenchError(f"{location} already holds events, and nothing is copied over them. Name a new store.")


def will_sort_keys(location: str, types: Types) -> bool:
    """Tell whether the payloads of a copy will come back from a location with their keys in another order."""
    if "://" not in location:
        return False
    with connect(location) as db:
        existing = db.columns("events").get("data")
        return db.sorts_keys(existing.type if existing else db.own_type(types["data"]))


class Transfer(NamedTuple):
    """A staged table `events` on its way to a new store."""

    staged: Database
    types: Types
    advance: Callable[[int], None]
    decrypted: Callable[[Row], Row]  # since a value that is encrypted a second time is spelt in another way
    complete: Callable[[Database], None]  # runs in the transaction that finishes a copy to a database

    def to(self, location: str) -> None:
        """Copy the events to a location, and read them back."""
        if is_log_file(location):
            _to_file(self, Path(location))
            return
        if "://" not in location:
            Path(location).touch(OWNER_ONLY)
        with connect(location, writable=True) as db, db.rewrite_lock():
            require_vacant(location)
            try:
                _to_table(self, db)
            except _Occupied:
                raise
            except BaseException as error:
                error.add_note("The copy is unfinished. Run the same command again to go on with it.")
                raise


def _staged_rows(staged: Database) -> Iterator[tuple[Any, ...]]:
    events = staged.table("events")
    values = [staged.as_bytes(each) if each.name in ("data", "metadata") else each for each in events.c]
    return staged.each(sa.select(*values).order_by(events.c.position))


def create_events_table(db: Database, version_type: str, types: Types) -> None:
    """Create a table in the default layout. `types` has the columns that follow `version`."""
    db.create(
        "events",
        column("position", db.position_type, primary_key=True),
        column("stream_id", db.key_type, nullable=False),
        column("sequence", "bigint", nullable=False),
        column("type", "text", nullable=False),
        column("version", version_type),
        *(column(name, db.own_type(type)) for name, type in types.items()),
        sa.UniqueConstraint("stream_id", "sequence"),
    )


def _to_table(transfer: Transfer, db: Database) -> None:
    _begin_copy(transfer, db)
    names = list(transfer.staged.columns("events"))
    store = EventTable(db, Layout())
    if missing := [name for name in names if name not in store.columns]:
        raise WorkbenchError(f"The table `events` in {db.shown} lacks the columns {', '.join(missing)}.")
    done = db.count(store.table)
    if not _agree(islice(_staged_rows(transfer.staged), done), store, names, transfer):
        raise _Occupied(
            f"{db.shown} holds the beginning of another copy, or of the store as it was. "
            "Delete the rows of its table `events`, or name a new store."
        )

    transfer.advance(done)
    _load(transfer, store, names, done)
    if not _agree(_staged_rows(transfer.staged), store, names, transfer):
        raise WorkbenchError(f"What was read back from {db.shown} differs from what was written. Do not use it.")
    with db.transaction():
        db.advance_counter("events", "position")
        transfer.complete(db)
        db.drop(db.define(UNFINISHED))


def _begin_copy(transfer: Transfer, db: Database) -> None:
    """Create the table, and mark the copy as unfinished, unless an earlier run has done so."""
    staged = transfer.staged
    versions = staged.all(sa.select(cast(staged.table("events").c.version, "text")).distinct())
    version_type = "integer" if all(text.isdigit() for (text,) in versions if text) else "text"
    after_version = list(staged.columns("events"))[5:]
    types = {name: transfer.types.get(name, "timestamptz") for name in after_version}  # only the time has no type
    with db.transaction():
        if not db.columns("events"):
            create_events_table(db, version_type, types)
        if not db.columns(UNFINISHED):
            db.create(UNFINISHED, column("format", "integer"))


def _load(transfer: Transfer, store: EventTable, names: list[str], done: int) -> None:
    """Insert the staged rows after the first `done`."""
    db = store.db
    loader = Loader(db, "events", names)
    try:
        for row in islice(_staged_rows(transfer.staged), done, None):
            loader.add(_for_table(row, db), len(row[5]) + len(row[6] or b""))
            transfer.advance(1)
        loader.flush()
    except Rejected:
        _load_one_by_one(islice(_staged_rows(transfer.staged), db.count(store.table), None), db, names)


def _load_one_by_one(rows: Iterator[Sequence[Any]], db: Database, names: list[str]) -> None:
    """Find the event that a batch was refused for."""
    for row in rows:
        try:
            db.load("events", names, [_for_table(row, db)])
        except Rejected as error:
            event = f"the event at position {row[0]} (stream {row[1]!r}, sequence {row[2]})"
            raise WorkbenchError(f"{db.shown} cannot hold {event}: {error.reason}") from None


def _for_table(row: Sequence[Any], db: Database) -> tuple[Any, ...]:
    position, stream_id, sequence, type, version, data, metadata, time, *further = row
    try:
        data = data.decode()
        metadata = metadata and metadata.decode()
        if db.typed_columns:  # which have no empty value but null
            version = version if version != "" else None
            metadata = metadata or None
            time = instant(time)
    except ValueError:
        if db.typed_columns:
            raise WorkbenchError(f"{db.engine} cannot hold the payload or the time at position {position}.") from None
    return position, stream_id, sequence, type, version, data, "" if metadata == b"" else metadata, time, *further


def _to_file(transfer: Transfer, path: Path) -> None:
    """Write under another name until the file is whole, so an interrupted copy simply begins again."""
    staged = transfer.staged
    names = list(staged.columns("events"))
    draft = path.with_name(f"unfinished-{path.name}")
    as_json = {name for name in names if transfer.types.get(name) in ("json", "jsonb")}
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        draft.touch(OWNER_ONLY)
        with io.BufferedWriter(opener(draft, "wb"), BATCH_BYTES) as file:
            for row in _staged_rows(staged):
                file.write(_line(names, row, as_json))
                transfer.advance(1)
        with open_store(str(draft)) as store:
            if not _agree(_staged_rows(staged), store, names, transfer):
                raise WorkbenchError(f"What was read back from {path} differs from what was written.")
        require_vacant(str(path))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _line(names: list[str], row: Sequence[Any], as_json: set[str]) -> bytes:
    position, _, _, _, _, data, metadata = row[:7]
    _require_json(data, position)
    if metadata:
        _require_json(metadata, position)
    values = {}
    for name, value in zip(names, row, strict=True):
        if name not in as_json:
            if value is not None:
                values[name] = value.hex() if type(value) is bytes else value
        elif value:  # in valid JSON, a line break is only ever spacing
            text = value.encode() if isinstance(value, str) else value
            values[name] = msgspec.Raw(text.replace(b"\n", b" ").replace(b"\r", b" "))
    return codec.encode(values) + b"\n"


def _require_json(text: bytes, position: int) -> None:
    if not codec.is_plainly_readable(text) and (reason := codec.why_unreadable(text)):
        raise WorkbenchError(f"JSON Lines cannot hold the event at position {position}: it {reason}.")


def _agree(expected: Iterator[Sequence[Any]], store: EventTable, names: list[str], transfer: Transfer) -> bool:
    table = store.table
    values = [
        store.db.as_bytes(table.c[name])
        if name in ("data", "metadata")
        else store.value(table, name if name in store.columns else None)
        for name in names
    ]
    with closing(store.db.each(sa.select(*values).order_by(table.c.position))) as found:
        return all(
            left == right or (left and right and _by_value(left, names, transfer) == _by_value(right, names, transfer))
            for left, right in zip_longest(expected, found)
        )


def _by_value(row: Sequence[Any], names: list[str], transfer: Transfer) -> list[Any]:
    """Spell a row in one way, since engines spell the same value differently."""
    position, stream_id, sequence, type, version, data, metadata, *further = row
    clear = transfer.decrypted(Row(stream_id, type, data, version, metadata=metadata))
    row = position, stream_id, sequence, type, version, clear.data, clear.metadata, *further
    return [_one_spelling(name, value, transfer.types) for name, value in zip(names, row, strict=True)]


def _one_spelling(name: str, value: Any, types: Types) -> Any:
    if types.get(name) in ("json", "jsonb"):
        text = codec.canonical(value.encode() if isinstance(value, str) else value or b"")
        return b"" if text == b"null" and name != "data" else text
    if name == "recorded_at":
        try:
            return instant(value)
        except ValueError:
            return value
    if isinstance(value, bytes):
        return value.hex()
    return "" if value is None else str(value)
