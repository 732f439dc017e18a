"""What an application would pay for each route: reading, decoding, the steps and the fold, without any check of ours.

Each is timed apart on a sample, and scaled to the log. Both routes fold alike, so they differ by the steps and by
what is read and decoded.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import groupby, islice
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from workbench.events import Row
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.reader import Reader, StoredEvent
from workbench.replay.samples import Samples, StreamSample
from workbench.replay.stored_hops import StoredHop
from workbench.results.findings import Fault
from workbench.stores.source import Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import parameter
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.steps import Step

_EVENTS, _BYTES = 2000, 4 << 20  # that are timed: of the sampled streams together, and of the longest one
_SECONDS = 0.02  # for each step and repeat
_Call = tuple[Row, Callable[..., Any], Sequence[Any]]


class TimingRequest(NamedTuple):
    """What to time, and what route one has learnt of the log."""

    store: StoreRef
    samples: Samples
    streams: StreamSample
    stored: Counter[tuple[str, Any]]
    migrated: int  # how many rows the migrated store has
    repeat: int


class RouteTime(NamedTuple):
    """One route's seconds."""

    replays: list[float]  # one for each repeat
    median_stream: float
    worst_stream: float


class Timing(NamedTuple):
    """The routes, on the fly first, and each step's seconds in one replay."""

    engine: str
    routes: list[RouteTime]
    steps: dict[str, float]


class _Loaded(NamedTuple):
    """A stream, or its beginning."""

    stored: list[Row]
    upcast: list[Row]
    query_seconds: float
    step_seconds: float
    scale: float  # to its whole length

    def fetch_and_upcast(self, row_seconds: float) -> tuple[float, float]:
        """Return the seconds on the fly, and migrated."""
        rows, query = len(self.stored), self.query_seconds
        each = min(row_seconds, query / max(rows, 1))
        return query + self.step_seconds, query + each * (len(self.upcast) - rows)


def time_routes(project: Project, request: TimingRequest) -> Timing:
    """In a worker that has run no step yet, time both routes."""
    with request.store.open() as source, project.guarded() as guard:
        timer, rounds, total = _Timer(project, source, guard), range(request.repeat), request.stored.total()
        gc.disable()
        try:
            by_step = [timer.steps(request.samples, it, request.repeat) for it in rounds]
            streams, reading = timer.load_all(request.streams), timer.reading()
            by_stream = [[timer.stream(it) for it in streams] for _ in range(request.repeat + 1)][1:]
        finally:
            gc.enable()
            guard.faults.clear()  # they have been looked for
        routes, scale = [], total / max(1, sum(len(it.stored) for it in streams[:-1]))
        for side, rows in enumerate((total, request.migrated)):
            replays = [
                reading * rows + scale * sum(it[side] for it in times[:-1]) + (0 if side else sum(steps.values()))
                for steps, times in zip(by_step, by_stream, strict=True)
            ]
            loads = [
                (it.fetch_and_upcast(reading)[side] + median(times[at][side] for times in by_stream)) * it.scale
                for at, it in enumerate(streams)
            ]
            routes.append(RouteTime(replays, median(loads[:-1]), max(loads)))
        costs = Counter({name: median(it[name] for it in by_step) for name in by_step[0]})
        return Timing(source.db.engine, routes, dict(costs.most_common()))


