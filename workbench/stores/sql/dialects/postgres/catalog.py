"""What PostgreSQL's catalog says of a table."""

import itertools
import re
from collections.abc import Iterable

from workbench.stores.sql.dialect import Column, ForeignKey, Publication, Relation, Trigger
from workbench.stores.sql.dialects.postgres.connection import (
    CHECK_DEFERRED,
    IS_ENFORCED,
    TABLE,
    TABLE_AND_CHILDREN,
    PostgresConnection,
    quote,
)
from workbench.stores.sql.expressions import cast

INTEGERS = ("smallint", "integer", "bigint")
_TRIGGER_BITS = {"INSERT": 4, "DELETE": 8, "UPDATE": 16}
_KEY_COLUMNS = (  # of a foreign key in pg_constraint
    "(SELECT json_object_agg(h.attname, t.attname) FROM unnest(conkey, confkey) k (here, there) "
    "JOIN pg_attribute h ON h.attrelid = conrelid AND h.attnum = here "
    "JOIN pg_attribute t ON t.attrelid = confrelid AND t.attnum = there)"
)
_SET_FOR_THE_ROLE = ("user", "database user", "client")  # sources in pg_settings
_NOT_PUBLISHED = ("55000", "42P10")  # SQLSTATEs
_REMEDIES = {  # by words of the server's reason
    "WHERE expression": "Take the row filter out of the publication.",
    "Column list": "Take the column list out of the publication.",
    "generated columns": (
        "Identify rows by a primary key, with REPLICA IDENTITY DEFAULT. If the columns are stored, "
        "`publish_generated_columns = stored` on the publication works too."
    ),
    "not have a replica identity": "Set REPLICA IDENTITY FULL, or DEFAULT with a primary key that is not DEFERRABLE.",
}
_KINDS = {"v": "view", "m": "materialized view", "f": "foreign table", "p": "partitioned table", "r": "table"}


