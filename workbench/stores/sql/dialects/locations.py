"""Locations of stores: a server's URL, or the path of a file. Applications import this, so it loads no dialect."""

import re
from pathlib import Path
from urllib.parse import unquote

from workbench.errors import WorkbenchError, without_passwords

_NAMING_OPTIONS = ("host=", "port=", "dbname=", "unix_socket=", "options=")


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


def may_be_same(one: str, other: str) -> bool:
    """Tell whether two locations name one store, perhaps by another path, or with another user or options."""
    return _place_of(one) == _place_of(other)


def _place_of(location: str) -> str:
    if "://" not in location:
        return str(Path(location).resolve())
    address = location.partition("://")[2].rpartition("@")[2]
    path, _, options = address.partition("?")
    naming = sorted(option for option in options.split("&") if option.startswith(_NAMING_OPTIONS))
    return "&".join([path, *naming])
