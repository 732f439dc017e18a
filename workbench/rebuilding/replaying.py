"""Running a projection's handlers once, in a worker, and taking the rows of its private tables from there."""

from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from workbench.projections.sql import SqlProjection
from workbench.reader import StoredEvent
from workbench.rebuilding.codes import NEEDS_SCRATCH
from workbench.rebuilding.rows import Rows, replayed_rows
from workbench.replay.evidence import missing_evidence
from workbench.replay.loop import Loop, ReplayStats, not_comparable
from workbench.replay.observer import Observer, StreamState
from workbench.replay.route import require_all_read
from workbench.replay.spool import Spool
from workbench.replay.tasks import Replay, Task, run_task
from workbench.stores.source import EVERYTHING, Source
from workbench.workers.pool import Workers

_EXACT_DIGITS = 15  # in a private file, a decimal is a float


class Replayed(NamedTuple):
    """What a projection has made of the log."""

    rows: Rows
    stats: ReplayStats


class _PrivateRows(Observer[Rows]):
    """Takes the rows at the end. With `watches_values`, it fails on a value that the private file has altered."""

    def __init__(self, loop: Loop, folder: str | None, watches_values: bool) -> None:
        (projection,) = loop.states
        assert isinstance(projection, SqlProjection)
        self._loop = loop
        self._projection = projection
        self._rows: Rows = {str(table.fullname): Spool(folder) for table in projection.tables}
        self._watches_values = watches_values and _may_alter_values(projection)
        self._is_listening = False
        self._altered: set[str] = set()

    @property
    def _session(self) -> Any:
        return self._loop.states[self._projection].session

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        if self._watches_values and not self._is_listening:  # the tables are made after the observers
            self._is_listening = True
            sa.event.listen(self._session.get_bind(), "before_cursor_execute", self._on_statement, named=True)

    def _on_statement(self, context: Any, **_: Any) -> None:
        for parameters in getattr(context, "compiled_parameters", ()):
            self._watch(parameters.values())

    def _watch(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, datetime | time) and value.utcoffset():
                self._altered.add("a time with an offset")
            elif isinstance(value, Decimal) and len(value.normalize().as_tuple().digits) > _EXACT_DIGITS:
                self._altered.add(f"a decimal of more than {_EXACT_DIGITS} digits")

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
        for what in sorted(self._altered):
            message = f"{self._projection.name} writes {what}, which its private tables do not keep."
            findings.add(NEEDS_SCRATCH, message, self._projection.place)

    def _take_rows(self) -> None:
        for table in self._projection.tables:
            kept = [str(column.name) for column in self._projection.kept(table)]
            for row in replayed_rows(self._session.execute, table, kept):
                self._rows[table.fullname].add(row)
                if self._watches_values:
                    self._watch(row.values.values())

    def result(self) -> Rows:
        return self._rows


def _may_alter_values(projection: SqlProjection) -> bool:
    """Watching slows every statement down, so it is only for tables with a time, a decimal or a type of their own."""
    types = [column.type for table in projection.tables for column in table.c]
    at_risk = (sa.DateTime, sa.Time, sa.Numeric, sa.TypeDecorator)
    return any(isinstance(type, at_risk) and not isinstance(type, sa.Float) for type in types)


def replay_rows(workers: Workers, log: Source, replay: Replay, folder: str | None, watches_values: bool) -> Replayed:
    """Replay a pinned log, in its own order, for the one projection that `replay` names."""
    project = workers.project
    project.read_lookups(log)
    observer = partial(_PrivateRows, folder=folder, watches_values=watches_values)
    task = Task(log.pin(), log.partition(EVERYTHING, log_order=True), replay).observed_by(observer)
    total = log.count()
    result = workers.submit(run_task, task).result()
    stats = result.stats
    if not stats.findings:
        require_all_read(stats, EVERYTHING, total)
    stats.findings.extend(missing_evidence(project, log, EVERYTHING, stats))
    return Replayed(result.of(_PrivateRows), stats)
