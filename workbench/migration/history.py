"""`wb_history`: the record of every migration, rollback and prune, kept beside the events."""

import getpass
import json
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.stores.store import Store

FORMAT = 1  # of this table and of the `wb_before_N` and `wb_after_N` tables of each record
_COLUMNS = "number, action, state, started_at, finished_at, operator, reason, git_commit, details"


class Record(msgspec.Struct):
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
        return self.action == "migrate" and self.state in ("running", "done", "rolling back")


class Author(msgspec.Struct, frozen=True):
    """Who changes a store, with which code, and why."""

    operator: str
    reason: str
    git_commit: str | None

    @classmethod
    def here(cls, root: Path, reason: str) -> "Author":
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
    def __init__(self, store: Store) -> None:
        self.db, self.name = store.db, store.db.beside(store.layout.table, "wb_history")
        self.table, self.events = store.db.table(self.name), store.layout.table
        self.event_table = self.events.rpartition(".")[2]

    def records(self) -> list[Record]:
        """Oldest first."""
        if not self.db.columns(self.name):
            return []
        if (self.db.one(f"SELECT max(format) FROM {self.table}") or 0) > FORMAT:
            raise WorkbenchError("This store was migrated by a later wb. Upgrade upcast-workbench.")
        query = f"SELECT {_COLUMNS} FROM {self.table} WHERE event_table = :table ORDER BY number"
        return [Record(*row[:-1], json.loads(row[-1])) for row in self.db.all(query, table=self.event_table)]  # type: ignore[call-arg]

    def latest_migration(self) -> Record | None:
        """The last one that is still in effect."""
        found = [record for record in self.records() if record.action == "migrate" and record.state != "rolled back"]
        return found[-1] if found else None

    def begin(self, action: str, author: Author, details: dict[str, Any]) -> Record:
        """Call it inside a transaction."""
        if not self.db.columns(self.name):
            self.db.run(
                f"CREATE TABLE {self.table} (number integer PRIMARY KEY, format integer NOT NULL, "
                "event_table text NOT NULL, action text NOT NULL, state text NOT NULL, "
                "started_at text NOT NULL, finished_at text, operator text NOT NULL, reason text NOT NULL, "
                "git_commit text, details text NOT NULL)"
            )
            self.db.share(self.name, like=self.events)
        number = self.db.one(f"SELECT coalesce(max(number), 0) + 1 FROM {self.table}")
        record = Record(number, action, "running", _now(), None, *msgspec.structs.astuple(author), details)  # type: ignore[call-arg]
        marks = ", ".join(f":{name}" for name in _COLUMNS.split(", "))
        values = {**msgspec.structs.asdict(record), "details": json.dumps(details), "table": self.event_table}
        self.db.run(
            f"INSERT INTO {self.table} (format, event_table, {_COLUMNS}) VALUES ({FORMAT}, :table, {marks})", values
        )
        return record

    def update(self, record: Record, state: str, **details: Any) -> None:
        record.state, record.details = state, record.details | details
        if state == "done":
            record.finished_at = _now()
        self.db.run(
            f"UPDATE {self.table} SET state = :state, finished_at = :at, details = :details WHERE number = :number",
            state=state,
            at=record.finished_at,
            details=json.dumps(record.details),
            number=record.number,
        )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
