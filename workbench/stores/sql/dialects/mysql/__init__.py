"""MySQL and MariaDB, through PyMySQL: the catalog, expressions and rewriting. `connection.py` runs the statements."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.stores.sql import sa
from workbench.stores.sql.database import Busy, Database, Query, Statement, not_copied
from workbench.stores.sql.dialect import REWRITING, Column, ForeignKey, Pieces, Relation, Trigger
from workbench.stores.sql.dialects.mysql.connection import OUR_ROW_ID, MysqlConnection, quote
from workbench.stores.sql.expressions import Expression, cast, constant, json_path, type_of

_INTEGER = re.compile(r"(tiny|small|medium|big)?int(eger)?\b")
_BINARY = re.compile(r"(tiny|medium|long)?blob|(var)?binary|geometry|point|vector")
_OF_SOME_PRECISION = re.compile(r"datetime|timestamp|decimal")  # whose text changes with that, unlike their value
_TEXT_BYTES = {"tinytext": 255, "text": 65_535, "mediumtext": 16_777_215}
_AUTO_INCREMENT = "AUTO_INCREMENT"
_HERE = "table_schema = %(schema)s AND table_name = %(table)s"
# What creating, filling and dropping the undo tables takes.
_FOR_OUR_TABLES = ("CREATE", "DROP", "INDEX", "SELECT", "INSERT", "UPDATE", "DELETE", "CREATE TEMPORARY TABLES")


class Mysql(MysqlConnection):
    """A MySQL or MariaDB database. A text column's type ends in its collation."""

    bytes_type = "longblob"
    position_type = "bigint AUTO_INCREMENT"
    counter_of_each_table = _AUTO_INCREMENT
    defines_in_transactions = False
    tries_triggers = False  # a temporary table can have none

    def compile(self, statement: Any) -> Query:
        if isinstance(statement, sa.Update):
            statement = self._keeping_timestamps(statement)
        query = super().compile(statement)
        if not self.is_mariadb:
            return query
        if found := re.match(r"(?s)DELETE FROM (\S+) WHERE .* IN \(SELECT", query.sql):
            # Only in this form does MariaDB join, instead of running the subquery for each row.
            return query._replace(sql=query.sql.replace("DELETE", f"DELETE {found[1]}", 1))
        return query

    def _keeping_timestamps(self, update: Any) -> Any:
        """Set each column with ON UPDATE to itself, or the server would set it to now."""
        quoted = self._format(update.table).replace("%%", "%")
        described = self._for_catalog._if_it_exists(f"SHOW COLUMNS FROM {quoted}") or ()
        timestamps = {name for name, *_, extra in described if "on update" in extra.lower()}
        timestamps -= {getattr(column, "name", column) for column in update._values or ()}
        if not timestamps:
            return update
        return update.values({column: column for column in update.table.c if column.name in timestamps})

    def run(self, statement: Statement, /, **values: Any) -> int:
        is_renumbering = self._is_exclusive and isinstance(statement, sa.Delete)
        if not (is_renumbering and self.hides_foreign_keys and self.one("SELECT @@foreign_key_checks")):
            return super().run(statement, **values)
        # Such a key may still forbid the deletion, but must not pass it on: most rows are about to come back.
        super().run("SAVEPOINT wb")
        super().run(statement, **values)
        super().run("ROLLBACK TO SAVEPOINT wb")
        super().run("SET foreign_key_checks = 0")
        try:
            return super().run(statement, **values)
        finally:
            super().run("SET foreign_key_checks = 1")

    # The catalog

    @cached_property
    def hides_foreign_keys(self) -> bool:  # type: ignore[override]
        sees_all = re.compile(r"GRANT .*\b(ALL PRIVILEGES|SELECT|REFERENCES)\b.* ON \*\.\* ").match
        return not (self.schema or self._only_temporary or any(sees_all(grant) for (grant,) in self.all("SHOW GRANTS")))

    @property
    def _for_catalog(self) -> "Mysql":
        """The connection on which to read the catalog.

        A transaction that read it would keep a lock on a table's name, even if the table is yet to be created. On MySQL
        it would also take a snapshot, and could then not use the tables that are created after that.
        """
        is_writing = self._in_transaction and self.writable and not self._only_temporary
        return self._second if is_writing else self

    def _about(self, table: str, sql: str) -> list[tuple[Any, ...]]:
        schema, name = self._place(table)
        return self._for_catalog.all(sql, schema=schema or self.database, table=name)

    def _show(self, what: str, table: str) -> list[tuple[Any, ...]]:
        """Unlike information_schema, this knows temporary tables."""
        if not (self.database or self._place(table)[0]):
            raise WorkbenchError(f"{self.shown} names no database. Add it: mysql://user@host/database.")
        try:
            return self._for_catalog._if_it_exists(f"SHOW {what} FROM {self._quoted(table)}") or []
        except WorkbenchError as error:
            if "(error 1142)" in str(error):  # the server does not tell this role whether there is such a table
                return []
            raise

    def _full_name(self, schema: str, table: str) -> str:
        return table if schema == self.database else f"{schema}.{table}"

    def same_table(self, one: str, other: str) -> bool:
        names = [self._full_name(schema or self.database, name) for schema, name in map(self.split_name, (one, other))]
        return names[0] == names[1] or (
            names[0].lower() == names[1].lower() and bool(self.one("SELECT @@lower_case_table_names"))
        )

    def beside(self, table: str, name: str) -> str:
        schema = None if self.schema else self.split_name(table)[0]
        return f"{schema}.{name}" if schema else name

    def tables(self) -> list[str]:
        return self.tables_beside("")

    def tables_beside(self, table: str) -> list[str]:
        query = "SELECT table_name FROM information_schema.tables WHERE table_schema = %(schema)s "
        found = [] if self._only_temporary else self._about(table, query + "AND table_type <> 'SEQUENCE'")
        return sorted(self.beside(table, name) for (name,) in found)

    def relation(self, table: str) -> Relation:
        found = self._about(
            table,
            "SELECT table_type, t.engine, transactions FROM information_schema.tables t "
            f"LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE {_HERE}",
        )
        ((kind, engine, transactions),) = found or [("BASE TABLE", "", "YES")]
        if kind != "BASE TABLE":
            return Relation("view" if kind == "VIEW" else f"{kind.lower()} table")
        if transactions != "YES":
            return Relation(f"{engine} table, which has no transactions")
        keys = self._about(table, f"SELECT partition_expression FROM information_schema.partitions WHERE {_HERE}")
        return Relation("partitioned table", keys[0][0]) if keys and keys[0][0] else Relation("table")

    def counter(self, table: str, column: str) -> str | None:
        for name, *_, default, extra in self._show("COLUMNS", table):
            if name == column and "auto_increment" in extra:
                return _AUTO_INCREMENT
            if name == column and (drawn := re.fullmatch(r"nextval\(`(.*)`\.`(.*)`\)", str(default))):
                return self._full_name(*drawn.groups())
        return None

    def last_drawn(self, table: str, column: str) -> int:
        counter = self.counter(table, column)
        if counter is None:
            return 0
        if counter == _AUTO_INCREMENT:
            ((following,),) = self._about(table, f"SELECT auto_increment FROM information_schema.tables WHERE {_HERE}")
        else:
            following = self.one(f"SELECT next_not_cached_value FROM {self._quoted(counter)}")
        return int(following or 1) - 1

    def free_counters(self) -> list[str]:
        found = self._about(
            "",
            "SELECT table_name FROM information_schema.tables t WHERE table_schema = %(schema)s AND "
            "table_type = 'SEQUENCE' AND NOT EXISTS (SELECT 1 FROM information_schema.columns WHERE "
            "table_schema = %(schema)s AND locate(concat('.`', t.table_name, '`)'), column_default))",
        )
        return sorted(name for (name,) in found)

    def columns(self, table: str) -> dict[str, Column]:
        found = {}
        for name, type, collation, nullable, _, _, extra, *_ in self._show("FULL COLUMNS", table):
            type = (type.decode() if isinstance(type, bytes) else type) + (f" collate {collation}" if collation else "")
            generated = bool(re.search("(VIRTUAL|STORED) GENERATED", extra or ""))
            if name != OUR_ROW_ID:
                found[name] = Column(name, type, generated, nullable == "YES")
        return found

    def indexes(self, table: str) -> list[tuple[tuple[str, ...], bool]]:
        found: dict[tuple[str, bool], list[str]] = {}
        for _, repeats, index, _, column, *_ in sorted(self._show("INDEX", table), key=lambda row: row[2] != "PRIMARY"):
            if column != OUR_ROW_ID:
                found.setdefault((index, not int(repeats)), []).append(column)
        return [(tuple(columns), unique) for (_, unique), columns in found.items()]

    def triggers(self, table: str) -> list[Trigger]:
        query = (
            "SELECT trigger_name, action_timing, event_manipulation, action_statement FROM information_schema.triggers "
            "WHERE event_object_schema = %(schema)s AND event_object_table = %(table)s"
        )
        found = []
        for name, timing, event, body in self._about(table, query):
            source = (body or "").replace("`", '"')
            if REWRITING in source:
                suspend = f"SET {REWRITING} = 1"
                found.append(Trigger(name, frozenset([event]), suspend, f"SET {REWRITING} = NULL", source))
            else:
                # Dropping it would commit, and a crash would then lose it. So it has to stand aside by itself.
                head = f"TRIGGER {quote(name)} {timing} {event} ON {self._quoted(table)} FOR EACH ROW"
                sql = self._replacing_trigger(name, f"{head} IF {REWRITING} IS NULL THEN {body}; END IF")
                found.append(Trigger(name, frozenset([event]), "", "", source, made_suspendable=sql))
        return found

    def _replacing_trigger(self, name: str, definition: str) -> str:
        if self.is_mariadb:
            return f"CREATE OR REPLACE {definition}"
        return f"DROP TRIGGER {quote(name)}//\nCREATE {definition}"

    def referrers(self, table: str) -> list[ForeignKey]:
        query = (
            "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name "
            "FROM information_schema.key_column_usage "
            "WHERE referenced_table_schema = %(schema)s AND referenced_table_name = %(table)s"
        )
        found: dict[tuple[str, str, str], ForeignKey] = {}
        for schema, other, name, here, there in self._about(table, query):
            key = ForeignKey(
                self._full_name(schema, other), {}, "SET foreign_key_checks = 0", "SET foreign_key_checks = 1"
            )
            found.setdefault((schema, other, name), key).columns[here] = there
        return list(found.values())

    def has_computed_unique_index(self, table: str) -> bool:
        return any(None in key for key in self.unique_keys(table))

    def references(self, table: str) -> list[tuple[str, dict[str, str]]]:
        found: dict[str, tuple[str, dict[str, str]]] = {}
        for key, schema, other, here, there in self._about(
            table,
            "SELECT constraint_name, referenced_table_schema, referenced_table_name, column_name, "
            f"referenced_column_name FROM information_schema.key_column_usage WHERE {_HERE} "
            "AND referenced_table_name IS NOT NULL",
        ):
            found.setdefault(key, (self._full_name(schema, other), {}))[1][here] = there
        return list(found.values())

    def holds_whole_numbers(self, table: str, column: Column) -> bool:
        return bool(_INTEGER.match(column.type) or re.match(r"decimal\(\d+,0\)", column.type))

    def may_ignore_case(self, table: str) -> bool:
        # Most binary collations still ignore trailing spaces.
        return any(
            "collate" in column.type and self.collation not in column.type for column in self.columns(table).values()
        )

    def portable_type(self, table: str, column: Column) -> str:
        if found := re.match(r"(?:var)?(char|binary)\((\d+)\)", column.type):
            return f"character varying({found[2]})" if found[1] == "char" else "bytea"
        if _INTEGER.match(column.type) or column.type.startswith("bit"):
            return "bigint"
        names = {"json": "jsonb", "float": "double precision", "double": "double precision"}
        return "bytea" if _BINARY.match(column.type) else names.get(re.split(r"\W", column.type)[0], "text")

    def own_type(self, portable: str) -> str:
        # Not JSON, which would round long numbers.
        found = re.fullmatch(r"character varying\((\d+)\)", portable)
        if found and int(found[1]) <= 700:
            return f"varchar({found[1]}) collate {self.collation}"
        names = {"bytea": "longblob", "timestamptz": "datetime(6)", "double precision": "double", "boolean": "tinyint"}
        names |= {"uuid": f"varchar(36) collate {self.collation}"}
        return portable if _INTEGER.match(portable) else names.get(portable, "text")

    def create_index(self, name: str, *columns: "sa.Column[Any]", unique: bool = False) -> None:
        # A key has at most 3,072 bytes. One over the beginnings of its values cannot be unique.
        sizes = {
            column.name: re.match(r"varchar\((\d+)", type_of(column)) for column in columns if _is_long(type_of(column))
        }
        room = 760 // max(len(sizes), 1)
        lengths = {name: room for name, size in sizes.items() if not size or int(size[1]) > room}
        index = sa.Index(name, *columns, unique=unique and not lengths, quote=True, mysql_length=lengths or None)
        self.run(sa.schema.CreateIndex(index))

    def size(self, table: str) -> int:
        found = self._about(table, f"SELECT data_length + index_length FROM information_schema.tables WHERE {_HERE}")
        return int(found[0][0] or 0) if found else 0

    def missing_privileges(self, table: str, privileges: Iterable[str]) -> list[str]:
        schema, name = self._place(table)
        schema = schema or self.database
        on_schema, on_table = self._granted(schema, name)
        if "ALL PRIVILEGES" in on_schema:
            return []

        held = on_schema | on_table
        missing = []
        for privilege in privileges:
            if privilege == "CREATE":
                missing += [f"{needed} on {schema}.*" for needed in _FOR_OUR_TABLES if needed not in on_schema]
            elif privilege != "OWNER" and "ALL PRIVILEGES" not in held:
                missing += [f"{needed} on {table}" for needed in self._needed_for(privilege) if needed not in held]
        return missing

    def _needed_for(self, privilege: str) -> list[str]:
        if privilege == "UPDATE" and not self.is_mariadb:
            return [privilege, "TRIGGER"]  # MySQL hides triggers from a role that may not make them
        return [privilege]

    def _granted(self, schema: str | None, table: str) -> tuple[set[str], set[str]]:
        """Return the privileges that are granted on a whole schema, and those that are granted on one table."""
        on_schema: set[str] = set()
        on_table: set[str] = set()
        for (grant,) in self.all("SHOW GRANTS"):  # with those of the active roles
            found = re.match(r"GRANT (.*) ON (?:\*|`(.*?)`)\.(?:\*|`(.*?)`) TO ", grant)
            if not found:
                continue
            listed, granted_schema, granted_table = found.groups()
            privileges = {privilege.strip() for privilege in listed.split(",")}
            if granted_table is None:
                if self.one("SELECT %(schema)s LIKE %(pattern)s", schema=schema, pattern=granted_schema or "%"):
                    on_schema |= privileges
            elif (granted_schema, granted_table) == (schema, table):
                on_table |= privileges
        return on_schema, on_table

    def why_read_only(self) -> str | None:
        if self.one("SELECT @@innodb_read_only"):
            return "innodb_read_only is on"
        frozen = "SELECT 1 FROM information_schema.schemata_extensions WHERE schema_name = DATABASE() AND options LIKE "
        if not self.is_mariadb and self.one(frozen + "%(option)s", option="%READ ONLY=1%"):
            return "the database is set to READ ONLY"
        if self.one("SELECT @@read_only") and not self._is_exempt_from_read_only():
            return "read_only is on, as on a replica"
        return None

    def _is_exempt_from_read_only(self) -> bool:
        """An administrator may be, and may have set it to keep the application out."""
        with type(self)(self.location, writable=True) as other:
            try:
                other.run("START TRANSACTION READ WRITE")
            except WorkbenchError as error:
                if "(error 1290)" not in str(error):
                    raise
                return False
        return True

    # Expressions

    def as_value(self, column: Expression) -> Expression:
        type = type_of(column)
        if type.startswith(("bit", "float")):  # a float is sent with too few digits
            return column + sa.literal_column("0" if type.startswith("bit") else "0e0")
        is_plain = _INTEGER.match(type) or _BINARY.match(type) or "collate" in type or type.startswith("double")
        return column if is_plain else cast(column, "text")

    def as_text(self, column: Expression) -> Expression:
        if type_of(column).startswith("bit"):
            return cast(self.as_value(column), "text")
        return cast(sa.func.lower(sa.func.hex(column)) if _BINARY.match(type_of(column)) else column, "text")

    def as_bytes(self, column: Expression) -> Expression:
        # Through text, which is in UTF-8 whatever the column's character set.
        return cast(column if _BINARY.match(type_of(column)) else self.as_text(column), self.bytes_type)

    def from_bytes(self, value: Expression, old: Expression) -> Expression:
        return value if _BINARY.match(type_of(old)) else cast(cast(value, "text"), type_of(old))

    def sort_key(self, column: Expression, sorts_as: str) -> Expression:
        if sorts_as == "text":
            return self.as_text(column)
        if re.match(rf"{_INTEGER.pattern}|timestamp|date|decimal|double", type_of(column)):
            return column
        if sorts_as == "number":
            return cast(column, "numeric")

        def part(text: Expression, pattern: str) -> Expression:
            return sa.func.coalesce(sa.func.regexp_substr(text, constant(pattern)), constant(""))

        # By hand, since MariaDB reads no offset, and a time has only microseconds.
        text = cast(column, "text")
        seconds = sa.func.to_seconds(cast(part(text, "^[0-9-]{10}([T ][0-9:]+)?"), "datetime"))
        fraction = cast(sa.func.concat(constant("0"), part(text, "[.][0-9]+")), "numeric")
        zone = sa.func.replace(part(sa.func.substr(text, 11), "[-+][0-9:]{2,5}"), constant(":"), constant(""))
        offset = cast(sa.func.rpad(zone, 5, constant("0")), "bigint")  # as in -0530
        minutes = sa.func.truncate(offset.op("/")(100), 0) * 60 + sa.func.mod(offset, 100)
        return seconds + fraction - minutes * 60

    def same(self, left: Expression, right: Expression) -> Expression:
        if _OF_SOME_PRECISION.match(type_of(left)):
            return left.is_not_distinct_from(right)
        return self.as_bytes(left).is_not_distinct_from(self.as_bytes(right))

    def json_text(self, column: Expression, *path: str) -> Expression:
        text = column if type_of(column) == "json" else cast(column, "text")
        found = sa.func.json_extract(text, constant(json_path(path)))
        value = sa.case((cast(sa.func.json_type(found), "text") != constant("NULL"), sa.func.json_unquote(found)))
        return cast(sa.case((sa.func.json_valid(text) == constant(1), value)), "text")

    def text_before(self, column: Expression, separator: str) -> Expression:
        return sa.func.substring_index(column, constant(separator), constant(1))

    def checksum(self, columns: Sequence[Expression]) -> Expression:
        row = sa.func.concat_ws(constant(" "), *(sa.func.crc32(column) for column in columns))
        return sa.func.sum(sa.func.crc32(row))

    # Rewriting

    def open_writers(self, table: str, wait: float) -> int:
        # This scan waits at each row that is not committed. It keeps no lock, since it selects no row.
        with type(self)(self.location) as other:
            other.release()
            other.set_lock_timeout(wait)
            try:
                other.run(f"SELECT 1 FROM {self._quoted(table)} WHERE rand() < 0 LOCK IN SHARE MODE")
            except Busy:
                return 1
        return 0

    def advance_counter(self, table: str, column: str, counter: str | None = None) -> None:
        # AUTO_INCREMENT follows the highest value by itself.
        counter = counter or self.counter(table, column)
        if counter not in (None, _AUTO_INCREMENT):
            last = int(self.one(f"SELECT max({quote(column)}) FROM {self._quoted(table)}") or 0)
            self.run(f"DO setval({self._quoted(str(counter))}, {last})")

    def missing_for_counter(self, counter: str) -> list[str]:
        return [] if counter == _AUTO_INCREMENT else self.missing_privileges(counter, ["INSERT"])

    def update_statistics(self, table: str) -> None:
        if not self._in_transaction:  # which it would commit
            self.run(f"ANALYZE TABLE {self._quoted(table)}")

    def may_alter(self, type: str) -> bool:
        return type == "json" or bool(re.match(r"(\w*text|\w*char)\b", type) and "longtext collate utf8mb4" not in type)

    def sorts_keys(self, type: str) -> bool:
        return type == "json"

    def as_stored(self, type: str, values: list[str]) -> list[str]:
        if type == "json":
            stored = "CAST(%s AS JSON)"
        else:
            name, size, charset = re.findall(r"(\w+)\(?(\d*).* collate ([^_]+)", type)[0]
            converted = f"CONVERT(%s USING {charset})"
            cut = f"CONVERT(LEFT(CAST({converted} AS BINARY), {_TEXT_BYTES.get(name, 2**31)}) USING {charset})"
            stored = f"LEFT({converted}, {size})" if size else cut
        with self.errors():
            query = f"SELECT {', '.join([f'CAST({stored} AS CHAR)'] * len(values))}"
            return [text or "" for text in self._execute(query, values).fetchone()]

    @contextmanager
    def trial(self, tables: Pieces, triggers: Collection[str], folder: Path) -> Iterator[Database]:
        with type(self)(self.location, writable=True) as db:
            db._only_temporary = True
            try:
                for table, pieces in tables.items():
                    self._copy_to(db, table, pieces)
            except WorkbenchError as error:
                raise not_copied(self, error) from None
            yield db

    def _copy_to(self, trial: "Mysql", table: str, pieces: list[list[Expression]]) -> None:
        real = self._quoted(table)
        copy = trial._quoted(table)
        names = ", ".join(quote(column.name) for column in self.columns(table).values() if not column.generated)
        insert = f"INSERT INTO {copy} ({names}) SELECT {names} FROM {real}".replace("%", "%%")
        trial.run(f"CREATE TEMPORARY TABLE {copy} LIKE {real}")
        for conditions in pieces:
            where = self.compile(sa.and_(sa.true(), *conditions))
            trial.run(where._replace(sql=f"{insert} WHERE {where.sql}"))


def _is_long(type: str) -> bool:
    return bool(re.match(r"\w*(char|text|blob)", type))
