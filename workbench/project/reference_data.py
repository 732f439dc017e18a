"""The rows of `[lookups]`. They are read once into a private file, which every worker on the machine shares."""

import hashlib
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime, time
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple
from uuid import UUID

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.files.private import private_folder
from workbench.files.record_files import records_in
from workbench.guard import kernel
from workbench.guard.bypass import bypass
from workbench.json_values.codec import Number
from workbench.results.findings import Fault, counted
from workbench.settings import LookupSettings
from workbench.stores.destination import is_same_store
from workbench.stores.opening import is_log_file
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database, Rejected
from workbench.stores.sql.dialects.locations import locate
from workbench.stores.sql.dialects.registry import connect, private_database
from workbench.stores.sql.expressions import column, parameter
from workbench.upcasting.lookups import UNKNOWN_LOOKUP, encode_row, key_text

_COLUMNS = ("key", "row")
_PLAIN_TYPES = {str, int, float, bool, type(None), Decimal, Number, date, time, datetime, UUID, dict, list}


class Edition(NamedTuple):
    """Which data a lookup had, for the history."""

    name: str
    source: str
    rows: int
    digest: str


class ReferenceData:
    """The lookups of one project."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._names = sorted(config.lookups)
        self._numbers = count(1)
        self._stack = ExitStack()
        self._db: Database | None = None
        self._queries: dict[str, Any] = {}
        self.file: str | None = None  # None until the rows are read
        weakref.finalize(self, _close, self._stack)

    def read(self, events: Source) -> None:
        """Read the rows now. Pin the events first, so that none of those is newer than the rows."""
        folder = self._stack.enter_context(private_folder())
        file = f"{folder}/lookups-{next(self._numbers)}.db"
        with private_database(file) as db:
            for name in self._names:
                self._copy(name, events, db)
        self.use(file)

    def use(self, file: str) -> None:
        """Answer from a file that `read` has written, here or in another process."""
        if file == self.file:
            return
        self._db = self._stack.enter_context(private_database(file))
        self._db.map_into_memory()  # so the workers share its pages
        self._stack.enter_context(self._db.snapshot())  # or each query would lock and unlock the file
        for name in self._names:
            table = self._table(self._db, name)
            self._queries[name] = self._db.prepared(sa.select(table.c.row).where(table.c.key == parameter("key")))
        self.file = file

    def find(self, name: str, key: Any) -> bytes | None:
        """Return a key's row, or None if there is none."""
        if name not in self._queries:
            raise Fault(UNKNOWN_LOOKUP, f"The rows of the lookup '{name}' are not at hand in this command.")
        found = self._queries[name](key_text(key)).fetchone()
        return found[0] if found else None

    def edition(self, name: str) -> Edition:
        """Count and hash the rows that were read."""
        assert self._db
        table = self._table(self._db, name)
        digest = hashlib.sha256()
        for key, row in self._db.each(sa.select(table.c.key, table.c.row).order_by(table.c.key)):
            digest.update(encode_row(key) + row)
        settings = self._config.lookups[name]
        return Edition(name, str(settings.file or settings.query), self._db.count(table), digest.hexdigest())

    def _table(self, db: Database, name: str) -> "sa.Table":
        return db.define(f"lookup_{self._names.index(name)}", *map(column, _COLUMNS))

    def _copy(self, name: str, events: Source, db: Database) -> None:
        table = db.create(self._table(db, name).name, *map(column, _COLUMNS))
        try:
            with db.transaction():
                db.load(table.name, _COLUMNS, self._rows(self._config.lookups[name], events))
                db.create_index(f"{table.name}_by_key", table.c.key, unique=True)
        except Rejected:
            raise WorkbenchError(f"[lookups.{name}] has two rows for one key. It needs one row for each.") from None
        except WorkbenchError as error:
            raise WorkbenchError(f"[lookups.{name}]: {error}") from None
        if not db.any(table):  # every event would take the default
            raise WorkbenchError(f"[lookups.{name}] has no rows.")

    def _rows(self, settings: LookupSettings, events: Source) -> Iterator[tuple[str, bytes]]:
        personal = set(settings.personal)
        for record in self._records(settings, events):
            if personal:  # a misspelt column would leave the real one unmarked
                _require_columns(record, personal)
                personal.clear()
            key = record.pop("key") if "key" in record else _pop_key(record)
            if not _PLAIN_TYPES.issuperset(map(type, record.values())):
                _refuse_other_types(record)
            if key is not None:
                yield key_text(key), encode_row(record)

    def _records(self, settings: LookupSettings, events: Source) -> Iterator[dict[str, Any]]:
        if settings.file:
            yield from (record for _, record in records_in(self._config.root / settings.file, self._config.csv))
            return
        assert settings.query
        with self._database(settings, events) as db:
            yield from db.records(settings.query)

    @contextmanager
    def _database(self, settings: LookupSettings, events: Source) -> Iterator[Database]:
        """Open the database of a lookup's query.

        In the events' own database, that is the connection which holds their snapshot. A copy has no other tables.
        """
        config = self._config
        location = locate(settings.store, config.root) if settings.store else config.required_store()
        if not settings.store and (events.is_copy or is_log_file(location)):
            location = config.usual_store or location
        if is_log_file(location):
            raise WorkbenchError("a log file has no tables. Name the query's database as this lookup's `store`.")

        if is_same_store(location, events.db.location):
            with events.db.snapshot():
                yield events.db
        else:
            with connect(location) as db, db.snapshot():
                yield db


def _close(stack: ExitStack) -> None:
    """The collector may call this anywhere: in user code, or in another thread than the connection's."""
    with bypass(), kernel.running(users_code=False), suppress(Exception):
        stack.close()


def _pop_key(record: dict[str, Any]) -> Any:
    """SQL may change the case of a column's name."""
    for name in record:
        if name.lower() == "key":
            return record.pop(name)
    raise WorkbenchError("each row needs a column named `key`.")


def _refuse_other_types(record: dict[str, Any]) -> None:
    """A driver's own types, such as the bytes of a BIT column, have no JSON form that a step would expect."""
    for name, value in record.items():
        if type(value) not in _PLAIN_TYPES:
            raise WorkbenchError(
                f"the column '{name}' comes as {type(value).__name__}, which JSON lacks. "
                "Cast it to text or to a number in the query."
            )


def _require_columns(record: dict[str, Any], personal: set[str]) -> None:
    if unknown := sorted(personal - record.keys() - {"key"}):
        raise WorkbenchError(f"`personal` names {counted(len(unknown), 'column')} that it lacks: {', '.join(unknown)}.")
