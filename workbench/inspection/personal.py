"""Fields that look personal and are not marked, for `wb inspect`. No value is kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from types import NoneType
from typing import Any

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.columns import ValueColumn
from workbench.privacy.detect import contents_of, name_looks_personal
from workbench.privacy.marks import Marks
from workbench.schemas.fields import UNDECLARED, Field
from workbench.schemas.inference import Outline
from workbench.schemas.skeletons import ANY_KEY, is_name, skeletons

_ITEM = "[]"
_MAX_FIELDS = 20_000  # the keys of a map look like fields until all events are in
_Path = tuple[str, ...]
_Suspect = tuple[_Path, str, Iterable[int]]  # with a reason, and the events that have it


class UnmarkedFields:
    """The fields that look personal, by their names or their content, and are not marked. Partitions add up."""

    def __init__(self) -> None:
        self._found = Counter[tuple[str, Any, _Path, str]]()  # by type, version, path and reason
        self._metadata = Outline()

    def note_payloads(self, marks: Marks, type: str, version: Any, payloads: ValueColumn) -> None:
        """Look at some payloads of one kind."""
        self._note(type, version, _suspects(marks.payload(Row("", type, b"", version)), payloads, ("data",)))

    def note_metadata(self, marks: Marks, texts: list[bytes]) -> None:
        """Look at some events' metadata."""
        values = list(codec.decode_readable(texts).values())
        self._note("", None, _suspects(marks.metadata, ValueColumn.of(values), ("metadata",)))
        for shape, count in Counter(skeletons(values)).items():
            self._metadata.add(shape, count)

    def add(self, other: "UnmarkedFields") -> None:
        """Add what another partition has found."""
        self._count(other._found)
        self._metadata.absorb(other._metadata)

    def _note(self, type: str, version: Any, suspects: Iterable[_Suspect]) -> None:
        events = defaultdict[tuple[str, Any, _Path, str], set[int]](set)
        for path, reason, owners in suspects:
            events[type, version, path, reason].update(owners)
        self._count({key: len(owners) for key, owners in events.items()})

    def _count(self, found: Mapping[tuple[str, Any, _Path, str], int]) -> None:
        for key, count in found.items():
            if key in self._found or len(self._found) < _MAX_FIELDS:
                self._found[key] += count

    def found(self, marks: Marks, outlines: Mapping[tuple[str, Any], Outline]) -> list[list[Any]]:
        """List the kind and the name of each such field, with the reasons and the number of events."""
        reasons: dict[tuple[str, str], Counter[str]] = {}
        metadata = self._metadata.settled()
        for (type, version, path, reason), count in self._found.items():
            row = Row("", type, b"", version)
            if path[0] == "metadata":
                where = "(any)", _shown(path[1:], marks.metadata, metadata, "metadata")
            else:
                where = row.kind, _shown(path[1:], marks.payload(row), outlines[type, version])
            reasons.setdefault(where, Counter())[reason] += count
        return [[*where, ", ".join(sorted(found)), max(found.values())] for where, found in sorted(reasons.items())]


def _suspects(field: Field, column: ValueColumn, path: _Path) -> Iterator[_Suspect]:
    """Yield what looks personal in the values of one field, unless a mark has settled the matter."""
    if field.personal or field.cleared:
        return
    for type, alike in column.by_type().items():
        if type is dict:
            yield from _in_objects(field, alike, path)
        elif type is list:
            yield from _in_arrays(field, alike, path)
        elif type not in (NoneType, bool):
            yield from _in_scalars(type, alike, path)


def _in_scalars(type: type, scalars: ValueColumn, path: _Path) -> Iterator[_Suspect]:
    if _is_named_personal(path):
        yield path, "name", scalars.owners
    if type is str or (type is int and max(map(abs, scalars.values)) >= 10**12):  # as long as a card's number
        for reason, owners in _contents(scalars):
            yield path, reason, owners


def _in_arrays(field: Field, arrays: ValueColumn, path: _Path) -> Iterator[_Suspect]:
    """Each of the first items may have a schema of its own. All further items share one."""
    for index in range(field.prefix_length + 1):
        parts = arrays
        if field.prefix_length:
            end = index + 1 if index < field.prefix_length else None
            parts = arrays._replace(values=[array[index:end] for array in arrays.values])
        yield from _suspects(field.child(index), parts.items(), (*path, _ITEM))


def _in_objects(field: Field, objects: ValueColumn, path: _Path) -> Iterator[_Suspect]:
    inner = defaultdict[tuple[str, Field], list[ValueColumn]](list)
    map_keys: list[ValueColumn] = []  # the keys that are data
    for keys, alike in objects.by_keys().items():
        for key, values in zip(keys, alike.fields(), strict=True):
            child = field.child(key) if field.schemas else UNDECLARED
            if key in field.names or is_name(key):
                inner[key, child].append(values)
            else:
                inner["*", child].append(values)
                map_keys.append(values._replace(values=[key] * len(values.owners)))

    if map_keys:
        for reason, owners in _contents(_joined(map_keys)):
            yield (*path, "*"), f"{reason} as key", owners
    for (name, child), columns in inner.items():
        yield from _suspects(child, _joined(columns), (*path, name))


def _joined(columns: list[ValueColumn]) -> ValueColumn:
    if len(columns) == 1:
        return columns[0]
    values = list(chain.from_iterable(column.values for column in columns))
    owners = list(chain.from_iterable(column.owners for column in columns))
    return ValueColumn(values, owners)


def _contents(column: ValueColumn) -> Iterator[tuple[str, list[int]]]:
    for what, texts in contents_of(set(map(str, column.values))).items():
        yield what, [owner for value, owner in zip(*column, strict=True) if str(value) in texts]


def _is_named_personal(path: _Path) -> bool:
    return name_looks_personal(".".join(key for key in path[1:] if key not in (_ITEM, "*")))


def _shown(path: _Path, field: Field, outline: Outline | None, name: str = "") -> str:
    """Write a path with `*` for each key that turned out to be one of a map, and so may be data itself."""
    for key in path:
        if key == _ITEM:
            name += key
            field = field.child(0)
            outline = outline and outline.items
        else:
            fields = outline.fields if outline else {}
            known = key in field.names or (key in fields and not field.child(key).schemas)
            name += f".{key if known else '*'}"
            field = field.child(key)
            outline = fields.get(key) or fields.get(ANY_KEY)
    return name.removeprefix(".")
