"""Telling whether a log file without positions runs forwards or backwards."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.events import nanoseconds


class Direction:
    """Tells which way a file without positions runs, by counting the steps forward and back."""

    def __init__(self) -> None:
        self._steps = Counter[tuple[str, str]]()  # by what was compared, and which way it went
        self._longest_fall = 0.0  # in seconds, within a stream
        self._last: dict[tuple[str, Any], Any] = {}

    def add(self, event: Any) -> None:
        time = None
        with suppress(ValueError):
            time = nanoseconds(event.recorded_at)
        self._note("log", None, time)
        if event.sequence is None:
            self._note("time", event.stream_id, time)
        else:
            self._note("sequence", event.stream_id, event.sequence)

    def _note(self, what: str, stream_id: Any, value: Any) -> None:
        if value is None:
            return
        before = self._last.get((what, stream_id))
        self._last[what, stream_id] = value
        if before is None:
            return

        if value < before:
            self._steps[what, "down"] += 1
        elif value > before:
            self._steps[what, "up"] += 1
        else:
            self._steps[what, "tie"] += 1
        if what == "time":
            self._longest_fall = max(self._longest_fall, (before - value) / 1e9)

    @property
    def falls(self) -> bool:
        """Whether the file mostly runs backwards, by the best evidence that it has."""
        steps = self._steps
        what = next(
            (measure for measure in ("sequence", "time") if steps[measure, "down"] or steps[measure, "up"]), "log"
        )
        return steps[what, "down"] > steps[what, "up"]

    def newest_first(self, path: Path) -> bool:
        """Tell whether to read the file from its end. Raises an error if its streams could be in another order."""
        steps = self._steps
        if steps["sequence", "down"] or steps["sequence", "up"]:
            return self.falls
        if steps["log", "down"] and not steps["log", "up"]:
            # One small step back may be a clock's, and ties leave open which way each stream runs.
            if steps["time", "down"] > 1 or self._longest_fall > 5 or not (self._longest_fall or steps["time", "tie"]):
                return True
        elif steps["time", "down"] <= steps["time", "up"] and self._longest_fall <= 3600:
            return False
        raise WorkbenchError(
            f"{path} has no `position` and no `sequence`, and some of its times run backwards. "
            'Under [layout], set `order = ["recorded_at", "position"]` to read it by time, '
            'or `order = "position"` to read it line by line.'
        )
