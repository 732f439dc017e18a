"""Turning a repair's edits into the entries of a partition's plan, with each stream numbered in the log's order."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from workbench.events import Row
from workbench.findings import Fault
from workbench.json_values import codec
from workbench.migration.plan import Plan
from workbench.migration.planner import entry_of
from workbench.migration.preflight.repeats import Repeats
from workbench.migration.repair.edit_file import Arrival, Edit, EditFile, key_of
from workbench.migration.repair.moved import naming_the_stream
from workbench.migration.repair.upcast_rows import LenientUpcaster, Upcast
from workbench.migration.selecting import keys_by_id
from workbench.migration.strategy import STORE_CHANGED
from workbench.reader import Reader
from workbench.replay.observer import Change
from workbench.stores.source import EVERYTHING
from workbench.stores.sql.expressions import column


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
        self.repeats = Repeats(reader.project, plan.columns)
        self.naming_old_stream: set[str] = set()  # places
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
        edits_left = self._edits.count_in(stream_id)
        in_order: Iterable[Upcast | Arrival] = heapq.merge(own, self._edits.arrivals(stream_id), key=_position)
        for each in in_order:
            if isinstance(each, Arrival):
                shift += 1
                sequence = old_sequence + shift if self._layout.sequence else None
                self._placed.add((each.position, each.part, sequence, old_sequence), 0)
                self._expect(stream_id, [each.digest])
                self.first_changes.setdefault(stream_id, old_sequence)
                continue
            raw = each.stored.raw
            old_sequence = old_sequence if raw.sequence is None else raw.sequence
            edit = self._edits.find(key_of(raw, self._key_length)) if edits_left else None
            if edit:
                edits_left -= 1
                shift = self._add_edited(each, edit, shift)
                self.first_changes.setdefault(stream_id, old_sequence)
            else:
                self._add_unedited(each, shift)
        if edits_left:
            raise _changed_meanwhile()
        if first:
            self.last_sequences[stream_id] = old_sequence

    def _add_unedited(self, each: Upcast, shift: int) -> None:
        stored = each.stored
        raw = stored.raw
        self._expect(raw.stream_id, each.digests)
        if not stored.fault:
            self.repeats.on_change(Change(stored, [stored.row], "unchanged"))
        if shift and raw.sequence is not None:
            self._add_entry(entry_of(self._layout, raw, raw, 0, 1, raw.sequence + shift, shift), raw, raw.stream_id)

    def _add_edited(self, each: Upcast, edit: Edit, shift: int) -> int:
        """Return the shift of the sequences after this row."""
        raw = each.stored.raw
        if _content(raw) != _content(edit.raw):
            raise _changed_meanwhile()
        staying = [part for part, row in enumerate(edit.packed) if row.stream_id == raw.stream_id]
        self._expect(raw.stream_id, [edit.digests[part] for part in staying])
        written = [self._reader.stored_event(row).row for row in edit.packed]
        self.repeats.on_change(Change(each.stored, written, "edited"))
        columns = dict(zip(self._plan.columns.further, raw.extra[self._key_length :], strict=True))
        for row in written:
            if row.stream_id != raw.stream_id:
                self.naming_old_stream.update(naming_the_stream(each.stored, row, columns))

        shift_after = shift + len(staying) - 1
        for part, row in enumerate(edit.packed or [raw]):
            own_shift = shift + staying.index(part) if part in staying else 0
            sequence = raw.sequence + own_shift if own_shift and raw.sequence is not None else None
            entry = entry_of(self._layout, raw, row, part, len(edit.packed), sequence, shift_after, edit.heir)
            self._add_entry(entry._replace(open_until=edit.open_until), raw, row.stream_id)
        return shift_after

    def _add_entry(self, entry: tuple[Any, ...], raw: Row, stream_id: str) -> None:
        move: list[Any] = [None] * len(self._plan.move_columns)
        if stream_id != raw.stream_id:
            known = self._stream_keys.get(stream_id)
            key = known or self._layout.stream_key(stream_id, raw.stream_id, self._stream_keys[raw.stream_id])
            move[: 2 + len(key)] = stream_id, None, *key
        self._entries.add((*entry, *raw.extra[: self._key_length], *move), 2 * len(raw.data))

    def _expect(self, stream_id: str, digests: list[bytes]) -> None:
        for digest in digests:
            self._expected.add((stream_id, digest), 0)

    def _number_moved_rows(self) -> None:
        """Only the stream that a row goes to has told its place."""
        entries = self._plan.entries
        placed = self._plan.db.table("placed").c
        update = entries.update().values(sequence=placed.sequence, follows=placed.follows)
        self._plan.db.run(update.where(entries.c.old_position == placed.position, entries.c.part == placed.part))


def _position(each: Upcast | Arrival) -> int:
    return (each.position if isinstance(each, Arrival) else each.stored.raw.position) or 0


def _content(raw: Row) -> tuple[Any, ...]:
    return raw.type, codec.canonical(raw.data), codec.canonical(raw.metadata or b""), raw.sequence


def _changed_meanwhile() -> Fault:
    return Fault(STORE_CHANGED, "A row was changed or deleted after the repair had been given it.")
