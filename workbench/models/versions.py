"""Raising the version that a class, or its key in a mapping, states in the user's source."""

import ast
import copy
import inspect
import re
import sys
import tokenize
from collections.abc import Iterator
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.events import VERSION, Kind
from workbench.models.finding import TYPE_FIELDS, VERSION_FIELDS, WITH_VERSION, constant_of, name_of
from workbench.models.model import Model
from workbench.results.findings import Place, is_users_file
from workbench.schemas.keywords import members_of


class SourceEdit(NamedTuple):
    """One literal in the user's source, and its next value."""

    place: Place
    columns: tuple[int, int]  # in bytes of UTF-8, as `ast` counts
    old: Any
    new: Any


def version_edits(model: Model, old: Kind, new: Kind, setting: str) -> list[SourceEdit]:
    """Find the literals that state a model's version. Where one cannot be edited, the error says what to type."""
    literals = [*_in_key(model, old, new, setting), *_in_class(model, old, new)]
    name = model.cls.__name__
    is_named_by_class = model.key is None and name_of(None, model.cls) == name
    if not literals or (is_named_by_class and _names_kind(name, old)):
        raise _by_hand(model, new, f"Rename the class to {_raised(name, new)}, here and wherever it is used")
    return [
        SourceEdit(
            Place(file, node.lineno),
            (node.col_offset, node.end_col_offset or 0),
            node.value,
            _raised(node.value, new),
        )
        for file, node in literals
    ]


def apply_edits(edits: list[SourceEdit]) -> None:
    """Replace the literals, and keep every other byte."""
    for edit in sorted(set(edits), key=lambda edit: (edit.place, edit.columns), reverse=True):
        file = Path(edit.place.file)
        with tokenize.open(file) as opened:
            encoding = opened.encoding
        lines = file.read_bytes().decode(encoding).encode().splitlines(keepends=True)
        line = lines[edit.place.line - 1]
        start, end = edit.columns
        literal = line[start:end].replace(str(edit.old).encode(), str(edit.new).encode())
        lines[edit.place.line - 1] = line[:start] + literal + line[end:]
        file.write_bytes(b"".join(lines).decode().encode(encoding))
        # Python would take the old bytecode for a file of the same size that was saved in the same second.
        Path(cache_from_source(str(file))).unlink(missing_ok=True)


def raised_schema(model: Model, old: Kind, new: Kind) -> dict[str, Any]:
    """Return the schema that a model will have once its version is raised. A field may hold that version."""
    document = copy.deepcopy(model.schema)
    root = document.get("$defs", {}).get(document.get("$ref", "").rpartition("/")[2], document)
    stated = _stated_in_class(model.cls, old).values()
    for name, field in root.get("properties", {}).items():
        members = members_of(field) if isinstance(field, dict) else None
        if not members or len(members) > 1 or members[0] not in stated or name not in _stamp_fields(model.cls):
            continue
        value = _raised(members[0], new)
        field |= {keyword: value for keyword in ("const", "default") if keyword in field}
        if "enum" in field:
            field["enum"] = [value]
    return document


def _stamp_fields(cls: type) -> set[str]:
    """The names under which a payload may hold the type or the version."""
    names = {*TYPE_FIELDS, *VERSION_FIELDS}
    stored_as = {field.alias for name, field in getattr(cls, "model_fields", {}).items() if name in names}
    renamed = zip(getattr(cls, "__struct_fields__", ()), getattr(cls, "__struct_encode_fields__", ()), strict=True)
    stored_as |= {stored for name, stored in renamed if name in names}
    return names | stored_as | {getattr(getattr(cls, "__struct_config__", None), "tag_field", "type")}


def _stated_in_class(cls: type, kind: Kind) -> dict[str, Any]:
    values = {name: constant_of(cls, name) for name in (*TYPE_FIELDS, *VERSION_FIELDS)}
    stated = {name: value for name, value in values.items() if _names_kind(value, kind)}
    # Only the first counts, since a later `version` may well be that of something else.
    version_field = next((name for name in VERSION_FIELDS if _is_version(values[name])), None)
    if version_field and Kind(kind.type, values[version_field]) == kind:
        stated[version_field] = values[version_field]
    tag = getattr(getattr(cls, "__struct_config__", None), "tag", None)
    if _names_kind(tag, kind) and tag != cls.__name__:
        stated["tag"] = tag
    return stated


def _is_version(value: Any) -> bool:
    return bool(re.fullmatch(f"v?{VERSION}", str(value)))


