"""What a long `verify` has found so far, so that an interrupted run can go on where it stopped.

An entry holds samples of events. So it is encrypted, with a key that only its partition's own rows give.
"""

import hashlib
import os
import pickle
import re
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.findings import is_users_file
from workbench.guard.user_code import files_read
from workbench.migration.rehearsal import Outcome
from workbench.modules import CODE, files_under
from workbench.project import Project
from workbench.stores.source import Source

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# These differ from one terminal to the next.
_TERMINAL_VARIABLES = re.compile(
    r"_|OLDPWD|SHLVL|TMPDIR|COLUMNS|LINES|DISPLAY|STY|(TERM|TMUX|SSH_|WINDOW|XDG_SESSION).*"
)
_KEPT_SECONDS = 7 * 86_400


FileStates = dict[str, tuple[int, int] | None]  # by path: the size and the time of change, if it is there


class Journal:
    """A folder in the user's cache, named after the code and the store. Where it cannot be written, nothing is kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    @contextmanager
    def of(cls, project: Project, store: Source, *options: object) -> Iterator["Journal"]:
        """Open the journal of a run. It is deleted unless the block is interrupted, or fails."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "upcast-workbench")
        for old in cache.glob("verify-*"):
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                    shutil.rmtree(old)
        environment = sorted(it for it in os.environ.items() if not _TERMINAL_VARIABLES.fullmatch(it[0]))
        files = list(_states(_files(project, cache)).items())
        run = repr([project.config, list(store.columns.values()), options, sys.version, environment, files])
        folder = cache / f"verify-{hashlib.sha256(run.encode(errors='replace')).hexdigest()[:32]}"
        yield cls(folder)
        shutil.rmtree(folder, ignore_errors=True)

    def read(self, number: int) -> bytes | None:
        """Return a partition's entry, for `open`."""
        with suppress(OSError):
            return (self._folder / str(number)).read_bytes()
        return None

    def write(self, number: int, fingerprint: int, outcome: Outcome, read: FileStates) -> None:
        """Save the outcome of a partition on which the routes agree."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            nonce = os.urandom(12)
            entry = nonce + _cipher(fingerprint).encrypt(nonce, pickle.dumps((outcome, read)), None)
            (self._folder / str(number)).write_bytes(entry)

    @staticmethod
    def open(entry: bytes, fingerprint: int) -> tuple[Outcome, FileStates] | None:
        """Return what an entry says, unless it is cut short, or its rows or the files that were read have changed."""
        from cryptography.exceptions import InvalidTag

        with suppress(InvalidTag, ValueError):
            outcome, read = pickle.loads(_cipher(fingerprint).decrypt(entry[:12], entry[12:], None))
            if _states(read) == read:
                return outcome, read
        return None


def read_elsewhere(project: Project) -> FileStates:
    """In a worker, describe the files that the user's code has read, beyond those that name the journal."""
    own = re.compile(rf"{re.escape(str(project.config.root))}(/[^./][^/]*)+")
    files = map(os.path.normpath, files_read | _imported())
    return _states(it for it in files if not (own.fullmatch(it) or it.endswith(".pyc")))


def _imported() -> set[str]:
    files = (getattr(it, "__dict__", {}).get("__file__") for it in list(sys.modules.values()))
    return {it for it in files if isinstance(it, str) and is_users_file(it)}


def _cipher(fingerprint: int) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hashlib.sha256(str(fingerprint).encode()).digest())


def _files(project: Project, cache: Path) -> Iterator[str]:
    """Yield what would change with the user's code, its data, the installed packages or `wb` itself."""
    config = project.config
    files = {*map(Path, _imported()), *files_under(config.root), *project.schema_folder.rglob("*")}
    files |= {*files_under(Path(__file__).parent.parent, CODE), Path(sysconfig.get_path("purelib"))}
    # Each partition's rows are compared anyway, and a report may be going to a file of the project.
    stores = {f"{it}{end}" for it in (config.store, config.keys) for end in ("", "-wal", "-shm", "-journal")}
    outputs, ours = (
        {os.fstat(it).st_ino for it in (1, 2)},
        {cache, Path(tempfile.gettempdir())} - {config.root, *config.root.parents},
    )
    for file in files:
        with suppress(OSError):
            is_changing = str(file) in stores or file.suffix == ".pyc" or not ours.isdisjoint(file.parents)
            if not is_changing and file.stat().st_ino not in outputs:
                yield str(file)


def _states(files: Iterable[str]) -> FileStates:
    states: FileStates = dict.fromkeys(sorted(files))
    for file in states:
        with suppress(OSError):
            found = os.stat(file)
            states[file] = found.st_size, found.st_mtime_ns
    return states
