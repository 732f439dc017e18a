"""`--except`: the places that may keep a subject's values, on the user's word."""

from collections.abc import Iterable

from workbench.events import Row
from workbench.privacy import aliases
from workbench.project import Project

STREAM_ID = "stream_id"  # as `--except` names the ids


def place_of(name: str, row: Row) -> str:
    """Return the narrowest `--except` that covers a field or a column of one row."""
    if row.position is None:
        return f"{name}@stream={row.stream_id}"
    return f"{name}@{row.position}"


class Excuses:
    """Each is a field, a column or `stream_id`: everywhere, `@POSITION` or `@stream=ID`."""

    def __init__(self, project: Project, given: Iterable[str]) -> None:
        self._given = set(given)
        has_alias = any(f"@stream={aliases.PREFIX}" in excuse for excuse in self._given)
        self._key = aliases.StoreKey.of_project(project) if has_alias else None
        self.used: set[str] = set()
        self.whole_fields: set[str] = set()  # those of `used` that are not about one place

    @property
    def unused(self) -> list[str]:
        """Those that have covered nothing."""
        return sorted(self._given - self.used)

    def use_if_covers(self, names: Iterable[str], row: Row) -> bool:
        """Tell whether an `--except` covers a row's field under any of its names, and note that `--except` as used."""
        streams = [row.stream_id]
        if self._key:  # a report shows a personal id as its alias
            streams.append(self._key.alias(row.stream_id))
        for name in names:
            in_stream = [f"{name}@stream={stream}" for stream in streams]
            for spelling in (place_of(name, row), *in_stream, name):
                if spelling in self._given:
                    self.used.add(spelling)
                    if spelling == name:
                        self.whole_fields.add(name)
                    return True
        return False
