"""What an application would pay for each route: reading, decoding, the steps and the fold, without any check of ours.

Each is timed apart on a sample, and scaled to the log. Both routes fold alike, so they differ by the steps and by
what is read and decoded.
"""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import groupby, islice
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from workbench.events import Event, Row
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.project import Project
from workbench.replay.reader import Reader, StoredEvent
from workbench.replay.samples import Samples, StreamSample
from workbench.results.findings import Fault
from workbench.stores.source import Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import parameter
from workbench.upcasting.executor import Executor, Stream
from workbench.upcasting.hops import Hop
from workbench.upcasting.steps import Step

# The most that is timed: of the sampled streams together, and of the longest one.
_EVENTS = 2000
_BYTES = 4 << 20
_ON_THE_FLY = 0
_MIGRATED = 1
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
        rows = len(self.stored)
        query = self.query_seconds
        each = min(row_seconds, query / max(rows, 1))
        return query + self.step_seconds, query + each * (len(self.upcast) - rows)


class _Measured(NamedTuple):
    """The seconds of each part of a replay."""

    streams: list[_Loaded]  # the sampled ones, and last the longest
    row_seconds: float  # to fetch one more row
    steps: list[dict[str, float]]  # in each round: by step, over the whole log
    folds: list[list[list[float]]]  # in each round: for each stream, on each route

    def route(self, route: int, stored_rows: int, rows: int) -> RouteTime:
        """Scale the parts to a log that has `stored_rows` now, and `rows` on this route."""
        scale = stored_rows / max(1, sum(len(stream.stored) for stream in self.streams[:-1]))
        replays = []
        for steps, folds in zip(self.steps, self.folds, strict=True):
            folding = scale * sum(seconds[route] for seconds in folds[:-1])
            upcasting = sum(steps.values()) if route == _ON_THE_FLY else 0
            replays.append(self.row_seconds * rows + folding + upcasting)
        loads = [self._load_seconds(index, route) for index in range(len(self.streams))]
        return RouteTime(replays, median(loads[:-1]), max(loads))

    def _load_seconds(self, index: int, route: int) -> float:
        stream = self.streams[index]
        folding = median(folds[index][route] for folds in self.folds)
        return (stream.fetch_and_upcast(self.row_seconds)[route] + folding) * stream.scale


def time_routes(project: Project, request: TimingRequest) -> Timing:
    """In a worker that has run no step yet, time both routes."""
    with request.store.open() as source, project.guarded() as guard:
        timer = _Timer(project, source, guard)
        gc.disable()
        try:
            measured = timer.measure(request)
        finally:
            gc.enable()
            guard.faults.clear()  # they have been looked for
        stored = request.stored.total()
        routes = [measured.route(_ON_THE_FLY, stored, stored), measured.route(_MIGRATED, stored, request.migrated)]
        costs = Counter({name: median(steps[name] for steps in measured.steps) for name in measured.steps[0]})
        return Timing(source.db.engine, routes, dict(costs.most_common()))


