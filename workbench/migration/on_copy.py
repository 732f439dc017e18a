"""Applying a plan to a private copy, with each value as the store's own columns would give it back."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from workbench.events import Row
from workbench.json_values import codec
from workbench.json_values.paths import Path, walk
from workbench.migration.history import Author
from workbench.migration.plan import Plan, in_schema
from workbench.migration.preflight.obstacles import NO_POSITION
from workbench.migration.preflight.stream_checks import left_out_refusals
from workbench.migration.renumbering import strategy_for
from workbench.migration.strategy import COLUMN_CANNOT_HOLD, BatchOptions, Strategy
from workbench.migration.undo import CONTENT, written_fields, written_value
from workbench.privacy.redaction import Redactor
from workbench.results.findings import Fault, Findings
from workbench.stores.scratch import connect_to_copy
from workbench.stores.source import Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.database import BATCH_BYTES, BATCH_ROWS, Database, Rejected
from workbench.stores.sql.expressions import cast, column, parameter

_PAYLOADS = ("data", "metadata")


def strategy_on_copy(copy: Source, renumbers: bool) -> Strategy:
    """Return the strategy for a private copy."""
    return strategy_for(renumbers)(copy, BatchOptions(batch_size=5000, offline=True), Author("wb", "rehearsal", None))


def migrate_copy(copy: StoreRef, plan: Plan) -> None:
    """Apply a partition's plan to its copy. Raises `Fault` if the copy cannot take it."""
    if not plan.db.any(plan.entries):
        return
    with connect_to_copy(copy) as db:
        store = Source(db, copy.layout)
        if not (plan.would_renumber() or copy.schema):
            _update_in_place(store, plan)
            return
        plan.finish(store)
        if plan.renumbers:
            _require_renumberable(store, plan)
        strategy_on_copy(store, plan.renumbers).apply(plan, {})
        db.update_statistics(copy.layout.table)


def _require_renumberable(copy: Source, plan: Plan) -> None:
    if not plan.positioned:
        raise Fault(NO_POSITION, f"{copy.layout.table} has no unique position, and events would be renumbered.")
    for fault in left_out_refusals(copy, plan):
        raise fault  # which says more than the unique key that would be broken


def _update_in_place(copy: Source, plan: Plan) -> None:
    """In a file that will be deleted, no original needs saving."""
    events = copy.table
    copy.db.forgo_rollback()
    copy.db.map_into_memory()
    with copy.db.attach(plan.db.location) as schema:
        entry = in_schema(plan.entries, schema).c
        parts = {part: getattr(copy.layout, part) for part in written_fields(plan.columns.sets_times)}
        new = {name: written_value(copy.db, part, entry[part], events.c[name]) for part, name in parts.items() if name}
        keys = zip(plan.key, plan.key_columns or ["old_position"], strict=True)
        update = events.update().prefix_with(copy.db.on_conflict).values(new)
        try:
            copy.db.run(update.where(*(events.c[name] == entry[planned] for name, planned in keys)))
        except Rejected as error:
            raise Fault(COLUMN_CANNOT_HOLD, error.reason) from None


class Respelling:
    """Replaces each planned payload by what the real column would give back, and finds values that it would refuse."""

    def __init__(self, store: Source, plan: Plan, redactor: Redactor) -> None:
        self._store = store
        self._plan = plan
        self._redactor = redactor
        self._row_id = column(plan.db.implicit_columns[0])
        self.findings = Findings()
        self.changed_any = False

    def run(self) -> None:
        """Ask the server about each column that may refuse or alter a text."""
        store = self._store
        for part in (*CONTENT, "event_id"):
            held_in = store.columns.get(getattr(store.layout, part))
            if held_in and store.db.may_alter(held_in.type):
                for batch in self._new_values(part):
                    self._replace(part, list(self._respelt(part, held_in.name, held_in.type, batch)))

    def _new_values(self, part: str) -> Iterator[list[Row]]:
        """Yield the new values of one part of an event, each as a row's payload."""
        entry = self._plan.entries.c
        value = cast(entry[part], self._plan.db.bytes_type)
        query = sa.select(entry.stream, value, entry.old_sequence, entry.old_position, self._row_id)
        query = query.where(entry[part].is_not(None), entry[part] != "")
        if part in ("type", "version"):
            query = query.group_by(value)
        batch = []
        size = 0
        for stream, text, sequence, position, row_id in self._plan.db.each(query):
            batch.append(Row(stream, "", text, None, sequence, position, extra=(row_id,)))
            size += len(text)
            if size > BATCH_BYTES or len(batch) == BATCH_ROWS:
                yield batch
                batch = []
                size = 0
        yield batch

    def _respelt(self, part: str, name: str, type: str, batch: list[Row]) -> Iterator[dict[str, Any]]:
        db = self._store.db
        for row, stored in _as_stored(db, type, batch):
            if stored == row.data:
                continue
            if part in _PAYLOADS and _fits_with_escapes(db, type, row.data):
                yield {"text": codec.with_escapes(row.data), "id": row.extra[0]}
            elif isinstance(stored, Rejected):
                self._refuse(row, f"{name} does not fit its type, {type}: {stored.reason}")
            elif _is_altered(type, row.data, stored):
                self._refuse(row, f"{name} does not fit its type, {type}, which would give back another value.")
            elif part in _PAYLOADS:
                yield {"text": stored, "id": row.extra[0]}

    def _replace(self, part: str, respelt: list[dict[str, Any]]) -> None:
        db = self._plan.db
        update = self._plan.entries.update().values({part: parameter("text")}).where(self._row_id == parameter("id"))
        with db.transaction():
            db.run_for_each(update, respelt)
        self.changed_any |= bool(respelt)

    def _refuse(self, row: Row, problem: str) -> None:
        message = f"A new value of {self._store.layout.table}.{problem}"
        self.findings.add(COLUMN_CANNOT_HOLD, message, path=self._redactor.path(_path_of_nul(row)) or None, **row.where)


def _fits_with_escapes(db: Database, type: str, text: bytes) -> bool:
    """A narrow character set holds any JSON, if that is written with escapes."""
    if "collate" not in type or text.isascii():
        return False
    escaped = codec.with_escapes(text).decode()
    return db.as_stored(type, [escaped]) == [escaped]


def _is_altered(type: str, given: bytes, stored: bytes) -> bool:
    """A JSON column may spell a value in another way, but not round it."""
    if type.startswith("json"):
        return codec.canonical(given) != codec.canonical(stored) and _exactly(given) != _exactly(stored)
    return bool(re.search("char|text", type))


def _exactly(text: bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def _as_stored(db: Database, type: str, rows: list[Row]) -> Iterator[tuple[Row, bytes | Rejected]]:
    """Halve a batch that the server refuses, until the values that it refuses stand alone."""
    if not rows:
        return
    try:
        stored = db.as_stored(type, [row.data.decode() for row in rows])
    except Rejected as error:
        if len(rows) == 1:
            yield rows[0], error
        else:
            yield from _as_stored(db, type, rows[: len(rows) // 2])
            yield from _as_stored(db, type, rows[len(rows) // 2 :])
        return
    yield from zip(rows, map(str.encode, stored), strict=True)


def _path_of_nul(row: Row) -> Path:
    """NUL is the one character that a step can give and a JSON column may not hold."""
    document: Any = None if codec.why_unreadable(row.data) else codec.decode(row.data)
    for path, value in walk(document):
        if isinstance(value, str | dict) and "\0" in "".join(value):
            return path
    return ()
