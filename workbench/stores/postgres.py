"""PostgreSQL, through psycopg 3."""

import itertools
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa

from workbench.errors import WorkbenchError, without_passwords
from workbench.stores.database import Busy, Column, Database, Rejected, Trigger

# Messages of these SQLSTATE classes speak of connections, names and resources. Others may quote a payload.
_SAFE_CLASSES = ("08", "0A", "25", "28", "3D", "3F", "42", "53", "55", "57")
_REWRITER_LOCK = 0x7762_7265_7772  # an advisory lock's number: "wbrewr"
_INTEGERS = ("smallint", "integer", "bigint")
_GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END"
_TABLE_AND_PARTITIONS = "(SELECT to_regclass(:table) UNION SELECT relid FROM pg_partition_tree(to_regclass(:table)))"


def _verbatim(sql: str) -> str:
    """SQL from the server's catalog, in which a colon starts no parameter."""
    return sql.replace(":", "\\:")


class Postgres(Database):
    engine = "PostgreSQL"
    BYTES = "bytea"

    def __init__(self, location: str, writable: bool, snapshot: str | None, schema: str) -> None:
        self.schema = schema
        self._cursors = itertools.count()
        try:
            url = sa.make_url(location).set(drivername="postgresql+psycopg")
        except (ValueError, sa.exc.ArgumentError):
            url = None
        if url is None or "@" in (url.host or ""):
            raise WorkbenchError(
                f"{without_passwords(location)} is not a valid URL. Write postgresql://user@host:port/database, "
                "and percent-encode special characters in a password."
            )
        url = url.update_query_dict({"connect_timeout": "10", "application_name": "wb", **url.query})
        options: dict[str, Any] = {"poolclass": sa.NullPool, "isolation_level": "AUTOCOMMIT"}
        # Prepared statements would keep a plan that was made for an empty table.
        arguments = {"client_encoding": "utf8", "prepare_threshold": None}
        super().__init__(location, sa.create_engine(url, connect_args=arguments, use_native_hstore=False, **options))
        self.run(
            "SET row_security = off; "  # so that hidden rows are an error, not a short count
            "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 3; SET jit = off; "
            "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0"
        )
        if not writable:
            self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if snapshot:
            self.run(f"SET TRANSACTION SNAPSHOT '{snapshot}'")

    def _explain(self, error: Any) -> WorkbenchError:
        state = error.sqlstate
        if state is None and isinstance(error, psycopg.OperationalError):
            reason = str(error).splitlines()[0].rpartition("failed: ")[2]
            fix = "Check that the server runs, and the URL's host, port, user and database."
            return WorkbenchError(without_passwords(f"Cannot reach {self.shown}: {reason}. {fix}"))
        message = error.diag.message_primary if str(state).startswith(_SAFE_CLASSES) else type(error).__name__
        names = [name for name in (error.diag.constraint_name, error.diag.column_name) if name]
        if "row-level security" in message:
            message += ". Some events would be hidden: use the table's owner, or a role with BYPASSRLS"
        kind = Busy if state in ("55P03", "40P01") else Rejected if str(state)[:2] in ("22", "23") else WorkbenchError
        return kind(f"{self.shown}: {message} ({', '.join([f'SQLSTATE {state}', *names])}).")

    def _begin(self) -> None:
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")

    @contextmanager
    def moment(self) -> Iterator[None]:
        if self.driver.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            yield
            return
        with self.transaction():
            self.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        with self.moment(), self.driver.cursor(f"wb{next(self._cursors)}") as cursor:
            yield cursor

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        sql = f"COPY {self.table(table)} ({self.quoted(columns)}) FROM STDIN".replace("\\:", ":")
        with self.errors(), self.driver.cursor() as cursor, cursor.copy(sql) as copy:
            for row in rows:
                copy.write_row(row)

    def table(self, name: str) -> str:
        return ".".join(map(self.quote, (self.schema, name) if self.schema else name.split(".", 1)))

    def _about(self, table: str, sql: str, **parameters: Any) -> list[tuple[Any, ...]]:
        return self.all(sql, table=self.table(table).replace("\\:", ":"), **parameters)

    def beside(self, table: str, name: str) -> str:
        elsewhere = not self.schema and self._about(
            table,
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE c.oid = to_regclass(:table) AND nspname IS DISTINCT FROM current_schema()",
        )
        return f"{elsewhere[0][0]}.{name}" if elsewhere else name

    def tables(self) -> list[str]:
        found = self.all(
            "SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname || '.' END || c.relname "
            "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
            "WHERE c.relkind IN ('r', 'p', 'v') AND NOT c.relispartition AND has_schema_privilege(n.oid, 'USAGE') "
            "AND n.nspname !~ '^(pg_|information_schema|wb_scratch_)' ORDER BY 1"
        )
        return [name for (name,) in found]

    def columns(self, table: str) -> dict[str, Column]:
        found = self._about(
            table,
            "SELECT attname, format_type(atttypid, atttypmod), attgenerated <> '' FROM pg_attribute "
            "WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        )
        return {row[0]: Column(*row) for row in found}

    def indexes(self, table: str) -> list[tuple[tuple[str, ...], bool]]:
        found = self._about(
            table,
            "SELECT ARRAY(SELECT CAST(attname AS text) FROM unnest(indkey) WITH ORDINALITY k (number, place) "
            "LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE place <= indnkeyatts "
            "ORDER BY place), indisunique FROM pg_index WHERE indrelid = to_regclass(:table) AND indpred IS NULL "
            "ORDER BY NOT indisprimary, indexrelid",
        )
        return [(tuple(columns), unique) for columns, unique in found]

    def holds_whole_numbers(self, table: str, column: Column) -> bool:
        if column.type in _INTEGERS:
            return True
        numeric = self.one("SELECT typcategory = 'N' FROM pg_type WHERE oid = to_regtype(:type)", type=column.type)
        fractions = f"{self.table(table)} WHERE {self.quote(column.name)} <> CAST({self.quote(column.name)} AS bigint)"
        return bool(numeric) and not self.one(f"SELECT 1 FROM {fractions} LIMIT 1")

    def may_ignore_case(self, table: str) -> bool:
        query = (
            "SELECT 1 FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_collation c ON c.oid = attcollation "
            "WHERE attrelid = to_regclass(:table) AND (typname = 'citext' OR NOT collisdeterministic)"
        )
        return bool(self._about(table, query))

    def as_value(self, sql: str, column: Column) -> str:
        if column.type in (*_INTEGERS, "bytea", "double precision"):
            return sql
        if column.type == "oid":
            return f"lo_get({sql})"
        return f"CAST({sql} AS {'integer' if column.type == 'boolean' else 'text'})"

    def as_text(self, sql: str, column: Column) -> str:
        return f"encode({sql}, 'hex')" if column.type == "bytea" else f"CAST({sql} AS text)"

    def as_bytes(self, sql: str, column: Column) -> str:
        binary = column.type in ("bytea", "oid")
        return self.as_value(sql, column) if binary else f"convert_to(CAST({sql} AS text), 'UTF8')"

    def from_bytes(self, sql: str, column: Column, old: str) -> str:
        if column.type == "bytea":
            return sql
        text = f"convert_from({sql}, 'UTF8')"  # a cast to varchar(n) would cut it short without a word
        return f"CAST({text} AS {column.type})" if column.type in ("json", "jsonb") else text

    def same(self, left: str, right: str) -> str:
        return f"CAST({left} AS text) IS NOT DISTINCT FROM CAST({right} AS text)"

    def type_on_postgres(self, table: str, column: Column) -> str:
        built_in = [*_INTEGERS, "numeric", "real", "double", "boolean", "text", "character", "json", "jsonb", "uuid"]
        built_in += ["bytea", "date", "time", "timestamp", "interval", "xid", "xid8"]
        if re.split(r"[ (\[]", column.type)[0] in built_in:
            return column.type
        return "bytea" if column.type == "oid" else "text"

    def size(self, table: str) -> int:
        query = f"SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE oid IN {_TABLE_AND_PARTITIONS}"
        return int(self._about(table, query)[0][0] or 0)

    def triggers(self, table: str) -> list[Trigger]:
        triggers = self._about(
            table,
            "SELECT CAST(CAST(tgrelid AS regclass) AS text), tgname, 'TRIGGER', tgtype, tgenabled FROM pg_trigger "
            f"WHERE tgrelid IN {_TABLE_AND_PARTITIONS} AND NOT tgisinternal AND tgenabled IN ('O', 'A') UNION ALL "
            "SELECT CAST(CAST(ev_class AS regclass) AS text), rulename, 'RULE', "
            "CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 WHEN '4' THEN 8 ELSE 0 END, ev_enabled FROM pg_rewrite "
            "WHERE ev_class = to_regclass(:table) AND ev_enabled IN ('O', 'A')",
        )
        bits = {"INSERT": 4, "DELETE": 8, "UPDATE": 16}
        return [
            Trigger(
                name,
                frozenset(event for event, bit in bits.items() if type & bit),
                f"ALTER TABLE {_verbatim(owner)} DISABLE {what} {self.quote(name)}",
                "SET CONSTRAINTS ALL IMMEDIATE; "  # a table with deferred checks pending cannot be altered
                f"ALTER TABLE {_verbatim(owner)} ENABLE {'ALWAYS' * (enabled == 'A')} {what} {self.quote(name)}",
            )
            for owner, name, what, type, enabled in triggers
        ]

    def referrers(self, table: str) -> list[tuple[str, str]]:
        found = self._about(
            table,
            "SELECT nspname || '.' || relname, attname FROM pg_constraint "
            "JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace "
            "JOIN pg_attribute ON attrelid = confrelid AND attnum = ANY (confkey) "
            f"WHERE contype = 'f' AND confrelid IN {_TABLE_AND_PARTITIONS}",
        )
        return [(other, column) for other, column in found]

    def references(self, table: str) -> list[tuple[str, dict[str, str]]]:
        found = self._about(
            table,
            "SELECT nspname || '.' || relname, (SELECT json_object_agg(h.attname, t.attname) "
            "FROM unnest(conkey, confkey) k (here, there) "
            "JOIN pg_attribute h ON h.attrelid = conrelid AND h.attnum = here "
            "JOIN pg_attribute t ON t.attrelid = confrelid AND t.attnum = there) FROM pg_constraint "
            "JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace "
            "WHERE contype = 'f' AND conparentid = 0 AND conrelid = to_regclass(:table)",
        )
        return [(other, columns) for other, columns in found]

    def checks(self, table: str) -> list[tuple[str, str]]:
        """The name and the condition of each CHECK constraint."""
        query = "SELECT conname, pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE conrelid = to_regclass(:table)"
        return [(name, _verbatim(sql)) for name, sql in self._about(table, f"{query} AND contype = 'c'")]

    def missing_privileges(self, table: str, privileges: Iterable[str]) -> list[str]:
        tests = {"OWNER": "pg_has_role(relowner, 'USAGE')", "CREATE": "has_schema_privilege(relnamespace, 'CREATE')"}
        names = {"OWNER": f"ownership of {table}", "CREATE": f"CREATE on the schema of {table}"}
        missing = []
        for privilege in privileges:
            test = tests.get(privilege, f"has_table_privilege(oid, '{privilege}')")
            if not self._about(table, f"SELECT {test} FROM pg_class WHERE oid = to_regclass(:table)")[0][0]:
                missing.append(names.get(privilege, f"{privilege} on {table}"))
        return missing

    def lock_timeout(self, seconds: float) -> None:
        self.run(f"SET lock_timeout = {max(1, int(seconds * 1000))}")

    @contextmanager
    def only_rewriter(self) -> Iterator[None]:
        try:  # waits briefly, since the server takes a moment to notice that a run was killed
            self.run(f"SET LOCAL lock_timeout = 2000; SELECT pg_advisory_lock({_REWRITER_LOCK})")
        except Busy:
            raise WorkbenchError(f"Another wb is rewriting {self.shown}. Wait until it ends.") from None
        yield  # the lock ends with the connection

    def lock_out_writers(self, table: str) -> None:
        self.run(f"LOCK TABLE {self.table(table)} IN EXCLUSIVE MODE")

    def open_writers(self, table: str, wait: float) -> int:
        # Asking for a lock would wait for them too, but would hold up every later writer meanwhile.
        query = (
            "SELECT virtualtransaction FROM pg_locks WHERE mode IN ('RowExclusiveLock', 'ExclusiveLock') "
            "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
            f"AND relation IN {_TABLE_AND_PARTITIONS} AND pid IS DISTINCT FROM pg_backend_pid()"
        )
        deadline, writers = time.monotonic() + wait, set(self._about(table, query))
        while writers and time.monotonic() < deadline:
            time.sleep(0.05)
            writers &= set(self._about(table, query))
        return len(writers)

    def _counter(self, table: str, column: str) -> str | None:
        found = self._about(
            table,
            "SELECT coalesce(pg_get_serial_sequence(:table, attname), "
            "substring(pg_get_expr(adbin, adrelid) FROM 'nextval\\(''([^'']+)''')) "
            "FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum "
            "WHERE attrelid = to_regclass(:table) AND attname = :column",
            column=column,
        )
        return found[0][0] if found else None

    def advance_counter(self, table: str, column: str) -> None:
        counter = self._counter(table, column)
        last = self.one(f"SELECT CAST(max({self.quote(column)}) AS bigint) FROM {self.table(table)}")
        if counter and last is not None:
            behind = f"{_verbatim(counter)} WHERE last_value <= :last"
            self.run(f"SELECT setval(:counter, :last) FROM {behind}", counter=counter, last=last)

    def missing_for_counter(self, table: str, column: str) -> list[str]:
        counter, query = self._counter(table, column), "SELECT has_sequence_privilege(:counter, :privilege)"
        wanted = ("SELECT", "UPDATE") if counter else ()
        return [f"{it} on {counter}" for it in wanted if not self.one(query, counter=counter, privilege=it)]

    def can_read(self, table: str) -> bool:
        return not self.missing_privileges(table, ["SELECT"])

    def _grantees(self, table: str, condition: str) -> list[str]:
        grants = "pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))"
        query = f"SELECT DISTINCT {_GRANTEE} FROM {grants} WHERE oid = to_regclass(:table) AND {condition}"
        return [_verbatim(grantee) for (grantee,) in self._about(table, query)]

    def share(self, table: str, like: str) -> None:
        for grantee in self._grantees(like, "privilege_type = 'SELECT'"):
            self.run(f"GRANT SELECT ON {self.table(table)} TO {grantee}")

    def make_private(self, table: str) -> None:
        for grantee in self._grantees(table, "grantee <> relowner"):
            self.run(f"REVOKE ALL ON {self.table(table)} FROM {grantee}")

    def export_snapshot(self) -> str | None:
        return str(self.one("SELECT pg_export_snapshot()"))
