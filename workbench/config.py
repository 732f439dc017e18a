"""Finding and reading the configuration. Options win over `WB_*` variables, which win over the file."""

import os
from pathlib import Path
from typing import Any

import msgspec

from workbench.errors import WorkbenchError, reject_unknown_keys, without_passwords

_LOCATIONS = ("store", "scratch", "keys")  # a URL, or a path
_SETTINGS = (*_LOCATIONS, "schemas", "upcasters", "projections", "app")
_TABLES = ("layout", "oracles", "stubs", "privacy")  # each is checked by the code that uses it


class Config(msgspec.Struct, frozen=True):
    root: Path  # the project's folder
    file: Path | None = None
    store: str | None = None
    scratch: str | None = None
    keys: str | None = None
    schemas: str | None = None  # None: the default folder, which may be missing
    upcasters: str | None = None
    projections: str | None = None
    app: str | None = None
    layout: dict[str, Any] = {}
    oracles: dict[str, Any] = {}
    stubs: dict[str, Any] = {}
    privacy: dict[str, Any] = {}

    def required_store(self) -> str:
        if not self.store:
            raise WorkbenchError(
                "No store is named. Pass --store, set WB_STORE, or set `store` in workbench.toml. "
                "To try wb without one, run `wb demo`."
            )
        return self.store


def find_config(start: Path | None = None, **options: str | None) -> Config:
    """The configuration in or above `start`. Without any, `start` is a project with the default folders."""
    start = (start or Path.cwd()).absolute()
    for folder in (start, *start.parents):
        for file in (folder / "workbench.toml", folder / "pyproject.toml"):
            if file.is_file() and (settings := _read(file)) is not None:
                return _build(folder, file, settings, options)
    return _build(start, None, {}, options)


def _read(file: Path) -> dict[str, Any] | None:
    import tomllib

    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise WorkbenchError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise WorkbenchError(f"{file} cannot be read: {error}.") from None
    match document:
        case {"tool": {"workbench": dict(ours)}}:
            return ours
    return document if file.name == "workbench.toml" else None


def _build(root: Path, file: Path | None, settings: dict[str, Any], options: dict[str, str | None]) -> Config:
    reject_unknown_keys(settings, _SETTINGS + _TABLES, str(file))
    for key, value in settings.items():
        if not isinstance(value, dict if key in _TABLES else str):
            expected = f"a table, [{key}]" if key in _TABLES else "text in quotes"
            raise WorkbenchError(f"{file}: `{key}` must be {expected}.")
    for key in _SETTINGS:
        override = options.get(key) or os.environ.get(f"WB_{key.upper()}")
        if value := override or settings.get(key):
            settings[key] = locate(value, Path.cwd() if override else root) if key in _LOCATIONS else value
    return Config(root, file, **settings)


def locate(location: str, base: Path) -> str:
    """A server's URL as it is; a path, or a SQLite URL, as an absolute path."""
    scheme, separator, rest = location.strip().partition("://")
    if not separator:
        if without_passwords(location) != location:
            raise WorkbenchError("A database is named by a URL, such as postgresql://user@host/name.")
        return str(base / Path(location).expanduser())
    if scheme.partition("+")[0] == "sqlite":
        return str(base / rest.removeprefix("/").partition("?")[0])
    return location.strip()
