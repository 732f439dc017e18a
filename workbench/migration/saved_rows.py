"""Deleting and changing rows of heads, snapshots and checkpoints, with their originals saved for a rollback.

`wb_before_N_K` holds the originals of the K-th such table of migration N, whole, after three columns:
`wb_action` is "deleted", "upcast", "moved" or "made"; `wb_number` and `wb_state` are what a row that nobody has
touched holds once a rollback has moved it back.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from workbench.events import Row
from workbench.migration.dependants import Write
from workbench.migration.history import History, Record, drop_ours
from workbench.migration.snapshots import SnapshotChange
from workbench.migration.undo import labelled
from workbench.stores.layout import Pointer
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import Expression, bound, cast, constant, parameter, type_of

_UNDONE_BY = {"deleted": "INSERT", "upcast": "UPDATE", "moved": "UPDATE", "made": "DELETE"}


class PointerRows(NamedTuple):
    """Some rows of a pointer's table, by the values of some columns, and the parameters of what is done to them."""

    where: dict[str, Any]
    values: dict[str, Any]


def delete_rows(table: "sa.Table", conditions: list[Expression]) -> "sa.Delete":
    """The statement with which `SavedRows.run` deletes its targets."""
    return table.delete().where(*conditions)


def _null_columns(target: PointerRows) -> dict[str, bool]:
    return {name: value is None for name, value in target.where.items()}


def _parameters(target: PointerRows) -> dict[str, Any]:
    return target.values | {f"wb_key{index}": key for index, key in enumerate(target.where.values())}


def _snapshot_key(pointer: Pointer, snapshot: Row) -> dict[str, Any]:
    """Return the values that find a snapshot's row, by column."""
    key = {pointer.column: snapshot.sequence, **dict(zip(pointer.stream_id, snapshot.extra, strict=True))}
    if pointer.type:
        key[pointer.type] = snapshot.type
    return key


