"""The settings that a run was given or has guessed, as text for the configuration file."""

import json
import re
from pathlib import Path
from typing import Any

from workbench.config import Config, find_config


def as_toml(settings: dict[str, Any]) -> str:
    """Write settings as TOML. JSON's strings and lists are TOML's too, but for the DEL character."""
    values = {key: json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f") for key, value in settings.items()}
    return "".join(f"{key} = {value}\n" for key, value in values.items())


def top_level_settings(config: Config) -> dict[str, str]:
    """Return the store, the application and the models of this run, as a file should name them."""
    store = without_password(config.required_store())
    if "://" not in store and Path(store).is_relative_to(config.root):
        store = Path(store).relative_to(config.root).as_posix()
    settings = {"store": store, "app": config.app, "models": config.models}
    return {key: value for key, value in settings.items() if value}


def without_password(location: str) -> str:
    """Return a location that still works, if the password is given in another way."""
    if "://" not in location:
        return location
    address, _, query = re.sub(r"(://[^:/?]*):(?!\d+[/?,])[^@]*@", r"\1@", location).partition("?")
    options = "&".join(option for option in query.split("&") if "password" not in option.partition("=")[0].lower())
    return f"{address}?{options}" if options else address


def what_to_paste(config: Config, layout: dict[str, Any]) -> str:
    """Say which lines the configuration lacks, and where each goes. An indented line is never wrapped."""
    settings = top_level_settings(config)
    if not config.file:
        return _block("In a new workbench.toml:", f"{as_toml(settings)}[layout]\n{as_toml(layout)}")
    known = find_config(config.file.parent)
    blocks = [_top_level_block(settings, known, config.file.name), _layout_block(layout, known, config.file.name)]
    return "\n".join(filter(None, blocks))


def _top_level_block(settings: dict[str, str], known: Config, file_name: str) -> str | None:
    missing = {key: value for key, value in settings.items() if value != getattr(known, key)}
    if known.store:  # another store that is passed is for this run only
        missing.pop("store", None)
    if not missing:
        return None
    where = f"Under [tool.workbench] in {file_name}" if file_name == "pyproject.toml" else f"At the top of {file_name}"
    replaced = [key for key in missing if getattr(known, key)]
    return _block(f"{where}{_in_place_of(replaced)}:", as_toml(missing))


def _layout_block(layout: dict[str, Any], known: Config, file_name: str) -> str | None:
    given = known.layout.given
    missing = {key: value for key, value in layout.items() if value != given.get(key)}
    if not missing:
        return None
    header = "[tool.workbench.layout]" if file_name == "pyproject.toml" else "[layout]"
    if not given:
        return _block(f"At the end of {file_name}:", f"{header}\n{as_toml(missing)}")
    replaced = [key for key in missing if key in given]
    return _block(f"Under {header} in {file_name}{_in_place_of(replaced)}:", as_toml(missing))


def _in_place_of(keys: list[str]) -> str:
    if not keys:
        return ""
    return ", in the place of " + " and ".join(f"`{key}`" for key in keys)


def _block(heading: str, toml: str) -> str:
    return "\n  ".join([heading, *toml.splitlines()])
