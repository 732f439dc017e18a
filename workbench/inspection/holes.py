"""Finding the numbers that a stream lacks. A row that the layout leaves out still has its number."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workbench.events import Row
from workbench.results.findings import Code
from workbench.results.shown import Where

SEQUENCE_HOLE = Code(
    "sequence-hole",
    "A stream's sequence skips a number, so an event may have been deleted or never committed.",
    "Look the stream up in a backup. If the column does not count within streams, correct `sequence` under [layout].",
)


class _Gap(NamedTuple):
    numbers: range
    before: Where  # the row that follows them


class Holes:
    """Collects the numbers that the events of a partition skip."""

    def __init__(self, leaves_rows_out: bool) -> None:
        self._leaves_rows_out = leaves_rows_out
        self._first: dict[str, int] = {}
        self._last: dict[str, int] = {}
        self._gaps: dict[str, list[_Gap]] = defaultdict(list)

    def note(self, row: Row) -> None:
        """Take the next event of a stream."""
        if row.sequence is None:
            return
        previous = self._last.get(row.stream_id)
        if previous is None:
            self._forget_last_stream_if_whole()
            self._first[row.stream_id] = row.sequence
            previous = 0  # a stream starts at 0 or 1
        if row.sequence > previous + 1:
            self._gaps[row.stream_id].append(_Gap(range(previous + 1, row.sequence), row.where))
        self._last[row.stream_id] = row.sequence

    def _forget_last_stream_if_whole(self) -> None:
        stream_id = next(reversed(self._first), None)
        if stream_id is not None and stream_id not in self._gaps and not self._leaves_rows_out:
            del self._first[stream_id]
            del self._last[stream_id]

    def unexplained(self, left_out: Iterable[tuple[str, int]]) -> Iterator[Where]:
        """Yield the row after each hole, given the stream and the sequence of the rows that are left out."""
        kept = defaultdict[str, set[int]](set)
        for stream_id, sequence in left_out:
            if stream_id in self._first:
                kept[stream_id].add(sequence)
        for stream_id, first in self._first.items():
            numbers = kept.get(stream_id, set())
            for gap in self._gaps.get(stream_id, ()):
                if not _fill(numbers, gap.numbers, first):
                    yield gap.before
            if numbers and first not in numbers:
                yield from _among_the_last(stream_id, self._last[stream_id], numbers)


def _fill(left_out: set[int], gap: range, first_event: int) -> bool:
    """Tell whether the rows that are left out account for a gap.

    They do not if they also repeat each number so far: then they are of another log, with a stream of the same name.
    """
    so_far = range(first_event, max(first_event + 1, gap.stop))
    return left_out.issuperset(gap[: len(left_out) + 1]) and not all(number in left_out for number in so_far)


def _among_the_last(stream_id: str, last_event: int, left_out: set[int]) -> Iterator[Where]:
    """Yield the rows that are left out after a stream's last event, and that have a hole before them."""
    for sequence in sorted(left_out):
        if sequence > last_event + 1 and sequence - 1 not in left_out:
            yield {"stream_id": stream_id, "sequence": sequence}
