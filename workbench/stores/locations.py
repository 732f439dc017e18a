"""Locations of stores: a server's URL, or the path of a file."""

from pathlib import Path

from workbench.errors import WorkbenchError, without_passwords


def locate(location: str, base: Path) -> str:
    """Return a server's URL as it is, and a path, or the URL of a file, as an absolute path."""
    scheme, separator, rest = location.strip().partition("://")
    if not separator:
        if without_passwords(location) != location:
            raise WorkbenchError("A database is named by a URL, such as postgresql://user@host/name.")
        return str(base / Path(location).expanduser())
    if scheme.partition("+")[0] == "sqlite":
        return str(base / rest.removeprefix("/").partition("?")[0])
    return location.strip()
