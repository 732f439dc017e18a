"""Having the real database judge a plan, since a rehearsal's copy may be on another engine and lack its constraints."""

import dataclasses
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path as FilePath
from typing import Any, NamedTuple

from workbench.events import Row
from workbench.findings import Code, Fault, Findings
from workbench.json_values import codec
from workbench.json_values.paths import Path, walk
from workbench.migration.history import Author
from workbench.migration.plan import Plan
from workbench.migration.preflight import how_to_ignore
from workbench.migration.renumbering import strategy_for
from workbench.migration.strategy import COLUMN_CANNOT_HOLD, STORE_CHANGED, BatchOptions, Strategy
from workbench.migration.undo import CONTENT
from workbench.privacy.redaction import Redactor
from workbench.private import private_folder
from workbench.stores.source import Source
from workbench.stores.sql import sa
from workbench.stores.sql.database import BATCH_BYTES, BATCH_ROWS, Database, NotOnCopies, Rejected
from workbench.stores.sql.expressions import cast, column, parameter

NO_WAY_BACK = Code(
    "no-way-back",
    "A constraint holds only for new rows, and the originals break it, so a rollback could not put them back.",
    "Add the constraint after `wb prune`, or be ready to drop it before a rollback.",
)


class Trial(NamedTuple):
    """What the server has said of a plan."""

    findings: Findings
    why_not: str = ""  # why it could not try it


def strategy_on_copy(copy: Source, plan: Plan, **changes: Any) -> Strategy:
    """Return the strategy for a private copy, with these changes to its layout. The real counter is not its own."""
    layout = dataclasses.replace(copy.layout, counter=None, **changes)
    options, author = BatchOptions(batch_size=5000, offline=True), Author("wb", "rehearsal", None)
    return strategy_for(plan.renumbers)(copy.with_layout(layout), options, author)


def store_as_columns_do(store: Source, plan: Plan, redactor: Redactor) -> Findings:
    """Replace each planned payload by what the real column would give back, and find values that it would refuse."""
    findings, changes, row_id = Findings(), plan.changes, column(plan.db.implicit_columns[0])
    for part in (*CONTENT, "event_id"):
        if (name := getattr(store.layout, part)) not in store.columns or not store.db.may_alter(
            type := store.columns[name].type
        ):
            continue
        update = changes.update().values({part: parameter("text")}).where(row_id == parameter("id"))
        for batch in _batches(plan, part):
            respelled = []
            for row, stored in _as_stored(store.db, type, batch):
                if part in ("data", "metadata") and "collate" in type and stored != row.data and not row.data.isascii():
                    # A narrow character set holds any JSON, if that is written with escapes.
                    escaped = re.sub(r"[^\0-\x7f]+", lambda it: json.dumps(it[0])[1:-1], row.data.decode())
                    if store.db.as_stored(type, [escaped]) == [escaped]:
                        respelled.append({"text": escaped.encode(), "id": row.extra[0]})
                        continue
                if isinstance(stored, Rejected) or (stored != row.data and _is_altered(type, row.data, stored)):
                    problem = ", which would give back another value."
                    problem = f": {stored.reason}" if isinstance(stored, Rejected) else problem
                    message = f"A new value of {store.layout.table}.{name} does not fit its type, {type}{problem}"
                    findings.add(
                        COLUMN_CANNOT_HOLD, message, path=redactor.path(_path_of_nul(row)) or None, **row.where
                    )
                elif part in ("data", "metadata") and stored != row.data:
                    respelled.append({"text": stored, "id": row.extra[0]})
            with plan.db.transaction():
                plan.db.run_for_each(update, respelled)
    return findings


def _is_altered(type: str, given: bytes, stored: bytes) -> bool:
    """A JSON column may spell a value in another way, but not round it."""
    if type.startswith("json"):
        return codec.canonical(given) != codec.canonical(stored) and _exactly(given) != _exactly(stored)
    return bool(re.search("char|text", type))


