"""Turning a repair's edits into the entries of a partition's plan, with each stream numbered in the log's order."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any, NamedTuple

from workbench.events import Row, time_by_value
from workbench.json_values import codec
from workbench.migration.plan import Plan
from workbench.migration.planner import entry_of
from workbench.migration.preflight.stale_values import StaleValueFinder
from workbench.migration.repair.edit_file import Arrival, Edit, EditFile, key_of
from workbench.migration.repair.moved import STREAM_ID, naming_the_stream
from workbench.migration.repair.times import OLD_TIME, repeating_the_time
from workbench.migration.repair.upcast_rows import LenientUpcaster, Upcast
from workbench.migration.selecting import keys_by_id
from workbench.migration.strategy import STORE_CHANGED
from workbench.replay.observer import Change
from workbench.replay.reader import Reader, StoredEvent
from workbench.results.findings import Fault
from workbench.stores.source import EVERYTHING
from workbench.stores.sql.expressions import column


class _Planned(NamedTuple):
    """A stored event, with its edit if it has one."""

    upcast: Upcast
    edit: Edit | None

    @property
    def raw(self) -> Row:
        return self.upcast.stored.raw

    @property
    def staying(self) -> list[int]:
        """The parts of what it becomes that are in its own stream."""
        rows = self.edit.packed if self.edit else [self.raw]
        return [part for part, row in enumerate(rows) if row.stream_id == self.raw.stream_id]


_Slot = list[_Planned]  # the rows that have one sequence: several if an event was stored twice


class Arrangement:
    """The streams of a partition, as they will be.

    Beside the entries, it leaves the table `expected` in the plan: the digest of each event that a replay must get.
    """

    def __init__(self, reader: Reader, upcaster: LenientUpcaster, edits: EditFile, plan: Plan, first: int) -> None:
        """`first` is the sequence at which streams begin."""
        self._reader = reader
        self._upcaster = upcaster
        self._edits = edits
        self._plan = plan
        self._first = first
        self._layout = reader.source.layout
        self._key_length = len(plan.key_columns)
        self._stream_keys = keys_by_id(reader.source, self._layout.stream_id) if plan.move_columns else {}
        self._entries = plan.loader(plan.entries)
        self._expected = plan.loader(plan.db.create("expected", column("stream"), column("digest")))
        self._placed = plan.loader(plan.db.create("placed", *map(column, ("position", "part", "sequence", "follows"))))
        self.stale_values = StaleValueFinder(reader.project, plan.columns)
        self.left_behind: dict[str, str] = {}  # the places that would be wrong afterwards, with what they hold
        self.first_changes: dict[str, int] = {}  # the lowest old sequence at which each stream is no longer the same
        self.last_sequences: dict[str, int] = {}  # of each stream, before
        self.opened: dict[str, bool] = {}  # whether each stream began with the event that its owner creates it by

    def arrange(self, new_streams: list[str]) -> None:
        """Fill the plan."""
        events = self._reader.read(self._reader.source.partition(EVERYTHING, extra=self._plan.columns.extra))
        for stream_id, stored in groupby(events, lambda event: event.raw.stream_id):
            self._arrange_stream(stream_id, self._upcaster.each(stored))
        for stream_id in new_streams:
            self._arrange_stream(stream_id, iter(()))
        for loader in (self._entries, self._expected, self._placed):
            loader.flush()
        self._plan.db.create_index("by_stream", self._plan.db.table("expected").c.stream)
        if self._plan.move_columns:
            self._number_moved_rows()

    def _arrange_stream(self, stream_id: str, own: Iterator[Upcast]) -> None:
        old_sequence = self._first - 1  # of the last stored row so far
        if first := next(own, None):
            self.opened[stream_id] = self._layout.opens_stream(first.stored.at_rest)
            own = chain([first], own)
            if first.stored.raw.sequence is not None:
                old_sequence = first.stored.raw.sequence - 1

        shift = 0
        slots = _in_slots(self._with_edits(stream_id, own))
        in_order: Iterable[_Slot | Arrival] = heapq.merge(slots, self._edits.arrivals(stream_id), key=_position)
        for item in in_order:
            if isinstance(item, Arrival):
                shift += 1
                sequence = old_sequence + shift if self._layout.sequence else None
                self._placed.add((item.position, item.part, sequence, old_sequence), 0)
                self._expect(stream_id, [item.digest])
                self.first_changes.setdefault(stream_id, old_sequence)
                continue
            if item[0].raw.sequence is not None:
                old_sequence = item[0].raw.sequence
            if any(planned.edit for planned in item):
                self.first_changes.setdefault(stream_id, old_sequence)
            shift = self._add_slot(item, shift)
        if first:
            self.last_sequences[stream_id] = old_sequence

    def _with_edits(self, stream_id: str, own: Iterator[Upcast]) -> Iterator[_Planned]:
        edits_left = self._edits.count_in(stream_id)
        for upcast in own:
            raw = upcast.stored.raw
            edit = self._edits.find(key_of(raw, self._key_length)) if edits_left else None
            if edit:
                edits_left -= 1
                if _content(raw) != _content(edit.raw):
                    raise _changed_meanwhile()
            yield _Planned(upcast, edit)
        if edits_left:
            raise _changed_meanwhile()

    def _add_slot(self, slot: _Slot, shift: int) -> int:
        """Return the shift after these rows. If two of them stay, they still repeat a number and fail the replay."""
        shift_after = shift + max(len(planned.staying) for planned in slot) - 1
        # Where rows move, the map of the numbers is made by counting those that stay. See `with_moves`.
        needs_all = bool(self._plan.move_columns) and len(slot) > 1
        for planned in slot:
            if planned.edit:
                self._add_edited(planned, planned.edit, shift, shift_after)
                continue
            self._note_unedited(planned.upcast)
            raw = planned.raw
            if raw.sequence is not None and (shift or needs_all):
                sequence = raw.sequence + shift if shift else None
                self._add_entry(entry_of(self._layout, raw, raw, 0, 1, sequence, shift_after), raw, raw.stream_id)
        return shift_after

    def _note_unedited(self, upcast: Upcast) -> None:
        stored = upcast.stored
        self._expect(stored.raw.stream_id, upcast.digests)
        if not stored.fault:
            self.stale_values.on_change(Change(stored, [stored.row], "unchanged"))

    def _add_edited(self, planned: _Planned, edit: Edit, shift: int, shift_after: int) -> None:
        raw = planned.raw
        staying = planned.staying
        self._expect(raw.stream_id, [digest for part in staying for digest in edit.digests[part]])
        self._look_for_stale_values(planned.upcast.stored, edit)
        for part, row in enumerate(edit.packed or [raw]):
            own_shift = shift + staying.index(part) if part in staying else 0
            sequence = raw.sequence + own_shift if own_shift and raw.sequence is not None else None
            entry = entry_of(self._layout, raw, row, part, len(edit.packed), sequence, shift_after, edit.heir)
            time = None if row is raw or row.recorded_at == edit.raw.recorded_at else row.recorded_at
            self._add_entry(entry._replace(open_until=edit.open_until), raw, row.stream_id, time)

    def _look_for_stale_values(self, stored: StoredEvent, edit: Edit) -> None:
        written = [self._reader.stored_event(row).row for row in edit.packed]
        self.stale_values.on_change(Change(stored, written, "edited"))
        columns = dict(zip(self._plan.columns.further, stored.raw.extra[self._key_length :], strict=True))
        for row in written:
            stale = repeating_the_time(stored.row.recorded_at, row.recorded_at, columns)
            self.left_behind |= dict.fromkeys(stale, OLD_TIME)
            if row.stream_id != stored.raw.stream_id:
                self.left_behind |= dict.fromkeys(naming_the_stream(stored, row, columns), STREAM_ID)

    def _add_entry(self, entry: tuple[Any, ...], raw: Row, stream_id: str, new_time: Any = None) -> None:
        move: list[Any] = [None] * len(self._plan.move_columns)
        if stream_id != raw.stream_id:
            known = self._stream_keys.get(stream_id)
            key = known or self._layout.stream_key(stream_id, raw.stream_id, self._stream_keys[raw.stream_id])
            move[: 2 + len(key)] = stream_id, None, *key
        times = [new_time, raw.recorded_at] if self._plan.columns.sets_times else []
        self._entries.add((*entry, *raw.extra[: self._key_length], *move, *times), 2 * len(raw.data))

    def _expect(self, stream_id: str, digests: list[bytes]) -> None:
        for digest in digests:
            self._expected.add((stream_id, digest), 0)

    def _number_moved_rows(self) -> None:
        """Give each moved row its sequence, which is known only once its new stream is arranged."""
        entries = self._plan.entries
        placed = self._plan.db.table("placed").c
        update = entries.update().values(sequence=placed.sequence, follows=placed.follows)
        self._plan.db.run(update.where(entries.c.old_position == placed.position, entries.c.part == placed.part))


def _in_slots(rows: Iterator[_Planned]) -> Iterator[_Slot]:
    for sequence, alike in groupby(rows, lambda planned: planned.raw.sequence):
        if sequence is None:
            yield from ([planned] for planned in alike)
        else:
            yield list(alike)


def _position(item: _Slot | Arrival) -> int:
    if isinstance(item, Arrival):
        return item.position or 0
    remaining = next((planned for planned in item if planned.staying), item[0])
    return remaining.raw.position or 0


def _content(raw: Row) -> tuple[Any, ...]:
    texts = codec.canonical(raw.data), codec.canonical(raw.metadata or b"")
    return raw.type, *texts, raw.sequence, time_by_value(raw.recorded_at)


def _changed_meanwhile() -> Fault:
    return Fault(STORE_CHANGED, "A row was changed or deleted after the repair had read it.")
