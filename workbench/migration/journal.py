"""What a long `verify` has found so far, so that an interrupted run can go on where it stopped.

An entry holds samples of events. So it is encrypted, with a key that only its partition's own rows give.
"""

import hashlib
import os
import pickle
import shutil
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.findings import is_users_file
from workbench.migration.rehearsal import Outcome
from workbench.modules import CODE, files_under
from workbench.project import Project
from workbench.stores.source import Source

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_DATA = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".toml", ".yaml", ".yml", ".gz")  # that code may read
_KEPT_SECONDS = 7 * 86_400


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
        run = repr([project.config, list(store.columns.values()), options, sys.version, list(_code(project))])
        folder = cache / f"verify-{hashlib.sha256(run.encode(errors='replace')).hexdigest()[:32]}"
        yield cls(folder)
        shutil.rmtree(folder, ignore_errors=True)

    def read(self, number: int) -> bytes | None:
        """Return a partition's entry, for `open`."""
        with suppress(OSError):
            return (self._folder / str(number)).read_bytes()
        return None

    def write(self, number: int, fingerprint: int, outcome: Outcome) -> None:
        """Save the outcome of a partition on which the routes agree."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry = (nonce := os.urandom(12)) + _cipher(fingerprint).encrypt(nonce, pickle.dumps(outcome), None)
            (self._folder / str(number)).write_bytes(entry)

    @staticmethod
    def open(entry: bytes, fingerprint: int) -> Outcome | None:
        """Return what an entry says, unless it is of other rows than those with this fingerprint, or is cut short."""
        from cryptography.exceptions import InvalidTag

        with suppress(InvalidTag, ValueError):
            return pickle.loads(_cipher(fingerprint).decrypt(entry[:12], entry[12:], None))  # type: ignore[no-any-return]
        return None


def _cipher(fingerprint: int) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(hashlib.sha256(str(fingerprint).encode()).digest())


def _code(project: Project) -> Iterator[object]:
    """Yield what would change with the user's code, its data, the installed packages or `wb` itself."""
    imported = (getattr(it, "__dict__", {}).get("__file__") for it in list(sys.modules.values()))
    files = {Path(it) for it in imported if isinstance(it, str) and is_users_file(it)}
    files |= {*files_under(project.config.root, CODE + _DATA), *project.schema_folder.rglob("*")}
    files |= {*files_under(Path(__file__).parent.parent, CODE), Path(sysconfig.get_path("purelib"))}
    outputs = {os.fstat(it).st_ino for it in (1, 2)}  # a report may be going to a file of the project
    for file in sorted(files):
        with suppress(OSError):
            if (found := file.stat()).st_ino not in outputs:
                yield str(file), found.st_size, found.st_mtime_ns
