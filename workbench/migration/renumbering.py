"""Rewriting a table when events are split, merged, dropped or moved: in one transaction, while writers are stopped."""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from workbench.errors import WorkbenchError
from workbench.migration.batched import Batched
from workbench.migration.dependants import Write, foreign_keys_kept, suspended
from workbench.migration.history import Record
from workbench.migration.load_plan import PlanLoader
from workbench.migration.numbering import COLUMNS, MOVES, Numbering
from workbench.migration.plan import Plan
from workbench.migration.pointers import move_pointers, moves, new_heads
from workbench.migration.preflight.obstacles import how_to_ignore
from workbench.migration.saved_rows import SavedRows
from workbench.migration.strategy import (
    CHANGED_SINCE,
    STORE_CHANGED,
    Strategy,
    not_as_written,
    require_as_planned,
    require_undisturbed,
)
from workbench.migration.undo import ALL_ROWS, Undo, labelled
from workbench.results.findings import Fault, refuse
from workbench.stores.sql import sa
from workbench.stores.sql.database import Loader
from workbench.stores.sql.expressions import cast, constant


def strategy_for(renumbers: bool) -> type[Strategy]:
    """Choose the strategy for a plan, or for the migration that is to be rolled back."""
    return Renumbering if renumbers else Batched


def numbering_of(undo: Undo, record: Record) -> Numbering:
    """Return the map of a migration's numbers, to take them back."""
    after = undo.after.c
    old_end = record.details["old_end"]
    new_end = record.details["new_end"]
    names = COLUMNS[1:] + MOVES if undo.moves else COLUMNS[1:]
    entries = sa.select(cast(after.wb_key0, "bigint"), *(after[f"wb_{name}"] for name in names))
    numbering = Numbering(undo.db.each(entries), old_end, new_end, undo.moves)

    position = undo.store.value(undo.events, undo.key[0])
    first_appended = undo.db.one(sa.select(sa.func.min(position)).where(position > new_end))
    numbering.room = max(0, old_end + 1 - (first_appended or old_end + 1))
    numbering.came_from = dict(record.details.get("checkpoints", ()))
    return numbering


