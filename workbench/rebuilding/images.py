"""The rows that a rebuild writes, before and after, in tables of production's own column types.

For the K-th table that rebuild N writes, `wb_before_N_K` holds the changed and deleted rows, and `wb_after_N_K` the
changed and added ones, all whole. `wb_n` pairs them. A rebuild goes from the first to the second, and a rollback back.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

import msgspec

from workbench.errors import WorkbenchError
from workbench.migration.history import History, Record
from workbench.migration.undo import labelled
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import Expression, cast, constant

T = TypeVar("T")
NUMBER = "wb_n"
_ROWS_AT_ONCE = 500


class SavedTable(msgspec.Struct):
    """What the record says of one table, so that a rollback needs no project."""

    name: str
    identity: tuple[str, ...]
    compared: list[str]
    changed: list[str]
    statements: list[str]  # of the rebuild and of its rollback
    orphans: int = 0  # how many values of its foreign keys pointed at no row before


class Transition(NamedTuple):
    """Taking some rows of a table from what one image holds to what the other holds."""

    saved: SavedTable
    table: "sa.Table"
    source: "sa.Table"
    target: "sa.Table"
    defaulted: tuple[str, ...] = ()  # the columns that a new row leaves to the database

    @property
    def columns(self) -> list[str]:
        """The columns that the images have."""
        return [str(column.name) for column in self.source.c if column.name != NUMBER]

    @property
    def is_paired(self) -> Expression:
        """The condition that joins the two images."""
        return self.source.c[NUMBER] == self.target.c[NUMBER]

    def finds(self, image: "sa.FromClause", rows: "sa.FromClause | None" = None) -> Expression:
        """Return the condition that joins an image with the table, or with `rows` in its place."""
        rows = self.table if rows is None else rows
        return sa.and_(*(rows.c[name] == image.c[name] for name in self.saved.identity))

    def lacks(self, db: Database, image: "sa.Table", columns: Iterable[str]) -> Expression:
        """Return the condition for the rows of an image that the table does not hold, in these columns."""
        same = [db.same(self.table.c[name], image.c[name]) for name in columns]
        return ~sa.exists().where(self.finds(image), *same).correlate(image)


def _names(history: History, record: Record, index: int) -> list[str]:
    return [history.db.beside(history.events, f"wb_{side}_{record.number}_{index}") for side in ("before", "after")]


def saved_tables(record: Record) -> list[SavedTable]:
    """List the tables that a rebuild has written."""
    return msgspec.convert(record.details["saved"], list[SavedTable])


def create_images(history: History, record: Record, index: int, saved: SavedTable) -> Transition:
    """Make the two empty images of one table, and return the move from before to after."""
    db = history.db
    table = db.table(saved.name)
    whole = {name: table.c[name] for name, column in db.columns(saved.name).items() if not column.generated}
    no_rows = labelled({NUMBER: cast(constant(0), "bigint"), **whole}).where(sa.false())
    images = []
    for name in _names(history, record, index):
        db.create_as(name, no_rows)
        image = db.table(name)
        bare = db.split_name(name)[1]
        db.create_index(f"{bare}_n", image.c[NUMBER])
        db.create_index(f"{bare}_key", *(image.c[part] for part in saved.identity))
        db.hand_over(name, like=saved.name)
        images.append(image)
    return Transition(saved, table, images[0], images[1])


def moves_back(history: History, record: Record) -> list[Transition]:
    """Return the moves that undo a rebuild."""
    db = history.db
    problem = f"Rebuild {record.number} cannot be rolled back"
    moves = []
    for index, saved in enumerate(saved_tables(record)):
        before, after = _names(history, record, index)
        if missing := [name for name in (saved.name, before, after) if not db.columns(name)]:
            raise WorkbenchError(f"{problem}: there is no table {missing[0]}. Restore it, or run `wb prune`.")
        move = Transition(saved, db.table(saved.name), db.table(after), db.table(before))
        if missing := [name for name in move.columns if name not in move.table.c]:
            raise WorkbenchError(f"{problem}: {saved.name} has no column {missing[0]}. If it was renamed, undo that.")
        moves.append(move)
    return moves


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Cut items into lists that one statement can take."""
    remaining = iter(items)
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        yield batch
