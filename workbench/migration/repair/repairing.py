"""A repair in the one rehearsal. The routes are meant to differ, so the copy is held against what the repair gave."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.checks.every_value import EveryValue
from workbench.checks.judgement import JUDGING, Purpose
from workbench.events import Row
from workbench.guard.bypass import bypass
from workbench.migration.families import families_leading_to
from workbench.migration.plan import Plan, PlanColumns
from workbench.migration.pointers import lagging_readers
from workbench.migration.preflight.obstacles import LAYOUT_NOT_REWRITABLE
from workbench.migration.read_back import StreamChecksums
from workbench.migration.repair import moved
from workbench.migration.repair.carried_values import EventId, NewValues, carried_fields, treated_otherwise
from workbench.migration.repair.edit_file import EditFile, key_of
from workbench.migration.repair.edits import Edits, RepairRequest
from workbench.migration.repair.entries import Arrangement
from workbench.migration.repair.leaks import leak_in
from workbench.migration.repair.runs import find_edits, new_values_for_twins
from workbench.migration.repair.upcast_rows import LenientUpcaster, Upcast
from workbench.migration.rewrite import Job, Outcome, Rewrite, Side
from workbench.migration.selecting import Touched, keys_of
from workbench.migration.snapshots import SnapshotPlan, plan_deletions
from workbench.migration.upcasting import load_with_app
from workbench.migration.whole_log import has_keyed_projections, whole_log_pairs
from workbench.project import Project
from workbench.replay.comparison import same_key
from workbench.replay.observer import Observer, StreamState
from workbench.replay.observers import SetAside, States
from workbench.replay.reader import Reader, StoredEvent
from workbench.replay.repeatability import StepOutputs
from workbench.replay.samples import Sampler, Streams
from workbench.replay.tasks import Replay, Task, run_task
from workbench.results.findings import Code, Fault, Findings
from workbench.stores.source import EVERYTHING, Key, Partition, Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import Expression, bound, constant, parameter, type_of
from workbench.upcasting.faults import NOT_REPEATABLE
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step
from workbench.workers.options import PoolOptions
from workbench.workers.pairs import Pools
from workbench.workers.pool import Workers

if TYPE_CHECKING:
    from workbench.migration.rehearsal import Rehearsal

REPAIR_DIFFERS = Code(
    "repair-differs",
    "After a repair, a stream would not read as the repair gave it: other events take their context from those that "
    "move or go, or the store spells the stream's id in another way.",
    "Run `wb migrate` first, so that no stored event needs context. Spell a stream's id as `wb explain` takes it.",
)
_STREAMS_TOGETHER = 1000
_STREAMS_NAMED = 1000  # in one query
_RUNS_ON_TWINS = 3


class Repairing(Rewrite):
    """Writes the events that a repair has changed."""

    keeps_states = False

    def __init__(self, id: str, file: str, already_repaired: frozenset[str], show_values: bool) -> None:
        """The edits are kept in `file`. `already_repaired` has the keys of rows that the repair is not given."""
        super().__init__(show_values)
        self.id = id
        self.file = file
        self.edits = Edits()
        self._already_repaired = already_repaired
        self._streams: set[str] = set()  # all that it touches
        self._purpose = JUDGING

    def __getstate__(self) -> dict[str, object]:
        """A partition's workers find all that they need in the file."""
        return vars(self) | {"edits": Edits(), "_already_repaired": frozenset(), "_streams": set()}

    def select(self, project: Project, store: Source, pool: PoolOptions, pools: Pools) -> Touched:
        log = self._log(project, store, EVERYTHING)
        request = RepairRequest(
            self.id, store.pin(), log, self.file, self._already_repaired, self.new_keys, self.show_values
        )
        self.edits = pools.first.submit(find_edits, request).result()
        if any(self.edits.new_values.values()) and not self.edits.findings:
            self._look_for_carried_values(project, store, request)
        self.sets_times = self.edits.sets_time_column
        self._purpose = Purpose(sorts_keys=store.sorts_keys)
        with EditFile(self.file) as file:
            moves = file.moves()
            self._streams = file.streams() | {target for _, target in moves}
        if self.edits.findings or not self._streams:
            return Touched(EVERYTHING, [], 0)

        keys = keys_of(store, self._streams)
        if any(None in key for key in keys.values()):
            raise Fault(LAYOUT_NOT_REWRITABLE, "The repair changes a stream whose id is null in some column.")
        if not moves:
            return Touched.all_of(store, Selection.of(keys))
        self.moves = True
        self.first_sequence = store.first_sequence()
        self.edits.findings.extend(Findings(_move_refusals(store, sorted(self._streams - keys.keys()))))
        if self.edits.findings:
            return Touched(EVERYTHING, [], 0)
        everything = Selection.of(keys)
        return Touched(everything, list(_keeping_together(keys, moves)), store.count(everything))

    def _look_for_carried_values(self, project: Project, store: Source, request: RepairRequest) -> None:
        """The touched streams will do, unless the repair does otherwise when it sees only those."""
        real = self.edits.new_values
        streams = tuple(sorted({event.stream_id for event in real}))
        if len(streams) <= _STREAMS_NAMED:
            log = self._log(project, store, Selection(streams=streams))
            if _new_values_for_twins(project, request._replace(log=log)) == real:
                return

        repair = project.repair(self.id)
        for name, event in _carried_in_whole_log(project, request, real):
            fault = leak_in(repair.name, name)
            self.edits.findings.add(fault.code, fault.message, repair.place, **event._asdict())
            self.edits.shown.clear()

    def _log(self, project: Project, store: Source, selection: Selection) -> Partition:
        only = _of_families(store, _families_read(project, self.id))
        return store.partition(selection, log_order=True, extra=PlanColumns.of(store).read_key, only=only)

    def lookups(self, project: Project, rewritten: set[tuple[str, Any]]) -> set[str]:
        return super().lookups(project, rewritten).union(project.repair(self.id).lookups)

    def steps_to_judge(self, project: Project, rewritten: set[tuple[str, Any]]) -> list[Step]:
        """An old event that a repair changes is stored as its steps give it."""
        kinds = [kind for kind in project.catalog if (kind.type, kind.version) in rewritten]
        return list(dict.fromkeys(step for kind in kinds for step in project.chain.steps_from(kind)))

    def route_one(self, project: Project, job: Job, copy: StoreRef, plan: Plan) -> Side:
        with copy.open() as source:
            everything = source.partition(EVERYTHING, extra=job.columns.read_key)
        with EditFile(self.file) as file:
            edited = _Edited(file)
            judging = (lambda loop: edited), partial(EveryValue, chosen=edited.is_written, purpose=self._purpose)
            observers = *judging, States, SetAside, Sampler, Streams, StepOutputs
            before = run_task(
                project, Task(copy, everything, Replay(observers=observers, show_values=self.show_values))
            )
        outcome = Outcome.of_route_one(before)
        # Any other finding may be just what the repair is for.
        outcome.findings = Findings.join(
            finding for finding in before.stats.findings if finding.code == NOT_REPEATABLE.name
        )
        step_outputs = Counter[str]() if before.stats.findings else before.of(StepOutputs)
        outcome.stats.findings = Findings()
        side = Side(outcome, None, step_outputs, before.of(States), before.of(SetAside))
        try:
            side.for_route_two = self._arrange(project, job, copy, plan, outcome)
        except Fault as fault:
            outcome.findings.add(fault.code, fault.message)
        return side

    def _arrange(self, project: Project, job: Job, copy: StoreRef, plan: Plan, outcome: Outcome) -> "_Before":
        with copy.open() as source, EditFile(self.file) as file, project.guarded() as guard:
            reader = Reader(project, source, self.new_keys)
            own = set(job.selection.streams)
            new_streams = {target for origin, target in file.moves() if origin in own} - own
            arranged = Arrangement(reader, LenientUpcaster(project, guard), file, plan, self.first_sequence)
            arranged.arrange(sorted(new_streams))
            varying = moved.varying_places(reader, plan.columns.further) if self.moves else set()
        outcome.stale_values = arranged.stale_values.result()
        outcome.left_behind = arranged.left_behind
        outcome.first_changes = arranged.first_changes
        return _Before(arranged.opened, arranged.last_sequences, varying)

    def route_two(self, project: Project, job: Job, copy: StoreRef, plan: Plan, before: "_Before") -> Side:
        outcome = Outcome()
        with copy.open() as source:
            with project.guarded() as guard:
                reader = Reader(project, source, self.new_keys)
                _compare_events(reader, LenientUpcaster(project, guard), plan, before.opened, outcome)
            if self.moves:
                no_longer_constant = moved.varying_places(reader, plan.columns.further) - before.varying
                outcome.left_behind = dict.fromkeys(no_longer_constant - {source.layout.event_id}, moved.OF_ITS_STREAM)
            everything = source.partition(EVERYTHING)
        if self.moves:
            with job.store.open() as store:
                outcome.findings.extend(Findings(lagging_readers(store, before.last_sequences)))
        if outcome.findings:
            return Side(outcome)

        observers = States, SetAside, partial(StreamChecksums, plan=plan, part=job.number)
        task = Task(copy, everything, Replay(observers=observers, new_keys=self.new_keys, show_values=self.show_values))
        after = run_task(project, task)
        outcome.findings = after.stats.findings or load_with_app(project, task)
        return Side(outcome, states=after.of(States), set_aside=after.of(SetAside))

    def plan_snapshots(self, rehearsal: "Rehearsal", file: str) -> SnapshotPlan:
        return plan_deletions(rehearsal.store, rehearsal.outcome.first_changes, file)

    def compare_whole_log(self, rehearsal: "Rehearsal") -> None:
        """Bad events in the streams that it leaves alone do not stop a repair."""
        outcome = rehearsal.outcome
        outcome.facts.add(self.edits.facts)
        _clear_varying_columns(rehearsal.store, outcome.left_behind)

        replay = Replay(observers=(States, SetAside), new_keys=self.new_keys, show_values=self.show_values)
        keyed = has_keyed_projections(rehearsal.project)
        pairs = whole_log_pairs(rehearsal.project, rehearsal.store, rehearsal.plan, EVERYTHING, replay, keyed)
        for pair, before, after in rehearsal.replay(pairs):
            compared = set() if pair.before.partition.log_order else self._streams  # by their partitions
            rehearsal.states.add("right", (item for item in before.of(States) if item.key not in compared))
            rehearsal.states.add("left", (item for item in after.of(States) if item.key not in compared))
            rehearsal.set_aside.update(map(same_key, {*before.of(SetAside), *after.of(SetAside)} - compared))
            if pair.before.partition.log_order:
                outcome.findings.extend(after.stats.findings.without(before.stats.findings))


