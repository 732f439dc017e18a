"""Walking an event beside its marks: which values are personal, and whose they are."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from workbench.events import BY_SHAPE, Kind, Row
from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.privacy.marks import MARK, Field
from workbench.project import Project

UNDECLARED = Field([])


class Spot(NamedTuple):
    """A value in a payload, at any depth."""

    path: Path
    name: str  # such as `contacts[].fax`, with `*` for undeclared keys, so that it holds nothing stored
    field: Field
    value: Any
    personal: bool = False  # by its own mark, or one around it
    cleared: bool = False  # the nearest mark is `false`
    subject: str | None = None  # None if it is not personal, or the event does not say whose it is
    whole: bool = False  # personal, and not just a part of what the same subject owns: the unit of encryption


def spots(field: Field, value: Any, stream_id: str = "") -> Iterator[Spot]:
    """The value and all that is in it, outermost first."""
    waiting: list[tuple[Path, str, Field, Any, tuple[Spot, ...]]] = [((), "", field, value, ())]
    while waiting:
        path, name, field, value, holders = waiting.pop()
        personal, cleared, subject = holders[-1][4:7] if holders else (False, False, None)
        whole = False
        if field.personal:
            owner = _subject(field, holders, subject if personal else stream_id)
            personal, cleared, subject, whole = True, False, owner, not personal or owner != subject
        yield (spot := Spot(path, name, field, value, personal, cleared or field.cleared, subject, whole))
        if isinstance(value, dict):
            for key in reversed(value):
                inner = f"{name}{'.' if name else ''}{key if key in field.names else '*'}"
                waiting.append(((*path, key), inner, field.child(key), value[key], (*holders, spot)))
        elif isinstance(value, list):
            for index in reversed(range(len(value))):
                waiting.append(((*path, index), f"{name}[]", field.child(index), value[index], (*holders, spot)))


def _subject(field: Field, holders: tuple[Spot, ...], otherwise: str | None) -> str | None:
    """None if branches of a union name different people: under the wrong key, a value would outlive `forget`."""
    names = [str(mark.get("subject")) for mark in field.marks if isinstance(mark, dict)]
    if found := {subject for name in names for subject in islice(_values_named(name, holders), 1)}:
        return found.pop() if len(found) == 1 else None
    return otherwise if len(names) < len(field.marks) else None


def _values_named(name: str, holders: tuple[Spot, ...]) -> Iterator[str | None]:
    """Nearest first. None for one that cannot be a subject, which must stay readable."""
    for holder in reversed(holders):
        value, found, hidden = holder.value, holder.field, False
        for key in name.split("."):
            value, found = value.get(key) if isinstance(value, dict) else None, found.child(key)
            hidden |= found.personal and not holder.personal
        if value is not None:
            yield str(value) if type(value) in (str, int) and not hidden else None


def put(document: Any, path: Path, value: Any) -> Any:
    """Change a document in place. Returns it, or the value if that takes its place."""
    if not path:
        return value
    holder = document
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return document


class Marks:
    """A project's marks: those of each kind's schema, and those of the metadata."""

    def __init__(self, project: Project) -> None:
        self.catalog, self.settings = project.catalog, project.config.privacy
        self._roots: dict[tuple[Kind, ...], Field] = {}
        self._kinds: dict[tuple[str, Any], list[Kind]] = {}
        schema: dict[str, Any] = {}
        for paths, mark in ((self.settings.keep_metadata, False), (self.settings.metadata, True)):
            for path in paths:
                node = schema
                for key in path.split("."):
                    node = node.setdefault("properties", {}).setdefault(key, {})
                node[MARK] = mark
        self.metadata = Field([(schema, None)])

    @property
    def any_personal(self) -> bool:
        return self.metadata.holds_personal or any(self.of(kind).holds_personal for kind in self.catalog)

    def of(self, *kinds: Kind) -> Field:
        if kinds not in self._roots:
            self._roots[kinds] = Field.root(*(self.catalog[kind] for kind in kinds))
        return self._roots[kinds]

    def kinds(self, row: Row) -> list[Kind]:
        """The row's kind, or none; all of its type's where the store records no version."""
        key = row.type, row.version
        if key not in self._kinds:
            versions = self.catalog.versions(row.type)
            try:
                own = versions[:1] if row.version in (None, "") else [it for it in versions if it == Kind(*key)]
            except ValueError:
                own = versions if row.version == BY_SHAPE else []
            self._kinds[key] = own
        return self._kinds[key]

    def payload(self, row: Row) -> Field:
        """For a decrypted row."""
        kinds = self.kinds(row)
        if len(kinds) > 1:
            kinds = [kind for kind in kinds if not self.catalog[kind].violation(row.data)] or kinds
        return self.of(*reversed(kinds))

    def marked_later(self, row: Row) -> dict[Path, Spot]:
        """What a later version of the row's type marks at the same path. An old version's mark is easily left out."""
        kinds, versions = self.kinds(row), self.catalog.versions(row.type)
        later = self.of(*versions[versions.index(kinds[0]) + 1 :]) if kinds else UNDECLARED
        found = spots(later, codec.decode(row.data), row.stream_id) if later.holds_personal else ()
        return {spot.path: spot for spot in found if spot.personal}

    def parts(self, row: Row) -> list[tuple[str, Field]]:
        """The names of the row's JSON texts, each with its marks."""
        return [("data", self.payload(row)), *([("metadata", self.metadata)] if row.metadata else [])]

    def personal(self, row: Row) -> Iterator[Spot]:
        for part, field in self.parts(row):
            if field.holds_personal:
                yield from (it for it in spots(field, codec.decode(getattr(row, part)), row.stream_id) if it.personal)


_marks: WeakKeyDictionary[Project, Marks] = WeakKeyDictionary()


def marks_of(project: Project) -> Marks:
    """One for each project, so that its schemas are followed only once."""
    if project not in _marks:
        _marks[project] = Marks(project)
    return _marks[project]
