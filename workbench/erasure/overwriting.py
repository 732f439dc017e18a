"""`wb forget --overwrite` in the one rehearsal. States may change, but nothing may fail that did not before."""

import hashlib
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from workbench.erasure.afterwards import ReaderAfterwards, at_rest_of
from workbench.erasure.replay_afterwards import caused_by_forgetting
from workbench.erasure.subject_values import SubjectValues
from workbench.erasure.text_search import TextSearch
from workbench.events import Row
from workbench.json_values import codec
from workbench.migration.plan import Plan
from workbench.migration.planner import DUPLICATE_KEYS, entry_of, pack
from workbench.migration.preflight.stale_values import Guesses, StaleValueFinder
from workbench.migration.read_back import StreamChecksums
from workbench.migration.rewrite import Job, Outcome, Rewrite, Side
from workbench.migration.selecting import Touched, keys_of
from workbench.migration.snapshots import SnapshotPlan
from workbench.migration.upcasting import load_with_app
from workbench.migration.whole_log import has_keyed_projections, whole_log_pairs
from workbench.privacy.keys import NewKeys
from workbench.privacy.plaintext import Erasure
from workbench.project import Project
from workbench.replay.divergence import EVENTS_DIFFER
from workbench.replay.loop import Loop
from workbench.replay.observer import Change, Observer, StreamState
from workbench.replay.reader import Reader, StoredEvent
from workbench.replay.tasks import MakeObserver, Replay, Result, Task, run_task
from workbench.results.findings import Fault, Findings
from workbench.stores.source import EVERYTHING, Selection, Source, StoreRef
from workbench.upcasting.steps import Step
from workbench.workers.options import PoolOptions
from workbench.workers.pairs import Pools

if TYPE_CHECKING:
    from workbench.migration.rehearsal import Rehearsal


class _Planned(NamedTuple):
    digests: dict[str, bytes]  # of what each stream must hold afterwards
    stale_values: Guesses
    findings: Findings


class _Before(NamedTuple):
    """What route two is held against."""

    digests: dict[str, bytes]
    findings: Findings  # a bad event does not keep anyone from being forgotten


class Overwriting(Rewrite):
    """Writes `FORGOTTEN` over the subjects' marked plaintext. Each row keeps its kind and its numbers."""

    keeps_states = False
    saves_originals = False

    def __init__(self, erasure: Erasure, streams: set[str], keys: NewKeys) -> None:
        """`keys` says which keys will be destroyed too."""
        super().__init__(show_values=False)
        self.plans_snapshots = False  # the search refuses for those that hold anything personal
        self.new_keys = keys
        self._erasure = erasure
        self._streams = streams

    def select(self, project: Project, store: Source, pool: PoolOptions, pools: Pools) -> Touched:
        keys = keys_of(store, self._streams)
        if any(None in key for key in keys.values()):  # no list holds a null
            return Touched.all_of(store, EVERYTHING)
        return Touched.all_of(store, Selection.of(keys))

    def steps_to_judge(self, project: Project, rewritten: set[tuple[str, Any]]) -> list[Step]:
        return []

    def route_one(self, project: Project, job: Job, copy: StoreRef, plan: Plan) -> Side:
        planning = partial(_Planner, plan=plan, erasure=self._erasure)
        planned = _read(project, copy, planning, job.columns.extra).of(_Planner)
        before, findings = _replay(project, copy, None)
        stats = replace(before.stats, findings=Findings())
        outcome = Outcome(stats, planned.findings, stale_values=planned.stale_values)
        return Side(outcome, for_route_two=_Before(planned.digests, findings))

    def route_two(self, project: Project, job: Job, copy: StoreRef, plan: Plan, before: _Before) -> Side:
        _, findings = _replay(project, copy, self.new_keys, partial(StreamChecksums, plan=plan, part=job.number))
        outcome = Outcome(findings=caused_by_forgetting(before.findings, findings))
        digests = _read(project, copy, _Contents, keys=self.new_keys).of(_Contents)
        for stream_id in sorted(before.digests.keys() | digests.keys()):
            if before.digests.get(stream_id) != digests.get(stream_id):
                message = "An event would change in more than its personal values, or be read as another version."
                outcome.findings.add(EVENTS_DIFFER, message, stream_id=stream_id)
        return Side(outcome)

    def plan_snapshots(self, rehearsal: "Rehearsal", file: str) -> SnapshotPlan:
        return SnapshotPlan()

    def compare_whole_log(self, rehearsal: "Rehearsal") -> None:
        """Give their streams to the projections that have keys of their own."""
        project = rehearsal.project
        replay = Replay(every_crash=True)
        streams = rehearsal.touched.selection
        keyed = has_keyed_projections(project)
        pairs = whole_log_pairs(project, rehearsal.store, rehearsal.plan, streams, replay, keyed)
        without_keys = replace(replay, new_keys=self.new_keys)
        pairs = [pair._replace(after=replace(pair.after, replay=without_keys)) for pair in pairs]
        for _, before, after in rehearsal.replay(pairs):
            rehearsal.outcome.findings.extend(caused_by_forgetting(before.stats.findings, after.stats.findings))


