"""The schema folder: a folder per type, a file per version, and any other files for `$ref` to point at."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from workbench.events import VERSION, Kind, family_of
from workbench.findings import Code, Fault, Place
from workbench.json_values.paths import show_path
from workbench.schemas.documents import parse, read_text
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
_VERSION_FILE = re.compile(rf"v?({VERSION})(?:\.schema)?(?:\.json|\.ya?ml)?", re.IGNORECASE)
_NEAR_MISS = re.compile(rf"(?:(.*)[._ -])?v({VERSION})(?![^\W_]).*\.(?:json|ya?ml).*", re.IGNORECASE)


class Catalog(Mapping[Kind, Schema]):
    """Schemas by kind. A broken file is listed in `faults`, and accepts anything so that checks can go on."""

    def __init__(self, schemas: Mapping[Kind, Schema], faults: Iterable[Fault] = ()) -> None:
        self.documents: dict[Path, Any] = {}  # as written: each version's file, and each that a `$ref` reaches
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


def load_catalog(folder: Path) -> Catalog:
    """Read every schema in a folder."""
    folder = folder.absolute()
    documents: dict[Path, Any] = {}
    schemas: dict[Kind, Schema] = {}
    faults: list[Fault] = []
    files = list(_files(folder))
    for file in (it for it in files if it.suffix.lower() in _SUFFIXES or _VERSION_FILE.fullmatch(it.name)):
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

    for file, document in documents.items():
        place = Place(str(file))
        if not (kind := _kind_of(file, folder)):
            continue
        if kind in schemas:
            faults.append(Fault(INVALID_SCHEMA, f"{kind} is also defined by {schemas[kind].place}.", place))
        try:
            schemas[kind] = Schema(document, place, file.as_uri(), retrieve)
        except ValueError as error:
            faults.append(_explain(error, file))
            schemas[kind] = Schema({}, place)
    catalog = Catalog(schemas, faults)
    catalog.documents = {file: it for file, it in documents.items() if id(it) in reached or _kind_of(file, folder)}
    catalog.retrieve = retrieve
    if not faults:  # else some `$ref` may not have been followed
        catalog.faults += filter(None, (_misnamed(file, folder, catalog) for file in files))
    return catalog


def file_for(folder: Path, kind: Kind) -> Path:
    """Return where a new kind's schema goes."""
    name = "".join(quote(each, safe="") if each in '<>:"/\\|?*%' else each for each in kind.type)
    return folder / name / f"v{kind.version}.json"


def _files(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.iterdir()) if folder.is_dir() else ():
        if file.name.startswith("."):
            continue
        if file.is_dir():
            yield from _files(file)
        else:
            yield file


def _misnamed(file: Path, folder: Path, catalog: Catalog) -> Fault | None:
    """A file that nothing reads, though it is named like a version that the catalog lacks."""
    if file in catalog.documents or not (match := _NEAR_MISS.fullmatch(file.name)):
        return None
    kind = _kind_of(file.with_name(f"v{match[2]}"), folder) or Kind(match[1] or "", match[2])
    message = f"Nothing reads this file. If it is a version's schema, name it TYPE/v{match[2]}.json, or else remove it."
    return None if kind in catalog else Fault(INVALID_SCHEMA, message, Place(str(file)))


def _kind_of(file: Path, folder: Path) -> Kind | None:
    names = file.parent.relative_to(folder).parts
    names = names[:-1] if names[-1:] == ("jsonschema",) else names  # Iglu puts the format after the type
    version = _VERSION_FILE.fullmatch(file.name)
    # Percent escapes stand for what a folder's name cannot hold, such as ":" on Windows.
    return Kind(unquote(".".join(names)), version[1]) if version and names else None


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
    path = unquote(urlsplit(uri).path)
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
        name = os.path.relpath(unquote(urlsplit(name).path), file.parent) if name.startswith("file:") else name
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
