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
_VERSION_IN_PATH = re.compile(rf"(?i)(?:^|[/._ @-])v?({VERSION})(?=[/._ -])")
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
    folder = folder.absolute()
    return _FolderReader(folder, Naming(schema_files)).read()


class _FolderReader:
    """Turns the files of one folder into a catalog, and keeps track of which files are used."""

    def __init__(self, folder: Path, naming: Naming) -> None:
        self._folder = folder
        self._files = list(_files(folder, ()))
        self._names: dict[Path, Named] = {}  # of the files that are named like a version
        for file in self._files:
            if named := naming.read(file.relative_to(folder).as_posix()):
                self._names[file] = named
        self._documents: dict[Path, Any] = {}
        self._schemas: dict[Kind, Schema] = {}
        self._kinds: dict[Path, Kind] = {}  # of the files that define a version
        self._reached: set[int] = set()  # the ids of the documents that a `$ref` reaches, or that are mere copies
        self._faults: list[Fault] = []

    def read(self) -> Catalog:
        self._read_documents()
        for file in sorted(self._names, key=self._precedence):
            self._add_version(file)

        catalog = Catalog(self._schemas, self._faults)
        catalog.retrieve = self._retrieve
        catalog.documents = {
            file: document
            for file, document in self._documents.items()
            if id(document) in self._reached or file in self._kinds
        }
        if not self._faults:  # else some `$ref` may not have been followed
            self._report_unused_files(catalog)
        return catalog

    def _read_documents(self) -> None:
        for file in self._files:
            if file.suffix.lower() not in _SUFFIXES and file not in self._names:
                continue
            try:
                self._documents[file] = _read_document(file)
            except Fault as fault:
                self._faults.append(fault)
                self._documents[file] = {}

    def _precedence(self, file: Path) -> tuple[bool, bool, bool]:
        """Of several files for one version, a real file with a plain name and a suffix comes first."""
        return self._names[file].repeats_type, file.is_symlink(), not file.suffix[1:].isalpha()

    def _retrieve(self, uri: str) -> Any:
        document = _find(uri, self._folder, self._documents)
        self._reached.add(id(document))
        return {**document, "$schema": draft_of(document)} if "$schema" in document else document

    def _add_version(self, file: Path) -> None:
        document = self._documents[file]
        kind = self._names[file].kind
        if isinstance(document, dict) and isinstance(document.get(TYPE_KEYWORD), str):
            kind = Kind(document[TYPE_KEYWORD], kind.version)

        if _is_copy_of_a_minor(file, self._names, self._documents):
            self._reached.add(id(document))
            return
        if kind in self._schemas:
            self._check_second_file(file, kind)
            return

        self._kinds[file] = kind
        place = Place(str(file))
        try:
            self._schemas[kind] = Schema(document, place, file.as_uri(), self._retrieve)
        except ValueError as error:
            self._faults.append(_explain(error, file))
            self._schemas[kind] = Schema({}, place)

    def _check_second_file(self, file: Path, kind: Kind) -> None:
        """Report a further file for a version, unless it is a copy or its name gives it a lower rank."""
        first = next(other for other, defined in self._kinds.items() if defined == kind)
        if self._documents[first] == self._documents[file]:  # a link, or the same in another format
            self._reached.add(id(self._documents[file]))
        elif self._names[file].repeats_type == self._names[first].repeats_type:
            message = f"{kind} is also defined by {self._schemas[kind].place}."
            self._faults.append(Fault(INVALID_SCHEMA, message, Place(str(file))))

    def _report_unused_files(self, catalog: Catalog) -> None:
        for file in self._files:
            if file in catalog.documents:
                continue
            document = self._documents.get(file)
            is_schema = _looks_like_a_schema(document)
            if misnamed := _misnamed(file, self._folder, catalog, is_schema):
                catalog.faults.append(misnamed)
            elif is_schema and document not in catalog.documents.values():  # such as latest.json
                catalog.unread.append(Place(str(file)).shown_file)


def _looks_like_a_schema(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    return bool(document.keys() & _OF_A_SCHEMA or document.get("type") == "object")


def _is_copy_of_a_minor(file: Path, names: Mapping[Path, Named], documents: Mapping[Path, Any]) -> bool:
    """Beside a v2.0, `v2` is no version of its own if it is a copy of v2.1."""
    kind = names[file].kind
    major = f"{kind.version}."
    minors = [other for other, named in names.items() if named.kind.family == kind.family]
    minors = [other for other in minors if str(names[other].kind.version).startswith(major)]
    has_own_file = any(names[other].kind == kind for other in minors)
    return has_own_file and any(documents[other] == documents[file] for other in minors)


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files under a folder. A link may lead to another folder, but not back to one of those `above`."""
    if not folder.is_dir() or folder.resolve() in above:
        return
    for file in sorted(folder.iterdir()):
        if file.name.startswith("."):
            continue
        if file.is_dir():
            yield from _files(file, (*above, folder.resolve()))
        else:
            yield file


def _misnamed(file: Path, folder: Path, catalog: Catalog, is_schema: bool) -> Fault | None:
    """Return a fault for an unused file, if it is named like a version that the catalog lacks."""
    *folders, name = file.relative_to(folder).parts
    if found := _NEAR_MISS.fullmatch(name):
        type = ".".join(folders).removesuffix(".jsonschema") or found[1] or ""
        version = found[2]
    elif is_schema and (found := _VERSION_IN_PATH.search("/".join([*folders, name]))):
        type = ".".join(folders) if re.search(VERSION, name) else ""
        version = found[1]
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
    """Turn the validator's complaint about a schema into a fault."""
    message = getattr(error, "message", str(error))
    path = getattr(error, "instance_path", [])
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
    text = read_text(file, errors="replace")
    offset = 0
    for name in path:
        if not isinstance(name, str):
            continue
        whole_word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
        if found := whole_word.search(text, offset):
            offset = found.start()
    return Place(str(file), text.count("\n", 0, offset) + 1)
