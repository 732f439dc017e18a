"""`wb_history`: the record of every migration, rebuild, rollback, prune and overwrite, kept beside the rows."""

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
from workbench.stores.layout import Layout
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import column
from workbench.stores.table import EventTable

# Of a record and its undo tables. Format 2 lacks `layout`, `tables`, `set_by_triggers` and `kept` in a migration's
# details. Format 1 also lacks `wb_after_N.wb_emptied`, the columns of moves, and the tables `wb_before_N_K`.
FORMAT = 3
HISTORY = "wb_history"
OVERWRITE = "forget"  # the action of `wb forget --overwrite`
REBUILD = "rebuild"
_UNDO_TABLE = re.compile(r"wb_(?:before|after)_(\d+)(?:_(\d+))?")
_OPTIONAL = ("finished_at", "git_commit")
_KEEPING_ORIGINALS = ("running", "done", "rolling back")


class Record(msgspec.Struct):
    """One migration, rebuild, rollback, prune or overwrite."""

    number: int
    action: str  # migrate, rebuild, rollback, prune or forget
    # Running, then done. A migration may go on to "rolling back", "rolled back" or "pruned". One that has stopped
    # before its first row is "abandoned".
    state: str
    started_at: str
    finished_at: str | None
    operator: str
    reason: str
    git_commit: str | None
    details: dict[str, Any]

    @property
    def keeps_originals(self) -> bool:
        """Whether this is a migration or a rebuild whose original rows are still saved."""
        return self.action in ("migrate", REBUILD) and self.state in _KEEPING_ORIGINALS

    @property
    def encrypts(self) -> bool:
        """Whether this is a migration with `--encrypt`."""
        return "+encrypt" in self.details.get("chain", "")

    @property
    def is_in_effect(self) -> bool:
        """Whether this is a migration that was not rolled back."""
        return self.action == "migrate" and self.state not in ("rolled back", "abandoned")


class Author(msgspec.Struct, frozen=True):
    """Who changes a store, with which code, and why."""

    operator: str
    reason: str
    git_commit: str | None

    @classmethod
    def here(cls, root: Path, reason: str) -> "Author":
        """Return this process's user, and the commit that a project is at."""
        operator = "unknown"
        commit = None
        with suppress(OSError, KeyError):
            operator = getpass.getuser()
        with suppress(OSError, subprocess.CalledProcessError):
            commit = _git(root, "rev-parse", "HEAD")
            if _git(root, "status", "--porcelain", "--untracked-files=no"):
                commit += "-dirty"
        return cls(operator, reason, commit)


