"""Which kind a schema file's path stands for."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from workbench.errors import WorkbenchError
from workbench.events import VERSION, Kind

TYPE_KEYWORD = "x-event-type"  # names the type of a file whose path cannot
Templates = str | tuple[str, ...] | None
_SUFFIX = r"\.json|\.ya?ml"


class Named(NamedTuple):
    """What a path says."""

    kind: Kind
    version_at: tuple[int, int]
    repeats_type: bool  # then a file with the plain name goes first


class Naming:
    """The default names, or those of `schema_files`."""

    def __init__(self, templates: Templates = None) -> None:
        listed = [templates] if isinstance(templates, str) else list(templates or ())
        self.template = listed[0] if listed else None  # for the files of a new type
        self._patterns = list(map(_compile, listed))

    def read(self, path: str) -> Named | None:
        """Read a path inside the schema folder. Of several patterns, the one that leaves the shortest type wins."""
        matches = [pattern.fullmatch(path) for pattern in self._patterns] or [_by_default(path)]
        found = min(filter(None, matches), key=lambda match: len(match["type"]), default=None)
        if not found:
            return None
        # Percent escapes stand for what a folder's name cannot hold, such as ":" on Windows.
        kind = Kind(unquote(found["type"].replace("/", ".")), found["version"])
        return Named(kind, found.span("version"), bool(found.groupdict().get("again")))


def _by_default(path: str) -> re.Match[str] | None:
    """Iglu puts the format after the type. A file's name may repeat its folder's."""
    folder = path.rpartition("/")[0]
    type = folder.removesuffix("/jsonschema")
    if not type:
        return None
    last_part = re.split("[./]", type)[-1]
    again = f"{_any_spelling(type)}|{_any_spelling(last_part)}"
    name = rf"(?P<again>(?:{again})[._ @-]?)?v?(?P<version>{VERSION})(?:\.schema)?(?:{_SUFFIX})?"
    return re.fullmatch(rf"(?i)(?P<type>{re.escape(type)})(?:/jsonschema)?/{name}", path)


def _any_spelling(name: str) -> str:
    """Return a pattern for a name with any separator, or none, between its words."""
    return r"[._ -]?".join(map(re.escape, re.split(r"[./_ -]", name)))


def _compile(template: str) -> re.Pattern[str]:
    if "{type}" not in template or "{version}" not in template or ".." in template or template.startswith("/"):
        raise WorkbenchError('`schema_files` must be a path in the schema folder, such as "{version}/{type}.json".')
    first = {"{type}": "(?P<type>.+?)", "{version}": f"[vV]?(?P<version>{VERSION})"}
    later = {"{type}": "(?P=type)", "{version}": "[vV]?(?P=version)", "*": "[^/]*"}
    stem = re.sub(rf"(?:{_SUFFIX})$", "", template.removeprefix("./"))
    tokens = re.split(r"(\{type}|\{version}|\*)", stem)
    pieces = [first.pop(token, "") or later.get(token) or re.escape(token) for token in tokens]
    return re.compile(f"{''.join(pieces)}(?i:{_SUFFIX})")