class SavedRows:
    """The rows of pointers' tables that one migration has deleted or changed. Call its methods in a transaction."""

    def __init__(self, store: Source, record: Record) -> None:
        self.store = store
        self.db = store.db
        self.record = record
        self.pointers = msgspec.convert(record.details.get("saved", []), list[tuple[str, Pointer]])

    def _name(self, index: int) -> str:
        return self.db.beside(self.store.layout.table, f"wb_before_{self.record.number}_{index}")

    def _columns(self, table: str) -> list[str]:
        return [name for name, column in self.db.columns(table).items() if not column.generated]

    def run(self, pointer: Pointer, statement: Any, targets: Iterable[PointerRows]) -> int:
        """Run `statement(table, conditions)` for each target, and return how many rows it changed in all."""
        table = self.db.table(pointer.table)
        changed = 0
        for nulls, group in groupby(targets, _null_columns):  # a null needs another statement, with IS NULL
            conditions = self.store.owned(table, pointer)
            for index, (name, is_null) in enumerate(nulls.items()):
                key = self.db.as_value(table.c[name]) if type_of(table.c[name]) == "boolean" else table.c[name]
                conditions.append(key.is_(None) if is_null else key == parameter(f"wb_key{index}"))
            values = [_parameters(target) for target in group]
            changed += self.db.run_for_each(statement(table, conditions), values)
        return changed

    def save(self, role: str, pointer: Pointer, action: str, targets: list[PointerRows]) -> None:
        """Save the originals of rows. Each target needs the values `wb_number`, and for an upcast `wb_state`."""
        db = self.db
        columns = self._columns(pointer.table)

        def rows(table: "sa.Table", conditions: list[Expression]) -> "sa.Select[Any]":
            written = db.as_bytes(self._state(table, pointer)) if action == "upcast" else sa.null()
            ours = {"wb_action": cast(constant(action), "text"), "wb_number": cast(parameter("wb_number"), "bigint")}
            ours["wb_state"] = cast(written, db.bytes_type)
            return labelled(ours | {name: table.c[name] for name in columns}).where(*conditions)

        if not targets:
            return
        if (role, pointer) not in self.pointers:
            name = self._name(len(self.pointers))
            db.create_as(name, rows(db.table(pointer.table), [sa.false()]))
            db.hand_over(name, like=pointer.table)
            self.pointers.append((role, pointer))
            History(self.store).update(self.record, self.record.state, saved=msgspec.to_builtins(self.pointers))
        saved = db.table(self._name(self.pointers.index((role, pointer))))
        self.run(pointer, lambda *found: saved.insert().from_select(saved.c.keys(), rows(*found)), targets)

    def _state(self, table: "sa.Table", pointer: Pointer) -> Expression:
        old = table.c[pointer.state or ""]
        return sa.type_coerce(self.db.from_bytes(cast(parameter("wb_state"), self.db.bytes_type), old), old.type)

    def change_snapshots(self, changes: Iterable[SnapshotChange]) -> None:
        """Upcast or delete snapshots. One that the application has replaced meanwhile stays as it is."""
        for pointer, group in groupby(changes, lambda change: change.pointer):
            deleted = []
            upcast = []
            for _, old, new in group:
                where = _snapshot_key(pointer, old)
                values = {"wb_number": old.sequence, "wb_old": old.data}
                if new:
                    upcast.append(PointerRows(where, values | {"wb_state": new.data, "wb_type": new.type}))
                else:
                    deleted.append(PointerRows(where, values))

            self.save("snapshots", pointer, "deleted", deleted)
            self.run(pointer, delete_rows, deleted)
            self.save("snapshots", pointer, "upcast", upcast)
            self.run(pointer, partial(self._upcast, pointer), upcast)

    def delete_snapshots(self, changes: Iterable[SnapshotChange]) -> None:
        """Delete snapshots for good."""
        for pointer, group in groupby(changes, lambda change: change.pointer):
            targets = [PointerRows(_snapshot_key(pointer, change.old), {}) for change in group]
            self.run(pointer, delete_rows, targets)

    def make_head(self, pointer: Pointer, like: str, key: tuple[Any, ...], number: int) -> None:
        """Give a new stream a head like another stream's. A value that must be unique is left to the database."""
        db = self.db
        table = db.table(pointer.table)
        own = dict(zip(pointer.stream_id, key, strict=False))
        unique = {
            name
            for other_key in db.unique_keys(pointer.table)
            if own.keys().isdisjoint(other_key)
            for name in other_key
        }
        values: dict[str, Any] = {name: table.c[name] for name in self._columns(pointer.table) if name not in unique}
        for name, value in (own | {pointer.column: number}).items():
            as_it_is = isinstance(value, bytes) or not db.typed_columns
            values[name] = bound(value) if as_it_is else cast(bound(str(value)), type_of(table.c[name]))
        rows = labelled(values).where(
            self.store.stream_id(table, pointer) == bound(like), *self.store.owned(table, pointer)
        )
        db.run(db.insertion(table, rows.limit(1)))
        self.save("heads", pointer, "made", [PointerRows(own | {pointer.column: number}, {"wb_number": number})])

    def remove_made_heads(self) -> Counter[str]:
        """Delete the heads that were made for new streams, unless those have had events of their own since."""
        counts = Counter[str]()
        for _, pointer, table, saved in self._tables_of("heads"):
            same = [table.c[name] == saved.c[name] for name in (*pointer.stream_id, pointer.column)]
            made = sa.exists().where(saved.c.wb_action == "made", *same).correlate(table)
            counts["heads_discarded"] += self.db.run(table.delete().where(made))
        return +counts

    def _tables_of(self, *roles: str) -> Iterator[tuple[str, Pointer, "sa.Table", "sa.Table"]]:
        """Yield each pointer of these roles whose table is still there, with that table and the one of originals."""
        for index, (role, pointer) in enumerate(self.pointers):
            if role in roles and self.db.columns(pointer.table):
                yield role, pointer, self.db.table(pointer.table), self.db.table(self._name(index))

    def _upcast(self, pointer: Pointer, table: "sa.Table", conditions: list[Expression]) -> "sa.Update":
        new: dict[Any, Any] = {pointer.state: self._state(table, pointer)}
        if pointer.type:
            new[pointer.type] = parameter("wb_type")
        untouched = self.db.as_bytes(table.c[pointer.state or ""]) == cast(parameter("wb_old"), self.db.bytes_type)
        return table.update().prefix_with(self.db.on_conflict).values(new).where(*conditions, untouched)

    def restore(self, *roles: str) -> Counter[str]:
        """Put back what is saved of these roles' tables. What the application has changed or erased since stays so."""
        counts = Counter[str]()
        for role, pointer, table, saved in self._tables_of(*roles):
            columns = [name for name in self._columns(pointer.table) if name in saved.c]
            self._revert(pointer, table, saved, "moved", [pointer.column])
            counts[f"{role}_restored"] += self._put_back(role, pointer, table, saved, columns)
            if pointer.state:
                changed = [pointer.state, *filter(None, [pointer.type])]
                counts[f"{role}_restored"] += self._revert(pointer, table, saved, "upcast", changed)
        return +counts

    def writes(self) -> Iterator[Write]:
        """Say what `restore` and `remove_made_heads` would do to each table."""
        for index, (_, pointer) in enumerate(self.pointers):
            if self.db.columns(pointer.table):
                actions = self.db.all(sa.select(self.db.table(self._name(index)).c.wb_action).distinct())
                yield Write.to_pointer(pointer, (_UNDONE_BY[action] for (action,) in actions))

    def _revert(self, pointer: Pointer, table: "sa.Table", saved: "sa.Table", action: str, changed: list[str]) -> int:
        """Give the `changed` columns their saved values, in the rows that are still as the migration left them."""
        db = self.db
        key = pointer.stream_id
        untouched = [saved.c.wb_action == action, cast(table.c[pointer.column], "bigint") == saved.c.wb_number]
        untouched += [table.c[name] == saved.c[name] for name in key]
        if action == "upcast":
            untouched.append(db.as_bytes(table.c[changed[0]]) == saved.c.wb_state)
        else:  # only the other columns tell one reader's checkpoint from another's
            others = [name for name in self._columns(pointer.table) if name in saved.c and name not in (*key, *changed)]
            untouched += [db.same(table.c[name], saved.c[name]) for name in others]
        return db.run(table.update().values({name: saved.c[name] for name in changed}).where(*untouched))

    def _put_back(self, role: str, pointer: Pointer, table: "sa.Table", saved: "sa.Table", columns: list[str]) -> int:
        """Insert the deleted rows again, unless another row has taken their key, or their stream is gone."""
        db = self.db
        store = self.store
        wanted = [saved.c.wb_action == "deleted"]
        for key in db.unique_keys(pointer.table):
            if set(key) <= set(columns):
                wanted.append(~sa.exists().where(*(table.c[name] == saved.c[name] for name in key)).correlate(saved))
        if pointer.stream_id and role != "heads":  # a head comes back before its events do
            wanted.append(store.stream_id(saved, pointer).in_(sa.select(store.stream_id(store.table))))
        return db.run(db.insertion(table, labelled({name: saved.c[name] for name in columns}).where(*wanted)))

    def snapshot_tables(self) -> Iterator[Pointer]:
        """Yield a pointer to each table of saved snapshots."""
        for index, (role, pointer) in enumerate(self.pointers):
            if role == "snapshots" and self.db.columns(self._name(index)):
                yield Pointer(self._name(index), pointer.column, pointer.stream_id, pointer.state, pointer.type)

    def drop(self) -> None:
        """Drop the tables of originals."""
        for index in range(len(self.pointers)):
            drop_ours(self.db, self._name(index))
