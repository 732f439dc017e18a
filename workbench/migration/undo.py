"""A migration's two tables: `wb_before_N` holds each original row whole, `wb_after_N` what was written in its place.

Together they say what every migrated row must be. That one expression writes the rows, confirms them, tells a
rollback whether they were touched since, and exports them for an auditor.
"""

import re
from collections.abc import Container, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cached_property
from itertools import groupby, starmap
from typing import Any

from workbench.events import Row
from workbench.migration.history import History, Record, drop_ours
from workbench.stores.layout import Layout
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database, Query
from workbench.stores.sql.dialect import Column
from workbench.stores.sql.expressions import Expression, cast, column, constant, declared, parameter, type_of

NUMBERS = ("position", "sequence", "stream", "old_sequence", "parts", "shift", "open_until")
CONTENT = ("type", "version", "data", "metadata")
_LIKE_THEIR_COLUMNS = ("type", "version", "event_id", "recorded_at")  # in `wb_after_N`, these have the events' types
_EMPTIED = 1  # in `wb_emptied`: the stream has no event left
_HEAD_KEPT = 2  # in `wb_emptied`: the stream has nothing left but its head
ALL_ROWS = {"first": -(2**62), "last": 2**62}  # the values of `Undo.in_batch` that leave out no row


class Undo:
    """The undo tables of one migration. Both number their rows in `wb_n`, and the parts of a split share a number."""

    def __init__(self, store: Source, record: Record, keep_changes: bool = False) -> None:
        """With `keep_changes`, a rollback neither compares nor restores the columns that migrations never write."""
        self.store = store
        self.db = store.db
        self.events = store.table
        self.key: list[str] = record.details["key"]
        self.renumbers: bool = record.details["renumbers"]
        self.moves: bool = record.details.get("moves", False)  # whether rows change streams
        self.sets_times: bool = record.details.get("sets_times", False)
        self.written_fields = written_fields(self.sets_times)
        self._end: int | None = record.details.get("new_end")
        prefix = self.db.beside(store.layout.table, "wb")
        self.before_name = f"{prefix}_before_{record.number}"
        self.after_name = f"{prefix}_after_{record.number}"

        # A column that was added to the events since is not ours to compare or restore.
        saved = self.db.columns(self.before_name)  # empty until the table is created
        writable = _writable_columns(store)
        self.columns = [name for name in writable if not saved or name in saved]
        self.compared = self._compared_columns(record, keep_changes)
        self.kept = [name for name in writable if name not in self.compared]

        self.before = self._define_before(saved or store.columns)
        self.originals = {name: self._original(name) for name in self.columns}
        self.after = after = self._define_after()
        self.pairs = after.join(self.before, self.before.c.wb_n == after.c.wb_n)
        self.in_batch = after.c.wb_n.between(parameter("first"), parameter("last"))
        # Join conditions for the events: before the migration, and after it.
        self.at_old_key = sa.and_(
            *(self.events.c[name] == after.c[f"wb_key{index}"] for index, name in enumerate(self.key))
        )
        self.at_new_key = self.events.c[self.key[0]] == after.c.wb_position if self.renumbers else self.at_old_key

    def _compared_columns(self, record: Record, keep_changes: bool) -> list[str]:
        """List the columns that must still be as the migration has left them."""
        may_differ = set(record.details.get("set_by_triggers", ()))
        if keep_changes:
            may_differ |= {*self.store.further_columns, self.store.layout.archived} - {*self.key}
        return [name for name in self.columns if name not in may_differ]

    def _define_before(self, types: Mapping[str, Column]) -> "sa.Table":
        originals = [column(name, types[name].type) for name in self.columns]
        return self.db.define(self.before_name, column("wb_n", "bigint"), *originals)

    def _define_after(self) -> "sa.Table":
        written = [column(name, type_of(like)) for name, like in self._after_columns().items()]
        return self.db.define(self.after_name, *written)

    @property
    def written_columns(self) -> list[str]:
        """The columns that a rewrite in place sets."""
        return [name for part in self.written_fields if (name := getattr(self.store.layout, part))]

    def _original(self, name: str) -> Expression:
        return self._as_now(self.before.c[name], type_of(self.before.c[name]), self.events.c[name])

    def _written(self, name: str, now: Expression) -> Expression:
        """Select a column of `after` that was made like one of the events."""
        then = self._after_types.get(name)
        return self._as_now(self.after.c[name], then.type, now) if then else self.after.c[name]

    def _as_now(self, saved: Expression, type_then: str, now: Expression) -> Expression:
        """Select a saved value in the type that its column has now."""
        if type_then == type_of(now) or not self.db.typed_columns:
            return saved
        as_it_was = sa.type_coerce(saved, declared(type_then))
        return sa.type_coerce(self.db.from_bytes(self.db.as_bytes(as_it_was), now), now.type)

    @cached_property
    def _after_types(self) -> dict[str, Column]:
        return self.db.columns(self.after_name) if self.db.typed_columns else {}

    def retyped_columns(self) -> list[str]:
        """List the columns whose type has changed since their originals were saved."""
        return [name for name in self.columns if type_of(self.before.c[name]) != type_of(self.events.c[name])]

    def _after_columns(self) -> dict[str, Expression]:
        """Each column of `wb_after_N`, with an expression of its type."""
        whole, text, binary = (cast(sa.null(), type) for type in ("bigint", "text", self.db.bytes_type))
        columns = {"n": whole, "part": whole, **dict.fromkeys(NUMBERS, whole), "stream": text, "emptied": whole}
        columns |= {f"key{index}": self.events.c[name] for index, name in enumerate(self.key)}
        if self.moves:
            like = [text, whole, *(self.events.c[name] for name in self.store.layout.stream_id)]
            columns |= dict(zip(move_columns(self.store.layout), like, strict=True))
        for part in _LIKE_THEIR_COLUMNS:
            if part not in (*self.written_fields, "event_id"):
                continue
            name = getattr(self.store.layout, part) or ""
            old = self.events.c.get(name, text)
            columns[part] = cast(sa.null(), type_of(old)) if self.db.typed_columns else old  # without a domain's rules
        return {f"wb_{name}": like for name, like in {**columns, "data": binary, "metadata": binary}.items()}

    def create(self) -> None:
        """Create both tables, empty."""
        originals = {name: self.events.c[name] for name in self.columns}
        self._create(self.before_name, {"wb_n": self._after_columns()["wb_n"], **originals})
        self.create_after()

    def create_after(self) -> None:
        """Create the table of what is written, empty."""
        self._create(self.after_name, self._after_columns())

    def _create(self, name: str, columns: dict[str, Expression]) -> None:
        table = self.db.create_as(name, labelled(columns).select_from(self.events).where(sa.false()))
        self.db.create_index(f"{name.rpartition('.')[2]}_n", table.c.wb_n)
        self.db.hand_over(name, like=self.store.layout.table)

    def drop(self) -> None:
        """Drop both tables."""
        drop_ours(self.db, self.before_name)
        drop_ours(self.db, self.after_name)

    def expected(self, name: str, originals: Mapping[str, Expression]) -> Expression:
        """Select what a column must hold after the migration, from `after` and the original row."""
        layout = self.store.layout
        after = self.after.c
        old = originals[name]
        if self.moves and name in layout.stream_id:
            moved = self._written(f"wb_stream_key{layout.stream_id.index(name)}", old)
            return sa.type_coerce(sa.case((after.wb_new_stream.is_(None), old), else_=moved), old.type)

        parts = self.written_fields
        if self.renumbers:
            parts += ("position", "sequence", "event_id")
        for part in parts:
            if name == getattr(layout, part):
                given = self._written(f"wb_{part}", old) if part in _LIKE_THEIR_COLUMNS else after[f"wb_{part}"]
                return written_value(self.db, part, given, old)
        return old

    def rows_in_pieces(self, size: int) -> Iterator[list[Expression]]:
        """Yield conditions on the events that together find each row which the migration has changed in place."""
        after = self.after.c
        key = sa.tuple_(*(self.events.c[name] for name in self.key))
        migrated = sa.select(*(after[f"wb_key{index}"] for index in range(len(self.key))))
        first, last = self.numbers()
        for start in range(first, last + 1, size):
            yield [key.in_(migrated.where(after.wb_n.between(start, start + size - 1)))]

    def keeps_numbers(self) -> bool:
        """Tell whether a renumbering left each row with its sequence and its position."""
        after = self.after.c
        moves_sequence = after.wb_sequence.is_not(None) & after.wb_sequence.is_distinct_from(after.wb_old_sequence)
        moves_position = after.wb_position != cast(after.wb_key0, "bigint")
        return not self.db.any(self.after, (after.wb_parts != 1) | moves_sequence | moves_position)

    def numbers(self) -> tuple[int, int]:
        """Return the first and the last number of the saved rows, or 1 and 0 if there are none."""
        number = self.after.c.wb_n
        return self.db.one(sa.select(sa.func.min(number))) or 1, self.db.one(sa.select(sa.func.max(number))) or 0

    def has_removed_rows(self) -> bool:
        """Tell whether the migration has dropped an event, or merged one into a later one."""
        return self.db.any(self.after, self.after.c.wb_parts == 0)

    def altered_columns(self, **batch: int) -> list[str]:
        """List the columns in which some row of a batch is not as it was written."""
        differs = {name: ~self._is_as_written(name) for name in self.compared}
        counts = sa.select(*(sa.func.count(sa.case((condition, constant(1)))) for condition in differs.values()))
        (found,) = self.db.all(
            counts.select_from(self.pairs.join(self.events, self.at_new_key)).where(self.in_batch), **batch
        )
        return [name for name, count in zip(differs, found, strict=True) if count]

    def _is_as_written(self, name: str) -> Expression:
        return self.db.same(self.events.c[name], self.expected(name, self.originals))

    def keys(self, numbers: list[int]) -> list[list[Any]]:
        """Return, as text, the keys of those rows with these numbers that are still there."""
        key = [self.db.as_text(self.events.c[name]) for name in self.key]
        return [
            list(row) for row in self.db.all(sa.select(*key).where(self.at_new_key, self.after.c.wb_n.in_(numbers)))
        ]

    def originals_and_written(self) -> Generator[tuple[Row, list[Row]], None, None]:
        """Yield each original as a raw row, with the raw rows that were written in its place."""
        numbers = {name: self.after.c[name] for name in ("wb_n", "wb_part", "wb_parts")}
        written = labelled(numbers | {name: self.expected(name, self.originals) for name in self.columns})
        new = written.select_from(self.pairs).subquery()
        old = self.before.alias()
        query = sa.select(new.c.wb_n, new.c.wb_parts, *self.store.row_fields(old), *self.store.row_fields(new))
        with closing(self.db.each(query.where(old.c.wb_n == new.c.wb_n).order_by(new.c.wb_n, new.c.wb_part))) as rows:
            for _, group in groupby(rows, lambda row: row[0]):
                parts = list(group)
                yield Row(*parts[0][2:10]), [Row(*part[10:]) for part in parts if part[1] != 0]

    def lock_rows(self) -> Query:
        """Compile the query that locks a batch's rows, which have kept their keys."""
        rows = sa.select(self.after.c.wb_n).where(self.at_old_key, self.in_batch)
        return self.db.compile(rows.with_for_update(of=self.events))

    def save_originals(self) -> Query:
        """Compile the statement that locks a batch's rows and copies them to `before`."""
        rows = sa.select(self.after.c.wb_n, *(self.events.c[name] for name in self.columns))
        rows = rows.where(self.at_old_key, self.in_batch, self.after.c.wb_part == constant(0))
        return self.db.insertion(self.before, rows.with_for_update(of=self.events))

    def note_emptied_streams(self) -> None:
        """Mark the streams that a migration has left without events, so that they are not taken for erased later."""
        if not self.has_removed_rows():
            return
        after = self.after.c
        dropped = sa.select(after.wb_stream).where(after.wb_parts == 0)
        self._mark(_EMPTIED, self._rows_of(self._gone(dropped), dropped))

        layout = self.store.layout
        if layout.heads and layout.keeps_empty_heads and not self.moves:
            emptied = dropped.where(after.wb_emptied == _EMPTIED)
            headless = set(self._rows_of(self._without_head(emptied), emptied))
            self._mark(_HEAD_KEPT, set(self.db.each(emptied.with_only_columns(after.wb_n))) - headless)

    def _mark(self, emptied: int, rows: Iterable[tuple[Any, ...]]) -> None:
        for numbers in _some_at_a_time(rows):
            self.db.run(self.after.update().values(wb_emptied=emptied).where(self.after.c.wb_n.in_(numbers)))

    def forget_erased_streams(self) -> int:
        """Forget the originals of each stream that has been erased since the migration."""
        after = self.after.c
        names: list[Expression] = [after.wb_stream, self.store.stream_id(self.before)]
        if self.moves:
            names.insert(0, after.wb_new_stream)
        streams = sa.select(sa.func.coalesce(*names)).select_from(self.pairs)
        streams = streams.where((after.wb_parts > 0) | self.erased())
        return self._forget(set(self._rows_of(self._gone(streams), streams)))

    def _rows_of(self, some: "sa.CompoundSelect[Any]", streams: "sa.Select[Any]") -> Iterator[tuple[int]]:
        """Yield the numbers of those rows of `after` for which `streams` selects one of `some`."""
        if wanted := {stream for (stream,) in self.db.each(some)}:
            rows = self.db.each(streams.add_columns(self.after.c.wb_n))
            yield from ((number,) for stream, number in rows if stream in wanted)

    def _without_head(self, streams: "sa.Select[Any]") -> "sa.CompoundSelect[Any]":
        store = self.store
        with_head = []
        for pointer in store.layout.heads or ():
            table = self.db.table(pointer.table)
            with_head.append(sa.select(store.stream_id(table, pointer)).where(*store.owned(table, pointer)))
        return streams.except_(*with_head)

    def _gone(self, streams: "sa.Select[Any]") -> "sa.CompoundSelect[Any]":
        """Select those streams that have no event from before the migration. A later one may be a tombstone.

        Neither side has an index, so an outer join would hold each row against each stream.
        """
        lasting = sa.select(self.store.stream_id(self.events))
        if self._end is not None:
            lasting = lasting.where(self.events.c[self.key[0]] <= self._end)
        return streams.except_(lasting)

    def changed_columns(self) -> list[str]:
        """List the `kept` columns whose old values would come back with events that were removed or split."""
        layout = self.store.layout
        rows = self.pairs.join(self.events, self.at_new_key)
        changed = []
        for name in self.kept:
            if name in self.columns and self.db.any(rows, ~self.db.same(self.events.c[name], self.originals[name])):
                changed.append(name)
        if layout.archived and self._has_removed_from_archived_stream():
            changed.append(layout.archived)
        return [name for name in dict.fromkeys(changed) if not layout.ignores(name)]

    def _has_removed_from_archived_stream(self) -> bool:
        """Tell whether the migration has removed an event of a stream which is now archived as a whole."""
        archived = self.store.left_out
        if archived is None:
            return False
        after = self.after.c
        streams = sa.select(self.store.stream_id(self.events))
        wholly_archived = streams.where(archived).except_(streams.where(~archived))
        removed = (after.wb_parts == 0) & after.wb_stream.in_(wholly_archived) & self._had_events()
        return self.db.any(self.after, removed)

    def erased(self) -> Expression:
        """Return a condition for the rows of `after` that were dropped from a stream which has since been erased."""
        after = self.after.c
        cases: list[tuple[Expression, Any]] = [((after.wb_parts == 0) & self._had_events(), self._gone)]
        if self.store.layout.heads and "wb_emptied" in self.db.columns(self.after_name):
            cases.append((after.wb_emptied == _HEAD_KEPT, self._without_head))

        candidates = []
        for rows, select_erased in cases:
            streams = sa.select(after.wb_stream).where(rows).correlate(None)
            candidates.append((rows, select_erased(streams).subquery()))

        conditions = []
        for rows, erased in candidates:
            if self.db.any(erased):  # there is rarely one, and some engines would look again for each row
                conditions.append(rows & after.wb_stream.in_(sa.select(erased)))
        return sa.or_(sa.false(), *conditions)

    def _had_events(self) -> Expression:
        """Return a condition for the rows of `after` whose stream had events left after the migration."""
        after = self.after.c
        if "wb_emptied" in self.db.columns(self.after_name):
            return after.wb_emptied.is_(None)
        return after.wb_old_sequence + after.wb_shift > 0

    def forget(self, condition: Expression) -> int:
        """Delete from both tables what a condition on `after` picks, and count the originals among that."""
        return self._forget(self.db.all(sa.select(self.after.c.wb_n).where(condition).distinct()))

    def _forget(self, rows: Iterable[tuple[Any, ...]]) -> int:
        count = 0
        for numbers in _some_at_a_time(rows):
            count += self.db.run(self.before.delete().where(self.before.c.wb_n.in_(numbers)))
            self.db.run(self.after.delete().where(self.after.c.wb_n.in_(numbers)))
        return count

    def first_changes(self) -> dict[str, int]:
        """Return each stream whose events were changed, with the lowest sequence at which it is no longer the same."""
        after = self.after.c
        old_sequence = self.store.value(self.before, self.store.layout.sequence)
        changed = sa.select(self.store.stream_id(self.before), old_sequence).select_from(self.pairs)
        if self.renumbers:
            changed = changed.where(after.wb_stream.is_not(None))
        queries = [changed]
        if self.moves:
            queries.append(sa.select(after.wb_new_stream, after.wb_follows).where(after.wb_new_stream.is_not(None)))

        first: dict[str, int] = {}
        for query in queries:
            for stream, stored in self.db.each(query):
                sequence = stored or 0
                first[stream] = min(sequence, first.get(stream, sequence))
        return first

    def disturbed(self, or_erased: bool = True) -> Query:
        """Compile a query for the stream, position, sequence and number of a batch's rows that are not as written."""
        layout = self.store.layout
        before = self.before
        intact = [self._is_as_written(name) for name in self.compared]
        numbers = [
            self.expected(name, self.originals) if name in self.originals else self.store.value(before, name)
            for name in (layout.position, layout.sequence)
        ]
        rows = sa.select(self.store.stream_id(before), *numbers, self.after.c.wb_n)
        rows = rows.select_from(self.pairs.outerjoin(self.events, self.at_new_key)).where(self.in_batch)
        exists = sa.func.coalesce(self.after.c.wb_parts, constant(1)) > constant(0)
        changed = exists & ~sa.and_(*intact)
        if or_erased and self.renumbers and self.has_removed_rows():
            changed |= self.erased()
        return self.db.compile(rows.where(changed))

    def not_restored(self, apart_from: Container[str] = ()) -> Query:
        """Compile a query that finds a row of a batch that is not exactly its original again."""
        after = self.after.c
        compared = [name for name in self.compared if name not in apart_from]
        same = [self.db.same(self.events.c[name], self.originals[name]) for name in compared]
        # Where another table names the streams, the id of a deleted one may have been given out again.
        if self.renumbers:
            same.append(after.wb_stream.is_(None) | (after.wb_stream == self.store.stream_id(self.events)))
        rows = sa.select(after.wb_n).select_from(self.pairs.outerjoin(self.events, self.at_old_key))
        return self.db.compile(rows.where(self.in_batch, ~sa.and_(*same)).limit(1))


