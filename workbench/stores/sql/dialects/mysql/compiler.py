"""SQLAlchemy's compiler for MySQL, taught the common type names that our statements use."""

from typing import Any

from sqlalchemy import Dialect
from sqlalchemy.dialects.mysql.base import MySQLDDLCompiler, MySQLTypeCompiler
from sqlalchemy.dialects.mysql.mysqldb import MySQLCompiler_mysqldb
from sqlalchemy.dialects.mysql.pymysql import MySQLDialect_pymysql

from workbench.stores.sql.expressions import type_of


def make_compiler(is_mariadb: bool, collation: str) -> Dialect:
    """Return a dialect in which "text" has this collation, whatever the server's default."""
    casts = {"text": f"CAST({{}} AS CHAR) COLLATE {collation}", "longblob": "CAST({} AS BINARY)"}
    casts |= dict.fromkeys(("bigint", "integer"), "CAST({} AS SIGNED)")
    casts |= {"numeric": "CAST({} AS DECIMAL(65, 25))", "datetime": "CAST({} AS DATETIME)"}
    casts |= {} if is_mariadb else {"json": "CAST({} AS JSON)"}

    class Statements(MySQLCompiler_mysqldb):
        def visit_cast(self, cast: Any, **options: Any) -> str:
            # CAST knows few types. A value is converted to any other when it is stored.
            return casts.get(type_of(cast), "{}").format(self.process(cast.clause, **options))

    class Definitions(MySQLDDLCompiler):
        def post_create_table(self, table: Any) -> str:
            return " ENGINE = InnoDB"

        def visit_drop_schema(self, drop: Any, **_: Any) -> str:
            return f"DROP DATABASE IF EXISTS {self.preparer.quote(drop.element)}"

    class Types(MySQLTypeCompiler):
        def visit_user_defined(self, type_: Any, **_: Any) -> str:
            name = str(type_.get_col_spec())
            return f"longtext COLLATE {collation}" if name == "text" else name

    class Ours(MySQLDialect_pymysql):
        supports_statement_cache = False
        statement_compiler = Statements
        ddl_compiler = Definitions
        type_compiler_cls = Types

    return Ours(paramstyle="format")
