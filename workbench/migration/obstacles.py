"""What keeps a plan from being applied to the real store. It only reads, so a dry run refuses the same things."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from workbench.findings import Code, Fault, Findings
from workbench.json_values import codec
from workbench.json_values.paths import Path
from workbench.migration.apply import COLUMN_CANNOT_HOLD, numbering_of
from workbench.migration.history import History
from workbench.migration.numbering import count_moves, moves
from workbench.migration.plan import Plan
from workbench.migration.undo import CONTENT, Undo
from workbench.privacy.redaction import Redactor
from workbench.stores.database import Rejected, connect
from workbench.stores.mapping import POINTERS
from workbench.stores.postgres import Postgres
from workbench.stores.store import Store

LAYOUT_NOT_REWRITABLE = Code(
    "layout-not-rewritable",
    "The store's owner relies on something that a rewrite would not keep true.",
    "Go on upcasting on the fly, or write a new store with `wb copy DEST --upcast`.",
)
NO_POSITION = Code(
    "no-position",
    "Splits, merges and drops renumber events, and this table has no integer position to renumber.",
    "Migrate the other types with `--only`, or write a new store with `wb copy DEST --upcast`.",
)
UNLISTED_DEPENDANTS = Code(
    "unlisted-dependants",
    "Nobody has said which other tables hold this table's sequences and positions.",
    "List `heads`, `snapshots` and `checkpoints` under [layout], each as `[]` if there are none.",
)
TRIGGER_IN_THE_WAY = Code(
    "trigger-in-the-way",
    "A trigger or rule forbids, or would react to, the statements of a rewrite.",
    "Have its owner disable it for the migration, or write a new store with `wb copy DEST --upcast`.",
)
FOREIGN_KEY_IN_THE_WAY = Code(
    "foreign-key-in-the-way",
    "Another table has a foreign key into rows that would be renumbered.",
    "Drop the key for the migration, and list its column under `checkpoints` or mend it from `--map`.",
)


def table_obstacles(store: Store, renumbers: bool) -> Iterator[Fault]:
    """Those of any rewrite, a rollback too."""
    db, layout = store.db, store.layout
    if reason := layout.why_not_rewritable(renumbers):
        yield Fault(LAYOUT_NOT_REWRITABLE, reason)
    for trigger in db.triggers(layout.table):
        if events := trigger.events & ({"UPDATE", "DELETE"} if renumbers else {"UPDATE"}):
            yield Fault(
                TRIGGER_IN_THE_WAY, f"{trigger.name} on {layout.table} fires on {' and '.join(sorted(events))}."
            )
    if renumbers:
        if unlisted := [role for role in POINTERS if getattr(layout, role) is None]:
            yield Fault(UNLISTED_DEPENDANTS, f"[layout] does not list {', '.join(unlisted)}.")
        for table, column in db.referrers(layout.table):
            if db.one(f"SELECT 1 FROM {db.table(table)} LIMIT 1"):
                yield Fault(FOREIGN_KEY_IN_THE_WAY, f"{table} refers to {layout.table}.{column}.")


def missing_privileges(store: Store, renumbers: bool) -> list[str]:
    db, layout = store.db, store.layout
    wanted = ["CREATE", "UPDATE", *(["INSERT", "DELETE"] if renumbers else [])]
    if renumbers and any("INSERT" in trigger.events for trigger in db.triggers(layout.table)):
        wanted.append("OWNER")
    missing = db.missing_privileges(layout.table, wanted)
    if db.columns(history := History(store).name):
        missing += db.missing_privileges(history, ["SELECT", "INSERT", "UPDATE"])
    if renumbers and layout.position:
        missing += db.missing_for_counter(layout.table, layout.position)
    for role in POINTERS if renumbers else ():
        for pointer in getattr(layout, role) or ():
            missing += db.missing_privileges(pointer.table, ["UPDATE", *(["DELETE"] if role == "snapshots" else [])])
    return list(dict.fromkeys(missing))


def pointer_moves(store: Store, plan: Plan, new_end: int) -> Counter[str]:
    """What must move with the events. Raises `Fault` for what cannot."""
    if not (plan.renumbers and store.layout.other_tables):
        return Counter()
    with closing(numbering_of(plan, new_end)) as old_to_new:
        return count_moves(moves(store, old_to_new))


def unfit_values(store: Store, plan: Plan, redactor: Redactor) -> Findings:
    """A rehearsal's table may be on another engine, and lacks PostgreSQL's constraints. SQLite's are in the copy."""
    findings = Findings(_unknown_kinds(store, plan))
    if not isinstance(store.db, Postgres):
        return findings
    where = "SELECT stream, old_position, old_sequence, {0} FROM changes WHERE {0} IS NOT NULL AND {1}"
    for part in (*CONTENT, "event_id"):
        if not (name := getattr(store.layout, part)):
            continue
        type, tests = store.columns[name].type, {}
        if limit := re.fullmatch(r"character(?: varying)?\((\d+)\)", type):
            tests[f"is longer than its {type}"] = f"length(CAST({part} AS TEXT)) > {limit[1]}"
        if type in ("smallint", "integer", "bigint"):
            tests[f"is not an {type}"] = f"typeof({part}) <> 'integer'"
        if type == "jsonb":
            tests["holds NUL, which jsonb cannot"] = f"instr({part}, CAST('\\u0000' AS BLOB))"
        for problem, test in tests.items():
            for stream_id, position, sequence, value in plan.db.execute(where.format(part, test)):
                path = _path_of_nul(codec.decode(value)) if type == "jsonb" else ()
                if path is not None:
                    example = {"stream_id": stream_id, "position": position, "sequence": sequence}
                    message = f"A new value of {store.layout.table}.{name} {problem}."
                    findings.add(COLUMN_CANNOT_HOLD, message, path=redactor.path(path) or None, **example)
    if not findings:
        findings.extend(Findings(_broken_constraints(store, store.db, plan)))
    return findings


