"""The `[privacy]` table of the configuration."""

from typing import NamedTuple

from workbench.config import Config
from workbench.errors import WorkbenchError, reject_unknown_keys


class Settings(NamedTuple):
    metadata: tuple[str, ...] = ()  # dotted paths that count as `"x-personal": true`
    keep_metadata: tuple[str, ...] = ()  # and as `false`
    forbid: bool = False


def read_settings(config: Config) -> Settings:
    table = config.privacy
    reject_unknown_keys(table, Settings._fields, "[privacy]")
    if not isinstance(forbid := table.get("forbid", False), bool):
        raise WorkbenchError("[privacy]: `forbid` must be true or false.")
    paths = []
    for key in ("metadata", "keep_metadata"):
        listed = table.get(key, [])
        if not isinstance(listed, list) or not all(isinstance(it, str) and all(it.split(".")) for it in listed):
            raise WorkbenchError(f'[privacy]: `{key}` must be a list of paths in the metadata, such as ["user.ip"].')
        paths.append(tuple(listed))
    return Settings(paths[0], paths[1], forbid)
