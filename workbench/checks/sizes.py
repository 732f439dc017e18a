"""Keeping generated numbers small where a step takes memory in proportion to them, as in `"#" * level`."""

import math
import tracemalloc
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from workbench.checks.runner import Case
from workbench.json_values.paths import Path, put, walk

_SMALL = 50
_PROBES = (200, 2000, 20_000, 400_000)  # in this order, so that a square shows before it takes much
_LARGEST = 2000  # of a size
_GROWTH = 20_000  # bytes
_TRIES = 3  # for each field, since an input may take a branch that does not use it


class Sizes:
    """Learns which of a step's numbers are sizes."""

    def __init__(self, run: Callable[[Case], object]) -> None:
        self._run = run
        self._limits: dict[Path, int] = {}
        self._tries = Counter[Path]()

    def are_small(self, case: Case) -> bool:
        """Tell whether a case can be run without much memory."""
        large = {
            path: number for path, number in walk(case.given) if isinstance(number, int) and abs(number) > _PROBES[0]
        }
        for path, number in large.items():
            field = (path[0], *(key for key in path[1:] if isinstance(key, str)))
            self._learn(field, case, path, list(large))
            if abs(number) > self._limits.get(field, math.inf):
                return False
        return True

    def _learn(self, field: Path, case: Case, path: Path, large: list[Path]) -> None:
        """Look for a field's limit, unless that is known or has been looked for often enough."""
        if field in self._limits or self._tries[field] >= _TRIES:
            return
        self._tries[field] += 1
        if limit := self._limit(case, path, large):
            self._limits[field] = limit

    def _limit(self, case: Case, path: Path, large: list[Path]) -> int | None:
        """Return how large a number may be, if the step's memory grows with it."""
        given = case.given
        for other in large:  # two sizes may be multiplied
            given = put(given, other, 7)
        small = replace(case, given=put(given, path, _SMALL))
        self._run(small)  # the first call may import something
        least = self._peak(small)
        for number in _PROBES:
            if self._peak(replace(case, given=put(given, path, number))) > least + _GROWTH:
                return min(number, _LARGEST)
        return None

    def _peak(self, case: Case) -> int:
        was_tracing = tracemalloc.is_tracing()
        tracemalloc.start()
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        try:
            self._run(case)
            return tracemalloc.get_traced_memory()[1] - before
        finally:
            if not was_tracing:
                tracemalloc.stop()
