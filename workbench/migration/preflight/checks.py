"""The preflight of a plan and that of a rollback. Both ask the same of the tables as they are now."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import msgspec

from workbench.migration.dependants import Triggers, Write, used_foreign_keys
from workbench.migration.history import History, Record
from workbench.migration.numbering import ChangedNumbers, Numbering
from workbench.migration.plan import Plan
from workbench.migration.pointers import count_moves, moves, new_heads
from workbench.migration.preflight import catalog, derived_values, own_tables
from workbench.migration.preflight.constraint_checks import ConstraintResult, try_plan, try_rollback
from workbench.migration.preflight.foreign_keys import (
    LosesTarget,
    event_key_refusals,
    plan_loses_target,
    pointer_key_refusals,
    rollback_loses_target,
)
from workbench.migration.preflight.obstacles import LAYOUT_NOT_REWRITABLE, NEEDS_OFFLINE, NO_POSITION
from workbench.migration.preflight.removed_ids import naming_removed_events
from workbench.migration.preflight.schema_drift import schema_drift_refusals
from workbench.migration.preflight.stale_values import (
    Guesses,
    StalePlaces,
    StaleValueFinder,
    left_wrong,
    stale_refusals,
)
from workbench.migration.preflight.stream_checks import stream_refusals
from workbench.migration.preflight.unlisted_columns import unlisted_column_refusals
from workbench.migration.rehearsal import Rehearsal
from workbench.migration.renumbering import numbering_of
from workbench.migration.saved_rows import SavedRows
from workbench.migration.strategy import BatchOptions, require_undisturbed
from workbench.migration.undo import Undo
from workbench.replay.observer import Change
from workbench.replay.reader import Reader
from workbench.results.findings import Fault
from workbench.stores.source import EVERYTHING, Source
from workbench.stores.sql import sa

_STATEMENTS = {"moved": "UPDATE", "upcast": "UPDATE", "made": "DELETE", "discarded": "DELETE"}
_KINDS_LOOKED_AT = 200


class Preflight(msgspec.Struct):
    """What stands in the way, and what else the user must know."""

    faults: list[Fault] = []
    counts: Counter[str] = msgspec.field(default_factory=Counter)  # of the pointers that move with the events
    writes: list[Write] = []
    caveats: list[str] = []  # sentences for the verdict

    def take(self, tried: ConstraintResult) -> None:
        """Add what the server has said."""
        self.faults += tried.faults
        self.caveats.append(tried.caveat)


def check_plan(rehearsal: Rehearsal, offline: bool) -> Preflight:
    """Find what stands in the way of a rehearsed plan."""
    store = rehearsal.store
    plan = rehearsal.plan
    found = Preflight(list(_owner_refusals(rehearsal)), Counter(plan.snapshots.counts))
    if found.faults:  # nothing else would help
        return found

    if plan.rows:
        found.writes.append(_write_of(store, plan))
    stale = stale_places(rehearsal)
    found.faults += stale_refusals(store, stale.surely)
    found.caveats.append(perhaps_stale(stale))
    if plan.renumbers:
        _check_renumbering(rehearsal, found, stale)
    found.writes += _pointer_writes(store, found.counts)
    found.faults += catalog.new_table_refusals(store)
    found.faults += _table_refusals(store, found.writes, plan.renumbers, partial(plan_loses_target, store, plan))
    found.faults += own_tables.plan_refusals(store, plan)
    readers = min(rehearsal.pairs.count, len(rehearsal.touched.partitions))
    found.faults += catalog.connection_refusals(store, readers)

    if not found.faults:
        found.take(try_plan(store, plan, rehearsal.touched.selection, found.writes, rehearsal.cloned))
    if plan.renumbers or rehearsal.outcome.first_changes:
        found.writes += _discarding_later_snapshots(store)
    found.faults += catalog.server_refusals(store)  # last, so that a dry run on a replica still shows all else
    if plan.renumbers and not offline:
        found.faults.append(_needs_offline())
    return found


def _write_of(store: Source, plan: Plan) -> Write:
    return Write.to_events(store, plan.renumbers, bool(plan.move_columns), plan.columns.sets_times)


def _owner_refusals(rehearsal: Rehearsal) -> Iterator[Fault]:
    store = rehearsal.store
    plan = rehearsal.plan
    if plan.renumbers and not plan.positioned:
        yield Fault(NO_POSITION, f"{store.layout.table} has no unique position, and events would be renumbered.")
    if plan.rows:
        yield from catalog.owner_refusals(store, plan.renumbers)
    if reason := store.layout.why_not_written(store.db, rehearsal.outcome.facts.written):
        yield Fault(LAYOUT_NOT_REWRITABLE, reason)


def stale_places(rehearsal: Rehearsal) -> StalePlaces:
    """Find the columns and keys of the events themselves that a plan would leave wrong."""
    store = rehearsal.store
    plan = rehearsal.plan
    if not plan.rows:
        return StalePlaces({}, {})
    rehearsal.outcome.stale_values.add(_look_at_each_kind(rehearsal))
    moving = {derived_values.SEQUENCE.what: plan.moves_sequences, derived_values.POSITION.what: plan.moves_positions}
    stale = left_wrong(store, rehearsal.outcome.stale_values, [what for what, moved in moving.items() if not moved])

    firing = Triggers.of(store, _write_of(store, plan), plan.renumbers).firing
    computed = {name: f"what {trigger} computes" for name, trigger in catalog.filled_by_triggers(store).items()}
    for name, what in (computed | rehearsal.outcome.left_behind).items():
        if not store.layout.ignores(name):
            stale.surely[name] = what
            stale.perhaps.pop(name, None)
    for name in catalog.kept_true_by(store, firing):
        stale.surely.pop(name, None)
        stale.perhaps.pop(name, None)
    return stale


def _look_at_each_kind(rehearsal: Rehearsal) -> Guesses:
    """Sample the kinds that the touched streams lack. Those can show that a place does not follow the version."""
    store = rehearsal.store
    census = rehearsal.touched.census
    columns = rehearsal.plan.columns
    finder = StaleValueFinder(rehearsal.project, columns)
    if not census or not store.layout.position:
        return finder.result()
    unseen = [position for kind, position in census.latest.items() if kind not in rehearsal.outcome.stats.stored]
    if unseen:
        is_latest = store.column(store.table, store.layout.position).in_(unseen[:_KINDS_LOOKED_AT])
        partition = store.partition(EVERYTHING, log_order=True, extra=columns.extra, only=[is_latest])
        for stored in Reader(rehearsal.project, store).read(partition):
            if not stored.fault:
                finder.on_change(Change(stored, [stored.row], "unchanged"))
    return finder.result()


def perhaps_stale(stale: StalePlaces) -> str:
    """Return the sentence on the places that may or may not be stale, if there are any."""
    named = ", ".join(f"{name} ({what})" for name, what in stale.perhaps.items())
    return f"These stay as they are, though they may hold what changes: {named}." if named else ""


def _check_renumbering(rehearsal: Rehearsal, found: Preflight, stale: StalePlaces) -> None:
    store = rehearsal.store
    plan = rehearsal.plan
    new_end = plan.new_end(store)
    found.faults += catalog.unlisted_refusals(store)
    found.faults += stream_refusals(store, plan)
    if new_end > plan.extent[1]:
        found.faults += catalog.counter_refusals(store)
    with closing(Numbering.of_plan(plan, new_end)) as numbering:
        _count_moves(store, numbering, found, back=False)
        found.counts += Counter(heads_made=len(new_heads(store, plan)))
        changed = _changed_numbers(store, numbering, back=False)
        found.faults += unlisted_column_refusals(store, changed, plan.keeps_numbers, reported=stale.surely)
    if names := naming_removed_events(store, plan):
        found.caveats.append(f"These will name events that are gone: {', '.join(names)}.")
    found.caveats.append("Positions and sequences in payloads or in other databases are not updated.")


def check_rollback(store: Source, record: Record, options: BatchOptions) -> Preflight:
    """Find what stands in the way of a rollback. Raises `Refusal` if migrated rows have changed since."""
    found = Preflight(list(schema_drift_refusals(store, record)))
    found.faults = found.faults or list(catalog.owner_refusals(store, record.details["renumbers"]))
    if found.faults:
        return found

    undo = Undo(store, record, options.keep_changes)
    if not options.keep_changes:
        require_undisturbed(undo)
    found.writes.append(Write.to_events(store, undo.renumbers, undo.moves, undo.sets_times))
    if undo.renumbers:
        with closing(numbering_of(undo, record)) as numbering:
            _count_moves(store, numbering, found, back=True)
            changed = _changed_numbers(store, numbering, back=True)
            found.faults += unlisted_column_refusals(
                store, changed, undo.keeps_numbers(), seen=record.details.get("tables")
            )
    found.writes += _pointer_writes(store, found.counts)
    found.writes += SavedRows(store, record).writes()
    found.faults += _table_refusals(store, found.writes, undo.renumbers, partial(rollback_loses_target, undo))
    found.faults += own_tables.rollback_refusals(store, record)
    found.faults += catalog.server_refusals(store)

    if undo.renumbers and not options.offline:
        fix = "Stop writers and followers, and pass `--offline`."
        found.faults.append(Fault(NEEDS_OFFLINE._replace(fix=fix), "Rolling back renumbers events."))
    if not undo.renumbers and not found.faults:
        found.take(try_rollback(store, record, found.writes, options.keep_changes))
    return found


def _needs_offline() -> Fault:
    return Fault(NEEDS_OFFLINE, "This renumbers events. Stop all writers, then pass --offline.")


def _count_moves(store: Source, numbering: Numbering, found: Preflight, back: bool) -> None:
    try:
        found.counts += count_moves(moves(store, numbering, back))
    except Fault as fault:
        found.faults.append(fault)


def _changed_numbers(store: Source, numbering: Numbering, back: bool) -> ChangedNumbers:
    highest = sa.select(sa.func.max(store.value(store.table, store.layout.sequence))).select_from(store.table)
    highest_sequence = max(store.db.one(highest.where(*conditions)) or 0 for conditions in store.short_reads())
    highest_position = max(numbering.old_end, numbering.new_end, store.extent()[1])
    return ChangedNumbers(numbering, highest_sequence, highest_position, back)


def _pointer_writes(store: Source, counts: Counter[str]) -> Iterator[Write]:
    for role, pointer in store.layout.pointers:
        statements = {statement for outcome, statement in _STATEMENTS.items() if counts[f"{role}_{outcome}"]}
        if statements:
            yield Write.to_pointer(pointer, statements)


def _discarding_later_snapshots(store: Source) -> Iterator[Write]:
    """A rollback deletes the snapshots that were taken of repaired events, or between the parts of a split."""
    for pointer in store.layout.snapshots or ():
        yield Write.to_pointer(pointer, ["DELETE"])._replace(is_of_rollback=True)


def _table_refusals(store: Source, writes: list[Write], renumbers: bool, loses_target: LosesTarget) -> Iterator[Fault]:
    for write in writes:
        yield from catalog.table_refusals(store, write, renumbers)
        if write.table == store.layout.table:
            yield from event_key_refusals(store, write, loses_target if renumbers else None)
        else:
            yield from pointer_key_refusals(store, write)


def missing_privileges(store: Source, writes: list[Write], renumbers: bool) -> list[str]:
    """List what the role lacks for these writes, for taking them back, and for the history and the undo tables."""
    db = store.db
    events = store.layout.table
    missing = db.missing_privileges(events, ["CREATE"])
    for write in writes:
        wanted = _privileges_for(store, write, renumbers)
        missing += db.missing_privileges(write.table, wanted)

    if renumbers:
        for table in store.layout.other_tables:  # which a lock takes
            missing += db.missing_privileges(table, ["UPDATE"])
        for key in used_foreign_keys(store, events):
            missing += db.missing_privileges(key.table, ["OWNER"] if key.suspend_sql else [])
        if counter := catalog.counter_of(store):
            missing += db.missing_for_counter(counter)
    history = History(store).name
    if db.columns(history):
        missing += db.missing_privileges(history, ["SELECT", "INSERT", "UPDATE"])
    return list(dict.fromkeys(missing))


def _privileges_for(store: Source, write: Write, renumbers: bool) -> list[str]:
    if write.is_of_rollback:
        wanted = sorted(write.statements)
    elif write.table == store.layout.table and not renumbers:
        wanted = ["UPDATE"]
    else:
        wanted = _with_their_reverse(write.statements)
    if Triggers.of(store, write, renumbers).suspended:
        wanted.append("OWNER")
    return wanted


def _with_their_reverse(statements: frozenset[str]) -> list[str]:
    wanted = statements | {"INSERT"} if "DELETE" in statements else statements
    return [statement for statement in ("UPDATE", "INSERT", "DELETE") if statement in wanted]
