"""Rolling a rebuild back. It stands on the record and the saved rows alone."""

from workbench.config import Config
from workbench.errors import WorkbenchError
from workbench.migration.forgotten import RESTORES_FORGOTTEN
from workbench.migration.history import Author, History, drop_ours
from workbench.privacy.keys import KeyStore
from workbench.rebuilding.codes import CHANGED_SINCE_REBUILD
from workbench.rebuilding.images import NUMBER, Transition, batches, moves_back
from workbench.rebuilding.moving import apply_moves
from workbench.rebuilding.rebuild import rejections_as_faults
from workbench.rebuilding.records import Rebuilt, count_erasures
from workbench.results.findings import Fault, Findings, Refusal
from workbench.stores.layout import Layout
from workbench.stores.mapping import configured
from workbench.stores.source import Source
from workbench.stores.sql import sa

_FORGOTTEN_FIX = "Run `wb prune`, which deletes the saved rows. `wb rebuild` makes the tables equal to the replay."


class RebuildUndo:
    """The way back from one rebuild."""

    def __init__(self, config: Config, events: History, rebuilt: Rebuilt) -> None:
        self._config = config
        self._events = events
        self._history, self._record = rebuilt
        self._db = self._history.db
        self.moves = moves_back(self._history, self._record)
        self.place = Source(self._db, self._layout())

    def _layout(self) -> Layout:
        """It declares the triggers that the rebuild knew of, and those that the configuration has added since."""
        given = self._config.layout.given
        today = configured(Layout(), {key: given[key] for key in ("ignore", "suspend") if key in given})
        details = self._record.details
        ignore = tuple(dict.fromkeys([*details["ignore"], *today.ignore]))
        suspend = tuple(dict.fromkeys([*details["suspend"], *today.suspend]))
        return Layout(table=self._history.events, ignore=ignore, suspend=suspend)

    def require_nobody_forgotten(self) -> None:
        """A read model's rows have no marks, so any old row may be made from the values of whoever was forgotten."""
        record = self._record
        if not any(self._db.any(move.target) for move in self.moves):
            return
        if record.details["with_keys"] and not (self._config.keys and KeyStore(self._config).exists()):
            raise WorkbenchError(
                f"Only the key store can say whether a subject was forgotten since rebuild {record.number}. "
                "Name it as `keys` in workbench.toml, or as WB_KEYS. Nothing was changed."
            )
        if count_erasures(self._config, self._events) != record.details["erasures"]:
            message = f"Someone was forgotten since rebuild {record.number}, whose saved rows may hold their values."
            raise Fault(RESTORES_FORGOTTEN._replace(fix=_FORGOTTEN_FIX), message)

    def require_unchanged(self) -> None:
        """Refuse if a row is no longer as the rebuild has left it."""
        findings = Findings()
        for move in self.moves:
            if count := self._db.count(self._changed_since(move).subquery()):
                message = f"A row of {move.saved.name} has changed since rebuild {self._record.number}."
                findings.add(CHANGED_SINCE_REBUILD, message, count=count)
        if findings:
            raise Refusal(findings)

    def _changed_since(self, move: Transition) -> "sa.CompoundSelect[tuple[int]]":
        written = move.source
        old = move.target
        changed = sa.select(written.c[NUMBER]).where(move.lacks(self._db, written, move.columns))
        # Both through the table, since only its columns know which keys are equal.
        is_ours = sa.exists().where(move.finds(written)).correlate(move.table)
        is_taken = sa.exists().where(move.finds(old), ~is_ours).correlate(old)
        return sa.union(changed, sa.select(old.c[NUMBER]).where(is_taken))

    def run(self, author: Author, keep_changes: bool) -> int:
        """Restore the old rows in one transaction. Returns how many rows stay as they are, for `keep_changes`."""
        history = self._history
        record = self._record
        kept = 0
        with rejections_as_faults(), self._db.exclusive([move.saved.name for move in self.moves]):
            self.require_nobody_forgotten()
            if keep_changes:
                kept = sum(map(self._leave_changed_rows, self.moves))
            self.require_unchanged()
            apply_moves(self.place, self.moves)
            rows = record.details["rows"] - kept
            history.update(history.begin("rollback", author, {"rebuild": record.number, "rows": rows}), "done")
            for table in history.undo_tables(record):
                drop_ours(self._db, table)
            history.update(record, "rolled back")
        return kept

    def _leave_changed_rows(self, move: Transition) -> int:
        numbers = [number for (number,) in self._db.each(self._changed_since(move))]
        for some in batches(numbers):
            for image in (move.source, move.target):
                self._db.run(image.delete().where(image.c[NUMBER].in_(some)))
        return len(numbers)