class _Timer:
    def __init__(self, project: Project, source: Source, guard: GuardContext) -> None:
        self._project = project
        self._source = source
        self._guard = guard
        self._reader = Reader(project, source)
        self._executor = Executor(project.chain, project.decode)
        self._steps = {step.name: step for step in project.chain.steps}
        # One whose states are rows needs its tables, and costs both routes the same.
        self._projections = [projection for projection in project.projections if not projection.table_names]

        table = source.table
        self._needed = sa.select(source.stream_id(table), *source.content(table))
        of_stream = [part == parameter(f"key{at}") for at, part in enumerate(source.stream_key(table))]
        query = self._needed.where(*of_stream).limit(_EVENTS)
        if order := source.layout.sequence or source.layout.position:
            query = query.order_by(source.column(table, order))
        self._one_stream = source.db.compile(query)

    def measure(self, request: TimingRequest) -> _Measured:
        """Time each part."""
        steps = [self.steps(request.samples, round, request.repeat) for round in range(request.repeat)]
        streams = self.load_all(request.streams)
        row_seconds = self.reading()
        folds = [[self.stream(stream) for stream in streams] for _ in range(request.repeat + 1)]
        return _Measured(streams, row_seconds, steps, folds[1:])  # the first round only warms up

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
        hops: list[tuple[Step, Hop]] = []
        self._executor.on_hop = [lambda step, hop: hops.append((step, hop))]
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

    def _call_steps(self, hops: list[tuple[Step, Hop]]) -> float:
        return self._call([self._step_call(step, hop) for step, hop in hops if step.function])

    def reading(self) -> float:
        """Return the seconds that fetching one more row takes."""
        count = 0
        size = 0
        with closing(self._source.db.each(self._needed.limit(_EVENTS))) as rows:
            next(rows, None)  # which pays for the query
            started = perf_counter()
            for row in rows:
                count += 1
                size += len(row[3])
                if size > _BYTES:
                    break
            return (perf_counter() - started) / count if count else 0.0

    def stream(self, loaded: _Loaded) -> list[float]:
        """Return the seconds of decoding and folding a stream, as it is stored and as it is migrated."""
        folding = self._call(list(self._handler_calls(loaded.upcast)))
        return [folding + _decoding_seconds(loaded.stored), folding + _decoding_seconds(loaded.upcast)]

    def _handler_calls(self, rows: list[Row]) -> Iterator[_Call]:
        for projection in self._projections:
            states: dict[Any, Any] = {}
            for row in rows:
                if row.type in projection.handlers and (event := self._event_of(row)):
                    yield row, projection.apply, (states, event)

    def _event_of(self, row: Row) -> Event | None:
        decode = self._project.decode
        try:
            event = row.as_event(decode(row.data), decode)
            if load := self._project.loaders.get(row.type):
                event.model = self._guard.call(row, load, row)
        except (Fault, ValueError):
            return None
        return event

    def steps(self, samples: Samples, round: int, rounds: int) -> dict[str, float]:
        """Return each step's seconds in one replay. Each round has other inputs, since a step may cache its work."""
        found = defaultdict[str, float](float)
        for (name, _), sample in samples.items():
            step = self._steps[name]
            if not step.function:
                continue
            inputs = list(sample.inputs.values())
            self._call([self._step_call(step, inputs[-1])])  # which may import something, or start a program
            first, again = self._first_and_second_call(step, inputs[round % len(inputs) :: rounds])
            new = len(inputs) / sample.times.total()  # the share of inputs that a replay has not met before
            found[name] += (new * first + (1 - new) * again) * sample.count
        return found

    def _first_and_second_call(self, step: Step, inputs: list[Hop]) -> tuple[float, float]:
        """Return the mean seconds of a call with a new input, and with one that the step has had."""
        first = 0.0
        again = 0.0
        done = 0
        while done < len(inputs) and first < _SECONDS:
            hops = inputs[done : done + 10]
            first += self._call([self._step_call(step, hop) for hop in hops])
            again += self._call([self._step_call(step, hop) for hop in hops])
            done += len(hops)
        return first / done, again / done

    def _step_call(self, step: Step, hop: Hop) -> _Call:
        assert step.function
        return hop.row, step.function, self._executor.arguments(step, hop)

    def _call(self, calls: Iterable[_Call]) -> float:
        guard = self._guard
        started = perf_counter()
        for guard.row, function, arguments in calls:
            try:  # noqa: SIM105
                function(*arguments)
            except Exception:  # a handler with a key of its own may miss other streams' events
                pass
        guard.row = None
        return perf_counter() - started


def _decoding_seconds(rows: list[Row]) -> float:
    decode_all = partial(_decode_all, [row.data for row in rows])
    return min(_seconds(decode_all) for _ in range(2))


def _decode_all(texts: list[bytes]) -> None:
    for text in texts:
        codec.decode_quickly(text)


def _seconds(work: Callable[[], object]) -> float:
    started = perf_counter()
    work()
    return perf_counter() - started
