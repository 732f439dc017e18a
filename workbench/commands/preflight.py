"""All checks of a rehearsed plan against the real store, as a section of the report of `wb migrate`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from workbench.findings import Fault, Findings
from workbench.migration import preflight as checks
from workbench.migration.neighbours import neighbour_refusals
from workbench.migration.numbering import Numbering
from workbench.migration.pointers import count_moves, moves, new_heads
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.repeats import stale_values
from workbench.migration.strategy import Strategy
from workbench.migration.stream_checks import stream_refusals
from workbench.migration.trial import try_on_server
from workbench.report import Section, Table
from workbench.stores.layout import Pointer
from workbench.stores.source import Source


def preflight(strategy: Strategy, rehearsal: Rehearsal, dry_run: bool) -> tuple[Section, str]:
    """Find what stands in a plan's way, and count what moves with it. Also returns why the server did not try it."""
    store, plan, why_not = strategy.store, rehearsal.plan, ""
    findings, counts = Findings(strategy.check() if plan.rows else ()), Counter(plan.snapshots.counts)
    if reason := store.layout.why_not_written(store.db, plan.facts.written):
        findings.add(checks.LAYOUT_NOT_REWRITABLE, reason)
    if refused := [it for it in findings if it.code == checks.LAYOUT_NOT_REWRITABLE.name]:  # nothing else would help
        return Section(findings=Findings.join(refused)), why_not
    try:
        if plan.renumbers and store.layout.pointers:
            with closing(Numbering.of_plan(plan, rehearsal.new_end)) as numbering:
                counts += count_moves(moves(store, numbering)) + Counter(heads_made=len(new_heads(store, plan)))
    except Fault as fault:
        findings.add(fault.code, fault.message)
    findings.extend([*Findings(_refusals(store, rehearsal, dict(counts))), *plan.snapshots.findings])
    if all(it.code == checks.NEEDS_OFFLINE.name for it in findings):
        tried, why_not = try_on_server(store, plan, rehearsal.before.cloned)
        findings.extend(tried)
    section = Section(counts=dict(counts), findings=findings, tables=[_listing(store)] if dry_run else [])
    if moved := [f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items()]:
        section.notes.append(f"Along with the events: {', '.join(moved)}.")
    return section, why_not


def _refusals(store: Source, rehearsal: Rehearsal, counts: dict[str, int]) -> Iterator[Fault]:
    plan, layout = rehearsal.plan, store.layout
    yield from checks.new_table_refusals(store)
    if plan.rows:
        yield from stale_values(store, plan.repeats, plan.moving)
    if plan.renumbers:
        with rehearsal.before.open() as copy:
            yield from neighbour_refusals(store, copy, plan.extent[1])
            yield from stream_refusals(store, copy, plan)
        yield from checks.counter_refusals(store) if rehearsal.new_end > plan.extent[1] else ()
    elif plan.rows:
        changed = [name for name, it in store.columns.items() if it.generated or name in store.content_columns]
        yield from checks.referrer_refusals(store, layout.table, changed)
    for pointer, statements in _statements(store, counts):
        yield from checks.table_refusals(store, pointer.table, statements)
        yield from checks.referrer_refusals(store, pointer.table, None if "DELETE" in statements else [pointer.column])


def _statements(store: Source, counts: dict[str, int]) -> Iterator[tuple[Pointer, set[str]]]:
    """Yield each pointer whose table is written, and how."""
    by_outcome = {"moved": "UPDATE", "made": "DELETE", "upcast": "UPDATE", "discarded": "DELETE"}
    for role, pointer in store.layout.pointers:
        if statements := {statement for outcome, statement in by_outcome.items() if counts.get(f"{role}_{outcome}")}:
            yield pointer, statements


def missing_privileges(strategy: Strategy, checked: Section) -> list[str]:
    """List what the role lacks for a migration, and for its rollback."""
    store, missing = strategy.store, strategy.missing_privileges()
    written = dict(_statements(store, checked.counts))
    for _, pointer in store.layout.pointers:
        wanted = written.get(pointer, set()) | ({"UPDATE"} if strategy.renumbers else set())  # which a lock takes
        missing += store.db.missing_privileges(
            pointer.table, sorted(wanted | ({"INSERT"} if "DELETE" in wanted else set()))
        )
    return list(dict.fromkeys(missing))


def _listing(store: Source) -> Table:
    db, layout = store.db, store.layout
    found = {
        db.relation(layout.table).kind: [layout.table],
        "positions from": list(filter(None, [checks.counter_of(store)])),
        "further columns": store.further_columns,
        "generated columns": [name for name, it in store.columns.items() if it.generated],
        "triggers and rules": [it.name for it in db.triggers(layout.table)],
        "foreign keys to": [name for name, _ in db.references(layout.table)],
        "foreign keys from": [name for name, _ in db.referrers(layout.table)],
        "publications": [it.name for it in db.publications(layout.table)],
        **{role: [it.table for its, it in layout.pointers if its == role] for role, _ in layout.pointers},
        "ignored on your word": list(layout.ignore),
    }
    rows = [[what, ", ".join(dict.fromkeys(names))] for what, names in found.items() if names]
    return Table("Preflight", ["what", "found"], rows)
