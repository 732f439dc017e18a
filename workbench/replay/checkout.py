"""Another version of the project, in a folder of its own. The user's checkout and index are only read."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.config import Config, find_config
from workbench.errors import WorkbenchError
from workbench.files.private import private_folder
from workbench.project import Project
from workbench.results.findings import is_users_file


class Base(NamedTuple):
    """The version of the project that the working tree is compared with."""

    project: Project  # not loaded here: its modules have the same names as ours
    path: list[str]  # for its workers to import from
    top: Path  # of its checkout
    instead_of: Path  # the working tree
    decrypts: bool  # whether its own configuration names a key store


@contextmanager
def base_of(config: Config, name: str) -> Iterator[Base]:
    """Check out a git ref, or else use the folder of that name."""
    top = _git(config.root, "rev-parse", "--show-toplevel")
    tree = top and _git(config.root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{tree}}")
    working = Path(top or config.root).resolve()
    within = config.root.resolve().relative_to(working)
    if not (top and tree):
        yield _base_in_folder(config, name, working, within)
        return
    with private_folder() as folder:
        index = {"GIT_INDEX_FILE": f"{folder}/index"}
        for command in (["read-tree", tree], ["checkout-index", "--all", f"--prefix={folder}/base/"]):
            if _git(Path(top), *command, **index) is None:
                raise WorkbenchError(f"git could not check out {name}.")
        base = Path(folder, "base").resolve()
        for level in (within, *within.parents):
            _link_node_modules(working, base, level / "node_modules")
        yield _base(config, base, working, within)


def _base_in_folder(config: Config, name: str, working: Path, within: Path) -> Base:
    """The folder is the project inside a checkout, a checkout's top, or the project alone."""
    folder = Path(name).resolve()
    if not folder.is_dir():
        raise WorkbenchError(f"--base {name} is neither a git ref here nor a folder. In CI, fetch the ref first.")
    top = next((parent for parent in folder.parents if parent / within == folder), folder)
    return _base(config, top, working, within if (top / within).is_dir() else Path())


def _link_node_modules(working: Path, base: Path, folder: Path) -> None:
    """Lend the base the installed packages. One that is a link into the working tree leads into the base instead."""
    if not (working / folder).is_dir() or not (base / folder).parent.is_dir() or (base / folder).exists():
        return
    (base / folder).mkdir()
    for package in (working / folder).iterdir():
        if package.name.startswith("@"):
            _link_node_modules(working, base, folder / package.name)
            continue
        target = package.resolve()
        if target.is_relative_to(working) and "node_modules" not in target.relative_to(working).parts:
            target = base / target.relative_to(working)
        with suppress(OSError):  # Windows may allow no links, and the program then says what it lacks
            (base / folder / package.name).symlink_to(target, target_is_directory=package.is_dir())


def _base(config: Config, top: Path, working: Path, within: Path) -> Base:
    root = top / within
    if not root.is_dir():
        raise WorkbenchError(f"The base has no folder {within}.")
    own = _config_of_base(root, top, working)
    # The same history, whatever the base's configuration says.
    project = Project(replace(own, store=config.store, keys=config.keys, layout=config.layout, csv=config.csv))
    return Base(project, _import_path(root, top, working), top, working, bool(own.keys))


def _config_of_base(root: Path, top: Path, working: Path) -> Config:
    """A folder of the working tree that an environment variable names becomes the base's."""
    config = find_config(root)
    if config.root != root:
        config = Config(root)
    for key in ("schemas", "upcasters", "projections"):
        path = Path(root, getattr(config, key) or "").resolve()
        if os.environ.get(f"WB_{key.upper()}") and _is_in_working_tree(path, top, working):
            config = replace(config, **{key: str(top / path.relative_to(working))})
    return config


def _import_path(root: Path, top: Path, working: Path) -> list[str]:
    """An editable install of the working tree becomes one of the base."""
    paths = [Path(entry or ".").resolve() for entry in sys.path]
    editable = [path for path in paths if path.is_relative_to(working) and is_users_file(f"{path}/x")]
    in_base = [top / path.relative_to(working) for path in editable]
    return [str(path) for path in (root, *in_base, root / "src", *paths) if path.exists()]


def _is_in_working_tree(path: Path, top: Path, working: Path) -> bool:
    return path.is_relative_to(working) and not path.is_relative_to(top)


def modules_from_working_tree(top: Path, working: Path) -> list[str]:
    """List the modules that a base's worker has imported from the working tree by mistake."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths = [Path(file) for file in files if isinstance(file, str) and is_users_file(file)]
    return sorted(str(path) for path in paths if _is_in_working_tree(path, top, working))


def _git(folder: Path, *arguments: str, **env: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=os.environ | env, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout).strip()
