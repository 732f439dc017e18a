"""The key store. A destroyed key leaves its row behind, so that "forgotten" is never guessed from an absence."""

import hmac
import os
import secrets
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from workbench.config import Config
from workbench.errors import WorkbenchError, without_passwords
from workbench.files.modes import OWNER_ONLY
from workbench.guard import kernel
from workbench.privacy.ciphertext import Key
from workbench.stores.sql.dialects.registry import connect, create_engine, dialect_for

FORMAT = 2  # of a row with a purpose. Format 1 is the same without that column
Owner = tuple[str, str | None]  # a subject, and a purpose
_KEYS = sa.Table(
    "wb_keys",
    sa.MetaData(),
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("subject", sa.String(512), nullable=False),
    sa.Column("secret", sa.LargeBinary),
    sa.Column("created_at", sa.String(32), nullable=False),
    sa.Column("forgotten_at", sa.String(32)),
    sa.Column("purpose", sa.String(512)),
    sa.Index("wb_keys_subject", "subject"),
)
# The event tables whose saved originals may hold plaintext. The table is created with its first row.
_UNPRUNED = sa.Table("wb_keys_unpruned", sa.MetaData(), sa.Column("store", sa.Text, nullable=False))
_SELECT = sa.select(sa.text("*")).select_from(_KEYS)  # the table may lack the column `purpose`
_BY_IDS = _SELECT.where(_KEYS.c.id.in_(sa.bindparam("value", expanding=True)))
_BY_SUBJECTS = _SELECT.where(_KEYS.c.subject.in_(sa.bindparam("value", expanding=True)))
_DESTROYED = _SELECT.where(_KEYS.c.secret.is_(None))
_BY_SUBJECT = _SELECT.where(_KEYS.c.subject == sa.bindparam("value")).order_by(_KEYS.c.created_at, _KEYS.c.id)


@dataclass(frozen=True)
class NewKeys:
    """How a rehearsal's keys differ from the key store's. Every process that is handed this derives the same ones."""

    seed: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    destroyed: frozenset[str] = frozenset()  # the ids of keys that count as destroyed

    def of(self, subject: str, purpose: str | None = None) -> Key:
        """Derive the key of a subject that has none yet for this purpose."""
        derived = hmac.digest(self.seed, repr((subject, purpose)).encode(), "sha512")
        return Key(derived[:16].hex(), subject, derived[32:], purpose)