def _names_kind(value: Any, kind: Kind) -> bool:
    match = WITH_VERSION.fullmatch(value) if isinstance(value, str) else None
    return match is not None and Kind(kind.type, match[2]) == kind


def _raised(value: Any, new: Kind) -> Any:
    if isinstance(value, int):
        return new.version
    return re.sub(f"(?:{VERSION})$", str(new.version), str(value), count=1)


def _in_class(model: Model, old: Kind, new: Kind) -> Iterator[tuple[str, ast.Constant]]:
    place = model.place
    classes = [node for node in _nodes(place.file) if isinstance(node, ast.ClassDef) and _starts_at(node, place.line)]
    for name, value in _stated_in_class(model.cls, old).items():
        parts = [part for node in classes for part in _parts_that_set(node, name)]
        literals = _literals_in(parts, value)
        is_computed = any(isinstance(part, ast.Name | ast.Attribute | ast.BinOp) for part in parts)
        if not literals or is_computed:
            raise _by_hand(model, new, f"In the class, write `{_declaration(model, name, _raised(value, new))}`")
        for literal in literals:
            yield place.file, literal


def _literals_in(parts: list[ast.expr], value: Any) -> list[ast.Constant]:
    nodes = [node for part in parts for node in ast.walk(part)]
    return [node for node in nodes if isinstance(node, ast.Constant) and _is_literal(node, value)]


def _starts_at(node: ast.ClassDef, line: int) -> bool:
    return line in (node.lineno, *(decorator.lineno for decorator in node.decorator_list))


def _parts_that_set(node: ast.ClassDef, name: str) -> Iterator[ast.expr]:
    """The expressions that give a class's attribute its value: `Literal[1]` and `1` are both."""
    yield from (keyword.value for keyword in node.keywords if keyword.arg == name)
    for statement in node.body:
        if isinstance(statement, ast.Assign) and list(map(ast.unparse, statement.targets)) == [name]:
            yield statement.value
        if isinstance(statement, ast.AnnAssign) and ast.unparse(statement.target) == name:
            if isinstance(statement.annotation, ast.Subscript):
                yield statement.annotation
            if statement.value:
                yield statement.value


def _declaration(model: Model, name: str, value: Any) -> str:
    if name == "tag":
        return f"tag={value!r}"
    if name in model.schema.get("properties", ()):
        return f"{name}: Literal[{value!r}] = {value!r}"
    return f"{name}: ClassVar[{type(value).__name__}] = {value!r}"


def _in_key(model: Model, old: Kind, new: Kind, setting: str) -> Iterator[tuple[str, ast.Constant]]:
    if isinstance(model.key, tuple):
        raised = (model.key[0], _raised(model.key[1], new))
    elif _names_kind(model.key, old):
        raised = _raised(model.key, new)
    else:
        return
    file = inspect.getfile(sys.modules[setting.partition(":")[0]])
    keys = [key for node in _nodes(file) if isinstance(node, ast.Dict) for key in _keys_of(node, model)]
    literal = keys[0] if len(keys) == 1 else None
    if isinstance(literal, ast.Tuple):
        literal = literal.elts[-1]
    if not isinstance(literal, ast.Constant) or not _is_literal(literal, literal.value):
        raise _by_hand(model, new, f"In {setting}, change its key from {model.key!r} to {raised!r}")
    yield file, literal


def _keys_of(mapping: ast.Dict, model: Model) -> Iterator[ast.expr]:
    for key, value in zip(mapping.keys, mapping.values, strict=True):
        is_of_class = ast.unparse(value).rpartition(".")[2] == model.cls.__name__
        if key and is_of_class and ast.unparse(key) == repr(model.key):
            yield key


def _is_literal(node: ast.AST, value: Any) -> bool:
    """Tell whether a node is this value, written plainly on one line."""
    if not isinstance(node, ast.Constant) or repr(node.value) != repr(value):
        return False
    return node.lineno == node.end_lineno and node.end_col_offset == node.col_offset + len(repr(value).encode())


def _nodes(file: str) -> Iterator[ast.AST]:
    if is_users_file(file) and file.endswith(".py"):
        yield from ast.walk(ast.parse(Path(file).read_bytes()))


def _by_hand(model: Model, new: Kind, instruction: str) -> WorkbenchError:
    return WorkbenchError(
        f"{model.place}: {model.cls.__name__} must become {new}, and `wb` cannot safely raise its version. "
        f"{instruction}. Then run `wb new`. Nothing was written."
    )
