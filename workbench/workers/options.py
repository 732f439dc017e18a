"""Who does the work: processes here, or a cluster."""

from pathlib import Path

import msgspec

from workbench.errors import WorkbenchError
from workbench.project import Project
from workbench.workers.pool import Workers, default_count


class PoolOptions(msgspec.Struct, frozen=True):
    workers: int | None = None  # None: as many as pay off. 0: this process, which cannot vary the hash seed
    scheduler: str | None = None

    @property
    def local(self) -> "PoolOptions":
        return PoolOptions(self.workers)

    def require_server(self, location: str | None, what: str) -> None:
        if self.scheduler and "://" not in (location or ""):
            raise WorkbenchError(f"A cluster's workers read the database themselves, so {what} must be on PostgreSQL.")

    def start(
        self,
        project: Project,
        seed: int,
        count: int | None = None,
        path: list[str] | None = None,
        cwd: Path | None = None,
    ) -> Workers:
        """Pools with different seeds order their sets differently. `count` is a lower ceiling for this one."""
        if self.scheduler:
            from workbench.workers.cluster import Cluster

            return Cluster(project, self.scheduler, seed)
        wanted = default_count() if self.workers is None else self.workers
        return Workers(project, min(wanted, count or wanted), {"PYTHONHASHSEED": str(seed)}, path, cwd)


DEFAULT_POOL = PoolOptions()