def _read(
    project: Project, copy: StoreRef, observer: MakeObserver, extra: tuple[str, ...] = (), keys: NewKeys | None = None
) -> Result:
    """Have an observer hear of every event of a copy, even of those that cannot be replayed."""
    with copy.open() as source:
        everything = source.partition(EVERYTHING, extra=extra)
    return run_task(project, Task(copy, everything, Replay(observers=(observer,), new_keys=keys, only_reads=True)))


def _replay(project: Project, copy: StoreRef, keys: NewKeys | None, *more: MakeObserver) -> tuple[Result, Findings]:
    """Replay a copy. The findings include those of the application's own classes."""
    with copy.open() as source:
        everything = source.partition(EVERYTHING)
    task = Task(copy, everything, Replay(observers=more, new_keys=keys, every_crash=True))
    result = run_task(project, task)
    return result, Findings.join(result.stats.findings, load_with_app(project, task))


class _Contents(Observer[dict[str, bytes]]):
    """Digests what each stream means: its kinds and its values, however they are spelt and packed."""

    def __init__(self, loop: Loop) -> None:
        self._digests: dict[str, bytes] = {}

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        row = at_rest_of(stored)
        content = row.kind, row.sequence, codec.canonical(row.data), row.metadata and codec.canonical(row.metadata)
        so_far = self._digests.get(stream.id, b"")
        self._digests[stream.id] = hashlib.sha256(so_far + repr(content).encode()).digest()

    def result(self) -> dict[str, bytes]:
        return self._digests


class _Planner(Observer[_Planned]):
    """Adds an entry for each row that holds their plaintext. Rows must be read with the plan's `extra`."""

    def __init__(self, loop: Loop, plan: Plan, erasure: Erasure) -> None:
        self._layout = loop.reader.source.layout
        self._afterwards = ReaderAfterwards(loop.project, loop.reader.source, erasure)
        self._key_length = len(plan.key_columns)
        self._loader = plan.loader(plan.entries)
        self._expected = _Contents(loop)
        self._stale_values = StaleValueFinder(loop.project, plan.columns)
        self._findings = Findings()

    def on_read(self, stored: StoredEvent, stream: StreamState) -> None:
        new = self._afterwards.as_overwritten(stored)
        self._expected.on_read(new, stream)
        if stored.fault:
            return
        self._stale_values.on_change(Change(stored, [new.row], "unchanged" if new is stored else "edited"))
        if new is not stored:
            try:
                self._add(stored, at_rest_of(new))
            except Fault as fault:
                self._findings.add(fault.code, fault.message, **stored.raw.where)

    def _add(self, stored: StoredEvent, new: Row) -> None:
        old = stored.at_rest
        for before, after in ((old.data, new.data), (old.metadata, new.metadata)):
            if before and before != after and codec.has_duplicate_keys(before):
                raise Fault(DUPLICATE_KEYS, f"A stored {new.kind} holds a key twice.")
        raw = stored.raw
        packed = pack(self._layout, replace(new, version=old.version), stored)
        written = replace(raw, data=packed.data, metadata=packed.metadata)
        entry = entry_of(self._layout, raw, written, part=0, parts=1, sequence=None, shift=0)
        self._loader.add(entry._replace(version=None) + raw.extra[: self._key_length], 2 * len(raw.data))

    def result(self) -> _Planned:
        self._loader.flush()
        return _Planned(self._expected.result(), self._stale_values.result(), self._findings)


def arrived_meanwhile(values: SubjectValues) -> list[Row]:
    """List the rows that were stored since the search, and that hold the subjects' values. Call after the rewrite."""
    searched = values.store
    store = Source(searched.db, searched.layout)  # a new source, since the searched one is pinned
    reader = Reader(values.project, store)

    # The rewrite has cleaned these streams, so whatever still needs overwriting is new.
    found = []
    for selection in Selection.batches(values.related):
        found += [stored.raw for stored in reader.events(selection) if _still_needs_overwriting(values, stored)]

    if store.layout.position and searched.last_position is not None:
        search = TextSearch(values.rare)
        is_new = store.column(store.table, store.layout.position) > searched.last_position
        for stored in reader.read(store.partition(EVERYTHING, log_order=True, only=[is_new])):
            texts = stored.at_rest.data, stored.at_rest.metadata
            if _still_needs_overwriting(values, stored) or any(map(search.any_in_json, texts)):
                found.append(stored.raw)
    return list(dict.fromkeys(found))


def _still_needs_overwriting(values: SubjectValues, stored: StoredEvent) -> bool:
    return values.overwritten.as_overwritten(stored) is not stored
