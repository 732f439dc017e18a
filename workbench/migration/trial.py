"""Having the real database judge a plan, since a rehearsal's copy may be on another engine and lack its constraints."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from workbench.events import Row
from workbench.findings import Fault, Findings
from workbench.json_values import codec
from workbench.json_values.paths import Path, walk
from workbench.migration.history import Author
from workbench.migration.plan import Plan
from workbench.migration.renumbering import strategy_for
from workbench.migration.strategy import COLUMN_CANNOT_HOLD, BatchOptions
from workbench.migration.undo import CONTENT
from workbench.privacy.redaction import Redactor
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import BATCH_BYTES, BATCH_ROWS, Database, Rejected
from workbench.stores.sql.dialects.registry import connect
from workbench.stores.sql.expressions import cast


def apply_to_copy(copy: Source, plan: Plan) -> None:
    """Apply a plan to a private copy of the event table. What must move with the events is judged on the real store."""
    layout = dataclasses.replace(copy.layout, heads=(), snapshots=(), checkpoints=())
    options, author = BatchOptions(batch_size=5000, offline=True), Author("wb", "rehearsal", None)
    strategy_for(plan.renumbers)(copy.with_layout(layout), options, author).apply(plan, {})


def try_on_server(store: Source, plan: Plan, redactor: Redactor) -> Findings:
    """Find the new values that the table's types and constraints would refuse or alter. Nothing of it lasts."""
    findings = Findings(_unlisted_kinds(store, plan))
    if not store.db.typed_columns:
        return findings
    with connect(store.db.location, writable=True) as db:  # an error would end the transaction that it happens in
        for part in (*CONTENT, "event_id"):
            if (name := getattr(store.layout, part)) and store.columns[name].type not in ("text", db.bytes_type):
                for row, problem in _unfit_values(db, store.columns[name].type, plan, part):
                    message, path = f"A new value of {store.layout.table}.{name} {problem}.", _path_of_nul(row.data)
                    findings.add(COLUMN_CANNOT_HOLD, message, path=redactor.path(path) or None, **row.where)
        if not findings:
            with db.trial_tables([store.layout.table, *store.layout.other_tables]) as made:
                try:
                    if made:
                        apply_to_copy(Source(db, store.layout), plan)
                except Fault as fault:
                    findings.add(fault.code, fault.message)
    return findings


def _unfit_values(db: Database, type: str, plan: Plan, part: str) -> Iterator[tuple[Row, str]]:
    """Yield each new value, as a row's payload, that a column of this type does not give back."""
    changes = plan.changes.c
    value = cast(changes[part], plan.db.bytes_type)
    query = sa.select(changes.stream, value, changes.old_sequence, changes.old_position).where(
        changes[part].is_not(None)
    )
    batch, size = [], 0
    for stream_id, text, sequence, position in plan.db.each(
        query.group_by(changes[part]) if part in CONTENT[:2] else query
    ):
        batch.append(Row(stream_id, "", text, None, sequence, position))
        if (size := size + len(text)) > BATCH_BYTES or len(batch) == BATCH_ROWS:
            yield from _unfit_among(db, type, batch)
            batch, size = [], 0
    yield from _unfit_among(db, type, batch)


def _unfit_among(db: Database, type: str, rows: list[Row]) -> Iterator[tuple[Row, str]]:
    try:
        stored = db.as_stored(type, [row.data.decode() for row in rows]) if rows else []
    except Rejected as error:
        if len(rows) == 1:
            yield rows[0], f"is refused by its type, {type}: {error.reason.removesuffix('.')}"
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ():
            yield from _unfit_among(db, type, half)
        return
    for row, text in zip(rows, stored, strict=True):
        if type.startswith("character") and text != row.data.decode():
            yield row, f"is longer than its {type}"


def _path_of_nul(text: bytes) -> Path:
    """NUL is the one character that a step can give and a JSON column may not hold."""
    document: Any = None if codec.why_unreadable(text) else codec.decode(text)
    return next((path for path, it in walk(document) if isinstance(it, str | dict) and "\0" in "".join(it)), ())


def _unlisted_kinds(store: Source, plan: Plan) -> Iterator[Fault]:
    """Types and versions may refer to a table that lists them. No copy of the table has its foreign keys."""
    db, changes = store.db, plan.changes.c
    parts = {store.layout.type: "type", store.layout.version: "version"}
    for name, columns in db.references(store.layout.table):
        if columns.keys() <= parts.keys() and not db.missing_privileges(name, ["SELECT"]):
            new = [cast(sa.func.coalesce(changes[parts[it]], changes[f"old_{parts[it]}"]), "text") for it in columns]
            written = plan.db.all(sa.select(*new).where(changes.parts > 0, changes.stream.is_not(None)).distinct())
            table = db.table(name)
            known = db.all(sa.select(*(cast(table.c[it], "text") for it in columns.values())))
            for values in sorted({it for it in written if None not in it} - {*known}):
                yield Fault(COLUMN_CANNOT_HOLD, f"A foreign key needs a row for {', '.join(values)} in {name}.")
