"""Keeping generated numbers small where a step takes memory in proportion to them, as in `"#" * level`."""

import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from workbench.checks.runner import Case
from workbench.json_values.paths import Path, put, walk

LARGEST = 2000  # of a size
_PROBES = 10_000, 40_000
_GROWTH = 3000  # bytes, between the two probes
_TRIES = 3  # for each field, since an input may take a branch that does not use it


class Sizes:
    """Learns which of a step's numbers are sizes."""

    def __init__(self, run: Callable[[Case], object]) -> None:
        self._run = run
        self._sizes: set[Path] = set()
        self._tries = Counter[Path]()

    def are_small(self, case: Case) -> bool:
        """Tell whether a case can be run without much memory."""
        large = list(_large_numbers(case))
        for path in large:
            field = (path[0], *(key for key in path[1:] if isinstance(key, str)))
            if field not in self._sizes and self._tries[field] < _TRIES:
                self._tries[field] += 1
                if self._grows_with(case, path, large):
                    self._sizes.add(field)
            if field in self._sizes:
                return False
        return True

    def _grows_with(self, case: Case, path: Path, large: list[Path]) -> bool:
        given = case.given
        for other in large:  # two sizes may be multiplied
            given = put(given, other, 7)
        small, great = (replace(case, given=put(given, path, number)) for number in _PROBES)
        self._run(small)  # the first call may import something
        return self._peak(great) - self._peak(small) > _GROWTH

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


def _large_numbers(case: Case) -> Iterator[Path]:
    return (path for path, value in walk(case.given) if isinstance(value, int) and abs(value) > LARGEST)