class _Edited(Observer[None]):
    """Knows whether the repair writes an event. Only then are its steps' outputs stored."""

    def __init__(self, file: EditFile) -> None:
        self._file = file
        self._rows: list[Row] = []  # of the event that is on its way: more than one in a merge
        self._written: set[tuple[Any, ...]] = set()

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        self._rows = [*self._rows, stored.raw] if stream.held else [stored.raw]

    def on_hop(self, step: Step, hop: Hop) -> None:
        with bypass():
            edits = [self._file.find(key_of(raw, len(raw.extra))) for raw in self._rows]
        if any(edit and edit.packed for edit in edits):
            self._written.add(tuple(hop.row.where.values()))

    def is_written(self, step: Step, hop: Hop) -> bool:
        return tuple(hop.row.where.values()) in self._written


class _Before(NamedTuple):
    """What route two needs to know of a partition as it was."""

    opened: dict[str, bool]  # see `Arrangement`
    last_sequences: dict[str, int]
    varying: set[str]  # the places that have two values within some stream


def _clear_varying_columns(store: Source, left_behind: dict[str, str]) -> None:
    """A column that has two values within some stream of the store does not belong to its stream after all."""
    for name, what in list(left_behind.items()):
        if what == moved.OF_ITS_STREAM and name in store.columns and moved.varies_in_some_stream(store, name):
            del left_behind[name]


