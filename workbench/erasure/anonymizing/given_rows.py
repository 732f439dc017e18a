"""Replaying a few events that are in no store, to learn by experiment what depends on what."""

from collections.abc import Iterator, Sequence
from typing import Any

from workbench.events import Row
from workbench.projections.projection import Projection
from workbench.replay.loop import Loop
from workbench.replay.observer import Observer
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault
from workbench.stores.source import EVERYTHING, Partition


class _GivenRows(Reader):
    """Reads these decrypted rows, whatever the partition."""

    def __init__(self, reader: Reader, rows: Sequence[Row]) -> None:
        super().__init__(reader.project, reader.source)
        self._rows = rows

    def read(self, partition: Partition) -> Iterator[StoredEvent]:
        return (self._resolve(row, row, row) for row in self._rows)


class _ExperimentLoop(Loop):
    def _report(self, fault: Fault, row: Row) -> None:
        """Nothing of an experiment is shown, so no example is made. The observer hears of a state's faults too."""
        self._tell("on_fault", fault, row)


def replay_rows(
    reader: Reader, rows: Sequence[Row], observer: Observer[Any], projections: Sequence[Projection] = ()
) -> None:
    """Replay rows, which are in the log's order, in this process and behind the guard."""
    given = _GivenRows(reader, sorted(rows, key=lambda row: row.stream_id))
    by_stream = [projection for projection in projections if not projection.key]
    _ExperimentLoop(given, reader.source.partition(EVERYTHING), projections=by_stream).run(observer)
    if keyed := [projection for projection in projections if projection.key]:
        in_log_order = reader.source.partition(EVERYTHING, log_order=True)
        _ExperimentLoop(_GivenRows(reader, rows), in_log_order, projections=keyed).run(observer)