class Renumbering(Strategy):
    """Takes rows out and puts them in again, since updating them would collide with those that have yet to move."""

    renumbers = True

    def _apply(self, plan: Plan, attached: str | None, details: dict[str, Any]) -> Record:
        db = self.db
        store = self.store
        with self._exclusive(), self.writing_pointers():
            unfinished = self.history.latest_migration()
            if unfinished and unfinished.state == "running":
                self.finish(unfinished)
            record = self.history.begin("migrate", self.author, details)
            if store.extent() != plan.extent:
                raise Fault(STORE_CHANGED, "Events were appended since the rehearsal, so the writers are not stopped.")

            undo = Undo(store, record)
            saved = SavedRows(store, record)
            undo.create()
            made = new_heads(store, plan)
            for head in made:
                saved.make_head(*head)
            with foreign_keys_kept(store):  # until the rows that point at events have moved too
                new_end = self._replace_rows(undo, PlanLoader(plan, undo, attached))
                moved = self._move_pointers(plan, saved, new_end, len(made)) if store.layout.pointers else {}
            db.advance_counter(store.layout.table, plan.key[0], store.layout.counter)
            self.finish(record, old_end=plan.extent[1], new_end=new_end, **moved)
        return record

    def _move_pointers(self, plan: Plan, saved: SavedRows, new_end: int, heads_made: int) -> dict[str, Any]:
        """Move heads, snapshots and checkpoints, and return the details for the record."""
        saved.change_snapshots(plan.snapshots)
        with closing(Numbering.of_plan(plan, new_end)) as numbering:
            found = list(moves(self.store, numbering))
            ambiguous = numbering.ambiguous()
            moved = move_pointers(saved, numbering, found) + Counter(heads_made=heads_made)
        return {"checkpoints": ambiguous, "moved": moved}

    def _replace_rows(self, undo: Undo, loader: PlanLoader) -> int:
        """Save the originals, write the planned rows in their place, and return the highest position afterwards."""
        db = self.db
        plan = loader.plan
        after = undo.after.c
        loader.load(**ALL_ROWS)
        db.update_statistics(undo.after_name)
        if db.run(undo.save_originals(), **ALL_ROWS) != plan.rows:
            raise Fault(STORE_CHANGED, "Rows that were planned for are gone, or share a position.")
        require_as_planned(loader, **ALL_ROWS)

        new = labelled({name: undo.expected(name, undo.originals) for name in undo.columns}).select_from(undo.pairs)
        with self._taking_rows_out(undo):
            db.run(undo.events.delete().where(undo.events.c[plan.key[0]].in_(sa.select(after.wb_key0))))
            db.run(db.insertion(undo.events, new.where(after.wb_parts > 0).order_by(after.wb_n, after.wb_part)))

        count, end = self.store.extent()
        if count != plan.extent[0] + self._gained(undo) or not loader.finds_new(**ALL_ROWS):
            raise not_as_written()
        undo.note_emptied_streams()
        if any(db.each(undo.disturbed(or_erased=False), **ALL_ROWS)):
            raise not_as_written()
        return end

    def rollback(self, record: Record) -> Counter[str]:
        db = self.db
        store = self.store
        undo = Undo(store, record, self.options.keep_changes)
        saved = SavedRows(store, record)
        counts = Counter[str]()
        with self._exclusive(), self.writing_pointers():
            own = self._begin_rollback(record, undo)
            if self.options.keep_changes:
                counts["changed_rows_kept"] = undo.forget_erased_streams()
            require_undisturbed(undo)
            refuse(self._old_values(undo))

            with closing(numbering_of(undo, record)) as numbering, foreign_keys_kept(store):
                expected = store.extent()[0] - self._gained(undo)
                counts += move_pointers(saved, numbering, list(moves(store, numbering, back=True)), back=True)
                counts += saved.restore("heads")
                with self._taking_rows_out(undo), self._appended_out_of_the_way(undo, numbering) as appended:
                    self._put_originals_back(undo)
            counts += saved.remove_made_heads()
            counts += saved.restore("snapshots", "checkpoints") + Counter(appended_events_renumbered=appended)

            self._require_restored(undo.not_restored(), **ALL_ROWS)
            if store.extent()[0] != expected:
                raise WorkbenchError("The table would not have the expected number of rows, so nothing was committed.")
            db.advance_counter(store.layout.table, undo.key[0], store.layout.counter)
            self._end_rollback(record, own, undo, {"events_changed": own.details["rows"], **counts})
        return counts

    def _old_values(self, undo: Undo) -> Iterator[Fault]:
        for name in undo.changed_columns():
            yield Fault(
                CHANGED_SINCE,
                f"The column {name} has been changed since, and events that were dropped, merged or split would come "
                f"back without that change. Make it in {undo.before_name} too if it matters, and then "
                + how_to_ignore(self.store.layout, name),
            )

    def _gained(self, undo: Undo) -> int:
        after = undo.after.c
        return int(self.db.one(sa.select(sa.func.sum(after.wb_parts - 1)).where(after.wb_part == 0)) or 0)

    @contextmanager
    def _appended_out_of_the_way(self, undo: Undo, numbering: Numbering) -> Iterator[int]:
        """Take out the events that came since and whose numbers must change, and put them back renumbered."""
        db = self.db
        layout = self.store.layout
        events = undo.events
        key = undo.key[0]
        numbers = {name: cast(sa.null(), "bigint") for name in ("wb_position", "wb_new_position", "wb_sequence")}
        moved_name, moved = db.create_working_table("wb_moved", labelled(numbers).where(sa.false()), layout.table)
        self._load_new_numbers(undo, numbering, Loader(db, moved_name, list(numbers)))

        names = [*undo.compared, *undo.kept]
        rows = labelled({**moved.c, **{name: events.c[name] for name in names}})
        rows = rows.where(events.c[key] == moved.c.wb_position)
        _, kept = db.create_working_table("wb_appended", rows, layout.table)
        yield db.run(events.delete().where(events.c[key].in_(sa.select(moved.c.wb_position))))

        new = {key: kept.c.wb_new_position, layout.sequence: kept.c.wb_sequence}
        rows = labelled({name: new.get(name, kept.c[name]) for name in names})
        db.run(db.insertion(events, rows.order_by(kept.c.wb_position)))
        db.drop(kept)
        db.drop(moved)

    def _load_new_numbers(self, undo: Undo, numbering: Numbering, loader: Loader) -> None:
        """Load the position, the new position and the new sequence of each appended event that must move."""
        store = self.store
        events = undo.events
        key = undo.key[0]
        query = sa.select(store.stream_id(events), store.value(events, key), store.value(events, store.layout.sequence))
        # An engine may give out a position again, so a row below the migration's end can be new too.
        written = undo.after.c.wb_position
        query = query.select_from(events.outerjoin(undo.after, undo.at_new_key)).where(written.is_(None))
        first = self.db.one(sa.select(sa.func.min(undo.after.c.wb_key0)))
        query = query.where(events.c[key] >= min(int(first or 0), numbering.new_end))

        ends = numbering.stream_ends()
        for stream, position, sequence in self.db.each(query):
            last, shift = ends.get(stream, (0, 0))
            old = sequence - shift if sequence is not None and sequence > last else sequence
            room = numbering.room if position > numbering.new_end else 0
            if old != sequence or room:
                loader.add((position, position + room, old), 0)
        loader.flush()

    def _put_originals_back(self, undo: Undo) -> None:
        """A column that is not to be restored keeps what it holds for the event, or for its first part."""
        db = self.db
        events = undo.events
        before = undo.before
        after = undo.after.c
        first_parts = labelled({"wb_n": after.wb_n, **{name: events.c[name] for name in undo.kept}})
        first_parts = first_parts.where(undo.at_new_key, after.wb_part == constant(0))
        _, added = db.create_working_table("wb_added", first_parts, self.store.layout.table)

        db.run(events.delete().where(events.c[undo.key[0]].in_(sa.select(after.wb_position))))
        originals = labelled({name: undo.originals[name] for name in undo.compared}).order_by(before.c.wb_n)
        kept = originals.add_columns(*(added.c[name] for name in undo.kept)).where(added.c.wb_n == before.c.wb_n)
        db.run(db.insertion(events, kept))

        removed = labelled(undo.originals).select_from(undo.pairs).order_by(before.c.wb_n)
        db.run(db.insertion(events, removed.where(after.wb_parts == 0)))
        db.drop(added)

    def _exclusive(self) -> AbstractContextManager[None]:
        return self.db.exclusive([self.store.layout.table, *self.store.layout.other_tables])

    def _taking_rows_out(self, undo: Undo) -> AbstractContextManager[None]:
        """Renumbered rows are not new events, so nothing may react to them."""
        write = Write.to_events(self.store, renumbers=True, moves=undo.moves, sets_times=undo.sets_times)
        return suspended(self.db, self._triggers(write).suspended)
