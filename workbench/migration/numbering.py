"""The map between a log's numbers before and after a renumbering.

Take one stream in which A is split in two, B and C are merged, D is dropped, and E stays:

    event  old_sequence  old_position  parts  shift  open_until  new sequences  new positions
    A      1             10            2      +1                 1, 2           10, 11
    B      2             11            0       0     12
    C      3             12            1       0                 3              12
    D      4             13            0      -1
    E      5             20            1      -1                 4              20

`parts` counts the rows that an event becomes; a merge is written with its last part. `shift` adds up `parts - 1` along
the stream, so a reader at `old_sequence` is afterwards at `old_sequence + shift`: 1 becomes 2, and 4 becomes 3.
`open_until` is where a waiting merge goes on. A reader at B has seen half of a merge, and has no counterpart.

The copies of an event that was stored twice share one number, so they count as one event, and each has its `shift`.

A position grows only where a split has taken it. If another stream had an event at 11, that would move to 12 and C to
13, and the gap before 20 would take up the push.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.migration.plan import Plan
from workbench.stores.sql import sa
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import column, parameter

COLUMNS = ("old_position", "position", "stream", "old_sequence", "part", "parts", "shift", "open_until")
MOVES = ("new_stream", "follows")


def with_moves(entries: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """Turn entries that have `MOVES` too into plain ones, apart for positions and for sequences.

    A row that leaves its stream counts as dropped there. In the other, it counts as a part of the row that it follows.
    """
    gains: dict[str, Counter[int]] = {}
    waiting = {}
    for old_position, position, stream, old_sequence, part, parts, _, open_until, new_stream, follows in entries:
        yield old_position, position, None, None, part, parts, None, open_until
        if stream is not None and old_sequence is not None:
            stays = parts > 0 and new_stream is None
            frees_number = (stream, old_sequence) not in waiting  # once, however many rows had it
            gains.setdefault(stream, Counter())[old_sequence] += stays - frees_number
            waiting[stream, old_sequence] = open_until
        if new_stream is not None:
            gains.setdefault(new_stream, Counter())[follows] += 1
    for stream, by_sequence in gains.items():
        shift = 0
        for sequence, gain in sorted(by_sequence.items()):
            shift += gain
            yield None, None, stream, sequence, 0, 1 + gain, shift, waiting.get((stream, sequence))


class Numbering:
    """Maps sequences and positions both ways. Each method returns None for a point between parts."""

    def __init__(self, entries: Iterable[Sequence[Any]], old_end: int, new_end: int, moves: bool = False) -> None:
        """The ends are the highest positions just before and just after the migration. See also `with_moves`."""
        self.moves = moves
        self.old_end = old_end
        self.new_end = new_end
        self.room = 0  # that a rollback must make, by pushing back the events appended since
        self.came_from: dict[int, int] = {}  # checkpoints as they were moved, to put an idle one back exactly
        self._db = db = private_database()
        with db.transaction():  # a stored row becomes the sequences up to `last`, `parts` of them
            self._map = db.create(
                "map", *map(column, COLUMNS), sa.Column("last", sa.Integer, sa.Computed("old_sequence + shift"))
            )
            db.load("map", COLUMNS, with_moves(entries) if moves else entries)
        row = self._map.c
        db.create_index("by_stream", row.stream, row.old_sequence)
        db.create_index("by_last", row.stream, row.last, row.old_sequence)
        db.create_index("by_old_position", row.old_position, row.position)
        db.create_index("by_position", row.position)

        # Each head, snapshot and checkpoint takes these queries, so they are compiled once.
        self._compile_sequence_queries()
        self._compile_position_queries()

        waiting = sa.select(row.old_position, sa.func.max(row.open_until).over(order_by=row.old_position))
        # Where each merge starts, with the latest end of any merge so far.
        self._merges = db.all(waiting.where(row.open_until.is_not(None), row.old_position.is_not(None)))

    def _compile_sequence_queries(self) -> None:
        db = self._db
        row = self._map.c
        at = parameter("at")
        own = sa.select(row.shift, row.open_until).where(row.stream == parameter("stream")).limit(1)
        next_last = own.with_only_columns(sa.func.min(row.last)).where(row.last > at).correlate(None).scalar_subquery()
        waits = sa.case((row.open_until.is_(None), 0), else_=1)
        inside = (
            row.last.between(at, sa.func.coalesce(next_last, at))
            & (at > row.last - row.parts)
            & (at < row.last + waits)
        )
        passed = (row.last <= at) & ((row.last < at) | (row.parts + parameter("past_drops") > 0)) & (waits == 0)
        self._of_stream = db.compile(own)
        self._up_to_old = db.compile(own.where(row.old_sequence <= at).order_by(row.old_sequence.desc()))
        self._inside_new = db.compile(own.where(inside))
        self._up_to_new = db.compile(own.where(passed).order_by(row.last.desc(), row.old_sequence.desc()))

    def _compile_position_queries(self) -> None:
        db = self._db
        row = self._map.c
        at = parameter("at")
        self._removed_at = db.compile(sa.select(row.parts).where(row.old_position == at, row.parts == 0))
        written = sa.select(row.position, row.old_position, row.part).where(row.position.is_not(None)).limit(1)
        self._written_up_to = db.compile(
            written.where(row.old_position <= at).order_by(row.old_position.desc(), row.position.desc())
        )
        self._written_after = db.compile(written.where(row.position > at).order_by(row.position))

    @classmethod
    def of_plan(cls, plan: Plan, new_end: int) -> "Numbering":
        """Return the map of a plan, given the highest position that it leads to."""
        entries = plan.db.each(sa.select(*(plan.changes.c[name] for name in (*COLUMNS, *plan.move_columns[:2]))))
        return cls(entries, plan.extent[1], new_end, bool(plan.move_columns))

    def close(self) -> None:
        """Delete the map."""
        self._db.close()

    def first_changes(self) -> tuple[int | None, int | None]:
        """Return the lowest position and the lowest sequence that change, in either direction."""
        row = self._map.c
        resized = sa.select(sa.func.min(row.old_position), sa.func.min(row.old_sequence)).where(row.parts != 1)
        ((position, sequence),) = self._db.all(resized)
        return position, sequence

    def has_stream(self, stream: str) -> bool:
        """Tell whether some event of a stream changes."""
        return bool(self._db.all(self._of_stream, stream=stream))

    def is_removed(self, old: int) -> bool:
        """Tell whether the event at a position is dropped, or merged into a later one."""
        return bool(self._db.all(self._removed_at, at=old))

    def new_sequence(self, stream: str, old: int) -> int | None:
        """Map a sequence forward."""
        ((shift, open_until),) = self._db.all(self._up_to_old, stream=stream, at=old) or [(0, None)]
        return old + shift if open_until is None else None

    def old_sequence(self, stream: str, new: int, past_drops: bool) -> int | None:
        """Map a sequence back. A head belongs after any dropped events that return at its place, a snapshot before."""
        if self._db.all(self._inside_new, stream=stream, at=new):
            return None
        return int(new - (self._db.one(self._up_to_new, stream=stream, at=new, past_drops=past_drops) or 0))

    def stream_ends(self) -> dict[str, tuple[int, int]]:
        """Return each stream whose end has moved, with its last sequence afterwards, and by how much it has moved."""
        row = self._map.c
        last = sa.select(row.stream, sa.func.max(row.old_sequence).label("at")).group_by(row.stream).subquery()
        ends = sa.select(row.stream, row.last, row.shift).where(
            row.stream == last.c.stream, row.old_sequence == last.c.at
        )
        return {stream: (last, shift) for stream, last, shift in self._db.each(ends.where(row.shift != 0))}

    def new_position(self, old: int) -> int | None:
        """Map a position forward."""
        if self._inside_merge(old):
            return None
        pushed_to = self._db.one(self._written_up_to, at=old)
        # Never past the end: some engines give the positions of dropped last rows to the next events.
        new = min(max(old, pushed_to or old), self.new_end)
        self.came_from[new] = max(old, self.came_from.get(new, old))
        return int(new)

    def ambiguous(self) -> list[tuple[int, int]]:
        """List the positions that were mapped forward, and that the map alone could not take back."""
        return [(new, old) for new, old in self.came_from.items() if self._old_position(new) != old]

    def old_position(self, new: int) -> int | None:
        """Map a position back."""
        return self.came_from[new] if new in self.came_from else self._old_position(new)

    def _old_position(self, new: int) -> int | None:
        if new > self.new_end:
            return new + self.room
        ((_, following, part),) = self._db.all(self._written_after, at=new) or [(None, self.old_end + 1, 0)]
        old = min(new, following - 1)
        return None if part or self._inside_merge(old) else int(old)

    def _inside_merge(self, old: int) -> bool:
        begun = bisect_right(self._merges, old, key=lambda merge: merge[0])
        return bool(begun and self._merges[begun - 1][1] > old)


class ChangedNumbers:
    """The positions and sequences that a renumbering changes. `in` tells whether a number may be one of them."""

    def __init__(self, numbering: Numbering, highest_sequence: int, highest_position: int, back: bool) -> None:
        self._numbering = numbering
        self._back = back
        first_position, first_sequence = numbering.first_changes()
        # A reader may keep the next number that it expects, instead of the last that it has seen.
        self._sequences = range(0) if first_sequence is None else range(first_sequence, highest_sequence + 2)
        self._positions = range(0) if first_position is None else range(first_position, highest_position + 2)
        self.lowest = min((numbers.start for numbers in (self._sequences, self._positions) if numbers), default=0)
        self.highest = max(self._sequences.stop, self._positions.stop)
        self.has_stream = lru_cache(10_000)(numbering.has_stream)
        self._is_changed_position = lru_cache(10_000)(self._changes_position)

    def __contains__(self, number: int) -> bool:
        if number in self._sequences:
            return True
        return any(
            position in self._positions and self._is_changed_position(position) for position in (number, number - 1)
        )

    def _changes_position(self, position: int) -> bool:
        numbering = self._numbering
        if self._back:
            return numbering.old_position(position) != position
        return numbering.is_removed(position) or numbering.new_position(position) != position
