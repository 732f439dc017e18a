"""The fields of a whole log with their marks, and visiting many events a field at a time."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from workbench.events import Kind, Row
from workbench.json_values import codec
from workbench.json_values.columns import ValueColumn
from workbench.privacy.detect import name_looks_personal, names_a_birth
from workbench.privacy.marks import Marks
from workbench.schemas.fields import ENTRY, ITEM, UNDECLARED, Field, FieldPath, show_field

METADATA = "metadata"
_BROKEN = " (invalid)"


class FieldName(NamedTuple):
    """A field of one kind, or of the metadata."""

    kind: str
    path: str

    def __str__(self) -> str:
        return f"'{self.path}' of {self.kind}" if self.path else f"the whole of {self.kind}"


class LogField:
    """One field in all events of a kind. Enclosing marks count, and so do those of later versions."""

    def __init__(
        self, kind: str, schema: Field, later: Field, known_keys: Container[str], is_left_to_classes: bool = False
    ) -> None:
        """An application needs no schema files. Then a field `is_left_to_classes`, and its code declares the fields."""
        self.kind = kind
        self.schema = schema
        self.path: FieldPath = ()
        self.cleared = schema.cleared
        self.is_declared = bool(schema.schemas) or is_left_to_classes
        self.has_personal_key = False  # an undeclared key such as "phone", which its name does not show
        self._inside_mark = schema.personal or later.personal
        self._is_left_to_classes = is_left_to_classes
        self._later = later
        self._known_keys = known_keys
        self._children: dict[object, LogField] = {}

    @cached_property
    def name(self) -> FieldName:
        """What the survey and the report call the field."""
        return FieldName(self.kind, show_field(self.path))

    @cached_property
    def marked(self) -> bool:
        """Whether the field is personal by a mark."""
        return self._inside_mark and not self.cleared

    @cached_property
    def holds_marks(self) -> bool:
        """Whether the field is marked, or may hold a field that is."""
        return self._inside_mark or self.schema.holds_personal or self._later.holds_personal

    @cached_property
    def members(self) -> frozenset[Any]:
        """The scalars that `enum` and `const` list."""
        return frozenset(member for member in self.schema.members if not isinstance(member, dict | list))

    @property
    def in_broken_payload(self) -> bool:
        """Whether its payload fits none of its type's schemas, so that a marked value may lie anywhere."""
        return self.kind.endswith(_BROKEN)

    @property
    def items_differ(self) -> bool:
        """Whether some items of an array have schemas of their own."""
        return bool(self.schema.prefix_length or self._later.prefix_length)

    def child(self, key: str | int) -> "LogField":
        """Return the field under a key or an index."""
        schema = self.schema.child(key)
        later = self._later.child(key)
        step = self._step_to(key, schema)
        has_personal_key = step == ENTRY and (name_looks_personal(str(key)) or names_a_birth(str(key)))
        identity = (step, has_personal_key, *map(id, schema.schemas), *map(id, later.schemas))
        if identity not in self._children:
            is_left_to_classes = self._is_left_to_classes and step != ENTRY
            child = LogField(self.kind, schema, later, self._known_keys, is_left_to_classes)
            child.path = (*self.path, step)
            child.cleared |= self.cleared and not schema.personal
            child.has_personal_key = has_personal_key
            child._inside_mark |= self._inside_mark
            self._children[identity] = child
        return self._children[identity]

    def _step_to(self, key: str | int, schema: Field) -> str:
        """Any other key may be data, and so must not become part of a name."""
        if isinstance(key, int):
            return ITEM
        is_named_by_code = key in self._known_keys and not schema.schemas and not self._inside_mark
        return key if is_named_by_code or key in self.schema.names else ENTRY


class Documents(NamedTuple):
    """The decoded payloads of one kind, or all metadata, of some rows. An owner is the index of a row."""

    root: LogField
    column: ValueColumn


