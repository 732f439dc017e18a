"""Noticing where the replay's tables in a private file would give another result than production's server."""

import unicodedata
from collections.abc import Iterable
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

_EXACT_DIGITS = 15  # in a private file, a decimal is a float
_TEXTS_WATCHED = 1_000_000


class EngineGaps:
    """Watches the values that handlers send, and those that the tables hold in the end."""

    def __init__(self, ignores_case: bool) -> None:
        self._ignores_case = ignores_case
        self._spellings: dict[int, int] = {}  # hashes: of a text without its case, and of its first spelling
        self.found: set[str] = set()

    def may_occur_in(self, tables: list[sa.Table]) -> bool:
        """Watching slows every statement down, so it is only for tables whose values are at risk."""
        at_risk = (sa.DateTime, sa.Time, sa.Numeric, sa.TypeDecorator)
        types = [column.type for table in tables for column in table.c]
        return self._ignores_case or any(isinstance(type, at_risk) and not isinstance(type, sa.Float) for type in types)

    def on_statement(self, context: Any, **_: Any) -> None:
        """Look at a statement's parameters."""
        for parameters in getattr(context, "compiled_parameters", ()):
            self.watch(parameters.values())
            if context.isinsert or context.isupdate:
                self._watch_written(context.compiled.statement.table, parameters)

    def _watch_written(self, table: sa.Table, parameters: dict[str, Any]) -> None:
        for column in table.c:
            self._watch_places(column, parameters.get(column.key))

    def watch_stored(self, execute: Any, table: sa.Table) -> None:
        """Look at the decimals as they are stored, which SQL may have computed. Reading them would round them."""
        for column in filter(_has_fixed_places, table.c):
            for (number,) in execute(sa.select(sa.type_coerce(column, sa.Float())).execution_options(yield_per=1000)):
                self._watch_places(column, number)

    def _watch_places(self, column: sa.Column[Any], value: Any) -> None:
        if _has_fixed_places(column) and isinstance(value, Decimal | float):
            places = getattr(column.type, "scale", None) or 0
            if abs(float(value) - round(float(value), places)) > 10 ** -(places + 3):  # less is a float's noise
                self.found.add(f"a number with more places than {column.table.name}.{column.name} has")

    def watch(self, values: Iterable[Any]) -> None:
        """Look at some values, whatever their columns."""
        for value in values:
            if isinstance(value, datetime | time) and value.utcoffset():
                self.found.add("a time with an offset")
            elif isinstance(value, Decimal) and len(value.normalize().as_tuple().digits) > _EXACT_DIGITS:
                self.found.add(f"a decimal of more than {_EXACT_DIGITS} digits")
            elif isinstance(value, str) and self._ignores_case:
                self._watch_spelling(value)

    def _watch_spelling(self, text: str) -> None:
        if len(self._spellings) >= _TEXTS_WATCHED:
            self.found.add(f"over {_TEXTS_WATCHED:,} texts, some of which production may take for equal")
        elif self._spellings.setdefault(hash(_without_case(text)), hash(text)) != hash(text):
            self.found.add("texts that differ only in case, accents or trailing spaces")


def _has_fixed_places(column: sa.Column[Any]) -> bool:
    type = column.type
    return isinstance(type, sa.Numeric) and not isinstance(type, sa.Float) and type.precision is not None


def _without_case(text: str) -> str:
    if not text.isascii():
        text = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return text.casefold().rstrip(" ")
