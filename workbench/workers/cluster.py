"""Running tasks on a Dask cluster. Each Dask worker runs them in our own processes, on a copy of the project."""

import io
import secrets
import threading
import zipfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from workbench import system
from workbench.config import ACCEPTED_FILE, Config
from workbench.errors import WorkbenchError
from workbench.files.private import private_folder
from workbench.importing.modules import CODE, files_under
from workbench.project import Project
from workbench.workers.pairs import Pairs, Pools
from workbench.workers.pool import R, T, WorkerDied, Workers


class Cluster(Workers):
    """A pool on a Dask cluster. Dask reruns the task of a lost worker, and returns one result for it."""

    def __init__(self, project: Project, address: str, seed: int | None) -> None:
        """Without a hash seed, each Dask worker has `Pairs`."""
        super().__init__(project, 1)
        self._address = address
        self._seed = seed
        self._token = secrets.token_hex(8)
        self._lookups_sent: str | None = None

    def __enter__(self) -> Self:
        try:
            from distributed import Client
        except ImportError:
            raise WorkbenchError("--scheduler needs Dask. Install upcast-workbench with its `dask` extra.") from None
        self._archive = _zip_project(self.project)
        try:
            self._client = Client(self._address, timeout=10, set_as_default=False)
        except (OSError, ValueError):
            raise WorkbenchError(f"No Dask scheduler answers at {self._address}. Check --scheduler.") from None
        try:
            self._client.wait_for_workers(1, timeout=30)
        except TimeoutError:
            self._client.close()
            raise WorkbenchError(f"The Dask scheduler at {self._address} has no workers.") from None
        self.count = sum(self._client.nthreads().values())
        self._executor = self._client.get_executor(pure=False)  # or two runs of one task would share a result
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(wait=False)
        with suppress(OSError):
            self._client.run(_close_pool, self._token, on_error="ignore")
            if self._lookups_sent:
                self._client.unregister_worker_plugin(self._lookups_sent)
        self._client.close()

    def submit(self, function: Callable[[Project, T], R], task: T, apart: bool = False) -> "Future[R]":
        """Send a task to the cluster. The future raises the function's error, or `WorkerDied`."""
        from distributed import KilledWorker

        # As a partial, so that Dask does not search the arguments for its own keys.
        shipment = _Shipment(self._token, self._archive, self.project.config, self._seed, self._send_lookups())
        call = partial(_run_task, shipment, function, task)
        result: Future[R] = Future()

        def relay(remote: "Future[R]") -> None:
            error = WorkerDied("The task was cancelled.") if remote.cancelled() else remote.exception()
            if isinstance(error, KilledWorker):
                error = WorkerDied("Every Dask worker that took this task was lost.")
            result.set_exception(error) if error else result.set_result(remote.result())

        self._executor.submit(call).add_done_callback(relay)
        return result

    def _send_lookups(self) -> str | None:
        """Have each Dask worker keep the reference data in a file, also one that joins later. Return its name there."""
        from workbench.workers.lookup_plugin import LookupFile

        file = self.project.lookup_file
        if file and not self._lookups_sent:
            self._lookups_sent = f"wb-lookups-{self._token}"
            self._client.register_plugin(LookupFile(Path(file).read_bytes()), name=self._lookups_sent)
        return self._lookups_sent


class _Shipment(NamedTuple):
    """What a Dask worker needs to set the project up."""

    token: str
    archive: bytes
    config: Config
    seed: int | None
    lookups: str | None


def _zip_project(project: Project) -> bytes:
    """Zip the code, schemas, accepted entries and recordings. No other file of the project leaves this machine."""
    root = project.config.root
    stubs = project.config.stubs.values()
    recordings = [root / stub.recording for stub in stubs if not isinstance(stub, str) and stub.recording]
    files = {*files_under(root, CODE), *project.schema_folder.rglob("*"), root / ACCEPTED_FILE, *recordings}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle:
        for file in filter(Path.is_file, files):
            name = system.relative_path(file, root)
            if name.startswith("..") or Path(name).is_absolute():
                raise WorkbenchError(f"{file} lies outside {root}, so it cannot be sent to a cluster.")
            bundle.write(file, name)
    return archive.getvalue()


# On a Dask worker: the unpacked project and its processes, for each run that uses it now.
_pools: dict[str, tuple[ExitStack, Workers]] = {}
_pools_lock = threading.Lock()


def _run_task(shipment: _Shipment, function: Any, task: Any) -> Any:
    token, archive, config, seed, lookups = shipment
    with _pools_lock:
        if token not in _pools:
            stack = ExitStack()
            root = Path(stack.enter_context(private_folder()))
            zipfile.ZipFile(io.BytesIO(archive)).extractall(root)
            project = Project(replace(config, root=root))
            _pools[token] = stack, stack.enter_context(_local_pool(project, seed))
    pool = _pools[token][1]
    if lookups:
        from distributed import get_worker

        plugin: Any = get_worker().plugins[lookups]
        pool.project.reference_data.file = plugin.file  # only its processes open that
    return pool.submit(function, task).result()


def _local_pool(project: Project, seed: int | None) -> Workers:
    root = project.config.root
    if seed:
        return Workers(project, env={"PYTHONHASHSEED": str(seed)}, cwd=root)
    return Pairs(project, Pools.of(project, None, root))


def _close_pool(token: str) -> None:
    if entry := _pools.pop(token, None):
        entry[0].close()
