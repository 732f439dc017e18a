"""Running a projection's handlers once, in a worker, and taking the rows of its private tables from there."""

from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from workbench.projections.sql import SqlProjection
from workbench.rebuilding.codes import NEEDS_SCRATCH
from workbench.rebuilding.engine_gaps import EngineGaps
from workbench.rebuilding.rows import Rows, replayed_rows
from workbench.replay.evidence import missing_evidence
from workbench.replay.loop import Loop, ReplayStats, not_comparable
from workbench.replay.observer import Observer, StreamState
from workbench.replay.reader import StoredEvent
from workbench.replay.route import require_all_read
from workbench.replay.spool import Spool
from workbench.replay.tasks import Replay, Task, run_task
from workbench.stores.source import EVERYTHING, Source
from workbench.workers.pool import Workers


class ReplayedRows(NamedTuple):
    """What a projection has made of the log."""

    rows: Rows
    stats: ReplayStats


class _PrivateRows(Observer[Rows]):
    """Takes the rows at the end. With `gaps`, it fails where production's server would have done otherwise."""

    def __init__(self, loop: Loop, folder: str | None, gaps: EngineGaps | None) -> None:
        (projection,) = loop.states
        assert isinstance(projection, SqlProjection)
        self._loop = loop
        self._projection = projection
        self._rows: Rows = {str(table.fullname): Spool(folder) for table in projection.tables}
        self._gaps = gaps if gaps and gaps.may_occur_in(projection.tables) else None
        self._is_listening = False

    @property
    def _session(self) -> Any:
        return self._loop.states[self._projection].session

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        if self._gaps and not self._is_listening:  # the tables are made after the observers
            self._is_listening = True
            sa.event.listen(self._session.get_bind(), "before_cursor_execute", self._gaps.on_statement, named=True)

    def on_end(self) -> None:
        findings = self._loop.stats.findings
        if findings:
            return
        try:
            self._take_rows()
        except OSError:
            raise
        except Exception:  # whatever the columns' own types raise
            fault = not_comparable(self._projection)
            findings.add(fault.code, fault.message, fault.place)
        for what in sorted(self._gaps.found) if self._gaps else ():
            message = f"{self._projection.name} uses {what}, which its private tables treat otherwise than a server."
            findings.add(NEEDS_SCRATCH, message, self._projection.place)

    def _take_rows(self) -> None:
        for table in self._projection.tables:
            kept = [str(column.name) for column in self._projection.kept(table)]
            for row in replayed_rows(self._session.execute, table, kept):
                self._rows[table.fullname].add(row)
                if self._gaps:
                    self._gaps.watch(row.values.values())
            if self._gaps:
                self._gaps.watch_stored(self._session.execute, table)

    def result(self) -> Rows:
        return self._rows


def replay_rows(
    workers: Workers, log: Source, replay: Replay, folder: str | None, gaps: EngineGaps | None
) -> ReplayedRows:
    """Replay a pinned log, in its own order, for the one projection that `replay` names."""
    project = workers.project
    project.read_lookups(log)
    observer = partial(_PrivateRows, folder=folder, gaps=gaps)
    task = Task(log.pin(), log.partition(EVERYTHING, log_order=True), replay).observed_by(observer)
    total = log.count()
    result = workers.submit(run_task, task).result()
    stats = result.stats
    if not stats.findings:
        require_all_read(stats, EVERYTHING, total)
    stats.findings.extend(missing_evidence(project, log, EVERYTHING, stats))
    return ReplayedRows(result.of(_PrivateRows), stats)