def _carried_in_whole_log(project: Project, request: RepairRequest, real: NewValues) -> list[tuple[str, EventId]]:
    """An event whose twin is treated otherwise may put a counter off. So the next run takes that event as it is."""
    for _ in range(_RUNS_ON_TWINS):
        twins = _new_values_for_twins(project, request)
        carried = carried_fields(real, twins)
        astray = treated_otherwise(real, twins) - request.without_twin
        if not (carried and astray):
            break
        request = request._replace(without_twin=request.without_twin | astray)
    return carried


def _new_values_for_twins(project: Project, request: RepairRequest) -> NewValues:
    with Workers(project, 1) as fresh:
        return fresh.submit(new_values_for_twins, request).result()


def _families_read(project: Project, id: str) -> set[str] | None:
    """Return the stored types that a repair is given, or that steps take as context. None stands for all."""
    if any(step.action == "merge" for step in project.chain.steps):  # any event may keep the parts apart
        return None
    repair = project.repair(id)
    families = families_leading_to(project, [*repair.types, *project.chain.needed])
    return families | {""} if repair.unreadable else families  # a row may have lost its type


def _of_families(store: Source, families: set[str] | None) -> list[Expression]:
    if families is None or not store.layout.type or store.layout.decoder():
        return []
    type = store.content(store.table)[0]
    if any("." in family for family in families):  # see `family_of`
        type = sa.func.replace(type, constant("/"), constant("."))
    return [type.in_(sorted(families))]


