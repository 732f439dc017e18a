"""Writing production's tables from their images, for a rebuild and for its rollback, and reading them back."""

from datetime import date, timedelta
from typing import Any
from uuid import uuid4

from workbench.migration.dependants import Triggers, orphans, suspended
from workbench.migration.undo import labelled
from workbench.rebuilding.codes import ROW_IS_REFERRED_TO, ROWS_REJECTED
from workbench.rebuilding.images import NUMBER, Transition
from workbench.rebuilding.ordering import WriteBatch, in_order
from workbench.rebuilding.preflight import referred_to, write_of
from workbench.rebuilding.steps import holds_numbers
from workbench.results.findings import Fault
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database
from workbench.stores.sql.dialect import ForeignKey
from workbench.stores.sql.expressions import Expression, bound
from workbench.stores.table import EventTable

_SPARE_DAYS = 2_000_000  # before the last day that there is


def apply_moves(place: EventTable, moves: list[Transition]) -> None:
    """Write the tables and read them back, in a transaction that has locked them and that a `Fault` undoes.

    `place` has the database, and the layout that declares triggers.
    """
    db = place.db
    _require_no_lost_parents(db, moves)
    expected = [db.count(move.table) - db.count(move.source) + db.count(move.target) for move in moves]
    tolerated = [max(move.saved.orphans, count_orphans(db, move.saved.name)) for move in moves]
    triggers = [Triggers.of(place, write_of(move.saved), renumbers=False) for move in moves]

    with suspended(db, [trigger for of_table in triggers for trigger in of_table.suspended]):
        for batch in in_order(db, moves):
            db.run(_statement(db, batch))

    has_fired = any(of_table.firing for of_table in triggers)
    for move, rows, most_orphans in zip(moves, expected, tolerated, strict=True):
        _read_back(db, move, rows, most_orphans, has_fired)
        _advance_counters(db, move)


def _require_no_lost_parents(db: Database, moves: list[Transition]) -> None:
    for move in moves:
        for key in db.referrers(move.saved.name):
            _require_not_referred_to(db, move, key, moves)


def _read_back(db: Database, move: Transition, rows: int, most_orphans: int, has_fired: bool) -> None:
    name = move.saved.name
    if db.count(move.table) != rows or _differs_from_target(db, move, has_fired):
        raise Fault(ROWS_REJECTED, f"{name} does not read back as it was written.")
    if count_orphans(db, name) > most_orphans:  # not every engine enforces foreign keys on our connection
        raise Fault(ROWS_REJECTED, f"A foreign key of {name} would point at no row.")


def _advance_counters(db: Database, move: Transition) -> None:
    if "INSERT" not in move.saved.statements:
        return
    for column in move.columns:
        if db.counter(move.saved.name, column):
            db.advance_counter(move.saved.name, column)


def count_orphans(db: Database, table: str) -> int:
    """Count the values of a table's foreign keys that point at no row, as far as the role can see."""
    references = [(parent, columns) for parent, columns in db.references(table) if _is_readable(db, parent)]
    return sum(len(orphans(db, table, columns, parent)) for parent, columns in references)


def _is_readable(db: Database, table: str) -> bool:
    return not db.missing_privileges(table, ["SELECT"])


def _differs_from_target(db: Database, move: Transition, has_fired: bool) -> bool:
    columns = [name for name in move.columns if name not in move.defaulted]
    if has_fired:  # a trigger that the user lets fire may keep the other columns
        columns = [name for name in columns if name in move.saved.compared]
    return db.any(move.target, move.lacks(db, move.target, columns))


def _require_not_referred_to(db: Database, move: Transition, key: ForeignKey, moves: list[Transition]) -> None:
    """Rows that are not written themselves must not lose their parent, nor be changed by a cascade."""
    targets = [name for name in key.columns.values() if name in move.columns]
    is_kept = sa.exists().where(move.is_paired, *(db.same(move.source.c[n], move.target.c[n]) for n in targets))
    released = [move.finds(move.source), ~is_kept.correlate(move.source)]
    if not db.any(move.source, released[1]):
        return
    if not _is_readable(db, key.table):
        raise Fault(ROW_IS_REFERRED_TO, f"{key.table} refers to {move.saved.name}, and this role may not read it.")
    others = db.table(key.table).alias()
    conditions = [others.c[here] == move.table.c[there] for here, there in key.columns.items()]
    for other in moves:
        if db.same_table(key.table, other.saved.name):
            written = other.source.alias()
            conditions.append(~sa.exists().where(other.finds(written, others)).correlate(others))
    if db.any(move.source, *released, *conditions):
        raise referred_to(key, move.saved.name)


def _statement(db: Database, batch: WriteBatch) -> Any:
    move = batch.move
    table = move.table
    in_source = move.source.c[NUMBER].in_(batch.numbers)
    in_target = move.target.c[NUMBER].in_(batch.numbers)
    if batch.statement == "DELETE":
        identity = move.saved.identity
        rows = sa.select(*(move.source.c[name] for name in identity)).where(in_source)
        return table.delete().where(sa.tuple_(*(table.c[name] for name in identity)).in_(rows))
    if batch.statement == "INSERT":
        values = _values(batch, [name for name in move.columns if name not in move.defaulted])
        return db.insertion(table, labelled(values).where(in_target))

    update = table.update().prefix_with(db.on_conflict)
    if batch.statement == "PARK":
        (name,) = batch.columns
        return update.values({name: _spare_value(db, batch, name)}).where(in_source, move.finds(move.source))
    update = update.values(_values(batch, batch.columns))
    if batch.statement == "LINK":
        return update.where(in_target, move.finds(move.target))
    return update.where(in_source, move.is_paired, move.finds(move.source))


def _values(batch: WriteBatch, columns: list[str]) -> dict[str, Expression]:
    return {name: sa.null() if name in batch.postponed else batch.move.target.c[name] for name in columns}


def _spare_value(db: Database, batch: WriteBatch, name: str) -> Expression:
    """Return a value that no row has or will have."""
    move = batch.move
    column = db.columns(move.saved.name)[name]
    if column.nullable:
        return sa.null()
    if column.type == "uuid":
        return bound(str(uuid4()))
    if column.type.startswith(("date", "timestamp")):
        return bound(str(date.max - timedelta(days=batch.numbers[0] % _SPARE_DAYS)))
    if not holds_numbers(column.type):
        return bound(f"~{batch.numbers[0]:x}")
    highest = [db.one(sa.select(sa.func.max(rows.c[name]))) or 0 for rows in (move.table, move.target)]
    return bound(max(highest) + 1)