def _unknown_kinds(store: Store, plan: Plan) -> Iterator[Fault]:
    """Types and versions may refer to a table that lists them. SQLite would not check that on our connection."""
    db, parts = store.db, {store.layout.type: "type", store.layout.version: "version"}
    for table, columns in db.references(store.layout.table):
        if columns.keys() <= parts.keys() and db.can_read(table):
            new = ", ".join(f"CAST(coalesce({parts[it]}, old_{parts[it]}) AS TEXT)" for it in columns)
            known = ", ".join(f"CAST({db.quote(it)} AS text)" for it in columns.values())
            written = plan.db.execute(f"SELECT DISTINCT {new} FROM changes WHERE parts AND stream IS NOT NULL")
            for values in sorted(
                {it for it in written if None not in it} - {*db.all(f"SELECT {known} FROM {db.table(table)}")}
            ):
                yield Fault(COLUMN_CANNOT_HOLD, f"A foreign key needs a row for {', '.join(values)} in {table}.")


def _path_of_nul(value: Any, path: Path = ()) -> Path | None:
    if isinstance(value, str):
        return path if "\0" in value else None
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    found = (path if "\0" in str(key) else _path_of_nul(item, (*path, key)) for key, item in items)
    return next((each for each in found if each is not None), None)


def _broken_constraints(store: Store, db: Postgres, plan: Plan) -> Iterator[Fault]:
    """Have the server itself judge the new values by its types and CHECK constraints, in a SELECT."""
    layout, checks = store.layout, db.checks(store.layout.table)
    undo = Undo(store, 0, plan.key, renumbers=False)
    types = {f"key{index}": store.columns[name].type for index, name in enumerate(plan.key)}
    types |= {it: store.columns[name].type if (name := getattr(layout, it)) else "text" for it in ("type", "version")}
    types |= {"data": "bytea", "metadata": "bytea"}
    columns = ", ".join(f"{undo.expected(name, 'e')} AS {db.quote(name)}" for name in store.columns)
    given = (
        f"json_to_recordset(CAST(:rows AS json)) AS a ({', '.join(f'wb_{it} {type}' for it, type in types.items())})"
    )
    verdicts = ", ".join([*(f"bool_and(({sql}) IS NOT FALSE)" for _, sql in checks), "count(*)"])
    query = f"SELECT {verdicts} FROM (SELECT {columns} FROM {given} JOIN {store.table} e ON {undo.was}) AS new"
    one_of_each = "" if checks else "GROUP BY type, version"
    cursor = plan.db.execute(
        f"SELECT {', '.join([*plan.key_columns, *CONTENT])} FROM changes WHERE stream IS NOT NULL {one_of_each}"
    )
    broken: set[str] = set()
    with connect(db.location) as probe:  # an error would end the transaction that it happens in
        while batch := cursor.fetchmany(5000):
            rows = [dict(zip((f"wb_{name}" for name in types), row, strict=True)) for row in batch]
            try:
                (held,) = probe.all(query, rows=json.dumps(rows, default=lambda binary: f"\\x{binary.hex()}"))
            except Rejected as error:
                yield Fault(
                    COLUMN_CANNOT_HOLD, f"A column's type refuses a new value: {str(error).rpartition(': ')[2]}"
                )
                return
            broken.update(name for (name, _), holds in zip(checks, held, strict=False) if holds is False)
    yield from (Fault(COLUMN_CANNOT_HOLD, f"New values break the constraint {name}.") for name in sorted(broken))
