"""Fields that look personal and are not marked, for `wb inspect`. No value is kept."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from workbench.events import Row
from workbench.inspection.census import Census
from workbench.json_values import codec
from workbench.privacy.detect import content_of, name_looks_personal
from workbench.privacy.marks import marks_of
from workbench.project import Project
from workbench.schemas.fields import UNDECLARED, Field
from workbench.schemas.inference import ANY_KEY, Outline, is_name, skeleton

_ITEM = "[]"
_MAX_FIELDS = 20_000  # the keys of a map look like fields until all events are in
_Path = tuple[str, ...]


class PersonalFields:
    """Finds the fields that look personal, by their names or their content, and are not marked."""

    def __init__(self, project: Project) -> None:
        self._marks = marks_of(project)
        self._found = Counter[tuple[str, Any, _Path, str]]()  # by type, version, path and reason
        self._metadata = Outline()

    def note(self, row: Row, payload: Any) -> None:
        """Look at one event."""
        found = set(_suspects(self._marks.payload(row), payload, ("data",)))
        if row.metadata and not codec.why_unreadable(row.metadata):
            metadata = codec.decode(row.metadata)
            found.update(_suspects(self._marks.metadata, metadata, ("metadata",)))
            self._metadata.add(skeleton(metadata))
        for path, reason in found:
            key = ("", None, path, reason) if path[0] == "metadata" else (row.type, row.version, path, reason)
            if key in self._found or len(self._found) < _MAX_FIELDS:
                self._found[key] += 1

    def found(self, census: Census) -> list[list[Any]]:
        """List the kind and the name of each such field, with the reasons and the number of events."""
        reasons: dict[tuple[str, str], Counter[str]] = {}
        metadata = self._metadata.settled()
        for (type, version, path, reason), count in self._found.items():
            row = Row("", type, b"", version)
            if path[0] == "metadata":
                where = "(any)", _shown(path[1:], self._marks.metadata, metadata, "metadata")
            else:
                outline = census.events[type, version].outline
                where = row.kind, _shown(path[1:], self._marks.of(*self._marks.kinds(row)), outline)
            reasons.setdefault(where, Counter())[reason] += count
        return [[*where, ", ".join(sorted(found)), max(found.values())] for where, found in sorted(reasons.items())]


def _suspects(field: Field, value: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    if field.personal or field.cleared:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            named = key in field.names or is_name(key)
            if not named:
                yield from (((*path, "*"), f"{it} as key") for it in content_of(key))
            yield from _suspects(
                field.child(key) if field.schemas else UNDECLARED, item, (*path, key if named else "*")
            )
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _suspects(field.child(index), item, (*path, _ITEM))
    elif value is not None and not isinstance(value, bool):
        if _is_named_personal(path):
            yield path, "name"
        if isinstance(value, str | int):
            yield from ((path, it) for it in content_of(str(value)))


def _is_named_personal(path: _Path) -> bool:
    return name_looks_personal(".".join(key for key in path[1:] if key not in (_ITEM, "*")))


def _shown(path: _Path, field: Field, outline: Outline | None, name: str = "") -> str:
    """With `*` for each key that turned out to be one of a map, and so may be data itself."""
    for key in path:
        if key == _ITEM:
            name, field, outline = name + key, field.child(0), outline and outline.items
        else:
            fields = outline.fields if outline else {}
            known = key in field.names or (key in fields and not field.child(key).schemas)
            name += f".{key if known else '*'}"
            field, outline = field.child(key), fields.get(key) or fields.get(ANY_KEY)
    return name.removeprefix(".")