class _Timer:
    def __init__(self, project: Project, source: Source, guard: GuardContext) -> None:
        self._project, self._source, self._guard, self._reader = project, source, guard, Reader(project, source)
        self._executor, self._steps = (
            Executor(project.chain, project.decode),
            {it.name: it for it in project.chain.steps},
        )
        # One whose states are rows needs its tables, and costs both routes the same.
        self._projections = [it for it in project.projections if not it.table_names]
        table, layout = source.table, source.layout
        self._needed = sa.select(source.stream_id(table), *source.content(table))
        same = [it == parameter(f"key{at}") for at, it in enumerate(source.stream_key(table))]
        order = [source.column(table, it) for it in (layout.sequence or layout.position,) if it]
        self._one_stream = source.db.compile(self._needed.where(*same).order_by(*order).limit(_EVENTS))

    def load_all(self, sample: StreamSample) -> list[_Loaded]:
        """Load as many of the sampled streams as are timed, and last the longest."""
        chosen = []
        events = 0
        for id, length in sample.lengths.items():
            if events < _EVENTS:
                chosen.append(id)
                events += length
        # Compiling a query takes longer than loading a stream. Only the last can be so long as to crowd others out.
        sampled = [*self._read(chosen[:-1]), *self._read(chosen[-1:])]
        streams = [
            self._load(list(stream), sample.lengths.get(id, 0))
            for id, stream in groupby(sampled, lambda event: event.row.stream_id)
        ]
        length, longest = sample.longest
        return [*streams, self._load(self._read([longest]), length)]

    def _read(self, ids: list[str]) -> list[StoredEvent]:
        """Read the first events of some streams, each with its stream's key."""
        if not ids:
            return []
        layout = self._source.layout
        partition = self._source.partition(Selection(streams=tuple(ids)), extra=layout.grouped_by or layout.stream_id)
        events = []
        size = 0
        for event in islice(self._reader.read(partition), _EVENTS):
            events.append(event)
            size += len(event.row.data)
            if size > _BYTES:
                break
        return events

    def _load(self, events: list[StoredEvent], length: int) -> _Loaded:
        """`length` counts all events of the stream, of which these may be only the first."""
        hops: list[tuple[Step, StoredHop]] = []
        self._executor.on_hop = [lambda hop: hops.append((hop.step, StoredHop.of(hop)))]
        stream = Stream(self._executor)
        stored = []
        upcast = []
        for event in events:
            with suppress(Fault):  # one that is accepted as bad
                upcast += [row for row, _ in self._guard.call(event.row, stream.push, event.row)]
                stored.append(event.row)

        key = events[0].raw.extra if events else ()
        query = partial(self._source.db.all, self._one_stream, **{f"key{at}": part for at, part in enumerate(key)})
        # The least of several, or one pause of the machine would pass for the worst stream.
        query_seconds = min(_seconds(query) for _ in range(3))
        step_seconds = min(self._call_steps(hops) for _ in range(2))
        scale = length / max(1, len(stored)) if len(events) < length else 1
        return _Loaded(stored, upcast, query_seconds, step_seconds, scale)

    def _call_steps(self, hops: list[tuple[Step, StoredHop]]) -> float:
        return self._call([self._step_call(step, hop) for step, hop in hops if step.function])

    def reading(self) -> float:
        """Return the seconds that fetching one more row takes."""
        with closing(self._source.db.each(self._needed.limit(_EVENTS))) as rows:
            count, size, started = 0, 0, perf_counter() if next(rows, None) else 0.0
            for count, row in enumerate(rows, 1):  # noqa: B007
                if (size := size + len(row[3])) > _BYTES:
                    break
            return (perf_counter() - started) / count if count else 0.0

    def stream(self, loaded: _Loaded) -> list[float]:
        """Return the seconds of decoding and folding a stream, as it is stored and as it is migrated."""
        decode, calls = self._project.decode, list[_Call]()
        for projection in self._projections:
            states: dict[Any, Any] = {}
            for row in (it for it in loaded.upcast if it.type in projection.handlers):
                with suppress(Fault, ValueError):
                    event, load = row.as_event(decode(row.data), decode), self._project.loaders.get(row.type)
                    event.model = load and self._guard.call(row, load, row)
                    calls.append((row, projection.apply, (states, event)))
        folding = self._call(calls)
        texts = [[row.data for row in rows] for rows in (loaded.stored, loaded.upcast)]
        return [folding + min(_seconds(partial(_decode_all, it)) for _ in range(2)) for it in texts]

    def steps(self, samples: Samples, round: int, rounds: int) -> dict[str, float]:
        """Return each step's seconds in one replay. Each round has other inputs, since a step may cache its work."""
        found = defaultdict[str, float](float)
        for (name, _), sample in samples.items():
            step = self._steps[name]
            if not step.function:
                continue
            inputs = list(sample.inputs.values())
            self._call([self._step_call(step, inputs[-1])])  # which may import something, or start a program
            own, first, again, done = inputs[round % len(inputs) :: rounds], 0.0, 0.0, 0
            for some in (own[at : at + 10] for at in range(0, len(own), 10)):
                if first < _SECONDS:
                    first += self._call([self._step_call(step, it) for it in some])
                    again += self._call([self._step_call(step, it) for it in some])
                    done += len(some)
            new = len(inputs) / sample.times.total()  # the share of inputs that a replay has not met before
            found[name] += (new * first + (1 - new) * again) / done * sample.count
        return found

    def _step_call(self, step: Step, hop: StoredHop) -> _Call:
        assert step.function
        return hop.row, step.function, hop.arguments(step, self._executor)

    def _call(self, calls: Iterable[_Call]) -> float:
        guard, started = self._guard, perf_counter()
        for guard.row, function, arguments in calls:
            try:  # noqa: SIM105
                function(*arguments)
            except Exception:  # a handler with a key of its own may miss other streams' events
                pass
        guard.row = None
        return perf_counter() - started


def _decode_all(texts: list[bytes]) -> None:
    for text in texts:
        codec.decode_quickly(text)


def _seconds(work: Callable[[], object]) -> float:
    started = perf_counter()
    work()
    return perf_counter() - started