def _exactly(text: bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def _batches(plan: Plan, part: str) -> Iterator[list[Row]]:
    """Yield the new values of one part of an event, each as a row's payload."""
    changes, row_id = plan.changes.c, column(plan.db.implicit_columns[0])
    value = cast(changes[part], plan.db.bytes_type)
    query = sa.select(changes.stream, value, changes.old_sequence, changes.old_position, row_id)
    query = query.where(changes[part].is_not(None), changes[part] != "")
    batch, size = [], 0
    for stream, text, sequence, position, id in plan.db.each(query.group_by(value) if part in CONTENT[:2] else query):
        batch.append(Row(stream, "", text, None, sequence, position, extra=(id,)))
        if (size := size + len(text)) > BATCH_BYTES or len(batch) == BATCH_ROWS:
            yield batch
            batch, size = [], 0
    yield batch


def _as_stored(db: Database, type: str, rows: list[Row]) -> Iterator[tuple[Row, bytes | Rejected]]:
    try:
        stored = db.as_stored(type, [row.data.decode() for row in rows]) if rows else []
    except Rejected as error:
        if len(rows) == 1:
            yield rows[0], error
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]) if len(rows) > 1 else ():
            yield from _as_stored(db, type, half)
        return
    yield from zip(rows, map(str.encode, stored), strict=True)


def _path_of_nul(row: Row) -> Path:
    """NUL is the one character that a step can give and a JSON column may not hold."""
    document: Any = None if codec.why_unreadable(row.data) else codec.decode(row.data)
    return next((path for path, it in walk(document) if isinstance(it, str | dict) and "\0" in "".join(it)), ())


def try_on_server(store: Source, plan: Plan, rehearsed: bool) -> Trial:
    """Migrate copies of the tables that have their real definitions. The events may have been `rehearsed` on one."""
    layout, findings = store.layout, Findings()
    untouched = {*layout.stream_id, *store.further_columns}
    references = [it for it in store.db.references(layout.table) if not it[1].keys() <= untouched]
    tables = dict.fromkeys(
        [layout.table, *layout.other_tables, *(it.table for it in layout.joins), *(name for name, _ in references)]
    )
    unchecked = [it for it in store.db.unchecked_constraints(layout.table) if not layout.passes_over(it)]
    if rehearsed and len(tables) == 1 and not unchecked:
        return Trial(findings)
    with private_folder() as folder, store.db.trial(list(tables), FilePath(folder)) as db:
        if isinstance(db, str):
            return Trial(findings, db)
        copy = Source(db, layout)
        if plan.renumbers:  # a dry run may be beside writers
            db.run(copy.table.delete().where(copy.table.c[plan.key[0]] > plan.extent[1]))
        strategy, orphans = strategy_on_copy(copy, plan), [_orphans(copy, *it) for it in references]
        try:
            record = strategy.apply(plan, {"steps": []})
            for (name, columns), before in zip(references, orphans, strict=True):
                for values in sorted(_orphans(copy, name, columns) - before)[:10]:
                    # Types and versions may be shown, unlike what a column has made of a payload.
                    shown = f" for {', '.join(values)}" if columns.keys() <= {layout.type, layout.version} else ""
                    findings.add(
                        COLUMN_CANNOT_HOLD, f"A foreign key of {', '.join(columns)} needs a row{shown} in {name}."
                    )
            if unchecked:
                strategy.rollback(record)
        except NotOnCopies as error:
            return Trial(findings, str(error))
        except Rejected as error:
            if not unchecked:
                raise
            name = next((it for it in unchecked if it in error.reason), unchecked[0])
            findings.add(NO_WAY_BACK, f"{name} would bar a rollback. To migrate anyway, {how_to_ignore(layout, name)}")
        except Fault as fault:
            if fault.code is STORE_CHANGED:
                return Trial(findings, "rows changed meanwhile")
            findings.add(fault.code, fault.message)
    return Trial(findings)


def _orphans(copy: Source, name: str, columns: dict[str, str]) -> set[tuple[str, ...]]:
    """Return the values of a foreign key that have no row. A copy has no such keys, so they are looked up."""
    other, own = copy.db.table(name).alias(), [copy.table.c[it] for it in columns]
    found = sa.exists().where(*(it == other.c[columns[it.name]] for it in own)).correlate(copy.table)
    query = sa.select(*(cast(it, "text") for it in own)).where(*(it.is_not(None) for it in own), ~found)
    return set(copy.db.all(query.distinct()))
