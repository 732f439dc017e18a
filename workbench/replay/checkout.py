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
        if not (other := Path(name).resolve()).is_dir():
            raise WorkbenchError(f"--base {name} is neither a git ref here nor a folder. In CI, fetch the ref first.")
        # It is the project inside a checkout, a checkout's top, or the project alone.
        other_top = next((it for it in other.parents if it / within == other), other)
        yield _base(config, other_top, working, within if (other_top / within).is_dir() else Path())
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
    own = find_config(root)
    own = own if own.root == root else Config(root)
    for key in ("schemas", "upcasters", "projections"):  # a variable may name the working tree's
        path = Path(root, getattr(own, key) or "").resolve()
        if os.environ.get(f"WB_{key.upper()}") and path.is_relative_to(working) and not path.is_relative_to(top):
            own = replace(own, **{key: str(top / path.relative_to(working))})
    # The same history, whatever the base's configuration says. An editable install's path is turned to the base.
    project = Project(replace(own, store=config.store, keys=config.keys, layout=config.layout, csv=config.csv))
    paths = [Path(entry or ".").resolve() for entry in sys.path]
    turned = [top / it.relative_to(working) for it in paths if it.is_relative_to(working) and is_users_file(f"{it}/x")]
    return Base(
        project, [str(it) for it in (root, *turned, root / "src", *paths) if it.exists()], top, working, bool(own.keys)
    )


def modules_from_working_tree(top: Path, working: Path) -> list[str]:
    """List the modules that a base's worker has imported from the working tree by mistake."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths = [Path(file) for file in files if isinstance(file, str) and is_users_file(file)]
    return sorted(str(it) for it in paths if it.is_relative_to(working) and not it.is_relative_to(top))


def _git(folder: Path, *arguments: str, **env: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=os.environ | env, capture_output=True)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout).strip()
