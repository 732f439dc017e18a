"""Where a new schema file goes, whatever its type is called."""

import hashlib
import re
import unicodedata
from pathlib import Path
from typing import Any

from workbench.events import Kind
from workbench.schemas.catalog import load_catalog
from workbench.schemas.naming import TYPE_KEYWORD, Naming, Templates

_UNSAFE = r'[\x00-\x1f\x7f%/\\:*?"<>|]|^[. ]|[. ]$|^j(?=sonschema$)'
_DEVICE = r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?"  # names that Windows does not give to files
_LONGEST = 150


class SchemaFiles:
    """The files that are there, and paths for others that can be checked out on any system."""

    def __init__(self, folder: Path, template: Templates) -> None:
        self.folder = folder.absolute()
        self._naming = Naming(template)
        self.catalog = load_catalog(folder, template)
        self._files = {kind.family: Path(schema.place.file) for kind, schema in self.catalog.items() if schema.place}
        self._names = {_folded(_escaped(kind.type)): kind.family for kind in self.catalog}

    def path_for(self, kind: Kind, suffix: str | None = ".json") -> Path:
        """Return a path like that of the type's latest file, with its suffix unless another is given."""
        if latest := self._files.get(kind.family):
            return self._path_like(latest, kind, suffix)
        return self._path_of_new_type(kind, suffix)

    def _path_like(self, latest: Path, kind: Kind, suffix: str | None) -> Path:
        path = latest.relative_to(self.folder).as_posix()
        named = self._naming.read(path)
        assert named
        start, end = named.version_at
        rest = re.sub(rf"(?<![\d.]){re.escape(path[start:end])}(?!\d)", str(kind.version), path[end:])
        new = f"{path[:start]}{kind.version}{rest}"
        if suffix is not None:
            new = re.sub(r"(?i)(\.json|\.ya?ml)?$", suffix, new, count=1)
        return self.folder / new

    def _path_of_new_type(self, kind: Kind, suffix: str | None) -> Path:
        name = _escaped(kind.type)
        is_taken = self._names.setdefault(_folded(name), kind.family) != kind.family
        if is_taken or len(name.encode()) > _LONGEST or re.fullmatch(_DEVICE, name):
            digest = hashlib.sha256(kind.type.encode()).hexdigest()[:8]
            name = f"{re.sub(r'[^A-Za-z0-9]+', '_', kind.type)[:60]}~{digest}"

        template = self._naming.template or "{type}/v{version}.json"
        path = re.sub(r"\{type}|\*", lambda _: name, template.replace("{version}", str(kind.version)))
        return self.folder / (re.sub(r"\.(json|ya?ml)$", "", path) + (suffix or ".json"))

    def naming(self, kind: Kind, file: Path) -> dict[str, Any]:
        """Return the keyword that a schema needs if its path does not say its type."""
        named = self._naming.read(file.relative_to(self.folder).as_posix())
        return {} if named and named.kind == kind else {TYPE_KEYWORD: kind.type}


def _escaped(type: str) -> str:
    return re.sub(_UNSAFE, lambda match: f"%{ord(match[0]):02X}", type)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
