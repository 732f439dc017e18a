"""Filling the images from a plan: production's rows as they are, and what each becomes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from workbench.migration.undo import labelled
from workbench.rebuilding.codes import ROWS_NOT_ADDRESSABLE
from workbench.rebuilding.images import NUMBER, Transition, batches
from workbench.rebuilding.plan import ADD, CHANGE, DELETE, RebuildPlan, RowPair
from workbench.rebuilding.rows import typed_connection
from workbench.rebuilding.shapes import TableShape
from workbench.results.findings import Fault
from workbench.stores.sql.database import Database
from workbench.stores.sql.expressions import cast, parameter


class ImageStaging:
    """Make it once the tables are locked, since it chooses the ids of new rows."""

    def __init__(self, db: Database, plan: RebuildPlan) -> None:
        self._db = db
        self._plan = plan
        self._last_ids = {
            (shape.name, name): self._last_id(shape, name) for shape in plan.written for name in shape.numbered
        }

    def _last_id(self, shape: TableShape, name: str) -> int:
        """An id that a deleted row has had may still be known elsewhere, so it is not given out again."""
        highest = self._db.one(sa.select(sa.func.max(self._db.table(shape.name).c[name])))
        return max(int(highest or 0), self._db.last_drawn(shape.name, name))

    def fill(self, shape: TableShape, move: Transition) -> None:
        """Fill the images of one table."""
        self._save(shape, move, CHANGE)
        self._db.run(move.target.insert().from_select(move.source.c.keys(), sa.select(move.source)))
        self._save(shape, move, DELETE)
        counts = self._plan.counts[shape.name]
        if self._db.count(move.source) != counts[CHANGE] + counts[DELETE]:
            message = f"The key ({', '.join(shape.identity)}) does not identify exactly one row of {shape.name}."
            raise Fault(ROWS_NOT_ADDRESSABLE, message)

        columns = [sa.column(name, type) for name, type in shape.types.items()]
        typed = sa.table(move.target.name, sa.column(NUMBER), *columns, schema=move.target.schema)
        update = typed.update().where(typed.c[NUMBER] == sa.bindparam("wb_changed"))
        with typed_connection(self._db) as connection:
            for rows in self._changed_rows(shape):
                connection.execute(update, rows)
            for rows in batches(self._added_rows(shape)):
                connection.execute(typed.insert(), rows)

    def _save(self, shape: TableShape, move: Transition, action: str) -> None:
        table = move.table
        keys = [f"wb_key{index}" for index in range(len(shape.identity))]
        row = labelled({NUMBER: cast(parameter(NUMBER), "bigint"), **{name: table.c[name] for name in move.columns}})
        row = row.where(*(table.c[name] == parameter(key) for name, key in zip(shape.identity, keys, strict=True)))
        insert = move.source.insert().from_select([NUMBER, *move.columns], row)
        for changes in batches(self._plan.changes(shape, action)):
            values = [
                {NUMBER: change.number, **dict(zip(keys, change.old.identity, strict=True))}
                for change in changes
                if change.old
            ]
            self._db.run_for_each(insert, values)

    def _changed_rows(self, shape: TableShape) -> Iterator[list[dict[str, Any]]]:
        """Yield lists of rows that set the same columns."""
        writable = shape.writable
        for changes in batches(self._plan.changes(shape, CHANGE)):
            alike = defaultdict(list)
            for change in changes:
                pair = RowPair(change.number, change.new, change.old, 0)
                if values := {name: self._new_value(shape, pair, name) for name in change.columns if name in writable}:
                    alike[change.columns].append({"wb_changed": change.number, **values})
            yield from alike.values()

    def _added_rows(self, shape: TableShape) -> Iterator[dict[str, Any]]:
        names = [name for name in shape.writable if name not in shape.defaulted]
        for change in self._plan.changes(shape, ADD):
            pair = self._plan.pair(change.number) if shape.numbered else RowPair(change.number, change.new, None, 0)
            yield {NUMBER: change.number, **{name: self._new_value(shape, pair, name) for name in names}}

    def _new_value(self, shape: TableShape, pair: RowPair, name: str) -> Any:
        assert pair.new
        if name in shape.numbered:
            return self._last_ids[shape.name, name] + pair.rank
        if link := shape.links.get(name):
            number = self._plan.referred_to("new", link, pair.new)
            if number is None:
                return None
            parent = self._plan.pair(number)
            if parent.old:
                return parent.old.values[link.target]
            return self._new_value(self._plan.shapes[link.table], parent, link.target)
        return sa.null() if name in pair.new.nulls else pair.new.values[name]
