"""Finding and reading the configuration. Options win over `WB_*` variables, which win over the file."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from workbench.errors import WorkbenchError
from workbench.settings import Settings, parse
from workbench.stores.sql.dialects.locations import locate, may_be_same

ACCEPTED_FILE = "workbench.accepted.json"
_LOCATIONS = ("store", "scratch", "keys")  # a URL, or a path
_OVERRIDABLE = (*_LOCATIONS, "schemas", "upcasters", "projections", "repairs", "app", "models")


class Config(Settings, frozen=True):
    """A project's settings, with the locations of its stores made absolute."""

    root: Path  # the project's folder
    file: Path | None = None
    store_is_other: bool = False  # whether an option or a variable names another store than the file does
    file_names_store: bool = False
    usual_store: str | None = None  # the file's, or else that of `WB_STORE`

    def store_may_be_copy(self, writable: bool) -> bool:
        """Tell whether `[layout]` may be about another store than this one. Writing takes proof of that."""
        if self.store and self.usual_store and not may_be_same(self.store, self.usual_store):
            return True
        return self.store_is_other and not self.file_names_store and not writable

    def required_store(self) -> str:
        """Return the store's location, or raise an error that says how to name one."""
        if not self.store:
            raise WorkbenchError(
                "No store is named. Pass --store, set WB_STORE, or set `store` in workbench.toml. "
                "To try wb without one, run `wb demo`."
            )
        return self.store


def find_config(start: Path | None = None, **options: str | None) -> Config:
    """Read the configuration in or above `start`. Without any, `start` is a project with the default folders."""
    start = (start or Path.cwd()).absolute()
    for folder in (start, *start.parents):
        for file in (folder / "workbench.toml", folder / "pyproject.toml"):
            if file.is_file() and (table := _read(file)) is not None:
                return _overridden(Config(folder, file, **asdict(parse(table, Settings, file))), options)
    return _overridden(Config(start), options)


def _read(file: Path) -> dict[str, Any] | None:
    import tomllib

    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise WorkbenchError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        message = f"{file} cannot be read: {error}."
        if any(word in str(error) for word in ("hex value", "Unescaped", "Escaped")):
            message += r" Put a path with backslashes in single quotes, as in 'C:\data\events.db'."
        raise WorkbenchError(message) from None
    match document:
        case {"tool": {"workbench": dict(ours)}}:
            return ours
    return document if file.name == "workbench.toml" else None


def _overridden(config: Config, options: dict[str, str | None]) -> Config:
    changes = {}
    for key in _OVERRIDABLE:
        override = options.get(key) or os.environ.get(f"WB_{key.upper()}")
        value = override or getattr(config, key)
        if value and key in _LOCATIONS:
            changes[key] = locate(value, Path.cwd() if override else config.root)
        elif value:
            changes[key] = value

    in_file = config.store and locate(config.store, config.root)
    in_variable = os.environ.get("WB_STORE")
    return replace(
        config,
        **changes,
        store_is_other=changes.get("store") != in_file,
        file_names_store=bool(in_file),
        usual_store=in_file or (in_variable and locate(in_variable, Path.cwd())),
    )
