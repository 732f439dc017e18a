"""Finding the classes that `models` names, and the kind of each."""

import dataclasses
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from workbench.errors import WorkbenchError
from workbench.events import VERSION, Kind
from workbench.importing.modules import find_attribute
from workbench.models.model import Model, is_model
from workbench.schemas.catalog import Catalog

TYPE_FIELDS = ("type", "event_type", "kind", "event_name")
VERSION_FIELDS = ("schema_version", "event_version", "class_version", "version")
WITH_VERSION = re.compile(rf"(.+?)(?:[._-][vV]|V)({VERSION})")


def find_models(setting: str, root: Path, catalog: Catalog) -> dict[Kind, Model]:
    """Return the models by kind. One that names no version is its type's latest in the catalog, or else the first."""
    owner, name = find_attribute(setting if ":" in setting else f"{setting}:__name__", root, "`models`")
    value = getattr(owner, name) if ":" in setting else owner
    named = _named_classes(value, catalog)
    if not named or not all(is_model(cls) for _, cls in named):
        wanted = "pydantic models, msgspec structs or dataclasses"
        raise WorkbenchError(f"`models`: {setting} must be a mapping, a list, a union or a module of {wanted}.")

    found: dict[Kind, Model] = {}
    for key, cls in named:
        type, version = _type_and_version(key, cls)
        kind = _kind(type, version, catalog)
        model = found.setdefault(kind, Model(cls, version is not None, key))
        if model.cls is not cls:
            raise WorkbenchError(
                f"`models`: {model.cls.__name__} and {cls.__name__} are both {kind}. "
                f'Name them in a mapping, such as {{"{type}.v1": {cls.__name__}}}.'
            )
    return found


def _named_classes(value: Any, catalog: Catalog) -> list[tuple[Any, Any]]:
    """Pair each class with its key in a mapping, or with None."""
    if isinstance(value, Mapping):
        return list(value.items())
    return [(None, cls) for cls in _classes(value, catalog)]


def _kind(type: str, version: Any, catalog: Catalog) -> Kind:
    if version is not None:
        return Kind(type, version)
    return max(catalog.versions(type), default=Kind(type, 1))


def _classes(value: Any, catalog: Catalog) -> list[Any]:
    if isinstance(value, ModuleType):
        return _events_of(value, catalog)
    if isinstance(value, list | tuple | set | frozenset):
        return [cls for item in value for cls in _classes(item, catalog)]
    value = getattr(value, "__value__", value)  # of a `type` statement
    members = get_args(value)
    if get_origin(value) is Annotated:
        members = members[:1]
    return _classes(members, catalog) if members else [value]


def _events_of(module: ModuleType, catalog: Catalog) -> list[type]:
    """A base class, or a part of another model, is an event only if it has a schema that no other class stands for."""
    prefix = f"{module.__name__}."
    own = [cls for cls in vars(module).values() if is_model(cls) and f"{cls.__module__}.".startswith(prefix)]
    public = [cls for cls in dict.fromkeys(own) if not cls.__name__.startswith("_")]
    used = _bases_and_parts(own)
    events = _with_classes_of_known_kinds([cls for cls in public if cls not in used], public, catalog)
    return [cls for cls in public if cls in events]


def _bases_and_parts(classes: list[type]) -> list[Any]:
    """List what these classes inherit from or hold. A base that is named like a version does not count."""
    used: list[Any] = []
    for cls in classes:
        used += [base for base in cls.__mro__[1:] if not WITH_VERSION.fullmatch(base.__name__)]
        for hint in _hints(cls).values():
            used += [part for part in _within(hint) if part is not cls]
    return used


def _with_classes_of_known_kinds(events: list[type], candidates: list[type], catalog: Catalog) -> list[type]:
    """Add each candidate that has a schema, unless another class stands for that version or a later one."""
    events = list(events)
    taken = [_kind(*_type_and_version(None, cls), catalog) for cls in events]
    for cls in reversed(candidates):  # a subclass comes before the base whose type it inherits
        kind = _kind(*_type_and_version(None, cls), catalog)
        is_superseded = any(other.family == kind.family and not other < kind for other in taken)
        if kind in catalog and not is_superseded:
            events.append(cls)
            taken.append(kind)
    return events


def _within(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from _within(argument)


def _hints(cls: type) -> dict[str, Any]:
    with suppress(NameError, TypeError):
        return get_type_hints(cls, vars(sys.modules[cls.__module__]) if cls.__module__ in sys.modules else None)
    return {}


def name_of(key: Any, cls: type) -> str:
    """Return the name that gives a class its type, and perhaps its version."""
    if isinstance(key, tuple):
        return str(key[0])
    tag = getattr(getattr(cls, "__struct_config__", None), "tag", None)
    names = [key, tag, *(constant_of(cls, field) for field in TYPE_FIELDS), cls.__name__]
    return next(name for name in names if isinstance(name, str))


def _type_and_version(key: Any, cls: type) -> tuple[str, Any]:
    name = name_of(key, cls)
    if isinstance(key, tuple) and len(key) == 2:
        return name, key[1]
    if match := WITH_VERSION.fullmatch(name):
        return match[1], match[2]
    suffix = WITH_VERSION.fullmatch(cls.__name__)
    versions = [*(constant_of(cls, field) for field in VERSION_FIELDS), suffix and suffix[2]]
    return name, next((version for version in versions if re.fullmatch(f"v?{VERSION}", str(version))), None)


def constant_of(cls: type, name: str) -> Any:
    """The one value of a `Literal` field, or that of a class attribute which is no field."""
    hint = _hints(cls).get(name)
    if get_origin(hint) is Literal and len(get_args(hint)) == 1:
        return getattr(get_args(hint)[0], "value", get_args(hint)[0])
    is_field = dataclasses.is_dataclass(cls) and name in [field.name for field in dataclasses.fields(cls)]
    return None if is_field else getattr(cls, name, None)