class LogFields:
    """Finds the root field of each payload."""

    def __init__(self, marks: Marks, known_keys: Container[str]) -> None:
        self._marks = marks
        self._known_keys = known_keys
        self._roots: dict[tuple[str, tuple[Kind, ...]], LogField] = {}
        self.metadata = LogField(METADATA, marks.metadata, UNDECLARED, known_keys)

    def documents(self, rows: Sequence[Row], exact: bool = True) -> Iterator[Documents]:
        """Decode the payloads and the metadata that can be read. Unless `exact`, a float may be rounded."""
        payloads = _decoded([row.data for row in rows], exact)
        for column in payloads.grouped([(rows[at].type, rows[at].version) for at in payloads.owners]).values():
            yield from self._by_root(column, rows)
        present = ValueColumn.of([row.metadata for row in rows])
        present = present.where(present.values)
        metadata = _decoded(list(present.values), exact)
        if metadata.values:
            yield Documents(self.metadata, ValueColumn(metadata.values, [present.owners[at] for at in metadata.owners]))

    def _by_root(self, column: ValueColumn, rows: Sequence[Row]) -> Iterator[Documents]:
        """The marks of a schema that a payload breaks cannot vouch for that payload."""
        first = rows[column.owners[0]]
        kinds = self._marks.kinds(first)
        schemas = [self._marks.catalog[kind] for kind in kinds]
        texts = [rows[at].data for at in column.owners]
        if len(schemas) == 1 and all(map(schemas[0].is_valid, texts)):
            yield Documents(self.root(first, tuple(kinds)), column)
            return
        fitting = [
            tuple(kind for kind, schema in zip(kinds, schemas, strict=True) if not schema.violation(text))
            for text in texts
        ]
        for fit, part in column.grouped(fitting).items():
            yield Documents(self.root(first, fit), part)

    def root(self, row: Row, fitting: tuple[Kind, ...]) -> LogField:
        """Return the root field of a payload that is valid as each of these kinds."""
        key = row.kind, fitting
        if key not in self._roots:
            versions = self._marks.catalog.versions(row.type)
            if fitting:
                name = str(fitting[-1])
                later = versions[versions.index(fitting[0]) + 1 :]
            else:
                name = row.kind + _BROKEN if versions else row.kind
                later = versions
            has_no_file = bool(fitting) and not any(self._marks.catalog[kind].place for kind in fitting)
            schemas = self._marks.of(*fitting), self._marks.of(*later)
            self._roots[key] = LogField(name, *schemas, self._known_keys, is_left_to_classes=has_no_file)
        return self._roots[key]


def _decoded(texts: list[bytes], exact: bool) -> ValueColumn:
    if exact:
        with suppress(ValueError, RecursionError):
            if not any(map(codec.why_unreadable, filter(codec.may_pass_limits, texts))):
                return ValueColumn.of(list(map(codec.decode, texts)))
    readable = codec.decode_readable(texts)
    values = [codec.decode(texts[at]) for at in readable] if exact else list(readable.values())
    return ValueColumn(values, list(readable))


class FieldVisitor:
    """Visits decoded documents, all values of one field at once. A hook returns its values, or what replaces them."""

    def scalars(self, field: LogField, column: ValueColumn) -> Sequence[Any]:
        """Visit texts, numbers or booleans, which are all of one type."""
        return column.values

    def objects(self, field: LogField, column: ValueColumn, undeclared: list[str]) -> None:
        """Visit objects with the same keys, of which some are not declared. They may be changed in place."""

    def arrays(self, field: LogField, column: ValueColumn) -> None:
        """Visit arrays, after their items. They may be changed in place."""

    def enters(self, field: LogField) -> bool:
        """Tell whether a field is to be visited."""
        return True

    def visit(self, field: LogField, column: ValueColumn) -> Sequence[Any]:
        """Visit a column and all nested values. Returns its new values; objects and arrays are changed in place."""
        if not column.values or not self.enters(field):
            return column.values
        if len(set(map(type, column.values))) == 1:
            return self._visit_one_type(field, column)
        new = list(column.values)
        for part in ValueColumn.of(column.values).by_type().values():
            indexes = part.owners  # into the column's values
            owners = [column.owners[at] for at in indexes]
            visited = self._visit_one_type(field, ValueColumn(part.values, owners))
            for at, value in zip(indexes, visited, strict=True):
                new[at] = value
        return new

    def _visit_one_type(self, field: LogField, column: ValueColumn) -> Sequence[Any]:
        first = column.values[0]
        if isinstance(first, dict):
            for keys, alike in column.by_keys().items():
                self._visit_objects(field, alike, keys)
        elif isinstance(first, list):
            self._visit_arrays(field, column)
        elif first is not None:
            return self.scalars(field, column)
        return column.values

    def _visit_objects(self, field: LogField, column: ValueColumn, keys: tuple[str, ...]) -> None:
        for key in keys:
            old = column.at(key)
            new = self.visit(field.child(key), old)
            if new is not old.values:
                for holder, value in zip(column.values, new, strict=True):
                    holder[key] = value
        if undeclared := field.schema.undeclared_keys(column.values[0]):
            self.objects(field, column, undeclared)

    def _visit_arrays(self, field: LogField, column: ValueColumn) -> None:
        if field.items_differ:
            self._visit_by_index(field, column)
        else:
            old = column.items()
            new = self.visit(field.child(0), old)
            if new is not old.values:
                items = iter(new)
                for array in column.values:
                    array[:] = islice(items, len(array))
        self.arrays(field, column)

    def _visit_by_index(self, field: LogField, column: ValueColumn) -> None:
        by_index: dict[int, list[int]] = defaultdict(list)
        for at, array in enumerate(column.values):
            for index in range(len(array)):
                by_index[index].append(at)
        for index, places in by_index.items():
            old = ValueColumn([column.values[at][index] for at in places], [column.owners[at] for at in places])
            for at, value in zip(places, self.visit(field.child(index), old), strict=True):
                column.values[at][index] = value
