"""A migration's two tables: `wb_before_N` holds each original row whole, `wb_after_N` what was written in its place.

Together they say what every migrated row must be. That one expression writes the rows, confirms them, tells a
rollback whether they were touched since, and exports them for an auditor.
"""

from collections.abc import Sequence

from workbench.stores.store import Store

NUMBERS = ("position", "sequence", "stream", "old_sequence", "parts", "shift", "open_until")
CONTENT = ("type", "version", "data", "metadata")


class Undo:
    def __init__(self, store: Store, number: int, key: Sequence[str], renumbers: bool) -> None:
        self.store, self.db, self.key, self.renumbers = store, store.db, key, renumbers
        ours = self.db.beside(store.layout.table, "wb")
        self.before_name, self.after_name = f"{ours}_before_{number}", f"{ours}_after_{number}"
        self.before, self.after = self.db.table(self.before_name), self.db.table(self.after_name)
        # A column that was added to the events since is not ours to compare or restore.
        saved = self.db.columns(self.before_name)
        self.columns = [name for name, it in store.columns.items() if not it.generated and (not saved or name in saved)]
        self.added = [name for name, it in store.columns.items() if not it.generated and name not in self.columns]
        self.pairs = f"{self.after} a JOIN {self.before} b ON b.wb_n = a.wb_n"
        # Join conditions for the events `e`: as they were, and as they have become.
        self.was = " AND ".join(f"{store.column(name)} = a.wb_key{index}" for index, name in enumerate(key))
        self.became = f"{store.column(key[0])} = a.wb_position" if renumbers else self.was

    def create(self) -> None:
        db, store, layout = self.db, self.store, self.store.layout
        whole, text, binary = (f"CAST(NULL AS {type})" for type in ("bigint", "text", db.BYTES))
        columns = {"n": whole, "part": whole, **dict.fromkeys(NUMBERS, whole), "stream": text}
        columns |= {f"key{index}": store.column(name) for index, name in enumerate(self.key)}
        columns |= {
            it: store.column(name) if (name := getattr(layout, it)) else text for it in ("type", "version", "event_id")
        }
        columns |= {"data": binary, "metadata": binary}
        nothing = f"FROM {store.table} e WHERE 1 = 0"
        originals = ", ".join(f"{store.column(name)} AS {db.quote(name)}" for name in self.columns)
        db.run(f"CREATE TABLE {self.before} AS SELECT {whole} AS wb_n, {originals} {nothing}")
        written = ", ".join(f"{sql} AS wb_{name}" for name, sql in columns.items())
        db.run(f"CREATE TABLE {self.after} AS SELECT {written} {nothing}")
        for name in (self.before_name, self.after_name):
            db.run(f"CREATE INDEX {db.quote(name.rpartition('.')[2] + '_n')} ON {db.table(name)} (wb_n)")
            db.make_private(name)
            if db.engine == "PostgreSQL":  # or a publication FOR ALL TABLES would forbid a rollback's deletes
                db.run(f"ALTER TABLE {db.table(name)} REPLICA IDENTITY FULL")

    def drop(self) -> None:
        self.db.run(f"DROP TABLE IF EXISTS {self.before}")
        self.db.run(f"DROP TABLE IF EXISTS {self.after}")

    def expected(self, name: str, original: str = "b") -> str:
        """SQL for what a column must hold after the migration, given `a` and the original row."""
        store, layout = self.store, self.store.layout
        old = store.column(name, original)
        for part in ("data", "metadata"):
            if name == getattr(layout, part):
                new = self.db.from_bytes(f"a.wb_{part}", store.columns[name], old)
                return f"CASE WHEN a.wb_{part} IS NULL THEN {old} ELSE {new} END"
        for part in ("type", "version", *(("position", "sequence", "event_id") if self.renumbers else ())):
            if name == getattr(layout, part):
                return f"coalesce(a.wb_{part}, {old})"
        return old

    @property
    def content_columns(self) -> list[str]:
        return [name for part in CONTENT if (name := getattr(self.store.layout, part))]

    def save_originals(self, where: str = "1 = 1") -> int:
        lock = "FOR UPDATE OF e" if self.db.engine == "PostgreSQL" else ""
        return self.db.run(
            f"INSERT INTO {self.before} (wb_n, {self.db.quoted(self.columns)}) "
            f"SELECT a.wb_n, {self.db.quoted(self.columns, 'e')} FROM {self.after} a "
            f"JOIN {self.store.table} e ON {self.was} WHERE a.wb_part = 0 AND {where} {lock}"
        ).rowcount

    def insert(self, values: dict[str, str], source: str) -> None:
        """Put rows into the events' table, with the numbers that they bring. `values` has SQL for each column."""
        db, override = self.db, "OVERRIDING SYSTEM VALUE" if self.db.engine == "PostgreSQL" else ""
        db.run(
            f"INSERT {db.OR_ABORT} INTO {self.store.table} ({db.quoted(values)}) {override} "
            f"SELECT {', '.join(values.values())} FROM {source}"
        )

    def disturbed(self, where: str = "1 = 1") -> str:
        """A query for the stream, sequence and position of each migrated row that is gone or not as it was written."""
        store, layout = self.store, self.store.layout
        intact = " AND ".join(self.db.same(store.column(name), f"({self.expected(name)})") for name in self.columns)
        numbers = [self.expected(name) if name else "NULL" for name in (layout.sequence, layout.position)]
        exists = "a.wb_parts > 0" if self.renumbers else "1 = 1"
        return (
            f"SELECT {store.label(alias='b')}, {', '.join(numbers)} FROM {self.pairs} "
            f"LEFT JOIN {store.table} e ON {self.became} WHERE {exists} AND {where} AND NOT ({intact})"
        )
