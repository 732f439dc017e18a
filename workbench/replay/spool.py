"""Two sets of states, joined by key on disk, so that memory does not grow with their number."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Self

from workbench.project import Project
from workbench.replay.verdicts import same_key


class Spool:
    def __init__(self, project: Project) -> None:
        # "" is a nameless file that SQLite removes itself. What was decrypted is never written to a disk.
        self._db = sqlite3.connect(":memory:" if project.holds_secrets else "")
        for side in ("ours", "theirs"):
            self._db.execute(f"CREATE TABLE {side} (projection, same, key, state, PRIMARY KEY (projection, same))")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def add(self, side: str, states: Iterable[tuple[str, str, bytes]]) -> None:
        """Raises sqlite3.IntegrityError for a key that is there twice."""
        rows = ((projection, same_key(key), key, state) for projection, key, state in states)
        self._db.executemany(f"INSERT INTO {side} VALUES (?, ?, ?, ?)", rows)

    def projections(self, side: str) -> list[str]:
        return [name for (name,) in self._db.execute(f"SELECT DISTINCT projection FROM {side} ORDER BY 1")]

    def pairs(self, projection: str) -> Iterator[tuple[str, bytes | None, bytes | None]]:
        """Each key, with our state and theirs."""
        yield from self._db.execute(
            "SELECT ours.key, ours.state, theirs.state FROM ours LEFT JOIN theirs USING (projection, same) "
            "WHERE projection = ? ORDER BY same",
            [projection],
        )
        yield from self._db.execute(
            "SELECT theirs.key, NULL, theirs.state FROM theirs LEFT JOIN ours USING (projection, same) "
            "WHERE projection = ? AND ours.key IS NULL ORDER BY same",
            [projection],
        )
