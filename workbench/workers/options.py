"""Choosing and starting a worker pool."""

from pathlib import Path

import msgspec

from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.workers.pairs import Pairs, Pools
from workbench.workers.pool import Workers, default_count


class PoolOptions(msgspec.Struct, frozen=True):
    """Options for the worker pool: local processes or a Dask cluster."""

    workers: int | None = None  # None: as many as pay off. 0: this process, which cannot vary the hash seed
    scheduler: str | None = None

    @property
    def local(self) -> "PoolOptions":
        """The same options without the cluster."""
        return PoolOptions(self.workers)

    def require_server(self, location: str | None, what: str) -> None:
        """Raise an error if a cluster is used and the location is a local file."""
        if self.scheduler and "://" not in (location or ""):
            raise WorkbenchError(f"A cluster's workers read the events, so {what} must be on a database server.")

    def start(
        self,
        project: Project,
        seed: int,
        count: int | None = None,
        path: list[str] | None = None,
        cwd: Path | None = None,
    ) -> Workers:
        """Return a pool of at most `count` workers. Pools with different hash seeds order their sets differently."""
        if self.scheduler:
            from workbench.workers.cluster import Cluster

            return Cluster(project, self.scheduler, seed)
        wanted = default_count() if self.workers is None else self.workers
        return Workers(project, min(wanted, count or wanted), {"PYTHONHASHSEED": str(seed)}, path, cwd)

    def start_pairs(self, project: Project) -> Pairs:
        """Return a pool whose functions get local `Pools` in place of the project."""
        return Pairs(project, Pools.of(project, self.workers))

    def start_cluster(self, project: Project) -> Workers:
        """Return a pool like that of `start_pairs`, on the cluster."""
        from workbench.workers.cluster import Cluster

        return Cluster(project, str(self.scheduler), None)


DEFAULT_POOL = PoolOptions()
