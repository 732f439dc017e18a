"""Reading a MySQL option file as the server's own client does. It is not quite an INI file."""

import re
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import WorkbenchError

_GROUPS = ("client", "client-server", "client-mariadb")
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}
_BEFORE_COMMENT = r"""(?:"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|[^#"'])*"""  # a # inside quotes begins none
_SPACES = " \t\r\f\v"
_DEEPEST = 10  # of files that include each other


def client_options(file: Path) -> dict[str, str]:
    """Return the options for clients, by their names with underscores. A later one replaces an earlier one."""
    try:
        return dict(_options_in(file, _DEEPEST))
    except OSError as error:
        raise WorkbenchError(f"The option file {file} cannot be read: {error}.") from None


def _options_in(file: Path, depth: int) -> Iterator[tuple[str, str]]:
    group = ""
    text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")  # the client takes any bytes
    for whole_line in text.split("\n"):
        line = whole_line.strip(_SPACES)
        if line.startswith("!") and depth:
            for included in _included(line):
                yield from _options_in(included, depth - 1)
        elif line.startswith("["):
            group = line[1:].partition("]")[0].rstrip().lower()
        elif line and line[0] not in "#;" and group in _GROUPS:
            name, _, value = re.findall(_BEFORE_COMMENT, line)[0].partition("=")
            name = name.strip().lower().replace("-", "_")
            yield name.removeprefix("loose_"), _unquoted(value.strip(_SPACES))


def _included(directive: str) -> list[Path]:
    word, *rest = directive.split(None, 1)
    path = Path(*rest)
    files = sorted(path.glob("*.cnf")) if word == "!includedir" else [path]
    return [file for file in files if file.is_file()]


def _unquoted(value: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
    text = quoted[2] if quoted else value
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), text)
