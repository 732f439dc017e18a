"""What a worker does with one part of a log. Only tallies, digests and asked-for states travel back."""

import hashlib
from time import perf_counter
from typing import Any, Literal

import msgspec

from workbench.events import Row
from workbench.json_values import codec
from workbench.privacy.keys import NewKeys
from workbench.project import Project
from workbench.projections.projection import Projection
from workbench.replay.accepted import Entry
from workbench.replay.loop import Loop, ReplayStats, Track, decoder_for
from workbench.replay.snapshots import SnapshotJudge
from workbench.replay.verdicts import Difference
from workbench.states import fingerprint, plain, plain_key
from workbench.stores.store import EVERYTHING, Selection, Store, View
from workbench.upcasting.run import Run

EVENTS, NUMBERS = "(events)", "(numbers)"  # digests are by projection, and by these two
CALLS = "(calls)"  # as if it were a projection


class Job(msgspec.Struct, frozen=True):
    view: View
    selection: Selection = EVERYTHING
    keyed: bool = False  # the pass in the log's order, for projections with keys of their own
    only: tuple[str, ...] | None = None  # projections; None for all
    migrated: bool = False  # run no step
    cut_short: bool = False  # the view ends at a checkpoint
    every_bad_event: bool = False  # not only each stream's first
    digests: Literal["none", "whole", "each"] = "none"
    states: tuple[str, ...] | None = ()  # projections whose states to send back; None for all
    snapshots: tuple[str, ...] = ()  # projections to hold against the store's snapshots
    calls: bool = False  # send back, as a state, a digest of each stream's calls to stubs
    show_values: bool = False
    new_keys: NewKeys | None = None  # of a rehearsal: they are in no key store


class Result(msgspec.Struct):
    tally: ReplayStats = msgspec.field(default_factory=ReplayStats)
    seconds: float = 0.0
    digests: dict[tuple[str, str], bytes] = {}  # by what, and by stream or key; by "" for the whole part
    states: list[tuple[str, str, bytes]] = []  # projection, key, JSON
    aside: list[str] = []
    bad_events: list[Entry] = []
    differences: list[Difference] = []
    met_snapshots: set[str] = set()  # the projections that were compared with any


def loop_for(project: Project, store: Store, job: Job) -> Loop:
    projections = [
        each
        for each in project.projections
        if bool(each.key) == job.keyed and (job.only is None or each.name in job.only)
    ]
    loop = Loop(project, store, Run(project.chain, project.decode, migrated=job.migrated), projections, job.show_values)
    loop.steps_reported, loop.cut_short = job.keyed, job.cut_short
    loop.every_bad_event = job.every_bad_event
    if job.new_keys:
        loop.decoder = decoder_for(project, store, job.new_keys)
    return loop


def work(project: Project, job: Job) -> Result:
    result = Result()
    with job.view.open() as store:
        loop = loop_for(project, store, job)
        digests = Digests(loop, job) if job.digests != "none" else None
        judge = SnapshotJudge(loop, job.selection, job.snapshots) if job.snapshots and not job.keyed else None
        loop.log = calls = _Calls() if job.calls else None

        def on_state(projection: Projection, key: Any, state: Any) -> None:
            if digests:
                digests.state(projection.name, plain_key(key), state)
            if job.states is None or projection.name in job.states:
                result.states.append((projection.name, plain_key(key), codec.encode(plain(state))))

        def on_stream(track: Track) -> None:
            if track.aside:
                result.aside.append(track.id)
            if calls and not job.keyed:
                result.states.extend(calls.take(track.id))
            if digests and not job.keyed:
                digests.stream(track)
            if judge:
                judge.stream(track)

        def on_row(raw: Row, out: list[Row] | None, track: Track) -> None:
            if digests and out is None:
                digests.event(raw, track)
            if judge:
                judge.row(raw)

        loop.on_stream = on_stream
        loop.on_state = on_state if digests or job.states != () else None
        loop.on_event = digests.event if digests and not job.keyed else None
        loop.on_row = on_row if judge or (loop.on_event and loop.skips_any) else None
        started = perf_counter()
        result.tally = loop.play(job.selection, log_order=job.keyed)
        result.seconds = perf_counter() - started
        result.states.extend(calls.take("(across streams)") if calls else ())
        if judge:
            result.differences, result.met_snapshots = judge.finish(), {name for name, _ in judge.compared}
    result.digests, result.bad_events = digests.finish() if digests else {}, loop.bad_events
    return result


class _Calls:
    """A digest of calls to stubs, with their arguments as they were at the call."""

    def __init__(self) -> None:
        self._digest = b""

    def append(self, call: tuple[str, Any]) -> None:
        name, arguments = call
        texts = [name, *map(_argument, arguments.items() if isinstance(arguments, dict) else [arguments])]
        self._digest = hashlib.sha256(self._digest + ascii(sorted(texts)).encode()).digest()

    def take(self, key: str) -> list[tuple[str, str, bytes]]:
        """The calls since the last time, if any, as a state."""
        digest, self._digest = self._digest, b""
        return [(CALLS, key, codec.encode(digest.hex()))] if digest else []


def _argument(value: Any) -> str:
    try:
        return fingerprint(value)
    except Exception:  # such as a client with a connection in it; the other arguments still count
        return ""


_pack = msgspec.msgpack.Encoder().encode


class Digests:
    """Of events without their position and sequence, which a migration may change, and of final states."""

    def __init__(self, loop: Loop, job: Job) -> None:
        self._each = job.digests == "each"
        # Where payloads are stored byte for byte, equal bytes settle it, and unequal ones are looked at again.
        self._by_value = self._each or loop.store.db.engine != "SQLite" or loop.decoder is not None
        self._events, self._numbers, self._states = hashlib.sha256(), hashlib.sha256(), hashlib.sha256()
        self._position = 0
        self._found: dict[tuple[str, str], bytes] = {}

    def event(self, row: Row, track: Track) -> None:
        data, metadata, position = row.data, row.metadata, row.position or 0
        if self._by_value:
            data, metadata = codec.canonical(data), metadata and codec.canonical(metadata)
        backwards, self._position = position < self._position, position
        self._events.update(_pack((row.type, row.version, data, metadata, row.recorded_at, backwards)))
        if self._each:
            self._numbers.update(_pack((row.position, row.sequence)))

    def stream(self, track: Track) -> None:
        self._position = 0
        if track.aside:
            self._events.update(b"set aside")
        if self._each:
            if track.index or track.aside:  # a stream whose events are all dropped is gone after a migration
                self._found[EVENTS, track.id], self._found[NUMBERS, track.id] = self.so_far(), self._numbers.digest()
            self._events, self._numbers = hashlib.sha256(), hashlib.sha256()
        elif track.index:
            self._events.update(_pack(track.id))

    def so_far(self) -> bytes:
        return self._events.digest()

    def state(self, projection: str, key: str, state: Any) -> None:
        text = fingerprint(state).encode(errors="backslashreplace")
        if self._each:  # keys that differ, such as 1 and "1", may be spelled alike
            self._found[projection, key] = hashlib.sha256(self._found.get((projection, key), b"") + text).digest()
        else:
            self._states.update(_pack((projection, key, text)))

    def finish(self) -> dict[tuple[str, str], bytes]:
        return self._found if self._each else {(EVENTS, ""): self._events.digest() + self._states.digest()}