class PostgresCatalog(PostgresConnection):
    """The part of the dialect that describes tables."""

    def same_table(self, one: str, other: str) -> bool:
        return bool(self.about(one, f"SELECT {TABLE} = to_regclass(%(other)s)", other=self.quoted(other))[0][0])

    def beside(self, table: str, name: str) -> str:
        # Always with the schema, or the search path could lead to another store's table of that name.
        query = f"SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = {TABLE}"
        if self.schema:
            return name
        schema = self.one(query, table=self.quoted(table)) or self.split_name(table)[0]
        return f"{schema}.{name}" if schema and "." not in schema else name

    def tables_beside(self, table: str) -> list[str]:
        prefix = self.beside(table, "")
        schema = self.schema or prefix.removesuffix(".")
        query = (
            "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE relkind IN ('r', 'p', 'v') AND nspname = coalesce(nullif(%(schema)s, ''), current_schema())"
        )
        return [prefix + name for (name,) in self.all(query, schema=schema)]

    def tables(self) -> list[str]:
        found = self.all(
            "SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname || '.' END || c.relname "
            "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
            "WHERE c.relkind IN ('r', 'p', 'v', 'f', 'm') AND NOT c.relispartition "
            "AND has_schema_privilege(n.oid, 'USAGE') "
            "AND n.nspname !~ '^(pg_|information_schema|wb_scratch_)' ORDER BY 1"
        )
        return [name for (name,) in found]

    def relation(self, table: str) -> Relation:
        query = f"SELECT relkind, coalesce(pg_get_partkeydef(oid), '') FROM pg_class WHERE oid IN {TABLE_AND_CHILDREN}"
        found = self.about(table, query)
        kinds = [kind for kind, _ in found]
        kind = next((_KINDS[code] for code in _KINDS if code in kinds), "relation")
        inherits = kind == "table" and len(kinds) > 1
        return Relation("inherited table" if inherits else kind, " ".join(key for _, key in found).strip())

    def publications(self, table: str) -> list[Publication]:
        by_schema = (
            "OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = "
            f"(SELECT relnamespace FROM pg_class WHERE oid = {TABLE}))"
        ) * (self.driver.info.server_version >= 150_000)
        consumed = (  # a consumer's slot may be on a standby, or on this standby's primary
            "pg_is_in_recovery() OR EXISTS (SELECT FROM pg_replication_slots "
            "WHERE database = current_database() OR database IS NULL)"
        )
        unpublished = (  # from version 18 on, a generated column is a part of a full identity
            "to_jsonb(p) ? 'pubgencols' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid "
            "AND attgenerated <> '' AND CAST(attgenerated AS text) <> to_jsonb(p) ->> 'pubgencols')"
        )
        listed = "to_jsonb(t) -> 'attnames'"  # from version 15 on
        unlisted = f"SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT {listed} ? attname AND attnum > 0"
        identified = (
            f"SELECT bool_and(CASE relreplident WHEN 'f' THEN NOT ({unpublished}) "
            f"AND NOT EXISTS ({unlisted} AND NOT attisdropped AND attgenerated = '') "
            "ELSE to_jsonb(t) ->> 'rowfilter' IS NULL AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid "
            "AND indimmediate AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END "
            f"AND NOT EXISTS ({unlisted} AND attnum = ANY (indkey))) END) "
            f"FROM pg_class c WHERE relkind = 'r' AND oid IN {TABLE_AND_CHILDREN}"
        )
        found = self.about(
            table,
            f"SELECT DISTINCT pubname, pubinsert, pubupdate, pubdelete, ({identified}), "
            f"(puballtables {by_schema}) AND ({consumed}) "
            "FROM pg_publication p JOIN pg_publication_tables t USING (pubname) WHERE (schemaname, tablename) IN "
            "(SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE c.oid IN {TABLE_AND_CHILDREN} OR c.oid = pg_partition_root({TABLE}))",
        )
        statements = ("INSERT", "UPDATE", "DELETE")
        return [Publication(row[0], frozenset(itertools.compress(statements, row[1:])), *row[4:]) for row in found]

    def why_not_published(self, table: str, statement: str) -> str | None:
        if self.about(table, f"SELECT 1 FROM pg_rewrite WHERE ev_class = {TABLE}"):
            return None  # the server would plan the rule's statement instead
        sql = f"DELETE FROM {self.quoted(table)}"
        if statement == "UPDATE":
            sql = f"UPDATE {self.quoted(table)} SET {quote(next(iter(self.columns(table))))} = DEFAULT"
        error = self.refusal_of(sql)
        if error is None:
            return ""
        if error.sqlstate not in _NOT_PUBLISHED:
            return None
        reason = f"{error.diag.message_primary}. {error.diag.message_detail or ''}".strip()
        remedies = [remedy for words, remedy in _REMEDIES.items() if words in reason]
        return " ".join([reason, *remedies])

    def unchecked_constraints(self, table: str) -> list[str]:
        found = self.about(
            table,
            f"SELECT DISTINCT conname FROM pg_constraint WHERE NOT convalidated AND {IS_ENFORCED} "
            f"AND (conrelid IN {TABLE_AND_CHILDREN} "
            f"OR contypid > 0 AND contypid IN (SELECT atttypid FROM pg_attribute WHERE attrelid = {TABLE}))",
        )
        return sorted(name for (name,) in found)

    def counter(self, table: str, column: str) -> str | None:
        found = self.about(
            table,
            "SELECT coalesce(pg_get_serial_sequence(%(table)s, attname), "
            "substring(pg_get_expr(adbin, adrelid) FROM 'nextval\\(''([^'']+)''')) "
            "FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum "
            f"WHERE attrelid = {TABLE} AND attname = %(column)s",
            column=column,
        )
        return found[0][0] if found else None

    def last_drawn(self, table: str, column: str) -> int:
        query = "SELECT pg_sequence_last_value(CAST(%(counter)s AS regclass))"
        return int(self.one(query, counter=self.counter(table, column)) or 0)

    def free_counters(self) -> list[str]:
        found = self.all(
            "SELECT CAST(CAST(oid AS regclass) AS text) FROM pg_class c WHERE relkind = 'S' AND relpersistence <> 't' "
            "AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype IN ('i', 'e') "
            "OR refobjid = c.oid AND classid = CAST('pg_attrdef' AS regclass)) ORDER BY 1"
        )
        return [name for (name,) in found]

    def columns(self, table: str) -> dict[str, Column]:
        based_on = (
            "WITH RECURSIVE t (id, size, depth) AS (SELECT atttypid, atttypmod, 0 UNION SELECT typbasetype, typtypmod, "
            "depth + 1 FROM pg_type JOIN t ON oid = id WHERE typtype = 'd') "
            "SELECT format_type(id, size) FROM t ORDER BY depth DESC LIMIT 1"
        )
        found = self.about(
            table,
            f"SELECT attname, ({based_on}), attgenerated <> '', NOT attnotnull FROM pg_attribute "
            f"WHERE attrelid = {TABLE} AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        )
        return {row[0]: Column(*row) for row in found}

    def indexes(self, table: str) -> list[tuple[tuple[str, ...], bool]]:
        found = self.about(
            table,
            "SELECT ARRAY(SELECT CAST(attname AS text) FROM unnest(indkey) WITH ORDINALITY k (number, place) "
            "LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE place <= indnkeyatts "
            f"ORDER BY place), indisunique FROM pg_index WHERE indrelid = {TABLE} AND indpred IS NULL "
            "ORDER BY NOT indisprimary, indexrelid",
        )
        return [(tuple(columns), unique) for columns, unique in found]

    def triggers(self, table: str) -> list[Trigger]:
        triggers = (
            "SELECT CAST(CAST(tgrelid AS regclass) AS text), tgname, 'TRIGGER', tgtype, tgenabled, "
            "pg_get_triggerdef(t.oid) || ' ' || prosrc, "
            "ARRAY(SELECT CAST(attname AS text) FROM pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr)) "
            "FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid "
            f"WHERE tgrelid IN {TABLE_AND_CHILDREN} AND NOT tgisinternal AND tgenabled IN ('O', 'A')"
        )
        rules = (
            "SELECT CAST(CAST(ev_class AS regclass) AS text), rulename, 'RULE', "
            "CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 WHEN '4' THEN 8 ELSE 0 END, ev_enabled, "
            f"pg_get_ruledef(oid), '{{}}' FROM pg_rewrite WHERE ev_class = {TABLE} AND ev_enabled IN ('O', 'A')"
        )
        found = []
        for owner, name, what, type, enabled, source, columns in self.about(table, f"{triggers} UNION ALL {rules}"):
            events = frozenset(event for event, bit in _TRIGGER_BITS.items() if type & bit)
            enable = "ENABLE ALWAYS" if enabled == "A" else "ENABLE"
            suspend = f"ALTER TABLE ONLY {owner} DISABLE {what} {quote(name)}"
            resume = f"{CHECK_DEFERRED}; ALTER TABLE ONLY {owner} {enable} {what} {quote(name)}"
            found.append(Trigger(name, events, f"{CHECK_DEFERRED}; {suspend}", resume, source, frozenset(columns)))
        return found

    def referrers(self, table: str) -> list[ForeignKey]:
        query = (
            f"SELECT nspname || '.' || relname, {_KEY_COLUMNS}, conname, pg_get_constraintdef(f.oid), "
            "quote_nullable(obj_description(f.oid, 'pg_constraint')) FROM pg_constraint f "
            "JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE contype = 'f' AND conparentid = 0 AND confrelid IN {TABLE_AND_CHILDREN}"
        )
        found = []
        for other, columns, name, definition, comment in self.about(table, query):
            # Only a superuser can switch a key off. Adding it again has the server check every row.
            alter = f"{CHECK_DEFERRED}; ALTER TABLE {self.quoted(other)}"
            suspend = f"{alter} DROP CONSTRAINT {quote(name)}"
            resume = f"{alter} ADD CONSTRAINT {quote(name)} {definition}; "
            resume += f"COMMENT ON CONSTRAINT {quote(name)} ON {self.quoted(other)} IS {comment}"
            found.append(ForeignKey(other, columns, suspend, resume))
        return found

    def has_computed_unique_index(self, table: str) -> bool:
        query = (
            f"SELECT 1 FROM pg_index WHERE indrelid IN {TABLE_AND_CHILDREN} AND (indisexclusion OR indisunique "
            "AND (indpred IS NOT NULL OR indexprs IS NOT NULL OR indrelid <> "
            f"{TABLE} AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid)))"
        )
        return bool(self.about(table, query))

    def references(self, table: str) -> list[tuple[str, dict[str, str]]]:
        return self.about(
            table,
            f"SELECT nspname || '.' || relname, {_KEY_COLUMNS} FROM pg_constraint "
            "JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE contype = 'f' AND conparentid = 0 AND conrelid = {TABLE} AND {IS_ENFORCED}",
        )

    def holds_whole_numbers(self, table: str, column: Column) -> bool:
        if column.type in INTEGERS:
            return True
        numeric = self.one("SELECT typcategory = 'N' FROM pg_type WHERE oid = to_regtype(%(type)s)", type=column.type)
        rows = self.table(table)
        return bool(numeric) and not self.any(rows, rows.c[column.name] != cast(rows.c[column.name], "bigint"))

    def may_ignore_case(self, table: str) -> bool:
        query = (
            "SELECT 1 FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_collation c ON c.oid = attcollation "
            f"WHERE attrelid = {TABLE} AND (typname = 'citext' OR NOT collisdeterministic)"
        )
        return bool(self.about(table, query))

    def portable_type(self, table: str, column: Column) -> str:
        built_in = [*INTEGERS, "numeric", "real", "double", "boolean", "text", "character", "json", "jsonb", "uuid"]
        built_in += ["bytea", "date", "time", "timestamp", "interval", "xid", "xid8"]
        if re.split(r"[ (\[]", column.type)[0] in built_in:
            return column.type
        return "bytea" if column.type == "oid" else "text"

    def size(self, table: str) -> int:
        query = f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE oid IN {TABLE_AND_CHILDREN}"
        return int(self.about(table, query)[0][0] or 0)

    def missing_privileges(self, table: str, privileges: Iterable[str]) -> list[str]:
        tests = {"OWNER": "pg_has_role(relowner, 'USAGE')", "CREATE": "has_schema_privilege(relnamespace, 'CREATE')"}
        names = {"OWNER": f"ownership of {table}", "CREATE": f"CREATE on the schema of {table}"}
        missing = []
        for privilege in privileges:
            test = tests.get(privilege, f"has_table_privilege(oid, '{privilege}')")
            if not self.about(table, f"SELECT {test} FROM pg_class WHERE oid = {TABLE}")[0][0]:
                missing.append(names.get(privilege, f"{privilege} on {table}"))
            if privilege == "CREATE" and self._read_only_default() in _SET_FOR_THE_ROLE:
                missing.append("default_transaction_read_only = off")
        return missing

    def why_read_only(self) -> str | None:
        if self.one("SELECT pg_is_in_recovery()"):
            return "it is a standby"
        if self._read_only_default() not in (None, *_SET_FOR_THE_ROLE):
            return "default_transaction_read_only is on"
        return None

    def _read_only_default(self) -> str | None:
        """Return where it was set that transactions only read, if it was."""
        found = self.all(
            "SELECT source FROM pg_settings WHERE name = 'default_transaction_read_only' AND setting = 'on'"
        )
        return found[0][0] if found else None
