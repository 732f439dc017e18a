"""Noticing that a SQL handler has looked for a row in vain. In a partial replay, another stream may have made it."""

import re
from collections.abc import Sequence
from typing import Any

from workbench.stores.sql import sa

_WRITES = re.compile(r"\s*(update|delete|insert)\b", re.IGNORECASE)
_AGGREGATE = re.compile(r"\b(count|sum|min|max|avg|exists)\s*\(", re.IGNORECASE)
_FOREIGN_KEY_VIOLATION = "23503"  # the SQLSTATE, for a server whose messages are not in English


class MissingRows:
    """Watches the statements on a connection. Set `noticed` to False before each call of a handler."""

    def __init__(self, connection: "sa.Connection") -> None:
        self.noticed = False
        sa.event.listen(connection, "after_cursor_execute", self._after_statement)

    def _after_statement(self, _: Any, cursor: Any, statement: str, values: Any, context: Any, many: bool) -> None:
        if _WRITES.match(statement) and cursor.description is None:
            self.noticed |= cursor.rowcount == 0
        elif cursor.description is not None and context is not None and not many:
            context.cursor = _WatchedCursor(cursor, statement, self)

    def explain(self, error: BaseException) -> bool:
        """Tell whether a row that is not there may be the cause of a handler's exception."""
        return self.noticed or _violates_foreign_key(error)


class _WatchedCursor:
    """Not every driver counts a query's rows, so this looks at the first ones that are fetched."""

    def __init__(self, cursor: Any, statement: str, missing: MissingRows) -> None:
        self._cursor = cursor
        self._statement = statement
        self._missing = missing
        self._has_fetched = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def fetchone(self) -> Any:
        row = self._cursor.fetchone()
        self._look_at([] if row is None else [row])
        return row

    def fetchmany(self, *size: int) -> Sequence[Any]:
        return self._look_at(self._cursor.fetchmany(*size))

    def fetchall(self) -> Sequence[Any]:
        return self._look_at(self._cursor.fetchall())

    def _look_at(self, rows: Sequence[Any]) -> Sequence[Any]:
        if not self._has_fetched and (not rows or self._is_aggregate_of_nothing(rows)):
            self._missing.noticed = True
        self._has_fetched = True
        return rows

    def _is_aggregate_of_nothing(self, rows: Sequence[Any]) -> bool:
        return len(rows) == 1 and not any(rows[0]) and bool(_AGGREGATE.search(self._statement))


def _violates_foreign_key(error: BaseException | None) -> bool:
    """A handler may have wrapped the database's error in one of its own."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, sa.exc.IntegrityError):
            first_line = str(error.orig).partition("\n")[0].lower()
            return "foreign key" in first_line or getattr(error.orig, "sqlstate", None) == _FOREIGN_KEY_VIOLATION
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False
