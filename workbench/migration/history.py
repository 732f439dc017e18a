"""`wb_history`: the record of every migration, rollback and prune, kept beside the events."""

import getpass
import json
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import column
from workbench.stores.table import EventTable

# Of a record and its undo tables. Format 1 lacks `wb_after_N.wb_emptied`, the columns of moves, and the
# tables `wb_before_N_K`.
FORMAT = 2
_KEEPING_ORIGINALS = ("running", "done", "rolling back")


class Record(msgspec.Struct):
    """One migration, rollback or prune."""

    number: int
    action: str  # migrate, rollback or prune
    state: str  # running, then done. A migration may go on to "rolling back", "rolled back" or "pruned"
    started_at: str
    finished_at: str | None
    operator: str
    reason: str
    git_commit: str | None
    details: dict[str, Any]

    @property
    def keeps_originals(self) -> bool:
        """Whether this is a migration whose original rows are still saved."""
        return self.action == "migrate" and self.state in _KEEPING_ORIGINALS


class Author(msgspec.Struct, frozen=True):
    """Who changes a store, with which code, and why."""

    operator: str
    reason: str
    git_commit: str | None

    @classmethod
    def here(cls, root: Path, reason: str) -> "Author":
        """Return this process's user, and the commit that a project is at."""
        operator, commit = "unknown", None
        with suppress(OSError, KeyError):
            operator = getpass.getuser()
        with suppress(OSError, subprocess.CalledProcessError):
            commit = _git(root, "rev-parse", "HEAD")
            commit += "-dirty" if _git(root, "status", "--porcelain", "--untracked-files=no") else ""
        return cls(operator, reason, commit)


def _git(root: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()


class History:
    """The records of one event table."""

    def __init__(self, store: EventTable) -> None:
        self.db, self.events = store.db, store.layout.table
        self.name = self.db.beside(self.events, "wb_history")
        self.table = self.db.define(
            self.name,
            column("number", "integer", primary_key=True),
            column("format", "integer", nullable=False),
            column("event_table", "text", nullable=False),
            *(column(it, "text", nullable=it in ("finished_at", "git_commit")) for it in Record.__struct_fields__[1:]),
        )
        self._event_table = self.events.rpartition(".")[2]

    def records(self) -> list[Record]:
        """List the records, oldest first."""
        table = self.table
        if not self.db.columns(self.name):
            return []
        if self.db.any(table, table.c.format > FORMAT):
            raise WorkbenchError("This store was migrated by a later wb. Upgrade upcast-workbench.")
        query = sa.select(*(table.c[name] for name in Record.__struct_fields__)).order_by(table.c.number)
        rows = self.db.all(query.where(table.c.event_table == self._event_table))
        return [Record(*row[:-1], json.loads(row[-1])) for row in rows]  # type: ignore[call-arg]

    def in_effect(self) -> list[Record]:
        """List the migrations that were not rolled back, oldest first."""
        return [record for record in self.records() if record.action == "migrate" and record.state != "rolled back"]

    def latest_migration(self) -> Record | None:
        """Return the last migration that is still in effect."""
        return next(reversed(self.in_effect()), None)

    def drop_leftovers(self) -> None:
        """Drop the empty undo tables that a crash has left, on an engine whose transactions do not cover them."""
        table, db, kept = self.table, self.db, dict[int, int]()
        columns = table.c.number, table.c.state, table.c.details
        for number, state, details in db.all(sa.select(*columns)) if db.columns(self.name) else ():
            if state in _KEEPING_ORIGINALS:
                kept[number] = len(json.loads(details).get("saved", ()))
        for name in db.tables_beside(self.events):
            if found := re.fullmatch(r"wb_(?:before|after)_(\d+)(?:_(\d+))?", db.split_name(name)[1]):
                wanted = int(found[2] or -1) < kept.get(int(found[1]), -1)
                if not wanted and not db.any(db.define(name)):
                    db.drop(db.define(name))

    def begin(self, action: str, author: Author, details: dict[str, Any]) -> Record:
        """Add a record that is running. Call it inside a transaction."""
        if not self.db.columns(self.name):
            self.db.run(sa.schema.CreateTable(self.table))
            self.db.share(self.name, like=self.events)
        number = (self.db.one(sa.select(sa.func.max(self.table.c.number))) or 0) + 1
        record = Record(number, action, "running", _now(), None, *msgspec.structs.astuple(author), details)  # type: ignore[call-arg]
        self.db.run(self.table.insert().values(format=FORMAT, event_table=self._event_table, **_values(record)))
        return record

    def update(self, record: Record, state: str, **details: Any) -> None:
        """Change a record's state, and add to its details."""
        record.state, record.details = state, record.details | details
        if state == "done":
            record.finished_at = _now()
        self.db.run(self.table.update().values(_values(record)).where(self.table.c.number == record.number))


def _values(record: Record) -> dict[str, Any]:
    return {**msgspec.structs.asdict(record), "details": json.dumps(record.details)}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
