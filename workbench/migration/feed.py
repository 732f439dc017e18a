"""A plan's rows into a migration's `after` table, and the events held against what the plan expects of them.

SQLite reads the plan's file itself, which is several times faster than passing each row through Python.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import zip_longest
from typing import Any

from workbench.errors import WorkbenchError
from workbench.events import Kind
from workbench.json_values import codec
from workbench.migration.plan import Plan
from workbench.migration.undo import CONTENT, NUMBERS, Undo
from workbench.stores.store import Store

_ALL = range(-(2**62), 2**62)


@contextmanager
def attached(store: Store, plan: Plan) -> Iterator[None]:
    if store.db.engine != "SQLite":
        yield
        return
    store.db.run("ATTACH :file AS wb_plan", file=f"{plan.file.as_uri()}?mode=ro")
    try:
        yield
    finally:
        with suppress(WorkbenchError):  # it must not hide why the block failed
            store.db.run("DETACH wb_plan")


class Feed:
    """Each method takes a range of the plan's numbers."""

    def __init__(self, plan: Plan, undo: Undo) -> None:
        self.plan, self.undo, self.db = plan, undo, undo.db
        # Numbers go on after those of an interrupted run, or of an earlier round.
        self.done = 0 if undo.renumbers else self.db.one(f"SELECT coalesce(max(wb_n), 0) FROM {undo.after}")

    def load(self, numbers: range = _ALL) -> str:
        """Returns a condition for the rows of `a` that it has added."""
        names = ["part", *CONTENT, *((*NUMBERS, "event_id") if self.undo.renumbers else ())]
        columns = [f"wb_{it}" for it in ("n", *names, *(f"key{index}" for index in range(len(self.plan.key))))]
        values = ", ".join([f"n + {self.done}", *names, *self.plan.key_columns])
        query = f"SELECT {values} FROM {{}}changes c WHERE {_of(numbers)}"
        if self.db.engine == "SQLite":
            self.db.run(f"INSERT INTO {self.undo.after} ({', '.join(columns)}) {query.format('wb_plan.')}")
        else:
            self.db.load(self.undo.after_name, columns, self.plan.db.execute(query.format("")))
        return self._loaded(numbers)

    def finds_old(self, numbers: range = _ALL) -> bool:
        """Whether the rows are still what the plan was made from."""
        return self._finds(
            [f"c.old_{part}" for part in CONTENT], numbers, "part = 0", self.plan.key_columns, self.undo.was
        )

    def finds_new(self, numbers: range = _ALL) -> bool:
        wanted = [f"coalesce(c.{part}, c.old_{part})" for part in CONTENT]
        key = ["position"] if self.undo.renumbers else self.plan.key_columns
        return self._finds(wanted, numbers, "parts > 0", key, self.undo.became)

    def _loaded(self, numbers: range) -> str:
        return f"a.wb_n BETWEEN {numbers.start + self.done} AND {numbers.stop - 1 + self.done}"

    def _finds(self, wanted: list[str], numbers: range, which: str, key: list[str], join: str) -> bool:
        # A row that only moves has no stream in the plan, and no content to compare.
        store, planned = self.undo.store, f"{_of(numbers)} AND c.stream IS NOT NULL AND c.{which}"
        if self.db.engine == "SQLite":
            on = " AND ".join(f"{store.column(name)} = c.{it}" for name, it in zip(self.plan.key, key, strict=True))
            # "+" keeps a column's affinity from making "1.10" equal to 1.1.
            same = " AND ".join(f"+{it} IS {value}" for it, value in zip(store.content_sql(), wanted, strict=True))
            rows = f"wb_plan.changes c LEFT JOIN {store.table} e ON {on}"
            if not self.db.one(f"SELECT 1 FROM {rows} WHERE {planned} AND NOT ({same}) LIMIT 1"):
                return True
        where = f"a.wb_stream IS NOT NULL AND a.wb_{which}" if self.undo.renumbers else self._loaded(numbers)
        query = f"SELECT {', '.join(store.content_sql())} FROM {self.undo.after} a JOIN {store.table} e ON {join}"
        expected = self.plan.db.execute(f"SELECT {', '.join(wanted)} FROM changes c WHERE {planned} ORDER BY rowid")
        with closing(self.db.each(f"{query} WHERE {where} ORDER BY a.wb_n, a.wb_part")) as found:
            pairs = zip_longest(found, expected)
            return all(
                left == right or (left and right and _by_value(*left) == _by_value(*right)) for left, right in pairs
            )


def _of(numbers: range) -> str:
    return f"c.n BETWEEN {numbers.start} AND {numbers.stop - 1}"


def _by_value(type: str, version: Any, data: bytes, metadata: bytes | None) -> tuple[Any, ...]:
    """`jsonb` reorders keys, and a column may hold a version as text or as a number."""
    try:
        version = Kind(type, version)
    except ValueError:
        version = str(version)
    return type, version, codec.canonical(data), metadata and codec.canonical(metadata)