def _keeping_together(keys: dict[str, Key], moves: list[tuple[str, str]]) -> Iterator[Selection]:
    """Cut streams into partitions, so that no event moves from one partition to another."""
    together: dict[str, Key] = {}
    for group in _connected_streams(keys, moves):
        together |= {stream: keys[stream] for stream in group if stream in keys}
        if len(together) >= _STREAMS_TOGETHER:
            yield Selection.of(together)
            together = {}
    if together:
        yield Selection.of(together)


def _connected_streams(streams: Iterable[str], moves: list[tuple[str, str]]) -> Iterable[list[str]]:
    """Group the streams between which events move. Any other stream is a group of its own."""
    groups = {stream: [stream] for pair in moves for stream in pair} | {stream: [stream] for stream in streams}
    for pair in moves:
        smaller, larger = sorted((groups[stream] for stream in pair), key=len)
        if smaller is not larger:
            larger += smaller
            groups.update(dict.fromkeys(smaller, larger))
    return {id(group): group for group in groups.values()}.values()


def _move_refusals(store: Source, new_streams: list[str]) -> Iterator[Fault]:
    layout = store.layout
    if not layout.can_move or layout.is_derived(*layout.stream_id):
        message = f"Events cannot change streams, since {layout.name} records a stream outside its id columns."
        yield Fault(LAYOUT_NOT_REWRITABLE, message)
    elif new_streams and store.db.may_ignore_case(layout.table) and _is_spelt_otherwise(store, new_streams):
        message = f"{layout.table} would treat a new stream's id and another id as one, in spite of their spelling."
        yield Fault(REPAIR_DIFFERS, message)


def _is_spelt_otherwise(store: Source, new_streams: list[str]) -> bool:
    """The table may take a new stream for one that is spelt in another case, though its copy does not."""
    first, *more = (store.column(store.table, name) for name in store.layout.stream_id)
    can_ask = not more and re.search("char|text", type_of(first))
    if can_ask and any(store.db.any(store.table, first == bound(stream)) for stream in new_streams):
        return True
    others = () if can_ask else store.stream_ids()
    spellings = Counter(stream.rstrip().casefold() for stream in (*new_streams, *others))
    return any(spellings[stream.rstrip().casefold()] > 1 for stream in new_streams)


def _compare_events(
    reader: Reader, upcaster: LenientUpcaster, plan: Plan, opened: dict[str, bool], outcome: Outcome
) -> None:
    """Hold each stream of the repaired copy against what the repair gave."""
    expected = plan.db.table("expected")
    in_order = sa.select(expected.c.digest).where(expected.c.stream == parameter("stream"))
    digests_of = plan.db.prepared(in_order.order_by(sa.literal_column(plan.db.implicit_columns[0])))
    unseen = {stream for (stream,) in plan.db.each(sa.select(expected.c.stream).distinct())}
    renumbers = plan.would_renumber()

    for stream_id, stored in groupby(reader.events(), lambda event: event.raw.stream_id):
        unseen.discard(stream_id)
        opening = _Opening(reader)
        differences = _count_differences(digests_of(stream_id), upcaster.each(map(opening.note, stored)))
        if differences["missing"] or (differences["changed"] and renumbers):
            outcome.findings.add(REPAIR_DIFFERS, "A stream would not read as the repair gave it.", stream_id=stream_id)
        # Where nothing else changes, an event may follow a repaired one that is its context.
        outcome.counts["events_following"] += differences["changed"]
        if any(opened.values()) and opening.is_wrong(must_open=opened.get(stream_id, True)):
            message = "The store's owner could not load a stream: its first event, and no other, must create it."
            outcome.findings.add(LAYOUT_NOT_REWRITABLE, message, stream_id=stream_id)
    for stream_id in sorted(unseen):
        outcome.findings.add(REPAIR_DIFFERS, "A stream would not read as the repair gave it.", stream_id=stream_id)


def _count_differences(expected: Iterable[tuple[bytes]], replayed: Iterable[Upcast]) -> Counter[str]:
    """Count a stream's events that are "missing" on either side, and those that are "changed"."""
    found = (digest for upcast in replayed for digest in upcast.digests)
    pairs = zip_longest((digest for (digest,) in expected), found)
    return Counter("missing" if None in pair else "changed" for pair in pairs if pair[0] != pair[1])


class _Opening:
    """Which events of a stream its owner takes for the one that creates it."""

    def __init__(self, reader: Reader) -> None:
        self._layout = reader.source.layout
        self._first: bool | None = None
        self._later = False

    def note(self, stored: StoredEvent) -> StoredEvent:
        opens = self._layout.opens_stream(stored.at_rest)
        if self._first is None:
            self._first = opens
        else:
            self._later |= opens
        return stored

    def is_wrong(self, must_open: bool) -> bool:
        return self._later or (must_open and not self._first)
