"""Replaying a few events that are in no store, to learn by experiment what depends on what."""

from collections.abc import Iterator, Sequence
from typing import Any

from workbench.events import Row
from workbench.findings import Fault
from workbench.projections.projection import Projection
from workbench.reader import Reader, StoredEvent
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer
from workbench.stores.source import Partition


class _GivenRows(Reader):
    """Reads these decrypted rows, whatever it is asked for."""

    def __init__(self, reader: Reader, rows: Sequence[Row]) -> None:
        super().__init__(reader.project, reader.source)
        self._rows = rows

    def read(self, partition: Partition) -> Iterator[StoredEvent]:
        return (self._resolve(row, row, row) for row in self._rows)


class _TrialLoop(Loop):
    def _report(self, fault: Fault, row: Row) -> None:
        """Nothing of a trial is shown, so it needs no examples. The observer hears of a state's faults too."""
        self._tell("on_fault", fault, row)


def replay_rows(
    reader: Reader,
    rows: Sequence[Row],
    partition: Partition,
    observer: Observer[Any],
    projections: Sequence[Projection] = (),
) -> None:
    """Replay rows in this process, behind the guard. `partition` only says whether they are in the log's order."""
    _TrialLoop(_GivenRows(reader, rows), partition, projections=projections).run(observer)
