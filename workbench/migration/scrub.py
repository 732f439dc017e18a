"""Getting deleted content out of a SQLite file.

`secure_delete` clears what we delete. What the application deleted, and the copies that SQLite leaves in a page when
it moves rows, go only when the file is rebuilt.
"""

import mmap
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.stores.database import Busy, Database


def scrub(db: Database) -> None:
    """Holds up writers while it runs. PostgreSQL's files are not ours to touch."""
    if db.engine != "SQLite":
        return
    # VACUUM renumbers the implicit rowids of a table that has no index, and they may be positions.
    tables = db.all(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
    )
    bare = [name for (name,) in tables if not db.indexes(name)]
    if not _an_index_keeps_rowids():
        raise WorkbenchError(f"SQLite {sqlite3.sqlite_version} would renumber rows, so {db.shown} was not rebuilt.")
    try:
        for number, table in enumerate(bare):
            db.run(f"CREATE INDEX IF NOT EXISTS wb_keep_rowids_{number} ON {db.table(table)} (0) WHERE 0")
        db.run("VACUUM")
    finally:
        for number in range(len(bare)):
            db.run(f"DROP INDEX IF EXISTS wb_keep_rowids_{number}")
    if db.one("PRAGMA wal_checkpoint(TRUNCATE)"):
        raise Busy(f"A reader keeps deleted content alive in {db.shown}-wal. Let it finish.")


def _an_index_keeps_rowids() -> bool:
    """SQLite does not promise it, so ask the one that is here."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(
            "CREATE TABLE t (a); INSERT INTO t (rowid) VALUES (7); CREATE INDEX i ON t (0) WHERE 0; VACUUM"
        )
        return bool(db.execute("SELECT rowid = 7 FROM t").fetchone()[0])


def files_hold(path: str, needles: Collection[bytes]) -> bool:
    """Call it with no connection open: closing a file gives up all of this process's locks on it."""
    for file in (Path(f"{Path(path).resolve()}{suffix}") for suffix in ("", "-wal", "-journal")):
        if file.exists() and file.stat().st_size:
            with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if any(content.find(needle) >= 0 for needle in needles):
                    return True
    return False