def _git(root: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8", check=True).stdout.strip()


def is_ours(db: Database, table: str) -> bool:
    """Tell whether a table is the history, or holds what a migration has saved."""
    name = db.split_name(table)[1]
    return name == HISTORY or bool(_UNDO_TABLE.fullmatch(name))


def drop_ours(db: Database, table: str) -> None:
    """Drop an undo table. A role that does not own it can only empty it."""
    if not db.columns(table):
        return
    if db.schema or not db.missing_privileges(table, ["OWNER"]):
        db.drop(db.define(table))
    else:
        db.run(db.define(table).delete())


class History:
    """The records of one event table."""

    def __init__(self, store: EventTable) -> None:
        self.db = store.db
        self.events = store.layout.table
        self.name = self.db.beside(self.events, HISTORY)
        self.table = self.db.define(
            self.name,
            column("number", "integer", primary_key=True),
            column("format", "integer", nullable=False),
            column("event_table", "text", nullable=False),
            *(column(name, "text", nullable=name in _OPTIONAL) for name in Record.__struct_fields__[1:]),
        )
        self.event_table = self.events.rpartition(".")[2]

    def is_readable(self) -> bool:
        """Tell whether there is a history that this role may read."""
        return bool(self.db.columns(self.name)) and not self.db.missing_privileges(self.name, ["SELECT"])

    def of_all_tables(self) -> dict[str, list[Record]]:
        """List the records, oldest first, of each event table in this schema."""
        table = self.table
        if not self.db.columns(self.name):
            return {}
        if self.db.any(table, table.c.format > FORMAT):
            raise WorkbenchError("This store was migrated by a later wb. Upgrade upcast-workbench.")
        query = sa.select(table.c.event_table, *(table.c[name] for name in Record.__struct_fields__))
        found: dict[str, list[Record]] = {}
        for event_table, *values, details in self.db.all(query.order_by(table.c.number)):
            found.setdefault(event_table, []).append(Record(*values, json.loads(details)))  # type: ignore[call-arg]
        return found

    def records(self) -> list[Record]:
        """List the records, oldest first."""
        found = self.of_all_tables().items()
        own = [record for name, records in found if self._is_own(name) for record in records]
        return sorted(own, key=lambda record: record.number)

    def _is_own(self, name: str) -> bool:
        return name == self.event_table or self.db.same_table(self.db.beside(self.events, name), self.events)

    def of_lost_tables(self) -> dict[str, list[Record]]:
        """List the records of each event table that has been renamed, moved or dropped since."""
        return {name: records for name, records in self.of_all_tables().items() if self._is_lost(name)}

    def _is_lost(self, name: str) -> bool:
        """We never rewrite a view, so one of this name stands in for a table that was renamed."""
        table = self.db.beside(self.events, name)
        return not self.db.columns(table) or self.db.relation(table).kind == "view"

    def elsewhere(self) -> "list[History]":
        """Return the histories in the database's other schemas that this role may read."""
        names = [name for name in self.db.tables_named(HISTORY) if not self.db.same_table(name, self.name)]
        histories = [History(EventTable(self.db, Layout(table=name))) for name in names]
        return [history for history in histories if history.is_readable()]

    def how_to_adopt(self, lost: str) -> str:
        """Say how the records of a table that is gone become this one's."""
        update = f"UPDATE {self.name} SET event_table = {_in_quotes(self.event_table)}"
        return f"If {lost} was renamed to {self.event_table}, run `{update} WHERE event_table = {_in_quotes(lost)}`."

    def in_effect(self) -> list[Record]:
        """List the migrations that were not rolled back, oldest first."""
        return [record for record in self.records() if record.is_in_effect]

    def latest_migration(self) -> Record | None:
        """Return the last migration that is still in effect."""
        return next(reversed(self.in_effect()), None)

    def overwrites(self) -> list[Record]:
        """List the runs of `wb forget --overwrite`, oldest first."""
        return [record for record in self.records() if record.action == OVERWRITE]

    def rebuilds(self) -> list[Record]:
        """List the rebuilds that were not rolled back, oldest first."""
        return [record for record in self.records() if record.action == REBUILD and record.state != "rolled back"]

    def keeps_rebuilt_rows(self) -> bool:
        """Tell whether the database has old rows that a rebuild has saved."""
        return any(self.undo_tables(record) for record in self.rebuilds())

    def with_originals(self) -> list[Record]:
        """List the migrations whose originals the database has, whatever their records say."""
        tables = self.undo_tables_by_number()
        return [record for record in self.records() if self.before_name(record) in tables.get(record.number, ())]

    def before_name(self, record: Record) -> str:
        """Name the table of a migration's original rows."""
        return self.db.beside(self.events, f"wb_before_{record.number}")

    def undo_tables_by_number(self) -> dict[int, list[str]]:
        """List the undo tables that are there, by their migration's number."""
        found: dict[int, list[str]] = {}
        for table in self.db.tables_beside(self.events):
            if match := _UNDO_TABLE.fullmatch(self.db.split_name(table)[1]):
                found.setdefault(int(match[1]), []).append(table)
        return found

    def undo_tables(self, record: Record) -> list[str]:
        """List the tables that a migration has made, and that are still there."""
        return self.undo_tables_by_number().get(record.number, [])

    def require_undo_tables(self, record: Record) -> None:
        """Raise an error if a table that a migration has made is gone."""
        before = self.before_name(record)
        after = self.db.beside(self.events, f"wb_after_{record.number}")
        saved = [f"{before}_{index}" for index in range(len(record.details.get("saved", ())))]
        if missing := [table for table in (before, after, *saved) if not self.db.columns(table)]:
            raise WorkbenchError(
                f"Migration {record.number} has saved its originals in tables that are gone: {', '.join(missing)}. "
                "Restore them from a backup, or run `wb prune` to record that."
            )

    def drop_leftovers(self) -> None:
        """Drop the empty undo tables that a crash has left, on an engine whose transactions do not cover them."""
        if self.db.defines_in_transactions:
            return
        records = [record for of_table in self.of_all_tables().values() for record in of_table]
        wanted = {record.number: len(record.details.get("saved", ())) for record in records if record.keeps_originals}
        for number, tables in self.undo_tables_by_number().items():
            for table in tables:
                is_wanted = _saved_index(table) < wanted.get(number, -1)
                if not is_wanted and not self.db.any(self.db.define(table)):
                    drop_ours(self.db, table)

    def begin(self, action: str, author: Author, details: dict[str, Any]) -> Record:
        """Add a record that is running. Call it inside a transaction."""
        record = Record(0, action, "running", _now(), None, author.operator, author.reason, author.git_commit, details)
        self.add(record)
        return record

    def add(self, record: Record) -> None:
        """Add a record under the next number. Call it inside a transaction."""
        if not self.db.columns(self.name):
            self.db.run(sa.schema.CreateTable(self.table))
            self.db.hand_over(self.name, like=self.events)
        last = self.db.one(sa.select(sa.func.max(self.table.c.number))) or 0
        record.number = max([last, *self.undo_tables_by_number()]) + 1  # a history may be lost without its tables
        self.db.run(self.table.insert().values(format=FORMAT, event_table=self.event_table, **_values(record)))

    def update(self, record: Record, state: str, **details: Any) -> None:
        """Change a record's state, and add to its details."""
        record.state = state
        record.details = record.details | details
        if state == "done":
            record.finished_at = _now()
        values = {**_values(record), "format": FORMAT}
        self.db.run(self.table.update().values(values).where(self.table.c.number == record.number))


def _saved_index(table: str) -> int:
    """Return the K of `wb_before_N_K`, and -1 for the tables of the events themselves."""
    match = _UNDO_TABLE.search(table)
    return int(match[2]) if match and match[2] else -1


def _in_quotes(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _values(record: Record) -> dict[str, Any]:
    return {**msgspec.structs.asdict(record), "details": json.dumps(record.details)}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
