"""The schema folder: a folder per type, a file per version, and any other files for `$ref` to point at."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from workbench import system
from workbench.events import VERSION, Kind, family_of
from workbench.json_values.paths import show_path
from workbench.results.findings import Code, Fault, Place
from workbench.schemas.documents import parse, read_text
from workbench.schemas.naming import TYPE_KEYWORD, Named, Naming, Templates
from workbench.schemas.schema import Retrieve, Schema, draft_of, nothing_to_retrieve

INVALID_SCHEMA = Code(
    "invalid-schema",
    "A schema file cannot be read, is not a valid JSON Schema, is misnamed, or is a second file for one version.",
    "Mend the file at the line given.",
)
DANGLING_REF = Code(
    "dangling-ref",
    "A `$ref` points at nothing in the schema folder.",
    "Correct it, or copy its target into the schema folder: nothing is fetched from the network.",
)
_SUFFIXES = (".json", ".yaml", ".yml")
_NEAR_MISS = re.compile(rf"(?:(.*)[._ -])?v({VERSION})(?![^\W_]).*\.(?:json|ya?ml).*", re.IGNORECASE)
_OF_A_SCHEMA = {"$schema", "properties", "$ref", "allOf", "anyOf", "oneOf", "required"}


class Catalog(Mapping[Kind, Schema]):
    """Schemas by kind. A broken file is listed in `faults`, and accepts anything so that checks can go on."""

    def __init__(self, schemas: Mapping[Kind, Schema], faults: Iterable[Fault] = ()) -> None:
        self.documents: dict[Path, Any] = {}  # as written: each version's file, and each that a `$ref` reaches
        self.unread: list[str] = []  # files that look like schemas, and that nothing reads
        self.retrieve: Retrieve = nothing_to_retrieve
        self._schemas = {kind: schemas[kind] for kind in sorted(schemas)}
        self.faults = list(faults)
        self._versions: dict[str, list[Kind]] = {}
        for kind in self._schemas:
            self._versions.setdefault(kind.family, []).append(kind)

    def versions(self, type: str) -> list[Kind]:
        """Return the kinds of a type, oldest first."""
        return self._versions.get(family_of(type), [])

    def __getitem__(self, kind: Kind) -> Schema:
        return self._schemas[kind]

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._schemas)

    def __len__(self) -> int:
        return len(self._schemas)


def load_catalog(folder: Path, schema_files: Templates = None) -> Catalog:
    """Read every schema in a folder."""
    folder, naming = folder.absolute(), Naming(schema_files)
    documents: dict[Path, Any] = {}
    schemas: dict[Kind, Schema] = {}
    faults: list[Fault] = []
    files = list(_files(folder, ()))
    names = {file: named for file in files if (named := naming.read(file.relative_to(folder).as_posix()))}
    for file in (it for it in files if it.suffix.lower() in _SUFFIXES or it in names):
        try:
            documents[file] = _read_document(file)
        except Fault as fault:
            faults.append(fault)
            documents[file] = {}
    reached: set[int] = set()

    def retrieve(uri: str) -> Any:
        document = _find(uri, folder, documents)
        reached.add(id(document))
        return {**document, "$schema": draft_of(document)} if "$schema" in document else document

    kinds: dict[Path, Kind] = {}
    for file in sorted(names, key=lambda it: (names[it].repeats_type, it.is_symlink(), not it.suffix[1:].isalpha())):
        document, kind, place = documents[file], names[file].kind, Place(str(file))
        if isinstance(document, dict) and isinstance(document.get(TYPE_KEYWORD), str):
            kind = Kind(document[TYPE_KEYWORD], kind.version)
        if _is_copy_of_a_minor(file, names, documents):
            reached.add(id(document))
            continue
        if first := next((it for it, its in kinds.items() if its == kind), None) if kind in schemas else None:
            if documents[first] == document:  # a link, or the same in another format
                reached.add(id(document))
            elif names[file].repeats_type == names[first].repeats_type:
                faults.append(Fault(INVALID_SCHEMA, f"{kind} is also defined by {schemas[kind].place}.", place))
            continue
        kinds[file] = kind
        try:
            schemas[kind] = Schema(document, place, file.as_uri(), retrieve)
        except ValueError as error:
            faults.append(_explain(error, file))
            schemas[kind] = Schema({}, place)
    catalog = Catalog(schemas, faults)
    catalog.documents = {file: it for file, it in documents.items() if id(it) in reached or file in kinds}
    catalog.retrieve = retrieve
    for file in () if faults else files:  # else some `$ref` may not have been followed
        document = documents.get(file)
        if file not in catalog.documents:
            is_schema = isinstance(document, dict) and bool(
                document.keys() & _OF_A_SCHEMA or document.get("type") == "object"
            )
            if misnamed := _misnamed(file, folder, catalog, is_schema):
                catalog.faults.append(misnamed)
            elif is_schema and document not in catalog.documents.values():  # such as latest.json
                catalog.unread.append(Place(str(file)).shown_file)
    return catalog


def _is_copy_of_a_minor(file: Path, names: Mapping[Path, Named], documents: Mapping[Path, Any]) -> bool:
    """Beside a v2.0, `v2` is no version of its own if it is a copy of v2.1."""
    kind = names[file].kind
    major = f"{kind.version}."
    minors = [other for other, named in names.items() if named.kind.family == kind.family]
    minors = [other for other in minors if str(names[other].kind.version).startswith(major)]
    has_own_file = any(names[other].kind == kind for other in minors)
    return has_own_file and any(documents[other] == documents[file] for other in minors)


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """A link may lead to a folder, but not back to one that it lies in."""
    for file in sorted(folder.iterdir()) if folder.is_dir() and folder.resolve() not in above else ():
        if file.name.startswith("."):
            continue
        if file.is_dir():
            yield from _files(file, (*above, folder.resolve()))
        else:
            yield file


def _misnamed(file: Path, folder: Path, catalog: Catalog, is_schema: bool) -> Fault | None:
    """Nothing reads this file. It is a fault if it is named like a version that the catalog lacks."""
    *folders, name = file.relative_to(folder).parts
    if found := _NEAR_MISS.fullmatch(name):
        type, version = ".".join(folders).removesuffix(".jsonschema") or found[1] or "", found[2]
    elif is_schema and (found := re.search(rf"(?i)(?:^|[/._ @-])v?({VERSION})(?=[/._ -])", "/".join([*folders, name]))):
        type, version = ".".join(folders) if re.search(VERSION, name) else "", found[1]
    else:
        return None
    if Kind(unquote(type), version) in catalog:
        return None
    message = (
        f"Nothing reads this file. If it is a version's schema, name it TYPE/v{version}.json, "
        "or say how yours are named in `schema_files`. Else remove it."
    )
    return Fault(INVALID_SCHEMA, message, Place(str(file)))


def _read_document(file: Path) -> Any:
    try:
        document = parse(file)
    except (OSError, ValueError, SyntaxError, RecursionError) as error:
        place = Place(str(file), getattr(error, "lineno", 1))
        raise Fault(INVALID_SCHEMA, f"The file cannot be read: {getattr(error, 'msg', error)}.", place) from None
    if not isinstance(document, dict | bool):
        raise Fault(INVALID_SCHEMA, "The file does not hold a schema object.", Place(str(file)))
    return document


def _find(uri: str, folder: Path, documents: Mapping[Path, Any]) -> Any:
    """The local document for a URI: by its `$id`, or else the one whose path the URI ends with."""
    for document in documents.values():
        if isinstance(document, dict) and str(document.get("$id", document.get("id"))).rstrip("#") == uri:
            return document
    path = system.path_in_uri(uri)
    for file in sorted(documents, key=lambda file: -len(file.parts)):
        name = file.as_posix() if path.startswith(folder.as_posix()) else f"/{file.relative_to(folder).as_posix()}"
        if path.endswith(name):
            return documents[file]
    raise LookupError(uri)


def _explain(error: ValueError, file: Path) -> Fault:
    message, path = getattr(error, "message", str(error)), getattr(error, "instance_path", [])
    if getattr(getattr(error, "kind", None), "name", "") in ("$ref", "referencing") or "Referencing" in repr(error):
        target = re.search(r"'([^']*)'", message)
        name = target[1] if target else ""
        if name.startswith("file:"):
            name = system.relative_path(system.path_in_uri(name), file.parent)
        place = place_in(file, ["$ref", name.rpartition("/")[2]])
        return Fault(DANGLING_REF, f"A `$ref` points at '{name}', which is not in the schema folder.", place)
    return Fault(INVALID_SCHEMA, f"At '{show_path(path)}': {message}.", place_in(file, path))


def place_in(file: Path, path: Iterable[str | int]) -> Place:
    """Find the line of a key in a schema file, by looking for each name of its path in turn."""
    text, offset = read_text(file, errors="replace"), 0
    for name in path:
        if isinstance(name, str) and (found := re.compile(rf"(?<!\w){re.escape(name)}(?!\w)").search(text, offset)):
            offset = found.start()
    return Place(str(file), text.count("\n", 0, offset) + 1)
