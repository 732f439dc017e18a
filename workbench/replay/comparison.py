"""The one way to compare two replays, or a replay and an oracle: their items are joined by key."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, Self

from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.replay.observers import Item
from workbench.stores.sql import sa
from workbench.stores.sql.database import Rejected
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column

Side = Literal["left", "right"]
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_COLUMNS = ("projection", "same_key", "key", "value")


class Pair(NamedTuple):
    """A key's value on each side, or None where that side lacks the key."""

    key: str
    left: bytes | None
    right: bytes | None


class DuplicateKey(WorkbenchError):
    """One side has two items for one key."""


class Comparison:
    """Both sides' items. They are kept on disk, so that memory does not grow with their number."""

    def __init__(self, project: Project, spell: Callable[[str], str] | None = None) -> None:
        """Keys match if `spell` gives the same for them. By default, a UUID matches however it is written."""
        self._spell = spell or same_key
        self._db = private_database(in_memory=project.holds_secrets)  # what was decrypted never reaches a disk
        self._sides = {
            side: self._db.create(side, *map(column, _COLUMNS), sa.UniqueConstraint(*_COLUMNS[:2]))
            for side in ("left", "right")
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def add(self, side: Side, items: Iterable[Item]) -> None:
        """Add items to one side."""
        try:
            with self._db.transaction():
                self._db.load(side, _COLUMNS, ((name, self._spell(key), key, value) for name, key, value in items))
        except Rejected:
            raise DuplicateKey("A projection has two keys that are spelled alike, such as 1 and '1'.") from None

    def projections(self) -> list[str]:
        """List the projections that either side has."""
        names = sa.union(*(sa.select(side.c.projection) for side in self._sides.values()))
        return sorted(name for (name,) in self._db.all(names))

    def pairs(self, projection: str) -> Iterator[Pair]:
        """Yield each key of a projection with both of its values, the left side's keys first."""
        left, right = self._sides.values()
        on = (left.c.projection == right.c.projection) & (left.c.same_key == right.c.same_key)
        ours = sa.select(left.c.key, left.c.value, right.c.value).select_from(left.outerjoin(right, on))
        theirs = sa.select(right.c.key, sa.null(), right.c.value).select_from(right.outerjoin(left, on))
        for side, query in ((left, ours), (right, theirs.where(left.c.key.is_(None)))):
            yield from map(
                Pair._make, self._db.each(query.where(side.c.projection == projection).order_by(side.c.same_key))
            )


def same_key(key: str) -> str:
    """Spell a key in one way. Databases print a UUID with or without hyphens."""
    return key.replace("-", "").lower() if len(key) in (32, 36) and _UUID.fullmatch(key) else key
