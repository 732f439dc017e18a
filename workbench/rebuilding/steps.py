"""What each row of a move does: its statement, and the unique values that it frees, takes and points at."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.rebuilding.images import NUMBER, Transition
from workbench.stores.sql import sa
from workbench.stores.sql.database import Database

_HAS_NUMBERS = re.compile(r"(tiny|small|medium|big)?int(eger)?\b|numeric|decimal|double|real|float")
_HAS_OTHER_SPARES = re.compile(r"\w*char|\w*text|uuid|date|timestamp")


class Claim(NamedTuple):
    """One row's dealing with one unique value."""

    role: str  # "frees" or "takes" it, or "leaves" or "points" at it through a foreign key
    value: bytes  # a digest, of the key too
    spare: str  # a column that may hold another value for a moment, so that others need not wait. May be empty


class RowWrite(NamedTuple):
    """The statement for one row."""

    number: int
    statement: str
    columns: list[str]  # that an update sets
    claims: list[Claim]


class _Key(NamedTuple):
    """A unique key, or a foreign key that points at one."""

    name: str  # of the unique key
    columns: list[str]
    roles: tuple[str, str]  # for the old value and for the new one
    spares: list[str]


def holds_numbers(type: str) -> bool:
    """Tell whether a column's type is one of numbers."""
    return bool(_HAS_NUMBERS.match(type))


def steps_of(db: Database, move: Transition, moves: list[Transition]) -> Iterator[RowWrite]:
    """Yield a step for each row in which the two images differ."""
    keys = list(_keys(db, move, moves))
    ignores_case = any(db.may_ignore_case(other.saved.name) for other in moves)
    names = sorted({name for key in keys for name in key.columns})
    for number, statement, columns, old, new in _rows(db, move, names):
        claims = []
        for key in keys:
            if statement == "UPDATE" and set(columns).isdisjoint(key.columns):
                continue
            spare = _spare_column(key, statement, columns)
            for role, row in zip(key.roles, (old, new), strict=True):
                if value := _digest(key, row, ignores_case):
                    claims.append(Claim(role, value, spare))
        yield RowWrite(number, statement, columns, claims)


def _spare_column(key: _Key, statement: str, updated: list[str]) -> str:
    """Choose the column that may hold another value for a moment. An update can only use one that it sets."""
    return next((name for name in key.spares if statement != "UPDATE" or name in updated), "")


def _rows(
    db: Database, move: Transition, names: list[str]
) -> Iterator[tuple[int, str, list[str], dict[str, Any], dict[str, Any]]]:
    """Yield each row's number, statement and changed columns, with its old and its new values of `names`."""
    source = move.source
    target = move.target
    old = [db.as_value(source.c[name]) for name in names]
    new = [db.as_value(target.c[name]) for name in names]
    for number, *values in db.each(sa.select(source.c[NUMBER], *old).where(_is_unpaired(move, source))):
        yield number, "DELETE", [], dict(zip(names, values, strict=True)), {}
    for number, *values in db.each(sa.select(target.c[NUMBER], *new).where(_is_unpaired(move, target))):
        yield number, "INSERT", [], {}, dict(zip(names, values, strict=True))

    all_columns = move.columns
    same = [db.same(source.c[name], target.c[name]) for name in all_columns]
    count = len(names)
    for number, *values in db.each(sa.select(source.c[NUMBER], *old, *new, *same).where(move.is_paired)):
        columns = [name for name, is_same in zip(all_columns, values[2 * count :], strict=True) if not is_same]
        if columns:
            before = dict(zip(names, values, strict=False))
            after = dict(zip(names, values[count:], strict=False))
            yield number, "UPDATE", columns, before, after


def _is_unpaired(move: Transition, image: "sa.Table") -> Any:
    return ~sa.exists().where(move.is_paired).correlate(image)


def _keys(db: Database, move: Transition, moves: list[Transition]) -> Iterator[_Key]:
    """Yield the table's unique keys, and then its foreign keys to tables that are written too."""
    table = move.saved.name
    stored = db.columns(table)
    references = db.references(table)
    pointing = {name for _, columns in references for name in columns}
    changeable = _changeable_columns(db, move)
    nullable = [name for name in changeable if stored[name].nullable]
    free = [name for name in changeable if name not in pointing and _has_spare_values(stored[name].type)]

    yield from _unique_keys(db, move, nullable + free)
    for parent, mapping in references:
        yield from _foreign_keys(db, move, moves, parent, mapping, nullable)


def _changeable_columns(db: Database, move: Transition) -> list[str]:
    """Leave out the columns in which another value would lose the row, or be passed on to other rows."""
    referred_to = (name for key in db.referrers(move.saved.name) for name in key.columns.values())
    fixed = {*move.saved.identity, *referred_to}
    return [name for name in move.columns if name not in fixed]


def _unique_keys(db: Database, move: Transition, spares: list[str]) -> Iterator[_Key]:
    table = move.saved.name
    for unique in db.unique_keys(table):
        if set(unique) <= set(move.columns):
            columns = sorted(unique)
            own_spares = [name for name in spares if name in unique]
            yield _Key(f"{table} {columns}", columns, ("frees", "takes"), own_spares)


def _foreign_keys(
    db: Database, move: Transition, moves: list[Transition], parent: str, mapping: dict[str, str], spares: list[str]
) -> Iterator[_Key]:
    """Yield one foreign key, under the name of the parent's unique key, if the parent is written too."""
    for other in moves:
        if db.same_table(parent, other.saved.name) and set(mapping) <= set(move.columns):
            columns = sorted(mapping, key=mapping.__getitem__)
            own_spares = [name for name in spares if name in mapping]
            yield _Key(f"{other.saved.name} {sorted(mapping.values())}", columns, ("leaves", "points"), own_spares)


def _has_spare_values(type: str) -> bool:
    return holds_numbers(type) or bool(_HAS_OTHER_SPARES.match(type))


def _digest(key: _Key, row: dict[str, Any], ignores_case: bool) -> bytes | None:
    values = [row.get(name) for name in key.columns]
    if any(value is None for value in values):  # it equals nothing, and points at nothing
        return None
    texts = [str(value).casefold().rstrip() if ignores_case else str(value) for value in values]
    return hashlib.blake2b(ascii((key.name, texts)).encode(), digest_size=16).digest()
