"""What reports call a stream or a key whose name is personal."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from workbench.errors import WorkbenchError
from workbench.events import Row, instant
from workbench.project import Project
from workbench.stores.source import EVERYTHING, Source

PREFIX = "personal-"
_STREAMS = 32
_EVENTS = 2000


class StoreKey:
    """A secret that everyone has who has the store, and nobody else: the ids and times of its first streams.

    So an alias in CI's log works on a developer's machine, and no file of the project can undo it.
    """

    def __init__(self, openings: list[str]) -> None:
        self._openings = openings

    @classmethod
    def of(cls, source: Source) -> "StoreKey":
        """Read a store's key."""
        source = Source(source.db, source.layout)  # the whole store, even for a replay of its past
        openings: dict[str, str] = {}
        for row in islice(source.rows(source.partition(EVERYTHING, log_order=True)), _EVENTS):
            openings.setdefault(row.stream_id, f"{row.stream_id} {_time(row.recorded_at)}")
        return cls(list(openings.values())[:_STREAMS])

    @classmethod
    def of_project(cls, project: Project) -> "StoreKey":
        """Read the key of a project's store. If that cannot be read, make one up."""
        try:
            with project.open_store() as source:
                return cls.of(source)
        except WorkbenchError:
            return cls([secrets.token_hex()])

    @property
    def streams(self) -> int:
        """How many streams the key is made from. That grows while the store is very small."""
        return len(self._openings)

    def digest(self, text: str, streams: int = _STREAMS) -> str:
        """Hash a text with the key, as it was when the store had so many streams."""
        return _keyed("\n".join(self._openings[:streams]), text)

    def alias(self, name: str) -> str:
        """Return the alias of a stream's id, or of a key."""
        return PREFIX + self.digest(name)[:10]


def keyed_by_times(rows: Iterable[Row], text: str) -> list[str]:
    """Hash a text with each time at which a stream has an event. A rewrite of other streams changes none of these."""
    return [_keyed(time, text) for time in dict.fromkeys(_time(row.recorded_at) for row in rows if row.recorded_at)]


def _keyed(key: str, text: str) -> str:
    return hmac.new(key.encode(errors="replace"), text.encode(errors="replace"), hashlib.sha256).hexdigest()[:32]


def _time(recorded_at: object) -> str:
    """Spell a time alike in the store and in its copies."""
    with suppress(ValueError):
        return str(instant(recorded_at))
    return str(recorded_at)
