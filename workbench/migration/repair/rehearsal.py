"""Rehearsing a repair on a copy, and proving that the copy then holds exactly what the repair gave."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest

import msgspec

from workbench.findings import Code, Fault, Findings
from workbench.migration.plan import Plan
from workbench.migration.pointers import lagging_readers
from workbench.migration.preflight import LAYOUT_NOT_REWRITABLE
from workbench.migration.rehearsal import DISK_FACTOR, Outcome, Rehearsal, load_with_app, migrate_copy
from workbench.migration.repair.edits import Edits, Request, find_edits
from workbench.migration.repair.entries import Arrangement
from workbench.migration.repair.upcast_rows import Seen, read_streams
from workbench.migration.snapshots import plan_deletions
from workbench.migration.trial import store_as_columns_do
from workbench.privacy.keys import NewKeys
from workbench.privacy.redaction import Redactor
from workbench.private import private_folder
from workbench.project import Project
from workbench.replay.comparison import Comparison, Side, same_key
from workbench.replay.observers import Digest, SetAside, States
from workbench.replay.route import Route
from workbench.replay.tasks import Replay, Result, Task
from workbench.stores.scratch import require_disk, scratch_copy
from workbench.stores.source import EVERYTHING, Selection, Source
from workbench.stores.sql.dialects.registry import private_database
from workbench.stores.sql.expressions import bound, type_of
from workbench.workers.options import PoolOptions

REPAIR_DIFFERS = Code(
    "repair-differs",
    "After a repair, a stream would not read as the repair gave it: other events take their context from those that "
    "move or go, or the store spells the stream's id in another way.",
    "Run `wb migrate` first, so that no stored event needs context. Spell a stream's id as `wb explain` takes it.",
)


class RepairRehearsal(msgspec.Struct):
    """What a repair would do. Its copies are still there. `rehearsal` is missing if it failed, or changes nothing."""

    edits: Edits
    findings: Findings
    rehearsal: Rehearsal | None = None
    states: Comparison | None = None  # afterwards on the left
    set_aside: set[str] = set()  # streams that cannot be replayed, before or afterwards
    first_changes: dict[str, int] = {}
    following: int = 0  # events that are not written, and read otherwise since their context is repaired


@contextmanager
def rehearse_repair(
    project: Project, store: Source, id: str, pool: PoolOptions, show_values: bool
) -> Iterator[RepairRehearsal]:
    """Run a repair on a copy of the store, and replay the copy before and afterwards."""
    scratch, layout, new_keys = project.config.scratch, store.layout, NewKeys()
    require_disk(store.db.size(layout.table) * (3 if scratch else DISK_FACTOR))
    with ExitStack() as stack:
        workers = stack.enter_context(pool.local.start(project, seed=1))
        copy = stack.enter_context(scratch_copy(store, scratch))
        store.db.release()
        before = stack.enter_context(copy.open())
        key = () if store.key == (layout.position,) else store.key
        further = [*store.further_columns, *filter(None, [layout.event_id])]
        extra = (*key, *layout.stream_id, *further)
        edits = workers.submit(find_edits, Request(id, copy, extra, further, new_keys, show_values)).result()
        done = RepairRehearsal(edits, edits.findings)
        if done.findings or not edits.edits:
            yield done
            return
        ids = sorted({row.stream_id for edit in edits.edits for row in (edit.raw, *edit.packed)})
        streams = workers.submit(read_streams, (copy, ids, extra, new_keys)).result()
        arranged = Arrangement(layout, edits.edits, streams, len(key), before.first_sequence())
        db = stack.enter_context(private_database(f"{stack.enter_context(private_folder())}/plan.db"))
        plan = Plan(db, before, store.key, arranged.moves)
        with db.transaction():
            db.load("entries", plan.entries.c.keys(), arranged.entries())
            plan.finish(before)
        plan.new_keys, plan.facts.new_subjects, plan.repeats = new_keys, edits.new_subjects, edits.repeats
        plan.facts.written = edits.written
        plan.snapshots = plan_deletions(before, arranged.first_changes, f"{db.location}.snapshots")
        done.first_changes = arranged.first_changes
        done.findings.extend(Findings(_move_refusals(before, streams) if arranged.moves else ()))
        done.findings.extend(Findings(_other_spellings(store, [id for id, seen in streams.items() if not seen])))
        done.findings.extend(store_as_columns_do(store, plan, Redactor(project, show_values)))
        rehearsal = Rehearsal(plan, workers, before.db.engine, [], copy, Outcome(findings=done.findings))
        if not done.findings:
            repaired = stack.enter_context(scratch_copy(before, scratch))
            rehearsal.new_end = migrate_copy(repaired, plan, rehearsal.outcome)
        if not done.findings:
            after = workers.submit(read_streams, (repaired, ids, (), new_keys)).result()
            done.following = _compare_events(arranged, streams, after, plan.renumbers, done.findings)
        if not done.findings:
            done.rehearsal, done.states = rehearsal, stack.enter_context(Comparison(project))
            _replay(done, rehearsal, before, stack.enter_context(repaired.open()), ids, show_values)
        yield done


def _move_refusals(store: Source, streams: dict[str, list[Seen]]) -> Iterator[Fault]:
    if not store.layout.can_move or store.layout.is_derived(*store.layout.stream_id):
        yield Fault(LAYOUT_NOT_REWRITABLE, f"{store.layout.name} keeps more of a stream than a move would keep true.")
    yield from lagging_readers(store, {id: seen[-1].raw.sequence or 0 for id, seen in streams.items() if seen})


def _other_spellings(store: Source, new_ids: list[str]) -> Iterator[Fault]:
    """The table may take a new stream for one that is spelt in another case, though its copy does not."""
    if new_ids and store.db.may_ignore_case(store.layout.table):
        first, *more = (store.column(store.table, it) for it in store.layout.stream_id)
        is_text = not more and re.search("char|text", type_of(first))
        folded = Counter(it.rstrip().casefold() for it in (*new_ids, *(() if is_text else store.stream_ids())))
        if any(
            folded[id.rstrip().casefold()] > 1 or (is_text and store.db.any(store.table, first == bound(id)))
            for id in new_ids
        ):
            yield Fault(
                REPAIR_DIFFERS, f"{store.layout.table} would take a new stream for one that is spelt otherwise."
            )


def _compare_events(
    arranged: Arrangement,
    before: dict[str, list[Seen]],
    after: dict[str, list[Seen]],
    renumbers: bool,
    findings: Findings,
) -> int:
    """Returns how many events follow a repaired one that is their context, where that is all that changes."""
    following, has_opening = 0, any(it.opens for seen in before.values() for it in seen)
    for id, expected in arranged.expected.items():
        found = [digest for it in after[id] for digest in it.digests]
        differing = sum(ours != theirs for ours, theirs in zip_longest(expected, found))
        if differing and (renumbers or len(expected) != len(found)):
            findings.add(REPAIR_DIFFERS, "A stream would not read as the repair gave it.", stream_id=id)
        following += differing
        opens = [it.opens for it in after[id]]
        if has_opening and opens and (any(opens[1:]) or (not opens[0] and (not before[id] or before[id][0].opens))):
            message = (
                "The store's owner could not load a stream: its first event, and no other, must be one that creates it."
            )
            findings.add(LAYOUT_NOT_REWRITABLE, message, stream_id=id)
    return following


def _replay(
    done: RepairRehearsal, rehearsal: Rehearsal, before: Source, after: Source, ids: list[str], show_values: bool
) -> None:
    """Bad events in streams that the repair leaves alone do not stop it. Any in those that it touches do."""
    workers, project = rehearsal.planners, rehearsal.planners.project
    keyed = any(projection.key for projection in project.projections)
    checked = Replay(observers=(Digest,), new_keys=rehearsal.plan.new_keys, show_values=show_values)
    observed = msgspec.structs.replace(checked, observers=(*checked.observers, States, SetAside))
    old, new = (Route(workers, it, EVERYTHING, observed, keyed=keyed) for it in (before, after))
    sides: list[tuple[Side, Route, str]] = [
        ("right", old, "Replaying as it is"),
        ("left", new, "Replaying it repaired"),
    ]
    results: list[tuple[Task, Result]] = []
    for side, route, label in sides:
        results = []
        for task, result in route.results(label):
            assert done.states
            done.states.add(side, result.observed.pop(States))
            done.set_aside.update(map(same_key, result.of(SetAside)))
            results.append((task.observed_by(*checked.observers), result))
    done.findings.extend(new.stats.findings.without(old.stats.findings))
    for selection in Selection.batches(ids) if new.stats.findings and not done.findings else ():
        touched = Route(workers, after, selection, checked)
        for _ in touched.results("Replaying the repaired streams"):
            pass
        done.findings.extend(touched.stats.findings)
    new.replay = checked
    rehearsal.routes, rehearsal.results = [new, new], results  # the store must read back as this copy does
    if not done.findings:
        done.findings.extend(load_with_app(new).without(old.stats.findings))
