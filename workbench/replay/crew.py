"""Who does the work: processes here, or a cluster."""

import msgspec

from workbench.project import Project
from workbench.replay.workers import Workers, default_count


class Crew(msgspec.Struct, frozen=True):
    workers: int | None = None  # None: as many as pay off. 0: this process, which cannot vary the hash seed
    scheduler: str | None = None

    def pool(self, project: Project, seed: int, count: int | None = None, path: list[str] | None = None) -> Workers:
        """Pools with different seeds order their sets differently. `count` is a lower ceiling for this one."""
        wanted = default_count() if self.workers is None else self.workers
        return Workers(project, min(wanted, count or wanted), {"PYTHONHASHSEED": str(seed)}, path)


DEFAULT_CREW = Crew()
