"""What an application would pay for each route: reading, decoding, the steps and the fold, without any check of ours.

Each is timed apart on a sample, and scaled to the log. Both routes read and fold alike, so they differ by the steps and
by the size of what is decoded.
"""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from workbench.events import Row, family_of
from workbench.findings import Fault
from workbench.guard.context import GuardContext
from workbench.json_values import codec
from workbench.project import Project
from workbench.reader import Reader
from workbench.replay.samples import Samples, StoredInput, StreamSample
from workbench.stores.source import Selection, Source, StoreRef
from workbench.stores.sql import sa
from workbench.stores.sql.expressions import parameter
from workbench.upcasting.executor import Context, Executor, Stream
from workbench.upcasting.steps import Step

_EVENTS, _BYTES = 2000, 4 << 20  # that are timed: of the sampled streams together, and of the longest one
_SECONDS = 0.02  # for each step and repeat
_Call = tuple[Row, Callable[..., Any], Sequence[Any]]


class Request(NamedTuple):
    """What to time, and what route one has learnt of the log."""

    store: StoreRef
    samples: Samples
    streams: StreamSample
    stored: Counter[tuple[str, Any]]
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
    scale: float  # to its whole length


def time_routes(project: Project, request: Request) -> Timing:
    """In a worker, time both routes."""
    with request.store.open() as source, project.guarded() as guard:
        timer, (length, longest) = _Timer(project, source, guard), request.streams.longest
        streams, total = list[_Loaded](), request.stored.total()
        for id, each in request.streams.lengths.items():
            if (
                sum(len(it.stored) for it in streams) < _EVENTS
                and sum(len(row.data) for it in streams for row in it.stored) < _BYTES
            ):
                streams.append(timer.load(id, each))
        worst, reading = timer.load(longest, length), timer.reading()
        replays: list[list[float]] = [[], []]
        by_stream, by_step = list[list[list[float]]](), list[dict[tuple[str, str], float]]()
        gc.disable()
        try:
            for _ in range(request.repeat + 1):  # the first round warms up
                by_step.append(steps := timer.steps(request.samples))
                by_stream.append(times := [timer.stream(it) for it in (*streams, worst)])
                scale = total / max(1, sum(len(it.stored) for it in streams))
                for side, more in enumerate([sum(steps.values()), 0]):
                    replays[side].append(reading * total + scale * sum(it[side] for it in times[:-1]) + more)
        finally:
            gc.enable()
            guard.faults.clear()  # they have been looked for
        by_kind, by_name = Counter[str](), Counter[str]()
        for name, kind in by_step[0]:
            by_kind[kind] += (seconds := median(it[name, kind] for it in by_step[1:]))  # type: ignore[assignment]
            by_name[name] += seconds  # type: ignore[assignment]

        def load_seconds(at: int, loaded: _Loaded, side: int) -> float:
            own = sum(
                by_kind[it.kind] / request.stored[it.type, it.version] for it in loaded.stored if it.kind in by_kind
            )
            work = median(it[at][side] for it in by_stream[1:]) + (0 if side else own)
            return (loaded.query_seconds + work) * loaded.scale

        loads = [[load_seconds(at, it, side) for at, it in enumerate([*streams, worst])] for side in (0, 1)]
        routes = [
            RouteTime(times[1:], median(each[:-1]), max(each)) for times, each in zip(replays, loads, strict=True)
        ]
        return Timing(source.db.engine, routes, dict(by_name.most_common()))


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

    def load(self, id: str, length: int) -> _Loaded:
        source, stream, stored, upcast, size = self._source, Stream(self._executor), [], [], 0
        names = source.layout.grouped_by or source.layout.stream_id
        key: tuple[Any, ...] = ()
        for event in islice(self._reader.read(source.partition(Selection(streams=(id,)), extra=names)), _EVENTS):
            with suppress(Fault):  # one that is accepted as bad
                upcast += [row for row, _ in self._guard.call(event.row, stream.push, event.row)]
                stored.append(event.row)
            key, size = event.raw.extra, size + len(event.row.data)
            if size > _BYTES:
                break
        query = partial(source.db.all, self._one_stream, **{f"key{at}": it for at, it in enumerate(key)})
        is_cut = size > _BYTES or len(stored) == _EVENTS
        return _Loaded(stored, upcast, _seconds(query), length / max(1, len(upcast)) if is_cut else 1)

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

    def steps(self, samples: Samples) -> dict[tuple[str, str], float]:
        """Return each step's seconds in one replay, by the kind that its inputs were stored as."""
        found = {}
        for (name, kind), sample in samples.items():
            inputs, seconds, done = [(it, sample.times[at]) for at, it in sample.inputs.items()], 0.0, 0
            for at in range(0, len(inputs), 25):
                if seconds < _SECONDS:
                    seconds += self._call([self._step_call(self._steps[name], it) for it, _ in inputs[at : at + 25]])
                    done += len(inputs[at : at + 25])
            found[name, kind] = seconds / max(done, 1) * sample.count
        return found

    def _step_call(self, step: Step, given: StoredInput) -> _Call:
        arguments = list(map(self._project.decode, given.given))
        if step.takes_context:
            stream = Stream(self._executor)
            stream.stored, stream.context = given.row, {family_of(type): it for type, it in given.earlier.items()}
            arguments.append(Context(stream, step))
        assert step.function
        return given.row, step.function, arguments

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