def _writable_columns(store: Source) -> list[str]:
    return [stored.name for stored in store.columns.values() if not stored.generated]


def written_fields(sets_times: bool) -> tuple[str, ...]:
    """Name the parts of an event that a plan may give new values, apart from its numbers and its id."""
    return (*CONTENT, "recorded_at") if sets_times else CONTENT


def written_value(db: Database, part: str, given: Expression, old: Expression) -> Expression:
    """Select what a column gets for a planned value. Null keeps the old value, and a version of "" stands for null."""
    cases: list[tuple[Expression, Any]] = [(given.is_(None), old)]
    holds_text = not db.typed_columns or re.search("char|text", type_of(old))
    if part == "version" and holds_text:
        cases.append((given == constant(""), sa.null()))
    new = db.from_bytes(given, old) if part in ("data", "metadata") else given
    return sa.type_coerce(sa.case(*cases, else_=new), old.type)


def _some_at_a_time(rows: Iterable[tuple[Any, ...]]) -> Iterator[list[Any]]:
    """Not every engine changes a table by a subquery on that table, so the numbers come through here."""
    numbers = [number for (number,) in rows]
    return (numbers[at : at + 500] for at in range(0, len(numbers), 500))


def labelled(columns: dict[str, Any]) -> "sa.Select[Any]":
    """Select expressions under the names of the columns that they are for."""
    return sa.select(*(value.label(sa.quoted_name(name, True)) for name, value in columns.items()))


def move_columns(layout: Layout) -> list[str]:
    """Name what a plan and `wb_after_N` say of a row that goes to another stream.

    That is the stream's id, the old sequence there that the row comes after, and the stream's key.
    """
    return ["new_stream", "follows", *(f"stream_key{index}" for index in range(len(layout.stream_id)))]


def saved_originals(store: Source) -> Iterator[Row]:
    """Yield the raw rows that a rollback could bring back."""
    for record in History(store).with_originals():
        yield from starmap(Row, store.db.each(sa.select(*store.row_fields(Undo(store, record).before))))


def saved_outputs(store: Source) -> Iterator[Row]:
    """Yield the raw rows that migrations have written, as their undo tables repeat them."""
    for record in History(store).with_originals():
        undo = Undo(store, record)
        if store.db.columns(undo.after_name):
            for _, written in undo.originals_and_written():
                yield from written
