"""The stages of one rebuild: read production, replay, plan, and write in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from workbench.migration.history import REBUILD, Author, History, Record, drop_ours
from workbench.rebuilding.codes import CHECKPOINT_AHEAD, READ_MODEL_CHANGED, ROWS_REJECTED
from workbench.rebuilding.engine_gaps import EngineGaps
from workbench.rebuilding.images import Transition, create_images
from workbench.rebuilding.moving import apply_moves, count_orphans
from workbench.rebuilding.plan import CHANGE, DELETE, RebuildPlan
from workbench.rebuilding.preflight import to_be_saved
from workbench.rebuilding.read_model import ReadModel
from workbench.rebuilding.records import count_erasures
from workbench.rebuilding.replaying import replay_rows
from workbench.rebuilding.rows import Rows, digest, read_production
from workbench.rebuilding.shapes import shapes_of
from workbench.rebuilding.staging import ImageStaging
from workbench.replay.tasks import Replay
from workbench.results.findings import Fault
from workbench.stores.source import Source
from workbench.stores.sql.database import Rejected
from workbench.workers.pool import Workers


class Rebuild:
    """Reads production and replays the log when it is made."""

    def __init__(self, model: ReadModel, workers: Workers, folder: str | None, show_values: bool) -> None:
        self.model = model
        self._folder = folder
        self._shapes = shapes_of(model.db, model.projection)
        self._history = History(model.place)
        # Before the replay, so that nobody who is forgotten meanwhile counts as dealt with.
        self._erasures = count_erasures(model.project.config, History(model.events))
        with model.db.snapshot():
            self.checkpoint = model.checkpoint()
            self.log = _up_to(model.events.as_of_now(), self.checkpoint)
            self._production = self._read_production()
        replay = Replay(projections=(model.projection.name,), show_values=show_values)
        ignores_case = any(map(model.db.may_ignore_case, self._shapes))
        gaps = EngineGaps(ignores_case) if model.is_replayed_on_another_engine else None
        self._rows, self.stats = replay_rows(workers, self.log, replay, folder, gaps)

    def _read_production(self) -> Rows:
        return read_production(self.model.db, self._shapes, self._folder)

    def plan(self, production: Rows | None = None) -> RebuildPlan:
        """Find what must be written, by default into the tables as they were before the replay."""
        return RebuildPlan(self._shapes, self._rows, production or self._production, self.model.project.holds_secrets)

    def may_erase(self, plan: RebuildPlan) -> bool:
        """Tell whether the old rows may hold values of someone who was forgotten. Nobody knows those values now."""
        if not (plan.total(CHANGE) or plan.total(DELETE)):
            return False
        records = self._history.rebuilds() if self._history.is_readable() else []
        own = [record for record in records if record.details["projection"] == self.model.projection.name]
        return self._erasures > (own[-1].details["erasures"] if own else 0)

    def write(self, plan: RebuildPlan, author: Author, details: dict[str, Any]) -> Record:
        """Write the plan, read it back and put it on record, or else change nothing."""
        db = self.model.db
        history = self._history
        history.drop_leftovers()
        erases = self.may_erase(plan)
        details = {**details, **self._for_a_rollback(), "erases": erases}
        with rejections_as_faults(), db.exclusive(self._tables_to_lock()):
            self._require_unchanged()
            saved = to_be_saved(plan)
            for table in saved:
                table.orphans = count_orphans(db, table.name)
            record = history.begin(REBUILD, author, {**details, "saved": msgspec.to_builtins(saved)})
            moves = [create_images(history, record, index, table) for index, table in enumerate(saved)]
            moves = self._staged(plan, moves)
            apply_moves(self.model.place, moves)
            self._read_back()
            for move in moves:
                self._note_what_the_server_set(move)
            history.update(record, "done")
            if erases:
                for name in history.undo_tables(record):
                    drop_ours(db, name)
                history.update(record, "pruned")
        return record

    def _for_a_rollback(self) -> dict[str, Any]:
        model = self.model
        events = History(model.events)
        earlier = events.records() if events.is_readable() else []
        return {
            "projection": model.projection.name,
            "position": self.log.last_position,
            "after": earlier[-1].number if earlier else 0,
            "erasures": self._erasures,
            "with_keys": bool(model.project.config.keys),
            "ignore": model.events.layout.ignore,
            "suspend": model.events.layout.suspend,
        }

    def _tables_to_lock(self) -> list[str]:
        """A writer that appends an event and projects it in one transaction must finish first, or wait."""
        events = self.model.events.layout.table
        may_lock_events = self.model.is_beside_events and not self.model.db.missing_privileges(events, ["UPDATE"])
        if self.checkpoint is None and may_lock_events:
            return [events, *self._shapes]
        return list(self._shapes)

    def _require_unchanged(self) -> None:
        model = self.model
        name = model.projection.name
        if model.checkpoint() != self.checkpoint:
            raise Fault(READ_MODEL_CHANGED, f"The projector of {name} has moved on since the replay.")
        # Without the pin, so that events count which were appended, or committed late.
        if Source(model.events.db, model.events.layout, self.checkpoint).count() != self.stats.counts["events_read"]:
            raise Fault(READ_MODEL_CHANGED, "Events were appended since the replay.")
        if count_erasures(model.project.config, History(model.events)) != self._erasures:
            raise Fault(READ_MODEL_CHANGED, "Someone was forgotten since the replay.")
        if digest(self._shapes, self._read_production()) != digest(self._shapes, self._production):
            raise Fault(READ_MODEL_CHANGED, f"Rows of {name} have changed since they were read.")

    def _staged(self, plan: RebuildPlan, moves: list[Transition]) -> list[Transition]:
        staging = ImageStaging(self.model.db, plan)
        staged = []
        for shape, move in zip(plan.written, moves, strict=True):
            staging.fill(shape, move)
            staged.append(move._replace(defaulted=tuple(shape.defaulted)))
        return staged

    def _read_back(self) -> None:
        with self.plan(self._read_production()) as left:
            for shape in left.written:
                columns = ", ".join(left.columns[shape.name]) or "its keys"
                raise Fault(ROWS_REJECTED, f"Once written, {shape.name} still differs from the replay in {columns}.")

    def _note_what_the_server_set(self, move: Transition) -> None:
        """A rollback tells by the whole row whether anyone has changed it since."""
        db = self.model.db
        if db.any(move.target, move.lacks(db, move.target, move.columns)):
            values = {name: move.table.c[name] for name in move.columns if name not in move.saved.identity}
            db.run(move.target.update().values(values).where(move.finds(move.target)))


def _up_to(log: Source, checkpoint: int | None) -> Source:
    if checkpoint is None:
        return log
    if log.last_position is not None and checkpoint > log.last_position:
        message = f"The checkpoint is at position {checkpoint:,}, and the log ends at {log.last_position:,}."
        raise Fault(CHECKPOINT_AHEAD, message)
    log.last_position = checkpoint
    log.at_checkpoint = True
    return log


@contextmanager
def rejections_as_faults() -> Iterator[None]:
    """Make a finding of the server's refusal. A deferred constraint refuses only the commit."""
    try:
        yield
    except Rejected as error:
        raise Fault(ROWS_REJECTED, f"The database refuses a row: {error.reason}") from None
