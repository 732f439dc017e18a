"""`[not_yet_written]` held against the schemas: whether its names exist, and which payloads keep it."""

from collections.abc import Iterator
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.json_values.paths import ABSENT, put
from workbench.project import Project
from workbench.schemas.sampling.shapes import Shape, shape_of
from workbench.schemas.schema import Schema
from workbench.upcasting.not_yet_written import Promise, Unwritten, same_member

Fields = dict[str, list[Any]]  # each declared field by its name, with the members that its schema lists


def declared_fields(schema: Schema) -> Fields:
    """Return a schema's fields, outermost first."""
    return dict(_fields_below(shape_of(schema), ""))


def _fields_below(shape: Shape, name: str) -> Iterator[tuple[str, list[Any]]]:
    if name:
        yield name, [member for form in shape.forms for member in form.members or ()]
    for key, field in shape.fields.items():
        yield from _fields_below(field, f"{name}.{key}" if name else key)
    if shape.items.document not in (True, False):
        yield from _fields_below(shape.items, f"{name}[]")
    if shape.entries.document not in (True, False):
        yield from _fields_below(shape.entries, f"{name}.*" if name else "*")


def checked_promise(project: Project) -> Promise:
    """Return the project's promise. Raises an error for a field or a member that no version of its type has."""
    for entry in project.promise.entries:
        schemas = [project.catalog[kind] for kind in project.catalog.versions(entry.type)]
        if entry.field and any(schema.place for schema in schemas):
            _require_declared(entry, [declared_fields(schema) for schema in schemas])
    return project.promise


def _require_declared(entry: Unwritten, versions: list[Fields]) -> None:
    field = str(entry.field)
    names = {name for fields in versions for name in fields}
    if field not in names:
        raise WorkbenchError(f"[not_yet_written]: {entry.type} has no field `{field}`.{did_you_mean(field, names)}")
    members = [member for fields in versions for member in fields.get(field, ())]
    if entry.member is None or any(same_member(entry.member, member) for member in members):
        return
    hint = did_you_mean(str(entry.member), map(str, members))
    if f"{field}[]" in names:
        hint = f" For the items of a list, write '{field}[]'."
    if f"{field}.*" in names:
        hint = f" For the values of a map, write '{field}.*'."
    raise WorkbenchError(f"[not_yet_written]: no schema lists {entry}.{hint}")


def keeping(entries: list[Unwritten], fields: Fields, payload: Any) -> Any:
    """Return a payload without the promised fields, and with other members. It is ABSENT if there are no others."""
    for entry in entries:
        instead = ABSENT
        if entry.member is not None:
            instead = _other_member(entry, entries, fields)
        for path in reversed(entry.places_in(payload)):
            if entry.member is not None and instead is ABSENT:
                return ABSENT
            payload = put(payload, path, instead)
    return payload


def _other_member(entry: Unwritten, entries: list[Unwritten], fields: Fields) -> Any:
    held_back = [other.member for other in entries if other.field == entry.field and other.member is not None]
    for member in fields.get(str(entry.field), ()):
        if not any(same_member(member, other) for other in held_back):
            return member
    return ABSENT
