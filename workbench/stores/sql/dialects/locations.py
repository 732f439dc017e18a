"""Locations of stores: a server's URL, or the path of a file. Applications import this, so it loads no dialect."""

import re
from pathlib import Path
from urllib.parse import unquote

from workbench.errors import WorkbenchError, without_passwords


def locate(location: str, base: Path) -> str:
    """Return a server's URL as it is, and a path, or the URL of a file, as an absolute path."""
    scheme, separator, rest = location.strip().partition("://")
    if not separator:
        if without_passwords(location) != location or re.search(r":[^/\\]+@", location):
            raise WorkbenchError("A database is named by a URL, such as postgresql://user@host/name.")
        return str(base / Path(location).expanduser())
    if scheme.partition("+")[0] == "sqlite":
        path = rest.removeprefix("/").partition("?")[0]
        return str(base / (unquote(path.removeprefix("file:")) if "uri=true" in rest.lower() else path))
    return location.strip()
