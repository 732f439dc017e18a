"""Planning `wb migrate --down`."""

from workbench.migration.encrypt import require_marked
from workbench.privacy.marks import marks_of
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.upcasting.downcasting import Downcaster


class GoingDown(Observer[None]):
    """Has a loop tell its other observers of each event in its older version."""

    def __init__(self, loop: Loop, to: tuple[str, ...]) -> None:
        self._loop = loop
        self._downcaster = Downcaster(loop.project.chain, to)
        loop.edit = self._edit

    def _edit(self, change: Change, stream: StreamState) -> Change:
        row = change.stored.row
        old = self._loop.guard.call(row, self._downcaster.down, row, stream)
        if old is row:
            return change
        require_marked(marks_of(self._loop.project), [row], [old])
        return Change(change.stored, [old], "edited")
