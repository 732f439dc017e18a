"""Temporary copies of a table with its real definition, on which the server can judge a plan."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from workbench.stores.sql import sa
from workbench.stores.sql.database import Query
from workbench.stores.sql.dialects.postgres.connection import (
    IS_ENFORCED,
    TABLE,
    TABLE_AND_CHILDREN,
    PostgresConnection,
    quote,
)
from workbench.stores.sql.expressions import Expression

_FULL_NAME = "CAST(CAST(relnamespace AS regnamespace) AS text) || '.' || quote_ident(relname)"
_RELATIONS = f"""
    SELECT c.oid, {_FULL_NAME}, pg_get_partkeydef(c.oid), pg_get_expr(relpartbound, c.oid),
        ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN {TABLE_AND_CHILDREN}),
        (SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
        ARRAY(SELECT quote_ident(conname) || ' CHECK (' || pg_get_expr(conbin, conrelid) || ')'
            FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c' AND {IS_ENFORCED}
            UNION SELECT 'wb_bounds CHECK (' || bounds || ')'
            FROM pg_get_partition_constraintdef(c.oid) bounds WHERE bounds <> '' AND c.oid = {TABLE}),
        ARRAY(SELECT ARRAY[quote_ident(conname), quote_ident(attname)] FROM pg_constraint
            JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
            WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated)
    FROM pg_class c WHERE c.oid IN {TABLE_AND_CHILDREN} ORDER BY c.oid <> {TABLE}
"""
# A partition gets a copy of each of its parent's triggers for rows by itself.
_TRIGGERS = f"""
    SELECT tgrelid, tgname, pg_get_triggerdef(t.oid), ' ON ' FROM pg_trigger t
        WHERE tgrelid IN {TABLE_AND_CHILDREN} AND NOT tgisinternal
        AND coalesce(to_jsonb(t) ->> 'tgparentid', '0') = '0'
    UNION ALL SELECT ev_class, rulename, pg_get_ruledef(oid), ' TO ' FROM pg_rewrite WHERE ev_class = {TABLE}
"""


class _Relation(NamedTuple):
    """A table, or one of its partitions or children."""

    oid: int
    name: str
    partition_key: str | None
    bounds: str | None
    parents: list[int]
    columns: str
    checks: list[str]
    new_not_nulls: list[list[str]]  # the name and the column of each NOT NULL that is NOT VALID


def copying(
    db: PostgresConnection, table: str, pieces: list[list[Expression]], triggers: Collection[str]
) -> Iterator[str | Query]:
    """Yield the statements that copy some rows of a table, with its partitions or children and the named triggers."""
    relations = [_Relation(*row) for row in db.about(table, _RELATIONS)]
    root = relations[0]
    copies = {relation.oid: f"pg_temp.wb_part_{relation.oid}" for relation in relations}
    copies[root.oid] = f"pg_temp.{quote(table)}"

    for relation in relations:
        yield from _creating(relation, copies[relation.oid])
    for relation in relations:
        yield from _linking(relation, copies)
    for relation in relations:
        if not (relation.bounds and relation.parents):  # a partition is filled through its parent
            yield from _filling(db, relation, copies[relation.oid], pieces if relation is root else [[]])
    for relation in relations:  # only now, since old rows may break the checks
        yield from _adding_checks(relation, copies[relation.oid])

    names = {relation.oid: relation.name for relation in relations}
    for oid, name, definition, word in db.about(table, _TRIGGERS):
        if name in triggers:
            yield definition.replace(word + names[oid], word + copies[oid], 1)
    yield f"ANALYZE {copies[root.oid]}"


def _creating(relation: _Relation, copy: str) -> Iterator[str]:
    # No defaults, which would share the real counter.
    create = f"CREATE TABLE {copy} (LIKE {relation.name} INCLUDING GENERATED INCLUDING INDEXES)"
    yield f"{create} PARTITION BY {relation.partition_key}" if relation.partition_key else create
    for _, column in relation.new_not_nulls:  # LIKE would hold old rows to it as well, so it becomes a check
        yield f"ALTER TABLE {copy} ALTER {column} DROP NOT NULL"


def _adding_checks(relation: _Relation, copy: str) -> Iterator[str]:
    if relation.partition_key:
        return
    not_nulls = [f"{name} CHECK ({column} IS NOT NULL)" for name, column in relation.new_not_nulls]
    for check in (*relation.checks, *not_nulls):
        yield f"ALTER TABLE {copy} ADD CONSTRAINT {check} NO INHERIT NOT VALID"


def _linking(relation: _Relation, copies: dict[int, str]) -> Iterator[str]:
    for parent in relation.parents:
        if relation.bounds:
            yield f"ALTER TABLE {copies[parent]} ATTACH PARTITION {copies[relation.oid]} {relation.bounds}"
        else:
            yield f"ALTER TABLE {copies[relation.oid]} INHERIT {copies[parent]}"


def _filling(db: PostgresConnection, relation: _Relation, copy: str, pieces: list[list[Expression]]) -> Iterator[Query]:
    real = relation.name if relation.partition_key else f"ONLY {relation.name}"
    insert = f"INSERT INTO {copy} ({relation.columns}) SELECT {relation.columns} FROM {real}".replace("%", "%%")
    for conditions in pieces:
        where = db.compile(sa.and_(sa.true(), *conditions))
        yield where._replace(sql=f"{insert} WHERE {where.sql}")