class KeyStore:
    """The table `wb_keys`, in a file or in any database that SQLAlchemy reaches."""

    def __init__(self, config: Config) -> None:
        if not config.keys:
            raise WorkbenchError('No key store is named. Set `keys = "keys.db"` in workbench.toml, or set WB_KEYS.')
        if config.store and os.path.realpath(config.keys) == os.path.realpath(config.store):
            raise WorkbenchError("`keys` names the event store, so its backups would keep every key. Name another.")
        self.location = config.keys
        self.shown = without_passwords(config.keys)
        self.file = None if "://" in config.keys else Path(config.keys)
        self._exists = False

    def exists(self) -> bool:
        """Tell whether the key store has been created."""
        if not self._exists and (self.file is None or self.file.is_file()):
            with self._transaction() as db:
                self._exists = sa.inspect(db).has_table(_KEYS.name)
        return self._exists

    def require(self) -> None:
        """Raise an error unless the key store exists."""
        if not self.exists():
            raise WorkbenchError(f"There is no key store at {self.shown}. Check `keys` in workbench.toml, or WB_KEYS.")

    def create(self) -> None:
        """Create the key store if it is missing."""
        if not self.exists():
            if self.file:
                if not self.file.parent.is_dir():
                    raise WorkbenchError(f"`keys`: the folder {self.file.parent} does not exist.")
                self.file.touch(OWNER_ONLY)
            with self._transaction() as db:
                _KEYS.create(db, checkfirst=True)

    def find(self, id: str) -> Key:
        """Return the key with this id, destroyed or not."""
        self.require()
        if found := self.find_many([id]):
            return found[0]
        raise WorkbenchError(
            f"The key store {self.shown} has never held the key {id}, with which values are encrypted. "
            "It belongs to another store, or is older than the events. Check `keys`."
        )

    def find_many(self, ids: list[str]) -> list[Key]:
        """Return the keys that there are with these ids."""
        return self._select_each(_BY_IDS, ids) if self.exists() else []

    def destroyed(self) -> list[Key]:
        """List all keys that were destroyed."""
        return self._select(_DESTROYED, None)

    def without_live_key(self, owners: set[Owner]) -> set[Owner]:
        """Return those owners who have no key with a secret."""
        keys = self._select_each(_BY_SUBJECTS, sorted({subject for subject, _ in owners}))
        return owners - {(key.subject, key.purpose) for key in keys if key.secret}

    def of(self, subject: str, purpose: str | None = None) -> list[Key]:
        """List a subject's keys, or only those for one purpose, oldest first, destroyed ones too."""
        found = self._select(_BY_SUBJECT, subject) if self.exists() else []  # under a collation that may ignore case
        return [key for key in found if key.subject == subject and purpose in (None, key.purpose)]

    def of_each(self, subjects: Iterable[str], purpose: str | None = None) -> list[Key]:
        """Like `of`, for several subjects."""
        return [key for subject in subjects for key in self.of(subject, purpose)]

    def add(self, keys: Iterable[Key]) -> None:
        """Store keys. They are committed when this returns."""
        now = _now()
        for has_purpose, group in groupby(keys, lambda key: key.purpose is not None):
            if has_purpose:
                self._add_purposes()
            rows = (_row_of(key, now) for key in group)
            with self._transaction() as db:
                while batch := list(islice(rows, 1000)):
                    db.execute(_KEYS.insert(), batch)

    def _add_purposes(self) -> None:
        """Give a table of format 1 its new column. Another writer may be doing the same."""
        if not self._has_purposes():
            try:
                with self._transaction() as db:
                    column = sa.schema.CreateColumn(_KEYS.c.purpose).compile(db)
                    db.exec_driver_sql(f"ALTER TABLE {_KEYS.name} ADD {column}")
            except WorkbenchError as error:
                if not self._has_purposes():
                    error.add_note(f"Its owner must add a text column `purpose` to {_KEYS.name}.")
                    raise

    def _has_purposes(self) -> bool:
        with self._transaction() as db:
            return any(column["name"] == "purpose" for column in sa.inspect(db).get_columns(_KEYS.name))

    def destroy(self, keys: list[Key]) -> str:
        """Destroy keys, and return the time of their destruction, which may be an earlier one."""
        own = _KEYS.c.id.in_([key.id for key in keys])
        with self._transaction() as db:
            db.execute(_KEYS.update().where(own, _KEYS.c.secret.is_not(None)).values(secret=None, forgotten_at=_now()))
            when = str(db.scalar(sa.select(sa.func.max(_KEYS.c.forgotten_at)).where(own)))
        if self.file:
            try:
                with connect(str(self.file), writable=True) as file:
                    file.erase_deleted(rebuild=True)
            except WorkbenchError as error:
                error.add_note("The keys are deleted, but may linger in the file. Forget the subject again.")
                raise
        return when

    def unpruned(self) -> list[str]:
        """Name the event tables whose saved originals may hold plaintext."""
        if not self.exists():
            return []
        with self._transaction() as db:
            if not sa.inspect(db).has_table(_UNPRUNED.name):
                return []
            return sorted(db.scalars(sa.select(_UNPRUNED.c.store)))

    def note_unpruned(self, store: str) -> None:
        """Add an event table to `unpruned`."""
        if store in self.unpruned():
            return
        try:
            with self._transaction() as db:
                _UNPRUNED.create(db, checkfirst=True)
                db.execute(_UNPRUNED.insert().values(store=store))
        except WorkbenchError as error:
            error.add_note(f"A rewrite must be able to create and write the table {_UNPRUNED.name} there.")
            raise

    def note_pruned(self, store: str) -> None:
        """Take an event table out of `unpruned`."""
        with self._transaction() as db:
            db.execute(_UNPRUNED.delete().where(_UNPRUNED.c.store == store))

    def _select_each(self, query: Any, values: list[str]) -> list[Key]:
        batches = (values[at : at + 500] for at in range(0, len(values), 500))
        return [key for batch in batches for key in self._select(query, batch)]

    def _select(self, query: Any, value: object) -> list[Key]:
        with self._transaction() as db:
            rows = db.execute(query, {"value": value}).mappings().all()
        if any(row["format"] > FORMAT for row in rows):
            raise WorkbenchError(f"{self.shown} was written by a later wb. Upgrade upcast-workbench.")
        if any(row["secret"] is not None and len(row["secret"]) != 32 for row in rows):
            raise WorkbenchError(f"A key in {self.shown} is not 32 bytes long. Restore the key store.")
        return [_key_of(row) for row in rows]

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with kernel.running(users_code=False), self._engine.begin() as db:
                yield db
        except (sa.exc.SQLAlchemyError, ImportError) as error:
            problem = f"The key store {self.shown} cannot be used. Check `keys`."
            raise WorkbenchError(f"{problem} {self._explain(error)}") from None

    def _explain(self, error: Exception) -> str:
        """A driver's own message may quote a key or a password."""
        cause = getattr(error, "orig", error)
        dialect = dialect_for(self.location)
        if dialect and isinstance(cause, dialect.driver_error):
            return str(dialect.explain(cause, "the database")).replace("the database: ", "The cause: ", 1)
        reason = str(error) if isinstance(error, ImportError) else type(cause).__name__
        return f"The cause: {reason}."

    @cached_property
    def _engine(self) -> sa.Engine:
        try:
            engine = create_engine(self.location)
        except ValueError:
            raise WorkbenchError(f"`keys`: {self.shown} is not a valid URL.") from None
        weakref.finalize(self, engine.dispose)
        return engine


def _row_of(key: Key, created_at: str) -> dict[str, Any]:
    """A key without a purpose is written in format 1, whose table may lack that column."""
    row = {"id": key.id, "subject": key.subject, "secret": key.secret, "format": 1, "created_at": created_at}
    if key.purpose is not None:
        row |= {"format": FORMAT, "purpose": key.purpose}
    return row


def _key_of(row: sa.RowMapping) -> Key:
    return Key(row["id"], row["subject"], row["secret"] and bytes(row["secret"]), row.get("purpose"))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
