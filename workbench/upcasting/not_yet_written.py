"""`[not_yet_written]`: the types, fields and members that a release reads, and promises not to write."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError, did_you_mean
from workbench.events import Row, family_of
from workbench.json_values import codec
from workbench.json_values.paths import Path, walk
from workbench.results.findings import Code
from workbench.schemas.catalog import Catalog
from workbench.schemas.keywords import subschemas
from workbench.settings import UnwrittenSettings

NOT_YET_WRITTEN = Code(
    "not-yet-written",
    "`downcast` was given a type, a field or a member that this release has promised not to write.",
    "Keep the feature switched off until this release runs everywhere. Then remove its entry from [not_yet_written].",
)


class Unwritten(NamedTuple):
    """A whole type, a field of it, or one member of a field."""

    type: str
    field: str | None = None  # such as `lines[].coupon`, or `by.*` for a map's values
    member: Any = None  # TOML has no null, so that is never one

    def __str__(self) -> str:
        if self.field is None:
            return self.type
        if self.member is None:
            return f"the field `{self.field}` of {self.type}"
        return f"the member {codec.encode(self.member).decode()} of `{self.field}` in {self.type}"

    def places_in(self, payload: Any) -> list[Path]:
        """List where a payload of this type has what must not be written."""
        if self.field is None:
            return [()]
        values = [(path, value) for path, value in walk(payload) if is_named(path, self.field)]
        return [path for path, value in values if self.member is None or same_member(value, self.member)]


def is_named(path: Path, field: str) -> bool:
    """Tell whether a name such as `lines[].coupon` or `by.*` stands for a path. A key may itself hold a dot."""
    rests = {field if field.startswith("[]") else f".{field}"}
    for part in path:
        spellings = ["[]"] if isinstance(part, int) else [f".{part}", ".*"]
        rests = {rest.removeprefix(start) for rest in rests for start in spellings if rest.startswith(start)}
    return "" in rests


def same_member(one: Any, other: Any) -> bool:
    """Compare as JSON does, in which `true` is not 1."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


class Promise:
    """All that a release does not yet write."""

    def __init__(self, entries: Iterable[Unwritten] = ()) -> None:
        self.entries = list(entries)

    @classmethod
    def read(cls, table: Mapping[str, UnwrittenSettings], catalog: Catalog) -> "Promise":
        """Read the table. Raises an error for a name that no schema has, since that would promise nothing."""
        entries = []
        for type, settings in table.items():
            if not settings.fields and not settings.members:
                entries.append(Unwritten(type))
            entries += [Unwritten(type, field) for field in settings.fields]
            for field, members in settings.members.items():
                entries += [Unwritten(type, field, member) for member in members]
        for entry in entries:
            _require_known_type(entry.type, catalog)
            _require_known_words(entry, catalog)
        return cls(entries)

    def about(self, type: str) -> list[Unwritten]:
        """List the entries for a type."""
        return [entry for entry in self.entries if family_of(entry.type) == family_of(type)]

    def covers(self, type: str) -> bool:
        """Tell whether no event of a type is written."""
        return any(entry.field is None for entry in self.about(type))

    def broken_by(self, row: Row) -> Iterator[Unwritten]:
        """Yield the entries that writing a row would break."""
        if not self.entries:
            return
        for entry in self.about(row.type):
            if entry.places_in(codec.decode(row.data)):
                yield entry


def _require_known_type(type: str, catalog: Catalog) -> None:
    if catalog.versions(type):
        return
    hint = did_you_mean(type, {kind.type for kind in catalog})
    if type in map(str, catalog):
        hint = " Name the type alone. To hold back a version, put the one before it in `writes`."
    raise WorkbenchError(f"[not_yet_written]: no schema has the type {type}.{hint}")


def _require_known_words(entry: Unwritten, catalog: Catalog) -> None:
    """An application cannot follow references without further libraries, so only the checks look at whole paths."""
    documents = [catalog[kind].document for kind in catalog.versions(entry.type)]
    if entry.field is None or not any(documents):
        return
    nodes = [node for document in (*documents, *catalog.documents.values()) for _, node in subschemas(document)]
    known = {name for node in nodes for name in node.get("properties", ())}
    field = re.sub(r"(\[\]|\.\*|^\*)+$", "", entry.field)  # without the items and values at its end
    if field and not any(field == name or field.endswith(f".{name}") for name in known):
        hint = did_you_mean(field.rpartition(".")[2], known)
        raise WorkbenchError(f"[not_yet_written]: {entry.type} has no field `{entry.field}`.{hint}")
